//! Writes a cluster's files that hold no secret: `render_folder CLUSTER_FILE FOLDER`.

use std::path::Path;
use std::time::SystemTime;
use std::{env, fs};

use keelwright_model::{Attachments, Cluster};
use keelwright_netplan::{ClusterId, Lock};
use keelwright_pki::Secrets;
use keelwright_render::{Inputs, Operator};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (Some(source), Some(folder)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: render_folder CLUSTER_FILE FOLDER".into());
    };
    let cluster = Cluster::from_yaml(&fs::read_to_string(source)?)?;
    let lock = keelwright_render::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])))?;
    let secrets = Secrets::generate(keelwright_render::profile(&cluster), SystemTime::now())?;

    let inputs = Inputs::new(&cluster, &lock, &secrets, Attachments::NONE);
    for file in keelwright_render::files(inputs, Operator::new(&folder)) {
        let file = file?;
        let path = Path::new(&folder).join(&file.path);
        if let Some(parent) = path.parent().filter(|_| !file.secret) {
            fs::create_dir_all(parent)?;
            fs::write(&path, file.content)?;
        }
    }
    Ok(())
}

//! Writes a cluster's files that hold no secret: `render_folder CLUSTER_FILE FOLDER`.

use std::path::Path;
use std::time::SystemTime;
use std::{env, fs};

use keelwright_model::{Attachments, Cluster, DistributionKind};
use keelwright_netplan::{ClusterId, Lock};
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{Inputs, Operator};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (Some(source), Some(folder)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: render_folder CLUSTER_FILE FOLDER".into());
    };
    let cluster = Cluster::from_yaml(&fs::read_to_string(source)?)?;
    let mut lock = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])))?;
    keelwright_render::resolve(&cluster, &mut lock);
    let profile = match cluster.distribution_kind() {
        DistributionKind::K3s => Profile::K3s,
        DistributionKind::Kubeadm => Profile::Kubeadm,
        DistributionKind::Talos => Profile::Talos,
        _ => Profile::SshOnly,
    };
    let secrets = Secrets::generate(profile, SystemTime::now())?;
    let attachments = Attachments::new();

    let inputs = Inputs::new(&cluster, &lock, &secrets, &attachments);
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

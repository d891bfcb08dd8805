//! Builds a Talos cluster on Proxmox in Rust, with no YAML, and renders it into a new folder.
//!
//! ```sh
//! cargo run -p keelwright-example-render -- /tmp/homelab
//! ```

use std::error::Error;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use keelwright_render::model::{Attachments, Cluster, ClusterSpec, PoolSpec, Proxmox, Talos};
use keelwright_render::netplan::{ClusterId, Lock};
use keelwright_render::pki::Secrets;
use keelwright_render::{Inputs, Operator};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn homelab() -> Result<Cluster> {
    let proxmox = Proxmox::new("https://pve1.example.com:8006", "pve1");
    let talos = Talos::new("v1.14.2".parse()?, "v1.37.1".parse()?);
    let mut spec = ClusterSpec::new("homelab", proxmox, talos)
        .pool(PoolSpec::control_planes("control", 1))
        .pool(PoolSpec::workers("worker", 2));
    spec.network.cidr = vec!["192.168.10.0/24".parse()?].into();
    spec.network.gateway = vec!["192.168.10.1".parse()?].into();
    Ok(Cluster::new(spec)?)
}

fn render(cluster: &Cluster, folder: &str) -> Result {
    // A program that renders the same cluster twice gives it a random id, stores the lock and the
    // secrets, and starts from them the next time.
    let lock = keelwright_render::plan(cluster, &Lock::new(ClusterId::from_bytes(*b"example!")))?;
    let secrets = Secrets::generate(keelwright_render::profile(cluster), SystemTime::now())?;

    let inputs = Inputs::new(cluster, &lock, &secrets, Attachments::NONE);
    for file in keelwright_render::files(inputs, Operator::new(folder)) {
        let file = file?;
        let path = Path::new(folder).join(&file.path);
        path.parent().map(fs::create_dir_all).transpose()?;
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if file.secret { 0o600 } else { 0o644 })
            .open(path)?
            .write_all(&file.content)?;
    }
    Ok(())
}

fn main() -> Result {
    let folder = std::env::args().nth(1).ok_or("give a new folder")?;
    render(&homelab()?, &folder)
}

#[test]
fn the_last_worker_is_configured_with_its_planned_address() -> Result {
    let folder = tempfile::tempdir()?;
    render(&homelab()?, &folder.path().to_string_lossy())?;
    let path = "nodes/homelab-worker-02/machineconfig.yaml";
    assert!(fs::read_to_string(folder.path().join(path))?.contains("192.168.10.4/24"));
    Ok(())
}

//! Prints the files that one k3s node would get, made with throwaway secrets.

use std::io::Write;
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster};
use keelwright_netplan::{ClusterId, Lock};
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{Entry, Inputs, k3s};

const CLUSTER: &str = "
version: 1
name: demo
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: cx23}}
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = Cluster::from_yaml(CLUSTER)?;
    let mut lock = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])))?;
    keelwright_render::resolve(&cluster, &mut lock);
    let secrets = Secrets::generate(Profile::K3s, SystemTime::now())?;
    let attachments = Attachments::new();
    let inputs = Inputs::new(&cluster, &lock, &secrets, &attachments);

    for node in cluster.nodes() {
        for file in k3s::node_files(inputs, node, Entry::Found)? {
            writeln!(std::io::stdout(), "# {}\n{}", file.path, file.content)?;
        }
    }
    Ok(())
}

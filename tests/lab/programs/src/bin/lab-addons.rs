//! Reads a cluster file from standard input, and prints the objects of its add-ons as a JSON list.
//! An argument names its secrets file.
//!
//! The lab has no registry, so it cannot run add-ons. Its API server can still judge their objects.

use std::error::Error;
use std::io::{read_to_string, stdin, stdout};
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster, DistributionKind};
use keelwright_netplan::{ClusterId, Lock, plan};
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{CloudCredentials, Inputs, addons, resolve};

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::from_yaml(&read_to_string(stdin())?)?;
    let mut lock = plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])))?;
    resolve(&cluster, &mut lock);
    let is_talos = cluster.distribution_kind() == DistributionKind::Talos;
    let profile = if is_talos {
        Profile::Talos
    } else {
        Profile::Kubeadm
    };
    let secrets = match std::env::args().nth(1) {
        Some(path) => Secrets::from_yaml(&std::fs::read(path)?)?,
        None => Secrets::generate(profile, SystemTime::now())?,
    };
    let credentials = CloudCredentials::from([
        ("HCLOUD_TOKEN".into(), "made-up".to_owned().into()),
        (
            "PROXMOX_VE_API_TOKEN".into(),
            "lab@pve!lab=made-up".to_owned().into(),
        ),
    ]);
    let attachments = Attachments::default();
    let addons = addons(
        Inputs::new(&cluster, &lock, &secrets, &attachments),
        &credentials,
    )?;
    let objects: Vec<_> = addons.into_iter().flat_map(|addon| addon.objects).collect();
    Ok(serde_json::to_writer(stdout(), &objects)?)
}

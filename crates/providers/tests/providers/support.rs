//! Blueprints, and machines with nobody inside.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use keelwright_model::Cluster;
use keelwright_netplan::{ClusterId, Lock, Observed};
use keelwright_providers::{
    Blueprint, Boot, BootData, Guests, Image, Needs, ResourceChange, Result, async_trait,
};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB test";

pub(crate) fn lock(id: u8) -> Lock {
    Lock::new(ClusterId::from_bytes([id; 8]))
}

pub(crate) fn blueprint(yaml: &str, lock: &Lock, image: &Image) -> Blueprint {
    let cluster = Cluster::from_yaml(yaml).unwrap();
    let lock = keelwright_netplan::plan(&cluster, lock).unwrap();
    let mut needs = Needs::default();
    needs.ssh_public_key = KEY.to_owned();
    needs.control_plane_ports = vec![22, 6443];
    needs.worker_ports = vec![22];
    let boot = |name: &String| (name.clone(), Boot::new(image.clone(), "b007"));
    let templates = cluster.templates().map(|it| &it.name);
    needs.machines = lock.machines.keys().chain(templates).map(boot).collect();
    Blueprint::new(cluster, lock, needs)
}

/// Changes as `action kind name`, sorted.
pub(crate) fn summary(changes: &[ResourceChange]) -> Vec<String> {
    let mut lines: Vec<_> = changes
        .iter()
        .map(|it| format!("{} {}", it.action, it.key()))
        .collect();
    lines.sort();
    lines
}

/// Notes what it is asked.
#[derive(Default)]
pub(crate) struct RecordingGuests {
    pub(crate) asked: Mutex<Vec<String>>,
    /// Set by a command that ends by powering its machine off.
    pub(crate) powered_off: Arc<AtomicBool>,
    /// Ends the user data.
    pub(crate) edition: AtomicU8,
}

#[async_trait]
impl Guests for RecordingGuests {
    async fn boot_data(&self, machine: &str, _: &Observed) -> Result<BootData> {
        let edition = self.edition.load(Ordering::SeqCst);
        Ok(BootData::new(
            format!("#cloud-config\nhostname: {machine}\n# {edition}").into(),
            None,
        ))
    }

    async fn await_way_out(&self, observed: &Observed) -> Result<()> {
        let public = observed
            .machines
            .iter()
            .filter(|(_, it)| !it.public_addresses.is_empty());
        let names: Vec<_> = public.map(|(name, _)| name.as_str()).collect();
        self.asked
            .lock()
            .unwrap()
            .push(format!("way out among {}", names.join(" ")));
        Ok(())
    }

    async fn run_in_rescue(&self, _: IpAddr, command: &str) -> Result<()> {
        self.asked.lock().unwrap().push(command.to_owned());
        self.powered_off
            .store(command.ends_with("&& poweroff"), Ordering::SeqCst);
        Ok(())
    }
}

//! All machines, and how they follow the cloud's orders and the passing of time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::guest::{Guest, Power, Running, System, Tag};
use super::kube::{self, Store};
use super::linux::{self, Files, Linux};
use super::openshift::{self, CoreOs};

use super::talos::{self, Talos};
use super::text::random_uuid;
use super::watch::Finding;
use super::{Image, LoadBalancer, Machine, Network, World};
use crate::table::{self, Revision, Row, Table};

/// More than the longest chain of machines and controllers that wait for each other.
const SETTLING_ROUNDS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) site: Site,
    pub(super) site_changed: bool,
    pub(super) guests: Table<Guest>,
    pub(super) volumes: Table<Volume>,
    pub(super) clusters: Table<Cluster>,
    /// Kubernetes objects by cluster.
    pub(super) objects: BTreeMap<String, Store>,
    pub(super) findings: Table<Finding>,
    /// Milliseconds since 1970.
    pub(super) now: u64,
    /// Milliseconds that a boot or a service start takes.
    pub(super) delay: u64,
    /// Milliseconds until the command that is being run returns.
    pub(super) lasts: u64,
    /// When something that waits for time is due, on the machine that is being advanced.
    wake_at: Option<u64>,
    /// The same for the others, with their ids.
    alarms: BTreeSet<(u64, String)>,
    /// The machines have acted on the changes up to this one.
    settled: Revision,
}

/// What surrounds the machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Site {
    pub(super) networks: Vec<Network>,
    pub(super) load_balancers: Vec<LoadBalancer>,
    pub(super) names: BTreeMap<String, Vec<IpAddr>>,
    /// Kubelets of these versions never become Ready.
    pub(super) spoiled_versions: BTreeSet<String>,
    /// The k3s servers that are never promoted after they join etcd.
    #[serde(default)]
    pub(super) stalled_learners: BTreeSet<String>,
    /// How many more times `kubeadm join` loses its API server, by the machine's name.
    #[serde(default)]
    pub(super) interrupted_joins: BTreeMap<String, u32>,
}

/// The contents of a data disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Volume {
    pub(super) format: Option<String>,
    pub(super) label: Option<String>,
    /// The size of its file system, once that has been made or grown here.
    #[serde(default)]
    pub(super) size: Option<u64>,
    pub(super) files: Files,
}

impl Row for Volume {
    type Tag = ();
}

impl State {
    /// Grows with every change.
    pub(super) fn revision(&self) -> u64 {
        let objects: u64 = self
            .objects
            .values()
            .map(|store| store.table.revision())
            .sum();
        let tables = self.guests.revision() + self.volumes.revision() + self.clusters.revision();
        objects + tables + self.findings.revision() + u64::from(self.site_changed)
    }

    pub(super) fn linux(&self, id: &str) -> Option<&Linux> {
        self.guests.get(id)?.linux()
    }

    pub(super) fn linux_mut(&mut self, id: &str) -> Option<&mut Linux> {
        self.guests.get_mut(id)?.linux_mut()
    }

    pub(super) fn edit_running(&mut self, id: &str, edit: impl FnOnce(&mut Running)) {
        if let Some(guest) = self.guests.get_mut(id) {
            edit(&mut guest.running);
        }
    }

    /// The machines that have, or are meant to have, a part in a control plane.
    pub(super) fn servers(&self) -> impl Iterator<Item = &Guest> {
        self.guests.tagged(&Tag::Server)
    }

    pub(super) fn reconcile(&mut self, world: &World) {
        let listed: BTreeSet<&String> = world.machines.iter().map(|machine| &machine.id).collect();
        let mut gone = self.guests.keys();
        gone.retain(|id| !listed.contains(id));
        self.update(world, &world.machines, &gone);
    }

    pub(super) fn update(&mut self, world: &World, changed: &[Machine], gone: &[String]) {
        let site = Site {
            networks: world.networks.clone(),
            load_balancers: world.load_balancers.clone(),
            names: world.names.clone(),
            spoiled_versions: self.site.spoiled_versions.clone(),
            stalled_learners: self.site.stalled_learners.clone(),
            interrupted_joins: self.site.interrupted_joins.clone(),
        };
        if site != self.site {
            self.site = site;
            self.site_changed = true;
        }
        for id in gone {
            self.destroy(id);
        }
        for machine in changed {
            self.follow(machine);
        }
    }

    fn follow(&mut self, spec: &Machine) {
        if self
            .guests
            .get(&spec.id)
            .is_some_and(|guest| guest.spec == *spec)
        {
            return;
        }
        for disk in &spec.disks {
            if self.volumes.get(&disk.id).is_none() {
                let volume = Volume {
                    format: disk.format.clone(),
                    ..Volume::default()
                };
                self.volumes.insert(&disk.id, volume);
            }
        }
        if self.guests.get(&spec.id).is_none() {
            self.guests.insert(&spec.id, Guest::default());
        }
        let Some(guest) = self.guests.get_mut(&spec.id) else {
            return;
        };
        let before = std::mem::replace(&mut guest.spec, spec.clone());
        if !spec.running && before.running {
            self.power_off(&spec.id);
        } else if spec.running && (!before.running || before.reboots != spec.reboots) {
            self.reboot(&spec.id);
        } else if before.disks != spec.disks {
            linux::follow_disks(self, &spec.id);
        }
    }

    fn destroy(&mut self, id: &str) {
        self.leave_kubernetes(id);
        if let Some(guest) = self.guests.remove(id) {
            self.watch_quorum(&guest.spec.name, guest.doomed);
        }
    }

    pub(super) fn power_off(&mut self, id: &str) {
        if let Some(guest) = self.guests.get_mut(id) {
            guest.power = Power::Off;
        }
        self.stop_kubernetes(id);
    }

    pub(super) fn reboot(&mut self, id: &str) {
        self.power_off(id);
        let until = self.now + self.delay;
        if let Some(guest) = self.guests.get_mut(id) {
            guest.power = Power::Booting(until);
        }
    }

    pub(super) fn stop_kubernetes(&mut self, id: &str) {
        self.edit_running(id, |running| *running = Running::default());
        self.watch(id);
    }

    /// Whether `time` has come. If not, the machines are settled again when it has.
    pub(super) fn is_due(&mut self, time: u64) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }

    pub(super) fn is_overdue(&self) -> bool {
        (self.alarms.first()).is_some_and(|(time, _)| *time <= self.now)
    }

    /// Lets every machine and controller act until none has anything left to do.
    pub(super) fn settle(&mut self) {
        while self.is_overdue()
            && let Some((_, id)) = self.alarms.pop_first()
        {
            // As a change, so that the controllers look at it too.
            self.guests.get_mut(&id);
        }
        for _ in 0..SETTLING_ROUNDS {
            let before = self.revision();
            let since = std::mem::replace(&mut self.settled, table::present());
            let mut stirred = BTreeSet::from_iter(self.guests.keys_tagged(&Tag::Watchful));
            stirred.extend(self.guests.changed(since).cloned());
            for id in stirred {
                self.advance(&id);
                self.alarms
                    .extend(self.wake_at.take().map(|time| (time, id)));
            }
            self.watch_quorum("", true);
            for cluster in self.clusters.keys() {
                kube::run_controllers(self, &cluster);
            }
            self.forget_ended_clusters();
            if self.revision() == before {
                break;
            }
        }
    }

    fn advance(&mut self, id: &str) {
        if let Some(Power::Booting(until)) = self.guests.get(id).map(|guest| guest.power)
            && self.is_due(until)
        {
            self.finish_boot(id);
        }
        let kubelet = self
            .guests
            .get(id)
            .and_then(|guest| guest.running.kubelet.as_ref());
        if let Some(time) = kubelet.and_then(kube::Kubelet::missed_at) {
            self.is_due(time);
        }
        match self
            .guests
            .get(id)
            .filter(|guest| guest.is_up())
            .map(|guest| &guest.system)
        {
            Some(System::Linux(_)) => linux::advance(self, id),
            Some(System::Talos(_)) => talos::advance(self, id),
            Some(System::CoreOs(_)) => openshift::advance(self, id),
            Some(System::Blank) | None => {}
        }
    }

    fn finish_boot(&mut self, id: &str) {
        let Some(guest) = self.guests.get_mut(id) else {
            return;
        };
        guest.power = Power::Up;
        guest.boot_id = random_uuid();
        guest.loopback.clear();
        if let Some(installed) = guest.parked.take() {
            guest.system = installed;
        }
        if let Some(keys) = &guest.spec.rescue {
            let rescue = System::Linux(Box::new(Linux::rescue(keys)));
            guest.parked = Some(std::mem::replace(&mut guest.system, rescue));
        } else if matches!(guest.system, System::Blank) {
            let written = guest.written_image.clone().map(Image::Url);
            guest.system = install(
                written.as_ref().unwrap_or(&guest.spec.image),
                &guest.spec.user_data,
            );
        }
        match guest.system {
            System::Linux(_) => linux::boot(self, id),
            System::Talos(_) => talos::boot(self, id),
            System::Blank | System::CoreOs(_) => {}
        }
    }
}

fn install(image: &Image, user_data: &str) -> System {
    match image {
        Image::Blank => System::Blank,
        _ if CoreOs::recognises_user_data(user_data) => System::CoreOs(Box::default()),
        Image::Url(url) if let Some(talos) = Talos::from_image(url) => {
            System::Talos(Box::new(talos))
        }
        Image::Stock(name) | Image::Url(name) => System::Linux(Box::new(Linux::stock(name))),
    }
}

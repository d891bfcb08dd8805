//! VMs on hosts that are down. Only their own host can read their marks, so their ids have to say
//! what they are. They may still run: taking one for gone would make a second with its addresses.

use std::collections::BTreeMap;

use keelwright_netplan::Observed;

use super::machine::{self, Machine};
use super::mark::{self, Mark};
use super::pool::Pool;
use super::site::{Listed, Site};
use super::volume::Volume;
use crate::{Inventory, Owner, Ref};

/// A VM that is taken to be ours.
pub(super) struct OfflineVm {
    pub(super) mark: Mark,
    pub(super) vm: Listed,
}

/// The VMs on offline hosts that have the cluster's tag, or an id that follows from one of `marks`.
pub(super) fn stranded(site: &Site, owner: &Owner, marks: &[Mark]) -> Vec<OfflineVm> {
    let offline = site.vms.iter().filter(|vm| !site.is_online(&vm.host));
    let offline: BTreeMap<_, _> = offline.map(|vm| (vm.vmid, vm)).collect();
    let mut nearest = BTreeMap::new();
    for mark in marks {
        // Where the ids of two marks overlap, a VM is that of the mark which tries its id sooner.
        for (step, vmid) in mark
            .ids()
            .enumerate()
            .filter(|(_, id)| offline.contains_key(id))
        {
            let best = nearest.entry(vmid).or_insert((step, mark));
            if step < best.0 {
                *best = (step, mark);
            }
        }
    }
    let tag = mark::tag(owner);
    let identify = |vm: &Listed| {
        let is_tagged = vm.tags.split(';').any(|it| it == tag);
        let mark = match nearest.get(&vm.vmid) {
            Some(&(_, mark)) if is_tagged || mark::could_be_marked(vm) => mark.clone(),
            _ if !is_tagged || !mark::is_in_range(vm.vmid) => return None,
            // Names come with the statistics, which its host no longer sends.
            _ if vm.name.is_empty() => Mark::new(owner, &format!("vm-{}", vm.vmid)),
            // A copy that someone made has the tag too, and an id of their choosing.
            _ => Some(Mark::new(owner, &vm.name)).filter(|it| it.ids().any(|id| id == vm.vmid))?,
        };
        Some(OfflineVm {
            mark,
            vm: vm.clone(),
        })
    };
    offline.into_values().filter_map(identify).collect()
}

impl OfflineVm {
    /// `known` is what the lock has seen of the machines, which is all that can be said of this one.
    pub(super) fn add_to(&self, inventory: &mut Inventory, known: &Observed, machine_exists: bool) {
        let (
            Listed {
                vmid, host, pool, ..
            },
            mark,
        ) = (&self.vm, &self.mark);
        let reason = format!(
            "the host {host} is offline; bring it back or, once it is off for good, move or remove /etc/pve/nodes/{host}/qemu-server/{vmid}.conf"
        );
        let entry = match mark.volume {
            Some(_) => inventory.add_unreachable::<Volume>(mark.name(), reason),
            None => inventory.add_unreachable::<Machine>(mark.name(), reason),
        };
        let entry = entry.machine(&mark.machine);
        if let Some(pool) = pool {
            entry.deleted_before(&Ref::<Pool>::new(pool));
        }
        let observed = inventory.observed_mut();
        match &mark.volume {
            None => machine::observe_vm(*vmid, mark, observed),
            Some(volume) if machine_exists => {
                let machine = known.machines.get(&mark.machine);
                let device = machine.and_then(|it| it.volumes.get(volume)).cloned();
                let machine = observed.machines.entry(mark.machine.clone()).or_default();
                machine
                    .volumes
                    .extend(device.map(|device| (volume.clone(), device)));
            }
            Some(_) => {}
        }
    }
}

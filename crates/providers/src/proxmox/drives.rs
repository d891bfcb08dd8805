//! What a machine's drives hold of its volumes.

use std::collections::{BTreeMap, BTreeSet};

use super::guest::Guest;
use super::mark::Mark;
use super::volume::{self, Volume};
use crate::{Inventory, Ref, kind};

#[derive(Default)]
pub(super) struct Drives {
    pub(super) attached: BTreeSet<Ref<Volume>>,
    /// The drives whose disk is gone.
    pub(super) lost: BTreeSet<String>,
    /// The volumes whose slot holds some other disk, with that disk.
    pub(super) displaced: BTreeMap<Ref<Volume>, String>,
}

impl Drives {
    pub(super) fn of(guest: &Guest, inventory: &Inventory) -> Self {
        let (machine, disks) = (&guest.mark.machine, BTreeMap::from_iter(guest.disks()));
        let mut drives = Self::default();
        for (name, found) in inventory.all::<Volume>() {
            let (holder, drive) = (&found.output, volume::drive(&found.output));
            let Some(disk) = disks.get(&drive) else {
                continue;
            };
            if found.spec.is_lost() && volume::is_owned(disk, &holder.mark) {
                drives.lost.insert(drive);
            } else if *disk == volume::disk(holder) {
                drives.attached.insert(Ref::new(name));
            } else if holder.mark.machine == *machine {
                drives.displaced.insert(Ref::new(name), disk.clone());
            }
        }
        // A machine can move away from a host that is down. The holders of its disks stay there.
        let records = inventory.records.iter();
        let unread =
            records.filter(|(key, it)| it.unreachable().is_some() && key.kind == kind::VOLUME);
        for (key, _) in unread {
            let Some(volume) = key
                .name
                .strip_prefix(machine)
                .and_then(|it| it.strip_prefix('-'))
            else {
                continue;
            };
            let mark = Mark {
                volume: Some(volume.to_owned()),
                vmid: None,
                ..guest.mark.clone()
            };
            if disks.values().any(|disk| volume::is_owned(disk, &mark)) {
                drives.attached.insert(Ref::new(&key.name));
            }
        }
        drives
    }
}

//! What a node's data volumes need beyond a new configuration.
//!
//! Talos grows a partition and its file system only as it finds them, at boot. It never formats one
//! again, and fails to mount it if the configuration names another file system.

use std::collections::BTreeMap;

use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::talos::MachineConfig;

use super::api::{Client, Disk, Mode, VolumeStatus};
use super::node::Node;
use crate::Result;
use crate::wait::{Poll, minutes};

/// More than a partition table and its alignment take of a disk.
const SLACK: u64 = 16 << 20;

/// A node's volumes as they are.
#[derive(Default)]
pub(super) struct Volumes {
    statuses: BTreeMap<String, VolumeStatus>,
    disks: Vec<Disk>,
    /// The sizes that the cloud gives them before the node's turn comes.
    ordered: BTreeMap<String, u64>,
}

impl Volumes {
    pub(super) fn drift(&self, wanted: &MachineConfig) -> Vec<Drift> {
        let mut drift = self.unmounts(wanted);
        drift.extend(self.reformats(wanted));
        drift.extend(self.growth(wanted));
        drift
    }

    fn unmounts(&self, wanted: &MachineConfig) -> Vec<Drift> {
        let has_left = |name: &&String| wanted.user_volumes().all(|it| it.name != *name);
        let unmount = |name| {
            Drift::new(format!("volumes.{name}"), Effect::Reboot)
                .caused_by(Cause::Release)
                .with_values("mounted", "unmounted")
        };
        self.statuses.keys().filter(has_left).map(unmount).collect()
    }

    fn reformats(&self, wanted: &MachineConfig) -> Vec<Drift> {
        let changed = wanted.user_volumes().filter_map(|volume| {
            // An encrypted partition shows its file system only once it is open.
            let open = self.statuses.get(volume.name).map(|it| &it.filesystem);
            let partitions = self.disks.iter().flat_map(|disk| &disk.partitions);
            let own = partitions.filter(|it| it.is_of_volume(volume.name));
            let mut found = own.map(|it| &it.signature).chain(open);
            let found = found.find(|it| matches!(it.as_str(), "xfs" | "ext4"))?;
            let drift = Drift::new(format!("volumes.{}.format", volume.name), Effect::Live);
            let drift = drift.caused_by(Cause::Fixed);
            (found != volume.filesystem).then(|| drift.with_values(found, volume.filesystem))
        });
        changed.collect()
    }

    fn growth(&self, wanted: &MachineConfig) -> Vec<Drift> {
        let outgrown = wanted.user_volumes().filter_map(|volume| {
            let status = self.statuses.get(volume.name)?;
            let is_alone_on =
                |disk: &&Disk| matches!(&disk.partitions[..], [it] if it.is_of_volume(volume.name));
            let room = self.disks.iter().find(is_alone_on)?.size;
            let room = room.max(self.ordered.get(volume.name).copied().unwrap_or_default());
            let grows = volume.fills_disk && status.phase == "ready";
            let gibibytes = |bytes: u64| format!("{}GiB", bytes.div_ceil(1 << 30));
            let drift = Drift::new(format!("volumes.{}.size", volume.name), Effect::Reboot);
            (grows && room.saturating_sub(status.size) > SLACK)
                .then(|| drift.with_values(gibibytes(status.size), gibibytes(room)))
        });
        outgrown.collect()
    }
}

impl Node<'_> {
    pub(super) async fn volumes(&self, client: &Client, wanted: &MachineConfig) -> Result<Volumes> {
        let mut volumes = Volumes {
            statuses: client.volumes().await?,
            ..Volumes::default()
        };
        if wanted.user_volumes().next().is_some() {
            volumes.disks = client.disks().await?;
        }
        if self.cx.owns(self.name()) {
            let ordered = self.cx.wanted(self.machine)?.volumes.iter();
            volumes.ordered = (ordered.map(|it| (it.name.clone(), it.size.bytes()))).collect();
        }
        Ok(volumes)
    }

    /// Changes nothing else: the rest of the wanted configuration may be for disks that are not attached yet.
    pub(super) async fn unmount(&self) -> Result<()> {
        let (client, wanted) = (self.client().await?, &self.wanted()?);
        let mut config = MachineConfig::from_yaml(&client.configuration().await?)?;
        if config.keep_volumes_of(wanted) {
            client.apply(&config.to_yaml()?, Mode::NoReboot).await?;
        }
        let look = || async {
            let volumes = self.volumes(&self.client().await?, wanted).await?;
            Ok(match volumes.unmounts(wanted).pop() {
                Some(left) => Poll::Pending(format!("{} is still mounted", left.field)),
                None => Poll::Done(()),
            })
        };
        let what = format!("{} to unmount its old volumes", self.name());
        self.cx.waiter.until(&what, minutes(5), look).await
    }

    /// Reboots a drained node if one of its volumes has room to grow.
    pub(super) async fn grow_volumes(&self, wanted: &MachineConfig) -> Result<()> {
        let client = self.client().await?;
        let volumes = self.volumes(&client, wanted).await?;
        if volumes.growth(wanted).is_empty() {
            return Ok(());
        }
        self.reboot(&client).await
    }
}

#[cfg(test)]
mod tests {
    use super::super::api::Partition;
    use super::*;

    const FILLS: &str = "provisioning: {grow: true}";

    /// A 10 GiB volume `data`, on a disk of 20 GiB with partitions of these labels.
    fn fields(settings: &str, labels: &[&str]) -> Vec<String> {
        let partition = |label: &&str| Partition {
            label: (*label).into(),
            signature: "luks".into(),
            ..Partition::default()
        };
        let status = VolumeStatus {
            phase: "ready".into(),
            size: 10 << 30,
            filesystem: "xfs".into(),
        };
        let volumes = Volumes {
            statuses: [("data".into(), status)].into(),
            disks: vec![Disk {
                size: 20 << 30,
                partitions: labels.iter().map(partition).collect(),
                ..Disk::default()
            }],
            ..Volumes::default()
        };
        let text = format!("{{kind: UserVolumeConfig, name: data, {settings}}}");
        let drift = volumes.drift(&MachineConfig::from_yaml(&text).unwrap());
        drift.into_iter().map(|it| it.field).collect()
    }

    #[test]
    fn no_node_reboots_for_a_volume_that_talos_would_not_grow() {
        assert_eq!(fields(FILLS, &["u-data"]), ["volumes.data.size"]);
        assert_eq!(fields(FILLS, &["u-data", "u-more"]), [""; 0]);
        let limited = "provisioning: {grow: true, maxSize: 10GiB}";
        assert_eq!(fields(limited, &["u-data"]), [""; 0]);
    }

    #[test]
    fn an_encrypted_volume_is_judged_by_what_is_inside() {
        assert_eq!(fields("filesystem: {type: xfs}", &["u-data"]), [""; 0]);
        let changed = fields("filesystem: {type: ext4}", &["u-data"]);
        assert_eq!(changed, ["volumes.data.format"]);
    }
}

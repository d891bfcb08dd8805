//! Data disks. Proxmox deletes the disks that a VM owns along with it, so each is owned by a VM
//! of its own that never runs, and is only lent to its machine.

use std::collections::BTreeMap;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;

use super::api::{parameters, segment};
use super::guest::Guest;
use super::machine::Machine;
use super::mark::Mark;
use super::site::Storage;
use super::{Cx, Proxmox, property};
use crate::{Effect, Error, Found, Ref, Resource, Result, Retention, kind};

/// Where the holder has the disk.
const DRIVE: &str = "scsi0";
const WARNING: &str = "This VM only owns a data disk of another. Never start it.";

#[derive(Clone, Serialize)]
pub(super) struct Volume {
    /// In GiB.
    pub(super) size: u64,
    /// The storage, after its host unless it is shared.
    pub(super) storage: String,
    pub(super) pool: Option<String>,
    pub(super) node: String,
    /// Its name among its node's volumes.
    pub(super) name: String,
    pub(super) disk: Disk,
    #[serde(skip)]
    pub(super) home: Storage,
    #[serde(skip)]
    pub(super) mark: Mark,
}

/// Whether the disk that a holder stands for still exists.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Disk {
    Present,
    Lost,
}

/// Whether a disk's name says that a holder with this mark owns it.
pub(super) fn is_owned(disk: &str, mark: &Mark) -> bool {
    let file = disk.rsplit([':', '/']).next().unwrap_or_default();
    let owner = file
        .strip_prefix("vm-")
        .and_then(|rest| rest.split('-').next()?.parse().ok());
    mark.ids().any(|id| Some(id) == owner)
}

/// Only the list of its own storage can tell: one that was moved elsewhere is not lost.
fn is_gone(disk: &str, home: &Storage, contents: &BTreeMap<String, u64>) -> bool {
    disk.split(':').next() == Some(&home.name) && !contents.contains_key(disk)
}

pub(super) fn disk(holder: &Guest) -> String {
    property::head(&holder.config.text(DRIVE), "file").to_owned()
}

/// The key under which its machine has the disk.
pub(super) fn drive(holder: &Guest) -> String {
    format!("scsi{}", holder.mark.slot.unwrap_or(1))
}

impl Volume {
    /// The size is the storage's word: the holder does not learn of growth through the machine.
    pub(super) fn read(
        holder: Guest,
        home: Storage,
        contents: Option<&BTreeMap<String, u64>>,
    ) -> Found<Self> {
        let disk = disk(&holder);
        let bytes = contents.and_then(|it| it.get(&disk));
        let is_lost = if disk.is_empty() {
            holder.config.slots("unused").next().is_none()
        } else {
            contents.is_some_and(|it| is_gone(&disk, &home, it))
        };
        let spec = Self {
            node: holder.mark.machine.clone(),
            name: holder.mark.volume.clone().unwrap_or_default(),
            disk: if is_lost { Disk::Lost } else { Disk::Present },
            size: bytes.map_or(holder.mark.disk_mib >> 10, |bytes| bytes >> 30),
            storage: home.place(),
            pool: holder.pool.clone(),
            home,
            mark: holder.mark.clone(),
        };
        Found {
            spec,
            output: holder,
        }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.disk == Disk::Lost
    }

    /// Backups of the machine have the disk already.
    fn new_drive(&self) -> String {
        format!("{}:{},backup=0", self.home.name, self.size)
    }

    /// Takes a lost disk out of its machine. The new one may get the same name, and would then
    /// seem to be attached while the running machine still has the old one open.
    async fn unplug_lost_disk(&self, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let Ok(machine) = cx.output(&Ref::<Machine>::new(&self.node)) else {
            return Ok(());
        };
        for (drive, disk) in machine
            .disks()
            .filter(|(_, disk)| is_owned(disk, &self.mark))
        {
            if is_gone(&disk, &self.home, &self.home.contents(api).await?) {
                api.put(&machine.path("config"), &parameters([("delete", &drive)]))
                    .await?;
            }
        }
        Ok(())
    }

    /// The holder stays: should its disk turn up after all, nothing has been deleted.
    async fn restore(&self, holder: &Guest, cx: &Cx<'_>) -> Result<Guest> {
        let api = &cx.provider().api;
        self.unplug_lost_disk(cx).await?;
        let _turn = self.home.permit_to_allocate(cx).await;
        api.post(
            &holder.path("config"),
            &parameters([(DRIVE, &self.new_drive())]),
        )
        .await?;
        let holder = Guest::read(api, &holder.host, holder.vmid, self.pool.as_ref()).await?;
        holder.ok_or_else(Error::vanished)
    }
}

#[async_trait]
impl Resource for Volume {
    type Provider = Proxmox;
    type Output = Guest;
    const KIND: &'static str = kind::VOLUME;
    const RETENTION: Retention = Retention::Data;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        match field {
            "size" if self.size < found.spec.size && !found.spec.is_lost() => {
                Effect::Refuse("a volume cannot shrink; restore its size, or give it a new name")
            }
            "storage" | "node" | "name" => Effect::Replace,
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<Guest> {
        self.unplug_lost_disk(cx).await?;
        let path = format!("nodes/{}/qemu", segment(&self.home.host));
        let mut body = parameters([
            ("name", &cx.name().replace('_', "-")),
            ("description", &format!("{}\n\n{WARNING}", self.mark.text())),
            (DRIVE, &self.new_drive()),
        ]);
        body.extend(self.pool.clone().map(|pool| ("pool".to_owned(), pool)));
        let make = |vmid: u32| {
            let (path, mut body) = (&path, body.clone());
            body.insert("vmid".to_owned(), vmid.to_string());
            async move { cx.provider().api.post(path, &body).await }
        };
        let _turn = self.home.permit_to_allocate(cx).await;
        Guest::claim(cx, &self.mark, make).await
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<Guest> {
        let (api, holder) = (&cx.provider().api, &found.output);
        holder.join(api, self.pool.as_ref()).await?;
        if found.spec.is_lost() {
            return self.restore(holder, cx).await;
        }
        if self.size > found.spec.size {
            // Only a resize through the machine that has the disk open reaches its guest.
            let machine = cx.output(&Ref::<Machine>::new(&self.mark.machine)).ok();
            let slot = drive(holder);
            let _turn = self.home.permit_to_resize(cx).await;
            match machine
                .filter(|it| property::head(&it.config.text(&slot), "file") == disk(holder))
            {
                Some(machine) => machine.resize(api, &slot, self.size << 10).await?,
                None => holder.resize(api, DRIVE, self.size << 10).await?,
            }
        }
        Ok(Guest {
            pool: self.pool.clone(),
            ..holder.clone()
        })
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        found.output.destroy::<Self>(&found.spec.home, cx).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        let (api, Some(spec)) = (&cx.provider().api, cx.spec::<Self>()) else {
            return Ok(None);
        };
        let Some(holder) = Guest::find(api, &spec.mark).await? else {
            return Ok(None);
        };
        let contents = spec.home.contents(api).await?;
        Ok(Some(Self::read(holder, spec.home, Some(&contents))))
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        let mark = &found.output.mark;
        let device = format!(
            "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-{}",
            drive(&found.output)
        );
        let machine = observed.machines.entry(mark.machine.clone()).or_default();
        machine
            .volumes
            .insert(mark.volume.clone().unwrap_or_default(), device);
    }
}

//! Data disks. Proxmox deletes the disks that a VM owns along with it, so each is owned by a VM
//! of its own that never runs, and is only lent to its machine.

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;

use super::api::{parameters, segment};
use super::guest::Guest;
use super::machine::Machine;
use super::mark::Mark;
use super::site::Storage;
use super::{Cx, Proxmox, property};
use crate::{Effect, Found, Ref, Resource, Result, Retention, kind};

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
    #[serde(skip)]
    pub(super) home: Storage,
    #[serde(skip)]
    pub(super) mark: Mark,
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
    pub(super) fn read(holder: Guest, home: Storage, bytes: Option<u64>) -> Found<Self> {
        let spec = Self {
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
}

#[async_trait]
impl Resource for Volume {
    type Provider = Proxmox;
    type Output = Guest;
    const KIND: &'static str = kind::VOLUME;
    const RETENTION: Retention = Retention::Data;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        match field {
            "size" if self.size < found.spec.size => {
                Effect::Refuse("a volume cannot shrink; restore its size, or give it a new name")
            }
            "storage" => Effect::Replace,
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<Guest> {
        let path = format!("nodes/{}/qemu", segment(&self.home.host));
        let mut body = parameters([
            ("name", &cx.name().replace('_', "-")),
            ("description", &format!("{}\n\n{WARNING}", self.mark.text())),
            // Backups of the machine have the disk already.
            (DRIVE, &format!("{}:{},backup=0", self.home.name, self.size)),
        ]);
        body.extend(self.pool.clone().map(|pool| ("pool".to_owned(), pool)));
        let make = |vmid: u32| {
            let (path, mut body) = (&path, body.clone());
            body.insert("vmid".to_owned(), vmid.to_string());
            async move { cx.provider().api.post(path, &body).await }
        };
        let _turn = self.home.turn_to_allocate(cx).await;
        Guest::claim(cx, &self.mark, make).await
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<Guest> {
        let (api, holder) = (&cx.provider().api, &found.output);
        if self.size > found.spec.size {
            // Only a resize through the machine that has the disk open reaches its guest.
            let machine = cx.output(&Ref::<Machine>::new(&self.mark.machine)).ok();
            let slot = drive(holder);
            let _turn = self.home.turn_to_resize(cx).await;
            match machine
                .filter(|it| property::head(&it.config.text(&slot), "file") == disk(holder))
            {
                Some(machine) => machine.resize(api, &slot, self.size << 10).await?,
                None => holder.resize(api, DRIVE, self.size << 10).await?,
            }
        }
        holder.join(api, self.pool.as_ref()).await?;
        Ok(Guest {
            pool: self.pool.clone(),
            ..holder.clone()
        })
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        found.output.destroy(&found.spec.home, cx).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        let (api, Some(spec)) = (&cx.provider().api, cx.spec::<Self>()) else {
            return Ok(None);
        };
        let Some(holder) = Guest::find(api, &spec.mark).await? else {
            return Ok(None);
        };
        let bytes = spec.home.contents(api).await?.get(&disk(&holder)).copied();
        Ok(Some(Self::read(holder, spec.home, bytes)))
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

//! Machines: imported from an image or cloned from a template, then configured, then started.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;

use super::api::{Parameters, parameters, segment};
use super::drives::Drives;
use super::files::{Download, Seed};
use super::guest::Guest;
use super::hardware::{self, Bus};
use super::mark::{self, Managed, Mark};
use super::property::{self, Nic};
use super::site::{Fields, Storage};
use super::volume::{self, Volume};
use super::{Cx, Proxmox};
use crate::common::after_rollback;
use crate::{Effect, Error, Found, Inventory, Ref, Resource, Result, kind, optional};

pub(super) const BOOT_DRIVE: &str = "scsi0";
/// The one slot that the CSI driver never takes.
const SEED_DRIVE: &str = "scsi30";
/// For when a data disk has that slot. A guest on q35 may not see it in time.
const IDE_SEED_DRIVE: &str = "ide2";
const SLOT_TAKEN: &str = "someone has attached another disk in the volume's slot; \
    if it is a claim's, drain the node so that the CSI driver detaches it";
const DISPLACED: &str = "the volume's slot holds another disk, as after a move or a restore; \
    reassign that disk to the volume's own VM as scsi0, or remove it";
const DRIVE_OPTIONS: &str = "discard=on";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Machine {
    pub(super) location: String,
    pub(super) storage: String,
    /// A stock image's URL or a template. Empty for a disk image, whose change replaces nothing.
    pub(super) image: String,
    pub(super) boot_settings: String,
    pub(super) cores: u64,
    #[serde(rename = "memory (MiB)")]
    pub(super) memory: u64,
    #[serde(rename = "disk (MiB)")]
    pub(super) disk: u64,
    pub(super) cpu_type: String,
    pub(super) networks: Vec<Nic>,
    pub(super) pci: Vec<String>,
    pub(super) guest_agent: bool,
    /// Of a guest that reads its seed at every boot: the addresses and gateways in it.
    pub(super) links: Option<String>,
    /// Whether its mark says which of its cards, devices and tags are ours.
    pub(super) recorded: bool,
    pub(super) volumes: BTreeSet<Ref<Volume>>,
    /// The drives that name a volume's disk which is gone. With one, the VM would not start.
    pub(super) lost_disks: BTreeSet<String>,
    pub(super) tags: BTreeSet<String>,
    pub(super) pool: Option<String>,
    /// Whether its cloud-init ISO exists and is in the drive.
    pub(super) seeded: bool,
    pub(super) running: bool,
    pub(super) source: Option<Source>,
    /// Its volumes whose slot holds some other disk, with that disk.
    #[serde(skip)]
    pub(super) displaced: BTreeMap<Ref<Volume>, String>,
    #[serde(skip)]
    pub(super) seed: Seed,
    #[serde(skip)]
    pub(super) home: Storage,
    #[serde(skip)]
    pub(super) mark: Mark,
}

#[derive(Clone, Serialize)]
pub(super) enum Source {
    Download(Ref<Download>),
    Template { vmid: u32, host: String },
}

/// What a VM's configuration does not say about it.
pub(super) struct RuntimeState {
    pub(super) home: Storage,
    pub(super) seed: Seed,
    pub(super) has_seed: bool,
    pub(super) running: bool,
}

impl Machine {
    /// Disks that others attached, as the CSI driver does, are no part of the spec.
    pub(super) fn read(guest: Guest, around: RuntimeState, inventory: &Inventory) -> Found<Self> {
        let (config, mark) = (&guest.config, &guest.mark);
        let managed = mark.managed.as_ref();
        let holds_seed = |drive: &&str| disk_in(config, drive) == around.seed.volume();
        let drives = Drives::of(&guest, inventory);
        let spec = Self {
            location: mark.location.clone(),
            storage: mark.storage.clone(),
            image: mark.image.clone(),
            boot_settings: mark.boot.clone(),
            cores: hardware::cores(config),
            memory: property::head(&config.text("memory"), "current")
                .parse()
                .unwrap_or_default(),
            disk: property::mebibytes(&config.text(mark.boot_drive())).unwrap_or_default(),
            cpu_type: match property::head(&config.text("cpu"), "cputype") {
                "" => hardware::UNSTATED_CPU,
                stated => stated,
            }
            .to_owned(),
            networks: Bus::cards(config, managed)
                .ours()
                .iter()
                .map(|(_, it)| Nic::parse(it))
                .collect(),
            pci: Bus::pci(config, managed)
                .ours()
                .iter()
                .map(|(_, it)| hardware::mapping(it))
                .collect(),
            links: managed.and_then(|it| it.links.clone()),
            recorded: managed.is_some(),
            volumes: drives.attached,
            guest_agent: property::is_enabled(&config.text("agent")),
            lost_disks: drives.lost,
            tags: tags(config, managed).0,
            pool: guest.pool.clone(),
            seeded: mark.adopted_drive.is_some()
                || (around.has_seed && [SEED_DRIVE, IDE_SEED_DRIVE].iter().any(holds_seed)),
            running: around.running,
            source: None,
            displaced: drives.displaced,
            seed: around.seed,
            home: around.home,
            mark: mark.clone(),
        };
        Found {
            spec,
            output: guest,
        }
    }

    /// Tags are set last before the first start, so a stopped VM without ours has never run.
    fn is_unfinished(&self) -> bool {
        let is_tagged = |owner| self.tags.contains(&mark::tag(&owner));
        !self.running && !self.mark.owner().is_some_and(is_tagged)
    }

    fn needs_power_off(&self, old: &Self) -> bool {
        let hardware = |it: &Self| {
            (
                it.cores,
                it.memory,
                it.cpu_type.clone(),
                it.networks.clone(),
                it.pci.clone(),
            )
        };
        hardware(self) != hardware(old)
            || self.guest_agent && !old.guest_agent
            || old.links.is_some() && self.links != old.links
            || self.disk > old.disk
            || !old.volumes.is_subset(&self.volumes)
    }

    async fn make(&self, vmid: u32, cx: &Cx<'_>) -> Result<()> {
        let mut body = parameters([("name", &cx.name()), ("description", &self.mark.text())]);
        body.extend(self.pool.clone().map(|pool| ("pool".to_owned(), pool)));
        let path = match self
            .source
            .as_ref()
            .ok_or_else(|| Error::permanent("it has no image"))?
        {
            Source::Download(image) => {
                let drive = format!(
                    "{}:0,import-from={},{DRIVE_OPTIONS}",
                    self.storage,
                    cx.output(image)?
                );
                body.extend(parameters([("vmid", &vmid), (BOOT_DRIVE, &drive)]));
                body.extend(hardware::defaults());
                body.extend(self.hardware(&Fields::default(), None));
                format!("nodes/{}/qemu", segment(&self.location))
            }
            Source::Template {
                vmid: template,
                host,
            } => {
                body.extend(parameters([
                    ("newid", &vmid),
                    ("full", &1),
                    ("storage", &self.storage),
                ]));
                body.extend(
                    (*host != self.location).then(|| ("target".to_owned(), self.location.clone())),
                );
                format!("nodes/{}/qemu/{template}/clone", segment(host))
            }
        };
        cx.provider().api.post(&path, &body).await
    }

    /// The mark that says what it has been given.
    fn final_mark(&self, old: &Self) -> Mark {
        let managed = Managed {
            cards: self.networks.iter().map(|it| it.mac.clone()).collect(),
            pci: self.pci.clone(),
            tags: self.tags.clone(),
            links: self.links.clone(),
        };
        Mark {
            managed: Some(managed),
            adopted_drive: old.mark.adopted_drive.clone(),
            ..self.mark.clone()
        }
    }

    /// The options that take `found`, as it is `now`, to this spec. An empty one is to be deleted.
    fn settings(
        &self,
        found: &Found<Self>,
        now: &Guest,
        is_off: bool,
        cx: &Cx<'_>,
    ) -> Result<Parameters> {
        // An adopted machine's first mark is only now being written.
        let is_unmarked = now.mark.id.is_empty();
        let mark = if is_unmarked {
            &found.spec.mark
        } else {
            &now.mark
        };
        let (config, managed) = (&now.config, mark.managed.as_ref());
        // It keeps the cloud-init drive, or the lack of one, that it has always booted with.
        let takes_seed = mark.adopted_drive.is_none();
        let mut settings = self.volume_settings(found, config, cx)?;
        if found.spec.is_unfinished() {
            settings.extend(hardware::defaults());
        }
        if is_off {
            settings.extend(self.hardware(config, managed));
            settings.extend(
                cloud_init_drives(config)
                    .filter(|_| takes_seed)
                    .map(|key| (key.to_owned(), String::new())),
            );
        }
        if takes_seed && (is_off || !found.spec.seeded) {
            let (seed, present) = (self.seed.volume(), config.text(SEED_DRIVE));
            let is_free = present.is_empty() || present.contains("media=cdrom");
            let has_volume = settings.get(SEED_DRIVE).is_some_and(|it| !it.is_empty());
            let is_on_ide = disk_in(config, IDE_SEED_DRIVE) == seed;
            let drive = if is_free && !has_volume && (is_off || !is_on_ide) {
                SEED_DRIVE
            } else {
                IDE_SEED_DRIVE
            };
            settings.extend(is_on_ide.then(|| (IDE_SEED_DRIVE.to_owned(), String::new())));
            settings.insert(drive.to_owned(), format!("{seed},media=cdrom"));
        }
        let description = config.text("description");
        let notes = description
            .lines()
            .skip(usize::from(!is_unmarked))
            .fold(String::new(), |all, line| all + "\n" + line);
        let tags = Vec::from_iter(tags(config, managed).1.union(&self.tags).cloned());
        settings.extend(parameters([
            (
                "description",
                &(self.final_mark(&found.spec).text() + &notes),
            ),
            ("tags", &tags.join(";")),
        ]));
        Ok(settings)
    }

    /// A slot whose disk has changed since the plan is no longer ours to write.
    fn volume_settings(
        &self,
        found: &Found<Self>,
        config: &Fields,
        cx: &Cx<'_>,
    ) -> Result<Parameters> {
        let old = &found.spec;
        let is_as_planned =
            |drive: &String| disk_in(config, drive) == disk_in(&found.output.config, drive);
        let gone = cx.outputs(old.volumes.difference(&self.volumes))?;
        let gone = gone
            .iter()
            .map(volume::drive)
            .chain(old.lost_disks.iter().cloned());
        let mut settings: Parameters = gone
            .filter(is_as_planned)
            .map(|it| (it, String::new()))
            .collect();
        for holder in cx.outputs(self.volumes.difference(&old.volumes))? {
            let (drive, disk) = (volume::drive(&holder), volume::disk(&holder));
            let present = disk_in(config, &drive);
            if !is_as_planned(&drive) && !present.is_empty() && present != disk {
                return Err(
                    Error::permanent(format!("{drive} holds {present}")).with_fix(SLOT_TAKEN)
                );
            }
            settings.insert(drive, format!("{disk},{DRIVE_OPTIONS}"));
        }
        Ok(settings)
    }

    async fn bring_up(&self, found: &Found<Self>, mut running: bool, cx: &Cx<'_>) -> Result<Guest> {
        let (api, guest) = (&cx.provider().api, &found.output);
        if running && self.needs_power_off(&found.spec) {
            guest.shut_down(api).await?;
            running = false;
        }
        if self.disk > found.spec.disk {
            let _turn = self.home.permit_to_resize(cx).await;
            guest
                .resize(api, found.spec.mark.boot_drive(), self.disk)
                .await?;
        }
        guest.join(api, self.pool.as_ref()).await?;
        // The CSI driver and people write to it too, so the write holds only against this reading.
        let now = Guest::read(api, &guest.host, guest.vmid, None)
            .await?
            .ok_or_else(Error::vanished)?;
        now.configure(api, self.settings(found, &now, !running, cx)?)
            .await?;
        // Before the start, so that a failure here leaves work that a retry can see.
        super::ha::restore(guest.vmid, cx).await?;
        if !running {
            guest.start(api).await?;
        }
        let current = Guest::read(api, &guest.host, guest.vmid, self.pool.as_ref()).await?;
        current.ok_or_else(|| Error::uncertain("it vanished as it started"))
    }
}

fn disk_in(config: &Fields, drive: &str) -> String {
    property::head(&config.text(drive), "file").to_owned()
}

/// Our tags, and those of others.
fn tags(config: &Fields, managed: Option<&Managed>) -> (BTreeSet<String>, BTreeSet<String>) {
    let text = config.text("tags");
    let all = text
        .split(';')
        .filter(|tag| !tag.is_empty())
        .map(str::to_owned);
    all.partition(|tag| managed.is_none_or(|it| it.tags.contains(tag)))
}

/// The keys of Proxmox's own cloud-init drives, which have the same label as our ISO.
pub(super) fn cloud_init_drives(config: &Fields) -> impl Iterator<Item = &str> {
    let drives = config.keys().filter(|key| {
        ["ide", "sata", "scsi"]
            .iter()
            .any(|bus| key.starts_with(bus))
    });
    drives.filter(|key| property::head(&config.text(key), "file").contains("-cloudinit"))
}

#[async_trait]
impl Resource for Machine {
    type Provider = Proxmox;
    type Output = Guest;
    const KIND: &'static str = kind::MACHINE;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        let old = &found.spec;
        let restart = if old.is_unfinished() {
            Effect::InPlace
        } else {
            Effect::Restart
        };
        match field {
            "source" => Effect::Ignore,
            "guestAgent" if !self.guest_agent => Effect::Ignore,
            "location" | "storage" | "image" | "bootSettings" => Effect::Replace,
            "disk (MiB)" if self.disk > old.disk => restart,
            // It is larger than was asked for because its image is, or because someone grew it.
            "disk (MiB)" if self.disk >= old.mark.disk_mib => Effect::Ignore,
            "disk (MiB)" => Effect::Replace,
            "volumes"
                if let Some(disk) = self.volumes.iter().find_map(|it| old.displaced.get(it)) =>
            {
                Effect::Refuse(if found.output.owns(disk) {
                    DISPLACED
                } else {
                    SLOT_TAKEN
                })
            }
            "links" if old.links.is_none() => Effect::Ignore,
            "links" if old.mark.adopted_drive.is_some() => Effect::Refuse(
                "an adopted machine has its addresses from its own cloud-init drive; replace it first",
            ),
            "volumes" if self.volumes == old.volumes => Effect::Replace,
            "volumes" if old.volumes.is_subset(&self.volumes) => Effect::InPlace,
            "lostDisks" | "recorded" | "tags" | "pool" | "seeded" | "running" => Effect::InPlace,
            _ => restart,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<Guest> {
        let upload = self.seed.upload(cx.name(), cx);
        let claim = async {
            let _turn = self.home.permit_to_allocate(cx).await;
            Guest::claim(cx, &self.mark, |vmid| self.make(vmid, cx)).await
        };
        // A rerun would take a predecessor's ISO for the new VM's own, so that is replaced first.
        let guest = if self.seed.was_listed(cx)? {
            upload.await?;
            claim.await?
        } else {
            let (uploaded, claimed) = tokio::join!(upload, claim);
            uploaded.and(claimed)?
        };
        let running = guest.is_running(&cx.provider().api).await?;
        let around = RuntimeState {
            home: self.home.clone(),
            seed: self.seed.clone(),
            has_seed: true,
            running,
        };
        let found = cx.with_inventory(|inventory| Self::read(guest, around, inventory));
        self.bring_up(&found, running, cx).await
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<Guest> {
        // The ISO must be on the host that the VM is on now.
        let seed = &found.spec.seed;
        let is_read_again = self.links.is_some()
            && found.spec.mark.adopted_drive.is_none()
            && (self.needs_power_off(&found.spec) || !found.spec.recorded);
        if is_read_again || !found.spec.seeded && !seed.exists(cx).await? {
            seed.upload(cx.name(), cx).await?;
        }
        let (api, old) = (&cx.provider().api, &found.spec);
        let running = found.output.is_running(api).await?;
        match self.bring_up(found, running, cx).await {
            Err(error) if self.needs_power_off(old) && !old.is_unfinished() => {
                let guest = &found.output;
                let keys = self
                    .hardware(&guest.config, guest.mark.managed.as_ref())
                    .into_keys();
                // The mark says which cards and tags are ours, so it goes back with them.
                let keys = keys
                    .chain(["description", "tags"].map(str::to_owned))
                    .collect();
                Err(after_rollback(
                    error,
                    found.output.roll_back(api, &keys).await,
                ))
            }
            result => result,
        }
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        // Such a disk is the VM's own and would go with it, though it holds a volume's data.

        if let Some((volume, disk)) = found
            .spec
            .displaced
            .iter()
            .find(|(_, disk)| found.output.owns(disk))
        {
            let loss = format!(
                "that would delete {disk}, which stands in for {}",
                volume.key()
            );
            return Err(Error::permanent(loss).with_fix(DISPLACED));
        }
        optional(found.output.destroy::<Self>(&found.spec.home, cx).await)?;
        found.spec.seed.remove(cx).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        if cx.blueprint().lock.is_adopting() {
            return cx.find_in_inventory().await;
        }
        let (api, Some(spec)) = (&cx.provider().api, cx.spec::<Self>()) else {
            return Ok(None);
        };
        let Some(guest) = Guest::find(api, &spec.mark).await? else {
            return Ok(None);
        };
        let (has_seed, running) = tokio::try_join!(spec.seed.exists(cx), guest.is_running(api))?;
        let around = RuntimeState {
            home: spec.home,
            seed: spec.seed,
            has_seed,
            running,
        };
        Ok(Some(cx.with_inventory(|inventory| {
            Self::read(guest, around, inventory)
        })))
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        observe_vm(found.output.vmid, &found.output.mark, observed);
    }
}

pub(super) fn observe_vm(vmid: u32, mark: &Mark, observed: &mut Observed) {
    let machine = observed.machines.entry(mark.machine.clone()).or_default();
    machine.id = Some(vmid.to_string());
    // The cloud controller is told that its region is called as the cluster is.
    machine.provider_id = Some(format!("proxmox://{}/{vmid}", mark.keelwright_cluster));
}

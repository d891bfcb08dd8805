//! Reading what a cluster has. Lists go by host and storage; only a configuration takes a request
//! per VM, and is read only of VMs that may be ours or may hold a name of ours.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::api::{Api, segment};
use super::files::{self, Download, Seed};
use super::guest::Guest;
use super::machine::{Machine, RuntimeState};
use super::mark::{self, Mark};
use super::offline::{self, OfflineVm};
use super::pool::{self, Pool};
use super::privileges::Privileges;
use super::site::{Fields, Listed, Site, Storage};
use super::volume::Volume;
use super::{Proxmox, layout};
use super::{property, volume};
use crate::common::ownership;
use crate::{Blueprint, Found, Inventory, InventoryEntry, Owner, Ref, Resource, Result, kind};

/// The API's proxy has three workers unless it was given more.
const READS_AT_ONCE: usize = 6;

pub(super) struct Listing {
    pub(super) site: Site,
    /// Every pool's name and comment.
    pub(super) pools: Vec<(String, String)>,
    guests: Vec<Guest>,
    stranded: Vec<OfflineVm>,
    running: BTreeSet<u32>,
    /// By the storage's place, with the size of each volume.
    contents: BTreeMap<String, (Storage, BTreeMap<String, u64>)>,
}

/// Reads the VMs that `is_of_interest` picks from the site's list, as far as their hosts are up.
pub(super) async fn guests(
    api: &Api,
    site: &Site,
    is_of_interest: impl Fn(&Listed) -> bool,
) -> Result<Vec<Guest>> {
    let picked = site
        .vms
        .iter()
        .filter(|vm| !vm.is_template && site.is_online(&vm.host) && is_of_interest(vm));
    let reads: Vec<_> = picked.map(|vm| Guest::of(api, vm)).collect();
    let guests: Vec<_> = stream::iter(reads)
        .buffered(READS_AT_ONCE)
        .try_collect()
        .await?;
    Ok(guests.into_iter().flatten().collect())
}

impl Listing {
    pub(super) async fn read(provider: &Proxmox, blueprint: &Blueprint) -> Result<Self> {
        let (api, owner) = (&provider.api, blueprint.owner());
        let marks = layout::marks(blueprint);
        let ids: BTreeSet<u32> = marks.iter().flat_map(Mark::ids).collect();
        let mut site = Site::read(api).await?;

        let planned = marks
            .iter()
            .map(|mark| mark.location.as_str())
            .chain(blueprint.cluster.locations());
        let planned: BTreeSet<_> = planned.filter(|host| site.is_online(host)).collect();
        if await_earlier_run(api, &site, blueprint, &planned, &ids).await? {
            site = Site::read(api).await?;
        }

        let (tag, names) = (
            mark::tag(&owner),
            marks.iter().map(Mark::name).collect::<BTreeSet<_>>(),
        );
        let is_of_interest = |vm: &Listed| {
            let is_known = ids.contains(&vm.vmid) || vm.tags.split(';').any(|it| it == tag);
            // A new VM is listed without its name.
            let may_clash = vm.name.is_empty() || names.contains(&vm.name);
            // A kept volume's node may have left the file and the lock long ago.
            is_known || may_clash || mark::could_be_marked(vm)
        };
        let (mut guests, pools) =
            tokio::try_join!(guests(api, &site, is_of_interest), pool::list(api))?;
        super::adoption::take_in(&mut guests, blueprint, &provider.settings);

        let ours = || guests.iter().filter(|guest| guest.mark.is_of(&owner));
        let hosts: BTreeSet<_> = ours()
            .map(|guest| guest.host.as_str())
            .chain(planned)
            .collect();
        let for_files = hosts
            .iter()
            .filter_map(|host| site.storage(host, provider.settings.image_storage()));
        let for_data = ours()
            .filter(|it| it.mark.volume.is_some())
            .filter_map(|it| site.storage(&it.host, &it.mark.storage));
        let storages: BTreeMap<_, _> = for_files
            .chain(for_data)
            .map(|it| (it.place(), it.clone()))
            .collect();
        let contents = try_join_all(storages.into_iter().map(|(place, storage)| async move {
            let volumes = storage.contents(api).await?;
            Ok((place, (storage, volumes)))
        }));
        let (contents, running) = tokio::try_join!(contents, running(api, &hosts))?;
        let mut stranded = offline::stranded(&site, &owner, &marks);
        // The id of one that was read is settled, so the VM that passed for it is someone else's.
        stranded.retain(|it| !ours().any(|guest| guest.mark.names_same_as(&it.mark)));
        let mut listing = Self {
            stranded,
            site,
            pools,
            guests,
            running,
            contents: contents.into_iter().collect(),
        };
        listing.add_hidden_disks(api, &owner).await?;
        Ok(listing)
    }

    /// A token that only reads is shown no disks, which must not pass for lost. The VMs that have
    /// such a disk say how large it is.
    async fn add_hidden_disks(&mut self, api: &Api, owner: &Owner) -> Result<()> {
        let privileges = OnceCell::new();
        let ours = || self.guests.iter().filter(|it| it.mark.is_of(owner));
        for holder in ours().filter(|it| it.mark.volume.is_some()) {
            let (disk, home) = (
                volume::disk(holder),
                self.site
                    .storage_or_named(&holder.host, &holder.mark.storage),
            );
            let listed = self
                .contents
                .get_mut(&home.place())
                .map(|(_, listed)| listed);
            let Some(listed) = listed.filter(|it| !disk.is_empty() && !it.contains_key(&disk))
            else {
                continue;
            };
            let privileges = privileges.get_or_try_init(|| Privileges::read(api)).await?;
            if !privileges.sees_disks(&home.name, holder.vmid) {
                let sizes = ours().filter_map(|guest| {
                    let (drive, _) = guest.disks().find(|(_, it)| *it == disk)?;
                    property::mebibytes(&guest.config.text(&drive))
                });
                let mebibytes = sizes.max().unwrap_or(holder.mark.disk_mib);
                listed.insert(disk, mebibytes.saturating_mul(1 << 20));
            }
        }
        Ok(())
    }

    /// Machines come after volumes, which their references are looked up in.
    pub(super) fn inventory(&self, blueprint: &Blueprint, image_storage: &str) -> Inventory {
        let (owner, mut inventory) = (&blueprint.owner(), Inventory::default());
        for (name, _) in self
            .pools
            .iter()
            .filter(|(_, comment)| Mark::parse(comment).is_of(owner))
        {
            inventory.add(name, Pool {}, ());
        }
        let (ours, others): (Vec<_>, Vec<_>) =
            self.guests.iter().partition(|it| it.mark.is_of(owner));
        for other in others {
            inventory.foreign(kind::MACHINE, other.config.text("name"), describe(other));
        }
        let (holders, machines): (Vec<_>, Vec<_>) =
            ours.into_iter().partition(|it| it.mark.volume.is_some());
        for holder in holders {
            let home = self
                .site
                .storage_or_named(&holder.host, &holder.mark.storage);
            let contents = self.contents.get(&home.place()).map(|(_, volumes)| volumes);
            let found = Volume::read(holder.clone(), home, contents);
            let is_lost = found.spec.is_lost();
            let entry = add(&mut inventory, holder, found);
            if is_lost {
                entry.lost();
            }
        }
        let mut seeds_in_use = BTreeSet::new();
        let marks = self.stranded.iter().map(|it| &it.mark);
        let marks = marks.chain(machines.iter().map(|guest| &guest.mark));
        let existing: BTreeSet<_> = marks
            .filter(|it| it.volume.is_none())
            .map(|it| &it.machine)
            .collect();
        for stranded in &self.stranded {
            let machine = &stranded.mark.machine;
            stranded.add_to(
                &mut inventory,
                &blueprint.lock.observed,
                existing.contains(machine),
            );
            if stranded.mark.volume.is_none() {
                let storage = self.site.storage_or_named(&stranded.vm.host, image_storage);
                seeds_in_use.insert(Seed::new(storage, owner, machine).name());
            }
        }
        for guest in machines {
            let storage = self.site.storage_or_named(&guest.host, image_storage);
            let seed = Seed::new(storage.clone(), owner, &guest.mark.machine);
            seeds_in_use.insert(seed.name());
            let around = RuntimeState {
                home: self.site.storage_or_named(&guest.host, &guest.mark.storage),
                has_seed: self.size_of(&storage, &seed.volume()).is_some(),
                running: self.running.contains(&guest.vmid),
                seed,
            };
            let found = Machine::read(guest.clone(), around, &inventory);
            add(&mut inventory, guest, found);
        }
        self.add_files(&mut inventory, owner, &seeds_in_use);
        inventory
    }

    fn add_files(&self, inventory: &mut Inventory, owner: &Owner, seeds_in_use: &BTreeSet<String>) {
        for (storage, volumes) in self.contents.values() {
            for volume in volumes.keys() {
                let import = volume.split_once(":import/").map(|(_, file)| file);
                if let Some(file) = import.filter(|file| file.starts_with(files::PREFIX)) {
                    let download = Download {
                        storage: storage.clone(),
                        url: String::new(),
                        file: file.to_owned(),
                    };
                    inventory.add(download.name(), download, volume.clone());
                }
                let seed = Seed::machine_of(volume, owner)
                    .map(|machine| Seed::new(storage.clone(), owner, machine));
                if let Some(seed) = seed.filter(|seed| !seeds_in_use.contains(&seed.name())) {
                    inventory.add(seed.name(), seed, ());
                }
            }
        }
    }

    pub(super) fn size_of(&self, storage: &Storage, volume: &str) -> Option<u64> {
        self.contents.get(&storage.place())?.1.get(volume).copied()
    }
}

/// A VM that an interrupted run is still creating has no mark yet. Says whether there was a task.
async fn await_earlier_run(
    api: &Api,
    site: &Site,
    blueprint: &Blueprint,
    hosts: &BTreeSet<&str>,
    ids: &BTreeSet<u32>,
) -> Result<bool> {
    // A clone's task goes by its template's id, and runs on its template's host.
    let templates: BTreeSet<_> = blueprint
        .cluster
        .providers_nodes()
        .filter_map(|node| node.machine.template)
        .collect();
    let of_templates = templates
        .iter()
        .filter_map(|vmid| site.vm(*vmid))
        .map(|vm| vm.host.as_str());
    let hosts: BTreeSet<_> = of_templates
        .filter(|host| site.is_online(host))
        .chain(hosts.iter().copied())
        .collect();
    let is_ours = |vmid| ids.contains(&vmid) || templates.contains(&vmid);
    let waits = hosts.iter().map(|host| api.await_tasks(host, is_ours));
    Ok(try_join_all(waits).await?.contains(&true))
}

/// The hosts' own lists know at once what the cluster's learns ten seconds later.
async fn running(api: &Api, hosts: &BTreeSet<&str>) -> Result<BTreeSet<u32>> {
    let lists = hosts.iter().map(|host| async move {
        api.get::<Vec<Fields>>(&format!("nodes/{}/qemu", segment(host)), &[])
            .await
    });
    let vms = try_join_all(lists).await?.into_iter().flatten();
    Ok(vms
        .filter(|vm| vm.text("status") == "running")
        .filter_map(|vm| vm.vmid())
        .collect())
}

fn add<'a, R: Resource>(
    inventory: &'a mut Inventory,
    guest: &Guest,
    found: Found<R>,
) -> InventoryEntry<'a> {
    let entry = inventory
        .add(guest.mark.name(), found.spec, found.output)
        .machine(&guest.mark.machine);
    match &guest.pool {
        Some(pool) => entry.deleted_before(&Ref::<Pool>::new(pool)),
        None => entry,
    }
}

fn describe(other: &Guest) -> String {
    ownership::holder(
        &format!("VM {} on {}", other.vmid, other.host),
        other.mark.owner(),
    )
}

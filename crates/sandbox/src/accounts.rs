//! The state of all services, as it is stored.

use std::io;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::cloud::{Cloud, Context};
use crate::existing_hosts::ExistingHosts;
use crate::factory::Factory;
use crate::fixtures::{ExistingBastion, Fixtures};
use crate::folder::Folder;
use crate::machines::{Backend, Machine, World};
use crate::table::Revision;
use crate::{Error, Resource, Service, azure, hetzner, proxmox, store};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accounts {
    hetzner: hetzner::Project,
    proxmox: proxmox::Datacenter,
    azure: azure::Tenant,
    #[serde(rename = "premises")]
    existing_hosts: ExistingHosts,
    pub(crate) factory: Factory,
}

pub(crate) fn credentials() -> impl Iterator<Item = (&'static str, &'static str)> {
    [
        ("HCLOUD_TOKEN", hetzner::TOKEN),
        ("PROXMOX_VE_API_TOKEN", proxmox::TOKEN),
    ]
    .into_iter()
    .chain(azure::CREDENTIALS)
}

impl Accounts {
    pub(crate) fn service_at(&self, host: &str, port: u16) -> Option<Service> {
        if (host, port) == (Service::Hetzner.usual_host(), 443) {
            Some(Service::Hetzner)
        } else if azure::Tenant::is_at(host, port) && !self.factory.is_at(host, port) {
            Some(Service::Azure)
        } else if self.proxmox.is_at(host, port) {
            Some(Service::Proxmox)
        } else {
            self.factory.is_at(host, port).then_some(Service::Factory)
        }
    }

    pub(crate) fn cloud(&mut self, service: Service) -> &mut dyn Cloud {
        match service {
            Service::Hetzner => &mut self.hetzner,
            Service::Proxmox => &mut self.proxmox,
            Service::Azure => &mut self.azure,
            Service::Factory => &mut self.factory,
        }
    }

    fn clouds(&self) -> [&dyn Cloud; 3] {
        [&self.hetzner, &self.proxmox, &self.azure]
    }

    fn clouds_mut(&mut self) -> [&mut dyn Cloud; 3] {
        [&mut self.hetzner, &mut self.proxmox, &mut self.azure]
    }

    pub(crate) fn advance(&mut self, now: Time) -> bool {
        self.clouds_mut()
            .map(|cloud| cloud.advance(now))
            .contains(&true)
    }

    /// The rows of each account's tables that have changed. All else is serialized with the account.
    pub(crate) fn changes(&self, since: Revision) -> impl Serialize {
        (
            ("hetzner", self.hetzner.changes(since)),
            ("proxmox", self.proxmox.changes(since)),
            ("azure", self.azure.changes(since)),
            ("premises", self.existing_hosts.changes(since)),
        )
    }

    /// At least the machines that have changed, each with its account's number and its key there.
    pub(crate) fn machines(
        &self,
        since: Revision,
    ) -> impl Iterator<Item = ((usize, String), Option<Machine>)> {
        let clouds = self.clouds().map(|cloud| cloud.machines(since));
        let accounts = clouds
            .into_iter()
            .chain([self.existing_hosts.machines(since)])
            .zip(0..);
        accounts.flat_map(|(machines, account)| {
            machines
                .into_iter()
                .map(move |(key, it)| ((account, key), it))
        })
    }

    /// The world without its machines.
    pub(crate) fn world_without_machines(&self) -> World {
        let mut world = World::default();
        for cloud in self.clouds() {
            cloud.describe(&mut world);
        }
        self.existing_hosts.describe(&mut world);
        world
    }

    pub(crate) fn resources(&self) -> Vec<Resource> {
        let mut resources: Vec<_> = self
            .clouds()
            .into_iter()
            .flat_map(Cloud::resources)
            .collect();
        resources.sort();
        resources
    }

    pub(crate) fn remove(&mut self, resource: &Resource) -> bool {
        self.clouds_mut()
            .into_iter()
            .any(|cloud| cloud.remove(resource))
            || (resource.kind == "machine" && self.existing_hosts.remove(&resource.name))
    }

    pub(crate) fn inspect_disks(&mut self, backend: &dyn Backend) {
        self.hetzner
            .inspect_disks(backend, |url| self.factory.is_downloadable(url));
    }

    pub(crate) fn furnish(
        &mut self,
        fixtures: Fixtures,
        folder: &Folder,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.hetzner.operator_inside = fixtures.operator_inside;
        self.azure.operator_inside = fixtures.operator_inside;
        self.azure.furnish(fixtures.azure, context);
        self.factory.schematics.extend(fixtures.schematics);
        self.factory.mirrors.extend(fixtures.factory);
        self.factory.downloads.extend(fixtures.downloads);
        if let Some(site) = fixtures.proxmox {
            self.proxmox.furnish(site);
        }
        fixtures
            .hosts
            .into_iter()
            .try_for_each(|host| self.existing_hosts.add_host(host))
            .map_err(Error::Machines)?;
        fixtures
            .bastion
            .iter()
            .try_for_each(|bastion| self.add_bastion(bastion))
            .map_err(Error::Machines)?;

        let (path, checksums) = (folder.checksums(), self.factory.checksums_of_pinned());
        if !checksums.is_empty() {
            store::write(&path, checksums.as_bytes()).map_err(Error::at(&path))?;
        }
        let known_hosts = self.existing_hosts.known_hosts();
        if !known_hosts.is_empty() {
            let identity = self.existing_hosts.identity().map_err(Error::Machines)?;
            for (path, text) in [
                (folder.identity(), identity),
                (folder.known_hosts(), known_hosts),
            ] {
                store::write(&path, text.as_bytes()).map_err(Error::at(&path))?;
            }
        }
        Ok(())
    }

    fn add_bastion(&mut self, bastion: &ExistingBastion) -> io::Result<()> {
        let Some((name, location)) = &bastion.server else {
            return self.existing_hosts.add_bastion(bastion, None);
        };
        let given = bastion.host.as_ref().and_then(|host| host.parse().ok());
        let address = self.hetzner.furnish_server(
            name,
            location,
            self.existing_hosts.user_data(name, &bastion.login)?,
            given,
        );
        self.existing_hosts
            .add_bastion(bastion, address.map(Into::into))
    }
}

//! The state of all services, as it is stored.

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::cloud::Cloud;
use crate::factory::Factory;
use crate::fixtures::Fixtures;
use crate::folder::Folder;
use crate::machines::{Backend, World};
use crate::{Error, Resource, Service, hetzner};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accounts {
    pub(crate) hetzner: hetzner::Project,
    pub(crate) factory: Factory,
}

pub(crate) fn credentials() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("HCLOUD_TOKEN", hetzner::TOKEN)].into_iter()
}

impl Accounts {
    pub(crate) fn service_at(&self, host: &str, port: u16) -> Option<Service> {
        if (host, port) == (Service::Hetzner.usual_host(), 443) {
            Some(Service::Hetzner)
        } else {
            self.factory.is_at(host, port).then_some(Service::Factory)
        }
    }

    pub(crate) fn cloud(&mut self, service: Service) -> &mut dyn Cloud {
        match service {
            Service::Hetzner => &mut self.hetzner,
            _ => &mut self.factory,
        }
    }

    fn clouds(&self) -> [&dyn Cloud; 1] {
        [&self.hetzner]
    }

    fn clouds_mut(&mut self) -> [&mut dyn Cloud; 1] {
        [&mut self.hetzner]
    }

    pub(crate) fn advance(&mut self, now: Time) -> bool {
        self.clouds_mut()
            .map(|cloud| cloud.advance(now))
            .contains(&true)
    }

    pub(crate) fn world(&self) -> World {
        let mut world = World::default();
        for cloud in self.clouds() {
            cloud.describe(&mut world);
        }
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
    }

    pub(crate) fn inspect_disks(&mut self, backend: &dyn Backend) {
        self.hetzner
            .inspect_disks(backend, |url| self.factory.is_downloadable(url));
    }

    pub(crate) fn furnish(&mut self, _: Fixtures, _: &Folder) -> Result<(), Error> {
        Ok(())
    }
}

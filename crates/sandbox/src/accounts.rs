//! The state of all services, as it is stored.

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::cloud::Cloud;
use crate::factory::Factory;
use crate::fixtures::Fixtures;
use crate::folder::Folder;
use crate::machines::{Backend, World};
use crate::{Error, Resource, Service};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accounts {
    pub(crate) factory: Factory,
}

pub(crate) fn credentials() -> impl Iterator<Item = (&'static str, &'static str)> {
    [].into_iter()
}

impl Accounts {
    pub(crate) fn service_at(&self, host: &str, port: u16) -> Option<Service> {
        self.factory.is_at(host, port).then_some(Service::Factory)
    }
    pub(crate) fn cloud(&mut self, _: Service) -> &mut dyn Cloud {
        &mut self.factory
    }
    pub(crate) fn advance(&mut self, now: Time) -> bool {
        self.factory.advance(now)
    }
    pub(crate) fn world(&self) -> World {
        World::default()
    }
    pub(crate) fn resources(&self) -> Vec<Resource> {
        self.factory.resources()
    }
    pub(crate) fn remove(&mut self, r: &Resource) -> bool {
        self.factory.remove(r)
    }
    pub(crate) fn inspect_disks(&mut self, _: &dyn Backend) {}
    pub(crate) fn furnish(&mut self, _: Fixtures, _: &Folder) -> Result<(), Error> {
        Ok(())
    }
}

//! A typed spec for each kind of ARM resource, and the one way in which all of them are written.

mod balancer;
mod compute;
mod dns;
mod group;
mod hardening;
mod identity;
mod image;
mod instance;
mod interface;
mod machine;
mod managed;
mod network;
mod public_ip;
mod scale_set;
mod security;

use std::marker::PhantomData;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub(super) use self::balancer::{Balancing, Frontend, LoadBalancer, Probe};
pub(super) use self::compute::{AvailabilitySet, Disk, StrayDisk};
pub(super) use self::dns::{PrivateRecord, PrivateZone, PublicRecord, RecordType, ZoneLink};
pub(super) use self::group::{ForeignResource, Group};
pub(super) use self::hardening::Hardening;
pub(super) use self::identity::{Identity, Role};
pub(super) use self::image::{Container, DiskImage, RegistryStore, StorageAccount};
pub(super) use self::instance::Instance;
pub(super) use self::interface::{Interface, Membership};
pub(super) use self::machine::{Launch, Machine};
pub(super) use self::managed::Managed;
pub(super) use self::network::{NatGateway, Network, Peering, RouteTable, Subnet};
pub(super) use self::public_ip::{PublicIp, Purpose};
pub(super) use self::scale_set::{NetworkProfile, ScaleSet};
pub(super) use self::security::{BootstrapRule, InboundRule, SecurityGroup};
use super::Azure;
use super::arm::{Api, Id};
use super::mark::Marked;
use crate::{Context, Effect, InventoryEntry, Ref, Result, Retention};

type Cx<'a> = Context<'a, Azure>;

/// The fields of one kind of resource that we manage. [`Managed`] adds what all kinds share.
#[async_trait]
pub(super) trait Spec: Serialize + Clone + Send + Sync + 'static {
    const KIND: &'static str;
    const API: Api;
    const MARKED: Marked = Marked::Tags;
    const RETENTION: Retention = Retention::Disposable;

    fn read(document: &Value) -> Self;

    /// What to merge into `found`, which is `null` for a new resource.
    fn document(&self, id: &Id, found: &Value) -> Value;

    /// For a type whose PUT would reset what others have set: what a PATCH sends beside the tags.
    fn patch(&self) -> Option<Value> {
        None
    }

    /// What it takes to change `field`, if not the usual: a new location replaces, all else updates.
    fn effect(&self, _field: &str, _found: &Self) -> Option<Effect> {
        None
    }

    /// What plans call the resource.
    fn label(id: &Id) -> String {
        id.label()
    }

    /// The resources that take one change at a time, and that a write to this one changes.
    fn turns(&self, _id: &Id) -> Vec<Id> {
        Vec::new()
    }

    /// Notes what the resource uses besides its links, because someone else attached that.
    fn also_uses<'a>(_document: &Value, entry: InventoryEntry<'a>) -> InventoryEntry<'a> {
        entry
    }

    fn observe(&self, _document: &Value, _observed: &mut Observed) {}

    /// Makes the resource as wanted, where one PUT of [`document`](Self::document) will not do.
    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        wanted.put(&wanted.body(found, cx), found, cx).await
    }

    async fn delete(id: &Id, cx: &Cx<'_>) -> Result<()> {
        cx.provider().arm.delete(id, Self::API).await
    }
}

/// A reference to another resource: its id to ARM, and a dependency to the engine.
pub(super) struct Link<S> {
    pub(super) id: Id,
    kind: PhantomData<fn() -> S>,
}

impl<S: Spec> Link<S> {
    pub(super) fn new(id: Id) -> Self {
        Self {
            id,
            kind: PhantomData,
        }
    }

    /// The reference at a JSON pointer, if there is one.
    pub(super) fn at(document: &Value, pointer: &str) -> Option<Self> {
        document.pointer(pointer)?["id"]
            .as_str()
            .map(|id| Self::new(Id::new(id)))
    }

    pub(super) fn reference(&self) -> Ref<Managed<S>> {
        Ref::new(S::label(&self.id))
    }

    fn to_json(&self) -> Value {
        json!({"id": self.id})
    }
}

impl<S> Clone for Link<S> {
    fn clone(&self) -> Self {
        Self {
            id: self.id.clone(),
            kind: PhantomData,
        }
    }
}

impl<S: Spec> Serialize for Link<S> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        self.reference().serialize(serializer)
    }
}

/// ARM's name for an address family.
fn family(ipv6: bool) -> &'static str {
    if ipv6 { "IPv6" } else { "IPv4" }
}

/// The zone of a resource that can be in one.
fn zone_of(document: &Value) -> Option<String> {
    document.pointer("/zones/0")?.as_str().map(str::to_owned)
}

fn sorted_by_key<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl FnMut(&T) -> K,
) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_by_cached_key(key);
    items
}

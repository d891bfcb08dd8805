//! What a provider writes for each kind of resource.

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;

use crate::{Context, Provider, Result};

/// The kinds that mean the same on every provider.
pub mod kind {
    /// A virtual machine, named after its node.
    pub const MACHINE: &str = "machine";
    /// A data disk.
    pub const VOLUME: &str = "volume";
    /// Anything that makes up a cached image.
    pub const IMAGE: &str = "image";
}

/// A spec: the fields of a resource that we manage, and the calls that bring them about.
///
/// The engine compares the serialised top-level fields of the wanted and the found spec, and shows
/// them in plans: name them as the cluster file does, keep lists sorted, and put no secret in one.
/// Every [`Ref`](crate::Ref) in a spec is a dependency. A spec is created after what it refers to,
/// and deleted before it.
#[async_trait]
pub trait Resource: Serialize + Clone + Send + Sync + 'static {
    /// The provider whose client the calls use.
    type Provider: Provider;
    /// What only the cloud knows: an id, an assigned address.
    type Output: Clone + Send + Sync + 'static;

    /// The kind that plans show. Several types may share one, if their names differ.
    const KIND: &'static str;
    /// Whether the resource goes once it is no longer wanted.
    const RETENTION: Retention = Retention::Disposable;

    /// What it takes to change a field that differs from `found`'s.
    fn effect(&self, _field: &str, _found: &Found<Self>) -> Effect {
        Effect::InPlace
    }

    /// Creates the resource with the ownership mark, and waits until it is usable.
    ///
    /// If that takes several calls, a spec read back in between must differ from the wanted one,
    /// so that [`update`](Self::update) gets to finish it.
    async fn create(&self, cx: &Context<'_, Self::Provider>) -> Result<Self::Output>;

    /// Makes `found` match this spec, and waits until it does.
    async fn update(
        &self,
        found: &Found<Self>,
        cx: &Context<'_, Self::Provider>,
    ) -> Result<Self::Output>;

    /// Deletes `found`, and waits until it is gone. "Not found" counts as success.
    async fn delete(found: &Found<Self>, cx: &Context<'_, Self::Provider>) -> Result<()>;

    /// Reads the resource afresh, before a call whose outcome was lost is repeated.
    ///
    /// The default takes the whole inventory. An override that asks for less must answer only with
    /// what carries the ownership mark.
    async fn find(cx: &Context<'_, Self::Provider>) -> Result<Option<Found<Self>>> {
        cx.find_in_inventory().await
    }

    /// Records what later stages need to know about the resource called `name`.
    fn observe(_name: &str, _found: &Found<Self>, _observed: &mut Observed) {}
}

/// A resource as it exists.
#[derive(Clone)]
pub struct Found<R: Resource> {
    /// The managed fields as they are now.
    pub spec: R,
    /// What the cloud assigned.
    pub output: R::Output,
}

/// What it takes to change one field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Effect {
    /// Nothing: the field matters only at creation, or the difference is none.
    Ignore,
    /// An update that disturbs nothing.
    InPlace,
    /// An update that restarts a machine.
    Restart,
    /// Deleting the resource and creating it anew.
    Replace,
    /// It cannot be done; the text says what to do instead.
    Refuse(&'static str),
}

/// Whether a resource goes once it is no longer wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// It is deleted.
    Disposable,
    /// It holds users' data, and is kept unless deleting volumes was asked for.
    Data,
    /// It is a cache that clusters share, and is kept. An image goes if deleting images was asked for.
    Cache,
}

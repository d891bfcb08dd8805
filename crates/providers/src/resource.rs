//! What a provider writes for each kind of resource.

use std::fmt;
use std::marker::PhantomData;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::ser::{Serialize, SerializeMap, Serializer};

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

/// The JSON key under which a [`Ref`] serialises, so that the engine finds it at any depth.
pub(crate) const REFERENCE: &str = "$ref";

/// A resource's identity: names are unique within a kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Key {
    /// The kind, such as `machine`.
    pub kind: String,
    /// The name.
    pub name: String,
}

impl Key {
    /// The key of the resource with this kind and name.
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A spec: the fields of a resource that we manage, and the calls that bring them about.
///
/// The engine compares the serialised top-level fields of the wanted and the found spec, and shows
/// them in plans: name them as the cluster file does, keep lists sorted, and put no secret in one.
/// Every [`Ref`] in a spec is a dependency. A spec is created after what it refers to, and deleted
/// before it.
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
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
    /// It is a cache that clusters share, and is never deleted.
    Cache,
}

/// A reference to another resource, by name. [`Context::output`] resolves it.
pub struct Ref<R> {
    name: String,
    kind: PhantomData<fn() -> R>,
}

impl<R: Resource> Ref<R> {
    /// A reference to the resource of this type called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: PhantomData,
        }
    }

    /// The name referred to.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key referred to.
    pub fn key(&self) -> Key {
        Key::new(R::KIND, &self.name)
    }
}

impl<R: Resource> Serialize for Ref<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(REFERENCE, &[R::KIND, &self.name])?;
        map.end()
    }
}

// Deriving these would demand the same traits of `R`.
impl<R> Clone for Ref<R> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            kind: PhantomData,
        }
    }
}

impl<R> fmt::Debug for Ref<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ref").field(&self.name).finish()
    }
}

impl<R> PartialEq for Ref<R> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<R> Eq for Ref<R> {}

impl<R> PartialOrd for Ref<R> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<R> Ord for Ref<R> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.name.cmp(&other.name)
    }
}

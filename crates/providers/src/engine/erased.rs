//! Typed resources behind object-safe traits, so that one graph holds every kind.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use keelwright_netplan::Observed;

use super::context::Scope;
use super::{Reason, fields};
use crate::{Effect, Error, Found, Key, Resource, Result, Retention};

pub(crate) type Shared = Arc<dyn AnyFound>;

#[async_trait]
pub(crate) trait AnySpec: Any + Send + Sync {
    fn references(&self) -> BTreeSet<Key>;
    /// The fields that differ from `found`'s, or that refer to something in `renewed`.
    fn differences(&self, found: &dyn AnyFound, renewed: &BTreeSet<Key>) -> Vec<Reason>;
    async fn create_in(&self, scope: Scope<'_>) -> Result<Shared>;
    async fn update_in(&self, found: &dyn AnyFound, scope: Scope<'_>) -> Result<Shared>;
    async fn find_in(&self, scope: Scope<'_>) -> Result<Option<Shared>>;
}

#[async_trait]
pub(crate) trait AnyFound: Any + Send + Sync {
    fn retention(&self) -> Retention;
    /// Its spec, as plans show it.
    fn spec(&self) -> serde_json::Value;
    fn observe(&self, name: &str, observed: &mut Observed);
    async fn delete_in(&self, scope: Scope<'_>) -> Result<()>;
    async fn find_in(&self, scope: Scope<'_>) -> Result<Option<Shared>>;
}

impl dyn AnyFound {
    pub(crate) fn downcast<R: Resource>(&self) -> Option<&Found<R>> {
        (self as &dyn Any).downcast_ref()
    }
}

#[async_trait]
impl<R: Resource> AnySpec for R {
    fn references(&self) -> BTreeSet<Key> {
        fields::references(&fields::of(self))
    }

    fn differences(&self, found: &dyn AnyFound, renewed: &BTreeSet<Key>) -> Vec<Reason> {
        let Some(found) = found.downcast::<R>() else {
            return vec![Reason::note("type", "is another", Effect::Replace)];
        };
        let effect = |field: &str| self.effect(field, found);
        fields::compare(&fields::of(&found.spec), &fields::of(self), renewed, effect)
    }

    async fn create_in(&self, scope: Scope<'_>) -> Result<Shared> {
        let output = self.create(&scope.typed()?).await?;
        Ok(Arc::new(Found {
            spec: self.clone(),
            output,
        }))
    }

    async fn update_in(&self, found: &dyn AnyFound, scope: Scope<'_>) -> Result<Shared> {
        let found = found
            .downcast()
            .ok_or_else(|| Error::permanent("it is of another type"))?;
        let output = self.update(found, &scope.typed()?).await?;
        Ok(Arc::new(Found {
            spec: self.clone(),
            output,
        }))
    }

    async fn find_in(&self, scope: Scope<'_>) -> Result<Option<Shared>> {
        find::<R>(scope).await
    }
}

#[async_trait]
impl<R: Resource> AnyFound for Found<R> {
    fn retention(&self) -> Retention {
        R::RETENTION
    }

    fn spec(&self) -> serde_json::Value {
        serde_json::to_value(&self.spec).unwrap_or_default()
    }

    fn observe(&self, name: &str, observed: &mut Observed) {
        R::observe(name, self, observed);
    }

    async fn delete_in(&self, scope: Scope<'_>) -> Result<()> {
        R::delete(self, &scope.typed()?).await
    }

    async fn find_in(&self, scope: Scope<'_>) -> Result<Option<Shared>> {
        find::<R>(scope).await
    }
}

/// Stands for a resource of which nothing is known but that it exists.
pub(crate) struct Unread(pub(crate) Retention);

#[async_trait]
impl AnyFound for Unread {
    fn retention(&self) -> Retention {
        self.0
    }

    fn spec(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    fn observe(&self, _name: &str, _observed: &mut Observed) {}

    async fn delete_in(&self, _scope: Scope<'_>) -> Result<()> {
        Err(Error::permanent("it cannot be reached"))
    }

    async fn find_in(&self, _scope: Scope<'_>) -> Result<Option<Shared>> {
        Err(Error::permanent("it cannot be reached"))
    }
}

async fn find<R: Resource>(scope: Scope<'_>) -> Result<Option<Shared>> {
    Ok(R::find(&scope.typed()?)
        .await?
        .map(|found| Arc::new(found) as Shared))
}

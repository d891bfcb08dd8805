//! Writes any spec: read the resource, see that it is ours, merge, and PUT unless it has changed.

use std::sync::Arc;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Cx, Spec};
use crate::azure::arm::{Condition, Id, State};
use crate::azure::document::{Ours, text};
use crate::azure::mark::{self, Marked, Tags};
use crate::azure::{Azure, leftover, readonly};
use crate::http::Method;
use crate::{Effect, Error, ErrorClass, Found, Permit, Resource, Result, Retention};

/// A spec with its place in Azure.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Managed<S> {
    #[serde(skip)]
    pub(in crate::azure) id: Id,
    #[serde(skip)]
    pub(in crate::azure) machine: Option<String>,
    pub(in crate::azure) location: Option<String>,
    #[serde(serialize_with = "ignoring_key_case")]
    pub(in crate::azure) tags: Tags,
    state: State,
    #[serde(flatten)]
    pub(in crate::azure) spec: S,
}

fn ignoring_key_case<Z: Serializer>(tags: &Tags, serializer: Z) -> Result<Z::Ok, Z::Error> {
    serializer.collect_map(tags.iter().map(|(key, value)| (key.to_lowercase(), value)))
}

impl<S: Spec> Managed<S> {
    /// Only the kinds that take tags have a location.
    pub(in crate::azure) fn new(id: Id, location: &str, tags: Tags, spec: S) -> Self {
        let tagged = S::MARKED == Marked::Tags;
        let (location, tags) = (
            tagged.then(|| location.replace(' ', "").to_lowercase()),
            if tagged { tags } else { Tags::new() },
        );
        Self {
            id,
            machine: None,
            location,
            tags,
            state: State::Ready,
            spec,
        }
    }

    pub(in crate::azure) fn read(document: &Value) -> Self {
        let found = Self::new(
            Id::of(document),
            text(document, "/location"),
            mark::user_tags(document),
            S::read(document),
        );
        Self {
            machine: mark::tag(document, mark::MACHINE).map(str::to_owned),
            state: State::of(document),
            ..found
        }
    }

    pub(in crate::azure) fn region(&self) -> &str {
        self.location.as_deref().unwrap_or_default()
    }

    /// The body of a PUT over `found`.
    pub(super) fn body(&self, found: &Value, cx: &Cx<'_>) -> Value {
        let kept = if S::API.is_shared() {
            readonly::stripped(found, S::API)
        } else {
            json!({})
        };
        let location = self
            .location
            .as_deref()
            .map(|wanted| found["location"].as_str().unwrap_or(wanted));
        let parts = [
            json!({"location": location}),
            self.marked(found, cx),
            self.spec.document(&self.id, found),
        ];
        parts
            .iter()
            .fold(kept, |body, part| Ours::SHARED.merge(part, &body))
    }

    /// The mark and the user's tags. The tags of others are among them, since a write replaces all.
    pub(super) fn marked(&self, found: &Value, cx: &Cx<'_>) -> Value {
        let mut mark = S::MARKED.document(&cx.owner(), &self.tags, self.machine.as_deref(), found);
        if let (Some(Value::Object(tags)), Some(others)) =
            (mark.get_mut("tags"), found["tags"].as_object())
        {
            for (key, value) in others {
                if !tags.keys().any(|own| own.eq_ignore_ascii_case(key)) {
                    tags.insert(key.clone(), value.clone());
                }
            }
        }
        mark
    }

    pub(super) async fn put(&self, body: &Value, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let condition = match found {
            _ if S::API.namespace != "Microsoft.Network" => Condition::None,
            Value::Null => Condition::Absent,
            found => Condition::Unchanged(found),
        };
        let is_whole = !found.is_null() && State::of(found) == State::Ready;
        let patch = self
            .spec
            .patch()
            .filter(|_| is_whole)
            .map(|it| Ours::SHARED.merge(&it, &json!({"tags": body["tags"]})));
        let (method, body) = patch
            .as_ref()
            .map_or((Method::PUT, body), |it| (Method::PATCH, it));
        cx.provider()
            .arm
            .write(method, &self.id, S::API, body, condition)
            .await
    }

    /// Lists lag and plans age, so each write is preceded by a look at whose the resource is now.
    async fn current(&self, cx: &Cx<'_>) -> Result<Option<Value>> {
        let Some(found) = cx.provider().arm.settled(&self.id, S::API).await? else {
            return Ok(None);
        };
        if S::MARKED.is_ours(&found, &cx.owner()) || leftover::is_made_by(cx.blueprint(), &found) {
            return Ok(Some(found));
        }
        Err(Error::name_held_by(&mark::holder(&found)))
    }

    /// Everyone asks in the same order, so that no two wait for each other.
    async fn take_permits(&self, cx: &Cx<'_>) -> Vec<Permit> {
        let mut subjects: Vec<String> = self.spec.turns(&self.id).iter().map(Id::folded).collect();
        subjects.sort();
        let mut turns = Vec::new();
        for subject in subjects {
            turns.push(cx.permit(&subject).await);
        }
        turns
    }
}

#[async_trait]
impl<S: Spec> Resource for Managed<S> {
    type Provider = Azure;
    type Output = Arc<Value>;

    const KIND: &'static str = S::KIND;
    const RETENTION: Retention = S::RETENTION;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        self.spec
            .effect(field, &found.spec.spec)
            .unwrap_or(match field {
                "location" => Effect::Replace,
                "state" if found.spec.state == State::Deleting => Effect::Replace,
                _ => Effect::InPlace,
            })
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<Arc<Value>> {
        let _turns = self.take_permits(cx).await;
        let found = self.current(cx).await?.unwrap_or_default();
        S::write(self, &found, cx).await.map(Arc::new)
    }

    async fn update(&self, _found: &Found<Self>, cx: &Cx<'_>) -> Result<Arc<Value>> {
        let _turns = self.take_permits(cx).await;
        // Unlike a list, this read does not lag, so there is nothing to wait for.
        let vanished = || Error::vanished().with_class(ErrorClass::Permanent);
        let found = self.current(cx).await?.ok_or_else(vanished)?;
        S::write(self, &found, cx).await.map(Arc::new)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let _turns = found.spec.take_permits(cx).await;
        match found.spec.current(cx).await? {
            Some(_) => S::delete(&found.spec.id, cx).await,
            None => Ok(()),
        }
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        let Some(known) = cx.spec::<Self>() else {
            return Ok(None);
        };
        let found = known.current(cx).await?;
        Ok(found.map(|document| Found {
            spec: Self::read(&document),
            output: Arc::new(document),
        }))
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        found.spec.spec.observe(&found.output, observed);
    }
}

//! The binding from which administrators' kubeconfigs have their rights.

use keelwright_planner::{Drift, Effect};
use serde_json::Value;

use crate::Result;
use crate::kube::{Kube, object_path};
use crate::reach::Context;

fn binding(cx: &Context) -> Result<Value> {
    cx.render(keelwright_render::admin_binding)
}

pub(crate) async fn drift(cx: &Context, api: &Kube<'_>) -> Result<Option<Drift>> {
    let wanted = binding(cx)?;
    let found: Value = api.get(&object_path(&wanted)?).await?.unwrap_or_default();
    let revision = |it: &Value| {
        it["metadata"]["annotations"]["keelwright.dev/secrets-revision"]
            .as_str()?
            .parse::<usize>()
            .ok()
    };
    if revision(&found) > revision(&wanted) {
        return Err(crate::Refusal::OutdatedSecrets.into());
    }
    if found["subjects"] != wanted["subjects"] || revision(&found) < revision(&wanted) {
        return Ok(Some(Drift::new(
            "the administrators' binding",
            Effect::Live,
        )));
    }
    cx.update_lock(|lock| lock.admins_bound = true)
        .map(|()| None)
}

pub(crate) async fn bind(cx: &Context, api: &Kube<'_>) -> Result<()> {
    api.apply(&binding(cx)?).await?;
    cx.update_lock(|lock| lock.admins_bound = true)
}

pub(super) async fn unbind(cx: &Context, api: &Kube<'_>) -> Result<()> {
    api.delete(&object_path(&binding(cx)?)?).await
}

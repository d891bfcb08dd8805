//! Nodes that registered before the cluster had a cloud controller.
//!
//! A controller takes on only the Nodes that have its taint, which a kubelet sets only as it registers.

use keelwright_planner::{Drift, Effect};
use serde_json::json;

use crate::Result;
use crate::kube::{Kube, NodeObject, Taint, UNINITIALIZED, node_path};
use crate::reach::Context;

async fn uninitialized_nodes(cx: &Context, api: &Kube<'_>) -> Result<Vec<NodeObject>> {
    if !cx.cluster().cloud_controller() {
        return Ok(Vec::new());
    }
    let is_overlooked = |node: &NodeObject| {
        let is_ours = cx.cluster().node(&node.metadata.name).is_some();
        is_ours && node.spec.provider_id.is_empty() && !node.is_uninitialized()
    };
    Ok(api
        .nodes()
        .await?
        .into_values()
        .filter(is_overlooked)
        .collect())
}

pub(crate) async fn drift(cx: &Context, api: &Kube<'_>) -> Result<Option<Drift>> {
    let drift = Drift::new(
        "Nodes that the cloud controller does not know",
        Effect::Live,
    );
    Ok((!uninitialized_nodes(cx, api).await?.is_empty()).then_some(drift))
}

/// The taint keeps new pods away, so this comes after every drain and just before the add-ons.
pub(crate) async fn taint_uninitialized_nodes(cx: &Context, api: &Kube<'_>) -> Result<()> {
    for NodeObject {
        metadata, mut spec, ..
    } in uninitialized_nodes(cx, api).await?
    {
        if cx.lock().is_beyond_cloud_controller(&metadata.name) {
            let patch =
                json!({"spec": {"providerID": keelwright_render::own_provider_id(&metadata.name)}});
            api.merge(&node_path(&metadata.name), &patch).await?;
            continue;
        }
        spec.taints.push(Taint {
            key: UNINITIALIZED.to_owned(),
            value: true.to_string(),
            effect: "NoSchedule".to_owned(),
            time_added: None,
        });
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"taints": spec.taints}});
        api.merge(&node_path(&metadata.name), &patch).await?;
    }
    Ok(())
}

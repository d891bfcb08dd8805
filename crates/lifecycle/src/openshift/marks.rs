//! The cluster file's labels and taints, on nodes that OpenShift has registered.

use keelwright_model::{Node, Stage};
use keelwright_providers::Action;

use crate::change::kind;
use crate::context::Context;
use crate::decide::marks::Correction;
use crate::decide::nodes::marks;
use crate::kube::{Api, Kube, NODES, NodeObject, node_path};
use crate::wait::minutes;
use crate::{Change, Result};

/// A node that is not as the file says, or that a removal left cordoned before it was called off.
struct Stray {
    object: NodeObject,
    correction: Option<Correction>,
}

impl Stray {
    fn change(&self) -> Change {
        let fields = self
            .correction
            .iter()
            .flat_map(|correction| correction.fields.iter().copied());
        let change = Change::new(
            Action::Update,
            kind::NODE,
            &self.object.metadata.name,
            Stage::Workers,
        );
        fields
            .chain(self.object.is_cordoned_by_us().then_some("cordon"))
            .fold(change, |change, field| change.because(field, "differs"))
    }
}

pub(super) async fn pending(cx: &Context, kube: &Kube<'_>) -> Result<Vec<Change>> {
    Ok(strays(cx, kube).await?.iter().map(Stray::change).collect())
}

pub(super) async fn correct(cx: &Context) -> Result<()> {
    let attempt = || async {
        let api = Api::probe(cx, None).await?;
        for stray in strays(cx, &api).await? {
            if let Some(correction) = &stray.correction {
                api.merge(&node_path(&stray.object.metadata.name), &correction.patch)
                    .await?;
            }
            api.uncordon(&stray.object).await?;
            cx.record_made([stray.change()]);
        }
        Ok(())
    };
    cx.waiter
        .retry("the nodes' labels and taints", minutes(5), attempt)
        .await
}

async fn strays(cx: &Context, kube: &Kube<'_>) -> Result<Vec<Stray>> {
    let objects: Vec<NodeObject> = kube.list(NODES, &[]).await?;
    let strays = objects.into_iter().filter_map(|object| {
        let correction = correction(cx, cx.cluster().node(&object.metadata.name)?, &object);
        (correction.is_some() || object.is_cordoned_by_us()).then_some(Stray { object, correction })
    });
    Ok(strays.collect())
}

/// OpenShift sets the marks of a node's role itself.
fn correction(cx: &Context, node: &Node, object: &NodeObject) -> Option<Correction> {
    let mut wanted = marks(cx.cluster(), &cx.lock(), node);
    wanted.labels.retain(|key, _| node.labels.contains_key(key));
    wanted
        .taints
        .retain(|taint| node.taints.iter().any(|own| own.key == taint.key));
    wanted.correction(object)
}

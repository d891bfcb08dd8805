//! What would be lost. It is asked for only when a plan disrupts something.

use std::collections::BTreeSet;

use keelwright_planner::{Goal, Operation, Plan, World};

use super::Observer;
use crate::Result;
use crate::kube::Api;
use crate::nodes::{local_claims, manifests};
use crate::wait::GLANCE;

impl Observer<'_> {
    /// Fills in the claims of all nodes, and the pods and claims that `draft` would touch.
    pub(crate) async fn workloads(&self, world: &mut World, draft: &Plan) -> Result<()> {
        let cx = self.cx;
        let probe = || Api::probe(cx, None);
        let api = match (
            world.api_serves,
            world.founded && self.intent.goal == Goal::Destroy,
        ) {
            (true, _) => cx.waiter.retry("the API", GLANCE, probe).await?,
            // A destroy has not asked yet, and goes ahead without an answer, or even the secrets.
            (false, true) => match cx.waiter.retry("the API", GLANCE, probe).await {
                Ok(api) => api,
                Err(_) => return Ok(()),
            },
            (false, false) => return Ok(()),
        };
        world.api_serves = true;
        let volumes = cx.waiter.retry("the API", GLANCE, || api.volumes()).await?;
        let named_by = |test: fn(&Operation) -> bool| -> BTreeSet<&String> {
            let steps = draft.steps.iter().filter(|step| test(&step.operation));
            steps.map(|step| &step.name).collect()
        };
        let drained = named_by(|it| *it == Operation::Drain);
        for node in &mut world.nodes {
            node.claims = local_claims(cx, &volumes, &node.name).await;
            if drained.contains(&node.name) {
                node.bare_pods = api.bare_pods(&node.name).await?;
            }
        }
        let removed = named_by(|it| matches!(it, Operation::Uninstall(_)));
        for addon in (world.addons.iter_mut()).filter(|addon| removed.contains(&addon.name)) {
            if manifests::is_object(&addon.name) {
                addon.claims = Box::pin(manifests::claims(cx, &api, &addon.name)).await?;
            } else if let Some((release, _)) = &addon.installed {
                addon.claims = api.claims_of(&addon.name, &release.namespace).await?;
            }
        }
        Ok(())
    }
}

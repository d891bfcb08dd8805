//! What an operator should know beside the steps.

use keelwright_model::{Warning, WarningCode as Code};

use super::removal::is_unmanaged;
use crate::{Goal, Intent, Node, Observed, Origin, Plan, World};

pub(super) fn of(world: &World, intent: &Intent, plan: &Plan) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(plan.blocked.iter().map(|it| Code::Blocked.saying(it)));
    let (exists, destroys) = (super::exists(world), intent.goal == Goal::Destroy);
    if exists && !world.api_serves && !plan.steps.is_empty() {
        let unseen = match intent.goal {
            Goal::Destroy | Goal::Restore => "claims on the nodes' own disks cannot be named",
            _ => "what follows the step `observe` is a forecast",
        };
        warnings
            .push(Code::ApiDown.saying(format!("the Kubernetes API does not answer, so {unseen}")));
    }
    if world.cloud_is_empty && world.founded && !destroys {
        warnings.push(Code::NothingFound.saying(format!("nothing of {} was found, so all of it is built anew. If it still runs elsewhere, stop and check the credentials", world.name)));
    }
    if world.secrets_are_plain && world.api_serves && intent.goal == Goal::Apply {
        warnings.push(Code::SecretsNotEncrypted.saying("Secrets are not encrypted in etcd yet. The first apply that has nothing else to do on the control planes sees to that; k3s must be v1.33.10, v1.34.6, v1.35.3 or later"));
    }
    let runs = |node: &&Node| match node.origin {
        Origin::Made => !node.machine.is_absent() || node.registration.present().is_some(),
        Origin::Existing => node.has_joined() || node.registration.present().is_some(),
        Origin::Foreign => node.member.present().is_some(),
        Origin::Autoscaled => false,
    };
    let unknown = world.nodes.iter().filter(|it| !it.in_lock && !it.fresh);
    let unknown: Vec<_> = unknown.filter(runs).map(|it| it.name.as_str()).collect();
    if !unknown.is_empty() && !destroys {
        warnings.push(Code::StaleLock.saying(format!(
            "the lock is stale: it does not know {}. What exists decides, so check that the cluster file is the one that you mean",
            unknown.join(", ")
        )));
    }
    if !world.attended.is_empty() && !world.refreshed && !plan.steps.is_empty() {
        let done = Vec::from_iter(world.attended.iter().map(String::as_str)).join(", ");
        warnings.push(Code::UnfinishedRun.saying(format!(
            "this goes on from an unfinished run, which is done with {done}"
        )));
    }
    if intent.goal.maintenance().is_some() {
        let passed = world.nodes.iter().filter_map(|it| {
            it.group
                .as_deref()
                .filter(|pool| intent.goal.concerns(&it.name, Some(pool)))
        });
        warnings.extend(std::collections::BTreeSet::from_iter(passed).into_iter().map(|pool| Code::AutoscaledSkipped.saying(format!("the nodes of {pool} are autoscaled, and are left as they are: `keelwright replace NODE` has one made anew"))));
    }
    for node in &world.nodes {
        let name = &node.name;
        warnings.extend(match (&node.machine, &intent.goal) {
            (_, Goal::Replace(replaced)) if replaced == name => None,
            (Observed::Unknown(why), Goal::Destroy) if node.origin == Origin::Existing => {
                Some(Code::NodeUnreachable.saying(format!("{name} is left as it is: {why}")))
            }
            (_, Goal::Destroy) => None,
            _ if is_unmanaged(node) => (world.installation.is_none()).then(|| {
                Code::ForeignNode.saying(format!(
                    "{name} was not joined by Keelwright, and is left alone"
                ))
            }),
            (Observed::Unknown(why), _) if exists => {
                Some(Code::NodeUnreachable.saying(format!("{name} could not be looked at: {why}")))
            }
            _ if node.has_joined() => node
                .registration
                .present()
                .and_then(|it| Some(Code::NodeUnwell.saying(it.trouble.as_ref()?))),
            _ if node.is_blank() && !node.claims.is_empty() => {
                Some(Code::DataLost.saying(format!(
                    "the data of {} was lost with {name}",
                    node.claims.join(", ")
                )))
            }
            _ => None,
        });
    }
    warnings
}

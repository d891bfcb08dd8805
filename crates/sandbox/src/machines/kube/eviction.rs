//! Evictions, and the disruption budgets that refuse them.

use serde_json::{Value, json};

use super::api::{Answer, Reply};
use super::store::{has_condition, name_of, namespace_of};
use super::{Store, pods, selector};
use crate::machines::text::JsonExt;

pub(super) fn evict(store: &mut Store, pod: &Value) -> Answer {
    let is_serving = pod["status"]["phase"] == "Running" && !pods::is_terminating(pod);
    let budgets: Vec<&Value> = store
        .list("PodDisruptionBudget")
        .filter(|budget| covers(budget, pod))
        .collect();
    match budgets[..] {
        _ if !is_serving => {}
        [] => {}
        [budget] => check(store, budget, pod)?,
        _ => {
            let message = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            return Err(Reply::failure(500, "InternalError", message));
        }
    }
    pods::terminate(store, pod);
    Ok(Reply::success(201))
}

fn covers(budget: &Value, pod: &Value) -> bool {
    let wanted = &budget["spec"]["selector"];
    namespace_of(budget) == namespace_of(pod)
        && !wanted.is_null()
        && selector::selects(wanted, &pod["metadata"]["labels"])
}

fn check(store: &Store, budget: &Value, pod: &Value) -> Result<(), Reply> {
    let covered: Vec<&Value> = store
        .list("Pod")
        .filter(|pod| covers(budget, pod) && !pods::is_terminating(pod))
        .collect();
    let healthy = covered
        .iter()
        .filter(|pod| has_condition(pod, "Ready"))
        .count();
    let needed = match amount(&budget["spec"]["maxUnavailable"], covered.len()) {
        Some(unavailable) => covered.len().saturating_sub(unavailable),
        None => amount(&budget["spec"]["minAvailable"], covered.len()).unwrap_or(0),
    };
    if healthy >= needed + usize::from(has_condition(pod, "Ready")) {
        return Ok(());
    }
    let mut refusal = Reply::failure(
        429,
        "TooManyRequests",
        "Cannot evict pod as it would violate the pod's disruption budget.",
    );
    let cause = format!(
        "The disruption budget {} needs {needed} healthy pods and has {healthy} currently",
        name_of(budget)
    );
    refusal.body.set(
        &["details", "causes"],
        json!([{"reason": "DisruptionBudget", "message": cause}]),
    );
    Err(refusal)
}

/// A count, or a percentage of `total` rounded up.
fn amount(value: &Value, total: usize) -> Option<usize> {
    match value.text().strip_suffix('%') {
        Some(percent) => Some(
            percent
                .parse::<usize>()
                .ok()?
                .saturating_mul(total)
                .div_ceil(100),
        ),
        None => usize::try_from(value.as_u64()?).ok(),
    }
}

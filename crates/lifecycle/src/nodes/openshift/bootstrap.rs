//! Whether the bootstrap machine has handed the cluster over to the control planes.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Result;
use crate::kube::{Api, Condition, met};
use crate::reach::Context;
use crate::wait::{Poll, minutes};

const COMPLETE: &str = "complete";
const REPORT: &str = "/api/v1/namespaces/kube-system/configmaps/bootstrap";
const ETCD: &str = "/apis/operator.openshift.io/v1/etcds/cluster";
const MEMBER_REMOVED: &str = "EtcdBootstrapMemberRemoved";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Etcd {
    status: EtcdStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EtcdStatus {
    conditions: Vec<Condition>,
}

pub(super) fn is_recorded(cx: &Context) -> bool {
    cx.lock().bootstrapped
}

/// Asks the cluster too: with an old or rebuilt lock, the bootstrap machine must not come back.
pub(crate) async fn has_finished(cx: &Context) -> Result<bool> {
    let lock = cx.lock();
    let exists = |name: &String| {
        lock.observed
            .machines
            .get(name)
            .is_some_and(|machine| machine.id.is_some())
    };
    if !is_recorded(cx) && cx.cluster().control_planes().all(|node| exists(&node.name)) {
        match progress(cx).await {
            Ok(Poll::Done(())) => record(cx)?,
            Err(error) if !error.is_transient() => return Err(error),
            _ => {}
        }
    }
    Ok(is_recorded(cx))
}

pub(crate) async fn await_completion(cx: &Context) -> Result<()> {
    cx.waiter
        .until("OpenShift's bootstrap to complete", minutes(75), || {
            progress(cx)
        })
        .await?;
    record(cx)
}

fn record(cx: &Context) -> Result<()> {
    cx.update_lock(|lock| lock.bootstrapped = true)
}

async fn progress(cx: &Context) -> Result<Poll<()>> {
    let kube = Api::probe(cx, None).await?;
    let report: Report = kube.get(REPORT).await?.unwrap_or_default();
    if report
        .data
        .get("status")
        .is_none_or(|status| status != COMPLETE)
    {
        return Ok(Poll::Pending(
            "it has not reported yet; `openshift-install gather bootstrap` collects its logs"
                .to_owned(),
        ));
    }
    // It reports before it has left etcd, and removing it until then could cost the quorum.
    let conditions = kube
        .get::<Etcd>(ETCD)
        .await?
        .unwrap_or_default()
        .status
        .conditions;
    Ok(if !has_left(&conditions) {
        Poll::Pending("the bootstrap machine is still a member of etcd".to_owned())
    } else {
        Poll::Done(())
    })
}

/// The condition is absent until the member is gone. A cluster that was upgraded from a release
/// without it has only the other.
fn has_left(conditions: &[Condition]) -> bool {
    let running = met(conditions, "EtcdRunningInCluster");
    met(conditions, MEMBER_REMOVED).is_some()
        || running.is_some_and(|it| it.reason == "BootstrapAlreadyRemoved")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_on_the_bootstrap_member_means_that_it_is_still_there() {
        let has_left = |kind: &str, status: &str, reason: &str| {
            let (kind, status, reason) = (kind.into(), status.into(), reason.into());
            has_left(&[Condition {
                kind,
                status,
                reason,
                ..Condition::default()
            }])
        };
        assert!(!has_left(
            "EtcdRunningInCluster",
            "True",
            "EnoughEtcdMembers"
        ));
        assert!(!has_left(MEMBER_REMOVED, "False", ""));
        assert!(has_left(MEMBER_REMOVED, "True", ""));
        assert!(has_left(
            "EtcdRunningInCluster",
            "True",
            "BootstrapAlreadyRemoved"
        ));
    }
}

//! What must hold when a step starts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A condition that is checked on a fresh look, just before its step starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Gate {
    /// The step's control plane may restart: [`Voters::restart_blocker`].
    EtcdCanSpare,
    /// It may leave: [`Voters::removal_blocker`].
    EtcdCanLose,
    /// It may join: [`Voters::join_blocker`].
    EtcdIsWhole,
    /// The nodes of a batch may go down: [`Gate::batch_blocker`].
    PoolHasRoom {
        /// The pool.
        pool: String,
        /// The nodes that go down together.
        batch: Vec<String>,
    },
    /// No claim lies on the node's own disk but those that the plan names.
    HoldsOnly(Vec<String>),
}

impl Gate {
    /// Why a pool cannot spare `batch` now, if it cannot. `ready` has its registered nodes.
    /// Nodes that are down already cost nothing.
    pub fn batch_blocker(
        batch: &[String],
        ready: &BTreeMap<&str, bool>,
        max_unavailable: usize,
    ) -> Option<String> {
        let is_down = |(name, ready): (&&str, &bool)| {
            (!ready && !batch.iter().any(|it| it == name)).then(|| (*name).to_owned())
        };
        let down: Vec<_> = ready.iter().filter_map(is_down).collect();
        let costs = (batch.iter()).any(|name| ready.get(name.as_str()) == Some(&true));
        (costs && down.len() + batch.len() > max_unavailable)
            .then(|| format!("not Ready: {}", down.join(", ")))
    }
}

/// etcd's voting members, and whether each is healthy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Voters(pub BTreeMap<String, bool>);

impl Voters {
    /// Why taking `node` out of etcd is unsafe now, if it is.
    pub fn removal_blocker(&self, node: &str) -> Option<String> {
        if !self.0.contains_key(node) {
            return None;
        }
        let remaining = self.0.len() - 1;
        if remaining == 0 {
            return Some(format!("{node} is etcd's only member"));
        }
        let unhealthy = self.unhealthy_besides(node);
        (remaining - unhealthy.len() <= remaining / 2).then(|| {
            let names = unhealthy.join(", ");
            format!("without {node}, etcd has no quorum: not healthy: {names}")
        })
    }

    /// Why restarting `node` is unsafe now, if it is.
    ///
    /// A healthy member restarts only while all others are healthy, so a roll stops at its first
    /// casualty. With fewer than three members that is a pause of the API, and cannot be otherwise.
    pub fn restart_blocker(&self, node: &str) -> Option<String> {
        self.join_blocker(node)
            .filter(|_| self.0.get(node) == Some(&true))
    }

    /// Why `node` cannot join now, if it cannot: etcd admits no one while a member is down.
    pub fn join_blocker(&self, node: &str) -> Option<String> {
        let unhealthy = self.unhealthy_besides(node);
        (!unhealthy.is_empty()).then(|| format!("not healthy: {}", unhealthy.join(", ")))
    }

    fn unhealthy_besides(&self, node: &str) -> Vec<&str> {
        let others = (self.0.iter()).filter(|(name, healthy)| !**healthy && *name != node);
        others.map(|(name, _)| name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members `a`, `b`, …; `+` is a healthy one.
    fn voters(health: &str) -> Voters {
        Voters(
            ('a'..)
                .map(String::from)
                .zip(health.chars().map(|mark| mark == '+'))
                .collect(),
        )
    }

    #[test]
    fn a_dead_member_may_go_but_not_a_healthy_one_beside_it() {
        assert_eq!(voters("-++").removal_blocker("a"), None);
        assert!(
            voters("-++")
                .removal_blocker("b")
                .unwrap()
                .ends_with("not healthy: a")
        );
        assert_eq!(voters("-++++").removal_blocker("b"), None);
        assert!(voters("--+++").removal_blocker("c").is_some());
    }

    #[test]
    fn the_last_member_stays() {
        assert_eq!(voters("++").removal_blocker("a"), None);
        assert!(voters("+").removal_blocker("a").is_some());
        assert_eq!(voters("+").removal_blocker("z"), None);
    }

    #[test]
    fn a_roll_stops_at_an_unhealthy_member_and_may_mend_it() {
        assert_eq!(voters("+++").restart_blocker("a"), None);
        assert_eq!(voters("+").restart_blocker("a"), None);
        assert!(voters("-++++").restart_blocker("b").is_some());
        assert_eq!(voters("-++").restart_blocker("a"), None);
    }
}

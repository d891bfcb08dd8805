//! No step may cost etcd its quorum.

use std::collections::BTreeMap;

/// etcd's voting members, and whether each is healthy.
pub(crate) struct Voters(pub(crate) BTreeMap<String, bool>);

impl Voters {
    /// Why taking `node` out of etcd is unsafe now, if it is.
    pub(crate) fn against_removing(&self, node: &str) -> Option<String> {
        if !self.0.contains_key(node) {
            return None;
        }
        let remaining = self.0.len() - 1;
        if remaining == 0 {
            return Some(format!("{node} is etcd's only member"));
        }
        (self.healthy_besides(node) <= remaining / 2).then(|| {
            format!(
                "without {node}, etcd has no quorum: {}",
                self.unhealthy_besides(node)
            )
        })
    }

    /// Why restarting `node` is unsafe now, if it is.
    ///
    /// A healthy member restarts only while all others are healthy, so a roll stops at its first
    /// casualty. With fewer than three members that is a pause of the API, and cannot be otherwise.
    pub(crate) fn against_restarting(&self, node: &str) -> Option<String> {
        let healthy = self.0.get(node).copied().unwrap_or(false);
        (healthy && self.healthy_besides(node) + 1 < self.0.len())
            .then(|| self.unhealthy_besides(node))
    }

    fn healthy_besides(&self, node: &str) -> usize {
        self.0
            .iter()
            .filter(|(name, healthy)| **healthy && *name != node)
            .count()
    }

    fn unhealthy_besides(&self, node: &str) -> String {
        let names: Vec<&str> = self
            .0
            .iter()
            .filter(|(name, healthy)| !**healthy && *name != node)
            .map(|(name, _)| name.as_str())
            .collect();
        format!("not healthy: {}", names.join(", "))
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
        assert_eq!(voters("-++").against_removing("a"), None);
        assert!(
            voters("-++")
                .against_removing("b")
                .unwrap()
                .ends_with("not healthy: a")
        );
        assert_eq!(voters("-++++").against_removing("b"), None);
        assert!(voters("--+++").against_removing("c").is_some());
    }

    #[test]
    fn the_last_member_stays() {
        assert_eq!(voters("++").against_removing("a"), None);
        assert!(voters("+").against_removing("a").is_some());
        assert_eq!(voters("+").against_removing("z"), None);
    }

    #[test]
    fn a_roll_stops_at_an_unhealthy_member_and_may_mend_it() {
        assert_eq!(voters("+++").against_restarting("a"), None);
        assert_eq!(voters("+").against_restarting("a"), None);
        assert!(voters("-++++").against_restarting("b").is_some());
        assert_eq!(voters("-++").against_restarting("a"), None);
    }
}

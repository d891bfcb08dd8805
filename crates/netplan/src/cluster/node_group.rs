//! The names by which the cluster autoscaler knows a cluster's pools.

use super::Lock;

/// Enough of the cluster's id to tell it from a namesake, and short enough for a host name.
const ID_DIGITS: usize = 6;

/// Names each autoscaled pool `CLUSTER-POOL-ID`. Its machines are named `CLUSTER-POOL-ID-ANYTHING`,
/// which is all that every release of the autoscaler lets us mark them with.
#[derive(Debug, Clone, Copy)]
pub struct NodeGroups<'a> {
    cluster: &'a str,
    id: [u8; ID_DIGITS],
}

impl<'a> NodeGroups<'a> {
    /// Those of the cluster with this name and id.
    pub fn new(cluster: &'a str, id: &str) -> Self {
        let id = id.as_bytes().first_chunk().copied().unwrap_or_default();
        Self { cluster, id }
    }

    /// The same, with the id of a lock.
    pub fn of(cluster: &'a keelwright_model::Cluster, lock: &Lock) -> Self {
        Self::new(cluster.name(), &lock.id.to_string())
    }

    /// The name of a pool's group.
    pub fn name(self, pool: &str) -> String {
        format!("{}-{pool}-{}", self.cluster, self.id.escape_ascii())
    }

    /// The pool that a group of this name stands for.
    pub fn pool(self, group: &str) -> Option<&str> {
        let (pool, id) = group
            .strip_prefix(self.cluster)?
            .strip_prefix('-')?
            .rsplit_once('-')?;
        (id.as_bytes() == self.id).then_some(pool)
    }

    /// The pool for which the autoscaler has made the machine or Node of this name, if it has.
    pub fn pool_of_machine(self, machine: &str) -> Option<&str> {
        self.pool(machine.rsplit_once('-')?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::NodeGroups;

    #[test]
    fn only_a_clusters_own_names_are_its_pools() {
        let groups = NodeGroups::new("shop", "00c0ffee00c0ffee");
        assert_eq!(groups.name("big-jobs"), "shop-big-jobs-00c0ff");
        assert_eq!(
            groups.pool_of_machine("shop-big-jobs-00c0ff-5f3a"),
            Some("big-jobs")
        );
        for other in [
            "shop-big-jobs-01",
            "shop-big-jobs-11c0ff-5f3a",
            "shopping-web-00c0ff-1",
            "shop-00c0ff-1",
        ] {
            assert_eq!(groups.pool_of_machine(other), None, "{other}");
        }
    }
}

//! Points a conflict at the key of the cluster file that caused it.

use keelwright_model::{Cluster, KeyPath, Problem};

use super::{PRIMARY_NETWORK, names};
use crate::{Conflict, Entry};

pub(super) const IF_NEVER_APPLIED: &str =
    "if the lock has that from an edit that was never applied, take the lock from before that edit";
const RELEASE: &str = "free what is retired first: take what is new out of the file, run `keelwright apply` (or `addresses --release`, if the machines are gone), and add it again";

pub(super) fn problem(cluster: &Cluster, conflict: &Conflict) -> Problem {
    let path = match conflict {
        Conflict::NetworkFull { .. } => None,
        Conflict::Taken { entry, holder, .. } => {
            key_of(cluster, entry).or_else(|| key_of(cluster, holder))
        }
        _ => key_of(cluster, conflict.entry()),
    };
    Problem::error(
        path.unwrap_or_else(|| "network.cidr".into()),
        conflict.to_string(),
        fix(cluster, conflict),
    )
}

fn fix(cluster: &Cluster, conflict: &Conflict) -> String {
    match conflict {
        Conflict::WouldMove { from, .. } => {
            format!("keep {from}, or remove it from the file, apply, and add it again; {IF_NEVER_APPLIED}")
        }
        Conflict::WouldChangeParent { .. } => {
            format!("give it a new name, or remove it from the file, apply, and add it again; {IF_NEVER_APPLIED}")
        }
        Conflict::Outside { .. } => format!("{}; {IF_NEVER_APPLIED}", conflict.fix()),
        Conflict::Taken { entry, holder, .. } if borrow_one_subnet(cluster, entry, holder) => {
            "give each pool that borrows this subnet a part of it, such as one half".into()
        }
        // No command runs on a refused file, so each egress starts with an edit.
        Conflict::Taken { entry, holder, retired: true, .. } => match (node(entry), node(holder)) {
            (Some(new), Some(old)) if cluster.node(old).is_none() => format!("a node cannot be renamed in place: call it {old} again; or take {new} out of the file, run `keelwright apply`, which removes {old}, and then add {new}"),
            _ => format!("choose another, or {RELEASE}"),
        },
        Conflict::SubnetFull { retired: 1.., .. } => RELEASE.into(),
        Conflict::SubnetFull { subnet: Entry::Network(_), .. } => "widen the network, reserve less of it, or run fewer nodes".into(),
        Conflict::SubnetFull { .. } => "put the further nodes in a new pool, or give a pool that is not built yet a larger `subnet`".into(),
        Conflict::NetworkFull { parent: Entry::Network(_), .. } => format!("widen `network.cidr` or reserve less of it, or {RELEASE}"),
        Conflict::NetworkFull { .. } => format!("put the pool in another region, or {RELEASE}"),
        _ => conflict.fix(),
    }
}

fn borrow_one_subnet(cluster: &Cluster, one: &Entry, other: &Entry) -> bool {
    let borrowed = |entry: &Entry| match entry {
        Entry::Block { name, .. } => cluster
            .pool(names::pool_of_subnet(name)?)?
            .existing_subnet
            .as_ref(),
        _ => None,
    };
    borrowed(one).is_some() && borrowed(one) == borrowed(other)
}

fn node(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Host { name, .. } => names::NODE.name_in(name),
        _ => None,
    }
}

/// `None` for what the file no longer names.
pub(super) fn key_of(cluster: &Cluster, entry: &Entry) -> Option<KeyPath> {
    match entry {
        Entry::Network(name) if name == PRIMARY_NETWORK => Some("network.cidr".into()),
        Entry::Network(name) if name == names::PODS => Some("network.pods".into()),
        Entry::Network(name) if name == names::SERVICES => Some("network.services".into()),
        Entry::Network(name) => {
            let index = cluster
                .network()
                .extra
                .iter()
                .position(|extra| extra.name == *name)?;
            Some(KeyPath::from("network.extra").index(index).key("cidr"))
        }
        Entry::Block { name, .. } => {
            let pool = cluster.pool(names::pool_of_subnet(name)?)?;
            Some(if pool.subnet.is_empty() {
                pool.path.clone()
            } else {
                pool.path.key("subnet")
            })
        }
        Entry::Host { name, .. } => match name.as_str() {
            names::VIP | names::IPV6_VIP => Some("api.vip".into()),
            names::BASTION => Some("access.bastion".into()),
            names::CLUSTER_DNS => Some("network.clusterDns".into()),
            names::API_SERVICE => Some("network.services".into()),
            _ => {
                let node = cluster.node(names::NODE.name_in(name)?)?;
                Some(if node.addresses.is_empty() {
                    node.path.clone()
                } else {
                    node.path.key("addresses")
                })
            }
        },
        Entry::Gateway(_) => Some("network.gateway".into()),
        Entry::Reserved => Some("network.reserved".into()),
    }
}

//! Points a conflict at the key of the cluster file that caused it.

use keelwright_model::{Cluster, KeyPath, Problem};

use super::{PRIMARY_NETWORK, names};
use crate::{Conflict, Entry};

pub(super) const IF_NOTHING_IS_BUILT: &str =
    "if nothing has been built from the lock, delete the lock";
const RELEASE: &str = "`apply` frees retired addresses once their machines are gone, and so does `addresses --release`";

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
        fix(conflict),
    )
}

fn fix(conflict: &Conflict) -> String {
    match conflict {
        Conflict::WouldMove { from, .. } => {
            format!("keep {from}, or remove it from the file, apply, and add it again; {IF_NOTHING_IS_BUILT}")
        }
        Conflict::WouldChangeParent { .. } => {
            format!("give it a new name, or remove it from the file, apply, and add it again; {IF_NOTHING_IS_BUILT}")
        }
        Conflict::Outside { .. } => format!("{}; if that is the lock's address and nothing has been built, delete the lock", conflict.fix()),
        Conflict::Taken { retired: true, .. } => format!("choose another; {RELEASE}"),
        Conflict::SubnetFull { retired: 1.., .. } => format!("remove nodes first and add the new ones afterwards; {RELEASE}"),
        Conflict::SubnetFull { subnet: Entry::Network(_), .. } => "widen the network, reserve less of it, or run fewer nodes".into(),
        Conflict::SubnetFull { .. } => "put the further nodes in a new pool, or give a pool that is not built yet a larger `subnet`".into(),
        Conflict::NetworkFull { parent: Entry::Network(_), .. } => format!("widen `network.cidr` or reserve less of it; {RELEASE}"),
        Conflict::NetworkFull { .. } => format!("put the pool in another region; {RELEASE}"),
        _ => conflict.fix(),
    }
}

/// `None` for what the file no longer names.
fn key_of(cluster: &Cluster, entry: &Entry) -> Option<KeyPath> {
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

//! What a cloud would choose or make, and the file has to state here.

use keelwright_model::{Cluster, Node, Problem};
use keelwright_netplan::Lock;

pub(crate) fn check(cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
    let nodes = cluster
        .nodes()
        .iter()
        .filter(|it| it.platform == keelwright_model::ProviderKind::Existing.platform());
    nodes
        .flat_map(|node| unstated_addresses(node, lock).chain(unstated_devices(node)))
        .collect()
}

/// A machine that is reached at another address is given its planned one, as Talos does it.
fn unstated_addresses(node: &Node, lock: &Lock) -> impl Iterator<Item = Problem> {
    let interfaces = lock.addresses.interfaces(&node.name).into_iter();
    (interfaces.flat_map(|interface| interface.addresses))
        .filter(|planned| node.reach_at.is_none() && !node.addresses.contains(&planned.addr()))
        .map(|planned| {
            Problem::error(
                node.path.key("addresses"),
                format!("`{}` has no address in {}", node.name, planned.trunc()),
                "add the address that the machine has there",
            )
        })
}

fn unstated_devices(node: &Node) -> impl Iterator<Item = Problem> {
    let volumes = node.volumes.iter();
    volumes
        .filter(|volume| volume.format.is_some() && volume.device.is_none())
        .map(|volume| {
            Problem::error(
                node.path.key("volumes"),
                format!(
                    "volume `{}` of `{}` names no disk to format",
                    volume.name, node.name
                ),
                "set its `device` to a path under /dev/disk/by-id",
            )
        })
}

#[cfg(test)]
mod tests {
    use keelwright_netplan::{ClusterId, plan};

    use super::*;

    fn causes(network: &str, node: &str) -> Vec<String> {
        let cluster = Cluster::from_yaml(&format!(
            "version: 1
name: rack
provider: {{existing: {{}}}}
distribution: {{k3s: {{version: v1.34.10+k3s1}}}}
network: {{{network}}}
pools: [{{name: all, role: controlPlane, nodes: [{{name: one, {node}}}]}}]"
        ))
        .unwrap();
        let lock = plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8]))).unwrap();
        check(&cluster, &lock)
            .into_iter()
            .map(|problem| problem.cause)
            .collect()
    }

    #[test]
    fn no_address_is_made_up_for_a_running_machine() {
        let dual_stack = "cidr: [10.1.0.0/24, 'fd01::/64']";
        assert!(causes(dual_stack, "addresses: [10.1.0.5, 'fd01::5']").is_empty());
        assert_eq!(
            causes(dual_stack, "addresses: 10.1.0.5"),
            ["`one` has no address in fd01::/64"]
        );
    }

    #[test]
    fn no_disk_is_guessed() {
        let node = "addresses: 10.1.0.5, volumes: [{name: data, size: 50GiB, format: ext4}]";
        assert_eq!(
            causes("", node),
            ["volume `data` of `one` names no disk to format"]
        );
    }
}

//! What a run notes in the lock, so that the next one knows it.

use keelwright_model::{Cidr, Cluster, Cni, Problem};
use keelwright_netplan::{Encryption, Lock, MachineRole, Observed};

const SETTING: &str = "cluster.setting.";
/// The keys that describe what runs, where the others hold defaults.
const OF_A_RUNNING_CLUSTER: [&str; 2] = ["cluster.", "openshift."];

pub(crate) trait Record {
    /// Notes that a cluster exists, and so must not be founded again before a destroy.
    fn set_founded(&mut self, cluster: &Cluster);

    /// The edits to the cluster file that the running cluster cannot follow.
    fn impossible_edits(&self, cluster: &Cluster) -> Vec<Problem>;

    /// Notes that what ran under this name is gone. Its successor gets other host keys.
    fn forget_machine(&mut self, name: &str);

    /// Forgets what ran. The id stays, for the volumes that were kept, and so do the defaults.
    fn forget_cluster(&mut self, remaining: Observed);
}

/// Whether the file has all nodes find the API at this node's own address.
pub(crate) fn is_endpoint(cluster: &Cluster, lock: &Lock, node: &str) -> bool {
    let keelwright_model::Distribution::Kubeadm(kubeadm) = cluster.distribution() else {
        return false;
    };
    let endpoint = kubeadm
        .control_plane_endpoint
        .as_ref()
        .and_then(|it| it.parse::<std::net::SocketAddr>().ok());
    endpoint.is_some_and(|it| lock.addresses.node(node).contains(&it.ip()))
}

/// By their keys in the cluster file.
fn immutable_settings(cluster: &Cluster) -> [(&'static str, String); 2] {
    [
        ("addons.cni", cluster.cni().to_string()),
        (
            "network.clusterDomain",
            cluster.network().cluster_domain().to_owned(),
        ),
    ]
}

impl Record for Lock {
    fn set_founded(&mut self, cluster: &Cluster) {
        self.founded = true;
        for (key, value) in immutable_settings(cluster) {
            self.resolved.insert([SETTING, key].concat(), value);
        }
    }

    fn impossible_edits(&self, cluster: &Cluster) -> Vec<Problem> {
        let settings = immutable_settings(cluster)
            .into_iter()
            .filter_map(|(key, value)| {
                // A cluster with no network plugin of ours may still be given one.
                let old = self
                    .resolved
                    .get(&[SETTING, key].concat())
                    .filter(|old| **old != value && *old != Cni::None.as_str())?;
                Some(Problem::error(
                    key,
                    format!("the running cluster has `{old}`, and cannot change to `{value}`"),
                    "undo the edit, or destroy the cluster first",
                ))
            });
        let exists = |name| {
            self.founded
                && (self.observed.machines.contains_key(name)
                    || !cluster.platform().owns_machines
                    || self
                        .machines
                        .get(name)
                        .is_some_and(|it| it.existing && it.login.is_some()))
        };
        let roles = cluster.nodes().iter().filter(|node| {
            exists(&node.name)
                && self.machines.get(&node.name).is_some_and(|machine| {
                    (machine.role == MachineRole::ControlPlane) != node.is_control_plane()
                })
        });
        let roles = roles.map(|node| {
            Problem::error(
                &node.path,
                format!("{} runs in another role", node.name),
                "remove the node and apply, then add it in its new role",
            )
        });
        let moved = cluster.nodes().iter().filter(|node| {
            exists(&node.name)
                && self
                    .machines
                    .get(&node.name)
                    .is_some_and(|it| it.existing != (node.platform != cluster.platform()))
        });
        let moved = moved.map(|node| {
            Problem::error(
                &node.path,
                format!("{} runs on another provider's machine", node.name),
                "give the new node another name",
            )
        });
        // Kubernetes keeps the first range in an object that nothing may change.
        let is_new = |range: &&Cidr| !self.addresses.services().contains(range);
        let services = cluster
            .network()
            .services
            .iter()
            .find(is_new)
            .filter(|_| self.founded);
        let services = services.map(|range| {
            let cause = format!("the services of a running cluster cannot get the range {range}");
            Problem::error(
                "network.services",
                cause,
                "undo the edit, or destroy the cluster first",
            )
        });
        let leaving = self
            .machines
            .keys()
            .filter(|it| is_endpoint(cluster, self, it) && cluster.node(it).is_none());
        let leaving = leaving.map(|name| {
            let cause =
                format!("nodes find the API at the address of {name}, which has left the file");
            Problem::error(
                "distribution.kubeadm.controlPlaneEndpoint",
                cause,
                "remove this key too, from the adopted settings if it stands there",
            )
        });
        settings
            .chain(roles)
            .chain(moved)
            .chain(services)
            .chain(leaving)
            .collect()
    }

    fn forget_machine(&mut self, name: &str) {
        let Some(machine) = self.machines.get_mut(name) else {
            return;
        };
        (machine.login, machine.booting, machine.adopted) = (None, false, false);
        (machine.kept, machine.transactional) = Default::default();
        (machine.install_disk, machine.talos_platform) = (None, None);
        if machine.host_key.take().is_some() {
            machine.generation = machine.generation.saturating_add(1);
        }
    }

    fn forget_cluster(&mut self, remaining: Observed) {
        for name in Vec::from_iter(self.machines.keys().cloned()) {
            self.forget_machine(&name);
        }
        self.resolved.retain(|key, _| {
            !OF_A_RUNNING_CLUSTER
                .iter()
                .any(|prefix| key.starts_with(prefix))
        });
        self.earlier_lives = self.earlier_lives.saturating_add(self.founded.into());
        (self.founded, self.bootstrapped, self.destroying) = (false, false, false);
        (self.access_path, self.families_unconfirmed) = (None, false);
        self.encryption = Encryption::On;
        (self.admins_bound, self.maintenance) = (false, None);
        if let Some(adoption) = &mut self.adoption {
            (adoption.unfinished, adoption.network) = (false, None);
            // Volumes outlive it.
            adoption.resources.retain(|kind, _| kind == "volume");
        }
        self.machines
            .values_mut()
            .for_each(|it| it.former_boot = None);
        self.observed = remaining;
    }
}

//! Who may reach the cluster. hetzner-k3s has one list for SSH and one for the API.

use keelwright_model::ClusterSpec;

use crate::settings::Setting;
use crate::{Options, hetzner};

pub(super) const BALANCER: &str = "create_load_balancer_for_the_kubernetes_api";

pub(super) fn convert(root: &Setting<'_>, options: &Options, spec: &mut ClusterSpec) {
    spec.os.ssh_port = root.any("networking.ssh.port", &["ssh_port"]).parse();
    let key = root.any("networking.ssh.public_key_path", &["public_ssh_key_path"]);
    if !key.is_set() {
        key.give_up(hetzner::OWN_SSH_KEY);
    }
    let node_ports = root.get("networking.node_port_firewall_enabled");
    if !super::is_version_1(root) && node_ports.flag() != Some(false) {
        node_ports.give_up("hetzner-k3s opens the node ports to everyone; list those that you need under a pool's `ports`");
    }
    let ipv4 = root.any(
        "networking.public_network.ipv4",
        &["enable_public_net_ipv4"],
    );
    if ipv4.flag() == Some(false) {
        for pool in &mut spec.pools {
            pool.public_ip = Some(false);
        }
        hetzner::add_egress(root, spec);
    }
    let ssh = root.any("networking.allowed_networks.ssh", &["ssh_allowed_networks"]);
    let api = root.any("networking.allowed_networks.api", &["api_allowed_networks"]);
    if !options.allow.is_empty() {
        for list in [ssh, api] {
            list.leave("`--allow` replaces it");
        }
    } else if ssh.is_set() || api.is_set() {
        let admitted =
            [&ssh, &api].map(|list| list.or_implied(&list.path().to_string(), "0.0.0.0/0"));
        hetzner::allow([&ssh, &api], admitted, spec);
    }
    if (spec.pools.first()).is_some_and(|masters| masters.load_balancer.is_some()) {
        hetzner::keep_api_open(&root.get(BALANCER), options, spec);
    }
}

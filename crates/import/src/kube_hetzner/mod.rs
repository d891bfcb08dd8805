//! A `kube.tf` of the kube-hetzner Terraform module. Version 3 renamed many of version 2's
//! variables, so both spellings are read. The defaults are those of releases 2.21 and 3.1.

mod access;
mod addresses;
mod charts;
mod ingress;
mod k3s;
mod pools;
mod values;

use std::net::IpAddr;

use crate::backups::Snapshots;
use crate::outcome::Draft;
use crate::settings::Setting;
use crate::{Options, backups, hetzner};

const UPGRADES: &str = "nodes change only when you run `apply` or `patch`";
const MICROOS: &str = "the new nodes run Ubuntu, not MicroOS";
const TERRAFORM: &str = "it only concerns Terraform";
const CREDENTIALS: &str = "Keelwright makes the cluster's tokens itself";
const MANIFESTS: &str = "Kustomize is not run: list the objects under `addons.manifests`";
const METAL: &str = "dedicated servers still belong to the old cluster: once they have left it, list them in a pool with `provider: existing` and `vswitch`";

/// Why a setting is not carried over, by words in its name. The first that fits counts.
const REASONS: &[(&[&str], &str)] = &[
    (&["hcloud_token"], hetzner::TOKEN),
    (&["k3s_token", "cluster_token"], CREDENTIALS),
    (&["_key_", "ssh_p", "ssh_additional"], hetzner::OWN_SSH_KEY),
    (&["upgrade", "kured"], UPGRADES),
    (&["k3s_channel"], hetzner::EXACT_VERSION),
    (
        &["microos", "leapmicro", "selinux", "install_exec"],
        MICROOS,
    ),
    (&["kustomiz"], MANIFESTS),
    (&["robot", "vswitch"], METAL),
    (&["cluster_autoscaler"], hetzner::AUTOSCALER),
    (&["hetzner_ccm", "hetzner_csi"], hetzner::PINNED_ADDONS),
    (&["existing_network"], hetzner::OWN_NETWORK),
    (&["network_region"], "it follows from the location"),
    (&["create_kubeconfig"], "`keelwright kubeconfig` prints one"),
    (&["export_values"], TERRAFORM),
    (&["placement_group"], pools::PLACEMENT),
    (&["base_domain"], "Keelwright sets no reverse DNS"),
    (&["restrict_outbound"], access::OUTBOUND),
    (
        &["control_plane_lb", "control_plane_load"],
        "the control planes have no load balancer",
    ),
    (
        &["load_balancer_", "lb_hostname"],
        "the ingress controller's values do not use it, or there is none",
    ),
    (
        &[
            "traefik",
            "nginx",
            "haproxy",
            "ingress_",
            "longhorn",
            "rancher",
            "cert_manager",
            "cilium",
            "calico",
            "smb",
        ],
        "that chart is not installed, or its imported values have no place for this",
    ),
];

const MOVING: &str = "kube-hetzner's nodes run MicroOS or Leap Micro, which Keelwright can drain but not upgrade; new ones run Ubuntu. \
    To move over, run `keelwright adopt`, and then replace the nodes one by one";

pub(crate) fn convert(root: &Setting<'_>, options: &Options) -> Draft {
    explain(root, REASONS);
    root.leave_each(&[("source", TERRAFORM), ("version", TERRAFORM)]);
    root.get("hcloud_token").dismiss(hetzner::TOKEN);
    for key in ["ssh_public_key", "ssh_private_key"] {
        root.get(key).dismiss(hetzner::OWN_SSH_KEY);
    }
    root.warn(MOVING);
    let sources = pools::Sources::of(root);
    let mut spec = hetzner::cluster(root, k3s::settings, |root| sources.pools(root));
    addresses::convert(root, &sources, &mut spec);
    pools::name_nodes(options.name.as_ref().unwrap_or(&spec.name), &mut spec.pools);
    access::convert(root, options, &mut spec);
    spec.network.nameservers = nameservers(&root.get("dns_servers")).into();
    let protected = root.get("enable_delete_protection").children();
    spec.protect = Vec::from_iter(protected.iter().filter_map(Setting::flag)).contains(&true);
    let mut draft = Draft::from(spec);
    k3s::complete(root, &sources, &mut draft);
    charts::convert(root, &mut draft);
    let snapshots = root.get("etcd_s3_backup");
    if snapshots.is_set() {
        Snapshots::of_k3s(&snapshots).add_to(&mut draft);
    } else {
        backups::add_if_on(&root.get("control_planes_custom_config"), &mut draft);
    }
    draft
}

fn explain(block: &Setting<'_>, reasons: &[(&[&str], &'static str)]) {
    for (name, setting) in block.entries() {
        let fits = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if let Some((_, reason)) = reasons.iter().find(|(words, _)| fits(words)) {
            setting.leave(reason);
        }
    }
}

/// A switch that is on unless version 3's key is false, or version 2's opposite one is true.
fn is_enabled(block: &Setting<'_>, enable: &str, disable: &str) -> Option<bool> {
    (block.get(enable).flag()).or_else(|| block.get(disable).flag().map(|is_off| !is_off))
}

fn nameservers(list: &Setting<'_>) -> Vec<IpAddr> {
    let usable = |item: &Setting<'_>| {
        let server: IpAddr = item.parse()?;
        if server.is_ipv6() {
            item.give_up("pods have no IPv6 to reach it with");
        }
        server.is_ipv4().then_some(server)
    };
    list.items().iter().filter_map(usable).collect()
}

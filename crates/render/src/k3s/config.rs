//! `config.yaml`.

use keelwright_model::{Cluster, Cni, Node, Options, Taint};
use keelwright_netplan::Encryption;
use serde::Serialize;
use serde_json::Value;

use super::known;
use crate::endpoints::{api_url, front_addresses};
use crate::inputs::comma_separated;
use crate::settings::{changed_keys, registration_taints, sort_names};
use crate::{Endpoints, Entry, Error, Inputs, Result, yaml};

/// Options to whose value the user's is added. Any other of the user's replaces ours.
const ADDITIVE: &[&str] = &[
    "tls-san",
    "disable",
    "kubelet-arg",
    "kube-apiserver-arg",
    "node-taint",
    "node-label",
];

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Config<'a> {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cluster_init: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    token: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<&'a str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    node_ip: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_label: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_taint: Vec<Taint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kubelet_arg: Vec<String>,
    #[serde(flatten)]
    of_server: Option<ServerConfig<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ServerConfig<'a> {
    agent_token: &'a str,
    advertise_address: String,
    tls_san: Vec<String>,
    cluster_cidr: String,
    service_cidr: String,
    cluster_dns: String,
    cluster_domain: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    disable: Vec<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    disable_cloud_controller: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    flannel_backend: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    flannel_ipv6_masq: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    disable_network_policy: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    secrets_encryption: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kube_apiserver_arg: Vec<String>,
}

pub(super) fn options(inputs: Inputs<'_>, node: &Node, entry: Entry<'_>) -> Result<Options> {
    let endpoints = Endpoints::of(inputs.cluster, inputs.lock)?;
    let token = inputs.secrets.k3s_token(node.is_control_plane())?;
    let config = Config {
        cluster_init: entry == Entry::Found && node.is_control_plane(),
        server: endpoints.join_address(inputs, node, entry)?.map(api_url),
        token: token.expose(),
        node_name: (!node.is_template).then_some(&node.name),
        node_label: crate::settings::registration_labels(node),
        node_ip: comma_separated(&inputs.kubelet_addresses(&node.name)),
        node_taint: registration_taints(inputs.cluster, node),
        kubelet_arg: Vec::from_iter(
            crate::settings::cloud_argument(inputs.cluster, inputs.lock, node)
                .map(|(name, value)| format!("{name}={value}")),
        ),
        of_server: node
            .is_control_plane()
            .then(|| server_config(inputs, &endpoints, node))
            .transpose()?,
    };
    let mut options: Options = serde_json::to_value(config)
        .and_then(serde_json::from_value)
        .map_err(Error::encoding)?;
    let version = inputs.cluster.distribution().kubernetes_version();
    let is_for_agents = |key: &str| version.is_some_and(|it| known::is_for_agents(key, it));
    let own = node
        .k3s
        .options
        .iter()
        .filter(|(key, _)| node.is_control_plane() || is_for_agents(key));
    for (key, value) in own {
        let value = match options.get(key) {
            Some(ours) if ADDITIVE.contains(&key.as_str()) => union(ours, value),
            _ => value.clone(),
        };
        options.insert(key.clone(), value);
    }
    Ok(options)
}

fn server_config<'a>(
    inputs: Inputs<'a>,
    endpoints: &Endpoints,
    node: &Node,
) -> Result<ServerConfig<'a>> {
    let (cluster, plan) = (inputs.cluster, &inputs.lock.addresses);
    let uses_flannel = cluster.cni() == Cni::Flannel;
    let mut disable = Vec::new();
    if cluster.cloud_controller() && cluster.provider_kind().is_cloud() {
        // Traefik's Service would have the cloud controller order a load balancer nobody asked for.
        disable.extend(["servicelb", "traefik"]);
    }
    if cluster.storage() {
        // It would be a second default storage class.
        disable.push("local-storage");
    }
    Ok(ServerConfig {
        agent_token: inputs.secrets.k3s()?.agent_password.expose(),
        advertise_address: inputs.kubelet_address(&node.name)?.to_string(),
        tls_san: endpoints.sans_of(inputs.lock, node),
        cluster_cidr: comma_separated(plan.pods()),
        service_cidr: comma_separated(plan.services()),
        cluster_dns: comma_separated(plan.cluster_dns()),
        cluster_domain: cluster.network().cluster_domain(),
        disable,
        disable_cloud_controller: cluster.cloud_controller(),
        flannel_backend: (!uses_flannel).then_some("none"),
        flannel_ipv6_masq: uses_flannel && plan.pods().iter().any(|range| range.addr().is_ipv6()),
        disable_network_policy: !uses_flannel,
        secrets_encryption: inputs.lock.encryption != Encryption::Off,
        kube_apiserver_arg: (crate::oidc::arguments(cluster).iter())
            .map(|(name, value)| format!("{name}={value}"))
            .collect(),
    })
}

/// The options in which a joined node's `config.yaml` differs from the cluster file.
///
/// How the node once entered the cluster is no difference, and neither are the taints that it
/// registered with: k3s reads those only once.
pub fn changed_options(inputs: Inputs<'_>, node: &Node, current: &[u8]) -> Result<Vec<String>> {
    inputs.checked()?;
    let wanted = yaml::document(&options(inputs, node, Entry::Join { via: &node.name })?)?;
    // Both sides pass through the same reader, so that its view of a scalar is no difference.
    let read = |text: &[u8]| {
        let mut options = serde_saphyr::from_slice::<Options>(text).unwrap_or_default();
        sort_names(options.get_mut("tls-san"));
        options
    };
    let current = read(current);
    let mut changed = changed_keys(&current, &read(wanted.as_bytes()));
    // Of several shared addresses, any will do.
    let fronts = front_addresses(inputs.cluster, inputs.lock);
    let is_in_use = |front| current.get("server") == Some(&api_url(front).into());
    let server_matters = !(node.is_control_plane()
        || inputs.lock.adoption.is_some()
        || fronts.is_empty()
        || fronts.iter().any(is_in_use));
    changed.retain(|key| match key.as_str() {
        "cluster-init" | "node-taint" => false,
        "server" => server_matters,
        _ => true,
    });
    Ok(changed)
}

/// The servers' options that an agent takes over as it starts.
pub fn inherited_options(inputs: Inputs<'_>) -> Result<Options> {
    inputs.checked()?;
    let server = inputs.cluster.control_planes().next();
    let mut options = server
        .map(|it| options(inputs, it, Entry::Found))
        .transpose()?
        .unwrap_or_default();
    options.retain(|key, _| super::shared::INHERITED.contains(&key.as_str()));
    Ok(options)
}

/// What the cluster file says of `secrets-encryption`, if anything.
pub fn stated_encryption(cluster: &Cluster) -> Option<bool> {
    let options = &cluster.control_planes().next()?.k3s.options;
    let stated = options.get("secrets-encryption")?;
    Some(*stated != false && *stated != "false")
}

fn union(ours: &Value, theirs: &Value) -> Value {
    let items = |value: &Value| {
        value
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![value.clone()])
    };
    let mut all = items(ours);
    for item in items(theirs) {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    Value::Array(all)
}

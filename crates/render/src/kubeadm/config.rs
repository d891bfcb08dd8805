//! Version `v1beta4` of kubeadm's configuration.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_model::ApiFront;
use keelwright_model::{API_PORT, Node, TaintEffect, Version};
use serde::Serialize;
use serde_json::{Value, json};

use super::mounts;
use super::{PKI_FOLDER, SETTINGS, encryption, endpoint, section};
use crate::inputs::comma_separated;
use crate::ranges::fits_usual_mask;
use crate::settings::registration_taints;
use crate::{Endpoints, Inputs, NodeFile, Result, yaml};

pub(super) const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

/// A worker has the CA's certificate without its key. Every phase of `kubeadm init` takes that for
/// an external CA and demands a control plane's certificates, unless it looks elsewhere.
const NO_CERTIFICATES: &str = "/etc/keelwright/no-certificates";
/// A stopping API server fails its health check and serves on, until the load balancer has noticed.
/// The kubelet gives it 30 seconds in all.
pub(super) const SHUTDOWN_DELAY: (&str, &str) = ("shutdown-delay-duration", "20s");

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InitConfiguration<'a> {
    api_version: &'a str,
    kind: &'a str,
    bootstrap_tokens: [UnusedToken; 1],
    #[serde(rename = "localAPIEndpoint")]
    local_api_endpoint: LocalEndpoint,
    node_registration: Registration<'a>,
    timeouts: Timeouts,
}

/// A new load balancer may take longer than kubeadm's one minute to find its first target healthy.
#[derive(Serialize)]
struct Timeouts {
    #[serde(rename = "kubernetesAPICall")]
    kubernetes_api_call: &'static str,
}

/// kubeadm insists on making a token at `init`. Nothing joins with it, so it lapses early.
#[derive(Serialize)]
struct UnusedToken {
    ttl: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LocalEndpoint {
    advertise_address: IpAddr,
    bind_port: u16,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Registration<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    cri_socket: &'a str,
    taints: Vec<Taint>,
    kubelet_extra_args: Vec<Argument>,
}

#[derive(Serialize)]
struct Taint {
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    effect: TaintEffect,
}

#[derive(Serialize)]
struct Argument {
    name: String,
    value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterConfiguration<'a> {
    api_version: &'a str,
    kind: &'a str,
    cluster_name: &'a str,
    kubernetes_version: &'a Version,
    control_plane_endpoint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    image_repository: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificates_dir: Option<&'a str>,
    encryption_algorithm: &'a str,
    networking: Networking<'a>,
    /// Left out on workers, which a change to the control plane must not restart.
    #[serde(flatten)]
    control_plane: Option<ControlPlane>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Networking<'a> {
    dns_domain: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_subnet: Option<String>,
    service_subnet: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ControlPlane {
    api_server: Component,
    controller_manager: Component,
    scheduler: Component,
    etcd: Etcd,
}

#[derive(Serialize)]
struct Etcd {
    local: Component,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Component {
    #[serde(rename = "certSANs", skip_serializing_if = "Vec::is_empty")]
    cert_sans: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extra_args: Vec<Argument>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extra_volumes: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extra_envs: Vec<Argument>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KubeletConfiguration<'a> {
    api_version: &'a str,
    kind: &'a str,
    cgroup_driver: &'a str,
    #[serde(rename = "clusterDNS")]
    cluster_dns: &'a [IpAddr],
    cluster_domain: &'a str,
    /// Pods get no swap either way; this spares us from turning off the host's.
    fail_swap_on: bool,
    /// Stated on workers, where kubeadm would look in [`NO_CERTIFICATES`].
    #[serde(skip_serializing_if = "Option::is_none")]
    authentication: Option<Value>,
}

/// A node's [`SETTINGS`]. They hold no secret, and are the same whether it founds or joins.
pub fn settings(inputs: Inputs<'_>, node: &Node) -> Result<NodeFile> {
    inputs.checked()?;
    let init = InitConfiguration {
        api_version: API_VERSION,
        kind: "InitConfiguration",
        bootstrap_tokens: [UnusedToken { ttl: "15m" }],
        local_api_endpoint: LocalEndpoint::of(inputs, node)?,
        node_registration: Registration::of(inputs, node),
        timeouts: Timeouts {
            kubernetes_api_call: "3m",
        },
    };
    let kubelet = KubeletConfiguration {
        api_version: "kubelet.config.k8s.io/v1beta1",
        kind: "KubeletConfiguration",
        cgroup_driver: "systemd",
        cluster_dns: inputs
            .lock
            .addresses
            .cluster_dns()
            .get(..1)
            .unwrap_or_default(),
        cluster_domain: inputs.cluster.network().cluster_domain(),
        fail_swap_on: false,
        authentication: (!node.is_control_plane())
            .then(|| json!({"x509": {"clientCAFile": format!("{PKI_FOLDER}ca.crt")}})),
    };
    let cluster = cluster_configuration(inputs, node)?;
    let documents = [
        yaml::document(&init)?,
        yaml::document(&cluster)?,
        yaml::document(&kubelet)?,
    ];
    Ok(NodeFile::public(SETTINGS, yaml::stream(documents)))
}

fn cluster_configuration<'a>(inputs: Inputs<'a>, node: &Node) -> Result<ClusterConfiguration<'a>> {
    let (kubeadm, plan) = (section(inputs.cluster)?, &inputs.lock.addresses);
    let endpoints = Endpoints::of(inputs.cluster, inputs.lock)?;
    let component = |own: &BTreeMap<String, String>| Component {
        cert_sans: Vec::new(),
        extra_args: arguments(own.clone()),
        extra_volumes: Vec::new(),
        extra_envs: Vec::new(),
    };
    let mounting = |own| -> Result<Component> {
        let extra_volumes = mounts::volumes(kubeadm, |path| mounts::is_named(own, path))?;
        Ok(Component {
            extra_volumes,
            ..component(own)
        })
    };
    let mut api_server = kubeadm.api_server_args.clone();
    api_server.extend(crate::oidc::arguments(inputs.cluster));
    if let Some(file) = encryption::file_in_use(inputs) {
        api_server
            .entry(encryption::ARGUMENT.to_owned())
            .or_insert(file.to_owned());
    }
    if matches!(inputs.cluster.api_front(), ApiFront::LoadBalancer(_)) {
        let (name, value) = SHUTDOWN_DELAY;
        api_server
            .entry(name.to_owned())
            .or_insert(value.to_owned());
    }
    let mut controller_manager = kubeadm.controller_manager_args.clone();
    if super::has_signer_file(inputs) {
        controller_manager
            .entry("cluster-signing-cert-file".to_owned())
            .or_insert(super::SIGNER.to_owned());
    }
    let control_plane = || -> Result<ControlPlane> {
        let environment = crate::outbound::environment(inputs)?.into_iter();
        Ok(ControlPlane {
            api_server: Component {
                cert_sans: endpoints.sans_of(inputs.lock, node),
                // Its files may name further ones, so it sees them all.
                extra_volumes: mounts::volumes(kubeadm, |_| true)?,
                extra_envs: arguments(
                    environment
                        .map(|(name, it)| (name.to_owned(), it))
                        .collect(),
                ),
                ..component(&api_server)
            },
            controller_manager: mounting(&controller_manager)?,
            scheduler: mounting(&kubeadm.scheduler_args)?,
            etcd: Etcd {
                local: component(&kubeadm.etcd_args),
            },
        })
    };
    // A worker's settings lack the controller manager's masks, so kubeadm measures by the usual ones.
    let states_pods = node.is_control_plane() || plan.pods().iter().all(|it| fits_usual_mask(*it));
    Ok(ClusterConfiguration {
        api_version: API_VERSION,
        kind: "ClusterConfiguration",
        cluster_name: inputs.cluster.name(),
        kubernetes_version: &kubeadm.version,
        control_plane_endpoint: endpoint(inputs)?,
        image_repository: kubeadm.image_repository.as_deref(),
        certificates_dir: (!node.is_control_plane()).then_some(NO_CERTIFICATES),
        encryption_algorithm: "ECDSA-P256",
        networking: Networking {
            dns_domain: inputs.cluster.network().cluster_domain(),
            pod_subnet: states_pods.then(|| comma_separated(plan.pods())),
            service_subnet: comma_separated(plan.services()),
        },
        control_plane: node.is_control_plane().then(control_plane).transpose()?,
    })
}

impl LocalEndpoint {
    /// Always stated: kubeadm's default follows the default route, which may be the public link.
    pub(super) fn of(inputs: Inputs<'_>, node: &Node) -> Result<Self> {
        Ok(Self {
            advertise_address: inputs.kubelet_address(&node.name)?,
            bind_port: API_PORT,
        })
    }
}

impl<'a> Registration<'a> {
    pub(super) fn of(inputs: Inputs<'_>, node: &'a Node) -> Self {
        // A template's script fills its addresses in.
        let addresses = if node.is_template {
            "NODE_ADDRESSES".to_owned()
        } else {
            comma_separated(&inputs.kubelet_addresses(&node.name))
        };
        let mut kubelet = BTreeMap::from([("node-ip".to_owned(), addresses)]);
        kubelet.extend(
            crate::settings::cloud_argument(inputs.cluster, inputs.lock, node)
                .map(|(name, value)| (name.to_owned(), value)),
        );
        kubelet.extend(node.kubeadm.kubelet_args.clone());
        let mut labels = crate::settings::registration_labels(node);
        if !labels.is_empty() {
            labels.extend(kubelet.remove("node-labels"));
            kubelet.insert("node-labels".to_owned(), labels.join(","));
        }
        let taints = registration_taints(inputs.cluster, node).into_iter();
        Self {
            name: (!node.is_template).then_some(&node.name),
            cri_socket: "unix:///run/containerd/containerd.sock",
            taints: taints
                .map(|taint| Taint {
                    key: taint.key,
                    value: taint.value,
                    effect: taint.effect,
                })
                .collect(),
            kubelet_extra_args: arguments(kubelet),
        }
    }
}

fn arguments(values: BTreeMap<String, String>) -> Vec<Argument> {
    values
        .into_iter()
        .map(|(name, value)| Argument { name, value })
        .collect()
}

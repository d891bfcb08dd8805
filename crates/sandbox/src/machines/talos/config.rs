//! A machine configuration, checked and reduced to what decides how the machine behaves.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::links::Network;
use super::{manifests, volumes};
use crate::machines::kube::{self, Kubelet, Taint};
use crate::machines::network::host_and_port;
use crate::machines::text::{
    JsonExt, decode_base64_text, image_tag, minor, sha256, yaml_documents,
};
use crate::machines::tls::{self, Authority};

/// Kinds of document that older releases do not know, by the minor version that brought them.
const NEWER_KINDS: &[(u32, &[&str])] = &[
    (
        11,
        &[
            "RawVolumeConfig",
            "ExistingVolumeConfig",
            "SwapVolumeConfig",
        ],
    ),
    (
        12,
        &[
            "HostnameConfig",
            "LinkConfig",
            "LinkAliasConfig",
            "VLANConfig",
            "DHCPv4Config",
            "DHCPv6Config",
            "ResolverConfig",
            "TimeSyncConfig",
            "Layer2VIPConfig",
            "HCloudVIPConfig",
            "RegistryMirrorConfig",
            "RegistryAuthConfig",
            "RegistryTLSConfig",
        ],
    ),
    (13, &["KubeSpanConfig", "EnvironmentConfig"]),
    (
        14,
        &["KubeEtcdEncryptionConfig", "KubeServiceAccountConfig"],
    ),
];
const PROTECTED_KUBELET_FIELDS: &[&str] = &[
    "apiVersion",
    "authentication",
    "authorization",
    "cgroupRoot",
    "kind",
    "kubeletCgroups",
    "port",
    "protectKernelDefaults",
    "resolvConf",
    "rotateCertificates",
    "systemCgroups",
    "staticPodPath",
    "seccompDefault",
];
const TOP_LEVEL_KEYS: &[&str] = &["version", "debug", "persist", "machine", "cluster"];
/// What may change under `machine`, and under `machine.features`, without a reboot.
const LIVE_SETTINGS: &[&str] = &[
    "ca",
    "acceptedCAs",
    "time",
    "certSANs",
    "install",
    "network",
    "sysfs",
    "sysctls",
    "logging",
    "controlPlane",
    "kubelet",
    "kernel",
    "registries",
    "pods",
    "seccompProfiles",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
];
const LIVE_FEATURES: &[&str] = &[
    "kubernetesTalosAPIAccess",
    "kubePrism",
    "hostDNS",
    "imageCache",
    "nodeAddressSortAlgorithm",
];
/// Talos 1.N runs Kubernetes 1.(N + 18) to 1.(N + 23).
const KUBERNETES_OFFSETS: std::ops::RangeInclusive<u32> = 18..=23;
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Config {
    /// As it was submitted.
    pub(super) text: String,
    /// A digest of the settings that take a reboot to change.
    pub(super) boot_settings: String,
    pub(super) network: Network,
    /// A worker has the certificates of the two authorities, but not their keys.
    pub(super) os_authority: Authority,
    pub(super) authority: Authority,
    /// The other authorities that are accepted beside each of these.
    #[serde(default)]
    os_accepted: String,
    #[serde(default)]
    accepted: String,
    pub(super) machine_token: String,
    pub(super) machine_names: Vec<String>,
    pub(super) bootstrap_token: String,
    pub(super) endpoint: String,
    pub(super) installer: String,
    /// Its `machine.install`.
    #[serde(default)]
    pub(super) install: Value,
    /// Its user volumes, by name.
    #[serde(default, rename = "user_volumes")]
    pub(super) volumes: BTreeMap<String, volumes::Wanted>,
    pub(super) kubelet: Kubelet,
    pub(super) node_subnets: Vec<String>,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) control_plane: Option<ControlPlane>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ControlPlane {
    pub(super) version: String,
    pub(super) names: Vec<String>,
    /// A digest of what all members share: etcd's authority, and the key that encrypts Secrets.
    pub(super) etcd_secrets: String,
    pub(super) etcd_subnets: Vec<String>,
    /// The issuer and the audiences of the service account tokens that it signs and accepts.
    #[serde(default)]
    pub(super) tokens: String,
    pub(super) manifests: Vec<(String, Vec<Value>)>,
    #[serde(default)]
    pub(super) pods: Vec<Value>,
}

impl Config {
    pub(super) fn parse(text: &str, talos_version: &str) -> Result<Self, String> {
        let documents: Vec<Value> = yaml_documents(text)?;
        let release = minor(talos_version).unwrap_or(0);
        let main = check_documents(&documents, release)?;
        let (machine, cluster) = (&main["machine"], &main["cluster"]);
        let is_control_plane = match machine["type"].text() {
            "controlplane" | "init" => true,
            "worker" => false,
            other => return Err(format!("unknown machine type {other:?}")),
        };
        let endpoint = cluster["controlPlane"]["endpoint"].text();
        let (endpoint_host, _) =
            host_and_port(endpoint).ok_or("cluster controlplane endpoint is required")?;
        let volumes = documents
            .iter()
            .filter(|document| document["kind"] == "UserVolumeConfig");
        let config = Self {
            text: text.to_owned(),
            boot_settings: boot_settings(machine),
            network: Network::parse(&machine["network"], &documents)?,
            os_authority: authority(&machine["ca"], is_control_plane)
                .map_err(|error| format!("machine.ca: {error}"))?,
            authority: authority(&cluster["ca"], is_control_plane)
                .map_err(|error| format!("cluster.ca: {error}"))?,
            os_accepted: accepted(machine),
            accepted: accepted(cluster),
            machine_token: machine["token"].text().to_owned(),
            machine_names: machine["certSANs"].strings(),
            bootstrap_token: cluster["token"].text().to_owned(),
            endpoint: endpoint.to_owned(),
            installer: machine["install"]["image"].text().to_owned(),
            install: machine["install"].clone(),
            volumes: volumes.map(user_volume).collect(),
            kubelet: kubelet(main, is_control_plane)?,
            node_subnets: machine["kubelet"]["nodeIP"]["validSubnets"].strings(),
            labels: labels(machine, is_control_plane),
            control_plane: is_control_plane
                .then(|| control_plane(cluster, &documents, endpoint_host))
                .transpose()?,
        };
        let protected = |key: &&&str| !machine["kubelet"]["extraConfig"][**key].is_null();
        if let Some(key) = PROTECTED_KUBELET_FIELDS.iter().find(protected) {
            return Err(format!("field {key:?} can't be overridden"));
        }
        if !is_control_plane && !cluster["etcd"].is_null() {
            return Err("etcd config is only allowed on control plane machines".into());
        }
        config.check(release).map(|()| config)
    }

    pub(super) fn os_trust(&self) -> String {
        format!("{}{}", self.os_authority.certificate, self.os_accepted)
    }

    pub(super) fn trust(&self) -> String {
        format!("{}{}", self.authority.certificate, self.accepted)
    }

    fn check(&self, release: u32) -> Result<(), String> {
        if self.control_plane.is_none() && self.network.has_vip() {
            return Err("virtual (shared) IP is not allowed on non-controlplane nodes".into());
        }
        let versions = self
            .control_plane
            .iter()
            .map(|control_plane| &control_plane.version)
            .chain([&self.kubelet.version]);
        let is_supported = |version: &str| {
            minor(version)
                .is_some_and(|own| KUBERNETES_OFFSETS.contains(&own.saturating_sub(release)))
        };
        match versions.into_iter().find(|version| !is_supported(version)) {
            Some(version) => Err(format!(
                "version of Kubernetes {version} is not supported with Talos 1.{release}"
            )),
            None => Ok(()),
        }
    }
}

fn user_volume(document: &Value) -> (String, volumes::Wanted) {
    let filesystem = document["filesystem"]["type"].as_str().unwrap_or("xfs");
    let wanted = volumes::Wanted {
        selector: (document["provisioning"]["diskSelector"]["match"].text()).to_owned(),
        filesystem: filesystem.to_owned(),
    };
    (document["name"].text().to_owned(), wanted)
}

/// Returns the main document.
fn check_documents(documents: &[Value], release: u32) -> Result<&Value, String> {
    for kind in documents
        .iter()
        .filter_map(|document| document["kind"].as_str())
    {
        if NEWER_KINDS
            .iter()
            .any(|(since, kinds)| *since > release && kinds.contains(&kind))
        {
            return Err(format!("{kind:?} \"v1alpha1\": not registered"));
        }
    }
    let main = documents
        .iter()
        .find(|document| document["version"] == "v1alpha1")
        .ok_or("the v1alpha1 document is missing")?;
    match main
        .entries()
        .find(|(key, _)| !TOP_LEVEL_KEYS.contains(&key.as_str()))
    {
        Some((key, _)) => Err(format!("unknown keys found during decoding:\n{key}:")),
        None => Ok(main),
    }
}

fn boot_settings(machine: &Value) -> String {
    let features = machine["features"]
        .entries()
        .filter(|(key, _)| !LIVE_FEATURES.contains(&key.as_str()));
    let others = machine
        .entries()
        .filter(|(key, _)| *key != "features" && !LIVE_SETTINGS.contains(&key.as_str()));
    sha256(format!(
        "{:?}",
        others.chain(features).collect::<BTreeMap<_, _>>()
    ))
}

fn authority(pair: &Value, needs_key: bool) -> Result<Authority, String> {
    let part = |name| decode_base64_text(pair[name].text()).ok_or("illegal base64 data");
    let (certificate, key) = (part("crt")?, part("key")?);
    match needs_key {
        true => Authority::load(&certificate, &key),
        false if !key.is_empty() => {
            Err("issuing CA key is not allowed on non-controlplane nodes".into())
        }
        false if tls::public_key_info(&certificate).is_none() => {
            Err("the certificate does not parse".into())
        }
        false => Ok(Authority { certificate, key }),
    }
}

fn kubelet(main: &Value, is_control_plane: bool) -> Result<Kubelet, String> {
    let (settings, cluster) = (&main["machine"]["kubelet"], &main["cluster"]);
    let taints = settings["extraConfig"]["registerWithTaints"]
        .items()
        .iter()
        .map(Taint::deserialize);
    let mut kubelet = Kubelet {
        version: image_tag(settings["image"].text()).to_owned(),
        external_cloud: cluster["externalCloudProvider"]["enabled"] == true,
        taints: taints
            .collect::<Result<_, _>>()
            .map_err(|error| format!("registerWithTaints: {error}"))?,
        ..Kubelet::default()
    };
    for (name, value) in settings["extraArgs"].entries() {
        kubelet.flag(name, &value.strings().join(","))?;
    }
    if is_control_plane && cluster["allowSchedulingOnControlPlanes"] != true {
        kubelet.taints.push(Taint::no_schedule(CONTROL_PLANE_ROLE));
    }
    Ok(kubelet)
}

/// A worker labels its Node with the kubelet's credentials, which cannot set every label.
fn labels(machine: &Value, is_control_plane: bool) -> BTreeMap<String, String> {
    let allowed = machine["nodeLabels"]
        .entries()
        .filter(|(key, _)| is_control_plane || Kubelet::may_set_label(key));
    let role = is_control_plane.then(|| (CONTROL_PLANE_ROLE.to_owned(), String::new()));
    allowed
        .map(|(key, value)| (key.clone(), value.strings().concat()))
        .chain(role)
        .collect()
}

fn accepted(section: &Value) -> String {
    let authorities = section["acceptedCAs"].items().iter();
    authorities
        .filter_map(|it| decode_base64_text(it["crt"].text()))
        .collect()
}

/// The key that the first Secrets were stored with, which has the name `key2` in either form.
fn first_secretbox_key<'a>(cluster: &'a Value, documents: &'a [Value]) -> Result<&'a str, String> {
    let field = &cluster["secretboxEncryptionSecret"];
    let Some(document) = documents
        .iter()
        .find(|it| it["kind"] == "KubeEtcdEncryptionConfig")
    else {
        return Ok(field.text());
    };
    if !field.is_null() {
        return Err("etcd encryption config is already set in v1alpha1 config".into());
    }
    let keys = document["config"]["resources"][0]["providers"][0]["secretbox"]["keys"].items();
    Ok(keys
        .iter()
        .find(|it| it["name"] == "key2")
        .map_or("", |it| it["secret"].text()))
}

fn control_plane(
    cluster: &Value,
    documents: &[Value],
    endpoint_host: String,
) -> Result<ControlPlane, String> {
    let etcd = authority(&cluster["etcd"]["ca"], true)
        .map_err(|error| format!("cluster.etcd.ca: {error}"))?;
    let domain = cluster["network"]["dnsDomain"]
        .as_str()
        .unwrap_or("cluster.local");
    let mut names = kube::service_names(
        domain,
        &cluster["network"]["serviceSubnets"].strings().join(","),
    );
    names.extend(cluster["apiServer"]["certSANs"].strings());
    names.extend([
        endpoint_host,
        "localhost".to_owned(),
        "127.0.0.1".to_owned(),
    ]);
    let tokens = ["service-account-issuer", "api-audiences"].map(|name| {
        let own = cluster["apiServer"]["extraArgs"].get(name);
        (own.unwrap_or(&cluster["controlPlane"]["endpoint"])).to_string()
    });
    Ok(ControlPlane {
        tokens: tokens.join(" "),
        version: image_tag(cluster["apiServer"]["image"].text()).to_owned(),
        names,
        etcd_secrets: sha256(etcd.certificate + first_secretbox_key(cluster, documents)?),
        etcd_subnets: cluster["etcd"]["advertisedSubnets"].strings(),
        manifests: manifests::of(cluster)?,
        pods: manifests::static_pods(cluster),
    })
}

/// The addresses that pass a list of subnets, in which `!` excludes.
pub(super) fn filter_addresses(addresses: Vec<IpAddr>, subnets: &[String]) -> Vec<IpAddr> {
    let holds = |subnet: &str, address: &IpAddr| {
        subnet
            .parse::<IpNet>()
            .is_ok_and(|subnet| subnet.contains(address))
    };
    let passes = |address: &IpAddr| {
        let excluded = subnets
            .iter()
            .filter_map(|subnet| subnet.strip_prefix('!'))
            .any(|subnet| holds(subnet, address));
        !excluded && subnets.iter().any(|subnet| holds(subnet, address))
    };
    addresses.into_iter().filter(passes).collect()
}

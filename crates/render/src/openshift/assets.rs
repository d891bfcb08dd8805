//! What `openshift-install create ignition-configs` leaves behind.

use std::collections::BTreeMap;

use ipnet::IpNet;
use keelwright_model::{Attachments, Cluster, Installation, OpenShift, Problem};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ignition::Config;

pub(super) const ASSETS_KEY: &str = "distribution.openshift.assets";
const METADATA: &str = "metadata.json";
pub(super) const BOOTSTRAP: &str = "bootstrap.ign";
pub(super) const MASTER: &str = "master.ign";
pub(super) const WORKER: &str = "worker.ign";
pub(super) const KUBECONFIG: &str = "auth/kubeconfig";

const CLUSTER_CONFIG: &str = "/opt/openshift/manifests/cluster-config.yaml";
const INSTALLER_RECORD: &str = "/opt/openshift/openshift/openshift-install-manifests.yaml";
const CLOUD_CONFIG: &str = "/opt/openshift/manifests/cloud-provider-config.yaml";
const DNS_CONFIG: &str = "/opt/openshift/manifests/cluster-dns-02-config.yml";
/// Parts of the names of the manifests with which OpenShift makes its own control planes.
const OWN_MACHINES: [&str; 2] = ["_master-machines-", "_master-control-plane-machine-set"];
const LONGEST_INFRA_ID: usize = 27;
const LONGEST_DOMAIN: usize = 253;

pub(super) struct Assets {
    pub(super) infra_id: String,
    pub(super) domain: String,
    /// Absent if the bootstrap file does not embed it.
    pub(super) config: Option<InstallConfig>,
    pub(super) place: Place,
    version: Option<String>,
    pub(super) expiry: Option<i64>,
    /// Where the cluster's own controllers will look for its resources.
    pub(super) subscription: Option<String>,
    /// Whether the ingress operator is to write `*.apps`.
    pub(super) manages_dns: bool,
    pub(super) manages_control_planes: bool,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "infraID")]
    infra_id: String,
    #[serde(default)]
    azure: Place,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Place {
    pub(super) region: String,
    pub(super) resource_group_name: String,
}

#[derive(Deserialize)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

/// The parts of install-config.yaml that decide what Azure must hold.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct InstallConfig {
    networking: Networking,
    pub(super) publish: Option<String>,
    #[serde(rename = "controlPlane")]
    pub(super) control_plane: MachinePool,
    pub(super) platform: Platform,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Networking {
    machine_network: Vec<Range>,
    cluster_network: Vec<Range>,
    service_network: Vec<IpNet>,
}

#[derive(Deserialize)]
struct Range {
    cidr: IpNet,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    pub(super) azure: AzurePlatform,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AzurePlatform {
    pub(super) outbound_type: Option<String>,
    pub(super) virtual_network: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MachinePool {
    pub(super) replicas: Option<usize>,
}

fn unusable(cause: String) -> Problem {
    Problem::error(
        ASSETS_KEY,
        cause,
        "point this at a folder that `openshift-install create ignition-configs` filled",
    )
}

impl Assets {
    pub(super) fn read(
        cluster: &Cluster,
        attachments: &Attachments,
    ) -> Result<Option<Self>, Problem> {
        let Some(settings) = super::settings(cluster) else {
            return Ok(None);
        };
        let file = |name: &str| attachments.get(&settings.asset(name));
        let missing: Vec<&str> = OpenShift::ASSETS
            .iter()
            .copied()
            .filter(|name| file(name).is_none())
            .collect();
        if missing.len() == OpenShift::ASSETS.len() {
            return Ok(None);
        } else if !missing.is_empty() {
            return Err(unusable(format!("the folder lacks {}", missing.join(", "))));
        }
        let metadata: Metadata = json(METADATA, file(METADATA))?;
        let [bootstrap, master, worker] =
            [BOOTSTRAP, MASTER, WORKER].map(|name| json::<Config>(name, file(name)));
        let (bootstrap, master, worker) = (bootstrap?, master?, worker?);
        let domain = master
            .cluster_domain()
            .filter(|domain| is_dns_name(domain, LONGEST_DOMAIN));
        let domain = domain
            .ok_or_else(|| unusable(format!("{MASTER} does not point at a cluster's `api-int`")))?;
        if worker.cluster_domain() != Some(domain) {
            return Err(unusable(format!(
                "{MASTER} and {WORKER} belong to different clusters"
            )));
        }
        if !is_dns_name(&metadata.infra_id, LONGEST_INFRA_ID) || metadata.infra_id.contains('.') {
            return Err(unusable(format!(
                "the infraID in {METADATA} is not one that the installer makes"
            )));
        }
        let config = embedded(&bootstrap, CLUSTER_CONFIG, "install-config")
            .map(|text| serde_saphyr::from_str(&text));
        let cloud = embedded(&bootstrap, CLOUD_CONFIG, "config");
        let cloud: Value = cloud
            .and_then(|it| serde_json::from_str(&it).ok())
            .unwrap_or_default();
        let dns = bootstrap.file(DNS_CONFIG);
        let dns: Value = dns
            .and_then(|it| serde_saphyr::from_slice(&it).ok())
            .unwrap_or_default();
        Ok(Some(Self {
            infra_id: metadata.infra_id,
            domain: domain.to_owned(),
            config: config.transpose().map_err(|_| {
                unusable(format!("the install-config in {BOOTSTRAP} cannot be read"))
            })?,
            place: metadata.azure,
            version: embedded(&bootstrap, INSTALLER_RECORD, "version"),
            expiry: bootstrap.earliest_expiry(),
            subscription: cloud["subscriptionId"].as_str().map(str::to_owned),
            manages_dns: ["privateZone", "publicZone"]
                .iter()
                .any(|it| !dns["spec"][it].is_null()),
            manages_control_planes: bootstrap
                .paths()
                .any(|path| OWN_MACHINES.iter().any(|it| path.contains(it))),
        }))
    }

    pub(super) fn installation(&self) -> Installation {
        let mut installation = Installation::default();
        installation.infra_id.clone_from(&self.infra_id);
        installation.domain.clone_from(&self.domain);
        installation.version.clone_from(&self.version);
        if let Some(InstallConfig { networking, .. }) = &self.config {
            installation.cidr = networking
                .machine_network
                .iter()
                .map(|range| range.cidr)
                .collect();
            installation.pods = networking
                .cluster_network
                .iter()
                .map(|range| range.cidr)
                .collect();
            installation
                .services
                .clone_from(&networking.service_network);
        }
        installation
    }
}

/// The parser's own message may quote the file, so only the place is passed on.
fn json<T: DeserializeOwned>(name: &str, bytes: Option<&[u8]>) -> Result<T, Problem> {
    serde_json::from_slice(bytes.unwrap_or_default()).map_err(|error| {
        unusable(format!(
            "{name} is not as the installer writes it, at line {}, column {}",
            error.line(),
            error.column()
        ))
    })
}

/// A value of a ConfigMap that the bootstrap file embeds.
fn embedded(bootstrap: &Config, path: &str, key: &str) -> Option<String> {
    serde_saphyr::from_slice::<ConfigMap>(&bootstrap.file(path)?)
        .ok()?
        .data
        .remove(key)
}

fn is_dns_name(name: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= longest && name.split('.').all(is_label)
}

//! Ignition configurations, and what the installer's bootstrap one says about its cluster.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machines::text::{JsonExt, decode_base64_text, yaml};
use crate::machines::tls::Authority;

pub(super) const CLUSTER_CONFIG: &str = "/opt/openshift/manifests/cluster-config.yaml";
pub(super) const SERVING_SIGNER: &str = "/opt/openshift/tls/kube-apiserver-lb-signer";
pub(super) const CLIENT_AUTHORITIES: &str = "/opt/openshift/tls/admin-kubeconfig-ca-bundle.crt";
pub(super) const ROOT_AUTHORITY: &str = "/opt/openshift/tls/root-ca.crt";
/// In the range that is set aside for benchmarks. No load balancer stands behind it.
const PUBLIC_ROUTER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 255, 80));

pub(super) struct Ignition(Value);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Installation {
    pub(super) domain: String,
    pub(super) masters: usize,
    /// Signs the API's certificate.
    pub(super) authority: Authority,
    pub(super) client_authorities: String,
    /// Signs the machine config server's certificate.
    pub(super) root: String,
    pub(super) router: IpAddr,
}

fn data_of(resource: &Value) -> Option<String> {
    decode_base64_text(resource["source"].text().split_once(";base64,")?.1)
}

impl Ignition {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let config: Value = serde_json::from_str(text).ok()?;
        config["ignition"]["version"]
            .text()
            .starts_with("3.")
            .then_some(Self(config))
    }

    pub(super) fn merged_source(&self) -> Option<&str> {
        self.0["ignition"]["config"]["merge"][0]["source"].as_str()
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.0["ignition"]["config"]["replace"]["source"].is_string()
    }

    pub(super) fn trusts(&self, certificate: &str) -> bool {
        let trusted = self.0["ignition"]["security"]["tls"]["certificateAuthorities"].items();
        trusted
            .iter()
            .filter_map(data_of)
            .any(|bundle| bundle.contains(certificate.trim()))
    }

    fn file(&self, path: &str) -> Option<String> {
        data_of(
            &self.0["storage"]["files"]
                .items()
                .iter()
                .find(|file| file["path"] == path)?["contents"],
        )
    }

    pub(super) fn installation(&self) -> Option<Installation> {
        let config_map: Value = yaml(&self.file(CLUSTER_CONFIG)?).ok()?;
        let config: Value = yaml(config_map["data"]["install-config"].text()).ok()?;
        let signer = |extension| self.file(&format!("{SERVING_SIGNER}.{extension}"));
        let network = config["networking"]["machineNetwork"][0]["cidr"]
            .text()
            .parse::<IpNet>()
            .ok();
        let private_router = network
            .filter(|_| config["publish"] == "Internal")
            .and_then(|network| network.hosts().next_back());
        Some(Installation {
            domain: format!(
                "{}.{}",
                config["metadata"]["name"].text(),
                config["baseDomain"].text()
            ),
            masters: usize::try_from(config["controlPlane"]["replicas"].as_u64().unwrap_or(3))
                .ok()?,
            authority: Authority::load(&signer("crt")?, &signer("key")?).ok()?,
            client_authorities: self.file(CLIENT_AUTHORITIES)?,
            root: self.file(ROOT_AUTHORITY)?,
            router: private_router.unwrap_or(PUBLIC_ROUTER),
        })
    }
}

//! What Helm needs to get at a chart: a login, a proxy and trusted authorities.

use keelwright_model::{BasicAuth, Chart};
use serde_json::{Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use crate::{Inputs, Result, outbound};

/// The ConfigMap of [`authorities_object`].
pub(super) const AUTHORITIES: &str = "keelwright-authorities";
const AUTHORITIES_KEY: &str = "ca.crt";

/// The ConfigMap from which Helm and the cloud's drivers learn of `trustedAuthorities`. k3s's Helm
/// trusts nothing else then, so there it must hold a node's whole bundle, and no add-on brings it.
pub fn authorities_object(pem: &str) -> Value {
    let mut map = objects::head("v1", "ConfigMap", SYSTEM_NAMESPACE, AUTHORITIES);
    map["data"] = json!({AUTHORITIES_KEY: pem});
    map
}

/// A pod's volume and its mount, if there are such authorities. Go trusts every file in that folder.
pub(super) fn authorities_mount(inputs: Inputs<'_>) -> Option<(Value, Value)> {
    let volume = json!({"name": "authorities", "configMap": {"name": AUTHORITIES}});
    let mount = json!({"name": "authorities", "mountPath": "/etc/ssl/certs/keelwright.pem", "subPath": AUTHORITIES_KEY, "readOnly": true});
    (!inputs.cluster.spec().trusted_authorities.is_empty()).then_some((volume, mount))
}

/// Adds them to the values of a chart that takes `extraVolumes` and `extraVolumeMounts`.
pub(super) fn trusting(inputs: Inputs<'_>, mut values: Value) -> Result<Value> {
    if let Some((volume, mount)) = authorities_mount(inputs) {
        let authorities = outbound::authorities(inputs.cluster, inputs.attachments)?;
        values["podAnnotations"]["keelwright/authorities"] =
            crate::digest::of(&authorities)?.into();
        (values["extraVolumes"], values["extraVolumeMounts"]) = (json!([volume]), json!([mount]));
    }
    Ok(values)
}

impl Release {
    /// The host of a chart that lies in a registry.
    pub(super) fn registry(&self) -> Option<&str> {
        self.chart.strip_prefix("oci://")?.split('/').next()
    }

    /// The login that the user's chart has, or else the one for the release's registry.
    pub(super) fn find_login(
        &self,
        inputs: Inputs<'_>,
        chart: Option<&Chart>,
    ) -> Result<Option<BasicAuth>> {
        let of_registry = self
            .registry()
            .and_then(|host| inputs.cluster.spec().registry_auth.get(host));
        let auth = chart.and_then(|it| it.auth.as_ref()).or(of_registry);
        auth.map(|it| outbound::filled(inputs, it)).transpose()
    }
}

/// The names of the two Secrets that may hold a release's login. A Secret's type cannot change.
pub(super) fn login_names(release: &str) -> [String; 2] {
    ["login", "registry"].map(|form| format!("keelwright-{form}-{release}"))
}

/// A login as a name and a password or, for a `registry`, as Docker's `config.json`.
pub(super) fn login_secret(release: &str, login: &BasicAuth, registry: Option<&str>) -> Value {
    let [basic, docker] = login_names(release);
    let (mut secret, kind) = match registry {
        Some(host) => {
            let config = outbound::docker_config([(host, login.clone())]);
            let entries = [(".dockerconfigjson", config.as_str())];
            (
                objects::secret(SYSTEM_NAMESPACE, &docker, &entries),
                "dockerconfigjson",
            )
        }
        None => {
            let entries = [
                ("username", &*login.username),
                ("password", &*login.password),
            ];
            (
                objects::secret(SYSTEM_NAMESPACE, &basic, &entries),
                "basic-auth",
            )
        }
    };
    secret["type"] = json!(format!("kubernetes.io/{kind}"));
    secret
}

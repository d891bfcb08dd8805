//! The Proxmox cloud controller and CSI driver.

use keelwright_model::{Cluster, Problem, Provider, Proxmox};
use serde_json::{Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::{CloudCredentials, Drivers, Pin, credential, placement};
use crate::{Error, Inputs, Result, yaml};

const REGISTRY: &str = "oci://ghcr.io/sergelogvinov/charts";
const TOKEN_VARIABLE: &str = "PROXMOX_VE_API_TOKEN";
const AUTHORITY_KEY: &str = "ca.crt";

pub(super) const DRIVERS: Drivers = Drivers {
    controller: Pin::PROXMOX_CONTROLLER,
    storage: Pin::PROXMOX_STORAGE,
    secret: "proxmox",
    release,
};

pub(super) fn check(cluster: &Cluster, proxmox: &Proxmox) -> Vec<Problem> {
    let mut problems = Vec::new();
    if cluster.storage() && !cluster.cloud_controller() {
        problems.push(Problem::error(
            "addons.storage",
            "the Proxmox CSI driver needs the topology labels that the cloud controller puts on nodes",
            "set `addons.cloudController: true`",
        ));
    }
    if cluster.cloud_controller() && proxmox.tls.fingerprint.is_some() {
        problems.push(Problem::error(
            "provider.proxmox.tls.fingerprint",
            "the Proxmox cloud controller cannot check a certificate by its fingerprint",
            "use `caFile` with a copy of /etc/pve/pve-root-ca.pem",
        ));
    }
    problems
}

fn release(inputs: Inputs<'_>, credentials: &CloudCredentials, pin: Pin) -> Result<Release> {
    let missing = |needs| Error::MissingCredential {
        addon: pin.name,
        needs,
    };
    let Provider::Proxmox(proxmox) = inputs.cluster.provider() else {
        return Err(missing("a Proxmox endpoint"));
    };
    let token = credential(credentials, pin, TOKEN_VARIABLE)?.split_once('=');
    let (token_id, token_secret) =
        token.ok_or_else(|| missing("a token of the form USER@REALM!NAME=SECRET"))?;
    let origin = proxmox
        .endpoint
        .trim_end_matches('/')
        .trim_end_matches("/api2/json");
    let config = yaml::document(&json!({"clusters": [{
        "url": format!("{origin}/api2/json"),
        "insecure": false,
        "token_id": token_id,
        "token_secret": token_secret,
        "region": inputs.cluster.name(),
    }]}))?;
    let authority = proxmox.tls.ca_file.as_ref().map(|path| {
        inputs
            .attachments
            .get(path)
            .map(|bytes| keelwright_model::Source::plain(bytes).0.text().to_owned())
            .ok_or_else(|| missing("the file that `caFile` names"))
    });
    let authority = authority.transpose()?;
    let mut entries = vec![("config.yaml", config.as_str())];
    entries.extend(authority.as_deref().map(|pem| (AUTHORITY_KEY, pem)));
    let secret = objects::secret(SYSTEM_NAMESPACE, DRIVERS.secret, &entries);

    let mut values = json!({
        "existingConfigSecret": DRIVERS.secret,
        "existingConfigSecretKey": "config.yaml",
        "podAnnotations": objects::restart_with(&secret)?,
    });
    if authority.is_some() {
        json_patch::merge(&mut values, &trust_authority());
    }
    let is_controller = pin == DRIVERS.controller;
    if is_controller {
        // The cluster's DNS has no node to run on until this controller has reached the endpoint.
        values["dnsPolicy"] = json!("Default");
        values["tolerations"] = placement::tolerate_uninitialized(inputs.cluster);
    } else {
        values["node"] = json!({"tolerations": placement::tolerate_everything()});
        placement::avoid_existing_machines(inputs.cluster, &mut values, "");
        if let Some(tolerations) = placement::control_plane_fallback(inputs.cluster) {
            values["tolerations"] = tolerations;
        }
        values["storageClass"] = json!([{
            "name": "proxmox",
            "storage": proxmox.storage(),
            "fstype": "ext4",
            "reclaimPolicy": "Delete",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        }]);
    }
    Ok(Release {
        prerequisites: vec![secret],
        bootstrap: is_controller,
        ..Release::built_in(pin, inputs.lock, REGISTRY, values)
    })
}

/// Go programs trust every file in `/etc/ssl/certs`.
fn trust_authority() -> Value {
    json!({
        "extraVolumes": [{"name": "proxmox-ca", "secret": {"secretName": DRIVERS.secret}}],
        "extraVolumeMounts": [{
            "name": "proxmox-ca",
            "mountPath": "/etc/ssl/certs/proxmox.pem",
            "subPath": AUTHORITY_KEY,
            "readOnly": true,
        }],
    })
}

//! Hetzner's cloud controller and CSI driver.

use serde_json::{Map, Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::source;
use super::{CloudCredentials, Drivers, Pin, credential, placement};
use crate::inputs::comma_separated;
use crate::outbound;
use crate::{Inputs, Result};

const REPOSITORY: &str = "https://charts.hetzner.cloud";
/// By this label `destroy` tells the cluster's persistent volumes from those of its neighbours.
const VOLUME_LABEL: &str = "keelwright-csi";

pub(super) const DRIVERS: Drivers = Drivers {
    controller: Pin::HETZNER_CONTROLLER,
    storage: Pin::HETZNER_STORAGE,
    secret: "hcloud",
    release,
};

fn release(inputs: Inputs<'_>, credentials: &CloudCredentials, pin: Pin) -> Result<Release> {
    let token = credential(credentials, pin, "HCLOUD_TOKEN")?;
    // The controller takes the network's name as well as its id, and the name is known beforehand.
    let secret = objects::secret(
        SYSTEM_NAMESPACE,
        DRIVERS.secret,
        &[("token", token), ("network", inputs.cluster.name())],
    );
    let annotations = objects::restart_with(&secret)?;
    let is_controller = pin == DRIVERS.controller;
    let values = if is_controller {
        trusting(inputs, controller_values(inputs, &annotations))?
    } else {
        let mut controller = json!({
            "podAnnotations": annotations,
            "volumeExtraLabels": {VOLUME_LABEL: inputs.lock.id.to_string()},
        });
        if let Some(tolerations) = placement::last_resort(inputs.cluster) {
            controller["tolerations"] = tolerations;
        }
        if inputs.cluster.spec().proxy.is_some() {
            controller["extraEnvVars"] = outbound::proxy_env(inputs).into();
        }
        json!({"controller": trusting(inputs, controller)?})
    };
    Ok(Release {
        prerequisites: vec![secret],
        bootstrap: is_controller,
        ..Release::built_in(pin, inputs.lock, REPOSITORY, values)
    })
}

/// Both charts mount further files in the same way.
fn trusting(inputs: Inputs<'_>, mut values: Value) -> Result<Value> {
    if let Some((volume, mount)) = source::authorities_mount(inputs) {
        let authorities = outbound::authorities(inputs.cluster, inputs.attachments)?;
        values["podAnnotations"]["keelwright/authorities"] =
            crate::digest::of(&authorities)?.into();
        (values["extraVolumes"], values["extraVolumeMounts"]) = (json!([volume]), json!([mount]));
    }
    Ok(values)
}

fn controller_values(inputs: Inputs<'_>, annotations: &Value) -> Value {
    let plan = &inputs.lock.addresses;
    let subnet = plan
        .cloud_controller_subnet()
        .map(|subnet| subnet.to_string());
    let variables = [
        // Pod traffic runs in an overlay, so the network needs no route per node.
        ("HCLOUD_NETWORK_ROUTES_ENABLED", Some("false")),
        (
            "HCLOUD_LOAD_BALANCERS_LOCATION",
            Some(inputs.cluster.provider().location()),
        ),
        ("HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP", Some("true")),
        (
            "HCLOUD_LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS",
            Some("true"),
        ),
        // Elsewhere its load balancers could take an address that is planned for a node.
        (
            "HCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE",
            subnet.as_deref(),
        ),
    ];
    let proxy = outbound::proxy_variables(inputs.cluster, inputs.lock);
    let proxy = proxy
        .iter()
        .map(|(name, value)| (*name, Some(value.as_str())));
    let env: Map<String, Value> = variables
        .into_iter()
        .chain(proxy)
        .filter_map(|(name, value)| Some((name.to_owned(), json!({"value": value?}))))
        .collect();
    json!({
        "networking": {"enabled": true, "clusterCIDR": comma_separated(plan.pods())},
        "env": env,
        "podAnnotations": annotations,
        "additionalTolerations": placement::tolerate_start_up(inputs.cluster),
        "strategy": objects::stop_before_starting(),
    })
}

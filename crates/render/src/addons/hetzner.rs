//! Hetzner's cloud controller and CSI driver.

use serde_json::{Map, Value, json};

use super::autoscaler::{Driver, FOLDER, SECRET};
use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::source;
use super::{CloudCredentials, Drivers, Pin, credential, placement};
use crate::inputs::comma_separated;
use crate::outbound;
use crate::{Inputs, Result};
use keelwright_model::releases::{HETZNER_IMAGE, HETZNER_IMAGE_KEY};
use keelwright_model::{Distribution, Node, Problem};
use keelwright_netplan::NodeGroups;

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
        &[
            ("token", token),
            ("network", inputs.lock.network_name(inputs.cluster.name())),
        ],
    );
    let annotations = objects::restart_with(&secret)?;
    let is_controller = pin == DRIVERS.controller;
    let values = if is_controller {
        source::trusting(inputs, controller_values(inputs, &annotations))?
    } else {
        let mut controller = json!({
            "podAnnotations": annotations,
            "volumeExtraLabels": {VOLUME_LABEL: inputs.lock.id.to_string()},
        });
        if let Some(tolerations) = placement::control_plane_fallback(inputs.cluster) {
            controller["tolerations"] = tolerations;
        }
        if inputs.cluster.spec().proxy.is_some() {
            controller["extraEnvVars"] = outbound::proxy_env(inputs).into();
        }
        let mut values = json!({"controller": source::trusting(inputs, controller)?});
        placement::avoid_existing_machines(inputs.cluster, &mut values, "/controller");
        if inputs.cluster.autoscales() {
            // It asks the metadata service, which an autoscaled node keeps from the pods' network.
            values["node"]["hostNetwork"] = json!(true);
            // Its `emptyDir` would keep an idle node from being removed.
            values["controller"]["podAnnotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] =
                json!("true");
        }
        values
    };
    Ok(Release {
        prerequisites: vec![secret],
        bootstrap: is_controller,
        ..Release::built_in(pin, inputs.lock, REPOSITORY, values)
    })
}

/// Hetzner's limit. The autoscaler sends user data as it is.
const LARGEST_USER_DATA: usize = 32 << 10;

pub(super) fn autoscaler(inputs: Inputs<'_>, credentials: &CloudCredentials) -> Result<Driver> {
    let cluster = inputs.cluster;
    let names = NodeGroups::of(cluster, inputs.lock);
    let groups = cluster
        .templates()
        .map(|it| Ok((names.name(&it.pool), node_config(inputs, it)?)));
    let config = json!({"nodeConfigs": groups.collect::<Result<Map<_, _>>>()?});
    let is_public = cluster.templates().any(|it| it.public_ip);
    let token = credential(credentials, Pin::AUTOSCALER, "HCLOUD_TOKEN")?;
    let mut env = json!({
        "HCLOUD_CLUSTER_CONFIG_FILE": format!("{FOLDER}/config.json"),
        "HCLOUD_NETWORK": inputs.lock.network_name(cluster.name()),
        // Without a key, Hetzner mails a root password for each server.
        "HCLOUD_SSH_KEY": inputs.lock.unclaimed_name(cluster.name()),
        "HCLOUD_PUBLIC_IPV4": is_public.to_string(), "HCLOUD_PUBLIC_IPV6": is_public.to_string(),
    });
    if is_public {
        env["HCLOUD_FIREWALL"] = json!(format!("{}--autoscaled", cluster.name()));
    }
    let mut values = json!({"cloudProvider": "hetzner", "extraEnv": env, "extraEnvSecrets": {"HCLOUD_TOKEN": {"name": SECRET, "key": "token"}}});
    // It looks the key up only as it starts, and a rotation makes a new one.
    values["podAnnotations"]["keelwright/ssh-key"] =
        crate::digest::of(&inputs.secrets.ssh_client_key()?.public)?.into();
    Ok(Driver {
        values,
        secret: vec![
            ("token", token.to_owned()),
            ("config.json", config.to_string()),
        ],
    })
}

fn node_config(inputs: Inputs<'_>, template: &Node) -> Result<Value> {
    let user_data = crate::autoscale::user_data(inputs, template)?;
    if user_data.len() > LARGEST_USER_DATA {
        let cause = format!(
            "the user data of this pool's nodes has {} bytes, and Hetzner takes {LARGEST_USER_DATA}",
            user_data.len()
        );
        return Err(Problem::error(
            &template.path,
            cause,
            "shorten `os.files`, `trustedAuthorities` or its patches",
        )
        .into());
    }
    let image = match (&template.machine.image, inputs.cluster.distribution()) {
        (Some(image), _) => image.clone(),
        // A selector, which finds the snapshot whatever its id.
        (None, Distribution::Talos(talos)) => format!(
            "keelwright/image={}",
            crate::talos::Image::of(talos, template).disk_id
        ),
        (None, _) => inputs
            .lock
            .resolved
            .get(HETZNER_IMAGE_KEY)
            .map_or(HETZNER_IMAGE, String::as_str)
            .to_owned(),
    };
    let taints = template
        .taints
        .iter()
        .map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect}));
    // What a node has beside its own labels, and the autoscaler does not know by itself.
    let mut labels =
        json!({"kubernetes.io/os": "linux", "csi.hetzner.cloud/location": template.location});
    json_patch::merge(&mut labels, &json!(template.labels));
    Ok(json!({
        "cloudInit": user_data,
        "imagesForArch": {template.machine.architecture().as_str(): image},
        "subnetIPRange": inputs.lock.addresses.autoscaled_subnet(&template.pool).first(),
        "labels": labels,
        "taints": Vec::from_iter(taints),
    }))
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

//! Azure's cloud controller and disk driver. They sign in with the machines' managed identity.

use keelwright_model::AzureNames;
use keelwright_model::releases::addons::azure_controller_tag;
use serde_json::{Value, json};

use super::autoscaler::{Driver, FOLDER, SECRET};
use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::{CloudCredentials, Drivers, Pin, kubernetes_minor, pins, placement};
use crate::inputs::comma_separated;
use crate::settings::CONTROL_PLANE_ROLE;
use crate::{Inputs, Result, autoscale, azure};

const CONTROLLER_REPOSITORY: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/cloud-provider-azure/master/helm/repo";
const STORAGE_REPOSITORY: &str = "https://kubernetes-sigs.github.io/azuredisk-csi-driver";

pub(super) const DRIVERS: Drivers = Drivers {
    controller: Pin::AZURE_CONTROLLER,
    storage: Pin::AZURE_STORAGE,
    secret: "azure-cloud-provider",
    release,
};

fn release(inputs: Inputs<'_>, _: &CloudCredentials, pin: Pin) -> Result<Release> {
    let config = azure::cloud_config(
        inputs.cluster,
        inputs.lock,
        inputs.cluster.provider().location(),
    )?;
    let secret = objects::secret(
        SYSTEM_NAMESPACE,
        DRIVERS.secret,
        &[("cloud-config", &config)],
    );
    Ok(if pin == DRIVERS.controller {
        let values = controller_values(inputs);
        Release {
            prerequisites: vec![secret],
            kubernetes_minor: kubernetes_minor(inputs),
            bootstrap: true,
            ..Release::built_in(pin, inputs.lock, CONTROLLER_REPOSITORY, values)
        }
    } else {
        let annotations = objects::restart_with(&secret)?;
        let mut values = json!({
            "controller": {
                "replicas": 1,
                // Only control planes carry the identity.
                "nodeSelector": on_control_planes(inputs),
                "tolerations": placement::tolerate_start_up(inputs.cluster),
                "podAnnotations": annotations,
            },
            "linux": {"podAnnotations": annotations},
            "windows": {"enabled": false},
        });
        let proxy = crate::outbound::proxy_variables(inputs.cluster, inputs.lock);
        if let (Some(url), Some(direct)) = (proxy.get("HTTPS_PROXY"), proxy.get("NO_PROXY")) {
            values["driver"] = json!({"httpProxy": url, "httpsProxy": url, "noProxy": direct});
        }
        // The chart has no value for this, and wants the host's network for a managed identity.
        let strategy = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "csi-azuredisk-controller", "namespace": SYSTEM_NAMESPACE},
            "spec": {"strategy": objects::stop_before_starting()},
        });
        Release {
            prerequisites: vec![secret, storage_class(inputs)],
            patches: vec![strategy],
            ..Release::built_in(pin, inputs.lock, STORAGE_REPOSITORY, values)
        }
    })
}

pub(super) fn autoscaler(inputs: Inputs<'_>) -> Result<Driver> {
    let (cluster, lock) = (inputs.cluster, inputs.lock);
    let names = cluster.azure_names();
    let digests = cluster.templates().map(|it| autoscale::digest(inputs, it));
    let secret = vec![
        (
            "azure.json",
            azure::cloud_config(cluster, lock, cluster.provider().location())?,
        ),
        // The chart's Deployment does not start without these four.
        (
            "SubscriptionID",
            names
                .map(|it| it.settings().subscription.clone())
                .unwrap_or_default(),
        ),
        (
            "ResourceGroup",
            names.map(|it| it.group()).unwrap_or_default(),
        ),
        ("VMType", "vmss".to_owned()),
        (
            "UserAssignedIdentityID",
            lock.observed
                .cloud
                .get(azure::IDENTITY)
                .cloned()
                .unwrap_or_default(),
        ),
        // Restarts it with a new model: each of its requests repeats the size that it remembers.
        ("templates", digests.collect::<Result<Vec<_>>>()?.join(" ")),
    ];
    let values = json!({
        "cloudProvider": "azure",
        "azureUseManagedIdentityExtension": true,
        // Otherwise the chart makes a Secret of the same name.
        "secretKeyRefNameOverride": SECRET,
        "extraArgs": {"cloud-config": format!("{FOLDER}/azure.json")},
    });
    Ok(Driver { values, secret })
}

/// The chart knows the images for each Kubernetes up to its own minor version, and none for a later one.
fn missing_image_tag(inputs: Inputs<'_>) -> Option<&'static str> {
    let chart = pins::version(DRIVERS.controller, inputs.lock);
    let known: u32 = chart.split('.').nth(1)?.parse().ok()?;
    kubernetes_minor(inputs)
        .filter(|minor| *minor > known)
        .map(azure_controller_tag)
}

fn on_control_planes(inputs: Inputs<'_>) -> Value {
    json!({CONTROL_PLANE_ROLE: inputs.cluster.conventions().control_plane_label})
}

fn controller_values(inputs: Inputs<'_>) -> Value {
    let mut values = json!({
        "infra": {"clusterName": inputs.cluster.name()},
        "cloudControllerManager": {
            // Only these three together make it read the Secret instead of a file on the host.
            "cloudConfig": "",
            "cloudConfigSecretName": DRIVERS.secret,
            "enableDynamicReloading": "true",
            // Pod traffic runs in an overlay, over ranges that Kubernetes hands out itself.
            "allocateNodeCidrs": "false",
            "configureCloudRoutes": "false",
            "clusterCIDR": comma_separated(inputs.lock.addresses.pods()),
            "nodeSelector": on_control_planes(inputs),
            "tolerations": placement::tolerate_start_up(inputs.cluster),
            "updateStrategy": objects::stop_before_starting(),
        },
    });
    if let Some(tag) = missing_image_tag(inputs) {
        values["cloudControllerManager"]["imageTag"] = json!(tag);
        values["cloudNodeManager"] = json!({"imageTag": tag});
    }
    values
}

/// The chart makes none.
fn storage_class(inputs: Inputs<'_>) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "managed-csi",
            "labels": objects::labels(),
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "disk.csi.azure.com",
        "parameters": {"skuName": "StandardSSD_LRS", "tags": format!("{}={}", AzureNames::MADE_FOR, inputs.lock.id)},
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    })
}

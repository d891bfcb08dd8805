//! Azure's cloud controller and disk driver. They sign in with the machines' managed identity.

use keelwright_model::AzureNames;
use keelwright_model::releases::addons::azure_controller_tag;
use serde_json::{Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::{CloudCredentials, Drivers, Pin, kubernetes_minor, pins, placement};
use crate::inputs::comma_separated;
use crate::settings::CONTROL_PLANE_ROLE;
use crate::{Inputs, Result, azure};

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

pub(super) fn autoscaler(inputs: Inputs<'_>) -> Result<super::autoscaler::Driver> {
    let config = azure::cloud_config(
        inputs.cluster,
        inputs.lock,
        inputs.cluster.provider().location(),
    )?;
    let file = format!("{}/azure.json", super::autoscaler::FOLDER);
    let values = json!({"cloudProvider": "azure", "azureUseManagedIdentityExtension": true, "extraArgs": {"cloud-config": file}});
    Ok(super::autoscaler::Driver {
        values,
        secret: vec![("azure.json", config)],
    })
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

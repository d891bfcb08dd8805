//! Azure's cloud controller and disk driver. They sign in with the machines' managed identity.

use keelwright_model::DistributionKind;
use serde_json::{Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::{CloudCredentials, Drivers, Pin};
use crate::inputs::comma_separated;
use crate::settings::CONTROL_PLANE_ROLE;
use crate::{Inputs, Result};

const CONTROLLER_REPOSITORY: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/cloud-provider-azure/master/helm/repo";
const STORAGE_REPOSITORY: &str = "https://kubernetes-sigs.github.io/azuredisk-csi-driver";

pub(super) const DRIVERS: Drivers = Drivers {
    controller: Pin::AZURE_CONTROLLER,
    storage: Pin::AZURE_STORAGE,
    secret: "azure-cloud-provider",
    release,
};

fn release(inputs: Inputs<'_>, credentials: &CloudCredentials, pin: Pin) -> Result<Release> {
    let config = super::credential(credentials, pin, "AZURE_CLOUD_CONFIG")?;
    let secret = objects::secret(
        SYSTEM_NAMESPACE,
        DRIVERS.secret,
        &[("cloud-config", config)],
    );
    Ok(if pin == DRIVERS.controller {
        let release = Release::built_in(
            pin,
            inputs.lock,
            CONTROLLER_REPOSITORY,
            controller_values(inputs),
        );
        Release {
            prerequisites: vec![secret],
            bootstrap: true,
            ..release
        }
    } else {
        let values = json!({"controller": {"replicas": 1}, "windows": {"enabled": false}});
        Release {
            prerequisites: vec![secret, storage_class()],
            ..Release::built_in(pin, inputs.lock, STORAGE_REPOSITORY, values)
        }
    })
}

fn controller_values(inputs: Inputs<'_>) -> Value {
    let is_k3s = inputs.cluster.distribution_kind() == DistributionKind::K3s;
    json!({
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
            "nodeSelector": {CONTROL_PLANE_ROLE: if is_k3s { "true" } else { "" }},
            "tolerations": objects::tolerate_start_up(),
        },
    })
}

/// The chart makes none.
fn storage_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "managed-csi",
            "labels": objects::labels(),
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "disk.csi.azure.com",
        "parameters": {"skuName": "StandardSSD_LRS"},
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    })
}

//! What the cluster made for itself: load balancers and addresses for Services, disks for claims.

use keelwright_model::AzureNames;
use serde_json::Value;

use super::mark::{owner_of, tag};
use crate::Blueprint;

/// Tags that the cloud controller and the disk driver set whatever they are told.
const CONTROLLER_TAGS: [&str; 3] = [
    "k8s-azure-cluster-name",
    "k8s-azure-created-by",
    "kubernetes.io-created-for-pv-name",
];

pub(super) fn openshift_tag(infra_id: &str) -> String {
    format!("kubernetes.io_cluster.{infra_id}")
}

/// Whether the cluster's own controllers made a resource that lies in its group.
pub(super) fn is_made_by(blueprint: &Blueprint, document: &Value) -> bool {
    let cluster = &blueprint.cluster;
    if owner_of(document).is_some() {
        return false;
    }
    if let Some(id) = tag(document, AzureNames::MADE_FOR) {
        return id == blueprint.owner().id;
    }
    // In a borrowed group, a tag without the cluster's id could be any cluster's.
    let is_alone = cluster
        .azure_names()
        .is_some_and(|names| names.settings().existing_resource_group.is_none());
    let by_openshift = cluster.installation().is_some_and(|installation| {
        tag(document, &openshift_tag(&installation.infra_id)) == Some("owned")
    });
    by_openshift
        || is_alone
            && CONTROLLER_TAGS
                .iter()
                .any(|key| tag(document, key).is_some())
}

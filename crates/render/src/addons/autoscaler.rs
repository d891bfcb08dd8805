//! The Kubernetes project's cluster autoscaler.

use keelwright_model::releases::addons::{Pin, autoscaler_tag};
use keelwright_model::{Cni, DistributionKind, Drivers};
use keelwright_netplan::NodeGroups;
use serde_json::{Value, json};

use super::helm::Release;
use super::objects::{self, SYSTEM_NAMESPACE};
use super::{CloudCredentials, azure, hetzner, kubernetes_minor, placement, source};
use crate::settings::CONTROL_PLANE_ROLE;
use crate::{Inputs, Result, kubeadm, outbound};

const REPOSITORY: &str = "https://kubernetes.github.io/autoscaler";
/// The Secret that holds a cloud's settings, and where its files are mounted.
pub(super) const SECRET: &str = Pin::AUTOSCALER.name;
pub(super) const FOLDER: &str = "/config";

/// A cloud's part of the release.
pub(super) struct Driver {
    pub(super) values: Value,
    /// The entries of [`SECRET`].
    pub(super) secret: Vec<(&'static str, String)>,
}

pub(super) fn release(inputs: Inputs<'_>, credentials: &CloudCredentials) -> Result<Release> {
    let cluster = inputs.cluster;
    let driver = match cluster.platform().drivers {
        Some(Drivers::Azure) => azure::autoscaler(inputs)?,
        _ => hetzner::autoscaler(inputs, credentials)?,
    };
    let entries = Vec::from_iter(
        driver
            .secret
            .iter()
            .map(|(key, value)| (*key, value.as_str())),
    );
    let secret = objects::secret(SYSTEM_NAMESPACE, SECRET, &entries);
    let names = NodeGroups::of(cluster, inputs.lock);
    let groups = cluster.pools().iter().filter_map(|pool| {
        let (bounds, template) = (pool.autoscale.as_ref()?, pool.template.as_ref()?);
        Some(json!({
            "name": names.name(&pool.name), "minSize": bounds.min, "maxSize": bounds.max,
            "instanceType": template.machine.type_name(), "region": template.location,
        }))
    });
    let mut values = json!({
        "fullnameOverride": SECRET,
        "image": {"tag": autoscaler_tag(kubernetes_minor(inputs).unwrap_or_default())},
        "autoscalingGroups": Vec::from_iter(groups),
        "extraArgs": {"enforce-node-group-min-size": true, "v": 2},
        "extraEnv": outbound::proxy_variables(cluster, inputs.lock),
        "extraVolumeSecrets": {"config": {"name": SECRET, "mountPath": FOLDER}},
        "podAnnotations": objects::restart_with(&secret)?,
        // It holds the cloud's credentials, and must outlast the nodes that it deletes.
        "nodeSelector": {CONTROL_PLANE_ROLE: cluster.conventions().control_plane_label},
        "tolerations": placement::tolerate_uninitialized(cluster),
        // The old one makes no further machine once the new one runs.
        "updateStrategy": {"type": "Recreate"},
    });
    if cluster.cni() == Cni::Cilium {
        values["extraArgs"]["startup-taint"] = json!("node.cilium.io/agent-not-ready");
    }
    json_patch::merge(&mut values, &driver.values);
    let prerequisites = [secret].into_iter().chain(join_token(inputs)).collect();
    Ok(Release {
        prerequisites,
        ..Release::built_in(
            Pin::AUTOSCALER,
            inputs.lock,
            REPOSITORY,
            source::trusting(inputs, values)?,
        )
    })
}

/// k3s and Talos have a worker's token already.
fn join_token(inputs: Inputs<'_>) -> Option<Value> {
    (inputs.cluster.distribution_kind() == DistributionKind::Kubeadm)
        .then(|| kubeadm::autoscaled_token_secret(inputs))
}

/// What goes with the release.
pub(super) fn leftovers(inputs: Inputs<'_>) -> impl Iterator<Item = Value> {
    let token =
        join_token(inputs).and_then(|it| it["metadata"]["name"].as_str().map(str::to_owned));
    [SECRET.to_owned()]
        .into_iter()
        .chain(token)
        .map(|name| objects::head("v1", "Secret", SYSTEM_NAMESPACE, &name))
}

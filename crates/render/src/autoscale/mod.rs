//! What an autoscaled node boots with. It joins by that alone, and is replaced when that changes.

mod linux;

use keelwright_model::releases::addons::{OLDEST_AUTOSCALED_MINOR, OLDEST_AUTOSCALED_TALOS_MINOR};
use keelwright_model::{Attachments, Cluster, Distribution, Node, Problem};
use keelwright_netplan::IpNet;
use serde_json::json;

use crate::files::{Files, lazily};
use crate::{File, Inputs, Result, digest, talos};

/// The label by which a Node tells the [`digest`](fn@digest) that it was made with.
pub const DIGEST_LABEL: &str = "keelwright.dev/template";
/// Where any process could read its machine's user data.
pub(crate) const METADATA_SERVICE: &str = "169.254.169.254/32";
/// Of the routing rule that keeps pods from it: before any that a network plugin adds for them.
pub(crate) const RULE_PRIORITY: u8 = 8;

/// Changes whenever the nodes of a pool's `template` must be replaced. It reveals no secret.
pub fn digest(inputs: Inputs<'_>, template: &Node) -> Result<String> {
    inputs.checked()?;
    let settings = match inputs.cluster.distribution() {
        Distribution::Talos(_) => json!(
            talos::Generator::new(inputs)?
                .machine_config(template)?
                .to_yaml()?
        ),
        _ => linux::settings(inputs, template)?,
    };
    // A machine learns of the network's range as it starts.
    let machine = (
        &template.machine,
        &template.location,
        template.public_ip,
        inputs.lock.addresses.cidrs(),
    );
    Ok(inputs
        .secrets
        .keyed_digest(&digest::of(&(settings, machine))?))
}

/// The user data of a pool's nodes. It holds a worker's credential, and no other secret.
pub fn user_data(inputs: Inputs<'_>, template: &Node) -> Result<String> {
    inputs.checked()?;
    let template = &template.with_label(DIGEST_LABEL, &digest(inputs, template)?);
    match inputs.cluster.distribution() {
        Distribution::Talos(_) => talos::Generator::new(inputs)?
            .machine_config(template)?
            .to_yaml(),
        _ => linux::user_data(inputs, template),
    }
}

pub(crate) fn file(inputs: Inputs<'_>, template: &Node) -> Result<File> {
    Ok(File::secret(
        format!("pools/{}/user-data", template.pool),
        user_data(inputs, template)?,
    ))
}

pub(crate) fn files(inputs: Inputs<'_>) -> Files<'_> {
    lazily(move || {
        inputs
            .cluster
            .templates()
            .map(|it| file(inputs, it))
            .collect()
    })
}

/// The pod range from which the metadata service could be asked.
pub(crate) fn ipv4_pods(lock: &keelwright_netplan::Lock) -> Option<&IpNet> {
    lock.addresses.pods().iter().find(|it| it.addr().is_ipv4())
}

pub(crate) fn check(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let Some(first) = cluster.templates().next() else {
        return Vec::new();
    };
    let (path, mut problems) = (first.path.key("autoscale"), Vec::new());
    if cluster
        .distribution()
        .kubernetes_version()
        .is_some_and(|it| it.minor() < OLDEST_AUTOSCALED_MINOR)
    {
        let cause = format!(
            "no autoscaler that runs on Kubernetes before 1.{OLDEST_AUTOSCALED_MINOR} keeps its servers off the planned addresses"
        );
        problems.push(Problem::error(
            &path,
            cause,
            "upgrade first, with a `count` in its place",
        ));
    }
    if matches!(cluster.distribution(), Distribution::Talos(it) if it.version.minor() < OLDEST_AUTOSCALED_TALOS_MINOR)
    {
        let cause = format!(
            "before 1.{OLDEST_AUTOSCALED_TALOS_MINOR}, Talos cannot keep pods from reading an autoscaled node's configuration"
        );
        problems.push(Problem::error(
            &path,
            cause,
            "upgrade Talos first, with a `count` in its place",
        ));
    }
    let patches = Vec::from_iter(cluster.templates().flat_map(|it| &it.patches));
    for reference in talos::references(cluster, attachments) {
        if patches
            .iter()
            .any(|it| reference.path.starts_with(&it.path))
        {
            let cause = "this patch goes into the user data of autoscaled nodes, which is no place for a secret value";
            problems.push(Problem::error(
                reference.path,
                cause,
                "give it to the other pools instead",
            ));
        }
    }
    problems
}

//! The questions that each distribution answers in its own way.

use keelwright_model::{Attachments, Cluster, Distribution, Node, Problem};
use keelwright_netplan::{Encryption, Lock, PlanError};
use keelwright_pki::Profile;
use std::collections::HashSet;

use crate::files::Files;
use crate::{
    File, Inputs, Operator, Result, addons, cloud_init, endpoints, k3s, kubeadm, openshift, ranges,
    resolvers, talos,
};

/// Everything about a cluster that its distribution or add-ons cannot do.
pub fn check(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let mut problems = match cluster.distribution() {
        Distribution::K3s(settings) => k3s::check(cluster, settings),
        Distribution::Kubeadm(settings) => kubeadm::check(cluster, settings),
        Distribution::Talos(settings) => talos::check(cluster, settings, attachments),
        Distribution::OpenShift(_) => openshift::check(cluster, attachments),
    };
    problems.extend(addons::check(cluster));
    problems.extend(crate::autoscale::check(cluster, attachments));
    problems.extend(addons::check_files(cluster, attachments));
    problems.extend(crate::outbound::check(cluster, attachments));
    problems.extend(crate::references::check(cluster, attachments));
    problems
}

/// What [`check`] cannot see without the lock that was planned for the cluster: ranges that the
/// distribution refuses, options that it ignores, and networking that would not work.
pub fn check_planned(cluster: &Cluster, lock: &Lock, attachments: &Attachments) -> Vec<Problem> {
    let mut problems = ranges::check(cluster, lock, attachments);
    if let Distribution::K3s(settings) = cluster.distribution() {
        problems.extend(k3s::unknown_options(cluster, settings, lock.founded));
    }
    if let Distribution::Kubeadm(settings) = cluster.distribution() {
        problems.extend(kubeadm::check_planned(cluster, settings, lock.founded));
    }
    problems.extend(resolvers::check(cluster, lock));
    problems.extend(crate::oidc::check(cluster, lock, attachments));
    problems.extend(talos::check_planned(cluster, lock, attachments));
    // Nodes that share a setting find the same fault in it.
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    problems
}

/// The lock that follows `previous`: addresses are planned, and defaults are [resolved](resolve).
/// Store it, and start from it the next time, so that nothing moves.
pub fn plan(cluster: &Cluster, previous: &Lock) -> Result<Lock, PlanError> {
    let mut lock = keelwright_netplan::plan(cluster, previous)?;
    resolve(cluster, &mut lock);
    Ok(lock)
}

/// The kind of secrets that a cluster needs.
pub fn profile(cluster: &Cluster) -> Profile {
    match cluster.distribution() {
        Distribution::K3s(_) => Profile::K3s,
        Distribution::Kubeadm(_) => Profile::Kubeadm,
        Distribution::Talos(_) => Profile::Talos,
        Distribution::OpenShift(_) => Profile::SshOnly,
    }
}

/// Records in the lock each default that it does not hold yet, so that a later release of
/// Keelwright changes nothing in a running cluster.
pub fn resolve(cluster: &Cluster, lock: &mut Lock) {
    if let Distribution::Talos(settings) = cluster.distribution() {
        talos::resolve(settings, lock);
        endpoints::resolve(cluster, lock);
    }
    if is_encryption_the_users(cluster) {
        lock.encryption = Encryption::Off;
    }
    addons::resolve(cluster, lock);
}

/// Whether the cluster file turns the encryption of Secrets off, or sets it up in its own way.
pub fn is_encryption_the_users(cluster: &Cluster) -> bool {
    match cluster.distribution() {
        Distribution::K3s(_) => k3s::stated_encryption(cluster) == Some(false),
        Distribution::Kubeadm(it) => {
            it.encrypt_secrets == Some(false)
                || it
                    .api_server_args
                    .contains_key(kubeadm::encryption::ARGUMENT)
        }
        Distribution::Talos(_) | Distribution::OpenShift(_) => false,
    }
}

/// What a node, the dedicated bastion or a template's nodes boot with. It holds no authority's key,
/// and only a template's holds a token.
pub fn user_data(inputs: Inputs<'_>, machine: &str) -> Result<File> {
    inputs.checked()?;
    if let Some(template) = inputs.cluster.templates().find(|it| it.name == machine) {
        return crate::autoscale::file(inputs, template);
    }
    if talos::is_node(inputs.cluster, machine) {
        return Ok(talos::user_data(inputs.cluster, machine));
    }
    cloud_init::user_data(inputs, machine)
}

/// A digest of the settings that a machine takes only at its first boot: when it changes, the
/// machine must be built anew. No key, rendered text or assigned address is part of it.
pub fn boot_digest(cluster: &Cluster, machine: &str) -> Result<String> {
    if talos::is_node(cluster, machine) {
        return talos::boot_digest();
    }
    cloud_init::first_boot::digest(cluster, machine)
}

/// The distribution's own files.
pub(crate) fn files<'a>(inputs: Inputs<'a>, operator: Operator<'a>) -> Files<'a> {
    match inputs.cluster.distribution() {
        Distribution::K3s(_) => k3s::files(inputs),
        Distribution::Kubeadm(_) => kubeadm::files(inputs),
        Distribution::Talos(_) => talos::files(inputs, operator),
        Distribution::OpenShift(_) => openshift::files(inputs),
    }
}

/// Those of them that belong to one node.
pub(crate) fn node_files(inputs: Inputs<'_>, node: &Node) -> Result<Vec<File>> {
    match inputs.cluster.distribution() {
        Distribution::K3s(_) => k3s::output_files(inputs, node),
        Distribution::Kubeadm(_) => kubeadm::output_files(inputs, node),
        Distribution::Talos(_) => talos::node_files(inputs, &talos::Generator::new(inputs)?, node),
        Distribution::OpenShift(_) => Ok(Vec::from_iter(openshift::user_data(inputs, &node.name))),
    }
}

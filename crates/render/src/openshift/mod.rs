//! OpenShift. Its installer renders everything; we read its files and hand them to the machines.

mod agreement;
mod assets;
mod ignition;
#[cfg(test)]
mod tests;

use keelwright_model::{
    Attachments, Cluster, Distribution, Installation, OpenShift, Problem, Role, WarningCode,
};

use self::assets::{ASSETS_KEY, Assets, BOOTSTRAP, KUBECONFIG, MASTER, WORKER};
use crate::files::{Files, node_path};
use crate::{File, Inputs};

/// What the installer has decided, or `None` if it has not been run or this is no OpenShift cluster.
///
/// Pass it to [`Cluster::with_installation`] before addresses are planned.
///
/// # Errors
/// If only some of the installer's files are there, or one cannot be read.
pub fn installation(
    cluster: &Cluster,
    attachments: &Attachments,
) -> Result<Option<Installation>, Problem> {
    Ok(Assets::read(cluster, attachments)?.map(|assets| assets.installation()))
}

/// When the first certificate in the installer's files expires, in seconds since the Unix epoch.
pub fn expiry(cluster: &Cluster, attachments: &Attachments) -> Option<i64> {
    Assets::read(cluster, attachments).ok()??.expiry
}

/// What in the installer's files would keep a new cluster from finishing its installation.
pub fn obstacles(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let assets = Assets::read(cluster, attachments).ok().flatten();
    assets
        .map(|it| agreement::obstacles(cluster, &it))
        .unwrap_or_default()
}

/// The Ignition file of a node, or of the bootstrap machine. The latter holds the cluster's keys.
pub fn ignition<'a>(
    cluster: &Cluster,
    attachments: &'a Attachments,
    machine: &str,
) -> Option<&'a [u8]> {
    let name = match cluster.node(machine).map(|node| node.role) {
        Some(Role::ControlPlane) => MASTER,
        Some(Role::Worker) => WORKER,
        None if cluster.azure_names()?.bootstrap() == machine => BOOTSTRAP,
        None => return None,
    };
    attachments.get(&settings(cluster)?.asset(name))
}

/// The administrator's kubeconfig that the installer wrote.
pub fn kubeconfig<'a>(cluster: &Cluster, attachments: &'a Attachments) -> Option<&'a [u8]> {
    attachments.get(&settings(cluster)?.asset(KUBECONFIG))
}

/// The installer's kubeconfig, and the Ignition file that each node boots with.
pub(crate) fn files(inputs: Inputs<'_>) -> Files<'_> {
    let Inputs {
        cluster,
        attachments,
        ..
    } = inputs;
    let nodes = cluster
        .nodes()
        .iter()
        .filter_map(move |node| user_data(inputs, &node.name));
    Box::new(
        nodes
            .chain(kubeconfig(cluster, attachments).map(|file| File::secret("kubeconfig", file)))
            .map(Ok),
    )
}

pub(crate) fn user_data(inputs: Inputs<'_>, node: &str) -> Option<File> {
    let ignition = ignition(inputs.cluster, inputs.attachments, node)?;
    Some(File::secret(node_path(node, "user-data"), ignition))
}

pub(crate) fn check(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    match Assets::read(cluster, attachments) {
        Ok(Some(assets)) => {
            // A cluster that runs in spite of them must still open.
            let obstacles = agreement::obstacles(cluster, &assets).into_iter();
            let warnings = obstacles
                .map(|it| Problem::warning(WarningCode::InstallerFiles, it.path, it.cause, it.fix));
            agreement::check(cluster, &assets)
                .into_iter()
                .chain(warnings)
                .collect()
        }
        Ok(None) => vec![Problem::warning(
            WarningCode::InstallerFiles,
            ASSETS_KEY,
            "the installer's files are not there yet, so names and ranges are provisional",
            "run `openshift-install create ignition-configs` in that folder before `apply`",
        )],
        Err(problem) => vec![problem],
    }
}

fn settings(cluster: &Cluster) -> Option<&OpenShift> {
    match cluster.distribution() {
        Distribution::OpenShift(settings) => Some(settings),
        _ => None,
    }
}

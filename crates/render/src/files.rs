//! Everything that the `render` command writes.

use keelwright_model::Node;
use keelwright_pki::CertifiedKey;

use crate::{File, Inputs, NodeFile, Result, access, azure, cloud_init, distribution, export};

pub(crate) type Files<'a> = Box<dyn Iterator<Item = Result<File>> + 'a>;

/// What the files for an operator need beside the [`Inputs`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operator<'a> {
    /// The absolute path of the output folder, by which its files refer to each other.
    pub directory: &'a str,
    /// The credential for `kubeconfig`, which is left out without one.
    pub kubernetes_admin: Option<&'a CertifiedKey>,
    /// The credential for `talosconfig`, which is left out without one.
    pub talos_admin: Option<&'a CertifiedKey>,
}

impl<'a> Operator<'a> {
    /// An operator with no credentials yet.
    pub fn new(directory: &'a str) -> Self {
        Self {
            directory,
            kubernetes_admin: None,
            talos_admin: None,
        }
    }
}

/// Every file of a cluster. Each node's files are made only when the iterator reaches them.
pub fn files<'a>(
    inputs: Inputs<'a>,
    operator: Operator<'a>,
) -> impl Iterator<Item = Result<File>> + 'a {
    if let Err(refusal) = inputs.checked() {
        return lazily(|| Err(refusal));
    }
    let all = distribution::files(inputs, operator)
        .chain(cloud_init::files(inputs))
        .chain(crate::autoscale::files(inputs))
        .chain(azure::files(inputs.cluster, inputs.lock))
        .chain(lazily(move || access::files(inputs, operator)))
        .chain(lazily(move || export::files(inputs, operator)));
    Box::new(all)
}

/// Those of the [`files`] that belong to one node: what it boots with, and its configuration.
pub fn node_files(inputs: Inputs<'_>, node: &str) -> Result<Vec<File>> {
    inputs.checked()?;
    let node = inputs.node(node)?;
    let mut files = distribution::node_files(inputs, node)?;
    if cloud_init::nodes(inputs.cluster).any(|it| it.name == node.name) {
        files.extend(cloud_init::machine_files(inputs, &node.name)?);
    }
    Ok(files)
}

/// The files that `make` returns, or its error, once they are asked for.
pub(crate) fn lazily<'a>(make: impl FnOnce() -> Result<Vec<File>> + 'a) -> Files<'a> {
    Box::new(std::iter::once_with(make).flat_map(each_or_error))
}

/// The files that `make` returns for each node, one node at a time.
pub(crate) fn per_node<'a>(
    inputs: Inputs<'a>,
    make: impl Fn(&Node) -> Result<Vec<File>> + 'a,
) -> Files<'a> {
    let nodes = inputs.cluster.nodes().iter();
    Box::new(nodes.flat_map(move |node| each_or_error(make(node))))
}

/// A distribution's authorities, moved from their `folder` on a node to the output's `pki/`.
pub(crate) fn pki<'a>(folder: &str, authorities: Result<Vec<NodeFile>>) -> Files<'a> {
    let moved = |file: NodeFile| {
        let path = file.path.replacen(folder, "pki/", 1);
        file.copy_to(path)
    };
    let files = authorities.map(|files| files.into_iter().map(moved).collect());
    Box::new(each_or_error(files).into_iter())
}

fn each_or_error(made: Result<Vec<File>>) -> Vec<Result<File>> {
    match made {
        Ok(files) => files.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }
}

pub(crate) fn node_path(node: &str, name: &str) -> String {
    format!("nodes/{node}/{name}")
}

use std::net::IpAddr;

use keelwright_model::{Attachments, Cluster, Node};
use keelwright_netplan::Lock;
use keelwright_pki::Secrets;

use crate::{Error, Result, SecretValues};

static NO_VALUES: SecretValues = SecretValues::new();

/// Everything that files are made from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inputs<'a> {
    /// The cluster.
    pub cluster: &'a Cluster,
    /// Its lock, planned for this cluster and [resolved](crate::resolve).
    pub lock: &'a Lock,
    /// Its secrets.
    pub secrets: &'a Secrets,
    /// The files that the cluster file names.
    pub attachments: &'a Attachments,
    /// What stands for each `${secrets.NAME}`. At first there are none.
    pub secret_values: &'a SecretValues,
}

impl<'a> Inputs<'a> {
    /// Inputs of these four parts.
    pub fn new(
        cluster: &'a Cluster,
        lock: &'a Lock,
        secrets: &'a Secrets,
        attachments: &'a Attachments,
    ) -> Self {
        Self {
            cluster,
            lock,
            secrets,
            attachments,
            secret_values: &NO_VALUES,
        }
    }

    pub(crate) fn node(self, name: &str) -> Result<&'a Node> {
        self.cluster
            .node(name)
            .ok_or_else(|| Error::UnknownMachine(name.to_owned()))
    }

    /// A node's first address on the primary network.
    pub(crate) fn address(self, node: &str) -> Result<IpAddr> {
        let first = self.lock.addresses.node(node).first();
        first
            .copied()
            .ok_or_else(|| Error::Unplanned(node.to_owned()))
    }

    /// A node's addresses in the families that pods use, which is what a kubelet must be given.
    pub(crate) fn kubelet_addresses(self, node: &str) -> Vec<IpAddr> {
        let plan = &self.lock.addresses;
        let pods_use = |address: &IpAddr| {
            plan.pods()
                .iter()
                .any(|range| range.addr().is_ipv4() == address.is_ipv4())
        };
        plan.node(node).iter().copied().filter(pods_use).collect()
    }

    /// The same for a template, whose nodes have some address in each of these.
    pub(crate) fn kubelet_subnets(
        self,
        template: &Node,
    ) -> impl Iterator<Item = &'a keelwright_netplan::IpNet> + use<'a> {
        let plan = &self.lock.addresses;
        let subnets = plan.autoscaled_subnet(&template.pool).iter();
        subnets.filter(|it| {
            plan.pods()
                .iter()
                .any(|range| range.addr().is_ipv4() == it.addr().is_ipv4())
        })
    }

    /// The first of [`Self::kubelet_addresses`], on which a control plane offers the API and etcd.
    pub(crate) fn kubelet_address(self, node: &str) -> Result<IpAddr> {
        let first = self.kubelet_addresses(node).first().copied();
        first.ok_or_else(|| Error::Unplanned(node.to_owned()))
    }

    pub(crate) fn is_dedicated_bastion(self, machine: &str) -> bool {
        self.cluster.dedicated_bastion().is_some() && machine == self.cluster.bastion_name()
    }
}

/// The form in which Kubernetes components take one value per address family.
pub(crate) fn comma_separated<T: ToString>(values: &[T]) -> String {
    values
        .iter()
        .map(T::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

use std::net::IpAddr;

use keelwright_model::{Attachments, Cluster, Node, Problem};
use keelwright_netplan::Lock;
use keelwright_pki::Secrets;

use crate::{Error, Result, SecretValues, check, check_planned};

static NO_VALUES: SecretValues = SecretValues::new();

/// A cluster and its files that have been through the checks, which look at every node. It is for a
/// caller that renders again each time that the lock learns what a cloud assigned.
#[derive(Clone, Debug)]
pub struct Checked {
    cluster: Cluster,
    attachments: Attachments,
    has_passed: bool,
}

impl Checked {
    /// Runs [`check`] and [`check_planned`], and returns what they find.
    pub fn new(cluster: Cluster, lock: &Lock, attachments: Attachments) -> (Self, Vec<Problem>) {
        let problems = problems(&cluster, lock, &attachments);
        let has_passed = !problems.iter().any(Problem::is_error);
        (
            Self {
                cluster,
                attachments,
                has_passed,
            },
            problems,
        )
    }

    /// The cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The files that it names.
    pub fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    /// As [`Inputs::new`], without checking again. `lock` is the one that was checked, or a later
    /// state of it.
    pub fn inputs<'a>(&'a self, lock: &'a Lock, secrets: &'a Secrets) -> Inputs<'a> {
        Inputs {
            cluster: &self.cluster,
            lock,
            attachments: &self.attachments,
            secrets,
            secret_values: &NO_VALUES,
            has_passed: self.has_passed,
        }
    }
}

fn problems(cluster: &Cluster, lock: &Lock, attachments: &Attachments) -> Vec<Problem> {
    let mut problems = check(cluster, attachments);
    problems.extend(check_planned(cluster, lock, attachments));
    problems
}

/// Everything that files are made from.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) lock: &'a Lock,
    pub(crate) attachments: &'a Attachments,
    /// The cluster's secrets.
    pub secrets: &'a Secrets,
    /// What stands for each `${secrets.NAME}`. At first there are none.
    pub secret_values: &'a SecretValues,
    has_passed: bool,
}

impl<'a> Inputs<'a> {
    /// A cluster, the lock that was [planned](crate::plan) for it, its secrets and the files that it
    /// names. If [`check`] or [`check_planned`] finds an error, whatever is rendered from them
    /// fails with [`Error::Refused`].
    pub fn new(
        cluster: &'a Cluster,
        lock: &'a Lock,
        secrets: &'a Secrets,
        attachments: &'a Attachments,
    ) -> Self {
        Self {
            cluster,
            lock,
            attachments,
            secrets,
            secret_values: &NO_VALUES,
            has_passed: !problems(cluster, lock, attachments)
                .iter()
                .any(Problem::is_error),
        }
    }

    /// The cluster.
    pub fn cluster(self) -> &'a Cluster {
        self.cluster
    }

    /// Its lock.
    pub fn lock(self) -> &'a Lock {
        self.lock
    }

    /// Every public function that renders begins with this.
    pub(crate) fn checked(self) -> Result<()> {
        // Inputs are `Copy`, so they cannot keep the problem, and it is found again.
        let refusal = (!self.has_passed).then(|| self.refusal()).flatten();
        refusal.map_or(Ok(()), |problem| Err(problem.into()))
    }

    fn refusal(self) -> Option<Problem> {
        problems(self.cluster, self.lock, self.attachments)
            .into_iter()
            .find(Problem::is_error)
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

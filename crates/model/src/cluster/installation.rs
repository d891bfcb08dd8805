//! What OpenShift's installer has already decided.

use ipnet::IpNet;

use crate::{Cidr, Cluster, Pool, Problem, Problems, Role, validate};

/// The names and ranges in the OpenShift installer's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Installation {
    /// The prefix of every resource's name.
    pub infra_id: String,
    /// The cluster's domain: its name, a dot and the base domain.
    pub domain: String,
    /// The OpenShift release, if the files tell.
    pub version: Option<String>,
    /// The machines' ranges, if the files tell.
    pub cidr: Vec<IpNet>,
    /// The pods' ranges, if the files tell.
    pub pods: Vec<IpNet>,
    /// The services' ranges, if the files tell.
    pub services: Vec<IpNet>,
}

impl Cluster {
    /// The same cluster with the installer's ranges, and with counted nodes named as it expects:
    /// `INFRAID-master-N` and `INFRAID-POOL-N`, from 0. Ranges that the file sets must agree.
    pub fn with_installation(self, installation: Installation) -> Result<Self, Problems> {
        let mut spec = self.spec;
        let mut problems = Vec::new();
        for (key, written, installed) in [
            ("network.cidr", &mut spec.network.cidr, &installation.cidr),
            ("network.pods", &mut spec.network.pods, &installation.pods),
            (
                "network.services",
                &mut spec.network.services,
                &installation.services,
            ),
        ] {
            let networks = installed.iter().map(|net| Cidr::try_from(net.trunc()));
            let mut installed: Vec<Cidr> = networks.flatten().collect();
            installed.sort();
            written.0.sort();
            if written.is_empty() {
                written.0 = installed;
            } else if !installed.is_empty() && written.0 != installed {
                let listed: Vec<String> = installed.iter().map(Cidr::to_string).collect();
                problems.push(Problem::error(
                    key,
                    format!("the installer's files have {} here", listed.join(" and ")),
                    "remove this key, or make the installer's files again",
                ));
            }
        }
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        validate::cluster(spec, Some(installation))
    }

    /// What OpenShift's installer decided, once [`Self::with_installation`] has been told.
    pub fn installation(&self) -> Option<&Installation> {
        self.installation.as_ref()
    }

    /// The names of a pool's counted nodes.
    pub(super) fn counted_names(&self, pool: &Pool, count: u32) -> impl Iterator<Item = String> {
        let (stem, first, digits) = match (&self.installation, pool.role) {
            (Some(own), Role::ControlPlane) => (format!("{}-master-", own.infra_id), 0, 1),
            (Some(own), Role::Worker) => (format!("{}-{}-", own.infra_id, pool.name), 0, 1),
            (None, _) => (format!("{}-{}-", self.name(), pool.name), 1, 2),
        };
        (0..count).map(move |index| {
            let number = (first + index).to_string();
            let zero = if number.len() < digits { "0" } else { "" };
            [&stem, zero, &number].concat()
        })
    }
}

//! Warnings of releases that are too new to be known, or too old to get fixes.

use std::time::SystemTime;

use super::{KUBERNETES, talos};
use crate::{Cluster, Distribution, Problem, Version, WarningCode};

/// A version in the cluster file, and the known minor releases of what it is a version of.
struct Stated<'a> {
    key: &'static str,
    product: &'static str,
    version: &'a Version,
    /// Oldest first, each with its last day if that has been set.
    known: Vec<(u32, Option<&'static str>)>,
}

fn stated(distribution: &Distribution) -> Vec<Stated<'_>> {
    let kubernetes = |key, version| Stated {
        key,
        product: "Kubernetes",
        version,
        known: Vec::from_iter(KUBERNETES.map(|(minor, day)| (minor, Some(day)))),
    };
    match distribution {
        Distribution::K3s(it) => vec![kubernetes("distribution.k3s.version", &it.version)],
        Distribution::Kubeadm(it) => vec![kubernetes("distribution.kubeadm.version", &it.version)],
        Distribution::Talos(it) => vec![
            Stated {
                key: "distribution.talos.version",
                product: "Talos",
                version: &it.version,
                known: Vec::from_iter(talos::RELEASES.iter().map(|it| (it.minor, it.last_day))),
            },
            kubernetes("distribution.talos.kubernetes", &it.kubernetes),
        ],
        Distribution::OpenShift(_) => Vec::new(),
    }
}

/// A warning for each version that is newer than the table.
pub(crate) fn unknown(distribution: &Distribution) -> impl Iterator<Item = Problem> {
    stated(distribution).into_iter().filter_map(|it| {
        let (newest, _) = *it.known.last()?;
        let (major, minor) = (it.version.major(), it.version.minor());
        ((major, minor) > (1, newest)).then(|| {
            Problem::warning(
                WarningCode::UnknownRelease,
                it.key,
                format!("{} {major}.{minor} is newer than this Keelwright, which knows up to 1.{newest}", it.product),
                "try it on a spare cluster first, or use a newer Keelwright",
            )
        })
    })
}

/// A warning for each of the cluster's versions that gets no more fixes at the time `now`.
pub fn past_end_of_life(cluster: &Cluster, now: SystemTime) -> Vec<Problem> {
    let has_passed = |day: &&str| {
        humantime::parse_rfc3339(&format!("{day}T23:59:59Z")).is_ok_and(|end| end < now)
    };
    let warning = |it: Stated<'_>| {
        let (major, minor) = (it.version.major(), it.version.minor());
        let (next, day) = (it.known.iter()).find(|(known, _)| (major, minor) <= (1, *known))?;
        let day = day.filter(has_passed)?;
        let when = if *next == minor { "on" } else { "before" };
        Some(Problem::warning(
            WarningCode::EndOfLife,
            it.key,
            format!(
                "{} {major}.{minor} reached its end of life {when} {day}, and gets no security fixes",
                it.product
            ),
            "upgrade one minor version at a time, or start a new cluster on a newer one",
        ))
    };
    let all = stated(cluster.distribution()).into_iter();
    all.filter_map(warning).collect()
}

//! Every check that needs no more than the cluster file.

mod access;
mod autoscale;
mod backups;
mod distribution;
mod findings;
mod idle;
mod mixed;
mod network;
mod os;
mod outbound;
mod pools;
mod provider;
mod ranges;
mod secrets;
mod size;
mod software;
mod text;
mod topology;
mod traffic;

use self::findings::Findings;
use crate::{
    Cluster, ClusterSpec, Distribution, FORMAT_VERSION, Installation, InvalidValue, Problem,
    Problems, Provider, ProviderKind,
};

/// The only way to a [`Cluster`].
pub(crate) fn cluster(
    spec: ClusterSpec,
    installation: Option<Installation>,
) -> Result<Cluster, Problems> {
    match examine(spec, installation) {
        (Some(cluster), found) if !found.has_errors() => {
            Ok(cluster.with_warnings(found.into_problems()))
        }
        (cluster, found) => Err(Problems(with_range_clashes(cluster, found))),
    }
}

/// The problems of what is left of a file once its unreadable parts are taken out.
pub(crate) fn remainder(spec: ClusterSpec) -> Vec<Problem> {
    let (cluster, found) = examine(spec, None);
    with_range_clashes(cluster, found)
}

/// Clashing ranges are the address planner's to report, as it can suggest free ones. But it never
/// sees a cluster that has other errors, and these should not hide behind those.
fn with_range_clashes(cluster: Option<Cluster>, mut found: Findings) -> Vec<Problem> {
    if let Some(cluster) = &cluster {
        ranges::check(cluster, &mut found);
    }
    found.into_problems()
}

pub(crate) fn newer_format(version: u32) -> Problem {
    Problem::error(
        "version",
        format!(
            "this file is in format version {version}, and this Keelwright reads version {FORMAT_VERSION}"
        ),
        "use a newer Keelwright",
    )
}

fn examine(spec: ClusterSpec, installation: Option<Installation>) -> (Option<Cluster>, Findings) {
    let mut found = Findings::new(
        spec.provider
            .as_ref()
            .map(Provider::kind)
            .map(ProviderKind::platform),
        spec.distribution.as_ref().map(Distribution::kind),
    );
    if let Err(problem) = size::check(&spec) {
        found.add(problem);
        return (None, found);
    }
    found.require("version", &spec.version, "1");
    if spec.version > FORMAT_VERSION {
        found.add(newer_format(spec.version));
    }
    found.required_text("name", &spec.name, &text::CLUSTER_NAME, "shop");
    provider::check(&spec, &mut found);
    distribution::check(&spec, &mut found);
    network::check(&spec, &mut found);
    access::check(&spec, &mut found);
    software::check(&spec, &mut found);
    outbound::check(&spec, &mut found);
    backups::check(&spec, &mut found);
    secrets::check(&spec, &mut found);
    pools::check(&spec, &mut found);
    let cluster = Cluster::resolve(spec, installation);
    if let Some(cluster) = &cluster {
        topology::check(cluster, &mut found);
        autoscale::check(cluster, &mut found);
        mixed::check(cluster, &mut found);
        pools::check_schedulable(cluster, &mut found);
        network::check_mtus(cluster, &mut found);
        os::check_kubelets(cluster, &mut found);
        idle::check(cluster, &mut found);
    }
    (cluster, found)
}

pub(crate) fn cluster_name(name: &str) -> Result<(), InvalidValue> {
    let rule = text::CLUSTER_NAME;
    match (rule.allows)(name) {
        true => Ok(()),
        false => Err(InvalidValue::not_a(rule.what, name, rule.fix)),
    }
}

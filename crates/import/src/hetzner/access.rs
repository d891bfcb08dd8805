//! Who may reach the cluster, and its egress.

use keelwright_model::{
    API_PORT, Bastion, Cidr, ClusterSpec, DedicatedBastion, Port, Role, Shorthand,
};

use crate::settings::Setting;

pub(crate) fn everyone() -> Vec<Cidr> {
    ["0.0.0.0/0", "::/0"]
        .into_iter()
        .flat_map(str::parse)
        .collect()
}

pub(crate) fn add_egress(root: &Setting<'_>, spec: &mut ClusterSpec) {
    let mut bastion = DedicatedBastion::default();
    bastion.machine.r#type = Some("cx23".into());
    spec.access.bastion = Some(Bastion::Dedicated(bastion));
    root.document.defaulted(
        "access.bastion",
        "a dedicated cx23, the way out for nodes with no public address",
    );
}

/// For a source whose load balancer offered the API to everyone, which `--allow` puts an end to.
pub(crate) fn keep_api_open(
    balancer: &Setting<'_>,
    options: &crate::Options,
    spec: &mut ClusterSpec,
) {
    spec.api.open = options.allow.is_empty();
    balancer.warn(if spec.api.open {
        "the source's load balancer offers the API to everyone, so `api.open` is set: remove it to admit only `access.allow`"
    } else {
        "the source's load balancer offers the API to everyone; now only `--allow` reaches it, unless you set `api.open: true`"
    });
}

/// `access.allow` opens both SSH and the API, so it takes only what both lists admit.
pub(crate) fn allow(
    [ssh, api]: [&Setting<'_>; 2],
    [for_ssh, for_api]: [Vec<Cidr>; 2],
    spec: &mut ClusterSpec,
) {
    let (mut shared, ssh_only) = partition(&for_ssh, &for_api);
    let (also_shared, api_only) = partition(&for_api, &for_ssh);
    shared.extend(also_shared);
    shared.sort();
    shared.dedup();
    if shared.is_empty() {
        ssh.warn("Keelwright needs both SSH and the API, and the lists share no address: these now reach the API too");
        shared = for_ssh;
    } else if !ssh_only.is_empty() {
        ssh.warn("SSH is now open only to those of these addresses that may also reach the API");
    }
    spec.access.allow = shared.into();

    let Some(masters) = spec.pools.first().filter(|_| !api_only.is_empty()) else {
        return;
    };
    if masters.public_ip == Some(false) {
        return api.warn("only those of these addresses that may also use SSH are admitted");
    }
    api.warn(if api_only.iter().any(|range| range.prefix_len() == 0) {
        "the API is open to everyone, as in the source: remove the control planes' `ports` to admit only `access.allow`"
    } else {
        "the addresses that may not use SSH reach the API by the control planes' `ports`"
    });
    if let Some(mut port) = api.parse_as::<Port>(&API_PORT.to_string()) {
        port.from = api_only.into();
        for pool in spec
            .pools
            .iter_mut()
            .filter(|it| it.role == Role::ControlPlane)
        {
            pool.ports.push(Shorthand(port.clone()));
        }
    }
}

/// The ranges that lie within one of `others`, and the rest.
fn partition(ranges: &[Cidr], others: &[Cidr]) -> (Vec<Cidr>, Vec<Cidr>) {
    let is_within = |range: &Cidr| others.iter().any(|other| other.contains(&**range));
    ranges.iter().copied().partition(is_within)
}

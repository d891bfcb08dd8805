//! A cluster file as a person would write it: without what goes without saying.

use std::net::IpAddr;

use keelwright_model::{
    Bastion, Cluster, ClusterSpec, Cni, Distribution, Machine, Network, NodeSpec, Os, PoolSpec,
    Provider, Size,
};
use keelwright_netplan::{ClusterId, Lock};
use serde_json::{Value, json};

use crate::document::Document;

const HETZNER_IMAGE: &str = "ubuntu-24.04";
const PROXMOX_DISK_GIB: u32 = 32;

pub(crate) fn drop_defaults(document: &Document, spec: &mut ClusterSpec) {
    ranges(spec);
    let (network, os) = (Network::default(), Os::default());
    (spec.network.cluster_domain).take_if(|it| it == network.cluster_domain());
    spec.network.bridge.take_if(|it| it == network.bridge());
    spec.os.user.take_if(|it| it == os.user());
    spec.os.ssh_port.take_if(|it| *it == os.ssh_port());
    spec.addons.cni.take_if(|it| *it == Cni::default());
    if let Some(Provider::Hetzner(_)) = spec.provider {
        spec.os.image.take_if(|it| it == HETZNER_IMAGE);
    }
    if let Some(Distribution::Talos(talos)) = &mut spec.distribution {
        talos
            .factory_url
            .take_if(|it| it == "https://factory.talos.dev");
    }
    for chart in &mut spec.addons.charts {
        chart.chart.take_if(|it| *it == chart.name);
        chart.namespace.take_if(|it| *it == chart.name);
    }
    let home = spec.provider.as_ref().map_or("", Provider::location);
    if let Some(Bastion::Dedicated(bastion)) = &mut spec.access.bastion {
        bastion.location.take_if(|it| it == home);
    }
    let is_hetzner = matches!(spec.provider, Some(Provider::Hetzner(_)));
    let image = (spec.os.image.as_deref()).or(is_hetzner.then_some(HETZNER_IMAGE));
    for pool in &mut spec.pools {
        of_pool(pool, home);
        pool.machine.image.take_if(|it| Some(&**it) == image);
    }
    let written = json!(spec);
    for key in [
        "network.cidr",
        "network.pods",
        "network.services",
        "os.image",
    ] {
        if key
            .split('.')
            .fold(&written, |value, key| &value[key])
            .is_null()
        {
            document.forget_default(key);
        }
    }
}

fn of_pool(pool: &mut PoolSpec, home: &str) {
    fn share<T: Clone + PartialEq>(
        pool: &mut Option<T>,
        nodes: &mut [NodeSpec],
        part: fn(&mut Machine) -> &mut Option<T>,
    ) {
        let parts = Vec::from_iter(nodes.iter_mut().map(|node| part(&mut node.machine)));
        if pool.is_none() && parts.is_sorted_by(|one, next| one == next) {
            *pool = parts.first().and_then(|it| (**it).clone());
        }
        parts
            .into_iter()
            .filter(|it| **it == *pool)
            .for_each(|it| *it = None);
    }
    let (machine, nodes) = (&mut pool.machine, &mut pool.nodes);
    share(&mut machine.r#type, nodes, |it| &mut it.r#type);
    share(&mut machine.cores, nodes, |it| &mut it.cores);
    share(&mut machine.memory, nodes, |it| &mut it.memory);
    share(&mut machine.disk, nodes, |it| &mut it.disk);
    // A pool's size is set only where all its nodes agree, so no node's default overrides one.
    let usual = Machine::default();
    for machine in nodes
        .iter_mut()
        .map(|it| &mut it.machine)
        .chain([&mut *machine])
    {
        machine.cores.take_if(|it| *it == usual.cores());
        machine.memory.take_if(|it| *it == usual.memory());
        machine
            .disk
            .take_if(|it| *it == Size::from_gib(PROXMOX_DISK_GIB));
    }
    if machine.r#type.is_none() {
        machine
            .architecture
            .take_if(|it| *it == usual.architecture());
    }
    let home = match &*pool.location {
        [] => Some(home),
        [only] => Some(only.as_str()),
        _ => None,
    };
    for node in nodes {
        node.location.take_if(|it| Some(&**it) == home);
    }
    if let Some(balancer) = &mut pool.load_balancer {
        balancer.r#type.take_if(|it| it == "lb11");
    }
}

/// A range goes if the address planner arrives at it unasked. The lock then holds it.
fn ranges(spec: &mut ClusterSpec) {
    let plan = |spec: &ClusterSpec| {
        let cluster = Cluster::new(spec.clone()).ok()?;
        let lock =
            keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([0; 8]))).ok()?;
        let plan = lock.addresses;
        let dns: Vec<IpAddr> = plan.cluster_dns().to_vec();
        Some((
            [plan.cidrs(), plan.pods(), plan.services()].map(<[_]>::to_vec),
            dns,
        ))
    };
    let Some(wanted) = plan(spec) else { return };
    let is_cloud = matches!(spec.provider, Some(Provider::Hetzner(_)));
    let edits: [&dyn Fn(&mut Network); 4] = [
        &|it| it.cluster_dns.0.clear(),
        &|it| it.services.0.clear(),
        &|it| it.pods.0.clear(),
        // Elsewhere it describes a network that is there.
        &|it| it.cidr.0.retain(|_| !is_cloud),
    ];
    for edit in edits {
        let before = spec.network.clone();
        edit(&mut spec.network);
        if spec.network != before && plan(spec).as_ref() != Some(&wanted) {
            spec.network = before;
        }
    }
}

/// The file's data, with `443` for `{port: "443"}`.
pub(crate) fn data(spec: &ClusterSpec) -> Value {
    let mut file = json!(spec);
    let pools = file.get_mut("pools").and_then(Value::as_array_mut);
    let lists = pools
        .into_iter()
        .flatten()
        .filter_map(|pool| pool.get_mut("ports")?.as_array_mut());
    for rule in lists.flatten().filter(|rule| rule.is_object()) {
        if let Some(number) = rule["port"].as_str().and_then(|it| it.parse::<u16>().ok()) {
            rule["port"] = number.into();
        }
        if rule.as_object().is_some_and(|keys| keys.len() == 1) {
            *rule = rule["port"].take();
        }
    }
    file
}

//! Terraform variables for Talos on Proxmox.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{
    Cidr, ClusterSpec, Cni, Distribution, ExtraNetwork, KeyPath, Network, NodeSpec, PoolSpec,
    Provider, Proxmox, Role, Size, Talos, Volume,
};

use crate::Options;
use crate::settings::Setting;
use crate::talhelper::{TALOS_PODS, TALOS_SERVICES, versions};

/// Where Talos, Kubernetes and the usual add-ons get their images.
const CACHED_REGISTRIES: &[&str] = &[
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "quay.io",
    "registry.k8s.io",
];

pub(crate) fn convert(root: &Setting<'_>, options: &Options) -> ClusterSpec {
    for (key, value) in root.entries() {
        if crate::settings::may_hold_credential(key) {
            value.leave("the token comes from PROXMOX_VE_API_TOKEN, never from the cluster file");
        }
    }
    let name = root.get("cluster_name");
    name.becomes("name".into());
    let name = name.as_name(name.or_default("name", "talos"));
    let mut spec = ClusterSpec::new(
        name,
        Provider::Proxmox(proxmox(root, options)),
        Distribution::Talos(talos(root)),
    );
    let nodes = nodes(root);
    spec.pools = pools(root, &nodes);
    spec.api.vip = root.get("control_plane_vip").parse();
    spec.network = network(root, &nodes, options);
    let cni = root.get("cni_name");
    spec.addons.cni = match cni.peek().as_str() {
        Some("custom") => {
            cni.warn("no network plugin is installed: list its manifests under `distribution.talos.cniManifests`");
            cni.take().map(|_| Cni::None)
        }
        _ => cni.parse(),
    };
    if let Some(url) = cache(&root.get("image_cache_proxy")) {
        let mirror = |registry: &&str| ((*registry).to_owned(), vec![url.clone()].into());
        spec.registry_mirrors = CACHED_REGISTRIES.iter().map(mirror).collect();
    }
    spec
}

fn proxmox(root: &Setting<'_>, options: &Options) -> Proxmox {
    let mut proxmox = Proxmox::default();
    proxmox.location = root
        .get("proxmox_node")
        .or_default("provider.proxmox.location", "pve");
    proxmox.endpoint = options.endpoint.clone().unwrap_or_else(|| {
        let guess = format!("https://{}:8006", proxmox.location);
        root.document.defaulted(
            "provider.proxmox.endpoint",
            format!("{guess}; name the real one with `--endpoint`"),
        );
        guess
    });
    proxmox.storage.clone_from(&options.storage);
    proxmox
}

fn talos(root: &Setting<'_>) -> Talos {
    let mut talos = versions(&root.get("talos_version"), &root.get("kubernetes_version"));
    talos.schematic = root.get("talos_factory_schematic_id").text();
    talos
}

/// A URL, `host:port`, or a block with `enabled` and either.
fn cache(proxy: &Setting<'_>) -> Option<String> {
    let address = if !proxy.peek().is_object() {
        proxy.is_harmless().then(|| proxy.text())??
    } else if proxy.get("enabled").flag() == Some(false) {
        proxy.leave("the cache is turned off");
        return None;
    } else {
        let host = cache(&proxy.any("url", &["endpoint", "host", "ip"]))?;
        proxy
            .get("port")
            .text()
            .map_or(host.clone(), |port| format!("{host}:{port}"))
    };
    Some(if address.contains("://") {
        address
    } else {
        format!("http://{address}")
    })
}

/// Each node with its name: a list's items name themselves, and a map's are named by their keys.
fn nodes<'a>(root: &Setting<'a>) -> Vec<(String, Setting<'a>)> {
    let nodes = root.get("nodes").required();
    if nodes.peek().is_object() {
        let named = |(key, node): (&str, Setting<'a>)| {
            (node.get("name").text().unwrap_or(key.to_owned()), node)
        };
        return nodes.entries().into_iter().map(named).collect();
    }
    let named = |node: Setting<'a>| (node.get("name").required().text().unwrap_or_default(), node);
    nodes.items().into_iter().map(named).collect()
}

fn role(role: &Setting<'_>) -> Option<Role> {
    let written = role.text()?;
    match written.to_lowercase().replace(['-', '_'], "").as_str() {
        "controlplane" => Some(Role::ControlPlane),
        "worker" => Some(Role::Worker),
        _ => {
            role.fail(
                format!("unknown role `{}`", written.escape_debug()),
                "use `controlplane` or `worker`",
            );
            None
        }
    }
}

fn pools(root: &Setting<'_>, nodes: &[(String, Setting<'_>)]) -> Vec<PoolSpec> {
    let architecture = root.get("talos_image_architecture").parse();
    let mut pools = Vec::new();
    for (name, wanted) in [("control", Role::ControlPlane), ("worker", Role::Worker)] {
        let mut pool = PoolSpec::default();
        (pool.name, pool.role, pool.machine.architecture) = (name.into(), wanted, architecture);
        for (name, source) in nodes
            .iter()
            .filter(|(_, node)| role(&node.get("role").required()) == Some(wanted))
        {
            source.becomes(
                KeyPath::from("pools")
                    .index(pools.len())
                    .key("nodes")
                    .index(pool.nodes.len()),
            );
            pool.nodes.push(node(name, source));
        }
        if !pool.nodes.is_empty() {
            pools.push(pool);
        }
    }
    root.document.defaulted(
        "pools[].machine",
        "2 cores, 4GiB of memory and a 32GiB disk, where a node names no size",
    );
    pools
}

fn node(name: &str, source: &Setting<'_>) -> NodeSpec {
    let mut node = NodeSpec::default();
    node.name = name.to_lowercase();
    node.location = source.get("proxmox_node").text();
    node.tags = source.get("tags").texts().into();
    let links = source.get("networks").required().children();
    node.addresses.0.extend(
        links
            .iter()
            .filter_map(address)
            .map(|address| address.addr()),
    );
    node.machine.cores = source.any("cpu_cores", &["cores"]).parse();
    node.machine.memory = size(&source.any("memory", &["ram_dedicated"]), "MiB");
    node.machine.disk = size(&source.get("disk_size"), "GiB");
    if let Some(size) = size(&source.get("additional_disk_size"), "GiB") {
        let mut volume = Volume::default();
        (volume.name, volume.size) = ("data".into(), size);
        node.volumes.push(volume);
    }
    node
}

/// A bare number is in `unit`, and 0 means none.
fn size(setting: &Setting<'_>, unit: &str) -> Option<Size> {
    let text = setting.text().filter(|text| text != "0")?;
    let unit = if text.ends_with(char::is_alphabetic) {
        ""
    } else {
        unit
    };
    setting.parse_as(&format!("{text}{unit}"))
}

/// An address with no prefix length is taken to lie in a /24 or a /64.
fn address(link: &Setting<'_>) -> Option<IpNet> {
    let ip = link.get("ip").required();
    let text = ip.text()?;
    if text.contains('/') {
        return ip.parse_as(&text);
    }
    let address: IpAddr = ip.parse_as(&text)?;
    IpNet::new(address, if address.is_ipv4() { 24 } else { 64 }).ok()
}

/// The nodes' first links make the primary network, their second links the next, and so on.
fn network(root: &Setting<'_>, nodes: &[(String, Setting<'_>)], options: &Options) -> Network {
    let links: Vec<_> = nodes
        .iter()
        .map(|(_, node)| node.get("networks").children())
        .collect();
    let count = links.iter().map(Vec::len).max().unwrap_or(0);
    let mut shared = (0..count)
        .map(|position| shared_network(position, links.iter().filter_map(|own| own.get(position))));
    let primary = shared.next().unwrap_or_default();
    let mut network = Network::default();
    network.extra = shared.collect();
    network.cidr = options.cidr.map_or(primary.cidr, |cidr| vec![cidr].into());
    network.gateway = options
        .gateway
        .map_or(primary.gateway, |gateway| vec![gateway].into());
    network.bridge = options.bridge.clone().or(primary.bridge);
    (network.vlan, network.mtu) = (primary.vlan, primary.mtu);
    network.nameservers = root.get("dns_servers").parse_all().into();
    network.pods = root
        .get("cluster_pod_nets")
        .or_implied("network.pods", TALOS_PODS)
        .into();
    network.services = root
        .get("cluster_svc_nets")
        .or_implied("network.services", TALOS_SERVICES)
        .into();
    network.cluster_domain = root.get("cluster_domain").text();
    if let Some(cidr) = network.cidr.first() {
        if options.cidr.is_none() {
            root.document.defaulted(
                "network.cidr",
                format!("{cidr}, from the nodes' addresses; name another with `--cidr`"),
            );
        }
        let is_free = |first: &IpAddr| {
            !links
                .iter()
                .flatten()
                .filter_map(address)
                .any(|own| own.addr() == *first)
        };
        if network.gateway.is_empty()
            && let Some(first) = cidr
                .hosts()
                .find(|host| *host != cidr.network())
                .filter(is_free)
        {
            root.document.defaulted(
                "network.gateway",
                format!("{first}; name the real one with `--gateway`"),
            );
            network.gateway = vec![first].into();
        }
    }
    network
}

fn shared_network<'a, 'b: 'a>(
    position: usize,
    links: impl Iterator<Item = &'a Setting<'b>> + Clone,
) -> ExtraNetwork {
    let addresses: Vec<IpNet> = links.clone().filter_map(address).collect();
    let mut wider = std::iter::successors(addresses.first().map(IpNet::trunc), IpNet::supernet);
    let range = wider.find(|range| addresses.iter().all(|address| range.contains(address)));
    // The first node that sets a key speaks for all; one that disagrees is reported.
    let agreed = |first: &str, others: &[&str]| {
        let settings = links
            .clone()
            .map(|link| link.any(first, others))
            .filter(Setting::is_set);
        let chosen = settings.clone().next()?;
        for setting in settings {
            setting
                .leave("all nodes on a network share this setting, and the first node's was taken");
            if setting.peek() == chosen.peek() {
                setting.take();
            }
        }
        Some(chosen)
    };
    let mut network = ExtraNetwork::default();
    network.name = format!("net{position}");
    network
        .cidr
        .0
        .extend(range.and_then(|range| Cidr::try_from(range).ok()));
    network.gateway = agreed("gateway", &[])
        .map(|gateway| gateway.parse_all())
        .unwrap_or_default()
        .into();
    network.bridge = agreed("bridge", &[]).and_then(|bridge| bridge.text());
    network.vlan = agreed("vlan", &["vlan_id"])
        .and_then(|vlan| vlan.parse())
        .filter(|vlan| *vlan != 0);
    network.mtu = agreed("mtu", &[]).and_then(|mtu| mtu.parse());
    network
}

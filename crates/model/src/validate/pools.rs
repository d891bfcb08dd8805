//! Each pool and listed node by itself.

use std::collections::{BTreeMap, HashSet};

use super::findings::Findings;
use super::{distribution, network, provider, text, traffic};
use crate::Cluster;
use crate::Setup;
use crate::Share;
use crate::value::{quoted, suggest};
use crate::{
    ClusterSpec, KeyPath, Machine, NodeSpec, Platform, PlatformKey as Key, PoolSpec, Role, Size,
    Taint, Volume,
};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let list = KeyPath::from("pools");
    found.unique_names(&list, spec.pools.iter().map(|pool| &pool.name));
    let networks: Vec<&str> = spec
        .network
        .extra
        .iter()
        .map(|extra| extra.name.as_str())
        .collect();
    for (index, settings) in spec.pools.iter().enumerate() {
        let (path, provider) = (list.index(index), found.platform);
        found.only_on(
            Platform::is_cloud,
            &path,
            &[("subnet", !settings.subnet.is_empty())],
        );
        found.platform_keys(
            &path,
            &[
                (Key::PoolProvider, settings.provider.is_some()),
                (Key::Vswitch, settings.vswitch.is_some()),
            ],
        );
        if settings.provider.is_some() {
            found.platform = Some(crate::ProviderKind::Existing.platform());
        }
        pool(settings, &path, found);
        joined(&settings.networks, &networks, &path, found);
        for (index, own) in settings.nodes.iter().enumerate() {
            let node_path = path.key("nodes").index(index);
            node(own, &node_path, found);
            joined(&own.networks, &networks, &node_path, found);
            if settings.machine.r#type.is_none() {
                require_type(&own.machine, &node_path, found);
            }
        }
        found.platform = provider;
    }
}

fn is_existing(platform: &Platform) -> bool {
    !platform.owns_machines
}

fn pool(pool: &PoolSpec, path: &KeyPath, found: &mut Findings) {
    found.required_text(path.key("name"), &pool.name, &text::NAME, "worker");
    members(pool, path, found);
    found.texts(
        path.key("location"),
        &pool.location,
        provider::location_rule(found),
    );
    machine(&pool.machine, &path.key("machine"), found);
    network::one_range_per_family(&pool.subnet, path.key("subnet"), found);
    found.optional_text(
        path.key("existingSubnet"),
        &pool.existing_subnet,
        &text::WORD,
    );
    found.platform_keys(
        path,
        &[(Key::ExistingSubnet, pool.existing_subnet.is_some())],
    );
    found.only_on(
        Platform::is_cloud,
        path,
        &[("publicIp", pool.public_ip == Some(true))],
    );
    let balancer = [("loadBalancer", pool.load_balancer.is_some())];
    found.only_on(|it| it.balancers.is_some(), path, &balancer);
    marks(&pool.labels, &pool.taints, &pool.tags, path, found);
    volumes(&pool.volumes, path, found);
    traffic::check(pool, path, found);
    distribution::check_blocks(&pool.k3s, &pool.talos, &pool.kubeadm, path, found);
    if pool.role == Role::ControlPlane
        && !matches!(pool.max_unavailable, None | Some(Share::Count(0 | 1)))
    {
        let cause = "control planes change one at a time, so that etcd keeps its quorum";
        found.error(path.key("maxUnavailable"), cause, "remove `maxUnavailable`");
    }
    if let Some(Share::Count(count)) = pool.max_unavailable {
        found.within(path.key("maxUnavailable"), Some(count), 1..=u32::MAX);
    }
}

fn members(pool: &PoolSpec, path: &KeyPath, found: &mut Findings) {
    found.exclusive(
        path,
        ("nodes", !pool.nodes.is_empty()),
        ("count", pool.count.is_some()),
    );
    for other in [
        ("nodes", !pool.nodes.is_empty()),
        ("count", pool.count.is_some()),
    ] {
        found.exclusive(path, other, ("autoscale", pool.autoscale.is_some()));
    }
    if !pool.nodes.is_empty() {
        return;
    }
    if !found.is_on(is_existing) {
        if pool.autoscale.is_none() {
            found.require(path.key("count"), &pool.count, "3");
        }
        require_type(&pool.machine, path, found);
    } else if pool.count.is_some_and(|count| count > 0) {
        let fix = "list them, like `nodes: [{name: node-1, addresses: [192.168.1.11]}]`";
        found.error(
            path.key("count"),
            "existing machines cannot be counted out",
            fix,
        );
    }
}

fn node(node: &NodeSpec, path: &KeyPath, found: &mut Findings) {
    found.required_text(path.key("name"), &node.name, &text::NODE_NAME, "node-1");
    found.optional_text(
        path.key("location"),
        &node.location,
        provider::location_rule(found),
    );
    found.optional_text(path.key("interface"), &node.interface, &text::WORD);
    found.optional_text(path.key("mac"), &node.mac, &text::MAC);
    let existing_keys = [
        ("reachAt", node.reach_at.is_some()),
        ("interface", node.interface.is_some()),
        ("mac", node.mac.is_some()),
    ];
    found.only_on(is_existing, path, &existing_keys);
    found.only_on(
        Platform::is_cloud,
        path,
        &[("publicIp", node.public_ip == Some(true))],
    );
    if found.is_on(is_existing) && node.reach_at.is_none() {
        found.require(path.key("addresses"), &node.addresses, "[192.168.1.11]");
    }
    machine(&node.machine, &path.key("machine"), found);
    marks(&node.labels, &node.taints, &node.tags, path, found);
    volumes(&node.volumes, path, found);
    distribution::check_blocks(&node.k3s, &node.talos, &node.kubeadm, path, found);
}

fn joined(names: &[String], known: &[&str], owner: &KeyPath, found: &mut Findings) {
    let unknown = names
        .iter()
        .enumerate()
        .filter(|(_, name)| !known.contains(&name.as_str()));
    for (index, name) in unknown {
        if found.is_full() {
            return;
        }
        let fix = match known {
            [] => "declare it under `network.extra`".to_owned(),
            _ => suggest(name, known),
        };
        let cause = format!("there is no extra network named {}", quoted(name));
        found.error(owner.key("networks").index(index), cause, fix);
    }
}

pub(super) fn require_type(machine: &Machine, owner: &KeyPath, found: &mut Findings) {
    if let Some(example) = found.platform.and_then(|it| it.machine_type)
        && machine.r#type.is_none()
    {
        let fix = format!("add it, like `machine: {{type: {example}}}`");
        found.error(
            owner.key("machine").key("type"),
            "`machine.type` is missing",
            fix,
        );
    }
}

const LEAST_MEMORY: Size = Size::from_mib(256);

pub(super) fn machine(machine: &Machine, path: &KeyPath, found: &mut Findings) {
    let keys = [
        (Key::Cores, machine.cores.is_some()),
        (Key::Memory, machine.memory.is_some()),
        (Key::CpuType, machine.cpu_type.is_some()),
        (Key::Storage, machine.storage.is_some()),
        (Key::Template, machine.template.is_some()),
        (Key::Pci, !machine.pci.is_empty()),
        (Key::Disk, machine.disk.is_some()),
        (Key::Image, machine.image.is_some()),
        (Key::DiskType, machine.disk_type.is_some()),
        (
            Key::DiskEncryptionSet,
            machine.disk_encryption_set.is_some(),
        ),
        (Key::TrustedLaunch, machine.trusted_launch.is_some()),
        (Key::Spot, machine.spot.is_some()),
        (Key::Zones, !machine.zones.is_empty()),
    ];
    found.platform_keys(path, &keys);
    let typed = [("type", machine.r#type.is_some())];
    found.only_on(|it| it.machine_type.is_some(), path, &typed);
    for (key, word) in [
        ("type", &machine.r#type),
        ("diskType", &machine.disk_type),
        ("cpuType", &machine.cpu_type),
        ("storage", &machine.storage),
    ] {
        found.optional_text(path.key(key), word, &text::WORD);
    }
    found.optional_text(path.key("image"), &machine.image, &text::IMAGE);
    found.optional_text(
        path.key("diskEncryptionSet"),
        &machine.disk_encryption_set,
        &text::ENCRYPTION_SET,
    );
    found.texts(path.key("zones"), &machine.zones, &text::ZONE);
    found.texts(path.key("pci"), &machine.pci, &text::WORD);
    found.within(path.key("cores"), machine.cores, 1..=1024);
    found.within(
        path.key("template"),
        machine.template,
        provider::PROXMOX_IDS,
    );
    found.exclusive(
        path,
        ("image", machine.image.is_some()),
        ("template", machine.template.is_some()),
    );
    whole_gibibytes(machine.disk, path.key("disk"), found);
    if let Some(memory) = machine.memory.filter(|memory| *memory < LEAST_MEMORY) {
        found.error(
            path.key("memory"),
            format!("no machine starts with {memory} of memory"),
            format!("write `{}GiB`, if that is what you mean", memory.mib()),
        );
    }
}

fn whole_gibibytes(size: Option<Size>, path: KeyPath, found: &mut Findings) {
    if let Some(size) = size.filter(|size| size.gib() * 1024 != size.mib()) {
        found.error(
            path,
            format!("disks come in whole gibibytes, and {size} is not"),
            format!("write `{}GiB`", size.gib()),
        );
    }
}

fn marks(
    labels: &BTreeMap<String, String>,
    taints: &[Taint],
    tags: &[String],
    owner: &KeyPath,
    found: &mut Findings,
) {
    for (key, value) in labels {
        let path = owner.key("labels").key(key);
        found.text(&path, key, &text::LABEL_KEY);
        found.text(path, value, &text::LABEL_VALUE);
    }
    for (index, taint) in taints.iter().enumerate() {
        let path = owner.key("taints").index(index);
        found.text(&path, &taint.key, &text::LABEL_KEY);
        found.text(path, &taint.value, &text::LABEL_VALUE);
    }
    found.texts(owner.key("tags"), tags, &text::WORD);
}

fn volumes(volumes: &[Volume], owner: &KeyPath, found: &mut Findings) {
    found.platform_keys(owner, &[(Key::Volumes, !volumes.is_empty())]);
    let list = owner.key("volumes");
    found.unique_names(&list, volumes.iter().map(|volume| &volume.name));
    let mut mounts = HashSet::new();
    for (index, volume) in volumes.iter().enumerate() {
        let path = list.index(index);
        found.required_text(path.key("name"), &volume.name, &text::NAME, "data");
        found.require(path.key("size"), &volume.size, "50GiB");
        whole_gibibytes(Some(volume.size), path.key("size"), found);
        found.optional_text(path.key("mount"), &volume.mount, &text::NODE_PATH);
        found.optional_text(path.key("device"), &volume.device, &text::NODE_PATH);
        found.optional_text(path.key("diskType"), &volume.disk_type, &text::WORD);
        found.optional_text(path.key("storage"), &volume.storage, &text::WORD);
        found.platform_keys(
            &path,
            &[
                (Key::DiskType, volume.disk_type.is_some()),
                (Key::Storage, volume.storage.is_some()),
            ],
        );
        found.only_on(is_existing, &path, &[("device", volume.device.is_some())]);
        let Some(mount) = &volume.mount else { continue };
        found.require(path.key("format"), &volume.format, "ext4");
        if !mounts.insert(mount) {
            found.error(
                path.key("mount"),
                "another volume is mounted here",
                "choose another folder",
            );
        }
    }
}

pub(super) fn check_schedulable(cluster: &Cluster, found: &mut Findings) {
    let is_installed = cluster.conventions().setup == Setup::Installer;
    let pools = &cluster.spec().pools;
    let control_planes = pools.iter().filter(|it| it.role == Role::ControlPlane);
    for (index, pool) in pools.iter().enumerate() {
        let (cause, fix) = match pool.schedulable {
            None => continue,
            Some(_) if is_installed => (
                "the installer decides this",
                "set `mastersSchedulable` in its manifests instead",
            ),
            Some(_) if pool.role != Role::ControlPlane => (
                "`schedulable` is for control planes",
                "remove it; `taints` keep pods off workers",
            ),
            Some(_)
                if control_planes
                    .clone()
                    .any(|it| it.schedulable != pool.schedulable) =>
            {
                (
                    "the pools of control planes differ in `schedulable`",
                    "give all of them the same value",
                )
            }
            Some(false) if cluster.workers().next().is_none() => (
                "no node would take workloads",
                "add a worker, or remove `schedulable`",
            ),
            Some(_) => continue,
        };
        found.error(
            KeyPath::from("pools").index(index).key("schedulable"),
            cause,
            fix,
        );
    }
}

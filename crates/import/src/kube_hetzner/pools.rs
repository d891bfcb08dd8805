//! The three lists of pools, and their nodes.

use keelwright_model::{KeyPath, NodeSpec, PoolSpec, Role, Size, Volume};

use super::{MICROOS, explain, is_enabled};
use crate::settings::Setting;
use crate::{autoscale, hetzner};

pub(super) const PLACEMENT: &str = "Keelwright spreads each pool over different hosts itself";

const REASONS: &[(&[&str], &str)] = &[
    (&["placement_group"], PLACEMENT),
    (&["ipv6"], hetzner::IPV6),
    (&["selinux", "os_snapshot", "extra_"], MICROOS),
    (&["swap_size", "zram_size"], "Keelwright sets up no swap"),
    (
        &["floating_ip"],
        "Keelwright makes no floating addresses; a dedicated bastion gives private nodes one way out",
    ),
    (
        &["backups"],
        "Keelwright orders no backups of servers; `backups` saves etcd",
    ),
    (
        &["longhorn"],
        "Longhorn is not installed, or the pool has no volume",
    ),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    ControlPlane,
    Agent,
    Autoscaled,
}

pub(super) struct Source<'a> {
    pub(super) kind: Kind,
    /// Its place in its own list, from which its subnet follows.
    pub(super) index: usize,
    pub(super) setting: Setting<'a>,
}

/// The pools that may have nodes, in the cluster file's order.
pub(super) struct Sources<'a>(pub(super) Vec<Source<'a>>);

impl<'a> Sources<'a> {
    pub(super) fn of(root: &Setting<'a>) -> Self {
        let mut sources = Vec::new();
        for (kind, list) in [
            (
                Kind::ControlPlane,
                root.get("control_plane_nodepools").required(),
            ),
            (Kind::Agent, root.get("agent_nodepools")),
            (Kind::Autoscaled, root.get("autoscaler_nodepools")),
        ] {
            // Without some of its pools it would be another cluster.
            if root.document.is_computed(list.path()) {
                list.clone().required();
            }
            for (index, setting) in list.items().into_iter().enumerate() {
                let most = setting.clone().required().any("count", &["max_nodes"]);
                let is_empty = most.peek() == 0 || most.peek() == "0";
                if is_empty && !setting.get("nodes").is_set() {
                    setting.leave("the pool has no nodes");
                } else {
                    sources.push(Source {
                        kind,
                        index,
                        setting,
                    });
                }
            }
        }
        Self(sources)
    }

    pub(super) fn pools(&self, root: &Setting<'_>) -> Vec<PoolSpec> {
        let numbered = self.0.iter().enumerate();
        let mut pools = Vec::from_iter(numbered.map(|(position, it)| it.pool(root, position)));
        let asked = root.get("allow_scheduling_on_control_plane");
        hetzner::schedule_on_control_planes(&asked, &mut pools);
        pools
    }
}

/// Gives listed nodes the names that counted ones would have. The module's end in random letters.
pub(super) fn name_nodes(cluster: &str, pools: &mut [PoolSpec]) {
    for pool in pools {
        for (index, node) in pool.nodes.iter_mut().enumerate() {
            node.name = format!("{cluster}-{}-{:02}", pool.name, index + 1);
        }
    }
}

impl<'a> Source<'a> {
    /// The nodes that the pool lists, each with the number that is its key.
    pub(super) fn nodes(&self) -> Vec<(u32, Setting<'a>)> {
        let entries = self.setting.get("nodes").entries().into_iter();
        let mut nodes =
            Vec::from_iter(entries.filter_map(|(key, it)| Some((it.parse_as(key)?, it))));
        nodes.sort_by_key(|(number, _)| *number);
        nodes
    }

    fn pool(&self, root: &Setting<'_>, position: usize) -> PoolSpec {
        let source = &self.setting;
        explain(source, REASONS);
        let mut pool = PoolSpec::default();
        pool.name = hetzner::pool_name(source, position);
        pool.location = source.get("location").required().texts().into();
        pool.machine.r#type = source.get("server_type").required().text();
        if self.kind == Kind::Autoscaled {
            autoscaled(root, source, &mut pool);
            return pool;
        }
        if self.kind == Kind::ControlPlane {
            pool.role = Role::ControlPlane;
        }
        pool.labels = hetzner::labels(&source.get("labels"));
        pool.taints = source.get("taints").parse_all().into();
        pool.public_ip = is_enabled(source, "enable_public_ipv4", "disable_ipv4").filter(|on| !on);
        pool.volumes = volumes(root, source, source);
        for (_, own) in self.nodes() {
            let path = KeyPath::from("pools").index(position).key("nodes");
            own.becomes(path.index(pool.nodes.len()));
            explain(&own, REASONS);
            let mut node = NodeSpec::default();
            node.location = own.get("location").text();
            node.machine.r#type = own.get("server_type").text();
            node.labels = hetzner::labels(&own.get("labels"));
            node.taints = own.get("taints").parse_all().into();
            node.public_ip = is_enabled(&own, "enable_public_ipv4", "disable_ipv4");
            node.volumes = volumes(root, source, &own);
            pool.nodes.push(node);
        }
        if pool.nodes.is_empty() {
            pool.count = source.get("count").required().parse();
        }
        pool
    }
}

fn autoscaled(root: &Setting<'_>, source: &Setting<'_>, pool: &mut PoolSpec) {
    pool.labels = hetzner::labels(&root.get("autoscaler_labels"));
    pool.labels.extend(hetzner::labels(&source.get("labels")));
    pool.taints = root.get("autoscaler_taints").parse_all().into();
    pool.taints.0.extend(hetzner::taints(&source.get("taints")));
    let is_public = is_enabled(
        root,
        "autoscaler_enable_public_ipv4",
        "autoscaler_disable_ipv4",
    );
    pool.public_ip = is_public.filter(|on| !on);
    let bounds = ["min_nodes", "max_nodes"].map(|key| source.get(key).required());
    autoscale::bound(pool, source, bounds);
}

/// Those of `owner`, which is `pool` or one of its nodes.
fn volumes(root: &Setting<'_>, pool: &Setting<'_>, owner: &Setting<'_>) -> Vec<Volume> {
    let volume = |name: String, size: u32, format: Setting<'_>, mount| {
        let mut volume = Volume::default();
        (volume.name, volume.size, volume.mount) = (name, Size::from_gib(size), mount);
        volume.format = Some(format.parse().unwrap_or_default());
        volume
    };
    let mut volumes = Vec::new();
    if root.get("enable_longhorn").flag() == Some(true)
        && let Some(size) = hetzner::volume_size(&owner.get("longhorn_volume_size"))
    {
        let mount = [owner, pool]
            .iter()
            .find_map(|it| it.get("longhorn_mount_path").text());
        let mount = mount.or(Some("/var/longhorn".into()));
        volumes.push(volume(
            "longhorn".into(),
            size,
            root.get("longhorn_fstype"),
            mount,
        ));
    }
    for (index, source) in owner.get("attached_volumes").items().iter().enumerate() {
        let name = source.get("name");
        let name = name.as_name(name.text().unwrap_or(format!("data-{}", index + 1)));
        let size = source.get("size").required().parse().unwrap_or_default();
        let mount = source.get("mount_path").required().text();
        volumes.push(volume(name, size, source.get("filesystem"), mount));
    }
    volumes
}

//! hetzner-k3s's configuration. Version 2 moved version 1's flat keys under `networking`, and
//! turned on more by default. What a file leaves out has the default of its version's last release.

mod access;
mod pods;

use keelwright_model::{ClusterSpec, Distribution, K3s, PoolSpec, Role};

use crate::backups::Snapshots;
use crate::hetzner::PINNED_ADDONS;
use crate::outcome::Draft;
use crate::registries::Registries;
use crate::settings::{CREDENTIAL, Setting};
use crate::{Options, autoscale, hetzner};

const SERVER_OPTIONS: &str = "distribution.k3s.serverOptions";

const NOT_CARRIED: &[(&str, &str)] = &[
    ("hetzner_token", hetzner::TOKEN),
    ("kubeconfig_path", "`keelwright kubeconfig` prints one"),
    ("config_format_version", "it only describes the source file"),
    ("public_ssh_key_path", hetzner::OWN_SSH_KEY),
    ("private_ssh_key_path", hetzner::OWN_SSH_KEY),
    ("use_ssh_agent", hetzner::OWN_SSH_KEY),
    ("networking.ssh", hetzner::OWN_SSH_KEY),
    ("enable_public_net_ipv6", hetzner::IPV6),
    ("networking.public_network.ipv6", hetzner::IPV6),
    ("existing_network", hetzner::OWN_NETWORK),
    (
        "networking.private_network.existing_network_name",
        hetzner::OWN_NETWORK,
    ),
    (
        "datastore",
        "Keelwright always runs etcd on the control planes",
    ),
    (
        "datastore.etcd",
        "snapshots go to S3 only as `backups` has them, which this is no part of",
    ),
    ("manifests", PINNED_ADDONS),
    ("cloud_controller_manager_manifest_url", PINNED_ADDONS),
    ("csi_driver_manifest_url", PINNED_ADDONS),
    (
        "system_upgrade_controller_manifest_url",
        "`apply` upgrades nodes itself",
    ),
    ("autoscaling_image", "no pool is autoscaled"),
    ("cluster_autoscaler", hetzner::AUTOSCALER),
    ("cluster_autoscaler_args", hetzner::AUTOSCALER),
    ("addons.cluster_autoscaler", hetzner::AUTOSCALER),
    (
        "additional_post_k3s_commands",
        "`os.commands` run before k3s is installed, not after",
    ),
];

/// Keys that version 2 no longer has. Version 1 requires the first four.
const OF_VERSION_1: &[&str] = &[
    "public_ssh_key_path",
    "private_ssh_key_path",
    "ssh_allowed_networks",
    "api_allowed_networks",
    "enable_encryption",
    "disable_flannel",
];

fn is_version_1(root: &Setting<'_>) -> bool {
    !root.get("networking").is_set() && OF_VERSION_1.iter().any(|key| root.get(key).is_set())
}

/// A switch that version 2 turns on unasked, and that becomes the cluster file's `key`.
fn is_on_by_default(switch: &Setting<'_>, key: &str, value: &str) -> bool {
    switch.flag().unwrap_or_else(|| {
        let is_on = !is_version_1(&switch.document.root());
        if is_on {
            switch.document.implied(key, value);
        }
        is_on
    })
}

pub(crate) fn convert(root: &Setting<'_>, options: &Options) -> Draft {
    root.leave_each(NOT_CARRIED);
    let mut spec = hetzner::cluster(root, k3s, pools);
    let is_autoscaled = autoscale::is_used(&spec);
    let mut registries = Registries::default();
    if let Some(Distribution::K3s(k3s)) = &mut spec.distribution {
        pods::plugin(root, &mut k3s.server_options, &mut spec.addons);
        registries = self::registries(root, &mut k3s.server_options);
    }
    network(root, &mut spec);
    access::convert(root, options, &mut spec);
    let image = if is_version_1(root) {
        "ubuntu-22.04"
    } else {
        "ubuntu-24.04"
    };
    spec.os.image = root.get("image").one_or_implied("os.image", image);
    spec.os.packages = root.get("additional_packages").texts();
    spec.os.commands = root
        .any("additional_pre_k3s_commands", &["post_create_commands"])
        .harmless_texts();
    spec.api.host = root.get("api_server_hostname").text();
    spec.protect = is_on_by_default(&root.get("protect_against_deletion"), "protect", "true");
    spec.addons.storage = root
        .get("addons.csi_driver.enabled")
        .flag()
        .filter(|on| !on);
    let controller = root.get("addons.cloud_controller_manager.enabled");
    match controller.flag() {
        Some(false) if is_autoscaled => controller
            .give_up("the autoscaler needs Hetzner's cloud controller, so Keelwright installs it"),
        asked => spec.addons.cloud_controller = asked.filter(|on| !on),
    }
    let mut draft = Draft::from(spec);
    registries.add_to(&mut draft, is_autoscaled);
    backups(&root.get("datastore.etcd"), &mut draft);
    draft
}

/// k3s's embedded registry, and the `registries.yaml` that hetzner-k3s writes for it.
fn registries<'a>(root: &Setting<'a>, server: &mut keelwright_model::Options) -> Registries<'a> {
    let block = root.any(
        "addons.embedded_registry_mirror",
        &["embedded_registry_mirror"],
    );
    let option = "embedded-registry";
    let is_on = is_on_by_default(
        &block.get("enabled"),
        &format!("{SERVER_OPTIONS}.{option}"),
        "true",
    );
    let file = block.get("private_registry_config");
    let mut found = Registries::listed(&file);
    if is_on {
        server.insert(option.into(), true.into());
        if !file.is_set() {
            (root.document).implied("registryMirrors", "every registry, with no endpoint");
            found.share(["*".to_owned()]);
        }
    }
    found
}

fn k3s(root: &Setting<'_>) -> K3s {
    let mut k3s = hetzner::k3s(root);
    hetzner::pass_arguments(
        &root.get("kube_proxy_args"),
        "kube-proxy-arg",
        &mut k3s.options,
    );
    let server = &mut k3s.server_options;
    for (key, option) in [
        ("kube_api_server_args", "kube-apiserver-arg"),
        ("kube_scheduler_args", "kube-scheduler-arg"),
        (
            "kube_controller_manager_args",
            "kube-controller-manager-arg",
        ),
        (
            "kube_cloud_controller_manager_args",
            "kube-cloud-controller-manager-arg",
        ),
    ] {
        hetzner::pass_arguments(&root.get(key), option, server);
    }
    let disabled = disabled_parts(root);
    if !disabled.is_empty() {
        server.insert("disable".into(), disabled.into());
    }
    if !is_version_1(root) {
        snapshots(&root.get("datastore.etcd"), server);
    }
    root.get("datastore.external_datastore_endpoint")
        .leave(CREDENTIAL);
    k3s
}

/// hetzner-k3s has k3s take more snapshots of etcd than k3s would.
fn snapshots(etcd: &Setting<'_>, server: &mut keelwright_model::Options) {
    let [schedule, retention] = ["etcd-snapshot-schedule-cron", "etcd-snapshot-retention"];
    let key = |option| format!("{SERVER_OPTIONS}.{option}");
    let cron: Option<String> =
        (etcd.get("snapshot_schedule_cron")).one_or_implied(&key(schedule), "0 * * * *");
    server.extend(cron.map(|cron| (schedule.to_owned(), cron.into())));
    let kept: Option<u32> = (etcd.get("snapshot_retention")).one_or_implied(&key(retention), "24");
    server.extend(
        kept.filter(|kept| *kept > 0)
            .map(|kept| (retention.to_owned(), kept.into())),
    );
}

fn backups(etcd: &Setting<'_>, draft: &mut Draft) {
    if etcd.get("s3_enabled").flag() != Some(true) {
        return;
    }
    let snapshots = Snapshots {
        schedule: (etcd.get("snapshot_schedule_cron"), "0 * * * *"),
        keep: (etcd.get("snapshot_retention"), "24"),
        endpoint: (etcd.get("s3_endpoint"), None),
        bucket: etcd.get("s3_bucket"),
        region: etcd.get("s3_region"),
        access_key: etcd.get("s3_access_key"),
        secret_key: etcd.get("s3_secret_key"),
    };
    snapshots.add_to(draft);
}

/// hetzner-k3s turns these parts of k3s off unless they are asked for.
fn disabled_parts(root: &Setting<'_>) -> Vec<&'static str> {
    let local_path = root.any(
        "addons.local_path_storage_class.enabled",
        &["local_path_storage_class.enabled"],
    );
    let mut disabled = Vec::new();
    for (part, enabled, rival) in [
        (
            "traefik",
            root.get("addons.traefik.enabled"),
            Some("cloud_controller_manager"),
        ),
        (
            "servicelb",
            root.get("addons.servicelb.enabled"),
            Some("cloud_controller_manager"),
        ),
        ("local-storage", local_path, Some("csi_driver")),
        (
            "metrics-server",
            root.get("addons.metrics_server.enabled"),
            None,
        ),
    ] {
        let is_on =
            |addon: &str| root.get("addons").get(addon).get("enabled").flag() != Some(false);
        match (enabled.flag() == Some(true), rival.is_some_and(is_on)) {
            (true, true) => enabled.give_up(
                "Keelwright turns it off beside Hetzner's add-ons; install it from `addons.charts`",
            ),
            (false, false) => disabled.push(part),
            _ => {}
        }
    }
    disabled
}

fn network(root: &Setting<'_>, spec: &mut ClusterSpec) {
    let network = &mut spec.network;
    network.cidr = root
        .any(
            "networking.private_network.subnet",
            &["private_network_subnet"],
        )
        .or_implied("network.cidr", "10.0.0.0/16")
        .into();
    network.pods = root
        .any("networking.cluster_cidr", &["cluster_cidr"])
        .or_implied("network.pods", "10.244.0.0/16")
        .into();
    network.services = root
        .any("networking.service_cidr", &["service_cidr"])
        .or_implied("network.services", "10.43.0.0/16")
        .into();
    network.cluster_dns = root
        .any("networking.cluster_dns", &["cluster_dns"])
        .parse_all()
        .into();
    network.cluster_domain = root.get("networking.cluster_domain").text();
    let private = root.get("networking.private_network.enabled");
    if private.flag() == Some(false) {
        private.give_up("Keelwright's nodes always share a private network");
    }
}

fn pools(root: &Setting<'_>) -> Vec<PoolSpec> {
    let masters = root.any("masters_pool", &["masters"]).required();
    if !masters.is_set() {
        return Vec::new();
    }
    masters.becomes("pools[0]".into());
    let mut control = pool(root, &masters, "master".into());
    control.count = count(&masters);
    control.machine.image = masters.get("image").text();
    control.role = Role::ControlPlane;
    // Version 1 gave several masters a load balancer unasked.
    let balancer = root.get(access::BALANCER);
    let is_wanted = balancer.flag().unwrap_or_else(|| is_version_1(root));
    if balancer.is_set() && is_wanted && control.count <= Some(1) {
        balancer.give_up("hetzner-k3s makes none for a single master either");
    } else if is_wanted && control.count > Some(1) {
        control.load_balancer = Some(hetzner::load_balancer("lb11".into()));
    }
    let mut pools = vec![control];
    let at_once = root
        .get("k3s_upgrade_concurrency")
        .parse()
        .filter(|count| *count != 1);
    for source in root.get("worker_node_pools").items() {
        let mut workers = pool(root, &source, hetzner::pool_name(&source, pools.len()));
        scale(root, &source, &mut workers);
        workers.max_unavailable = at_once.map(keelwright_model::Share::Count);
        pools.push(workers);
    }
    hetzner::schedule_on_control_planes(&root.get("schedule_workloads_on_masters"), &mut pools);
    pools
}

fn pool(root: &Setting<'_>, source: &Setting<'_>, name: String) -> PoolSpec {
    let mut pool = PoolSpec::default();
    pool.machine.r#type = source.get("instance_type").required().text();
    let mut locations = source.any("locations", &["location"]).texts();
    if locations.is_empty() {
        locations.push(
            root.get("location")
                .or_default(&format!("location of pool {name}"), "fsn1"),
        );
    }
    pool.location = locations.into();
    pool.labels = hetzner::labels(&source.get("labels"));
    pool.taints = hetzner::taints(&source.get("taints")).into();
    pool.name = name;
    pool
}

fn count(pool: &Setting<'_>) -> Option<u32> {
    pool.get("instance_count").parse().or(Some(1))
}

/// The number and image of workers, which an autoscaled pool takes from other keys.
fn scale(root: &Setting<'_>, source: &Setting<'_>, pool: &mut PoolSpec) {
    let (scaling, image) = (source.get("autoscaling"), source.get("image"));
    if scaling.get("enabled").flag() != Some(true) {
        scaling.leave("autoscaling is off for this pool");
        (pool.count, pool.machine.image) = (count(source), image.text());
        return;
    }
    let unused = "hetzner-k3s does not use it for an autoscaled pool either";
    source.leave_each(&[("instance_count", unused), ("image", unused)]);
    pool.machine.image = root.get("autoscaling_image").text();
    if root.get("addons.cluster_autoscaler.enabled").flag() == Some(false) {
        scaling.leave("the source installs no autoscaler, so the pool has `count: 0`");
        pool.count = Some(0);
        return;
    }
    let bounds = [
        scaling.get("min_instances"),
        scaling.get("max_instances").required(),
    ];
    autoscale::bound(pool, source, bounds);
}

//! The variables of the `okami101/k3s/hcloud` Terraform module. Its address formulas are
//! Keelwright's default layout, so only `private_ip_index` needs a pin.

use std::fmt::Display;
use std::str::FromStr;

use keelwright_model::{
    Bastion, ClusterSpec, DedicatedBastion, ExistingBastion, K3s, OneOrMany, PoolSpec, Role, Size,
    Volume,
};

use crate::outcome::Draft;
use crate::settings::Setting;
use crate::{Options, backups, hetzner};

const NOT_CARRIED: &[(&str, &str)] = &[
    ("source", "it only tells Terraform where the module is"),
    ("version", "it only tells Terraform where the module is"),
    ("hcloud_token", hetzner::TOKEN),
    ("network_zone", "it follows from the location"),
    ("k3s_channel", hetzner::EXACT_VERSION),
    ("my_ssh_key_names", hetzner::OWN_SSH_KEY),
    ("enable_ipv6", hetzner::IPV6),
    ("bastion_name", "the bastion is named after the cluster"),
    ("bastion_server_type", "there is no dedicated bastion"),
    ("bastion_location", "there is no dedicated bastion"),
    (
        "bastion_wireguard_port",
        "Keelwright's bastion runs SSH, not WireGuard",
    ),
    (
        "bastion_wireguard_ui_port",
        "Keelwright's bastion runs SSH, not WireGuard",
    ),
];

pub(crate) fn convert(root: &Setting<'_>, options: &Options) -> Draft {
    root.leave_each(NOT_CARRIED);
    let index = root.get("network_index");
    let network: u8 = index.parse().unwrap_or(0);
    let mut spec = hetzner::cluster(root, k3s, |root| pools(root, network));
    spec.network
        .cidr
        .0
        .extend(index.parse_as::<keelwright_model::Cidr>(&format!("10.{network}.0.0/16")));
    spec.os.image = root
        .get("server_image")
        .one_or_implied("os.image", "ubuntu-22.04");
    spec.os.timezone = root.get("server_timezone").text();
    spec.os.locale = root.get("server_locale").text();
    spec.os.packages = root.get("server_packages").texts();
    spec.os.user = Some(root.get("cluster_user").or_default("os.user", "kube"));
    spec.os.ssh_port = root.get("ssh_port").parse();
    access(root, options, &mut spec);
    ranges(&root.get("control_planes_custom_config"), &mut spec);
    drivers(root, &mut spec);
    let is_tainted = root.get("control_planes.taints").is_set();
    if !is_tainted && spec.pools.iter().skip(1).any(|pool| pool.count > Some(0)) {
        (root.get("control_planes.taints")).warn("the module lets workloads onto untainted control planes; Keelwright does so only when there is no worker");
    }
    root.warn("the module also installs Salt and upgrades every package at first boot; Keelwright does neither");
    let ipv4 = root.get("enable_ipv4");
    match (ipv4.flag(), &spec.access.bastion) {
        (Some(false), Some(Bastion::Dedicated(_))) => spec
            .pools
            .iter_mut()
            .for_each(|pool| pool.public_ip = Some(false)),
        (Some(false), _) => ipv4.give_up("nodes with no public address need a dedicated bastion"),
        _ => {}
    }
    let mut draft = Draft::from(spec);
    backups::add_if_on(&root.get("control_planes_custom_config"), &mut draft);
    draft
}

fn access(root: &Setting<'_>, options: &Options, spec: &mut ClusterSpec) {
    let allowed = root.get("my_ip_addresses");
    spec.access.allow = allowed.parse_all().into();
    // Only a list that is left out means everyone.
    let is_given = allowed.peek().is_array() || root.document.is_computed(allowed.path());
    if is_given && spec.access.allow.is_empty() && options.allow.is_empty() {
        allowed.fail(
            "no address can be read from this, and without any the cluster would be open to everyone",
            "name them with `--allow`",
        );
    }
    spec.access.ssh_keys = root.get("my_public_ssh_keys").texts().into();
    spec.access.bastion = bastion(root);
    let balancer = root.get("control_planes.lb_type");
    if matches!(spec.access.bastion, Some(Bastion::Dedicated(_))) {
        spec.api.private = true;
        (root.document).defaulted(
            "api.private",
            "true, as the module's firewall closes the API behind a dedicated bastion",
        );
    } else if balancer.is_set() {
        hetzner::keep_api_open(&balancer, options, spec);
    }
}

/// k3s's options for which the cluster file has keys of its own.
fn ranges(config: &Setting<'_>, spec: &mut ClusterSpec) {
    fn listed<T: FromStr<Err: Display>>(setting: &Setting<'_>) -> OneOrMany<T> {
        let text = setting.texts().join(",");
        let parts = text.split_terminator(',');
        OneOrMany(parts.filter_map(|part| setting.parse_as(part)).collect())
    }
    spec.network.pods = listed(&config.get("cluster-cidr"));
    spec.network.services = listed(&config.get("service-cidr"));
    spec.network.cluster_dns = listed(&config.get("cluster-dns"));
    spec.network.cluster_domain = config.get("cluster-domain").text();
}

/// The module installs no drivers, and so stores no Hetzner token in the cluster. Kubelets that
/// wait for a cloud controller show that its user did.
fn drivers(root: &Setting<'_>, spec: &mut ClusterSpec) {
    let arguments = root.get("kubelet_args").peek().to_string();
    let is_external = arguments.contains("cloud-provider=external");
    for key in ["addons.cloudController", "addons.storage"] {
        if is_external {
            (root.document).defaulted(key, "true, as the kubelets wait for a cloud controller");
        } else {
            root.document.implied(key, "false");
        }
    }
    let off = (!is_external).then_some(false);
    (spec.addons.cloud_controller, spec.addons.storage) = (off, off);
}

fn k3s(root: &Setting<'_>) -> K3s {
    let mut k3s = hetzner::k3s(root);
    hetzner::pass_options(
        &root.get("control_planes_custom_config"),
        &mut k3s.server_options,
    );
    k3s
}

fn bastion(root: &Setting<'_>) -> Option<Bastion> {
    if root.get("enable_dedicated_bastion").flag() == Some(true) {
        let mut bastion = DedicatedBastion::default();
        let kind = root
            .get("bastion_server_type")
            .or_default("access.bastion.dedicated.machine.type", "cx23");
        bastion.machine.r#type = Some(kind);
        bastion.location = root
            .get("bastion_location")
            .one_or_implied("access.bastion.dedicated.location", "nbg1");
        return Some(Bastion::Dedicated(bastion));
    }
    let mut bastion = ExistingBastion::default();
    bastion.name = Some(root.get("use_dedicated_bastion").text()?);
    Some(Bastion::Existing(bastion))
}

fn pools(root: &Setting<'_>, network: u8) -> Vec<PoolSpec> {
    let controllers = root.get("control_planes").required();
    if !controllers.is_set() {
        return Vec::new();
    }
    controllers.becomes("pools[0]".into());
    let mut control = pool(&controllers, "controller".into());
    control.role = Role::ControlPlane;
    let agents = root.get("agent_nodepools").items();
    let has_pins = agents
        .iter()
        .any(|agent| agent.get("private_ip_index").is_set());
    let ports = root.get("allowed_inbound_ports");
    ports.leave("there is no worker to open them on");
    let mut pools = vec![control];
    for (position, agent) in agents.iter().enumerate() {
        let mut workers = pool(agent, hetzner::pool_name(agent, pools.len()));
        workers.ports = ports
            .parse_all()
            .into_iter()
            .map(keelwright_model::Shorthand)
            .collect();
        workers.volumes.extend(volume(agent));
        if has_pins {
            let pin = agent.get("private_ip_index");
            let third = pin.parse::<u32>().map_or(position as u64, u64::from) + 1;
            workers.subnet.0.extend(
                pin.parse_as::<keelwright_model::Cidr>(&format!("10.{network}.{third}.0/24")),
            );
        }
        pools.push(workers);
    }
    pools
}

fn pool(source: &Setting<'_>, name: String) -> PoolSpec {
    let mut pool = PoolSpec::default();
    pool.name = name;
    pool.count = source.get("count").required().parse();
    pool.location = source.get("location").required().texts().into();
    pool.machine.r#type = source.get("server_type").required().text();
    pool.load_balancer = source.get("lb_type").text().map(hetzner::load_balancer);
    pool.taints = source.get("taints").parse_all().into();
    pool.labels = hetzner::labels(&source.get("labels"));
    source
        .get("private_interface")
        .leave("Keelwright finds the private interface itself");
    pool
}

fn volume(pool: &Setting<'_>) -> Option<Volume> {
    let (size, format) = (pool.get("volume_size"), pool.get("volume_format"));
    format.leave("the pool has no volume");
    let gigabytes = hetzner::volume_size(&size)?;
    let mut volume = Volume::default();
    volume.name = "data".into();
    volume.size = Size::from_gib(gigabytes);
    volume.format = Some(format.parse().unwrap_or_default());
    Some(volume)
}

//! The firewall, the API's load balancer and egress.

use keelwright_model::{API_PORT, Bastion, Cidr, ClusterSpec, DedicatedBastion, Port, Shorthand};

use crate::settings::Setting;
use crate::{Options, hetzner};

pub(super) const OUTBOUND: &str = "Keelwright's firewalls let all traffic out";

pub(super) fn convert(root: &Setting<'_>, options: &Options, spec: &mut ClusterSpec) {
    spec.os.ssh_port = root.get("ssh_port").parse();
    spec.api.sans = root.get("additional_tls_sans").texts().into();
    spec.api.host = root.get("kubeconfig_server_address").text();
    let mut keys = root.get("ssh_additional_public_keys").items();
    keys.insert(0, root.get("ssh_public_key"));
    let is_key = |text: &str| {
        ["ssh-", "ecdsa-", "sk-"]
            .iter()
            .any(|it| text.starts_with(it))
    };
    keys.retain(|key| key.peek().as_str().is_some_and(is_key));
    let keys = keys.iter().filter_map(Setting::text);
    spec.access.ssh_keys = Vec::from_iter(keys.map(|key| key.trim().to_owned())).into();
    egress(root, spec);
    firewall(root, options, spec);
    load_balancer(root, options, spec);
}

fn egress(root: &Setting<'_>, spec: &mut ClusterSpec) {
    let router = root.get("nat_router");
    if router.is_set() {
        let mut bastion = DedicatedBastion::default();
        bastion.machine.r#type = router.get("server_type").required().text();
        bastion.location = router.get("location").text();
        spec.access.bastion = Some(Bastion::Dedicated(bastion));
        for pool in &mut spec.pools {
            pool.public_ip = Some(false);
        }
        return;
    }
    let nodes = spec.pools.iter().flat_map(|pool| &pool.nodes);
    let mut public = (spec.pools.iter().map(|it| it.public_ip)).chain(nodes.map(|it| it.public_ip));
    if public.any(|it| it == Some(false)) {
        hetzner::add_egress(root, spec);
    }
}

fn load_balancer(root: &Setting<'_>, options: &Options, spec: &mut ClusterSpec) {
    let switch = root.any(
        "enable_control_plane_load_balancer",
        &["use_control_plane_lb"],
    );
    let (Some(true), Some(pool)) = (switch.flag(), spec.pools.first_mut()) else {
        return;
    };
    let kind = root.any(
        "control_plane_load_balancer_type",
        &["control_plane_lb_type"],
    );
    let balancer = hetzner::load_balancer(kind.text().unwrap_or("lb11".into()));
    let balancer = pool.load_balancer.insert(balancer);
    let public = [
        "control_plane_load_balancer_enable_public_network",
        "control_plane_lb_enable_public_interface",
    ];
    balancer.private = public
        .map(|key| root.get(key))
        .iter()
        .any(|public| public.flag() == Some(false) || root.document.is_computed(public.path()));
    if !balancer.private {
        hetzner::keep_api_open(&switch, options, spec);
    }
}

fn firewall(root: &Setting<'_>, options: &Options, spec: &mut ClusterSpec) {
    let outbound = root.get("restrict_outbound_traffic");
    if outbound.flag() != Some(false) {
        outbound.give_up(OUTBOUND);
    }
    let mut lists = ["firewall_ssh_source", "firewall_kube_api_source"].map(|key| {
        let is_given = root.peek().get(key).is_some();
        (root.get(key), is_given)
    });
    let rules = root.get("extra_firewall_rules");
    let guarded = [spec.os.ssh_port(), API_PORT].map(|port| port.to_string());
    let mut ports = Vec::new();
    for rule in rules.items() {
        let is = |key: &str, word: &str| rule.get(key).peek() == word;
        if !is("direction", "in") {
            rule.leave(OUTBOUND);
            continue;
        }
        if !is("protocol", "tcp") && !is("protocol", "udp") {
            rule.leave("`ports` opens only TCP and UDP");
            continue;
        }
        rule.get("direction").take();
        rule.get("description").take();
        let (protocol, number) = (rule.get("protocol").parse(), rule.get("port").text());
        let from = rule.get("source_ips");
        // A rule for the same port takes the place of the module's own.
        let replaced = guarded.iter().position(|it| number.as_ref() == Some(it));
        if let Some(list) = replaced
            .filter(|_| is("protocol", "tcp"))
            .and_then(|it| lists.get_mut(it))
        {
            list.0.leave("one of `extra_firewall_rules` replaces it");
            *list = (from, true);
            continue;
        }
        let Some((number, from)) = number.zip(ranges(&from).filter(|it| !it.is_empty())) else {
            rule.give_up("the file does not tell its port or who may reach it, so it stays closed");
            continue;
        };
        let number = if number == "any" { "1-65535" } else { &number };
        if let Some(mut port) = rule.get("port").parse_as::<Port>(number) {
            (port.protocol, port.from) = (protocol.unwrap_or_default(), from.into());
            ports.push(Shorthand(port));
        }
    }
    for pool in spec
        .pools
        .iter_mut()
        .filter(|it| it.public_ip != Some(false))
    {
        pool.ports.clone_from(&ports);
    }
    allow(&lists, options, spec);
}

/// A list's ranges, if the file tells all of them for certain.
fn ranges(list: &Setting<'_>) -> Option<Vec<Cidr>> {
    let is_looked_up = list.items().iter().any(|item| item.peek() == "myipv4");
    (list.document.is_certain(list.path()) && !is_looked_up).then(|| list.parse_all())
}

/// A list that is left out admits everyone, and one that is `null` nobody.
fn allow(lists: &[(Setting<'_>, bool); 2], options: &Options, spec: &mut ClusterSpec) {
    if !options.allow.is_empty() {
        return lists
            .iter()
            .for_each(|(list, _)| list.leave("`--allow` replaces it"));
    }
    if lists.iter().all(|(_, is_given)| !is_given) {
        return;
    }
    let refuse = |list: &Setting<'_>, cause| list.fail(cause, "name the addresses with `--allow`");
    let admitted = lists.each_ref().map(|(list, is_given)| {
        let found = if *is_given {
            ranges(list)
        } else {
            Some(hetzner::everyone())
        };
        if found.is_none() {
            refuse(list, "only Terraform can tell for certain whom this admits");
        }
        found
    });
    let ([(ssh, _), (api, _)], [Some(for_ssh), Some(for_api)]) = (lists, admitted) else {
        return;
    };
    if for_ssh.is_empty() {
        refuse(ssh, "this closes SSH to everyone, and Keelwright needs it");
    } else if for_api.is_empty() && for_ssh.iter().any(|range| range.prefix_len() == 0) {
        refuse(
            api,
            "this closes the API to everyone, and Keelwright needs it",
        );
    } else {
        hetzner::allow([ssh, api], [for_ssh, for_api], spec);
    }
}

//! k3s's version, options and files.

use keelwright_model::{Distribution, K3s, Options, OsFile, Role, STARTER_K3S};
use serde_json::Value;

use super::is_enabled;
use super::pools::{Kind, Sources};
use crate::outcome::Draft;
use crate::registries::Registries;
use crate::settings::{CREDENTIAL, Setting, may_hold_credential};
use crate::{autoscale, hetzner};

const KUBELET: &str = "kubelet-arg";
const API_SERVER: &str = "kube-apiserver-arg";
const SYSTEM_RESERVED: &str = "system-reserved=cpu=250m,memory=300Mi";

/// Version 3 dropped the prefix of these names.
fn renamed<'a>(root: &Setting<'a>, name: &str) -> Setting<'a> {
    root.any(name, &[&format!("k3s_{name}")])
}

pub(super) fn settings(root: &Setting<'_>) -> K3s {
    let distribution = root.any("kubernetes_distribution", &["kubernetes_distribution_type"]);
    if distribution.text().is_some_and(|name| name != "k3s") {
        distribution.give_up("Keelwright has no RKE2, so the new cluster runs k3s");
    }
    let mut k3s = K3s::default();
    k3s.version = (root.any("k3s_version", &["install_k3s_version"]))
        .or_default("distribution.k3s.version", STARTER_K3S);
    let server = &mut k3s.server_options;
    add(
        server,
        API_SERVER,
        root.get("kube_apiserver_args").harmless_texts(),
    );
    if root.get("enable_metrics_server").flag() == Some(false) {
        add(server, "disable", ["metrics-server".into()]);
    }
    for (option, enable, disable) in [
        (
            "disable-kube-proxy",
            "enable_kube_proxy",
            "disable_kube_proxy",
        ),
        (
            "disable-network-policy",
            "enable_network_policy",
            "disable_network_policy",
        ),
    ] {
        if is_enabled(root, enable, disable) == Some(false) {
            server.insert(option.into(), true.into());
        }
    }
    let encryption = root.get("enable_secrets_encryption");
    if encryption.flag() == Some(false) {
        encryption.give_up("a new cluster encrypts its Secrets");
    }
    if renamed(root, "prefer_bundled_bin").flag() == Some(true) {
        k3s.options.insert("prefer-bundled-bin".into(), true.into());
    }
    k3s
}

/// What needs the pools, or files beside the cluster file.
pub(super) fn complete(root: &Setting<'_>, sources: &Sources<'_>, draft: &mut Draft) {
    let is_autoscaled = autoscale::is_used(&draft.spec);
    let (spec, mut files) = (&mut draft.spec, Vec::new());
    let Some(Distribution::K3s(k3s)) = &mut spec.distribution else {
        return;
    };
    api_server_files(root, &mut k3s.server_options, &mut files);
    let mut registries = Registries::listed(&root.any("registries_config", &["k3s_registries"]));
    let mirror = root.get("embedded_registry_mirror");
    if mirror.get("enabled").flag() == Some(true) {
        k3s.server_options
            .insert("embedded-registry".into(), true.into());
        let usual = ["docker.io", "registry.k8s.io", "ghcr.io", "quay.io"].map(String::from);
        let named = mirror.get("registries").texts();
        registries.share(if named.is_empty() {
            usual.into()
        } else {
            named
        });
    }
    for (role, options, config, line) in [
        (
            Role::ControlPlane,
            &mut k3s.server_options,
            "control_planes_custom_config",
            ["control_plane_exec_args", "k3s_exec_server_args"],
        ),
        (
            Role::Worker,
            &mut k3s.agent_options,
            "agent_nodes_custom_config",
            ["agent_exec_args", "k3s_exec_agent_args"],
        ),
    ] {
        let pools = sources.0.iter().zip(&mut spec.pools);
        let mut pools = Vec::from_iter(pools.filter(|(_, pool)| pool.role == role));
        let (config, line) = (root.get(config), root.any(line[0], &line[1..]));
        if pools.is_empty() {
            [config, line]
                .iter()
                .for_each(|it| it.leave("no node has this role"));
            continue;
        }
        let key = if role == Role::Worker {
            "agentOptions"
        } else {
            "serverOptions"
        };
        config.becomes(format!("distribution.k3s.{key}").as_str().into());
        hetzner::pass_options(&config, options);
        // The module's own list gives way to one in the custom configuration.
        let is_replaced = options.contains_key(KUBELET);
        command_line(&line, options);
        if is_replaced {
            continue;
        }
        let last = options.remove(KUBELET).map(texts).unwrap_or_default();
        for (source, pool) in &mut pools {
            let arguments = [
                kubelet_arguments(root, source.kind, &source.setting),
                last.clone(),
            ];
            let arguments = Value::from(arguments.concat());
            if *options.entry(KUBELET).or_insert(arguments.clone()) != arguments {
                pool.k3s.options.insert(KUBELET.into(), arguments);
            }
            for ((_, own), node) in source.nodes().iter().zip(&mut pool.nodes) {
                if own.get("kubelet_args").is_set() {
                    let arguments = [kubelet_arguments(root, source.kind, own), last.clone()];
                    add(&mut node.k3s.options, KUBELET, arguments.concat());
                }
            }
        }
    }
    for pool in spec
        .pools
        .iter_mut()
        .filter(|it| it.role == Role::ControlPlane)
    {
        pool.os.files.clone_from(&files);
    }
    let config = root.get("control_planes_custom_config");
    spec.network.cluster_domain = config.get("cluster-domain").text();
    registries.add_to(draft, is_autoscaled);
}

fn kubelet_arguments(root: &Setting<'_>, kind: Kind, owner: &Setting<'_>) -> Vec<String> {
    let (reserved, of_kind) = match kind {
        Kind::ControlPlane => ("cpu=250m,memory=1500Mi", "control_plane_kubelet_args"),
        Kind::Agent => ("cpu=50m,memory=300Mi", "agent_kubelet_args"),
        Kind::Autoscaled => ("cpu=50m,memory=300Mi", "autoscaler_kubelet_args"),
    };
    let own = owner.get("kubelet_args");
    let mut arguments = own.harmless_texts();
    if !own.peek().is_array() {
        (root.document).implied(KUBELET, "what is reserved for Kubernetes and the system");
        arguments = vec![
            format!("kube-reserved={reserved},ephemeral-storage=1Gi"),
            SYSTEM_RESERVED.into(),
        ];
    }
    for list in ["global_kubelet_args", of_kind] {
        arguments.extend(renamed(root, list).harmless_texts());
    }
    arguments
}

fn api_server_files(root: &Setting<'_>, server: &mut Options, files: &mut Vec<OsFile>) {
    let mut write = |setting: Setting<'_>, flag: &str, name: &str| {
        let mut file = OsFile::default();
        (file.path, file.content) = (format!("/etc/kubernetes/{name}.yaml"), setting.text()?);
        let argument = format!("{flag}={}", file.path);
        files.push(file);
        Some(argument)
    };
    let authentication = write(
        root.get("authentication_config"),
        "authentication-config",
        "authentication",
    );
    add(server, API_SERVER, authentication);
    let Some(policy) = write(
        renamed(root, "audit_policy_config"),
        "audit-policy-file",
        "audit-policy",
    ) else {
        return;
    };
    let log = [
        ("path", "path", "/var/log/k3s-audit/audit.log"),
        ("maxage", "max_age", "30"),
        ("maxbackup", "max_backups", "10"),
        ("maxsize", "max_size", "100"),
    ];
    let log = log.map(|(flag, name, usual)| {
        let value = root.any(
            &format!("audit_log_{name}"),
            &[&format!("k3s_audit_log_{flag}")],
        );
        format!("audit-log-{flag}={}", value.text().unwrap_or(usual.into()))
    });
    add(server, API_SERVER, std::iter::once(policy).chain(log));
}

/// Flags for k3s's command line, as the options of the same names.
fn command_line(line: &Setting<'_>, options: &mut Options) {
    let text = line.text().unwrap_or_default();
    if may_hold_credential(&text.replace("secrets-encryption", "")) {
        return line.give_up(CREDENTIAL);
    }
    let (mut words, mut flags) = (text.split_whitespace().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let Some(flag) = word
            .strip_prefix("--")
            .filter(|_| !text.contains(['"', '\'', '$', '\\', '`']))
        else {
            return line.give_up("only a shell can split it: write these flags as k3s's options");
        };
        flags.push(match flag.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (flag, words.next_if(|next| !next.starts_with('-'))),
        });
    }
    for (name, value) in flags {
        let is_list = name.ends_with("-arg")
            || ["disable", "tls-san", "node-label", "node-taint"].contains(&name);
        if is_list {
            add(options, name, value.map(String::from));
        } else {
            options.insert(name.into(), value.map_or(true.into(), Value::from));
        }
    }
}

fn texts(value: Value) -> Vec<String> {
    let one = value.as_str().map(|text| vec![text.to_owned()]);
    one.or(serde_json::from_value(value).ok())
        .unwrap_or_default()
}

/// Adds to an option that is a list.
pub(super) fn add(options: &mut Options, name: &str, items: impl IntoIterator<Item = String>) {
    let mut list = options.get(name).cloned().map(texts).unwrap_or_default();
    list.extend(items);
    if !list.is_empty() {
        options.insert(name.into(), list.into());
    }
}

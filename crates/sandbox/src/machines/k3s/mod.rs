//! k3s: founding, joining and snapshots, from the configuration and the files on the machine.

mod config;
mod controllers;
mod credentials;
mod encryption;
mod rotation;
mod server;

use serde_json::json;

use self::config::Config;
pub(super) use self::controllers::{follow_manifests, run_controllers};
use self::credentials::Role;
pub(super) use self::rotation::rotate_token;
use super::guest::API_PORT;
use super::kube::{self, Kubelet, SYSTEM, secret_value};
use super::linux::{self, Arguments, Exit, Failure, Process};
use super::state::State;
use super::text::{random_uuid, sha256};

pub(super) const DATABASE: &str = "/var/lib/rancher/k3s/server/db/etcd/member/snap/db";
pub(super) const KUBELET_CERTIFICATE: &str = "/var/lib/rancher/k3s/agent/client-kubelet.crt";
const TOMBSTONE: &str = "/var/lib/rancher/k3s/server/db/etcd/tombstone";
const NODE_PASSWORD: &str = "/etc/rancher/node/password";
const PASSWORD_SUFFIX: &str = ".node-password.k3s";
const SNAPSHOTS: &str = "/var/lib/rancher/k3s/server/db/snapshots";

pub(super) fn command(process: &mut Process<'_>, version: &str, words: &[String]) -> Exit {
    let valued = match words.first().map(String::as_str) {
        Some("server" | "agent") => config::flags_with_values(words),
        _ => vec![
            "path",
            "name",
            "dir",
            "etcd-snapshot-dir",
            "config",
            "token",
            "server",
        ],
    };
    let arguments = Arguments::parse(words, &valued);
    if arguments.has(&["version", "v"]) {
        process.print_line(format!("k3s version {version} (simulated)"));
        return Ok(());
    }
    process.require_root()?;
    if !process.guest()?.is_healthy() {
        return Err("input/output error".into());
    }
    let config = Config::read(process, words, &arguments)?;
    let as_server = credentials::with_token(&process.linux()?.files, &config);
    match arguments.operands[..] {
        ["server"] if config.is_set("cluster-reset") => server::reset(process, &as_server, version),
        ["server"] if process.is_service => server::start(process, &as_server, version),
        ["agent"] if process.is_service => start_agent(process, &config, version),
        ["secrets-encrypt", verb] => encryption::command(process, &config, version, verb),
        ["certificate", "rotate"] => rotation::discard_certificates(process),
        ["certificate", "rotate-ca"] if config.is_set("force") => {
            rotation::rotate_authorities(process, &config)
        }
        ["etcd-snapshot", "save"] => save_snapshot(process, &config),
        _ => Err(Failure::unsupported(words)),
    }
}

fn kubelet(process: &Process<'_>, config: &Config, version: &str) -> Exit<Kubelet> {
    let mut kubelet = Kubelet {
        version: version.to_owned(),
        annotations: config.annotations.clone(),
        ..Kubelet::default()
    };
    kubelet.name = config
        .value("node-name")
        .unwrap_or(process.linux()?.hostname.to_lowercase());
    for (key, flag) in [
        ("node-ip", "node-ip"),
        ("node-label", "node-labels"),
        ("node-taint", "register-with-taints"),
    ] {
        kubelet.flag(flag, &config.values(key).join(","))?;
    }
    for argument in config.values("kubelet-arg") {
        let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
        kubelet.flag(name, value)?;
    }
    if matches!(kubelet.addresses[..], [a, b, ..] if a.is_ipv4() == b.is_ipv4()) {
        return Err(
            "bad --node-ip: must contain either a single IP or a dual-stack pair of IPs".into(),
        );
    }
    kubelet.bind(process.guest()?)?;
    if let Some(wanted) = config.value("flannel-iface")
        && !linux::links(process)?
            .iter()
            .any(|(name, _)| *name == wanted)
    {
        return Err(format!("unable to find interface {wanted:?}").into());
    }
    Ok(kubelet)
}

fn start_agent(process: &mut Process<'_>, config: &Config, version: &str) -> Exit {
    let kubelet = kubelet(process, config, version)?;
    let server = config.value("server").ok_or("--server is required")?;
    let state = &*process.state;
    // An agent that has joined before remembers every server.
    let known = process
        .guest()?
        .enrolment
        .iter()
        .filter_map(|enrolment| state.clusters.get(&enrolment.cluster));
    let mut others = known
        .flat_map(|cluster| &cluster.members)
        .map(|member| std::net::SocketAddr::new(member.address, API_PORT));
    let found = state.find_api(process.id, &server);
    let api = found.or_else(|error| {
        others
            .find_map(|other| state.find_api(process.id, &other.to_string()).ok())
            .ok_or(error)
    });
    let cluster = api
        .map_err(|error| format!("failed to get CA certs: {error}"))?
        .cluster
        .clone();
    credentials::admit(process.state, &cluster, config, Role::Agent)?;

    let password = node_password(process)?;
    let secret = process.state.store(&cluster).get(
        "Secret",
        SYSTEM,
        &format!("{}{PASSWORD_SUFFIX}", kubelet.name),
    );
    if secret
        .and_then(|secret| secret_value(secret, "hash"))
        .is_some_and(|hash| hash != sha256(password))
    {
        return Err(format!("Node password rejected, duplicate hostname or contents of '{NODE_PASSWORD}' may not match").into());
    }
    start_kubelet(process, &cluster, kubelet)
}

/// An agent tells systemd that it has started only after its network policy controller has, and
/// that waits for the cloud controller to initialise the Node.
pub(super) fn is_still_starting(state: &State, id: &str) -> bool {
    let agent = state
        .guests
        .get(id)
        .filter(|guest| guest.etcd_data().is_none());
    let Some(kubelet) = agent.and_then(|guest| guest.running.kubelet.as_ref()) else {
        return false;
    };
    let (cluster, store) = (
        state.clusters.get(&kubelet.cluster),
        state.objects.get(&kubelet.cluster),
    );
    cluster.is_some_and(|cluster| credentials::shared(cluster, "disable-network-policy") != "true")
        && store.is_some_and(|store| kube::awaits_cloud_controller(store, &kubelet.name))
}

fn node_password(process: &mut Process<'_>) -> Exit<String> {
    if process.linux()?.files.get(NODE_PASSWORD).is_none() {
        process
            .linux_mut()?
            .files
            .put(NODE_PASSWORD, random_uuid().as_bytes(), 0o600);
    }
    process.read_text(NODE_PASSWORD)
}

/// The cluster of the server that runs on this machine, which k3s's commands call.
fn served_cluster(process: &Process<'_>) -> Exit<String> {
    let api = process.guest()?.api().ok_or("connection refused")?;
    Ok(api.cluster.clone())
}

fn start_kubelet(process: &mut Process<'_>, cluster: &str, mut kubelet: Kubelet) -> Exit {
    let hash = sha256(node_password(process)?);
    process.state.store(cluster).put(json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": format!("{}{PASSWORD_SUFFIX}", kubelet.name), "namespace": SYSTEM},
        "stringData": {"hash": hash},
    }));
    let backend = process
        .state
        .clusters
        .get(cluster)
        .and_then(|cluster| cluster.shared.get("flannel-backend"));
    kubelet.own_cni = backend.is_none_or(|backend| backend != "none");
    kubelet.cluster = cluster.to_owned();
    if !kubelet.external_cloud {
        kubelet
            .provider_id
            .get_or_insert(format!("k3s://{}", kubelet.name));
    }
    // A node is told the servers' options once, as it starts.
    let shared = process.state.clusters.get(cluster).map(|it| &it.shared);
    let embeds = shared
        .and_then(|it| it.get("embedded-registry"))
        .cloned()
        .unwrap_or_default();
    (process.linux_mut()?.files).put("/run/k3s/embedded-registry", embeds.as_bytes(), 0o644);
    let stored = process
        .state
        .clusters
        .get(cluster)
        .ok_or("the cluster is gone")?;
    let (roots, own) = (
        credentials::shared(stored, "server-ca.crt").to_owned(),
        credentials::authority(stored, "client-ca").leaf()?,
    );
    let files = &mut process.linux_mut()?.files;
    files.put(KUBELET_CERTIFICATE, own.as_bytes(), 0o644);
    files.put(
        "/var/lib/rancher/k3s/agent/server-ca.crt",
        roots.as_bytes(),
        0o600,
    );
    if kubelet.fails {
        process.print_line(kube::KUBELET_FAILURE);
    }
    process.state.start_kubelet(process.id, kubelet);
    process.state.edit_running(process.id, |running| {
        running.credentials = Some((roots, Some(own)))
    });
    Ok(())
}

fn save_snapshot(process: &mut Process<'_>, config: &Config) -> Exit {
    let api = process
        .guest()?
        .api()
        .filter(|api| process.state.has_quorum(&api.cluster));
    let snapshot = api
        .and_then(|api| process.state.snapshot(&api.cluster))
        .ok_or("etcd is not available on this server")?;
    if config
        .value("dir")
        .and(config.value("etcd-snapshot-dir"))
        .is_some()
    {
        return Err("Cannot use two forms of the same flag: etcd-snapshot-dir dir".into());
    }
    let directory = config
        .value("dir")
        .or(config.value("etcd-snapshot-dir"))
        .unwrap_or_else(|| SNAPSHOTS.to_owned());
    let prefix = config
        .value("name")
        .unwrap_or_else(|| "on-demand".to_owned());
    let path = format!(
        "{directory}/{prefix}-{}-{}",
        process.linux()?.hostname,
        process.state.now / 1000
    );
    let (path, snapshot) = match config.is_set("etcd-snapshot-compress") {
        true => (path + ".zip", [b"PK", &snapshot[..]].concat()),
        false => (path, snapshot),
    };
    process.linux_mut()?.files.put(&path, &snapshot, 0o600);
    Ok(())
}

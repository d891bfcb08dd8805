//! `k3s server`, with embedded etcd.

use super::config::Config;
use super::credentials::{self, Role, Token, shared};
use super::{DATABASE, encryption, follow_manifests, kubelet, start_kubelet};
use crate::machines::cluster::{Cluster, Flavor, Member, Membership, Snapshot};
use crate::machines::guest::ApiServer;
use crate::machines::kube::{self, Kubelet};
use crate::machines::linux::{Exit, Process};
use crate::machines::text::random_uuid;
use crate::machines::tls::{Authority, Clients, Serving};

const BACKENDS: [&str; 4] = ["none", "vxlan", "host-gw", "wireguard-native"];
const COREDNS: &str = "rancher/mirrored-coredns-coredns:1.12.3";

pub(super) fn start(process: &mut Process<'_>, config: &Config, version: &str) -> Exit {
    let mut kubelet = kubelet(process, config, version)?;
    let backend = config.value("flannel-backend");
    if let Some(backend) = backend.filter(|it| !BACKENDS.contains(&it.as_str())) {
        return Err(format!("unsupported flannel backend '{backend}' for Linux").into());
    }
    // It then starts afresh, and joins as a new member.
    if process.linux()?.files.get(super::TOMBSTONE).is_some() {
        process
            .linux_mut()?
            .files
            .remove("/var/lib/rancher/k3s/server/db/etcd");
    }
    let membership = match (process.linux()?.etcd_data(), config.value("server")) {
        (Some(membership), _) => resume(process, config, membership)?,
        (None, Some(server)) => join(process, config, &server, &kubelet)?,
        (None, None) if config.is_set("cluster-init") => found(process, config, &kubelet)?,
        (None, None) => return Err("the sandbox simulates k3s only with embedded etcd".into()),
    };
    let cluster = process
        .state
        .clusters
        .get_mut(&membership.cluster)
        .ok_or("the cluster is gone")?;
    cluster.shared.extend(config.critical());
    let cluster = cluster.clone();
    store_data(process, &cluster, &membership)?;
    encryption::load(process, &cluster, config)?;
    if !config.disables("coredns") {
        process
            .state
            .store(&membership.cluster)
            .create(kube::coredns(COREDNS));
    }
    let authority = super::rotation::load(process, &membership.cluster)?;
    let api = api_server(&cluster, &membership, config, &kubelet, authority);
    process.state.edit_running(process.id, |running| {
        (running.etcd, running.api) = (Some(membership.clone()), Some(api))
    });
    let roles = ["control-plane", "etcd"]
        .map(|role| (format!("node-role.kubernetes.io/{role}"), "true".to_owned()));
    kubelet.labels.extend(roles);
    start_kubelet(process, &membership.cluster, kubelet)?;
    follow_manifests(process.state, process.id);
    Ok(())
}

/// With data on the disk, `server` and `cluster-init` count for nothing.
fn resume(process: &Process<'_>, config: &Config, membership: Membership) -> Exit<Membership> {
    let cluster = process
        .state
        .clusters
        .get(&membership.cluster)
        .filter(|cluster| cluster.has_member(membership.member));
    let cluster = cluster.ok_or(
        "this server is not a member of the etcd cluster: remove its db directory to rejoin",
    )?;
    Token::of(config)?.check_decrypts(cluster)?;
    credentials::check_files(&process.linux()?.files, cluster)?;
    Ok(membership)
}

fn found(process: &mut Process<'_>, config: &Config, kubelet: &Kubelet) -> Exit<Membership> {
    let token = Token::of(config)?;
    let mut cluster = Cluster::new(Flavor::K3s, &token.password);
    cluster.shared = credentials::gather(&process.linux()?.files, config)?;
    token.check_authority(&cluster)?;
    encryption::found(&mut cluster, config);
    Ok(process.state.found(process.id, cluster, member(kubelet)?))
}

fn join(
    process: &mut Process<'_>,
    config: &Config,
    server: &str,
    kubelet: &Kubelet,
) -> Exit<Membership> {
    let api = process
        .state
        .find_api(process.id, server)
        .map_err(|error| format!("failed to get CA certs: {error}"))?;
    let id = api.cluster.clone();
    credentials::admit(process.state, &id, config, Role::Server)?;
    let cluster = process
        .state
        .clusters
        .get(&id)
        .ok_or("the cluster is gone")?;
    if let Some((flag, _)) = config
        .critical()
        .iter()
        .find(|(flag, value)| shared(cluster, flag) != *value)
    {
        return Err(
            format!("critical configuration value mismatch between servers: {flag}").into(),
        );
    }
    if cluster
        .members
        .iter()
        .any(|member| node_of(member) == kubelet.name)
    {
        return Err("etcd cluster join failed: duplicate node name found, please use a unique name for this node".into());
    }
    let member = Member {
        learner: process.state.site.stalled_learners.contains(&kubelet.name),
        ..member(kubelet)?
    };
    let added = process.state.add_member(&id, member);
    Ok(added.map_err(|error| format!("etcd cluster join failed: {error}"))?)
}

/// `--cluster-reset`: this server becomes the only member, with its own data or a snapshot's.
pub(super) fn reset(process: &mut Process<'_>, config: &Config, version: &str) -> Exit {
    if config.value("server").is_some() {
        return Err("cannot perform cluster-reset while server URL is set - remove server from configuration before resetting".into());
    }
    if process.guest()?.running.kubelet.is_some() {
        return Err("listen tcp :6443: bind: address already in use".into());
    }
    let bytes = match config.value("cluster-reset-restore-path") {
        Some(path) => process.read(&path)?,
        None => process
            .linux()?
            .etcd_data()
            .and_then(|membership| process.state.snapshot(&membership.cluster))
            .ok_or("no etcd data to reset")?,
    };
    let snapshot = Snapshot::parse(&bytes)?;
    Token::of(config)?.check_decrypts(&snapshot.cluster)?;
    // The real one writes this password into its file, and fails only at its next start.
    if config.value(credentials::AGENT_TOKEN).is_some_and(|it| {
        it.rsplit(':').next() != Some(shared(&snapshot.cluster, credentials::AGENT_TOKEN))
    }) {
        return Err("cred/passwd newer than datastore and could cause a cluster outage".into());
    }
    let (cluster, member) = (
        snapshot.cluster.clone(),
        member(&kubelet(process, config, version)?)?,
    );
    let membership = process.state.restore(process.id, snapshot, member);
    store_data(process, &cluster, &membership)?;
    process.print_line(
        "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now.",
    );
    Ok(())
}

fn store_data(process: &mut Process<'_>, cluster: &Cluster, membership: &Membership) -> Exit {
    let files = &mut process.linux_mut()?.files;
    credentials::write_files(files, cluster);
    files.put(DATABASE, &membership.to_bytes(), 0o600);
    Ok(())
}

fn member(kubelet: &Kubelet) -> Result<Member, String> {
    Ok(Member::new(
        &format!("{}-{:08x}", kubelet.name, fastrand::u32(..)),
        kubelet.address()?,
    ))
}

pub(super) fn node_of(member: &Member) -> &str {
    member
        .name
        .rsplit_once('-')
        .map_or(&member.name, |(node, _)| node)
}

fn api_server(
    cluster: &Cluster,
    membership: &Membership,
    config: &Config,
    kubelet: &Kubelet,
    authority: Authority,
) -> ApiServer {
    let mut names = kube::service_names(
        shared(cluster, "cluster-domain"),
        shared(cluster, "service-cidr"),
    );
    let configured = ["tls-san", "node-external-ip", "advertise-address"]
        .into_iter()
        .flat_map(|flag| config.list(flag));
    names.extend(
        configured
            .chain(["localhost", "127.0.0.1", "::1", &kubelet.name])
            .map(str::to_owned),
    );
    names.extend(kubelet.addresses.iter().map(ToString::to_string));

    ApiServer {
        cluster: membership.cluster.clone(),
        version: kubelet.version.clone(),
        tls: Serving {
            authority,
            names,
            clients: Clients::Optional(shared(cluster, "client-ca.crt").to_owned()),
        },
        instance: random_uuid(),
    }
}

//! `kubeadm init`, `join` and `reset`.

use std::net::SocketAddr;

use super::config::Config;
use super::node::{self, API_MANIFEST};
use super::phases::{self, ADMIN_CREDENTIALS, kubeconfig, put};
use super::{DATABASE, KUBELET_CREDENTIALS, MANIFESTS, PKI};
use super::{certificates, flags};
use crate::machines::cluster::{Cluster, Flavor, Member, Membership};
use crate::machines::guest::API_PORT;
use crate::machines::keys;
use crate::machines::kube::{NODES, SYSTEM, Store, has_condition, secret_value};
use crate::machines::linux::{Exit, Process};
use crate::machines::text::{JsonExt, has_passed, sha256};
use crate::machines::tls::{self, Authority};

pub(super) const AUTHORITIES: &[&str] = &["ca", "front-proxy-ca", "etcd/ca"];
pub(super) const NODE_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

pub(super) fn preflight(process: &mut Process<'_>, config: &Config, ignored: &str) -> Exit {
    phases::pull_images(process)?;
    let linux = process.linux()?;
    let checks = [
        (
            "FileContent--proc-sys-net-ipv4-ip_forward",
            !linux.forwards(),
        ),
        (
            "FileAvailable--etc-kubernetes-kubelet.conf",
            linux.files.get(KUBELET_CREDENTIALS).is_some(),
        ),
        (
            "FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml",
            linux.files.get(API_MANIFEST).is_some(),
        ),
        (
            "DirAvailable--var-lib-etcd",
            config.is_control_plane() && linux.files.get(DATABASE).is_some(),
        ),
    ];
    match checks.iter().find(|(name, failed)| {
        *failed
            && !ignored
                .split(',')
                .any(|ignored| ignored == *name || ignored == "all")
    }) {
        Some((name, _)) => {
            Err(format!("[preflight] Some fatal errors occurred: [ERROR {name}]").into())
        }
        None => Ok(()),
    }
}

pub(super) fn init(
    process: &mut Process<'_>,
    config: &Config,
    kubeadm: &str,
    ignored: &str,
) -> Exit {
    phases::check_skew(kubeadm, config.version())?;
    preflight(process, config, ignored)?;
    for name in AUTHORITIES {
        if node::authority(&process.linux()?.files, name).is_none() {
            let subject = if *name == "ca" {
                "kubernetes".to_owned()
            } else {
                name.replace('/', "-")
            };
            let Authority { certificate, key } = Authority::named(&subject, keys::rsa()?)?;
            put(process, &format!("{PKI}/{name}.crt"), &certificate)?;
            put(process, &format!("{PKI}/{name}.key"), &key)?;
        }
    }
    if process
        .linux()?
        .files
        .get(&format!("{PKI}/sa.key"))
        .is_none()
    {
        let key = keys::rsa()?;
        put(process, &format!("{PKI}/sa.pub"), &keys::public_half(&key)?)?;
        put(process, &format!("{PKI}/sa.key"), &key)?;
    }
    let (authority, member) = (load_authorities(process)?, member(process, config)?);
    let own_endpoint = SocketAddr::new(member.address, API_PORT).to_string();
    let membership = match process.linux()?.etcd_data() {
        Some(restored) => restored,
        None => process.state.found(
            process.id,
            Cluster::new(Flavor::Kubeadm, &authority.certificate),
            member,
        ),
    };
    start_control_plane(
        process,
        config,
        &membership,
        config.endpoint().unwrap_or(&own_endpoint),
    )?;
    // admin.conf has no rights yet, so a kube-vip that uses it never wins its election.
    let vip = process
        .linux()?
        .files
        .texts_in(MANIFESTS)
        .find(|(_, text)| text.contains("kube-vip"));
    if vip.is_some_and(|(_, text)| !text.contains("super-admin.conf")) {
        return Err(
            "could not bootstrap the admin user in file admin.conf: context deadline exceeded"
                .into(),
        );
    }
    phases::upload(process, config)?;
    phases::publish(process)?;
    phases::add_ons(process, config)
}

pub(super) fn join(
    process: &mut Process<'_>,
    config: &Config,
    kubeadm: &str,
    ignored: &str,
) -> Exit {
    preflight(process, config, ignored)?;
    let discovery = &config.node["discovery"]["bootstrapToken"];
    let endpoint = discovery["apiServerEndpoint"].text();
    let api = process
        .state
        .find_api(process.id, endpoint)
        .map_err(|error| format!("couldn't validate the identity of the API Server: {error}"))?;
    let (cluster, signer) = (api.cluster.clone(), api.tls.authority.clone());
    let info = process
        .state
        .store(&cluster)
        .get("ConfigMap", "kube-public", "cluster-info");
    let certificate = info
        .and_then(|it| certificates::trusted_by(it["data"]["kubeconfig"].text()))
        .unwrap_or_default();
    let mut pins = certificate.split_inclusive("END CERTIFICATE-----").map(pin);
    if !pins.any(|it| discovery["caCertHashes"].strings().contains(&it))
        || !tls::is_trusted(&signer.certificate, &certificate)
    {
        return Err("couldn't validate the identity of the API Server: certificate signed by unknown authority".into());
    }
    if !process.state.has_quorum(&cluster) {
        return Err(
            "couldn't validate the identity of the API Server: etcdserver: request timed out"
                .into(),
        );
    }
    let name = config.node_name(process)?;
    let store = process.state.store(&cluster);
    check_token(store, discovery["token"].text())
        .ok_or("the bootstrap token is unknown or has expired: Unauthorized")?;
    if store
        .get(NODES, "", &name)
        .is_some_and(|node| has_condition(node, "Ready"))
    {
        return Err(format!(
            "a Node with name {name:?} and status \"Ready\" already exists in the cluster"
        )
        .into());
    }
    let (config, endpoint) = (
        config.with_uploaded(store)?,
        &phases::published_endpoint(store)?,
    );
    process.state.find_api(process.id, endpoint)?;
    phases::check_skew(kubeadm, config.version())?;
    if !config.is_control_plane() {
        put(process, &format!("{PKI}/ca.crt"), &certificate)?;
        enrol(process, &config, &cluster, endpoint, &signer)?;
        return simulate_api_restart(process, &name, endpoint);
    }
    let endpoint = config.endpoint().ok_or("unable to add a new control plane instance to a cluster that doesn't have a stable controlPlaneEndpoint")?;
    if let Some(key) = config.node["controlPlane"]["certificateKey"].as_str() {
        flags::download_certificates(process, &cluster, key)?;
    }
    if !tls::is_trusted(&load_authorities(process)?.certificate, &certificate) {
        return Err("the certificate authority on this node is not the cluster's".into());
    }
    let member = member(process, &config)?;
    let membership = process
        .state
        .add_member(&cluster, member)
        .map_err(|error| format!("error execution phase check-etcd: {error}"))?;
    start_control_plane(process, &config, &membership, endpoint)
}

/// The last request of a join, if a test has asked for it to meet an API server that restarts.
fn simulate_api_restart(process: &mut Process<'_>, name: &str, endpoint: &str) -> Exit {
    let left = process.state.site.interrupted_joins.get_mut(name);
    let Some(left) = left.filter(|left| **left > 0) else {
        return Ok(());
    };
    *left -= 1;
    process.state.site_changed = true;
    Err(format!("error execution phase kubelet-start: Get \"https://{endpoint}/api/v1/nodes/{name}\": dial tcp {endpoint}: connect: connection refused").into())
}

fn member(process: &Process<'_>, config: &Config) -> Exit<Member> {
    Ok(Member::new(
        &config.node_name(process)?,
        config.advertised_address(process)?,
    ))
}

/// Checks what all control planes must share, and returns the cluster's own authority.
fn load_authorities(process: &Process<'_>) -> Exit<Authority> {
    let files = &process.linux()?.files;
    if files.get(&format!("{PKI}/sa.key")).is_some()
        && files.get(&format!("{PKI}/sa.pub")).is_none()
    {
        return Err("failure loading key for service account: sa.pub is missing".into());
    }
    let load = |name: &&str| {
        let authority = node::authority(files, name).ok_or("no such file".to_owned());
        authority
            .and_then(|pair| Authority::load(&pair.certificate, &pair.key))
            .map_err(|error| format!("failure loading {name}: {error}"))
    };
    let authorities: Vec<Authority> = AUTHORITIES.iter().map(load).collect::<Result<_, _>>()?;
    Ok(authorities.into_iter().next().unwrap_or_default())
}

fn start_control_plane(
    process: &mut Process<'_>,
    config: &Config,
    membership: &Membership,
    endpoint: &str,
) -> Exit {
    process
        .linux_mut()?
        .files
        .put(DATABASE, &membership.to_bytes(), 0o600);
    for file in [
        "pki/etcd/healthcheck-client.crt",
        "pki/etcd/healthcheck-client.key",
    ] {
        put(process, &format!("/etc/kubernetes/{file}"), "")?;
    }
    put(
        process,
        ADMIN_CREDENTIALS,
        &kubeconfig(&membership.cluster, endpoint),
    )?;
    phases::api_certificate(process, config)?;
    certificates::renew(process)?;
    phases::control_plane(process, config)?;
    phases::etcd(process, config)?;
    enrol(
        process,
        config,
        &membership.cluster,
        endpoint,
        &load_authorities(process)?,
    )
}

fn enrol(
    process: &mut Process<'_>,
    config: &Config,
    cluster: &str,
    endpoint: &str,
    signer: &Authority,
) -> Exit {
    let trusted = certificates::trusting(&process.read_text(&format!("{PKI}/ca.crt"))?);
    put(
        process,
        KUBELET_CREDENTIALS,
        &(kubeconfig(cluster, endpoint) + &trusted),
    )?;
    certificates::enrol(process, signer)?;
    phases::start_kubelet(process, config)
}

pub(super) fn pin(certificate: &str) -> String {
    format!(
        "sha256:{}",
        sha256(tls::public_key_info(certificate).unwrap_or_default())
    )
}

fn check_token(store: &Store, token: &str) -> Option<()> {
    let (id, password) = token.split_once('.')?;
    let secret = store.get("Secret", SYSTEM, &format!("bootstrap-token-{id}"))?;
    let field = |name| secret_value(secret, name);
    let valid = secret["type"] == "bootstrap.kubernetes.io/token"
        && (field("token-id")?, field("token-secret")?) == (id.to_owned(), password.to_owned())
        && field("usage-bootstrap-authentication")? == "true"
        && field("auth-extra-groups")?.contains(NODE_GROUP)
        && field("expiration").is_none_or(|expiry| !has_passed(&expiry));
    valid.then_some(())
}

/// Goes on whether or not the etcd member can be removed, and leaves the Node object behind.
pub(super) fn reset(process: &mut Process<'_>, skipped_phases: &str) -> Exit {
    process.state.leave_kubernetes(process.id);
    if let Some(membership) = process.guest()?.running.etcd.clone()
        && !skipped_phases.contains("remove-etcd-member")
        && let Err(error) = process
            .state
            .remove_member(&membership.cluster, membership.member)
    {
        process.print_line(format!("[reset] Failed to remove etcd member: {error}"));
    }
    process.run_quietly(&["systemctl", "stop", "kubelet"]);
    let files = &mut process.linux_mut()?.files;
    // Only a node that has etcd's manifest knows where its data is.
    let data = files.get(node::ETCD_MANIFEST).map(|_| "/var/lib/etcd");
    for directory in [MANIFESTS, PKI, "/var/lib/kubelet"].into_iter().chain(data) {
        files.remove(directory);
        files.make_directories(directory);
    }
    files.remove(KUBELET_CREDENTIALS);
    files.remove("/etc/kubernetes/admin.conf");
    process.state.stop_kubernetes(process.id);
    Ok(())
}

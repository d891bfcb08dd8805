//! `kubeadm init` and `join` without a file: what their flags mean, and what `init` hands out.

use serde_json::{Map, Value, json};

use super::PKI;
use super::config::{API_VERSION, Config};
use super::joining::{AUTHORITIES, NODE_GROUP, pin};
use super::phases::{published_endpoint, put, reach_cluster};
use crate::machines::kube::{SYSTEM, secret_value};
use crate::machines::linux::{Arguments, Exit, Process};
use crate::machines::text::{JsonExt, bootstrap_token, random_uuid, sha256};

/// Holds the authorities for other control planes. The real one is encrypted with their key.
const UPLOADED: &str = "kubeadm-certs";
const KEY_DIGEST: &str = "key-digest";

pub(super) const WITH_VALUES: &[&str] = &[
    "apiserver-advertise-address",
    "certificate-key",
    "config",
    "control-plane-endpoint",
    "cri-socket",
    "discovery-token-ca-cert-hash",
    "ignore-preflight-errors",
    "image-repository",
    "kubernetes-version",
    "node-name",
    "o",
    "pod-network-cidr",
    "service-cidr",
    "skip-phases",
    "token",
];

/// The configuration, with the defaults that kubeadm spells out when it uploads one.
pub(super) fn config(arguments: &Arguments<'_>, kubeadm: &str) -> Config {
    let flag = |name| arguments.value(&[name]);
    let mut cluster = json!({
        "apiServer": {}, "apiVersion": API_VERSION, "caCertificateValidityPeriod": "87600h0m0s",
        "certificateValidityPeriod": "8760h0m0s", "certificatesDir": PKI, "clusterName": "kubernetes",
        "controllerManager": {}, "dns": {}, "encryptionAlgorithm": "RSA-2048",
        "etcd": {"local": {"dataDir": "/var/lib/etcd"}},
        "imageRepository": flag("image-repository").unwrap_or("registry.k8s.io"),
        "kind": "ClusterConfiguration",
        "kubernetesVersion": flag("kubernetes-version").unwrap_or(kubeadm),
        "networking": {"dnsDomain": "cluster.local", "serviceSubnet": flag("service-cidr").unwrap_or("10.96.0.0/12")},
        "proxy": {}, "scheduler": {},
    });
    if let Some(endpoint) = flag("control-plane-endpoint") {
        cluster.set(&["controlPlaneEndpoint"], endpoint);
    }
    if let Some(range) = flag("pod-network-cidr") {
        cluster.set(&["networking", "podSubnet"], range);
    }
    let local = json!({"advertiseAddress": flag("apiserver-advertise-address")});
    let mut node = json!({"nodeRegistration": {"name": flag("node-name")}});
    if let ["join", endpoint] = arguments.operands[..] {
        let discovery = json!({
            "apiServerEndpoint": endpoint, "token": flag("token"),
            "caCertHashes": [flag("discovery-token-ca-cert-hash")],
        });
        node.set(&["discovery", "bootstrapToken"], discovery);
        if arguments.has(&["control-plane"]) {
            let own = json!({"localAPIEndpoint": local, "certificateKey": flag("certificate-key")});
            node.set(&["controlPlane"], own);
        }
    } else {
        node.set(&["kind"], "InitConfiguration");
        node.set(&["localAPIEndpoint"], local);
    }
    Config {
        node,
        cluster,
        ..Config::default()
    }
}

fn shared_files() -> impl Iterator<Item = String> {
    let pairs = AUTHORITIES
        .iter()
        .map(|it| [format!("{it}.crt"), format!("{it}.key")]);
    pairs
        .chain([["sa.pub", "sa.key"].map(str::to_owned)])
        .flatten()
}

/// Makes the first join token, and prints the commands that use it.
pub(super) fn invite(process: &mut Process<'_>, uploads_certificates: bool) -> Exit {
    let (cluster, token) = (reach_cluster(process)?, bootstrap_token());
    let (id, password) = token.split_once('.').unwrap_or_default();
    let secret = |name: &str, kind: &str, data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM}, "type": kind, "stringData": data});
    let fields = json!({
        "token-id": id, "token-secret": password, "auth-extra-groups": NODE_GROUP,
        "usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
    });
    let store = process.state.store(&cluster);
    store.put(secret(
        &format!("bootstrap-token-{id}"),
        "bootstrap.kubernetes.io/token",
        fields,
    ));
    let join = format!(
        "kubeadm join {} --token {token} --discovery-token-ca-cert-hash {}",
        published_endpoint(store)?,
        pin(&process.read_text(&format!("{PKI}/ca.crt"))?),
    );
    if uploads_certificates {
        let key = sha256(random_uuid());
        let mut files = Map::from_iter([(KEY_DIGEST.to_owned(), sha256(&key).into())]);
        for name in shared_files() {
            let text = process.read_text(&format!("{PKI}/{name}"))?;
            files.insert(name.replace('/', "-"), text.into());
        }
        process
            .state
            .store(&cluster)
            .put(secret(UPLOADED, "Opaque", files.into()));
        process.print_line(format!("{join} --control-plane --certificate-key {key}"));
    }
    process.print_line(join);
    Ok(())
}

pub(super) fn download_certificates(process: &mut Process<'_>, cluster: &str, key: &str) -> Exit {
    let secret = process
        .state
        .store(cluster)
        .get("Secret", SYSTEM, UPLOADED)
        .cloned();
    let secret = secret.ok_or("Secret \"kubeadm-certs\" was not found")?;
    if secret_value(&secret, KEY_DIGEST) != Some(sha256(key)) {
        return Err("error decoding secret data with provided key".into());
    }
    shared_files().try_for_each(|name| {
        let text = secret_value(&secret, &name.replace('/', "-")).unwrap_or_default();
        put(process, &format!("{PKI}/{name}"), &text)
    })
}

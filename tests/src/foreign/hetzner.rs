//! What the tools for Hetzner have in common.

use std::path::{Path, PathBuf};

use keelwright_sandbox::{Sandbox, Service};
use serde_json::{Value, json};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use super::{Node, call, run, save};

pub(super) const EVERYONE: &[&str] = &["0.0.0.0/0", "::/0"];
pub(super) const OFFICE: &str = "203.0.113.0/24";

/// Makes a resource, such as a `server`, and returns it.
pub(super) async fn create(sandbox: &Sandbox, kind: &str, body: Value) -> Value {
    call(
        sandbox,
        Service::Hetzner,
        "POST",
        &format!("/v1/{kind}s"),
        body,
    )
    .await[kind]
        .take()
}

pub(super) async fn act(
    sandbox: &Sandbox,
    kind: &str,
    resource: &Value,
    action: &str,
    body: Value,
) {
    let path = format!("/v1/{kind}s/{}/actions/{action}", resource["id"]);
    call(sandbox, Service::Hetzner, "POST", &path, body).await;
}

/// A rule that lets traffic in. ICMP has no port.
pub(super) fn rule(protocol: &str, port: Option<&str>, sources: &[&str]) -> Value {
    json!({"direction": "in", "protocol": protocol, "port": port, "source_ips": sources})
}

/// A load balancer's TCP service, with the health check that Hetzner fills in.
pub(super) fn service(port: u16, proxyprotocol: bool) -> Value {
    json!({
        "protocol": "tcp", "listen_port": port, "destination_port": port, "proxyprotocol": proxyprotocol,
        "health_check": {"protocol": "tcp", "port": port, "interval": 15, "timeout": 10, "retries": 3},
    })
}

/// A server as it is now, which is in one network.
pub(super) async fn node(sandbox: &Sandbox, server: &Value, is_control_plane: bool) -> Node {
    let path = format!("/v1/servers/{}", server["id"]);
    let server = &call(sandbox, Service::Hetzner, "GET", &path, Value::Null).await["server"];
    let address = |it: &Value| it["ip"].as_str().unwrap().parse().unwrap();
    Node {
        name: server["name"].as_str().unwrap().to_owned(),
        address: address(&server["private_net"][0]),
        public: Some(address(&server["public_net"]["ipv4"])),
        is_control_plane,
    }
}

/// Writes `id_ed25519` and its `.pub`, and returns the first's path and the second's text.
pub(super) fn ssh_keygen(folder: &Path) -> (PathBuf, String) {
    let seed = std::array::from_fn(|_| fastrand::u8(..));
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    let public = format!(
        "{} ops@laptop",
        key.public_key().to_openssh().unwrap().trim()
    );
    save(folder, "id_ed25519.pub", &format!("{public}\n"));
    (
        save(
            folder,
            "id_ed25519",
            &key.to_openssh(LineEnding::LF).unwrap(),
        ),
        public,
    )
}

/// The public half of the key that a machine made for itself.
pub(super) fn host_key(sandbox: &Sandbox, machine: &str) -> String {
    let key = PrivateKey::from_openssh(run(sandbox, machine, "cat /etc/ssh/ssh_host_ed25519_key"));
    key.unwrap().public_key().to_openssh().unwrap()
}

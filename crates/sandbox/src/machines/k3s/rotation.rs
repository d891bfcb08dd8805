//! `k3s certificate` and the rotation of the token. They change the datastore, which a server reads as it starts.

use serde_json::{Value, json};

use super::config::Config;
use super::credentials::{self, AGENT_TOKEN, AUTHORITIES, DIRECTORY, TOKEN, shared};
use crate::machines::cluster::Cluster;
use crate::machines::linux::{Exit, Failure, Process};
use crate::machines::text::{JsonExt, sha256};
use crate::machines::tls::{self, Authority};

/// The digests of what the datastore once held. A server replaces such a file, and refuses any other.
pub(super) const OLDER: &str = "older-files";
/// The authority of the certificate on port 6443, which all servers share and keep until told otherwise.
const SERVING: &str = "serving-authority";
const REGENERATE: &str = "/var/lib/rancher/k3s/server/tls/dynamic-cert-regenerate";
const PASSWORDS: &str = "/var/lib/rancher/k3s/server/cred/passwd";
/// Stands for the server's memory: the password that it read as it started.
const LOADED: &str = "/run/k3s/password";
const LEAVES: [&str; 3] = [
    "client-admin",
    "client-scheduler",
    "etcd/peer-server-client",
];
const RENEWED_WITHIN_DAYS: i64 = 120;

fn datastore<'a>(process: &'a mut Process<'_>) -> Exit<&'a mut Cluster> {
    let id = super::served_cluster(process)?;
    Ok(process
        .state
        .clusters
        .get_mut(&id)
        .ok_or("the cluster is gone")?)
}

/// What a server does as it starts. Returns the authority that it serves with.
pub(super) fn load(process: &mut Process<'_>, id: &str) -> Exit<Authority> {
    let regenerates = process.linux()?.files.get(REGENERATE).is_some();
    let cluster = process
        .state
        .clusters
        .get_mut(id)
        .ok_or("the cluster is gone")?;
    let kept = serde_json::from_str(shared(cluster, SERVING))
        .ok()
        .filter(|_| !regenerates);
    let serving = kept.unwrap_or_else(|| credentials::authority(cluster, "server-ca"));
    cluster
        .shared
        .insert(SERVING.to_owned(), json!(serving).to_string());
    let (signer, token) = (
        credentials::authority(cluster, "client-ca"),
        shared(cluster, TOKEN).to_owned(),
    );
    let passwords = format!(
        "{},node,node,k3s:agent\n{token},server,server,k3s:server\n",
        shared(cluster, AGENT_TOKEN)
    );

    let files = &mut process.linux_mut()?.files;
    files.remove(REGENERATE);
    files.put(PASSWORDS, passwords.as_bytes(), 0o600);
    files.put(LOADED, token.as_bytes(), 0o600);
    for path in LEAVES.map(|name| format!("{DIRECTORY}/{name}.crt")) {
        if files.text(&path).and_then(tls::days_left) < Some(RENEWED_WITHIN_DAYS) {
            files.put(&path, signer.leaf()?.as_bytes(), 0o644);
        }
    }
    Ok(serving)
}

pub(super) fn discard_certificates(process: &mut Process<'_>) -> Exit {
    let key = process.read(&format!("{DIRECTORY}/server-ca.key"))?;
    let copy = format!("{DIRECTORY}-{}/server-ca.key", process.state.now / 1000);
    let files = &mut process.linux_mut()?.files;
    files.put(&copy, &key, 0o600);
    for name in LEAVES {
        files.remove(&format!("{DIRECTORY}/{name}.crt"));
    }
    files.put(REGENERATE, b"", 0o600);
    Ok(())
}

pub(super) fn rotate_authorities(process: &mut Process<'_>, config: &Config) -> Exit {
    let folder = config.value("path").ok_or("--path is required")?;
    let names = AUTHORITIES
        .iter()
        .flat_map(|it| [format!("{it}.crt"), format!("{it}.key")]);
    for name in names.chain(["service.key".to_owned()]) {
        let Ok(text) = process.read_text(&format!("{folder}/tls/{name}")) else {
            continue;
        };
        let shared = &mut datastore(process)?.shared;
        let older = shared.insert(name, text).unwrap_or_default();
        shared
            .entry(OLDER.to_owned())
            .or_default()
            .push_str(&sha256(older));
    }
    Ok(())
}

/// `PUT /v1-k3s/token`.
pub(in crate::machines) fn rotate_token(process: &mut Process<'_>, user: &str, body: &str) -> Exit {
    let refused = |status| {
        Failure::with_status(
            22,
            format!("(22) The requested URL returned error: {status}"),
        )
    };
    if user.strip_prefix("server:") != Some(&process.read_text(LOADED)?) {
        return Err(refused(401));
    }
    let new = serde_json::from_str::<Value>(body).map_err(|_| refused(400))?["newToken"]
        .text()
        .to_owned();
    let passwords = process.read_text(PASSWORDS)?;
    let of = |name: &str| {
        passwords
            .lines()
            .find_map(|it| Some(it.split_once(&format!(",{name},"))?.0))
            .unwrap_or_default()
    };
    let cluster = datastore(process)?;
    if of("server") != shared(cluster, TOKEN) {
        return Err(refused(500));
    }
    cluster.shared.extend([
        credentials::bootstrap_key(&new),
        (TOKEN.to_owned(), new.clone()),
        (AGENT_TOKEN.to_owned(), of("node").to_owned()),
    ]);
    process.write(PASSWORDS, passwords.replace(of("server"), &new).as_bytes())
}

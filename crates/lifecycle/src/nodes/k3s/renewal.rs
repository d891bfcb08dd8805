//! Giving k3s new certificates, and the cluster's present keys.
//!
//! Its keys live in the datastore, from which a server takes them as it starts. So they are changed
//! there, through a server that runs, and never on a disk.

use keelwright_pki::{K3sSecrets, Phase, Secret, Subject};
use keelwright_render::Entry;
use keelwright_render::k3s::{self as render, BINARY, CONFIG};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::config::{configure, running_entry};
use super::encryption;
use super::service::{restart, start, unit};
use crate::nodes::{credentials, kube_vip};
use crate::reach::{Context, Host, Machine};
use crate::{Error, Result};

const SERVER: &str = "/var/lib/rancher/k3s/server";
const PASSWORDS: &str = "/var/lib/rancher/k3s/server/cred/passwd";
const SCRATCH: &str = "/var/lib/rancher/k3s/keelwright-keys";
/// The server through which a token was saved has a file here that is named after it.
const SAVED_TOKENS: &str = "/var/lib/rancher/k3s/server/keelwright-tokens";

pub(super) fn certificates(node: &Machine) -> Vec<String> {
    let of_servers = [
        "client-admin",
        "client-auth-proxy",
        "client-controller",
        "client-k3s-cloud-controller",
        "client-kube-apiserver",
        "client-scheduler",
        "client-supervisor",
        "serving-kube-apiserver",
        "etcd/client",
        "etcd/peer-server-client",
        "etcd/server-client",
        "kube-controller-manager/kube-controller-manager",
        "kube-scheduler/kube-scheduler",
    ];
    let of_servers = of_servers
        .into_iter()
        .filter(|_| node.is_control_plane())
        .map(|name| format!("{SERVER}/tls/{name}.crt"));
    let of_all = [
        "client-k3s-controller",
        "client-kube-proxy",
        "client-kubelet",
        "serving-kubelet",
    ];
    of_servers
        .chain(of_all.map(|name| format!("/var/lib/rancher/k3s/agent/{name}.crt")))
        .collect()
}

pub(super) async fn renew(cx: &Context, node: &Machine, host: &Host) -> Result<()> {
    discard_certificates(node, host).await?;
    restart(cx, node, host).await?;
    kube_vip::restart(cx, host).await
}

/// A start alone keeps a server's certificates until their last 120 days. An agent always asks for new ones.
async fn discard_certificates(node: &Machine, host: &Host) -> Result<()> {
    if !node.is_control_plane() {
        return Ok(());
    }
    host.run_all(
        &[
            &["systemctl", "stop", unit(node)],
            &[BINARY, "certificate", "rotate"],
        ],
        &[],
    )
    .await?;
    // It has made a copy of them all, with the authorities' keys.
    for copy in host
        .run(&["ls", SERVER])
        .await?
        .lines()
        .filter(|name| name.starts_with("tls-"))
    {
        host.run(&["rm", "-rf", &format!("{SERVER}/{copy}")])
            .await?;
    }
    Ok(())
}

/// As `start`, with new certificates, and once the datastore has the keys of the secrets file.
pub(super) async fn start_with_present_keys(
    cx: &Context,
    node: &Machine,
    host: &Host,
    entry: Entry<'_>,
) -> Result<()> {
    credentials::note_changing(cx, host).await?;
    let secrets = cx.secrets()?;
    if node.is_control_plane() && secrets.revision() > 0 {
        let former = former_token(cx, node, host).await?;
        let is_unsaved = former.is_some() && !is_token_saved(cx).await?;
        let is_needed = is_unsaved
            || secrets
                .rotation()
                .is_some_and(|(subject, _)| subject != Subject::Tokens);
        if is_needed && host.service_state(unit(node)).await? != "active" {
            restart(cx, node, host).await?;
        }
        match (former, secrets.rotation()) {
            (Some(former), _) => {
                if is_unsaved {
                    save_token(cx, host, &former).await?;
                }
                // From now on no server starts with the former one.
                for server in cx.control_planes().iter().filter(|it| !cx.is_retired(it)) {
                    configure(
                        cx,
                        server,
                        &cx.host(server).await?,
                        running_entry(cx, server),
                    )
                    .await?;
                }
            }
            (None, Some((Subject::Encryption, phase))) => {
                encryption::rotate_among(cx, &cx.control_planes(), host, phase).await?
            }
            (None, _) => save_authorities(cx, host).await?,
        }
    }
    discard_certificates(node, host).await?;
    start(cx, node, host, entry).await?;
    let replaces_files = matches!(
        secrets.rotation(),
        Some((Subject::Ca | Subject::ServiceAccounts, _))
    );
    if replaces_files && node.is_control_plane() && !has_authorities(cx, host).await? {
        return Err(Error::unexpected(
            format!("k3s on {}", node.name),
            "it has not taken the keys that were saved for it",
        ));
    }
    credentials::note_loaded(cx, node, host).await
}

/// The password that a server's configuration has, if it is not the present one.
async fn former_token(cx: &Context, node: &Machine, host: &Host) -> Result<Option<Secret>> {
    #[derive(Deserialize)]
    struct Config {
        token: String,
    }
    let config =
        serde_saphyr::from_slice::<Config>(&super::config::in_force(cx, node, host).await?).ok();
    let password = config.as_ref().and_then(|it| it.token.rsplit(':').next());
    let secrets = cx.secrets()?;
    let present = secrets.k3s()?.server_password.expose();
    Ok(password
        .filter(|it| *it != present)
        .map(|it| it.to_owned().into()))
}

fn saved_token(cx: &Context) -> Result<String> {
    let secrets = cx.secrets()?;
    Ok(format!(
        "{SAVED_TOKENS}/{}",
        secrets.keyed_digest(secrets.k3s()?.server_password.expose())
    ))
}

async fn is_token_saved(cx: &Context) -> Result<bool> {
    for server in cx.control_planes().iter().filter(|it| !cx.is_retired(it)) {
        if cx
            .host(server)
            .await?
            .holds(&["test", "-e", &saved_token(cx)?])
            .await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The request of `k3s token rotate`, which would take the new token on its command line. The server
/// then saves its whole file of passwords, and so the agents' new one too.
async fn save_token(cx: &Context, host: &Host, former: &Secret) -> Result<()> {
    let secrets = cx.secrets()?;
    let keys = secrets.k3s()?;
    let line = |line: &str| match line.split_once(',') {
        Some((_, rest)) if rest.starts_with("node,") => {
            format!("{},{rest}\n", keys.agent_password.expose())
        }
        _ => format!("{line}\n"),
    };
    let passwords: String = host
        .run(&["cat", PASSWORDS])
        .await?
        .lines()
        .map(line)
        .collect();
    let staged = format!("{SAVED_TOKENS}/passwd");
    host.write(&staged, 0o600, passwords.as_bytes()).await?;
    let body = json!({"newToken": keys.server_password.expose()}).to_string();
    let settings = format!(
        "user = {}\ndata = {}\n",
        json!(format!("server:{}", former.expose())),
        json!(body)
    );
    let authorities = format!("{SERVER}/tls/server-ca.crt");
    let request = [
        "curl",
        "-fsS",
        "--max-time",
        "60",
        "--cacert",
        &authorities,
        "-X",
        "PUT",
        "--config",
        "-",
        "https://localhost:6443/v1-k3s/token",
    ];
    // In one command, which goes on if we are killed.
    host.run_all(
        &[
            &["mv", "-f", &staged, PASSWORDS],
            &request,
            &["touch", &saved_token(cx)?],
        ],
        settings.as_bytes(),
    )
    .await
    .map(drop)
}

/// Whether a server has started with the present authorities and service accounts' keys.
async fn has_authorities(cx: &Context, host: &Host) -> Result<bool> {
    let files = cx.render(render::authority_files)?;
    Ok(host.outdated(files).await?.is_empty())
}

/// Saves the authorities and the service accounts' keys, unless this server has started with them.
async fn save_authorities(cx: &Context, host: &Host) -> Result<()> {
    if has_authorities(cx, host).await? {
        return Ok(());
    }
    let mut files = cx.render(render::authority_files)?;
    for file in &mut files {
        file.path = file.path.replacen(SERVER, SCRATCH, 1);
    }
    host.write_all(&files).await?;
    // Without `--force` it takes only authorities that the old ones have signed.
    let saved = host
        .run(&[
            BINARY,
            "certificate",
            "rotate-ca",
            "--force",
            "--path",
            SCRATCH,
        ])
        .await;
    host.run(&["rm", "-rf", SCRATCH]).await?;
    saved.map(drop)
}

/// A snapshot opens only with the token of its day. If that is a former one, this puts it into the
/// server's configuration, and returns it.
pub(super) async fn use_token_of(
    cx: &Context,
    host: &Host,
    snapshot: &[u8],
) -> Result<Option<Secret>> {
    let secrets = cx.secrets()?;
    let present = secrets.k3s()?;
    let generations = secrets.generations().filter_map(|it| it.k3s().ok());
    let mut former =
        generations.filter(|it| it.server_password.expose() != present.server_password.expose());
    // k3s keeps its keys under the start of the token's digest.
    let opens = |keys: &&K3sSecrets| {
        let key = format!(
            "/bootstrap/{:.12}",
            hex::encode(Sha256::digest(keys.server_password.expose()))
        );
        snapshot
            .windows(key.len())
            .any(|window| window == key.as_bytes())
    };
    let Some(former) = former.find(opens).filter(|_| !opens(&present)) else {
        return Ok(None);
    };
    let config = host
        .run(&["cat", CONFIG])
        .await?
        .replace(
            secrets.k3s_token(true)?.expose(),
            former.server_password.expose(),
        )
        // With another one, k3s would find its file of passwords newer than the datastore, and stop.
        .replace(
            present.agent_password.expose(),
            former.agent_password.expose(),
        );
    host.write(CONFIG, 0o600, config.as_bytes()).await?;
    Ok(Some(former.server_password.clone()))
}

/// Starts a restored server. Its snapshot has brought back the keys of its day, which the other nodes
/// no longer trust, so the present ones are saved again.
pub(super) async fn start_restored(
    cx: &Context,
    node: &Machine,
    host: &Host,
    former_token: Option<Secret>,
) -> Result<()> {
    if let Some(former) = former_token {
        restart(cx, node, host).await?;
        save_token(cx, host, &former).await?;
    }
    start(cx, node, host, Entry::Found).await?;
    if cx.secrets()?.revision() > 0 && !has_authorities(cx, host).await? {
        credentials::note_changing(cx, host).await?;
        save_authorities(cx, host).await?;
        renew(cx, node, host).await?;
    }
    // Nothing says which key for Secrets the snapshot has brought back, and it may have been given up.
    if cx.secrets()?.encryption_keys().len() > 1 && encryption::is_encryption_settled(host).await? {
        for phase in [Phase::Trust, Phase::Switch, Phase::Distrust] {
            encryption::rotate_among(cx, std::slice::from_ref(node), host, phase).await?;
            restart(cx, node, host).await?;
        }
    }
    credentials::note_entered(cx, node, host).await
}

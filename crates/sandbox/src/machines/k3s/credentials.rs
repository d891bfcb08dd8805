//! Tokens, and the certificate authorities that the datastore hands to every server.

use std::collections::BTreeMap;

use super::config::Config;
use crate::machines::cluster::Cluster;
use crate::machines::keys;
use crate::machines::linux::Files;
use crate::machines::state::State;
use crate::machines::text::{random_uuid, sha256};
use crate::machines::tls::Authority;

pub(super) const DIRECTORY: &str = "/var/lib/rancher/k3s/server/tls";
const SERVER: &str = "/var/lib/rancher/k3s/server";
pub(super) const AUTHORITIES: &[&str] = &[
    "server-ca",
    "client-ca",
    "request-header-ca",
    "etcd/peer-ca",
    "etcd/server-ca",
];
pub(super) const TOKEN: &str = "token";
pub(super) const AGENT_TOKEN: &str = "agent-token";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Server,
    Agent,
}

/// `K10HASH::USER:PASSWORD`, or the password alone.
pub(super) struct Token {
    hash: Option<String>,
    user: Option<String>,
    pub(super) password: String,
}

impl Token {
    pub(super) fn of(config: &Config) -> Result<Self, String> {
        Self::parse(&config.value(TOKEN).ok_or("--token is required")?)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Some(secure) = text.strip_prefix("K10") else {
            return Ok(Self {
                hash: None,
                user: None,
                password: text.to_owned(),
            });
        };
        let parts = secure
            .split_once("::")
            .and_then(|(hash, rest)| Some((hash, rest.split_once(':')?)));
        let (hash, (user, password)) = parts.ok_or("invalid token format")?;
        Ok(Self {
            hash: Some(hash.to_owned()),
            user: Some(user.to_owned()),
            password: password.to_owned(),
        })
    }

    /// The hash covers the exact bytes of a file that holds no chain.
    pub(super) fn check_authority(&self, cluster: &Cluster) -> Result<(), String> {
        match &self.hash {
            Some(hash) if *hash != sha256(shared(cluster, "server-ca.crt")) => {
                Err("token CA hash does not match the Cluster CA certificate hash".into())
            }
            _ => Ok(()),
        }
    }

    /// The datastore's copy of the authorities is encrypted with the server token.
    pub(super) fn check_decrypts(&self, cluster: &Cluster) -> Result<(), String> {
        if self.password == shared(cluster, TOKEN) {
            return Ok(());
        }
        Err("bootstrap data already found and encrypted with different token".into())
    }
}

pub(super) fn shared<'a>(cluster: &'a Cluster, key: &str) -> &'a str {
    cluster.shared.get(key).map_or("", String::as_str)
}

pub(super) fn authority(cluster: &Cluster, name: &str) -> Authority {
    let part = |extension| shared(cluster, &format!("{name}.{extension}")).to_owned();
    Authority {
        certificate: part("crt"),
        key: part("key"),
    }
}

/// The key of etcd under which the authorities lie.
pub(super) fn bootstrap_key(password: &str) -> (String, String) {
    (
        "bootstrap".to_owned(),
        format!("/bootstrap/{:.12}", sha256(password)),
    )
}

/// A server that is given no token takes the one that it has saved, and a founder makes one up.
pub(super) fn with_token(files: &Files, config: &Config) -> Config {
    let saved = files
        .text(&format!("{SERVER}/{TOKEN}"))
        .map(|it| it.trim().to_owned());
    let made_up = || {
        config
            .value("server")
            .is_none()
            .then(|| format!("{:.32}", sha256(random_uuid())))
    };
    config.or(TOKEN, saved.or_else(made_up))
}

/// What a running server checks before it lets another machine in.
pub(super) fn admit(
    state: &State,
    cluster_id: &str,
    config: &Config,
    role: Role,
) -> Result<(), String> {
    let cluster = state
        .clusters
        .get(cluster_id)
        .filter(|_| state.has_quorum(cluster_id));
    let cluster = cluster.ok_or("the server is not ready: 503 Service Unavailable")?;
    let token = Token::of(config)?;
    token.check_authority(cluster)?;
    let expected = match (role, token.user.as_deref()) {
        (Role::Agent, None | Some("node")) => AGENT_TOKEN,
        (_, None | Some("server")) => TOKEN,
        _ => return Err("not authorized".into()),
    };
    if token.password == shared(cluster, expected) {
        Ok(())
    } else {
        Err("not authorized".into())
    }
}

/// What a founder stores: its tokens, the authorities on its disk, and new ones for those missing.
pub(super) fn gather(files: &Files, config: &Config) -> Result<BTreeMap<String, String>, String> {
    let token = Token::of(config)?.password;
    let agent_token = config
        .value(AGENT_TOKEN)
        .map_or(Ok(token.clone()), |text| {
            Token::parse(&text).map(|token| token.password)
        })?;
    let mut stored = BTreeMap::from([
        bootstrap_key(&token),
        (TOKEN.to_owned(), token),
        (AGENT_TOKEN.to_owned(), agent_token),
    ]);
    let now = time::OffsetDateTime::now_utc().unix_timestamp();
    for name in AUTHORITIES {
        let read = |extension| files.text(&format!("{DIRECTORY}/{name}.{extension}"));
        let authority = match (read("crt"), read("key")) {
            (Some(certificate), Some(key)) => Authority::load(certificate, key),
            _ => Authority::generate(&format!("k3s-{name}@{now}").replace("k3s-etcd/", "etcd-")),
        };
        let Authority { certificate, key } =
            authority.map_err(|error| format!("{name}: {error}"))?;
        stored.extend([
            (format!("{name}.crt"), certificate),
            (format!("{name}.key"), key),
        ]);
    }
    let key = files.text(&format!("{DIRECTORY}/service.key"));
    let key = key.map_or_else(keys::rsa, |it| Ok(it.to_owned()))?;
    stored.insert("service.key".to_owned(), key);
    Ok(stored)
}

fn stored_files(cluster: &Cluster) -> impl Iterator<Item = (String, &String)> {
    let files = cluster
        .shared
        .iter()
        .filter(|(name, _)| name.ends_with(".crt") || name.ends_with(".key"));
    files.map(|(name, content)| (format!("{DIRECTORY}/{name}"), content))
}

pub(super) fn check_files(files: &Files, cluster: &Cluster) -> Result<(), String> {
    match stored_files(cluster).find(|(path, content)| {
        files.text(path).is_some_and(|own| {
            own != *content && !shared(cluster, super::rotation::OLDER).contains(&sha256(own))
        })
    }) {
        Some((path, _)) => Err(format!(
            "{path} newer than datastore and could cause a cluster outage"
        )),
        None => Ok(()),
    }
}

pub(super) fn write_files(files: &mut Files, cluster: &Cluster) {
    let hash = sha256(shared(cluster, "server-ca.crt"));
    for (name, user) in [(TOKEN, "server"), (AGENT_TOKEN, "node")] {
        let token = format!("K10{hash}::{user}:{}\n", shared(cluster, name));
        files.put(&format!("{SERVER}/{name}"), token.as_bytes(), 0o600);
    }
    let is_shared = shared(cluster, TOKEN) == shared(cluster, AGENT_TOKEN);
    for name in ["node-token"]
        .into_iter()
        .chain(is_shared.then_some(AGENT_TOKEN))
    {
        files.link(&format!("{SERVER}/{name}"), &format!("{SERVER}/{TOKEN}"));
    }
    for (path, content) in stored_files(cluster) {
        if files.text(&path) != Some(content) {
            files.put(&path, content.as_bytes(), 0o600);
        }
    }
}

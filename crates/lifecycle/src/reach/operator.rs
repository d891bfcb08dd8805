//! Logging in to machines that we did not make, with the operator's own keys and known hosts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use keelwright_model::{AccessPath, ExistingBastion};
use russh::keys::{PrivateKey, PublicKey, load_secret_key};

use super::known_hosts::{HostKeys, Listing};
use super::login::public_key;
use super::ssh::{Agent, Login, Trust};
use super::ssh_config::{Given, Target};
use super::{Context, Machine, locked};
use crate::{Error, Refusal, Result};

const IDENTITY_VARIABLE: &str = "KEELWRIGHT_SSH_IDENTITY";
const KNOWN_HOSTS_VARIABLE: &str = "KEELWRIGHT_SSH_KNOWN_HOSTS";
const USUAL_IDENTITIES: [&str; 3] = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];
const USUAL_KNOWN_HOSTS: &str = "~/.ssh/known_hosts";

/// Where an existing machine that has SSH is reached. The lock's `login` holds the cluster file's
/// values or their defaults, never one operator's.
pub(super) fn machine_target(
    cx: &Context,
    machine: &Machine,
    login: &keelwright_netplan::Login,
) -> Result<Option<Target>> {
    let cluster = cx.cluster();
    let platform = cx.platform_of(&machine.name);
    if platform != keelwright_model::ProviderKind::Existing.platform()
        || !cluster.distribution_kind().uses_ssh()
    {
        return Ok(None);
    }
    let (ssh, (user, port)) = (cluster.existing_ssh(), cluster.ssh_login_on(platform));
    let names_user = ssh.user.is_some() || cluster.os().user.is_some();
    let names_port = ssh.port.is_some() || cluster.os().ssh_port.is_some();
    let has_bastion = cluster.access_path() != AccessPath::Private;
    let given = Given {
        host: &login.reach_at.unwrap_or(machine.address).to_string(),
        alias: Some(&machine.name),
        user: (names_user || login.user != user).then_some(&login.user),
        port: (names_port || login.port != port).then_some(login.port),
        keeps_host: has_bastion || login.reach_at.is_some(),
        keeps_route: has_bastion,
    };
    cx.dialer.ssh_config(cx)?.target(&given).map(Some)
}

pub(super) fn bastion_target(
    cx: &Context,
    bastion: &ExistingBastion,
    host: &str,
) -> Result<Target> {
    cx.dialer.ssh_config(cx)?.target(&Given {
        host,
        user: bastion.user.as_deref(),
        port: bastion.port,
        ..Given::default()
    })
}

pub(super) fn to_machine(cx: &Context, target: &Target) -> Result<Login> {
    let ssh = cx.cluster().existing_ssh();
    let known = known_keys(cx, ssh.known_hosts_file.as_deref(), target)?;
    login(cx, target, ssh.identity_file.as_deref(), known)
}

pub(super) fn to_bastion(
    cx: &Context,
    bastion: &ExistingBastion,
    target: &Target,
) -> Result<Login> {
    let known = match (
        &bastion.host_key,
        cx.connection.variable(KNOWN_HOSTS_VARIABLE),
    ) {
        (Some(key), None) => HostKeys::only(vec![public_key(key)?]),
        _ => known_keys(cx, bastion.known_hosts_file.as_deref(), target)?,
    };
    login(cx, target, bastion.identity_file.as_deref(), known)
}

/// The cloud vouches for the private address of a machine that `is_relayed` by one that we know.
pub(super) fn to_unmarked(
    cx: &Context,
    machine: &Machine,
    found: &keelwright_netplan::Login,
    is_relayed: bool,
) -> Result<Login> {
    let lock = cx.lock();
    let public = lock.observed.public_addresses(&machine.name).iter();
    let hosts = Vec::from_iter(
        public
            .chain([&machine.address])
            .map(ToString::to_string)
            .chain([machine.name.clone()]),
    );
    let target = |host: &String| {
        let given = Given {
            host,
            alias: Some(&machine.name),
            user: Some(&found.user),
            port: Some(found.port),
            keeps_host: true,
            keeps_route: true,
        };
        cx.dialer.ssh_config(cx)?.target(&given)
    };
    let first = target(hosts.first().unwrap_or(&machine.name))?;
    let pinned = lock
        .machines
        .get(&machine.name)
        .and_then(|it| it.host_key.as_deref());
    let listed = || {
        hosts
            .iter()
            .find_map(|host| known_keys(cx, None, &target(host).ok()?).ok())
    };
    let mut login = login(cx, &first, None, HostKeys::default())?;
    login.trust = match (pinned, listed()) {
        (Some(key), _) => Trust::Known(HostKeys::only(vec![public_key(key)?])),
        (None, Some(known)) => Trust::Known(known),
        (None, None) if is_relayed => Trust::Anyone,
        (None, None) => Trust::Known(known_keys(cx, None, &first)?),
    };
    Ok(login)
}

pub(super) fn to_jump_host(cx: &Context, target: &Target) -> Result<Login> {
    login(cx, target, None, known_keys(cx, None, target)?)
}

fn login(cx: &Context, target: &Target, named: Option<&str>, known: HostKeys) -> Result<Login> {
    let socket = cx.connection.variable("SSH_AUTH_SOCK");
    let named = named_file(cx, IDENTITY_VARIABLE, named);
    let files = match (&named, &target.identity_files[..]) {
        (Some(path), _) => vec![path.clone()],
        (None, []) => USUAL_IDENTITIES.map(|path| locate(cx, path)).into(),
        (None, files) => files.to_vec(),
    };
    let (mut keys, mut first) = (Vec::new(), Vec::new());
    for path in files {
        match load_secret_key(&path, None) {
            Ok(key) => keys.push(Arc::new(key)),
            // The agent may hold the key that we cannot read, such as one with a passphrase.
            Err(_) if socket.is_some() && path.is_file() => first.extend(read_public_key(&path)),
            Err(error) if named.is_some() => {
                let cause = error.to_string();
                return Err(Refusal::SshKeyUnusable { path, cause }.into());
            }
            Err(_) => {}
        }
    }
    Ok(Login {
        user: target.user.clone(),
        keys,
        agent: socket.map(|socket| Agent {
            socket: socket.to_owned(),
            first,
        }),
        trust: Trust::Known(known),
        booting: false,
    })
}

/// Of a key file with a passphrase, or of a public key that stands for one in the agent.
fn read_public_key(path: &Path) -> Option<PublicKey> {
    let text = std::fs::read_to_string(path).ok()?;
    let of_private = PrivateKey::from_openssh(&text).map(|key| key.public_key().clone());
    of_private.or(PublicKey::from_openssh(&text)).ok()
}

fn known_keys(cx: &Context, file: Option<&str>, target: &Target) -> Result<HostKeys> {
    let path =
        named_file(cx, KNOWN_HOSTS_VARIABLE, file).unwrap_or_else(|| locate(cx, USUAL_KNOWN_HOSTS));
    let listings = cx.shared::<Mutex<BTreeMap<PathBuf, Listing>>>();
    let mut listings = locked(&listings);
    let listing = match listings.entry(path.clone()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(read_listing(&path)?),
    };
    let (host, port) = (target.host.clone(), target.port);
    let known = HostKeys::listed(listing, &host, port);
    known.ok_or_else(|| Refusal::UnknownHost { path, host, port }.into())
}

fn read_listing(path: &Path) -> Result<Listing> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Listing::parse(&String::from_utf8_lossy(&bytes))),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Listing::default()),
        Err(error) => Err(Error::unexpected(path.display().to_string(), error)),
    }
}

fn named_file(cx: &Context, variable: &str, setting: Option<&str>) -> Option<PathBuf> {
    cx.connection
        .variable(variable)
        .map(PathBuf::from)
        .or_else(|| setting.map(|path| locate(cx, path)))
}

fn locate(cx: &Context, path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), cx.connection.variable("HOME")) {
        (Some(below), Some(home)) => PathBuf::from(home).join(below),
        _ => cx.project.folder().join(path),
    }
}

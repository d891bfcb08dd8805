//! What the SSH server takes from its files: ports, the host key and who may log in.

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PublicKey};
use serde::{Deserialize, Serialize};

use super::{Linux, ROOT, home_of};

pub(super) const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::machines) struct Sshd {
    pub(in crate::machines) ports: Vec<u16>,
    pub(super) host_key: String,
    pub(super) forbids_forwarding: bool,
    forbids_root: bool,
}

fn authorized_keys(user: &str) -> String {
    format!("{}/.ssh/authorized_keys", home_of(user))
}

/// Reads the configuration and the host key, making a key if there is none.
pub(super) fn reload(linux: &mut Linux) {
    if linux.files.get(HOST_KEY).is_none() {
        let seed = std::array::from_fn(|_| fastrand::u8(..));
        if let Ok(key) =
            PrivateKey::from(Ed25519Keypair::from_seed(&seed)).to_openssh(LineEnding::LF)
        {
            linux.files.put(HOST_KEY, key.as_bytes(), 0o600);
        }
    }
    let included = linux
        .files
        .texts_in("/etc/ssh/sshd_config.d")
        .filter(|(name, _)| name.ends_with(".conf"));
    let files: Vec<&str> = included
        .map(|(_, text)| text)
        .chain(linux.files.text("/etc/ssh/sshd_config"))
        .collect();
    let setting = |wanted: &'static str| {
        let pairs = files
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| line.trim().split_once(' '));
        pairs
            .filter(move |(key, _)| key.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.trim())
    };
    let mut ports: Vec<u16> = setting("Port")
        .filter_map(|port| port.parse().ok())
        .collect();
    if ports.is_empty() {
        ports.push(22);
    }
    // sshd ignores a private key that others can read, and does not start without one.
    if linux
        .files
        .get(HOST_KEY)
        .is_none_or(|key| key.mode & 0o077 != 0)
    {
        ports.clear();
    }
    linux.sshd = Sshd {
        ports,
        host_key: linux.files.text(HOST_KEY).unwrap_or_default().to_owned(),
        forbids_forwarding: setting("AllowTcpForwarding").next() == Some("no"),
        forbids_root: setting("PermitRootLogin").next() == Some("no"),
    };
}

pub(super) fn authorize(linux: &mut Linux, user: &str, keys: &[String]) {
    let path = authorized_keys(user);
    let mut text = linux.files.text(&path).unwrap_or_default().to_owned();
    text.extend(keys.iter().map(|key| format!("{}\n", key.trim())));
    linux.files.put(&path, text.as_bytes(), 0o600);
    if let Some(file) = linux.files.get_mut(&path) {
        user.clone_into(&mut file.owner);
    }
}

pub(super) fn admits(linux: &Linux, user: &str, key: &PublicKey) -> bool {
    let path = authorized_keys(user);
    // The file is read with the user's rights, and must not be writable by others.
    let usable = linux.files.get(&path).is_some_and(|file| {
        file.mode & 0o022 == 0
            && (file.owner == user || (file.owner == ROOT && file.mode & 0o004 != 0))
    });
    let mut listed = linux
        .files
        .text(&path)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| PublicKey::from_openssh(line).ok());
    linux.users.contains_key(user)
        && usable
        && !(user == ROOT && linux.sshd.forbids_root)
        && listed.any(|listed| listed.key_data() == key.key_data())
}

//! Looks a host up in an OpenSSH `known_hosts` file.

use aws_lc_rs::hmac;
use russh::keys::PublicKey;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, KnownHosts, Marker};

/// The keys that the file lists for a host, less those that it revokes.
///
/// As in OpenSSH, a line that cannot be read is passed over. Wildcards match nothing.
pub(super) fn keys_of(file: &str, host: &str, port: u16) -> Vec<PublicKey> {
    let name = match port {
        22 => host.to_lowercase(),
        _ => format!("[{host}]:{port}").to_lowercase(),
    };
    let entries: Vec<Entry> = KnownHosts::new(file).flatten().collect();
    let is_revoked = |key: &PublicKey| {
        entries.iter().any(|entry| {
            entry.marker() == Some(&Marker::Revoked)
                && entry.public_key().key_data() == key.key_data()
        })
    };
    entries
        .iter()
        .filter(|entry| entry.marker().is_none() && names(entry.host_patterns(), &name))
        .map(|entry| entry.public_key().clone())
        .filter(|key| !is_revoked(key))
        .collect()
}

/// Debian and Ubuntu hash the names by default.
fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::Patterns(names) => names.iter().any(|own| own.eq_ignore_ascii_case(name)),
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, name.as_bytes(), hash).is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBdh6vjEmrZIxW/Z7ZKXZ3zjduoil5x6ANb08+R/8HkS";
    /// 192.168.77.11, as `ssh-keyscan -H` wrote it.
    const HASHED: &str = "|1|fF0D4ON2v1F5asTw6z8QKE49aMA=|KY/7znoJDcWiJQZ+UuabrVSN36E=";

    #[test]
    fn a_host_is_found_by_its_plain_or_hashed_name_and_its_port() {
        let file = format!("unreadable\n{HASHED} {KEY}\nother,[gate]:2222 {KEY}\n");
        assert_eq!(keys_of(&file, "192.168.77.11", 22).len(), 1);
        assert_eq!(keys_of(&file, "gate", 2222).len(), 1);
        assert!(keys_of(&file, "192.168.77.12", 22).is_empty());
        assert!(keys_of(&file, "gate", 22).is_empty());
    }

    #[test]
    fn a_revoked_key_is_not_trusted() {
        let file = format!("gate {KEY}\n@revoked * {KEY}\n");
        assert!(keys_of(&file, "gate", 22).is_empty());
    }
}

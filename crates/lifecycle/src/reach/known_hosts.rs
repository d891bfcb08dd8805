//! What a host may prove itself with, and looking that up in an OpenSSH `known_hosts` file.

use std::collections::BTreeMap;
use std::time::SystemTime;

use aws_lc_rs::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, KnownHosts, Marker};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey};
use wildmatch::WildMatch;

#[derive(Clone, Default)]
pub(crate) struct HostKeys {
    pub(super) keys: Vec<PublicKey>,
    /// They vouch for a key with a certificate that names `host`.
    pub(super) authorities: Vec<PublicKey>,
    host: String,
    revoked: Vec<KeyData>,
}

/// A `known_hosts` file. It may have a line for each node, and is asked for each node.
#[derive(Default)]
pub(super) struct Listing {
    /// The lines that only spell out names, by each of those in lower case.
    plain: BTreeMap<String, Vec<Entry>>,
    others: Vec<Entry>,
}

impl Listing {
    /// As in OpenSSH, a line that cannot be read is passed over.
    pub(super) fn parse(file: &str) -> Self {
        let mut listing = Self::default();
        for entry in KnownHosts::new(file).flatten() {
            match entry.host_patterns() {
                HostPatterns::Patterns(names)
                    if entry.marker().is_none()
                        && !names.iter().any(|it| it.contains(['*', '?', '!'])) =>
                {
                    for name in names {
                        (listing.plain.entry(name.to_lowercase()).or_default()).push(entry.clone());
                    }
                }
                _ => listing.others.push(entry),
            }
        }
        listing
    }
}

impl HostKeys {
    pub(super) fn only(keys: Vec<PublicKey>) -> Self {
        Self {
            keys,
            ..Self::default()
        }
    }

    /// What the file lists for a host and does not revoke, if anything.
    ///
    /// As in OpenSSH, a line without a port counts for a port that has none of its own.
    pub(super) fn listed(file: &Listing, host: &str, port: u16) -> Option<Self> {
        let host = host.to_lowercase();
        let with_port = (port != 22).then(|| format!("[{host}]:{port}"));
        let plain = with_port
            .iter()
            .chain([&host])
            .filter_map(|name| file.plain.get(name));
        let entries = Vec::from_iter(plain.flatten().chain(&file.others));
        let marked = |marker| (entries.iter()).filter(move |it| it.marker().copied() == marker);
        let revoked = marked(Some(Marker::Revoked)).map(|it| it.public_key().key_data().clone());
        let revoked = Vec::from_iter(revoked);
        let keys_of = |name: &str, marker| {
            let own = marked(marker).filter(|entry| names(entry.host_patterns(), name));
            let keys = own.map(|entry| entry.public_key().clone());
            Vec::from_iter(keys.filter(|key| !revoked.contains(key.key_data())))
        };
        let (keys, authorities) = (with_port.iter().chain([&host]))
            .map(|name| {
                (
                    keys_of(name, None),
                    keys_of(name, Some(Marker::CertAuthority)),
                )
            })
            .find(|(keys, authorities)| !keys.is_empty() || !authorities.is_empty())?;
        Some(Self {
            keys,
            authorities,
            host,
            revoked,
        })
    }

    pub(super) fn has(&self, key: &KeyData) -> bool {
        self.keys.iter().any(|known| known.key_data() == key)
    }

    pub(super) fn vouch_for(&self, certificate: &Certificate, now: SystemTime) -> bool {
        let now = now.duration_since(SystemTime::UNIX_EPOCH);
        let signers = self.authorities.iter();
        let signers = Vec::from_iter(signers.map(|it| it.fingerprint(HashAlg::Sha256)));
        let mut principals = certificate.valid_principals().iter();
        now.is_ok_and(|now| certificate.validate_at(now.as_secs(), &signers).is_ok())
            && certificate.signature().algorithm() != RSA_WITH_SHA1
            && certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && principals.any(|principal| fits(principal, &self.host))
            && !self.revoked.contains(certificate.public_key())
    }
}

/// OpenSSH has not accepted such a signature since 8.8.
pub(super) const RSA_WITH_SHA1: Algorithm = Algorithm::Rsa { hash: None };

fn fits(pattern: &str, name: &str) -> bool {
    WildMatch::new(&pattern.to_lowercase()).matches(name)
}

/// Debian and Ubuntu hash the names by default.
fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::Patterns(patterns) => {
            let mut negated = patterns.iter().filter_map(|it| it.strip_prefix('!'));
            patterns.iter().any(|it| fits(it, name)) && !negated.any(|it| fits(it, name))
        }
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

    fn keys_of(file: &str, host: &str, port: u16) -> Vec<PublicKey> {
        HostKeys::listed(&Listing::parse(file), host, port)
            .unwrap_or_default()
            .keys
    }

    #[test]
    fn a_host_is_found_by_its_plain_or_hashed_name_and_its_port() {
        let file = format!("unreadable\n{HASHED} {KEY}\nother,[gate]:2222 {KEY}\n");
        assert_eq!(keys_of(&file, "192.168.77.11", 22).len(), 1);
        assert_eq!(keys_of(&file, "gate", 2222).len(), 1);
        assert!(keys_of(&file, "192.168.77.12", 22).is_empty());
        assert!(keys_of(&file, "gate", 22).is_empty());
    }

    #[test]
    fn a_wildcard_matches_all_but_what_is_negated() {
        let file = format!("!10.0.0.9,10.0.0.?,*.Lab {KEY}\n");
        assert_eq!(keys_of(&file, "10.0.0.1", 22).len(), 1);
        assert_eq!(keys_of(&file, "GATE.lab", 2222).len(), 1);
        assert!(keys_of(&file, "10.0.0.9", 22).is_empty());
        assert!(keys_of(&file, "10.0.0.10", 22).is_empty());
    }

    #[test]
    fn a_revoked_key_is_not_trusted() {
        let file = format!("gate {KEY}\n@cert-authority * {KEY}\n@revoked * {KEY}\n");
        assert!(HostKeys::listed(&Listing::parse(&file), "gate", 22).is_none());
    }
}

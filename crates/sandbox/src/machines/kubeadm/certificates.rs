//! The certificates that kubeadm and the kubelet issue. They have no keys: only their dates and issuers matter.

use super::node::{API_CERTIFICATE, authority};
use super::phases::put;
use super::{KUBELET_CREDENTIALS, PKI};
use crate::machines::linux::{Exit, Files, Process};
use crate::machines::text::{decode_base64_text, encode_base64};
use crate::machines::tls::{self, Authority};

/// Each with its authority.
const LEAVES: [(&str, &str); 4] = [
    ("apiserver-etcd-client", "etcd/ca"),
    ("apiserver-kubelet-client", "ca"),
    ("etcd/peer", "etcd/ca"),
    ("front-proxy-client", "front-proxy-ca"),
];
/// Holds the authority that has signed the API server's certificate.
pub(super) const API_KEY: &str = "/etc/kubernetes/pki/apiserver.key";
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const TRUSTED: &str = "certificate-authority-data: ";

fn signer(process: &Process<'_>, name: &str) -> Exit<Authority> {
    let found = authority(&process.linux()?.files, name)
        .ok_or("couldn't load the certificate authority")?;
    Ok(Authority::load(&found.certificate, &found.key)?)
}

pub(super) fn sign_for_the_api(process: &mut Process<'_>) -> Exit {
    put(
        process,
        API_KEY,
        &serde_json::json!(signer(process, "ca")?).to_string(),
    )
}

pub(super) fn renew(process: &mut Process<'_>) -> Exit {
    process.read(API_CERTIFICATE)?;
    for (name, issuer) in LEAVES {
        put(
            process,
            &format!("{PKI}/{name}.crt"),
            &signer(process, issuer)?.leaf()?,
        )?;
    }
    sign_for_the_api(process)
}

/// Whether etcd and its clients refuse each other.
pub(super) fn have_expired(files: &Files) -> bool {
    files
        .text(&format!("{PKI}/etcd/peer.crt"))
        .and_then(tls::days_left)
        .is_some_and(|days| days < 0)
}

/// The line of a kubeconfig that trusts these authorities.
pub(super) fn trusting(authorities: &str) -> String {
    format!("{TRUSTED}{}\n", encode_base64(authorities))
}

pub(super) fn trusted_by(kubeconfig: &str) -> Option<String> {
    decode_base64_text(
        kubeconfig
            .lines()
            .find_map(|line| line.strip_prefix(TRUSTED))?,
    )
}

/// What a kubelet gets in return for a join token.
pub(super) fn enrol(process: &mut Process<'_>, signer: &Authority) -> Exit {
    put(process, KUBELET_CLIENT, &signer.leaf()?)
}

pub(super) fn of_the_kubelet(process: &mut Process<'_>) -> Option<(String, Option<String>)> {
    let roots = trusted_by(&process.read_text(KUBELET_CREDENTIALS).ok()?)?;
    Some((roots, process.read_text(KUBELET_CLIENT).ok()))
}

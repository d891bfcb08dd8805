//! The `api`, `access` and `secrets` blocks.

use super::findings::Findings;
use super::{pools, provider, text};
use crate::Oidc;
use crate::Setup;
use crate::{Bastion, ClusterSpec, DedicatedBastion, ExistingBastion, KeyPath, Platform};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let (api, access) = (&spec.api, &spec.access);
    found.optional_text("api.host", &api.host, &text::HOST);
    found.texts("api.sans", &api.sans, &text::CERTIFICATE_NAME);
    found.only_on(
        |it| !it.is_cloud(),
        &"api".into(),
        &[("vip", api.vip.is_some())],
    );
    found.only_on(Platform::is_cloud, &"api".into(), &[("open", api.open)]);
    found.exclusive(&"api".into(), ("private", api.private), ("open", api.open));
    if let Some(oidc) = &api.oidc {
        sign_in(oidc, found);
    }
    provider::login(&access.ssh, &"access.ssh".into(), found);
    found.only_on(
        |it| it.keys.contains(&crate::PlatformKey::PoolProvider),
        &"access".into(),
        &[("ssh", !crate::spec::is_unset(&access.ssh))],
    );
    found.texts("access.sshKeys", &access.ssh_keys, &text::PUBLIC_KEY);
    found.texts(
        "secrets.recipients",
        &spec.secrets.recipients,
        &text::RECIPIENT,
    );
    if found.is_on(Platform::is_cloud) {
        on_a_cloud(spec, found);
    }
    match &access.bastion {
        Some(Bastion::Dedicated(bastion)) => dedicated(bastion, found),
        Some(Bastion::Existing(bastion)) => existing(bastion, found),
        None => {}
    }
}

fn sign_in(oidc: &Oidc, found: &mut Findings) {
    let path = KeyPath::from("api.oidc");
    if (found.distribution).is_some_and(|kind| kind.conventions().setup == Setup::Installer) {
        let fix = "remove it, and add an identity provider to the cluster's OAuth resource";
        found.error(&path, "this distribution signs people in by itself", fix);
    }
    found.required_text(
        path.key("issuer"),
        &oidc.issuer,
        &text::HTTPS_URL,
        "https://id.example.com",
    );
    if oidc.issuer.contains('?') {
        found.error(
            path.key("issuer"),
            "the API server takes no issuer with a query",
            "remove the `?` and what follows it",
        );
    }
    found.required_text(
        path.key("clientId"),
        &oidc.client_id,
        &text::REFERENCE,
        "kubernetes",
    );
    found.optional_text(
        path.key("usernameClaim"),
        &oidc.username_claim,
        &text::REFERENCE,
    );
    found.optional_text(
        path.key("groupsClaim"),
        &oidc.groups_claim,
        &text::REFERENCE,
    );
}

fn on_a_cloud(spec: &ClusterSpec, found: &mut Findings) {
    let access = &spec.access;
    if access.allow.is_empty() {
        found.error(
            "access.allow",
            "`access.allow` is missing, and on a cloud it says who may reach SSH and the APIs",
            "list your own addresses, like `allow: [203.0.113.7/32]`",
        );
    }
    if spec.api.private && access.bastion.is_none() && !access.internal {
        found.error(
            "api.private",
            "nothing could reach a private API",
            "add `access.bastion`, or set `access.internal: true` if Keelwright runs inside the network",
        );
    }
}

fn dedicated(bastion: &DedicatedBastion, found: &mut Findings) {
    found.only_on(
        Platform::is_cloud,
        &"access.bastion".into(),
        &[("dedicated", true)],
    );
    let path = KeyPath::from("access.bastion.dedicated");
    found.optional_text(
        path.key("location"),
        &bastion.location,
        provider::location_rule(found),
    );
    pools::machine(&bastion.machine, &path.key("machine"), found);
    pools::require_type(&bastion.machine, &path, found);
}

fn existing(bastion: &ExistingBastion, found: &mut Findings) {
    let path = KeyPath::from("access.bastion.existing");
    if found.is_on(|it| it.finds_bastion_by_name) {
        found.require(path.key("name"), &bastion.name, "jump");
    } else {
        found.require(path.key("host"), &bastion.host, "jump.example.com");
    }
    found.optional_text(path.key("name"), &bastion.name, &text::WORD);
    found.optional_text(path.key("host"), &bastion.host, &text::HOST);
    found.optional_text(path.key("user"), &bastion.user, &text::USER);
    found.port(path.key("port"), bastion.port);
    found.optional_text(
        path.key("identityFile"),
        &bastion.identity_file,
        &text::FILE,
    );
    found.optional_text(
        path.key("knownHostsFile"),
        &bastion.known_hosts_file,
        &text::FILE,
    );
    found.optional_text(path.key("hostKey"), &bastion.host_key, &text::PUBLIC_KEY);
}

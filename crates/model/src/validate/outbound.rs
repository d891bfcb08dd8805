//! `proxy`, `registryAuth` and `trustedAuthorities`.

use super::findings::Findings;
use super::text;
use crate::spec::is_unset;
use crate::{BasicAuth, ClusterSpec, KeyPath, Setup};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    if let Some(proxy) = &spec.proxy {
        let example = "http://proxy.example.com:3128";
        found.required_text("proxy.url", &proxy.url, &text::PROXY, example);
        found.texts("proxy.except", &proxy.except, &text::DESTINATION);
    }
    found.texts("trustedAuthorities", &spec.trusted_authorities, &text::FILE);
    for (registry, auth) in &spec.registry_auth {
        let path = KeyPath::from("registryAuth").key(registry);
        found.text(&path, registry, &text::REGISTRY);
        if registry == "*" {
            let cause = "this would send the password to every registry";
            found.error(&path, cause, "name the registry's host");
        }
        login(auth, &path, found);
    }
    let has_installer =
        (found.distribution).is_some_and(|kind| kind.conventions().setup == Setup::Installer);
    for (key, is_set, theirs) in [
        ("proxy", spec.proxy.is_some(), "proxy"),
        ("registryAuth", !is_unset(&spec.registry_auth), "pullSecret"),
        (
            "trustedAuthorities",
            !is_unset(&spec.trusted_authorities),
            "additionalTrustBundle",
        ),
    ] {
        if has_installer && is_set {
            let fix = format!("remove it, and set `{theirs}` in install-config.yaml");
            found.error(
                key,
                "this distribution takes this from its installer's files",
                fix,
            );
        }
    }
}

pub(super) fn login(auth: &BasicAuth, path: &KeyPath, found: &mut Findings) {
    found.required_text(path.key("username"), &auth.username, &text::LINE, "deploy");
    if auth.username.contains(':') {
        found.error(
            path.key("username"),
            "HTTP takes no user's name with a `:`",
            "use another",
        );
    }
    found.require(
        path.key("password"),
        &auth.password,
        "\"${secrets.registry}\"",
    );
}

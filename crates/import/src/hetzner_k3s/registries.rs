//! k3s's embedded registry, and the `registries.yaml` that hetzner-k3s writes for it.

use std::collections::BTreeMap;

use keelwright_model::references::OPENING;
use keelwright_model::{OneOrMany, Options, Source};
use serde_json::Value;

use super::{SERVER_OPTIONS, is_on_by_default};
use crate::document::Document;
use crate::outcome::Draft;
use crate::settings::{Setting, may_hold_credential};

#[derive(Default)]
pub(super) struct Registries {
    mirrors: BTreeMap<String, OneOrMany<String>>,
    /// By host, the user's name and the password.
    logins: BTreeMap<String, [String; 2]>,
}

impl Registries {
    pub(super) fn add_to(self, draft: &mut Draft, document: &Document) {
        draft.spec.registry_mirrors = self.mirrors;
        for (host, [username, password]) in self.logins {
            let name = format!("registry-{}", host.replace(':', "-"));
            draft.keep_secret(document, &name, &password);
            let login = draft.spec.registry_auth.entry(host).or_default();
            (login.username, login.password) = (username, format!("{OPENING}{name}}}"));
        }
    }
}

pub(super) fn read(root: &Setting<'_>, server: &mut Options, is_autoscaled: bool) -> Registries {
    let block = root.any(
        "addons.embedded_registry_mirror",
        &["embedded_registry_mirror"],
    );
    let option = "embedded-registry";
    let is_on = is_on_by_default(
        &block.get("enabled"),
        &format!("{SERVER_OPTIONS}.{option}"),
        "true",
    );
    if is_on {
        server.insert(option.into(), true.into());
    }
    let file = block.get("private_registry_config");
    let mut found = match file.text() {
        Some(text) => listed(&file, &text),
        None if is_on => {
            (root.document).implied("registryMirrors", "every registry, with no endpoint");
            Registries {
                mirrors: [("*".to_owned(), OneOrMany::default())].into(),
                ..Registries::default()
            }
        }
        None => Registries::default(),
    };
    if is_autoscaled && !std::mem::take(&mut found.logins).is_empty() {
        file.give_up("its logins could reach an autoscaled node only in its user data: use `imagePullSecrets`");
    }
    found
        .mirrors
        .retain(|_, endpoints| is_on || !endpoints.is_empty());
    found
}

fn listed(setting: &Setting<'_>, text: &str) -> Registries {
    let Ok(file) = Source::new(text).value() else {
        setting.fail(
            "this text is not valid YAML",
            "write it as k3s's registries.yaml",
        );
        return Registries::default();
    };
    let has_more = |value: &Value, known: &[&str]| {
        (value.as_object())
            .is_some_and(|keys| keys.keys().any(|key| !known.contains(&key.as_str())))
    };
    let (mut found, mut is_partial) = (
        Registries::default(),
        has_more(&file, &["mirrors", "configs"]),
    );
    for (registry, mirror) in file["mirrors"].as_object().into_iter().flatten() {
        let all = mirror["endpoint"].as_array().map_or(&[][..], Vec::as_slice);
        let urls = all.iter().filter_map(|url| url.as_str());
        let urls: Vec<String> = urls
            .filter(|url| !may_hold_credential(url))
            .map(str::to_owned)
            .collect();
        is_partial |= urls.len() < all.len() || has_more(mirror, &["endpoint"]);
        found.mirrors.insert(registry.clone(), urls.into());
    }
    for (host, config) in file["configs"].as_object().into_iter().flatten() {
        let login = login(host, &config["auth"]);
        is_partial |= login.is_none()
            || has_more(config, &["auth"])
            || has_more(&config["auth"], &["username", "password"]);
        found.logins.extend(login.map(|it| (host.clone(), it)));
    }
    if is_partial {
        setting.give_up(
            "its mirrors' endpoints and its hosts' names with passwords are kept, but not other credentials, TLS settings or rewrites");
    }
    found
}

fn login(host: &str, auth: &Value) -> Option<[String; 2]> {
    let is_one_host = host
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
    let text = |key: &str| {
        auth[key]
            .as_str()
            .filter(|it| is_one_host && !it.is_empty())
            .map(str::to_owned)
    };
    Some([text("username")?, text("password")?])
}

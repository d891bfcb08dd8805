//! k3s's `registries.yaml`, which a source holds as a text.

use std::collections::BTreeMap;

use keelwright_model::references::OPENING;
use keelwright_model::{Distribution, OneOrMany, Source};
use serde_json::Value;

use crate::outcome::Draft;
use crate::settings::{Setting, as_url, may_hold_credential};

#[derive(Default)]
pub(crate) struct Registries<'a> {
    mirrors: BTreeMap<String, OneOrMany<String>>,
    /// By host, the user's name and the password.
    logins: BTreeMap<String, [String; 2]>,
    source: Option<Setting<'a>>,
}

impl<'a> Registries<'a> {
    pub(crate) fn listed(setting: &Setting<'a>) -> Self {
        let text = setting.text().filter(|text| !text.trim().is_empty());
        let mut found = text.map(|text| read(setting, &text)).unwrap_or_default();
        found.source = Some(setting.clone());
        found
    }

    /// Has nodes share these registries' images.
    pub(crate) fn share(&mut self, registries: impl IntoIterator<Item = String>) {
        for registry in registries {
            self.mirrors.entry(registry).or_default();
        }
    }

    pub(crate) fn add_to(mut self, draft: &mut Draft, is_autoscaled: bool) {
        let is_shared = matches!(&draft.spec.distribution, Some(Distribution::K3s(k3s))
            if k3s.server_options.contains_key("embedded-registry"));
        self.mirrors
            .retain(|_, endpoints| is_shared || !endpoints.is_empty());
        draft.spec.registry_mirrors = self.mirrors;
        let Some(source) = self.source else { return };
        if is_autoscaled && !self.logins.is_empty() {
            return source.give_up("its logins could reach an autoscaled node only in its user data: use `imagePullSecrets`");
        }
        for (host, [username, password]) in self.logins {
            let name = format!("registry-{}", host.replace(':', "-"));
            draft.keep_secret(source.document, &name, &password);
            let login = draft.spec.registry_auth.entry(host).or_default();
            (login.username, login.password) = (username, format!("{OPENING}{name}}}"));
        }
    }
}

fn read<'a>(setting: &Setting<'a>, text: &str) -> Registries<'a> {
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
            .map(|url| as_url(url.to_owned()))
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

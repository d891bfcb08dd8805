//! The configuration of a node that another tool set up, held against ours.

use std::collections::BTreeMap;

use keelwright_model::references::may_hold_key;
use keelwright_pki::Secrets;
use serde_json::{Value, json};

use super::config::MachineConfig;
use super::document::Document;

/// The cluster file's versions always count, or an upgrade could go unnoticed.
const ALWAYS_OURS: [&str; 1] = ["machine.install.image"];
/// What describes one machine, and so must not go to others.
const OF_ONE_MACHINE: [&str; 4] = ["certSANs", "disks", "install", "network"];

impl MachineConfig {
    /// A value of the main document, by its JSON pointer.
    pub fn setting(&self, pointer: &str) -> Option<&Value> {
        self.main()?.at(pointer)
    }

    /// The secrets in a control plane's configuration, as `talosctl gen secrets` would write them.
    pub fn secrets_bundle(&self) -> String {
        let at = |pointer| self.setting(pointer);
        let bundle = json!({
            "cluster": {"id": at("/cluster/id"), "secret": at("/cluster/secret")},
            "secrets": {
                "bootstraptoken": at("/cluster/token"),
                "aescbcencryptionsecret": at("/cluster/aescbcEncryptionSecret"),
                "secretboxencryptionsecret": at("/cluster/secretboxEncryptionSecret"),
            },
            "trustdinfo": {"token": at("/machine/token")},
            "certs": {
                "etcd": at("/cluster/etcd/ca"), "k8s": at("/cluster/ca"), "k8saggregator": at("/cluster/aggregatorCA"),
                "k8sserviceaccount": at("/cluster/serviceAccount"), "os": at("/machine/ca"),
            },
        });
        bundle.to_string()
    }

    /// The keys in which `running` differs, each with a digest of our value.
    pub fn to_keep(&self, running: &Self, secrets: &Secrets) -> BTreeMap<String, String> {
        let keys = self
            .differences(running)
            .into_iter()
            .filter(|key| !ALWAYS_OURS.contains(&key.as_str()));
        keys.map(|key| (key.clone(), self.digest(&key, secrets)))
            .collect()
    }

    /// The installer of `running`, if ours cannot take over from it: a custom one, or one that differs in Secure Boot.
    pub fn foreign_installer<'a>(&self, running: &'a Self) -> Option<&'a str> {
        let (theirs, ours) = (running.installer()?, self.installer().unwrap_or_default());
        let repository = |image: &str| {
            image
                .split(['@', ':'])
                .find(|it| it.contains('/'))
                .map(str::to_owned)
        };
        let is_known = theirs.contains("siderolabs/installer")
            || theirs
                .split(['/', ':'])
                .any(|it| it.len() == 64 && theirs.contains(&format!("/{it}")))
            || repository(theirs) == repository(ours);
        (!is_known || theirs.contains("secureboot") != ours.contains("secureboot"))
            .then_some(theirs)
    }

    /// Those of `kept` that no edit has touched since.
    pub fn still_kept(
        &self,
        kept: &BTreeMap<String, String>,
        secrets: &Secrets,
    ) -> BTreeMap<String, String> {
        let mut kept = kept.clone();
        kept.retain(|key, digest| *digest == self.digest(key, secrets));
        kept
    }

    /// This configuration with `running`'s value, or lack of one, for each of these keys.
    #[must_use]
    pub fn keeping<'a>(mut self, running: &Self, keys: impl Iterator<Item = &'a String>) -> Self {
        let installer = self.installer().map(str::to_owned);
        for key in keys {
            let value = running.part(key).cloned();
            let Some(path) = path(key) else {
                self.documents.retain(|it| it.id().to_string() != *key);
                self.documents.extend(value.map(Document));
                continue;
            };
            // A merge alone would mix the two values.
            for value in [Value::Null, value.unwrap_or_default()] {
                let patch = path
                    .iter()
                    .rev()
                    .fold(value, |inner, key| json!({*key: inner}));
                self.documents
                    .iter_mut()
                    .filter(|it| it.is_main())
                    .for_each(|main| json_patch::merge(&mut main.0, &patch));
            }
        }
        for main in self.documents.iter_mut().filter(|it| it.is_main()) {
            json_patch::merge(
                &mut main.0,
                &json!({"machine": {"install": {"image": installer}}}),
            );
        }
        self
    }

    /// A patch for each setting that only `running` has, and that other nodes may have too.
    /// What may hold a credential is left out.
    pub fn additions(&self, running: &Self) -> Vec<Value> {
        let mut patches = Vec::new();
        if let Some((ours, theirs)) = self.main().zip(running.main()) {
            for section in ["machine", "cluster"] {
                let keys = theirs.0[section].as_object().into_iter().flatten();
                let keys = keys.filter(|(key, _)| {
                    section != "machine" || !OF_ONE_MACHINE.contains(&key.as_str())
                });
                let only = keys.filter_map(|(key, value)| {
                    Some(json!({section: {key: only_in(value, &ours.0[section][key])?}}))
                });
                patches.extend(only);
            }
        }
        let is_new = |it: &&Document| self.documents.iter().all(|own| !own.is(&it.id()));
        let is_of_links = |it: &&Document| {
            ["Link", "DHCP", "VIP", "Bond", "Bridge", "VLAN", "Hostname"]
                .iter()
                .any(|word| it.kind().is_some_and(|kind| kind.contains(word)))
        };
        patches.extend(
            running
                .documents
                .iter()
                .filter(is_new)
                .filter(|it| !is_of_links(it))
                .map(|it| it.0.clone()),
        );
        let holds_key = |text: &str| ["\"key\"", "\"auth\""].iter().any(|it| text.contains(it));
        patches.retain(|it| !may_hold_key(&it.to_string()) && !holds_key(&it.to_string()));
        patches
    }

    fn part(&self, key: &str) -> Option<&Value> {
        match path(key) {
            Some(path) => path
                .iter()
                .try_fold(&self.main()?.0, |value, key| value.get(key)),
            None => self
                .documents
                .iter()
                .find(|it| it.id().to_string() == key)
                .map(|it| &it.0),
        }
    }

    fn digest(&self, key: &str, secrets: &Secrets) -> String {
        secrets.keyed_digest(&json!([key, self.part(key)]).to_string())
    }
}

/// The steps of a key of the main document, whose last may hold dots. Other documents' kinds are capitalised.
fn path(key: &str) -> Option<Vec<&str>> {
    key.starts_with(|first: char| first.is_lowercase())
        .then(|| key.splitn(3, '.').collect())
}

fn only_in(theirs: &Value, ours: &Value) -> Option<Value> {
    match (theirs, ours) {
        (Value::Object(fields), _) => {
            let only = fields
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), only_in(value, &ours[key])?)));
            Some(serde_json::Map::from_iter(only))
                .filter(|it| !it.is_empty())
                .map(Value::Object)
        }
        (Value::Null, _) => None,
        (Value::Array(items), _) if items.is_empty() => None,
        (Value::String(text), _) if text.is_empty() => None,
        (_, Value::Null) => Some(theirs.clone()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stock_or_factory_installer_of_the_same_kind_gives_way_to_ours() {
        let from = |image: &str| {
            MachineConfig::from_yaml(&format!("machine: {{install: {{image: '{image}'}}}}"))
                .unwrap()
        };
        let (ours, id) = (
            from("ghcr.io/siderolabs/installer:v1.13.5"),
            "ab".repeat(32),
        );
        for (image, is_foreign) in [
            ("ghcr.io/siderolabs/installer:v1.12.0".to_owned(), false),
            (
                format!("factory.talos.dev/metal-installer/{id}:v1.13.5"),
                false,
            ),
            (
                format!("factory.talos.dev/metal-installer-secureboot/{id}:v1.13.5"),
                true,
            ),
            (format!("registry.example.com/own@sha256:{id}"), true),
        ] {
            assert_eq!(
                ours.foreign_installer(&from(&image)).is_some(),
                is_foreign,
                "{image}"
            );
        }
    }
}

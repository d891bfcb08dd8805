//! k3s's flags, from `config.yaml`, its drop-ins and the command line.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::machines::linux::{Arguments, Linux};
use crate::machines::text::{Loose, yaml};

const FILE: &str = "/etc/rancher/k3s/config.yaml";

/// What all servers must agree on, with the default of each.
const CRITICAL: &[(&str, &str)] = &[
    ("cluster-cidr", "10.42.0.0/16"),
    ("service-cidr", "10.43.0.0/16"),
    ("cluster-dns", ""),
    ("cluster-domain", "cluster.local"),
    ("disable-cloud-controller", "false"),
    ("disable-helm-controller", "false"),
    ("disable-network-policy", "false"),
    ("egress-selector-mode", "agent"),
    ("embedded-registry", "false"),
    ("flannel-backend", "vxlan"),
    ("flannel-external-ip", "false"),
    ("flannel-ipv6-masq", "false"),
    ("secrets-encryption", "false"),
];

pub(super) struct Config(BTreeMap<String, Vec<String>>);

impl Config {
    pub(super) fn read(linux: &Linux, arguments: &Arguments<'_>) -> Result<Self, String> {
        let path = arguments.value(&["config"]).unwrap_or(FILE);
        let directory = format!("{path}.d");
        let drop_ins = linux
            .files
            .texts_in(&directory)
            .filter(|(name, _)| name.ends_with(".yaml") || name.ends_with(".yml"));
        let mut flags: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for text in linux
            .files
            .text(path)
            .into_iter()
            .chain(drop_ins.map(|(_, text)| text))
        {
            for (key, value) in yaml::<Value>(text)?.entries() {
                match key.strip_suffix('+') {
                    Some(key) => flags
                        .entry(key.to_owned())
                        .or_default()
                        .extend(value.strings()),
                    None => drop(flags.insert(key.clone(), value.strings())),
                }
            }
        }
        flags.extend(
            arguments
                .options
                .iter()
                .map(|(name, value)| (name.clone(), vec![(*value).to_owned()])),
        );
        Ok(Self(flags))
    }

    pub(super) fn values(&self, flag: &str) -> &[String] {
        self.0.get(flag).map_or(&[], Vec::as_slice)
    }

    /// The values of a flag that also takes them joined by commas.
    pub(super) fn list(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.values(flag).iter().flat_map(|value| value.split(','))
    }

    pub(super) fn value(&self, flag: &str) -> Option<String> {
        Some(self.values(flag).join(",")).filter(|value| !value.is_empty())
    }

    pub(super) fn is_set(&self, switch: &str) -> bool {
        self.values(switch)
            .last()
            .is_some_and(|value| value != "false")
    }

    pub(super) fn disables(&self, component: &str) -> bool {
        self.list("disable").any(|disabled| disabled == component)
    }

    pub(super) fn critical(&self) -> BTreeMap<String, String> {
        let setting = |(flag, default): &(&str, &str)| {
            (
                (*flag).to_owned(),
                self.value(flag).unwrap_or_else(|| (*default).to_owned()),
            )
        };
        let balancer = (
            "disable-servicelb".to_owned(),
            self.disables("servicelb").to_string(),
        );
        CRITICAL.iter().map(setting).chain([balancer]).collect()
    }
}

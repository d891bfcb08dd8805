//! k3s's flags, from the environment, `config.yaml`, its drop-ins and the command line.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::machines::linux::{Arguments, Exit, Process};
use crate::machines::text::{JsonExt, yaml};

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

/// Flags whose values add up, beside those that end in `-arg`.
const LISTS: &[&str] = &[
    "cluster-cidr",
    "cluster-dns",
    "disable",
    "node-external-ip",
    "node-ip",
    "node-label",
    "node-taint",
    "service-cidr",
    "tls-san",
];
const VARIABLES: &[(&str, &str)] = &[
    ("K3S_AGENT_TOKEN", "agent-token"),
    ("K3S_CLUSTER_INIT", "cluster-init"),
    ("K3S_NODE_NAME", "node-name"),
    ("K3S_TOKEN", "token"),
    ("K3S_URL", "server"),
];
/// What a Node's annotations do not show.
const SECRETS: &[&str] = &[
    "--agent-token",
    "--datastore-endpoint",
    "--etcd-s3-access-key",
    "--etcd-s3-secret-key",
    "--token",
    "K3S_AGENT_TOKEN",
    "K3S_DATASTORE_ENDPOINT",
    "K3S_TOKEN",
];

#[derive(Clone)]
pub(super) struct Config {
    flags: IndexMap<String, Vec<String>>,
    /// What the Node says of how k3s was started.
    pub(super) annotations: BTreeMap<String, String>,
}

/// The flags of `k3s server` and `k3s agent` take no operands, so a word after one is its value.
pub(super) fn flags_with_values(words: &[String]) -> Vec<&str> {
    let pairs = words.iter().zip(words.iter().skip(1));
    let valued = pairs.filter(|(_, next)| !next.starts_with('-'));
    Vec::from_iter(valued.filter_map(|(flag, _)| flag.strip_prefix("--")))
}

fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    if SECRETS.contains(&name) {
        "********"
    } else {
        value
    }
}

impl Config {
    pub(super) fn read(
        process: &Process<'_>,
        words: &[String],
        arguments: &Arguments<'_>,
    ) -> Exit<Self> {
        let linux = process.linux()?;
        let path = arguments.value(&["config"]).unwrap_or(FILE);
        let directory = format!("{path}.d");
        let drop_ins = linux
            .files
            .texts_in(&directory)
            .filter(|(name, _)| name.ends_with(".yaml") || name.ends_with(".yml"));
        let mut flags: IndexMap<String, Vec<String>> = IndexMap::new();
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
        let mut given = Vec::from_iter(flags.iter().flat_map(|(name, values)| {
            values
                .iter()
                .map(move |it| (name.clone(), Some(it.clone())))
        }));
        for (name, value) in &arguments.options {
            let is_switch = value.is_empty() && words.contains(&format!("--{name}"));
            given.push((name.clone(), (!is_switch).then(|| (*value).to_owned())));
            let values = flags.entry(name.clone()).or_default();
            if !LISTS.contains(&name.as_str()) && !name.ends_with("-arg") {
                values.clear();
            }
            values.push(if is_switch { "true" } else { value }.to_owned());
        }
        for (variable, flag) in VARIABLES {
            if let Some(value) = process.variables.get(*variable) {
                flags
                    .entry((*flag).to_owned())
                    .or_insert(vec![value.clone()]);
            }
        }

        let mut line = Vec::from_iter(words.first().cloned());
        for (name, value) in given {
            let flag = format!("--{name}");
            let value = value.map(|it| shown(&flag, &it).to_owned());
            line.extend([flag].into_iter().chain(value));
        }
        let own = process
            .variables
            .iter()
            .filter(|(name, _)| name.starts_with("K3S_"));
        let environment = BTreeMap::from_iter(own.map(|(name, it)| (name, shown(name, it))));
        let annotations = BTreeMap::from([
            ("k3s.io/node-args".to_owned(), json!(line).to_string()),
            ("k3s.io/node-env".to_owned(), json!(environment).to_string()),
        ]);
        Ok(Self { flags, annotations })
    }

    /// With this value for a flag that has none.
    pub(super) fn or(&self, flag: &str, value: Option<String>) -> Self {
        let mut config = self.clone();
        if self.value(flag).is_none() {
            config.flags.insert(flag.to_owned(), Vec::from_iter(value));
        }
        config
    }

    pub(super) fn values(&self, flag: &str) -> &[String] {
        self.flags.get(flag).map_or(&[], Vec::as_slice)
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
        let mut settings = BTreeMap::from_iter(CRITICAL.iter().map(setting).chain([balancer]));
        // Servers compare addresses, so stating the default one changes nothing.
        let services = settings
            .get("service-cidr")
            .into_iter()
            .flat_map(|it| it.split(','));
        let usual = services.filter_map(|it| {
            let range: IpNet = it.parse().ok()?;
            let mut hosts = range.hosts().filter(|it| *it != range.network());
            Some(hosts.nth(9)?.to_string())
        });
        if self.value("cluster-dns") == Some(Vec::from_iter(usual).join(",")) {
            settings.insert("cluster-dns".to_owned(), String::new());
        }
        settings
    }
}

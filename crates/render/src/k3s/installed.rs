//! The options of a k3s that another tool has installed, from its unit, environment and files.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{Node, Options};
use serde_json::Value;

use super::known::{self, Kind, Readers};
use crate::{Entry, Error, Inputs, Result};

/// How a node entered the cluster and is known in it, which our own files say in their own way.
const OF_ENTRY: [&str; 8] = [
    "agent-token",
    "agent-token-file",
    "cluster-init",
    "node-name",
    "server",
    "token",
    "token-file",
    "with-node-id",
];
/// We set these only to what k3s or the cloud controller arrives at anyway.
const IMPLIED: [&str; 4] = [
    "advertise-address",
    "flannel-iface",
    "node-ip",
    "flannel-ipv6-masq",
];
/// Read only as a node registers, or compared in a way of their own.
const UNCOMPARED: [&str; 3] = ["node-label", "node-taint", "tls-san"];
const DEFAULTS: [(&str, &str); 4] = [
    ("cluster-cidr", "10.42.0.0/16"),
    ("service-cidr", "10.43.0.0/16"),
    ("cluster-domain", "cluster.local"),
    ("flannel-backend", "vxlan"),
];
/// Defaults that installers spell out.
const SAY_NOTHING: [(&str, &str); 3] = [
    ("config", "/etc/rancher/k3s/config.yaml"),
    ("data-dir", "/var/lib/rancher/k3s"),
    ("https-listen-port", "6443"),
];
/// The options that may be given more than once, beside those that end in `-arg`.
const LISTS: [&str; 12] = [
    "airgap-extra-registry",
    "cluster-cidr",
    "cluster-dns",
    "disable",
    "node-external-dns",
    "node-external-ip",
    "node-internal-dns",
    "node-ip",
    "node-label",
    "node-taint",
    "service-cidr",
    "tls-san",
];
const SHORT: [(&str, &str); 7] = [
    ("c", "config"),
    ("d", "data-dir"),
    ("i", "node-ip"),
    ("o", "write-kubeconfig"),
    ("s", "server"),
    ("t", "token"),
    ("l", "log"),
];

/// Each option's values as k3s reads them. It holds the token, so it has no `Debug` form.
#[derive(Clone, Default)]
pub struct Installed {
    values: BTreeMap<String, Vec<String>>,
    /// The variables that stand for no option, such as a proxy's.
    pub variables: BTreeMap<String, String>,
}

impl Installed {
    /// `files` are config.yaml and then those of config.yaml.d, in the order of their names.
    pub fn read(unit: &str, environment: &str, files: &[String]) -> Result<Self> {
        let unreadable = |what: &str| Error::encoding(format!("k3s's {what} cannot be read"));
        let mut found = Self::default();
        for file in files.iter().filter(|it| !it.trim().is_empty()) {
            let options: Option<Options> =
                serde_saphyr::from_str(file).map_err(|_| unreadable("configuration"))?;
            for (key, value) in options.iter().flatten() {
                if known::name(key) == key {
                    found.values.remove(key);
                }
                texts(value)
                    .into_iter()
                    .for_each(|text| found.add(known::name(key), &text));
            }
        }

        let unit = unit.replace("\\\n", " ");
        let setting = |name| {
            unit.lines()
                .filter_map(move |line: &str| line.trim().strip_prefix(name))
        };
        let command = setting("ExecStart=")
            .next_back()
            .and_then(shlex::split)
            .ok_or_else(|| unreadable("unit"))?;
        let mut words = command.iter().skip(2).peekable();
        while let Some(word) = words.next() {
            let flag = word.trim_start_matches('-');
            let (name, joined) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value)));
            let name = SHORT.iter().find(|it| it.0 == name).map_or(name, |it| it.1);
            let is_switch = matches!(known::find(name), Some((_, Kind::Switch)));
            let value = joined.or_else(|| {
                words
                    .next_if(|next| !is_switch && !next.starts_with("--"))
                    .map(String::as_str)
            });
            found.add(name, value.unwrap_or("true"));
        }

        let lines = setting("Environment=").chain(environment.lines());
        for assignment in lines.filter_map(shlex::split).flatten() {
            let Some((name, value)) = assignment.split_once('=') else {
                continue;
            };
            let option = match name.strip_prefix("K3S_") {
                Some("URL") => "server".to_owned(),
                Some("KUBECONFIG_MODE") => "write-kubeconfig-mode".to_owned(),
                Some("KUBECONFIG_OUTPUT") => "write-kubeconfig".to_owned(),
                Some("CONFIG_FILE") => "config".to_owned(),
                other => other.unwrap_or_default().to_lowercase().replace('_', "-"),
            };
            if known::find(&option).is_none() {
                found.variables.insert(name.to_owned(), value.to_owned());
            } else if !found.values.contains_key(&option) {
                found.add(&option, value);
            }
        }
        found.values.retain(|name, values| {
            !SAY_NOTHING
                .iter()
                .any(|it| it.0 == name && *values == [it.1])
        });
        Ok(found)
    }

    fn of(options: &Options) -> Self {
        let mut all = Self::default();
        for (key, value) in options {
            texts(value)
                .into_iter()
                .for_each(|text| all.add(known::name(key), &text));
        }
        all
    }

    fn add(&mut self, name: &str, text: &str) {
        let values = self.values.entry(name.to_owned()).or_default();
        let is_argument = name.ends_with("-arg");
        if !is_list(name) {
            values.clear();
        }
        let items = match is_list(name) && !is_argument {
            true => text.split(',').map(str::trim).collect(),
            false => vec![if is_argument {
                text.trim_start_matches('-')
            } else {
                text
            }],
        };
        for item in items {
            if !item.is_empty() && !values.iter().any(|it| it == item) {
                values.push(item.to_owned());
            }
        }
    }

    /// An option's values, or k3s's default for the ranges, the domain and flannel's backend.
    pub fn get(&self, name: &str) -> Vec<&str> {
        let stated = self
            .values
            .get(name)
            .into_iter()
            .flatten()
            .map(String::as_str);
        let stated =
            Vec::from_iter(stated.filter(|it| {
                *it != "false" || !matches!(known::find(name), Some((_, Kind::Switch)))
            }));
        let default = DEFAULTS
            .iter()
            .filter(|it| it.0 == name && stated.is_empty());
        [Vec::from_iter(default.map(|it| it.1)), stated].concat()
    }

    /// The options as a `config.yaml` would have them.
    pub fn options(&self) -> Options {
        let typed = |name: &str, text: &String| match (
            known::find(name),
            text.parse::<bool>(),
            text.parse::<i64>(),
        ) {
            (Some((_, Kind::Switch)), Ok(switch), _) => switch.into(),
            (Some((_, Kind::Number)), _, Ok(number)) => number.into(),
            _ => Value::from(text.as_str()),
        };
        let options = self.values.iter().filter_map(|(name, values)| {
            let last = values.last()?;
            Some((
                name.clone(),
                if is_list(name) {
                    values.clone().into()
                } else {
                    typed(name, last)
                },
            ))
        });
        options.collect()
    }

    /// What the cluster file lacks for the node to keep its options once it runs by our files.
    pub fn unstated(&self, inputs: Inputs<'_>, node: &Node) -> Result<Options> {
        let (wanted, mut lacking) = (Self::wanted(inputs, node)?, self.options());
        let mut ours = wanted.get("tls-san");
        // Those of a cloud's machines change with them, and we name them ourselves.
        let public = inputs
            .lock
            .observed
            .machines
            .values()
            .flat_map(|it| &it.public_addresses);
        let public = Vec::from_iter(public.map(ToString::to_string));
        ours.extend(public.iter().map(String::as_str));
        lacking.retain(|name, value| {
            let ours = match name.as_str() {
                "tls-san" | "node-external-ip" => ours.clone(),
                name => wanted.get(name),
            };
            if let Value::Array(items) = value {
                items.retain(|item| !ours.iter().any(|it| item == it));
            }
            let is_same = value
                .as_array()
                .map_or_else(|| self.get(name) == ours, Vec::is_empty);
            !is_same
                && matters(name, inputs, node)
                && !name.starts_with("cluster-")
                && name != "service-cidr"
        });
        // Turning these on would change what runs, so the file must turn them off.
        for name in [
            "disable-network-policy",
            "disable-cloud-controller",
            "secrets-encryption",
        ] {
            let is_ours = !wanted.get(name).is_empty() || name == "secrets-encryption";
            if node.is_control_plane() && is_ours && self.get(name).is_empty() {
                lacking.insert(name.to_owned(), false.into());
            }
        }
        Ok(lacking)
    }

    /// The options in which it differs from the cluster file, other than in form.
    pub fn changed(&self, inputs: Inputs<'_>, node: &Node) -> Result<Vec<String>> {
        let wanted = Self::wanted(inputs, node)?;
        let public = inputs.lock.observed.public_addresses(&node.name);
        let plan = &inputs.lock.addresses;
        let is_usual_dns = (plan.services().iter().zip(plan.cluster_dns())).all(|(range, dns)| {
            range.hosts().filter(|it| *it != range.network()).nth(9) == Some(*dns)
        });
        let differs = |name: &&String| {
            let [found, ours] = [self, &wanted].map(|it| BTreeSet::from_iter(it.get(name)));
            match name.as_str() {
                "node-external-ip" if ours.is_empty() => found
                    .iter()
                    .any(|it| !public.iter().any(|own| own.to_string() == *it)),
                "cluster-dns" if found.is_empty() => !is_usual_dns,
                name if IMPLIED.contains(&name) => {
                    node.k3s.options.contains_key(name) && found != ours
                }
                name => matters(name, inputs, node) && !UNCOMPARED.contains(&name) && found != ours,
            }
        };
        let names = BTreeSet::from_iter(self.values.keys().chain(wanted.values.keys()));
        let mut changed = Vec::from_iter(names.into_iter().filter(differs).cloned());

        // k3s adds the control planes' own addresses by itself.
        let own = inputs
            .cluster
            .control_planes()
            .flat_map(|it| plan.node(&it.name));
        let own = Vec::from_iter(own.map(ToString::to_string));
        let (api, mut known) = (inputs.cluster.api(), self.get("tls-san"));
        known.extend(own.iter().map(String::as_str));
        let of_options = node
            .k3s
            .options
            .get("tls-san")
            .map(texts)
            .unwrap_or_default();
        let mut stated = api.host.iter().chain(&api.sans).chain(&of_options);
        if node.is_control_plane() && stated.any(|it| !known.contains(&it.as_str())) {
            changed.push("tls-san".to_owned());
        }
        Ok(changed)
    }

    fn wanted(inputs: Inputs<'_>, node: &Node) -> Result<Self> {
        Ok(Self::of(&super::config::options(
            inputs,
            node,
            Entry::Join { via: &node.name },
        )?))
    }
}

/// Whether the option says something of how the node runs.
fn matters(name: &str, inputs: Inputs<'_>, node: &Node) -> bool {
    let skipped = if node.is_control_plane() {
        Readers::Agents
    } else {
        Readers::Servers
    };
    let is_read = known::find(name).is_none_or(|(readers, _)| readers != skipped);
    let gives_way_to_backups = name.starts_with("etcd-s3")
        && inputs.cluster.spec().backups.is_some()
        && !node.k3s.options.contains_key(name);
    is_read && !gives_way_to_backups && !OF_ENTRY.contains(&name) && !IMPLIED.contains(&name)
}

fn is_list(name: &str) -> bool {
    name.ends_with("-arg") || LISTS.contains(&name)
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::String(text) => vec![text.clone()],
        Value::Null => Vec::new(),
        other => vec![other.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_wins_over_a_file_and_that_over_the_environment_and_lists_add_up() {
        let unit = "[Service]\nEnvironment=\"HTTP_PROXY=http://proxy:3128\"\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\
            \t'--disable' \\\n\t'traefik,servicelb' \\\n\t'--cluster-init' \\\n\t'--node-name=flag' \\\n\
            \t'--kubelet-arg' \\\n\t'eviction-hard=a<1,b<2' \\\n\t'--etcd-snapshot-retention=24' \\\n\n";
        let files = [
            "data-dir: /var/lib/rancher/k3s\nnode-name: file\ndisable: [coredns]\ntls-san: [a]\nwrite-kubeconfig-mode: '600'",
            "tls-san+: b\ndisable: metrics-server",
        ];
        let environment = "K3S_URL='https://10.0.0.2:6443'\nK3S_KUBECONFIG_MODE=\"644\"\n";
        let found = Installed::read(unit, environment, &files.map(str::to_owned)).unwrap();
        assert_eq!(
            Value::from(found.options()),
            json!({
                "cluster-init": true, "disable": ["metrics-server", "traefik", "servicelb"], "etcd-snapshot-retention": 24,
                "kubelet-arg": ["eviction-hard=a<1,b<2"], "node-name": "flag", "server": "https://10.0.0.2:6443",
                "tls-san": ["a", "b"], "write-kubeconfig-mode": "600",
            })
        );
        assert_eq!(Vec::from_iter(found.variables.keys()), ["HTTP_PROXY"]);
        assert_eq!(found.get("cluster-cidr"), ["10.42.0.0/16"]);
    }

    #[test]
    fn a_unit_without_a_command_is_an_error() {
        assert!(Installed::read("[Service]\nExecStart=k3s 'open\n", "", &[]).is_err());
        assert!(Installed::read("", "", &[]).is_err());
    }
}

//! What an adoption has found, and the adopted settings that follow from it.

use std::collections::BTreeMap;

use keelwright_model::{Cluster, KeyPath, Node, Options};
use keelwright_providers::Located;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) struct Findings {
    /// The cloud's part, to which all else is added. Its nodes go by the names that they keep.
    pub(crate) located: Located,
    /// What would fight Keelwright.
    pub(crate) conflicts: Vec<keelwright_providers::Difference>,
    /// The cluster file.
    stated: Value,
    /// The nodes of each pool, in its order.
    members: Vec<(String, Vec<String>)>,
}

impl Findings {
    pub(crate) fn new(stated: &Cluster, mut located: Located) -> Self {
        let (mut by_stated_name, mut members) = (std::mem::take(&mut located.nodes), Vec::new());
        for pool in stated.pools() {
            let mut names = Vec::new();
            for node in stated.nodes_of(pool) {
                let mut found = by_stated_name.remove(&node.name).unwrap_or_default();
                if found.name.is_empty() {
                    found.name.clone_from(&node.name);
                }
                // A listed node is known by its address under its other name.
                if found.name != node.name {
                    found.settings["addresses"] = json!(found.address);
                }
                if let Some(address) = found.address.filter(|it| !node.addresses.contains(it)) {
                    found.settings["addresses"] = json!(address);
                    if !node.addresses.is_empty() {
                        located.refuse(
                            node.path.key("addresses"),
                            format!("{} runs at {address}", found.name),
                            "write that",
                        );
                    }
                }
                names.push(found.name.clone());
                located.nodes.insert(found.name.clone(), found);
            }
            members.push((pool.name.clone(), names));
        }
        Self {
            located,
            conflicts: Vec::new(),
            stated: json!(stated.spec()),
            members,
        }
    }

    /// Notes how the cluster runs in one key of the cluster file. If the file says otherwise, that is refused.
    pub(crate) fn fact(&mut self, key: &str, value: impl Serialize) {
        let single = |value: Value| match value.as_array().map(Vec::as_slice) {
            Some([only]) => only.clone(),
            _ => value,
        };
        let stated = key.split('.').fold(&self.stated, |value, key| &value[key]);
        let (stated, value) = (single(stated.clone()), single(json!(value)));
        if stated.is_null() {
            *self.setting(key) = value;
        } else if stated != value {
            self.located.refuse(
                key,
                format!("the cluster runs with {value}, and the file says {stated}"),
                match key.starts_with("addons.") {
                    true => format!(
                        "write {value}: what runs is then left alone, and stays yours to upgrade"
                    ),
                    false => format!("write {value}, and edit it after the adoption"),
                },
            );
        }
    }

    /// A key of the adopted settings, such as `api.sans`.
    pub(crate) fn setting(&mut self, key: &str) -> &mut Value {
        slot(&mut self.located.cluster, key)
    }

    pub(crate) fn of_pool(&mut self, pool: &str, key: &str) -> &mut Value {
        slot(self.located.pools.entry(pool.to_owned()).or_default(), key)
    }

    pub(crate) fn of_node(&mut self, node: &str, key: &str) -> &mut Value {
        slot(
            &mut self
                .located
                .nodes
                .entry(node.to_owned())
                .or_default()
                .settings,
            key,
        )
    }

    /// Takes out of the nodes' mappings at `key` what they all share, and returns it. New nodes then get it too.
    pub(crate) fn shared_by<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Node> + Clone,
        key: &str,
        may_share: impl Fn(&str) -> bool,
    ) -> Options {
        let all = Vec::from_iter(
            nodes
                .clone()
                .map(|node| self.of_node(&node.name, key).clone()),
        );
        let mut shared = all
            .first()
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        let is_personal = |name: &str, value: &Value| {
            name.starts_with("node-external") || format!("{name}{value}").contains("provider-id")
        };
        shared.retain(|name, value| {
            may_share(name) && !is_personal(name, value) && all.iter().all(|it| it[name] == *value)
        });
        for node in nodes {
            if let Some(own) = self.of_node(&node.name, key).as_object_mut() {
                own.retain(|name, _| !shared.contains_key(name));
            }
        }
        shared
    }

    /// Moves to each pool what its nodes share at `key`.
    pub(crate) fn gather_in_pools(
        &mut self,
        cluster: &Cluster,
        key: &str,
        may_share: impl Fn(&str) -> bool,
    ) {
        for pool in cluster.pools() {
            let shared = self.shared_by(cluster.nodes_of(pool).iter(), key, &may_share);
            *self.of_pool(&pool.name, key) = shared.into();
        }
    }

    pub(crate) fn refuse(&mut self, path: impl Into<KeyPath>, cause: String, fix: &str) {
        self.located.refuse(path, cause, fix);
    }

    /// In the cluster file's syntax.
    pub(crate) fn settings(&self) -> Value {
        let named = |name: &String, settings: Option<&Value>| {
            let fields = settings
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            Value::from_iter([("name".to_owned(), json!(name))].into_iter().chain(fields))
        };
        let pools = self.members.iter().map(|(name, nodes)| {
            let mut pool = named(name, self.located.pools.get(name));
            let nodes = nodes
                .iter()
                .map(|name| named(name, self.located.nodes.get(name).map(|it| &it.settings)));
            pool["nodes"] = nodes.collect();
            pool
        });
        let mut settings = self.located.cluster.clone();
        set_aside(&mut settings, &self.stated);

        settings["pools"] = pools.collect();
        prune(&mut settings);
        settings
    }

    pub(crate) fn locations(&self) -> BTreeMap<&String, &String> {
        self.located
            .nodes
            .iter()
            .map(|(name, it)| (name, &it.location))
            .collect()
    }
}

/// kube-hetzner, for one, has its pods and services inside the nodes' network.
fn set_aside(settings: &mut Value, stated: &Value) {
    let range = |key: &str| {
        let mut texts = [&*settings, stated]
            .into_iter()
            .filter_map(|it| it["network"][key].as_str());
        texts.next()?.parse::<keelwright_model::Cidr>().ok()
    };
    let (nodes, others) = (range("cidr"), ["pods", "services"].map(range));
    let inside = others
        .into_iter()
        .flatten()
        .filter(|it| nodes.is_some_and(|nodes| nodes.contains(&it.net())));
    if let Some(reserved) = settings
        .pointer_mut("/network/reserved")
        .and_then(Value::as_array_mut)
    {
        reserved.extend(inside.map(|it| json!(it)));
    }
}

fn slot<'a>(mut value: &'a mut Value, key: &str) -> &'a mut Value {
    for step in key.split('.') {
        if !value.is_object() {
            *value = json!({});
        }
        value = &mut value[step];
    }
    value
}

/// Drops what says nothing. In what is handed on as it is, an empty value may say something.
fn prune(value: &mut Value) {
    const HANDED_ON: [&str; 5] = [
        "controlPlanePatches",
        "patches",
        "registryMirrors",
        "values",
        "workerPatches",
    ];
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(|key, value| {
            if !HANDED_ON.contains(&key.as_str()) {
                prune(value);
            }
            !(value.is_null() || *value == json!({}) || *value == json!([]))
        }),
        _ => {}
    }
}

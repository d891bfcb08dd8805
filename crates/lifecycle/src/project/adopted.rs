//! What `adopt` found running where the cluster file was silent. It lies beside that file, in its
//! syntax, and only ever fills in: it overrules nothing, and adds no pool, node or chart.

use keelwright_model::{Cluster, Problem, Source};
use serde_json::{Value, json};

use super::{Store, disk, stored};
use crate::{Error, Refusal, Result};

const NOTICE: &str = "\
# What `keelwright adopt` found running where the cluster file was silent. That file wins.
# Remove a setting here to have Keelwright's default, or move it there. Keep this in version control.
";
/// Lists whose items are matched by name.
const NAMED: [&str; 2] = ["charts", "volumes"];
/// Lists that are one value. The items of any other add up.
const WHOLE: [&str; 6] = [
    "addresses",
    "cidr",
    "clusterDns",
    "pods",
    "services",
    "subnet",
];

impl Store {
    pub(super) fn load_adopted(&self) -> Result<Value> {
        let path = self.adopted_path();
        let missing = || disk::failed("read", &path)(std::io::ErrorKind::NotFound.into());
        let bytes = disk::read_if_present(&path)?.ok_or_else(missing)?;
        Source::new(bytes).value().map_err(stored(&path))
    }

    pub(super) fn save_adopted(&self, settings: &Value) -> Result<()> {
        let path = self.adopted_path();
        let text = serde_saphyr::to_string(settings).map_err(stored(&path))?;
        disk::replace_durably(
            &path,
            [NOTICE, &text].concat().as_bytes(),
            disk::Visibility::Anyone,
        )
    }

    /// The lock goes last but one: while it is there, a rerun knows what is left to remove.
    pub(crate) fn forget_adoption(&self, keeps_secrets: bool) -> Result<()> {
        let files = self.files().into_iter().filter(|it| it.is_file());
        let (lock, secrets): (Vec<_>, Vec<_>) = files.partition(|it| *it == self.lock_path());
        let secrets = secrets.into_iter().filter(|_| !keeps_secrets);
        secrets
            .chain(lock)
            .chain([self.adopted_path()])
            .try_for_each(|it| disk::remove(&it))
    }
}

impl super::Project {
    /// The cluster as its file alone has it.
    pub(crate) fn stated(&self) -> &Cluster {
        self.stated.as_ref().unwrap_or(self.cluster())
    }

    /// The same project with settings and a lock that are saved only once a run begins.
    pub(crate) fn adopting(&self, settings: Value, lock: keelwright_netplan::Lock) -> Result<Self> {
        super::load::open_with(self.store.clone(), self.read, None, Some((settings, lock)))
    }

    /// The lock of such a project.
    pub(crate) fn unsaved_lock(&self) -> Option<keelwright_netplan::Lock> {
        self.unsaved
            .as_ref()
            .map(|_| (*self.opened_with.lock).clone())
    }

    pub(crate) fn refuse_unfinished_adoption(
        &self,
        lock: &keelwright_netplan::Lock,
    ) -> Result<(), Error> {
        match lock.is_adopting() && self.unsaved.is_none() {
            true => Err(Refusal::AdoptionUnfinished.into()),
            false => Ok(()),
        }
    }
}

pub(super) fn filled(
    cluster: &Cluster,
    adopted: &Value,
    store: &Store,
) -> Result<Cluster, Vec<Problem>> {
    let file = fill(&json!(cluster.spec()), adopted);
    Source::new(file.to_string()).cluster().map_err(|problems| {
        let errors = problems.0.into_iter().filter(Problem::is_error);
        let path = store.adopted_path();
        errors
            .map(|it| {
                Problem::error(
                    it.path,
                    it.cause,
                    format!("{}; this counts what {} adds", it.fix, path.display()),
                )
            })
            .collect()
    })
}

fn fill(stated: &Value, adopted: &Value) -> Value {
    let (mut file, distribution) = (stated.clone(), &stated["distribution"]);
    let options = &distribution["k3s"]["options"];
    let of_roles =
        json!({"distribution": {"k3s": {"serverOptions": options, "agentOptions": options}}});
    add(&mut file, &without(adopted, "pools"), &[&of_roles], true);

    let of_all = json!({
        "k3s": {"options": options},
        "kubeadm": {"kubeletArgs": distribution["kubeadm"]["kubeletArgs"]},
        "talos": {"schematic": distribution["talos"]["schematic"]},
        "machine": {"storage": stated["provider"]["proxmox"]["storage"]},
    });
    for pool in items_mut(&mut file, "pools") {
        let (own, found) = (pool.clone(), named(&adopted["pools"], pool));
        let role = if own["role"] == "controlPlane" {
            "serverOptions"
        } else {
            "agentOptions"
        };
        let of_role = json!({"k3s": {"options": distribution["k3s"][role]}});
        add(pool, &without(found, "nodes"), &[&of_all, &of_role], true);

        // The first of a pool's counted nodes keep the names that they were found with.
        if let (Some(count), Some(nodes)) = (own["count"].as_u64(), found["nodes"].as_array()) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let usual = |index: usize| {
                json!(format!(
                    "{}-{}-{:02}",
                    text(&stated["name"]),
                    text(&own["name"]),
                    index + 1
                ))
            };
            let name = |index: usize| {
                nodes
                    .get(index)
                    .map_or_else(|| usual(index), |it| it["name"].clone())
            };
            if count > 0 {
                *pool = without(pool, "count");
                pool["nodes"] = (0..count as usize)
                    .map(|index| json!({"name": name(index)}))
                    .collect();
            }
        }
        let prefix = format!(
            "{}-{}-",
            stated["name"].as_str().unwrap_or_default(),
            own["name"].as_str().unwrap_or_default()
        );
        for node in items_mut(pool, "nodes") {
            // So does a listed one with a counted one's name, which an import had to make up.
            let number = node["name"]
                .as_str()
                .and_then(|it| it.strip_prefix(&prefix)?.parse::<u32>().ok());
            let address = node["addresses"].get(0).unwrap_or(&node["addresses"]);
            let mut all = found["nodes"].as_array().into_iter().flatten();
            if let Some(same) = all
                .find(|it| number.is_some() && address.is_string() && it["addresses"] == *address)
            {
                node["name"] = same["name"].clone();
            }

            add(
                node,
                named(&found["nodes"], node),
                &[&of_all, &of_role, &own],
                true,
            );
        }
    }
    file
}

/// Gives `own` what neither it nor a wider level of the file states.
fn add(own: &mut Value, found: &Value, wider: &[&Value], lists_add_up: bool) {
    let (Some(own), Some(found)) = (own.as_object_mut(), found.as_object()) else {
        return;
    };
    for (key, value) in found {
        let wider = Vec::from_iter(wider.iter().map(|it| &it[key]));
        let stated = own
            .get(key)
            .or(wider.iter().copied().rfind(|it| !it.is_null()))
            .cloned();
        let value = match (value, stated) {
            (Value::Object(_), None) if key == "loadBalancer" => continue,
            (Value::Object(_), _) => {
                let inner = own.entry(key).or_insert(json!({}));
                add(inner, value, &wider, lists_add_up && key != "values");
                continue;
            }
            (Value::Array(items), stated)
                if lists_add_up
                    && NAMED.contains(&key.as_str())
                    && items.iter().all(|it| it.get("name").is_some()) =>
            {
                let Some(Value::Array(mut stated)) = stated else {
                    continue;
                };
                stated
                    .iter_mut()
                    .for_each(|it| add(it, named(value, it), &[], true));
                stated.into()
            }
            (_, None) => value.clone(),
            (Value::Array(items), Some(stated))
                if lists_add_up && !WHOLE.contains(&key.as_str()) =>
            {
                let stated = stated.as_array().cloned().unwrap_or_else(|| vec![stated]);
                // A port or a file that the cluster file has too is the cluster file's.
                let is_same = |one: &Value, other: &Value| {
                    one == other
                        || ["port", "path"].iter().any(|key| {
                            one.get(key)
                                .is_some_and(|it| it == other.get(key).unwrap_or(other))
                        })
                };
                let others = items
                    .iter()
                    .filter(|it| !stated.iter().any(|own| is_same(it, own)));
                others.chain(&stated).cloned().collect()
            }
            _ => continue,
        };
        own.insert(key.clone(), value);
    }
}

fn named<'a>(list: &'a Value, like: &Value) -> &'a Value {
    let mut items = list.as_array().into_iter().flatten();
    items
        .find(|it| it["name"] == like["name"])
        .unwrap_or(&Value::Null)
}

fn items_mut<'a>(of: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    of.get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn without(value: &Value, key: &str) -> Value {
    let fields = value.as_object().into_iter().flatten();
    fields
        .filter(|it| it.0 != key)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(stated: Value, adopted: Value) -> Value {
        let file = json!({"name": "shop", "distribution": {"k3s": {"options": {"debug": true, "kubelet-arg": "v=2"}}}, "pools": [stated]});
        fill(&file, &json!({"pools": [adopted]}))["pools"][0].clone()
    }

    #[test]
    fn counted_nodes_keep_their_names_as_the_count_changes() {
        let adopted = json!({"name": "web", "nodes": [{"name": "old1", "addresses": "10.0.0.7"}, {"name": "old2"}]});
        let nodes = |count: u32| {
            pool(json!({"name": "web", "count": count}), adopted.clone())["nodes"].clone()
        };
        assert_eq!(
            nodes(3),
            json!([{"name": "old1", "addresses": "10.0.0.7"}, {"name": "old2"}, {"name": "shop-web-03"}])
        );
        assert_eq!(nodes(1), json!([{"name": "old1", "addresses": "10.0.0.7"}]));
        assert_eq!(nodes(0), Value::Null);
    }

    #[test]
    fn the_file_wins_from_any_level_and_lists_add_up() {
        let options =
            json!({"debug": false, "selinux": true, "kubelet-arg": ["cloud-provider=external"]});
        let node = json!({"name": "a", "machine": {"cores": 2, "cpuType": "host"}, "k3s": {"options": options}});
        let stated = json!({"name": "web", "machine": {"cores": 8}, "nodes": [{"name": "a"}]});
        assert_eq!(
            pool(stated, json!({"name": "web", "nodes": [node]}))["nodes"],
            json!([{
                "name": "a", "machine": {"cpuType": "host"},
                "k3s": {"options": {"selinux": true, "kubelet-arg": ["cloud-provider=external", "v=2"]}},
            }])
        );
    }

    #[test]
    fn what_has_left_the_file_does_not_come_back() {
        let adopted = json!({"name": "web", "loadBalancer": {"type": "lb11"}, "nodes": [{"name": "a"}, {"name": "b", "volumes": [{"name": "data", "mount": "/old"}]}]});
        let stated = json!({"name": "web", "nodes": [{"name": "b"}]});
        assert_eq!(pool(stated.clone(), adopted.clone()), stated);
        let other = json!({"name": "other", "count": 1});
        assert_eq!(pool(other.clone(), adopted), other);
    }
}

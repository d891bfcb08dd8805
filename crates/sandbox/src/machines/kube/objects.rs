//! Reading and writing objects through the API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::api::{Answer, MERGE_PATCH, Reply, Request};
use super::catalogue::Resource;
use super::store::{encode_string_data, name_of, namespace_of};
use super::{NODES, Store, eviction, nodes, patch, pods, selector};
use crate::machines::state::State;
use crate::machines::text::{JsonExt, random_uuid, short_digest, yaml};

/// A request for objects of one kind.
pub(super) struct Call<'a> {
    pub(super) request: &'a Request,
    pub(super) query: BTreeMap<String, String>,
    pub(super) resource: &'a Resource,
    pub(super) namespace: &'a str,
}

impl Call<'_> {
    pub(super) fn dispatch(&self, state: &mut State, cluster: &str, path: &[&str]) -> Answer {
        let kind = self.resource.kind.as_str();
        if let ("DELETE", NODES, [name]) = (self.request.method.as_str(), kind, path) {
            nodes::note_deletion(state, cluster, name);
        }
        let store = state.store(cluster);
        match (self.request.method.as_str(), path) {
            ("GET", []) if self.query.contains_key("watch") => {
                Err(not_allowed("the sandbox serves no watches"))
            }
            ("GET", []) => Ok(self.list(store)),
            ("GET", [name] | [name, "status"]) => self.existing(store, name).map(Reply::ok),
            ("POST", []) => self.create(store),
            ("POST", [name, "eviction"]) if kind == "Pod" => {
                eviction::evict(store, &self.existing(store, name)?)
            }
            ("PUT", [name]) => self.update(store, name, self.body()?),
            ("PUT", [name, "status" | "approval"]) => self.set_status(store, name),
            ("PATCH", [name]) => self.patch(store, name),
            ("DELETE", [name]) => self.delete(store, name),
            (_, [] | [_]) => Err(not_allowed(
                "the server does not allow this method on the requested resource",
            )),
            _ => Err(Reply::unknown_path()),
        }
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn body(&self) -> Result<Value, Reply> {
        let bytes = &self.request.body;
        let parsed = serde_json::from_slice(bytes)
            .or_else(|_| yaml::<Value>(&String::from_utf8_lossy(bytes)));
        parsed
            .ok()
            .filter(Value::is_object)
            .ok_or_else(|| bad_request("the body is not an object in JSON or YAML"))
    }

    fn existing(&self, store: &Store, name: &str) -> Result<Value, Reply> {
        let missing = || {
            Reply::failure(
                404,
                "NotFound",
                format!("{} {name:?} not found", self.resource.plural),
            )
        };
        store
            .get(&self.resource.kind, self.namespace, name)
            .cloned()
            .ok_or_else(missing)
    }

    fn list(&self, store: &Store) -> Reply {
        let items: Vec<&Value> = store
            .list(&self.resource.kind)
            .filter(|object| self.namespace.is_empty() || namespace_of(object) == self.namespace)
            .filter(|object| selector::labels_match(self.parameter("labelSelector"), object))
            .filter(|object| selector::fields_match(self.parameter("fieldSelector"), object))
            .collect();
        Reply::ok(json!({
            "kind": format!("{}List", self.resource.kind), "apiVersion": self.resource.api_version,
            "metadata": {"resourceVersion": store.table.revision().to_string()}, "items": items,
        }))
    }

    fn create(&self, store: &mut Store) -> Answer {
        let mut object = self.body()?;
        if let (Some(prefix), "") = (
            object["metadata"]["generateName"].as_str(),
            name_of(&object),
        ) {
            let name = format!("{prefix}{}", short_digest(random_uuid()));
            object.set(&["metadata", "name"], name);
        }
        let name = name_of(&object).to_owned();
        if self.existing(store, &name).is_ok() {
            return Err(Reply::failure(
                409,
                "AlreadyExists",
                format!("{} {name:?} already exists", self.resource.plural),
            ));
        }
        self.write(store, &name, object, 201)
    }

    fn update(&self, store: &mut Store, name: &str, mut object: Value) -> Answer {
        let old = self.existing(store, name)?;
        check_fresh(&old, &object)?;
        let (before, after) = (&old["spec"]["template"], &object["spec"]["template"]);
        if self.resource.kind == "Job" && before != after {
            return Err(invalid(&old, "spec.template: field is immutable"));
        }
        if let Some(status) = old.get("status") {
            object.set(&["status"], status.clone());
        }
        self.write(store, name, object, 200)
    }

    fn set_status(&self, store: &mut Store, name: &str) -> Answer {
        let (mut object, sent) = (self.existing(store, name)?, self.body()?);
        check_fresh(&object, &sent)?;
        object.set(&["status"], sent["status"].clone());
        self.write(store, name, object, 200)
    }

    fn patch(&self, store: &mut Store, name: &str) -> Answer {
        match self.request.content_type.as_str() {
            "application/apply-patch+yaml" => self.apply(store, name),
            MERGE_PATCH | "application/strategic-merge-patch+json" => {
                let mut object = self.existing(store, name)?;
                patch::merge(&mut object, &self.body()?);
                self.update(store, name, object)
            }
            other => Err(Reply::failure(
                415,
                "UnsupportedMediaType",
                format!("the sandbox takes no patch of type {other}"),
            )),
        }
    }

    fn apply(&self, store: &mut Store, name: &str) -> Answer {
        let (manager, mut applied) = (self.parameter("fieldManager"), self.body()?);
        if manager.is_empty() || applied["kind"].is_null() || applied["apiVersion"].is_null() {
            return Err(bad_request(
                "an apply patch needs a fieldManager, a kind and an apiVersion",
            ));
        }
        self.locate(&mut applied, name)?;
        encode_string_data(&mut applied);
        let reply = match self.existing(store, name) {
            Ok(mut object) => {
                patch::apply(
                    &mut object,
                    store
                        .last_applied(&applied, manager)
                        .unwrap_or(&Value::Null),
                    &applied,
                );
                self.update(store, name, object)?
            }
            Err(_) => self.write(store, name, applied.clone(), 201)?,
        };
        if !self.is_dry_run() {
            store.record_applied(applied, manager);
        }
        Ok(reply)
    }

    fn delete(&self, store: &mut Store, name: &str) -> Answer {
        let object = self.existing(store, name)?;
        let in_body = self
            .body()
            .is_ok_and(|options| options["gracePeriodSeconds"] == 0);
        let forced = in_body || self.parameter("gracePeriodSeconds") == "0";
        match self.resource.kind.as_str() {
            _ if self.is_dry_run() => {}
            "Pod" if !forced => pods::terminate(store, &object),
            _ => store.discard(&object),
        }
        Ok(Reply::success(200))
    }

    fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun")
    }

    /// Fills in what the path says of an object, and refuses an object that says otherwise.
    fn locate(&self, object: &mut Value, name: &str) -> Result<(), Reply> {
        let fields: [(&[&str], &str); 4] = [
            (&["apiVersion"], &self.resource.api_version),
            (&["kind"], &self.resource.kind),
            (&["metadata", "name"], name),
            (&["metadata", "namespace"], self.namespace),
        ];
        for (path, expected) in fields {
            let sent = path.iter().fold(&*object, |place, key| &place[*key]).text();
            if expected.is_empty() {
                object.unset(path);
            } else if sent.is_empty() || sent == expected {
                object.set(path, expected);
            } else {
                return Err(bad_request(format!(
                    "{} {sent:?} does not match the URL's {expected:?}",
                    path.join(".")
                )));
            }
        }
        Ok(())
    }

    fn write(&self, store: &mut Store, name: &str, mut object: Value, status: u16) -> Answer {
        self.locate(&mut object, name)?;
        if !self.namespace.is_empty() && store.get("Namespace", "", self.namespace).is_none() {
            return Err(Reply::failure(
                404,
                "NotFound",
                format!("namespaces {:?} not found", self.namespace),
            ));
        }
        validate(&object)?;
        let body = if self.is_dry_run() {
            object
        } else {
            store.put(object)
        };
        Ok(Reply { status, body })
    }
}

fn check_fresh(old: &Value, new: &Value) -> Result<(), Reply> {
    match new["metadata"]["resourceVersion"].text() {
        sent if sent.is_empty() || old["metadata"]["resourceVersion"] == sent => Ok(()),
        _ => Err(Reply::failure(
            409,
            "Conflict",
            "the object has been modified; apply your changes to the latest version",
        )),
    }
}

fn validate(object: &Value) -> Result<(), Reply> {
    let name = name_of(object);
    let longest = if object["kind"] == "Job" { 63 } else { 253 };
    let is_rbac = object["apiVersion"].text().starts_with("rbac.");
    let allowed =
        |character: char| is_rbac || matches!(character, 'a'..='z' | '0'..='9' | '-' | '.');
    if name.is_empty() || name.len() > longest || !name.chars().all(allowed) {
        return Err(invalid(
            object,
            "metadata.name: must be a lowercase RFC 1123 subdomain",
        ));
    }
    let is_label = |value: &str| {
        value.len() <= 63
            && value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let mut labels = object["metadata"]["labels"].entries();
    match labels.find(|(_, value)| !value.as_str().is_some_and(is_label)) {
        Some((key, _)) => Err(invalid(
            object,
            &format!("metadata.labels: invalid value for {key}"),
        )),
        None => Ok(()),
    }
}

fn invalid(object: &Value, why: &str) -> Reply {
    Reply::failure(
        422,
        "Invalid",
        format!(
            "{} {:?} is invalid: {why}",
            object["kind"].text(),
            name_of(object)
        ),
    )
}

fn bad_request(message: impl Into<String>) -> Reply {
    Reply::failure(400, "BadRequest", message)
}

fn not_allowed(message: &str) -> Reply {
    Reply::failure(405, "MethodNotAllowed", message)
}

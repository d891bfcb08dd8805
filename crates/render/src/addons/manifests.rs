//! The objects of `addons.manifests`.

use std::collections::HashSet;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_model::references::{self, Reference};
use keelwright_model::{Attachments, Cluster, KeyPath, Manifest, Problem, limits};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::attached::Attached;
use crate::references::fill;
use crate::{Inputs, Result};

/// Kinds that others need, in the order in which they are applied. The rest follow as written.
const FIRST: [&str; 11] = [
    "CustomResourceDefinition",
    "Namespace",
    "PriorityClass",
    "StorageClass",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Secret",
    "ConfigMap",
];

/// What `kubectl get` prints and the server alone may set.
const SERVERS_OWN: [&str; 5] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
];

/// Which object a manifest is about. It is shown as `KIND.GROUP/NAMESPACE/NAME`, without the core
/// group and the namespace `default`, which is the same in every version of its API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectName {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// `default` if it names none. It means nothing for a kind that has no namespaces.
    pub namespace: String,
    /// Its own name.
    pub name: String,
}

impl ObjectName {
    /// A name of these four parts.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] =
            [api_version, kind, namespace, name].map(str::to_owned);
        Self {
            api_version,
            kind,
            namespace,
            name,
        }
    }

    /// Its API's group, which is empty for the core.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |it| it.0)
    }

    /// Whether it is of this kind in the core group.
    pub fn is_core(&self, kind: &str) -> bool {
        self.kind == kind && self.group().is_empty()
    }

    /// Each part goes into the path of a request.
    fn of(object: &Value, path: &KeyPath) -> Result<Self, Problem> {
        let part = |key: &str, punctuation: &str, default: Option<&'static str>| {
            let found = key.split('.').fold(object, |value, key| &value[key]);
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
            let text = if found.is_null() || found == "" {
                default
            } else {
                found.as_str()
            };
            let is_sound = |text: &&str| {
                text.len() <= 253
                    && text.chars().all(is_allowed)
                    && text
                        .splitn(2, '/')
                        .all(|it| it.starts_with(char::is_alphanumeric) && !it.contains('/'))
            };
            text.filter(is_sound).ok_or_else(|| {
                Problem::error(
                    key.split('.').fold(path.clone(), |path, key| path.key(key)),
                    format!("this object's `{key}` is missing or not valid"),
                    "write a Kubernetes object with `apiVersion`, `kind` and `metadata.name`; Kustomize is not run",
                )
            })
        };
        Ok(Self::new(
            part("apiVersion", "./-", None)?,
            part("kind", "", None)?,
            part("metadata.namespace", "-", Some("default"))?,
            part("metadata.name", ".-_:@", None)?,
        ))
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        if !self.group().is_empty() {
            write!(f, ".{}", self.group())?;
        }
        if self.namespace != "default" {
            write!(f, "/{}", self.namespace)?;
        }
        write!(f, "/{}", self.name)
    }
}

/// An object to apply.
#[derive(Clone)]
#[non_exhaustive]
pub struct Object {
    /// Which it is.
    pub name: ObjectName,
    /// Changes with its content, and gives none of it away.
    pub digest: String,
    /// All of it. A Secret's holds secret values.
    pub content: Value,
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// The objects of `addons.manifests` and of `backups`, in the order in which they are applied.
pub fn manifests(inputs: Inputs<'_>) -> Result<Vec<Object>> {
    inputs.checked()?;
    let written = Written::read(inputs.cluster, inputs.attachments);
    if let Some(problem) = written.problems.into_iter().next() {
        return Err(problem.into());
    }
    let mut filled = written.objects;
    for (_, content) in &mut filled {
        fill(content, inputs.secret_values)?;
    }
    for content in crate::backups::objects(inputs)? {
        filled.push((ObjectName::of(&content, &"backups".into())?, content));
    }
    let mut objects = Vec::new();
    for (name, mut content) in filled {
        normalize(&name, &mut content);
        let digest = inputs.secrets.keyed_digest(&content.to_string());
        objects.push(Object {
            name,
            digest,
            content,
        });
    }
    objects.sort_by_key(|it| {
        FIRST
            .iter()
            .position(|kind| *kind == it.name.kind)
            .unwrap_or(FIRST.len())
    });
    Ok(objects)
}

fn normalize(name: &ObjectName, content: &mut Value) {
    let Some(object) = content.as_object_mut() else {
        return;
    };
    object.shift_remove("status");
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| !SERVERS_OWN.contains(&key.as_str()));
    }
    // Server-side apply does not track `stringData`, so a key that left it would stay.
    if name.is_core("Secret")
        && let Some(Value::Object(texts)) = object.shift_remove("stringData")
    {
        for (key, text) in texts {
            content["data"][key] = STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
}

/// The objects as they are written, with their references not yet filled in.
#[derive(Default)]
pub(super) struct Written {
    objects: Vec<(ObjectName, Value)>,
    seen: HashSet<String>,
    pub(super) references: Vec<Reference>,
    pub(super) problems: Vec<Problem>,
}

impl Written {
    pub(super) fn read(cluster: &Cluster, attachments: &Attachments) -> Self {
        let mut written = Self::default();
        for (index, manifest) in cluster.spec().addons.manifests.iter().enumerate() {
            let key = KeyPath::from("addons.manifests").index(index);
            let outcomes = match manifest {
                Manifest::Inline(object) => {
                    vec![written.add(cluster, Value::Object(object.clone()), &key)]
                }
                Manifest::Path(path) => (attachments.files_at(path).into_iter())
                    .map(|file| {
                        written.add_file(cluster, &Attached::open(attachments, file, &key)?)
                    })
                    .collect(),
            };
            written
                .problems
                .extend(outcomes.into_iter().filter_map(Result::err));
            if written.problems.len() >= limits::ERRORS || written.objects.len() > limits::MANIFESTS
            {
                break;
            }
        }
        written
    }

    fn add_file(&mut self, cluster: &Cluster, file: &Attached<'_>) -> Result<(), Problem> {
        for (index, document) in file.documents()?.into_iter().enumerate() {
            let added = self.add(cluster, document, &KeyPath::root().index(index));
            added.map_err(|problem| file.blame(&problem))?;
        }
        Ok(())
    }

    fn add(&mut self, cluster: &Cluster, object: Value, path: &KeyPath) -> Result<(), Problem> {
        if let (Some(kind), Some(items)) = (object["kind"].as_str(), object["items"].as_array())
            && kind.ends_with("List")
        {
            let mut items = items.iter().enumerate();
            return items.try_for_each(|(index, item)| {
                self.add(cluster, item.clone(), &path.key("items").index(index))
            });
        }
        let name = ObjectName::of(&object, path)?;
        if object.get("sops").is_some() {
            return Err(Problem::error(
                path.key("sops"),
                format!("{name} is encrypted with SOPS, and would be applied as it is"),
                "name its file in `secrets.values`, and write a Secret that refers to those",
            ));
        }
        let is_secret = name.is_core("Secret");
        let is_texts = |it: &Value| {
            it.is_null()
                || it
                    .as_object()
                    .is_some_and(|it| it.values().all(Value::is_string))
        };
        if let Some(key) = ["data", "stringData"]
            .into_iter()
            .find(|key| is_secret && !is_texts(&object[key]))
        {
            let cause = format!("the `{key}` of {name} is not a mapping of texts");
            return Err(Problem::error(
                path.key(key),
                cause,
                "put quotes around each value",
            ));
        }
        let used = references::within(&object, path);
        for reference in &used {
            if !(is_secret && reference.path.starts_with(&path.key("stringData"))) {
                return Err(Problem::error(
                    &reference.path,
                    format!("here a secret would be open to all who may read {name}"),
                    "use it in the `stringData` of a Secret, and name that Secret here",
                ));
            }
            reference.problem(cluster.spec()).map_or(Ok(()), Err)?;
        }
        if !self.seen.insert(name.to_string()) {
            return Err(Problem::error(
                path,
                format!("{name} is listed twice"),
                "keep one of the two",
            ));
        }
        self.references.extend(used);
        self.objects.push((name, object));
        if self.objects.len() > limits::MANIFESTS {
            let cause = format!(
                "the manifests pass the limit of {} objects",
                limits::MANIFESTS
            );
            return Err(Problem::error(
                path,
                cause,
                "install some of them as a chart",
            ));
        }
        Ok(())
    }
}

//! Applying and pruning the objects of `addons.manifests`. To the planner each is an add-on.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::WarningCode;
use keelwright_planner::{Addon, Drift, Effect, Installed, Reason, Release};
use keelwright_render::{Object, ObjectName};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::install_record::InstallRecord;
use super::values::{Takes, explained};
use crate::kube::Kube;
use crate::reach::Context;
use crate::wait::{GLANCE, Poll, minutes};
use crate::{Error, Result};

pub(super) const LEDGER: InstallRecord = InstallRecord("keelwright-manifests");

/// How deep differences are named: `spec.template.spec.containers`.
const DEPTH: usize = 4;

/// What changes without anyone having edited the object.
const BOOKKEEPING: [&str; 4] = [
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
];

/// An object as the cluster remembers it.
#[derive(Serialize, Deserialize)]
struct Applied {
    object: ObjectName,
    /// Absent until it has been applied.
    digest: Option<String>,
    /// It was there before the file named it, so it is not ours to delete.
    adopted: bool,
    /// Its place among the manifests. The last is pruned first.
    place: usize,
}

/// Whether an add-on's name is an object's.
pub(crate) fn is_object(addon: &str) -> bool {
    addon.contains('/')
}

/// An object's name may hold characters that a ConfigMap's key may not.
fn key(name: &str) -> String {
    hex::encode(Sha256::digest(name)).chars().take(32).collect()
}

async fn recorded(cx: &Context, api: &Kube<'_>) -> Result<BTreeMap<String, Applied>> {
    let entries = cx
        .waiter
        .retry("the manifests' record", GLANCE, || {
            LEDGER.read::<Applied>(api)
        })
        .await?;
    Ok(entries
        .into_values()
        .map(|it| (it.object.to_string(), it))
        .collect())
}

/// Holds the manifests against the cluster; with no API, against an empty one.
pub(super) async fn observe(cx: &Context, api: Option<&Kube<'_>>) -> Result<Vec<Addon>> {
    let mut applied = match api {
        Some(api) => recorded(cx, api).await?,
        None => BTreeMap::new(),
    };
    let mut addons = Vec::new();
    for object in cx.manifests()? {
        let name = object.name.to_string();
        let mut addon = Addon {
            wanted: Some(Release::default()),
            ..Addon::default()
        };
        let digest = applied.remove(&name).and_then(|it| it.digest);
        if let (Some(api), Some(digest)) = (api, digest) {
            let look = || drift(cx, api, object);
            if let Some(reasons) = cx.waiter.retry(&name, GLANCE, look).await? {
                addon.reasons = reasons;
                if addon.reasons.is_empty() && digest != object.digest {
                    addon.reasons.push(Reason::new("manifest", None, "differs"));
                }
                let state = if addon.reasons.is_empty() {
                    Installed::Current
                } else {
                    Installed::Outdated
                };
                addon.installed = Some((Release::default(), state));
            }
        }
        addons.push(Addon { name, ..addon });
    }
    let Some(api) = api else { return Ok(addons) };
    let mut retired = Vec::from_iter(applied);
    retired.sort_by_key(|(_, it)| std::cmp::Reverse(it.place));
    for (name, entry) in retired {
        let why = reason_to_keep(cx, api, &entry).await?;
        addons.push(Addon {
            name,
            installed: Some((Release::default(), Installed::Current)),
            reasons: Vec::from_iter(why.map(|why| Reason::new("stays in the cluster", None, why))),
            ..Addon::default()
        });
    }
    Ok(addons)
}

/// The fields that applying an object would change, or none if it is gone. The server is asked,
/// since it alone knows the defaults and the spellings that mean the same.
async fn drift(cx: &Context, api: &Kube<'_>, object: &Object) -> Result<Option<Vec<Reason>>> {
    let Some((path, before)) = api.find(&object.name).await? else {
        return Ok(None);
    };
    let wanted = match api.apply_manifest(&path, &object.content, true).await {
        Ok(wanted) => wanted,
        // A webhook that is down must not keep a plan from mending the cluster.
        Err(Error::Kubernetes { message, .. }) => {
            cx.warn(
                WarningCode::ManifestNotCompared,
                format!(
                    "{} cannot be compared with its manifest: {message}",
                    object.name
                ),
            );
            return Ok(Some(Vec::new()));
        }
        Err(error) => return Err(error),
    };
    let mut fields = differences(&before, &wanted, &[]);
    if !fields.is_empty() {
        // A controller may have written between the two requests.
        let after = api.get::<Value>(&path).await?.unwrap_or_default();
        let lasting = differences(&after, &wanted, &[]);
        fields.retain(|field, _| lasting.contains_key(field));
    }
    let reasons = fields.into_iter().map(|(field, values)| {
        let drift = Drift::new(field, Effect::Live);
        Reason::from(&match object.name.is_core("Secret") {
            true => drift,
            false => explained(&cx.project, drift, values, Takes::Secrets),
        })
    });
    Ok(Some(reasons.collect()))
}

/// The live and the wanted value of each field that differs.
fn differences<'a>(
    live: &'a Value,
    wanted: &'a Value,
    path: &[&str],
) -> BTreeMap<String, [&'a Value; 2]> {
    let field = path.join(".");
    match (live, wanted) {
        _ if live == wanted || BOOKKEEPING.contains(&field.as_str()) => BTreeMap::new(),
        (Value::Object(one), Value::Object(other)) if path.len() < DEPTH => {
            let keys = BTreeSet::from_iter(one.keys().chain(other.keys())).into_iter();
            keys.flat_map(|key| {
                differences(&live[key], &wanted[key], &[path, &[key.as_str()]].concat())
            })
            .collect()
        }
        _ => [(field, [live, wanted])].into(),
    }
}

/// Why an object that has left the file is only forgotten, if it is.
async fn reason_to_keep(
    cx: &Context,
    api: &Kube<'_>,
    entry: &Applied,
) -> Result<Option<&'static str>> {
    let object = &entry.object;
    if entry.adopted {
        return Ok(Some("it was there before its manifest"));
    }
    if object.kind == "CustomResourceDefinition" {
        return Ok(Some("all objects of its kind would go with it"));
    }
    let wanted = cx.manifests()?;
    let of_charts = cx.cluster().charts().iter().map(|it| it.namespace());
    let mut namespaces = of_charts.chain(wanted.iter().map(|it| it.name.namespace.as_str()));
    let mut is_needed = object.is_core("Namespace") && namespaces.any(|it| it == object.name);
    // A kind without namespaces has one object under several of our names.
    for twin in wanted {
        if (twin.name.group(), &twin.name.kind, &twin.name.name)
            == (object.group(), &object.kind, &object.name)
        {
            let mut moved = twin.name.clone();
            moved.namespace.clone_from(&object.namespace);
            is_needed |= api.locate(&moved).await? == api.locate(&twin.name).await?;
        }
    }
    Ok(is_needed.then_some("the cluster file still uses it"))
}

/// The claims that go when an object is pruned.
pub(crate) async fn claims(cx: &Context, api: &Kube<'_>, name: &str) -> Result<Vec<String>> {
    match recorded(cx, api).await?.get(name) {
        Some(entry) if reason_to_keep(cx, api, entry).await?.is_none() => {
            api.claims_under(&entry.object).await
        }
        _ => Ok(Vec::new()),
    }
}

pub(crate) async fn apply(cx: &Context, api: &Kube<'_>, name: &str) -> Result<()> {
    let mut wanted = cx.manifests()?.iter().enumerate();
    let (place, object) = (wanted.find(|(_, it)| it.name.to_string() == name))
        .ok_or_else(|| Error::unexpected(name, "the cluster file has no such manifest"))?;
    // A definition takes a moment to be served, and an operator may bring its own as it starts.
    let served = || async {
        let unknown = || Poll::Pending("no chart or manifest has defined it".to_owned());
        Ok(api
            .locate(&object.name)
            .await?
            .map_or_else(unknown, Poll::Done))
    };
    let kind = format!(
        "the kind {} in {}",
        object.name.kind, object.name.api_version
    );
    let path = cx.waiter.until(&kind, minutes(5), served).await?;
    let exists = cx
        .waiter
        .retry(name, minutes(5), || api.get::<Value>(&path))
        .await?
        .is_some();
    let earlier = recorded(cx, api).await?.remove(name);
    let mut entry = Applied {
        object: object.name.clone(),
        digest: None,
        adopted: exists && earlier.as_ref().is_none_or(|it| it.adopted),
        place,
    };
    // Noted first, so that a run which is killed next still knows it as ours.
    if earlier.is_none() {
        LEDGER.write(cx, api, &key(name), Some(&entry)).await?;
    }
    // The webhook of a chart that has just been installed fails until its pods run.
    let send = || api.apply_manifest(&path, &object.content, false);
    cx.waiter
        .retry(&format!("Kubernetes to accept {name}"), minutes(10), send)
        .await?;
    entry.digest = Some(object.digest.clone());
    LEDGER.write(cx, api, &key(name), Some(&entry)).await
}

pub(crate) async fn prune(cx: &Context, api: &Kube<'_>, name: &str) -> Result<()> {
    if let Some(entry) = recorded(cx, api).await?.get(name) {
        let gone = || async {
            if reason_to_keep(cx, api, entry).await?.is_some() {
                return Ok(Poll::Done(()));
            }
            let Some(path) = api.locate(&entry.object).await? else {
                return Ok(Poll::Done(()));
            };
            api.delete(&path).await?;
            // A claim or a volume lingers while it is in use, and what uses it may be pruned later.
            let lingers = ["PersistentVolumeClaim", "PersistentVolume"]
                .iter()
                .any(|it| entry.object.is_core(it));
            Ok(match api.get::<Value>(&path).await? {
                Some(_) if !lingers => Poll::Pending("its finalizers have not finished".to_owned()),
                _ => Poll::Done(()),
            })
        };
        cx.waiter
            .until(&format!("{name} to be removed"), minutes(10), gone)
            .await?;
    }
    LEDGER.write::<Applied>(cx, api, &key(name), None).await
}

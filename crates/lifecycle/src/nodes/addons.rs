//! Installing, upgrading and removing add-ons, and the cluster's own record of which it has.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_planner::{self as planner, Reason, Release};
use keelwright_providers::Provider;
use keelwright_render::Addon;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::install_record::InstallRecord;
use super::manifests;
use super::values::{self, HIDDEN, UNSET};
use crate::kube::{Condition, Job, Kube, met, object_path};
use crate::reach::Context;
use crate::wait::{Poll, minutes};
use crate::{Error, Refusal, Result};

pub(super) const LEDGER: InstallRecord = InstallRecord("keelwright-addons");

/// An add-on as the cluster remembers it.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Installed {
    namespace: String,
    version: String,
    /// Absent until its installation has succeeded.
    digest: Option<String>,
    /// Helm has done its part, and the pods have not been seen ready yet.
    #[serde(default)]
    starting: bool,
    /// Its values as a later plan may show them, unless there were too many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Values>,
}

/// By dotted key. One that may be secret is [`HIDDEN`], followed by a keyed digest.
type Values = BTreeMap<String, String>;

/// For all add-ons together. A ConfigMap holds 1 MiB.
const VALUES_BYTES: usize = 256 << 10;

fn public_values(cx: &Context, addon: &Addon) -> Result<Values> {
    let (secrets, redact) = (cx.secrets()?, |text: &str| cx.project.redacted(text));
    let leaves = values::leaves(&addon.values, values::Takes::Secrets).into_iter();
    let leaves = leaves.map(|(key, leaf)| {
        let hidden = || {
            format!(
                "{HIDDEN}{:.8}",
                secrets.keyed_digest(&format!("{key}={leaf}"))
            )
        };
        (
            redact(&key),
            values::shown(&key, &leaf, redact).unwrap_or_else(hidden),
        )
    });
    Ok(leaves.collect())
}

fn changed_values(old: &Values, new: &Values) -> Vec<Reason> {
    let shown = |value: Option<&String>| match value {
        Some(value) if value.starts_with(HIDDEN) => HIDDEN.to_owned(),
        value => value.map_or(UNSET, String::as_str).to_owned(),
    };
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
    keys.filter(|key| old.get(*key) != new.get(*key))
        .map(|key| {
            Reason::new(
                format!("values.{}", key.escape_debug()),
                Some(shown(old.get(key))),
                shown(new.get(key)),
            )
        })
        .collect()
}

impl Installed {
    fn as_it_runs(addon: &Addon) -> Self {
        Self {
            namespace: addon.namespace.clone(),
            version: addon.version.clone(),
            digest: Some(addon.digest.clone()),
            starting: false,
            values: None,
        }
    }
}

/// Records the file's charts as installed. An adoption has found each of them running.
pub(crate) async fn take_over(cx: &Context, provider: &dyn Provider, api: &Kube<'_>) -> Result<()> {
    for addon in wanted(cx, provider)? {
        LEDGER
            .write(cx, api, &addon.name, Some(&Installed::as_it_runs(&addon)))
            .await?;
    }
    Ok(())
}

fn wanted(cx: &Context, provider: &dyn Provider) -> Result<Vec<Addon>> {
    let credentials = provider.addon_credentials().into_iter();
    let credentials = credentials
        .map(|(name, value)| (name, value.expose_secret().to_owned().into()))
        .collect();
    cx.render(|inputs| keelwright_render::addons(inputs, &credentials))
}

/// Holds the cluster file against the cluster; with no API, against an empty one.
pub(crate) async fn observe(
    cx: &Context,
    provider: &dyn Provider,
    api: Option<&Kube<'_>>,
) -> Result<Vec<planner::Addon>> {
    let mut installed = match api {
        Some(api) => LEDGER.read::<Installed>(api).await?,
        None => BTreeMap::new(),
    };
    let describe = |name, wanted: Option<Addon>, installed: Option<Installed>| planner::Addon {
        name,
        installed: installed.map(|it| {
            let state = match it.digest {
                None => planner::Installed::Partly,
                Some(digest) if wanted.as_ref().is_none_or(|it| it.digest != digest) => {
                    planner::Installed::Outdated
                }
                Some(_) if it.starting => planner::Installed::Partly,
                Some(_) => planner::Installed::Current,
            };
            (
                Release {
                    namespace: it.namespace,
                    version: it.version,
                },
                state,
            )
        }),
        wanted: wanted.map(|it| Release {
            namespace: it.namespace,
            version: it.version,
        }),
        claims: Vec::new(),
        reasons: Vec::new(),
    };
    let wanted = wanted(cx, provider)?.into_iter().map(|addon| {
        let entry = installed.remove(&addon.name);
        let entry = if cx.lock().is_adopting() {
            Some(Installed::as_it_runs(&addon))
        } else {
            entry
        };
        let outdated = entry
            .as_ref()
            .filter(|it| it.digest.as_ref().is_some_and(|it| *it != addon.digest));
        let reasons = match outdated.and_then(|it| it.values.as_ref()) {
            Some(old) => changed_values(old, &public_values(cx, &addon)?),
            None => Vec::new(),
        };
        Ok(planner::Addon {
            reasons,
            ..describe(addon.name.clone(), Some(addon), entry)
        })
    });
    let mut addons = wanted.collect::<Result<Vec<_>>>()?;
    // After the charts that define their kinds, and before those that are about to stop serving them.
    addons.extend(Box::pin(manifests::observe(cx, api)).await?);
    addons.extend((installed.into_iter()).map(|(name, it)| describe(name, None, Some(it))));
    // Helm needs its records in a namespace to uninstall from it.
    addons.sort_by_key(|it| it.wanted.is_none() && it.name.starts_with("Namespace/"));
    Ok(addons)
}

/// Renders the add-on only now: its values may name what the cloud has just assigned.
pub(crate) async fn install(
    cx: &Context,
    provider: &dyn Provider,
    api: &Kube<'_>,
    name: &str,
) -> Result<()> {
    let addons = wanted(cx, provider)?;
    let room = VALUES_BYTES / addons.len().max(1);
    let addon = addons.into_iter().find(|it| it.name == name);
    let addon =
        addon.ok_or_else(|| Error::unexpected(name, "the cluster file has no such add-on"))?;
    let mut entry = Installed {
        namespace: addon.namespace.clone(),
        version: addon.version.clone(),
        digest: None,
        starting: true,
        values: Some(public_values(cx, &addon)?)
            .filter(|it| serde_json::json!(it).to_string().len() <= room),
    };
    // Noted first, so that one which is dropped from the file half installed is still removed.
    LEDGER.write(cx, api, &addon.name, Some(&entry)).await?;
    if cx.cluster().conventions().installs_charts {
        // k3s either leaves a failed release alone for good, or uninstalls it with its data.
        let forget = || api.forget_failed_revisions(&addon.name, &addon.namespace);
        cx.waiter
            .retry("Helm's records", minutes(5), forget)
            .await?;
        if !cx.cluster().spec().trusted_authorities.is_empty() {
            let host = cx.host(api.server()).await?;
            let bundle = host
                .run(&["cat", "/etc/ssl/certs/ca-certificates.crt"])
                .await?;
            api.apply(&keelwright_render::authorities_object(&bundle))
                .await?;
        }
    }
    run_job(cx, api, &addon.objects, &addon.job).await?;
    // k3s's Job succeeds when it finds that Helm has failed in an earlier try.
    let has_failed = || api.has_failed(&addon.name, &addon.namespace);
    if cx
        .waiter
        .retry("Helm's records", minutes(5), has_failed)
        .await?
    {
        let cause = format!(
            "`helm -n {} history {}` shows a failed release",
            addon.namespace, addon.name
        ) + &api.job_log_tail(&addon.job).await;
        return Err(Refusal::JobFailed {
            job: addon.job,
            cause,
        }
        .into());
    }
    for object in &addon.leftovers {
        let path = object_path(object)?;
        cx.waiter
            .retry(&path, minutes(5), || api.delete(&path))
            .await?;
    }
    for patch in &addon.patches {
        amend(cx, api, patch).await?;
    }
    entry.digest = Some(addon.digest.clone());
    LEDGER.write(cx, api, &addon.name, Some(&entry)).await
}

/// Notes that an add-on is no longer whole, so that an apply installs it again.
pub(super) async fn note_broken(cx: &Context, api: &Kube<'_>, name: &str) -> Result<()> {
    match LEDGER.read::<Installed>(api).await?.remove(name) {
        Some(entry) => {
            LEDGER
                .write(
                    cx,
                    api,
                    name,
                    Some(&Installed {
                        digest: None,
                        ..entry
                    }),
                )
                .await
        }
        None => Ok(()),
    }
}

/// Waits for the pods of all that has just been installed. That comes last, since an add-on may need
/// a later one to run. Without a network plugin none can, and none is waited for.
pub(crate) async fn await_pods(cx: &Context, api: &Kube<'_>, can_run: bool) -> Result<()> {
    let read = cx.waiter.retry("the add-ons' record", minutes(5), || {
        LEDGER.read::<Installed>(api)
    });
    for (name, mut entry) in read.await?.into_iter().filter(|(_, it)| it.starting) {
        let look = || async {
            let nodes = api.nodes().await?;
            let down = nodes
                .values()
                .filter(|it| it.not_ready_reason().is_some())
                .count();
            let workloads = api.workloads_of(&name, &entry.namespace).await?;
            let lacking = workloads.iter().filter_map(|it| Some((it, it.lack(down)?)));
            match lacking.max_by_key(|(it, _)| it.has_exceeded_deadline()) {
                None => Ok(Poll::Done(())),
                Some((workload, cause)) if workload.has_exceeded_deadline() => {
                    let (addon, namespace) = (name.clone(), entry.namespace.clone());
                    Err(Refusal::AddonNotReady {
                        addon,
                        namespace,
                        cause,
                    }
                    .into())
                }
                Some((_, cause)) => Ok(Poll::Pending(cause)),
            }
        };
        if can_run {
            let what = format!("the pods of the add-on {name}");
            cx.step(format!("waiting for {what}"));
            cx.waiter.until(&what, minutes(15), look).await?;
        }
        entry.starting = false;
        LEDGER.write(cx, api, &name, Some(&entry)).await?;
    }
    Ok(())
}

/// An add-on as it runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AddonStatus {
    /// Its release's name.
    pub name: String,
    /// Its release's namespace.
    pub namespace: String,
    /// Its chart's version.
    pub version: String,
    /// Whether it is installed, and its workloads have their pods.
    pub ready: bool,
    /// What it lacks otherwise.
    pub problem: Option<String>,
}

pub(crate) async fn status(api: &Kube<'_>) -> Result<Vec<AddonStatus>> {
    let mut addons = Vec::new();
    for (name, entry) in LEDGER.read::<Installed>(api).await? {
        let workloads = api.workloads_of(&name, &entry.namespace).await?;
        let unfinished = entry
            .digest
            .is_none()
            .then(|| "its installation has not succeeded".to_owned());
        let problem = unfinished.or_else(|| workloads.iter().find_map(|it| it.lack(0)));
        addons.push(AddonStatus {
            name,
            namespace: entry.namespace,
            version: entry.version,
            ready: problem.is_none(),
            problem,
        });
    }
    Ok(addons)
}

/// The user's values may have renamed the object, or left it out.
async fn amend(cx: &Context, api: &Kube<'_>, patch: &Value) -> Result<()> {
    let path = object_path(patch)?;
    let send = || async {
        if api.get::<Value>(&path).await?.is_some() {
            api.merge(&path, patch).await?;
        }
        Ok(())
    };
    cx.waiter
        .retry(&format!("Kubernetes to change {path}"), minutes(5), send)
        .await
}

/// Helm would leave a StatefulSet's claims behind, so `claims` are deleted by name.
pub(crate) async fn uninstall(
    cx: &Context,
    api: &Kube<'_>,
    name: &str,
    namespace: &str,
    claims: &[String],
) -> Result<()> {
    let removal = cx.render(|inputs| keelwright_render::addon_removal(inputs, name, namespace))?;
    if let Some(job) = &removal.job {
        run_job(cx, api, &removal.objects, job).await?;
    }
    for object in &removal.leftovers {
        let path = object_path(object)?;
        let gone = || async {
            api.delete(&path).await?;
            Ok(api.get::<Value>(&path).await?.map_or(Poll::Done(()), |_| {
                Poll::Pending(format!("{path} is still there"))
            }))
        };
        cx.waiter
            .until(
                &format!("the add-on {name} to be removed"),
                minutes(10),
                gone,
            )
            .await?;
    }
    for (namespace, claim) in claims.iter().filter_map(|claim| claim.split_once('/')) {
        let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}");
        api.delete(&path).await?;
    }
    LEDGER.write::<Installed>(cx, api, name, None).await
}

async fn run_job(cx: &Context, api: &Kube<'_>, objects: &[Value], job: &str) -> Result<()> {
    let path = format!("/apis/batch/v1/namespaces/kube-system/jobs/{job}");
    let submit = || async {
        for object in objects.iter().filter(|object| object["kind"] != "Job") {
            apply(api, object).await?;
        }
        // An earlier run's Job would report that run. It goes only now, or k3s would remake it
        // from the chart as it was; and one that still runs stays, or Helm would stop midway.
        let conditions = job_conditions(api, &path).await?;
        if met(&conditions, "Complete")
            .or(met(&conditions, "Failed"))
            .is_some()
        {
            api.delete(&path).await?;
        }
        for object in objects.iter().filter(|object| object["kind"] == "Job") {
            apply(api, object).await?;
        }
        Ok(())
    };
    cx.waiter
        .retry(
            &format!("Kubernetes to accept the Job {job}"),
            minutes(5),
            submit,
        )
        .await?;
    let finished = || async {
        let conditions = job_conditions(api, &path).await?;

        if let Some(failure) = met(&conditions, "Failed") {
            let cause = failure.message.clone() + &api.job_log_tail(job).await;
            let job = job.to_owned();
            return Err(Refusal::JobFailed { job, cause }.into());
        }
        Ok(met(&conditions, "Complete")
            .map_or(Poll::Pending("it has not completed".to_owned()), |_| {
                Poll::Done(())
            }))
    };
    let what = format!("the Job {job}");
    match cx.waiter.until(&what, minutes(15), finished).await {
        Err(error) => Err(error.explained(api.job_log_tail(job)).await),
        done => done,
    }
}

/// None for a Job that does not exist.
async fn job_conditions(api: &Kube<'_>, path: &str) -> Result<Vec<Condition>> {
    let job = api.get::<Job>(path).await?.unwrap_or_default();
    Ok(job.status.conditions)
}

/// k3s registers its chart type some seconds after its API answers.
async fn apply(api: &Kube<'_>, object: &Value) -> Result<()> {
    api.apply(object).await.map_err(|error| match error {
        Error::Kubernetes { status: 404, .. } => {
            Error::unreachable("an API that the add-on needs", error)
        }
        error => error,
    })
}

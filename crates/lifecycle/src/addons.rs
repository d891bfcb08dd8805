//! Installing, upgrading and removing add-ons, and the cluster's own record of which it has.

use std::collections::BTreeMap;

use keelwright_model::Stage;
use keelwright_providers::{Action, Provider};
use keelwright_render::Addon;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::change::kind;
use crate::context::Context;
use crate::distribution::{Drift, Effect};
use crate::kube::{Condition, Job, Kube, met, object_path};
use crate::wait::{Poll, minutes};
use crate::{Change, Error, Result};

const RECORD_NAME: &str = "keelwright-addons";
const RECORD_PATH: &str = "/api/v1/namespaces/kube-system/configmaps/keelwright-addons";

/// An add-on as the cluster remembers it.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Installed {
    namespace: String,
    version: String,
    /// Absent until its installation has succeeded.
    digest: Option<String>,
}

#[derive(Default, Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub(crate) struct Addons {
    wanted: Vec<Addon>,
    installed: BTreeMap<String, Installed>,
}

impl Addons {
    /// Compares the cluster file with the cluster; with no API, with an empty one.
    pub(crate) async fn survey(
        cx: &Context,
        provider: &dyn Provider,
        api: Option<&Kube<'_>>,
    ) -> Result<Self> {
        let credentials = provider.addon_credentials().into_iter();
        let credentials = credentials
            .map(|(name, value)| (name, value.expose_secret().to_owned().into()))
            .collect();
        let wanted = cx.render(|inputs| keelwright_render::addons(inputs, &credentials))?;
        let record = match api {
            Some(api) => api.get::<ConfigMap>(RECORD_PATH).await?.unwrap_or_default(),
            None => ConfigMap::default(),
        };
        let entries = record
            .data
            .into_iter()
            .filter_map(|(name, entry)| Some((name, serde_json::from_str(&entry).ok()?)));
        Ok(Self {
            wanted,
            installed: entries.collect(),
        })
    }

    pub(crate) fn changes(&self) -> Vec<Change> {
        self.installations()
            .map(|(change, _)| change)
            .chain(self.removals().map(|(change, _)| change))
            .collect()
    }

    fn installations(&self) -> impl Iterator<Item = (Change, &Addon)> {
        self.wanted.iter().filter_map(|addon| {
            let change = |action| Change::new(action, kind::ADDON, &addon.name, Stage::Addons);
            let change = match self.installed.get(&addon.name) {
                None | Some(Installed { digest: None, .. }) => change(Action::Create),
                Some(installed) if installed.digest.as_ref() == Some(&addon.digest) => return None,
                Some(installed) if installed.version == addon.version => {
                    change(Action::Update).because("values", "differ")
                }
                Some(installed) => {
                    change(Action::Update).removing(&[Drift::new("version", Effect::Live)
                        .with_values(&installed.version, &addon.version)])
                }
            };
            Some((change, addon))
        })
    }

    fn removals(&self) -> impl Iterator<Item = (Change, &Installed)> {
        let unwanted = self
            .installed
            .iter()
            .filter(|(name, _)| !self.wanted.iter().any(|addon| addon.name == **name));
        unwanted.map(|(name, installed)| {
            (
                Change::new(Action::Delete, kind::ADDON, name, Stage::Addons),
                installed,
            )
        })
    }

    /// In order, since each may need the ones before it to run.
    pub(crate) async fn converge(&self, cx: &Context, api: &Kube<'_>) -> Result<()> {
        for (change, addon) in Vec::from_iter(self.installations()) {
            cx.make(change, install(cx, api, addon)).await?;
        }
        for (change, installed) in Vec::from_iter(self.removals()) {
            let name = change.name.clone();
            cx.make(change, uninstall(cx, api, &name, &installed.namespace))
                .await?;
        }
        Ok(())
    }
}

async fn install(cx: &Context, api: &Kube<'_>, addon: &Addon) -> Result<()> {
    let mut entry = Installed {
        namespace: addon.namespace.clone(),
        version: addon.version.clone(),
        digest: None,
    };
    // Noted first, so that one which is dropped from the file half installed is still removed.
    record(cx, api, &addon.name, Some(&entry)).await?;
    run_job(cx, api, &addon.objects, &addon.job).await?;
    entry.digest = Some(addon.digest.clone());
    record(cx, api, &addon.name, Some(&entry)).await
}

async fn uninstall(cx: &Context, api: &Kube<'_>, name: &str, namespace: &str) -> Result<()> {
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
    record(cx, api, name, None).await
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
        let logs = format!("`kubectl -n kube-system logs job/{job}` shows why");
        if let Some(failure) = met(&conditions, "Failed") {
            return Err(Error::refused(
                format!("the Job {job} failed: {}", failure.message),
                format!("{logs}; then apply again"),
            ));
        }
        Ok(met(&conditions, "Complete").map_or(
            Poll::Pending(format!("it has not completed; {logs}")),
            |_| Poll::Done(()),
        ))
    };
    cx.waiter
        .until(&format!("the Job {job}"), minutes(15), finished)
        .await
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

async fn record(cx: &Context, api: &Kube<'_>, name: &str, entry: Option<&Installed>) -> Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": RECORD_NAME, "namespace": "kube-system"}});
    let patch = json!({"data": {name: entry.map(|entry| json!(entry).to_string())}});
    let write = || async {
        if api.get::<Value>(RECORD_PATH).await?.is_none() {
            api.apply(&map).await?;
        }
        api.merge(RECORD_PATH, &patch).await
    };
    cx.waiter
        .retry("Kubernetes to record the add-ons", minutes(5), write)
        .await
}

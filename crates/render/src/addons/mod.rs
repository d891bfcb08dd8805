//! What is installed into a cluster: the network plugin, the cloud's drivers, the user's charts.

mod attached;
mod autoscaler;
mod azure;
mod cni;
mod helm;
mod hetzner;
pub(crate) mod manifests;
pub(crate) mod objects;
pub(crate) mod pins;
mod placement;
mod proxmox;
mod source;
mod values;

pub use self::source::authorities_object;

use std::collections::BTreeMap;
use std::fmt;

use keelwright_model::Attachments;
use keelwright_model::references::{self, Reference};
use keelwright_model::releases::addons::{self as versions, Pin};
use keelwright_model::{self as model, Chart, Cluster, Cni, KeyPath, Problem, Provider, Version};
use keelwright_netplan::Lock;
use keelwright_pki::Secret;
use serde_json::Value;

use self::helm::{Installer, Release, Work};

pub(crate) use self::placement::tolerate_uninitialized;
use crate::{Error, Inputs, Result, digest};

/// What the cloud's drivers sign in with, by the name of its environment variable.
pub type CloudCredentials = BTreeMap<String, Secret>;

/// One Helm release, as the Kubernetes objects that install or upgrade it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Addon {
    /// The release's name.
    pub name: String,
    /// The release's namespace.
    pub namespace: String,
    /// The chart's version.
    pub version: String,
    /// The chart's values. Some may be secret.
    pub values: Value,
    /// Changes whenever the release must be applied again.
    pub digest: String,
    /// The objects to apply, in order. Some hold credentials.
    pub objects: Vec<Value>,
    /// The Job in `kube-system` whose success ends the work. Delete an earlier one of this name
    /// before applying the objects: it would report the previous run.
    pub job: String,
    /// Merge patches for objects of the chart, each with its `apiVersion`, `kind` and `metadata`.
    /// Send them once the Job has succeeded, to those objects that exist.
    pub patches: Vec<Value>,
    /// The objects that an earlier installation may have left and this one does not need.
    pub leftovers: Vec<Value>,
}

impl fmt::Debug for Addon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Addon")
            .field("name", &self.name)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

/// How a release is uninstalled: apply `objects`, wait for `job`, then delete `leftovers`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AddonRemoval {
    /// The objects to apply, in order.
    pub objects: Vec<Value>,
    /// As [`Addon::job`]. There is none on k3s, which uninstalls when its `HelmChart` is deleted.
    pub job: Option<String>,
    /// The objects to delete, each with its `apiVersion`, `kind` and `metadata`. They may be gone.
    pub leftovers: Vec<Value>,
}

/// The cluster's add-ons, in the order of their installation.
pub fn addons(inputs: Inputs<'_>, credentials: &CloudCredentials) -> Result<Vec<Addon>> {
    inputs.checked()?;
    let cluster = inputs.cluster;
    let mut charts = Vec::new();
    for (chart, written) in values::of_charts(cluster, inputs.attachments) {
        let mut written = written?;
        if references::are_used(cluster.spec()) {
            crate::references::fill(&mut written.values, inputs.secret_values)?;
        }
        charts.push(Release::of_chart(
            chart,
            written.values,
            !written.references.is_empty(),
        ));
    }
    let mut releases = Vec::new();
    for pin in built_in(cluster) {
        let mut release = built_in_release(inputs, credentials, pin)?;
        if let Some(chart) = chart_named(cluster, pin.name) {
            let own = charts.extract_if(.., |it| it.name == chart.name);
            own.for_each(|own| release.adjust(chart, &own));
        }
        releases.push(release);
    }
    releases.extend(charts);

    // Each release that applies a namespace would otherwise take the others' labels off it.
    let mut labels: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    for release in &releases {
        labels
            .entry(release.namespace.clone())
            .or_default()
            .extend(release.namespace_labels.clone());
    }
    let installer = installer(inputs);
    let bootstraps = placement::bootstraps_everything(cluster);
    let addons = releases.into_iter().map(|mut release| {
        release.bootstrap |= bootstraps;
        release.namespace_labels = labels.get(&release.namespace).cloned().unwrap_or_default();
        release.login = release.find_login(inputs, chart_named(cluster, &release.name))?;
        let mut digest = digest::of(&release)?;
        // It is shown in a ConfigMap and in the name of a Job.
        if release.holds_secrets || release.login.is_some() {
            digest = inputs.secrets.keyed_digest(&digest);
        }
        let Work { mut objects, job } = installer.install(inputs, &release, &digest)?;
        let mut leftovers = installer.records(&release.name);
        leftovers.retain(|it| objects.iter().all(|own| own["metadata"] != it["metadata"]));
        // Applied with no labels, it loses those that have left the file.
        if !release.namespace_labels.is_empty() || chart_named(cluster, &release.name).is_some() {
            objects.insert(
                0,
                objects::namespace(&release.namespace, &release.namespace_labels),
            );
        }
        let Release {
            name,
            namespace,
            version,
            values,
            patches,
            ..
        } = release;
        Ok(Addon {
            name,
            namespace,
            version,
            values,
            digest,
            objects,
            job,
            patches,
            leftovers,
        })
    });
    addons.collect()
}

/// How to uninstall a release that the cluster file no longer asks for.
pub fn addon_removal(inputs: Inputs<'_>, name: &str, namespace: &str) -> Result<AddonRemoval> {
    inputs.checked()?;
    let installer = installer(inputs);
    let mut removal = AddonRemoval {
        leftovers: installer.records(name),
        ..AddonRemoval::default()
    };
    if let Some(work) = installer.uninstall(
        name,
        namespace,
        &digest::of(&("uninstall", name, namespace))?,
    ) {
        removal.objects = work.objects;
        removal.job = Some(work.job);
    }
    if name == Pin::AUTOSCALER.name {
        removal.leftovers.extend(autoscaler::leftovers(inputs));
    }
    // The two drivers of a cloud share the Secret with its credentials, which goes with the last.
    let cluster = inputs.cluster;
    if let Some(drivers) = Drivers::of(cluster)
        && [drivers.controller.name, drivers.storage.name].contains(&name)
        && !(cluster.cloud_controller() || cluster.storage())
    {
        removal
            .leftovers
            .push(objects::head("v1", "Secret", namespace, drivers.secret));
    }
    Ok(removal)
}

pub(crate) fn check(cluster: &Cluster) -> Vec<Problem> {
    let mut problems: Vec<Problem> = placement::check(cluster).collect();
    problems.extend(cni::check(cluster));
    problems.extend(clashing_labels(cluster));
    if let Provider::Proxmox(settings) = cluster.provider() {
        problems.extend(proxmox::check(cluster, settings));
    }
    problems
}

pub(crate) fn check_files(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let of_values = values::of_charts(cluster, attachments).filter_map(|(_, it)| it.err());
    of_values
        .chain(manifests::Written::read(cluster, attachments).problems)
        .collect()
}

pub(crate) fn references(cluster: &Cluster, attachments: &Attachments) -> Vec<Reference> {
    let values = values::of_charts(cluster, attachments).filter_map(|(_, it)| it.ok());
    let of_manifests = manifests::Written::read(cluster, attachments).references;
    values
        .flat_map(|it| it.references)
        .chain(of_manifests)
        .collect()
}

fn clashing_labels(cluster: &Cluster) -> Vec<Problem> {
    let (mut stated, mut problems) = (BTreeMap::new(), Vec::new());
    for (index, chart) in cluster.charts().iter().enumerate() {
        let namespace = match built_in(cluster)
            .into_iter()
            .find(|pin| pin.name == chart.name)
        {
            Some(Pin::FLANNEL) => cni::FLANNEL_NAMESPACE,
            Some(_) => objects::SYSTEM_NAMESPACE,
            None => chart.namespace(),
        };
        for (key, value) in &chart.namespace_labels {
            let (first, other) = *stated
                .entry((namespace, key))
                .or_insert((value, &chart.name));
            if first != value {
                problems.push(Problem::error(
                    KeyPath::from("addons.charts").index(index).key("namespaceLabels").key(key),
                    format!("the chart {other} gives the namespace {namespace} another value for this label"),
                    "keep one of the two",
                ));
            }
        }
    }
    problems
}

pub(crate) fn resolve(cluster: &Cluster, lock: &mut Lock) {
    if cluster.distribution_kind().uses_ssh() && cluster.api().vip.is_some() {
        pins::record(Pin::KUBE_VIP, lock, None);
    }
    for pin in built_in(cluster) {
        pins::record(
            pin,
            lock,
            chart_named(cluster, pin.name).map(|chart| chart.version.as_str()),
        );
    }
}

/// A provider's cloud controller and CSI driver.
struct Drivers {
    controller: Pin,
    storage: Pin,
    /// The Secret that holds their credentials.
    secret: &'static str,
    release: fn(Inputs<'_>, &CloudCredentials, Pin) -> Result<Release>,
}

impl Drivers {
    fn of(cluster: &Cluster) -> Option<Self> {
        Some(match cluster.platform().drivers? {
            model::Drivers::Hetzner => hetzner::DRIVERS,
            model::Drivers::Proxmox => proxmox::DRIVERS,
            model::Drivers::Azure => azure::DRIVERS,
        })
    }
}

fn built_in(cluster: &Cluster) -> Vec<Pin> {
    let cni = match cluster.cni() {
        Cni::Cilium => Some(Pin::CILIUM),
        Cni::Flannel if !cluster.conventions().brings_flannel => Some(Pin::FLANNEL),
        _ => None,
    };
    let drivers = Drivers::of(cluster);
    let controller = drivers
        .as_ref()
        .filter(|_| cluster.cloud_controller())
        .map(|drivers| drivers.controller);
    let storage = drivers
        .as_ref()
        .filter(|_| cluster.storage())
        .map(|drivers| drivers.storage);
    [
        cni,
        controller,
        storage,
        cluster.autoscales().then_some(Pin::AUTOSCALER),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn built_in_release(
    inputs: Inputs<'_>,
    credentials: &CloudCredentials,
    pin: Pin,
) -> Result<Release> {
    match Drivers::of(inputs.cluster) {
        Some(drivers) if [drivers.controller, drivers.storage].contains(&pin) => {
            (drivers.release)(inputs, credentials, pin)
        }
        _ if pin == Pin::AUTOSCALER => autoscaler::release(inputs, credentials),
        _ if pin == Pin::CILIUM => Ok(cni::cilium(inputs)),
        _ => Ok(cni::flannel(inputs)),
    }
}

fn chart_named<'a>(cluster: &'a Cluster, name: &str) -> Option<&'a Chart> {
    cluster.charts().iter().find(|chart| chart.name == name)
}

fn kubernetes_minor(inputs: Inputs<'_>) -> Option<u32> {
    let version = inputs.cluster.distribution().kubernetes_version();
    version.map(Version::minor)
}

fn installer(inputs: Inputs<'_>) -> Installer {
    let conventions = inputs.cluster.conventions();
    if conventions.installs_charts {
        return Installer::K3sController;
    }
    Installer::Job {
        helm: versions::helm(kubernetes_minor(inputs).unwrap_or_default()),
        api_port: conventions.local_api_port,
    }
}

fn credential<'a>(
    credentials: &'a CloudCredentials,
    pin: Pin,
    variable: &'static str,
) -> Result<&'a str> {
    let found = credentials.get(variable).map(Secret::expose);
    found.ok_or(Error::MissingCredential {
        addon: pin.name,
        needs: variable,
    })
}

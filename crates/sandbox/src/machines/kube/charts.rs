//! Helm: Jobs that install charts, k3s's HelmChart controller, and what the known charts do.
//!
//! No chart is fetched. A release leaves Helm's Secret and one workload that stands for its pods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pods::Host;
use super::store::{
    has_condition, is_owned_by, name_of, namespace_of, owner_reference, secret_value,
};
use super::{Store, workloads};
use crate::machines::cluster::Flavor;
use crate::machines::text::{JsonExt, short_digest, timestamp, yaml};
use crate::table::Revision;

const CHART: &str = "sandbox.keelwright.dev/chart";
const NEEDS_SECRET: &str = "sandbox.keelwright.dev/needs-secret";
const HELM_CHART: &str = "helmcharts.helm.cattle.io/chart";
/// The value with which a test makes a release fail.
const FAIL: &str = "failInTheSandbox";
const FAILED: &str = "the release failed";
/// The value with which a test keeps its pods from running.
const SELECTOR: &str = "nodeSelectorInTheSandbox";
const NETWORK_PLUGINS: &[&str] = &[
    "flannel",
    "cilium",
    "calico",
    "tigera-operator",
    "custom-cni",
];
const FLAGS_WITH_VALUES: &[&str] = &[
    "--namespace",
    "-n",
    "--version",
    "--repo",
    "--values",
    "-f",
    "--timeout",
    "--set",
    "--set-string",
    "--history-max",
];

/// A Helm command line.
struct Invocation {
    uninstalls: bool,
    release: String,
    chart: String,
    version: String,
    namespace: String,
    creates_namespace: bool,
}

pub(super) fn has_cni(store: &Store) -> bool {
    let is_plugin = |name: &str| NETWORK_PLUGINS.iter().any(|plugin| name.contains(plugin));
    store
        .list("DaemonSet")
        .any(|set| is_plugin(name_of(set)) || is_plugin(annotation(set, CHART)))
}

/// Whether a cloud controller is installed, has its credentials and has somewhere to run.
pub(super) fn has_cloud_controller(store: &Store) -> bool {
    store.list("Deployment").any(|deployment| {
        // One that was applied as plain objects names its Secret in its environment.
        let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].items();
        let references = variables.iter().map(|it| &it["valueFrom"]["secretKeyRef"]);
        let needed = references.filter(|it| it["optional"] != true);
        let mut secrets =
            (needed.map(|it| it["name"].text())).chain([annotation(deployment, NEEDS_SECRET)]);
        is_cloud_controller(
            Some(chart_of(deployment))
                .filter(|it| !it.is_empty())
                .unwrap_or(name_of(deployment)),
        ) && secrets
            .all(|it| it.is_empty() || store.get("Secret", namespace_of(deployment), it).is_some())
            && deployment["status"]["readyReplicas"].as_u64() > Some(0)
    })
}

/// What the cloud controller calls a machine. Proxmox has no regions, so its controller takes that
/// part from its own configuration.
pub(super) fn provider_id(store: &Store, machine: &str) -> String {
    let configured = |deployment: &Value| {
        let (_, vmid) = machine.strip_prefix("proxmox://")?.split_once('/')?;
        let name = annotation(deployment, NEEDS_SECRET);
        let secret = store.get("Secret", namespace_of(deployment), name)?;
        let config: Value = yaml(&secret_value(secret, "config.yaml")?).ok()?;
        let region = config["clusters"][0]["region"].as_str()?;
        Some(format!("proxmox://{region}/{vmid}"))
    };
    let found = store.list("Deployment").find_map(configured);
    found.unwrap_or_else(|| machine.to_owned())
}

fn is_cloud_controller(chart: &str) -> bool {
    chart.contains("cloud-controller-manager") || chart.contains("cloud-provider-azure")
}

pub(super) fn chart_of(workload: &Value) -> &str {
    annotation(workload, CHART)
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].text()
}

pub(super) fn run(
    store: &mut Store,
    hosts: &BTreeMap<String, Host>,
    has_egress: impl Fn(&Host) -> bool,
    flavor: Flavor,
    since: Revision,
) {
    let has_changed = |kind: &&str| store.changed(kind, since).next().is_some();
    if flavor == Flavor::K3s && ["HelmChart", "Job", "Secret"].iter().any(has_changed) {
        follow_helm_charts(store);
    }
    let waits = |job: &&Value| !has_condition(job, "Complete") && !has_condition(job, "Failed");
    let waiting: Vec<Value> = store.list("Job").filter(waits).cloned().collect();
    for mut job in waiting {
        let spec = &job["spec"]["template"]["spec"];
        let runs_on = |host: &Host| host.accepts(spec) && host.starts(spec) && has_egress(host);
        if !hosts.values().any(runs_on) {
            continue;
        }
        let Some(secrets) = mounted_secrets(store, &job) else {
            continue;
        };
        let account = spec["serviceAccountName"].text();
        if !account.is_empty()
            && store
                .get("ServiceAccount", namespace_of(&job), account)
                .is_none()
        {
            continue;
        }
        let outcome =
            Invocation::of(&job).map_or(Ok(()), |helm| helm.execute(store, &job, &secrets));
        if let Err(message) = &outcome {
            store.put(failed_pod(&job, message));
        }
        let (condition, count, message) = match outcome {
            Ok(()) => ("Complete", "succeeded", String::new()),
            // k3s's pod is started again, finds a revision that it did not expect, and ends well.
            Err(message) if message == FAILED && flavor == Flavor::K3s => {
                ("Complete", "succeeded", String::new())
            }
            Err(message) => ("Failed", "failed", message),
        };
        let condition = json!({"type": condition, "status": "True", "message": message});
        job.set(
            &["status"],
            json!({count: 1, "completionTime": timestamp(), "conditions": [condition]}),
        );
        store.put(job);
    }
}

fn failed_pod(job: &Value, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{}-x7k2p", name_of(job)), "namespace": namespace_of(job),
            "labels": {"batch.kubernetes.io/job-name": name_of(job)},
            "annotations": {super::kubelets::LOG: format!("Error: INSTALLATION FAILED: {message}\n")},
            "ownerReferences": owner_reference(job),
        },
        "spec": job["spec"]["template"]["spec"],
        "status": {"phase": "Failed"},
    })
}

/// The Secrets that a Job mounts, once all of them exist.
fn mounted_secrets(store: &Store, job: &Value) -> Option<Vec<Value>> {
    let volumes = job["spec"]["template"]["spec"]["volumes"].items().iter();
    let names = volumes.filter_map(|volume| volume["secret"]["secretName"].as_str());
    names
        .map(|name| store.get("Secret", namespace_of(job), name).cloned())
        .collect()
}

impl Invocation {
    fn of(job: &Value) -> Option<Self> {
        let container = &job["spec"]["template"]["spec"]["containers"][0];
        let words = [container["command"].strings(), container["args"].strings()].concat();
        let mut words = words
            .iter()
            .skip_while(|word| !["install", "upgrade", "uninstall"].contains(&word.as_str()));
        let verb = words.next()?;
        let (mut operands, mut flags) = (Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                _ if !word.starts_with('-') => operands.push(word.clone()),
                Some(flag) => flags.push(flag),
                None if FLAGS_WITH_VALUES.contains(&word.as_str()) => {
                    flags.push((word, words.next()?))
                }
                None => flags.push((word, "")),
            }
        }
        let flag = |name: &str| {
            flags
                .iter()
                .find(|(flag, _)| *flag == name)
                .map(|(_, value)| *value)
        };
        Some(Self {
            uninstalls: verb == "uninstall",
            release: operands.first()?.clone(),
            chart: operands.get(1).cloned().unwrap_or_default(),
            version: flag("--version").unwrap_or("latest").to_owned(),
            namespace: flag("--namespace")
                .or(flag("-n"))
                .unwrap_or(namespace_of(job))
                .to_owned(),
            creates_namespace: flag("--create-namespace").is_some(),
        })
    }

    fn execute(&self, store: &mut Store, job: &Value, secrets: &[Value]) -> Result<(), String> {
        let record = format!("sh.helm.release.v1.{}.v1", self.release);
        if self.uninstalls {
            store.remove("Secret", &self.namespace, &record);
            return Ok(());
        }
        // k3s's image gives up at a failed release, under the policy that does not uninstall it.
        let failed = format!("sh.helm.release.v1.{}.v2", self.release);
        let is_k3s = !annotation(job, HELM_CHART).is_empty();
        if is_k3s && store.get("Secret", &self.namespace, &failed).is_some() {
            return Err("release status is 'failed' and failure policy is 'abort'".to_owned());
        }
        if self.creates_namespace {
            store.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
        }
        store
            .get("Namespace", "", &self.namespace)
            .ok_or_else(|| format!("namespaces {:?} not found", self.namespace))?;
        let files = secrets.iter().flat_map(|secret| {
            secret["data"]
                .entries()
                .filter_map(|(key, _)| secret_value(secret, key))
        });
        let values: Vec<Value> = files.map(|text| yaml(&text)).collect::<Result<_, _>>()?;
        if values.iter().any(|it| it[FAIL] == true) {
            let labels =
                json!({"owner": "helm", "name": self.release, "status": "failed", "version": "2"});
            let metadata = json!({"name": failed, "namespace": self.namespace, "labels": labels});
            store.put(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
            return Err(FAILED.to_owned());
        }
        store.remove("Secret", &self.namespace, &failed);
        for definition in super::definitions::of(&self.chart, &values) {
            store.put(definition);
        }
        let started = (self.chart == super::started::CHART)
            .then(|| super::Started::with(store, &self.namespace, &values));
        let record = store.put(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1",
            "stringData": {super::started::ENTRY: json!(started).to_string()},
            "metadata": {
                "name": record, "namespace": self.namespace,
                "labels": {"owner": "helm", "name": self.release, "status": "deployed"},
                "annotations": {CHART: self.chart, HELM_CHART: annotation(job, HELM_CHART)},
            },
        }));
        let mut workload = self.workload(&values);
        workload.set(&["metadata", "annotations", CHART], self.chart.as_str());
        workload.set(
            &["metadata", "labels", "app.kubernetes.io/managed-by"],
            "Helm",
        );
        for (key, value) in [
            ("meta.helm.sh/release-name", &self.release),
            ("meta.helm.sh/release-namespace", &self.namespace),
        ] {
            workload.set(&["metadata", "annotations", key], value.as_str());
        }
        for path in [&["metadata"][..], &["spec", "template", "metadata"]] {
            workload.set(
                &[path, &["labels", "app.kubernetes.io/instance"]].concat(),
                self.release.as_str(),
            );
        }
        if let Some(started) = started {
            workload.set(
                &["spec", "template", "spec", "nodeSelector"],
                started.values["nodeSelector"].clone(),
            );
        }

        if let Some(selector) = values.iter().find_map(|it| it.get(SELECTOR)) {
            workload.set(
                &["spec", "template", "spec", "nodeSelector"],
                selector.clone(),
            );
        }
        workload.set(&["metadata", "ownerReferences"], owner_reference(&record));
        store.put(workload);
        Ok(())
    }

    fn workload(&self, values: &[Value]) -> Value {
        let image = format!("{}:{}", self.chart, self.version);
        if NETWORK_PLUGINS
            .iter()
            .any(|plugin| self.chart.contains(plugin))
        {
            return workloads::daemon_set(&self.namespace, &self.release, &image);
        }
        let name = match self.chart.as_str() {
            "azuredisk-csi-driver" => "csi-azuredisk-controller",
            _ => &self.release,
        };
        let mut deployment = workloads::deployment(&self.namespace, name, &image);
        if is_cloud_controller(&self.chart) {
            let named = values.iter().find_map(|values| {
                let azure = &values["cloudControllerManager"]["cloudConfigSecretName"];
                values["existingConfigSecret"].as_str().or(azure.as_str())
            });
            let secret = if self.chart.contains("hcloud") {
                "hcloud"
            } else {
                named.unwrap_or_default()
            };
            deployment.set(&["metadata", "annotations", NEEDS_SECRET], secret);
        }
        deployment.set(
            &["spec", "template", "spec", "tolerations"],
            self.tolerations(values),
        );
        deployment
    }

    fn tolerations(&self, values: &[Value]) -> Vec<Value> {
        const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
        let own = [
            "node-role.kubernetes.io/control-plane",
            UNINITIALIZED,
            "CriticalAddonsOnly",
        ];
        let known = if is_cloud_controller(&self.chart) {
            own.len()
        } else {
            1
        };
        let own =
            (own.into_iter().take(known)).map(|key| json!({"key": key, "operator": "Exists"}));
        let given = values.iter().flat_map(|values| {
            let azure = &values["cloudControllerManager"]["tolerations"];
            [
                &values["additionalTolerations"],
                &values["tolerations"],
                &values["controller"]["tolerations"],
                azure,
            ]
        });
        let given = given.flat_map(|list| list.items()).cloned();
        // A pod here has no network until its node is Ready, so it must not be put there before.
        let given = given.filter(|it| it["key"] != "node.kubernetes.io/not-ready");
        // Proxmox's looks its endpoint up in the cluster's DNS, which waits for an initialized node.
        let awaits_dns = self.chart.contains("proxmox-cloud")
            && !values.iter().any(|it| it["dnsPolicy"] == "Default");
        own.chain(given)
            .filter(|it| !(awaits_dns && it["key"] == UNINITIALIZED))
            .collect()
    }
}

/// Keeps a Job for each HelmChart, and uninstalls the release of a HelmChart that is gone.
fn follow_helm_charts(store: &mut Store) {
    for mut chart in store.copies("HelmChart") {
        let job = installer(store, &chart);
        let same = |old: &Value| {
            old["metadata"]["annotations"] == job["metadata"]["annotations"]
                && is_owned_by(old, &chart)
        };
        if store
            .get("Job", namespace_of(&job), name_of(&job))
            .is_some_and(same)
        {
            continue;
        }
        store.discard(&job);
        forget_other_releases(store, &chart);
        store.put(json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {
                "name": format!("chart-values-{}", name_of(&chart)), "namespace": namespace_of(&chart),
                "ownerReferences": owner_reference(&chart),
            },
            "stringData": {"HelmChartValuesContent": chart["spec"]["valuesContent"].text()},
        }));
        chart.set(&["status", "jobName"], name_of(&job));
        store.put(job);
        store.put(chart);
    }
    let abandoned = |record: &&Value| {
        let chart = annotation(record, HELM_CHART).split_once('/');
        chart.is_some_and(|(namespace, name)| store.get("HelmChart", namespace, name).is_none())
    };
    for record in store
        .list("Secret")
        .filter(abandoned)
        .cloned()
        .collect::<Vec<_>>()
    {
        store.discard(&record);
    }
}

fn target_namespace(chart: &Value) -> &str {
    let named = chart["spec"]["targetNamespace"].as_str();
    named.unwrap_or(namespace_of(chart))
}

/// The controller runs Helm only in a chart's present namespace: a release in a former one stays.
fn forget_other_releases(store: &mut Store, chart: &Value) {
    let id = format!("{}/{}", namespace_of(chart), name_of(chart));
    let is_orphan = |record: &&Value| {
        annotation(record, HELM_CHART) == id && namespace_of(record) != target_namespace(chart)
    };
    for mut record in Vec::from_iter(store.list("Secret").filter(is_orphan).cloned()) {
        record.unset(&["metadata", "annotations", HELM_CHART]);
        store.put(record);
    }
}

fn installer(store: &Store, chart: &Value) -> Value {
    let (name, namespace, spec) = (name_of(chart), namespace_of(chart), &chart["spec"]);
    let mut args = vec![
        "install",
        name,
        spec["chart"].text(),
        "--namespace",
        target_namespace(chart),
    ];
    args.extend(
        spec["version"]
            .as_str()
            .into_iter()
            .flat_map(|version| ["--version", version]),
    );
    args.extend((spec["createNamespace"] == true).then_some("--create-namespace"));
    let given = spec["valuesSecrets"]
        .items()
        .iter()
        .map(|secret| secret["name"].text().to_owned());
    let contents: Vec<_> = given
        .clone()
        .map(|name| {
            store
                .get("Secret", namespace, &name)
                .map(|secret| &secret["data"])
        })
        .collect();
    let secrets = given.chain([format!("chart-values-{name}")]);
    let volumes: Vec<Value> = secrets
        .map(|name| json!({"name": name, "secret": {"secretName": name}}))
        .collect();
    let mut pod = json!({"containers": [{"name": "helm", "image": "rancher/klipper-helm", "args": args}], "volumes": volumes});
    if spec["bootstrap"] == true {
        let tolerated = [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/network-unavailable",
            "node.cloudprovider.kubernetes.io/uninitialized",
            "CriticalAddonsOnly",
            "node-role.kubernetes.io/etcd",
            "node-role.kubernetes.io/control-plane",
        ];
        pod.set(&["hostNetwork"], true);
        pod.set(
            &["nodeSelector", "node-role.kubernetes.io/control-plane"],
            "true",
        );
        pod.set(
            &["tolerations"],
            tolerated
                .map(|key| json!({"key": key, "operator": "Exists"}))
                .to_vec(),
        );
    }
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {
            "name": format!("helm-install-{name}"), "namespace": namespace,
            "labels": {HELM_CHART: name}, "ownerReferences": owner_reference(chart),
            "annotations": {
                HELM_CHART: format!("{namespace}/{name}"),
                "helmcharts.helm.cattle.io/configHash": short_digest(json!([spec, contents]).to_string()),
            },
        },
        "spec": {"template": {"spec": pod}},
    })
}

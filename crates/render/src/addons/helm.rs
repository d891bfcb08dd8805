//! The two ways in which a chart reaches a cluster: k3s's own controller, or a Job that runs Helm.

use keelwright_model::Chart;
use keelwright_model::{BasicAuth, releases};
use keelwright_netplan::Lock;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

use super::objects::{self, SYSTEM_NAMESPACE};
use super::source;
use super::{Pin, pins, placement};
use crate::settings::CONTROL_PLANE_ROLE;
use crate::{Inputs, outbound};
use crate::{Result, yaml};

const ACCOUNT: &str = "keelwright-helm";
const VALUES_FOLDER: &str = "/values";
const VALUES_KEY: &str = "values.yaml";
const KEEP_FINISHED_JOB_SECONDS: u32 = 24 * 60 * 60;

/// One Helm release.
#[derive(Serialize)]
pub(super) struct Release {
    pub(super) name: String,
    pub(super) namespace: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) namespace_labels: BTreeMap<String, String>,
    /// `None` when `chart` is an `oci://` reference or a URL.
    pub(super) repository: Option<String>,
    pub(super) chart: String,
    pub(super) version: String,
    pub(super) values: Value,
    /// Its values hold a secret value.
    #[serde(skip)]
    pub(super) holds_secrets: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) login: Option<BasicAuth>,
    /// Secrets and the like that must exist first.
    pub(super) prerequisites: Vec<Value>,
    /// Merge patches for the chart's objects, where it has no value for a setting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) patches: Vec<Value>,
    /// Set where the chart chooses by Kubernetes's minor version, so that an upgrade runs it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kubernetes_minor: Option<u32>,
    /// It must be installed while no node takes ordinary pods.
    pub(super) bootstrap: bool,
    /// Uninstalling it to recover from a failed upgrade would do harm.
    pub(super) irreplaceable: bool,
}

impl Release {
    /// A built-in add-on in `kube-system`, whose chart is named like its release.
    pub(super) fn built_in(pin: Pin, lock: &Lock, repository: &str, values: Value) -> Self {
        let is_registry = repository.starts_with("oci://");
        Self {
            name: pin.name.to_owned(),
            namespace: SYSTEM_NAMESPACE.to_owned(),
            namespace_labels: BTreeMap::new(),
            repository: (!is_registry).then(|| repository.to_owned()),
            chart: if is_registry {
                format!("{repository}/{}", pin.name)
            } else {
                pin.name.to_owned()
            },
            version: pins::version(pin, lock).to_owned(),
            values,
            holds_secrets: false,
            login: None,
            prerequisites: Vec::new(),
            patches: Vec::new(),
            kubernetes_minor: None,
            bootstrap: false,
            irreplaceable: false,
        }
    }

    pub(super) fn of_chart(chart: &Chart, values: Value, holds_secrets: bool) -> Self {
        Self {
            name: chart.name.clone(),
            namespace: chart.namespace().to_owned(),
            namespace_labels: chart.namespace_labels.clone(),
            repository: chart.repository.clone(),
            chart: chart.chart().to_owned(),
            version: chart.version.clone(),
            values,
            holds_secrets,
            login: None,
            prerequisites: Vec::new(),
            patches: Vec::new(),
            kubernetes_minor: None,
            bootstrap: false,
            irreplaceable: true,
        }
    }

    /// Takes the source and version of the user's chart of the same name, and merges its values
    /// into ours. The namespace stays, because the credentials are there.
    pub(super) fn adjust(&mut self, chart: &Chart, own: &Self) {
        if chart.repository.is_some() || chart.chart.is_some() {
            self.repository.clone_from(&chart.repository);
            chart.chart().clone_into(&mut self.chart);
        }
        self.version.clone_from(&chart.version);
        self.namespace_labels.extend(chart.namespace_labels.clone());
        json_patch::merge(&mut self.values, &own.values);
        self.holds_secrets = own.holds_secrets;
    }
}

pub(super) enum Installer {
    K3sController,
    Job {
        /// Helm's version.
        helm: &'static str,
        /// Where a control plane reaches the API without a pod network.
        api_port: u16,
    },
}

/// Objects to apply, and the Job whose success ends the work.
pub(super) struct Work {
    pub(super) objects: Vec<Value>,
    pub(super) job: String,
}

impl Installer {
    pub(super) fn install(
        &self,
        inputs: Inputs<'_>,
        release: &Release,
        digest: &str,
    ) -> Result<Work> {
        let values = yaml::document(&release.values)?;
        let mut objects = release.prerequisites.clone();
        let job = match self {
            Self::K3sController => {
                if release.holds_secrets {
                    let name = values_secret(&release.name);
                    objects.push(objects::secret(
                        SYSTEM_NAMESPACE,
                        &name,
                        &[(VALUES_KEY, &values)],
                    ));
                }
                let login = release.login.iter();
                objects.extend(
                    login.map(|it| source::login_secret(&release.name, it, release.registry())),
                );
                objects.push(helm_chart(inputs, release, &values, digest));
                format!("helm-install-{}", release.name)
            }
            Self::Job { helm, api_port } => {
                let name = job_name(&release.name, digest);
                let secret = values_secret(&release.name);
                objects.extend(account());
                objects.push(objects::secret(
                    SYSTEM_NAMESPACE,
                    &secret,
                    &[(VALUES_KEY, &values)],
                ));
                objects.extend(
                    release
                        .login
                        .iter()
                        .map(|it| source::login_secret(&release.name, it, None)),
                );
                let authorities = outbound::authorities(inputs.cluster, inputs.attachments)?;
                objects.extend(authorities.as_deref().map(source::authorities_object));
                objects.push(job(
                    &name,
                    helm,
                    *api_port,
                    Command::upgrade(inputs, release, helm),
                ));
                name
            }
        };
        Ok(Work { objects, job })
    }

    /// The work that uninstalls a release, if deleting [`Self::records`] does not.
    pub(super) fn uninstall(&self, name: &str, namespace: &str, digest: &str) -> Option<Work> {
        let Self::Job { helm, api_port } = self else {
            return None;
        };
        let arguments = [
            "uninstall",
            name,
            "--namespace",
            namespace,
            "--ignore-not-found",
        ];
        let job_name = job_name(name, digest);
        let command = Command {
            arguments: arguments.map(literal).into(),
            ..Command::default()
        };
        let job = job(&job_name, helm, *api_port, command);
        Some(Work {
            objects: account().into_iter().chain([job]).collect(),
            job: job_name,
        })
    }

    /// The objects that stand for a release in the cluster, in the order of their deletion.
    pub(super) fn records(&self, name: &str) -> Vec<Value> {
        let chart = matches!(self, Self::K3sController).then(|| helm_chart_head(name));
        let secrets = [values_secret(name)]
            .into_iter()
            .chain(source::login_names(name));
        let secrets = secrets.map(|name| objects::head("v1", "Secret", SYSTEM_NAMESPACE, &name));
        chart.into_iter().chain(secrets).collect()
    }
}

fn helm_chart_head(name: &str) -> Value {
    objects::head("helm.cattle.io/v1", "HelmChart", SYSTEM_NAMESPACE, name)
}

fn helm_chart(inputs: Inputs<'_>, release: &Release, values: &str, digest: &str) -> Value {
    let mut spec = json!({
        "chart": release.chart,
        "version": release.version,
        "targetNamespace": release.namespace,
        "createNamespace": true,
        "bootstrap": release.bootstrap,
        "failurePolicy": if release.irreplaceable { "abort" } else { "reinstall" },
        "valuesContent": values,
    });
    if let Some(repository) = &release.repository {
        spec["repo"] = json!(repository);
    }
    if release.holds_secrets {
        // A HelmChart is no Secret. Nor may the controller watch ours: it would publish a plain hash
        // of it. The comment is what makes it run Helm again.
        spec["valuesContent"] = json!(format!("# {digest}\n"));
        spec["valuesSecrets"] = json!([{"name": values_secret(&release.name), "keys": [VALUES_KEY], "ignoreUpdates": true}]);
    }
    if release.login.is_some() {
        let [basic, docker] = source::login_names(&release.name);
        match release.registry() {
            Some(_) => spec["dockerRegistrySecret"] = json!({"name": docker}),
            None => spec["authSecret"] = json!({"name": basic}),
        }
    }
    if source::authorities_mount(inputs).is_some() {
        spec["repoCAConfigMap"] = json!({"name": source::AUTHORITIES});
    }
    let version = inputs.cluster.distribution().kubernetes_version();
    if version.is_some_and(releases::k3s_can_apply_client_side) {
        // A field that someone has edited by hand would fail the upgrade, and k3s may then uninstall.
        spec["serverSide"] = json!("false");
    }
    let mut chart = helm_chart_head(&release.name);
    chart["spec"] = spec;
    chart
}

/// A Job's name becomes a label value, so it must stay within 63 characters.
fn job_name(release: &str, digest: &str) -> String {
    format!("keelwright-{release:.40}-{digest:.10}")
}

fn values_secret(release: &str) -> String {
    format!("keelwright-values-{release}")
}

/// What Helm is run with.
#[derive(Default)]
struct Command {
    arguments: Vec<String>,
    env: Vec<Value>,
    /// Each volume with its mount.
    volumes: Vec<(Value, Value)>,
}

/// Kubernetes expands `$(NAME)` in arguments, and reads `$$` as one dollar sign.
fn literal(word: impl AsRef<str>) -> String {
    word.as_ref().replace('$', "$$")
}

impl Command {
    /// There is no `--wait`: a CNI's pods cannot be ready before the cloud controller that follows it.
    fn upgrade(inputs: Inputs<'_>, release: &Release, helm: &str) -> Self {
        let mut options = vec![
            "upgrade".to_owned(),
            "--install".to_owned(),
            "--create-namespace".to_owned(),
            format!("--namespace={}", release.namespace),
            format!("--version={}", release.version),
            format!("--values={VALUES_FOLDER}/{VALUES_KEY}"),
        ];
        // From Helm 4 on, an upgrade would otherwise fail on a field that someone has edited by hand.
        options.extend((!helm.starts_with("3.")).then(|| "--server-side=false".to_owned()));
        options.extend(release.repository.iter().map(|url| format!("--repo={url}")));
        let mut arguments = Vec::from_iter(options.iter().map(literal));
        let mut env = outbound::proxy_env(inputs);
        let [login, _] = source::login_names(&release.name);
        for key in release.login.iter().flat_map(|_| ["username", "password"]) {
            let name = format!("LOGIN_{}", key.to_uppercase());
            arguments.push(format!("--{key}=$({name})"));
            env.push(
                json!({"name": name, "valueFrom": {"secretKeyRef": {"name": login, "key": key}}}),
            );
        }
        arguments.extend(["--", &release.name, &release.chart].map(literal));
        let values = (
            json!({"name": "values", "secret": {"secretName": values_secret(&release.name)}}),
            json!({"name": "values", "mountPath": VALUES_FOLDER, "readOnly": true}),
        );
        let volumes = [values]
            .into_iter()
            .chain(source::authorities_mount(inputs));
        Self {
            arguments,
            env,
            volumes: volumes.collect(),
        }
    }
}

fn account() -> [Value; 2] {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ACCOUNT, "labels": objects::labels()},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": SYSTEM_NAMESPACE}],
    });
    [
        objects::head("v1", "ServiceAccount", SYSTEM_NAMESPACE, ACCOUNT),
        binding,
    ]
}

/// Runs on a control plane's own network and DNS, and tolerates every taint, because the pod
/// network may be the very thing that it installs.
fn job(name: &str, helm: &str, api_port: u16, command: Command) -> Value {
    let api = [
        json!({"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"}),
        json!({"name": "KUBERNETES_SERVICE_PORT", "value": api_port.to_string()}),
    ];
    let env = [&api[..], &command.env].concat();
    let mut container = json!({
        "name": "helm",
        "image": format!("docker.io/alpine/helm:{helm}"),
        "command": ["helm"],
        "args": command.arguments,
        "env": env,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let mut pod = json!({
        "serviceAccountName": ACCOUNT,
        "restartPolicy": "Never",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "nodeSelector": {CONTROL_PLANE_ROLE: ""},
        "tolerations": placement::tolerate_everything(),
    });
    if !command.volumes.is_empty() {
        let (volumes, mounts): (Vec<_>, Vec<_>) = command.volumes.into_iter().unzip();
        (pod["volumes"], container["volumeMounts"]) = (volumes.into(), mounts.into());
    }
    pod["containers"] = json!([container]);
    let mut job = objects::head("batch/v1", "Job", SYSTEM_NAMESPACE, name);
    job["spec"] = json!({
        "backoffLimit": 4,
        "ttlSecondsAfterFinished": KEEP_FINISHED_JOB_SECONDS,
        "template": {"spec": pod},
    });
    job
}

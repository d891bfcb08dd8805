//! How the cluster is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use futures::future::{BoxFuture, join_all};
use keelwright_pki::Secrets;
use serde::Serialize;
use serde_json::Value;

use super::outputs::outputs;
use super::{AddonStatus, MachineSummary, Session};

use crate::kube::{Api, Kube, NodeObject};
use crate::nodes::credentials::{Credentials, KUBELET_CLIENT};
use crate::nodes::{addons, rotation, upkeep};
use crate::{Change, Error, Intent, Result, Warning, WarningCode};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const WARNING_DAYS: u64 = 60;
/// For a certificate that its owner renews with a tenth of its year left, or more.
const LATE_WARNING_DAYS: u64 = 30;

/// A cluster as it is now.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The nodes of the cluster file, then any others that Kubernetes knows.
    pub nodes: Vec<NodeStatus>,
    /// The cluster has been built and its API does not answer, so nothing is known of its nodes.
    pub api_down: bool,
    /// The names of etcd's members.
    pub etcd_members: Vec<String>,
    /// The add-ons that the cluster has.
    pub addons: Vec<AddonStatus>,
    /// What the stages have produced, such as `control_plane_ips`.
    pub outputs: BTreeMap<String, Value>,
    /// What an apply would change.
    pub drift: Vec<Change>,
    /// The machines that those changes are about.
    pub machines: Vec<MachineSummary>,
    /// All could be looked at, and nothing differs from the cluster file.
    pub matches_file: bool,
    /// The authorities, the certificate that each API server shows, and those in the nodes' files.
    pub certificates: Vec<CertificateStatus>,
    /// What could not be looked at, or needs attention, but for what the file acknowledges.
    #[serde(serialize_with = "crate::report::messages")]
    pub warnings: Vec<Warning>,
    /// The newest backup in the bucket of `backups`.
    pub backup: Option<super::BackupStatus>,
    /// What is unwell or close to its expiry. Each is among the warnings too, unless acknowledged.
    pub problems: Vec<String>,
}

/// A node as Kubernetes sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// The pool for which the autoscaler has made it, if it has.
    pub autoscaled: Option<String>,
    /// Whether it is Ready.
    pub ready: bool,
    /// Its kubelet's version, if it has registered.
    pub version: Option<String>,
    /// Its operating system, as its kubelet names it.
    pub os: Option<String>,
    /// The kernel that it runs.
    pub kernel: Option<String>,
    /// Whether updates await a reboot. Unknown for a node that has no shell or does not answer.
    pub reboot_pending: Option<bool>,
}

/// When a certificate runs out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CertificateStatus {
    /// What it is for.
    pub name: String,
    /// Its last moment, in RFC 3339 form.
    pub expires: String,
    /// The whole days until then.
    pub days_left: u64,
}

impl Status {
    fn add_certificate(&mut self, name: String, not_after: SystemTime, now: SystemTime) {
        let days_left = not_after.duration_since(now).unwrap_or_default().as_secs() / DAY.as_secs();
        let is_late = name.starts_with(KUBELET_CLIENT);
        let margin = if is_late {
            LATE_WARNING_DAYS
        } else {
            WARNING_DAYS
        };
        if days_left < margin {
            self.problems.push(format!(
                "the certificate of {name} expires in {days_left} days"
            ));
        }
        let expires = time::OffsetDateTime::from(not_after)
            .format(&time::format_description::well_known::Rfc3339)
            .unwrap_or_default();
        self.certificates.push(CertificateStatus {
            name,
            expires,
            days_left,
        });
    }
}

impl Session {
    /// Looks at the cloud and the cluster. What does not answer becomes a warning.
    ///
    /// # Errors
    /// If the secrets are not to be had, or the cloud cannot be read and nothing was ever built.
    pub fn status(&self) -> BoxFuture<'_, Result<Status>> {
        Box::pin(async move {
            let cx = &self.cx;
            let (mut status, secrets) = (Status::default(), cx.secrets()?);
            match self.plan(Intent::apply()).await {
                Ok(plan) => {
                    status.matches_file =
                        plan.changes.is_empty() && plan.approved.warnings.is_empty();
                    (status.drift, status.machines) = (plan.changes, plan.machines);
                    status.warnings = plan.approved.warnings;
                }
                Err(error @ Error::Provider(_)) if !cx.lock().founded => return Err(error),
                Err(refusal) => status
                    .warnings
                    .push(WarningCode::CannotPlan.saying(refusal.to_string())),
            }
            status.outputs = outputs(cx);
            let (mut objects, mut pending) = (BTreeMap::new(), BTreeMap::new());
            let api = Api::probe(cx, None).await.ok();
            let was_built = cx.lock().founded || !cx.lock().observed.machines.is_empty();
            status.api_down = was_built && api.is_none();
            if was_built || api.is_some() {
                self.add_certificates(&secrets, &mut status).await;
                pending = self.inspect_nodes(&mut status).await;
                self.add_backup(api.as_deref(), &mut status).await;
            }
            if let Some(api) = api {
                objects = api.nodes().await?;
                if let Some(control) = self.distribution.control() {
                    status.etcd_members = control
                        .members(cx, api.server())
                        .await?
                        .into_iter()
                        .map(|member| member.name)
                        .collect();
                    status.etcd_members.sort();
                    status
                        .problems
                        .extend(self.etcd_problems(&status.etcd_members).await);
                    status.addons = addons::status(&api).await?;
                    let unwell = status.addons.iter().filter_map(|it| {
                        Some(format!(
                            "the add-on {} is not well: {}",
                            it.name,
                            it.problem.as_ref()?
                        ))
                    });
                    status.problems.extend(unwell);
                }
                let absent = cx
                    .cluster()
                    .nodes()
                    .iter()
                    .filter(|node| !objects.contains_key(&node.name));
                status
                    .problems
                    .extend(absent.map(|node| format!("{} has not registered", node.name)));
                status
                    .problems
                    .extend(objects.values().filter_map(NodeObject::not_ready_reason));
                for pool in cx.cluster().pools() {
                    let ready = crate::nodes::autoscaler::ready(cx, objects.values(), &pool.name);
                    let lack = pool.autoscale.iter().filter(|it| ready < it.min);
                    status.problems.extend(lack.map(|it| {
                        format!(
                            "the pool {} has {ready} Ready nodes, and is to have at least {}",
                            pool.name, it.min
                        )
                    }));
                }
            }
            status.problems.extend(rotation::unfinished(&secrets));
            if objects.is_empty() {
                status.problems.push("no Kubernetes API answers".to_owned());
            }
            let known = BTreeSet::from_iter(status.warnings.iter().map(Warning::to_string));
            status.warnings.extend(
                status
                    .problems
                    .iter()
                    .filter(|it| was_built && !known.contains(*it))
                    .map(|it| WarningCode::Unwell.saying(it)),
            );
            status
                .warnings
                .retain(|it| !cx.cluster().acknowledges(it.code));
            let describe = |name: &str, object: Option<NodeObject>| NodeStatus {
                name: name.to_owned(),
                autoscaled: cx.autoscaled_pool(name).map(str::to_owned),
                ready: object.as_ref().is_some_and(NodeObject::is_ready),
                os: object
                    .as_ref()
                    .and_then(|it| it.status.node_info.os_image.clone()),
                kernel: object
                    .as_ref()
                    .and_then(|it| it.status.node_info.kernel_version.clone()),
                reboot_pending: pending.get(name).copied(),
                version: object.map(|object| object.status.node_info.kubelet_version),
            };
            status.nodes.extend(
                cx.cluster()
                    .nodes()
                    .iter()
                    .map(|node| describe(&node.name, objects.remove(&node.name))),
            );
            status.nodes.extend(
                objects
                    .into_iter()
                    .map(|(name, object)| describe(&name, Some(object))),
            );
            Ok(status)
        })
    }

    async fn add_certificates(&self, secrets: &Secrets, status: &mut Status) {
        let (cx, now) = (&self.cx, SystemTime::now());
        for (name, authority) in secrets.authorities() {
            status.add_certificate(
                format!("the {name} authority"),
                authority.certificate.not_after(),
                now,
            );
        }
        let servers = cx.control_planes();
        let expiries = join_all(servers.iter().map(|server| async {
            cx.kube(server)?
                .certificate()
                .await
                .map(|it| it.not_after())
        }))
        .await;
        for (server, expiry) in servers.iter().zip(expiries) {
            if let Ok(not_after) = expiry {
                status.add_certificate(
                    format!("the API server on {}", server.name),
                    not_after,
                    now,
                );
            }
        }
    }

    /// Adds the certificates in the nodes' files, and returns which nodes await a reboot.
    async fn inspect_nodes(&self, status: &mut Status) -> BTreeMap<String, bool> {
        let (cx, mut pending) = (&self.cx, BTreeMap::new());
        let Some(control) = self
            .distribution
            .control()
            .filter(|_| cx.cluster().distribution_kind().uses_ssh())
        else {
            return pending;
        };
        let nodes = cx.nodes();
        let looks = nodes.iter().map(|node| async move {
            let host = cx.host(node).await.ok()?;
            let credentials = Credentials::read(&host, &control.certificates(node))
                .await
                .ok()?;
            Some((
                &node.name,
                credentials.certificates,
                upkeep::awaits_reboot(&host).await.ok()?,
            ))
        });
        for (node, certificates, awaits_reboot) in
            join_all(Vec::from_iter(looks)).await.into_iter().flatten()
        {
            pending.insert(node.clone(), awaits_reboot);
            for (path, certificate) in certificates {
                status.add_certificate(
                    format!("{path} on {node}"),
                    certificate.not_after(),
                    SystemTime::now(),
                );
            }
        }
        pending
    }

    async fn etcd_problems(&self, members: &[String]) -> Vec<String> {
        let (cx, mut problems) = (&self.cx, Vec::new());
        for server in cx.control_planes().iter().filter(|it| !cx.is_retired(it)) {
            if !members.contains(&server.name) {
                problems.push(format!("{} is no member of etcd", server.name));
            } else if Api::of(cx, server).await.is_err() {
                problems.push(format!(
                    "the API server or etcd of {} is not ready",
                    server.name
                ));
            }
        }
        let strays = members
            .iter()
            .filter(|name| cx.cluster().node(name).is_none());
        problems.extend(
            strays.map(|name| format!("etcd has a member {name}, which the cluster file lacks")),
        );
        problems
    }

    async fn add_backup(&self, api: Option<&Kube<'_>>, status: &mut Status) {
        if self.cx.cluster().spec().backups.is_none() {
            return;
        }
        match self.scheduled_backups().await {
            Ok(mut backups) => status.backup = backups.pop(),
            Err(error) => status
                .problems
                .push(format!("the backups cannot be listed: {error}")),
        }
        let Some(api) = api else { return };
        let path = format!(
            "/apis/batch/v1/namespaces/kube-system/cronjobs/{}",
            keelwright_render::backups::NAME
        );
        let jobs = api.get::<Value>("/apis/batch/v1/namespaces/kube-system/jobs");
        if let (Ok(cron_job), Ok(jobs)) = (api.get::<Value>(&path).await, jobs.await) {
            status
                .problems
                .extend(backup_problem(cron_job.as_ref(), &jobs.unwrap_or_default()));
        }
    }
}

fn backup_problem(cron_job: Option<&Value>, jobs: &Value) -> Option<String> {
    let Some(cron_job) = cron_job.filter(|it| it["spec"]["suspend"] != true) else {
        return Some("no backups are scheduled: their CronJob is missing or suspended".to_owned());
    };
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let has_failed = |job: &Value| {
        items(&job["metadata"]["ownerReferences"])
            .iter()
            .any(|it| it["name"] == keelwright_render::backups::NAME)
            && items(&job["status"]["conditions"])
                .iter()
                .any(|it| it["type"] == "Failed" && it["status"] == "True")
    };
    let jobs = items(&jobs["items"]);
    let failed = jobs
        .iter()
        .filter(|it| has_failed(it))
        .filter_map(|it| it["status"]["startTime"].as_str())
        .max()?;
    // Both are in UTC, and so compare as text.
    (cron_job["status"]["lastSuccessfulTime"].as_str() < Some(failed))
        .then(|| format!("the backup of {failed} has failed: see the Jobs in kube-system"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_certificate_near_its_end_is_warned_of() {
        let (mut status, now) = (Status::default(), SystemTime::UNIX_EPOCH);
        status.add_certificate("far".into(), now + DAY * 60, now);
        status.add_certificate("near".into(), now + DAY * 59, now);
        assert_eq!(
            status.problems,
            ["the certificate of near expires in 59 days"]
        );
        assert_eq!(status.certificates[0].expires, "1970-03-02T00:00:00Z");
    }

    #[test]
    fn a_backup_is_a_problem_once_its_last_run_has_failed() {
        let failed_at_three = |owner| json!({"items": [{"metadata": {"ownerReferences": [{"name": owner}]}, "status": {"startTime": "2026-12-31T03:00:00Z", "conditions": [{"type": "Failed", "status": "True"}]}}]});
        let problem = |succeeded: Option<&str>, owner| {
            let cron_job = json!({"status": {"lastSuccessfulTime": succeeded, "active": [{}]}});
            backup_problem(Some(&cron_job), &failed_at_three(owner)).is_some()
        };
        assert!(
            problem(None, "keelwright-backups")
                && problem(Some("2026-12-31T00:00:00Z"), "keelwright-backups")
        );
        assert!(
            !problem(Some("2026-12-31T06:00:00Z"), "keelwright-backups") && !problem(None, "other")
        );
        assert!(backup_problem(None, &Value::Null).is_some());
    }
}

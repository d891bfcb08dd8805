//! How the cluster is doing.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use keelwright_pki::Certificate;
use keelwright_pki::Secrets;
use serde::Serialize;
use serde_json::Value;

use super::Session;
use super::outputs::outputs;
use crate::kube::{Api, NodeObject};
use crate::reach::Machine;
use crate::{Change, Error, Intent, Result};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const WARNING_DAYS: u64 = 60;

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
    /// What the stages have produced, such as `control_plane_ips`.
    pub outputs: BTreeMap<String, Value>,
    /// What an apply would change.
    pub drift: Vec<Change>,
    /// The authorities, each API server's certificate, and the first of each node's others to expire.
    pub certificates: Vec<CertificateStatus>,
    /// What could not be looked at, or needs attention.
    pub warnings: Vec<String>,
}

/// A node as Kubernetes sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Whether it is Ready.
    pub ready: bool,
    /// Its kubelet's version, if it has registered.
    pub version: Option<String>,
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
        if days_left < WARNING_DAYS {
            self.warnings.push(format!(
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
    pub async fn status(&self) -> Result<Status> {
        let cx = &self.cx;
        let (mut status, secrets) = (Status::default(), cx.secrets()?);
        match self.plan(Intent::apply()).await {
            Ok(plan) => (status.drift, status.warnings) = (plan.changes, plan.warnings),
            Err(error @ Error::Provider(_)) if !cx.lock().founded => return Err(error),
            Err(refusal) => status.warnings.push(refusal.to_string()),
        }
        status.outputs = outputs(cx);
        let mut objects = BTreeMap::new();
        let api = Api::probe(cx, None).await.ok();
        let was_built = cx.lock().founded || !cx.lock().observed.machines.is_empty();
        status.api_down = was_built && api.is_none();
        if was_built || api.is_some() {
            self.add_certificates(secrets, &mut status).await;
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
            }
        }
        let describe = |name: &str, object: Option<NodeObject>| NodeStatus {
            name: name.to_owned(),
            ready: object.as_ref().is_some_and(NodeObject::is_ready),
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
        let expiries = join_all(
            servers
                .iter()
                .map(|server| async { cx.kube(server)?.certificate_expiry().await }),
        )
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
        let nodes = cx.nodes();
        let firsts = join_all(nodes.iter().map(|node| self.first_to_expire(node))).await;
        for (name, not_after) in firsts.into_iter().flatten() {
            status.add_certificate(name, not_after, now);
        }
    }

    async fn first_to_expire(&self, node: &Machine) -> Option<(String, SystemTime)> {
        let paths = self.distribution.control()?.certificates(node);
        let mut found = Vec::new();
        for path in paths {
            let text = self
                .cx
                .host(node)
                .await
                .ok()?
                .answer(&["cat", &path])
                .await
                .ok()?;
            let certificate = text.and_then(|it| Certificate::from_pem(it).ok());
            found
                .extend(certificate.map(|it| (format!("{path} on {}", node.name), it.not_after())));
        }
        found.into_iter().min_by_key(|(_, not_after)| *not_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_near_its_end_is_warned_of() {
        let (mut status, now) = (Status::default(), SystemTime::UNIX_EPOCH);
        status.add_certificate("far".into(), now + DAY * 60, now);
        status.add_certificate("near".into(), now + DAY * 59, now);
        assert_eq!(
            status.warnings,
            ["the certificate of near expires in 59 days"]
        );
        assert_eq!(status.certificates[0].expires, "1970-03-02T00:00:00Z");
    }
}

//! Small repairs to objects that are not ours.

use serde::Deserialize;
use serde_json::json;

use super::{Kube, Metadata, node_path};
use crate::{Error, Result};

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

impl Kube<'_> {
    async fn names(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Metadata>> {
        let objects: Vec<Object> = self.list(path, query).await?;
        Ok(objects.into_iter().map(|it| it.metadata).collect())
    }

    async fn delete_all(&self, path: &str, query: &[(&str, &str)]) -> Result<()> {
        for object in self.names(path, query).await? {
            self.delete(&format!("{path}/{}", object.name)).await?;
        }
        Ok(())
    }

    /// CoreDNS forwards to the name servers that its node had when the pod started.
    pub(crate) async fn restart_dns_on(&self, node: &str) -> Result<()> {
        let on_node = format!("spec.nodeName={node}");
        let query = [
            ("labelSelector", "k8s-app=kube-dns"),
            ("fieldSelector", &on_node),
        ];
        self.delete_all("/api/v1/namespaces/kube-system/pods", &query)
            .await
    }

    /// Whether the newest revision of a release has failed.
    pub(crate) async fn has_failed(&self, release: &str, namespace: &str) -> Result<bool> {
        let own = format!("owner=helm,name={release}");
        let path = format!("/api/v1/namespaces/{namespace}/secrets");
        let revisions = self
            .names(&path, &[("labelSelector", &own)])
            .await?
            .into_iter();
        let newest = revisions.max_by_key(|it| it.labels.get("version")?.parse::<u32>().ok());
        Ok(newest.is_some_and(|it| it.labels.get("status").is_some_and(|it| it == "failed")))
    }

    /// Makes Helm's last word on a release the last revision that worked, or none.
    pub(crate) async fn forget_failed_revisions(
        &self,
        release: &str,
        namespace: &str,
    ) -> Result<()> {
        let failed = format!("owner=helm,name={release},status=failed");
        let path = format!("/api/v1/namespaces/{namespace}/secrets");
        self.delete_all(&path, &[("labelSelector", &failed)]).await
    }

    /// Deletes a Node without k3s's finalizer, which would take its etcd member too.
    pub(crate) async fn delete_node_only(&self, name: &str) -> Result<()> {
        let path = node_path(name);
        let labels = json!({"node-role.kubernetes.io/etcd": null});
        let bare = json!({"metadata": {"finalizers": null, "labels": labels}});
        // Once more after the deletion, in case k3s has put either back in between.
        for deletes in [true, false] {
            match self.merge(&path, &bare).await {
                Err(Error::Kubernetes { status: 404, .. }) => break,
                merged => merged?,
            }
            if deletes {
                self.delete(&path).await?;
            }
        }
        Ok(())
    }

    /// Has Kubernetes sign anew the service account tokens that are kept in Secrets, and never expire.
    pub(crate) async fn reissue_stored_tokens(&self) -> Result<()> {
        let secrets = self.names("/api/v1/secrets", &[]).await?.into_iter();
        for Metadata {
            namespace, name, ..
        } in secrets.filter(|it| {
            it.annotations
                .contains_key("kubernetes.io/service-account.uid")
        }) {
            let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
            self.merge(&path, &json!({"data": {"token": null}})).await?;
        }
        Ok(())
    }

    /// The API server stores a Secret anew, in today's form, even for a patch that changes nothing.
    pub(crate) async fn rewrite_secrets(&self) -> Result<()> {
        for Metadata {
            namespace, name, ..
        } in self.names("/api/v1/secrets", &[]).await?
        {
            let path = format!("/api/v1/namespaces/{namespace}/secrets/{name}");
            match self.merge(&path, &json!({})).await {
                Err(Error::Kubernetes { status: 404, .. }) => {}
                merged => merged?,
            }
        }
        Ok(())
    }
}

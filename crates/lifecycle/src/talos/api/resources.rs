//! What is read through Talos's resource API, the one behind `talosctl get`.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::channel;
use super::client::{BRIEF, Client, Failure};
use super::messages::{MachineConfigSpec, ResourceReply, ResourceRequest, Spec};
use crate::{Error, Result};

impl Client {
    /// The machine configuration in force, as it was submitted.
    pub(in crate::talos) async fn configuration(&self) -> Result<String> {
        const GET: &str = "/cosi.resource.State/Get";
        let specs = self
            .specs(GET, "config", "MachineConfigs.config.talos.dev", "v1alpha1")
            .await?;
        let proto = specs.into_iter().next().unwrap_or_default().proto;
        let spec: MachineConfigSpec = channel::decode(&proto).map_err(|status| {
            self.error(&Failure {
                method: GET,
                status,
            })
        })?;
        Ok(spec.yaml)
    }

    /// The schematic that the running image was built from, if it came from the Image Factory.
    pub(in crate::talos) async fn schematic(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Extension {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            name: String,
            version: String,
        }
        let extensions: Vec<Extension> = self
            .list("runtime", "ExtensionStatuses.runtime.talos.dev")
            .await?;
        let marker = extensions
            .into_iter()
            .find(|extension| extension.metadata.name == "schematic");
        Ok(marker.map(|marker| marker.metadata.version))
    }

    /// The Kubernetes objects that this control plane would create, in groups that belong together.
    pub(in crate::talos) async fn manifests(&self) -> Result<Vec<Vec<Value>>> {
        self.list("controlplane", "Manifests.kubernetes.talos.dev")
            .await
    }

    async fn list<T: DeserializeOwned>(&self, namespace: &str, kind: &str) -> Result<Vec<T>> {
        let specs = self
            .specs("/cosi.resource.State/List", namespace, kind, "")
            .await?;
        let read = |spec: &Spec| {
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            serde_saphyr::from_str_with_options(&spec.yaml, options)
                .map_err(|error| Error::unexpected(format!("{kind} of {}", self.node), error))
        };
        specs.iter().map(read).collect()
    }

    async fn specs(
        &self,
        method: &'static str,
        namespace: &str,
        kind: &str,
        id: &str,
    ) -> Result<Vec<Spec>> {
        let request = ResourceRequest {
            namespace: namespace.into(),
            kind: kind.into(),
            id: id.into(),
        };
        let replies: Vec<ResourceReply> = self
            .exchange(method, vec![request], BRIEF)
            .await
            .map_err(|failure| self.error(&failure))?;
        Ok(replies
            .into_iter()
            .filter_map(|reply| reply.resource?.spec)
            .collect())
    }
}

//! What is read through Talos's resource API, the one behind `talosctl get`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::channel;
use super::client::{BRIEF, Client, Failure};
use super::messages::{MachineConfigSpec, ResourceReply, ResourceRequest, Spec};
use crate::{Error, Result};

const GET: &str = "/cosi.resource.State/Get";
const LIST: &str = "/cosi.resource.State/List";

/// A resource's namespace and type.
pub(super) type Kind = (&'static str, &'static str);

const CONFIGS: Kind = ("config", "MachineConfigs.config.talos.dev");
const EXTENSIONS: Kind = ("runtime", "ExtensionStatuses.runtime.talos.dev");
const MANIFESTS: Kind = ("controlplane", "Manifests.kubernetes.talos.dev");
const STATIC_PODS: Kind = ("k8s", "StaticPods.kubernetes.talos.dev");
const STATUS: Kind = ("runtime", "MachineStatuses.runtime.talos.dev");
const VERSIONS: Kind = ("runtime", "Versions.runtime.talos.dev");
const PLATFORMS: Kind = ("runtime", "PlatformMetadatas.talos.dev");
const ADDRESSES: Kind = ("network", "AddressStatuses.net.talos.dev");

impl Client {
    /// The machine configuration in force, as it was submitted.
    pub(in crate::nodes::talos) async fn configuration(&self) -> Result<String> {
        let (_, spec) = self
            .specs(GET, CONFIGS, "v1alpha1")
            .await?
            .pop()
            .unwrap_or_default();
        let config: MachineConfigSpec = channel::decode(&spec.proto).map_err(|status| {
            self.error(&Failure {
                method: GET,
                status,
            })
        })?;
        Ok(config.yaml)
    }

    /// The schematic that the running image was built from, if it came from the Image Factory.
    pub(in crate::nodes::talos) async fn schematic(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Extension {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            name: String,
            version: String,
        }
        let extensions = self.list::<Extension>(EXTENSIONS, |_| true).await?;
        let marker = extensions
            .into_values()
            .find(|extension| extension.metadata.name == "schematic");
        Ok(marker.map(|marker| marker.metadata.version))
    }

    /// The Kubernetes objects of each of these manifests that the control plane has.
    pub(in crate::nodes::talos) async fn manifests(&self, ids: &[&str]) -> Result<Vec<Vec<Value>>> {
        let manifests = self.list(MANIFESTS, |id| ids.contains(&id)).await?;
        Ok(manifests.into_values().collect())
    }

    /// Those of these static pods that the node's kubelet is to run.
    pub(in crate::nodes::talos) async fn static_pods(&self, ids: &[&str]) -> Result<Vec<Value>> {
        let pods = self.list(STATIC_PODS, |id| ids.contains(&id)).await?;
        Ok(pods.into_values().collect())
    }

    /// How far it has come, such as `booting` or `running`.
    pub(in crate::nodes::talos) async fn stage(&self) -> Result<String> {
        Ok(self
            .field(STATUS, "stage")
            .await?
            .unwrap_or_else(|| "unknown".to_owned()))
    }

    /// As [`version`](Self::version), which maintenance mode may refuse.
    pub(in crate::nodes::talos) async fn booted_version(&self) -> Result<Option<String>> {
        self.field(VERSIONS, "version").await
    }

    /// As [`platform`](Self::platform), for maintenance mode.
    pub(in crate::nodes::talos) async fn booted_platform(&self) -> Result<Option<String>> {
        self.field(PLATFORMS, "platform").await
    }

    pub(in crate::nodes::talos) async fn has_address(&self, address: IpAddr) -> Result<bool> {
        // Their ids are `LINK/ADDRESS/LENGTH`.
        let part = format!("/{address}/");
        Ok(!self
            .list::<Value>(ADDRESSES, |id| id.contains(&part))
            .await?
            .is_empty())
    }

    /// A field of a kind's only resource.
    async fn field(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        let resource = self
            .list::<Value>(kind, |_| true)
            .await?
            .into_values()
            .next();
        Ok(resource.and_then(|it| it[name].as_str().map(str::to_owned)))
    }

    /// The resources of a kind, by id.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, T>> {
        let specs = self.specs(LIST, kind, "").await?;
        let read = |(id, spec): &(String, Spec)| {
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            let read = serde_saphyr::from_str_with_options(&spec.yaml, options);
            read.map(|it| (id.clone(), it)).map_err(|error| {
                Error::unexpected(format!("the resource {id} of {}", self.node), error)
            })
        };
        specs
            .iter()
            .filter(|(id, _)| is_wanted(id))
            .map(read)
            .collect()
    }

    /// Each resource's id and content.
    async fn specs(
        &self,
        method: &'static str,
        (namespace, kind): Kind,
        id: &str,
    ) -> Result<Vec<(String, Spec)>> {
        let request = ResourceRequest {
            namespace: namespace.into(),
            kind: kind.into(),
            id: id.into(),
        };
        let replies: Vec<ResourceReply> = self
            .exchange(method, vec![request], BRIEF)
            .await
            .map_err(|failure| self.error(&failure))?;
        let resources = replies.into_iter().filter_map(|reply| reply.resource);
        Ok(resources
            .filter_map(|it| Some((it.metadata?.id, it.spec?)))
            .collect())
    }
}

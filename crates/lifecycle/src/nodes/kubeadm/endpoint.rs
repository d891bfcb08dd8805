//! Telling a node, and the cluster, where the API is now.

use std::net::{IpAddr, SocketAddr};

use keelwright_model::API_PORT;
use keelwright_planner::{Drift, Effect};
use keelwright_render::kubeadm as render;
use serde_json::{Map, Value, json};

use super::Target;
use crate::kube::Kube;
use crate::reach::Context;
use crate::{Error, Result};

/// Where cloud-init manages the first, it writes it anew from the second at every boot.
const HOSTS: [&str; 2] = ["/etc/hosts", "/etc/cloud/templates/hosts.debian.tmpl"];
/// The others lead to the node's own API server.
const KUBECONFIGS: [&str; 3] = ["kubelet.conf", "admin.conf", "super-admin.conf"];
pub(super) const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
pub(super) const KUBE_PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const PROXY_SETTINGS: &str = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
const ADD_ONS: &str = "/etc/keelwright/add-ons.yaml";

const PROXY_INPUTS: &str = "keelwright.dev/inputs";

/// A kubeconfig with another server.
fn pointing_at(kubeconfig: &str, endpoint: &str) -> String {
    let line = |line: &str| match line.split_once("server: ") {
        Some((indent, _)) => format!("{indent}server: https://{endpoint}\n"),
        None => format!("{line}\n"),
    };
    kubeconfig.lines().map(line).collect()
}

impl Target<'_> {
    /// The hosts files that give the endpoint's name other addresses than they should, as they should be.
    pub(super) async fn outdated_hosts(
        &self,
        also: Option<IpAddr>,
    ) -> Result<Vec<(&'static str, String)>> {
        let mut addresses = self
            .cx
            .render(|inputs| Ok(render::endpoint_addresses(inputs)))?;
        if let Some(address) = also.filter(|it| !addresses.is_empty() && !addresses.contains(it)) {
            addresses.insert(0, address);
        }
        let mut outdated = Vec::new();
        for path in HOSTS {
            let text = self.host.answer(&["cat", path]).await?;
            outdated.extend(text.and_then(|it| Some((path, render::hosts_with(&it, &addresses)?))));
        }
        Ok(outdated)
    }

    /// A node that joins is `also` told of its sponsor, which may be about to leave.
    pub(super) async fn sync_hosts(&self, also: Option<IpAddr>) -> Result<()> {
        for (path, text) in self.outdated_hosts(also).await? {
            self.host.write(path, 0o644, text.as_bytes()).await?;
        }
        Ok(())
    }

    pub(super) async fn move_to_endpoint(&self) -> Result<()> {
        let endpoint = self.cx.render(render::endpoint)?;
        if self.node.is_control_plane() {
            self.renew_certificate().await?;
            self.answer_at_shared_address().await?;
        }
        // A control plane's kubelet keeps to its own API server, if it does so now: kube-vip needs it.
        let own = format!(
            "https://{}\n",
            SocketAddr::new(self.machine.address, API_PORT)
        );
        for name in KUBECONFIGS {
            let path = format!("/etc/kubernetes/{name}");
            let text = self.host.answer(&["cat", &path]).await?;
            if let Some(text) = text.filter(|it| name != "kubelet.conf" || !it.contains(&own)) {
                self.host
                    .write(&path, 0o600, pointing_at(&text, &endpoint).as_bytes())
                    .await?;
            }
        }
        self.restart_kubelet().await
    }

    /// kubeadm resets kube-proxy's configuration unless it is given one, as an adopted cluster's is.
    pub(super) async fn install_add_on(&self, which: &str) -> Result<()> {
        let map: Option<Value> = match self.cx.lock().adoption {
            Some(_) => self.cx.kube(self.machine)?.get(PROXY_SETTINGS).await?,
            None => None,
        };
        let Some(own) = map
            .as_ref()
            .and_then(|it| it["data"]["config.conf"].as_str())
        else {
            return self.phase(&["addon", which]).await;
        };
        let mut own: Map<String, Value> = serde_saphyr::from_str(own).map_err(|_| {
            Error::unexpected("config.conf in the ConfigMap kube-proxy", "it is not YAML")
        })?;
        // kubeadm then fills in the pods' range as it is now.
        own.shift_remove("clusterCIDR");
        let settings = self.host.run(&["cat", render::SETTINGS]).await?;
        let both = format!("{settings}\n---\n{}\n", Value::from(own));
        self.host.write(ADD_ONS, 0o600, both.as_bytes()).await?;
        let phase = [
            "kubeadm", "init", "phase", "addon", which, "--config", ADD_ONS,
        ];
        let commands: [&[&str]; 2] = [&phase, &["rm", ADD_ONS]];
        self.host.run_all(&commands, &[]).await.map(drop)
    }

    /// What a joining node and kube-proxy read.
    pub(super) async fn publish_endpoint(&self) -> Result<()> {
        let (api, endpoint) = (
            self.cx.kube(self.machine)?,
            self.cx.render(render::endpoint)?,
        );
        let info: Value = api.get(CLUSTER_INFO).await?.unwrap_or_default();
        if let Some(text) = info.pointer("/data/kubeconfig").and_then(Value::as_str) {
            let patch = json!({"data": {"kubeconfig": pointing_at(text, &endpoint)}});
            api.merge(CLUSTER_INFO, &patch).await?;
        }
        self.install_add_on("kube-proxy").await?;
        api.merge(
            KUBE_PROXY,
            &json!({"metadata": {"annotations": {PROXY_INPUTS: "outdated"}}}),
        )
        .await
    }
}

/// What kube-proxy reads only when its pods start.
fn proxy_inputs(cx: &Context) -> Result<Value> {
    cx.render(|inputs| {
        let (addresses, pods) = (
            render::endpoint_addresses(inputs),
            inputs.lock().addresses.pods(),
        );
        Ok(format!("{} {addresses:?} {pods:?}", render::endpoint(inputs)?).into())
    })
}

/// A DaemonSet with no note is the first release's, which let none of that change, or a new one.
async fn has_stale_proxy(cx: &Context, api: &Kube<'_>) -> Result<Option<bool>> {
    let set: Value = api.get(KUBE_PROXY).await?.unwrap_or_default();
    let noted = set
        .pointer("/metadata/annotations")
        .and_then(|it| it.get(PROXY_INPUTS));
    noted.map(|it| Ok(*it != proxy_inputs(cx)?)).transpose()
}

pub(super) async fn proxy_drift(cx: &Context, api: &Kube<'_>) -> Result<Option<Drift>> {
    let is_stale = has_stale_proxy(cx, api).await? == Some(true);
    Ok(is_stale.then(|| Drift::new("kube-proxy", Effect::Live)))
}

/// Starts kube-proxy's pods anew if need be. By now every node knows the endpoint.
pub(super) async fn restart_proxy(cx: &Context, api: &Kube<'_>) -> Result<()> {
    let noted = json!({"metadata": {"annotations": {PROXY_INPUTS: proxy_inputs(cx)?}}});
    let mut patch = noted.clone();
    match has_stale_proxy(cx, api).await? {
        Some(true) => patch["spec"] = json!({"template": noted}),
        None if api.get::<Value>(KUBE_PROXY).await?.is_some() => {}
        _ => return Ok(()),
    }
    api.merge(KUBE_PROXY, &patch).await
}

//! kubeadm's configuration file, in version v1beta4.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::machines::kube::{self, Kubelet, SYSTEM, Store, Taint};
use crate::machines::linux::{Exit, Process};
use crate::machines::network::host_and_port;
use crate::machines::text::{Loose, yaml, yaml_documents};

pub(super) const CONFIG_MAP: &str = "kubeadm-config";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Default)]
pub(super) struct Config {
    /// The InitConfiguration or the JoinConfiguration.
    pub(super) node: Value,
    /// The ClusterConfiguration.
    pub(super) cluster: Value,
}

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut config = Self::default();
        for document in yaml_documents::<Value>(text)? {
            let place = match document["kind"].text() {
                "InitConfiguration" | "JoinConfiguration" => &mut config.node,
                "ClusterConfiguration" => &mut config.cluster,
                _ => continue,
            };
            if document["apiVersion"] != API_VERSION {
                return Err(format!("the sandbox reads only {API_VERSION}"));
            }
            *place = document;
        }
        Ok(config)
    }

    /// This node's part, with the cluster's part as it was last uploaded.
    pub(super) fn with_uploaded(&self, store: &Store) -> Result<Self, String> {
        let uploaded = store
            .get("ConfigMap", SYSTEM, CONFIG_MAP)
            .ok_or("unable to fetch the kubeadm-config ConfigMap")?;
        Ok(Self {
            node: self.node.clone(),
            cluster: yaml(uploaded["data"]["ClusterConfiguration"].text())?,
        })
    }

    pub(super) fn version(&self) -> &str {
        self.cluster["kubernetesVersion"].text()
    }

    pub(super) fn endpoint(&self) -> Option<&str> {
        self.cluster["controlPlaneEndpoint"].as_str()
    }

    pub(super) fn is_control_plane(&self) -> bool {
        self.node["kind"] == "InitConfiguration" || self.node.get("controlPlane").is_some()
    }

    pub(super) fn node_name(&self, process: &Process<'_>) -> Exit<String> {
        Ok(self.node["nodeRegistration"]["name"]
            .as_str()
            .unwrap_or(&process.linux()?.hostname)
            .to_lowercase())
    }

    /// Without a stated address, kubeadm takes that of the default route.
    pub(super) fn advertised_address(&self, process: &Process<'_>) -> Exit<IpAddr> {
        let section = self.node.get("controlPlane").unwrap_or(&self.node);
        let stated = section["localAPIEndpoint"]["advertiseAddress"]
            .strings()
            .concat();
        let mut kubelet = Kubelet::default();
        kubelet.flag("node-ip", &stated)?;
        kubelet.bind(process.guest()?)?;
        Ok(kubelet.address()?)
    }

    pub(super) fn api_names(&self, process: &Process<'_>) -> Exit<Vec<String>> {
        let networking = &self.cluster["networking"];
        let domain = networking["dnsDomain"].as_str().unwrap_or("cluster.local");
        let mut names = kube::service_names(
            domain,
            networking["serviceSubnet"]
                .as_str()
                .unwrap_or("10.96.0.0/12"),
        );
        names.extend([
            self.node_name(process)?,
            self.advertised_address(process)?.to_string(),
        ]);
        names.extend(
            self.endpoint()
                .and_then(host_and_port)
                .map(|(host, _)| host),
        );
        names.extend(self.cluster["apiServer"]["certSANs"].strings());
        Ok(names)
    }

    pub(super) fn kubelet(&self, process: &Process<'_>) -> Exit<Kubelet> {
        let registration = &self.node["nodeRegistration"];
        let mut kubelet = Kubelet {
            name: self.node_name(process)?,
            ..Kubelet::default()
        };
        kubelet.taints = match registration.get("taints") {
            Some(taints) => Vec::deserialize(taints).map_err(|error| format!("taints: {error}"))?,
            None => self
                .is_control_plane()
                .then(|| Taint::no_schedule(CONTROL_PLANE_ROLE))
                .into_iter()
                .collect(),
        };
        for argument in registration["kubeletExtraArgs"].items() {
            kubelet.flag(argument["name"].text(), argument["value"].text())?;
        }
        if process.linux()?.etcd_data().is_some() {
            kubelet
                .labels
                .insert(CONTROL_PLANE_ROLE.to_owned(), String::new());
        }
        Ok(kubelet)
    }

    pub(super) fn image(&self, name: &str) -> String {
        let tag = match name {
            "etcd" => "3.6.5-0",
            "pause" => "3.10.1",
            "coredns/coredns" => "v1.12.1",
            _ => self.version(),
        };
        format!(
            "{}/{name}:{tag}",
            self.cluster["imageRepository"]
                .as_str()
                .unwrap_or("registry.k8s.io")
        )
    }

    pub(super) fn images(&self) -> [String; 7] {
        [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kube-proxy",
            "coredns/coredns",
            "pause",
            "etcd",
        ]
        .map(|name| self.image(name))
    }
}

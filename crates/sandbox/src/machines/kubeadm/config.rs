//! kubeadm's configuration file, in version v1beta4.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use crate::machines::kube::{self, Kubelet, SYSTEM, Store, Taint};
use crate::machines::linux::{Exit, Process};
use crate::machines::network::host_and_port;
use crate::machines::text::{JsonExt, yaml, yaml_documents};

pub(super) const CONFIG_MAP: &str = "kubeadm-config";
pub(super) const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Default)]
pub(super) struct Config {
    /// The InitConfiguration or the JoinConfiguration.
    pub(super) node: Value,
    /// The ClusterConfiguration.
    pub(super) cluster: Value,
    /// The KubeletConfiguration.
    pub(super) kubelet: Value,
    /// The KubeProxyConfiguration.
    pub(super) proxy: Value,
}

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut config = Self::default();
        for document in yaml_documents::<Value>(text)? {
            let place = match document["kind"].text() {
                "InitConfiguration" | "JoinConfiguration" => &mut config.node,
                "ClusterConfiguration" => &mut config.cluster,
                "KubeletConfiguration" => {
                    config.kubelet = document;
                    continue;
                }
                "KubeProxyConfiguration" => {
                    config.proxy = document;
                    continue;
                }
                _ => continue,
            };
            if document["apiVersion"] != API_VERSION {
                return Err(format!("the sandbox reads only {API_VERSION}"));
            }
            *place = document;
        }
        Ok(config)
    }

    /// What `kubeadm config validate` says of the ranges and the repository.
    pub(super) fn validate(&self) -> Result<(), String> {
        let ranges = |key: &str| {
            let ranges = self.cluster["networking"][key].text().split(',');
            ranges.filter_map(|it| it.parse::<IpNet>().ok())
        };
        for range in ranges("serviceSubnet") {
            match range.max_prefix_len() - range.prefix_len() {
                ..4 => {
                    return Err(
                        "networking.serviceSubnet: subnet with at least 10 addresses is required"
                            .into(),
                    );
                }
                21.. => {
                    return Err(
                        "networking.serviceSubnet: specified service subnet is too large".into(),
                    );
                }
                _ => {}
            }
        }
        for range in ranges("podSubnet") {
            let (family, usual) = if range.addr().is_ipv4() {
                ("ipv4", 24)
            } else {
                ("ipv6", 64)
            };
            let names = [
                "node-cidr-mask-size".to_owned(),
                format!("node-cidr-mask-size-{family}"),
            ];
            let mut arguments = self.cluster["controllerManager"]["extraArgs"]
                .items()
                .iter();
            let stated = arguments.find(|it| names.iter().any(|name| it["name"] == *name));
            let block: u8 = stated
                .and_then(|it| it["value"].text().parse().ok())
                .unwrap_or(usual);
            if block
                .checked_sub(range.prefix_len())
                .is_none_or(|bits| bits > 16)
            {
                return Err(format!(
                    "networking.podSubnet: {range} does not fit node blocks of /{block}"
                ));
            }
        }
        let repository = self.cluster["imageRepository"].text();
        let path = repository.split_once('/').map_or("", |(_, path)| path);
        if repository.ends_with('/')
            || path.contains(|it: char| it.is_uppercase() || ":@ ".contains(it))
            || path.starts_with('/')
        {
            return Err("imageRepository: invalid image repository format".into());
        }
        Ok(())
    }

    /// This node's part, with the cluster's part as it was last uploaded.
    pub(super) fn with_uploaded(&self, store: &Store) -> Result<Self, String> {
        let uploaded = store
            .get("ConfigMap", SYSTEM, CONFIG_MAP)
            .ok_or("unable to fetch the kubeadm-config ConfigMap")?;
        let proxy = store.get("ConfigMap", SYSTEM, "kube-proxy");
        let proxy = proxy.map(|it| yaml(it["data"]["config.conf"].text()));
        Ok(Self {
            cluster: yaml(uploaded["data"]["ClusterConfiguration"].text())?,
            proxy: proxy.transpose()?.unwrap_or_default(),
            ..self.clone()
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
            for label in [
                CONTROL_PLANE_ROLE,
                "node.kubernetes.io/exclude-from-external-load-balancers",
            ] {
                kubelet.labels.insert(label.to_owned(), String::new());
            }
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

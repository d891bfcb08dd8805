//! Machine configurations in the shape that `talosctl gen config` gives them in Talos 1.13.

use keelwright_sandbox::machines::generate_talos_secrets;
use serde_json::{Value, json};

use super::{KUBERNETES, Node, yaml};

pub(super) struct Generator {
    pub(super) name: &'static str,
    /// In the layout of `talosctl gen secrets`.
    pub(super) secrets: Value,
    administrator: Value,
    endpoint: String,
    installer: String,
}

impl Generator {
    pub(super) fn new(name: &'static str, vip: &str, installer: String) -> Self {
        let (secrets, administrator) = generate_talos_secrets().unwrap();
        Self {
            name,
            secrets,
            administrator,
            endpoint: format!("https://{vip}:6443"),
            installer,
        }
    }

    pub(super) fn talosconfig(&self, nodes: &[Node]) -> String {
        let mut context = self.administrator.clone();
        let address = |node: &Node| node.address.to_string();
        context["endpoints"] = nodes
            .iter()
            .filter(|it| it.is_control_plane)
            .map(address)
            .collect();
        context["nodes"] = nodes.iter().map(address).collect();
        yaml(&json!({"context": self.name, "contexts": {self.name: context}}))
    }

    /// The `v1alpha1` document.
    pub(super) fn config(&self, node: &Node) -> Value {
        let (secrets, certs) = (&self.secrets, &self.secrets["certs"]);
        let authority = |name: &str| match node.is_control_plane {
            true => certs[name].clone(),
            false => json!({"crt": certs[name]["crt"], "key": ""}),
        };
        let mut machine = json!({
            "type": if node.is_control_plane { "controlplane" } else { "worker" },
            "token": secrets["trustdinfo"]["token"], "ca": authority("os"), "certSANs": [],
            "kubelet": {
                "image": format!("ghcr.io/siderolabs/kubelet:{KUBERNETES}"),
                "defaultRuntimeSeccompProfileEnabled": true, "disableManifestsDirectory": true,
            },
            "install": {"disk": "/dev/sda", "image": self.installer, "wipe": false, "grubUseUKICmdline": true},
            "features": {
                "diskQuotaSupport": true, "kubePrism": {"enabled": true, "port": 7445},
                "hostDNS": {"enabled": true, "forwardKubeDNSToHost": true},
            },
        });
        let mut cluster = json!({
            "id": secrets["cluster"]["id"], "secret": secrets["cluster"]["secret"],
            "controlPlane": {"endpoint": self.endpoint}, "clusterName": self.name,
            "network": {"dnsDomain": "cluster.local", "podSubnets": ["10.244.0.0/16"], "serviceSubnets": ["10.96.0.0/12"]},
            "token": secrets["secrets"]["bootstraptoken"], "ca": authority("k8s"),
            "discovery": {"enabled": true, "registries": {"kubernetes": {"disabled": true}, "service": {}}},
        });
        if node.is_control_plane {
            machine["nodeLabels"] =
                json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
            cluster["secretboxEncryptionSecret"] =
                secrets["secrets"]["secretboxencryptionsecret"].clone();
            cluster["aggregatorCA"] = authority("k8saggregator");
            cluster["serviceAccount"] = certs["k8sserviceaccount"].clone();
            cluster["etcd"] = json!({"ca": authority("etcd")});
            for (section, program) in [
                ("apiServer", "apiserver"),
                ("controllerManager", "controller-manager"),
                ("proxy", "proxy"),
                ("scheduler", "scheduler"),
            ] {
                cluster[section] =
                    json!({"image": format!("registry.k8s.io/kube-{program}:{KUBERNETES}")});
            }
            cluster["apiServer"]["admissionControl"] = json!([pod_security()]);
            cluster["apiServer"]["auditPolicy"] = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]});
        }
        json!({"version": "v1alpha1", "debug": false, "persist": true, "machine": machine, "cluster": cluster})
    }
}

fn pod_security() -> Value {
    json!({"name": "PodSecurity", "configuration": {
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1", "kind": "PodSecurityConfiguration",
        "defaults": {
            "audit": "restricted", "audit-version": "latest", "enforce": "baseline",
            "enforce-version": "latest", "warn": "restricted", "warn-version": "latest",
        },
        "exemptions": {"namespaces": ["kube-system"], "runtimeClasses": [], "usernames": []},
    }})
}

/// One of the documents that follow the first.
pub(super) fn document(kind: &str, fields: Value) -> Value {
    let mut document = json!({"apiVersion": "v1alpha1", "kind": kind});
    if let Value::Object(fields) = fields {
        document.as_object_mut().unwrap().extend(fields);
    }
    document
}

pub(super) fn stream(documents: &[Value]) -> String {
    Vec::from_iter(documents.iter().map(yaml)).join("---\n")
}

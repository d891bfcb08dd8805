//! The configuration that `talosctl gen config` writes: everything else is added to it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_model::releases::talos::Shape;
use keelwright_model::{Role, Version};
use keelwright_pki::{CertifiedKey, Secret, TalosSecrets};
use serde_json::{Value, json};

use super::document::without_nulls;

pub(super) const NO_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";

pub(super) fn settings(role: Role, shape: Shape, kubernetes: &Version) -> Value {
    let switch = shape.feature_switches.then_some(true);
    let is_control_plane = role == Role::ControlPlane;
    let mut main = without_nulls(json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": if is_control_plane { "controlplane" } else { "worker" },
            "certSANs": [],
            "kubelet": {
                "image": format!("ghcr.io/siderolabs/kubelet:{kubernetes}"),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
            "network": shape.empty_network.then(|| json!({})),
            "install": {"wipe": false, "grubUseUKICmdline": shape.image_command_line.then_some(true)},
            "features": {
                "rbac": switch,
                "stableHostname": switch,
                "apidCheckExtKeyUsage": switch,
                "diskQuotaSupport": true,
                "kubePrism": {"enabled": true, "port": 7445},
                "hostDNS": {"enabled": true, "forwardKubeDNSToHost": true},
            },
        },
        "cluster": {
            "discovery": {"enabled": true, "registries": {"kubernetes": {"disabled": true}, "service": {}}},
        },
    }));
    if is_control_plane {
        json_patch::merge(&mut main, &control_plane(switch, kubernetes));
    }
    main
}

fn control_plane(switch: Option<bool>, kubernetes: &Version) -> Value {
    let image = |component: &str| format!("registry.k8s.io/kube-{component}:{kubernetes}");
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
        "kind": "PodSecurityConfiguration",
        "defaults": {
            "audit": "restricted",
            "audit-version": "latest",
            "enforce": "baseline",
            "enforce-version": "latest",
            "warn": "restricted",
            "warn-version": "latest",
        },
        "exemptions": {"namespaces": ["kube-system"], "runtimeClasses": [], "usernames": []},
    });
    json!({
        "machine": {"nodeLabels": {NO_LOAD_BALANCERS: ""}},
        "cluster": {
            "apiServer": {
                "image": image("apiserver"),
                "disablePodSecurityPolicy": switch,
                "admissionControl": [{"name": "PodSecurity", "configuration": pod_security}],
                "auditPolicy": {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]},
            },
            "controllerManager": {"image": image("controller-manager")},
            "proxy": {"image": image("proxy")},
            "scheduler": {"image": image("scheduler")},
        },
    })
}

/// The secrets that a node of `role` is trusted with. A worker gets no private key. Without
/// `secrets`, the same keys are there for patches to address, with empty values.
pub(super) fn secrets(role: Role, secrets: Option<&TalosSecrets>) -> Value {
    let is_control_plane = role == Role::ControlPlane;
    let text = |part: fn(&TalosSecrets) -> &str| secrets.map_or("", part);
    let optional = |part: fn(&TalosSecrets) -> Option<&Secret>| {
        secrets.map_or(Some(""), |all| part(all).map(Secret::expose))
    };
    let authority = |part: fn(&TalosSecrets) -> &CertifiedKey| {
        let ca = secrets.map(part);
        let certificate = ca.map_or("", |ca| ca.certificate.pem());
        let key = ca
            .filter(|_| is_control_plane)
            .map_or("", |ca| ca.key.expose_pem());
        json!({"crt": STANDARD.encode(certificate), "key": STANDARD.encode(key)})
    };
    let mut shared = json!({
        "machine": {
            "token": text(|it| it.trustd_token.expose()),
            "ca": authority(|it| &it.os_ca),
        },
        "cluster": {
            "id": text(|it| &it.cluster_id),
            "secret": text(|it| it.cluster_secret.expose()),
            "token": text(|it| it.bootstrap_token.expose()),
            "ca": authority(|it| &it.kubernetes_ca),
        },
    });
    if is_control_plane {
        let service_account = text(|it| it.service_account_key.expose_pem());
        let own = json!({"cluster": {
            "secretboxEncryptionSecret": optional(|it| it.secretbox_encryption_secret.as_ref()),
            "aescbcEncryptionSecret": optional(|it| it.aescbc_encryption_secret.as_ref()),
            "aggregatorCA": authority(|it| &it.aggregator_ca),
            "serviceAccount": {"key": STANDARD.encode(service_account)},
            "etcd": {"ca": authority(|it| &it.etcd_ca)},
        }});
        json_patch::merge(&mut shared, &own);
    }
    shared
}

//! The part of Talos's types that decides how a patch is read and merged.
//!
//! Paths are the keys from a document's root; lists add nothing to them.

use serde_json::Value;

use super::PatchError;

/// How a value is combined with the one it patches.
pub(super) enum Rule {
    /// Maps merge, lists append, scalars overwrite.
    Merge,
    Replace,
    /// List items are merged when the first of these keys that the patch sets is equal.
    Keyed(&'static [&'static str]),
}

pub(super) fn rule(kind: Option<&str>, path: &[&str]) -> Rule {
    match (kind, path) {
        (None, ["machine", "network", "interfaces"]) => {
            Rule::Keyed(&["interface", "deviceSelector"])
        }
        (None, ["machine", "network", "interfaces", "vlans"]) => Rule::Keyed(&["vlanId"]),
        (None, ["cluster", "apiServer", "admissionControl"]) => Rule::Keyed(&["name"]),
        (Some("ExtensionServiceConfig"), ["configFiles"]) => Rule::Keyed(&["mountPath"]),
        (Some("ImageVerificationConfig"), ["rules"]) => Rule::Keyed(&["image"]),
        (
            None,
            ["cluster", "network", "podSubnets" | "serviceSubnets"]
            | ["cluster", "apiServer", "auditPolicy"],
        )
        | (Some("NetworkRuleConfig"), ["ingress"] | ["portSelector", "ports"])
        | (Some("BGPInstanceConfig"), ["advertise" | "importRoutes" | "neighbors"])
        | (Some("CRIBaseRuntimeSpecConfig"), ["overrides"])
        | (Some("KubeAuthenticationConfig"), ["configuration"])
        | (Some("KubeStaticPodConfig"), ["pod"]) => Rule::Replace,
        _ => Rule::Merge,
    }
}

/// Whether the value is a certificate with its key, of which a patch cannot set one half.
pub(super) fn is_key_pair(path: &[&str]) -> bool {
    matches!(
        path,
        ["machine" | "cluster", "ca"]
            | ["cluster", "aggregatorCA"]
            | ["cluster", "etcd", "ca"]
            | [
                "machine",
                "registries",
                "config",
                _,
                "tls",
                "clientIdentity"
            ]
    )
}

/// Whether the value maps text to text, so that an unquoted `1` in it means `"1"`.
pub(super) fn is_text_map(path: &[&str]) -> bool {
    matches!(
        path,
        [
            "machine",
            "env" | "sysctls" | "sysfs" | "nodeLabels" | "nodeAnnotations" | "nodeTaints"
        ] | ["machine", "kubelet", "extraArgs"]
            | ["machine", "logging", "destinations", "extraTags"]
            | ["cluster", _, "extraArgs" | "env"]
            | ["cluster", "extraManifestHeaders"]
            | ["variables" | "params"]
    )
}

/// Whether the value is, or lies in, content that Talos passes on without knowing its fields.
pub(super) fn is_free_form(path: &[&str]) -> bool {
    matches!(
        path,
        [
            "machine",
            "kubelet",
            "extraConfig" | "credentialProviderConfig",
            ..
        ] | ["machine", "baseRuntimeSpecOverrides" | "pods", ..]
            | [
                "cluster",
                "apiServer",
                "admissionControl",
                "configuration",
                ..
            ]
            | ["cluster", "apiServer", "auditPolicy", ..]
            | ["cluster", "scheduler", "config", ..]
            | ["cluster", _, "resources", _, ..]
    )
}

/// Whether the value's keys are the user's own, as opposed to fields that always exist.
pub(super) fn is_map(path: &[&str]) -> bool {
    is_text_map(path)
        || is_free_form(path)
        || matches!(path, ["machine", "registries", "mirrors" | "config"])
}

const ROOT: &[&str] = &["version", "debug", "persist", "machine", "cluster"];

const MACHINE: &[&str] = &[
    "acceptedCAs",
    "baseRuntimeSpecOverrides",
    "ca",
    "certSANs",
    "controlPlane",
    "disks",
    "env",
    "features",
    "files",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "systemDiskEncryption",
    "time",
    "token",
    "type",
    "udev",
];

const CLUSTER: &[&str] = &[
    "acceptedCAs",
    "adminKubeconfig",
    "aescbcEncryptionSecret",
    "aggregatorCA",
    "allowSchedulingOnControlPlanes",
    "allowSchedulingOnMasters",
    "apiServer",
    "ca",
    "clusterName",
    "controlPlane",
    "controllerManager",
    "coreDNS",
    "discovery",
    "etcd",
    "externalCloudProvider",
    "extraManifestHeaders",
    "extraManifests",
    "id",
    "inlineManifests",
    "network",
    "proxy",
    "scheduler",
    "secret",
    "secretboxEncryptionSecret",
    "serviceAccount",
    "token",
];

/// Refuses misspelt keys in the two outer levels of the main document. Nodes judge the rest.
pub(super) fn check_keys(main: &Value) -> Result<(), PatchError> {
    let sections = [
        ("", Some(main), ROOT),
        ("machine.", main.get("machine"), MACHINE),
        ("cluster.", main.get("cluster"), CLUSTER),
    ];
    for (prefix, section, known) in sections {
        let mut keys = section
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|map| map.keys());
        if let Some(key) = keys.find(|key| *key != "$patch" && !known.contains(&key.as_str())) {
            return Err(PatchError::UnknownKey(format!("{prefix}{key}")));
        }
    }
    Ok(())
}

//! The rules by which Talos refuses a whole configuration, though each of its patches applies.

use std::collections::{BTreeMap, HashSet};

use keelwright_model::{Node, Platform, TaintEffect};
use serde_json::Value;

use super::document::Document;
use super::{InstallDisk, MachineConfig, size_matches};

/// The kubelet's settings that Talos keeps to itself.
const PROTECTED: &str =
    "apiVersion authentication authorization cgroupRoot kind kubeletCgroups port
    protectKernelDefaults resolvConf rotateCertificates seccompDefault staticPodPath systemCgroups";

/// Documents, and the keys of the main document that each replaces.
pub(super) const HOSTNAME: (&str, &[&str]) = (
    "HostnameConfig",
    &[
        "/machine/network/hostname",
        "/machine/features/stableHostname",
    ],
);
pub(super) const RESOLVER: (&str, &[&str]) = (
    "ResolverConfig",
    &[
        "/machine/network/nameservers",
        "/machine/network/searchDomains",
        "/machine/network/disableSearchDomain",
    ],
);
const TIME: (&str, &[&str]) = (
    "TimeSyncConfig",
    &[
        "/machine/time/servers",
        "/machine/time/disabled",
        "/machine/time/bootTimeout",
    ],
);

/// Documents that rule out a key of the main document, in which Keelwright may have settings.
const SUCCESSORS: &[(&str, &str)] = &[
    (
        "CRIBaseRuntimeSpecConfig",
        "/machine/baseRuntimeSpecOverrides",
    ),
    ("DiscoveryIdentityConfig", "/cluster/id"),
    ("DiscoveryServiceConfig", "/cluster/discovery"),
    ("ImageCacheConfig", "/machine/features/imageCache"),
    ("KubeAPIServerCAConfig", "/cluster/ca"),
    ("KubeAPIServerConfig", "/cluster/apiServer"),
    (
        "KubeAdmissionControlConfig",
        "/cluster/apiServer/admissionControl",
    ),
    ("KubeAggregatorCAConfig", "/cluster/aggregatorCA"),
    ("KubeAuditPolicyConfig", "/cluster/apiServer/auditPolicy"),
    (
        "KubeAuthorizerConfig",
        "/cluster/apiServer/admissionControl",
    ),
    ("KubeClusterConfig", "/cluster/clusterName"),
    ("KubeControllerManagerConfig", "/cluster/controllerManager"),
    ("KubeCoreDNSConfig", "/cluster/coreDNS"),
    ("KubeCredentialProviderConfig", "/machine/kubelet"),
    (
        "KubeEtcdEncryptionConfig",
        "/cluster/secretboxEncryptionSecret",
    ),
    ("KubeFlannelCNIConfig", "/cluster/network"),
    ("KubeNetworkConfig", "/cluster/network"),
    ("KubeNodeConfig", "/cluster/allowSchedulingOnControlPlanes"),
    ("KubeNodeConfig", "/machine/kubelet/nodeIP"),
    ("KubeNodeConfig", "/machine/nodeAnnotations"),
    ("KubeNodeConfig", "/machine/nodeLabels"),
    ("KubeNodeConfig", "/machine/nodeTaints"),
    ("KubePrismConfig", "/machine/features/kubePrism"),
    ("KubeProxyConfig", "/cluster/proxy"),
    ("KubeSchedulerConfig", "/cluster/scheduler"),
    ("KubeServiceAccountConfig", "/cluster/serviceAccount"),
    ("KubeSpanConfig", "/machine/network/kubespan"),
    (
        "KubeTalosAPIAccessConfig",
        "/machine/features/kubernetesTalosAPIAccess",
    ),
    ("KubeletConfig", "/machine/kubelet"),
    ("UnattendedInstallConfig", "/machine/install"),
];

const CONTROL_PLANE_KINDS: &str =
    "KubeAPIServerConfig KubeAdmissionControlConfig KubeAggregatorCAConfig
    KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeControllerManagerConfig
    KubeCoreDNSConfig KubeEtcdEncryptionConfig KubeFlannelCNIConfig KubeProxyConfig
    KubeSchedulerConfig KubeServiceAccountConfig KubeTalosAPIAccessConfig";

const ON_CONTROL_PLANES: &str =
    "move it to `controlPlanePatches`, or to the patches of a control plane's pool";

/// One thing that Talos refuses. It names keys and never values, since patches carry credentials.
pub(super) struct Violation {
    /// The key of the main document, or the kind of document, that is at fault.
    pub(super) place: String,
    pub(super) cause: String,
    pub(super) fix: &'static str,
}

impl Violation {
    fn new(pointer: &str, cause: &str, fix: &'static str) -> Self {
        let key = pointer.trim_start_matches('/').replace('/', ".");
        Self {
            place: pointer.to_owned(),
            cause: format!("`{}` {cause}", key.escape_debug()),
            fix,
        }
    }
}

pub(super) fn violation(
    platform: &Platform,
    node: &Node,
    config: &MachineConfig,
) -> Option<Violation> {
    let main = config.main()?;
    let on_worker = || worker(config, main).filter(|_| !node.is_control_plane());
    let on_control_plane = || cni(main).filter(|_| node.is_control_plane());
    installation(platform, config, main)
        .or_else(on_worker)
        .or_else(on_control_plane)
        .or_else(|| both_forms(config, main))
        .or_else(|| marks(main))
        .or_else(|| settings(main))
}

/// Whether the key says anything. Talos reads an empty or false value as none.
pub(super) fn is_set(main: &Document, pointer: &str) -> bool {
    main.at(pointer).is_some_and(|value| {
        *value != false && *value != "" && !value.as_array().is_some_and(Vec::is_empty)
    })
}

fn items(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value.and_then(Value::as_array).into_iter().flatten()
}

/// Talos looks at more than the size only where it installs itself.
pub(super) fn selector(platform: &Platform, keys: &BTreeMap<String, String>) -> Option<Violation> {
    let installs = !platform.owns_machines;
    keys.iter().find_map(|(key, value)| {
        let fix = match (key.as_str(), value.as_str()) {
            ("size", size) if size_matches(size.trim(), 0).is_none() => {
                "write the size like `4GB` or `<= 1TB`"
            }
            ("type", "ssd" | "hdd" | "nvme" | "sd") => return None,
            ("type", _) if installs => "use one of `ssd`, `hdd`, `nvme`, `sd`",
            ("name", _) if installs => "select by `model`, `serial` or `wwid`, or name the device",
            _ => return None,
        };
        Some(Violation {
            place: "/machine/install/diskSelector".into(),
            cause: format!("no install disk can be selected by this `{key}`"),
            fix,
        })
    })
}

fn installation(platform: &Platform, config: &MachineConfig, main: &Document) -> Option<Violation> {
    const FROM_IMAGE: &str = "/machine/install/grubUseUKICmdline";
    let has_both = is_set(main, FROM_IMAGE) && is_set(main, "/machine/install/extraKernelArgs");
    if has_both && !platform.owns_machines {
        return Some(Violation::new(
            FROM_IMAGE,
            "rules out `extraKernelArgs`",
            "give the arguments as `kernelArgs`, which puts them into the image",
        ));
    }
    match config.install_disk()? {
        InstallDisk::Selector(keys) => selector(platform, &keys),
        InstallDisk::Device(_) => None,
    }
}

fn worker(config: &MachineConfig, main: &Document) -> Option<Violation> {
    const INTERFACES: &str = "/machine/network/interfaces";
    let keys = [
        "/cluster/etcd",
        "/machine/features/kubernetesTalosAPIAccess/enabled",
    ];
    let mut kinds = config.documents.iter().filter_map(Document::kind);
    let kind = kinds.find(|kind| CONTROL_PLANE_KINDS.split_whitespace().any(|it| it == *kind));
    if let Some(key) = keys.into_iter().find(|key| is_set(main, key)).or(kind) {
        return Some(Violation::new(
            key,
            "is for control planes only",
            ON_CONTROL_PLANES,
        ));
    }
    items(main.at(INTERFACES))
        .flat_map(|link| items(link.get("vlans")).chain([link]))
        .any(|link| link.get("vip").is_some_and(Value::is_object))
        .then(|| Violation::new(INTERFACES, "has a `vip` on a worker", ON_CONTROL_PLANES))
}

fn cni(main: &Document) -> Option<Violation> {
    const CNI: &str = "/cluster/network/cni";
    let has = |key| is_set(main, &format!("{CNI}/{key}"));
    let cause = match main.at(CNI)?.get("name").and_then(Value::as_str) {
        Some("flannel" | "none") if has("urls") => "has `urls`, and is not named `custom`",
        Some("none" | "custom") if has("flannel/extraArgs") => "has arguments for another plugin",
        Some("flannel" | "none" | "custom") => return None,
        _ => "is not named `flannel`, `custom` or `none`",
    };
    let fix = "choose the network plugin with `addons.cni` or `cniManifests` instead";
    Some(Violation::new(CNI, cause, fix))
}

fn both_forms(config: &MachineConfig, main: &Document) -> Option<Violation> {
    const FIX: &str = "keep one of the two";
    config.documents.iter().find_map(|document| {
        let kind = document.kind()?;
        let clash = |key: &str| Violation::new(key, &format!("is set beside a `{kind}`"), FIX);
        if kind == "VolumeConfig" && document.at("/encryption").is_some() {
            let name = document.text("/name")?.to_lowercase();
            let key = format!("/machine/systemDiskEncryption/{name}");
            return is_set(main, &key).then(|| clash(&key));
        }
        let host_dns = (document.at("/hostDNS")).map(|_| (RESOLVER.0, "/machine/features/hostDNS"));
        let mut older = SUCCESSORS.iter().chain(&host_dns);
        if let Some((_, key)) = older.find(|it| it.0 == kind && main.at(it.1).is_some()) {
            return Some(Violation {
                place: kind.to_owned(),
                fix: "patch that key of the main document instead",
                ..clash(key)
            });
        }
        let is_automatic = document.text("/auto").is_some_and(|auto| auto != "off");
        if kind == HOSTNAME.0 && is_automatic && is_set(document, "/hostname") {
            let fix = "remove `auto`: the cluster file names each node";
            return Some(Violation::new(kind, "has `auto` beside a host name", fix));
        }
        let (_, keys) = [HOSTNAME, RESOLVER, TIME]
            .into_iter()
            .find(|it| it.0 == kind)?;
        let key = keys.iter().find(|key| is_set(main, key))?;
        Some(clash(key))
    })
}

/// The node's labels, annotations and taints.
fn marks(main: &Document) -> Option<Violation> {
    let is_value = |text: &str| text.is_empty() || is_word(text, "._-");
    let is_key = |text: &str| match text.split_once('/') {
        Some((domain, name)) => {
            let is_label = |it: &str| is_word(it, "-") && it == it.to_lowercase();
            domain.split('.').all(is_label) && is_word(name, "._-")
        }
        None => is_word(text, "._-"),
    };
    let is_taint = |text: &str| {
        let (value, effect) = text.split_once(':').unwrap_or(("", text));
        is_value(value) && effect.parse::<TaintEffect>().is_ok()
    };
    let wrong_in = |pointer, allows: &dyn Fn(&str) -> bool, fix| {
        let mut entries = main.at(pointer)?.as_object()?.iter();
        let (key, _) = entries
            .find(|(key, value)| !is_key(key) || !allows(value.as_str().unwrap_or_default()))?;
        let cause = format!("has an invalid entry {key:?}");
        Some(Violation::new(pointer, &cause, fix))
    };
    let words = "use up to 63 letters, digits and inner `.`, `_` or `-`; a key may begin with `example.com/`";
    let taint = "write it like `key: value:NoSchedule`, or with `PreferNoSchedule` or `NoExecute`";
    wrong_in("/machine/nodeLabels", &is_value, words)
        .or_else(|| wrong_in("/machine/nodeAnnotations", &|_| true, words))
        .or_else(|| wrong_in("/machine/nodeTaints", &is_taint, taint))
}

fn is_word(text: &str, inner: &str) -> bool {
    let is_inner = |it: char| inner.contains(it);
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || is_inner(it);
    (1..=63).contains(&text.len())
        && text.chars().all(is_allowed)
        && text.trim_matches(is_inner) == text
}

fn settings(main: &Document) -> Option<Violation> {
    const MANIFESTS: &str = "/cluster/inlineManifests";
    let has = |pointer| is_set(main, pointer);
    let mut protected =
        (PROTECTED.split_whitespace()).map(|key| format!("/machine/kubelet/extraConfig/{key}"));
    if let Some(key) = protected.find(|key| main.0.pointer(key).is_some()) {
        return Some(Violation::new(&key, "is Talos's own to set", "remove it"));
    }
    let mut names = HashSet::new();
    let is_named_once = |manifest: &Value| {
        let name = manifest.get("name").and_then(Value::as_str);
        name.is_some_and(|name| !name.trim().is_empty() && names.insert(name.to_owned()))
    };
    let rules = [
        (
            MANIFESTS,
            items(main.at(MANIFESTS)).all(is_named_once),
            "has a manifest with no name of its own",
            "name each differently, and give a node each patch once",
        ),
        (
            "/machine/network/kubespan/enabled",
            has("/cluster/discovery/enabled"),
            "needs discovery, which is off",
            "leave `cluster.discovery` enabled",
        ),
        (
            "/cluster/externalCloudProvider/manifests",
            has("/cluster/externalCloudProvider/enabled"),
            "needs the external cloud provider, which is off",
            "add `enabled: true` beside it",
        ),
        (
            "/cluster/etcd/subnet",
            !has("/cluster/etcd/advertisedSubnets"),
            "is set beside `advertisedSubnets`",
            "remove it: etcd takes the node's planned address",
        ),
    ];
    let (key, _, cause, fix) = (rules.into_iter()).find(|(key, holds, ..)| has(key) && !holds)?;
    Some(Violation::new(key, cause, fix))
}

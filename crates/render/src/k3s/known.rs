//! The options that `k3s server` and `k3s agent` have, and the values that they take.

use keelwright_model::{Version, releases};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readers {
    Servers,
    Agents,
    Both,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Switch,
    Number,
    Duration,
    Text,
    Choice(&'static [&'static str]),
}

const OPTIONS: &[(Readers, Kind, &str)] = &[
    (Readers::Agents, Kind::Switch, "disable-apiserver-lb"),
    (
        Readers::Both,
        Kind::Switch,
        "alsologtostderr debug disable-default-registry-endpoint docker enable-pprof
         nonroot-devices prefer-bundled-bin protect-kernel-defaults rootless selinux with-node-id",
    ),
    (Readers::Both, Kind::Number, "lb-server-port v"),
    (
        Readers::Both,
        Kind::Text,
        "airgap-extra-registry bind-address config container-runtime-endpoint data-dir
         default-runtime flannel-cni-conf flannel-conf flannel-iface
         image-credential-provider-bin-dir image-credential-provider-config image-service-endpoint
         kube-proxy-arg kubelet-arg log node-external-dns node-external-ip node-internal-dns
         node-ip node-label node-name node-taint pause-image private-registry resolv-conf server
         snapshotter token token-file vmodule vpn-auth vpn-auth-file",
    ),
    (
        Readers::Servers,
        Kind::Switch,
        "cluster-init cluster-reset disable-agent disable-apiserver disable-cloud-controller
         disable-controller-manager disable-etcd disable-helm-controller disable-kube-proxy
         disable-network-policy disable-scheduler embedded-registry etcd-disable-snapshots
         etcd-expose-metrics etcd-s3 etcd-s3-insecure etcd-s3-skip-ssl-verify
         etcd-snapshot-compress flannel-external-ip flannel-ipv6-masq kine-tls secrets-encryption
         supervisor-metrics tls-san-security",
    ),
    (
        Readers::Servers,
        Kind::Number,
        "advertise-port apiserver-port etcd-s3-retention etcd-snapshot-retention https-listen-port
         supervisor-port",
    ),
    (
        Readers::Servers,
        Kind::Duration,
        "etcd-s3-timeout etcd-snapshot-reconcile-interval",
    ),
    (
        Readers::Servers,
        Kind::Choice(&["agent", "cluster", "pod", "disabled"]),
        "egress-selector-mode",
    ),
    (
        Readers::Servers,
        Kind::Choice(&["none", "vxlan", "host-gw", "wireguard-native", "tailscale"]),
        "flannel-backend",
    ),
    (
        Readers::Servers,
        Kind::Choice(&["aescbc", "secretbox"]),
        "secrets-encryption-provider",
    ),
    (
        Readers::Servers,
        Kind::Text,
        "advertise-address agent-token agent-token-file apiserver-bind-address cluster-cidr
         cluster-dns cluster-domain cluster-reset-restore-path datastore-cafile datastore-certfile
         datastore-endpoint datastore-keyfile default-local-storage-path disable etcd-arg
         etcd-s3-access-key etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret
         etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-folder etcd-s3-proxy etcd-s3-region
         etcd-s3-secret-key etcd-s3-session-token etcd-snapshot-dir etcd-snapshot-name
         etcd-snapshot-schedule-cron helm-controller-arg helm-job-image kube-apiserver-arg
         kube-cloud-controller-arg kube-cloud-controller-manager-arg kube-controller-arg
         kube-controller-manager-arg kube-scheduler-arg service-cidr service-node-port-range
         servicelb-namespace system-default-registry tls-san write-kubeconfig
         write-kubeconfig-group write-kubeconfig-mode
         write-kubeconfig-name",
    ),
];

fn all() -> impl Iterator<Item = (&'static str, Readers, Kind)> {
    OPTIONS.iter().flat_map(|&(readers, kind, names)| {
        names
            .split_whitespace()
            .map(move |name| (name, readers, kind))
    })
}

/// A key that ends in `+` adds to the option of that name.
pub(super) fn name(key: &str) -> &str {
    key.strip_suffix('+').unwrap_or(key)
}

pub(super) fn find(key: &str) -> Option<(Readers, Kind)> {
    all().find_map(|(known, readers, kind)| (known == name(key)).then_some((readers, kind)))
}

/// The option that `key` is most likely a slip for.
pub(super) fn nearest(key: &str) -> Option<&'static str> {
    let key = name(key).to_lowercase().replace('_', "-");
    let distances = all().map(|(known, ..)| (strsim::osa_distance(&key, known), known));
    let near = distances.filter(|(distance, known)| *distance <= known.len() / 4);
    near.min().map(|(_, known)| known)
}

/// The next release that has the option, if `version` is too old for it.
pub(super) fn comes_with(key: &str, version: &Version) -> Option<Version> {
    releases::k3s::comes_with(name(key), version)
}

/// Whether a worker is given this key. An agent does not start with one that it lacks.
pub(super) fn is_for_agents(key: &str, version: &Version) -> bool {
    match find(key) {
        Some((readers, _)) => readers != Readers::Servers && comes_with(key, version).is_none(),
        None if releases::k3s::is_listed(version) => false,
        // An option of another release goes with those that begin like it, such as `etcd-`.
        None => {
            let word = key.split('-').next();
            let alike = Vec::from_iter(all().filter(|it| it.0.split('-').next() == word));
            alike.is_empty() || alike.iter().any(|it| it.1 != Readers::Servers)
        }
    }
}

impl Kind {
    /// k3s turns a value, or each item of a list, into the text of a flag, and parses that as Go does.
    pub(super) fn takes(self, value: &Value) -> bool {
        const SWITCHES: &[&str] = &[
            "true", "false", "True", "False", "TRUE", "FALSE", "t", "f", "T", "F", "1", "0",
        ];
        let text = match value {
            Value::Array(items) => return items.iter().all(|item| self.takes(item)),
            Value::Object(_) => return false,
            Value::Null => String::new(),
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        match self {
            Self::Switch => SWITCHES.contains(&text.as_str()),
            Self::Number => text.parse::<i64>().is_ok(),
            Self::Duration => is_duration(&text),
            Self::Text => true,
            Self::Choice(choices) => choices.contains(&text.as_str()),
        }
    }

    pub(super) fn fix(self) -> String {
        match self {
            Self::Switch => "write `true` or `false`".into(),
            Self::Number => "write a whole number".into(),
            Self::Duration => "write a number with its unit, like `90s` or `5m`".into(),
            Self::Text => "write text or a list of texts, like `[name=value]`".into(),
            Self::Choice(choices) => format!("use one of `{}`", choices.join("`, `")),
        }
    }
}

fn is_duration(text: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit() || it == '.';
    let mut units = text.split(is_digit).filter(|unit| !unit.is_empty());
    let is_unit = |unit| matches!(unit, "h" | "m" | "s" | "ms" | "us" | "µs" | "ns");
    text == "0" || (text.starts_with(is_digit) && !text.ends_with(is_digit) && units.all(is_unit))
}

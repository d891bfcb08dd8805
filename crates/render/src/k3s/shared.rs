//! The servers' options that concern more than one node.

/// An agent fetches these from a server, and only as it starts.
pub const INHERITED: [&str; 13] = [
    "cluster-cidr",
    "cluster-dns",
    "cluster-domain",
    "disable-cloud-controller",
    "disable-kube-proxy",
    "disable-network-policy",
    "egress-selector-mode",
    "embedded-registry",
    "flannel-backend",
    "flannel-external-ip",
    "flannel-ipv6-masq",
    "service-cidr",
    "supervisor-metrics",
];

/// A server refuses to join when one of these differs from that of the one that it asks.
pub fn equal_on_servers() -> impl Iterator<Item = &'static str> {
    let of_servers_alone = [
        "disable",
        "disable-helm-controller",
        "secrets-encryption",
        "secrets-encryption-provider",
    ];
    of_servers_alone.into_iter().chain(INHERITED)
}

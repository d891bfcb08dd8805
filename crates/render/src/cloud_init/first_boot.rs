//! Digests of the settings that a machine takes only at its first boot.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_model::{Cidr, Cluster};
use serde::Serialize;

use super::flat_network::Links;
use super::nat::is_behind_nat;
use crate::{Result, digest};

/// Marks this form: the first release's digests are all hexadecimal.
const FORM: char = 'k';
/// The providers keep 32 characters of a digest.
const DIGITS: usize = 5;
const FIELDS: [&str; 6] = [
    "os.commands",
    "publicIp",
    "network.gateway",
    "networks",
    "network.mtu",
    "network.cidr",
];

/// A few digits for each of [`FIELDS`], so that a machine's mark tells which one has changed.
pub(crate) fn digest(cluster: &Cluster, machine: &str) -> Result<String> {
    let node = cluster.node(machine);
    let links = Links::of(cluster, node);
    let mtus = links.iter().flat_map(|links| &links.mtus);
    // An address is set with the length of its network.
    let lengths = |ranges: &[Cidr]| Vec::from_iter(ranges.iter().map(|it| it.prefix_len()));
    let extra = cluster.network().extra.iter();
    let joined = extra.filter(|it| mtus.clone().any(|(network, _)| **network == it.name));
    let joined = BTreeMap::from_iter(joined.map(|it| (&it.name, lengths(&it.cidr))));
    let parts = [
        digest::of(&cluster.os().commands)?,
        digest::of(&node.is_some_and(is_behind_nat))?,
        digest::of(&links.as_ref().map(|links| links.gateways))?,
        digest::of(&joined)?,
        digest::of(&Vec::from_iter(mtus.filter(|(_, mtu)| mtu.is_some())))?,
        digest::of(&links.as_ref().map(|_| lengths(&cluster.network().cidr)))?,
    ];
    let digits = parts.iter().flat_map(|part| part.chars().take(DIGITS));
    Ok(std::iter::once(FORM).chain(digits).collect())
}

/// The keys of the cluster file in which two results of [`boot_digest`](crate::boot_digest) differ.
/// It is empty if one of them is of another form.
pub fn boot_differences(one: &str, other: &str) -> Vec<&'static str> {
    let (Some(one), Some(other)) = (one.strip_prefix(FORM), other.strip_prefix(FORM)) else {
        return Vec::new();
    };
    let pairs = (one.as_bytes().chunks(DIGITS)).zip(other.as_bytes().chunks(DIGITS));
    let differing = pairs.zip(FIELDS).filter(|((one, other), _)| one != other);
    differing.map(|(_, field)| field).collect()
}

/// The machines of the first release are marked with a digest of this.
#[derive(Serialize)]
struct FormerSettings<'a> {
    user: &'a str,
    ssh_port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    locale: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    packages: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    commands: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    nameservers: &'a [IpAddr],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    behind_nat: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    links: Option<Links<'a>>,
}

/// What the first release marked a cloud-init machine with, if it built it from this cluster file.
pub fn former_boot_digest(cluster: &Cluster, machine: &str) -> Result<String> {
    let (os, node) = (cluster.os(), cluster.node(machine));
    digest::of(&FormerSettings {
        user: os.user(),
        ssh_port: os.ssh_port(),
        timezone: os.timezone.as_deref(),
        locale: os.locale.as_deref(),
        packages: &os.packages,
        commands: &os.commands,
        nameservers: &cluster.network().nameservers,
        behind_nat: node.is_some_and(is_behind_nat),
        links: Links::of(cluster, node),
    })
}

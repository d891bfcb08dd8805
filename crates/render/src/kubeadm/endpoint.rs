//! Where nodes find the API.
//!
//! kubeadm knows one endpoint. Several control planes with nothing in front of them share a name,
//! which each node's `/etc/hosts` gives all of their addresses: clients try one after the other.

use std::net::IpAddr;

use keelwright_model::ApiFront;

use crate::endpoints::api_authority;
use crate::{Endpoints, Inputs, Result};

const NAME: &str = "api.keelwright.internal";

fn stated(inputs: Inputs<'_>) -> Option<&String> {
    super::section(inputs.cluster)
        .ok()?
        .control_plane_endpoint
        .as_ref()
}

fn has_a_name(inputs: Inputs<'_>) -> bool {
    let cluster = inputs.cluster;
    cluster.api_front() == ApiFront::ControlPlanes
        && cluster.control_planes().count() > 1
        && stated(inputs).is_none()
}

/// `HOST:PORT`.
pub fn endpoint(inputs: Inputs<'_>) -> Result<String> {
    inputs.checked()?;
    if let Some(stated) = stated(inputs) {
        return Ok(stated.clone());
    }
    if has_a_name(inputs) {
        return Ok(api_authority(NAME));
    }
    Ok(api_authority(
        Endpoints::of(inputs.cluster, inputs.lock)?.nodes,
    ))
}

/// The addresses of the endpoint's name, if it has one.
pub fn endpoint_addresses(inputs: Inputs<'_>) -> Vec<IpAddr> {
    let nodes = inputs
        .cluster
        .control_planes()
        .filter(|_| has_a_name(inputs));
    let addresses = nodes.filter_map(|node| inputs.kubelet_address(&node.name).ok());
    let mut addresses = Vec::from_iter(addresses);
    addresses.sort();
    addresses
}

/// The text of a hosts file in which the endpoint's name has just these addresses, if it has others now.
pub fn hosts_with(hosts: &str, addresses: &[IpAddr]) -> Option<String> {
    let is_ours = |line: &&str| line.split_whitespace().nth(1) == Some(NAME);
    let (ours, others): (Vec<_>, Vec<_>) = hosts.lines().partition(is_ours);
    let wanted = Vec::from_iter(addresses.iter().map(|address| format!("{address} {NAME}")));
    let lines = others.into_iter().chain(wanted.iter().map(String::as_str));
    (ours != wanted).then(|| lines.flat_map(|line| [line, "\n"]).collect())
}

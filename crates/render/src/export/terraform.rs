//! The address plan as one Terraform variable, keyed by name so that it suits `for_each`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::Role;
use keelwright_netplan::Report;
use serde::Serialize;

use crate::{Error, File, Result};

#[derive(Serialize)]
struct Variables<'a> {
    addresses: Addresses<'a>,
}

#[derive(Serialize)]
struct Addresses<'a> {
    networks: BTreeMap<&'a str, &'a [IpNet]>,
    regions: BTreeMap<&'a str, &'a [IpNet]>,
    subnets: BTreeMap<&'a str, &'a [IpNet]>,
    nodes: BTreeMap<&'a str, Node<'a>>,
    load_balancers: BTreeMap<&'a str, &'a [IpAddr]>,
    vip: Option<IpAddr>,
    bastion: &'a [IpAddr],
    pods: &'a [IpNet],
    services: &'a [IpNet],
}

#[derive(Serialize)]
struct Node<'a> {
    pool: &'a str,
    role: Role,
    addresses: &'a [IpAddr],
}

pub(super) fn variables(report: &Report) -> Result<File> {
    let nodes = report.nodes.iter().map(|node| {
        (
            &*node.name,
            Node {
                pool: &node.pool,
                role: node.role,
                addresses: &node.addresses,
            },
        )
    });
    let addresses = Addresses {
        networks: report
            .networks
            .iter()
            .map(|network| (&*network.name, &*network.cidrs))
            .collect(),
        regions: report
            .regions
            .iter()
            .map(|region| (&*region.name, &*region.cidrs))
            .collect(),
        subnets: report
            .subnets
            .iter()
            .map(|subnet| (&*subnet.name, &*subnet.cidrs))
            .collect(),
        nodes: nodes.collect(),
        load_balancers: report
            .load_balancers
            .iter()
            .map(|host| (&*host.name, &*host.addresses))
            .collect(),
        vip: report.vip,
        bastion: report
            .bastion
            .as_ref()
            .map_or(&[], |bastion| &bastion.addresses),
        pods: &report.pods,
        services: &report.services,
    };
    let text = serde_json::to_string_pretty(&Variables { addresses }).map_err(Error::encoding)?;
    Ok(File::public("addresses.auto.tfvars.json", text + "\n"))
}

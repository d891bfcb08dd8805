//! Static addresses for guests, in version 2 of cloud-init's network format.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{self as model, Cluster, Node};
use keelwright_netplan::{Interface, PRIMARY_NETWORK};
use serde::Serialize;

use crate::files::node_path;
use crate::{Error, File, Inputs, Result, yaml};

#[derive(Serialize)]
struct NetworkConfig {
    version: u8,
    ethernets: BTreeMap<String, Ethernet>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Ethernet {
    r#match: Match,
    set_name: String,
    addresses: Vec<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    routes: Vec<Route>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nameservers: Option<Nameservers>,
}

#[derive(Serialize)]
struct Match {
    macaddress: String,
}

#[derive(Serialize)]
struct Route {
    to: &'static str,
    via: IpAddr,
}

#[derive(Serialize)]
struct Nameservers {
    addresses: Vec<IpAddr>,
}

/// A machine's `network-config`, where its provider hands out no addresses.
pub fn network_config(inputs: Inputs<'_>, machine: &str) -> Result<Option<File>> {
    inputs.checked()?;
    if inputs.cluster.platform_of(machine).links != model::Links::Static {
        return Ok(None);
    }
    let plan = &inputs.lock.addresses;
    let interfaces = if inputs.is_dedicated_bastion(machine) {
        plan.bastion_interface().into_iter().collect()
    } else {
        plan.interfaces(machine)
    };
    if interfaces.is_empty() {
        return Err(Error::Unplanned(machine.to_owned()));
    }
    let ethernets = interfaces
        .into_iter()
        .enumerate()
        .map(|(position, interface)| {
            let name = format!("eth{position}");
            (name.clone(), ethernet(inputs, machine, name, interface))
        });
    let text = yaml::document(&NetworkConfig {
        version: 2,
        ethernets: ethernets.collect(),
    })?;
    Ok(Some(File::public(
        node_path(machine, "network-config"),
        text,
    )))
}

fn ethernet(inputs: Inputs<'_>, machine: &str, name: String, interface: Interface) -> Ethernet {
    let is_primary = interface.network == PRIMARY_NETWORK;
    let gateways = if is_primary {
        interface.gateways
    } else {
        Vec::new()
    };
    let resolvers = match &inputs.cluster.network().nameservers.0 {
        stated if is_primary && !stated.is_empty() => stated.clone(),
        _ => gateways.clone(),
    };
    let default_route = |via: IpAddr| Route {
        to: if via.is_ipv4() { "0.0.0.0/0" } else { "::/0" },
        via,
    };
    Ethernet {
        r#match: Match {
            macaddress: inputs.lock.mac(machine, &interface.network),
        },
        set_name: name,
        addresses: interface.addresses,
        mtu: mtu(inputs.cluster, &interface.network),
        routes: gateways.into_iter().map(default_route).collect(),
        nameservers: (!resolvers.is_empty()).then_some(Nameservers {
            addresses: resolvers,
        }),
    }
}

fn mtu(cluster: &Cluster, network: &str) -> Option<u16> {
    let extra = cluster
        .network()
        .extra
        .iter()
        .find(|extra| extra.name == network);
    extra.map_or(cluster.network().mtu, |extra| extra.mtu)
}

/// The user's settings behind a `network-config`, which a guest reads only once.
#[derive(Serialize)]
pub(super) struct Links<'a> {
    pub(super) gateways: &'a [IpAddr],
    pub(super) mtus: BTreeMap<&'a str, Option<u16>>,
}

impl<'a> Links<'a> {
    pub(super) fn of(cluster: &'a Cluster, node: Option<&'a Node>) -> Option<Self> {
        let extra = node
            .into_iter()
            .flat_map(|node| &node.networks)
            .map(String::as_str);
        let networks = std::iter::once(PRIMARY_NETWORK).chain(extra);
        (cluster.platform().links == model::Links::Static).then(|| Self {
            gateways: &cluster.network().gateway,
            mtus: networks
                .map(|network| (network, mtu(cluster, network)))
                .collect(),
        })
    }
}

//! An address plan as people and other programs are shown it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::{HashMap, HashMapExt};
use ipnet::IpNet;
use keelwright_model::{Cluster, Node, Pool, Role};
use serde::Serialize;

use super::{AddressPlan, PRIMARY_NETWORK, names};
use crate::{Entry, Span, Usage};

/// What `keelwright addresses` shows. Serialized, it is that command's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The primary network, then the extra ones.
    pub networks: Vec<RangeReport>,
    /// The virtual network of each Azure region.
    pub regions: Vec<RangeReport>,
    /// The pools' subnets and the bastion's. A flat network is one subnet.
    pub subnets: Vec<SubnetReport>,
    /// The nodes, in the file's order.
    pub nodes: Vec<NodeReport>,
    /// The load balancers that have a private address, each named after its pool.
    pub load_balancers: Vec<HostReport>,
    /// The API's virtual address.
    pub vip: Option<IpAddr>,
    /// A bastion that is a machine of its own.
    pub bastion: Option<BastionReport>,
    /// The pod ranges.
    pub pods: Vec<IpNet>,
    /// The service ranges.
    pub services: Vec<IpNet>,
    /// What has left the file and has not been released.
    pub retired: Vec<RetiredReport>,
}

/// A network or region in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RangeReport {
    /// Its name.
    pub name: String,
    /// Its ranges.
    pub cidrs: Vec<IpNet>,
}

/// A subnet in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubnetReport {
    /// Its pool's or network's name. A pool's subnet in a further region is `POOL@REGION`.
    pub name: String,
    /// Its ranges.
    pub cidrs: Vec<IpNet>,
    /// How full it is.
    #[serde(flatten)]
    pub usage: Usage,
}

/// A node in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeReport {
    /// Its name.
    pub name: String,
    /// Its pool's name.
    pub pool: String,
    /// What it does.
    pub role: Role,
    /// Its addresses, the primary network's first.
    pub addresses: Vec<IpAddr>,
}

/// A load balancer in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostReport {
    /// Its pool's name.
    pub name: String,
    /// Its private addresses.
    pub addresses: Vec<IpAddr>,
}

/// The bastion in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BastionReport {
    /// Its private addresses.
    pub addresses: Vec<IpAddr>,
}

/// A retired entry in a [`Report`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RetiredReport {
    /// Its name in the lock, such as `node/shop-worker-03`.
    pub name: String,
    /// The addresses or ranges that it holds.
    pub addresses: Vec<Span>,
}

impl AddressPlan {
    /// The plan as it is shown, for the cluster that it was made for.
    pub fn report(&self, cluster: &Cluster) -> Report {
        let extra = cluster
            .network()
            .extra
            .iter()
            .map(|extra| extra.name.as_str());
        let networks: Vec<&str> = std::iter::once(PRIMARY_NETWORK).chain(extra).collect();
        let range = |name: &str, cidrs: &[IpNet]| {
            (!cidrs.is_empty()).then(|| RangeReport {
                name: name.to_owned(),
                cidrs: cidrs.to_vec(),
            })
        };
        let bastion = self.live_host(names::BASTION).to_vec();
        Report {
            networks: networks
                .iter()
                .filter_map(|name| range(name, self.network(name)))
                .collect(),
            regions: cluster
                .locations()
                .into_iter()
                .filter_map(|name| range(name, self.region(name)))
                .collect(),
            subnets: networks
                .iter()
                .flat_map(|name| self.subnet_reports(name))
                .collect(),
            nodes: self.node_reports(cluster),
            load_balancers: self.load_balancer_reports(cluster),
            vip: self.vip(),
            bastion: (!bastion.is_empty()).then_some(BastionReport { addresses: bastion }),
            pods: self.pods().to_vec(),
            services: self.services().to_vec(),
            retired: self
                .0
                .retired()
                .into_iter()
                .filter_map(|entry| self.retired_report(entry))
                .collect(),
        }
    }

    /// In the order of their addresses.
    fn subnet_reports(&self, name: &str) -> Vec<SubnetReport> {
        let Some(network) = self.0.networks.get(name) else {
            return Vec::new();
        };
        let mut subnets: Vec<SubnetReport> = (network.usage().into_iter())
            .filter_map(|(block, usage)| {
                let (name, cidrs) = match block {
                    None => (name, &network.cidrs),
                    Some(names::CLOUD_CONTROLLER) => return None,
                    Some(block) => {
                        let held = network.blocks.get(block).filter(|held| !held.retired)?;
                        (names::POOL.name_in(block).unwrap_or(block), &held.cidrs)
                    }
                };
                Some(SubnetReport {
                    name: name.to_owned(),
                    cidrs: cidrs.clone(),
                    usage,
                })
            })
            .collect();
        subnets.sort_by(|a, b| a.cidrs.cmp(&b.cidrs));
        subnets
    }

    fn node_reports(&self, cluster: &Cluster) -> Vec<NodeReport> {
        let mut held = HashMap::with_capacity(cluster.nodes().len());
        for (name, network) in &self.0.networks {
            held.extend(network.hosts.iter().filter_map(|(entry, host)| {
                Some((
                    (name.as_str(), names::NODE.name_in(entry)?),
                    &host.addresses,
                ))
            }));
        }
        let report = |node: &Node| {
            let mut addresses = Vec::new();
            let extra = node.networks.iter().map(String::as_str);
            for network in std::iter::once(PRIMARY_NETWORK).chain(extra) {
                if let Some(own) = held.get(&(network, node.name.as_str())) {
                    addresses.extend_from_slice(own);
                }
            }
            NodeReport {
                name: node.name.clone(),
                pool: node.pool.clone(),
                role: node.role,
                addresses,
            }
        };
        cluster.nodes().iter().map(report).collect()
    }

    fn load_balancer_reports(&self, cluster: &Cluster) -> Vec<HostReport> {
        let report = |name: &str, entry: &str| {
            let addresses = self.live_host(entry).to_vec();
            (!addresses.is_empty()).then(|| HostReport {
                name: name.to_owned(),
                addresses,
            })
        };
        let pools = cluster
            .pools()
            .iter()
            .filter(|pool| pool.load_balancer.is_some());
        let of_pools =
            pools.filter_map(|Pool { name, .. }| report(name, &names::LOAD_BALANCER.entry(name)));
        let of_regions = cluster.locations().into_iter().filter_map(|region| {
            let entry = names::API.entry(region);
            report(names::POOL.name_in(self.subnet_holding(&entry)?)?, &entry)
        });
        of_pools.chain(of_regions).collect()
    }

    fn retired_report(&self, entry: Entry) -> Option<RetiredReport> {
        let ranges = |cidrs: &[IpNet]| cidrs.iter().copied().map(Span::from).collect();
        let (addresses, name) = match entry {
            Entry::Network(name) => (ranges(self.network(&name)), name),
            Entry::Block { network, name } => (ranges(self.0.cidrs(&network, &name)), name),
            Entry::Host { network, name } => (
                self.0
                    .addresses(&network, &name)
                    .iter()
                    .copied()
                    .map(Span::from)
                    .collect(),
                name,
            ),
            Entry::Gateway(_) | Entry::Reserved => return None,
        };
        Some(RetiredReport { name, addresses })
    }
}

impl Report {
    /// The flat map of strings that Terraform's `external` data source wants.
    ///
    /// A key such as `nodes.NAME`, `subnets.NAME` or `pods` has the first address or range; any
    /// further ones are under that key with `.1`, `.2` and so on.
    pub fn flat(&self) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for (kind, ranges) in [("networks", &self.networks), ("regions", &self.regions)] {
            for range in ranges {
                map.extend(numbered(format!("{kind}.{}", range.name), &range.cidrs));
            }
        }
        for subnet in &self.subnets {
            map.extend(numbered(format!("subnets.{}", subnet.name), &subnet.cidrs));
        }
        for node in &self.nodes {
            map.extend(numbered(format!("nodes.{}", node.name), &node.addresses));
        }
        for balancer in &self.load_balancers {
            map.extend(numbered(
                format!("loadBalancers.{}", balancer.name),
                &balancer.addresses,
            ));
        }
        if let Some(bastion) = &self.bastion {
            map.extend(numbered("bastion".into(), &bastion.addresses));
        }
        map.extend(numbered("vip".into(), self.vip.as_slice()));
        map.extend(numbered("pods".into(), &self.pods));
        map.extend(numbered("services".into(), &self.services));
        map
    }
}

fn numbered<T: ToString>(key: String, values: &[T]) -> impl Iterator<Item = (String, String)> {
    values.iter().enumerate().map(move |(position, value)| {
        let key = if position == 0 {
            key.clone()
        } else {
            format!("{key}.{position}")
        };
        (key, value.to_string())
    })
}

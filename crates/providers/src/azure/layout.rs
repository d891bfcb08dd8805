//! Where each of a cluster's resources lies in Azure, whether or not it exists.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{Autoscale, AzureNames, Cluster, Machine, Node, Pool, Size, Stage};
use keelwright_netplan::{Lock, NodeGroups};

use super::arm::Id;
use super::spec::{
    Interface, Link, LoadBalancer, Network, PrivateZone, PublicRecord, ScaleSet, SecurityGroup,
    Spec, Subnet,
};
use crate::common::stage_of;
use crate::digest::digest;
use crate::{Blueprint, Error, Result};

/// What the OpenShift installer gives its bootstrap machine.
const BOOTSTRAP_DISK: Size = Size::from_gib(100);
pub(super) const STANDARD_DISK: &str = "StandardSSD_LRS";
/// Stands for a pool in the name of the subnet of a bastion that has a region to itself.
const BASTION_SUBNET: &str = "bastion";

pub(super) struct Layout<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) lock: &'a Lock,
    pub(super) names: AzureNames<'a>,
    pub(super) group: Id,
    has_bootstrap: bool,
}

/// A node, the bastion, the bootstrap machine, or any machine of an autoscaled pool.
#[derive(Clone)]
pub(super) struct Host<'a> {
    pub(super) name: String,
    pub(super) node: Option<&'a Node>,
    /// The stage that makes it, which also tells what it is for.
    pub(super) stage: Stage,
    pub(super) machine: Machine,
    /// The pool in whose subnet it lies.
    pub(super) pool: &'a str,
    pub(super) region: &'a str,
    pub(super) zone: Option<String>,
    pub(super) addresses: &'a [IpAddr],
    pub(super) public: bool,
}

/// An autoscaled pool.
pub(super) struct Template<'a> {
    pub(super) host: Host<'a>,
    pub(super) node: &'a Node,
    pub(super) bounds: &'a Autoscale,
    pub(super) link: Link<ScaleSet>,
}

impl Host<'_> {
    pub(super) fn is_spot(&self) -> bool {
        self.machine.spot == Some(true)
    }

    pub(super) fn serves_api(&self) -> bool {
        matches!(self.stage, Stage::Bootstrap | Stage::ControlPlane)
    }

    /// etcd needs a disk that answers quickly.
    pub(super) fn disk_type(&self) -> &str {
        self.machine
            .disk_type
            .as_deref()
            .unwrap_or(if self.serves_api() {
                "Premium_LRS"
            } else {
                STANDARD_DISK
            })
    }
}

pub(super) fn group_id(names: AzureNames<'_>, group: &str) -> Id {
    Id::subscription(&names.settings().subscription).child("resourceGroups", group)
}

pub(super) fn names_of(cluster: &Cluster) -> Result<AzureNames<'_>> {
    cluster
        .azure_names()
        .ok_or_else(|| Error::permanent("the cluster is not on Azure"))
}

impl<'a> Layout<'a> {
    pub(super) fn of(blueprint: &'a Blueprint) -> Result<Self> {
        let (cluster, names) = (&blueprint.cluster, names_of(&blueprint.cluster)?);
        let group = group_id(names, &names.group());
        Ok(Self {
            cluster,
            lock: &blueprint.lock,
            names,
            group,
            has_bootstrap: blueprint.needs.bootstrap,
        })
    }

    pub(super) fn home(&self) -> &'a str {
        &self.names.settings().location
    }

    pub(super) fn owns_group(&self) -> bool {
        self.names.settings().existing_resource_group.is_none()
    }

    /// The regions that have a pool or the bastion, the home region first.
    pub(super) fn regions(&self) -> Vec<&'a str> {
        let bastion = self
            .cluster
            .dedicated_bastion()
            .map(|_| self.cluster.bastion_location());
        self.cluster
            .locations()
            .into_iter()
            .filter(|region| bastion == Some(region) || !self.pools_in(region).is_empty())
            .collect()
    }

    pub(super) fn pools_in(&self, region: &str) -> Vec<&'a Pool> {
        let has_node = |pool| {
            self.cluster
                .nodes_of(pool)
                .iter()
                .any(|node| self.lock.location_of(node) == region)
        };
        self.cluster
            .pools()
            .iter()
            .filter(|pool| pool.locations.iter().any(|own| own == region) || has_node(pool))
            .collect()
    }

    pub(super) fn has_control_planes(&self, region: &str) -> bool {
        self.cluster
            .control_planes()
            .any(|node| self.lock.location_of(node) == region)
    }

    /// For each address family in use, whether it is IPv6.
    pub(super) fn families(&self) -> Vec<bool> {
        self.lock
            .addresses
            .cidrs()
            .iter()
            .map(|cidr| cidr.addr().is_ipv6())
            .collect()
    }

    /// A resource in the cluster's group.
    pub(super) fn link<S: Spec>(&self, name: &str) -> Link<S> {
        Link::new(self.group.resource(S::API, name))
    }

    pub(super) fn network(&self, region: &str) -> Link<Network> {
        Link::new(
            group_id(self.names, &self.names.network_group(region))
                .resource(Network::API, &self.names.network(region)),
        )
    }

    pub(super) fn subnet(&self, region: &str, pool: &str) -> Link<Subnet> {
        Link::new(
            self.network(region)
                .id
                .child("subnets", &self.names.subnet(pool)),
        )
    }

    pub(super) fn subnet_ranges(&self, region: &str, pool: &str) -> &'a [IpNet] {
        match self.lock.addresses.subnet_in(pool, region) {
            [] if pool == BASTION_SUBNET => self.lock.addresses.bastion_subnet(),
            ranges => ranges,
        }
    }

    /// The subnet of a pool that is in the file, autoscaled or not.
    pub(super) fn subnet_of(&self, region: &str, pool: &Pool) -> Link<Subnet> {
        Link::new(
            self.network(region)
                .id
                .child("subnets", &self.names.subnet_of(pool)),
        )
    }

    pub(super) fn ranges_of(&self, region: &str, pool: &Pool) -> &'a [IpNet] {
        match pool.autoscale {
            Some(_) => self.lock.addresses.autoscaled_subnet(&pool.name),
            None => self.subnet_ranges(region, &pool.name),
        }
    }

    /// A borrowed subnet is never changed, so there the group goes on the interfaces.
    pub(super) fn interface_security_group(&self, region: &str) -> Option<Link<SecurityGroup>> {
        self.names
            .borrowed_network(region)
            .map(|_| self.security_group(region))
    }

    pub(super) fn interface(&self, machine: &str) -> Link<Interface> {
        self.link(&format!("{machine}-nic"))
    }

    pub(super) fn security_group(&self, region: &str) -> Link<SecurityGroup> {
        self.link(&self.names.security_group(region))
    }

    pub(super) fn balancer(&self, region: &str, public: bool) -> Link<LoadBalancer> {
        self.link(&if public {
            self.names.load_balancer(region)
        } else {
            self.names.internal_load_balancer(region)
        })
    }

    /// The private zone that the file names, or else the one that OpenShift cannot do without.
    pub(super) fn private_zone(&self) -> Option<Link<PrivateZone>> {
        let Some(zone) = &self.cluster.dns().private_zone else {
            return self
                .cluster
                .installation()
                .map(|installation| self.link(&installation.domain));
        };
        let group = zone
            .resource_group
            .as_ref()
            .map_or_else(|| self.group.clone(), |group| group_id(self.names, group));
        Some(Link::new(group.resource(PrivateZone::API, &zone.name)))
    }

    pub(super) fn borrows_private_zone(&self) -> bool {
        self.cluster
            .dns()
            .private_zone
            .as_ref()
            .is_some_and(|zone| zone.resource_group.is_some())
    }

    pub(super) fn public_zone(&self) -> Option<Id> {
        let zone = self.cluster.dns().public_zone.as_ref()?;
        Some(group_id(self.names, &zone.resource_group).resource(PublicRecord::ZONES, &zone.name))
    }

    /// For names that must be unique beyond the subscription. They leave the cluster's name out,
    /// since Azure refuses those that hold certain words.
    pub(super) fn unique(&self, region: &str) -> String {
        digest(&format!("{}/{region}", self.lock.id), 16)
    }

    pub(super) fn hosts(&self) -> Vec<Host<'a>> {
        let nodes = self.cluster.nodes().iter().map(|node| self.node(node));
        nodes
            .chain(self.bastion())
            .chain(self.bootstrap())
            .collect()
    }

    pub(super) fn templates(&self) -> Vec<Template<'a>> {
        let groups = NodeGroups::of(self.cluster, self.lock);
        let templates = self.cluster.pools().iter().filter_map(|pool| {
            let (bounds, node) = (pool.autoscale.as_ref()?, pool.template.as_ref()?);
            let (host, link) = (self.node(node), self.link(&groups.name(&pool.name)));
            Some(Template {
                host,
                node,
                bounds,
                link,
            })
        });
        templates.collect()
    }

    fn node(&self, node: &'a Node) -> Host<'a> {
        Host {
            name: node.name.clone(),
            node: Some(node),
            stage: stage_of(node),
            machine: node.machine.clone(),
            pool: &node.pool,
            region: self.lock.location_of(node),
            zone: self.lock.zone(&node.name).map(str::to_owned),
            addresses: self.lock.addresses.node(&node.name),
            public: node.public_ip,
        }
    }

    fn bastion(&self) -> Option<Host<'a>> {
        let (machine, addresses) = (
            self.cluster.dedicated_bastion()?,
            self.lock.addresses.bastion(),
        );
        Some(Host {
            name: self.cluster.bastion_name(),
            node: None,
            stage: Stage::Network,
            zone: machine.zones.first().cloned(),
            machine,
            pool: self.lock.addresses.bastion_pool().unwrap_or(BASTION_SUBNET),
            region: self.cluster.bastion_location(),
            addresses,
            public: true,
        })
    }

    /// It is a control plane in all but its name, its address and its small disk.
    fn bootstrap(&self) -> Option<Host<'a>> {
        let mut host = self.node(
            self.cluster
                .control_planes()
                .next()
                .filter(|_| self.has_bootstrap)?,
        );
        host.machine.disk = Some(BOOTSTRAP_DISK);
        Some(Host {
            name: self.names.bootstrap(),
            node: None,
            stage: Stage::Bootstrap,
            addresses: self.lock.addresses.bootstrap(),
            public: self.cluster.has_public_api_load_balancer(),
            ..host
        })
    }
}

//! The groups, networks, zones, images and encryption sets that a cluster file borrows.

use std::collections::BTreeMap;

use ipnet::IpNet;
use keelwright_model::{Azure, AzureNetwork, Cluster, Outbound};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::id::Id;
use super::store::parts;
use super::{Call, Tenant};
use crate::fixtures::installed_image;
use crate::json::Document;
use crate::machines::Image;

/// The firewall through which a borrowed network is routed, unless the file names one.
const APPLIANCE: &str = "192.168.255.4";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct BorrowedResources {
    /// Ids and documents, each after those that it refers to.
    resources: Vec<(String, Value)>,
    images: BTreeMap<String, Image>,
}

impl BorrowedResources {
    pub(crate) fn of(cluster: &Cluster, azure: &Azure) -> Self {
        let images = cluster
            .nodes()
            .iter()
            .chain(cluster.templates())
            .filter_map(|node| node.machine.image.as_ref());
        let mut borrowed = Self {
            images: images
                .map(|name| {
                    (
                        name.to_lowercase(),
                        installed_image(cluster, cluster.platform()),
                    )
                })
                .collect(),
            ..Self::default()
        };
        if let Some(group) = &azure.existing_resource_group {
            borrowed.add_group(azure, group);
        }
        if let Some(zone) = &cluster.dns().public_zone {
            borrowed.add(
                azure,
                &zone.resource_group,
                &format!("dnsZones/{}", zone.name),
                json!({"location": "global"}),
            );
        }
        if let Some(zone) = &cluster.dns().private_zone
            && let Some(group) = &zone.resource_group
        {
            borrowed.add(
                azure,
                group,
                &format!("privateDnsZones/{}", zone.name),
                json!({"location": "global"}),
            );
        }
        for network in &azure.existing_networks {
            borrowed.add_network(cluster, azure, network);
        }
        let bastion = cluster.dedicated_bastion();
        let nodes = cluster
            .nodes()
            .iter()
            .chain(cluster.templates())
            .map(|node| (&node.machine, node.location.as_str()));
        for (machine, location) in
            nodes.chain(bastion.iter().map(|it| (it, cluster.bastion_location())))
        {
            if let Some(id) = &machine.disk_encryption_set {
                borrowed.add_group(azure, id.split('/').nth(4).unwrap_or_default());
                let properties =
                    json!({"encryptionType": "EncryptionAtRestWithPlatformAndCustomerKeys"});
                borrowed.resources.push((
                    id.clone(),
                    json!({"location": location, "properties": properties}),
                ));
            }
        }
        borrowed
    }

    fn add_group(&mut self, azure: &Azure, name: &str) -> String {
        let id = format!(
            "/subscriptions/{}/resourceGroups/{name}",
            azure.subscription
        );
        self.resources
            .push((id.clone(), json!({"location": azure.location})));
        id
    }

    /// Adds a network resource with its group, and gives a reference to it.
    fn add(&mut self, azure: &Azure, group: &str, path: &str, document: Value) -> Value {
        let id = format!(
            "{}/providers/Microsoft.Network/{path}",
            self.add_group(azure, group)
        );
        self.resources.push((id.clone(), document));
        json!({"id": id})
    }

    fn add_network(&mut self, cluster: &Cluster, azure: &Azure, network: &AzureNetwork) {
        let (group, name) = (&network.resource_group, &network.name);
        let location = network.location.as_ref().unwrap_or(&azure.location);
        let mut common = json!({"defaultOutboundAccess": false});
        if azure.outbound == Outbound::UserDefinedRouting {
            let next_hop = azure
                .next_hop
                .map_or(APPLIANCE.to_owned(), |address| address.to_string());
            let route = json!({"addressPrefix": "0.0.0.0/0", "nextHopType": "VirtualAppliance", "nextHopIpAddress": next_hop});
            let table = json!({"location": location, "properties": {"routes": [{"name": "default", "properties": route}]}});
            common.set(
                "routeTable",
                self.add(azure, group, &format!("routeTables/{name}"), table),
            );
        } else if azure.outbound == Outbound::NatGateway {
            let gateway = json!({"location": location, "sku": {"name": "Standard"}});
            common.set(
                "natGateway",
                self.add(azure, group, &format!("natGateways/{name}"), gateway),
            );
        }
        let pools = cluster
            .pools()
            .iter()
            .filter(|pool| pool.locations.contains(location));
        // Pools may each have a part of one subnet.
        let mut subnets = BTreeMap::<_, BTreeMap<bool, IpNet>>::new();
        for pool in pools {
            let Some(name) = &pool.existing_subnet else {
                continue;
            };
            for part in pool.subnet.iter().map(|it| it.net()) {
                let whole = subnets
                    .entry(name)
                    .or_default()
                    .entry(part.addr().is_ipv6())
                    .or_insert(part);
                while let Some(wider) = whole.supernet().filter(|_| !whole.contains(&part)) {
                    *whole = wider;
                }
            }
        }
        let mut document = json!({"location": location});
        for (subnet, ranges) in subnets {
            let mut properties = common.clone();
            for range in ranges.values() {
                properties.push("addressPrefixes", range.to_string().into());
                document.push(
                    "properties/addressSpace/addressPrefixes",
                    range.to_string().into(),
                );
            }
            document.push(
                "properties/subnets",
                json!({"name": subnet, "properties": properties}),
            );
        }
        self.add(azure, group, &format!("virtualNetworks/{name}"), document);
    }
}

/// A known network with the subnets and ranges that `wanted` adds to it, if it adds any.
fn grown(known: &Value, wanted: &Value) -> Option<Value> {
    let mut grown = known.clone();
    let is_new = |subnet: &&Value| {
        !known
            .items("properties/subnets")
            .iter()
            .any(|old| old.is("name", subnet.text("name")))
    };
    for subnet in wanted.items("properties/subnets").iter().filter(is_new) {
        grown.push("properties/subnets", subnet.clone());
        for range in subnet.items("properties/addressPrefixes") {
            grown.push("properties/addressSpace/addressPrefixes", range.clone());
        }
    }
    (grown != *known).then_some(grown)
}

impl Tenant {
    /// What Azure itself would refuse stays absent, as the client will find.
    pub(super) fn add_borrowed(&mut self, call: &Call<'_, '_>, borrowed: BorrowedResources) {
        self.images.extend(borrowed.images);
        for (id, wanted) in borrowed
            .resources
            .into_iter()
            .filter_map(|(id, wanted)| Some((Id::parse(&id)?, wanted)))
        {
            let names: Vec<_> = parts(id.kind, &wanted)
                .map(|part| part.text("name").to_owned())
                .collect();
            let document = self
                .entry(&id.text)
                .map_or(Some(wanted.clone()), |known| grown(&known.body, &wanted));
            if document.is_some_and(|document| self.save(call, &id, document).is_ok()) {
                if let Some(entry) = self.entries.get_mut(&id.key()) {
                    (entry.provisioned, entry.created) = (true, Default::default());
                }
                self.fixtures.extend(
                    names
                        .iter()
                        .map(|name| format!("{}/subnets/{name}", id.text).to_lowercase())
                        .chain([id.key()]),
                );
            }
        }
    }
}

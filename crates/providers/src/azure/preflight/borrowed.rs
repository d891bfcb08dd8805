//! Whether what the cluster file borrows exists, and fits.

use ipnet::IpNet;
use keelwright_model::{Outbound, Pool};
use serde_json::Value;

use super::Inspection;
use crate::Result;
use crate::azure::arm::{Api, Id};
use crate::azure::document::{entry_name, list, one_or_more};
use crate::azure::inventory::BORROWED_ZONE;
use crate::azure::spec::{Managed, Network, PrivateZone, PublicRecord, Spec};

impl Inspection<'_> {
    async fn require(&mut self, id: &Id, api: Api, key: &str) -> Result<Option<Value>> {
        let found = self.azure.arm.get(id, api).await?;
        if found.is_none() {
            self.refuse(
                key,
                format!("{id} does not exist"),
                "correct the name, or create it first",
            );
        }
        Ok(found)
    }

    async fn require_zone(&mut self, id: &Id, api: Api, key: &str) -> Result<()> {
        if self.require(id, api, key).await?.is_some() {
            let key = [BORROWED_ZONE, &id.folded()].concat();
            self.findings.resolved.insert(key, id.to_string());
        }
        Ok(())
    }

    pub(super) async fn borrowed_resources(&mut self) -> Result<()> {
        if !self.layout.owns_group() {
            self.require(
                &self.layout.group.clone(),
                Api::GROUPS,
                "provider.azure.existingResourceGroup",
            )
            .await?;
        }
        if let Some(zone) = self
            .layout
            .private_zone()
            .filter(|_| self.layout.borrows_private_zone())
        {
            self.require_zone(&zone.id, PrivateZone::API, "dns.privateZone")
                .await?;
        }
        if let Some(zone) = self.layout.public_zone() {
            self.require_zone(&zone, PublicRecord::ZONES, "dns.publicZone")
                .await?;
        }
        for region in self.layout.regions() {
            if self.layout.names.borrowed_network(region).is_some()
                && let Some(network) = self
                    .require(
                        &self.layout.network(region).id,
                        Network::API,
                        "provider.azure.existingNetworks",
                    )
                    .await?
            {
                for pool in self.layout.pools_in(region) {
                    self.borrowed_subnet(region, pool, &network);
                }
            }
        }
        Ok(())
    }

    fn borrowed_subnet(&mut self, region: &str, pool: &Pool, network: &Value) {
        let (name, path) = (
            self.layout.names.subnet_of(pool),
            pool.path.key("existingSubnet"),
        );
        let subnets = list(network, "/properties/subnets");
        let Some(subnet) = subnets
            .iter()
            .find(|subnet| entry_name(subnet).eq_ignore_ascii_case(&name))
        else {
            let names: Vec<&str> = subnets.iter().map(entry_name).collect();
            return self.refuse(
                path,
                format!("{} has no subnet {name}", entry_name(network)),
                format!("use one of: {}", names.join(", ")),
            );
        };
        if !Managed::<Network>::read(network)
            .region()
            .eq_ignore_ascii_case(region)
        {
            self.refuse(
                path.clone(),
                format!("{} is not in {region}", entry_name(network)),
                "correct its location",
            );
        }
        let prefixes = one_or_more(&subnet["properties"], "addressPrefix", "addressPrefixes");
        let ranges: Vec<IpNet> = prefixes
            .iter()
            .filter_map(|prefix| prefix.parse().ok())
            .collect();
        for planned in self.layout.ranges_of(region, pool) {
            if !ranges.iter().any(|range| range.contains(planned)) {
                let cause = format!(
                    "{planned} lies outside subnet {name}, which has {}",
                    prefixes.join(" and ")
                );
                self.refuse(
                    pool.path.key("subnet"),
                    cause,
                    "set `subnet` to that range, or to a part of it",
                );
            } else if pool.autoscale.is_some() && !ranges.contains(planned) {
                self.refuse(
                    pool.path.key("subnet"),
                    format!("Azure gives autoscaled nodes any address of subnet {name}, and {planned} is only a part of it"),
                    "give the pool a subnet to itself, and set `subnet` to all of its range",
                );
            }
        }
        // A borrowed subnet is never changed, so it must bring its own egress.
        let (property, what) = match self.layout.names.settings().outbound {
            Outbound::NatGateway => ("natGateway", "NAT gateway"),
            Outbound::UserDefinedRouting => ("routeTable", "route table"),
            _ => return,
        };
        if subnet["properties"][property].is_null() && subnet["properties"]["natGateway"].is_null()
        {
            self.refuse(
                path,
                format!("subnet {name} has no {what}, so its nodes would have no way out"),
                "attach one, or use `outbound: loadBalancer`",
            );
        }
    }
}

//! Addresses and names that others have taken, and the quota of public addresses.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::{Inspection, unless_forbidden};
use crate::azure::catalogue::Usage;
use crate::azure::graph;
use crate::azure::layout::Host;
use crate::azure::spec::{Interface, LoadBalancer, Managed, Network, PublicIp, Spec, Subnet};
use crate::{Action, Blueprint, Inventory, Key, ResourceChange, Result};

const PUBLIC_ADDRESSES: &str = "PublicIPAddresses";
const QUESTIONS_AT_ONCE: usize = 16;

impl Inspection<'_> {
    pub(super) async fn networking(
        &mut self,
        blueprint: &Blueprint,
        inventory: &Inventory,
        writes: &[&ResourceChange],
    ) -> Result<()> {
        let new = |kind: &'static str| {
            writes
                .iter()
                .filter(move |it| it.kind == kind && it.action == Action::Create)
        };
        self.namesakes(inventory);

        let machines: BTreeSet<_> = new(Interface::KIND)
            .filter_map(|it| it.machine.as_ref())
            .collect();
        let mut hosts = self.layout.hosts();
        hosts.retain(|host| machines.contains(&host.name) && self.has_subnet(host, inventory));
        for hosts in hosts.chunks(QUESTIONS_AT_ONCE) {
            let taken = try_join_all(hosts.iter().map(|host| self.taken_address(host))).await?;
            for (host, address) in hosts.iter().zip(taken) {
                let Some(address) = address else { continue };
                let cause = format!(
                    "{address} is planned for {}, but something else has it, such as an internal Service",
                    host.name
                );
                self.refuse(
                    "network.reserved",
                    cause,
                    "list it here, so that the machine gets another",
                );
            }
        }

        let graph = graph::build(blueprint, inventory)?;
        let mut counts = BTreeMap::<_, i64>::new();
        for address in
            new(PublicIp::KIND).filter_map(|it| graph.spec::<Managed<PublicIp>>(&it.name))
        {
            *counts.entry(address.region()).or_default() += 1;
        }
        for (region, count) in counts {
            let usages =
                Usage::of_networking(&self.azure.arm, &self.azure.subscription, region).await;
            let left = Usage::left(
                &unless_forbidden(usages)?.unwrap_or_default(),
                PUBLIC_ADDRESSES,
            );
            if let Some(left) = left.filter(|left| count > *left) {
                let cause = format!(
                    "this needs {count} more public addresses in {region}, and the quota `{PUBLIC_ADDRESSES}` has {left} left"
                );
                self.refuse(
                    "provider.azure",
                    cause,
                    "ask Azure to raise that quota, or give fewer nodes a `publicIp`",
                );
            }
        }
        Ok(())
    }

    /// The cloud controller lists the load balancers that have the cluster's name, and looks for
    /// ours only if there is none. Otherwise it makes ours anew, without the API's rules.
    fn namesakes(&mut self, inventory: &Inventory) {
        let cluster = self.layout.cluster;
        if !cluster.cloud_controller() || cluster.installation().is_some() {
            return;
        }
        for name in [
            cluster.name().to_owned(),
            format!("{}-internal", cluster.name()),
        ] {
            if inventory
                .foreign
                .contains_key(&Key::new(LoadBalancer::KIND, &name))
            {
                let cause = format!(
                    "the cloud controller would take the load balancer {name} in the cluster's group for its own"
                );
                self.refuse(
                    "name",
                    cause,
                    "move that to another group, or give the cluster another name",
                );
            }
        }
    }

    fn has_subnet(&self, host: &Host<'_>, inventory: &Inventory) -> bool {
        let subnet = self.layout.subnet(host.region, host.pool).reference();
        self.layout.names.borrowed_network(host.region).is_some()
            || inventory.get::<Managed<Subnet>>(subnet.name()).is_some()
    }

    async fn taken_address(&self, host: &Host<'_>) -> Result<Option<String>> {
        let (arm, Some(address)) = (
            &self.azure.arm,
            host.addresses.first().map(ToString::to_string),
        ) else {
            return Ok(None);
        };
        let question = self
            .layout
            .network(host.region)
            .id
            .join("CheckIPAddressAvailability");
        let answer = unless_forbidden(
            arm.ask(&question, Network::API, &[("ipAddress", &address)])
                .await,
        )?;
        if answer.is_none_or(|it| it["available"] != false) {
            return Ok(None);
        }
        // Lists lag, so it may be the machine's own interface that has it.
        let own = arm
            .get(&self.layout.interface(&host.name).id, Interface::API)
            .await?;
        Ok(own.is_none().then_some(address))
    }
}

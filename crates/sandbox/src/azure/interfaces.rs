//! Network interfaces, and the private addresses that they and load balancers take.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::error::{ArmError, Result, require};
use super::id::{Id, top_level};
use super::networks::subnet_ranges;
use super::store::{Entry, Tag};
use super::write::Write;
use super::{Call, Tenant, balancers, kinds};
use crate::json::Document;

pub(super) const CONFIGURATIONS: &str = "properties/ipConfigurations";
pub(super) const PRIVATE_ADDRESS: &str = "properties/privateIPAddress";
pub(super) const POOLS: &str = "properties/loadBalancerBackendAddressPools";
const VERSION: &str = "properties/privateIPAddressVersion";
/// Azure keeps these at the start of each subnet, and the last address.
const RESERVED: usize = 4;
/// How long an interface stays reserved for a VM that could not be created.
const RESERVATION: Duration = Duration::from_secs(180);

pub(super) fn private_address(configuration: &Value) -> Option<IpAddr> {
    configuration.text(PRIVATE_ADDRESS).parse().ok()
}

pub(super) fn prepare(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    tenant.assign_addresses(write, CONFIGURATIONS)?;
    let [.., a, b, c] = write.entry.uid.to_be_bytes();
    let body = &mut write.entry.body;
    body.set(
        "properties/macAddress",
        format!("00-0D-3A-{a:02X}-{b:02X}-{c:02X}"),
    );
    body.set_default("properties/enableIPForwarding", false);
    body.set_default("properties/enableAcceleratedNetworking", false);
    let configurations = body.items_mut(CONFIGURATIONS);
    let is_single = configurations.len() == 1;
    configurations
        .iter_mut()
        .for_each(|configuration| configuration.set_default("properties/primary", is_single));

    let primaries: Vec<_> = configurations
        .iter()
        .filter(|configuration| configuration.at("properties/primary") == true)
        .collect();
    let has_primary = matches!(primaries[..], [primary] if primary.is(VERSION, "IPv4"));
    require(
        has_primary,
        "NicMustHaveOnePrimaryIPv4Configuration",
        "An interface needs exactly one primary configuration, of IPv4.",
    )?;
    require(
        configurations
            .iter()
            .all(|configuration| configuration.has("properties/subnet")),
        "SubnetIsRequired",
        "A configuration has no subnet.",
    )?;

    let pools = configurations
        .iter()
        .flat_map(|configuration| configuration.items(POOLS));
    let balancers: BTreeSet<_> = pools
        .map(|pool| top_level(pool.text("id")).to_lowercase())
        .collect();
    let types: BTreeSet<_> = balancers
        .iter()
        .map(|id| balancers::is_public(tenant.find(id)))
        .collect();
    require(
        types.len() == balancers.len(),
        "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
        "An interface may use one public and one internal load balancer.",
    )?;
    configurations
        .iter()
        .try_for_each(|configuration| tenant.check_pools(configuration))
}

impl Tenant {
    pub(super) fn is_address_free(&self, network: &Id, address: &str) -> bool {
        let subnets = self.find(&network.text).items("properties/subnets");
        let mut users = subnets
            .iter()
            .flat_map(|subnet| self.users(subnet.text("id")));
        users.all(|(_, user)| !self.find(user).is(PRIVATE_ADDRESS, address))
    }

    /// A pool's members are in one network, and of one family.
    fn check_pools(&self, configuration: &Value) -> Result<()> {
        let network = |configuration: &Value| {
            top_level(configuration.text("properties/subnet/id")).to_lowercase()
        };
        let users = configuration.items(POOLS).iter().flat_map(|pool| {
            // Those that are in it agree with each other.
            let users = self.users(pool.text("id"));
            users.filter(|(user, _)| user.is(kinds::INTERFACE)).take(1)
        });
        users
            .map(|(_, member)| self.find(member))
            .try_for_each(|member| {
                require(
                    network(member) == network(configuration),
                    "BackendIPConfigurationsDontUseSameVnet",
                    "A pool's members must share a network.",
                )?;
                require(
                    member.at(VERSION) == configuration.at(VERSION),
                    "BackendAddressPoolHasMixedIPVersions",
                    "A pool's members must share a family.",
                )
            })
    }

    /// Checks or picks the private address of each configuration in `list`, and checks its public one.
    pub(super) fn assign_addresses(&self, write: &mut Write<'_, '_>, list: &str) -> Result<()> {
        let mut configurations = write.entry.body.items(list).to_vec();
        let mut own = Vec::new();
        for configuration in &mut configurations {
            if configuration.has("properties/publicIPAddress") {
                self.check_address_free(write, configuration.at("properties/publicIPAddress"))?;
            }
            if configuration.has("properties/subnet") {
                configuration.set_default(VERSION, "IPv4");
                configuration.set_default("properties/privateIPAllocationMethod", "Dynamic");
                let address = self.choose_address(write.id, configuration, &own)?;
                configuration.set(PRIVATE_ADDRESS, address.to_string());
                own.push(address);
            }
        }
        write.entry.body.set(list, configurations);
        Ok(())
    }

    pub(super) fn choose_address(
        &self,
        owner: &Id,
        configuration: &Value,
        own: &[IpAddr],
    ) -> Result<IpAddr> {
        let subnet = self.follow(configuration, "properties/subnet");
        let range = subnet_ranges(subnet)?
            .into_iter()
            .find(|range| range.addr().is_ipv6() == configuration.is(VERSION, "IPv6"));
        let range = range.ok_or_else(|| {
            ArmError::bad(
                "SubnetHasNoPrefixOfIPVersion",
                "The subnet has no range of that family.",
            )
        })?;
        let is_taken = |address: &IpAddr| {
            let holds = |entry: &Entry| {
                let mut uses = entry.references.iter().filter(|it| subnet.is("id", &it.to));
                uses.any(|it| {
                    entry.addresses.contains(address)
                        || private_address(self.find(&it.from)) == Some(*address)
                })
            };
            let mut holders = self.entries.tagged(&Tag::Address(*address));
            own.contains(address) || holders.any(|it| !it.body.is("id", &owner.text) && holds(it))
        };
        // `hosts` leaves out the first and the last address of IPv4 ranges, but not of IPv6 ones.
        let mut usable = range
            .hosts()
            .skip(RESERVED - usize::from(range.addr().is_ipv4()));

        if !configuration.is("properties/privateIPAllocationMethod", "Static") {
            let kept = private_address(self.find(configuration.text("id")))
                .filter(|address| range.contains(address));
            return kept
                .or_else(|| usable.find(|address| !is_taken(address)))
                .ok_or_else(|| ArmError::bad("SubnetIsFull", range));
        }
        let address = private_address(configuration).filter(|address| range.contains(address));
        let address = address.ok_or_else(|| {
            ArmError::bad(
                "PrivateIPAddressNotInSubnet",
                format!("The address is not in {range}."),
            )
        })?;
        let is_usable =
            usable.next().is_some_and(|first| first <= address) && address != range.broadcast();
        require(
            is_usable,
            "PrivateIPAddressInReservedRange",
            format!("{address} is reserved in {range}."),
        )?;
        require(
            !is_taken(&address),
            "PrivateIPAddressIsAllocated",
            format!("{address} is already in use."),
        )?;
        Ok(address)
    }

    /// Before a delete: reserves a failed VM's interfaces, or refuses for a reserved interface.
    pub(super) fn reserve_interfaces(&mut self, call: &Call<'_, '_>, id: &Id) -> Result<()> {
        let context = &call.context;
        let is_free = self
            .reservations
            .get(&id.key())
            .is_none_or(|until| *until <= context.now);
        require(
            is_free,
            "NicReservedForAnotherVm",
            format!("{} is reserved for another VM for 180 seconds.", id.text),
        )?;
        if let Some(vm) = self
            .entries
            .get(&id.key())
            .filter(|entry| entry.is(kinds::VM) && entry.state() == "Failed" && !entry.provisioned)
        {
            let interfaces = vm
                .body
                .items(super::vms::INTERFACES)
                .iter()
                .map(|interface| interface.text("id").to_lowercase());
            self.reservations
                .extend(interfaces.map(|key| (key, context.now + context.real(RESERVATION))));
        }
        Ok(())
    }
}

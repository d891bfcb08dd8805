//! Primary IPs, of IPv4. A server has the one with its address.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalogue::Location;
use super::error::{Result, body, ensure, require};
use super::table::{Entry, Id, Kind, Tag, stored_in};
use super::{Call, Project};
use crate::wire::Response;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PrimaryIp {
    ip: Ipv4Addr,
    location: String,
    auto_delete: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    r#type: String,
    location: String,
    auto_delete: Option<bool>,
}

impl Kind for PrimaryIp {
    const KEY: &'static str = "primary_ip";
    const LISTED_AS: &'static str = "primaryIp";
    stored_in!(primary_ips);

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::Address(self.ip)]
    }

    fn fields(address: &Entry<Self>, project: &Project) -> Value {
        let assignee = project.assignee(address);
        json!({
            "ip": address.ip, "type": "ipv4", "blocked": false, "dns_ptr": [],
            "location": Location::named(&address.location).map(Location::view).ok(),
            "auto_delete": address.auto_delete,
            "protection": {"delete": address.protected},
            "assignee_id": assignee,
            "assignee_type": if assignee.is_some() { "server" } else { "unassigned" },
        })
    }
}

impl Project {
    fn assignee(&self, address: &PrimaryIp) -> Option<Id> {
        self.servers.keys_tagged(&Tag::Address(address.ip)).pop()
    }

    pub(super) fn primary_ip_of(&self, ip: Ipv4Addr) -> Option<Id> {
        self.primary_ips.keys_tagged(&Tag::Address(ip)).pop()
    }

    /// Gives each server that was ordered without one its own, which goes with it.
    pub(super) fn settle_primary_ips(&mut self) -> Result<()> {
        let since = std::mem::replace(&mut self.addresses_settled, crate::table::present());
        let mut changed = self.servers.changed_tags(since);
        changed.extend(self.primary_ips.changed_tags(since));
        changed.retain(|tag| matches!(tag, Tag::Address(_)));
        let addresses = changed.iter().flat_map(|tag| self.primary_ips.tagged(tag));
        let left =
            addresses.filter(|it| it.auto_delete && self.assignee(it).is_none() && it.fixture);
        for id in Vec::from_iter(left.map(|it| it.id)) {
            self.primary_ips.remove(id);
        }
        let servers = changed.iter().flat_map(|tag| self.servers.tagged(tag));
        let bare = servers.filter_map(|server| {
            let ip = server.ipv4.filter(|ip| self.primary_ip_of(*ip).is_none())?;
            let location = server.location.clone();
            Some((
                server.id,
                server.created,
                PrimaryIp {
                    ip,
                    location,
                    auto_delete: true,
                },
            ))
        });
        for (server, created, address) in Vec::from_iter(bare) {
            let id = self.insert(
                format!("primary_ip-{server}"),
                Default::default(),
                created,
                address,
            )?;
            self.primary_ips.get_mut(id)?.fixture = true;
        }
        Ok(())
    }

    /// The address that a new server in `location` asks for by its id.
    pub(super) fn assignable(&self, id: Id, location: &str) -> Result<Ipv4Addr> {
        let address = self.primary_ips.get(id)?;
        ensure(self.assignee(address).is_none(), "primary_ip_assigned")?;
        ensure(
            address.location == location,
            "primary_ip_datacenter_mismatch",
        )?;
        Ok(address.ip)
    }

    pub(super) fn create_primary_ip(&mut self, call: &Call<'_, '_>) -> Result<Response> {
        let order: Change = body(call.request)?;
        require(order.r#type == "ipv4", "type", "the sandbox has only ipv4")?;
        let address = PrimaryIp {
            location: Location::named(&order.location)?.name.to_owned(),
            ip: self.public_addresses().0,
            auto_delete: order.auto_delete.unwrap_or_default(),
        };
        let id = self.create(call, address)?;
        self.show::<PrimaryIp>(201, id)
    }

    pub(super) fn update_primary_ip(&mut self, call: &Call<'_, '_>, id: Id) -> Result<Response> {
        let change: Change = body(call.request)?;
        self.update::<PrimaryIp>(id, call.request)?;
        let address = self.primary_ips.get_mut(id)?;
        if let Some(auto_delete) = change.auto_delete {
            // One that goes with its server is listed as a part of that.
            (address.auto_delete, address.fixture) = (auto_delete, auto_delete);
        }
        self.show::<PrimaryIp>(200, id)
    }

    pub(super) fn check_unassigned(&self, id: Id) -> Result<()> {
        ensure(
            self.assignee(self.primary_ips.get(id)?).is_none(),
            "must_be_unassigned",
        )
    }
}

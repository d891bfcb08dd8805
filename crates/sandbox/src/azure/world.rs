//! The subscription as its machines experience it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::balancers::{FRONTENDS, OUTBOUND_RULES, RULES, is_public};
use super::catalogue::Size;
use super::compute::DISK_SIZE;
use super::id::top_level;
use super::interfaces::{CONFIGURATIONS, POOLS, private_address};
use super::networks::PEERINGS;
use super::store::{Entry, Tag};
use super::vms::{DATA_DISKS, INTERFACES, OS_DISK, PUBLIC_KEYS};
use super::{Tenant, kinds, scale_sets, security};
use crate::cloud::Machines;
use crate::json::Document;
use crate::machines::{
    Disk, Egress, FirewallRule, HealthCheck, Interface, Listener, LoadBalancer, Machine, Network,
    World,
};
use crate::table::Revision;

const LONGEST_PROBE: Duration = Duration::from_secs(30);

fn global(entry: &Entry) -> String {
    format!("azure-{}", entry.uid)
}

fn network_of(configuration: &Value) -> String {
    top_level(configuration.text("properties/subnet/id")).to_lowercase()
}

impl Tenant {
    /// A machine is made of its own document and of those that it refers to, however indirectly.
    pub(super) fn changed_machines(&self, since: Revision) -> Machines {
        let (mut open, mut keys) = (
            Vec::from_iter(self.entries.changed(since).cloned()),
            BTreeSet::new(),
        );
        while let Some(key) = open.pop() {
            if keys.insert(key.clone()) {
                open.extend(self.entries.keys_tagged(&Tag::Needs(key)));
            }
        }
        let machine = |key: String| {
            let vm = (self.entries.get(&key)).filter(|it| it.is_machine() && it.provisioned);
            (key, vm.map(|vm| self.machine(vm)))
        };
        keys.into_iter().map(machine).collect()
    }

    pub(super) fn add_to(&self, world: &mut World) {
        world
            .networks
            .extend(self.all(kinds::NETWORK).map(|network| {
                let connected = network
                    .body
                    .items(PEERINGS)
                    .iter()
                    .filter(|peering| peering.is("properties/peeringState", "Connected"));
                Network {
                    id: network.body.text("id").to_lowercase(),
                    operator_inside: self.operator_inside,
                    peers: connected
                        .map(|peering| {
                            peering
                                .text("properties/remoteVirtualNetwork/id")
                                .to_lowercase()
                        })
                        .collect(),
                    ..Network::default()
                }
            }));
        for balancer in self.all(kinds::BALANCER).map(|entry| &entry.body) {
            world.load_balancers.extend(
                balancer
                    .items(FRONTENDS)
                    .iter()
                    .map(|frontend| self.forwarder(balancer, frontend)),
            );
        }
        self.add_names(world);
    }

    fn public_address(&self, configuration: &Value) -> Option<IpAddr> {
        self.follow(configuration, "properties/publicIPAddress")
            .text("properties/ipAddress")
            .parse()
            .ok()
    }

    fn machine(&self, vm: &Entry) -> Machine {
        let body = &vm.body;
        let own = scale_sets::interface(vm);
        let nics: Vec<_> = body
            .items(INTERFACES)
            .iter()
            .map(|nic| self.find(nic.text("id")))
            .chain(&own)
            .collect();
        let primary = nics.first().copied().unwrap_or(&Value::Null);
        let bytes = |disk: &Value| disk.number(DISK_SIZE).unwrap_or_default() << 30;
        let disks = body.items(DATA_DISKS).iter().filter_map(|attachment| {
            let disk = self.entry(attachment.text("managedDisk/id"))?;
            let path = format!("/dev/disk/azure/scsi1/lun{}", attachment.at("lun"));
            Some(Disk {
                id: global(disk),
                paths: vec![path],
                size: bytes(&disk.body),
                format: None,
            })
        });
        Machine {
            id: global(vm),
            name: body
                .text("properties/osProfile/computerName")
                .to_lowercase(),
            provider_id: format!("azure://{}", body.text("id")),
            running: vm.guest.running,
            reboots: vm.guest.reboots,
            arm: Size::of(body).is_some_and(|size| size.arm),
            image: vm.image.clone(),
            user_data: vm.guest.custom_data.clone(),
            linked_file: vm.guest.linked_file.clone(),
            authorized_keys: body
                .items(PUBLIC_KEYS)
                .iter()
                .map(|key| key.text("keyData").to_owned())
                .collect(),
            interfaces: nics.iter().filter_map(|nic| interface(nic)).collect(),
            public_addresses: primary
                .items(CONFIGURATIONS)
                .iter()
                .filter_map(|configuration| self.public_address(configuration))
                .collect(),
            firewall: Some(self.firewall(primary)),
            egress: if primary
                .items(CONFIGURATIONS)
                .iter()
                .any(|configuration| self.has_egress(configuration))
            {
                Egress::Direct
            } else {
                Egress::None
            },
            boot_disk_size: match own {
                Some(_) => body.at(OS_DISK).number("diskSizeGB").unwrap_or_default() << 30,
                None => bytes(self.follow(body.at(OS_DISK), "managedDisk")),
            },
            disks: disks.collect(),
            ..Machine::default()
        }
    }

    /// Nothing comes in without a security group, and with two both must allow it.
    fn firewall(&self, nic: &Value) -> Vec<FirewallRule> {
        let configurations = nic.items(CONFIGURATIONS);
        let addresses: Vec<_> = configurations.iter().filter_map(private_address).collect();
        let holders = configurations
            .first()
            .map(|first| self.follow(first, "properties/subnet"))
            .into_iter()
            .chain([nic]);
        let groups = holders
            .map(|holder| self.follow(holder, "properties/networkSecurityGroup"))
            .filter(|group| !group.is_null());
        let both = |outer: Vec<FirewallRule>, inner: Vec<FirewallRule>| {
            let pairs = outer
                .iter()
                .flat_map(|outer| inner.iter().map(move |inner| (&outer.ports, inner)));
            let shared = pairs.map(|(ports, rule)| FirewallRule {
                ports: *ports.start().max(rule.ports.start())..=*ports.end().min(rule.ports.end()),
                sources: rule.sources.clone(),
            });
            shared.filter(|rule| !rule.ports.is_empty()).collect()
        };
        groups
            .map(|group| security::openings(group, &addresses))
            .reduce(both)
            .unwrap_or_default()
    }

    fn has_egress(&self, configuration: &Value) -> bool {
        let subnet = self.follow(configuration, "properties/subnet");
        let routes = self
            .follow(subnet, "properties/routeTable")
            .items("properties/routes");
        let next_hop = routes
            .iter()
            .find(|route| route.is("properties/addressPrefix", "0.0.0.0/0"))
            .map(|route| route.text("properties/nextHopType"));
        let pools = configuration.items(POOLS);
        let translates = |pool: &Value| {
            let balancer = self.find(&top_level(pool.text("id")));
            let implied = balancer
                .items(RULES)
                .iter()
                .filter(|rule| rule.at("properties/disableOutboundSnat") == false);
            is_public(balancer)
                && balancer
                    .items(OUTBOUND_RULES)
                    .iter()
                    .chain(implied)
                    .any(|rule| rule.is("properties/backendAddressPool/id", pool.text("id")))
        };
        private_address(configuration).is_some_and(|address| address.is_ipv4())
            && match next_hop {
                Some("Internet") | None => {
                    subnet.has("properties/natGateway")
                        || self.public_address(configuration).is_some()
                        || pools.iter().any(translates)
                        || (pools.is_empty()
                            && subnet.at("properties/defaultOutboundAccess") == true)
                }
                Some(next_hop) => next_hop != "None",
            }
    }

    fn forwarder(&self, balancer: &Value, frontend: &Value) -> LoadBalancer {
        let rules = balancer
            .items(RULES)
            .iter()
            .map(|rule| rule.at("properties"));
        let listeners = rules
            .filter(|rule| {
                rule.is("frontendIPConfiguration/id", frontend.text("id"))
                    && rule.is("protocol", "Tcp")
            })
            .filter_map(|rule| {
                let port = |key| u16::try_from(rule.number(key)?).ok();
                let vms = self
                    .users(rule.text("backendAddressPool/id"))
                    .flat_map(|(nic, _)| self.users(nic.body.text("id")).chain([(nic, "")]));
                let targets = vms
                    .map(|(vm, _)| vm)
                    .filter(|vm| vm.is_machine())
                    .map(global)
                    .collect();
                Some(Listener {
                    port: port("frontendPort")?,
                    target_port: port("backendPort")?,
                    targets,
                    health_check: health_check(self.follow(rule, "probe").at("properties")),
                })
            });
        LoadBalancer {
            public_addresses: Vec::from_iter(self.public_address(frontend)),
            network: frontend
                .has("properties/subnet")
                .then(|| network_of(frontend)),
            private_addresses: Vec::from_iter(private_address(frontend)),
            listeners: listeners.collect(),
            passthrough: true,
        }
    }
}

fn health_check(probe: &Value) -> Option<HealthCheck> {
    let interval = Duration::from_secs(probe.number("intervalInSeconds")?);
    Some(HealthCheck {
        port: probe.number("port")?.try_into().ok()?,
        path: probe.at("requestPath").as_str().map(str::to_owned),
        tls: probe.is("protocol", "Https"),
        interval,
        timeout: interval.min(LONGEST_PROBE),
        retries: probe
            .number("probeThreshold")
            .unwrap_or(1)
            .try_into()
            .ok()?,
    })
}

fn interface(nic: &Value) -> Option<Interface> {
    let configurations = nic.items(CONFIGURATIONS);
    Some(Interface {
        network: network_of(configurations.first()?),
        mac: nic
            .text("properties/macAddress")
            .to_lowercase()
            .replace('-', ":"),
        addresses: configurations.iter().filter_map(private_address).collect(),
    })
}

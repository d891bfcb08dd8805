//! The private zone's links and records, and the records in a public zone.

use std::net::IpAddr;

use keelwright_model::{DistributionKind, Stage};

use super::{Builder, texts};
use crate::azure::cloud::Cloud;
use crate::azure::inventory::is_linked_by_others;
use crate::azure::spec::{Link, PrivateRecord, PrivateZone, PublicRecord, RecordType, ZoneLink};

const GLOBAL: &str = "global";
/// Where the lock holds the addresses of OpenShift's router, once it has any.
const INGRESS: &str = "openshift.ingress";

struct Record {
    /// In full, without the final dot.
    name: String,
    kind: RecordType,
    values: Vec<String>,
    stage: Stage,
}

impl Record {
    fn new(name: String, kind: RecordType, values: Vec<String>) -> Self {
        Self {
            name,
            kind,
            values,
            stage: Stage::Network,
        }
    }

    /// An A and an AAAA record set, or those of them that have a value.
    fn addresses(name: &str, addresses: &[IpAddr]) -> Vec<Self> {
        let set = |(kind, ipv6)| {
            Self::new(
                name.to_owned(),
                kind,
                texts(addresses.iter().filter(|it| it.is_ipv6() == ipv6)),
            )
        };
        [(RecordType::A, false), (RecordType::Aaaa, true)]
            .into_iter()
            .map(set)
            .filter(|set| !set.values.is_empty())
            .collect()
    }

    fn relative_to(&self, zone: &str) -> Option<&str> {
        self.name
            .strip_suffix(&zone.to_lowercase())?
            .strip_suffix('.')
    }
}

impl Builder<'_> {
    pub(super) fn dns(&mut self) {
        let layout = self.layout;
        if let Some(zone) = layout.private_zone() {
            self.private_zone(&zone);
        }
        let Some(zone) = layout
            .public_zone()
            .filter(|_| layout.cluster.has_public_api_load_balancer())
        else {
            return;
        };
        for record in self.public_records(zone.name()) {
            let Some(name) = record.relative_to(zone.name()) else {
                continue;
            };
            let link = Link::new(zone.child(record.kind.name(), name));
            self.add(&link, GLOBAL, PublicRecord::new(record.values))
                .stage(record.stage);
        }
    }

    fn private_zone(&mut self, zone: &Link<PrivateZone>) {
        let layout = self.layout;
        if !layout.borrows_private_zone() {
            self.add(zone, GLOBAL, PrivateZone {});
        }
        for region in layout.regions() {
            let network = layout.network(region);
            // Azure takes one link between a zone and a network, and their owner may have made it.
            if !is_linked_by_others(self.inventory, &network) {
                let link = Link::new(zone.id.child(
                    "virtualNetworkLinks",
                    &layout.names.regional(region, "network-link"),
                ));
                self.add(
                    &link,
                    GLOBAL,
                    ZoneLink {
                        zone: zone.clone(),
                        network,
                    },
                );
            }
        }
        for record in self.private_records(&zone.id.label()) {
            let Some(name) = record.relative_to(zone.id.name()) else {
                continue;
            };
            let link = Link::new(zone.id.child(record.kind.name(), name));
            self.add(
                &link,
                GLOBAL,
                PrivateRecord::new(zone.clone(), record.values),
            )
            .stage(record.stage);
        }
    }

    fn private_records(&self, zone: &str) -> Vec<Record> {
        let layout = self.layout;
        let regions = layout
            .regions()
            .into_iter()
            .filter(|region| layout.has_control_planes(region));
        let frontends: Vec<IpAddr> = regions
            .clone()
            .flat_map(|region| layout.lock.addresses.api_frontend(region))
            .copied()
            .collect();
        if let Some(installation) = layout.cluster.installation() {
            let api = ["api", "api-int"].map(|name| {
                Record::addresses(&format!("{name}.{}", installation.domain), &frontends)
            });
            return api
                .into_iter()
                .flatten()
                .chain(self.router(&installation.domain))
                .collect();
        }
        let mut records = Record::addresses(&format!("controlplane.{zone}"), &frontends);
        for region in regions {
            let hosts: Vec<_> = self
                .hosts
                .iter()
                .filter(|host| host.serves_api() && host.region == region)
                .collect();
            if hosts.len() > 1 {
                let addresses: Vec<IpAddr> = hosts
                    .iter()
                    .flat_map(|host| host.addresses)
                    .copied()
                    .collect();
                records.extend(Record::addresses(
                    &format!("controlplane-{region}.{zone}"),
                    &addresses,
                ));
            }
        }
        if layout.cluster.distribution_kind() == DistributionKind::Kubeadm {
            records.extend(self.node_records(zone));
        }
        records
    }

    fn node_records(&self, zone: &str) -> Vec<Record> {
        let control_planes = || self.hosts.iter().filter(|host| host.serves_api());
        let addresses: Vec<IpAddr> = control_planes()
            .flat_map(|host| host.addresses)
            .copied()
            .collect();
        let together = ["master", "etcd"]
            .into_iter()
            .flat_map(|name| Record::addresses(&format!("{name}.{zone}"), &addresses));
        let nodes = self.hosts.iter().filter(|host| host.node.is_some());
        let each = nodes
            .flat_map(|host| Record::addresses(&format!("{}.{zone}", host.name), host.addresses));
        let services =
            [("_etcd-client-ssl", 2379), ("_etcd-server-ssl", 2380)].map(|(service, port)| {
                let targets = control_planes().map(|host| format!("{port} {}.{zone}", host.name));
                Record::new(
                    format!("{service}._tcp.{zone}"),
                    RecordType::Srv,
                    targets.collect(),
                )
            });
        together.chain(each).chain(services).collect()
    }

    fn public_records(&self, zone: &str) -> Vec<Record> {
        let layout = self.layout;
        let installed = layout
            .cluster
            .installation()
            .map(|installation| installation.domain.clone());
        let domain = installed
            .unwrap_or_else(|| format!("{}.{}", layout.cluster.name(), zone.to_lowercase()));
        let Some(region) = layout
            .regions()
            .into_iter()
            .find(|region| layout.has_control_planes(region))
        else {
            return Vec::new();
        };
        let cloud = Cloud::of(layout.names.settings().environment);
        let api = layout.families().into_iter().map(|ipv6| {
            let target = format!(
                "{}.{region}.{}",
                self.api_label(region, ipv6),
                cloud.addresses
            );
            Record::new(
                format!("{}api.{domain}", if ipv6 { "v6-" } else { "" }),
                RecordType::Cname,
                vec![target],
            )
        });
        api.chain(self.router(&domain)).collect()
    }

    fn router(&self, domain: &str) -> Vec<Record> {
        let recorded = self
            .layout
            .lock
            .resolved
            .get(INGRESS)
            .into_iter()
            .flat_map(|addresses| addresses.split(','));
        let addresses: Vec<IpAddr> = recorded
            .filter_map(|address| address.parse().ok())
            .collect();
        let records = Record::addresses(&format!("*.apps.{domain}"), &addresses).into_iter();
        records
            .map(|record| Record {
                stage: Stage::Addons,
                ..record
            })
            .collect()
    }
}

//! What Azure would refuse, as far as the cluster file alone can tell.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{
    API_PORT, Architecture, AzureNames, Cluster, Distribution, KeyPath, Machine, Node, Outbound,
    Problem, Protocol, Role, Size, WarningCode,
};
use keelwright_netplan::Lock;

use super::graph::node_tags;
use super::os_image::{FORMS, Source};

/// Azure allows 50 tags, and 15 on a private zone. The rest are ours and the cloud controller's.
const MOST_TAGS: usize = 40;
const MOST_TAGS_WITH_ZONE: usize = 11;
/// The limit of storage accounts, which is the lowest.
const LONGEST_TAG_KEY: usize = 128;
const LONGEST_TAG_VALUE: usize = 256;
const LONGEST_DISK_NAME: usize = 80;
const LARGEST_AVAILABILITY_SET: usize = 200;
const LARGEST_BACKEND_POOL: usize = 1000;
const LARGEST_SET_OF_A_MANAGED_IMAGE: usize = 600;
const SYSTEM_DISK_SIZES: [Size; 2] = [Size::from_gib(30), Size::from_gib(4095)];
const DISK_TYPES: [&str; 5] = [
    "Standard_LRS",
    "StandardSSD_LRS",
    "StandardSSD_ZRS",
    "Premium_LRS",
    "Premium_ZRS",
];

struct Checker<'a> {
    cluster: &'a Cluster,
    lock: &'a Lock,
    names: AzureNames<'a>,
    problems: Vec<Problem>,
}

pub(crate) fn check(cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
    let Some(names) = cluster.azure_names() else {
        return Vec::new();
    };
    let mut checker = Checker {
        cluster,
        lock,
        names,
        problems: Vec::new(),
    };
    checker.tags();
    checker.networks();
    checker.borrowed_subnets();
    checker.egress();
    checker.machines();
    checker.group_sizes();
    checker.target_ports();
    checker.scale_sets();
    checker.problems
}

fn setting(key: &str) -> KeyPath {
    KeyPath::from("provider.azure").key(key)
}

impl<'a> Checker<'a> {
    /// The nodes of a pool all have the same fault, which is said once.
    fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn error(
        &mut self,
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.add(Problem::error(path.into(), cause.into(), fix.into()));
    }

    fn tags(&mut self) {
        let tags = &self.names.settings().tags;
        let has_zone = self.cluster.dns().private_zone.is_some()
            || matches!(self.cluster.distribution(), Distribution::OpenShift(_));
        let most = if has_zone {
            MOST_TAGS_WITH_ZONE
        } else {
            MOST_TAGS
        };
        if tags.len() > most {
            self.error(
                setting("tags"),
                format!("{} tags leave no room for Keelwright's own", tags.len()),
                format!("set at most {most}"),
            );
        }
        let mut seen = BTreeSet::new();
        for (key, value) in tags {
            let (path, folded) = (setting("tags").key(key), key.to_lowercase());
            let is_barred =
                |c: char| c.is_control() || r"<>%&\?/".contains(c) || has_zone && " :".contains(c);
            if key.is_empty() || key.len() > LONGEST_TAG_KEY || key.contains(is_barred) {
                let fix = r"use 1 to 128 characters, none of `<>%&\?/`, and beside a private zone no space or colon";
                self.error(path, "Azure does not take this as a tag's key", fix);
            } else if ["keelwright-", "microsoft", "azure", "windows"]
                .iter()
                .any(|reserved| folded.starts_with(reserved))
            {
                self.error(
                    path,
                    "keys that start like this are reserved",
                    "rename the tag",
                );
            } else if !seen.insert(folded) {
                self.error(
                    path,
                    "another key differs from this one only in letter case, which Azure ignores",
                    "remove one of them",
                );
            } else if value.chars().count() > LONGEST_TAG_VALUE || value.contains(char::is_control)
            {
                self.error(
                    path,
                    "Azure does not take this as a tag's value",
                    "use one line of at most 256 characters",
                );
            }
        }
    }

    fn networks(&mut self) {
        let cluster = self.cluster;
        let cidrs = &cluster.network().cidr;
        if !cidrs.is_empty() && !cidrs.iter().any(|cidr| cidr.is_ipv4()) {
            self.error(
                "network.cidr",
                "every network interface on Azure needs an IPv4 address",
                "add an IPv4 range, for dual stack",
            );
        }
        let mut borrowed = BTreeSet::new();
        for node in cluster.nodes() {
            let network = self.names.borrowed_network(self.lock.location_of(node));
            borrowed.insert(network.is_some());
        }
        if borrowed.len() > 1 {
            let cause = "some regions borrow a network and others do not, and a borrowed network is never peered";
            self.error(
                setting("existingNetworks"),
                cause,
                "name a network for every region, and peer them yourself",
            );
        }
        if cluster.dedicated_bastion().is_some()
            && borrowed.contains(&true)
            && !cluster
                .nodes()
                .iter()
                .any(|node| self.lock.location_of(node) == cluster.bastion_location())
        {
            self.error(
                "access.bastion",
                "no borrowed subnet is in the bastion's region",
                "put the bastion into a region that has nodes",
            );
        }
        if borrowed.contains(&true) && !cluster.network().nameservers.is_empty() {
            self.error(
                "network.nameservers",
                "a borrowed network keeps its own DNS servers",
                "set them on that network instead",
            );
        }
    }

    fn borrowed_subnets(&mut self) {
        for pool in self.cluster.pools() {
            let borrows = pool
                .locations
                .iter()
                .any(|region| self.names.borrowed_network(region).is_some());
            let path = pool.path.key("existingSubnet");
            if borrows
                && (pool.existing_subnet.is_none()
                    || pool.subnet.is_empty()
                    || pool.locations.len() > 1)
            {
                let fix = "give the pool one region, name a subnet in `existingSubnet`, and put its range or a part of it in `subnet`";
                self.error(
                    path,
                    "this pool is in a borrowed network, where Keelwright makes no subnet",
                    fix,
                );
            } else if !borrows && pool.existing_subnet.is_some() {
                self.error(
                    path,
                    "no network is borrowed in this pool's region",
                    "add it to provider.azure.existingNetworks",
                );
            }
        }
    }

    fn egress(&mut self) {
        let settings = self.names.settings();
        if settings.outbound != Outbound::UserDefinedRouting {
            return;
        }
        if settings.next_hop.is_none() && settings.existing_networks.is_empty() {
            let fix = "set nextHop to your appliance's address, or borrow subnets that have a route table";
            self.error(
                setting("outbound"),
                "no route is declared, so the nodes would have no way out",
                fix,
            );
        }
        let cluster = self.cluster;
        if cluster.has_public_api_load_balancer()
            || cluster.dedicated_bastion().is_some()
            || cluster.nodes().iter().any(|node| node.public_ip)
        {
            let cause = "replies from public addresses leave through the appliance, which will probably drop them";
            self.add(Problem::warning(
                WarningCode::OutboundRoute,
                setting("outbound"),
                cause,
                "set api.private and access.internal, or route `access.allow` straight back",
            ));
        }
    }

    fn machines(&mut self) {
        let cluster = self.cluster;
        if let Distribution::OpenShift(openshift) = cluster.distribution()
            && !matches!(Source::parse(&openshift.image), Some(Source::Vhd { .. }))
        {
            self.error(
                "distribution.openshift.image",
                "this is not the https URL of a .vhd or .vhd.gz file",
                "take it from `openshift-install coreos print-stream-json`",
            );
        }
        if let Some(machine) = cluster.dedicated_bastion() {
            self.machine(&machine, &"access.bastion.dedicated.machine".into());
        }
        for node in cluster.distinct_nodes() {
            self.machine(&node.machine, &node.path.key("machine"));
            self.architecture(node);
            if node.machine.image.is_none() && !cluster.distribution_kind().uses_ssh() {
                self.managed_image(&node.machine, &node.path.key("machine"));
            }
        }
        for node in cluster.nodes() {
            for volume in &node.volumes {
                self.disk_type(volume.disk_type.as_deref(), &node.path.key("volumes"));
                if node.name.len() + volume.name.len() >= LONGEST_DISK_NAME
                    || volume.name.eq_ignore_ascii_case("osdisk")
                {
                    let cause = format!(
                        "a node's name and {} make no name that a disk can have",
                        volume.name
                    );
                    self.error(
                        node.path.key("volumes"),
                        cause,
                        "give the volume a shorter or another name",
                    );
                }
            }
        }
    }

    fn machine(&mut self, machine: &Machine, path: &KeyPath) {
        if machine
            .image
            .as_deref()
            .is_some_and(|image| Source::parse(image).is_none())
        {
            let path = if machine.image == self.cluster.os().image {
                "os.image".into()
            } else {
                path.key("image")
            };
            self.error(
                path,
                "this names no image in a form that Azure takes",
                FORMS,
            );
        }
        let [smallest, largest] = SYSTEM_DISK_SIZES;
        if machine
            .disk
            .is_some_and(|disk| !(smallest..=largest).contains(&disk))
        {
            self.error(
                path.key("disk"),
                "Azure has no system disk of this size",
                format!("use {smallest} to {largest}"),
            );
        }
        self.disk_type(machine.disk_type.as_deref(), &path.key("diskType"));
        let source = machine.image.as_deref().and_then(Source::parse);
        if source.is_some_and(|it| it.is_managed()) {
            self.managed_image(machine, path);
        }
        let ours = format!("/subscriptions/{}/", self.names.settings().subscription).to_lowercase();
        if machine
            .disk_encryption_set
            .as_ref()
            .is_some_and(|it| !it.to_lowercase().starts_with(&ours))
        {
            self.error(
                path.key("diskEncryptionSet"),
                "a disk takes no encryption set of another subscription",
                "make one in the cluster's",
            );
        }
    }

    /// For a machine that boots from a managed image, which is what a VHD becomes.
    fn managed_image(&mut self, machine: &Machine, path: &KeyPath) {
        if machine.trusted_launch == Some(true) {
            let fix = "put it into a gallery, with the security type TrustedLaunchSupported, and name that in `image`";
            self.error(
                path.key("trustedLaunch"),
                "a managed image or an imported VHD cannot have Trusted Launch",
                fix,
            );
        }
    }

    /// A VHD becomes a managed image, and only a gallery's images can be for ARM.
    fn architecture(&mut self, node: &Node) {
        let is_imported = match &node.machine.image {
            Some(image) => matches!(Source::parse(image), Some(Source::Vhd { .. })),
            None => !self.cluster.distribution_kind().uses_ssh(),
        };
        if is_imported && node.machine.architecture() == Architecture::Arm64 {
            let fix = "put the image into a gallery and name it in `image`, or use an x64 size";
            self.error(
                node.path.key("machine"),
                "a VHD cannot be imported for an ARM machine",
                fix,
            );
        }
    }

    fn disk_type(&mut self, disk_type: Option<&str>, path: &KeyPath) {
        if let Some(unknown) = disk_type.filter(|disk_type| !DISK_TYPES.contains(disk_type)) {
            self.error(
                path.clone(),
                format!("{unknown:?} is not a supported disk type"),
                format!("use one of {}", DISK_TYPES.join(", ")),
            );
        }
    }

    fn scale_sets(&mut self) {
        let (cluster, settings) = (self.cluster, self.names.settings());
        for (pool, template) in cluster
            .pools()
            .iter()
            .filter_map(|it| Some((it, it.template.as_ref()?)))
        {
            if template.location != settings.location {
                self.error(
                    pool.path.key("location"),
                    "the cloud controller, on which the autoscaler relies, serves only the home region",
                    format!("put the pool in {}, or give it a `count`", settings.location),
                );
            }
            if template.public_ip {
                self.error(
                    pool.path.key("publicIp"),
                    "autoscaled nodes on Azure get no public addresses of their own",
                    "publish their ports with the pool's `loadBalancer`",
                );
            }
            let tags = node_tags(template);
            let distinct = BTreeSet::from_iter(tags.keys().map(|key| key.to_lowercase()));
            let marks = template.labels.len() + template.taints.len();
            if distinct.len() <= marks {
                self.error(
                    pool.path.clone(),
                    "two labels, or two taints, have the same key but for letter case, and the scale set has one tag for both",
                    "give each a key of its own",
                );
            } else if tags.len() + settings.tags.len() > MOST_TAGS {
                self.error(
                    pool.path.clone(),
                    "each label and taint of an autoscaled pool takes one of its scale set's tags",
                    format!("have fewer than {MOST_TAGS} labels, taints and `provider.azure.tags` together"),
                );
            }
            let is_managed = match template.machine.image.as_deref().map(Source::parse) {
                Some(source) => source.is_some_and(|it| it.is_managed()),
                None => !cluster.distribution_kind().uses_ssh(),
            };
            if is_managed && pool.most_nodes() > LARGEST_SET_OF_A_MANAGED_IMAGE {
                self.error(
                    pool.path.key("autoscale").key("max"),
                    format!("a scale set that boots a managed image or an imported VHD holds {LARGEST_SET_OF_A_MANAGED_IMAGE} machines"),
                    "split the pool, or name a gallery's image in `image`",
                );
            }
        }
    }

    fn target_ports(&mut self) {
        let cluster = self.cluster;
        for pool in cluster.pools() {
            let Some(balancer) = &pool.load_balancer else {
                continue;
            };
            let has_api = pool.role == Role::ControlPlane
                && (balancer.private || cluster.has_public_api_load_balancer());
            let mut taken = Vec::from_iter(has_api.then_some((API_PORT, Protocol::Tcp)));
            for service in balancer.ports.iter() {
                let target = (service.target_port(), service.protocol);
                if taken.contains(&target) {
                    let cause = format!(
                        "Azure takes one rule for each target port, and {} has one already",
                        target.0
                    );
                    self.error(
                        pool.path.key("loadBalancer").key("ports"),
                        cause,
                        "remove this port, or give it another `targetPort`",
                    );
                }
                taken.push(target);
            }
        }
    }

    fn group_sizes(&mut self) {
        let (cluster, pools) = (self.cluster, self.cluster.pools().iter());
        for pool in pools.filter(|it| it.count() > LARGEST_AVAILABILITY_SET) {
            let unzoned = self.by_region(
                cluster
                    .nodes_of(pool)
                    .iter()
                    .filter(|node| node.zone.is_none()),
            );
            if unzoned
                .values()
                .any(|count| *count > LARGEST_AVAILABILITY_SET)
            {
                let cause =
                    format!("an availability set holds {LARGEST_AVAILABILITY_SET} machines");
                self.error(
                    pool.path.clone(),
                    cause,
                    "set machine.zones, or split the pool",
                );
            }
        }
        let is_balanced = self.names.settings().outbound == Outbound::LoadBalancer;
        if is_balanced
            && self
                .by_region(cluster.nodes().iter())
                .values()
                .any(|count| *count > LARGEST_BACKEND_POOL)
        {
            let cause = format!(
                "a load balancer's address is a way out for {LARGEST_BACKEND_POOL} machines at most"
            );
            self.add(Problem::warning(
                WarningCode::OutboundRoute,
                setting("outbound"),
                cause,
                "use `outbound: natGateway`",
            ));
        }
    }

    fn by_region(&self, nodes: impl Iterator<Item = &'a Node>) -> BTreeMap<&'a str, usize> {
        let mut counts = BTreeMap::new();
        for node in nodes {
            *counts.entry(self.lock.location_of(node)).or_default() += 1;
        }
        counts
    }
}

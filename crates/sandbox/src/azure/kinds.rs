//! The resource types, and the manners of each.

use super::error::Result;
use super::write::Write;
use super::{
    Tenant, balancers, compute, dns, identity, interfaces, networks, scale_sets, security, storage,
    vms,
};

/// How a write or a delete is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResponseMode {
    /// It is done, with this status when it created something.
    Done(u16),
    /// 201 or 200, with the resource and an `Azure-AsyncOperation` header.
    Started,
    /// As `Started`, but the resource already says that it has succeeded.
    StartedQuietly,
    /// 202 with both headers, and no resource.
    Accepted,
    /// 202 with a `Location` header only.
    Redirected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Etag {
    None,
    Weak,
    Counter,
    Bare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Region,
    Global,
    /// It has neither a location nor tags.
    Nowhere,
}

pub(super) struct Kind {
    pub(super) name: &'static str,
    /// The kind in the sandbox's own list.
    pub(super) listed_as: &'static str,
    pub(super) place: Place,
    pub(super) put: ResponseMode,
    pub(super) delete: ResponseMode,
    pub(super) etag: Etag,
    pub(super) has_state: bool,
    /// Lists of sub-resources that live in its document.
    pub(super) parts: &'static [&'static str],
    /// The error for deleting one that something refers to. Empty where that is allowed.
    pub(super) in_use: &'static str,
    /// Checks a document against the type's own rules, and adds what the service adds.
    pub(super) prepare: fn(&mut Tenant, &mut Write<'_, '_>) -> Result<()>,
}

/// The parts that also have URLs of their own.
pub(super) const ADDRESSABLE_PARTS: [&str; 5] = [
    "backendAddressPools",
    "routes",
    "securityRules",
    "subnets",
    "virtualNetworkPeerings",
];

const NETWORK_RESOURCE: Kind = Kind {
    name: "",
    listed_as: "",
    place: Place::Region,
    put: ResponseMode::Started,
    delete: ResponseMode::Accepted,
    etag: Etag::Weak,
    has_state: true,
    parts: &[],
    in_use: "",
    prepare: |_, _| Ok(()),
};
const COMPUTE_RESOURCE: Kind = Kind {
    etag: Etag::None,
    ..NETWORK_RESOURCE
};
const IMMEDIATE: Kind = Kind {
    put: ResponseMode::Done(201),
    delete: ResponseMode::Done(200),
    has_state: false,
    ..COMPUTE_RESOURCE
};
const RECORD: Kind = Kind {
    listed_as: "dnsRecord",
    place: Place::Nowhere,
    etag: Etag::Bare,
    prepare: dns::prepare_record,
    ..IMMEDIATE
};

pub(super) const GROUP: &str = "Microsoft.Resources/resourceGroups";
pub(super) const NETWORK: &str = "Microsoft.Network/virtualNetworks";
pub(super) const ADDRESS: &str = "Microsoft.Network/publicIPAddresses";
pub(super) const BALANCER: &str = "Microsoft.Network/loadBalancers";
pub(super) const INTERFACE: &str = "Microsoft.Network/networkInterfaces";
pub(super) const LINK: &str = "Microsoft.Network/privateDnsZones/virtualNetworkLinks";
pub(super) const VM: &str = "Microsoft.Compute/virtualMachines";
pub(super) const SCALE_SET: &str = "Microsoft.Compute/virtualMachineScaleSets";
pub(super) const INSTANCE: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines";
pub(super) const DISK: &str = "Microsoft.Compute/disks";
pub(super) const IDENTITY: &str = "Microsoft.ManagedIdentity/userAssignedIdentities";
pub(super) const ROLE_ASSIGNMENT: &str = "Microsoft.Authorization/roleAssignments";
pub(super) const ACCOUNT: &str = "Microsoft.Storage/storageAccounts";

#[rustfmt::skip]
static KINDS: &[Kind] = &[
    Kind { name: GROUP, listed_as: "resourceGroup", delete: ResponseMode::Redirected, has_state: true, ..IMMEDIATE },
    Kind { name: NETWORK, listed_as: "network", parts: &["subnets", "virtualNetworkPeerings"],
        prepare: networks::prepare_network, ..NETWORK_RESOURCE },
    Kind { name: ADDRESS, listed_as: "publicIp", in_use: "PublicIPAddressCannotBeDeleted",
        prepare: networks::prepare_address, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/natGateways", listed_as: "natGateway", in_use: "InUseNatGatewayCannotBeDeleted",
        prepare: networks::prepare_nat_gateway, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/routeTables", listed_as: "routeTable", parts: &["routes"],
        in_use: "InUseRouteTableCannotBeDeleted", prepare: networks::prepare_route_table, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/networkSecurityGroups", listed_as: "securityGroup", parts: &["securityRules"],
        in_use: "InUseNetworkSecurityGroupCannotBeDeleted", prepare: security::prepare, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/applicationSecurityGroups", listed_as: "applicationSecurityGroup",
        in_use: "InUseApplicationSecurityGroupCannotBeDeleted", ..NETWORK_RESOURCE },
    Kind { name: BALANCER, listed_as: "loadBalancer", put: ResponseMode::StartedQuietly, prepare: balancers::prepare,
        parts: &["frontendIPConfigurations", "backendAddressPools", "loadBalancingRules", "probes", "outboundRules", "inboundNatRules"],
        ..NETWORK_RESOURCE },
    Kind { name: INTERFACE, listed_as: "networkInterface", put: ResponseMode::Done(201), parts: &["ipConfigurations"],
        in_use: "NicInUse", prepare: interfaces::prepare, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/dnsZones", listed_as: "dnsZone", place: Place::Global, etag: Etag::Bare,
        delete: ResponseMode::Accepted, prepare: dns::prepare_zone, ..IMMEDIATE },
    Kind { name: "Microsoft.Network/privateDnsZones", listed_as: "dnsZone", place: Place::Global, etag: Etag::Bare,
        put: ResponseMode::Accepted, prepare: dns::prepare_zone, ..NETWORK_RESOURCE },
    Kind { name: LINK, listed_as: "dnsLink", place: Place::Global, etag: Etag::Bare, put: ResponseMode::Accepted,
        prepare: dns::prepare_link, ..NETWORK_RESOURCE },
    Kind { name: "Microsoft.Network/dnsZones/A", ..RECORD },
    Kind { name: "Microsoft.Network/dnsZones/AAAA", ..RECORD },
    Kind { name: "Microsoft.Network/dnsZones/CNAME", ..RECORD },
    Kind { name: "Microsoft.Network/dnsZones/SRV", ..RECORD },
    Kind { name: "Microsoft.Network/dnsZones/TXT", ..RECORD },
    Kind { name: "Microsoft.Network/privateDnsZones/A", ..RECORD },
    Kind { name: "Microsoft.Network/privateDnsZones/AAAA", ..RECORD },
    Kind { name: "Microsoft.Network/privateDnsZones/CNAME", ..RECORD },
    Kind { name: "Microsoft.Network/privateDnsZones/SRV", ..RECORD },
    Kind { name: "Microsoft.Network/privateDnsZones/TXT", ..RECORD },
    Kind { name: VM, listed_as: "machine", etag: Etag::Counter, prepare: vms::prepare, ..COMPUTE_RESOURCE },
    Kind { name: SCALE_SET, listed_as: "scaleSet", etag: Etag::Counter, prepare: scale_sets::prepare, ..COMPUTE_RESOURCE },
    Kind { name: INSTANCE, listed_as: "machine", etag: Etag::Counter, prepare: scale_sets::prepare_instance, ..COMPUTE_RESOURCE },
    Kind { name: DISK, listed_as: "volume", put: ResponseMode::Accepted, in_use: "OperationNotAllowed",
        prepare: compute::prepare_disk, ..COMPUTE_RESOURCE },
    Kind { name: "Microsoft.Compute/diskEncryptionSets", listed_as: "diskEncryptionSet", in_use: "OperationNotAllowed", ..COMPUTE_RESOURCE },
    Kind { name: "Microsoft.Compute/images", listed_as: "image", prepare: compute::prepare_image, ..COMPUTE_RESOURCE },
    Kind { name: "Microsoft.Compute/availabilitySets", listed_as: "availabilitySet", put: ResponseMode::Done(200),
        in_use: "OperationNotAllowed", prepare: compute::prepare_availability_set, ..IMMEDIATE },
    Kind { name: IDENTITY, listed_as: "identity", prepare: identity::prepare_identity, ..IMMEDIATE },
    Kind { name: ROLE_ASSIGNMENT, listed_as: "roleAssignment", place: Place::Nowhere,
        prepare: identity::prepare_assignment, ..IMMEDIATE },
    Kind { name: ACCOUNT, listed_as: "storageAccount", put: ResponseMode::Redirected, has_state: true,
        prepare: storage::prepare_account, ..IMMEDIATE },
    Kind { name: "Microsoft.Storage/storageAccounts/blobServices/containers", listed_as: "container", place: Place::Nowhere,
        prepare: storage::prepare_container, ..IMMEDIATE },
];

impl Kind {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        KINDS
            .iter()
            .find(|kind| kind.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn namespace(&self) -> &'static str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// Whether the regional network provider handles it, with its locks and its error codes.
    pub(super) fn is_networking(&self) -> bool {
        self.etag == Etag::Weak
    }
}

/// The error for dropping a part that something refers to.
pub(super) fn part_in_use(part_id: &str) -> &'static str {
    match part_id.contains("/subnets/") {
        true => "InUseSubnetCannotBeDeleted",
        false => "LoadBalancerBackendAddressPoolInUse",
    }
}

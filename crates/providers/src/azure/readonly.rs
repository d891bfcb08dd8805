//! Takes out of a network resource what only Azure may set, so that the rest can be sent back.

use serde_json::{Map, Value};

use super::arm::Api;

/// Beside the properties of a resource, or of an entry in one of its lists.
const ENVELOPE: [&str; 3] = ["etag", "id", "type"];

/// The read-only properties of each type, and of the entries in each list: mostly references back
/// from whatever uses it.
const PROPERTIES: [(&str, &[&str]); 15] = [
    (
        "backendAddressPools",
        &[
            "backendIPConfigurations",
            "inboundNatRules",
            "loadBalancingRules",
            "outboundRule",
            "outboundRules",
        ],
    ),
    (
        "frontendIPConfigurations",
        &[
            "inboundNatPools",
            "inboundNatRules",
            "loadBalancingRules",
            "outboundRules",
        ],
    ),
    ("inboundNatRules", &["backendIPConfiguration"]),
    ("ipConfigurations", &["privateLinkConnectionProperties"]),
    ("loadBalancingRules", &["allowBackendPortConflict"]),
    ("natGateways", &["subnets"]),
    (
        "networkInterfaces",
        &[
            "allowPort25Out",
            "defaultOutboundConnectivityEnabled",
            "dscpConfiguration",
            "hostedWorkloads",
            "macAddress",
            "primary",
            "privateEndpoint",
            "tapConfigurations",
            "virtualMachine",
            "vnetEncryptionSupported",
        ],
    ),
    (
        "networkSecurityGroups",
        &[
            "defaultSecurityRules",
            "flowLogs",
            "networkInterfaces",
            "subnets",
        ],
    ),
    ("probes", &["loadBalancingRules"]),
    (
        "publicIPAddresses",
        &["ipAddress", "ipConfiguration", "natGateway"],
    ),
    ("routeTables", &["subnets"]),
    ("routes", &["hasBgpOverride"]),
    (
        "subnets",
        &[
            "ipConfigurationProfiles",
            "ipConfigurations",
            "privateEndpoints",
            "purpose",
            "resourceNavigationLinks",
            "serviceAssociationLinks",
        ],
    ),
    (
        "virtualNetworkPeerings",
        &[
            "remoteGateways",
            "remoteVirtualNetworkEncryption",
            "routeServiceVips",
        ],
    ),
    ("virtualNetworks", &["defaultPublicNatGateway", "flowLogs"]),
];

const EVERYWHERE: [&str; 2] = ["provisioningState", "resourceGuid"];
const DNS_SETTINGS: [&str; 4] = [
    "appliedDnsServers",
    "fqdn",
    "internalDomainNameSuffix",
    "internalFqdn",
];

pub(super) fn stripped(document: &Value, api: Api) -> Value {
    let mut document = document.clone();
    strip(&mut document, api.collection);
    // A spec states the SKU itself, and one that Azure has added to may not be sent back.
    remove(document.as_object_mut(), &["sku"]);
    document
}

fn strip(resource: &mut Value, collection: &str) {
    let Some(Value::Object(properties)) = resource.get_mut("properties") else {
        return;
    };
    let own = PROPERTIES
        .iter()
        .find(|(name, _)| *name == collection)
        .map_or(&[][..], |(_, own)| own);
    remove(Some(properties), own);
    remove(Some(properties), &EVERYWHERE);
    remove(
        properties
            .get_mut("dnsSettings")
            .and_then(Value::as_object_mut),
        &DNS_SETTINGS,
    );
    // A pool lists the interfaces that name it among the addresses that it was given.
    if let Some(Value::Array(addresses)) = properties.get_mut("loadBalancerBackendAddresses") {
        addresses
            .retain(|address| address["properties"]["networkInterfaceIPConfiguration"].is_null());
    }
    for (list, entries) in properties {
        entries
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|entry| strip(entry, list));
    }
    remove(resource.as_object_mut(), &ENVELOPE);
}

fn remove(members: Option<&mut Map<String, Value>>, keys: &[&str]) {
    if let Some(members) = members {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_networks_subnets_are_sent_back_without_their_users() {
        let found = json!({"id": "n", "etag": "1", "name": "n", "properties": {"resourceGuid": "g", "subnets": [
            {"id": "s", "name": "s", "properties": {"routeTable": {"id": "r"}, "ipConfigurations": [{"id": "i"}]}},
        ]}});
        let expected = json!({"name": "n", "properties": {"subnets": [{"name": "s", "properties": {"routeTable": {"id": "r"}}}]}});
        assert_eq!(stripped(&found, Api::network("virtualNetworks")), expected);
    }
}

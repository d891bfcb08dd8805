//! What others set on a cluster's resources in Azure.

use std::time::UNIX_EPOCH;

use keelwright_providers::{EngineError, Goal, Hold};
use serde_json::{Value, json};

use crate::azure::{MACHINE, SMALL, arm};
use crate::trial::Trial;

pub(crate) fn path(resource: &str) -> String {
    format!("prod-rg/providers/Microsoft.{resource}")
}

pub(crate) async fn get(trial: &Trial, resource: &str) -> Value {
    arm(trial, "GET", &path(resource), Value::Null).await
}

/// Makes a resource, and returns a reference to it.
pub(crate) async fn plant(trial: &Trial, resource: &str, mut document: Value) -> Value {
    document["location"] = "westus2".into();
    json!({"id": arm(trial, "PUT", &path(resource), document).await["id"]})
}

/// Sets the value at a JSON pointer; one that ends in `-` adds to a list.
pub(crate) async fn set(trial: &Trial, resource: &str, pointer: &str, value: Value) {
    let mut document = get(trial, resource).await;
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    match document.pointer_mut(parent).unwrap() {
        Value::Array(list) => list.push(value),
        object => object[key] = value,
    }
    arm(trial, "PUT", &path(resource), document).await;
}

fn with(settings: &str) -> String {
    SMALL.replace("westus2}", &format!("westus2, {settings}}}"))
        + "dns: {privateZone: prod.internal}\n"
}

#[tokio::test]
async fn an_extra_address_on_an_interface_stays_and_costs_no_machine() {
    let mut trial = Trial::running(SMALL).await;
    let interface = "Network/networkInterfaces/prod-main-01-nic";
    let subnet =
        get(&trial, interface).await["properties"]["ipConfigurations"][0]["properties"]["subnet"]
            .take();
    let extra = json!({"name": "extra", "properties": {"subnet": subnet, "primary": false}});
    set(&trial, interface, "/properties/ipConfigurations/-", extra).await;
    assert_eq!(trial.survey(Goal::APPLY).await.changes(), []);

    trial.edit(&with("tags: {team: blue}"));
    assert!(
        trial
            .reach(Goal::APPLY)
            .await
            .iter()
            .all(|it| !it.starts_with("replace"))
    );
    assert_eq!(
        get(&trial, interface).await["properties"]["ipConfigurations"][1]["name"],
        "extra"
    );
}

#[tokio::test]
async fn what_the_file_has_no_key_for_survives_a_write_to_every_resource() {
    let mut trial = Trial::running(&with("outbound: natGateway")).await;
    let address =
        json!({"sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}});
    let address = plant(&trial, "Network/publicIPAddresses/theirs", address).await;
    let group = plant(&trial, "Network/networkSecurityGroups/theirs", json!({})).await;
    let table = plant(&trial, "Network/routeTables/theirs", json!({})).await;
    let network = "Network/virtualNetworks/prod-westus2-vnet";
    let zone = "Network/privateDnsZones/prod.internal";
    let (link, record) = (
        format!("{zone}/virtualNetworkLinks/prod-westus2-network-link"),
        format!("{zone}/A/controlplane"),
    );
    let theirs = [
        (
            "Network/networkInterfaces/prod-main-01-nic",
            "/properties/networkSecurityGroup",
            group,
        ),
        (
            "Network/natGateways/prod-westus2-nat",
            "/properties/publicIpAddresses/-",
            address,
        ),
        (
            "Network/publicIPAddresses/prod-westus2-nat-v4",
            "/properties/dnsSettings",
            json!({"domainNameLabel": "egress"}),
        ),
        (
            network,
            "/properties/addressSpace/addressPrefixes/-",
            json!("192.168.0.0/24"),
        ),
        (
            network,
            "/properties/subnets/0/properties/routeTable",
            table,
        ),
        (
            "Compute/disks/prod-main-01_data",
            "/properties/networkAccessPolicy",
            json!("DenyAll"),
        ),
        (
            "Compute/availabilitySets/prod-westus2-main",
            "/properties/proximityPlacementGroup",
            json!({"name": "near"}),
        ),
        (
            &link,
            "/properties/resolutionPolicy",
            json!("NxDomainRedirect"),
        ),
        (&record, "/properties/metadata/owner", json!("ops")),
    ];
    for (resource, pointer, value) in theirs.clone() {
        set(&trial, resource, pointer, value).await;
    }
    assert_eq!(trial.survey(Goal::APPLY).await.changes(), []);

    set(&trial, &record, "/properties/ttl", json!(1)).await;
    trial.edit(&with("outbound: natGateway, tags: {team: blue}").replace("10GiB", "20GiB"));
    trial.reach(Goal::APPLY).await;
    for (resource, pointer, value) in theirs {
        let mut document = get(&trial, resource).await;
        let mut found = document
            .pointer_mut(&pointer.replace("/-", "/1"))
            .map(Value::take)
            .unwrap_or_default();
        found.as_object_mut().map(|it| it.remove("fqdn"));
        assert_eq!(found, value, "{resource}{pointer}");
    }
}

#[tokio::test]
async fn a_machine_keeps_the_identities_of_others_when_ours_goes_and_comes() {
    let mut trial = Trial::running(SMALL).await;
    let theirs = plant(
        &trial,
        "ManagedIdentity/userAssignedIdentities/a-identity",
        json!({}),
    )
    .await;
    let theirs = theirs["id"].as_str().unwrap();
    let identity =
        json!({"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": {theirs: {}}});
    arm(&trial, "PATCH", MACHINE, json!({"identity": identity})).await;
    for (addons, count) in [
        ("addons: {cloudController: false, storage: false}", 1),
        ("", 2),
    ] {
        trial.edit(&format!("{SMALL}{addons}"));
        trial.reach(Goal::APPLY).await;
        let identity = arm(&trial, "GET", MACHINE, Value::Null).await["identity"].take();
        let assigned = identity["userAssignedIdentities"].as_object().unwrap();
        assert_eq!(identity["type"], "SystemAssigned, UserAssigned");
        assert!(
            assigned.len() == count && assigned.contains_key(theirs),
            "{identity}"
        );
    }
}

#[tokio::test]
async fn of_two_operators_who_both_saw_no_hold_only_the_first_goes_on() {
    let trial = Trial::new(SMALL).await;
    let (provider, blueprint) = (trial.engine.provider(), &trial.blueprint);
    let [ada, bob] = ["ada", "bob"].map(|name| Hold::new(name, name, UNIX_EPOCH));
    provider.place_hold(blueprint, &ada).await.unwrap();
    provider.place_hold(blueprint, &bob).await.unwrap_err();
    let refused = trial.engine.take_hold(blueprint, &bob).await;
    assert!(matches!(refused, Err(EngineError::Held(_))));
}

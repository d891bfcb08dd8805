//! What is particular to Azure: its layouts, and sharing resources with others.

use std::time::Duration;

use keelwright_lifecycle::Intent;
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_sandbox::Service;
use keelwright_tests::{Shape, Trial, listed, whole_life};
use serde_json::{Value, json};

pub(crate) const K3S: Shape = Shape(ProviderKind::Azure, DistributionKind::K3s);
const GROUPS: &str = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups";

/// `path` is a group's name, then what follows `providers/Microsoft.` in a resource's id.
fn id(path: &str) -> String {
    format!(
        "{GROUPS}/{}",
        path.replacen('/', "/providers/Microsoft.", 1)
    )
}

async fn call(trial: &Trial, method: &str, path: &str, body: Value) -> Value {
    let versions = [
        ("privateDnsZones", "2024-06-01"),
        ("dnsZones", "2018-05-01"),
        ("disks", "2025-01-02"),
        ("Compute", "2025-04-01"),
        ("Authorization", "2022-04-01"),
        ("Network", "2025-05-01"),
    ];
    let version = versions
        .iter()
        .find(|(part, _)| path.contains(part))
        .map_or("2021-04-01", |(_, version)| version);
    let reply = trial
        .sandbox
        .call(
            Service::Azure,
            method,
            &format!("{}?api-version={version}", id(path)),
            body,
        )
        .await
        .unwrap();
    assert!(reply.status < 300, "{method} {path}: {reply:?}");
    reply.body
}

pub(crate) async fn get(trial: &Trial, path: &str) -> Value {
    call(trial, "GET", path, Value::Null).await
}

/// Writes as someone else in the subscription, and waits until Azure has finished.
async fn put(trial: &Trial, path: &str, body: Value) {
    call(trial, "PUT", path, body).await;
    while get(trial, path).await["properties"]["provisioningState"]
        .as_str()
        .is_some_and(|state| state != "Succeeded")
    {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// The sorted values at `pointer` in each entry of a list.
pub(crate) fn each(list: &Value, pointer: &str) -> Vec<String> {
    let values = list
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry.pointer(pointer).unwrap());
    let mut values: Vec<String> = values
        .map(|value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        })
        .collect();
    values.sort();
    values
}

fn push(document: &mut Value, list: &str, entry: Value) {
    document["properties"][list]
        .as_array_mut()
        .unwrap()
        .push(entry);
}

#[tokio::test]
async fn the_kubeadm_example_lives() {
    whole_life(&Trial::example("azure-kubeadm").await, &["machine"]).await;
}

#[tokio::test]
async fn the_multi_region_example_lives() {
    whole_life(
        &Trial::example("azure-talos-multiregion").await,
        &["machine"],
    )
    .await;
}

#[tokio::test]
async fn dual_stack_behind_a_nat_gateway_lives() {
    let mut file = K3S.cluster(1, 1);
    file["provider"]["azure"]["outbound"] = json!("natGateway");
    file["network"] = json!({"cidr": ["10.0.0.0/16", "fd00:1::/48"]});
    file["pools"][1]["loadBalancer"] = json!({"private": true, "ports": [80]});
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "20GiB", "format": "ext4"}]);
    file["pools"][1]["machine"]["zones"] = json!([2]);
    whole_life(&Trial::new(file).await, &["loadBalancer"]).await;
}

#[tokio::test]
async fn nodes_in_other_regions_are_kept_from_the_cloud_controllers_load_balancers() {
    let mut file = K3S.cluster(1, 2);
    file["pools"][1]["location"] = json!(["westus2", "eastus2"]);
    let trial = Trial::running(file).await;
    for (node, expected) in [
        ("demo-work-01", Value::Null),
        ("demo-work-02", json!("true")),
    ] {
        let node = trial
            .kubernetes("GET", &format!("/api/v1/nodes/{node}"), &Value::Null)
            .unwrap();
        assert_eq!(
            node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"],
            expected
        );
    }
}

#[tokio::test]
async fn what_the_cloud_controller_added_survives_our_writes_and_goes_on_destroy() {
    let mut trial = Trial::running(K3S.cluster(1, 1)).await;
    let [balancer, group, interface, address] = [
        "loadBalancers/demo-westus2",
        "networkSecurityGroups/demo-westus2-nsg",
        "networkInterfaces/demo-work-01-nic",
        "publicIPAddresses/demo-a1",
    ]
    .map(|path| format!("demo-rg/Network/{path}"));
    let tags = json!({"k8s-azure-cluster-name": "demo"});
    put(&trial, &address, json!({"location": "westus2", "tags": tags, "sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}})).await;
    let mut document = get(&trial, &balancer).await;
    push(
        &mut document,
        "frontendIPConfigurations",
        json!({"name": "a1", "properties": {"publicIPAddress": {"id": id(&address)}}}),
    );
    push(
        &mut document,
        "backendAddressPools",
        json!({"name": "demo"}),
    );
    document["tags"]["policy"] = json!("kept");
    put(&trial, &balancer, document).await;
    let rule = json!({"priority": 500, "protocol": "Tcp", "access": "Allow", "direction": "Inbound", "sourceAddressPrefix": "Internet", "sourcePortRange": "*", "destinationAddressPrefix": "*", "destinationPortRange": "8443"});
    put(
        &trial,
        &format!("{group}/securityRules/k8s-azure-lb_allow"),
        json!({"properties": rule}),
    )
    .await;
    let mut document = get(&trial, &interface).await;
    push(
        &mut document["properties"]["ipConfigurations"][0],
        "loadBalancerBackendAddressPools",
        json!({"id": format!("{}/backendAddressPools/demo", id(&balancer))}),
    );
    put(&trial, &interface, document).await;
    assert_eq!(trial.plan().await.changes, []);

    trial.file["provider"]["azure"]["tags"] = json!({"team": "blue"});
    trial.file["pools"][1]["loadBalancer"] = json!({"ports": [80]});
    trial.apply().await;
    assert_eq!(
        get(&trial, "demo-rg/Compute/disks/demo-work-01_OSDisk").await["tags"]["team"],
        "blue"
    );
    trial.file = K3S.cluster(1, 1);
    trial.apply().await;

    let document = get(&trial, &balancer).await;
    assert_eq!(
        each(&document["properties"]["frontendIPConfigurations"], "/name"),
        ["a1", "keelwright-api-v4", "keelwright-outbound-v4"]
    );
    assert_eq!(
        (&document["tags"]["policy"], &document["tags"]["team"]),
        (&json!("kept"), &Value::Null)
    );
    assert_eq!(
        each(
            &get(&trial, &group).await["properties"]["securityRules"],
            "/name"
        ),
        ["k8s-azure-lb_allow", "keelwright-operators-v4"]
    );
    let pools = each(
        &get(&trial, &interface).await["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"],
        "/id",
    );
    assert!(pools.len() == 2 && pools[0].ends_with("/demo"), "{pools:?}");

    let destroyed = trial.succeed(Intent::destroy()).await.changes;
    assert!(
        destroyed
            .iter()
            .any(|change| change.leftover && change.name == "demo-a1")
    );
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn destroy_keeps_the_group_for_a_strangers_resource_and_a_claims_disk() {
    let trial = Trial::running(K3S.cluster(1, 0)).await;
    let disk = json!({"location": "westus2", "tags": {"k8s-azure-created-by": "kubernetes-azure-dd"}, "sku": {"name": "StandardSSD_LRS"}, "properties": {"diskSizeGB": 4, "creationData": {"createOption": "Empty"}}});
    put(&trial, "demo-rg/Compute/disks/pvc-1", disk).await;
    put(
        &trial,
        "demo-rg/Network/routeTables/theirs",
        json!({"location": "westus2"}),
    )
    .await;
    for (delete_volumes, expected) in [
        (false, &["demo-rg", "pvc-1", "routeTables/theirs"][..]),
        (true, &["demo-rg", "routeTables/theirs"][..]),
    ] {
        let mut kept: Vec<String> = trial
            .succeed(Intent::destroy().deleting_volumes(delete_volumes))
            .await
            .kept
            .into_iter()
            .map(|kept| kept.name)
            .collect();
        kept.sort();
        assert_eq!(kept, expected);
        assert_eq!(trial.resources().await.len(), expected.len());
    }
}

#[tokio::test]
async fn a_borrowed_group_network_and_zones_are_left_as_they_were() {
    let mut file = K3S.cluster(1, 1);
    file["provider"]["azure"]["existingResourceGroup"] = json!("team");
    file["provider"]["azure"]["existingNetworks"] =
        json!([{"name": "spoke", "resourceGroup": "network"}]);
    file["network"] = json!({"cidr": "10.20.0.0/16"});
    file["dns"] = json!({"privateZone": {"name": "corp.internal", "resourceGroup": "dns"}, "publicZone": {"name": "example.com", "resourceGroup": "dns"}});
    for (pool, name) in ["servers", "apps"].into_iter().enumerate() {
        file["pools"][pool]["existingSubnet"] = json!(name);
        file["pools"][pool]["subnet"] = json!(format!("10.20.{pool}.0/24"));
    }
    let trial = Trial::new(file).await;
    trial.plan().await;
    let paths = [
        "team",
        "team/Authorization/roleAssignments",
        "network/Network/virtualNetworks/spoke",
        "dns/Network/privateDnsZones/corp.internal/ALL",
        "dns/Network/privateDnsZones/corp.internal/virtualNetworkLinks",
        "dns/Network/dnsZones/example.com/recordsets",
    ];
    let look = async || {
        let mut documents = Vec::new();
        for path in paths {
            documents.push(get(&trial, path).await);
        }
        documents
    };
    let before = look().await;
    whole_life(&trial, &[]).await;
    assert_eq!(look().await, before);
    let writes: Vec<String> = trial
        .sandbox
        .requests()
        .unwrap()
        .into_iter()
        .filter(|request| request.write)
        .map(|request| request.path)
        .collect();
    assert!(
        writes
            .iter()
            .any(|path| path.ends_with("/dnsZones/example.com/CNAME/api.demo")),
        "{writes:?}"
    );
    assert!(
        writes
            .iter()
            .all(|path| !path.contains("/spoke") || path.contains("/roleAssignments/")),
        "{writes:?}"
    );
}

#[tokio::test]
async fn sizes_zones_and_quota_are_refused_before_any_write() {
    let edits = [
        (
            "machine",
            json!({"type": "Standard_D2s_v55"}),
            "such as Standard_D2s_v5",
        ),
        (
            "machine",
            json!({"type": "Standard_D2s_v5", "zones": [3]}),
            "zone 3 of ukwest",
        ),
        ("count", json!(199), "quota"),
    ];
    for (key, value, expected) in edits {
        let mut file = K3S.cluster(1, 1);
        file["provider"]["azure"]["location"] = json!("ukwest");
        file["pools"][1]["machine"]["type"] = json!("Standard_D32s_v5");
        // It takes most of the family's quota.
        let large = json!({"name": "large", "count": 199, "machine": file["pools"][1]["machine"]});
        file["pools"].as_array_mut().unwrap().push(large);
        file["pools"][1][key] = value;
        let trial = Trial::new(file).await;
        let error = trial.fail(Intent::apply()).await;
        assert!(error.contains(expected), "{error}");
        assert!(
            trial
                .sandbox
                .requests()
                .unwrap()
                .iter()
                .all(|request| !request.write)
        );
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn deallocated_machines_are_drift_and_are_started() {
    let trial = Trial::running(K3S.cluster(1, 1)).await;
    let machines = ["demo-control-01", "demo-work-01"];
    for machine in machines {
        let action = format!("demo-rg/Compute/virtualMachines/{machine}/deallocate");
        call(&trial, "POST", &action, Value::Null).await;
    }
    let planned = listed(&trial.plan().await.changes);
    assert_eq!(
        planned,
        machines.map(|machine| format!("update machine {machine}"))
    );
    trial.apply().await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn an_idle_plan_lists_by_kind() {
    let trial = Trial::running(K3S.cluster(1, 2)).await;
    let before = trial.sandbox.requests().unwrap().len();
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
    let requests = trial.sandbox.requests().unwrap().split_off(before);
    assert!(
        requests
            .iter()
            .all(|request| !request.write && !request.path.contains("demo-work")),
        "{requests:#?}"
    );
}

#[tokio::test]
async fn machines_let_go_of_the_identity_with_the_last_driver() {
    let mut trial = Trial::running(K3S.cluster(1, 0)).await;
    trial.file["addons"] = json!({"cloudController": false, "storage": false});
    let made = trial.apply().await.changes;
    assert!(made.iter().any(|change| change.kind == "identity"));
    assert_eq!(trial.plan().await.changes, []);
}

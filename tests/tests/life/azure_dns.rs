//! Azure's DNS zones, and the records that a cluster keeps in them.

use keelwright_lifecycle::Intent;
use keelwright_model::Stage;
use keelwright_tests::Trial;
use serde_json::json;

use crate::azure::{K3S, each, get};

#[tokio::test]
async fn the_zone_holds_every_regions_frontend() {
    let trial = Trial::example("azure-talos-multiregion").await;
    trial.succeed(Intent::apply().until(Stage::Network)).await;
    let zone = "atlas-rg/Network/privateDnsZones/atlas.internal";
    let (mut frontends, records) = (Vec::new(), get(&trial, &format!("{zone}/ALL")).await);
    for region in ["uksouth", "ukwest", "northeurope"] {
        let balancer = get(
            &trial,
            &format!("atlas-rg/Network/loadBalancers/atlas-{region}-internal"),
        )
        .await;
        frontends.extend(each(
            &balancer["properties"]["frontendIPConfigurations"],
            "/properties/privateIPAddress",
        ));
        let network = get(
            &trial,
            &format!("atlas-rg/Network/virtualNetworks/atlas-{region}-vnet"),
        )
        .await;
        assert_eq!(
            each(
                &network["properties"]["virtualNetworkPeerings"],
                "/properties/peeringState"
            ),
            ["Connected"; 2]
        );
    }
    frontends.sort();
    let (ipv4, ipv6) = (
        get(&trial, &format!("{zone}/A/controlplane")).await,
        get(&trial, &format!("{zone}/AAAA/controlplane")).await,
    );
    assert_eq!(
        [
            each(&ipv4["properties"]["aRecords"], "/ipv4Address"),
            each(&ipv6["properties"]["aaaaRecords"], "/ipv6Address")
        ]
        .concat(),
        frontends
    );
    assert_eq!(ipv4["properties"]["ttl"], 300);
    let mut names = each(&records["value"], "/name");
    names.dedup();
    assert_eq!(
        names,
        [
            "@",
            "controlplane",
            "controlplane-uksouth",
            "controlplane-ukwest"
        ]
    );
    assert_eq!(
        each(
            &get(&trial, &format!("{zone}/virtualNetworkLinks")).await["value"],
            "/name"
        )
        .len(),
        3
    );
}

#[tokio::test]
async fn kubeadm_gets_its_records_and_a_kubeconfig_with_the_load_balancers_name() {
    let trial = Trial::example("azure-kubeadm").await;
    trial.succeed(Intent::apply().until(Stage::Network)).await;
    let record = async |name: &str| {
        get(
            &trial,
            &format!("harbor-rg/Network/privateDnsZones/harbor.internal/{name}"),
        )
        .await["properties"]
            .clone()
    };
    let addresses = trial.addresses();
    let masters = ["harbor-master-01", "harbor-master-02", "harbor-master-03"];
    for name in ["A/master", "A/etcd"] {
        assert_eq!(
            each(&record(name).await["aRecords"], "/ipv4Address"),
            masters.map(|node| addresses[node][0].to_string())
        );
    }
    assert_eq!(
        each(
            &record("A/harbor-worker-02").await["aRecords"],
            "/ipv4Address"
        ),
        [addresses["harbor-worker-02"][0].to_string()]
    );
    let peers = record("SRV/_etcd-server-ssl._tcp").await;
    assert_eq!(
        each(&peers["srvRecords"], "/target"),
        masters.map(|node| format!("{node}.harbor.internal"))
    );
    assert_eq!(each(&peers["srvRecords"], "/port"), ["2380"; 3]);

    let address = get(
        &trial,
        "harbor-rg/Network/publicIPAddresses/harbor-westus2-pip-v4",
    )
    .await;
    let server = format!(
        "https://{}:6443",
        address["properties"]["dnsSettings"]["fqdn"]
            .as_str()
            .unwrap()
    );
    assert!(
        trial
            .project()
            .unwrap()
            .kubeconfig()
            .unwrap()
            .contains(&server)
    );
}

#[tokio::test]
async fn records_leave_a_borrowed_zone_that_the_file_no_longer_names() {
    let mut file = K3S.cluster(1, 0);
    file["dns"] = json!({
        "privateZone": {"name": "corp.internal", "resourceGroup": "dns"},
        "publicZone": {"name": "example.com", "resourceGroup": "dns"},
    });
    let mut trial = Trial::new(file).await;
    trial.plan().await;
    let look = async |trial: &Trial| {
        [
            get(trial, "dns/Network/privateDnsZones/corp.internal/ALL").await,
            get(trial, "dns/Network/dnsZones/example.com/recordsets").await,
        ]
    };
    let before = look(&trial).await;
    trial.apply().await;
    assert_ne!(look(&trial).await, before);
    trial.file["dns"] = json!({});
    trial.apply().await;
    assert_eq!(look(&trial).await, before);
}

#[tokio::test]
async fn a_bastion_or_a_zone_that_cannot_move_is_refused_by_the_plan() {
    let mut file = K3S.cluster(1, 0);
    file["access"]["bastion"] = json!({"dedicated": {"machine": K3S.machine(false)}});
    file["dns"] = json!({"privateZone": {"name": "demo.internal"}});
    let mut trial = Trial::running(file).await;
    trial.file["access"]["bastion"]["dedicated"]["location"] = json!("eastus2");
    trial.file["dns"]["privateZone"]["resourceGroup"] = json!("dns");
    let error = trial.fail(Intent::apply()).await;
    for cause in ["the bastion keeps its address", "has a zone of this name"] {
        assert!(error.contains(cause), "{error}");
    }
}

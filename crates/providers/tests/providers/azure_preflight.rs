//! What Azure would refuse in the middle of a run.

use std::time::Duration;

use keelwright_providers::{Goal, Image, check};
use serde_json::json;

use crate::azure::SMALL;
use crate::azure_sharing::{get, plant, set};
use crate::support::{blueprint, lock};
use crate::trial::Trial;

fn with_workers(yaml: &str, settings: &str) -> String {
    format!("{yaml}  - {{name: web, machine: {{type: Standard_D2s_v5}}, {settings}}}\n")
}

#[tokio::test]
async fn a_range_within_another_is_left_out_of_a_rule() {
    let allow = "[203.0.113.0/24, 203.0.113.7/32, 198.51.100.0/25, 198.51.100.128/25]";
    let ports = "count: 1, ports: [{port: 80, from: [192.0.2.8/29, 192.0.2.0/24]}]";
    let trial = Trial::running(&with_workers(
        &SMALL.replace("[203.0.113.0/24]", allow),
        ports,
    ))
    .await;
    let group = get(&trial, "Network/networkSecurityGroups/prod-westus2-nsg").await;
    assert_eq!(
        group["properties"]["securityRules"][0]["properties"]["sourceAddressPrefixes"],
        json!(["198.51.100.0/25", "198.51.100.128/25", "203.0.113.0/24"])
    );
}

#[tokio::test]
async fn machines_start_from_an_imported_image_in_waves() {
    let yaml =
        with_workers(SMALL, "count: 21") + "os: {image: 'https://images.example.com/disk.vhd'}";
    let mut trial = Trial::new(&yaml).await;
    let mut survey = trial.survey(Goal::APPLY).await;
    (trial.engine)
        .apply(&mut survey, |it| it.kind != "machine", &trial.guests)
        .await
        .unwrap();
    // Long enough for all to be asked for before the first is done, on a busy machine too.
    trial = trial.slowed(Duration::from_secs(1200)).await;
    trial.run(Goal::APPLY).await.unwrap();
}

#[test]
fn two_ports_cannot_share_a_target_port() {
    let errors = |yaml: &str| {
        let blueprint = blueprint(yaml, &lock(1), &Image::Stock);
        let problems = check(&blueprint.cluster, &blueprint.lock);
        problems
            .iter()
            .filter(|it| it.cause.contains("one rule for each target port"))
            .count()
    };
    let with = |ports: &str| {
        with_workers(
            SMALL,
            &format!("count: 1, loadBalancer: {{ports: [{ports}]}}"),
        )
    };
    assert_eq!(errors(&with("80, {port: 8080, targetPort: 80}")), 1);
    assert_eq!(errors(&with("53, {port: 53, protocol: udp}")), 0);
    assert_eq!(
        errors(&format!(
            "{SMALL}    loadBalancer: {{ports: [{{port: 443, targetPort: 6443}}]}}"
        )),
        1
    );
}

#[tokio::test]
async fn an_address_that_a_service_has_taken_is_named_and_can_be_passed_over() {
    let mut trial = Trial::running(&with_workers(SMALL, "count: 1")).await;
    let interface = get(&trial, "Network/networkInterfaces/prod-web-01-nic").await;
    let subnet = &interface["properties"]["ipConfigurations"][0]["properties"]["subnet"];
    for service in 1..=8 {
        let frontend = json!({"name": format!("a{service}"), "properties": {"subnet": subnet}});
        let balancer = "Network/loadBalancers/prod-westus2-internal";
        set(
            &trial,
            balancer,
            "/properties/frontendIPConfigurations/-",
            frontend,
        )
        .await;
    }
    let (grown, lock) = (
        with_workers(SMALL, "count: 2"),
        trial.blueprint.lock.clone(),
    );
    trial.edit(&grown);
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("10.0.1.12 is planned for prod-web-02"),
        "{refusal}"
    );

    trial.blueprint = blueprint(
        &format!("{grown}network: {{reserved: 10.0.1.12}}"),
        &lock,
        &Image::Stock,
    );
    trial.reach(Goal::APPLY).await;
}

#[tokio::test]
async fn two_pools_take_a_part_each_of_one_borrowed_subnet() {
    let borrowing = "westus2, existingNetworks: [{name: spoke, resourceGroup: network}]}";
    let main = SMALL.replace("westus2}", borrowing)
        + "    existingSubnet: nodes\n    subnet: 10.20.0.0/26\n";
    let trial = Trial::running(&with_workers(
        &main,
        "count: 1, existingSubnet: nodes, subnet: 10.20.0.128/25",
    ))
    .await;
    let machines = trial.world().machines;
    let addresses = machines
        .iter()
        .map(|it| it.interfaces[0].addresses[0].to_string());
    assert_eq!(Vec::from_iter(addresses), ["10.20.0.11", "10.20.0.139"]);
}

#[tokio::test]
async fn a_load_balancer_that_would_mislead_the_cloud_controller_is_refused() {
    let trial =
        Trial::new(&SMALL.replace("westus2}", "westus2, existingResourceGroup: prod-rg}")).await;
    plant(
        &trial,
        "Network/loadBalancers/prod",
        json!({"sku": {"name": "Standard"}}),
    )
    .await;
    assert!(trial.refusal().await.contains("the load balancer prod "));
}

#[tokio::test]
async fn a_missing_role_and_too_few_public_addresses_are_found_in_the_plan() {
    let (mut trial, action) = (
        Trial::new(SMALL).await,
        "Microsoft.Authorization/roleAssignments/write",
    );
    trial
        .fault(|it| (it.withheld_privileges, it.address_quota) = (vec![action.into()], Some(1)))
        .await;
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains(action) && refusal.contains("more public addresses"),
        "{refusal}"
    );

    trial
        .fault(|it| it.withheld_privileges = vec![action.into()])
        .await;
    trial.edit(&format!(
        "{SMALL}addons: {{cloudController: false, storage: false}}"
    ));
    trial.reach(Goal::APPLY).await;
}

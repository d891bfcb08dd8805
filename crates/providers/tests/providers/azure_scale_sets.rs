//! Autoscaled pools. The test plays the autoscaler and the cloud controller.

use std::sync::atomic::Ordering;

use keelwright_model::Stage;
use keelwright_providers::{Goal, Image, check};
use keelwright_sandbox::machines::{Egress, Machine};
use serde_json::{Value, json};

use crate::azure::{SMALL, arm};
use crate::azure_sharing::{get, path, set};
use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial};

const SET: &str = "Compute/virtualMachineScaleSets/prod-burst-010101";
const UPDATED: [&str; 1] = ["update scaleSet prod-burst-010101"];
const NODES: [&str; 2] = ["prod-burst-010101-000000", "prod-burst-010101-000001"];
const POOLS: &str = "/networkInterfaceConfigurations/0/properties/ipConfigurations/0/properties/loadBalancerBackendAddressPools";
const NOTHING: [&str; 0] = [];

fn with(settings: &str) -> String {
    format!(
        "{SMALL}  - {{name: burst, autoscale: {{min: 0, max: 20}}, machine: {{type: Standard_D4s_v5}}, {settings}}}\n"
    )
}

fn with_machine(settings: &str) -> String {
    with("").replace("D4s_v5}", &format!("D4s_v5, {settings}}}"))
}

async fn scale(trial: &Trial, capacity: u32) {
    let sku = json!({"name": get(trial, SET).await["sku"]["name"], "capacity": capacity});
    arm(
        trial,
        "PUT",
        &path(SET),
        json!({"location": "westus2", "sku": sku}),
    )
    .await;
    assert_eq!(
        get(trial, SET).await["properties"]["provisioningState"],
        "Succeeded"
    );
}

async fn scaled(yaml: &str) -> Trial {
    let trial = Trial::running(yaml).await;
    scale(&trial, 2).await;
    trial
}

fn instances(trial: &Trial) -> Vec<Machine> {
    let mut machines = trial.world().machines;
    machines.retain(|it| it.name.starts_with("prod-burst-"));
    machines
}

fn set_digest(trial: &mut Trial, digest: &str) {
    let name = &trial.blueprint.cluster.templates().next().unwrap().name;
    trial.blueprint.needs.machines.get_mut(name).unwrap().digest = digest.to_owned();
}

fn pool_names(network: &Value) -> Vec<&str> {
    let pools = network.pointer(POOLS).unwrap().as_array().unwrap();
    Vec::from_iter(
        pools
            .iter()
            .map(|it| it["id"].as_str().unwrap().rsplit('/').next().unwrap()),
    )
}

#[tokio::test]
async fn a_pool_is_an_empty_scale_set_that_tells_what_its_nodes_will_be() {
    let yaml = with("labels: {example.com/job_kind: batch}, taints: ['spot=yes:NoSchedule'], ports: [{port: 8080}]")
        .replace("D4s_v5}", "D4s_v5, spot: true, zones: ['2', '1'], trustedLaunch: true}")
        + "network: {cidr: [10.8.0.0/16, 'fd00:8::/48']}\n";
    let trial = Trial::new(&yaml).await;
    let survey = trial.survey(Goal::APPLY).await;
    let creation = survey.changes().iter().find(|it| it.kind == "scaleSet");
    assert_eq!(creation.unwrap().stage, Stage::Addons);
    trial.reach(Goal::APPLY).await;

    let found = get(&trial, SET).await;
    let tag = |key| &found["tags"][format!("k8s.io_cluster-autoscaler_node-template_{key}")];
    assert_eq!(tag("label_example.com_job~2kind"), "batch");
    assert_eq!(tag("taint_spot"), "yes:NoSchedule");
    let profile = &found["properties"]["virtualMachineProfile"];
    assert_eq!(
        [&profile["priority"], &profile["evictionPolicy"]],
        ["Spot", "Delete"]
    );
    assert_eq!(profile["securityProfile"]["securityType"], "TrustedLaunch");
    assert_eq!(found["zones"], json!(["1", "2"]));
    assert_eq!(
        (&found["sku"]["capacity"], &found["identity"]),
        (&json!(0), &Value::Null)
    );

    scale(&trial, 11).await;
    let survey = trial.survey(Goal::APPLY).await;
    assert_eq!(survey.changes(), []);
    assert!(survey.machines().contains("prod-burst-010101-00000a"));
    let ranges = trial.blueprint.lock.addresses.autoscaled_subnet("burst");
    assert_eq!(instances(&trial).len(), 11);
    for machine in instances(&trial) {
        let addresses = &machine.interfaces[0].addresses;
        assert!(
            addresses.len() == 2
                && ranges
                    .iter()
                    .zip(addresses)
                    .all(|(range, it)| range.contains(it))
        );
        assert!(matches!(machine.egress, Egress::Direct));
        assert!(
            machine
                .firewall
                .unwrap()
                .iter()
                .any(|it| it.ports == (8080..=8080))
        );
    }
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, NOTHING);
}

#[tokio::test]
async fn a_new_model_leaves_the_capacity_the_instances_and_the_pools_of_others() {
    let mut trial = scaled(&with("labels: {old: label}")).await;
    let balancer = "Network/loadBalancers/prod-westus2";
    set(
        &trial,
        balancer,
        "/properties/backendAddressPools/-",
        json!({"name": "prod"}),
    )
    .await;
    let theirs = format!(
        "{}/backendAddressPools/prod",
        get(&trial, balancer).await["id"].as_str().unwrap()
    );
    let pools = format!("/properties/virtualMachineProfile/networkProfile{POOLS}/-");
    set(&trial, SET, &pools, json!({"id": theirs})).await;
    set_digest(&mut trial, "");
    assert_eq!(trial.reach(Goal::APPLY).await, NOTHING);

    trial.edit(&with("").replace("D4s_v5", "D8s_v5"));
    assert_eq!(trial.reach(Goal::APPLY).await, UPDATED);
    set_digest(&mut trial, "2e3");
    trial.guests.edition.store(1, Ordering::SeqCst);
    assert_eq!(trial.reach(Goal::APPLY).await, UPDATED);

    let found = get(&trial, SET).await;
    assert_eq!(
        found["sku"],
        json!({"name": "Standard_D8s_v5", "tier": "Standard", "capacity": 2})
    );
    assert!(!found["tags"].to_string().contains("label_old"));
    assert_eq!(
        pool_names(&found["properties"]["virtualMachineProfile"]["networkProfile"]),
        ["keelwright-outbound-v4", "prod"]
    );
    scale(&trial, 3).await;
    let editions = instances(&trial)
        .into_iter()
        .filter_map(|it| it.user_data.chars().last());
    assert_eq!(String::from_iter(editions), "001");
}

#[tokio::test]
async fn running_instances_follow_their_pool_behind_a_load_balancer_and_out_again() {
    let mut trial = scaled(&with("")).await;
    let first = format!("{SET}/virtualMachines/0");
    for (settings, expected) in [
        (
            "loadBalancer: {ports: [{port: 80}]}",
            &["keelwright-pool-burst-v4", "keelwright-outbound-v4"][..],
        ),
        ("", &["keelwright-outbound-v4"]),
    ] {
        trial.edit(&with(settings));
        trial.reach(Goal::APPLY).await;
        let found = get(&trial, &first).await;
        assert_eq!(
            pool_names(&found["properties"]["networkProfileConfiguration"]),
            expected
        );
    }

    // As a run that was cut after the model's write leaves it.
    let mut network = get(&trial, &first).await["properties"]["networkProfileConfiguration"].take();
    *network.pointer_mut(POOLS).unwrap() = json!([]);
    let body =
        json!({"location": "westus2", "properties": {"networkProfileConfiguration": network}});
    arm(&trial, "PUT", &path(&first), body).await;
    assert_eq!(trial.reach(Goal::APPLY).await, UPDATED);

    scale(&trial, 0).await;
    trial.edit(&with("").replace("westus2}", "westus2, outbound: natGateway}"));
    trial.reach(Goal::APPLY).await;
}

#[tokio::test]
async fn instances_go_singly_and_a_removed_pools_set_only_after_the_last() {
    let before = Trial::running(SMALL).await.resources().await;
    let mut trial = scaled(&with("")).await;
    let made = trial.apply(&mut trial.replacing(NODES[0]).await).await;
    assert_eq!(made.unwrap(), [format!("delete machine {}", NODES[0])]);
    assert_eq!(get(&trial, SET).await["sku"]["capacity"], 1);

    trial.edit(SMALL);
    let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("still has the node {}", NODES[1])),
        "{error}"
    );
    trial
        .apply(&mut trial.replacing(NODES[1]).await)
        .await
        .unwrap();
    assert_eq!(trial.resources().await, before);
}

#[tokio::test]
async fn what_azure_fixes_in_a_scale_set_changes_only_while_it_is_empty() {
    let mut trial = Trial::running(&with("")).await;
    for yaml in [
        with_machine("spot: true"),
        with_machine("zones: ['1']"),
        with_machine("diskType: Premium_LRS"),
        with_machine("disk: 32GiB"),
        with_machine("trustedLaunch: true"),
        with_machine("image: 'Debian:debian-13:13-gen2:latest'"),
        with("").replace("D4s_v5", "D4ps_v5"),
    ] {
        trial.edit(&with(""));
        trial.reach(Goal::APPLY).await;
        scale(&trial, 1).await;
        trial.edit(&yaml);
        assert!(trial.refusal().await.contains("rename the pool"), "{yaml}");
        scale(&trial, 0).await;
        assert_eq!(
            trial.reach(Goal::APPLY).await,
            ["replace scaleSet prod-burst-010101"]
        );
    }
}

#[tokio::test]
async fn quota_must_cover_the_smallest_pool_and_should_cover_the_largest() {
    let mut trial = Trial::running(&with("")).await;
    trial.fault(|faults| faults.core_quota = Some(12)).await;
    let needing = |min: u32, yaml: String| yaml.replace("min: 0", &format!("min: {min}"));
    trial.edit(&needing(2, with("")));
    let survey = trial.survey(Goal::APPLY).await;
    assert!(survey.verdict().is_ok());
    assert!(survey.problems()[0].cause.contains("needs 80 more vCPUs"));
    for (yaml, cause) in [
        (needing(3, with("")), "`cores` has 10 left"),
        (
            needing(4, with_machine("spot: true")),
            "`lowPriorityCores` has 12 left",
        ),
        (
            with_machine("spot: true").replace("D4s_v5", "B2ms"),
            "cannot be a Spot VM",
        ),
        (with_machine("zones: ['1', '4']"), "zone 4 of westus2"),
    ] {
        trial.edit(&yaml);
        let refusal = trial.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_borrowed_subnet_must_be_the_pools_alone() {
    let yaml = |range: &str| {
        with(&format!("existingSubnet: burst, subnet: {range}"))
            .replace(
                "westus2}",
                "westus2, existingNetworks: [{name: spoke, resourceGroup: network}]}",
            )
            .replace(
                "    count: 1\n",
                "    count: 1\n    existingSubnet: servers\n    subnet: 10.20.0.0/24\n",
            )
            + "network: {cidr: 10.20.0.0/16}\n"
    };
    let mut trial = scaled(&yaml("10.20.1.0/24")).await;
    assert!(!instances(&trial)[0].firewall.clone().unwrap().is_empty());
    trial.reach(EVERYTHING).await;
    trial.blueprint = blueprint(&yaml("10.20.1.0/25"), &lock(1), &Image::Stock);
    assert!(trial.refusal().await.contains("only a part of it"));
}

#[test]
fn what_a_scale_set_cannot_have_is_refused_offline() {
    let many = Vec::from_iter((0..40).map(|it| format!("l{it}: x"))).join(", ");
    for (yaml, cause) in [
        (with("location: eastus2"), "only the home region"),
        (with("publicIp: true"), "no public addresses"),
        (with("labels: {a: x, A: y}"), "one tag for both"),
        (
            with("taints: ['a:NoSchedule', 'a:NoExecute']"),
            "one tag for both",
        ),
        (
            with(&format!("labels: {{{many}}}")),
            "takes one of its scale set's tags",
        ),
        (
            with_machine("image: 'https://images.example.com/disk.vhd'")
                .replace("max: 20", "max: 601"),
            "holds 600",
        ),
    ] {
        let blueprint = blueprint(&yaml, &lock(1), &Image::Stock);
        let problems = check(&blueprint.cluster, &blueprint.lock);
        assert!(
            problems.iter().any(|it| it.cause.contains(cause)),
            "{yaml}: {problems:?}"
        );
    }
}

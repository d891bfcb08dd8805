//! Clusters of like names, and resources of no cluster, in one subscription.

use std::time::{Duration, UNIX_EPOCH};

use keelwright_providers::{Goal, Hold, Image};
use serde_json::{Value, json};

use crate::azure::{SMALL, arm};
use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial};

const COLLECTIONS: [&str; 11] = [
    "Authorization/roleAssignments",
    "Compute/availabilitySets",
    "Compute/disks",
    "Compute/virtualMachines",
    "ManagedIdentity/userAssignedIdentities",
    "Network/loadBalancers",
    "Network/networkInterfaces",
    "Network/networkSecurityGroups",
    "Network/publicIPAddresses",
    "Network/routeTables",
    "Network/virtualNetworks",
];

fn in_shared_group(yaml: &str) -> String {
    yaml.replace("westus2}", "westus2, existingResourceGroup: team}")
}

fn act_as(trial: &mut Trial, yaml: &str, id: u8) {
    trial.blueprint = blueprint(yaml, &lock(id), &Image::Stock);
}

async fn plant_disk(trial: &Trial, group: &str, name: &str, tags: Value) {
    let properties = json!({"diskSizeGB": 4, "creationData": {"createOption": "Empty"}});
    let disk = json!({"location": "westus2", "tags": tags, "sku": {"name": "Standard_LRS"}, "properties": properties});
    arm(
        trial,
        "PUT",
        &format!("{group}/providers/Microsoft.Compute/disks/{name}"),
        disk,
    )
    .await;
}

/// A group and all that is in it, etags included.
async fn documents(trial: &Trial, group: &str) -> Vec<Value> {
    let mut documents = vec![arm(trial, "GET", group, Value::Null).await];
    for collection in COLLECTIONS {
        let path = format!("{group}/providers/Microsoft.{collection}");
        documents.push(arm(trial, "GET", &path, Value::Null).await);
    }
    documents
}

/// Builds, grows and destroys a cluster, and returns the paths that it wrote to, in lower case.
async fn live(trial: &mut Trial, yaml: &str) -> Vec<String> {
    let before = trial.log().len();
    trial.reach(Goal::APPLY).await;
    trial.edit(&yaml.replace("count: 1", "count: 3"));
    trial.reach(Goal::APPLY).await;
    trial.reach(EVERYTHING).await;
    let writes = trial.log().into_iter().skip(before).filter(|it| it.write);
    writes.map(|it| it.path.to_lowercase()).collect()
}

#[tokio::test]
async fn a_cluster_touches_nothing_of_its_neighbours_in_a_group_of_its_own_or_a_shared_one() {
    for (yaml, group) in [
        (SMALL.to_owned(), "prod-2-rg"),
        (in_shared_group(SMALL), "team"),
    ] {
        let mut trial = Trial::new(&yaml).await;
        act_as(&mut trial, &yaml.replace("name: prod", "name: prod-2"), 2);
        trial.reach(Goal::APPLY).await;
        let planted = [
            ("prod-main-01_other", json!({})),
            (
                "prod-main-09_data",
                json!({"keelwright-cluster": "prod", "keelwright-id": "99"}),
            ),
            (
                "prod-pvc",
                json!({"k8s-azure-created-by": "kubernetes-azure-dd"}),
            ),
        ];
        for (name, tags) in planted.clone() {
            plant_disk(&trial, group, name, tags).await;
        }
        let before = (trial.resources().await, documents(&trial, group).await);
        assert!(
            json!(before.1)
                .to_string()
                .contains("virtualMachines/prod-2-main-01")
        );

        act_as(&mut trial, &yaml, 1);
        for path in live(&mut trial, &yaml).await {
            let is_planted = planted.iter().any(|(name, _)| path.ends_with(name));
            assert!(!path.contains("prod-2") && !is_planted, "{path}");
        }
        assert_eq!(
            (trial.resources().await, documents(&trial, group).await),
            before
        );
    }
}

#[tokio::test]
async fn a_namesake_in_a_shared_group_is_left_alone() {
    let yaml = in_shared_group(SMALL);
    Trial::new(&yaml).await.leaves_a_namesake_alone(&yaml).await;
}

#[tokio::test]
async fn an_unmarked_group_of_our_name_is_neither_used_nor_deleted() {
    let trial = Trial::new(SMALL).await;
    arm(&trial, "PUT", "prod-rg", json!({"location": "westus2"})).await;
    plant_disk(
        &trial,
        "prod-rg",
        "pvc",
        json!({"k8s-azure-created-by": "kubernetes-azure-dd"}),
    )
    .await;
    let hold = Hold::new("ada", "laptop", UNIX_EPOCH);
    trial
        .engine
        .take_hold(&trial.blueprint, &hold)
        .await
        .unwrap();
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("prod-rg, which does not carry this cluster's mark"),
        "{refusal}"
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.writes(), 0);
}

#[tokio::test]
async fn unmarked_disks_of_our_names_are_refused_before_any_write() {
    let trial = Trial::new(&in_shared_group(SMALL)).await;
    let names = ["prod-main-01_OSDisk", "PROD-main-01_Data"];
    for name in names {
        plant_disk(&trial, "team", name, json!({})).await;
    }
    let refusal = trial.refusal().await;
    assert!(names.iter().all(|name| refusal.contains(name)), "{refusal}");
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.writes(), 0);
}

#[tokio::test]
async fn a_hold_that_is_still_being_deleted_passes_to_the_next_operator() {
    let trial = Trial::timed(SMALL, 100.0, Duration::from_secs(20)).await;
    let (engine, blueprint) = (&trial.engine, &trial.blueprint);
    let [ada, bob] = ["ada", "bob"].map(|name| Hold::new(name, name, UNIX_EPOCH));
    engine.take_hold(blueprint, &ada).await.unwrap();
    engine.release_hold(blueprint, &ada).await.unwrap();
    engine.take_hold(blueprint, &bob).await.unwrap();
    assert_eq!(engine.break_hold(blueprint).await.unwrap(), Some(bob));
}

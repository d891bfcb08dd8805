//! What others set on a cluster's resources at Hetzner.

use keelwright_providers::Goal;
use serde_json::{Value, json};

use crate::hetzner::{SMALL, api, named, with_bastion};
use crate::trial::Trial;

async fn act(trial: &Trial, collection: &str, name: &str, action: &str, body: Value) {
    let id = named(trial, collection, name).await["id"].take();
    api(
        trial,
        "POST",
        &format!("{collection}/{id}/actions/{action}"),
        body,
    )
    .await;
}

#[tokio::test]
async fn labels_firewalls_groups_targets_and_routes_of_others_stay() {
    let mut trial = Trial::running(SMALL).await;
    let mut server = named(&trial, "servers", "shop-main-01").await;
    let (id, this) = (server["id"].take(), "shop-main-01");
    server["labels"]["team"] = "blue".into();
    api(
        &trial,
        "PUT",
        &format!("servers/{id}"),
        json!({"labels": server["labels"]}),
    )
    .await;
    let firewall =
        json!({"name": "theirs", "apply_to": [{"type": "server", "server": {"id": id}}]});
    api(&trial, "POST", "firewalls", firewall).await;
    let group = json!({"name": "theirs", "type": "spread"});
    let group =
        api(&trial, "POST", "placement_groups", group).await["placement_group"]["id"].take();
    for (action, body) in [
        ("poweroff", json!({})),
        ("remove_from_placement_group", json!({})),
        ("add_to_placement_group", json!({"placement_group": group})),
        ("poweron", json!({})),
    ] {
        act(&trial, "servers", this, action, body).await;
    }
    let network = named(&trial, "networks", "shop").await["id"].take();
    let router = json!({"name": "router", "server_type": "cx23", "image": "debian-13", "location": "nbg1", "networks": [network]});
    let router = api(&trial, "POST", "servers", router).await["server"].take();
    let route = json!({"destination": "0.0.0.0/0", "gateway": router["private_net"][0]["ip"]});
    act(&trial, "networks", "shop", "add_route", route.clone()).await;
    let target = json!({"type": "server", "server": {"id": router["id"]}, "use_private_ip": true});
    act(&trial, "load_balancers", "shop-main", "add_target", target).await;
    assert_eq!(trial.survey(Goal::APPLY).await.changes(), []);

    let grown = SMALL.replace("cx23", "cx33").replace("lb11", "lb21");
    trial.edit(&grown);
    trial.reach(Goal::APPLY).await;
    trial.apply(&mut trial.replacing(this).await).await.unwrap();
    let server = named(&trial, "servers", this).await;
    assert_eq!(
        (&server["labels"]["team"], &server["placement_group"]["id"]),
        (&json!("blue"), &group)
    );
    assert_eq!(
        server["public_net"]["firewalls"].as_array().unwrap().len(),
        2
    );
    assert_eq!(
        named(&trial, "networks", "shop").await["routes"],
        json!([route])
    );
    assert_eq!(
        named(&trial, "load_balancers", "shop-main").await["targets"][1]["type"],
        "server"
    );

    trial.edit(&with_bastion(
        &grown,
        "{dedicated: {machine: {type: cx23}}}",
    ));
    assert!(
        trial
            .refusal()
            .await
            .contains("default route leads to the server router")
    );
}

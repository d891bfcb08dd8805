//! The address from which a cluster behind a bastion reaches the internet.

use keelwright_providers::Goal;
use keelwright_sandbox::Cut;
use serde_json::{Value, json};

use crate::hetzner::{SMALL, api, named, with_bastion};
use crate::trial::{EVERYTHING, Trial};

fn behind(settings: &str) -> String {
    with_bastion(SMALL, &format!("{{dedicated: {{{settings}}}}}"))
}

fn of_type(kind: &str) -> String {
    behind(&format!("machine: {{type: {kind}}}"))
}

async fn address(trial: &Trial) -> Value {
    named(trial, "servers", "shop-bastion").await["public_net"]["ipv4"].take()
}

/// Takes our mark off the bastion's address.
async fn disown(trial: &Trial, auto_delete: bool) -> Value {
    let address = address(trial).await;
    let body = json!({"name": "other", "labels": {}, "auto_delete": auto_delete});
    api(
        trial,
        "PUT",
        &format!("primary_ips/{}", address["id"]),
        body,
    )
    .await;
    address
}

#[tokio::test]
async fn a_running_bastions_address_is_taken_over_and_outlives_every_server() {
    let mut trial = Trial::running(&of_type("cx23")).await;
    let (before, machines) = (disown(&trial, true).await, trial.world().machines);
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["create primaryIp shop-bastion"]
    );
    assert_eq!(trial.world().machines, machines);

    // The takeover comes first even in the run that replaces the server, wherever that is cut.
    for (write, kind) in (1..).zip(["cax11", "cx23"].into_iter().cycle()) {
        disown(&trial, true).await;
        trial.edit(&of_type(kind));
        let is_cut = trial.is_cut(Goal::APPLY, Cut::After(write)).await;
        assert_eq!(address(&trial).await, before, "cut at {write}");
        if !is_cut {
            assert!(write > 3);
            break;
        }
    }
    let observed = trial.survey(Goal::APPLY).await.observed();
    assert_eq!(json!(observed.egress_addresses), json!([before["ip"]]));

    trial.edit(&behind("machine: {type: cx23}, location: fsn1"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        [
            "replace machine shop-bastion",
            "replace primaryIp shop-bastion"
        ]
    );
    trial.edit(SMALL);
    assert!(
        trial
            .reach(Goal::APPLY)
            .await
            .contains(&"delete primaryIp shop-bastion".to_owned())
    );
}

#[tokio::test]
async fn an_address_that_the_user_keeps_is_passed_on_and_never_deleted() {
    let mut trial = Trial::running(&of_type("cx23")).await;
    let before = disown(&trial, false).await;
    trial.edit(&of_type("cax11"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["replace machine shop-bastion"]
    );
    assert_eq!(address(&trial).await, before);
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, ["primaryIp other"]);
}

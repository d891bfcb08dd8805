//! A server that is replaced by one like it keeps its place at Hetzner.

use std::sync::atomic::Ordering;

use keelwright_providers::Goal;
use keelwright_sandbox::Cut;
use serde_json::{Value, json};

use crate::hetzner::{SMALL, api, named};
use crate::trial::{EVERYTHING, Trial, way_to};

const NODE: &str = "shop-main-01";

/// Changes what the server reads at its first boot.
fn outdate(trial: &mut Trial, edition: u8) {
    trial.blueprint.needs.machines.get_mut(NODE).unwrap().digest = edition.to_string();
    trial.guests.edition.store(edition, Ordering::SeqCst);
}

/// Applies until the server is off and set aside, and goes on as another run would.
async fn set_aside(trial: &mut Trial, edition: u8) {
    outdate(trial, edition);
    trial.fault(|it| it.cut = Some(Cut::After(3))).await;
    tokio::select! {
        () = trial.sandbox.await_cut() => {}
        result = trial.run(Goal::APPLY) => panic!("{result:?}"),
    }
    trial.fault(|_| {}).await;
    trial.reconnect(way_to(&trial.sandbox));
    assert!(trial.survey(Goal::APPLY).await.machines().is_empty());
}

#[tokio::test]
async fn a_server_of_a_type_that_is_sold_out_is_rebuilt() {
    let mut trial = Trial::running(SMALL).await;
    let (before, machine) = (
        named(&trial, "servers", NODE).await,
        trial.world().machines.remove(0),
    );
    let claim = json!({"name": "pvc-1", "size": 10, "server": before["id"]});
    api(&trial, "POST", "volumes", claim).await;
    trial.fault(|it| it.sold_out = vec!["cx23".into()]).await;
    trial.reconnect(way_to(&trial.sandbox));

    outdate(&mut trial, 7);
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["replace machine shop-main-01"]
    );
    let (after, successor) = (
        named(&trial, "servers", NODE).await,
        trial.world().machines.remove(0),
    );
    for key in ["id", "public_net", "private_net", "volumes", "status"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    assert!(successor.id != machine.id && successor.user_data.ends_with("# 7"));
}

#[tokio::test]
async fn a_rebuild_survives_a_crash_at_any_write() {
    let mut trial = Trial::running(SMALL).await;
    let id = named(&trial, "servers", NODE).await["id"].take();
    for write in 1.. {
        outdate(&mut trial, write);
        let is_cut = trial.is_cut(Goal::APPLY, Cut::After(write.into())).await;
        assert!(
            trial.world().machines[0]
                .user_data
                .ends_with(&format!("# {write}"))
        );
        assert_eq!(named(&trial, "servers", NODE).await["id"], id);
        if !is_cut {
            return assert!(write > 4);
        }
    }
}

#[tokio::test]
async fn a_server_that_was_set_aside_gives_way_to_another_type_and_goes_on_destroy() {
    let mut trial = Trial::running(SMALL).await;
    set_aside(&mut trial, 1).await;
    trial.edit(&SMALL.replace("cx23", "cax11"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["create machine shop-main-01"]
    );

    set_aside(&mut trial, 2).await;
    trial.reach(EVERYTHING).await;
    assert_eq!(
        api(&trial, "GET", "servers", Value::Null).await["servers"],
        json!([])
    );
}

#[tokio::test]
async fn a_protected_server_is_not_given_up() {
    let mut trial = Trial::running(SMALL).await;
    let id = named(&trial, "servers", NODE).await["id"].take();
    let path = format!("servers/{id}/actions/change_protection");
    api(
        &trial,
        "POST",
        &path,
        json!({"delete": true, "rebuild": true}),
    )
    .await;
    outdate(&mut trial, 1);
    assert!(trial.refusal().await.contains("shop-main-01 is protected"));
}

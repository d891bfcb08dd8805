use keelwright_sandbox::{Cut, Error, Faults, Options, Sandbox, Weather};
use serde_json::{Value, json};

use crate::Harness;
use crate::hetzner::server;

#[tokio::test]
async fn state_outlives_the_handle_until_a_reset() {
    let Harness {
        sandbox, folder, ..
    } = {
        let harness = Harness::new().await;
        harness.hetzner("POST", "servers", server("a")).await;
        harness
    };
    assert!(matches!(
        Sandbox::reset(folder.path()),
        Err(Error::InUse(_))
    ));
    drop(sandbox);

    let harness = Harness::open(folder, Options::default()).await;
    assert_eq!(harness.listed().await, ["machine a"]);
    drop(harness.sandbox);
    Sandbox::reset(harness.folder.path()).unwrap();
    assert!(
        Harness::open(harness.folder, Options::default())
            .await
            .listed()
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_second_handle_joins_the_first() {
    let harness = Harness::new().await;
    harness.hetzner("POST", "servers", server("a")).await;
    let second = Sandbox::open(harness.folder.path(), Options::default())
        .await
        .unwrap();
    assert_eq!(second.proxy(), harness.sandbox.proxy());
    second.remove("machine", "a").await.unwrap();
    assert!(harness.listed().await.is_empty());
    assert!(matches!(
        second.remove("machine", "a").await,
        Err(Error::NotFound { .. })
    ));
}

#[tokio::test]
async fn a_cut_loses_the_reply_and_all_that_follows_until_it_is_mended() {
    for (cut, made) in [(Cut::Before(2), 1), (Cut::After(2), 2)] {
        let harness = Harness::with(|options| options.faults.cut = Some(cut)).await;
        for (name, is_answered) in [("a", true), ("b", false), ("c", false)] {
            assert_eq!(
                harness
                    .hetzner_request("POST", "servers", &server(name))
                    .send()
                    .await
                    .is_ok(),
                is_answered
            );
        }
        harness.sandbox.await_cut().await;
        harness.sandbox.set_faults(Faults::default()).await.unwrap();
        assert_eq!(
            harness.hetzner("GET", "servers", Value::Null).await["meta"]["pagination"]["total_entries"],
            made
        );
    }
}

#[tokio::test]
async fn bad_weather_brings_errors_lost_replies_and_half_bodies() {
    let mut weather = Weather::bad(7);
    weather.failing_calls = 1.0;
    let harness =
        Harness::with(|options| (options.speed, options.faults.weather) = (1e5, Some(weather)))
            .await;
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..40 {
        seen.insert(
            match harness
                .hetzner_request("GET", "locations", &Value::Null)
                .send()
                .await
            {
                Err(_) => "lost",
                Ok(response) if response.status() == 429 => "limited",
                Ok(response) if response.status().is_server_error() => "failed",
                Ok(response) => response.bytes().await.map_or("truncated", |_| "whole"),
            },
        );
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["failed", "limited", "lost", "truncated"]
    );
}

#[tokio::test]
async fn the_log_keeps_neither_tokens_nor_user_data() {
    let harness = Harness::new().await;
    let mut order = server("a");
    order["user_data"] = json!("hunter2");
    harness.hetzner("POST", "servers", order).await;
    let log = std::fs::read_to_string(harness.folder.path().join("requests.jsonl")).unwrap();
    assert!(
        !log.contains("hunter2") && !log.contains(&harness.sandbox.variables()["HCLOUD_TOKEN"])
    );
    assert_eq!(
        harness.sandbox.requests().unwrap()[0].body["user_data"],
        "AAAAAAA"
    );
    assert_eq!(harness.sandbox.user_data().await.unwrap()["a"], "hunter2");
}

#[tokio::test]
async fn the_proxy_does_not_dial_even_loopback() {
    let harness = Harness::new().await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    for scheme in ["http", "https"] {
        let response = harness
            .client
            .get(format!("{scheme}://{}", listener.local_addr().unwrap()))
            .send()
            .await;
        assert!(
            response
                .and_then(reqwest::Response::error_for_status)
                .is_err()
        );
    }
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn the_factory_serves_an_image_only_for_a_registered_schematic() {
    let harness = Harness::new().await;
    let id = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";
    let image = || {
        harness
            .client
            .head(format!(
                "https://factory.talos.dev/image/{id}/v1.12.6/nocloud-amd64.qcow2"
            ))
            .send()
    };
    assert_eq!(image().await.unwrap().status(), 404);
    let schematic = "customization:\n  systemExtensions:\n    officialExtensions: [siderolabs/qemu-guest-agent]\n";
    harness
        .client
        .post("https://factory.talos.dev/schematics")
        .body(schematic)
        .send()
        .await
        .unwrap();
    assert_eq!(image().await.unwrap().status(), 200);
}

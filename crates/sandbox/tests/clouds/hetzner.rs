use keelwright_sandbox::{Faults, Service};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::{Harness, NEVER};

impl Harness {
    pub(crate) fn hetzner_request(&self, method: &str, path: &str, body: &Value) -> RequestBuilder {
        let url = format!("https://api.hetzner.cloud/v1/{path}");
        self.request(method, &url, body)
            .bearer_auth(&self.sandbox.variables()["HCLOUD_TOKEN"])
    }

    pub(crate) async fn hetzner(&self, method: &str, path: &str, body: Value) -> Value {
        let response = self
            .hetzner_request(method, path, &body)
            .send()
            .await
            .unwrap();
        response.json().await.unwrap_or_default()
    }

    async fn hetzner_error(&self, method: &str, path: &str, body: Value) -> Value {
        self.hetzner(method, path, body).await["error"]["code"].take()
    }

    /// Makes a resource at once, whatever the delay, and gives its id.
    async fn plant(&self, kind: &str, body: Value) -> Value {
        let mut reply = self
            .sandbox
            .call(Service::Hetzner, "POST", &format!("/v1/{kind}s"), body)
            .await
            .unwrap();
        assert_eq!(reply.status, 201, "{}", reply.body);
        reply.body[kind]["id"].take()
    }
}

pub(crate) fn server(name: &str) -> Value {
    json!({"name": name, "server_type": "cx23", "image": "ubuntu-24.04", "location": "nbg1", "start_after_create": false})
}

fn subnet(range: &str) -> Value {
    json!({"type": "cloud", "ip_range": range, "network_zone": "eu-central"})
}

fn network() -> Value {
    json!({"name": "net", "ip_range": "10.0.0.0/16", "subnets": [subnet("10.0.0.0/24"), subnet("10.0.1.0/24")]})
}

#[tokio::test]
async fn reserved_and_taken_addresses_are_refused_and_the_last_subnet_is_the_default() {
    let harness = Harness::new().await;
    let network = harness.plant("network", network()).await;
    let (a, b) = (
        harness.plant("server", server("a")).await,
        harness.plant("server", server("b")).await,
    );
    harness
        .hetzner(
            "POST",
            &format!("servers/{a}/actions/attach_to_network"),
            json!({"network": network}),
        )
        .await;
    let a = harness
        .hetzner("GET", &format!("servers/{a}"), Value::Null)
        .await;
    assert_eq!(a["server"]["private_net"][0]["ip"], "10.0.1.1");

    let attach = format!("servers/{b}/actions/attach_to_network");
    for ip in ["10.0.0.1", "10.0.1.1", "10.0.1.255"] {
        assert_eq!(
            harness
                .hetzner_error("POST", &attach, json!({"network": network, "ip": ip}))
                .await,
            "ip_not_available"
        );
    }
    let delete = format!("networks/{network}/actions/delete_subnet");
    assert_eq!(
        harness
            .hetzner_error("POST", &delete, json!({"ip_range": "10.0.1.0/24"}))
            .await,
        "service_error"
    );
}

#[tokio::test]
async fn running_actions_lock_servers_and_networks() {
    let harness = Harness::with(|options| options.delay = NEVER).await;
    let created = harness.hetzner("POST", "servers", server("a")).await;
    assert_eq!(created["server"]["status"], "initializing");
    let power_on = format!("servers/{}/actions/poweron", created["server"]["id"]);
    assert_eq!(
        harness.hetzner_error("POST", &power_on, Value::Null).await,
        "locked"
    );

    let add = format!(
        "networks/{}/actions/add_subnet",
        harness.plant("network", network()).await
    );
    assert_eq!(
        harness.hetzner("POST", &add, subnet("10.0.2.0/24")).await["action"]["status"],
        "running"
    );
    assert_eq!(
        harness
            .hetzner_error("POST", &add, subnet("10.0.3.0/24"))
            .await,
        "conflict"
    );
}

#[tokio::test]
async fn a_server_whose_creation_fails_is_gone() {
    let harness = Harness::new().await;
    let mut faults = Faults::default();
    faults.failing_operations = vec!["create_server".into()];
    harness.sandbox.set_faults(faults).await.unwrap();
    let created = harness.hetzner("POST", "servers", server("a")).await;
    let polled = harness
        .hetzner(
            "GET",
            &format!("actions?id={}", created["action"]["id"]),
            Value::Null,
        )
        .await;
    assert_eq!(polled["actions"][0]["status"], "error");
    assert!(harness.listed().await.is_empty());
}

#[tokio::test]
async fn bad_orders_are_refused() {
    let harness = Harness::new().await;
    harness.plant("server", server("taken")).await;
    for (field, value, code) in [
        ("name", json!("taken"), "uniqueness_error"),
        ("name", json!("under_score"), "invalid_input"),
        ("location", json!("ash"), "invalid_input"),
        (
            "user_data",
            json!("x".repeat(32 * 1024 + 1)),
            "invalid_input",
        ),
        ("labels", json!({"version": "v1.34+k3s1"}), "invalid_input"),
        ("ssh_keys", json!([1]), "invalid_input"),
    ] {
        let mut order = server("new");
        order[field] = value;
        assert_eq!(
            harness.hetzner_error("POST", "servers", order).await,
            code,
            "{field}"
        );
    }
    assert_eq!(harness.listed().await, ["machine taken"]);
}

#[tokio::test]
async fn deleting_a_server_frees_its_firewall_and_keeps_its_volume() {
    let harness = Harness::new().await;
    let id = harness.plant("server", server("a")).await;
    let firewall = harness
        .plant(
            "firewall",
            json!({"name": "wall", "apply_to": [{"type": "server", "server": {"id": id}}]}),
        )
        .await;
    harness
        .plant("volume", json!({"name": "data", "size": 10, "server": id}))
        .await;
    let firewall = format!("firewalls/{firewall}");
    assert_eq!(
        harness
            .hetzner_error("DELETE", &firewall, Value::Null)
            .await,
        "resource_in_use"
    );
    harness
        .hetzner("DELETE", &format!("servers/{id}"), Value::Null)
        .await;
    harness.hetzner("DELETE", &firewall, Value::Null).await;
    assert_eq!(harness.listed().await, ["volume data"]);
}

#[tokio::test]
async fn pages_hold_at_most_fifty() {
    let harness = Harness::new().await;
    for number in 0..51 {
        harness
            .plant(
                "volume",
                json!({"name": format!("v{number}"), "size": 10, "location": "nbg1"}),
            )
            .await;
    }
    let first = harness
        .hetzner("GET", "volumes?per_page=100", Value::Null)
        .await;
    assert_eq!(first["volumes"].as_array().unwrap().len(), 50);
    assert_eq!(first["meta"]["pagination"]["next_page"], 2);
    let last = harness
        .hetzner("GET", "volumes?per_page=50&page=2", Value::Null)
        .await;
    assert_eq!(
        (
            &last["volumes"][0]["name"],
            &last["meta"]["pagination"]["next_page"]
        ),
        (&json!("v50"), &Value::Null)
    );
}

#[tokio::test]
async fn each_request_draws_on_the_hourly_budget() {
    let harness = Harness::with(|options| options.speed = 1e-9).await;
    for remaining in ["3599", "3598"] {
        let response = harness
            .hetzner_request("GET", "servers", &Value::Null)
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers()["ratelimit-remaining"], remaining);
    }
}

#[tokio::test]
async fn a_wrong_token_is_refused() {
    let harness = Harness::new().await;
    let request = harness
        .client
        .get("https://api.hetzner.cloud/v1/servers")
        .bearer_auth("wrong");
    assert_eq!(request.send().await.unwrap().status(), 401);
}

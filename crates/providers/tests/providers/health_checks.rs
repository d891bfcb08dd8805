//! How the API's load balancers tell which control planes are fit to serve.

use std::time::Duration;

use serde_json::json;

use crate::trial::Trial;
use crate::{azure, hetzner};

const K3S: &str = "k3s: {version: v1.34.10+k3s1}";
const KUBEADM: &str = "kubeadm: {version: v1.34.3}";
const CLOSED: &str = "kubeadm: {version: v1.34.3, apiServerArgs: {anonymous-auth: 'false'}}";

fn assert_probes(trial: &Trial, path: Option<&str>) {
    let balancers = trial.world().load_balancers;
    let listeners: Vec<_> = balancers.iter().flat_map(|it| &it.listeners).collect();
    assert!(!listeners.is_empty());
    for listener in listeners {
        let check = listener.health_check.as_ref().unwrap();
        assert_eq!(
            (check.port, check.path.as_deref(), check.tls),
            (6443, path, path.is_some())
        );
        assert!(check.interval * check.retries + check.timeout <= Duration::from_secs(15));
    }
}

#[tokio::test]
async fn hetzner_asks_for_readiness_and_takes_a_refusal_of_strangers_for_a_yes() {
    let trial = Trial::running(hetzner::SMALL).await;
    assert_probes(&trial, Some("/readyz"));
    let balancer = hetzner::named(&trial, "load_balancers", "shop-main").await;
    assert_eq!(
        balancer["services"][0]["health_check"]["http"]["status_codes"],
        json!(["200", "401"])
    );
}

#[tokio::test]
async fn azure_asks_for_readiness_wherever_a_stranger_is_answered() {
    for (distribution, path) in [(KUBEADM, Some("/readyz")), (CLOSED, None), (K3S, None)] {
        assert_probes(
            &Trial::running(&azure::SMALL.replace(K3S, distribution)).await,
            path,
        );
    }
}

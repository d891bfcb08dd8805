//! Load balancers. They find their targets by label, so growing a pool changes none.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;
use keelwright_model::{self as model, API_PORT, HealthProtocol};
use keelwright_netplan::Observed;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::failure::done_if;
use super::labels::{self, Labels};
use super::network::NetworkAttachment;
use super::{Cx, Hetzner, wire};
use crate::{Found, Resource, Result};

/// The role of the load balancer that is the API's endpoint.
pub(super) const API_ROLE: &str = "api";
pub(super) const DEFAULT_TYPE: &str = "lb11";

#[derive(Clone, Serialize)]
pub(super) struct LoadBalancer {
    pub(super) r#type: String,
    pub(super) public: bool,
    pub(super) network: Option<NetworkAttachment>,
    pub(super) ports: BTreeSet<Service>,
    pub(super) targets: BTreeSet<Target>,
    pub(super) role: String,
    #[serde(skip)]
    pub(super) pool: String,
    /// It serves its whole network zone, so it is never moved.
    #[serde(skip)]
    pub(super) location: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Service {
    listen_port: u16,
    destination_port: u16,
    protocol: String,
    proxyprotocol: bool,
    pub(super) health_check: HealthCheck,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct HealthCheck {
    protocol: String,
    port: u16,
    pub(super) interval: u32,
    pub(super) timeout: u32,
    pub(super) retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpCheck>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct HttpCheck {
    domain: Option<String>,
    path: String,
    #[serde(default)]
    tls: bool,
    /// Empty leaves them as they are, which for a new service is any 2xx or 3xx.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    status_codes: BTreeSet<String>,
}

impl HttpCheck {
    /// k3s and Talos answer no stranger. Their 401 still shows an API server that serves: until
    /// then, k3s answers 503.
    fn readiness() -> Self {
        Self {
            domain: None,
            path: "/readyz".to_owned(),
            tls: true,
            status_codes: ["200", "401"].map(str::to_owned).into(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Target {
    LabelSelector {
        label_selector: Selector,
        #[serde(default)]
        use_private_ip: bool,
    },
    /// A server or an address, which someone else has added.
    #[serde(other)]
    Other,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Selector {
    pub(super) selector: String,
}

impl Selector {
    /// The servers of an autoscaled pool's group.
    pub(super) fn of_group(group: &str) -> Self {
        Self {
            selector: format!("{}={group}", labels::NODE_GROUP),
        }
    }

    /// Whether it is of our making, on an object with these labels.
    pub(super) fn is_ours(&self, on: &Labels) -> bool {
        let group = self
            .selector
            .strip_prefix(labels::NODE_GROUP)
            .and_then(|it| it.strip_prefix('='));
        let is_our_group =
            |(group, owner): (&str, crate::Owner)| owner.node_groups().pool(group).is_some();
        self.selector.starts_with(labels::ID) || group.zip(on.owner()).is_some_and(is_our_group)
    }
}

impl Target {
    pub(super) fn is_ours(&self, on: &Labels) -> bool {
        matches!(self, Self::LabelSelector { label_selector, .. } if label_selector.is_ours(on))
    }

    pub(super) async fn remove_from(&self, api: &super::api::Api, balancer: u64) -> Result<()> {
        let mut body = json!(self);
        body.as_object_mut()
            .map(|fields| fields.remove("use_private_ip"));
        api.act::<wire::LoadBalancer>(balancer, "remove_target", body)
            .await
    }

    /// The selected servers, at their private addresses.
    pub(super) fn private(label_selector: Selector) -> Self {
        Self::LabelSelector {
            label_selector,
            use_private_ip: true,
        }
    }
}

impl Service {
    /// The API is probed as often as Hetzner allows, because joining nodes wait for the verdict.
    pub(super) fn api() -> Self {
        let mut service = model::Service::default();
        service.port = API_PORT;
        let mut api = Self::of(&service);
        api.health_check = HealthCheck {
            protocol: "http".to_owned(),
            port: API_PORT,
            interval: 3,
            timeout: 2,
            retries: 2,
            http: Some(HttpCheck::readiness()),
        };
        api
    }

    pub(super) fn of(service: &model::Service) -> Self {
        let check = service.health_check.clone().unwrap_or_default();
        let http = (check.protocol() != HealthProtocol::Tcp).then(|| HttpCheck {
            domain: None,
            path: check.path().to_owned(),
            tls: check.protocol() == HealthProtocol::Https,
            status_codes: BTreeSet::new(),
        });
        let interval = check.interval.unwrap_or(15);
        Self {
            listen_port: service.port,
            destination_port: service.target_port(),
            protocol: "tcp".to_owned(),
            proxyprotocol: service.proxy_protocol(),
            health_check: HealthCheck {
                protocol: if http.is_some() { "http" } else { "tcp" }.to_owned(),
                port: check.port.unwrap_or(service.target_port()),
                interval,
                timeout: check.timeout.unwrap_or(interval.min(10)),
                retries: check.retries.unwrap_or(3),
                http,
            },
        }
    }

    pub(super) fn port(&self) -> u16 {
        self.listen_port
    }

    /// As a cluster file states it, if it can.
    pub(super) fn stated(&self) -> Option<model::Service> {
        let (found, mut check) = (
            self.normalised().health_check,
            model::HealthCheck::default(),
        );
        (check.port, check.interval) = (Some(found.port), Some(found.interval));
        (check.timeout, check.retries) = (Some(found.timeout), Some(found.retries));
        check.protocol = found
            .http
            .as_ref()
            .filter(|it| it.tls)
            .map(|_| HealthProtocol::Https);
        check.path = found.http.map(|it| it.path);
        let mut service = model::Service::default();
        (service.port, service.target_port) = (self.listen_port, Some(self.destination_port));
        (service.proxy_protocol, service.health_check) = (Some(self.proxyprotocol), Some(check));
        (Self::of(&service) == self.normalised()).then_some(service)
    }

    /// Without what the API remembers but does not use, and what the cluster file has no say in.
    fn normalised(&self) -> Self {
        let mut service = self.clone();
        let check = &mut service.health_check;
        check.http.take_if(|_| check.protocol != "http");
        if let Some(http) = &mut check.http {
            http.domain.take_if(|domain| domain.is_empty());
            if self.listen_port != API_PORT || *http != HttpCheck::readiness() {
                http.status_codes.clear();
            }
        }
        service
    }
}

impl LoadBalancer {
    pub(super) fn read(
        balancer: &wire::LoadBalancer,
        network: Option<NetworkAttachment>,
    ) -> Found<Self> {
        let spec = Self {
            r#type: balancer.load_balancer_type.name.clone(),
            public: balancer.public_net.enabled,
            network,
            ports: balancer.services.iter().map(Service::normalised).collect(),
            targets: balancer
                .targets
                .iter()
                .filter(|it| it.is_ours(&balancer.labels))
                .cloned()
                .collect(),
            role: balancer.labels.text(labels::ROLE),
            pool: balancer.labels.text(labels::POOL),
            location: String::new(),
        };
        Found {
            spec,
            output: balancer.clone(),
        }
    }

    fn labels(&self, cx: &Cx<'_>) -> Labels {
        Labels::of(&cx.owner())
            .with(labels::POOL, &self.pool)
            .with(labels::ROLE, &self.role)
    }

    async fn update_services(&self, old: &Self, id: u64, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let has = |spec: &Self, port| spec.ports.iter().any(|it| it.listen_port == port);
        for gone in old.ports.iter().filter(|it| !has(self, it.listen_port)) {
            let body = json!({"listen_port": gone.listen_port});
            api.act::<wire::LoadBalancer>(id, "delete_service", body)
                .await?;
        }
        for new in self.ports.difference(&old.ports) {
            let command = if has(old, new.listen_port) {
                "update_service"
            } else {
                "add_service"
            };
            api.act::<wire::LoadBalancer>(id, command, json!(new))
                .await?;
        }
        Ok(())
    }

    async fn update_targets(&self, old: &Self, id: u64, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        for gone in old.targets.difference(&self.targets) {
            gone.remove_from(api, id).await?;
        }
        for new in self.targets.difference(&old.targets) {
            done_if(
                "target_already_defined",
                api.act::<wire::LoadBalancer>(id, "add_target", json!(new))
                    .await,
            )?;
        }
        Ok(())
    }
}

#[async_trait]
impl Resource for LoadBalancer {
    type Provider = Hetzner;
    type Output = wire::LoadBalancer;
    const KIND: &'static str = "loadBalancer";

    /// Created with no network, which would pick its address, and so with no targets yet.
    async fn create(&self, cx: &Cx<'_>) -> Result<wire::LoadBalancer> {
        let body = json!({
            "name": cx.name(),
            "labels": self.labels(cx),
            "load_balancer_type": self.r#type,
            "location": self.location,
            "services": self.ports,
        });
        let balancer = cx.provider().api.create(&body).await?;
        self.update(&Self::read(&balancer, None), cx).await
    }

    /// Targets come last, so that a private one never forwards from a public address.
    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<wire::LoadBalancer> {
        let (api, id, old) = (&cx.provider().api, found.output.id, &found.spec);
        if self.r#type != old.r#type {
            let body = json!({"load_balancer_type": self.r#type});
            api.act::<wire::LoadBalancer>(id, "change_type", body)
                .await?;
        }
        if self.role != old.role {
            let body = json!({"labels": self.labels(cx).keeping(&found.output.labels)});
            api.put::<wire::LoadBalancer>(id, body).await?;
        }
        if let Some(attachment) = &self.network {
            attachment
                .take::<wire::LoadBalancer>(id, &found.output.private_net, cx)
                .await?;
        }
        if self.public != old.public {
            let command = if self.public {
                "enable_public_interface"
            } else {
                "disable_public_interface"
            };
            api.command::<wire::LoadBalancer>(id, command).await?;
        }
        self.update_services(old, id, cx).await?;
        self.update_targets(old, id, cx).await?;
        api.get(id).await
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider()
            .api
            .delete::<wire::LoadBalancer>(found.output.id)
            .await
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        let addresses: Vec<IpAddr> = found.output.public_addresses();
        if addresses.is_empty() {
            return;
        }
        if found.spec.role == API_ROLE {
            observed.api_addresses.clone_from(&addresses);
        }
        observed
            .load_balancers
            .insert(found.spec.pool.clone(), addresses);
    }
}

//! The ports of a load balancer and their health checks.

use std::num::NonZeroU16;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Result, require};
use crate::machines::{self, Listener};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Services(Vec<Service>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Service {
    protocol: String,
    listen_port: NonZeroU16,
    destination_port: NonZeroU16,
    proxyprotocol: bool,
    health_check: HealthCheck,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct HealthCheck {
    protocol: String,
    port: NonZeroU16,
    interval: u8,
    timeout: u8,
    retries: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<HttpCheck>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct HttpCheck {
    domain: Option<String>,
    path: String,
    #[serde(default)]
    response: String,
    #[serde(default = "usual_status_codes")]
    status_codes: Vec<String>,
    #[serde(default)]
    tls: bool,
}

fn usual_status_codes() -> Vec<String> {
    vec!["2??".to_owned(), "3??".to_owned()]
}

impl Service {
    fn parse(fields: Value) -> Result<Self> {
        let service: Self =
            serde_json::from_value(fields).map_err(|error| ApiError::invalid("services", error))?;
        let check = &service.health_check;
        require(
            ["tcp", "http", "https"].contains(&service.protocol.as_str()),
            "protocol",
            "must be tcp, http or https",
        )?;
        let is_known =
            check.protocol == "tcp" || (check.protocol == "http" && check.http.is_some());
        require(
            is_known,
            "health_check.protocol",
            "must be tcp, or http with its settings",
        )?;
        require(
            (3..=60).contains(&check.interval),
            "health_check.interval",
            "must be from 3 to 60",
        )?;
        require(
            (1..=60).contains(&check.timeout),
            "health_check.timeout",
            "must be from 1 to 60",
        )?;
        require(
            (1..=5).contains(&check.retries),
            "health_check.retries",
            "must be from 1 to 5",
        )?;
        Ok(service)
    }
}

impl Services {
    /// Each listening port with its destination.
    pub(super) fn ports(&self) -> impl Iterator<Item = (u16, u16)> {
        self.0
            .iter()
            .map(|service| (service.listen_port.get(), service.destination_port.get()))
    }

    pub(super) fn listeners(&self, targets: &[String]) -> impl Iterator<Item = Listener> {
        self.0.iter().map(|service| {
            let check = &service.health_check;
            let http = check.http.as_ref().filter(|_| check.protocol == "http");
            Listener {
                port: service.listen_port.get(),
                target_port: service.destination_port.get(),
                targets: targets.to_vec(),
                health_check: Some(machines::HealthCheck {
                    port: check.port.get(),
                    path: http.map(|it| it.path.clone()),
                    tls: http.is_some_and(|it| it.tls),
                    interval: Duration::from_secs(check.interval.into()),
                    timeout: Duration::from_secs(check.timeout.into()),
                    retries: check.retries.into(),
                }),
            }
        })
    }

    pub(super) fn add(&mut self, fields: Value) -> Result<()> {
        let service = Service::parse(fields)?;
        if self
            .0
            .iter()
            .any(|other| other.listen_port == service.listen_port)
        {
            return Err(ApiError::usual(412, Some("source_port_already_used")));
        }
        self.0.push(service);
        Ok(())
    }

    pub(super) fn update(&mut self, fields: Value) -> Result<()> {
        let mut service = json!(self.delete(&fields)?);
        crate::json::merge(&mut service, fields);
        self.add(service)
    }

    pub(super) fn delete(&mut self, fields: &Value) -> Result<Service> {
        let index = self
            .0
            .iter()
            .position(|service| fields["listen_port"] == service.listen_port.get());
        Ok(self
            .0
            .remove(index.ok_or_else(|| ApiError::not_found("service"))?))
    }
}

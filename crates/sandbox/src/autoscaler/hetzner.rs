//! The autoscaler's Hetzner driver.

use serde_json::{Value, json};

use super::{Api, Driver, Instance, Result};
use crate::json::Document;
use crate::machines::Started;
use crate::{Service, hetzner};

const GROUP_LABEL: &str = "hcloud/node-group";

pub(super) struct Hetzner<'a> {
    started: &'a Started,
    config: Value,
}

fn call(api: &mut Api<'_, '_>, method: &str, path: &str, body: Value) -> Result<Value> {
    api.call(Service::Hetzner, method, &format!("/v1/{path}"), &body)
}

fn search(api: &mut Api<'_, '_>, kind: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for page in 1.. {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let reply = call(
            api,
            "GET",
            &format!("{kind}?{query}&page={page}"),
            Value::Null,
        )?;
        found.extend_from_slice(reply.items(kind));
        if !reply.has("meta/pagination/next_page") {
            break;
        }
    }
    Ok(found)
}

impl<'a> Hetzner<'a> {
    pub(super) fn new(started: &'a Started) -> Result<Self> {
        if started.variable("HCLOUD_TOKEN") != hetzner::TOKEN {
            return Err("unable to authenticate".to_owned());
        }
        let file = started
            .files
            .get(started.variable("HCLOUD_CLUSTER_CONFIG_FILE"));
        let config = serde_json::from_str(file.ok_or("failed to read cluster config file")?);
        Ok(Self {
            started,
            config: config.map_err(|it| it.to_string())?,
        })
    }

    fn node_config(&self, group: &Value) -> &Value {
        &self.config["nodeConfigs"][group.text("name")]
    }

    /// The id of what a variable names.
    fn named(&self, api: &mut Api<'_, '_>, kind: &str, variable: &str) -> Result<Option<Value>> {
        let name = self.started.variable(variable);
        let found = if name.is_empty() {
            Vec::new()
        } else {
            search(api, kind, &[("name", name)])?
        };
        Ok(found.first().map(|it| it["id"].clone()))
    }

    /// By its name or id, or else the newest snapshot that it selects.
    fn image(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Value> {
        let types = search(api, "server_types", &[("name", group.text("instanceType"))])?;
        let architecture = types
            .first()
            .ok_or("server type not found")?
            .text("architecture");
        let name = self.node_config(group)["imagesForArch"].text(if architecture == "arm" {
            "arm64"
        } else {
            "amd64"
        });
        if let Ok(id) = name.parse::<u64>() {
            return Ok(id.into());
        }
        let mut found = search(
            api,
            "images",
            &[("name", name), ("architecture", architecture)],
        )?;
        if found.is_empty() {
            found = search(
                api,
                "images",
                &[
                    ("type", "snapshot"),
                    ("label_selector", name),
                    ("architecture", architecture),
                ],
            )?;
        }
        found
            .last()
            .map(|it| it["id"].clone())
            .ok_or_else(|| format!("unable to find image {name}"))
    }
}

impl Driver for Hetzner<'_> {
    fn template(&self, _: &mut Api<'_, '_>, group: &Value) -> Result<Value> {
        let config = self.node_config(group);
        Ok(json!({"metadata": {"labels": config["labels"]}, "spec": {"taints": config["taints"]}}))
    }

    fn instances(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Vec<Instance>> {
        let servers = search(
            api,
            "servers",
            &[(
                "label_selector",
                &format!("{GROUP_LABEL}={}", group.text("name")),
            )],
        )?;
        let ids = servers.iter().map(|it| it["id"].to_string());
        Ok(ids
            .map(|id| Instance {
                provider_id: format!("hcloud://{id}"),
                id,
            })
            .collect())
    }

    fn add(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<()> {
        let (name, config) = (group.text("name"), self.node_config(group));
        let network = self.named(api, "networks", "HCLOUD_NETWORK")?;
        let range = config["subnetIPRange"].as_str();
        let at_once = network.as_ref().filter(|_| range.is_none());
        let firewall = self.named(api, "firewalls", "HCLOUD_FIREWALL")?;
        let is_on = |variable| self.started.variable(variable) != "false";
        let order = json!({
            "name": format!("{name}-{:x}", fastrand::i64(0..)),
            "server_type": group["instanceType"],
            "location": group["region"],
            "image": self.image(api, group)?,
            "user_data": config["cloudInit"],
            "labels": {GROUP_LABEL: name},
            "start_after_create": at_once.is_some(),
            "networks": Vec::from_iter(at_once),
            "ssh_keys": Vec::from_iter(self.named(api, "ssh_keys", "HCLOUD_SSH_KEY")?),
            "firewalls": Vec::from_iter(firewall.map(|id| json!({"firewall": id}))),
            "public_net": {"enable_ipv4": is_on("HCLOUD_PUBLIC_IPV4"), "enable_ipv6": is_on("HCLOUD_PUBLIC_IPV6")},
        });
        let server = format!(
            "servers/{}",
            call(api, "POST", "servers", order)?.at("server/id")
        );
        let mut start = || {
            if network.is_some() && range.is_some() {
                call(
                    api,
                    "POST",
                    &format!("{server}/actions/attach_to_network"),
                    json!({"network": network, "ip_range": range}),
                )?;
            }
            call(
                api,
                "POST",
                &format!("{server}/actions/poweron"),
                Value::Null,
            )
        };
        start()
            .map(drop)
            .inspect_err(|_| drop(call(api, "DELETE", &server, Value::Null)))
    }

    fn delete(&self, api: &mut Api<'_, '_>, _: &Value, instance: &Instance) -> Result<()> {
        call(
            api,
            "DELETE",
            &format!("servers/{}", instance.id),
            Value::Null,
        )
        .map(drop)
    }
}

//! The autoscaler's Azure driver.

use serde_json::{Map, Value, json};

use super::{Api, Driver, Instance, Result};
use crate::Service;
use crate::json::Document;
use crate::machines::Started;

const TAGS: &str = "k8s.io_cluster-autoscaler_node-template_";

pub(super) struct Azure {
    /// The path of the resource group's scale sets.
    sets: String,
}

fn call(api: &mut Api<'_, '_>, method: &str, path: &str, body: &Value) -> Result<Value> {
    api.call(
        Service::Azure,
        method,
        &format!("{path}?api-version=2025-04-01"),
        body,
    )
}

impl Azure {
    pub(super) fn new(started: &Started) -> Result<Self> {
        let file = started
            .files
            .get(started.values.text("extraArgs/cloud-config"));
        let config: Value =
            serde_json::from_str(file.ok_or("couldn't open cloud provider configuration")?)
                .map_err(|it| it.to_string())?;
        if !config.is("vmType", "vmss") {
            return Err("deployment not set".to_owned());
        }
        if config["useManagedIdentityExtension"] != true
            || config.text("userAssignedIdentityID").is_empty()
        {
            return Err("identity not found".to_owned());
        }
        let (subscription, group) = (config.text("subscriptionId"), config.text("resourceGroup"));
        Ok(Self {
            sets: format!(
                "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/virtualMachineScaleSets"
            ),
        })
    }

    fn set(&self, group: &Value) -> String {
        format!("{}/{}", self.sets, group.text("name"))
    }
}

impl Driver for Azure {
    fn template(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Value> {
        let set = call(api, "GET", &self.set(group), &Value::Null)?;
        let tagged = |kind: &'static str| {
            let tags = set["tags"].as_object().into_iter().flatten();
            tags.filter_map(move |(key, value)| {
                let key = key.strip_prefix(TAGS)?.strip_prefix(kind)?;
                Some((key.replace('_', "/").replace("~2", "_"), value.clone()))
            })
        };
        let taints = tagged("taint_").filter_map(|(key, value)| {
            let (value, effect) = value.as_str()?.split_once(':')?;
            Some(json!({"key": key, "value": value, "effect": effect}))
        });
        Ok(
            json!({"metadata": {"labels": Map::from_iter(tagged("label_"))}, "spec": {"taints": Value::from_iter(taints)}}),
        )
    }

    fn instances(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Vec<Instance>> {
        let mut page = call(
            api,
            "GET",
            &format!("{}/virtualMachines", self.set(group)),
            &Value::Null,
        )?;
        let mut instances = Vec::new();
        loop {
            instances.extend(page.items("value").iter().map(|it| Instance {
                id: it.text("instanceId").to_owned(),
                provider_id: format!("azure://{}", it.text("id")),
            }));
            let Ok(next) = url::Url::parse(page.text("nextLink")) else {
                return Ok(instances);
            };
            page = api.call(
                Service::Azure,
                "GET",
                &next[url::Position::BeforePath..],
                &Value::Null,
            )?;
        }
    }

    fn add(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<()> {
        let mut set = call(api, "GET", &self.set(group), &Value::Null)?;
        set.set(
            "sku/capacity",
            set.number("sku/capacity").unwrap_or_default() + 1,
        );
        let body = json!({"name": set["name"], "location": set["location"], "sku": set["sku"]});
        call(api, "PUT", &self.set(group), &body).map(drop)
    }

    fn delete(&self, api: &mut Api<'_, '_>, group: &Value, instance: &Instance) -> Result<()> {
        let path = format!("{}/virtualMachines/{}", self.set(group), instance.id);
        call(api, "DELETE", &path, &Value::Null).map(drop)
    }
}

//! The cluster autoscaler. It runs while its pod is Ready, by the settings that it started with.

mod azure;
mod hetzner;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Service;
use crate::accounts::Accounts;
use crate::clock::Time;
use crate::cloud::Context;
use crate::json::Document;
use crate::machines::{Simulated, Started, would_schedule};
use crate::wire::Request;

/// The defaults of `--scan-interval`, `--scale-down-unneeded-time` and `--max-node-provision-time`.
pub(crate) const SCAN_INTERVAL: Duration = Duration::from_secs(10);
const UNNEEDED_TIME: Duration = Duration::from_secs(10 * 60);
const PROVISION_TIME: Duration = Duration::from_secs(15 * 60);

/// What it would write to its log.
type Result<T> = std::result::Result<T, String>;

/// A cloud's part. A group is an entry of the chart's `autoscalingGroups`.
trait Driver {
    /// The Node that it expects of a new machine.
    fn template(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Value>;
    fn instances(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<Vec<Instance>>;
    fn add(&self, api: &mut Api<'_, '_>, group: &Value) -> Result<()>;
    fn delete(&self, api: &mut Api<'_, '_>, group: &Value, instance: &Instance) -> Result<()>;
}

struct Instance {
    /// What the cloud deletes it by.
    id: String,
    /// By this alone it is matched with a Node.
    provider_id: String,
}

/// The clouds, whose operations have ended when a call returns.
pub(crate) struct Api<'a, 'c> {
    pub(crate) accounts: &'a mut Accounts,
    pub(crate) context: &'a mut Context<'c>,
    pub(crate) has_written: bool,
}

impl Api<'_, '_> {
    fn call(
        &mut self,
        service: Service,
        method: &str,
        target: &str,
        body: &Value,
    ) -> Result<Value> {
        let request = Request::json(method, service.usual_host(), target, body)
            .map_err(|it| it.to_string())?;
        let response = self.accounts.cloud(service).handle(&request, self.context);
        self.has_written |= self.accounts.advance(self.context.now) || !request.is_read();
        let body = serde_json::from_slice(&response.body).unwrap_or_default();
        match response.status {
            200..300 => Ok(body),
            status => Err(format!("{method} {target}: {status} {body}")),
        }
    }
}

#[derive(Default)]
pub(crate) struct Autoscaler {
    /// Since when each instance has been idle, or without a Node.
    unneeded: BTreeMap<(String, bool), Time>,
    /// Why the last scan ended early.
    pub(crate) failure: Option<String>,
}

/// What it reads from Kubernetes.
struct Seen {
    nodes: Vec<Value>,
    pods: Vec<Value>,
}

impl Autoscaler {
    pub(crate) fn scan(&mut self, started: &Started, machines: &Simulated, api: &mut Api<'_, '_>) {
        let list = |path| {
            Some(
                machines
                    .kubernetes("GET", path, &Value::Null)
                    .ok()?
                    .1
                    .items("items")
                    .to_vec(),
            )
        };
        let (Some(nodes), Some(pods)) = (list("/api/v1/nodes"), list("/api/v1/pods")) else {
            return;
        };
        let (seen, earlier) = (Seen { nodes, pods }, std::mem::take(&mut self.unneeded));
        let mut scan = || {
            let driver: Box<dyn Driver> = match started.values.text("cloudProvider") {
                "azure" => Box::new(azure::Azure::new(started)?),
                "hetzner" => Box::new(hetzner::Hetzner::new(started)?),
                other => return Err(format!("unknown cloud provider: {other}")),
            };
            for group in started.values.items("autoscalingGroups") {
                let instances = driver.instances(api, group)?;
                let wanted = wanted(
                    started,
                    group,
                    &instances,
                    &driver.template(api, group)?,
                    &seen,
                );
                (0..wanted).try_for_each(|_| driver.add(api, group))?;
                let mut spare = instances.len().saturating_sub(size(group, "minSize"));
                for instance in &instances {
                    let node = seen.node_of(instance);
                    if node.is_some_and(|it| !seen.is_idle(it)) {
                        continue;
                    }
                    let key = (instance.provider_id.clone(), node.is_some());
                    let since = earlier.get(&key).copied().unwrap_or(api.context.now);
                    self.unneeded.insert(key, since);
                    let limit = if node.is_some() {
                        UNNEEDED_TIME
                    } else {
                        PROVISION_TIME
                    };
                    if spare > 0 && api.context.now.since(since) >= api.context.real(limit) {
                        spare -= 1;
                        let path =
                            node.map(|it| format!("/api/v1/nodes/{}", it.text("metadata/name")));
                        let tell = |method, body| {
                            path.iter().try_for_each(|path| {
                                machines.kubernetes(method, path, &body).map(drop)
                            })
                        };
                        tell("PATCH", json!({"spec": {"unschedulable": true}}))
                            .map_err(|it| it.to_string())?;
                        driver.delete(api, group, instance)?;
                        // The cloud's controller does this once the machine is gone.
                        tell("DELETE", Value::Null).map_err(|it| it.to_string())?;
                    }
                }
            }
            Ok(())
        };
        self.failure = scan().err();
    }
}

fn size(group: &Value, key: &str) -> usize {
    group
        .number(key)
        .and_then(|it| it.try_into().ok())
        .unwrap_or_default()
}

/// How many machines to add. Each pod that waits is taken to need one to itself.
fn wanted(
    started: &Started,
    group: &Value,
    instances: &[Instance],
    template: &Value,
    seen: &Seen,
) -> usize {
    let waiting = seen
        .pods
        .iter()
        .filter(|pod| !pod.has("spec/nodeName") && would_schedule(template, &pod["spec"]));
    let upcoming = instances
        .iter()
        .filter(|it| seen.node_of(it).is_none_or(|node| !is_ready(node)));
    let mut target = instances.len() + waiting.count().saturating_sub(upcoming.count());
    if started.values["extraArgs"]["enforce-node-group-min-size"] == true {
        target = target.max(size(group, "minSize"));
    }
    target
        .min(size(group, "maxSize"))
        .saturating_sub(instances.len())
}

fn is_ready(node: &Value) -> bool {
    node.items("status/conditions")
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl Seen {
    fn node_of(&self, instance: &Instance) -> Option<&Value> {
        self.nodes
            .iter()
            .find(|it| it.is("spec/providerID", &instance.provider_id))
    }

    fn is_idle(&self, node: &Value) -> bool {
        let mut own = self
            .pods
            .iter()
            .filter(|it| it.text("spec/nodeName") == node.text("metadata/name"));
        own.all(|pod| {
            pod.items("metadata/ownerReferences")
                .iter()
                .any(|it| it["kind"] == "DaemonSet")
        })
    }
}

//! Lets our machines into the cluster. Each asks twice: first for the certificate with which it
//! registers, then, as that node, for the one with which its kubelet serves logs and exec.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::csr::{Applicant, Request};
use crate::Result;
use crate::context::Context;
use crate::kube::{Api, Condition, Kube, Metadata, NODES, NodeObject, met};
use crate::wait::{Poll, minutes};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[derive(Default, Deserialize)]
#[serde(default)]
struct SigningRequest {
    metadata: Metadata,
    spec: Request,
    status: Verdicts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdicts {
    conditions: Vec<Condition>,
}

/// One look at the nodes and at what they have asked for.
struct Queue {
    nodes: Vec<NodeObject>,
    /// Our machines' undecided requests: the node, the request's name and the request.
    waiting: Vec<(String, String, Value)>,
    /// The nodes whose request for a serving certificate has been approved.
    serving: BTreeSet<String>,
}

impl Queue {
    async fn read(cx: &Context, kube: &Kube<'_>) -> Result<Self> {
        let nodes = kube.list(NODES, &[]).await?;
        let mut queue = Self {
            nodes,
            waiting: Vec::new(),
            serving: BTreeSet::new(),
        };
        let machines = queue.applicants(cx);
        for object in kube.list::<Value>(REQUESTS, &[]).await? {
            let Ok(request) = SigningRequest::deserialize(&object) else {
                continue;
            };
            let Some(machine) = request.spec.applicant(&machines) else {
                continue;
            };
            if request.status.conditions.is_empty() {
                queue
                    .waiting
                    .push((machine.name.clone(), request.metadata.name, object));
            } else if request.spec.is_for_serving()
                && met(&request.status.conditions, "Approved").is_some()
            {
                queue.serving.insert(machine.name.clone());
            }
        }
        Ok(queue)
    }

    /// The nodes of the cluster file whose machines the cloud shows.
    fn applicants(&self, cx: &Context) -> Vec<Applicant> {
        let lock = cx.lock();
        let applicants = cx.cluster().nodes().iter().filter_map(|node| {
            let machine = lock
                .observed
                .machines
                .get(&node.name)
                .filter(|machine| machine.id.is_some())?;
            let addresses = lock
                .addresses
                .node(&node.name)
                .iter()
                .chain(&machine.public_addresses)
                .copied()
                .collect();
            Some(Applicant {
                name: node.name.clone(),
                addresses,
                registered: self.node(&node.name).is_some(),
            })
        });
        applicants.collect()
    }

    fn node(&self, name: &str) -> Option<&NodeObject> {
        self.nodes.iter().find(|node| node.metadata.name == name)
    }

    fn outstanding(&self, cx: &Context) -> Vec<String> {
        let is_waiting = |name: &String| {
            self.node(name).is_none() || self.waiting.iter().any(|(node, ..)| node == name)
        };
        cx.cluster()
            .nodes()
            .iter()
            .map(|node| node.name.clone())
            .filter(is_waiting)
            .collect()
    }

    fn trouble(&self, name: &str) -> Option<String> {
        let Some(node) = self.node(name) else {
            return Some(format!(
                "{name} has not registered; see its boot diagnostics, and that it has a way out"
            ));
        };
        node.trouble().or_else(|| {
            (!self.serving.contains(name)).then(|| format!("{name} has no serving certificate yet"))
        })
    }
}

/// The nodes that have yet to register, or that wait for a certificate.
pub(super) async fn outstanding(cx: &Context, kube: &Kube<'_>) -> Result<Vec<String>> {
    Ok(Queue::read(cx, kube).await?.outstanding(cx))
}

/// Approves requests until the outstanding nodes are ready, and returns their names.
pub(super) async fn admit(cx: &Context) -> Result<Vec<String>> {
    let read = || async { Queue::read(cx, &*Api::probe(cx, None).await?).await };
    let awaited = cx
        .waiter
        .retry("the Kubernetes API", minutes(10), read)
        .await?
        .outstanding(cx);
    let look = || async {
        let kube = Api::probe(cx, None).await?;
        let mut queue = Queue::read(cx, &kube).await?;
        for (node, name, mut request) in std::mem::take(&mut queue.waiting) {
            let message = format!("{node} is one of this cluster's machines");
            request["status"] = json!({"conditions": [{"type": "Approved", "status": "True", "reason": "KeelwrightApprove", "message": message}]});
            kube.put(&format!("{REQUESTS}/{name}/approval"), &request)
                .await?;
        }
        Ok(awaited
            .iter()
            .find_map(|name| queue.trouble(name))
            .map_or(Poll::Done(()), Poll::Pending))
    };
    cx.waiter
        .until("the nodes to join", minutes(45), look)
        .await?;
    Ok(awaited)
}

/// Deletes the Node of each worker that has no machine, so that its next machine may take the name.
pub(super) async fn forget_vanished(cx: &Context) -> Result<()> {
    let lock = cx.lock();
    for node in cx.cluster().workers().filter(|node| {
        lock.observed
            .machines
            .get(&node.name)
            .is_none_or(|machine| machine.id.is_none())
    }) {
        Api::delete_node(cx, &node.name).await?;
    }
    Ok(())
}

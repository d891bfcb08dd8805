//! Lets our machines into the cluster. Each asks twice: first for the certificate with which it
//! registers, then, as that node, for the one with which its kubelet serves logs and exec.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::csr::{Request, Requester};
use crate::Result;
use crate::kube::{Api, Condition, Kube, Metadata, NODES, NodeObject, met};
use crate::reach::Context;
use crate::wait::{Poll, minutes};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[derive(Default, Deserialize)]
#[serde(default)]
struct SigningRequest {
    metadata: Metadata,
    spec: Request,
    status: CsrDecisions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrDecisions {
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
        let machines = queue.requesters(cx);
        for object in kube.list::<Value>(REQUESTS, &[]).await? {
            let Ok(request) = SigningRequest::deserialize(&object) else {
                continue;
            };
            let Some(machine) = request.spec.requester(&machines) else {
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
    fn requesters(&self, cx: &Context) -> Vec<Requester> {
        let lock = cx.lock();
        let requesters = cx.cluster().nodes().iter().filter_map(|node| {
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
            Some(Requester {
                name: node.name.clone(),
                addresses,
                registered: self.node(&node.name).is_some(),
            })
        });
        requesters.collect()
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

    fn not_ready_reason(&self, name: &str) -> Option<String> {
        let Some(node) = self.node(name) else {
            return Some(format!(
                "{name} has not registered; see its boot diagnostics, and that it has a way out"
            ));
        };
        node.not_ready_reason().or_else(|| {
            (!self.serving.contains(name)).then(|| format!("{name} has no serving certificate yet"))
        })
    }
}

/// The nodes that have yet to register, or that wait for a certificate.
pub(crate) async fn outstanding(cx: &Context, kube: &Kube<'_>) -> Result<Vec<String>> {
    Ok(Queue::read(cx, kube).await?.outstanding(cx))
}

/// Approves a node's requests until it is Ready and has its serving certificate.
pub(crate) async fn admit(cx: &Context, node: &str) -> Result<()> {
    let look = || async {
        let kube = Api::probe(cx, None).await?;
        let mut queue = Queue::read(cx, &kube).await?;
        let waiting = std::mem::take(&mut queue.waiting).into_iter();
        for (_, name, mut request) in waiting.filter(|(requester, ..)| requester == node) {
            let message = format!("{node} is one of this cluster's machines");
            request["status"] = json!({"conditions": [{"type": "Approved", "status": "True", "reason": "KeelwrightApprove", "message": message}]});
            kube.put(&format!("{REQUESTS}/{name}/approval"), &request)
                .await?;
        }
        Ok(queue
            .not_ready_reason(node)
            .map_or(Poll::Done(()), Poll::Pending))
    };
    (cx.waiter
        .until(&format!("{node} to join"), minutes(45), look))
    .await
}

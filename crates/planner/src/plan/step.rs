//! One thing that a run does.

use std::fmt;

use keelwright_model::{Action, Stage};
use serde::{Deserialize, Serialize};

use super::{Change, Gate, Reason, kind};
use crate::{Drift, Effect};

/// One thing that a run does, with what it waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// What is done.
    pub operation: Operation,
    /// The node, add-on or cluster that it is done to.
    pub name: String,
    /// The stage that it belongs to.
    pub stage: Stage,
    /// The places in the plan of the steps that must have ended before it starts.
    pub after: Vec<usize>,
    /// What must hold, on a fresh look, when it starts.
    pub gates: Vec<Gate>,
    /// The differences that call for it.
    pub reasons: Vec<Reason>,
    /// The claims whose data is given up from this step on.
    pub claims: Vec<String>,
    /// The pods that it evicts for good.
    pub pods: Vec<String>,
}

/// What a [`Step`] does. Each may be cut short and run again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Operation {
    /// Has the provider's engine make these changes.
    Cloud(Vec<Change>),
    /// Waits until these machines answer, then looks at everything and plans again.
    Observe(Vec<String>),
    /// Waits for the bastion, and puts its keys right.
    ConfigureBastion,
    /// Waits for a machine, and readies it with all that needs no other node.
    Prepare,
    /// Starts a new cluster on a control plane.
    Found,
    /// Makes a prepared machine a node and, as a control plane, a voter.
    Join,
    /// Makes a control plane the only member, with the backup's data, and wipes these others.
    Restore(Vec<String>),
    /// Keeps new pods off a node.
    Cordon,
    /// Cordons a node and evicts its pods.
    Drain,
    /// Has a control plane hand over the API's virtual address, and keeps it from joining etcd again.
    Withdraw,
    /// Takes a member out of etcd.
    LeaveEtcd,
    /// Stops Kubernetes on a machine that is about to be deleted.
    Stop,
    /// Wipes Kubernetes off a machine that stays.
    Reset,
    /// Deletes a Node object, and whatever else would keep a new machine from its name.
    DeleteNode,
    /// Unmounts the volumes that a drained node is to give up.
    Unmount,
    /// Waits for a machine, and removes these differences.
    Reconfigure(Vec<Drift>),
    /// Reboots a machine, and waits until it answers.
    Reboot,
    /// Has a machine fetch its lists of updates.
    Refresh,
    /// Installs a machine's updates, and reboots it if they need that.
    Patch,
    /// Gives a node new certificates, and restarts what uses them.
    Renew,
    /// Saves a snapshot of etcd on the operator's machine.
    Snapshot,
    /// Takes the secrets file to the next phase of a rotation, or out of the last.
    Rotate,
    /// Has every Deployment, StatefulSet and DaemonSet replace its pods.
    RestartPods,
    /// Stores every Secret anew.
    RewriteSecrets,
    /// Waits until a node has registered and, as a control plane, serves and votes.
    AwaitHealth {
        /// Whether it must also be Ready. None can be until a network plugin runs.
        ready: bool,
    },
    /// Corrects a node's labels and taints.
    Label,
    /// Lifts a cordon of ours.
    Uncordon,
    /// Updates the distribution's own workloads.
    UpdateComponents,
    /// Installs an add-on.
    Install,
    /// Gives an installed add-on the file's version and values.
    Upgrade,
    /// Removes an add-on from this namespace, and deletes the step's claims.
    Uninstall(String),
    /// Waits until these nodes are Ready.
    AwaitReady(Vec<String>),
    /// Waits until an autoscaled pool has its fewest nodes, and has made room for the pods of those drained.
    AwaitScaleUp,
    /// Ends the autoscaler, so that it makes no further machine.
    StopAutoscaler,
    /// Waits until the bootstrap machine has handed the cluster over.
    Bootstrap,
    /// Approves a node's certificates until it is Ready.
    Admit,
    /// Notes the router's address, for the DNS records.
    RouteIngress,
}

impl Operation {
    /// Whether it makes, removes or renews its subject.
    pub(super) fn action(&self) -> Option<Action> {
        use Operation::*;
        match self {
            Found | Join | Admit | Install | Bootstrap | RouteIngress => Some(Action::Create),
            LeaveEtcd | Stop | Reset | DeleteNode | Uninstall(_) => Some(Action::Delete),
            Restore(_) => Some(Action::Replace),
            Cloud(_)
            | Observe(_)
            | ConfigureBastion
            | Prepare
            | Cordon
            | Drain
            | Label
            | Withdraw
            | Unmount
            | Reconfigure(_)
            | AwaitHealth { .. }
            | Uncordon
            | UpdateComponents
            | Upgrade
            | AwaitReady(_)
            | Reboot
            | Refresh
            | Patch
            | Renew
            | Snapshot
            | Rotate
            | RestartPods
            | RewriteSecrets
            | AwaitScaleUp
            | StopAutoscaler => None,
        }
    }
}

impl Step {
    /// A step that waits for nothing.
    pub fn new(operation: Operation, name: &str, stage: Stage) -> Self {
        Self {
            operation,
            name: name.to_owned(),
            stage,
            after: Vec::new(),
            gates: Vec::new(),
            reasons: Vec::new(),
            claims: Vec::new(),
            pods: Vec::new(),
        }
    }

    /// What it has the cloud do.
    pub fn cloud_changes(&self) -> &[Change] {
        match &self.operation {
            Operation::Cloud(changes) => changes,
            _ => &[],
        }
    }

    /// Whether something restarts, leaves or is deleted.
    pub fn is_disruptive(&self) -> bool {
        match &self.operation {
            Operation::Cloud(changes) => changes.iter().any(Change::is_disruptive),
            Operation::Reconfigure(drift) => drift.iter().any(|it| it.effect > Effect::Live),
            Operation::Cordon
            | Operation::Drain
            | Operation::Unmount
            | Operation::Reboot
            | Operation::Patch
            | Operation::Renew
            | Operation::RestartPods => true,
            other => matches!(other.action(), Some(Action::Delete | Action::Replace)),
        }
    }

    /// The kind and name of the [`Change`] inside the cluster that it is a part of.
    pub(super) fn subject(&self) -> Option<(&'static str, &str)> {
        use Operation::*;
        Some(match self.operation {
            Cloud(_) | Observe(_) | AwaitReady(_) | Snapshot => return None,
            Restore(_) => (kind::CLUSTER, "etcd"),
            Bootstrap => (kind::CLUSTER, "control plane"),
            RouteIngress => (kind::CLUSTER, "ingress"),
            UpdateComponents | Rotate | RestartPods | RewriteSecrets => (kind::CLUSTER, &self.name),
            Reboot | Refresh | Patch if self.stage == Stage::Network => (kind::BASTION, &self.name),
            ConfigureBastion => (kind::BASTION, &self.name),
            Install | Upgrade | Uninstall(_) | StopAutoscaler => (kind::ADDON, &self.name),
            AwaitScaleUp => (kind::POOL, &self.name),
            Prepare
            | Found
            | Join
            | Cordon
            | Drain
            | Withdraw
            | LeaveEtcd
            | Stop
            | Reset
            | DeleteNode
            | Unmount
            | Reconfigure(_)
            | AwaitHealth { .. }
            | Label
            | Uncordon
            | Admit
            | Reboot
            | Refresh
            | Patch
            | Renew => (kind::NODE, &self.name),
        })
    }

    /// How it is shown: one line, or one for each cloud resource.
    pub fn lines(&self) -> Vec<Line> {
        if let Operation::Cloud(changes) = &self.operation {
            let line = |change: &Change| Line {
                action: change.action.to_string(),
                kind: change.kind.clone(),
                name: change.name.clone(),
                stage: self.stage,
                disruptive: change.is_disruptive(),
                claims: change.claims.clone(),
            };
            return changes.iter().map(line).collect();
        }
        let kind = match self.operation {
            Operation::Restore(_) => kind::NODE,
            Operation::Bootstrap => kind::MACHINE,
            _ => self.subject().map_or(kind::CLUSTER, |(kind, _)| kind),
        };
        vec![Line {
            action: <&str>::from(&self.operation).to_owned(),
            kind: kind.to_owned(),
            name: self.name.clone(),
            stage: self.stage,
            disruptive: self.is_disruptive(),
            claims: self.claims.clone(),
        }]
    }
}

/// A step as it is shown, saved and approved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// `create`, `update`, `replace` or `delete` in the cloud; otherwise the [`Operation`], such as
    /// `drain` or `leaveEtcd`.
    pub action: String,
    /// The kind of what it is done to.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The stage that does it.
    pub stage: Stage,
    /// Whether something restarts, leaves or is deleted.
    pub disruptive: bool,
    /// The claims whose data is lost.
    pub claims: Vec<String>,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)
    }
}

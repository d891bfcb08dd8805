//! What a look at a node finds.

/// The default is a machine that the distribution has never been started on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeState {
    /// Founding or joining has run to its end.
    pub(crate) joined: bool,
    /// Founding has begun here and not ended.
    pub(crate) founding: bool,
    /// There is etcd data on its disk, whether or not etcd runs.
    pub(crate) holds_etcd: bool,
    /// Joining has begun here and not ended, so a Node or etcd member of this name is its own
    /// and not a dead predecessor's.
    pub(crate) joining: bool,
    /// It bears our note, so even if it is blank, a reset or a restore may have left files on it.
    pub(crate) noted: bool,
    /// How a joined node differs from the cluster file.
    pub(crate) drift: Vec<Drift>,
}

impl NodeState {
    pub(crate) fn is_blank(&self) -> bool {
        !(self.joined || self.founding || self.joining || self.holds_etcd)
    }
}

/// One difference between a node and the cluster file. Never holds a secret: it is printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Drift {
    /// The setting or file that differs.
    pub(crate) field: String,
    /// What it is now and what it should be, where that is short and public.
    pub(crate) values: Option<(String, String)>,
    pub(crate) effect: Effect,
}

impl Drift {
    /// The field of a node that has joined and has no Node object. Its kubelet must restart.
    pub(crate) const REGISTRATION: &str = "registration";

    pub(crate) fn new(field: impl Into<String>, effect: Effect) -> Self {
        Self {
            field: field.into(),
            values: None,
            effect,
        }
    }

    /// The drift of a systemd unit in this state, if it has stopped for good.
    pub(crate) fn of_service(unit: &str, state: &str) -> Option<Self> {
        let stopped =
            || Self::new(format!("service {unit}"), Effect::Restart).with_values(state, "active");
        matches!(state, "inactive" | "failed").then(stopped)
    }

    pub(crate) fn with_values(mut self, from: impl ToString, to: impl ToString) -> Self {
        self.values = Some((from.to_string(), to.to_string()));
        self
    }
}

/// What removing a difference does to a node, mildest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// Nothing stops.
    Live,
    /// Kubernetes restarts on the node and its pods keep running. Rolled behind the health gate.
    Restart,
    /// The node reboots or its pods stop. Drained first, and rolled behind the health gate.
    Reboot,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Member {
    /// The node's name.
    pub(crate) name: String,
    /// etcd's own id, where the distribution shows it.
    pub(crate) id: Option<u64>,
    /// A learner has no vote yet.
    pub(crate) learner: bool,
}

//! A plan: its steps, and the changes that they add up to.

mod approval;
mod change;
mod gate;
mod step;

use std::collections::BTreeMap;

use keelwright_model::{Action, Stage, Warning};
use serde::{Deserialize, Serialize};

pub use self::change::{Change, Reason, kind};
pub use self::gate::{Gate, Voters};
pub use self::step::{Line, Operation, Step};

/// What a run does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The steps, in an order in which they can run.
    pub steps: Vec<Step>,
    /// What cannot be done until its host can be asked again, each with the reason.
    pub blocked: Vec<String>,
    /// What could not be looked at, or needs attention.
    pub warnings: Vec<Warning>,
}

impl Plan {
    /// The steps up to the first [`Operation::Observe`]. The rest is a forecast: it is approved
    /// with the others, and planned again once more is known.
    pub fn certain(&self) -> &[Step] {
        let mut runs = (self.steps).split(|step| matches!(step.operation, Operation::Observe(_)));
        runs.next().unwrap_or_default()
    }

    /// The steps as they are shown, with one line for each cloud resource.
    pub fn lines(&self) -> Vec<Line> {
        self.steps.iter().flat_map(Step::lines).collect()
    }

    /// What the steps add up to, in stage order.
    pub fn changes(&self) -> Vec<Change> {
        let in_cloud = self.steps.iter().flat_map(Step::cloud_changes).cloned();
        let inside = Change::inside(&self.steps).into_iter();
        let mut changes: Vec<_> = in_cloud.chain(inside.map(|(it, _)| it)).collect();
        // Within a stage, nodes join after their machines are made and leave before they are deleted.
        changes.sort_by_key(|it| {
            (
                it.stage,
                it.stage == Stage::Cleanup && it.kind != kind::NODE,
            )
        });
        changes
    }
}

impl Change {
    /// The changes that `steps` make inside the cluster, each with the places of its steps.
    pub fn inside(steps: &[Step]) -> Vec<(Self, Vec<usize>)> {
        let mut subjects: BTreeMap<_, Vec<(usize, &Step)>> = BTreeMap::new();
        for (place, step) in steps.iter().enumerate() {
            if let Some(subject) = step.subject() {
                subjects.entry(subject).or_default().push((place, step));
            }
        }
        let changes = subjects.into_iter().filter_map(|((kind, name), own)| {
            let (places, own): (Vec<_>, Vec<_>) = own.into_iter().unzip();
            Some((sum(kind, name, &own)?, places))
        });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|(_, places)| places.first().copied());
        changes
    }
}

/// `None` for steps that only make sure of something, and know of no difference.
fn sum(kind: &str, name: &str, steps: &[&Step]) -> Option<Change> {
    let does = |action| (steps.iter()).any(|step| step.operation.action() == Some(action));
    let action = match (does(Action::Delete), does(Action::Create)) {
        (true, true) => Action::Replace,
        (true, false) => Action::Delete,
        (false, true) => Action::Create,
        (false, false) if does(Action::Replace) => Action::Replace,
        (false, false) => Action::Update,
    };
    let mut change = Change::new(action, kind, name, steps.last()?.stage);
    for step in steps {
        for reason in &step.reasons {
            if !change.reasons.contains(reason) {
                change.reasons.push(reason.clone());
            }
        }
        change.claims.extend_from_slice(&step.claims);
        change.pods.extend_from_slice(&step.pods);
    }
    let restores = does(Action::Replace);
    let disrupts = steps.iter().any(|step| step.is_disruptive());
    change.restarts = restores || (action == Action::Update && disrupts);
    change.loses_data = restores || !change.claims.is_empty();
    (action != Action::Update || !change.reasons.is_empty()).then_some(change)
}

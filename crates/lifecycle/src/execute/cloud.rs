//! Handing cloud steps to the provider's engine.

use std::collections::BTreeMap;

use keelwright_planner::{Action, Change, Stage, Step, kind};
use tokio::sync::mpsc::UnboundedSender;

use super::Executor;
use super::guests::Guests;
use crate::observe::Cloud;
use crate::{Refusal, Result};

impl Executor<'_> {
    /// Says on `reached` whenever all that is left belongs to a later stage.
    pub(super) async fn cloud(
        self,
        cloud: &mut Cloud<'_>,
        steps: &[&Step],
        reached: UnboundedSender<Stage>,
    ) -> Result<()> {
        let cx = self.cx;
        for step in steps {
            self.pass_gates(step).await?;
        }
        cx.waiter.proceed()?;
        let planned = steps.iter().flat_map(|step| step.cloud_changes());
        let planned: BTreeMap<_, _> = planned.map(|it| ((&*it.kind, &*it.name), it)).collect();
        let building = planned.values().filter(|it| builds(it));
        let building = building.map(|it| it.name.clone()).collect();
        let guests = Guests::new(cx, self.distribution, building, reached);

        // A destroy also takes what its lists show only late.
        let takes_all = cx.lock().destroying;
        let is_planned = |change: &keelwright_providers::ResourceChange| {
            let planned = planned.get(&(&*change.kind, &*change.name));
            planned.is_some_and(|it| it.is_disruptive() || change.is_harmless())
        };
        cloud.survey.set_lock((*cx.lock()).clone());
        let apply =
            (cloud.engine).apply(&mut cloud.survey, |it| takes_all || is_planned(it), &guests);
        let applied = apply.await;
        let noted = cx.update_lock(|lock| lock.observed = cloud.survey.observed());
        applied?;
        if (planned.values())
            .any(|it| it.kind == kind::MACHINE && it.action != Action::Create && !it.leftover)
        {
            cx.dialer.disconnect();
        }
        // The engine leaves out a change that has come to need one which was not planned.
        let mut left = cloud.survey.changes().iter();
        match left.find(|it| !it.is_harmless() && is_planned(it)) {
            Some(left) => Err(Refusal::Unsettled {
                step: format!("{} {}", left.action, left.key()),
            }
            .into()),
            None => noted,
        }
    }
}

/// Whether a new machine comes of a change.
pub(super) fn builds(change: &Change) -> bool {
    change.kind == kind::MACHINE && matches!(change.action, Action::Create | Action::Replace)
}

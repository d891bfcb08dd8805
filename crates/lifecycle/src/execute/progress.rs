//! Which steps may start, and telling the listener of the changes that they add up to.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_planner::{Change, Step};
use tokio::time::Instant;

use crate::Event;
use crate::reach::Context;

pub(super) struct Progress<'a> {
    cx: &'a Context,
    steps: &'a [Step],
    /// For each step that has not ended, the steps that wait for it.
    followers: BTreeMap<usize, Vec<usize>>,
    /// For each step, how many it still waits for.
    waits: Vec<usize>,
    ready: BTreeSet<usize>,
    /// The changes inside the cluster. The engine tells of the cloud's.
    changes: Vec<Tracked>,
    change_of: BTreeMap<usize, usize>,
    made: Vec<Change>,
}

struct Tracked {
    change: Change,
    steps_left: usize,
    started: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(cx: &'a Context, steps: &'a [Step]) -> Self {
        let mut followers: BTreeMap<_, _> = (0..steps.len()).map(|it| (it, Vec::new())).collect();
        for (place, step) in steps.iter().enumerate() {
            for earlier in &step.after {
                followers.entry(*earlier).or_default().push(place);
            }
        }
        let (mut changes, mut change_of) = (Vec::new(), BTreeMap::new());
        for (change, places) in Change::inside(steps) {
            change_of.extend(places.iter().map(|place| (*place, changes.len())));
            changes.push(Tracked {
                change,
                steps_left: places.len(),
                started: None,
            });
        }
        let free = steps
            .iter()
            .zip(0..)
            .filter(|(step, _)| step.after.is_empty());
        Self {
            cx,
            steps,
            followers,
            waits: steps.iter().map(|step| step.after.len()).collect(),
            ready: free.map(|(_, place)| place).collect(),
            changes,
            change_of,
            made: Vec::new(),
        }
    }

    pub(super) fn ready(&self) -> Vec<(usize, &'a Step)> {
        let ready = self.ready.iter();
        Vec::from_iter(ready.filter_map(|place| Some((*place, self.steps.get(*place)?))))
    }

    pub(super) fn start(&mut self, place: usize) {
        self.ready.remove(&place);
        let cx = self.cx;
        if let Some(tracked) = self.tracked(place).filter(|it| it.started.is_none()) {
            tracked.started = Some(Instant::now());
            cx.emit(Event::Started(tracked.change.clone()));
        }
    }

    pub(super) fn finish(&mut self, place: usize) {
        let Some(followers) = self.followers.remove(&place) else {
            return;
        };
        for follower in followers {
            if let Some(waits) = self.waits.get_mut(follower) {
                *waits -= 1;
                self.ready.extend((*waits == 0).then_some(follower));
            }
        }
        let step = self.steps.get(place);
        self.made
            .extend_from_slice(step.map_or(&[], Step::cloud_changes));
        let Some(tracked) = self.tracked(place) else {
            return;
        };
        tracked.steps_left -= 1;
        if let (0, Some(started)) = (tracked.steps_left, tracked.started) {
            let change = tracked.change.clone();
            self.cx
                .emit(Event::Finished(change.clone(), started.elapsed()));
            self.made.push(change);
        }
    }

    pub(super) fn fail(&mut self, place: usize) {
        let cx = self.cx;
        if let Some(tracked) = self.tracked(place) {
            cx.emit(Event::Failed(tracked.change.clone()));
        }
    }

    pub(super) fn into_made(self) -> Vec<Change> {
        self.made
    }

    fn tracked(&mut self, place: usize) -> Option<&mut Tracked> {
        self.changes.get_mut(*self.change_of.get(&place)?)
    }
}

//! Running a plan's steps, each once those that it waits for have ended. Nothing is decided here.

mod cloud;
mod gates;
mod guests;
mod health;
mod maintenance;
mod progress;
mod steps;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use keelwright_planner::{Change, Operation, Step};
use keelwright_providers::Provider;
use tokio::sync::{Mutex, mpsc};

use self::progress::Progress;
use crate::nodes::Distribution;
use crate::observe::{Cloud, Observer};
use crate::reach::Context;
use crate::{Error, Result};

/// What every step works with.
#[derive(Clone, Copy)]
struct Executor<'a> {
    cx: &'a Context,
    distribution: &'a dyn Distribution,
    provider: &'a dyn Provider,
    /// What a restore puts into etcd.
    snapshot: &'a [u8],
    /// What a rotation replaces.
    subject: Option<keelwright_pki::Subject>,
}

/// Runs steps that hold no `observe`, and returns the changes that they have made.
///
/// After a failure all that does not wait for the failed step still runs.
pub(crate) async fn execute(
    observer: &mut Observer<'_>,
    steps: &[Step],
    snapshot: &[u8],
) -> Result<Vec<Change>> {
    let executor = Executor {
        cx: observer.cx,
        distribution: observer.distribution,
        provider: observer.cloud.provider(),
        snapshot,
        subject: observer.subject,
    };
    let made = executor.run(&mut observer.cloud, steps).await?;
    for step in steps {
        let built = step.cloud_changes().iter().filter(|it| cloud::builds(it));
        observer.fresh.extend(built.map(|it| it.name.clone()));
        match step.operation {
            Operation::Reset | Operation::Join => drop(observer.fresh.insert(step.name.clone())),
            Operation::Restore(_) => observer.restored = true,
            Operation::RouteIngress | Operation::AwaitScaleUp | Operation::StopAutoscaler => {
                observer.cloud.is_stale = true
            }
            _ if step.name == keelwright_planner::World::AUTOSCALER => {
                observer.cloud.is_stale = true
            }
            _ if observer.cx.autoscaled_pool(&step.name).is_some() => {
                observer.fresh.insert(step.name.clone());
            }
            Operation::Refresh => observer.refreshed = true,
            Operation::Rotate => {
                observer.subject = observer.cx.secrets()?.rotation().map(|it| it.0)
            }
            _ => {}
        }
    }
    Ok(made)
}

impl Executor<'_> {
    async fn run(self, cloud: &mut Cloud<'_>, steps: &[Step]) -> Result<Vec<Change>> {
        let (cloud, (reached, mut stages)) = (Mutex::new(cloud), mpsc::unbounded_channel());
        let (mut progress, mut failure) = (Progress::new(self.cx, steps), None);
        let mut running: FuturesUnordered<BoxFuture<'_, (Vec<usize>, Result<()>)>> =
            FuturesUnordered::new();
        let mut in_cloud = Vec::new();
        loop {
            // The engine takes all that is ready in one go, since it can overlap the work.
            let is_idle = in_cloud.is_empty();
            for (place, step) in progress.ready() {
                let is_cloud = matches!(step.operation, Operation::Cloud(_));
                if is_cloud && !is_idle {
                    continue;
                }
                progress.start(place);

                if is_cloud {
                    in_cloud.push((place, step));
                } else {
                    running.push(async move { (vec![place], self.step(step).await) }.boxed());
                }
            }
            if is_idle && !in_cloud.is_empty() {
                let (places, batch): (Vec<_>, Vec<_>) = in_cloud.iter().copied().unzip();
                let (cloud, reached) = (&cloud, reached.clone());
                let apply = async move {
                    let applied = self.cloud(*cloud.lock().await, &batch, reached).await;
                    (places, applied)
                };
                running.push(apply.boxed());
            }
            tokio::select! {
                biased;
                Some(stage) = stages.recv() => {
                    let is_made = |step: &Step| step.cloud_changes().iter().all(|it| it.stage < stage);
                    for (place, _) in in_cloud.iter().filter(|(_, step)| is_made(step)) {
                        progress.finish(*place);
                    }
                }
                ended = running.next() => {
                    let Some((places, result)) = ended else { break };
                    in_cloud.retain(|(place, _)| !places.contains(place));
                    for place in places {

                        match &result {
                            Ok(()) => progress.finish(place),
                            Err(_) => progress.fail(place),
                        }
                    }
                    if in_cloud.is_empty() {
                        // What an ended apply has said is no news of the next one.
                        while stages.try_recv().is_ok() {}
                    }
                    // A real failure says more than the interruption that may have followed it.
                    if let (Err(error), None | Some(Error::Interrupted)) = (result, &failure) {
                        failure = Some(error);
                    }
                }
            }
        }
        failure.map_or_else(|| Ok(progress.into_made()), Err)
    }
}

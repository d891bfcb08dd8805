//! A cluster in a sandbox whose clock runs faster than the wall's.

use std::fs;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use keelwright_lifecycle::{
    Connection, Event, Intent, Pace, Project, Session, Supervision, Transport,
};
use keelwright_sandbox::machines::Simulated;
use keelwright_sandbox::{Options, Sandbox};

use tempfile::TempDir;

use crate::Result;
use crate::case::Case;

/// How long things take, in simulated time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delays {
    /// Each action, task or long-running operation of the cloud.
    pub(crate) operation: Duration,
    /// A machine's boot, and again the start of Kubernetes on it.
    pub(crate) start: Duration,
}

/// What a command cost.
pub(crate) struct Cost {
    /// In simulated time.
    pub(crate) time: Duration,
    /// As the sandbox's log counts them.
    pub(crate) requests: usize,
    /// When each change was made, in simulated time.
    pub(crate) timeline: Vec<(Duration, String)>,
}

pub(crate) struct Rehearsal {
    sandbox: Sandbox,
    folder: TempDir,
    /// Simulated seconds per second. Computing time counts that many times over.
    speed: u32,
}

impl Rehearsal {
    pub(crate) async fn open(case: Case, delays: Delays, speed: u32) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("cluster.yaml");
        fs::write(&file, case.file().to_string())?;
        let machines = Simulated::open(&folder.path().join("machines"), delays.start / speed)?;
        let mut options = Options::default();
        options.delay = delays.operation / speed;
        options.speed = speed.into();
        options.backend = Some(Arc::new(machines));
        let sandbox = Sandbox::open(folder.path().join("sandbox"), options).await?;
        sandbox.furnish(Project::open(file)?.cluster()).await?;
        Ok(Self {
            sandbox,
            folder,
            speed,
        })
    }

    /// Plans and builds the cluster, until every node is Ready.
    pub(crate) async fn apply(&self) -> Result<Cost> {
        self.cost_of(async |session| {
            let plan = session.plan(Intent::apply()).await?;
            Box::pin(session.execute(&plan)).await?;
            match self.sandbox.violations().await?.first() {
                Some(harm) => Err(format!("the apply did harm: {harm}").into()),
                None => Ok(()),
            }
        })
        .await
    }

    /// Plans, and fails if that finds anything to do.
    pub(crate) async fn idle_plan(&self) -> Result<Cost> {
        self.cost_of(
            async |session| match session.plan(Intent::apply()).await?.changes.first() {
                Some(change) => Err(format!("the apply left this undone: {change}").into()),
                None => Ok(()),
            },
        )
        .await
    }

    async fn cost_of(&self, command: impl AsyncFnOnce(&Session) -> Result<()>) -> Result<Cost> {
        let (earlier, started) = (self.sandbox.requests()?.len(), Instant::now());
        let transport = Transport::through(self.sandbox.proxy()).trusting(self.sandbox.ca_pem());
        let connection = Connection::new(self.sandbox.variables())
            .with_transport(transport)
            .with_pace(Pace::scaled(1.0 / f64::from(self.speed), 1.0));
        let project = Project::open(self.folder.path().join("cluster.yaml"))?;
        let ((note, timeline), speed) = (mpsc::channel(), self.speed);
        let supervision = Supervision::default().on_event(move |event| {
            if let Event::Finished(change, _) = event {
                note.send((started.elapsed() * speed, change.to_string()))
                    .ok();
            }
        });
        command(&Session::open(project, connection, supervision).await?).await?;
        Ok(Cost {
            time: started.elapsed() * self.speed,
            requests: self.sandbox.requests()?.len() - earlier,
            timeline: timeline.try_iter().collect(),
        })
    }
}

/// Runs the cases side by side, each on a thread of its own, since they mostly sleep.
pub(crate) fn side_by_side<C: Send, T: Send>(
    cases: impl IntoIterator<Item = C>,
    run: impl AsyncFn(C) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let run = |case| tokio::runtime::Runtime::new()?.block_on(Box::pin(run(case)));
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases
            .into_iter()
            .map(|case| scope.spawn(move || run(case)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| "a case panicked")?)
            .collect()
    })
}

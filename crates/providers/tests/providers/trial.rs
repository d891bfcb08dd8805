//! One cluster in a sandbox, and the lives that every provider must get through.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use keelwright_model::Attachments;
use keelwright_providers::{
    Blueprint, Connection, Engine, EngineError, Goal, Hold, Image, Pace, ResourceChange, Survey,
    Transport, async_trait, connect,
};
use keelwright_sandbox::machines::{Backend, Stream, World};
use keelwright_sandbox::{Cut, Faults, LoggedRequest, Options, Sandbox, Service};
use serde_json::Value;

use crate::support::{RecordingGuests, blueprint, lock, summary};

pub(crate) const EVERYTHING: Goal = {
    let mut goal = Goal::DESTROY;
    goal.delete_volumes = true;
    goal
};

/// Machines that run nothing: these tests stop at the cloud's API.
struct EmptyBackend {
    world: Arc<Mutex<World>>,
    powered_off: Arc<AtomicBool>,
}

#[async_trait]
impl Backend for EmptyBackend {
    async fn reconcile(&self, world: &World) -> io::Result<()> {
        self.world.lock().unwrap().clone_from(world);
        Ok(())
    }

    async fn connect(&self, _: &str, _: u16) -> io::Result<Box<dyn Stream>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    fn has_powered_off(&self, _: &str) -> bool {
        self.powered_off.swap(false, Ordering::SeqCst)
    }
}

pub(crate) struct Trial {
    pub(crate) sandbox: Sandbox,
    pub(crate) blueprint: Blueprint,
    pub(crate) engine: Engine,
    pub(crate) guests: RecordingGuests,
    world: Arc<Mutex<World>>,
    speed: f64,
    folder: tempfile::TempDir,
}

pub(crate) fn way_to(sandbox: &Sandbox) -> Transport {
    Transport::through(sandbox.proxy()).trusting(sandbox.ca_pem())
}

fn engine(sandbox: &Sandbox, blueprint: &Blueprint, speed: f64, transport: Transport) -> Engine {
    let pace = Pace::scaled(1.0 / speed, 0.5);
    let connection = Connection::new(sandbox.variables())
        .with_transport(transport)
        .with_pace(pace);
    let provider = connect(&blueprint.cluster, &Attachments::new(), &connection);
    Engine::new(provider.unwrap(), pace)
}

impl Trial {
    pub(crate) async fn new(yaml: &str) -> Self {
        Self::timed(yaml, 1000.0, Duration::ZERO).await
    }

    /// A cluster that has been built.
    pub(crate) async fn running(yaml: &str) -> Self {
        let trial = Self::new(yaml).await;
        trial.reach(Goal::APPLY).await;
        trial
    }

    /// `delay` is in simulated time, which runs `speed` times faster than the clock.
    pub(crate) async fn timed(yaml: &str, speed: f64, delay: Duration) -> Self {
        let blueprint = blueprint(yaml, &lock(1), &Image::Stock);
        Self::open(tempfile::tempdir().unwrap(), blueprint, speed, delay).await
    }

    /// The same account, in which operations from now on take `delay`.
    pub(crate) async fn slowed(self, delay: Duration) -> Self {
        drop(self.sandbox);
        Self::open(self.folder, self.blueprint, self.speed, delay).await
    }

    async fn open(
        folder: tempfile::TempDir,
        blueprint: Blueprint,
        speed: f64,
        delay: Duration,
    ) -> Self {
        let mut options = Options::default();
        options.speed = speed;
        options.delay = delay.div_f64(speed);
        let guests = RecordingGuests::default();
        let powered_off = Arc::clone(&guests.powered_off);
        let world = Arc::<Mutex<World>>::default();
        options.backend = Some(Arc::new(EmptyBackend {
            world: world.clone(),
            powered_off,
        }));
        let sandbox = Sandbox::open(folder.path(), options).await.unwrap();
        sandbox.furnish(&blueprint.cluster).await.unwrap();
        Self {
            engine: engine(&sandbox, &blueprint, speed, way_to(&sandbox)),
            sandbox,
            blueprint,
            guests,
            world,
            speed,
            folder,
        }
    }

    /// Goes on with a new client, which knows nothing yet and travels by `transport`.
    pub(crate) fn reconnect(&mut self, transport: Transport) {
        self.engine = engine(&self.sandbox, &self.blueprint, self.speed, transport);
    }

    pub(crate) fn edit(&mut self, yaml: &str) {
        self.blueprint = blueprint(yaml, &self.blueprint.lock, &Image::Stock);
    }

    pub(crate) async fn survey(&self, goal: Goal) -> Survey {
        self.engine
            .survey(self.blueprint.clone(), goal)
            .await
            .unwrap()
    }

    pub(crate) async fn run(&self, goal: Goal) -> Result<Vec<ResourceChange>, EngineError> {
        let mut survey = self.engine.survey(self.blueprint.clone(), goal).await?;
        self.engine.apply(&mut survey, |_| true, &self.guests).await
    }

    /// Reaches `goal`, sees that nothing is left to do, and says what it took.
    pub(crate) async fn reach(&self, goal: Goal) -> Vec<String> {
        let made = self
            .run(goal)
            .await
            .map_err(|error| error.to_string())
            .unwrap();
        assert_eq!(self.survey(goal).await.changes(), []);
        summary(&made)
    }

    /// Why an apply is refused, which must be before any write.
    pub(crate) async fn refusal(&self) -> String {
        let before = self.writes();
        let error = self.run(Goal::APPLY).await.unwrap_err();
        assert!(matches!(error, EngineError::Refused(_)), "{error}");
        assert_eq!(self.writes(), before);
        error.to_string()
    }

    /// A survey in which `machine` is to be replaced although nothing about it differs.
    pub(crate) async fn replacing(&self, machine: &str) -> Survey {
        let (mut survey, machines) = (self.survey(Goal::APPLY).await, [machine.to_owned()].into());
        self.engine
            .replace_machines(&mut survey, &machines)
            .await
            .unwrap();
        survey
    }

    pub(crate) async fn apply(&self, survey: &mut Survey) -> Result<Vec<String>, String> {
        let made = self.engine.apply(survey, |_| true, &self.guests).await;
        made.map(|made| summary(&made))
            .map_err(|error| error.to_string())
    }

    /// Each machine that `discover` finds, with its role.
    pub(crate) async fn roles(&self) -> Vec<String> {
        let traces = self
            .engine
            .provider()
            .discover(&self.blueprint.cluster)
            .await;
        let machines = traces.unwrap().into_iter().flat_map(|trace| trace.machines);
        machines
            .map(|(name, it)| format!("{name} {:?}", it.role.unwrap()))
            .collect()
    }

    /// What the cloud last told its machines.
    pub(crate) fn world(&self) -> World {
        let mut world = self.world.lock().unwrap().clone();
        world.machines.sort_by(|a, b| a.name.cmp(&b.name));
        world
    }

    pub(crate) fn writes(&self) -> usize {
        self.log().iter().filter(|request| request.write).count()
    }

    pub(crate) fn log(&self) -> Vec<LoggedRequest> {
        self.sandbox.requests().unwrap()
    }

    /// The outcome of `work`, and the requests that it took.
    pub(crate) async fn logging<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> (T, Vec<LoggedRequest>) {
        let before = self.log().len();
        let outcome = work.await;
        (outcome, self.log().split_off(before))
    }

    /// Builds the cluster of `yaml`, and counts the requests of a new client's plan for it.
    pub(crate) async fn cost_of_idle_plan(&mut self, yaml: &str) -> u64 {
        self.edit(yaml);
        self.run(Goal::APPLY).await.unwrap();
        self.reconnect(way_to(&self.sandbox));
        assert_eq!(self.survey(Goal::APPLY).await.changes(), []);
        self.engine.provider().requests()
    }

    /// What the sandbox has, cached images aside.
    pub(crate) async fn resources(&self) -> Vec<String> {
        let resources = self
            .sandbox
            .resources()
            .await
            .unwrap()
            .into_iter()
            .filter(|it| it.kind != "image");
        let mut names: Vec<_> = resources
            .map(|it| match it.kind.as_str() {
                // Its name follows from its identity's id, which is new each time.
                "roleAssignment" => it.kind,
                kind => format!("{kind} {}", it.name),
            })
            .collect();
        names.sort();
        names
    }

    pub(crate) async fn fault(&self, set: impl FnOnce(&mut Faults)) {
        let mut faults = Faults::default();
        set(&mut faults);
        self.sandbox.set_faults(faults).await.unwrap();
    }

    /// Calls the API as someone else in the account.
    pub(crate) async fn meddle(
        &self,
        service: Service,
        method: &str,
        path: &str,
        body: Value,
    ) -> Value {
        let reply = self
            .sandbox
            .call(service, method, path, body)
            .await
            .unwrap();
        assert!(reply.status < 300, "{method} {path}: {}", reply.body);
        reply.body
    }

    /// Runs towards `goal` until the cut strikes, if it does, then runs again.
    pub(crate) async fn is_cut(&self, goal: Goal, cut: Cut) -> bool {
        self.fault(|faults| faults.cut = Some(cut)).await;
        let is_cut = tokio::select! {
            biased;
            () = self.sandbox.await_cut() => true,
            result = self.run(goal) => result.map(|_| false).unwrap(),
        };
        self.fault(|_| {}).await;
        self.reach(goal).await;
        is_cut
    }

    /// Cuts a creation and a destruction at each write in turn.
    pub(crate) async fn survives_every_crash(&self, cut: fn(u64) -> Cut) {
        let empty = self.resources().await;
        self.reach(Goal::APPLY).await;
        let whole = self.resources().await;
        self.reach(EVERYTHING).await;
        for write in 1.. {
            let creating = self.is_cut(Goal::APPLY, cut(write)).await;
            assert_eq!(
                self.resources().await,
                whole,
                "creating, cut at write {write}"
            );
            let destroying = self.is_cut(EVERYTHING, cut(write)).await;
            assert_eq!(
                self.resources().await,
                empty,
                "destroying, cut at write {write}"
            );
            if !creating && !destroying {
                assert!(write > 5);
                return;
            }
        }
    }

    pub(crate) async fn admits_one_operator_at_a_time(&self) {
        let (engine, blueprint, before) = (&self.engine, &self.blueprint, self.resources().await);
        let [ada, bob] = ["ada@laptop", "bob"].map(|name| Hold::new(name, name, SystemTime::now()));
        engine.take_hold(blueprint, &ada).await.unwrap();
        let refused = engine.take_hold(blueprint, &bob).await;
        assert!(matches!(refused, Err(EngineError::Held(held)) if held == ada));
        engine.take_hold(blueprint, &ada).await.unwrap();
        engine.release_hold(blueprint, &bob).await.unwrap();
        assert_eq!(engine.break_hold(blueprint).await.unwrap(), Some(ada));
        engine.take_hold(blueprint, &bob).await.unwrap();
        engine.release_hold(blueprint, &bob).await.unwrap();
        assert_eq!(self.resources().await, before);
    }

    pub(crate) async fn leaves_a_namesake_alone(&mut self, yaml: &str) {
        assert!(self.survey(Goal::APPLY).await.is_empty());
        self.reach(Goal::APPLY).await;
        assert!(!self.survey(Goal::DESTROY).await.is_empty());
        let (first, resources) = (self.blueprint.owner(), self.resources().await);
        self.blueprint = blueprint(yaml, &lock(2), &Image::Stock);
        assert!(
            self.refusal()
                .await
                .contains(&format!("with id {}", first.id))
        );
        assert_eq!(self.reach(EVERYTHING).await, [""; 0]);
        assert_eq!(self.resources().await, resources);
        assert!(self.survey(Goal::DESTROY).await.is_empty());

        let traces = self
            .engine
            .provider()
            .discover(&self.blueprint.cluster)
            .await
            .unwrap();
        let node = &self.blueprint.cluster.nodes()[0].name;
        assert_eq!((traces.len(), &traces[0].owner), (1, &first));
        assert_eq!(
            traces[0].machines[node].addresses,
            self.blueprint.lock.addresses.node(node)
        );
    }
}

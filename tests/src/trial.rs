//! One cluster file in a folder of its own, run against a sandbox.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keelwright_lifecycle::{
    Change, Connection, Intent, LockPolicy, Outcome, Pace, Plan, Project, Result, Session, Status,
    Supervision, Transport,
};
use keelwright_model::Source;
use keelwright_sandbox::machines::Simulated;
use keelwright_sandbox::{Cut, Faults, Options, Sandbox};
use serde_json::Value;
use tempfile::TempDir;

use crate::OutsideCloud;

/// Simulated seconds per real second.
const SPEED: f64 = 500.0;
/// Deadlines shrink less than pauses, since the machine may be busy.
const DEADLINES: f64 = 0.1;

/// A checkout, and the simulated account that it works in.
pub struct Trial {
    /// The cluster file, which is saved before each use.
    pub file: Value,
    /// The account.
    pub sandbox: Arc<Sandbox>,
    /// How long a roll waits at a health gate. A test that waits for one to fail lowers it.
    pub gate_limit: Duration,
    /// The scale of its sessions' pauses and deadlines. At first it is the sandbox's own.
    pub pace: Pace,
    /// The environment beside the sandbox's own, which it overrides.
    pub variables: BTreeMap<String, String>,
    folder: TempDir,
    sandbox_folder: Arc<TempDir>,
    outside: Option<Arc<dyn OutsideCloud>>,
    transcript: Arc<Mutex<Vec<String>>>,
}

impl Trial {
    /// A new checkout and an empty account.
    pub async fn new(file: Value) -> Self {
        Self::open(file, TempDir::new().unwrap(), TempDir::new().unwrap()).await
    }

    async fn open(file: Value, folder: TempDir, sandbox_folder: TempDir) -> Self {
        let mut options = Options::default();
        options.speed = SPEED;
        let sandbox = Arc::new(Sandbox::open(sandbox_folder.path(), options).await.unwrap());
        Self {
            file,
            sandbox,
            gate_limit: Duration::from_secs(600),
            pace: Pace::scaled(1.0 / SPEED, DEADLINES),
            variables: BTreeMap::new(),
            folder,
            sandbox_folder: Arc::new(sandbox_folder),
            outside: None,
            transcript: Arc::default(),
        }
    }

    /// As [`new`](Self::new), in a cloud that the sandbox does not know. `cloud` is given the
    /// simulated machines, to boot its own on.
    pub async fn outside<C: OutsideCloud>(file: Value, cloud: impl FnOnce(Simulated) -> C) -> Self {
        let mut trial = Self::new(file).await;
        trial.outside = Some(Arc::new(cloud(trial.machines().clone())));
        trial
    }

    /// As [`new`](Self::new), from YAML.
    pub async fn from_yaml(yaml: &str) -> Self {
        Self::new(Source::new(yaml.as_bytes()).value().unwrap()).await
    }

    /// As [`new`](Self::new), with a file of the `examples` folder.
    pub async fn example(name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../examples")
            .join(name)
            .with_extension("yaml");
        Self::from_yaml(&std::fs::read_to_string(path).unwrap()).await
    }

    /// As [`new`](Self::new), with the cluster built.
    pub async fn running(file: Value) -> Self {
        let trial = Self::new(file).await;
        trial.apply().await;
        trial
    }

    /// Another, empty checkout that works in the same account.
    pub fn neighbour(&self, file: Value) -> Self {
        let (sandbox, sandbox_folder) =
            (Arc::clone(&self.sandbox), Arc::clone(&self.sandbox_folder));
        Self {
            file,
            sandbox,
            gate_limit: self.gate_limit,
            pace: self.pace,
            variables: self.variables.clone(),
            folder: TempDir::new().unwrap(),
            sandbox_folder,
            outside: self.outside.clone(),
            transcript: Arc::default(),
        }
    }

    /// Another checkout of the same cluster, with its lock and secrets.
    pub fn another_checkout(&self) -> Self {
        let checkout = self.neighbour(self.file.clone());
        for file in ["cluster.lock", "cluster.secrets.yaml"] {
            std::fs::copy(self.path(file), checkout.path(file)).unwrap();
        }
        checkout
    }

    /// A copy of the checkout and of the account, which goes its own way from here.
    pub async fn fork(&self) -> Self {
        let copy = |from: &TempDir| {
            let to = TempDir::new().unwrap();
            copy_folder(from.path(), to.path());
            to
        };
        let fork = Self::open(
            self.file.clone(),
            copy(&self.folder),
            copy(&self.sandbox_folder),
        )
        .await;
        Self {
            variables: self.variables.clone(),
            ..fork
        }
    }

    /// A path in the checkout.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Saves and checks the cluster file. An `identity.txt` beside it is the age identity.
    pub fn project(&self) -> Result<Project> {
        std::fs::write(
            self.path("cluster.yaml"),
            serde_json::to_vec_pretty(&self.file).unwrap(),
        )
        .unwrap();
        let identity = Some(self.path("identity.txt")).filter(|path| path.exists());
        let project = match &self.outside {
            Some(cloud) => cloud.open(&self.path("cluster.yaml")),
            None => Project::open(self.path("cluster.yaml")),
        };
        Ok(project?.with_age_identity(identity))
    }

    /// A session as the command line would open it.
    pub async fn session(&self) -> Result<Session> {
        Box::pin(self.supervised(Supervision::default())).await
    }

    /// The same under a supervision, whose events go to the transcript.
    pub async fn supervised(&self, supervision: Supervision) -> Result<Session> {
        let project = self.project()?;
        self.sandbox.furnish(project.cluster()).await.unwrap();
        let connection = self.connection();
        let transcript = Arc::clone(&self.transcript);
        let supervision = supervision
            .healthy_within(self.gate_limit)
            .draining_within(Duration::from_secs(20))
            .on_event(move |event| transcript.lock().unwrap().push(format!("{event:?}")));
        match &self.outside {
            Some(cloud) => {
                Session::with_provider(project, cloud.provider(), connection, supervision).await
            }
            None => Session::open(project, connection, supervision).await,
        }
    }

    /// The way into the sandbox.
    pub fn connection(&self) -> Connection {
        let transport = Transport::through(self.sandbox.proxy()).trusting(self.sandbox.ca_pem());
        let variables = self
            .sandbox
            .variables()
            .into_iter()
            .chain(self.variables.clone());
        Connection::new(variables)
            .with_transport(transport)
            .with_pace(self.pace)
    }

    /// Plans and executes.
    pub async fn run(&self, intent: Intent) -> Result<Outcome> {
        let session = Box::pin(self.session()).await?;
        let plan = Box::pin(session.plan(intent)).await?;
        self.transcript
            .lock()
            .unwrap()
            .push(serde_json::to_string(&plan).unwrap());
        Box::pin(session.execute(&plan)).await
    }

    /// Runs, and fails the test if that fails or does harm.
    pub async fn succeed(&self, intent: Intent) -> Outcome {
        let outcome = self
            .run(intent)
            .await
            .unwrap_or_else(|error| panic!("{error}\n\nafter:\n{}", self.last_events()));
        self.assert_unharmed().await;
        outcome
    }

    /// Runs, and returns the message of the error that must come.
    pub async fn fail(&self, intent: Intent) -> String {
        let error = self
            .run(intent)
            .await
            .expect_err("the run should have failed");
        self.assert_unharmed().await;
        error.to_string()
    }

    /// Runs until the cut strikes and drops the run there, as a kill would. Says whether it
    /// struck: a run with fewer writes has succeeded instead.
    pub async fn run_until_cut(&self, intent: Intent, cut: Cut) -> bool {
        let mut faults = Faults::default();
        faults.cut = Some(cut);
        self.sandbox.set_faults(faults).await.unwrap();
        let struck = tokio::select! {
            biased;
            () = self.sandbox.await_cut() => true,
            _ = self.succeed(intent) => false,
        };
        self.sandbox.set_faults(Faults::default()).await.unwrap();
        struck
    }

    /// Applies the file, and checks that nothing then remains to do.
    pub async fn apply(&self) -> Outcome {
        let outcome = self.succeed(Intent::apply()).await;
        let plan = self.plan().await;
        assert!(
            plan.changes.is_empty(),
            "still to do: {:#?}\nwarnings: {:?}",
            plan.changes,
            plan.warnings
        );
        outcome
    }

    /// What an apply would do.
    pub async fn plan(&self) -> Plan {
        let planned = async { self.session().await?.plan(Intent::apply()).await };
        Box::pin(planned)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// How the cluster is doing.
    pub async fn status(&self) -> Status {
        Box::pin(async { self.session().await?.status().await })
            .await
            .unwrap()
    }

    /// Checks that exactly the file's nodes are there and Ready, and its control planes are etcd.
    pub async fn assert_healthy(&self) {
        let (status, project) = (self.status().await, self.project().unwrap());
        let cluster = project.cluster();
        let found: Vec<_> = status
            .nodes
            .iter()
            .map(|node| (node.name.as_str(), node.ready))
            .collect();
        assert_eq!(
            found,
            Vec::from_iter(
                cluster
                    .nodes()
                    .iter()
                    .map(|node| (node.name.as_str(), true))
            ),
            "{:?}",
            status.warnings
        );
        // OpenShift keeps its etcd to itself.
        if cluster.installation().is_none() {
            let mut servers: Vec<_> = cluster
                .control_planes()
                .map(|node| node.name.clone())
                .collect();
            servers.sort();
            assert_eq!(status.etcd_members, servers);
        }
    }

    /// Checks that the machines saw no second founder, lost quorum, undrained delete or lost data.
    pub async fn assert_unharmed(&self) {
        assert_eq!(
            self.sandbox.violations().await.unwrap(),
            [""; 0],
            "after:\n{}",
            self.last_events()
        );
    }

    /// What the account holds, as `KIND NAME`, without cached images.
    pub async fn resources(&self) -> Vec<String> {
        if let Some(cloud) = &self.outside {
            return cloud.resources().await;
        }
        let resources = self
            .sandbox
            .resources()
            .await
            .unwrap()
            .into_iter()
            .filter(|resource| resource.kind != "image");
        resources
            .map(|resource| format!("{} {}", resource.kind, resource.name))
            .collect()
    }

    /// Deletes a resource behind the tool's back.
    pub async fn lose(&self, kind: &str, name: &str) {
        match &self.outside {
            Some(cloud) => cloud.lose(kind, name).await,
            None => self.sandbox.remove(kind, name).await.unwrap(),
        }
    }

    /// Each node's addresses.
    pub fn addresses(&self) -> BTreeMap<String, Vec<IpAddr>> {
        let project = self.project().unwrap();
        let lock = project.addresses(LockPolicy::ReadOnly).unwrap();
        project
            .cluster()
            .nodes()
            .iter()
            .map(|node| (node.name.clone(), lock.addresses.node(&node.name).to_vec()))
            .collect()
    }

    /// The simulated machines.
    pub fn machines(&self) -> &Simulated {
        self.sandbox.machines().unwrap()
    }

    /// Calls the Kubernetes API as an administrator would, and returns the reply unless it is an error.
    pub fn kubernetes(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let (status, reply) = self.machines().kubernetes(method, path, body).unwrap();
        (status < 300).then_some(reply)
    }

    /// Every plan and event so far.
    pub fn transcript(&self) -> Vec<String> {
        self.transcript.lock().unwrap().clone()
    }

    fn last_events(&self) -> String {
        let transcript = self.transcript();
        let last = transcript.iter().skip(transcript.len().saturating_sub(8));
        last.map(|line| line.chars().take(240).collect::<String>())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

fn copy_folder(from: &Path, to: &Path) {
    for entry in std::fs::read_dir(from)
        .unwrap()
        .map(std::io::Result::unwrap)
    {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            std::fs::create_dir(&target).unwrap();
            copy_folder(&entry.path(), &target);
        } else {
            std::fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// Changes as `ACTION KIND NAME`.
pub fn listed(changes: &[Change]) -> Vec<String> {
    changes.iter().map(Change::to_string).collect()
}

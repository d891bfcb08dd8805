//! A connection to one cluster and its cloud.

mod backup;
mod hold;
mod machine_hold;
mod outputs;
mod plan;
mod recover;
mod shell;
mod status;
mod supervision;

use std::sync::Arc;

use keelwright_providers::{Connection, Engine, Goal, Needs, Provider};

pub use self::backup::Backup;
pub use self::hold::Holder;
pub use self::plan::{Outcome, Plan};
pub use self::shell::{Shell, Terminal};
pub use self::status::{CertificateStatus, NodeStatus, Status};
pub use self::supervision::Supervision;
use crate::context::Context;
use crate::distribution::{self, Distribution};
use crate::wait::Waiter;
use crate::{Error, Event, Project, Result};

/// Reads, changes and destroys the cluster of one [`Project`].
pub struct Session {
    cx: Context,
    engine: Engine,
    distribution: Arc<dyn Distribution>,
    origin: recover::Origin,
}

impl Session {
    /// Reads the lock and the secrets, and finds the credentials. Writes nothing.
    ///
    /// # Errors
    /// If a credential is missing, or the lock or the secrets are not this cluster's.
    pub async fn open(
        project: Project,
        connection: Connection,
        supervision: Supervision,
    ) -> Result<Self> {
        let provider =
            keelwright_providers::connect(project.cluster(), project.attachments(), &connection)?;
        Self::with_provider(project, provider, connection, supervision).await
    }

    /// As [`open`](Self::open), with the caller's own provider in place of the one that the file
    /// names. The file's provider still decides the address layout and what nodes are told of
    /// their network.
    ///
    /// # Errors
    /// If the lock or the secrets are not this cluster's.
    pub async fn with_provider(
        project: Project,
        provider: Arc<dyn Provider>,
        connection: Connection,
        supervision: Supervision,
    ) -> Result<Self> {
        let Supervision {
            listener,
            cancellation,
            drain_limit,
            gate_limit,
        } = supervision;
        let distribution = distribution::of(project.cluster())?;
        let (mut lock, origin) = recover::lock(&project, &*provider).await?;
        let secrets = project.secrets_for(&mut lock)?;
        project.resolve(&mut lock);
        let forward = Arc::clone(&listener);
        let engine = Engine::new(provider, connection.pace)
            .on_event(move |event| Event::from_engine(event).into_iter().for_each(&*forward))
            .cancelled_by(cancellation.clone());
        let mut waiter = Waiter::new(connection.pace, cancellation);
        waiter.drain_limit = drain_limit.unwrap_or(waiter.drain_limit);
        waiter.gate_limit = gate_limit.unwrap_or(waiter.gate_limit);
        let cx = Context::new(project, secrets, lock, connection, waiter, listener);
        Ok(Self {
            cx,
            engine,
            distribution,
            origin,
        })
    }

    /// How many calls the provider's API has had from this session.
    pub fn requests(&self) -> u64 {
        self.engine.provider().requests()
    }

    /// Learns the machines' public addresses from the cloud, since the lock's may be old.
    async fn locate(&self) -> Result<()> {
        let blueprint = self.cx.blueprint(Needs::default());
        let survey = self.engine.survey(blueprint, Goal::DESTROY).await?;
        if survey.machines().is_empty() && self.cx.owns_machines() {
            return Err(Error::refused(
                "the cluster has no machines",
                "run `keelwright apply` first",
            ));
        }
        self.cx
            .update_lock(|lock| lock.observed = survey.observed())
    }
}

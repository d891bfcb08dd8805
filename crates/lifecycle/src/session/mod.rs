//! A connection to one cluster and its cloud.

mod backup;
mod hold;
mod plan;
mod recover;
mod shell;
mod status;

use std::sync::Arc;
use std::time::Duration;

use keelwright_providers::{Connection, Engine, Provider};
use tokio_util::sync::CancellationToken;

pub use self::backup::Backup;
pub use self::hold::Holder;
pub use self::plan::{Intent, Outcome, Plan};
pub use self::shell::{Shell, Terminal};
pub use self::status::{CertificateStatus, NodeStatus, Status};
use crate::context::{Context, Listener};
use crate::distribution::{self, Distribution};
use crate::wait::Waiter;
use crate::{Event, Project, Result};

/// Who hears of a run's progress, and what stops it.
#[derive(Clone)]
pub struct Supervision {
    listener: Listener,
    cancellation: CancellationToken,
    drain_limit: Option<Duration>,
    gate_limit: Option<Duration>,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            listener: Arc::new(drop),
            cancellation: CancellationToken::new(),
            drain_limit: None,
            gate_limit: None,
        }
    }
}

impl Supervision {
    /// Tells `listener` of progress.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            listener: Arc::new(listener),
            ..self
        }
    }

    /// Gives up on a drain that is still blocked after `limit`, instead of after ten minutes.
    #[must_use]
    pub fn draining_within(self, limit: Duration) -> Self {
        Self {
            drain_limit: Some(limit),
            ..self
        }
    }

    /// Stops a roll whose health gate is still shut after `limit`, instead of after ten minutes.
    #[must_use]
    pub fn healthy_within(self, limit: Duration) -> Self {
        Self {
            gate_limit: Some(limit),
            ..self
        }
    }

    /// Starts nothing new once `cancellation` fires.
    #[must_use]
    pub fn cancelled_by(self, cancellation: CancellationToken) -> Self {
        Self {
            cancellation,
            ..self
        }
    }
}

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
}

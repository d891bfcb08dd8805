//! A connection to one cluster and its cloud.
//!
//! Large futures are returned boxed, or each crate that awaits one would compile it again.

mod adoption;
mod api_hold;
mod backup;
mod hold;
mod intent;
mod machine_hold;
mod machines;
mod outputs;
mod plan;
mod recover;
mod saved;
mod shell;
mod status;
mod supervision;

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use keelwright_model::WarningCode;
use keelwright_providers::{Connection, Engine, Goal, Needs, Provider};

pub use self::adoption::Adoption;
pub use self::backup::BackupStatus;
pub use self::hold::Holder;
pub use self::intent::Intent;
pub use self::machines::MachineSummary;
pub use self::plan::{Outcome, Plan};
pub use self::saved::SavedPlan;
pub use self::shell::{Shell, Terminal};
pub use self::status::{CertificateStatus, NodeStatus, Status};
pub use self::supervision::Supervision;
pub use crate::nodes::addons::AddonStatus;
use crate::nodes::{self, Distribution};
use crate::reach::Context;
use crate::wait::Waiter;
use crate::{Change, Event, Project, Refusal, Result};

/// Reads, changes and destroys the cluster of one [`Project`].
pub struct Session {
    cx: Context,
    engine: Engine,
    distribution: Arc<dyn Distribution>,
    origin: recover::Origin,
    /// What a run had changed when its forecast fell short, for the outcome of the rest.
    made: Mutex<Vec<Change>>,
}

impl Session {
    /// Reads the lock and finds the credentials. Writes nothing.
    ///
    /// # Errors
    /// If a credential is missing, or the lock is not this cluster's.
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
    /// names. [`Project::open_with`] reads a file that names an outside provider.
    ///
    /// # Errors
    /// If the lock is not this cluster's.
    pub fn with_provider(
        project: Project,
        provider: Arc<dyn Provider>,
        connection: Connection,
        supervision: Supervision,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let Supervision {
                listener,
                cancellation,
                drain_limit,
                gate_limit,
            } = supervision;
            let distribution = nodes::of(project.cluster());
            let (mut lock, origin) = recover::lock(&project, &*provider).await?;
            project.resolve(&mut lock);
            let forward = Arc::clone(&listener);
            let engine = Engine::new(provider, connection.pace)
                .on_event(move |event| Event::from_engine(event).into_iter().for_each(&*forward))
                .cancelled_by(cancellation.clone());
            let mut waiter = Waiter::new(connection.pace, cancellation);
            waiter.drain_limit = drain_limit.unwrap_or(waiter.drain_limit);
            waiter.gate_limit = gate_limit.unwrap_or(waiter.gate_limit);
            let cx = Context::new(project, lock, connection, waiter, listener);
            Ok(Self {
                cx,
                engine,
                distribution,
                origin,
                made: Mutex::default(),
            })
        })
    }

    /// How many calls the provider's API has had from this session.
    pub fn requests(&self) -> u64 {
        self.engine.provider().requests()
    }

    /// Learns the machines' public addresses from the cloud, since the lock's may be old. If the
    /// cloud cannot be asked, the lock's must do.
    async fn locate(&self) -> Result<()> {
        let cx = &self.cx;
        cx.secrets()?;
        let survey = self
            .engine
            .survey(cx.blueprint(Needs::default()), Goal::DESTROY);
        match survey.await {
            Ok(survey) if survey.machines().is_empty() && cx.owns_machines() => {
                Err(Refusal::NotBuilt { what: "machines" }.into())
            }
            Ok(survey) => cx.update_lock(|lock| lock.observed = survey.observed()),
            Err(error) if !cx.lock().observed.machines.is_empty() => {
                cx.warn(
                    WarningCode::CloudUnreachable,
                    format!(
                        "the lock's addresses are used, since the cloud cannot be asked: {error}"
                    ),
                );
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}

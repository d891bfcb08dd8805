//! From the global options to a project and a session, real or rehearsed.

use std::path::PathBuf;

use keelwright_lifecycle::{
    Connection, Pace, Project, Session, Supervision, Transport, WarningCode,
};
use keelwright_model::DistributionKind;
use keelwright_sandbox::{Options, Sandbox};

use crate::arguments::Global;
use crate::failure::{Failure, Result};
use crate::view::progress::Progress;
use crate::{activity, output};

/// Pauses shrink with the sandbox's clock. Deadlines shrink less, as the machine may be busy.
const SANDBOX_DEADLINES: f64 = 0.1;

/// A session, and the sandbox that must outlive it.
pub(crate) struct Connected {
    pub(crate) session: Session,
    pub(crate) project: Project,
    pub(crate) progress: Progress,
    _sandbox: Option<Sandbox>,
}

impl Global {
    /// The real project, with nothing said about it.
    pub(crate) fn real_project(&self) -> Result<Project> {
        if self.file.try_exists().is_ok_and(|exists| !exists) {
            return Err(Failure::NoClusterFile(self.file.clone()));
        }
        Ok(Project::open(&self.file)?)
    }

    /// The project to work on, once its warnings have been shown.
    pub(crate) fn project(&self) -> Result<Project> {
        let mut project = self.real_project()?;
        if self.sandbox {
            project = project.rehearsal(installer_files(&project)?.as_deref())?;
        }
        self.warnings.show_report(project.warnings());
        self.warn_of_exposed_secrets(&project);
        let usual = std::env::var_os("SOPS_AGE_KEY_FILE").filter(|path| !path.is_empty());
        let key = std::env::var("SOPS_AGE_KEY")
            .ok()
            .filter(|key| !key.is_empty());
        Ok(
            match (self.age_identity.clone().or(usual.map(Into::into)), key) {
                (None, Some(key)) => project.with_age_key(key),
                (file, _) => project.with_age_identity(file),
            },
        )
    }

    pub(crate) fn warn_of_exposed_secrets(&self, project: &Project) {
        if let Some(path) = project.exposed_secrets() {
            self.warn(
                project,
                WarningCode::ExposedSecrets,
                format!(
                    "{} holds the cluster's keys in plain text, and git does not ignore it; \
                 add it to .gitignore, or encrypt it by setting `secrets.recipients`",
                    path.display()
                ),
            );
        }
    }

    pub(crate) fn warn(&self, project: &Project, code: WarningCode, message: String) {
        if !project.cluster().acknowledges(code) {
            self.warnings.show(&code.saying(message));
        }
    }

    pub(crate) async fn open_sandbox(&self, project: &Project) -> Result<Sandbox> {
        activity::doing("starting the sandbox");
        let mut options = Options::default();
        options.delay = self.sandbox_delay.unwrap_or_default();
        let sandbox = Sandbox::open(sandbox_folder(project)?, options).await?;
        sandbox.furnish(project.cluster()).await?;
        Ok(sandbox)
    }

    pub(crate) async fn connect(
        &self,
        project: Project,
        supervision: Supervision,
    ) -> Result<Connected> {
        let (progress, supervision) = self.showing(supervision);
        let (connection, sandbox) = self.connection(&project).await?;
        let session = Session::open(project.clone(), connection, supervision).await?;
        Ok(Connected {
            session,
            project,
            progress,
            _sandbox: sandbox,
        })
    }

    pub(crate) fn showing(&self, supervision: Supervision) -> (Progress, Supervision) {
        let progress = Progress::new(self.warnings.clone());
        let listener = progress.clone();
        (
            progress,
            supervision.on_event(move |event| listener.show(event)),
        )
    }

    /// The sandbox must outlive the connection's use.
    pub(crate) async fn connection(
        &self,
        project: &Project,
    ) -> Result<(Connection, Option<Sandbox>)> {
        let opened = if self.sandbox {
            let sandbox = self.open_sandbox(project).await?;
            output::say(
                "This is the sandbox: clouds and nodes are simulated, and nothing real is made.",
            );
            (self.connection_to(&sandbox), Some(sandbox))
        } else {
            (Connection::from_environment(), None)
        };
        activity::doing(format!(
            "reading the {} provider",
            project.cluster().provider_kind()
        ));
        Ok(opened)
    }

    /// None of the real credentials or endpoints is passed on.
    fn connection_to(&self, sandbox: &Sandbox) -> Connection {
        let transport = Transport::through(sandbox.proxy()).trusting(sandbox.ca_pem());
        let user = std::env::var("USER")
            .ok()
            .map(|user| ("USER".to_owned(), user));
        // Slow operations need their time, however long they were made to take.
        let deadlines =
            SANDBOX_DEADLINES.max(self.sandbox_delay.unwrap_or_default().as_secs_f64() / 10.0);
        Connection::new(sandbox.variables().into_iter().chain(user))
            .with_transport(transport)
            .with_pace(Pace::scaled(Options::default().speed.recip(), deadlines))
    }
}

/// Throwaway files for an OpenShift cluster, in case its installer has not been run.
fn installer_files(project: &Project) -> Result<Option<PathBuf>> {
    if project.cluster().distribution_kind() != DistributionKind::OpenShift {
        return Ok(None);
    }
    project.work_folder()?;
    let folder = project.rehearsal_folder().join("installer");
    keelwright_sandbox::machines::write_installer_files(&folder, project.cluster())
        .map_err(Failure::writing(&folder))?;
    Ok(Some(folder))
}

pub(crate) fn sandbox_folder(project: &Project) -> Result<PathBuf> {
    Ok(project.work_folder()?.join("cloud"))
}

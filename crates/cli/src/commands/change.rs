//! The commands that plan, ask, and change a cluster.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use keelwright_lifecycle::{
    Backup, CancellationToken, Error, Intent, Outcome, Plan, Project, Session, Supervision,
};
use serde::Serialize;
use serde_json::json;

use super::signals::Stops;
use crate::arguments::{Form, Global, Scope};
use crate::failure::{Failure, Result};
use crate::open::warn_of_exposed_secrets;
use crate::view::progress::Progress;
use crate::{output, view};

const CHANGES_FOUND: u8 = 3;

#[derive(Serialize)]
struct WithRequests<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    requests: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Keep,
    Destroy,
}

impl Scope {
    fn intent(&self) -> Intent {
        let intent = Intent::apply().deleting_volumes(self.delete_volumes);
        self.until.into_iter().fold(intent, Intent::until)
    }
}

pub(super) async fn plan(global: &Global, scope: &Scope, check: bool) -> Result<ExitCode> {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let plan = planned(&connected.session, scope.intent()).await?;
    let data = WithRequests {
        result: &plan,
        requests: connected.session.requests(),
    };
    global.output.print(&data, view::plan::proposed(&plan))?;
    Ok(if check && !plan.changes.is_empty() {
        CHANGES_FOUND.into()
    } else {
        ExitCode::SUCCESS
    })
}

pub(super) async fn apply(global: &Global, scope: &Scope) -> Result {
    carry_out(global, global.project()?, scope.intent(), Aim::Keep).await
}

pub(super) async fn replace(global: &Global, node: String) -> Result {
    carry_out(global, global.project()?, Intent::replace(node), Aim::Keep).await
}

pub(super) async fn restore(global: &Global, snapshot: &Path) -> Result {
    let project = global.project()?;
    let intent = Intent::restore(Backup::read(&project, snapshot)?);
    carry_out(global, project, intent, Aim::Keep).await
}

pub(super) async fn destroy(global: &Global, delete_volumes: bool) -> Result {
    let intent = Intent::destroy().deleting_volumes(delete_volumes);
    carry_out(global, global.project()?, intent, Aim::Destroy).await
}

pub(super) async fn unlock(global: &Global) -> Result {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let holder = connected.session.unlock().await?;
    let text = match &holder {
        Some(holder) => format!(
            "Cleared the hold that {} took {} ago.\n",
            holder.name,
            humantime::format_duration(holder.age)
        ),
        None => "Nobody holds this cluster.\n".to_owned(),
    };
    global.output.print(&json!({"holder": holder}), text)
}

async fn planned(session: &Session, intent: Intent) -> Result<Plan> {
    let plan = session.plan(intent).await?;
    view::problems::show(&plan.report);
    plan.warnings.iter().for_each(output::warning);
    Ok(plan)
}

async fn carry_out(global: &Global, project: Project, intent: Intent, aim: Aim) -> Result {
    let (progress, cancellation) = (Progress::new(), CancellationToken::new());
    let listener = progress.clone();
    let mut supervision = Supervision::default()
        .on_event(move |event| listener.show(event))
        .cancelled_by(cancellation.clone());
    if let Some(limit) = global.drain_timeout {
        supervision = supervision.draining_within(limit);
    }
    let was_exposed = project.exposed_secrets().is_some();
    let connected = global.connect(project, supervision).await?;
    let session = &connected.session;

    let plan = planned(session, intent).await?;
    match global.output {
        Form::Text => output::print(view::plan::proposed(&plan))?,
        Form::Json | Form::Terraform => output::say(view::plan::proposed(&plan)),
    }
    if !plan.changes.is_empty() && !global.yes {
        confirm(connected.project.cluster().name(), aim)?;
    }

    progress.begin(plan.changes.len());
    let outcome = execute(session, &plan, &progress, &cancellation).await;
    progress.end();
    if !was_exposed {
        warn_of_exposed_secrets(&connected.project);
    }
    let outcome = outcome?;
    let data = WithRequests {
        result: &outcome,
        requests: session.requests(),
    };
    global
        .output
        .print(&data, view::plan::done(&outcome, aim == Aim::Destroy))?;
    if global.sandbox && global.output == Form::Text && !outcome.changes.is_empty() {
        output::print("This was a rehearsal in the sandbox: nothing real was made or changed.\n")?;
    }
    Ok(())
}

/// The first Ctrl-C lets what is under way finish. The second does not wait for it.
async fn execute(
    session: &Session,
    plan: &Plan,
    progress: &Progress,
    cancellation: &CancellationToken,
) -> Result<Outcome> {
    let mut stops = Stops::listen()?;
    let stopped_twice = async {
        stops.next().await;
        cancellation.cancel();
        progress.warn("stopping: nothing new is started. Run the same command again to resume. Press Ctrl-C again to exit at once");
        stops.next().await;
    };
    tokio::select! {
        outcome = session.execute(plan) => Ok(outcome?),
        () = stopped_twice => Err(Error::Interrupted.into()),
    }
}

fn confirm(cluster: &str, aim: Aim) -> Result {
    if !io::stdin().is_terminal() {
        return Err(Failure::NoTerminal);
    }
    let verb = if aim == Aim::Destroy {
        "Destroy"
    } else {
        "Make these changes to"
    };
    let mut answer = String::new();
    write!(io::stderr(), "\n{verb} the cluster {cluster}? [y/N] ").map_err(Failure::System)?;
    io::stdin()
        .read_line(&mut answer)
        .map_err(Failure::System)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Declined),
    }
}

//! The commands that plan, ask, and change a cluster.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use keelwright_lifecycle::{
    Backup, CancellationToken, Error, Intent, Outcome, Plan, Project, Refusal, SavedPlan, Session,
    Supervision, WarningCode,
};
use keelwright_model::Stage;
use serde::Serialize;
use serde_json::json;

use super::signals::StopSignals;
use crate::arguments::{Form, Global, Scope};
use crate::failure::{Failure, Result};
use crate::output::BOLD;
use crate::warnings::without_warnings;
use crate::{activity, output, view};

const MOST_REPLANS: u8 = 3;

#[derive(Serialize)]
struct WithRequests<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    requests: u64,
}

/// What a command is to carry out.
enum Operation {
    Change(Intent),
    Destroy(Intent),
    /// It was approved when it was saved.
    Saved(SavedPlan),
}

impl Scope {
    fn intent(&self) -> Intent {
        let intent = Intent::apply()
            .deleting_volumes(self.delete_volumes)
            .deleting_images(self.delete_images);
        self.until.into_iter().fold(intent, Intent::until)
    }
}

pub(super) async fn plan(
    global: &Global,
    scope: &Scope,
    check: bool,
    out: Option<&Path>,
) -> Result<ExitCode> {
    let (project, order) = (global.project()?, Operation::Change(scope.intent()));
    ensure_reachable(global, &project, &order)?;
    let connected = global.connect(project, Supervision::default()).await?;
    let session = &connected.session;
    let plan = session.preview(scope.intent()).await?;
    show_warnings(global, &plan);
    if let Some(path) = out {
        session.save(&plan)?.write(path)?;
    }
    if global.output == Form::Markdown {
        output::print(view::markdown::plan(&plan, &global.warnings.all()))?;
    } else {
        let data = WithRequests {
            result: &without_warnings(&plan)?,
            requests: session.requests(),
        };
        global.report(&data, view::plan::proposed(&plan))?;
        if let Some(path) = out {
            suggest(
                global,
                &format!("apply --plan {}", view::next::quoted(path)),
            )?;
        }
    }
    let has_changes = !plan.changes.is_empty() || !plan.blocked.is_empty();
    Ok(if check && has_changes {
        super::FOUND.into()
    } else {
        ExitCode::SUCCESS
    })
}

pub(super) async fn apply(global: &Global, scope: &Scope, saved: Option<&Path>) -> Result {
    let order = match saved {
        Some(path) => Operation::Saved(SavedPlan::read(path)?),
        None => Operation::Change(scope.intent()),
    };
    let plan = run_operation(global, global.project()?, order).await?;
    suggest(
        global,
        match plan.world().founded {
            _ if plan.until() < Stage::Cleanup => "apply",
            false if !global.sandbox && plan.world().installation.is_none() => "kubeconfig --merge",
            false if !global.sandbox => "kubeconfig",
            _ => "status",
        },
    )
}

pub(super) fn suggest(global: &Global, words: &str) -> Result {
    match global.output {
        Form::Text => output::print(format_args!(
            "{BOLD}Next:{BOLD:#} {}\n",
            global.command_line(words)
        )),
        _ => Ok(()),
    }
}

pub(super) async fn run(global: &Global, intent: Intent) -> Result {
    run_operation(global, global.project()?, Operation::Change(intent)).await?;
    suggest(global, "status")
}

pub(super) async fn restore(
    global: &Global,
    snapshot: Option<std::path::PathBuf>,
    s3: bool,
    delete_volumes: bool,
) -> Result {
    let project = global.project()?;
    let backup = match snapshot {
        Some(path) if !s3 => Backup::read(&project, &path)?,
        name => {
            let connected = global
                .connect(project.clone(), Supervision::default())
                .await?;
            activity::doing("fetching the backup");
            let name = name.as_deref().map(Path::to_string_lossy);
            let (found, backup) = connected.session.scheduled_backup(name.as_deref()).await?;
            output::say(format_args!(
                "This is the backup {}.",
                view::status::backup(&found)
            ));
            backup
        }
    };
    let intent = Intent::restore(backup).deleting_volumes(delete_volumes);
    run_operation(global, project, Operation::Change(intent)).await?;
    suggest(global, "status")
}

pub(super) async fn destroy(global: &Global, delete_volumes: bool, delete_images: bool) -> Result {
    let intent = Intent::destroy()
        .deleting_volumes(delete_volumes)
        .deleting_images(delete_images);
    run_operation(global, global.project()?, Operation::Destroy(intent))
        .await
        .map(drop)
}

pub(super) async fn unlock(global: &Global) -> Result {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let holder = connected.session.unlock().await?;
    let text = match &holder {
        Some(holder) => format!(
            "Cleared the run lock that {} took {} ago.\n",
            holder.name,
            humantime::format_duration(holder.age)
        ),
        None => "Nobody has locked this cluster.\n".to_owned(),
    };
    global.report(&json!({"holder": holder}), text)
}

/// A rehearsal costs nothing, and a destroy needs no access path.
fn ensure_reachable(global: &Global, project: &Project, order: &Operation) -> Result {
    if global.sandbox || matches!(order, Operation::Destroy(_)) {
        return Ok(());
    }
    Ok(project.ensure_reachable()?)
}

async fn planned(global: &Global, session: &Session, order: &Operation) -> Result<Plan> {
    let plan = match order {
        Operation::Change(intent) | Operation::Destroy(intent) => {
            session.plan(intent.clone()).await?
        }
        Operation::Saved(saved) => session.plan_saved(saved).await?,
    };
    show_warnings(global, &plan);
    Ok(plan)
}

pub(super) fn show_warnings(global: &Global, plan: &Plan) {
    global.warnings.show_report(&plan.report);
    for warning in &plan.warnings {
        if warning.code == WarningCode::Blocked && global.output == Form::Text {
            global.warnings.record(warning);
        } else {
            global.warnings.show(warning);
        }
    }
}

/// Returns the plan that was first approved.
async fn run_operation(global: &Global, project: Project, order: Operation) -> Result<Plan> {
    ensure_reachable(global, &project, &order)?;
    let cancellation = CancellationToken::new();
    let mut supervision = Supervision::default().cancelled_by(cancellation.clone());
    if let Some(limit) = global.drain_timeout {
        supervision = supervision.draining_within(limit);
    }
    let was_exposed = project.exposed_secrets().is_some();
    let connected = global.connect(project, supervision).await?;
    let (session, progress) = (&connected.session, &connected.progress);

    let (first, mut rest, mut replans) = (planned(global, session, &order).await?, None, 0);
    let outcome = loop {
        let plan = rest.as_ref().unwrap_or(&first);
        match global.output {
            Form::Text | Form::Markdown => output::print(view::plan::proposed(plan))?,
            Form::Json | Form::Terraform => output::say(view::plan::proposed(plan)),
        }
        if !plan.steps.is_empty() && !global.yes {
            confirm(connected.project.cluster().name(), &order)?;
        }
        progress.begin(plan.changes.len());
        let outcome = execute(session, plan, &cancellation).await;
        progress.end();
        // Where a forecast fell short, the rest is shown and approved as a plan of its own.
        let Err(Failure::Lifecycle(Error::Refused(Refusal::Unforeseen { step }))) = &outcome else {
            break outcome;
        };
        replans += 1;
        if matches!(order, Operation::Saved(_)) || replans > MOST_REPLANS {
            break outcome;
        }
        global.warn(
            &connected.project,
            WarningCode::Replanned,
            format!("the forecast did not have the step `{step}`, so the rest is planned again"),
        );
        rest = Some(planned(global, session, &Operation::Change(plan.rest())).await?);
    };
    if !was_exposed {
        global.warn_of_exposed_secrets(&connected.project);
    }
    let outcome = outcome?;
    let data = WithRequests {
        result: &outcome,
        requests: session.requests(),
    };
    global.report(
        &data,
        view::plan::done(&outcome, &first, matches!(order, Operation::Destroy(_))),
    )?;
    if global.sandbox && global.output == Form::Text && !outcome.changes.is_empty() {
        output::print("This was a rehearsal in the sandbox: nothing real was made or changed.\n")?;
    }
    Ok(first)
}

/// The first Ctrl-C lets what is under way finish. The second does not wait for it.
async fn execute(
    session: &Session,
    plan: &Plan,
    cancellation: &CancellationToken,
) -> Result<Outcome> {
    let mut stops = StopSignals::listen()?;
    let stopped_twice = async {
        stops.next().await;
        cancellation.cancel();
        output::say(
            "stopping: nothing new is started. Run the same command again to resume. Press Ctrl-C again to exit at once",
        );
        stops.next().await;
    };
    tokio::select! {
        outcome = session.execute(plan) => Ok(outcome?),
        () = stopped_twice => Err(Error::Interrupted.into()),
    }
}

fn confirm(cluster: &str, order: &Operation) -> Result {
    let verb = match order {
        Operation::Change(_) => "Make these changes to",
        Operation::Destroy(_) => "Destroy",
        Operation::Saved(_) => return Ok(()),
    };
    ask(&format!("{verb} the cluster {cluster}?"))
}

pub(super) fn ask(question: &str) -> Result {
    if !io::stdin().is_terminal() {
        return Err(Failure::NoTerminal);
    }
    activity::rest();
    let mut answer = String::new();
    write!(io::stderr(), "\n{question} [y/N] ").map_err(Failure::System)?;
    io::stdin()
        .read_line(&mut answer)
        .map_err(Failure::System)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Declined),
    }
}

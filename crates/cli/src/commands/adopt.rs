//! Taking over a cluster that another tool made, and giving it back.

use keelwright_lifecycle::{Adoption, Session, Supervision};
use serde_json::json;

use super::change::{ask, show_warnings, suggest};
use crate::arguments::{Adopt, Form, Global};
use crate::failure::Result;
use crate::{output, view};

pub(super) async fn run(global: &Global, arguments: Adopt) -> Result {
    let project = global.project()?;
    let (progress, supervision) = global.showing(Supervision::default());
    let (mut connection, _sandbox) = global.connection(&project).await?;
    let access = [
        ("KEELWRIGHT_SSH_IDENTITY", arguments.identity),
        ("KEELWRIGHT_SSH_KNOWN_HOSTS", arguments.known_hosts),
        ("TALOSCONFIG", arguments.talosconfig),
    ];
    let given = access
        .into_iter()
        .filter_map(|(name, path)| Some((name.to_owned(), path?)));
    connection.variables.extend(given);
    let name = project.cluster().name();
    let confirm = |question: String| if global.yes { Ok(()) } else { ask(&question) };

    if arguments.undo {
        let session = Session::open(project.clone(), connection, supervision).await?;
        session.ensure_as_adopted()?;
        confirm(format!(
            "Remove Keelwright's marks from the cluster {name}, and the files that `adopt` wrote?"
        ))?;
        session.undo_adoption().await?;
        let text = format!("Keelwright no longer manages {name}. Nothing was restarted.\n");
        return global.report(&json!({"undone": true}), text);
    }

    let adoption = Adoption::find(project.clone(), connection, supervision).await?;
    show_warnings(global, &adoption.plan);
    match global.output {
        Form::Json => output::say(view::adoption::found(&adoption)),
        _ => output::print(view::adoption::found(&adoption))?,
    }
    confirm(format!("Adopt the cluster {name}?"))?;
    progress.begin(adoption.plan.changes.len());
    let outcome = adoption.execute().await;
    progress.end();
    global.warn_of_exposed_secrets(&project);
    outcome?;
    global.report(&adoption, view::adoption::done(&adoption, name))?;
    suggest(global, "plan")
}

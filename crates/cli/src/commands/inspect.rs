//! The commands that read a running cluster.

use std::path::PathBuf;

use keelwright_lifecycle::Supervision;
use serde_json::json;

use crate::arguments::{Form, Global};
use crate::failure::{Failure, Result};
use crate::warnings::without_warnings;
use crate::{activity, view};
use keelwright_lifecycle::Backup;
use std::process::ExitCode;

pub(super) async fn status(global: &Global, check: bool) -> Result<ExitCode> {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let status = connected.session.status().await?;
    // The text begins with the problems. A cron job or a script may see only stderr.
    let has_text = global.output == Form::Text && !check;
    for warning in &status.warnings {
        if !(has_text && status.problems.contains(&warning.message)) {
            global.warnings.show(warning);
        }
    }
    let text = view::status::text(&status, &global.command_line("apply"));
    global.report(&without_warnings(&status)?, text)?;
    Ok(if check && !status.problems.is_empty() {
        super::FOUND.into()
    } else {
        ExitCode::SUCCESS
    })
}

pub(super) async fn backup(global: &Global, path: Option<PathBuf>) -> Result {
    let project = global.project()?;
    let path = path.unwrap_or_else(|| Backup::file_name(&project).into());
    if path.exists() {
        return Err(Failure::Exists(path));
    }
    let connected = global.connect(project, Supervision::default()).await?;
    activity::doing("saving a snapshot of etcd");
    let bytes = connected
        .session
        .backup()
        .await?
        .write(&connected.project, &path)?;
    let file = path.display().to_string();
    global.report(
        &json!({"file": file, "bytes": bytes}),
        format_args!("Saved {file} ({bytes} bytes).\n"),
    )
}

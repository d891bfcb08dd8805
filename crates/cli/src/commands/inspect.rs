//! The commands that read a running cluster.

use std::path::PathBuf;

use keelwright_lifecycle::Supervision;
use serde_json::json;

use crate::arguments::Global;
use crate::failure::{Failure, Result};
use crate::{output, view};
use keelwright_lifecycle::Backup;
use std::process::ExitCode;

pub(super) async fn status(global: &Global, check: bool) -> Result<ExitCode> {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let status = connected.session.status().await?;
    status.warnings.iter().for_each(output::warning);
    global.output.print(&status, view::status::text(&status))?;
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
    let bytes = connected
        .session
        .backup()
        .await?
        .write(&connected.project, &path)?;
    let file = path.display().to_string();
    global.output.print(
        &json!({"file": file, "bytes": bytes}),
        format_args!("Saved {file} ({bytes} bytes).\n"),
    )
}

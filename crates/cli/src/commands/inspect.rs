//! The commands that read a running cluster.

use std::path::PathBuf;
use std::time::SystemTime;

use keelwright_lifecycle::Supervision;
use serde_json::json;

use crate::arguments::Global;
use crate::failure::{Failure, Result};
use crate::{output, view};

pub(super) async fn status(global: &Global) -> Result {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let status = connected.session.status().await?;
    status.warnings.iter().for_each(output::warning);
    global.output.print(&status, view::status::text(&status))
}

pub(super) async fn backup(global: &Global, path: Option<PathBuf>) -> Result {
    let project = global.project()?;
    let path = path.unwrap_or_else(|| {
        let time = humantime::format_rfc3339_seconds(SystemTime::now())
            .to_string()
            .replace([':', '-'], "");
        let suffix = if project.cluster().recipients().is_empty() {
            ""
        } else {
            ".age"
        };
        format!("{}-{time}.snapshot{suffix}", project.cluster().name()).into()
    });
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

//! `sandbox`.

use std::io;

use keelwright_lifecycle::Project;
use keelwright_sandbox::Sandbox;
use serde_json::json;

use super::signals::StopSignals;
use crate::arguments::{Form, Global, SandboxCommand};
use crate::failure::{Failure, Result};
use crate::open::sandbox_folder;
use crate::output;
use crate::view::table::Table;

pub(super) async fn run(global: &Global, command: SandboxCommand) -> Result {
    let project = global.real_project()?;
    match command {
        SandboxCommand::List => list(global, &global.open_sandbox(&project).await?).await,
        SandboxCommand::Remove { kind, name } => {
            global
                .open_sandbox(&project)
                .await?
                .remove(&kind, &name)
                .await?;
            let data = json!({"removed": {"kind": kind, "name": name}});
            global.output.print(
                &data,
                format_args!("Removed {kind} {name} from the sandbox.\n"),
            )
        }
        SandboxCommand::Serve => serve(global, &global.open_sandbox(&project).await?).await,
        SandboxCommand::Reset => reset(global, &project),
    }
}

async fn list(global: &Global, sandbox: &Sandbox) -> Result {
    let resources = sandbox.resources().await?;
    if resources.is_empty() {
        output::say("The sandbox is empty.");
    }
    let rows = resources
        .iter()
        .map(|resource| [resource.kind.clone(), resource.name.clone()]);
    global.output.print(
        &json!({"resources": resources}),
        Table::new(["KIND", "NAME"], rows),
    )
}

async fn serve(global: &Global, sandbox: &Sandbox) -> Result {
    let mut stops = StopSignals::listen()?;
    let proxy = format!("http://{}", sandbox.proxy());
    let ca_file = std::path::absolute(sandbox.ca_file())
        .map_err(Failure::System)?
        .display()
        .to_string();
    let mut variables = sandbox.variables();
    if global.output == Form::Json {
        // One line, so that whoever started this can read it without waiting for the end.
        let data = json!({"proxy": proxy, "caFile": ca_file, "endpoints": sandbox.endpoints(), "variables": variables});
        output::print(format_args!("{data}\n"))?;
    } else {
        let own = [
            ("HCLOUD_ENDPOINT", sandbox.endpoints().hetzner.clone()),
            ("HTTPS_PROXY", proxy),
            ("SSL_CERT_FILE", ca_file),
        ];
        variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
        for (name, value) in &variables {
            let value = shlex::try_quote(value)
                .map_err(|error| Failure::System(io::Error::other(error)))?;
            output::print(format_args!("export {name}={value}\n"))?;
        }
    }
    crate::activity::rest();
    output::say("Serving the sandbox on loopback. Press Ctrl-C to stop.");
    stops.next().await;
    Ok(())
}

fn reset(global: &Global, project: &Project) -> Result {
    Sandbox::reset(sandbox_folder(project)?)?;
    let folder = project.rehearsal_folder();
    match std::fs::remove_dir_all(&folder) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Failure::writing(&folder)(cause))
        }
        _ => global
            .output
            .print(&json!({"resources": []}), "The sandbox is empty again.\n"),
    }
}

//! What each command does with its arguments.

mod change;
mod create;
mod inspect;
mod new_files;
mod offline;
mod reference;
mod sandbox;
mod signals;
mod ssh;

use std::process::ExitCode;

use crate::arguments::{Arguments, Command};
use crate::failure::Result;
use crate::output;

pub(crate) async fn run(Arguments { command, global }: Arguments) -> Result<ExitCode> {
    let global = &global;
    match command {
        Command::Init(arguments) => create::init(global, &arguments)?,
        Command::Import(arguments) => create::import(global, *arguments)?,
        Command::Check => offline::check(global)?,
        Command::Addresses { locked, release } => offline::addresses(global, locked, release)?,
        Command::Render { dir } => offline::render(global, &dir)?,
        Command::Kubeconfig => offline::kubeconfig(global)?,
        Command::Plan { check, scope } => return change::plan(global, &scope, check).await,
        Command::Apply(scope) => change::apply(global, &scope).await?,
        Command::Replace { node } => change::replace(global, node).await?,
        Command::Restore { snapshot } => change::restore(global, &snapshot).await?,
        Command::Destroy { delete_volumes } => change::destroy(global, delete_volumes).await?,
        Command::Status => inspect::status(global).await?,
        Command::Backup { snapshot } => inspect::backup(global, snapshot).await?,
        Command::Unlock => change::unlock(global).await?,
        Command::Ssh { node, command } => return ssh::run(global, &node, &command).await,
        Command::Sandbox(command) => sandbox::run(global, command).await?,
        Command::Schema => output::json(&keelwright_model::schema())?,
        Command::Completions { shell } => reference::completions(shell)?,
        Command::Man { dir } => reference::manual(dir.as_deref())?,
    }
    Ok(ExitCode::SUCCESS)
}

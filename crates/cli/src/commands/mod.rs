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
use crate::failure::{Failure, Result};
use crate::output;

pub(crate) fn run(Arguments { command, global }: Arguments) -> Result<ExitCode> {
    let global = &global;
    match command {
        Command::Init(arguments) => create::init(global, &arguments)?,
        Command::Import(arguments) => create::import(global, *arguments)?,
        Command::Check => offline::check(global)?,
        Command::Show => offline::show(global)?,
        Command::Addresses { locked, release } => offline::addresses(global, locked, release)?,
        Command::Render { dir } => offline::render(global, &dir)?,
        Command::Kubeconfig(arguments) => offline::kubeconfig(global, arguments)?,
        Command::Plan { check, out, scope } => {
            return online(change::plan(global, &scope, check, out.as_deref()));
        }
        Command::Apply { plan, scope } => online(change::apply(global, &scope, plan.as_deref()))?,
        Command::Replace {
            node,
            delete_volumes,
        } => online(change::replace(global, node, delete_volumes))?,
        Command::Restore {
            snapshot,
            delete_volumes,
        } => online(change::restore(global, &snapshot, delete_volumes))?,
        Command::Destroy { delete_volumes } => online(change::destroy(global, delete_volumes))?,
        Command::Status => online(inspect::status(global))?,
        Command::Backup { snapshot } => online(inspect::backup(global, snapshot))?,
        Command::Unlock => online(change::unlock(global))?,
        Command::Ssh { node, command } => return online(ssh::run(global, &node, &command)),
        Command::Sandbox(command) => online(sandbox::run(global, command))?,
        Command::Schema => output::json(&keelwright_model::schema())?,
        Command::Completions { shell } => reference::completions(shell)?,
        Command::Man { dir } => reference::manual(dir.as_deref())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs a command that talks to a cloud or the sandbox. The others are spared starting a runtime.
fn online<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::System)?;
    let outcome = runtime.block_on(Box::pin(command));
    // A read of the terminal cannot be cancelled, and must not keep the program alive.
    runtime.shutdown_background();
    outcome
}

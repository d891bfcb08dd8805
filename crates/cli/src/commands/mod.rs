//! What each command does with its arguments.

mod adopt;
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

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result};
use crate::output;
use keelwright_lifecycle::Intent;

/// The exit status of `--check` when it finds something.
const FOUND: u8 = 3;

pub(crate) fn run(Arguments { command, global }: Arguments) -> Result<ExitCode> {
    let global = &global;
    match command {
        Command::Init(arguments) => create::init(global, &arguments)?,
        Command::Import(arguments) => create::import(global, *arguments)?,
        Command::Adopt(arguments) => online(adopt::run(global, arguments))?,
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
        } => online(change::run(
            global,
            Intent::replace(node).deleting_volumes(delete_volumes),
        ))?,
        Command::Restore {
            snapshot,
            s3,
            delete_volumes,
        } => online(change::restore(global, snapshot, s3, delete_volumes))?,
        Command::Rotate { what: (_, subject) } => online(change::run(
            global,
            subject.map_or(Intent::renew_certificates(), Intent::rotate),
        ))?,
        Command::Reboot { target } => online(change::run(global, Intent::reboot(target)))?,
        Command::Patch { target } => online(change::run(global, Intent::patch(target)))?,
        Command::Destroy {
            delete_volumes,
            delete_images,
        } => online(change::destroy(global, delete_volumes, delete_images))?,
        Command::Status { check } => return online(inspect::status(global, check)),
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
    allow_many_connections();
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::System)?;
    let outcome = runtime.block_on(Box::pin(command));
    // A read of the terminal cannot be cancelled, and must not keep the program alive.
    runtime.shutdown_background();
    outcome
}

/// Each node has a connection, and a shell allows 1,024 open files, or 256 on macOS.
fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    // macOS refuses more than the second, whatever its hard limit says.
    for wanted in [65_536, 10_240] {
        let wanted = limit.maximum.map_or(wanted, |most| most.min(wanted));
        let before = limit.current.replace(wanted);
        if before.is_none_or(|it| it >= wanted) || setrlimit(Resource::Nofile, limit).is_ok() {
            return;
        }
        limit.current = before;
    }
}

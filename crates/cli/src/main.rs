//! The `keelwright` program: arguments in, text out. The libraries make every decision.

mod activity;
mod arguments;
mod commands;
mod failure;
mod help;
mod open;
mod output;
mod view;
mod warnings;

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, setrlimit};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::arguments::Arguments;

/// A large cluster is many small strings, and planning one takes a quarter less time with this.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    forbid_core_dumps();
    let arguments = Arguments::read();
    trace(arguments.global.verbose);
    activity::doing("reading the cluster's files");
    activity::watch(arguments.global.verbose == 0);
    let outcome = commands::run(arguments);
    activity::rest();
    outcome.unwrap_or_else(|failure| failure.report())
}

/// A panic aborts, and a core dump would hold the cluster's keys.
fn forbid_core_dumps() {
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, none).ok();
}

/// Only Keelwright's own crates are heard: others may log what is sent, secrets included.
fn trace(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let ours = Targets::new().with_target("keelwright", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

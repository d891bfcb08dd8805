//! `ssh`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use keelwright_lifecycle::{Shell, Supervision, Terminal};
use rustix::termios::{self, OptionalActions, Termios};

use crate::arguments::Global;
use crate::failure::{Failure, Result};

/// Ends with the status of what ran on the node.
pub(super) async fn run(global: &Global, node: &str, words: &[String]) -> Result<ExitCode> {
    let connected = global
        .connect(global.project()?, Supervision::default())
        .await?;
    let is_interactive = words.is_empty() && io::stdin().is_terminal();
    let (mut stdin, mut stdout, mut stderr) =
        (tokio::io::stdin(), tokio::io::stdout(), tokio::io::stderr());
    let mut shell = Shell::new(&mut stdin, &mut stdout, &mut stderr);
    // As with OpenSSH, the node's shell splits the words again.
    shell.command = (!words.is_empty()).then(|| words.join(" "));
    shell.terminal = is_interactive.then(terminal);
    let _raw = is_interactive
        .then(RawMode::enter)
        .transpose()
        .map_err(Failure::System)?;
    let status = connected.session.shell(node, shell).await?;
    Ok(u8::try_from(status).unwrap_or(u8::MAX).into())
}

fn terminal() -> Terminal {
    let (columns, rows) =
        termios::tcgetwinsize(io::stdin()).map_or((80, 24), |size| (size.ws_col, size.ws_row));
    Terminal {
        kind: std::env::var("TERM").unwrap_or_else(|_| "xterm".into()),
        columns,
        rows,
    }
}

/// Sends every key to the node, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0).ok();
    }
}

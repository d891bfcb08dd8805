//! A shell or a command on a node.

use futures::future::BoxFuture;
use russh::ChannelMsg;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::Session;
use crate::{Error, Refusal, Result};

/// The terminal that a [`Shell`] is shown on.
#[derive(Debug, Clone)]
pub struct Terminal {
    /// Its kind, as in `TERM`.
    pub kind: String,
    /// Its width in characters.
    pub columns: u16,
    /// Its height in characters.
    pub rows: u16,
}

/// What to run on a node, and where its streams lead.
#[non_exhaustive]
pub struct Shell<'a> {
    /// A command line for the node's shell, or `None` for a login shell.
    pub command: Option<String>,
    /// The terminal to imitate there, if any.
    pub terminal: Option<Terminal>,
    /// Its input.
    pub stdin: &'a mut (dyn AsyncRead + Send + Unpin),
    /// Its output.
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    /// Its error output.
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

impl<'a> Shell<'a> {
    /// A login shell on these streams, with no terminal.
    pub fn new(
        stdin: &'a mut (dyn AsyncRead + Send + Unpin),
        stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
        stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
    ) -> Self {
        Self {
            command: None,
            terminal: None,
            stdin,
            stdout,
            stderr,
        }
    }
}

impl Session {
    /// Runs a shell on a node or the dedicated bastion, and returns its exit status.
    ///
    /// # Errors
    /// If the node is unknown, has no SSH, does not answer, or shows another host key.
    pub fn shell<'a>(&'a self, node: &'a str, shell: Shell<'a>) -> BoxFuture<'a, Result<u32>> {
        Box::pin(async move {
            let machine = self.cx.machine(node)?;
            if !crate::nodes::upkeep::applies_to(&self.cx, &machine) {
                let distribution = self.cx.cluster().distribution_kind().to_string();
                return Err(Refusal::NoShell { distribution }.into());
            }
            self.locate().await?;
            self.cx.emit(crate::Event::Reading(node.to_owned()));
            let host = self.cx.host(&machine).await?;
            let ssh = host.ssh();
            let (mut replies, requests) = ssh.session().await?.split();
            self.cx.emit(crate::Event::Connected);
            let start = async {
                if let Some(Terminal {
                    kind,
                    columns,
                    rows,
                }) = &shell.terminal
                {
                    requests
                        .request_pty(false, kind, (*columns).into(), (*rows).into(), 0, 0, &[])
                        .await?;
                }
                match shell.command {
                    Some(command) => requests.exec(true, command).await,
                    None => requests.request_shell(true).await,
                }
            };
            start.await.map_err(|error| ssh.lost(error))?;
            let feed = async {
                if requests.data(shell.stdin).await.is_ok() {
                    requests.eof().await.ok();
                }
                std::future::pending().await
            };
            let show = async {
                let mut status = None;
                while let Some(message) = replies.wait().await {
                    match message {
                        ChannelMsg::Data { data } => pass_on(shell.stdout, &data).await?,
                        ChannelMsg::ExtendedData { data, .. } => {
                            pass_on(shell.stderr, &data).await?
                        }
                        ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                        ChannelMsg::Close | ChannelMsg::Failure => break,
                        _ => {}
                    }
                }
                status.ok_or_else(|| ssh.lost("the connection closed"))
            };
            tokio::select! { status = show => status, never = feed => never }
        })
    }
}

async fn pass_on(sink: &mut (dyn AsyncWrite + Send + Unpin), data: &[u8]) -> Result<()> {
    let written = async {
        sink.write_all(data).await?;
        sink.flush().await
    };
    written
        .await
        .map_err(|error| Error::unexpected("the shell's output", error))
}

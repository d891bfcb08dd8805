//! The SSH server on the wire: public keys, commands, a shell and forwarded connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use russh::keys::PrivateKey;
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelMsg, ChannelOpenFailure, Disconnect, MethodKind, Pty};
use tokio::io::DuplexStream;
use tokio::sync::RwLock;

use super::{Outcome, execute, shell, sshd};
use crate::machines::network::Origin;
use crate::machines::simulated::Connection;

const STDERR: u32 = 1;
const END_OF_INPUT: u8 = 0x04;
const DELETE: u8 = 0x7f;

#[derive(Clone)]
struct Login {
    connection: Connection,
    user: String,
    /// Held while a command runs, so that one which stops the machine is still answered.
    busy: Arc<RwLock<()>>,
}

pub(in crate::machines) async fn serve(
    connection: Connection,
    stream: DuplexStream,
) -> io::Result<()> {
    let key =
        connection.step(|state, id| state.linux(id).map(|linux| linux.sshd.host_key.clone()))?;
    let mut config = server::Config {
        keys: vec![PrivateKey::from_openssh(key.unwrap_or_default()).map_err(io::Error::other)?],
        methods: [MethodKind::PublicKey][..].into(),
        auth_rejection_time: Duration::ZERO,
        inactivity_timeout: None,
        ..server::Config::default()
    };
    // Debian 12's sshd has no ML-KEM either, and it would slow every handshake of a rehearsal.
    config
        .preferred
        .kex
        .to_mut()
        .retain(|name| *name != russh::kex::MLKEM768X25519_SHA256);
    let login = Login {
        connection,
        user: String::new(),
        busy: Arc::default(),
    };
    let session = server::run_stream(Arc::new(config), stream, login.clone())
        .await
        .map_err(io::Error::other)?;
    let handle = session.handle();
    tokio::select! {
        ended = session => ended,
        () = login.connection.broken() => {
            let _idle = login.busy.write().await;
            handle.disconnect(Disconnect::ConnectionLost, "the machine stopped".into(), String::new()).await
        }
    }
    .map_err(io::Error::other)
}

impl server::Handler for Login {
    type Error = russh::Error;

    async fn auth_publickey(
        &mut self,
        user: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        let admitted = self.connection.step(|state, id| {
            state
                .linux(id)
                .is_some_and(|linux| sshd::admits(linux, user, key.public_key))
        })?;
        if !admitted {
            return Ok(Auth::Reject {
                proceed_with_methods: Some([MethodKind::PublicKey][..].into()),
                partial_success: false,
            });
        }
        user.clone_into(&mut self.user);
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        tokio::spawn(self.clone().session(channel));
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        if self.connection.step(|state, id| {
            state
                .linux(id)
                .is_none_or(|linux| linux.sshd.forbids_forwarding)
        })? {
            reply
                .reject(ChannelOpenFailure::AdministrativelyProhibited)
                .await;
            return Ok(());
        }
        let origin = Origin::Machine(self.connection.machine());
        match self
            .connection
            .machines
            .dial(origin, host, u16::try_from(port).unwrap_or(0))
        {
            Ok(mut onward) => {
                reply.accept().await;
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut channel.into_stream(), &mut onward).await
                });
            }
            Err(_) => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn shell_request(
        &mut self,
        channel: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_failure(channel)
    }
}

impl Login {
    async fn session(self, mut channel: Channel<Msg>) -> Result<(), russh::Error> {
        let mut has_terminal = false;
        let (line, stdin) = loop {
            match channel.wait().await {
                Some(ChannelMsg::RequestPty { .. }) => has_terminal = true,
                Some(ChannelMsg::RequestShell { .. }) if has_terminal => {
                    return self.run_interactive_shell(channel).await;
                }
                Some(ChannelMsg::RequestShell { .. }) => {
                    break ("sh".to_owned(), read_all(&mut channel).await);
                }
                Some(ChannelMsg::Exec { command, .. }) => {
                    let line = String::from_utf8_lossy(&command).into_owned();
                    let stdin = if shell::reads_input(&line) {
                        read_all(&mut channel).await
                    } else {
                        Some(Vec::new())
                    };
                    break (line, stdin);
                }
                Some(_) => {}
                None => return Ok(()),
            }
        };
        let Some(stdin) = stdin else { return Ok(()) };
        let _busy = self.busy.read().await;
        let outcome = self.execute(&line, stdin)?;
        if !outcome.lasts.is_zero() {
            tokio::time::sleep(outcome.lasts).await;
        }
        channel.data_bytes(outcome.stdout).await?;
        channel.extended_data_bytes(STDERR, outcome.stderr).await?;
        finish(&channel, outcome.status).await
    }

    fn execute(&self, line: &str, stdin: Vec<u8>) -> io::Result<Outcome> {
        self.connection
            .step(|state, id| execute(state, id, &self.user, line, stdin))
    }

    /// A shell on a terminal. Each line runs by itself.
    async fn run_interactive_shell(self, mut channel: Channel<Msg>) -> Result<(), russh::Error> {
        let host = self.execute("hostname", Vec::new())?.stdout;
        let prompt = format!("{}@{}$ ", self.user, String::from_utf8_lossy(&host).trim());
        channel
            .data_bytes(format!(
                "This machine is simulated, and knows few commands.\r\n{prompt}"
            ))
            .await?;
        let (mut typed, mut status) = (Vec::new(), 0);
        while let Some(keys) = read(&mut channel).await {
            for key in keys {
                let echo = match key {
                    END_OF_INPUT => return finish(&channel, status).await,
                    DELETE => typed.pop().map_or(Vec::new(), |_| b"\x08 \x08".to_vec()),
                    b'\r' | b'\n' => {
                        let line =
                            String::from_utf8_lossy(&std::mem::take(&mut typed)).into_owned();
                        let outcome = self.execute(&line, Vec::new())?;
                        status = outcome.status;
                        if line.split_whitespace().next() == Some("exit") {
                            channel.data_bytes("\r\n").await?;
                            return finish(&channel, status).await;
                        }
                        let output = format!(
                            "\n{}{}",
                            String::from_utf8_lossy(&outcome.stdout),
                            outcome.stderr
                        );
                        (output.replace('\n', "\r\n") + &prompt).into_bytes()
                    }
                    _ => {
                        typed.push(key);
                        vec![key]
                    }
                };
                channel.data_bytes(echo).await?;
            }
        }
        finish(&channel, status).await
    }
}

/// The next piece of input, until that ends.
async fn read(channel: &mut Channel<Msg>) -> Option<bytes::Bytes> {
    loop {
        match channel.wait().await? {
            ChannelMsg::Data { data } => return Some(data),
            ChannelMsg::Eof | ChannelMsg::Close => return None,
            _ => {}
        }
    }
}

/// All input, unless the connection is lost before its end.
async fn read_all(channel: &mut Channel<Msg>) -> Option<Vec<u8>> {
    let mut input = Vec::new();
    loop {
        match channel.wait().await? {
            ChannelMsg::Data { data } => input.extend(data),
            ChannelMsg::Eof => return Some(input),
            _ => {}
        }
    }
}

async fn finish(channel: &Channel<Msg>, status: u8) -> Result<(), russh::Error> {
    channel.exit_status(status.into()).await?;
    channel.eof().await?;
    channel.close().await
}

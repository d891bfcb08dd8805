//! One authenticated SSH connection whose host key was checked.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use russh::client::{self, Handle, Msg};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{
    Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
};
use russh::{Channel, ChannelMsg, ChannelWriteHalf};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::known_hosts::{HostKeys, RSA_WITH_SHA1};
use super::tcp::Stream;
use crate::wait::minutes;
use crate::{Error, Refusal, Result};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(45);
const COMMAND_LIMIT: Duration = minutes(30);
/// OpenSSH allows ten sessions on a connection, and may still count those that have just closed.
const SESSIONS: usize = 4;

/// Who we are, and who the server must be.
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) keys: Vec<Arc<PrivateKey>>,
    /// Asked after `keys`.
    pub(crate) agent: Option<Agent>,
    pub(crate) trust: Trust,
    /// The machine may still be booting, with its image's own host key and none of our users yet.
    pub(crate) booting: bool,
}

pub(crate) struct Agent {
    pub(crate) socket: String,
    /// Which of its keys to offer first, since a server hangs up after a few wrong ones.
    pub(crate) first: Vec<PublicKey>,
}

#[derive(Clone)]
pub(crate) enum Trust {
    Known(HostKeys),
    /// For a rescue system, whose key nobody can know and which is sent nothing secret; and for
    /// the first login to an adopted machine, across its cloud's private network.
    Anyone,
}

/// What a command left behind.
pub(crate) struct Output {
    pub(crate) status: u32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

impl Output {
    pub(crate) fn succeeded(&self) -> bool {
        self.status == 0
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

pub(crate) struct Ssh {
    machine: String,
    user: String,
    handle: Handle<Verifier>,
    host_key: Option<PublicKey>,
    sessions: Semaphore,
    /// How many permits `sessions` has in all.
    session_limit: AtomicUsize,
}

/// Closes its channel when dropped. An abandoned command would otherwise wait for its input for
/// ever, and use up one of the server's sessions.
struct Requests(Arc<ChannelWriteHalf<Msg>>);

impl Drop for Requests {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let channel = Arc::clone(&self.0);
            runtime.spawn(async move { channel.close().await });
        }
    }
}

struct Verifier {
    trust: Trust,
    seen: Arc<OnceLock<PublicKey>>,
}

impl client::Handler for Verifier {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(it) => (it.public_key(), Some(it)),
        };
        self.seen.get_or_init(|| key.clone().into());
        Ok(match &self.trust {
            Trust::Known(known) => {
                known.has(key)
                    || certificate.is_some_and(|it| known.vouch_for(it, SystemTime::now()))
            }
            Trust::Anyone => true,
        })
    }
}

impl Ssh {
    pub(crate) async fn open(machine: &str, stream: Stream, login: &Login) -> Result<Self> {
        timeout(HANDSHAKE_LIMIT, Self::handshake(machine, stream, login))
            .await
            .map_err(|_| Error::unreachable(machine, "the SSH handshake stalled"))?
    }

    async fn handshake(machine: &str, stream: Stream, login: &Login) -> Result<Self> {
        let seen = Arc::new(OnceLock::new());
        let verifier = Verifier {
            trust: login.trust.clone(),
            seen: Arc::clone(&seen),
        };
        // This future is large, and would be part of every one that may log in.
        let connecting = client::connect_stream(Arc::new(config(&login.trust)), stream, verifier);
        let connected = Box::pin(connecting).await;
        let mut handle = connected.map_err(|error| match (error, seen.get()) {
            (russh::Error::UnknownKey, Some(key)) if !login.booting => Error::HostKey {
                machine: machine.to_owned(),
                offered: key.fingerprint(HashAlg::Sha256).to_string(),
            },
            (russh::Error::UnknownKey, _) => {
                Error::unreachable(machine, "it does not show the host key it was given")
            }
            (error, _) => Error::unreachable(machine, error),
        })?;
        match authenticate(&mut handle, login).await {
            Ok(true) => {}
            Ok(false) if login.booting => {
                return Err(Error::unreachable(
                    machine,
                    "it does not accept our SSH key yet",
                ));
            }
            Ok(false) => {
                let (machine, user) = (machine.to_owned(), login.user.clone());
                return Err(Refusal::SshKeyRejected { machine, user }.into());
            }
            Err(error) => return Err(Error::unreachable(machine, error)),
        }
        let host_key = seen.get().cloned();
        Ok(Self {
            machine: machine.to_owned(),
            user: login.user.clone(),
            handle,
            host_key,
            sessions: Semaphore::new(SESSIONS),
            session_limit: AtomicUsize::new(SESSIONS),
        })
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    /// The host key that it showed, in OpenSSH's one-line form.
    pub(crate) fn host_key(&self) -> Option<String> {
        self.host_key.as_ref()?.to_openssh().ok()
    }

    pub(crate) fn showed(&self, key: &PublicKey) -> bool {
        self.host_key
            .as_ref()
            .is_some_and(|seen| seen.key_data() == key.key_data())
    }

    pub(crate) async fn session(&self) -> Result<Channel<Msg>> {
        self.opened(self.handle.channel_open_session()).await
    }

    /// A connection from this machine to another.
    pub(crate) async fn forward(&self, host: &str, port: u16) -> Result<Stream> {
        let open = self
            .handle
            .channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
        Ok(Box::new(self.opened(open).await?.into_stream()))
    }

    async fn opened<T>(&self, open: impl Future<Output = Result<T, russh::Error>>) -> Result<T> {
        match timeout(HANDSHAKE_LIMIT, open).await {
            Ok(opened) => opened.map_err(|error| self.lost(error)),
            Err(elapsed) => Err(self.lost(elapsed)),
        }
    }

    /// A hardened server allows fewer sessions, so each refusal lowers the number that we open.
    async fn open_limited_session(&self) -> Result<(Channel<Msg>, SemaphorePermit<'_>)> {
        loop {
            let turn = self
                .sessions
                .acquire()
                .await
                .map_err(|error| self.lost(error))?;
            let open = async {
                match self.handle.channel_open_session().await {
                    Err(russh::Error::ChannelOpenFailure(_)) if self.lower_session_limit() => {
                        Ok(None)
                    }
                    channel => channel.map(Some),
                }
            };
            match self.opened(open).await? {
                Some(channel) => return Ok((channel, turn)),
                None => turn.forget(),
            }
        }
    }

    /// Says whether it could: one session must remain.
    fn lower_session_limit(&self) -> bool {
        let lower = |limit: usize| (limit > 1).then(|| limit - 1);
        (self.session_limit)
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, lower)
            .is_ok()
    }

    pub(crate) async fn execute(&self, command: &str, stdin: &[u8]) -> Result<Output> {
        let (channel, _turn) = self.open_limited_session().await?;
        let (mut replies, requests) = channel.split();
        let Requests(requests) = &Requests(Arc::new(requests));
        requests
            .exec(true, command)
            .await
            .map_err(|error| self.lost(error))?;
        let feed = async {
            // A command may end without reading its input; its exit status tells the rest.
            if stdin.is_empty() || requests.data(stdin).await.is_ok() {
                requests.eof().await.ok();
            }
            std::future::pending().await
        };
        let collect = async {
            let (mut status, mut stdout, mut stderr) = (None, Vec::new(), Vec::new());
            while let Some(message) = replies.wait().await {
                match message {
                    ChannelMsg::Data { data } => stdout.extend_from_slice(&data),
                    ChannelMsg::ExtendedData { data, .. } => stderr.extend_from_slice(&data),
                    ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                    ChannelMsg::Close | ChannelMsg::Failure => break,
                    _ => {}
                }
            }
            status.map(|status| Output {
                status,
                stdout,
                stderr,
            })
        };
        let finished = timeout(COMMAND_LIMIT, async {
            tokio::select! { output = collect => output, never = feed => never }
        });
        match finished.await {
            Ok(output) => {
                output.ok_or_else(|| self.lost("the connection closed before the command ended"))
            }
            Err(_) => Err(Error::TimedOut {
                what: format!("a command on {}", self.machine),
                last_seen: "it still runs".into(),
            }),
        }
    }

    pub(crate) fn lost(&self, cause: impl ToString) -> Error {
        Error::unreachable(&self.machine, cause)
    }
}

fn config(trust: &Trust) -> client::Config {
    let mut config = client::Config {
        keepalive_interval: Some(Duration::from_secs(15)),
        keepalive_max: 3,
        ..client::Config::default()
    };
    let mut algorithms = config.preferred.key.to_vec();
    algorithms.retain(|algorithm| *algorithm != RSA_WITH_SHA1);
    if let Trust::Known(known) = trust {
        // A server has several host keys: ask first for a kind that we can recognise.
        algorithms.sort_by_key(|algorithm| {
            // An RSA key names no hash.
            let kind = match algorithm {
                Algorithm::Rsa { .. } => &Algorithm::Rsa { hash: None },
                other => other,
            };
            !known.keys.iter().any(|key| key.algorithm() == *kind)
        });
        if !known.authorities.is_empty() {
            config.preferred.host_key_certificates = Cow::Owned(algorithms.clone());
        }
    }
    config.preferred.key = Cow::Owned(algorithms);
    config
}

async fn authenticate(handle: &mut Handle<Verifier>, login: &Login) -> Result<bool, russh::Error> {
    let user = &login.user;
    let hash_for = |algorithm: Algorithm| algorithm.is_rsa().then_some(HashAlg::Sha512);
    for key in &login.keys {
        let key = PrivateKeyWithHashAlg::new(Arc::clone(key), hash_for(key.algorithm()));
        if handle.authenticate_publickey(user, key).await?.success() {
            return Ok(true);
        }
    }
    let Some(Agent { socket, first }) = &login.agent else {
        return Ok(false);
    };
    let Ok(mut agent) = AgentClient::connect_uds(socket).await else {
        return Ok(false);
    };
    let mut identities = agent.request_identities().await?;
    identities
        .sort_by_key(|it| !(first.iter()).any(|key| key.key_data() == it.public_key().key_data()));
    for identity in identities {
        let hash = hash_for(identity.public_key().algorithm());
        let answer = match identity {
            AgentIdentity::PublicKey { key, .. } => {
                (handle.authenticate_publickey_with(user, key, hash, &mut agent)).await
            }
            AgentIdentity::Certificate { certificate, .. } => {
                (handle.authenticate_certificate_with(user, certificate, hash, &mut agent)).await
            }
        };
        if answer.is_ok_and(|answer| answer.success()) {
            return Ok(true);
        }
    }
    Ok(false)
}

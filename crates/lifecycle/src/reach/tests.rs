//! Files written over SSH to a server that hands each command to this machine's real shell.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use keelwright_render::NodeFile;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure};

use super::Host;
use super::known_hosts::HostKeys;
use super::ssh::{Login, Ssh, Trust};

/// Several SSH packets long.
const SIZE: usize = 200_000;

struct Sshd {
    /// The connection is lost once a command has been sent this much input.
    cut_after: usize,
    max_sessions: usize,
    /// Each open session's command and input.
    sessions: HashMap<ChannelId, (String, Vec<u8>)>,
}

impl Sshd {
    async fn host(cut_after: usize, max_sessions: usize) -> Host {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
        let config = server::Config {
            keys: vec![key.clone()],
            ..server::Config::default()
        };
        let sshd = Self {
            cut_after,
            max_sessions,
            sessions: HashMap::new(),
        };
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async { server::run_stream(Arc::new(config), far, sshd).await?.await });
        let login = Login {
            user: "root".into(),
            trust: Trust::Known(HostKeys::only(vec![key.public_key().clone()])),
            keys: vec![Arc::new(key)],
            agent: None,
            booting: false,
        };
        let ssh = Ssh::open("node", Box::new(near), &login).await.unwrap();
        Host::new("node", Arc::new(ssh))
    }

    /// Runs a session's command on the input so far. Whoever runs the test stands in for root.
    fn run(&mut self, channel: ChannelId) -> u32 {
        let (line, input) = self.sessions.remove(&channel).unwrap();
        let mut shell = Command::new("sh")
            .args(["-c", &line.replace(" -o root ", " -o $(id -u) ")])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        shell.stdin.take().unwrap().write_all(&input).unwrap();
        shell.wait().unwrap().code().unwrap().try_into().unwrap()
    }
}

impl server::Handler for Sshd {
    type Error = russh::Error;

    async fn auth_publickey(
        &mut self,
        _: &str,
        _: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        if self.sessions.len() < self.max_sessions {
            self.sessions.insert(channel.id(), Default::default());
            reply.accept().await;
        } else {
            reply.reject(ChannelOpenFailure::ConnectFailed).await;
        }
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        line: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.sessions.get_mut(&channel).unwrap().0 = String::from_utf8(line.into()).unwrap();
        session.channel_success(channel)
    }

    /// When OpenSSH loses its client, a command runs on and sees its input end as usual.
    async fn data(
        &mut self,
        channel: ChannelId,
        data: &[u8],
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let (_, input) = self.sessions.get_mut(&channel).unwrap();
        input.extend(data);
        if input.len() < self.cut_after {
            return Ok(());
        }
        input.truncate(self.cut_after);
        self.run(channel);
        Err(russh::Error::Disconnect)
    }

    async fn channel_eof(
        &mut self,
        channel: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.exit_status_request(channel, self.run(channel))?;
        session.close(channel)
    }
}

/// Only rendering makes a node file, so this is any one of them, changed.
fn file(folder: &Path, name: &str, content: String) -> NodeFile {
    let mut file = keelwright_render::os::sudoers(&[]);
    file.path = folder.join(name).to_str().unwrap().to_owned();
    (file.mode, file.content) = (0o600, content);
    file
}

/// The name, mode and size of each file.
fn listing(folder: &Path) -> Vec<(String, u32, usize)> {
    let describe = |entry: fs::DirEntry| {
        let facts = entry.metadata().unwrap();
        (
            entry.file_name().into_string().unwrap(),
            facts.permissions().mode() & 0o777,
            facts.len().try_into().unwrap(),
        )
    };
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut files: Vec<_> = entries.map(describe).collect();
    files.sort();
    files
}

#[tokio::test]
async fn a_write_that_is_cut_midway_leaves_the_old_file_and_can_be_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let NodeFile { path, content, .. } = &file(folder.path(), "key", "n".repeat(SIZE));
    let sound = Sshd::host(usize::MAX, 10).await;
    sound.write(path, 0o600, b"old").await.unwrap();

    let flaky = Sshd::host(SIZE / 2, 10).await;
    let error = flaky.write(path, 0o600, content.as_bytes()).await;
    assert!(error.unwrap_err().is_transient());
    assert_eq!(
        listing(folder.path()),
        [
            (".key.partial".into(), 0o600, SIZE / 2),
            ("key".into(), 0o600, 3)
        ]
    );

    sound.write(path, 0o600, b"short").await.unwrap();
    assert_eq!(listing(folder.path()), [("key".into(), 0o600, 5)]);
}

#[tokio::test]
async fn no_file_of_a_set_is_replaced_until_all_have_arrived() {
    let folder = tempfile::tempdir().unwrap();
    let files = [("certificate", 10), ("key", SIZE)]
        .map(|(name, size)| file(folder.path(), name, "n".repeat(size)));
    for file in &files {
        fs::write(&file.path, "old").unwrap();
    }
    let flaky = Sshd::host(SIZE / 2, 1).await;
    assert!(flaky.write_all(&files).await.unwrap_err().is_transient());
    let sizes = listing(folder.path()).into_iter().map(|(.., size)| size);
    assert_eq!(Vec::from_iter(sizes), [10, SIZE / 2, 3, 3]);
}

#[tokio::test]
async fn a_server_that_allows_few_sessions_gets_every_file() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["a", "b", "c", "d", "e"].map(|name| file(folder.path(), name, name.into()));
    let hardened = Sshd::host(usize::MAX, 1).await;
    hardened.write_all(&files).await.unwrap();
    for file in &files {
        assert_eq!(fs::read_to_string(&file.path).unwrap(), file.content);
    }
    let closed = Sshd::host(usize::MAX, 0).await;
    assert!(closed.write_all(&files).await.unwrap_err().is_transient());
}

//! Commands and files on a machine reached by SSH.
//!
//! Only simple commands are sent, every word quoted, so that no user's text is ever shell syntax.
//! Secrets travel on standard input and so appear in no process list, log or error.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use keelwright_render::NodeFile;
use russh::keys::PublicKey;
use sha2::{Digest, Sha256};

use super::ssh::{Output, Ssh};
use crate::excerpt::{excerpt, quote};
use crate::{Error, Refusal, Result};

#[derive(Clone)]
pub(crate) struct Host {
    name: String,
    ssh: Arc<Ssh>,
    /// The proxy's variables, each as `name=value`.
    proxy: Vec<String>,
}

impl Host {
    pub(super) fn new(name: &str, ssh: Arc<Ssh>) -> Self {
        Self {
            name: name.to_owned(),
            ssh,
            proxy: Vec::new(),
        }
    }

    pub(super) fn with_proxy(mut self, variables: BTreeMap<&str, String>) -> Self {
        // curl reads `http_proxy` only in lower case.
        let assignment = |(name, value): (&str, _)| format!("{}={value}", name.to_lowercase());
        self.proxy = variables.into_iter().map(assignment).collect();
        self
    }

    /// A command that downloads, with what leads it through the proxy.
    pub(crate) fn proxied<'a>(&'a self, words: &[&'a str]) -> Vec<&'a str> {
        let env = (!self.proxy.is_empty()).then_some("env").into_iter();
        let env = env.chain(self.proxy.iter().map(String::as_str));
        env.chain(words.iter().copied()).collect()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn user(&self) -> &str {
        self.ssh.user()
    }

    /// Whether it has shown this host key, given in OpenSSH's one-line form.
    pub(crate) fn showed(&self, key: &str) -> bool {
        PublicKey::from_openssh(key).is_ok_and(|key| self.ssh.showed(&key))
    }

    pub(crate) fn ssh(&self) -> &Ssh {
        &self.ssh
    }

    /// Runs a command as root, whatever its exit status.
    pub(crate) async fn attempt(&self, words: &[&str]) -> Result<Output> {
        self.execute(&[words], &[]).await
    }

    async fn execute(&self, commands: &[&[&str]], stdin: &[u8]) -> Result<Output> {
        let command = command_line(commands, self.user() != "root")?;
        let output = Box::pin(self.ssh.execute(&command, stdin)).await;
        let status = output.as_ref().ok().map(|output| output.status);
        tracing::debug!(machine = self.name, command, status, "ssh");
        output
    }

    /// Whether a command succeeds.
    pub(crate) async fn holds(&self, words: &[&str]) -> Result<bool> {
        Ok(self.answer(words).await?.is_some())
    }

    /// What a command printed, if it succeeds.
    pub(crate) async fn answer(&self, words: &[&str]) -> Result<Option<String>> {
        let output = self.attempt(words).await?;
        // sudo's own refusal also exits with 1, and must not read as "no such file".
        if output.stderr.starts_with(b"sudo:") && !output.succeeded() {
            return Err(self.failure(&[words], &output));
        }
        Ok(output.succeeded().then(|| output.text()))
    }

    /// Runs a command as root and returns what it printed.
    pub(crate) async fn run(&self, words: &[&str]) -> Result<String> {
        Ok(self.run_all(&[words], &[]).await?.text())
    }

    /// Runs commands as root in one round trip, stopping at the first that fails.
    pub(crate) async fn run_all(&self, commands: &[&[&str]], stdin: &[u8]) -> Result<Output> {
        let output = self.execute(commands, stdin).await?;
        if output.succeeded() {
            Ok(output)
        } else {
            Err(self.failure(commands, &output))
        }
    }

    pub(crate) async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if !self.holds(&["test", "-f", path]).await? {
            return Ok(None);
        }
        Ok(Some(self.run_all(&[&["cat", path]], &[]).await?.stdout))
    }

    /// Replaces a file of root's whole or not at all. It has its mode before it has content.
    pub(crate) async fn write(&self, path: &str, mode: u32, content: &[u8]) -> Result<()> {
        self.write_as("root", path, mode, content).await
    }

    pub(crate) async fn write_all(&self, files: &[NodeFile]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let stages = files
            .iter()
            .map(|file| self.stage("root", &file.path, file.mode, file.content.as_bytes()));
        let staged = try_join_all(Vec::from_iter(stages)).await?;
        let moves: Vec<_> = staged
            .iter()
            .zip(files)
            .map(|(partial, file)| ["mv", "-f", partial, &file.path])
            .collect();
        let moves: Vec<_> = moves.iter().map(|words| &words[..]).collect();
        self.run_all(&moves, &[]).await.map(drop)
    }

    pub(crate) async fn write_as(
        &self,
        owner: &str,
        path: &str,
        mode: u32,
        content: &[u8],
    ) -> Result<()> {
        let partial = self.stage(owner, path, mode, content).await?;
        self.run(&["mv", "-f", &partial, path]).await.map(drop)
    }

    /// Writes a file beside `path` and returns its name. dd also succeeds when the connection is
    /// lost midway, so the move into place must wait for our word.
    async fn stage(&self, owner: &str, path: &str, mode: u32, content: &[u8]) -> Result<String> {
        // Hidden, or a kubelet would start a manifest twice.
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let (partial, mode) = (format!("{folder}/.{name}.partial"), format!("{mode:04o}"));
        let create = [
            "install",
            "-D",
            "-m",
            &mode,
            "-o",
            owner,
            "/dev/null",
            &partial,
        ];
        let fill = ["dd", &format!("of={partial}"), "conv=fsync", "status=none"];
        self.run_all(&[&create, &fill], content).await?;
        Ok(partial)
    }

    /// Leaves a file that all may read, or none.
    pub(crate) async fn write_or_remove(&self, path: &str, content: Option<&str>) -> Result<()> {
        match content {
            Some(text) => self.write(path, 0o644, text.as_bytes()).await,
            None => self.run(&["rm", "-f", path]).await.map(drop),
        }
    }

    /// What [`digests`](Self::digests) gives for a file with this content.
    pub(crate) fn digest_of(content: &str) -> String {
        hex::encode(Sha256::digest(content))
    }

    /// The SHA-256 of those of the files that exist, by path.
    pub(crate) async fn digests(&self, paths: &[&str]) -> Result<BTreeMap<String, String>> {
        if paths.is_empty() {
            return Ok(BTreeMap::new());
        }
        let output = self.attempt(&[&["sha256sum"], paths].concat()).await?;
        let listing = output.text();
        let entries = listing.lines().filter_map(|line| line.split_once("  "));
        Ok(entries
            .map(|(digest, path)| (path.to_owned(), digest.to_owned()))
            .collect())
    }

    /// Those of the files that the machine lacks or has otherwise.
    pub(crate) async fn outdated(&self, mut files: Vec<NodeFile>) -> Result<Vec<NodeFile>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
        let present = self.digests(&paths).await?;
        files.retain(|file| present.get(&file.path) != Some(&Self::digest_of(&file.content)));
        Ok(files)
    }

    /// What systemd says of a unit, such as `active`, `activating` or `failed`.
    pub(crate) async fn service_state(&self, unit: &str) -> Result<String> {
        let output = self.attempt(&["systemctl", "is-active", unit]).await?;
        Ok(output.text().trim().to_owned())
    }

    /// The end of a unit's log, to explain why it does not run.
    pub(crate) async fn journal(&self, unit: &str) -> String {
        let read = [
            "journalctl",
            "-u",
            unit,
            "-n",
            "100",
            "-o",
            "cat",
            "--no-pager",
        ];
        let log = self.run(&read).await.unwrap_or_default();
        quote(&format!("the journal of {unit} ends"), &log)
    }

    fn failure(&self, commands: &[&[&str]], output: &Output) -> Error {
        Error::Command {
            machine: self.name.clone(),
            command: command_line(commands, false).unwrap_or_default(),
            status: output.status,
            stderr: excerpt(&String::from_utf8_lossy(&output.stderr)),
        }
    }
}

fn command_line(commands: &[&[&str]], sudo: bool) -> Result<String> {
    let prefix: &[&str] = if sudo { &["sudo", "-n"] } else { &[] };
    let quoted = commands
        .iter()
        .map(|words| shlex::try_join(prefix.iter().chain(*words).copied()));
    let quoted: Result<Vec<String>, _> = quoted.collect();
    quoted
        .map(|commands| commands.join(" && "))
        .map_err(|error| {
            Refusal::Unquotable {
                cause: error.to_string(),
            }
            .into()
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_command_of_a_chain_runs_as_root() {
        let line = command_line(&[&["mkdir", "-p", "/a b"], &["true"]], true).unwrap();
        assert_eq!(line, "sudo -n mkdir -p '/a b' && sudo -n true");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_real_shell_receives_any_text_as_one_word(text in r#"[a-z'"$()`;&|<>*~!#\\,./ \n\t{}=-]{0,24}"#) {
            let line = command_line(&[&["printf", "[%s]", &text]], false).unwrap();
            let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{text}]"));
        }
    }
}

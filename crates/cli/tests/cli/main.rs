//! The program as people and scripts run it.
#![cfg(test)]

mod addons;
mod adopt;
mod commands;
mod environments;
mod full_disk;
mod kept_files;
mod kubeconfig;
mod saved_plans;
mod secrets;
mod stopping;
mod terminal;
mod upkeep;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_keelwright");

/// Makes a test of a function for each cloud, with a distribution each.
macro_rules! on_each_cloud {
    ($scenario:ident) => {
        mod $scenario {
            #[test]
            fn hetzner_k3s() {
                super::$scenario(crate::Folder::small("hetzner", "k3s"));
            }

            #[test]
            fn proxmox_talos() {
                super::$scenario(crate::Folder::small("proxmox", "talos"));
            }

            #[test]
            fn azure_kubeadm() {
                super::$scenario(crate::Folder::small("azure", "kubeadm"));
            }
        }
    };
}
use on_each_cloud;

struct Folder(tempfile::TempDir);

struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Finished {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_below(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

impl Folder {
    fn empty() -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("with space")
                .tempdir()
                .unwrap(),
        )
    }

    fn starter() -> Self {
        let folder = Self::empty();
        folder.ok("init --provider hetzner --distribution k3s");
        folder
    }

    /// One control plane and one worker.
    fn small(provider: &str, distribution: &str) -> Self {
        let folder = Self::empty();
        folder.ok(&format!(
            "init --provider {provider} --distribution {distribution}"
        ));
        folder.edit("count: 2", "count: 1");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn edit(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.path("cluster.yaml")).unwrap();
        assert!(text.contains(from));
        fs::write(self.path("cluster.yaml"), text.replace(from, to)).unwrap();
    }

    /// No credential of whoever runs the tests reaches the program.
    fn isolated(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .stdin(Stdio::null());
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.isolated(PROGRAM);
        command.args(line.split(' '));
        command
    }

    fn run(&self, line: &str) -> Finished {
        Finished::of(&mut self.command(line))
    }

    /// Runs with the limits and the mask that some shell commands set.
    fn run_after(&self, setup: &str, line: &str) -> Finished {
        let script = format!("{setup}; exec \"$0\" {line}");
        Finished::of(self.isolated("/bin/sh").args(["-c", &script, PROGRAM]))
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "{line}: {}", ran.stderr);
        ran.stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -o json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, expected: &str) {
        let ran = self.run(line);
        assert!(
            ran.code == Some(code) && ran.stderr.contains(expected),
            "{line}: {:?} {}",
            ran.code,
            ran.stderr
        );
    }
}

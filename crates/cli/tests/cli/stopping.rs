//! Signals in the middle of an `apply`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStderr, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;

struct Applying {
    child: Child,
    progress: Lines<BufReader<ChildStderr>>,
}

impl Applying {
    fn start(folder: &Folder, options: &str) -> Self {
        let mut command = folder.command(&format!("apply --sandbox --yes {options}"));
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let progress = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, progress }
    }

    #[track_caller]
    fn wait_for(&mut self, words: &[&str]) {
        let has_all = |line: String| words.iter().all(|word| line.contains(word));
        assert!(
            self.progress.by_ref().map(Result::unwrap).any(has_all),
            "it never said {words:?}"
        );
    }

    fn send(&self, signal: &str) {
        send(self.child.id(), signal);
    }

    fn end(mut self) -> ExitStatus {
        self.progress.for_each(drop);
        self.child.wait().unwrap()
    }
}

fn send(process: u32, signal: &str) {
    let script = format!("kill -{signal} {process}");
    assert!(
        Command::new("/bin/sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn ctrl_c_stops_and_the_same_command_resumes() {
    let folder = Folder::small("hetzner", "k3s");
    let mut run = Applying::start(&folder, "--sandbox-delay 300ms");
    run.wait_for(&["started"]);
    run.send("INT");
    run.wait_for(&["same command again"]);
    assert_eq!(run.end().code(), Some(1));
    folder.ok("apply --sandbox --yes");
    folder.ok("plan --sandbox --check");
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_what_is_under_way() {
    let folder = Folder::small("azure", "kubeadm");
    let mut run = Applying::start(&folder, "--sandbox-delay 1h -v");
    run.wait_for(&["PUT", "Microsoft.Network"]);
    run.send("INT");
    run.wait_for(&["Ctrl-C again"]);
    run.send("INT");
    let (process, (ended, ending)) = (run.child.id(), mpsc::channel());
    thread::spawn(move || ended.send(run.end()));
    let status = ending.recv_timeout(Duration::from_secs(120));
    assert_eq!(
        status
            .inspect_err(|_| send(process, "KILL"))
            .unwrap()
            .code(),
        Some(1)
    );
}

on_each_cloud!(a_killed_run_is_finished_by_the_same_command);

fn a_killed_run_is_finished_by_the_same_command(folder: Folder) {
    for moment in [["started", "machine"], ["done", "machine"]] {
        let mut run = Applying::start(&folder, "--sandbox-delay 200ms");
        run.wait_for(&moment);
        run.send("KILL");
        assert_eq!(run.end().signal(), Some(9));
    }
    folder.ok("apply --sandbox --yes");
    folder.ok("plan --sandbox --check");

    let listed = folder.json("sandbox list");
    let resources = listed["resources"].as_array().unwrap();
    let distinct: BTreeSet<String> = resources.iter().map(Value::to_string).collect();
    assert_eq!(distinct.len(), resources.len(), "{listed}");
    let machines = resources
        .iter()
        .filter(|resource| resource["kind"] == "machine");
    assert_eq!(machines.count(), 2, "{listed}");
    assert_eq!(
        folder.json("status --sandbox")["etcdMembers"],
        json!(["demo-control-01"])
    );
}

//! A Linux machine with cloud-init, systemd and an SSH server.

mod cloud_init;
mod disks;
mod files;
mod process;
mod programs;
mod shell;
mod ssh;
mod sshd;
mod systemd;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::disks::follow_disks;
pub(super) use self::files::Files;
pub(super) use self::process::{Arguments, Exit, Failure, Process};
pub(super) use self::programs::links;
pub(super) use self::ssh::serve as serve_ssh;
use self::sshd::Sshd;
use self::systemd::Unit;
pub(super) use self::systemd::{advance, exit};
use super::cluster::Membership;
use super::state::State;
use super::{k3s, kubeadm};

pub(super) const ROOT: &str = "root";

/// All that a boot leaves in `/run`.
const RESOLVER_DIRECTORY: &str = "/run/systemd/resolve";
const STOCK_DIRECTORIES: &[&str] = &[
    "/etc/apt/keyrings",
    "/etc/apt/sources.list.d",
    "/etc/modules-load.d",
    "/etc/ssh/sshd_config.d",
    "/etc/sysctl.d",
    "/etc/systemd/system",
    "/home",
    "/mnt",
    "/opt",
    "/root",
    RESOLVER_DIRECTORY,
    "/tmp",
    "/usr/bin",
    "/usr/lib/systemd/system",
    "/usr/local/bin",
    "/var/lib",
    "/var/log",
    "/var/tmp",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Linux {
    pub(super) hostname: String,
    pub(super) files: Files,
    pub(super) sshd: Sshd,
    pub(super) kernel: Kernel,
    /// The account that the image makes for itself.
    default_user: String,
    /// Accounts, and whether each may use sudo without a password.
    users: BTreeMap<String, bool>,
    /// What went wrong when cloud-init set the machine up; `None` until it has.
    provisioning_errors: Option<Vec<String>>,
    /// Names that the network configuration gave to links, by MAC address.
    link_names: BTreeMap<String, String>,
    units: BTreeMap<String, Unit>,
    /// The versions of Kubernetes that apt has seen an index for, such as `v1.34`.
    apt_indexes: Option<BTreeSet<String>>,
    is_rescue: bool,
}

/// What a reboot forgets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Kernel {
    pub(super) sysctls: BTreeMap<String, String>,

    default_route: bool,
    link_resolver: bool,
    packet_rules: BTreeSet<String>,
    /// Disk ids by mount point.
    mounts: BTreeMap<String, String>,
}

/// What a command line left behind.
pub(super) struct Outcome {
    pub(super) status: u8,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
    /// How long after its effects it returns.
    pub(super) lasts: Duration,
}

impl Linux {
    pub(super) fn stock(image: &str) -> Self {
        let default_user = if image.contains("debian") {
            "debian"
        } else {
            "ubuntu"
        };
        let mut linux = Self {
            default_user: default_user.to_owned(),
            ..Self::default()
        };
        linux.users.insert(ROOT.to_owned(), true);
        for directory in STOCK_DIRECTORIES {
            linux.files.make_directories(directory);
        }
        linux.files.put("/etc/fstab", b"", 0o644);
        linux
            .files
            .put("/etc/hosts", b"127.0.0.1 localhost\n", 0o644);
        linux
    }

    pub(super) fn rescue(keys: &[String]) -> Self {
        let mut linux = Self {
            is_rescue: true,
            hostname: "rescue".to_owned(),
            ..Self::stock("debian")
        };
        linux.provisioning_errors = Some(Vec::new());
        sshd::authorize(&mut linux, ROOT, keys);
        linux
    }

    pub(super) fn etcd_data(&self) -> Option<Membership> {
        serde_json::from_str(
            self.files
                .text(k3s::DATABASE)
                .or(self.files.text(kubeadm::DATABASE))?,
        )
        .ok()
    }

    pub(super) fn forwards(&self) -> bool {
        self.kernel
            .sysctls
            .get("net.ipv4.ip_forward")
            .is_some_and(|value| value == "1")
    }

    pub(super) fn masquerades(&self) -> bool {
        self.forwards()
            && self
                .kernel
                .packet_rules
                .iter()
                .any(|rule| rule.contains("MASQUERADE"))
    }

    pub(super) fn has_route_and_resolver(&self) -> bool {
        let mut resolved = self.files.texts_in("/etc/systemd/resolved.conf.d");
        let has_resolver = self.kernel.link_resolver
            || resolved.any(|(_, text)| text.lines().any(|line| line.starts_with("DNS=")))
            || self
                .files
                .text("/etc/resolv.conf")
                .is_some_and(|text| text.contains("nameserver"));
        self.kernel.default_route && has_resolver
    }

    fn holds_kubelet_credentials(&self) -> bool {
        [k3s::KUBELET_CERTIFICATE, kubeadm::KUBELET_CREDENTIALS]
            .iter()
            .any(|path| self.files.get(path).is_some())
    }
}

fn home_of(user: &str) -> String {
    if user == ROOT {
        "/root".to_owned()
    } else {
        format!("/home/{user}")
    }
}

pub(super) fn boot(state: &mut State, id: &str) {
    let Some(linux) = state.linux_mut(id) else {
        return;
    };
    linux.kernel = Kernel::default();
    linux.files.remove("/run");
    linux.files.make_directories(RESOLVER_DIRECTORY);
    systemd::forget_runs(linux);
    let mut process = Process::new(state, id, ROOT);
    process.run_quietly(&["sysctl", "--system"]);
    process.run_quietly(&["mount", "-a"]);
    cloud_init::run(&mut process);
    if let Some(linux) = state.linux_mut(id) {
        sshd::reload(linux);
        systemd::start_enabled(linux);
    }
}

/// Runs a command line as `sh -c` would.
pub(super) fn execute(
    state: &mut State,
    id: &str,
    user: &str,
    line: &str,
    stdin: Vec<u8>,
) -> Outcome {
    let before = state.revision();
    state.lasts = 0;
    let mut process = Process::new(state, id, user);
    process.stdin = stdin;
    let status = shell::run(&mut process, line);
    let outcome = Outcome {
        status,
        stdout: process.stdout,
        stderr: process.stderr,
        lasts: Duration::from_millis(state.lasts),
    };
    if state.revision() != before {
        follow_files(state, id);
    }
    outcome
}

/// Lets the running programs notice what a command did to their files.
fn follow_files(state: &mut State, id: &str) {
    let Some(guest) = state.guests.get(id) else {
        return;
    };
    let wiped = guest
        .linux()
        .is_some_and(|linux| !linux.is_rescue && !linux.holds_kubelet_credentials());
    let lost_data = guest.running.etcd.is_some() && guest.etcd_data().is_none();
    if wiped && guest.enrolment.is_some() {
        state.leave_kubernetes(id);
    }
    if lost_data {
        state.edit_running(id, |running| (running.etcd, running.api) = (None, None));
    }
    kubeadm::run_static_pods(state, id);
    k3s::follow_manifests(state, id);
    state.watch(id);
}

//! The programs that a machine has. Any other is refused.

mod apt;
mod curl;
mod files;
mod get_k3s;
mod network;
mod system;
mod text;

use super::files::name_of;
use super::{Exit, Failure, Process, disks, shell, systemd};
use crate::machines::{k3s, kubeadm};

pub(super) use self::apt::install_packages;
pub(in crate::machines) use self::network::links;

const PATH: &[&str] = &[
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];
/// Starts the file of a simulated program, followed by its name, version and architecture.
const BINARY: &str = "simulated-binary";
const DEEPEST_NESTING: u32 = 12;
const NOT_EXECUTABLE: u8 = 126;

type Program = fn(&mut Process<'_>, &[String]) -> Exit;

fn stock(name: &str) -> Option<Program> {
    Some(match name {
        "apt-get" => apt::apt_get,
        "apt-mark" => apt::apt_mark,
        "awk" => text::awk,
        "bash" | "sh" => system::sh,
        "blkdiscard" | "wipefs" => disks::discard,
        "blkid" => disks::blkid,
        "blockdev" => disks::blockdev,
        "cat" => text::cat,
        "cd" => files::cd,
        "chmod" => files::chmod,
        "chown" => files::chown,
        "cloud-init" => system::cloud_init,
        "command" => system::command,
        "cp" => files::cp,
        "curl" => curl::curl,
        "cut" => text::cut,
        "dd" => files::dd,
        "df" => disks::df,
        "echo" => text::echo,
        "env" | "nohup" => system::env,
        "false" => |_, _| Err(Failure::silent(1)),
        "findmnt" | "mountpoint" => disks::findmnt,
        "gpg" => curl::gpg,
        "grep" => text::grep,
        "head" => text::head,
        "hostname" => system::hostname,
        "id" | "whoami" => system::id,
        "install" => files::install,
        "ip" => network::ip,
        "iptables" => network::iptables,
        "journalctl" => systemd::journalctl,
        "ln" => files::ln,
        "ls" => files::ls,
        "mkdir" => files::mkdir,
        "mkfs.ext4" => |process, words| disks::mkfs(process, "ext4", words),
        "mkfs.xfs" => |process, words| disks::mkfs(process, "xfs", words),
        "mount" => disks::mount,
        "mv" => files::mv,
        "pgrep" => system::pgrep,
        "pkill" => system::pkill,
        "poweroff" => |process, _| system::poweroff(process),
        "printf" => text::printf,
        "readlink" => files::readlink,
        "reboot" => |process, _| system::reboot(process),
        "resize2fs" => |process, words| disks::grow(process, "ext4", words),
        "resolvectl" => network::resolvectl,
        "rm" => files::rm,
        "sed" => text::sed,
        "sha256sum" => text::sha256sum,
        "stat" => files::stat,
        "sudo" => system::sudo,
        "sysctl" => system::sysctl,
        "systemctl" => systemd::systemctl,
        "systemd-run" => system::systemd_run,
        "tee" => text::tee,
        "test" | "[" => files::test,
        "timeout" => system::timeout,
        "touch" => files::touch,
        "umount" => disks::umount,
        "uname" => system::uname,
        "update-ca-certificates" => system::update_ca_certificates,
        "useradd" => system::useradd,
        "wget" => curl::wget,
        "xfs_growfs" => |process, words| disks::grow(process, "xfs", words),
        "xz" | "unxz" | "xzcat" => curl::xz,
        // Nothing that these change or wait for is simulated.
        ":" | "true" | "sleep" | "sync" | "modprobe" | "swapoff" | "udevadm" | "umask"
        | "locale-gen" | "dpkg" => |_, _| Ok(()),
        _ => return None,
    })
}

/// Runs a program with its arguments and returns its exit status.
pub(super) fn run(process: &mut Process<'_>, words: &[String]) -> u8 {
    let Some((name, arguments)) = words.split_first() else {
        return 0;
    };
    process.fuel = process.fuel.saturating_sub(1);
    process.depth += 1;
    let exit = if process.fuel == 0 || process.depth > DEEPEST_NESTING {
        Err(Failure::with_status(
            NOT_EXECUTABLE,
            "Resource temporarily unavailable",
        ))
    } else {
        start(process, name, arguments)
    };
    process.depth -= 1;
    report(process, name_of(name), exit)
}

pub(super) fn report(process: &mut Process<'_>, program: &str, exit: Exit) -> u8 {
    let Err(Failure { status, message }) = exit else {
        return 0;
    };
    if !message.is_empty() {
        process.stderr.push_str(&format!("{program}: {message}\n"));
    }
    status
}

/// Passes on the status of a program that has already said what went wrong.
fn pass_on(status: u8) -> Exit {
    if status == 0 {
        Ok(())
    } else {
        Err(Failure::silent(status))
    }
}

fn locate(process: &Process<'_>, name: &str) -> Option<String> {
    if name.contains('/') {
        return process.entry(name).map(|_| name.to_owned());
    }
    PATH.iter()
        .map(|directory| format!("{directory}/{name}"))
        .find(|path| process.entry(path).is_some())
}

fn start(process: &mut Process<'_>, name: &str, arguments: &[String]) -> Exit {
    let Some(path) = locate(process, name) else {
        let program =
            stock(name_of(name)).ok_or_else(|| Failure::with_status(127, "command not found"))?;
        return program(process, arguments);
    };
    if process
        .entry(&path)
        .is_none_or(|entry| entry.mode & 0o111 == 0)
    {
        return Err(Failure::with_status(NOT_EXECUTABLE, "Permission denied"));
    }
    let content = process.read_text(&path)?;
    let architecture = process.guest()?.architecture();
    match content.split_whitespace().collect::<Vec<_>>()[..] {
        [BINARY, _, _, built_for] if built_for != architecture => {
            Err(Failure::with_status(NOT_EXECUTABLE, "Exec format error"))
        }
        [BINARY, "k3s", version, _] => k3s::command(process, version, arguments),
        [BINARY, "kubeadm", version, _] => kubeadm::command(process, version, arguments),
        [BINARY, "kubelet", version, _] => kubeadm::kubelet(process, version, arguments),
        [BINARY, "containerd", version, _] => kubeadm::containerd(process, version, arguments),
        [BINARY, "ctr", _, _] => kubeadm::ctr(process, arguments),
        [BINARY, ..] => Err(Failure::unsupported(arguments)),
        _ => system::script(process, &path, &content, arguments),
    }
}

fn binary(name: &str, version: &str, architecture: &str) -> String {
    format!("{BINARY} {name} {version} {architecture}\n")
}

/// Whether a command takes its data from standard input.
pub(super) fn reads_input(words: &[String]) -> bool {
    let words: Vec<&str> = words
        .iter()
        .map(String::as_str)
        .skip_while(|word| ["sudo", "-n"].contains(word))
        .collect();
    match words[..] {
        ["sh" | "bash", "-c", script, ..] => shell::reads_input(script),
        ["curl", ..] => words.windows(2).any(|it| it == ["--config", "-"]),
        ["cat" | "sh" | "bash"] | ["sh" | "bash", "-s", ..] | ["tee", ..] => true,
        ["dd", ..] => !words.iter().any(|word| word.starts_with("if=")),
        ["sha256sum", ..] => words.iter().skip(1).all(|word| word.starts_with('-')),
        _ => words.contains(&"/dev/stdin"),
    }
}

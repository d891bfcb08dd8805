//! Debian's package manager. Only containerd and Kubernetes' packages bring programs.

use std::collections::BTreeSet;

use super::binary;
use crate::machines::linux::{Arguments, Exit, Failure, Process};
use crate::machines::text::minor;

const APT_ERROR: u8 = 100;
/// While it has content, another apt holds it. That one has ended by the next try.
const LISTS_LOCK: &str = "/var/lib/apt/lists/lock";
/// At pkgs.k8s.io, the copies of the key beside the minor releases before this one have expired.
const OLDEST_SIGNED: u32 = 35;
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
/// Stands for the mirror: each file in it is named after a package that has an update.
const OFFERED: &str = "/var/lib/apt/offered";
/// Those that the last `update` has seen.
const KNOWN: &str = "/var/lib/apt/lists/upgradable";
const HOLDS: &str = "/var/lib/dpkg/holds";

fn failure(message: String) -> Failure {
    Failure::with_status(APT_ERROR, format!("E: {message}"))
}

pub(super) fn apt_get(process: &mut Process<'_>, words: &[String]) -> Exit {
    process.require_root()?;
    let arguments = Arguments::parse(words, &["o"]);
    match arguments.operands[..] {
        ["update"] => update(process),
        ["upgrade"] => upgrade(process, arguments.has(&["simulate"])),
        ["install", ref packages @ ..] => packages
            .iter()
            .try_for_each(|package| install(process, package)),
        _ => Err(Failure::unsupported(words)),
    }
}

pub(super) fn apt_mark(process: &mut Process<'_>, words: &[String]) -> Exit {
    process.require_root()?;
    match words.first().map(String::as_str) {
        Some("hold") => {
            for package in words.iter().skip(1) {
                process
                    .linux_mut()?
                    .files
                    .put(&format!("{HOLDS}/{package}"), b"", 0o644);
            }
            Ok(())
        }
        Some("unhold" | "auto") => Ok(()),
        _ => Err(Failure::unsupported(words)),
    }
}

/// What cloud-init does for its `packages`.
pub(in crate::machines) fn install_packages(
    process: &mut Process<'_>,
    packages: &[String],
) -> Exit {
    update(process)?;
    packages
        .iter()
        .try_for_each(|package| install(process, package))
}

fn require_egress(process: &Process<'_>) -> Exit {
    let reachable = process.state.has_egress(process.id);
    if reachable {
        Ok(())
    } else {
        Err(failure(
            "Temporary failure resolving the package mirror".into(),
        ))
    }
}

fn update(process: &mut Process<'_>) -> Exit {
    require_egress(process)?;
    if process
        .linux()?
        .files
        .text(LISTS_LOCK)
        .is_some_and(|it| !it.is_empty())
    {
        process.write(LISTS_LOCK, b"")?;
        return Err(failure(format!(
            "Could not get lock {LISTS_LOCK}. It is held by process 812 (apt-get)"
        )));
    }
    let files = &process.linux()?.files;
    let mut indexes = BTreeSet::new();
    for (_, source) in files.texts_in("/etc/apt/sources.list.d") {
        // Any host serves them, since a mirror may stand in for pkgs.k8s.io.
        let Some((_, release)) = source
            .split_once("/deb/")
            .and_then(|it| it.0.rsplit_once('/'))
        else {
            continue;
        };
        let key = source
            .split_once("signed-by=")
            .and_then(|(_, rest)| rest.split([']', ' ']).next());
        let Some((host, beside)) = key.and_then(|key| files.text(key)?.split_once(' ')) else {
            return Err(failure(
                "The repository 'https://pkgs.k8s.io' is not signed.".into(),
            ));
        };
        if host.ends_with("pkgs.k8s.io") && minor(beside) < Some(OLDEST_SIGNED) {
            return Err(failure(
                "The following signatures were invalid: EXPKEYSIG 234654DA9A296436".into(),
            ));
        }
        indexes.insert(release.to_owned());
    }
    let linux = process.linux_mut()?;
    linux.apt_indexes = Some(indexes);
    for package in linux.files.names_in(OFFERED) {
        linux.files.put(&format!("{KNOWN}/{package}"), b"", 0o644);
    }
    Ok(())
}

fn upgrade(process: &mut Process<'_>, is_simulated: bool) -> Exit {
    let files = &process.linux()?.files;
    let (mut packages, held) = (files.names_in(KNOWN), files.names_in(HOLDS));
    packages.retain(|it| !held.contains(it));
    for package in packages {
        process.print_line(format!("Inst {package} [1] (2 simulated)"));
        if !is_simulated {
            require_egress(process)?;
            let files = &mut process.linux_mut()?.files;
            files.remove(&format!("{KNOWN}/{package}"));
            files.remove(&format!("{OFFERED}/{package}"));
            if package.starts_with("linux-image") {
                files.put("/run/reboot-required", b"", 0o644);
            }
        }
    }
    Ok(())
}

fn install(process: &mut Process<'_>, package: &str) -> Exit {
    require_egress(process)?;
    let (name, wanted) = package.split_once('=').unwrap_or((package, ""));
    let indexes = process.linux()?.apt_indexes.as_ref();
    let indexes = indexes.ok_or_else(|| failure(format!("Unable to locate package {name}")))?;
    let version = match name {
        "containerd" if process.linux()?.default_user == "debian" => "1.7.24".to_owned(),
        "containerd" => "2.1.5".to_owned(),
        "kubeadm" | "kubelet" | "kubectl" => {
            let version = format!("v{}", wanted.split('-').next().unwrap_or(wanted));
            if !version
                .rsplit_once('.')
                .is_some_and(|(minor, _)| indexes.contains(minor))
            {
                return Err(failure(format!(
                    "Version '{wanted}' for '{name}' was not found"
                )));
            }
            version
        }
        other => {
            let files = &mut process.linux_mut()?.files;
            files.put(&format!("/var/lib/dpkg/info/{other}.list"), b"", 0o644);
            if other == "locales" {
                files.put("/etc/locale.gen", b"", 0o644);
            }
            return Ok(());
        }
    };
    let architecture = process.guest()?.architecture();
    let files = &mut process.linux_mut()?.files;
    files.put(&format!("/var/lib/dpkg/info/{name}.list"), b"", 0o644);
    let tools = if name == "containerd" {
        &["ctr"][..]
    } else {
        &[]
    };
    for program in tools.iter().chain([&name]) {
        files.put(
            &format!("/usr/bin/{program}"),
            binary(program, &version, architecture).as_bytes(),
            0o755,
        );
    }
    if matches!(name, "containerd" | "kubelet") {
        let unit = format!("[Service]\nExecStart=/usr/bin/{name}\nRestart=always\n");
        files.put(
            &format!("/usr/lib/systemd/system/{name}.service"),
            unit.as_bytes(),
            0o644,
        );
    }
    if name == "containerd" {
        if files.get(CONTAINERD_CONFIG).is_none() {
            files.put(CONTAINERD_CONFIG, b"version = 2\n", 0o644);
        }
        process.run_quietly(&["systemctl", "enable", "--now", name]);
    }
    // Ubuntu's needrestart.
    if process.linux()?.default_user == "ubuntu"
        && !process.variables.contains_key("NEEDRESTART_SUSPEND")
    {
        process.run_quietly(&["systemctl", "try-restart", name]);
    }
    Ok(())
}

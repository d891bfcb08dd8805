//! The files by which `os` reaches a running machine.

use std::net::IpAddr;

use keelwright_model::{Links, PoolOs};
use keelwright_netplan::Lock;

use super::nat::use_resolvers;
use crate::NodeFile;

/// The kernel parameters. They are read after those that Kubernetes needs.
pub const SYSCTLS: &str = "/etc/sysctl.d/95-keelwright.conf";
/// The time servers, for an image that has systemd-timesyncd.
pub const TIMESYNCD: &str = "/etc/systemd/timesyncd.conf.d/keelwright.conf";
/// The same for one that has chrony.
pub const CHRONY: &str = "/etc/chrony/sources.d/keelwright.sources";

/// `files`, and the files that hold `sysctls` and `timeServers`.
pub fn files(os: &PoolOs) -> Vec<NodeFile> {
    let mut files = Vec::from_iter(os.files.iter().map(NodeFile::from));
    if !os.sysctls.is_empty() {
        let lines = (os.sysctls.iter()).map(|(name, value)| format!("{name} = {value}\n"));
        files.push(NodeFile::public(SYSCTLS, String::from_iter(lines)));
    }
    if !os.time_servers.is_empty() {
        // The empty line clears what the image has set.
        let settings = format!("[Time]\nNTP=\nNTP={}\n", os.time_servers.join(" "));
        let sources = (os.time_servers.iter()).map(|host| format!("server {host} iburst prefer\n"));
        files.push(NodeFile::public(TIMESYNCD, settings));
        files.push(NodeFile::public(CHRONY, String::from_iter(sources)));
    }
    files
}

/// A script that sets the name servers, or with none, those that the provider would give.
///
/// cloud-init runs it at every boot, after the user data has set those of the first.
pub fn resolvers(
    platform: &keelwright_model::Platform,
    lock: &Lock,
    nameservers: &[IpAddr],
) -> NodeFile {
    let resolvers = match nameservers {
        [] if platform.links == Links::Static => lock.addresses.gateways(),
        [] => platform.nat_resolvers,
        stated => stated,
    };
    let script = match resolvers {
        [] => "rm -f /etc/systemd/resolved.conf.d/keelwright.conf\nsystemctl try-restart --no-block systemd-resolved || true\n".to_owned(),
        // The public link's own would still reach the kubelet, which takes the first three of all.
        _ if platform.links == Links::PublicAndPrivate => {
            let list = Vec::from_iter(resolvers.iter().map(IpAddr::to_string)).join(" ");
            format!("resolvectl dns eth0 {list} || true\n{}", use_resolvers(resolvers))
        }
        _ => use_resolvers(resolvers),
    };
    let path = "/var/lib/cloud/scripts/per-boot/keelwright-resolvers";
    NodeFile {
        mode: 0o755,
        ..NodeFile::public(path, format!("#!/bin/sh\n{script}"))
    }
}

/// The SSH server's settings.
pub fn sshd_settings(ports: &[u16]) -> NodeFile {
    let ports = String::from_iter(ports.iter().map(|port| format!("Port {port}\n")));
    let settings =
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitRootLogin no\n";
    NodeFile::public(
        "/etc/ssh/sshd_config.d/10-keelwright.conf",
        ports + settings,
    )
}

/// Who may `sudo`, once the user is no longer the one that cloud-init made.
pub fn sudoers(users: &[&str]) -> NodeFile {
    let rules = users
        .iter()
        .map(|user| format!("{user} ALL=(ALL) NOPASSWD:ALL\n"));
    NodeFile {
        mode: 0o440,
        ..NodeFile::public("/etc/sudoers.d/91-keelwright", String::from_iter(rules))
    }
}

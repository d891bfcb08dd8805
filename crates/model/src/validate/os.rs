//! The `os` blocks of the cluster and its pools.

use std::collections::BTreeSet;

use super::findings::Findings;
use super::text;
use crate::spec::is_unset;
use crate::{Bastion, Cluster, ClusterSpec, KeyPath, PlatformKey, PoolOs, WarningCode};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let (path, os) = (KeyPath::from("os"), &spec.os);
    found.optional_text(path.key("image"), &os.image, &text::IMAGE);
    found.optional_text(path.key("user"), &os.user, &text::USER);
    found.port(path.key("sshPort"), os.ssh_port);
    settings(&os.for_pools(), &path, found);
    found.platform_keys(&path, &[(PlatformKey::Image, os.image.is_some())]);
    let at_first_boot = [("commands", !os.commands.is_empty())];
    found.only_on(|it| it.owns_machines, &path, &at_first_boot);
    if os.user() == "root" && !found.is_on(|it| !it.owns_machines) {
        found.error(
            path.key("user"),
            "root may not log in to nodes",
            "name another user, who can `sudo`",
        );
    }
    let without_a_shell = found.distribution.filter(|kind| !kind.uses_ssh());
    let has_bastion = matches!(spec.access.bastion, Some(Bastion::Dedicated(_)));
    if let Some(distribution) = without_a_shell.filter(|_| !has_bastion && !is_unset(os)) {
        let cause = format!("`os` has no effect: {distribution} nodes do not run cloud-init");
        found.warning(WarningCode::NoEffect, path, cause, "remove it");
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let path = KeyPath::from("pools").index(index).key("os");
        settings(&pool.os, &path, found);
        if let Some(distribution) = without_a_shell.filter(|_| !is_unset(&pool.os)) {
            let cause =
                format!("{distribution} nodes have no shell through which `os` could reach them");
            found.error(path, cause, "use the distribution's own settings");
        }
    }
}

pub(super) fn check_kubelets(cluster: &Cluster, found: &mut Findings) {
    for (pool, spec) in cluster.pools().iter().zip(&cluster.spec().pools) {
        let nodes = cluster.nodes_of(pool).iter();
        let expected = nodes
            .map(|node| node.expected_sysctls())
            .find(|it| !it.is_empty());
        for (name, value) in expected.unwrap_or_default() {
            let (block, stated) = match spec.os.sysctls.get(*name) {
                None => (KeyPath::from("os"), cluster.os().sysctls.get(*name)),
                own => (pool.path.key("os"), own),
            };
            if stated.is_some_and(|it| it != value) {
                let cause = format!(
                    "with `protect-kernel-defaults`, the kubelet exits unless this is {value}"
                );
                found.error(block.key("sysctls").key(name), cause, "remove it");
            }
        }
    }
}

fn settings(os: &PoolOs, path: &KeyPath, found: &mut Findings) {
    found.optional_text(path.key("timezone"), &os.timezone, &text::TIME_ZONE);
    found.optional_text(path.key("locale"), &os.locale, &text::LOCALE);
    found.texts(path.key("timeServers"), &os.time_servers, &text::HOST);
    found.texts(path.key("packages"), &os.packages, &text::PACKAGE);
    for (name, value) in &os.sysctls {
        let path = path.key("sysctls").key(name);
        found.text(&path, name, &text::WORD);
        found.text(&path, value, &text::LINE);
    }
    files(&os.files, path, found);
}

pub(super) fn files(files: &[crate::OsFile], path: &KeyPath, found: &mut Findings) {
    let mut paths = BTreeSet::new();
    for (index, file) in files.iter().enumerate() {
        let path = path.key("files").index(index);
        found.required_text(path.key("path"), &file.path, &text::NODE_PATH, "/etc/motd");
        if file.path.ends_with('/') || file.path.starts_with("/etc/keelwright") {
            let cause = "this is a folder, or in the one that Keelwright keeps its notes in";
            found.error(path.key("path"), cause, "name another file");
        } else if !paths.insert(&file.path) {
            found.error(path.key("path"), "this file is listed twice", "remove one");
        }
        if file.mode().is_none() {
            let fix = "write three or four octal digits, like `\"0644\"`";
            found.error(path.key("mode"), "this is not a file's mode", fix);
        }
    }
}

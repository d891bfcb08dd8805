//! The settings of `os` on a running machine.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_model::PoolOs;
use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::NodeFile;
use keelwright_render::os::{self as render, CHRONY, SYSCTLS, TIMESYNCD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::live;
use crate::nodes::apt;
use crate::nodes::values::{Takes, explained};
use crate::reach::{Context, Host, Machine};
use crate::{Error, Result};

const NOTE: &str = "/etc/keelwright/os.json";
const ORIGINALS: &str = "/etc/keelwright/originals";
const LOCALES: &str = "/etc/locale.gen";

/// What we have set on a machine, so that what leaves the cluster file can be undone.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    timezone: Option<String>,
    locale: Option<String>,
    nameservers: Vec<IpAddr>,
    packages: Vec<String>,
    /// By path, the mode of each.
    files: BTreeMap<String, u32>,
    /// By name, the value that each had before.
    sysctls: BTreeMap<String, String>,
    /// The files have changed, and the services that read them may not know yet.
    unfinished: bool,
}

impl Note {
    async fn read(host: &Host) -> Result<Option<Self>> {
        let text = host.answer(&["cat", NOTE]).await?;
        let note = text.map(|text| serde_json::from_str(&text)).transpose();
        note.map_err(|error| Error::unexpected(format!("{NOTE} on {}", host.name()), error))
    }

    async fn write(&self, host: &Host) -> Result<()> {
        let bytes = serde_json::to_vec(self).map_err(|error| Error::unexpected(NOTE, error))?;
        host.write(NOTE, 0o644, &bytes).await
    }

    /// The files to write, and the paths to give back.
    async fn files_for(&self, os: &PoolOs, host: &Host) -> Result<(Vec<NodeFile>, Vec<String>)> {
        let mut wanted = render::files(os);
        let gone = self
            .files
            .keys()
            .filter(|path| wanted.iter().all(|it| it.path != **path));
        let gone = gone.cloned().collect();
        let outdated = host.outdated(wanted.clone()).await?;
        wanted.retain(|it| outdated.contains(it) || self.files.get(&it.path) != Some(&it.mode));
        Ok((wanted, gone))
    }
}

/// Hetzner's images also name IPv6 resolvers, which pods there have no route to.
fn wanted(cx: &Context, machine: &Machine) -> PoolOs {
    let mut os = cx.cluster().os_of(&machine.name);
    if os.nameservers.is_empty() && !cx.is_retired(machine) && !cx.lock().is_adopted(&machine.name)
    {
        os.nameservers
            .0
            .extend(cx.platform_of(&machine.name).nat_resolvers);
    }
    os
}

pub(super) async fn drift(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<Drift>> {
    let (os, noted) = (wanted(cx, machine), Note::read(host).await?);
    let note = noted.clone().unwrap_or_default();
    let mut drift = Vec::new();
    let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "unset".to_owned());
    for (field, from, to) in [
        ("os.timezone", &note.timezone, &os.timezone),
        ("os.locale", &note.locale, &os.locale),
    ] {
        drift.extend((from != to).then(|| live(field).with_values(shown(from), shown(to))));
    }
    if sorted(&note.packages) != sorted(&os.packages) {
        let listed = |packages: &[String]| format!("[{}]", packages.join(", "));
        drift.push(live("os.packages").with_values(listed(&note.packages), listed(&os.packages)));
    }
    if note.nameservers != *os.nameservers {
        // A machine of ours with no note yet has them from its first boot.
        drift.push(match noted.is_none() && cx.owns(&machine.name) {
            true => live("nameservers"),
            false => {
                let found = Drift::new("nameservers", Effect::Restart).caused_by(Cause::Resolvers);
                explained(
                    &cx.project,
                    found,
                    [&json!(note.nameservers), &json!(os.nameservers)],
                    Takes::Literals,
                )
            }
        });
    }
    let (outdated, gone) = note.files_for(&os, host).await?;
    drift.extend(
        outdated
            .iter()
            .map(|it| &it.path)
            .chain(&gone)
            .map(|path| match path.as_str() {
                SYSCTLS => live("os.sysctls"),
                TIMESYNCD | CHRONY => live("os.timeServers"),
                path => live(format!("os.files {path}")),
            }),
    );
    drift.extend(note.unfinished.then(|| live("an unfinished change of os")));
    drift.dedup();
    for (field, path) in [("os.sysctls", SYSCTLS), ("os.timeServers", TIMESYNCD)] {
        if let Some(found) = drift.iter_mut().find(|it| it.field == field) {
            let from = host.read(path).await?.unwrap_or_default();
            let to = render::files(&os).into_iter().find(|it| it.path == path);
            let to = to.map(|it| it.content).unwrap_or_default();
            let values = [
                &assignments(&String::from_utf8_lossy(&from)),
                &assignments(&to),
            ];
            *found = explained(&cx.project, found.clone(), values, Takes::Literals);
        }
    }
    Ok(drift)
}

/// The `NAME = VALUE` lines of a file.
fn assignments(text: &str) -> Value {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(name, value)| (name.trim(), value.trim()))
        .collect()
}

fn sorted(packages: &[String]) -> std::collections::BTreeSet<&str> {
    packages.iter().map(String::as_str).collect()
}

pub(super) async fn converge(cx: &Context, machine: &Machine, host: &Host) -> Result<()> {
    let (os, noted) = (wanted(cx, machine), Note::read(host).await?);
    let mut note = noted.clone().unwrap_or_default();
    // First, since a package may not be had without them.
    if note.nameservers != *os.nameservers {
        let script = render::resolvers(cx.platform_of(&machine.name), &cx.lock(), &os.nameservers);
        host.write_all(std::slice::from_ref(&script)).await?;
        host.run(&["sh", "-e", &script.path]).await?;
        note.nameservers = os.nameservers.to_vec();
    }
    set_packages(host, &mut note, &os).await?;
    if note.timezone != os.timezone {
        set_timezone(host, os.timezone.as_deref().unwrap_or("Etc/UTC")).await?;
        note.timezone.clone_from(&os.timezone);
    }
    if note.locale != os.locale {
        set_locale(host, os.locale.as_deref().unwrap_or("C.UTF-8")).await?;
        note.locale.clone_from(&os.locale);
    }
    set_files(host, &mut note, &os).await?;
    if noted.as_ref() != Some(&note) {
        note.write(host).await?;
    }
    Ok(())
}

/// Nothing is uninstalled: the image, or Kubernetes, may need a package too.
async fn set_packages(host: &Host, note: &mut Note, os: &PoolOs) -> Result<()> {
    let (had, wanted) = (sorted(&note.packages), sorted(&os.packages));
    if !wanted.is_subset(&had) {
        apt::install(
            host,
            &["--no-upgrade"],
            &Vec::from_iter(wanted.difference(&had).copied()),
        )
        .await?;
    }
    for package in had.difference(&wanted) {
        // It may have been removed by hand.
        host.attempt(&["apt-mark", "auto", package]).await?;
    }
    note.packages.clone_from(&os.packages);
    Ok(())
}

async fn set_timezone(host: &Host, zone: &str) -> Result<()> {
    let path = format!("/usr/share/zoneinfo/{zone}");
    if !host.holds(&["test", "-f", &path]).await? {
        return Err(Error::unexpected(
            host.name(),
            format!("it knows no time zone {zone}"),
        ));
    }
    host.run(&["ln", "-sf", &path, "/etc/localtime"]).await?;
    host.write("/etc/timezone", 0o644, format!("{zone}\n").as_bytes())
        .await
}

async fn set_locale(host: &Host, locale: &str) -> Result<()> {
    // These two are built in.
    if !matches!(locale.split('.').next(), Some("C" | "POSIX")) {
        if !host.holds(&["test", "-f", LOCALES]).await? {
            apt::install(host, &[], &["locales"]).await?;
        }
        let charset = locale
            .split_once('.')
            .map_or("ISO-8859-1", |(_, charset)| charset);
        let (line, listed) = (
            format!("{locale} {charset}"),
            host.run(&["cat", LOCALES]).await?,
        );
        if listed.lines().all(|it| it != line) {
            host.write(LOCALES, 0o644, format!("{listed}\n{line}\n").as_bytes())
                .await?;
        }
        host.run(&["locale-gen"]).await?;
    }
    host.write(
        "/etc/default/locale",
        0o644,
        format!("LANG={locale}\n").as_bytes(),
    )
    .await
}

/// What a file or a kernel parameter was before is kept first, and put back when it leaves `os`.
async fn set_files(host: &Host, note: &mut Note, os: &PoolOs) -> Result<()> {
    let (outdated, gone) = note.files_for(os, host).await?;
    if outdated.is_empty() && gone.is_empty() && !note.unfinished {
        return Ok(());
    }
    let original = |path: &str| format!("{ORIGINALS}/{}", hex::encode(Sha256::digest(path)));
    for file in &outdated {
        if note.files.insert(file.path.clone(), file.mode).is_none()
            && host.holds(&["test", "-f", &file.path]).await?
        {
            host.run_all(
                &[
                    &["mkdir", "-p", "-m", "0700", ORIGINALS],
                    &["cp", "-a", &file.path, &original(&file.path)],
                ],
                &[],
            )
            .await?;
        }
    }
    for name in os.sysctls.keys() {
        if !note.sysctls.contains_key(name) {
            let value = host.run(&["sysctl", "-n", name]).await?;
            note.sysctls.insert(name.clone(), value.trim().to_owned());
        }
    }
    note.unfinished = true;
    note.write(host).await?;

    host.write_all(&outdated).await?;
    for path in &gone {
        host.run(&["rm", "-f", path]).await?;
        if host.holds(&["test", "-e", &original(path)]).await? {
            host.run(&["cp", "-a", &original(path), path]).await?;
        }
        note.files.remove(path);
        note.write(host).await?;
        host.run(&["rm", "-f", &original(path)]).await?;
    }
    for (name, value) in note
        .sysctls
        .iter()
        .filter(|(name, _)| !os.sysctls.contains_key(*name))
    {
        host.run(&["sysctl", "-w", &format!("{name}={value}")])
            .await?;
    }
    note.sysctls.retain(|name, _| os.sysctls.contains_key(name));
    if !os.sysctls.is_empty() {
        host.run(&["sysctl", "-p", SYSCTLS]).await?;
    }
    if !os.time_servers.is_empty() || gone.iter().any(|path| path == TIMESYNCD) {
        // An image has one of the two.
        for unit in ["systemd-timesyncd", "chrony"] {
            host.attempt(&["systemctl", "try-restart", unit]).await?;
        }
    }
    note.unfinished = false;
    note.write(host).await
}

//! systemd: units read from their files, started, stopped and restarted.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use serde::{Deserialize, Serialize};

use super::files::name_of;
use super::{Arguments, Exit, Failure, Linux, Process, ROOT, programs, sshd};
use crate::machines::k3s;
use crate::machines::state::State;

const UNIT_DIRECTORIES: &[&str] = &["/etc/systemd/system", "/usr/lib/systemd/system"];
const SSH_UNITS: &[&str] = &["ssh.service", "sshd.service", "ssh.socket"];
/// Units of the image that always run, and whose restart changes nothing here.
const STOCK_UNITS: &[&str] = &[
    "systemd-resolved.service",
    "systemd-networkd.service",
    "systemd-sysctl.service",
];
const INACTIVE: u8 = 3;
const NOT_FOUND: u8 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Unit {
    enabled: bool,
    status: Status,
    /// The name of its main program.
    program: String,
    /// What its last start printed.
    log: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Status {
    #[default]
    Inactive,
    /// It starts at this time.
    Starting(u64),
    /// Its program fails, and is started again whenever anything changes.
    Restarting,
    Active,
    Failed,
}

/// The settings of a unit file, in order.
struct Definition(Vec<(String, String)>);

impl Definition {
    fn read(linux: &Linux, name: &str) -> Option<Self> {
        let text = UNIT_DIRECTORIES
            .iter()
            .find_map(|directory| linux.files.text(&format!("{directory}/{name}")))?;
        let folder = format!("/run/systemd/system/{name}.d");
        let drop_ins = linux
            .files
            .texts_in(&folder)
            .filter(|(name, _)| name.ends_with(".conf"));
        let texts = Vec::from_iter([text].into_iter().chain(drop_ins.map(|(_, text)| text)));
        let text = texts.join("\n").replace("\\\n", " ");
        let settings = text.lines().filter_map(|line| line.split_once('='));
        Some(Self(
            settings
                .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
                .collect(),
        ))
    }

    fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    /// What its `EnvironmentFile`s set.
    fn environment(&self, linux: &Linux, name: &str) -> BTreeMap<String, String> {
        let stem = name.trim_end_matches(".service");
        let paths = self.all("EnvironmentFile");
        let texts = paths.filter_map(|it| {
            linux
                .files
                .text(&it.trim_start_matches('-').replace("%N", stem))
        });
        let variable = |line: &str| {
            let (name, value) = line.split_once('=')?;
            Some((name.to_owned(), shlex::split(value)?.join(" ")))
        };
        texts.flat_map(str::lines).filter_map(variable).collect()
    }

    fn is(&self, key: &str, values: &[&str]) -> bool {
        self.all(key)
            .last()
            .is_some_and(|value| values.contains(&value))
    }
}

fn full_name(name: &str) -> String {
    let typed = [".service", ".timer", ".socket"]
        .iter()
        .any(|suffix| name.ends_with(suffix));
    if typed {
        name.to_owned()
    } else {
        format!("{name}.service")
    }
}

fn is_stock(name: &str) -> bool {
    SSH_UNITS.contains(&name) || STOCK_UNITS.contains(&name)
}

fn unit(process: &Process<'_>, name: &str) -> Unit {
    let known = process
        .linux()
        .ok()
        .and_then(|linux| linux.units.get(name))
        .cloned();
    let stock = || Unit {
        enabled: true,
        status: Status::Active,
        ..Unit::default()
    };
    known
        .or_else(|| is_stock(name).then(stock))
        .unwrap_or_default()
}

fn update(process: &mut Process<'_>, name: &str, edit: impl FnOnce(&mut Unit)) -> Exit {
    let mut updated = unit(process, name);
    edit(&mut updated);
    if updated != unit(process, name) {
        process.linux_mut()?.units.insert(name.to_owned(), updated);
    }
    Ok(())
}

pub(super) fn forget_runs(linux: &mut Linux) {
    linux
        .units
        .values_mut()
        .for_each(|unit| unit.status = Status::Inactive);
}

pub(super) fn start_enabled(linux: &mut Linux) {
    let idle = linux
        .units
        .values_mut()
        .filter(|unit| unit.enabled && unit.status == Status::Inactive);
    idle.for_each(|unit| unit.status = Status::Starting(0));
}

impl Linux {
    /// Whether a unit fails for a reason that may lie elsewhere. A bare kubelet's never does,
    /// nor does the lack of a program.
    pub(in crate::machines) fn awaits_others(&self) -> bool {
        let mut units = self.units.values();
        units.any(|unit| {
            unit.status == Status::Restarting
                && unit.program != "kubelet"
                && !unit.log.ends_with("command not found\n")
        })
    }
}

/// Starts the units whose time has come.
pub(in crate::machines) fn advance(state: &mut State, id: &str) {
    let units = state.linux(id).into_iter().flat_map(|linux| &linux.units);
    let waiting = units.filter_map(|(name, unit)| match unit.status {
        Status::Starting(time) => Some((name.clone(), time)),
        Status::Restarting => Some((name.clone(), 0)),
        _ => None,
    });
    for (name, time) in waiting.collect::<Vec<_>>() {
        if state.is_due(time) {
            // A failure is in the unit's status and log.
            start(&mut Process::new(state, id, ROOT), &name).ok();
        }
    }
}

fn start(process: &mut Process<'_>, name: &str) -> Exit {
    let Some(definition) = Definition::read(process.linux()?, name) else {
        update(process, name, |unit| unit.status = Status::Inactive)?;
        return Err(not_found(name));
    };
    if let Some(stem) = name.strip_suffix(".timer") {
        update(process, name, |unit| unit.status = Status::Active)?;
        return update(process, &full_name(stem), |unit| {
            unit.status = Status::Starting(0)
        });
    }
    let environment = definition.environment(process.linux()?, name);
    let caller = (
        replace(&mut process.variables, environment),
        take(&mut process.stdout),
        take(&mut process.stderr),
        replace(&mut process.is_service, true),
    );
    let mut commands = ["ExecStartPre", "ExecStart", "ExecStartPost"]
        .into_iter()
        .flat_map(|key| definition.all(key));
    let succeeded = commands.all(|line| run_line(process, line));
    let log = String::from_utf8_lossy(&process.stdout).into_owned() + &process.stderr;
    (
        process.variables,
        process.stdout,
        process.stderr,
        process.is_service,
    ) = caller;

    let status = match succeeded {
        true if definition.is("Type", &["oneshot"])
            && !definition.is("RemainAfterExit", &["yes", "true"]) =>
        {
            Status::Inactive
        }
        true => Status::Active,
        false if definition.is("Restart", &["always", "on-failure"]) => Status::Restarting,
        false => Status::Failed,
    };
    let program = definition
        .all("ExecStart")
        .flat_map(str::split_whitespace)
        .next()
        .map(name_of)
        .unwrap_or_default();
    update(process, name, |unit| {
        (unit.status, unit.log, unit.program) = (status, log, program.to_owned())
    })?;
    // systemd learns of a failure in time only where the unit says when it has started.
    if succeeded || !definition.is("Type", &["oneshot", "notify"]) {
        return Ok(());
    }
    Err(format!("Job for {name} failed because the control process exited with error code.").into())
}

fn run_line(process: &mut Process<'_>, line: &str) -> bool {
    let command = line
        .trim_start_matches(['-', '+'])
        .replace("$$", "$")
        .replace("%%", "%");
    let status = shlex::split(&command).map(|words| programs::run(process, &words));
    status == Some(0) || line.starts_with('-')
}

fn stop(process: &mut Process<'_>, name: &str) -> Exit {
    let Unit {
        status, program, ..
    } = unit(process, name);
    match program.as_str() {
        _ if status != Status::Active => {}
        "k3s" => process.state.stop_kubernetes(process.id),
        "kubelet" => process
            .state
            .edit_running(process.id, |running| running.kubelet = None),
        _ => {}
    }
    update(process, name, |unit| unit.status = Status::Inactive)
}

/// A unit's program has ended by itself.
pub(in crate::machines) fn exit(state: &mut State, id: &str, name: &str) -> Exit {
    let process = &mut Process::new(state, id, ROOT);
    let definition = Definition::read(process.linux()?, name);
    stop(process, name)?;
    if definition.is_some_and(|it| it.is("Restart", &["always"])) {
        update(process, name, |unit| unit.status = Status::Restarting)?;
    }
    Ok(())
}

fn not_found(name: &str) -> Failure {
    Failure::with_status(NOT_FOUND, format!("Unit {name} not found."))
}

pub(super) fn systemctl(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["p", "property"]);
    match arguments.operands[..] {
        ["daemon-reload"] | ["reset-failed", ..] => process.require_root(),
        [verb @ ("reboot" | "poweroff")] => process
            .run_quietly(&[verb])
            .then_some(())
            .ok_or(Failure::silent(1)),
        [verb @ ("is-active" | "is-enabled"), ref names @ ..] => {
            let answers = names
                .iter()
                .map(|name| query(process, verb, &full_name(name), &arguments));
            answers.fold(Err(Failure::silent(INACTIVE)), Exit::or)
        }
        [verb, ref names @ ..] if !names.is_empty() => {
            process.require_root()?;
            names
                .iter()
                .map(|name| control(process, verb, &full_name(name), &arguments))
                .fold(Ok(()), Exit::and)
        }
        _ => Err(Failure::unsupported(words)),
    }
}

fn query(process: &mut Process<'_>, verb: &str, name: &str, arguments: &Arguments<'_>) -> Exit {
    let unit = unit(process, name);
    let answer = match (verb, unit.status) {
        ("is-enabled", _) if unit.enabled => "enabled",
        ("is-enabled", _) => "disabled",
        (_, Status::Active)
            if unit.program == "k3s" && k3s::is_still_starting(process.state, process.id) =>
        {
            "activating"
        }
        (_, Status::Active) => "active",
        (_, Status::Starting(_) | Status::Restarting) => "activating",
        (_, Status::Inactive) => "inactive",
        (_, Status::Failed) => "failed",
    };
    if !arguments.has(&["q", "quiet"]) {
        process.print_line(answer);
    }
    if matches!(answer, "enabled" | "active") {
        Ok(())
    } else {
        Err(Failure::silent(INACTIVE))
    }
}

fn control(process: &mut Process<'_>, verb: &str, name: &str, arguments: &Arguments<'_>) -> Exit {
    if SSH_UNITS.contains(&name) {
        sshd::reload(process.linux_mut()?);
    }
    if is_stock(name) {
        return Ok(());
    }
    let running = unit(process, name).status == Status::Active;
    if !running && Definition::read(process.linux()?, name).is_none() {
        return Err(not_found(name));
    }
    if matches!(verb, "enable" | "disable") {
        update(process, name, |unit| unit.enabled = verb == "enable")?;
    }
    let (stops, starts) = match verb {
        "enable" => (false, arguments.has(&["now"]) && !running),
        "disable" => (arguments.has(&["now"]), false),
        "start" => (false, !running),
        "stop" | "kill" => (true, false),
        "restart" | "reload-or-restart" => (true, true),
        "try-restart" | "try-reload-or-restart" => (running, running),
        _ => return Err(Failure::unsupported(&[verb.to_owned()])),
    };
    if stops {
        stop(process, name)?;
    }
    let due = process.state.now + process.state.delay;
    match (starts, arguments.has(&["no-block"])) {
        (false, _) => Ok(()),
        (true, false) => start(process, name),
        (true, true) => update(process, name, |unit| unit.status = Status::Starting(due)),
    }
}

pub(super) fn journalctl(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["u", "unit", "n", "o"]);
    let name = arguments
        .value(&["u", "unit"])
        .ok_or_else(|| Failure::unsupported(words))?;
    let log = unit(process, &full_name(name)).log;
    process.print_line(if log.is_empty() {
        "-- No entries --"
    } else {
        log.trim_end()
    });
    Ok(())
}

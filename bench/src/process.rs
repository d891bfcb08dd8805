//! Runs a program from start to exit, and measures it.

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use crate::Result;

/// What the program printed on stdout.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    Ok(succeed(command)?.stdout)
}

/// The time on the wall clock, start-up and reading all of its output included.
pub(crate) fn elapsed(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    succeed(command)?;
    Ok(start.elapsed())
}

/// The peak resident memory in MiB, as GNU time reports it.
pub(crate) fn peak_memory(command: &Command) -> Result<f64> {
    let mut timed = Command::new("time");
    timed
        .args(["--format", "%M"])
        .arg(command.get_program())
        .args(command.get_args());
    if let Some(folder) = command.get_current_dir() {
        timed.current_dir(folder);
    }
    let report = String::from_utf8(succeed(&mut timed)?.stderr)?;
    let kibibytes: f64 = report.lines().last().unwrap_or_default().parse()?;
    Ok(kibibytes / 1024.0)
}

/// The median time of each case. They take turns, so that a slow spell of the machine hits all.
pub(crate) fn medians<const N: usize>(
    rounds: usize,
    cases: [&dyn Fn() -> Result<Duration>; N],
) -> Result<[Duration; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (case, times) in cases.iter().zip(&mut samples) {
            times.push(case()?);
        }
    }
    Ok(samples.map(|mut times| {
        times.sort();
        times.get(rounds / 2).copied().unwrap_or_default()
    }))
}

fn succeed(command: &mut Command) -> Result<Output> {
    let output = command
        .output()
        .map_err(|error| format!("cannot start {command:?}: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed ({}):\n{complaint}", output.status).into());
    }
    Ok(output)
}

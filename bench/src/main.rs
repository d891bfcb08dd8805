//! Measures each speed target beside its baseline, and prints the table of docs/performance.md.
//! Start it with `bench/run`.

mod addresses;
mod apply;
mod case;
mod fleet;
mod growth;
mod process;
mod rehearsal;
mod render;
mod requests;
mod size;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::table::Row;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Measures each speed target beside its baseline. Exits with 3 if one is missed.
#[derive(Parser)]
#[command(bin_name = "bench/run")]
struct Arguments {
    #[command(flatten)]
    programs: Programs,
    /// Simulated seconds per second in `apply`. Computing time counts that many times over
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    speed: u32,
    /// What to measure [default: all]
    parts: Vec<Part>,
}

#[derive(clap::Args)]
struct Programs {
    /// A release build of Keelwright
    #[arg(long, env = "KEELWRIGHT_BIN")]
    keelwright: PathBuf,
    /// The folder that tests/peers/install filled
    #[arg(long, env = "KEELWRIGHT_TOOLS")]
    tools: PathBuf,
}

impl Programs {
    fn tool(&self, name: &str) -> PathBuf {
        self.tools.join("conda/bin").join(name)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// `addresses` against OpenTofu
    Addresses,
    /// `render` against talosctl
    Render,
    /// Time and memory from 500 to 5,000 nodes
    Growth,
    /// `apply` on each simulated cloud against its floor
    Apply,
    /// `apply` of 500 nodes on simulated Hetzner against its floor and its request budget
    Large,
    /// A rehearsal and an idle `plan`, from 100 to 1,000 nodes
    Size,
    /// API requests of `apply` and of an idle `plan`
    Requests,
}

impl Part {
    fn measure(self, arguments: &Arguments) -> Result<Vec<Row>> {
        let programs = &arguments.programs;
        match self {
            Self::Addresses => addresses::measure(programs),
            Self::Render => render::measure(programs),
            Self::Growth => growth::measure(programs),
            Self::Apply => apply::measure(arguments.speed),
            Self::Large => apply::measure_large(arguments.speed),
            Self::Size => size::measure(programs),
            Self::Requests => requests::measure(),
        }
    }
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(3),
        Err(error) => {
            writeln!(io::stderr(), "error: {error}").ok();
            ExitCode::FAILURE
        }
    }
}

/// Prints each part's rows as soon as it has them, and returns whether all targets held.
fn run(arguments: &Arguments) -> Result<bool> {
    let parts = match arguments.parts.as_slice() {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    let mut out = io::stdout();
    writeln!(out, "{}", table::HEADING)?;
    let mut all_held = true;
    for part in parts {
        for row in part.measure(arguments)? {
            writeln!(out, "{row}")?;
            all_held &= row.held;
        }
    }
    Ok(all_held)
}

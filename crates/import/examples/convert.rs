//! Prints another tool's file as a cluster file:
//! `cargo run --example convert -- talconfig.yaml [FORMAT]`. The default format is talhelper.

use std::io::Write;
use std::path::PathBuf;

use keelwright_import::{Format, Options, import};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let source = PathBuf::from(arguments.next().ok_or("name a file")?);
    let word = arguments.next().unwrap_or("talhelper".into());
    let format = Format::ALL.iter().find(|format| word == format.as_str());
    let imported = import(
        *format.ok_or("there is no such format")?,
        &source,
        &Options::default(),
    )
    .map_err(|error| error.to_string())?;
    let mut out = std::io::stdout();
    for file in imported.files.iter().filter(|file| !file.secret) {
        writeln!(out, "# {}\n{}", file.path, file.text)?;
    }
    for note in &imported.notes {
        writeln!(out, "# {:?} {}: {}", note.kind, note.setting, note.message)?;
    }
    Ok(())
}

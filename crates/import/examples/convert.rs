//! Prints a talconfig as a cluster file: `cargo run --example convert -- talconfig.yaml`.

use std::io::Write;
use std::path::PathBuf;

use keelwright_import::{Format, Options, import};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let source = PathBuf::from(std::env::args_os().nth(1).ok_or("name a talconfig")?);
    let imported = import(Format::Talhelper, &source, &Options::default())?;
    let mut out = std::io::stdout();
    for file in imported.files.iter().filter(|file| !file.secret) {
        writeln!(out, "# {}\n{}", file.path, file.text)?;
    }
    for note in &imported.notes {
        writeln!(out, "# {:?} {}: {}", note.kind, note.setting, note.message)?;
    }
    Ok(())
}

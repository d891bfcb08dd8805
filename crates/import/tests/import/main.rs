//! Imports of small files in the shapes that people keep.
#![cfg(test)]

mod damaged;
mod hetzner_k3s;
mod kube_hetzner;
mod plain;
mod talhelper;
mod terraform;

use keelwright_import::{Error, Format, Imported, NoteKind, Options, import};
use keelwright_model::Cluster;
use serde_json::{Value, json};

/// Imports the first of `files`, with the others beside it.
fn try_files(
    format: Format,
    files: &[(&str, &[u8])],
    options: &Options,
) -> Result<Imported, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    import(format, &folder.path().join(files[0].0), options)
}

fn try_text(format: Format, text: impl AsRef<[u8]>) -> Result<Imported, Error> {
    try_files(
        format,
        &[("source file", text.as_ref())],
        &Options::default(),
    )
}

#[track_caller]
fn imported(format: Format, text: impl AsRef<[u8]>) -> Imported {
    try_text(format, text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_refused(format: Format, text: impl AsRef<[u8]>, expected: &str) {
    let message = try_text(format, text).unwrap_err().to_string();
    assert!(
        message.contains(expected),
        "wanted {expected:?} in {message:?}"
    );
}

fn cluster(imported: &Imported) -> Cluster {
    Cluster::from_yaml(&imported.files[0].text).unwrap()
}

fn data(imported: &Imported) -> Value {
    json!(cluster(imported).spec())
}

fn noted(imported: &Imported, kind: NoteKind) -> Vec<&str> {
    let notes = imported.notes.iter().filter(|note| note.kind == kind);
    notes.map(|note| note.setting.as_str()).collect()
}

fn warns(imported: &Imported, text: &str) -> bool {
    imported
        .notes
        .iter()
        .any(|note| note.kind == NoteKind::Warning && note.message.contains(text))
}

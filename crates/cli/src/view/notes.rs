//! What an import left out, filled in, or warns of.

use keelwright_import::{Note, NoteKind};

use super::table::{Table, paragraphs};
use crate::output;

pub(crate) fn text(notes: &[Note]) -> String {
    let rows = |kind| {
        let chosen = notes.iter().filter(move |note| note.kind == kind);
        chosen.map(|note| [note.setting.clone(), note.message.clone()])
    };
    paragraphs(&[
        &Table::new(
            ["Settings not carried over", "Reason"],
            rows(NoteKind::NotCarried),
        ),
        &Table::new(["Filled in by default", "Value"], rows(NoteKind::Defaulted)),
    ])
}

pub(crate) fn show_warnings(notes: &[Note]) {
    for note in notes.iter().filter(|note| note.kind == NoteKind::Warning) {
        match note.setting.as_str() {
            "" => output::warning(&note.message),
            setting => output::warning(format_args!("{setting}: {}", note.message)),
        }
    }
}

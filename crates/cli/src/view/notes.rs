//! What an import left out, filled in, or warns of.

use keelwright_import::{Note, NoteKind};
use keelwright_model::WarningCode;

use super::table::{Table, paragraphs};
use crate::warnings::Warnings;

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

pub(crate) fn show_warnings(notes: &[Note], warnings: &Warnings) {
    for note in notes.iter().filter(|note| note.kind == NoteKind::Warning) {
        warnings.show(&WarningCode::Imported.saying(match note.setting.as_str() {
            "" => note.message.clone(),
            setting => format!("{setting}: {}", note.message),
        }));
    }
}

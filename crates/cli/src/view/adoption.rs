//! What an adoption has found, and what is left for the operator to do.

use keelwright_lifecycle::{Action, Adoption, Difference};

use super::table::paragraphs;
use crate::output::{BOLD, line};

pub(crate) fn found(adoption: &Adoption) -> String {
    let made = adoption.plan.changes.iter();
    let made = made.filter(|it| it.action == Action::Create && it.kind != "mark");
    paragraphs(&[
        &section("Found", adoption.found.iter().map(|it| line(2, it))),
        &section("Stays as it is", adoption.differences.iter().map(with_edit)),
        &section(
            "Would fight Keelwright",
            adoption.conflicts.iter().map(with_edit),
        ),
        &section(
            "Made beside it",
            made.map(|it| line(2, format_args!("{} {}", it.kind, it.name))),
        ),
        &line(
            0,
            "Adopting writes the lock, the secrets, the adopted settings and our marks. Nothing restarts.",
        ),
    ])
}

pub(crate) fn done(adoption: &Adoption, cluster: &str) -> String {
    let letting_go = adoption.letting_go.iter().map(|it| line(2, it));
    paragraphs(&[
        &line(
            0,
            format_args!("Keelwright now manages {cluster}. Nothing was restarted."),
        ),
        &section("Make the other tool let go", letting_go),
    ])
}

fn with_edit(difference: &Difference) -> String {
    line(2, &difference.what) + &line(4, format_args!("fix:  {}", difference.edit))
}

fn section(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.collect();
    if lines.is_empty() {
        lines
    } else {
        format!("{BOLD}{heading}{BOLD:#}\n{lines}")
    }
}

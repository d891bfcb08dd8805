//! Characters that come along when a file is pasted, and that a YAML error would not name.

use super::tree::Span;
use crate::Problem;

const NO_BREAK_SPACE: char = '\u{a0}';

fn no_break_space(span: Span) -> Problem {
    let cause = "there is a no-break space (U+00A0) here";
    Problem::at(span, cause, "replace it with an ordinary space")
}

/// The likely reason why the parser stopped at `line`, counted from 1.
pub(super) fn behind_syntax_error(text: &str, line: usize) -> Option<Problem> {
    let mut start = 0;
    for (content, number) in text.split_inclusive('\n').zip(1..=line + 1) {
        let at = |column: usize, length: usize| start + column..start + column + length;
        let code = content.split('#').next().unwrap_or_default();
        let indentation = code.strip_suffix(code.trim_start()).unwrap_or_default();
        // Far above the error, either may be part of a block of text.
        let is_near = line.abs_diff(number) <= 2;
        if content.starts_with("```") {
            let cause = "this is a Markdown code fence";
            return Some(Problem::at(
                at(0, 3),
                cause,
                "remove the lines that start with ```",
            ));
        }
        if ["<<<<<<<", "|||||||", "=======", ">>>>>>>"]
            .iter()
            .any(|it| content.starts_with(it))
        {
            let fix = "keep the lines that are meant, and remove the conflict's markers";
            return Some(Problem::at(
                at(0, 7),
                "this is an unresolved merge conflict",
                fix,
            ));
        }
        if is_near && let Some(column) = code.find(NO_BREAK_SPACE) {
            return Some(no_break_space(at(column, NO_BREAK_SPACE.len_utf8())));
        }
        if is_near && let Some(column) = indentation.find('\t') {
            let cause = "this line is indented with a tab";
            return Some(Problem::at(at(column, 1), cause, "indent with spaces"));
        }
        start += content.len();
    }
    None
}

/// YAML reads a no-break space as a letter, so one that was meant as a space changes the
/// structure without an error.
pub(super) fn in_plain_scalar(text: &str, span: &Span) -> Option<Problem> {
    let (before, after) = text.split_once(NO_BREAK_SPACE)?;
    let is_structural = before.is_empty() || after.is_empty() || before.ends_with([':', '-', ' ']);
    is_structural.then(|| no_break_space(span.clone()))
}

//! Problems of a cluster file, each with its source line.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use keelwright_lifecycle::Report;
use keelwright_model::{Problem, WarningCode};
use serde::Serialize;

use crate::output::{self, counted};

#[derive(Serialize)]
pub(crate) struct Located<'a> {
    file: String,
    line: usize,
    column: usize,
    #[serde(flatten)]
    problem: &'a Problem,
}

pub(crate) fn located(report: &Report) -> Vec<Located<'_>> {
    let locate = |problem| {
        let at = report.source().locate(problem);
        Located {
            file: report.file_of(&at).display().to_string(),
            line: at.line,
            column: at.column,
            problem,
        }
    };
    report.problems().iter().map(locate).collect()
}

pub(crate) fn show_one(report: &Report, problem: &Problem) {
    output::say(format_args!("{}\n", drawn(report, problem)));
}

pub(crate) fn show(report: &Report) {
    for problem in report.problems() {
        show_one(report, problem);
    }
    let errors = report
        .problems()
        .iter()
        .filter(|problem| problem.is_error())
        .count();
    if errors > 0 {
        output::say(format_args!(
            "{} has {}.",
            report.file().display(),
            counted(errors, "error")
        ));
    }
}

fn drawn(report: &Report, problem: &Problem) -> String {
    let at = report.source().locate(problem);
    let file = report.file_of(&at).display().to_string();
    let level = if problem.is_error() {
        Level::ERROR
    } else {
        Level::WARNING
    };
    let code = problem.code.map(WarningCode::as_str);
    // The renderer indents what follows a line break by the width of the label.
    let fitted =
        |text: &str, label: usize| output::wrapped(text, output::message_width() - label, "", "");
    let mut title = level.primary_title(fitted(
        &problem.cause,
        "warning[]: ".len() + code.map_or(0, str::len),
    ));
    if let Some(code) = code {
        title = title.id(code);
    }
    let group = match report.source().line(&at) {
        Some((start, line)) => {
            let [from, to] = [at.span.start, at.span.end]
                .map(|offset| offset.saturating_sub(start).min(line.len()));
            let key = Some(problem.path.to_string()).filter(|key| !key.is_empty());
            let mark = AnnotationKind::Primary.span(from..to).label(key);
            title.element(
                Snippet::source(line)
                    .path(file)
                    .line_start(at.line)
                    .annotation(mark),
            )
        }
        None => title.element(Origin::path(file).line(at.line).char_column(at.column)),
    };
    let fix = Level::HELP
        .with_name("fix")
        .message(fitted(&problem.fix, "1234 = fix: ".len()));
    Renderer::styled().render(&[group.element(fix)])
}

//! A command's warnings: each goes to stderr at once, and into the JSON result at the end.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keelwright_lifecycle::{Report, Warning, WarningCode};
use serde::Serialize;

use crate::arguments::{Form, Global};
use crate::failure::{Failure, Result};
use crate::output::{self, NOTABLE};
use crate::view;

#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<Warning>>>);

impl Warnings {
    fn list(&self) -> MutexGuard<'_, Vec<Warning>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn all(&self) -> Vec<Warning> {
        self.list().clone()
    }

    /// For one that the result's own text shows. Says whether it is news.
    pub(crate) fn record(&self, warning: &Warning) -> bool {
        let mut list = self.list();
        let is_new = !list.contains(warning);
        list.extend(is_new.then(|| warning.clone()));
        is_new
    }

    pub(crate) fn show(&self, warning: &Warning) {
        if self.record(warning) {
            let text = format!("{NOTABLE}warning[{}]{NOTABLE:#}: {warning}", warning.code);
            output::say(output::wrapped(&text, output::message_width(), "", "  "));
        }
    }

    pub(crate) fn show_report(&self, report: &Report) {
        for problem in report.problems() {
            let code = problem.code.unwrap_or(WarningCode::Provider);
            if self.record(&code.saying(problem.to_string())) {
                view::problems::show_one(report, problem);
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Warned<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    warnings: Vec<&'a str>,
    warning_details: &'a [Warning],
}

impl Global {
    /// Writes a result, as JSON with every warning that the command has given.
    pub(crate) fn report(&self, result: &impl Serialize, text: impl Display) -> Result {
        if self.output != Form::Json {
            return output::print(text);
        }
        let all = self.warnings.all();
        output::json(&Warned {
            result,
            warnings: all.iter().map(|it| it.message.as_str()).collect(),
            warning_details: &all,
        })
    }
}

/// For a result that lists some of the warnings itself.
pub(crate) fn without_warnings(result: &impl Serialize) -> Result<serde_json::Value> {
    let mut value = serde_json::to_value(result).map_err(|it| Failure::System(it.into()))?;
    if let Some(fields) = value.as_object_mut() {
        fields.shift_remove("warnings");
    }
    Ok(value)
}

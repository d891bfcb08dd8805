//! A run's events: a line for each, and what is under way for [`activity`].

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keelwright_lifecycle::{Change, Event};

use crate::activity;
use crate::output::{self, BAD, DIM, GOOD};
use crate::warnings::Warnings;

#[derive(Clone)]
pub(crate) struct Progress {
    warnings: Warnings,
    work: Arc<Mutex<Work>>,
}

#[derive(Default)]
struct Work {
    running: BTreeSet<String>,
    ended: usize,
    planned: usize,
}

impl Progress {
    pub(crate) fn new(warnings: Warnings) -> Self {
        Self {
            warnings,
            work: Arc::default(),
        }
    }

    fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin(&self, planned: usize) {
        *self.work() = Work {
            planned,
            ..Work::default()
        };
        activity::doing("taking the run lock");
    }

    pub(crate) fn end(&self) {
        activity::count(None);
    }

    pub(crate) fn show(&self, event: Event) {
        match event {
            Event::Started(change) => {
                self.track(&change, true);
                log(&format!("started {change}"));
            }
            Event::Finished(change, took) => {
                self.track(&change, false);
                let took = took.as_secs_f64();
                output::say(format_args!(
                    "{GOOD}done{GOOD:#}    {change} {DIM}({took:.1}s){DIM:#}"
                ));
            }
            Event::Failed(change) => {
                self.track(&change, false);
                output::say(format_args!("{BAD}failed{BAD:#}  {change}"));
            }
            Event::Retrying(change, reason) => {
                output::say(format_args!("retry   {change}: {reason}"))
            }
            Event::Step(step) => {
                log(&format!("        {step}"));
                activity::doing(step);
            }
            Event::Reading(what) => activity::doing(format!("reading {what}")),
            Event::Connected => activity::rest(),
            Event::Warning(warning) => self.warnings.show(&warning),
            Event::Saved(path) => {
                output::say(format_args!(
                    "saved   a snapshot of etcd as {}",
                    path.display()
                ));
            }
            _ => {}
        }
    }

    fn track(&self, change: &Change, is_running: bool) {
        let mut work = self.work();
        if is_running {
            work.running.insert(change.to_string());
        } else {
            work.running.remove(&change.to_string());
            work.ended += 1;
        }
        activity::count(Some((work.ended, work.planned)));
        activity::doing(match (work.running.first(), work.running.len()) {
            (None, _) => "going on to the next step".to_owned(),
            (Some(only), 1) => only.clone(),
            (Some(first), count) => format!("{first} and {} more", count - 1),
        });
    }
}

fn log(line: &str) {
    if activity::is_logged() {
        output::say(line);
    }
}

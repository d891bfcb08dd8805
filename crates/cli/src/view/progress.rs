//! A run's events: a bar on a terminal, and plain lines elsewhere.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use keelwright_lifecycle::{Change, Event};

use crate::output::{self, BAD, DIM, GOOD, joined};

const TICK: Duration = Duration::from_millis(120);

#[derive(Clone)]
pub(crate) struct Progress {
    bar: ProgressBar,
    running: Arc<Mutex<BTreeSet<String>>>,
}

impl Progress {
    /// The bar stays hidden until [`Self::begin`].
    pub(crate) fn new() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            running: Arc::default(),
        }
    }

    pub(crate) fn begin(&self, changes: usize) {
        if changes == 0 || !std::io::stderr().is_terminal() {
            return;
        }
        if let Ok(style) =
            ProgressStyle::with_template("{spinner} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}")
        {
            self.bar.set_style(style.progress_chars("=> "));
        }
        self.bar.set_length(changes as u64);
        self.bar.reset_elapsed();
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
        self.bar.enable_steady_tick(TICK);
    }

    pub(crate) fn end(&self) {
        self.bar.finish_and_clear();
    }

    pub(crate) fn warn(&self, message: &str) {
        self.bar.suspend(|| output::warning(message));
    }

    pub(crate) fn show(&self, event: Event) {
        match event {
            Event::Started(change) => {
                self.track(&change, true);
                self.unless_drawn(&format!("started {change}"));
            }
            Event::Finished(change, took) => {
                self.track(&change, false);
                self.say(&format!(
                    "{GOOD}done{GOOD:#}    {change} {DIM}({:.1}s){DIM:#}",
                    took.as_secs_f64()
                ));
            }
            Event::Failed(change) => {
                self.track(&change, false);
                self.say(&format!("{BAD}failed{BAD:#}  {change}"));
            }
            Event::Retrying(change, reason) => self.say(&format!("retry   {change}: {reason}")),
            Event::Step(step) => {
                self.unless_drawn(&format!("        {step}"));
                self.bar.set_message(step);
            }
            Event::Warning(message) => self.warn(&message),
            Event::Saved(path) => {
                self.say(&format!("saved   a snapshot of etcd as {}", path.display()))
            }
            _ => {}
        }
    }

    fn track(&self, change: &Change, is_running: bool) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if is_running {
            running.insert(change.to_string());
        } else {
            running.remove(&change.to_string());
            self.bar.inc(1);
        }
        self.bar.set_message(joined(running.iter().take(8)));
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| output::say(line));
    }

    fn unless_drawn(&self, line: &str) {
        if self.bar.is_hidden() {
            output::say(line);
        }
    }
}

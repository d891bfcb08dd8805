//! Says what is being waited for whenever nothing else has been said for a while: with a spinner
//! on a terminal, and with plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);
/// What ends sooner would only flicker.
const BEFORE_SPINNER: Duration = Duration::from_millis(300);
/// Leaves a busy machine time to stay below two seconds.
const BEFORE_LINE: Duration = Duration::from_millis(1700);

/// There is one, as there is one stderr.
static ACTIVITY: LazyLock<Mutex<Activity>> = LazyLock::new(|| {
    Mutex::new(Activity {
        doing: None,
        count: None,
        since: Instant::now(),
        last_said: Instant::now(),
        spinner: None,
    })
});

struct Activity {
    /// Nothing while the user or a remote shell has the word.
    doing: Option<String>,
    /// The changes that are made, and those that are planned.
    count: Option<(usize, usize)>,
    since: Instant,
    last_said: Instant,
    spinner: Option<ProgressBar>,
}

fn activity() -> MutexGuard<'static, Activity> {
    ACTIVITY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Activity {
    fn tick(&mut self, spins: bool) {
        let Some(doing) = &self.doing else { return };
        let count = self
            .count
            .map(|(made, all)| format!("[{}/{all}] ", made.min(all)));
        let waited =
            humantime::format_duration(Duration::from_secs(self.since.elapsed().as_secs().max(1)));
        let line = || format!("{}{doing} ({waited})", count.unwrap_or_default());
        let silence = self.last_said.elapsed();
        if spins && silence >= BEFORE_SPINNER {
            let spinner = self.spinner.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{spinner} {wide_msg}");
                ProgressBar::new_spinner()
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            });
            spinner.set_message(line());
            spinner.tick();
        } else if !spins && silence >= BEFORE_LINE {
            io::stderr()
                .write_all(format!("...     {}\n", line()).as_bytes())
                .ok();
            self.last_said = Instant::now();
        }
    }

    fn clear(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }
}

/// Watches for silence from now on. It has a thread of its own, so that work which blocks is no exception.
pub(crate) fn watch(may_spin: bool) {
    let spins = may_spin
        && io::stderr().is_terminal()
        && std::env::var_os("TERM").is_some_and(|it| it != "dumb");
    let watch = move || loop {
        std::thread::sleep(TICK);
        activity().tick(spins);
    };
    // The work goes on just as well without it.
    std::thread::Builder::new().spawn(watch).ok();
}

/// Whether events that only say that something has begun are worth a line.
pub(crate) fn is_logged() -> bool {
    !io::stderr().is_terminal()
}

pub(crate) fn doing(what: impl Into<String>) {
    let (mut activity, what) = (activity(), Some(what.into()));
    if activity.doing != what {
        (activity.doing, activity.since) = (what, Instant::now());
    }
}

pub(crate) fn count(made_and_planned: Option<(usize, usize)>) {
    activity().count = made_and_planned;
}

/// Says nothing until the next [`doing`].
pub(crate) fn rest() {
    let mut activity = activity();
    activity.clear();
    activity.doing = None;
}

/// Runs what writes to the terminal, with the spinner out of its way.
pub(crate) fn aside<T>(is_stderr: bool, write: impl FnOnce() -> T) -> T {
    let mut activity = activity();
    activity.clear();
    let outcome = write();
    if is_stderr {
        activity.last_said = Instant::now();
    }
    outcome
}

//! The results, as a Markdown table.

use std::fmt;
use std::time::Duration;

pub(crate) const HEADING: &str = "\
| Case | Keelwright | Baseline | Result | Target | Verdict |
|---|---|---|---|---|---|";

/// One target, and what was measured for it.
pub(crate) struct Row {
    pub(crate) case: String,
    pub(crate) measured: String,
    /// Empty if the target is a plain limit.
    pub(crate) baseline: String,
    /// How the two compare, in the target's unit.
    pub(crate) result: String,
    pub(crate) target: String,
    pub(crate) held: bool,
}

impl Row {
    /// A row for the target that `ours` be `factor` times faster than `theirs`.
    pub(crate) fn faster(
        case: &str,
        ours: Duration,
        (peer, theirs): (&str, Duration),
        factor: f64,
    ) -> Self {
        let ratio = theirs.div_duration_f64(ours);
        Self {
            case: case.to_owned(),
            measured: time(ours),
            baseline: format!("{}, {peer}", time(theirs)),
            result: format!("{}× faster", ratio.floor()),
            target: format!("at least {factor}×"),
            held: ratio >= factor,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.held { "held" } else { "**missed**" };
        write!(
            f,
            "| {} | {} | {} | {} | {} | {verdict} |",
            self.case, self.measured, self.baseline, self.result, self.target
        )
    }
}

/// To about three figures.
pub(crate) fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.1 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..10.0 => format!("{seconds:.2} s"),
        seconds => format!("{seconds:.0} s"),
    }
}

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Faults;
use crate::machines::Backend;

/// How a sandbox behaves. Start from `Options::default()` and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// How long, in real time, each slow operation takes. Zero by default.
    pub delay: Duration,
    /// Simulated seconds per real second, 100 by default. It scales the services' own clocks: rate
    /// limits, lock time-outs, lagging lists and stalls. Give the client's pace the same factor.
    pub speed: f64,
    /// What goes wrong. Nothing by default.
    pub faults: Faults,
    /// What runs the machines. Simulated ones by default.
    pub backend: Option<Arc<dyn Backend>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            delay: Duration::ZERO,
            speed: 100.0,
            faults: Faults::default(),
            backend: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("delay", &self.delay)
            .field("speed", &self.speed)
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}

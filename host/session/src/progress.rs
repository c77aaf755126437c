//! How far a build has come, for another thread to show.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

/// Its clones follow the same build. By default nobody is looking, and it keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Progress(Option<Arc<Mutex<Step>>>);

#[derive(Debug)]
struct Step {
    activity: &'static str,
    done: usize,
    /// Zero if the work cannot be counted.
    total: usize,
}

impl Progress {
    pub fn watched() -> Self {
        Self(Some(Arc::new(Mutex::new(Step { activity: "reading", done: 0, total: 0 }))))
    }

    fn step(&self) -> Option<MutexGuard<'_, Step>> {
        Some(self.0.as_ref()?.lock().expect("counting does not panic"))
    }

    pub(crate) fn begin(&self, activity: &'static str, total: usize) {
        if let Some(mut step) = self.step() {
            *step = Step { activity, done: 0, total };
        }
    }

    pub(crate) fn advance(&self, amount: usize) {
        if let Some(mut step) = self.step() {
            step.done += amount;
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(step) = self.step() else { return Ok(()) };
        // Checking finds more to do as it goes.
        match (100 * step.done).checked_div(step.total) {
            Some(percent) => write!(f, "{}, {}%", step.activity, percent.min(99)),
            None => f.write_str(step.activity),
        }
    }
}

//! How far a build has come, for another thread to show.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

/// Its clones follow the same build. By default nobody is looking, and it keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Progress(Option<Arc<Mutex<Stage>>>);

#[derive(Debug)]
struct Stage {
    activity: &'static str,
    done: usize,
    /// Zero if the work cannot be counted.
    total: usize,
}

impl Progress {
    pub fn watched() -> Self {
        Self(Some(Arc::new(Mutex::new(Stage { activity: "reading", done: 0, total: 0 }))))
    }

    fn stage(&self) -> Option<MutexGuard<'_, Stage>> {
        Some(self.0.as_ref()?.lock().expect("counting does not panic"))
    }

    pub(crate) fn begin(&self, activity: &'static str, total: usize) {
        if let Some(mut stage) = self.stage() {
            *stage = Stage { activity, done: 0, total };
        }
    }

    pub(crate) fn advance(&self, amount: usize) {
        if let Some(mut stage) = self.stage() {
            stage.done += amount;
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(stage) = self.stage() else { return Ok(()) };
        // Checking finds more to do as it goes.
        match (100 * stage.done).checked_div(stage.total) {
            Some(percent) => write!(f, "{}, {}%", stage.activity, percent.min(99)),
            None => f.write_str(stage.activity),
        }
    }
}

//! How long each phase took, and how far the current one has come.

use std::fmt;
use std::time::{Duration, Instant};

use crate::Progress;

#[derive(Clone, Debug, Default)]
pub struct Timings {
    pub phases: Phases,
    pub progress: Progress,
}

/// Wall-clock time by phase, in the order in which the phases first ran.
pub type Phases = Vec<(&'static str, Duration)>;

impl Timings {
    pub fn showing(progress: Progress) -> Self {
        Self { phases: Phases::new(), progress }
    }

    pub fn add(&mut self, phase: &'static str, time: Duration) {
        match self.phases.iter_mut().find(|(known, _)| *known == phase) {
            Some((_, total)) => *total += time,
            None => self.phases.push((phase, time)),
        }
    }

    pub fn time<T>(&mut self, phase: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(phase, start.elapsed());
        result
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = ("total", self.phases.iter().map(|&(_, time)| time).sum());
        (self.phases.iter().chain([&total])).try_for_each(|(phase, time)| {
            writeln!(f, "{phase:<10}{:>10.3} ms", time.as_secs_f64() * 1e3)
        })
    }
}

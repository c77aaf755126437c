//! How long each phase took.

use std::fmt;
use std::time::{Duration, Instant};

/// Wall-clock time by phase, in the order in which the phases first ran.
#[derive(Clone, Debug, Default)]
pub struct Timings(pub Phases);

pub type Phases = Vec<(&'static str, Duration)>;

impl Timings {
    pub fn add(&mut self, phase: &'static str, time: Duration) {
        match self.0.iter_mut().find(|(known, _)| *known == phase) {
            Some((_, total)) => *total += time,
            None => self.0.push((phase, time)),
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
        let total = ("total", self.0.iter().map(|&(_, time)| time).sum());
        (self.0.iter().chain([&total])).try_for_each(|(phase, time)| {
            writeln!(f, "{phase:<10}{:>10.3} ms", time.as_secs_f64() * 1e3)
        })
    }
}

//! The conformance suite: IR is compiled by a backend, linked, run, and compared with what it must
//! give. `flan backends check` runs it on a plugin, and an author runs it from a test:
//!
//! ```no_run
//! # fn test(backend: &dyn flan_plugin_api::Backend) {
//! flan_plugin_api::conformance::assert_conforms(backend);
//! # }
//! ```
//!
//! Every case is IR text with directives in its comments, which `case` reads. Some are files, in
//! this crate's `conformance/`; `generate` writes the rest from tables and seeds, and `interpret`
//! knows their results. `execute` takes one case from text to verdict, `machine` calls its code,
//! and `worker` keeps all that in a child process, so that a crash or a hang fails one case alone.

mod case;
mod execute;
mod generate;
mod inspect;
mod interpret;
mod machine;
mod report;
mod support;
mod worker;

use std::time::Duration;

pub use report::{Failure, Report};

use crate::{Backend, Capabilities, Options};
use case::Case;

/// Runs the whole suite, and panics with the report unless it passes. If the environment variable
/// `FLAN_CONFORMANCE` is set, runs only the cases whose names contain it.
#[track_caller]
pub fn assert_conforms(backend: &dyn Backend) {
    let pattern = std::env::var("FLAN_CONFORMANCE").unwrap_or_default();
    let report = Suite::standard().only(&pattern).run(backend);
    assert!(report.passed(), "\n{report}");
}

macro_rules! files {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../conformance/", $name, ".ir")))),*]
    };
}

/// A list of cases.
pub struct Suite {
    cases: Vec<Case>,
    time_limit: Duration,
}

impl Suite {
    /// No cases: add your own with [`with_case`](Self::with_case).
    pub fn empty() -> Self {
        Self { cases: Vec::new(), time_limit: Duration::from_secs(60) }
    }

    /// The cases that every backend must pass.
    pub fn standard() -> Self {
        let files = files! {
            "first" "control" "memory" "floats" "data" "calls" "c-library" "rare-calls" "frames"
            "backtraces" "visibility" "names" "markers" "atomics"
        };
        let mut suite = files
            .into_iter()
            .fold(Self::empty(), |suite, (name, text)| suite.with_case(name, text));
        suite.cases.extend(generate::cases());
        suite
    }

    /// Adds a case: IR text with `; run:` comments, as `docs/writing-a-backend.md` describes.
    pub fn with_case(mut self, name: &str, text: &str) -> Self {
        let text = text.to_owned();
        self.cases
            .push(Case { compile_twice: true, ..Case::new(name.into(), move || text.clone()) });
        self
    }

    /// Adds a random program for each seed. The standard suite has the first few.
    pub fn with_random_programs(mut self, seeds: std::ops::Range<u64>) -> Self {
        self.cases.extend(seeds.map(generate::random_program));
        self
    }

    /// Keeps the cases whose names contain `pattern`.
    pub fn only(mut self, pattern: &str) -> Self {
        self.cases.retain(|case| case.name.contains(pattern));
        self
    }

    /// Sets how long one case may take, compiling included. It is a minute at first.
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Runs each case, and again with [`Options::optimize`] if the backend honours that.
    /// The case `atomics` is only for a backend with [`Capabilities::ATOMICS`].
    ///
    /// The cases run in a forked process, which inherits any lock that another thread holds. So do
    /// not use the backend on another thread meanwhile.
    pub fn run(&self, backend: &dyn Backend) -> Report {
        let description = backend.describe();
        let mut report =
            Report { backend: description.name, cases: 0, checks: 0, failures: vec![] };
        let prepared = || backend.prepare().map_err(|error| error.message);
        if let Err(problem) = description.validate().and_then(|()| prepared()) {
            report.failures.push(*Failure::new("starting", "a backend that is ready", problem));
            return report;
        }
        let mut levels = vec![Options::default()];
        if description.capabilities.contains(Capabilities::OPTIMIZE) {
            levels.push(Options { optimize: true, ..Options::default() });
        }
        let has_atomics = description.capabilities.contains(Capabilities::ATOMICS);
        let cases = || self.cases.iter().filter(move |case| has_atomics || case.name != "atomics");
        let jobs = levels.iter().flat_map(|&level| cases().map(move |case| (case, level)));
        worker::run_all(backend, &jobs.collect::<Vec<_>>(), self.time_limit, &mut report);
        report
    }
}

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
//! knows their results. `execute` takes one case from text to verdict. For that `inspect`,
//! `instructions` and `unwinding` read the object, `machine` calls its code,
//! and `worker` keeps all that in a child process, so that a crash or a hang fails one case alone.
//! `foreign` runs cases for another target.

mod case;
mod execute;
mod foreign;
mod generate;
mod inspect;
mod instructions;
#[doc(hidden)]
pub mod interpret;
mod machine;
mod report;
mod support;
mod unwinding;
mod worker;

use std::time::Duration;

pub use foreign::Runner;
pub use report::{Failure, Progress, Report};

use crate::{Backend, Capabilities, Cpu, Options};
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
    cpu: Cpu,
    watcher: Box<dyn Fn(Progress<'_>)>,
}

impl Suite {
    /// No cases: add your own with [`with_case`](Self::with_case).
    pub fn empty() -> Self {
        let (time_limit, watcher) = (Duration::from_secs(60), Box::new(|_: Progress<'_>| ()));
        Self { cases: Vec::new(), time_limit, cpu: Cpu::V2, watcher }
    }

    /// The cases that every backend must pass.
    pub fn standard() -> Self {
        Self::basic().with_vectors()
    }

    /// The standard cases, apart from those that [`with_vectors`](Self::with_vectors) adds.
    pub fn basic() -> Self {
        let files = files! {
            "first" "control" "memory" "floats" "data" "calls" "c-library" "rare-calls" "frames"
            "backtraces" "unwinding" "visibility" "names" "markers"
        };
        let mut suite = files
            .into_iter()
            .fold(Self::empty(), |suite, (name, text)| suite.with_case(name, text));
        suite.cases.extend(generate::cases());
        suite
            .with_case_needing(Capabilities::ATOMICS, files!("atomics"))
            .with_case_needing(Capabilities::VECTORS, files!("vector-c-calls"))
            .with_case_needing(Capabilities::WIDE_VECTORS, files!("wide-vector-c-calls"))
            .with_case_needing(Capabilities::WIDE_ALIGNMENT, files!("wide-alignment"))
    }

    /// Adds the standard cases for vectors, apart from those that pass one to C.
    pub fn with_vectors(mut self) -> Self {
        self.cases.extend(generate::vector_cases());
        self.with_random_vector_programs(0..20)
    }

    fn with_case_needing(mut self, needs: Capabilities, [(name, text)]: [(&str, &str); 1]) -> Self {
        self = self.with_case(name, text);
        self.cases.last_mut().expect("it has just been added").needs = needs;
        self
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

    /// Adds a random program with vectors for each seed. Those of odd seeds have wide ones.
    pub fn with_random_vector_programs(mut self, seeds: std::ops::Range<u64>) -> Self {
        self.cases.extend(seeds.map(generate::random_vector_program));
        self
    }

    /// Compiles every case for a processor, which this machine must be. It is x86-64-v2 at first.
    pub fn with_cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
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

    /// Has `watcher` told as each case begins.
    pub fn with_progress(self, watcher: impl Fn(Progress<'_>) + 'static) -> Self {
        Self { watcher: Box::new(watcher), ..self }
    }

    /// Runs each case, and again with [`Options::optimize`] if the backend honours that.
    /// Those that need a capability are only for a backend that has it. Those for
    /// [`Capabilities::WIDE_VECTORS`] are compiled for x86-64-v3, and run only if this machine is one.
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
        let jobs = self.jobs(description.capabilities);
        worker::run_all(backend, &jobs, self.time_limit, &self.watcher, &mut report);
        report
    }

    fn jobs(&self, has: Capabilities) -> Vec<(&Case, Options)> {
        let fits = |case: &Case, cpu| match case.needs {
            Capabilities::WIDE_VECTORS => has.vector_bytes(cpu) == 32,
            needs => cpu == self.cpu && has.contains(needs),
        };
        let mut jobs = Vec::new();
        for &cpu in Cpu::ALL.iter().filter(|cpu| cpu.includes(self.cpu)) {
            for optimize in [false, true] {
                if Cpu::native().includes(cpu)
                    && (!optimize || has.contains(Capabilities::OPTIMIZE))
                {
                    let options = Options { optimize, cpu, ..Options::default() };
                    let cases = self.cases.iter().filter(|case| fits(case, cpu));
                    jobs.extend(cases.map(|case| (case, options)));
                }
            }
        }
        jobs
    }
}

//! Random well-typed programs, checked against an evaluator that shares nothing with the compiler.
//!
//! `generate` makes a `tree` from a seed, `evaluate` says what it must print, `source` writes it as
//! Flan, and `shrink` cuts down one that fails. [`check`] drives them.

mod arithmetic;
mod evaluate;
mod generate;
mod shrink;
mod source;
mod tree;

use std::ops::Range;

use crate::{Backend, Output, Run, Sandbox};
use tree::Program;

/// A program and what it must print.
struct Case {
    program: Program,
    expected: String,
}

impl Case {
    /// Nothing if the program runs too long.
    fn new(program: Program) -> Option<Self> {
        Some(Self { expected: evaluate::output(&program)?, program })
    }

    fn from_seed(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| generate::program(seed, &mut random))
            .find_map(Self::new)
            .expect("it never ends")
    }
}

/// Runs the programs of `seeds`, packed into one file, on each backend, and as a dev build on
/// `dev`. A failure comes back shrunk, as a program for `tests/programs/`.
pub fn check(seeds: Range<u64>, backends: &[Backend], dev: Backend) -> Result<(), String> {
    let cases: Vec<Case> = seeds.map(Case::from_seed).collect();
    for (backend, dev_build) in
        backends.iter().map(|&backend| (backend, false)).chain([(dev, true)])
    {
        let runner = Runner { sandbox: Sandbox::new(), backend, dev_build };
        if runner.failure(&cases).is_some() {
            return Err(runner.report(&cases));
        }
    }
    Ok(())
}

/// The text of one seed's program, with its expected output.
pub fn show(seed: u64) -> String {
    annotated(&[Case::from_seed(seed)])
}

fn annotated(cases: &[Case]) -> String {
    let mut text = source::file(cases.iter().map(|case| &case.program));
    text.extend(
        cases.iter().flat_map(|case| case.expected.lines()).flat_map(|line| [";=> ", line, "\n"]),
    );
    text
}

struct Runner {
    sandbox: Sandbox,
    backend: Backend,
    dev_build: bool,
}

impl Runner {
    /// What `flan` did, if that was wrong.
    fn failure(&self, cases: &[Case]) -> Option<Output> {
        let path =
            self.sandbox.write("random.flan", source::file(cases.iter().map(|case| &case.program)));
        let mut command = self.sandbox.flan_on(self.backend);
        let output =
            command.arg("run").args(self.dev_build.then_some("--dev-build")).arg(path).run();
        let expected: String = cases.iter().map(|case| case.expected.as_str()).collect();
        (!output.status.success() || output.stdout != expected).then_some(output)
    }

    fn report(&self, batch: &[Case]) -> String {
        let mut cases = batch;
        while cases.len() > 1 {
            let halves: [&[Case]; 2] = cases.split_at(cases.len() / 2).into();
            let Some(half) = halves.into_iter().find(|half| self.failure(half).is_some()) else {
                break;
            };
            cases = half;
        }
        let shrunk;
        if let [case] = cases {
            let status = self.failure(cases).map(|output| output.status);
            // The same exit status keeps a wrong answer from shrinking into some other fault.
            let still_fails = |program: &Program| {
                Case::new(program.clone())
                    .is_some_and(|case| self.failure(&[case]).map(|output| output.status) == status)
            };
            shrunk = [Case::new(shrink::shrink(case.program.clone(), still_fails))
                .expect("it was evaluated")];
            cases = &shrunk;
        }
        let build = if self.dev_build { "dev" } else { "plain" };
        let actual = self
            .failure(cases)
            .map_or("it passed when run again".to_owned(), |output| output.to_string());
        format!(
            "seed {} fails on {} {build}:\n{}\n{actual}",
            cases[0].program.seed,
            self.backend,
            annotated(cases)
        )
    }
}

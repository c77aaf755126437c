//! The survey for the other targets. It takes a sample of the programs, unless `FLAN_TEST_TARGETS=all`.

use std::sync::Arc;

use flan_tests::cross::{self, Cross};
use flan_tests::{Backend, Run, Sandbox, signatures};
use libtest_mimic::{Failed, Trial};

use crate::collect::{self, Program};
use crate::expectation::Expectation;

/// The starts of names under `tests/programs`: those that meet the processor and the system most.
const SAMPLE: [&str; 12] = [
    "conditions/nested-cases",
    "coroutines/regions",
    "defer/and-exit",
    "imports/macros",
    "numbers/integer-casts",
    "simd/arithmetic",
    "system/arguments",
    "system/bad-pointer",
    "system/literals-are-read-only",
    "system/stack-overflow",
    "system/standard-streams",
    "targets/",
];
const SIGNATURES: usize = 40;

pub fn trials() -> Vec<Trial> {
    let is_whole = std::env::var_os("FLAN_TEST_TARGETS").is_some_and(|value| value == "all");
    let programs: Vec<_> = collect::programs().into_iter().map(Arc::new).collect();
    let is_named =
        |program: &Program, start| program.name.starts_with(&format!("tests/programs/{start}"));
    for start in SAMPLE {
        assert!(programs.iter().any(|program| is_named(program, start)), "there is no {start}");
    }
    let mut trials = Vec::new();
    for (target, backend) in cross::configurations() {
        for program in &programs {
            let runs = Expectation::read(&program.text)
                .is_ok_and(|it| !it.check_only && it.runs_on(&target.to_string()));
            // No package is installed for them.
            if runs
                && !program.text.contains(":package")
                && !program.is_fragment()
                && (is_whole || SAMPLE.iter().any(|start| is_named(program, start)))
            {
                let (name, program) =
                    (format!("{target}/{backend}/{}", program.name), program.clone());
                trials.push(Trial::test(name, move || check(&program, target, backend)));
            }
        }
        let check =
            move || Ok(signatures::check_cross(backend as u64, SIGNATURES, target, backend)?);
        trials.push(Trial::test(format!("{target}/{backend}/c-signatures"), check));
    }
    trials
}

fn check(program: &Program, target: Cross, backend: Backend) -> Result<(), Failed> {
    let (sandbox, expectation) = (Sandbox::new(), Expectation::read(&program.text)?);
    let mut flan = target.flan(&sandbox);
    flan.args(backend.options()).args(&expectation.options);
    let built = flan.args(["build", "-o", "program.exe"]).arg(program.place_in(&sandbox)).run();
    if !built.status.success() {
        return Err(built.into());
    }
    let mut runner = target.runner(&sandbox, "program.exe");
    Ok(expectation
        .judge(&runner.args(&expectation.arguments).run_with_input(&expectation.stdin))?)
}

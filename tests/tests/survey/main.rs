//! The survey: every program of the project, on every backend, plain and as a dev build.
//!
//! A program states what it must do in its own comments (see [`expectation`]), and [`collect`] says
//! where programs are found. Pass a name to run some: `cargo test --test survey defer`.

mod collect;
mod configuration;
mod expectation;
mod generated;
mod rejected;
mod targets;

use std::collections::BTreeMap;
use std::process::ExitCode;

use flan_tests::{Run, Sandbox};
use libtest_mimic::{Arguments, Failed, Trial};

use collect::Program;
use configuration::Configuration;
use expectation::Expectation;

fn main() -> ExitCode {
    let mut trials = generated::trials();
    trials.extend(rejected::trials());
    for program in collect::programs() {
        trials.push(Trial::test(program.name.clone(), move || survey(&program)));
    }
    trials.extend(targets::trials());
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    configuration::print_tally();
    conclusion.exit_code()
}

fn survey(program: &Program) -> Result<(), Failed> {
    let sandbox = Sandbox::new();
    let path = program.place_in(&sandbox);
    let expectation = Expectation::read(&program.text)?;
    if expectation.check_only || program.is_fragment() {
        let output = sandbox.flan().arg("check").arg(&path).run();
        return if output.status.success() { Ok(()) } else { Err(output.stderr.into()) };
    }

    // A fault of the front end shows everywhere alike, and is reported once.
    let mut complaints: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for configuration in Configuration::all() {
        if let Err(complaint) = configuration.judge(&sandbox, &path, &expectation) {
            complaints.entry(complaint).or_default().push(configuration.to_string());
        }
    }
    let report: String = complaints
        .iter()
        .map(|(complaint, names)| format!("on {}:\n{complaint}\n", names.join(", ")))
        .collect();
    if report.is_empty() { Ok(()) } else { Err(report.into()) }
}

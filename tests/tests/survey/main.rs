//! The survey: every program of the project, on every backend, plain and as a dev build.
//!
//! A program states what it must do in its own comments (see [`expectation`]), and [`collect`] says
//! where programs are found. Pass a name to run some: `cargo test --test survey defer`.

mod collect;
mod expectation;
mod generated;
mod rejected;

use std::fmt::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flan_tests::{Backend, Run, Sandbox};
use libtest_mimic::{Arguments, Failed, Trial};

use collect::Program;
use expectation::Expectation;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Match,
    Differ,
    Refused,
}

/// Verdicts so far, by backend, then plain or dev, then [`Verdict`].
static COUNTS: [[[AtomicUsize; 3]; 2]; 4] =
    [const { [const { [const { AtomicUsize::new(0) }; 3] }; 2] }; 4];

const BUILDS: [(&str, &[&str]); 2] = [("plain", &[]), ("dev", &["--dev-build"])];

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let mut trials = rejected::trials();
    trials.extend(generated::trials());
    for program in collect::programs() {
        trials.push(Trial::test(program.name.clone(), move || survey(&program)));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if !arguments.list {
        print_counts();
    }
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

    // Each distinct complaint, with the configurations that earned it.
    let mut complaints: Vec<(String, Vec<String>)> = Vec::new();
    for (backend, counts) in
        Backend::selected().into_iter().map(|backend| (backend, &COUNTS[backend as usize]))
    {
        for ((build, options), counts) in BUILDS.into_iter().zip(counts) {
            let mut command = sandbox.flan_on(backend);
            command.arg("run").args(options).args(&expectation.options).arg(&path);
            let output =
                command.arg("--").args(&expectation.arguments).run_with_input(&expectation.stdin);
            let Err(complaint) = expectation.judge(&output) else {
                counts[Verdict::Match as usize].fetch_add(1, Relaxed);
                continue;
            };
            let compiles = sandbox
                .flan_on(backend)
                .args(["build", "--emit=obj", "-o", "out.o"])
                .arg(&path)
                .run();
            let verdict =
                if compiles.status.success() { Verdict::Differ } else { Verdict::Refused };
            counts[verdict as usize].fetch_add(1, Relaxed);
            let complaint = if verdict == Verdict::Refused { compiles.stderr } else { complaint };
            let configuration = format!("{backend} {build}");
            match complaints.iter_mut().find(|(known, _)| *known == complaint) {
                Some((_, configurations)) => configurations.push(configuration),
                None => complaints.push((complaint, vec![configuration])),
            }
        }
    }
    let mut report = String::new();
    for (complaint, configurations) in &complaints {
        writeln!(report, "on {}:\n{complaint}", configurations.join(", "))?;
    }
    if complaints.is_empty() { Ok(()) } else { Err(report.into()) }
}

fn print_counts() {
    for backend in Backend::selected() {
        for ((build, _), counts) in BUILDS.into_iter().zip(&COUNTS[backend as usize]) {
            let [matched, differed, refused] = counts.each_ref().map(|count| count.load(Relaxed));
            println!(
                "{backend:<13}{build:<6} MATCH {matched:<5} DIFFER {differed:<5} REFUSED {refused}"
            );
        }
    }
}

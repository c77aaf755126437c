//! Runs cases for a target that this machine is not.
//!
//! The backend compiles each case, and a `main` that makes its calls and prints their results. So a
//! case is left out unless it is plain IR for that target: one library, whose only import from the
//! suite is `flan.test.fail`. Only its calls that return are made.

use std::fmt::Write;

use super::case::{self, Argument, Case, Expected, Run, Unit};
use super::execute::{Verdict, compile};
use super::{Failure, Progress, Report, Suite};
use crate::ir::{self, Literal, MarkerUse, Module, Type};
use crate::{Backend, Capabilities, Options, Target};

/// Links objects with the target's C library, runs the executable, and gives its standard output.
pub type Runner<'a> = &'a dyn Fn(&[Vec<u8>]) -> Result<String, String>;

const FAIL: &str = "flan.test.fail";
/// One function for all of a case's calls would be slow to compile.
const CALLS_IN_A_FUNCTION: usize = 100;

/// A call, its module, and what its results must be.
type Check<'a> = (&'a Run<'a>, &'a Module, &'a [Option<u64>]);

impl Suite {
    /// As [`run`](Self::run), for another of the backend's targets. It leaves out the cases that are
    /// particular to x86-64 Linux, which are those for frames, unwinding, linking and the C convention.
    ///
    /// Since API 1.5.
    pub fn run_for(&self, backend: &dyn Backend, target: Target, runner: Runner<'_>) -> Report {
        let description = backend.describe();
        let mut report =
            Report { backend: description.name, cases: 0, checks: 0, failures: vec![] };
        if let Err(problem) = backend.check_target(target) {
            report.failures.push(*Failure::new("starting", "a backend that is ready", problem));
            return report;
        }
        let mut jobs = self.jobs(description.capabilities);
        jobs.retain(|(case, _)| case.needs != Capabilities::WIDE_VECTORS);
        for (done, &(case, options)) in jobs.iter().enumerate() {
            let (failed, total) = (report.failures.len(), jobs.len());
            (self.watcher)(Progress { case: &case.name, done, failed, total });
            match execute(backend, case, Options { target, ..options }, runner) {
                Ok(0) => continue,
                Ok(checks) => report.checks += checks,
                Err(failure) => {
                    let case = format!(
                        "{}{}",
                        case.name,
                        if options.optimize { " (optimised)" } else { "" }
                    );
                    report.failures.push(Failure { case, ..*failure });
                }
            }
            report.cases += 1;
        }
        report
    }
}

fn is_portable(Unit { module, .. }: &Unit<'_>, target: Target) -> bool {
    let is_support = |name: &str| name.starts_with("flan.test.") && name != FAIL;
    let has_copy = |function: &ir::Function| {
        function
            .parameters()
            .any(|it| matches!(function.op(it), ir::Op::Parameter { by_value: 1.. }))
    };
    module.marker != MarkerUse::REQUIRE
        && !module.functions.iter().any(has_copy)
        && ir::verify_for(module, target.convention()).is_ok()
        && !module.symbols.iter().any(|symbol| is_support(&symbol.name))
}

/// Gives the number of calls that were checked.
fn execute(
    backend: &dyn Backend,
    case: &Case,
    options: Options,
    runner: Runner<'_>,
) -> Verdict<usize> {
    let text = (case.text)();
    let libraries = case::parse(&text)?;
    let [units] = &libraries[..] else { return Ok(0) };
    let runs = units.iter().flat_map(|unit| unit.runs.iter().map(|run| (run, &unit.module)));
    let checks = runs.filter_map(|(run, module)| match &run.expected {
        Expected::Results(expected) => Some((run, module, &expected[..])),
        Expected::Fails(_) | Expected::Faults | Expected::Overflows => None,
    });
    let checks: Vec<Check<'_>> = checks.collect();
    if checks.is_empty() || !units.iter().all(|unit| is_portable(unit, options.target)) {
        return Ok(0);
    }
    let driver = ir::parse(&driver(&checks)).expect("the driver is valid IR");
    let modules = units.iter().map(|unit| (&unit.module, options));
    let objects = modules.chain([(&driver, Options { optimize: false, ..options })]);
    let objects: Vec<_> = objects
        .map(|(module, options)| compile(backend, module, options))
        .collect::<Verdict<_>>()?;
    let printed = runner(&objects).map_err(|error| {
        Failure::new("linking and running", "a program that ends well", error)
            .showing(&units[0].module)
    })?;

    let mut words = printed.split_whitespace().map(|word| u64::from_str_radix(word, 16).ok());
    for &(run, module, expected) in &checks {
        let function = &module.functions[run.function];
        let actual = function.results.iter().map(|&ty| Some(Literal { ty, bits: words.next()?? }));
        let actual: Vec<_> = actual.map_while(|literal| literal).collect();
        if !case::results_match(expected, &actual) {
            let actual: Vec<_> = actual.iter().map(Literal::to_string).collect();
            return Err(Failure::new(run.call, run.expected_text, actual.join(", "))
                .showing(module.display_function(function)));
        }
    }
    Ok(checks.len())
}

/// The text of a module whose `main` prints the bits of each result, in hexadecimal.
fn driver(checks: &[Check<'_>]) -> String {
    let name = |&(run, module, _): &Check<'_>| {
        module.symbol(module.functions[run.function].symbol).name.to_string()
    };
    let names: std::collections::BTreeSet<_> = checks.iter().map(name).collect();
    let mut text: String = names.iter().map(|name| format!("import function @{name}\n")).collect();
    text += &format!(
        r#"import function @printf
           import function @abort
           local data @flan.test.format size 6 align 1 bytes "%llx\n"
           function c @{FAIL}() {{ call c @abort() unreachable }}
        "#
    );
    let mut main = String::new();
    for (part, checks) in checks.chunks(CALLS_IN_A_FUNCTION).enumerate() {
        _ = writeln!(main, "call @flan.test.part{part}()");
        _ = writeln!(text, "local function @flan.test.part{part}() {{ slot $word size 8 align 8");
        for (index, check @ &(run, module, _)) in checks.iter().enumerate() {
            let types = module.functions[run.function].results.iter().enumerate();
            let results: Vec<_> =
                types.clone().map(|(at, ty)| format!("%r{index}_{at}: {ty}")).collect();
            let arguments: Vec<_> =
                run.arguments.iter().map(|&argument| operand(argument)).collect();
            let (equals, name) = (if results.is_empty() { "" } else { "=" }, name(check));
            _ = writeln!(
                text,
                "{} {equals} call c @{name}({})",
                results.join(", "),
                arguments.join(", ")
            );
            for (at, _) in types {
                _ = writeln!(
                    text,
                    "store [$word], i64 0  store [$word], %r{index}_{at}  %w{index}_{at}: i64 = load [$word]
                     call c variadic @printf(@flan.test.format, %w{index}_{at})"
                );
            }
        }
        text += "return }\n";
    }
    text + &format!("function c @main() -> i32 {{ {main} return i32 0 }}")
}

/// A narrow argument is widened with junk.
fn operand(argument: Argument) -> String {
    const JUNK: u64 = 0xA5A5_A5A5;
    match argument {
        Argument::Scalar(Literal { ty, bits }) if ty.bytes() < 4 => {
            format!("i32 {:#x}", Type::I32.truncate(JUNK << (8 * ty.bytes()) | bits))
        }
        Argument::Scalar(Literal { ty, bits }) => format!("{ty} {bits:#x}"),
        Argument::Words { .. } => unreachable!("a case with such a parameter is left out"),
    }
}

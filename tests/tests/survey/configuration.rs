//! The ways that the survey runs a program, and its tally for each.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use flan_tests::{Backend, Output, Run, Sandbox};

use crate::expectation::Expectation;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Build {
    Plain,
    Dev,
    Debug,
    Executable,
    Checked,
    CheckedDev,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Configuration {
    backend: Backend,
    build: Build,
}

#[derive(Clone, Copy)]
enum Verdict {
    Match,
    Differ,
    Refused,
}

/// How many of each [`Verdict`] so far.
static TALLY: LazyLock<Mutex<HashMap<Configuration, [usize; 3]>>> = LazyLock::new(Mutex::default);

impl Configuration {
    /// Every backend, plain and as a dev build. The first also makes a stand-alone executable, and has
    /// its memory checked.
    /// Those that have `--debug` use it too, but for the slow optimised one.
    pub fn all() -> Vec<Self> {
        let backends = Backend::selected();
        let builds =
            backends.iter().flat_map(|&backend| [(backend, Build::Plain), (backend, Build::Dev)]);
        let debuggable = backends.iter().filter(|it| matches!(it, Backend::X86 | Backend::Llvm));
        builds
            .chain(debuggable.map(|&backend| (backend, Build::Debug)))
            .chain(
                [Build::Executable, Build::Checked, Build::CheckedDev].map(|it| (backends[0], it)),
            )
            .map(|(backend, build)| Self { backend, build })
            .collect()
    }

    /// Runs a program, tallies the verdict, and says what was wrong, if anything was.
    pub fn judge(
        self,
        sandbox: &Sandbox,
        program: &Path,
        expectation: &Expectation,
    ) -> Result<(), String> {
        let (verdict, result) = match expectation.judge(&self.run(sandbox, program, expectation)) {
            Ok(()) => (Verdict::Match, Ok(())),
            Err(complaint) => match self.build(sandbox, program, expectation) {
                built if built.status.success() => (Verdict::Differ, Err(complaint)),
                built => (Verdict::Refused, Err(built.stderr)),
            },
        };
        TALLY.lock().expect("nothing panics while it is held").entry(self).or_default()
            [verdict as usize] += 1;
        result
    }

    fn flan(self, sandbox: &Sandbox, expectation: &Expectation) -> Command {
        let mut command = sandbox.flan_on(self.backend);
        command.args(&expectation.options).args((self.build == Build::Debug).then_some("--debug"));
        command.args(
            matches!(self.build, Build::Checked | Build::CheckedDev).then_some("--check-memory"),
        );
        command
    }

    fn build(self, sandbox: &Sandbox, program: &Path, expectation: &Expectation) -> Output {
        self.flan(sandbox, expectation).args(["build", "-o", "executable"]).arg(program).run()
    }

    fn run(self, sandbox: &Sandbox, program: &Path, expectation: &Expectation) -> Output {
        let mut command = if self.build == Build::Executable {
            let built = self.build(sandbox, program, expectation);
            if !built.status.success() {
                return built;
            }
            Command::new(sandbox.path().join("executable"))
        } else {
            let mut flan = self.flan(sandbox, expectation);
            flan.arg("run")
                .args(matches!(self.build, Build::Dev | Build::CheckedDev).then_some("--dev-build"))
                .arg(program)
                .arg("--");
            flan
        };
        command
            .current_dir(sandbox.path())
            .args(&expectation.arguments)
            .run_with_input(&expectation.stdin)
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let build = match self.build {
            Build::Plain => "plain",
            Build::Dev => "dev",
            Build::Debug => "debug",
            Build::Executable => "executable",
            Build::Checked => "checked",
            Build::CheckedDev => "checked-dev",
        };
        formatter.pad(&format!("{} {build}", self.backend))
    }
}

pub fn print_tally() {
    let tally = TALLY.lock().expect("nothing panics while it is held");
    for configuration in Configuration::all() {
        if let Some([matched, differed, refused]) = tally.get(&configuration) {
            println!(
                "{configuration:<20} MATCH {matched:<5} DIFFER {differed:<5} REFUSED {refused}"
            );
        }
    }
}

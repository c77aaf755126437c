//! The results of tests in words, which are the same for `flan test` and for a live program.

use flan_runtime::agent::TestResult;
use flan_runtime::census::Usage;
use flan_session::Test;

use crate::describe;

#[derive(Default)]
pub struct Tally {
    pub passed: u32,
    pub failed: u32,
    /// How many of those that passed left blocks behind.
    pub leaked: u32,
}

impl Tally {
    /// Gives the lines for one more result.
    pub fn count(&mut self, test: &Test, result: &TestResult) -> String {
        let Test { name, file, line, .. } = test;
        let (verdict, details) = match &result.failure {
            Some(problem) => {
                self.failed += 1;
                (format!("FAIL {name} ({file}:{line})"), describe::problem(problem))
            }
            None => {
                self.passed += 1;
                self.leaked += u32::from(!result.leaks.is_empty());
                (format!("ok   {name}"), String::new())
            }
        };
        let details = details.lines().map(str::to_owned).chain(result.leaks.iter().map(leak));
        details.fold(verdict + "\n", |text, line| format!("{text}     {line}\n"))
    }

    pub fn summary(&self) -> String {
        let leaks = match self.leaked {
            0 => String::new(),
            count => format!(", {count} leaked memory"),
        };
        format!("{} passed, {} failed{leaks}\n", self.passed, self.failed)
    }
}

/// `leaked 2 blocks of Node, 32 bytes, allocated at main.flan:7:3`.
pub fn leak(Usage { type_name, place, blocks, bytes, .. }: &Usage) -> String {
    let at = place.as_ref().map(|at| format!(", allocated at {}", describe::place(at)));
    let blocks = format!("{blocks} block{}", if *blocks == 1 { "" } else { "s" });
    let bytes = format!("{bytes} byte{}", if *bytes == 1 { "" } else { "s" });
    format!("leaked {blocks} of {type_name}, {bytes}{}", at.unwrap_or_default())
}

//! What the suite found.

use std::fmt;

/// The outcome of a run. It prints as a summary, after the first failures in full.
#[derive(Clone, Debug)]
pub struct Report {
    /// The backend's name.
    pub backend: &'static str,
    /// How many cases were run.
    pub cases: usize,
    /// How many calls of compiled code gave the right result.
    pub checks: usize,
    /// The first failure of each case that failed.
    pub failures: Vec<Failure>,
}

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The name of the case that is beginning.
    pub case: &'a str,
    /// How many have ended.
    pub done: usize,
    /// How many of those have failed.
    pub failed: usize,
    /// How many the run has.
    pub total: usize,
}

/// One way in which a backend does not conform.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The case's name.
    pub case: String,
    /// What was being done, such as compiling, or a call with its arguments.
    pub action: String,
    /// What should have come of it.
    pub expected: String,
    /// What did.
    pub actual: String,
    /// The IR that was concerned.
    pub ir: String,
}

impl Failure {
    pub(super) fn new(
        action: impl ToString,
        expected: impl ToString,
        actual: impl ToString,
    ) -> Box<Self> {
        Box::new(Self {
            case: "before any case".into(),
            action: action.to_string(),
            expected: expected.to_string(),
            actual: actual.to_string(),
            ir: String::new(),
        })
    }

    pub(super) fn showing(mut self: Box<Self>, ir: impl ToString) -> Box<Self> {
        self.ir = ir.to_string();
        self
    }
}

impl Report {
    /// Whether some cases were run, and none failed.
    pub fn passed(&self) -> bool {
        self.cases > 0 && self.failures.is_empty()
    }
}

const SHOWN_IN_FULL: usize = 5;
const SHOWN_LINES: usize = 400;

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, action, expected, actual, ir } = self;
        writeln!(f, "FAILED {case}: {action}\n  expected: {expected}\n  actual:   {actual}")?;
        ir.lines().take(SHOWN_LINES).try_for_each(|line| writeln!(f, "  | {line}"))?;
        match ir.lines().skip(SHOWN_LINES).count() {
            0 => Ok(()),
            more => writeln!(f, "  | ... and {more} more lines"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backend, cases, checks, failures } = self;
        failures.iter().take(SHOWN_IN_FULL).try_for_each(|failure| writeln!(f, "{failure}"))?;
        for Failure { case, action, expected, actual, .. } in failures.iter().skip(SHOWN_IN_FULL) {
            writeln!(f, "FAILED {case}: {action}: expected {expected}, got {actual}")?;
        }
        if *cases == 0 && failures.is_empty() {
            return writeln!(f, "{backend}: no case for this backend has such a name");
        }
        let (passed, failed) = (cases.saturating_sub(failures.len()), failures.len());
        writeln!(f, "{backend}: {passed} cases passed, {failed} failed ({checks} calls checked)")
    }
}

//! What a program says of itself, in comments.
//!
//! | comment | meaning |
//! |---|---|
//! | `;=> text` | the next line of standard output |
//! | `;stderr text` | somewhere in standard error, after the text of the last such comment |
//! | `;exit 3` | the exit status, otherwise 0 |
//! | `;stdin text` | the next line of standard input |
//! | `;args a b` | the program's arguments |
//! | `;options a b` | options for `flan` |
//! | `;check-only` | check it, and do not run it |
//! | `;targets a b` | the only other targets whose C library has what it uses |

use flan_tests::Output;

#[derive(Default)]
pub struct Expectation {
    stdout: String,
    stderr: Vec<String>,
    exit: i32,
    pub stdin: String,
    pub arguments: Vec<String>,
    pub options: Vec<String>,
    pub check_only: bool,
    targets: Option<Vec<String>>,
}

impl Expectation {
    pub fn read(source: &str) -> Result<Self, String> {
        let mut expectation = Self::default();
        for line in source.lines() {
            let after = |marker: &str| {
                let (_, text) = line.split_once(marker)?;
                if text.is_empty() { Some(text) } else { text.strip_prefix(' ') }
            };
            if let Some(text) = after(";=>") {
                expectation.stdout.extend([text, "\n"]);
            } else if let Some(text) = after(";stderr") {
                expectation.stderr.push(text.to_owned());
            } else if let Some(text) = after(";exit") {
                expectation.exit = text.parse().map_err(|error| format!("{line}: {error}"))?;
            } else if let Some(text) = after(";stdin") {
                expectation.stdin.extend([text, "\n"]);
            } else if let Some(text) = after(";args") {
                expectation.arguments.extend(text.split_whitespace().map(String::from));
            } else if let Some(text) = after(";options") {
                expectation.options.extend(text.split_whitespace().map(String::from));
            } else if let Some(text) = after(";targets") {
                expectation.targets = Some(text.split_whitespace().map(String::from).collect());
            } else if after(";check-only").is_some() {
                expectation.check_only = true;
            }
        }
        Ok(expectation)
    }

    pub fn runs_on(&self, target: &str) -> bool {
        self.targets.as_ref().is_none_or(|targets| targets.iter().any(|it| it == target))
    }

    /// Says how `output` falls short, if it does.
    pub fn judge(&self, output: &Output) -> Result<(), String> {
        let mut faults = Vec::new();
        if output.timed_out {
            faults.push("it timed out".to_owned());
        } else if output.code() != Some(self.exit) {
            faults.push(format!("expected exit status {}, got {}", self.exit, output.status));
        }
        faults.extend(self.stdout_faults(&output.stdout));
        let mut rest = output.stderr.as_str();
        for text in &self.stderr {
            match rest.split_once(text.as_str()) {
                Some((_, after)) => rest = after,
                None => faults.push(format!("expected {text:?} in standard error")),
            }
        }
        if self.stderr.is_empty() && self.exit == 0 && !output.stderr.is_empty() {
            faults.push("expected nothing on standard error".to_owned());
        }
        if faults.is_empty() {
            Ok(())
        } else {
            Err(format!("{}\n{}", faults.join("\n"), output.stderr))
        }
    }

    /// The first few lines that differ.
    fn stdout_faults(&self, stdout: &str) -> Vec<String> {
        let [expected, actual] =
            [&self.stdout, stdout].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let show =
            |line: Option<&&str>| line.map_or("nothing".to_owned(), |line| format!("{line:?}"));
        (0..expected.len().max(actual.len()))
            .map(|index| (index + 1, expected.get(index), actual.get(index)))
            .filter(|(_, expected, actual)| expected != actual)
            .map(|(line, expected, actual)| {
                format!("line {line}: expected {}, got {}", show(expected), show(actual))
            })
            .take(5)
            .collect()
    }
}

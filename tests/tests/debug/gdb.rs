//! Runs gdb against a transcript.
//!
//! A line that starts with `(gdb) ` is a command, and the lines up to the next are its output.
//! Spacing does not count, `0x…` is any address, and a line of `...` is any number of lines.

use std::ffi::OsStr;

use flan_tests::binaries::tool;
use flan_tests::{Run, Sandbox};

const PROMPT: &str = "(gdb) ";

#[track_caller]
pub fn follow(
    sandbox: &Sandbox,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    transcript: &str,
) {
    // With its errors among its output, each shows under the command that caused it.
    let mut gdb = sandbox.tool("sh", "dash");
    gdb.args(["-c", "exec \"$0\" \"$@\" 2>&1"]).arg(tool("gdb", "gdb").get_program());
    gdb.env_remove("DEBUGINFOD_URLS");
    gdb.env("XDG_RUNTIME_DIR", sandbox.path()).env("LC_ALL", "C.UTF-8");
    gdb.args(["-batch", "-nx", "-iex", "set print thread-events off"]);
    gdb.args(["-iex", "set breakpoint pending on", "-iex", "set disable-randomization off"]);
    let steps: Vec<_> = transcript.split(PROMPT).skip(1).collect();
    for step in &steps {
        let command = step.lines().next().expect("a command follows the prompt");
        let echo = format!("echo {PROMPT}{}\\n", command.replace('\\', "\\\\"));
        gdb.args(["-ex", &echo, "-ex", command]);
    }
    let output = gdb.args(arguments).run();
    let answers: Vec<_> = output.stdout.split(PROMPT).skip(1).collect();
    assert_eq!(answers.len(), steps.len(), "{output}");
    for (step, answer) in steps.into_iter().zip(answers) {
        assert!(matches(&lines(step), &lines(answer)), "expected {step}\nbut: {output}");
    }
}

/// The output lines of one step, without what varies from run to run.
fn lines(step: &str) -> Vec<String> {
    let is_notice = |line: &&str| line.starts_with('[') || line.starts_with("Using host");
    let lines = step.lines().skip(1).map(str::trim).filter(|it| !it.is_empty() && !is_notice(it));
    let plain = |line: &str| {
        let line = line.split_once("\" hit ").map_or(line, |(_thread, rest)| rest);
        let mut parts = line.split("0x");
        let first = parts.next().unwrap_or_default().to_owned();
        let is_digit = |it: char| it.is_ascii_hexdigit() || it == '…';
        let line = parts.fold(first, |line, part| line + "0x…" + part.trim_start_matches(is_digit));
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    lines.map(plain).collect()
}

fn matches(expected: &[String], actual: &[String]) -> bool {
    match expected {
        [] => actual.is_empty(),
        [first, rest @ ..] if first == "..." => {
            (0..=actual.len()).any(|skipped| matches(rest, &actual[skipped..]))
        }
        [first, rest @ ..] => actual.first() == Some(first) && matches(rest, &actual[1..]),
    }
}

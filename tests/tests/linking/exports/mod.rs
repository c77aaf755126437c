//! `defexport`: libraries that C, C++ and Rust use, their headers, and `flan dev --host`.

mod header;
mod hosted;
mod libraries;

use flan_tests::manual::{blocks, follow_console, page};
use flan_tests::{Backend, Output, Run, Sandbox};

/// Writes `NAME.flan`, and builds it to `library`, whose extension says how.
#[track_caller]
fn build(sandbox: &Sandbox, backend: Backend, source: &str, library: &str) {
    try_build(sandbox, backend, source, library).success();
}

fn try_build(sandbox: &Sandbox, backend: Backend, source: &str, library: &str) -> Output {
    let (stem, extension) = library.split_once('.').unwrap();
    let file = format!("{}.flan", stem.trim_start_matches("lib"));
    sandbox.write(&file, source);
    let emit = if extension == "a" { "--emit=static" } else { "--emit=shared" };
    sandbox.flan_on(backend).args(["build", &file, emit, "-o", library]).run()
}

/// Runs a compiler with these words, and takes any warning for a failure.
#[track_caller]
fn compile(sandbox: &Sandbox, words: &str) {
    let (compiler, words) = words.split_once(' ').unwrap();
    let mut command = sandbox.tool(compiler, compiler);
    let output = command.args(["-Wall", "-Wextra", "-Werror"]).args(words.split(' ')).run();
    assert_eq!((output.stderr.as_str(), output.code()), ("", Some(0)));
}

fn run(sandbox: &Sandbox, program: &str) -> Output {
    sandbox.command(sandbox.path().join(program)).run()
}

#[test]
fn the_manuals_examples_run() {
    let (page, sandbox) = (page("exports.md"), Sandbox::new());
    for block in blocks(&page, "clojure").into_iter().chain(blocks(&page, "c")) {
        sandbox.write(block.split_whitespace().nth(1).unwrap(), block);
    }
    for output in follow_console(&sandbox, &page) {
        output.success();
    }
}

//! `import-c` and `flan bindgen`, with gcc as the judge of what a header means.

mod cache;
mod declarations;
mod layouts;
mod live;
mod names;
mod real;
mod translation;

use flan_tests::{Backend, Run, Sandbox};

/// Runs gcc quietly, and with the arithmetic that Flan has.
fn gcc(sandbox: &Sandbox, words: &str) {
    sandbox.gcc(&format!("-w -Wno-psabi -Wno-packed-bitfield-compat -fwrapv {words}"));
}

/// What a C program prints.
fn output_of_c(sandbox: &Sandbox, source: &str, options: &str) -> String {
    sandbox.write("twin.c", source);
    gcc(sandbox, &format!("twin.c -o twin {options}"));
    sandbox.command(sandbox.path().join("twin")).run().success()
}

fn run(sandbox: &Sandbox, source: &str) -> flan_tests::Output {
    sandbox.write("main.flan", source);
    sandbox.flan().args(["run", "main.flan"]).run()
}

/// Checks what a program prints on each backend, and as a dev build.
#[track_caller]
fn check_everywhere(sandbox: &Sandbox, source: &str, expected: &str) {
    sandbox.write("main.flan", source);
    let plain = Backend::selected().into_iter().map(|backend| (backend, None));
    for (backend, option) in plain.chain([(Backend::X86, Some("--dev-build"))]) {
        let output =
            sandbox.flan_on(backend).arg("run").args(option).arg("main.flan").run().success();
        assert_same_lines(&output, expected, &format!("{backend} {option:?}"));
    }
}

#[track_caller]
fn assert_same_lines(found: &str, expected: &str, what: &str) {
    let different =
        found.lines().zip(expected.lines()).filter(|(found, expected)| found != expected);
    let different: Vec<_> = different.take(10).collect();
    assert!(different.is_empty(), "{what}: Flan's, then C's: {different:#?}");
    assert_eq!(found.lines().count(), expected.lines().count(), "{what}");
}

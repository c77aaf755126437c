//! `flan-mode`. What it does is tested by ERT, in editors/emacs/test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use flan_tests::{Backend, Run, Sandbox, binaries};
use walkdir::WalkDir;

fn package() -> PathBuf {
    binaries::repository().join("editors/emacs")
}

/// The files under `directory` with this extension, but for what is built or downloaded.
fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let is_source = |entry: &walkdir::DirEntry| {
        !matches!(entry.file_name().to_str(), Some("target" | "node_modules" | ".git"))
    };
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().filter_entry(is_source);
    let paths = entries.map(|entry| entry.expect("the checkout can be read").into_path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Emacs in batch mode. It, and any `flan` that it starts, writes only in the sandbox.
fn emacs(sandbox: &Sandbox) -> Command {
    let mut emacs = sandbox.tool("emacs", "emacs-nox");
    for name in ["HOME", "TMPDIR", "XDG_RUNTIME_DIR"] {
        emacs.env(name, sandbox.path());
    }
    emacs.env("LC_ALL", "C.UTF-8");
    emacs.args(["--quick", "--batch", "--directory"]).arg(package());
    emacs
}

fn run_ert(file: &str, backend: Backend) {
    let sandbox = Sandbox::new();
    let settings = format!(
        r#"(setq flan-program (getenv "FLAN") flan-dev-arguments '("--backend={backend}"))"#
    );
    let mut emacs = emacs(&sandbox);
    emacs.env("FLAN", binaries::flan()).args(["--eval", &settings, "--load"]);
    emacs
        .arg(package().join("test").join(file))
        .args(["--funcall", "ert-run-tests-batch-and-exit"]);
    emacs.run_within(b"", Duration::from_secs(600)).success();
}

#[test]
fn edits() {
    run_ert("flan-editing-test.el", Backend::X86);
}

#[test]
fn drives_an_x86_daemon() {
    run_ert("flan-live-test.el", Backend::X86);
}

#[test]
fn drives_an_llvm_daemon() {
    run_ert("flan-live-test.el", Backend::Llvm);
}

#[test]
fn compiles_without_warnings_and_passes_checkdoc() {
    let sandbox = Sandbox::new();
    let check = "(dolist (file command-line-args-left)
                   (let ((byte-compile-dest-file-function (lambda (_) (make-temp-file \"elc\"))))
                     (byte-compile-file file)
                     (checkdoc-file file)))";
    // Each in an Emacs of its own, so that a missing `require` shows.
    for file in files(&package(), "el") {
        let output = emacs(&sandbox).args(["--load", "bytecomp", "--eval", check]).arg(&file).run();
        assert_eq!(output.stderr, "", "in {}", file.display());
        output.success();
    }
}

#[test]
fn indents_every_file_of_the_project_as_flan_fmt_does() {
    let sandbox = Sandbox::new();
    let mut formatted = Vec::new();
    for path in files(binaries::repository(), "flan") {
        let name = path.strip_prefix(binaries::repository()).expect("it is in the checkout");
        let text = fs::read_to_string(&path).ok();
        // Some tests of the reader are broken on purpose.
        if let Some(text) = text.and_then(|text| flan_format::format(&text).ok()) {
            formatted.push((sandbox.write(name, &text), text));
        }
    }
    assert!(formatted.len() > 100, "only {} files were found", formatted.len());

    let mut emacs = emacs(&sandbox);
    emacs.arg("--load").arg(package().join("test/flan-editing-test.el"));
    emacs.args(["--funcall", "flan-test-indent-files"]);
    emacs.args(formatted.iter().map(|(path, _)| path)).run().success();
    for (path, expected) in formatted {
        let indented = fs::read_to_string(&path).expect("Emacs wrote it");
        let difference = indented.lines().zip(expected.lines()).find(|(emacs, fmt)| emacs != fmt);
        assert_eq!(difference, None, "Emacs, then `flan fmt`, in {}", path.display());
    }
}

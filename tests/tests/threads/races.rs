//! The runtime's core, `std:thread` and the stopping of threads, under ThreadSanitizer.
//!
//! All are instrumented as they are written: the core by asking rustc for LLVM's pass, which stable
//! Rust allows, and the Flan code by giving clang its LLVM IR. The library is gcc's.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use flan_tests::{Output, Run, Sandbox, binaries};

/// What rustc's newer LLVM names, and the library lacks. The library does watch libc's three.
const GLUE: &str = "#include <string.h>
void *__tsan_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
void *__tsan_memmove(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *__tsan_memset(void *to, int byte, size_t size) { return memset(to, byte, size); }
__attribute__((weak)) void rust_eh_personality(void) {}";

const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// rustc, told to instrument the crate at `root`.
fn sanitizing_rustc(root: &str) -> Command {
    let mut rustc = binaries::tool("rustc", "rustup");
    rustc.current_dir(binaries::repository()).args([root, "--edition=2024", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=1", "-Ccodegen-units=1", "-Cpanic=abort"]);
    rustc.args(["-Cforce-frame-pointers=yes", "-Cdebuginfo=line-tables-only"]);
    rustc.args([
        "-Cpasses=forceattrs function(tsan)",
        "-Cllvm-args=-force-attribute=sanitize_thread",
    ]);
    rustc
}

/// The instrumented core, as an archive.
static CORE: LazyLock<PathBuf> = LazyLock::new(|| {
    let archive = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("libsanitized.a");
    let mut rustc = sanitizing_rustc("runtime/src/standalone.rs");
    rustc
        .args(["--crate-type=staticlib", "-o"])
        .arg(&archive)
        .run_within(b"", COMPILE_LIMIT)
        .success();
    archive
});

fn run_main(sandbox: &Sandbox, arguments: &[&str]) -> Output {
    let mut main = sandbox.command(sandbox.path().join("main"));
    main.env("TSAN_OPTIONS", "atexit_sleep_ms=0").args(arguments).run()
}

fn run_sanitized(source: &str) -> Output {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", source);
    sandbox.write("glue.c", GLUE);
    // The oldest LLVM writes text that every clang reads.
    let mut flan = sandbox.flan();
    flan.env("FLAN_LIBLLVM", "libLLVM-15.so.1");
    let module = flan.args(["build", "--llvm", "--emit=llvm-ir", "main.flan"]).run().success();
    let marked = module.lines().map(|line| match line.starts_with("attributes #") {
        true => line.replacen('{', "{ sanitize_thread", 1) + "\n",
        false => format!("{line}\n"),
    });
    sandbox.write("main.ll", String::from_iter(marked));

    let mut clang = sandbox.tool("clang", "clang");
    clang.args(["-c", "-fPIC", "-w", "-fsanitize=thread", "main.ll"]);
    clang.args(["-mllvm", "-opaque-pointers"]).run().success();
    let mut gcc = sandbox.tool("gcc", "gcc");
    gcc.args(["-fsanitize=thread", "glue.c", "main.o"]).arg(&*CORE).args(["-lm", "-o", "main"]);
    gcc.run().success();
    run_main(&sandbox, &[])
}

#[test]
fn the_runtime_has_no_race() {
    let output = run_sanitized(include_str!("sharing.flan"));
    assert_eq!(output.stderr, "");
    assert!(output.success().ends_with("3000 12 190\n"));
}

#[test]
fn the_library_has_no_race() {
    for name in ["atomics", "channels", "locks", "parallel-for", "variables"] {
        let path = binaries::repository().join(format!("tests/programs/threads/{name}.flan"));
        let output = run_sanitized(&std::fs::read_to_string(path).unwrap());
        assert!(!output.stderr.contains("ThreadSanitizer"), "in {name}: {output}");
        // One ends in an error on purpose.
        assert!(matches!(output.code(), Some(0 | 1)) && !output.stdout.is_empty(), "{output}");
    }
}

#[test]
fn a_race_is_seen_in_flan_code_and_in_the_core() {
    let report = run_sanitized(
        r#"(import thread "std:thread")
           (defvar count i64)
           (defvar arena Arena)
           (defn meddle [turns i64] ()
             (dotimes [_ turns] (sleep-ms 1) (+= count 1) (with-arena arena (new count))))
           (defn main [] ()
             (meddle 1)
             (let [other (thread/spawn meddle 50)]
               (meddle 50)
               (thread/join other)))"#,
    )
    .stderr;
    assert!(report.contains("Location is global 'flan.count'"), "{report}");
    assert!(report.contains("native/arena.rs"), "{report}");
}

#[test]
fn stopping_the_world_has_no_race_unless_it_is_hasty() {
    let sandbox = Sandbox::new();
    let mut rustc = sanitizing_rustc("tests/tests/threads/stopping/main.rs");
    let glue = sandbox.write("glue.c", GLUE);
    rustc.args(["-Clinker=gcc", "-Clink-arg=-fsanitize=thread", "-Cdefault-linker-libraries"]);
    rustc.arg(format!("-Clink-arg={}", glue.display())).arg("-o").arg(sandbox.path().join("main"));
    rustc.run_within(b"", COMPILE_LIMIT).success();

    let output = run_main(&sandbox, &[]);
    assert_eq!(output.stderr, "");
    output.success();
    let report = run_main(&sandbox, &["hasty"]).stderr;
    assert!(report.contains("data race") && report.contains("CELLS"), "{report}");
}

//! Building for other targets, and a backend's own targets and options. The survey runs programs on them.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use flan_plugin_api::{CConvention, ir};
use flan_tests::cross::Cross;
use flan_tests::live::eventually;
use flan_tests::{Run, Sandbox, binaries};
use serde_json::{Value, json};

use crate::{HELLO, with_main};

fn build(sandbox: &Sandbox, target: Cross) -> Command {
    let mut flan = target.flan(sandbox);
    flan.args(["build", "main.flan", "-o", "main.exe"]);
    flan
}

fn build_and_run(sandbox: &Sandbox, target: Cross) -> String {
    build(sandbox, target).run().success();
    target.runner(sandbox, "main.exe").run().success()
}

/// Makes `libpeer.a` of `peer.c`.
fn archive_peer(sandbox: &Sandbox, target: Cross) {
    fs::remove_file(sandbox.path().join("libpeer.a")).ok();
    target.tool(sandbox, "gcc").args(["-O1", "-c", "peer.c"]).run().success();
    target.tool(sandbox, "ar").args(["rcs", "libpeer.a", "peer.o"]).run().success();
}

fn with_paper(sandbox: &Sandbox) -> Command {
    let plugin = binaries::flan().with_file_name("examples/libpaper.so");
    let mut flan = sandbox.flan();
    flan.arg("--backend").arg(plugin);
    flan
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}

#[test]
fn a_windows_executable_is_named_so_needs_only_system_dlls_and_is_always_the_same() {
    let sandbox = with_main(HELLO);
    let build = || {
        Cross::Windows.flan(&sandbox).args(["build", "main.flan"]).run().success();
        fs::read(sandbox.path().join("main.exe")).unwrap()
    };
    assert!(build() == build());
    let headers = Cross::Windows.tool(&sandbox, "objdump").args(["-p", "main.exe"]).run().success();
    let mut needed: Vec<_> =
        headers.lines().filter_map(|it| it.trim().strip_prefix("DLL Name: ")).collect();
    needed.sort_unstable();
    assert_eq!(needed, ["KERNEL32.dll", "api-ms-win-core-synch-l1-2-0.dll", "msvcrt.dll"]);
}

#[test]
fn names_and_arguments_keep_every_character() {
    let sandbox = with_main(
        r#"(defn main [] ()
             (let [name (at (args) 0)]
               (write-file name "old")
               (write-file name (read-file "données/入力.txt"))
               (append-file name "\r\n")
               (println (args) (file-exists? name))))"#,
    );
    sandbox.write("données/入力.txt", "a\r\nb\n\x1a");
    for target in Cross::ALL {
        let name = format!("données/{target} 🎲.txt");
        build(&sandbox, target).run().success();
        let printed =
            target.runner(&sandbox, "main.exe").args([&name, "", "é \"q\""]).run().success();
        assert_eq!(printed, format!("[\"{name}\" \"\" \"é \\\"q\\\"\"] true\n"));
        assert_eq!(fs::read(sandbox.path().join(name)).unwrap(), b"a\r\nb\n\x1a\r\n");
    }
    assert_eq!(fs::read_dir(sandbox.path().join("données")).unwrap().count(), 3);
}

#[test]
fn a_file_on_windows_is_replaced_by_any_kind_of_path() {
    let sandbox = with_main(
        r#"(defn main [] ()
             (each [name (args)]
               (write-file name "old")
               (write-file name "new")
               (println (read-file name))))"#,
    );
    let folder = "a folder with a long name/".repeat(12);
    sandbox.write(format!("{folder}other"), "");
    build(&sandbox, Cross::Windows).run().success();
    let names = ["plain", r".\back", &format!("{folder}deep")];
    let printed = Cross::Windows.runner(&sandbox, "main.exe").args(names).run().success();
    assert_eq!(printed, "new\n".repeat(3));
    assert_eq!(fs::read_dir(sandbox.path().join(folder)).unwrap().count(), 2);
}

#[test]
fn a_header_has_the_targets_layouts_and_a_shared_library_is_found_beside_the_executable() {
    let sandbox = with_main(
        r#"(import-c c "peer.h")
           (import-c io "stdio.h")
           (link "./libpeer.so")
           (defmacro twice [x] `(* 2 ~x))
           (defn main [] ()
             (let [record (c/make 21)]
               (println (size-of c/Record) (c/measure) c/SYSTEM (twice record.count) record.wide record.letter)
               (io/puts "from C")))"#,
    );
    sandbox.write(
        "peer.h",
        "#include <stddef.h>
         #ifdef _WIN32
         #define SYSTEM 2
         #else
         #define SYSTEM 1
         #endif
         typedef struct { char letter; long count; wchar_t mark; char narrow : 2; int wide : 9; } Record;
         Record make(long count);
         int measure(void);",
    );
    sandbox.write(
        "peer.c",
        "#include \"peer.h\"
         Record make(long count) { return (Record){-1, count, 0, 1, -200}; }
         int measure(void) { return sizeof(Record); }",
    );
    for (target, expected) in
        [(Cross::Aarch64Linux, "24 24 1 42 -200 255"), (Cross::Windows, "16 16 2 42 -200 -1")]
    {
        target
            .tool(&sandbox, "gcc")
            .args(["-shared", "-fPIC", "peer.c", "-o", "libpeer.so"])
            .run()
            .success();
        assert_eq!(build_and_run(&sandbox, target), format!("{expected}\nfrom C\n"));
    }
}

#[test]
fn c_can_jump_over_flan_frames_and_call_from_its_own_threads() {
    let sandbox = with_main(
        r#"(link "./libpeer.a")
           (defextern attempt "attempt" [run (Fn [] ())] i32)
           (defextern give-up "give_up" [] ())
           (defextern on-thread "on_thread" [run (Fn [] ())] ())
           (defstruct Oops [code i64])
           (defn abandoned [] () (handler-case (give-up) (Oops [_] (println "a dead handler ran"))))
           (defn failing [] () (attempt abandoned) (attempt (fn [] () (error (Oops 7)))))
           (defn guarded [] () (handler-case (attempt failing) (Oops [oops] (println oops) 0)))
           (defn main [] () (guarded) (on-thread guarded))"#,
    );
    sandbox.write(
        "peer.c",
        "#include <setjmp.h>
         static jmp_buf *innermost;
         void give_up(void) { longjmp(*innermost, 1); }
         int attempt(void (*run)(void)) {
           jmp_buf here;
           innermost = &here;
           if (setjmp(here)) return 1;
           run();
           return 0;
         }
         #ifdef _WIN32
         #include <windows.h>
         void on_thread(void *run) { WaitForSingleObject(CreateThread(0, 0, run, 0, 0, 0), INFINITE); }
         #else
         #include <pthread.h>
         void on_thread(void *run) { pthread_t thread; pthread_create(&thread, 0, run, 0); pthread_join(thread, 0); }
         #endif",
    );
    for target in Cross::ALL {
        archive_peer(&sandbox, target);
        assert_eq!(build_and_run(&sandbox, target), "(Oops {:code 7})\n".repeat(2));
    }
}

#[test]
fn empty_structs_and_flexible_members_are_passed_as_gcc_does() {
    let sandbox = with_main(
        r#"(import-c c "peer.h")
           (link "./libpeer.a")
           (defn main [] ()
             (println (c/around 1 (c/nothing 7) 2) (c/sum (c/Open {:a 1 :b 2}) 3)))"#,
    );
    let header = "typedef struct {} Empty;
        typedef struct { float a, b, rest[]; } Open;
        Empty nothing(int kept);
        int around(int first, Empty empty, int last);
        float sum(Open open, float more);";
    sandbox.write("peer.h", header);
    sandbox.write(
        "peer.c",
        "#include \"peer.h\"
         static int last_kept;
         Empty nothing(int kept) { last_kept = kept; return (Empty){}; }
         int around(int first, Empty empty, int last) { return 100 * first + 10 * last_kept + last; }
         float sum(Open open, float more) { return open.a + 10 * open.b + 100 * more; }",
    );
    for target in Cross::ALL {
        archive_peer(&sandbox, target);
        assert_eq!(build_and_run(&sandbox, target), "172 321.0\n", "on {target}");
    }
}

#[test]
fn the_headers_of_windows_import_and_a_thread_of_its_own_has_a_true_backtrace() {
    let sandbox = with_main(
        r#"(import-c w "windows.h")
           (import-c io "stdio.h")
           (import-c lib "stdlib.h")
           (defstruct Oops [])
           (defn worker [_ (Ptr ())] u32 (error (Oops)))
           (defn main [] ()
             (io/printf "%d\n" (lib/atoi "42"))
             (w/WaitForSingleObject (w/CreateThread nil 0 worker nil 0 nil) w/INFINITE))"#,
    );
    build(&sandbox, Cross::Windows).run().success();
    let output = Cross::Windows.runner(&sandbox, "main.exe").run();
    assert_eq!(output.stdout, "42\n");
    let report = output.failure(1);
    assert_eq!(report.matches("worker").count(), 1, "{report}");
}

#[test]
fn a_closed_pipe_ends_a_windows_program_quietly() {
    let sandbox = with_main(r#"(defn main [] () (while true (println "y")))"#);
    build(&sandbox, Cross::Windows).run().success();
    let mut runner = Cross::Windows.runner(&sandbox, "main.exe");
    let mut child = runner.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    eventually("it has ended", || child.try_wait().unwrap().is_some());
    // A shell gives this status for SIGPIPE.
    assert_eq!(child.wait().unwrap().code(), Some(141));
}

#[test]
fn a_missing_symbol_or_library_is_reported_at_its_form() {
    for target in Cross::ALL {
        let sandbox =
            with_main("\n(defextern gone \"not_anywhere\" [] ())\n(defn main [] () (gone))");
        assert_has(
            &build(&sandbox, target).run().failure(1),
            &["defines `not_anywhere`", "main.flan:2"],
        );
        let sandbox = with_main("(link \"m\")\n(link \"not_anywhere\")\n(defn main [] ())");
        let wanted = format!("cannot find the library `not_anywhere` for {target}");
        assert_has(&build(&sandbox, target).run().failure(1), &[&wanted, "main.flan:2"]);
        assert!(!sandbox.path().join("main.exe").exists());
    }
}

#[test]
fn what_is_missing_says_what_to_install() {
    let sandbox = with_main(HELLO);
    let listed = |command: &mut Command| -> Value {
        serde_json::from_str(&command.args(["targets", "--json"]).run().success()).unwrap()
    };
    let all = listed(flan_tests::cross::with_runtimes(&mut sandbox.flan()));
    assert_eq!(all[0]["backends"], json!(["llvm", "x86"]));
    let ready = json!({"name": "x86_64-windows", "convention": "win64", "backends": ["llvm"], "ready": true, "missing": []});
    assert_eq!(all[2], ready);

    let bare = sandbox.flan().env("PATH", "").arg("targets").run().success();
    assert_has(
        &bare,
        &["x86_64-linux    yes", "aarch64-linux   no", "gcc-aarch64-linux-gnu", "install Rust"],
    );
    let no_linker = build(&sandbox, Cross::Windows).env("PATH", "").run().failure(1);
    assert_has(&no_linker, &["gcc-mingw-w64-x86-64-win32", "FLAN_CROSS_CC"]);
    let mut flan = sandbox.flan();
    flan.env("FLAN_RUST_SYSROOT", sandbox.path()).args([
        "build",
        "--target=aarch64-linux",
        "main.flan",
    ]);
    assert_has(&flan.run().failure(1), &["rustup target add aarch64-unknown-linux-gnu"]);
    // This machine's compiler has no MinGW files.
    let no_library = build(&sandbox, Cross::Windows).env("FLAN_CROSS_CC", "gcc").run().failure(1);
    assert_has(&no_library, &["has no C library", "mingw-w64-x86-64-dev"]);
}

#[test]
fn options_that_do_not_fit_are_refused() {
    let sandbox = with_main(HELLO);
    for (words, complaint) in [
        (
            "build --target=z80-cpm",
            "no target `z80-cpm` (it has: x86_64-linux, aarch64-linux, x86_64-windows)",
        ),
        ("build --target=aarch64-linux --x86", "the x86 backend has no target `aarch64-linux`"),
        ("build --target=aarch64-linux --cpu=x86-64-v3", "--cpu cannot be used for aarch64-linux"),
        ("build --target=aarch64-linux --emit=asm", "--emit=obj"),
        ("build --target=aarch64-linux --emit=shared", "only an executable"),
        ("run --target=x86_64-windows", "runs the program here"),
        ("dev --target=x86_64-windows", "runs the program here"),
        ("run -B level=3", "the x86 backend has no option `level` (it has none)"),
        ("run --llvm -B levle=3", "no option `levle` (it has: level)"),
        ("run --llvm -B level=9", "-B level is 1, 2 or 3"),
    ] {
        assert_has(
            &sandbox.flan().args(words.split(' ')).arg("main.flan").run().failure(1),
            &[complaint],
        );
    }
    assert_has(
        &sandbox.flan().args(["run", "-B", "level", "main.flan"]).run().failure(2),
        &["key=value"],
    );
    let mut here = sandbox.flan();
    here.args(["--target=x86_64-linux", "--release", "-Blevel=3", "main.flan"]);
    assert_eq!(here.run().success(), "hello []\n");
}

#[test]
fn a_plugin_brings_a_target_takes_options_and_links() {
    let sandbox = with_main(
        r#"(link "ink") (link "lib/pen.a")
           (defmacro answer [] `~(* 6 70707))
           (defextern triple "triple" [x i64] (Tuple i64 i64 i64))
           (defn main [] () (println (triple (answer))))"#,
    );
    let build = |options: &[&str]| {
        with_paper(&sandbox)
            .args(["build", "--target=pencil-paper", "main.flan"])
            .args(options)
            .run()
    };
    build(&["-B", "ink=red", "-B", "ink=a=b"]).success();
    let linked = fs::read_to_string(sandbox.path().join("main")).unwrap();
    let heading = "; links [\"ink\", \"lib/pen.a\"], runtime false\n; for pencil-paper in a=b\n";
    assert_has(&linked, &[heading, "424242", "call c_indirect @triple("]);
    // The IR is for the target's convention, and not this machine's.
    let module = ir::parse(&linked).unwrap();
    ir::verify_for(&module, CConvention::AAPCS64).unwrap();
    ir::verify(&module).unwrap_err();

    assert_has(
        &build(&["-Bink=dry"]).failure(1),
        &["the paper backend could not link: the ink is dry"],
    );
    assert_eq!(fs::read_to_string(sandbox.path().join("main")).unwrap(), linked);
    let here = with_paper(&sandbox).arg("main.flan").run().failure(1);
    assert_has(&here, &["no target `x86_64-linux` (it has: pencil-paper)"]);

    sandbox.write(
        "main.flan",
        r#"(defextern lanes "lanes" [] (Simd 4 f32)) (defn main [] () (println (lanes)))"#,
    );
    assert_has(&build(&[]).failure(1), &["has no vectors, so on pencil-paper"]);
}

#[test]
fn a_backends_options_and_what_it_loads_are_in_a_macros_key() {
    let sandbox = with_main("(defmacro one [] `1) (defn main [] () (println (one)))");
    let cached_after = |library: &str, options: &[&str]| {
        let mut flan = sandbox.flan();
        flan.env("FLAN_LIBLLVM", library)
            .args(["check", "--llvm", "main.flan"])
            .args(options)
            .run()
            .success();
        fs::read_dir(sandbox.cache_home().join("flan/objcache/llvm")).unwrap().count()
    };
    assert_eq!(cached_after("libLLVM-15.so.1", &[]), 1);
    assert_eq!(cached_after("libLLVM-15.so.1", &[]), 1);
    assert_eq!(cached_after("libLLVM-15.so.1", &["-Blevel=3"]), 2);
    assert_eq!(cached_after("libLLVM.so.22.1", &[]), 3);
}

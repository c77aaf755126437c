//! Plain libraries in other programs' processes.

use flan_tests::{Backend, Run, Sandbox};

use super::{build, compile, run, try_build};

/// Its symbols start with `NAME`. Its numbers come from `SEED`.
const COUNTER: &str = r#"
(defthreadvar mine i64)
(defvar starts i64)
(defvar seeds (Vec i64)
  (let [all (zero (Vec i64))]
    (+= starts 1)
    (sleep-ms 5)
    (push all SEED)
    all))

(defexport add "NAME_add" [n i64] i64
  (let [box (new (+ n (at seeds 0)))]
    (defer (free box))
    (+= mine (deref box))
    (handler-case (at seeds 1) (_ [_] mine))))

(defexport count-starts "NAME_starts" [] i64 (+= starts 100) starts)
(defexport show "NAME_show" [x f64] () (println "NAME" x))
"#;

fn counter(name: &str, seed: u32) -> String {
    COUNTER.replace("NAME", name).replace("SEED", &seed.to_string())
}

const TWO_LIBRARIES: &str = r#"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include "liba.h"
#include "libb.h"

static void *work(void *total) {
    for (int turn = 0; turn < 1000; turn++)
        *(int64_t *)total = a_add(1) + b_add(2);
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    int64_t totals[4];
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, work, &totals[index]);
    for (int index = 0; index < 4; index++) {
        pthread_join(threads[index], NULL);
        printf("%d ", (int)totals[index]);
    }
    a_show(0.5);
    b_show(1.5);
    int handlers = 0;
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action = {0};
        sigaction(signal, NULL, &action);
        handlers += action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    }
    printf("%d %d %d\n", (int)a_starts(), (int)b_starts(), handlers);
}
"#;

#[test]
fn two_libraries_serve_many_threads_however_they_are_linked() {
    for backend in Backend::selected() {
        let sandbox = Sandbox::new();
        for (name, seed, extension) in
            [("a", 10, "so"), ("b", 20, "so"), ("a", 10, "a"), ("b", 20, "a")]
        {
            build(&sandbox, backend, &counter(name, seed), &format!("lib{name}.{extension}"));
        }
        sandbox.write("main.c", TWO_LIBRARIES);
        compile(&sandbox, "gcc -c main.c");
        for libraries in ["./liba.so ./libb.so", "liba.a libb.a", "liba.a ./libb.so -no-pie"] {
            compile(&sandbox, &format!("gcc main.o {libraries} -lm -o main"));
            let expected = "33000 33000 33000 33000 a 0.5\nb 1.5\n101 101 0\n";
            assert_eq!(run(&sandbox, "main").success(), expected, "{backend}: {libraries}");
        }
        for (library, table) in [("liba.so", "--dynamic"), ("liba.a", "--extern-only")] {
            let mut nm = sandbox.tool("nm", "binutils");
            let names =
                nm.args([table, "--defined-only", "--just-symbols", library]).run().success();
            assert_eq!(names, "a_add\na_show\na_starts\n", "{backend}: {library}");
        }
        let report = sandbox.tool("eu-elflint", "elfutils").args(["--gnu-ld", "liba.so"]).run();
        assert_eq!(report.stdout, "No errors\n", "{backend}");
    }
}

/// Opens many copies at once, and closes each under a thread that has used it.
const OPENER: &str = r#"
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { COPIES = 12 };
static void *libraries[COPIES];
static pthread_barrier_t barrier;
static int64_t total;

static void *work(void *unused) {
    for (int copy = 0; copy < COPIES; copy++) {
        total += ((int64_t (*)(int64_t))dlsym(libraries[copy], "a_add"))(1);
        total += ((int64_t (*)(void))dlsym(libraries[copy], "a_starts"))();
    }
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

int main(void) {
    char path[32];
    pthread_barrier_init(&barrier, NULL, 2);
    for (int round = 0; round < 2; round++) {
        for (int copy = 0; copy < COPIES; copy++) {
            sprintf(path, "./copy%d.so", copy);
            if (!(libraries[copy] = dlopen(path, RTLD_NOW))) return puts(dlerror());
        }
        ((void (*)(double))dlsym(libraries[0], "a_show"))(2.5);
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        pthread_barrier_wait(&barrier);
        for (int copy = 0; copy < COPIES; copy++) dlclose(libraries[copy]);
        pthread_barrier_wait(&barrier);
        pthread_join(thread, NULL);
        printf("%d %s\n", (int)total, dlopen(path, RTLD_NOW | RTLD_NOLOAD) ? "kept" : "gone");
    }
}
"#;

#[test]
fn libraries_are_opened_and_closed() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", OPENER);
    compile(&sandbox, "gcc main.c -o main");
    let with_pool = "(import thread \"std:thread\")
                     (defvar pooled i64 (do (thread/parallel-for [_ 8] ()) 1))
                     (defvar spawned i64 (do (thread/join (thread/spawn (fn [_ i64] () ()) 0)) 1))";
    for (extra, expected) in [
        ("", "a 2.5\n1344 gone\na 2.5\n2688 gone\n"),
        (with_pool, "a 2.5\n1344 kept\na 2.5\n3888 kept\n"),
    ] {
        build(&sandbox, Backend::X86, &(counter("a", 10) + extra), "liba.so");
        for copy in 0..12 {
            let bytes = std::fs::read(sandbox.path().join("liba.so")).unwrap();
            sandbox.write(format!("copy{copy}.so"), bytes);
        }
        assert_eq!(run(&sandbox, "main").success(), expected);
    }
}

#[test]
fn cxx_calls_from_a_constructor_and_throws_through_an_export() {
    let source = r#"
(defextern host-name "host_name" [] i32)
(defvar base i32 (+ (host-name) 1))
(defexport apply "apply" [f (Fn [i32] i32)] i32
  (handler-case (f base) (_ [_] -1)))
(defexport checked "checked" [n i32] i32
  (handler-case (/ 100 n) (_ [_] -2)))
(defexport unchecked "unchecked" [n i32] i32
  (defer (println "deferred"))
  (/ 100 n))
"#;
    let host = r#"
#include <cstdio>
#include "liba.h"
extern "C" int host_name() { return 41; }
static int early = apply([](int32_t n) { return n; });
int main() {
    try { apply([](int32_t n) -> int32_t { throw n; }); } catch (int32_t n) { std::printf("%d %d\n", early, n); }
    std::printf("%d\n", checked(0));
    unchecked(0);
    std::puts("unreached");
}
"#;
    let sandbox = Sandbox::new();
    sandbox.write("main.cc", host);
    for library in ["liba.so", "liba.a"] {
        build(&sandbox, Backend::X86, source, library);
        compile(&sandbox, &format!("g++ main.cc ./{library} -o main"));
        let output = run(&sandbox, "main");
        assert_eq!(output.stdout, "42 42\n-2\ndeferred\n", "{output}");
        let report =
            "error: unhandled (DivideByZero {})\n  at a.flan:10:3\nbacktrace:\n  unchecked\n";
        assert_eq!(output.failure(1), report);
        let header = std::fs::read_to_string(sandbox.path().join("liba.h")).unwrap();
        assert!(header.contains("must define: host_name\n"), "{header}");
    }
    sandbox.flan().args(["check", "a.flan"]).run().success();
}

#[test]
fn a_library_can_check_its_memory() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.flan", r#"(defexport f "f" [] i64 (let [box (new 1)] (free box) (deref box)))"#);
    sandbox.flan().args(["build", "a.flan", "--emit=shared", "--check-memory"]).run().success();
    sandbox.write("main.c", "#include \"liba.h\"\nint main(void) { f(); }");
    compile(&sandbox, "gcc main.c ./liba.so -o main");
    assert!(run(&sandbox, "main").failure(1).contains("use of freed memory"));
}

#[test]
fn rust_links_both_kinds() {
    let sandbox = Sandbox::new();
    build(&sandbox, Backend::X86, &counter("a", 10), "liba.a");
    build(&sandbox, Backend::X86, &counter("b", 20), "libb.so");
    let host = r#"
        #[link(name = "a", kind = "static")]
        #[link(name = "b")]
        unsafe extern "C" { safe fn a_add(n: i64) -> i64; safe fn b_add(n: i64) -> i64; }
        fn main() { println!("{}", std::thread::spawn(|| a_add(1) + b_add(2)).join().unwrap()) }"#;
    sandbox.write("main.rs", host);
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    let words = ["--edition=2024", "main.rs", "-L.", "-Clink-arg=-Wl,-rpath,$ORIGIN"];
    sandbox.command(rustc).args(words).run().success();
    assert_eq!(run(&sandbox, "main").success(), "33\n");
}

#[test]
fn a_library_keeps_its_own_libraries_to_itself() {
    let sandbox = Sandbox::new();
    sandbox.write("inner.c", "static __thread int n; int inner(void) { return n += 3; }");
    sandbox.write("beside.c", "int beside(void) { return 4; }");
    compile(&sandbox, "gcc -c -fPIC inner.c");
    crate::ar(&sandbox, "rc libinner.a inner.o");
    compile(&sandbox, "gcc -shared -fPIC beside.c -o libbeside.so");
    let source = r#"(link "./libinner.a") (link "./libbeside.so")
        (defextern inner "inner" [] i32) (defextern beside "beside" [] i32)
        (defexport both "both" [] i32 (* (inner) (beside)))"#;
    build(&sandbox, Backend::X86, source, "liba.so");
    sandbox.write(
        "main.c",
        "#include \"liba.h\"\nint inner(void) { return 0; }\nint main(void) { return both(); }",
    );
    compile(&sandbox, "gcc main.c ./liba.so -rdynamic -o main");
    run(&sandbox, "main").failure(12);
}

#[test]
fn a_programs_libraries_call_its_exports() {
    let sandbox = Sandbox::new();
    sandbox.write("user.c", "int hook(int); int use_hook(void) { return hook(20) + 1; }");
    compile(&sandbox, "gcc -c -fPIC user.c");
    crate::ar(&sandbox, "rc libuser.a user.o");
    compile(&sandbox, "gcc -shared user.o -o libuser.so");
    for library in ["libuser.a", "libuser.so"] {
        let source = format!(
            r#"(link "./{library}") (defextern use-hook "use_hook" [] i32)
               (defexport hook "hook" [n i32] i32 (* n 2))
               (defn main [] () (println (use-hook) (hook 1)))"#
        );
        sandbox.write("main.flan", source);
        crate::check_output(&sandbox, "41 2\n");
        crate::live(&sandbox, |_, client| {
            client.eval(r#"(defexport hook "hook" [n i32] i32 (* n 3))"#).success();
            assert_eq!(client.value("(use-hook)"), "61");
        });
    }
}

#[test]
fn what_cannot_be_a_library_is_refused_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    let refusal = |source| try_build(&sandbox, Backend::X86, source, "liba.so").failure(1);
    let export = |symbol| format!("(defexport {symbol}-here \"{symbol}\" [] ())\n");
    assert!(refusal("(defn main [] ())").contains("this library exports nothing"));
    let (taken, twice) = (export("malloc"), export("f") + "(defexport g \"f\" [] ())");
    assert!(refusal(&taken).contains("`malloc` is a function of C's that Flan itself calls"));
    assert!(refusal(&twice).contains("`f` is exported twice"));
    let (header, fine) = (sandbox.write("liba.h", "int mine;"), export("f"));
    assert!(refusal(&fine).contains("the library's header would overwrite liba.h"));
    assert_eq!(std::fs::read_to_string(header).unwrap(), "int mine;");
    assert!(!sandbox.path().join("liba.so").exists());
    let error = sandbox.flan().args(["run", "a.flan"]).run().failure(1);
    assert!(error.contains("--emit=shared"), "{error}");
}

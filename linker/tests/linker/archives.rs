//! What a static library's members may hold. Each case runs loaded, and as an executable.

use std::fs;
use std::path::Path;
use std::process::Command;

use flan_linker::{Libraries, Library, Scope, link_executable, link_shared};
use tempfile::TempDir;

use crate::{call, compile, compile_with, execute, load, run};

const CALLER: &str = "long work(void); long answer(void) { return work(); }";

/// Makes `libNAME.a` with `ar`'s `mode`. gcc's default, for executables, holds unless `options` say.
fn archive(directory: &Path, name: &str, mode: &str, sources: &[&str], options: &str) -> String {
    let options: Vec<_> = ["-fPIE", "-O2"].into_iter().chain(options.split_whitespace()).collect();
    let path = directory.join(format!("lib{name}.a"));
    let mut ar = Command::new("ar");
    ar.current_dir(directory).arg(mode).arg(path.file_name().unwrap());
    for (number, source) in sources.iter().enumerate() {
        let object = format!("{name}{number}.o");
        fs::write(directory.join(&object), compile_with("gcc", source, &options)).unwrap();
        ar.arg(object);
    }
    run(&mut ar, "binutils");
    path.to_str().unwrap().into()
}

fn libraries(names: &[&str]) -> Libraries {
    let mut libraries = Libraries::default();
    names.iter().for_each(|name| libraries.add(name).unwrap());
    libraries
}

#[track_caller]
fn check_libraries(libraries: &Libraries, expected: i64) {
    let caller = compile(CALLER);
    assert_eq!(call(&load(&link_shared(&[&caller], libraries).unwrap()), "answer"), expected);
    let main = compile(r#"long answer(void); int main(void) { printf("%ld", answer()); }"#);
    assert_eq!(execute(&[&caller, &main], libraries), expected.to_string());
}

/// Checks `long work(void)`.
#[track_caller]
fn check(sources: &[&str], options: &str, expected: i64) {
    let directory = TempDir::new().unwrap();
    let path = archive(directory.path(), "case", "rcs", sources, options);
    check_libraries(&libraries(&[&path, "stdc++"]), expected);
}

#[test]
fn inline_functions_are_kept_once_and_exceptions_are_caught() {
    let header = r#"#include <stdexcept>
        __attribute__((noinline)) inline long next(bool fail) {
            static long count;
            if (fail) throw std::range_error("four");
            return ++count;
        }"#;
    let first = format!("{header} long other() {{ return next(false); }}");
    let second = format!(
        r#"{header} long other(); static std::string kept = "seven..";
        extern "C" long work() {{
            try {{ other(), next(true); }}
            catch (std::exception &e) {{ return 100 * next(false) + 10 * kept.size() + *e.what() % 10; }}
            return 0;
        }}"#
    );
    let directory = TempDir::new().unwrap();
    for (name, source) in [("first", &first), ("second", &second)] {
        let object = compile_with("g++", source, &["-fPIE", "-O2", "-g"]);
        fs::write(directory.path().join(name), object).unwrap();
    }
    run(
        Command::new("ar").args(["rcs", "a.a", "first", "second"]).current_dir(&directory),
        "binutils",
    );
    check_libraries(&libraries(&[directory.path().join("a.a").to_str().unwrap(), "stdc++"]), 272);
}

#[test]
fn constructors_run_in_order_of_priority() {
    let first = r#"long order; void other(void);
        __attribute__((constructor)) static void last(void) { order = order * 10 + 5; }
        __attribute__((constructor(900))) static void middle(void) { order = order * 10 + 3; }
        long work(void) { other(); return order; }"#;
    let second = r#"extern long order; void other(void) {}
        __attribute__((constructor(101))) static void early(void) { order = order * 10 + 2; }
        static void old(void) { order = order * 10 + 4; }
        __attribute__((section(".ctors.60000"), used)) static void (*entry)(void) = old;
        __attribute__((visibility("hidden"))) void hook(void) { order = 1; }
        __asm__(".pushsection .init; call hook; .popsection");"#;
    check(&[first, second], "", 12345);
}

#[test]
fn common_symbols_are_merged_at_their_largest() {
    let first = "long shared[1], after, set; void fill(void);
        long work(void) { fill(); return shared[0] + after + set; }";
    let second = "long shared[64], set = 40;
        void fill(void) { for (int i = 0; i < 64; i++) shared[i] = 2; }";
    check(&[first, second], "-fcommon", 42);
    check(&["long given; long work(void) { return given; }", "long given = 7;"], "-fcommon", 7);
}

#[test]
fn an_indirect_function_has_one_address() {
    let first = r#"__attribute__((target_clones("sse4.2", "default"))) long cloned(long n) { return n + 1; }
        static long forty(void) { return 40; }
        static void *choose(void) { return forty; }
        long selected(void) __attribute__((ifunc("choose")));
        long (*volatile stored)(void) = selected;"#;
    let second = "extern long cloned(long), selected(void), (*volatile stored)(void);
        long work(void) { return selected() + (stored == selected) + (stored() == 40); }";
    check(&[first, second], "", 42);
}

#[test]
fn the_compilers_helpers_are_there() {
    let source = r#"long work(void) {
        volatile __int128 large = (__int128)40 << 70, divisor = (__int128)1 << 70;
        volatile _Complex double i = 1.0i;
        return large / divisor + !!__builtin_cpu_supports("sse2") - (long)__real__(i * i);
    }"#;
    check(&[source], "", 42);
}

#[test]
fn thread_local_variables_work_in_every_model() {
    let first = "__thread long shared = 30; static __thread volatile int own = 4, zero;
        long step(void) { own = own + 2; zero = zero + 1; return own + zero; }";
    let second = "#include <pthread.h>
        extern __thread long shared; long step(void);
        static void *other(void *result) { *(long *)result = step() + shared++; return 0; }
        long work(void) {
            long mine, theirs; pthread_t thread;
            step(), other(&mine);
            pthread_create(&thread, 0, other, &theirs), pthread_join(thread, 0);
            return 100 * mine + theirs;
        }";
    for options in [
        "-g",
        "-ftls-model=local-exec",
        "-fPIC -g3",
        "-fPIC -ftls-model=initial-exec",
        "-fPIC -mtls-dialect=gnu2",
    ] {
        check(&[first, second], options, 4037);
    }
}

#[test]
fn code_for_an_executable_uses_the_c_librarys_own_variables() {
    let source = r#"
        #include <stdio.h>
        #include <time.h>
        #include <unistd.h>
        extern void (*error_print_progname)(void);
        static volatile long calls;
        static void count(void) { calls++; }
        __attribute__((noinline)) static long seventh(long a, long b, long c, long d, long e, long f, FILE *g) {
            __asm__("" : "+r"(g));
            return g == stderr;
        }
        long work(void) {
            long kept = 1, pushed;
            optind = 2, error_print_progname = count;
            int option = getopt(4, (char *[]){"name", "-a", "-b", "7", 0}, "ab:");
            __asm__ volatile("add optind(%%rip), %%esi" : "+S"(kept) : : "memory");
            __asm__ volatile("push stderr(%%rip); pop %0" : "=r"(pushed) : : "memory");
            __asm__ volatile("call *error_print_progname(%%rip)" : : : "rax", "r11", "memory");
            error_print_progname();
            error_print_progname = 0;
            return (option == 'b') + (*optarg == '7') + 10 * kept + 100 * calls
                + 1000 * seventh(0, 0, 0, 0, 0, 0, (FILE *)pushed) + 10000 * (tzname[1] != 0);
        }"#;
    for options in ["-O0", "-Os", ""] {
        check(&[source], options, 11_252);
    }
}

#[test]
fn sections_of_one_name_lie_between_their_bounds() {
    let entry = |value| {
        format!(
            r#"__attribute__((section("scores"), used)) static long entry = {value}; long pad{value} = 1;"#
        )
    };
    let first = entry(40)
        + "extern long __start_scores[], __stop_scores[], pad2; _Alignas(16384) char wide[1];
           long work(void) {
               char *volatile address = wide;
               long sum = pad2 - 1 + (long)address % 16384;
               for (long *it = __start_scores; it < __stop_scores; it++) sum += *it;
               return sum;
           }";
    check(&[&first, &entry(2)], "", 42);
}

#[test]
fn larger_code_models_and_old_symbol_versions_work() {
    let source = r#"#include <stdlib.h>
        __asm__(".symver realpath, realpath@GLIBC_2.2.5");
        static char table[100000] = {[99999] = 41}; volatile int last = 99999;
        long work(void) { return table[last]++ + !realpath("/", 0); }"#;
    for options in ["-mcmodel=medium", "-fPIC -mcmodel=large"] {
        check(&[source], options, 42);
    }
}

#[test]
fn compressed_debugging_sections_are_expanded() {
    let source = "#include <stdio.h>\nlong work(void) { return BUFSIZ; }";
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let directory = TempDir::new().unwrap();
        let options = format!("-g3 -Wa,--compress-debug-sections={format}");
        let path = archive(directory.path(), "small", "rcs", &[source], &options);
        let (main, program) = (compile("int main(void) { work(); }"), directory.path().join("out"));
        link_executable(&[&main], &libraries(&[&path]), &program).unwrap();
        let place = run(Command::new("addr2line").arg("-se").arg(&program).arg("work"), "binutils");
        assert_eq!(place, "input.c:2\n", "{format}");
    }
}

#[test]
fn thin_archives_in_a_scripts_group_use_one_another() {
    let directory = TempDir::new().unwrap();
    let there = ["long work(void) { return back() + 1; }", "int again(void) { return 40; }"];
    archive(directory.path(), "there", "rcsT", &there, "");
    archive(directory.path(), "back", "rcsT", &["int back(void) { return again() + 1; }"], "");
    let script = directory.path().join("libboth.a");
    fs::write(&script, "GROUP ( libthere.a -l:libback.a -lm )").unwrap();
    check_libraries(&libraries(&[script.to_str().unwrap()]), 42);
}

#[test]
fn what_cannot_be_linked_is_named_with_its_member() {
    let address = "static int own; int *work(void) { return &own; }";
    for (source, options, expected) in [
        (address, "-flto", "it was compiled with -flto"),
        (address, "-fno-pie", "not position-independent; compile with -fPIC"),
        ("void work(void) { _Znwm(); }", "", "C++ code needs the library `stdc++`"),
    ] {
        let directory = TempDir::new().unwrap();
        let libraries = libraries(&[&archive(directory.path(), "bad", "rcs", &[source], options)]);
        let image = link_shared(&[&compile(CALLER)], &libraries).unwrap();
        let main = compile("int main(void) { work(); }");
        for error in [
            Library::load(&image, Scope::Local).err().unwrap().to_string(),
            link_executable(&[&main], &libraries, &directory.path().join("out"))
                .unwrap_err()
                .to_string(),
        ] {
            assert!(error.contains("libbad.a(bad0.o)") && error.contains(expected), "{error}");
        }
    }
    let directory = TempDir::new().unwrap();
    let unindexed = archive(directory.path(), "bad", "rcS", &[address], "");
    assert!(Libraries::default().add(&unindexed).unwrap_err().to_string().contains("ranlib"));
}

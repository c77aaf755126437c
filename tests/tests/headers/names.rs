//! Names that mean something else in Flan, and macros that stand for names.

use flan_tests::Sandbox;

use crate::{check_everywhere, run};

#[test]
fn names_that_flan_needs_keep_their_spelling() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "own.h",
        "typedef struct { int items[2]; } Array; typedef int *Ptr; typedef int (*Fn)(int);
         static inline int set(int x) { return x + 1; }
         static inline int set_(int x) { return x + 2; }
         static inline int match(Array *a, Fn f) { return f(a->items[1]) + set_(0); }",
    );
    let program = r#"(import-c c "own.h")
      (defn main [] () (println (c/set 0) (c/set_ 0) (c/match (c/Array [3 4]) c/set) (size-of c/Ptr)))"#;
    assert_eq!(run(&sandbox, program).success(), "1 2 7 8\n");
}

#[test]
fn referring_to_all_leaves_flan_its_own_free_and_arithmetic() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "own.h",
        "#include <stdlib.h>\n#include <math.h>\nstatic inline int clamp(int x) { return x & 7; }",
    );
    let program = r#"(import-c c "own.h" :refer :all)
      (defn main [] ()
        (free (new 3))
        (c/free (malloc 8))
        (println (abs -1.5) (sqrt (f32 4)) (clamp 9) (atoi "12")))"#;
    assert_eq!(run(&sandbox, program).success(), "1.5 2.0 1 12\n");
    let listed = r#"(import-c c "own.h" :refer [free malloc]) (defn main [] () (free 1))"#;
    assert!(run(&sandbox, listed).failure(1).contains("expected (Ptr ())"));
}

#[test]
fn macros_that_name_fields_are_fields() {
    let program = r#"(import-c stat "sys/stat.h") (import-c sig "signal.h") (import-c net "netinet/in.h")
      (defn main [] ()
        (let [status (stat/struct_stat {:st_mtime 5}) action (zero sig/sigaction) address (zero net/in6_addr)]
          (+= status.st_mtime 1)
          (set action.sa_handler sig/SIG_IGN)
          (set (at address.s6_addr 15) 1)
          (println status.st_mtim.tv_sec (offset-of stat/stat st_mtime) (sig/sigaction sig/SIGUSR1 action nil))
          (println (sig/raise sig/SIGUSR1) (at address.s6_addr32 3))))"#;
    check_everywhere(&Sandbox::new(), program, "6 88 0\n0 16777216\n");
}

#[test]
fn a_bad_alias_is_an_error_in_its_struct() {
    for (aliases, expected) in [
        ("[b a.absent]", "the alias `b` leads to no field"),
        ("[b b]", "the alias `b` leads to no field"),
        ("[a a]", "`a` is a field already"),
        ("[b]", ":alias [name field.inner ...]"),
    ] {
        let program =
            format!("(defstruct S :alias {aliases} [a i64])\n(defn main [] () (println (zero S)))");
        let error = run(&Sandbox::new(), &program).failure(1);
        assert!(error.contains(expected) && error.contains("main.flan:1:"), "{error}");
    }
}

#[test]
fn macros_take_records_and_stand_for_variables() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "own.h",
        r#"#include <stdatomic.h>
           #include <stdio.h>
           #include <sys/select.h>
           typedef struct { float across, down; atomic_int users; } Arrow;
           #define DOT(a, b) ((a)->across * (b)->across + (a)->down * (b)->down)
           #define LOADED(x) (x)
           #define output LOADED(stdout)
           #define SIGNATURE "\x89PNG""#,
    );
    let program = r#"(import-c c "own.h")
      (defn main [] ()
        (let [ready (zero c/fd_set)]
          (c/FD_SET 70 ready)
          (println (c/FD_ISSET 70 ready) (c/FD_ISSET 6 ready) (c/DOT (c/Arrow 1 2 0) (c/Arrow 3 4 0)))
          (println (= c/output c/stdout) (= c/output c/NULL) (c/fflush c/NULL) (deref c/SIGNATURE))))"#;
    check_everywhere(&sandbox, program, "1 0 11.0\ntrue false 0 137\n");
}

#[test]
fn a_library_that_is_one_header_needs_no_other_file() {
    let program = r#"(import-c out "stb/stb_image_write.h" :define ["STB_IMAGE_WRITE_IMPLEMENTATION"])
      (import-c in "stb/stb_image.h" :define ["STB_IMAGE_IMPLEMENTATION" "STBI_NO_SIMD"])
      (defn main [] ()
        (out/stbi_write_png "two.png" 2 1 3 "abcdef" 6)
        (let [width (i32 0) other (i32 0)]
          (println (slice-from (in/stbi_load "two.png" (addr width) (addr other) (addr other) 0) 6) width)))"#;
    assert_eq!(run(&Sandbox::new(), program).success(), "[97 98 99 100 101 102] 2\n");
}

#[test]
fn a_build_finds_names_that_it_has_not_read() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "own.h",
        "/** The first. */\nenum { FIRST = 1 };\n#define SECOND 2\nint third(int);",
    );
    let made = r#"(import-c c "own.h" :refer :all)
      (defmacro joined [a b] (symbol (format "{}{}" a b)))
      (defn main [] () (println (joined SEC OND) c/FIRST))"#;
    assert_eq!(run(&sandbox, made).success(), "2 1\n");
    for (options, form, expected) in [
        ("", "c/SECOMD", "SECOND"),
        (":refer :all", "SECOMD", "`SECOND`"),
        (":refer [SECOMD]", "1", "`SECOND`"),
        ("", "(c/third)", "own.h:"),
        ("", "(c/third 1)", "no linked library defines `third`"),
    ] {
        let program =
            format!(r#"(import-c c "own.h" {options}) (defn main [] () (println {form}))"#);
        let error = run(&sandbox, &program).failure(1);
        assert!(error.contains(expected), "{error}");
    }
}

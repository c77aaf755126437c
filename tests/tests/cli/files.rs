//! Files as people save them, wherever they keep them.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use flan_tests::{Run, Sandbox};

use crate::{HELLO, with_main};

#[test]
fn a_file_works_however_it_was_saved() {
    let clean = "; a comment\n(defn größe [] string \"two\nlines\")\n\
                 (defn main [] ()\n  (println (größe)))\n";
    let faulty = clean.replace("(größe))", "(größe) nope)");
    let variants: [fn(&str) -> String; 6] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.replace("\n  ", "\n\t\t"),
        |text| text.trim_end().into(),
        |text| text.replacen("; a comment", "#!/usr/bin/env flan", 1),
    ];
    for variant in variants {
        assert_eq!(
            with_main(variant(clean)).flan().arg("main.flan").run().success(),
            "two\nlines\n"
        );
        let errors = with_main(variant(&faulty)).flan().arg("main.flan").run().failure(1);
        assert!(errors.contains("main.flan:5:20"), "{errors}");
    }
}

#[test]
fn imports_are_relative_to_the_real_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "my game/größe.flan",
        "(import a \"lib/a.flan\")\n(import b \"b.flan\")\n\
         (defn main [] () (a/bump) (println b/count))",
    );
    sandbox
        .write("my game/lib/a.flan", "(import b \"../b.flan\")\n(defn bump [] () (+= b/count 1))");
    sandbox.write("my game/b.flan", "(defvar count i64 41)");
    symlink("my game/größe.flan", sandbox.path().join("link.flan")).unwrap();
    for path in ["my game/größe.flan", "link.flan"] {
        assert_eq!(sandbox.flan().arg(path).run().success(), "42\n");
    }
}

#[test]
fn a_library_path_is_relative_to_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("game/answer.c", "int answer(void) { return 42; }");
    sandbox.write(
        "game/main.flan",
        r#"(link "./libanswer.so") (defextern answer "answer" [] i32)
           (defn main [] () (println (answer)))"#,
    );
    sandbox.gcc("-shared -fPIC game/answer.c -o game/libanswer.so");
    assert_eq!(sandbox.flan().arg("game/main.flan").run().success(), "42\n");
}

#[test]
fn a_build_never_overwrites_a_source() {
    let sandbox = with_main("(import lib \"lib.flan\")\n(defn main [] () ())");
    sandbox.write("lib.flan", "(defvar x i64)");
    sandbox.write("script", HELLO);
    symlink("lib.flan", sandbox.path().join("alias")).unwrap();
    for words in [
        &["main.flan", "-o", "main.flan"][..],
        &["main.flan", "-o", "alias"],
        &["main.flan", "--emit=ir", "-o", "./lib.flan"],
        &["script"],
    ] {
        assert!(sandbox.flan().arg("build").args(words).run().failure(1).contains("overwrite"));
    }
    assert_eq!(fs::read_to_string(sandbox.path().join("lib.flan")).unwrap(), "(defvar x i64)");
    assert_eq!(fs::read_to_string(sandbox.path().join("script")).unwrap(), HELLO);
}

#[test]
fn a_failed_build_leaves_the_old_output() {
    let sandbox = with_main("(defextern f \"no_such_function\" [] ())\n(defn main [] () (f))");
    sandbox.write("main", "the old one");
    sandbox.flan().args(["build", "main.flan"]).run().failure(1);
    assert_eq!(fs::read_to_string(sandbox.path().join("main")).unwrap(), "the old one");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = with_main("(defn main [] () (while true (println \"y\")))");
    for words in
        [&["main.flan"][..], &["build", "--emit=ir", "main.flan"], &["expand", "main.flan"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output =
            sandbox.flan().args(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}

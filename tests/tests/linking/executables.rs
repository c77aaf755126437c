//! Finding shared libraries again, wherever a program runs.

use std::fs;

use flan_tests::{Run, Sandbox, binaries, manual};

use crate::{check_output, gcc};

/// A game in `game/`, whose library has another's soname and needs one that is not named.
fn game() -> Sandbox {
    let sandbox = Sandbox::new();
    gcc(
        &sandbox,
        "int low(void) { return 40; }",
        "game/lib/low.c -shared -fPIC -o game/lib/liblow.so",
    );
    let options = "-shared -fPIC -Lgame/lib -llow -Wl,-soname,libhigh.so.3 -o game/lib/libhigh.so";
    gcc(&sandbox, "int high(void) { return low() + 2; }", &format!("high.c {options}"));
    sandbox.write("game/api.flan", r#"(link "lib/libhigh.so") (defextern high "high" [] i32)"#);
    sandbox.write(
        "main.flan",
        r#"(import api "game/api.flan") (defn main [] () (println (api/high)))"#,
    );
    sandbox
}

#[test]
fn a_game_moves_with_its_libraries_or_without() {
    let sandbox = game();
    check_output(&sandbox, "42\n");
    let at = |name: &str| sandbox.path().join(name);
    let check =
        |name: &str| assert_eq!(sandbox.command(at(name)).run().success(), "42\n", "{name}");
    fs::create_dir(at("game/bin")).unwrap();
    for output in ["game/play", "game/bin/play"] {
        sandbox.flan().args(["build", "main.flan", "-o", output]).run().success();
    }

    fs::rename(at("built"), at("game/bin/alone")).unwrap();
    check("game/bin/alone");
    fs::rename(at("game"), at("moved")).unwrap();
    check("moved/play");
    check("moved/bin/play");
    fs::rename(at("moved/lib"), at("flat")).unwrap();
    fs::rename(at("moved/play"), at("flat/play")).unwrap();
    check("flat/play");
}

#[test]
fn an_executable_needs_the_glibc_that_the_manual_says() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", "(defn main [] () (println (pow 2.0 (f64 (len (args))))))");
    check_output(&sandbox, "1.0\n");
    let imports = sandbox.tool("nm", "binutils").args(["-D", "built"]).run().success();
    let minors =
        imports.lines().filter_map(|line| line.split_once("@GLIBC_2.")?.1.parse::<u32>().ok());
    let manual = manual::page("linking.md");
    assert!(manual.contains(&format!("needs glibc 2.{}", minors.max().unwrap())), "{imports}");
}

#[test]
fn a_program_runs_in_a_pid_namespace_that_has_the_outer_proc() {
    let sandbox = game();
    let mut command = sandbox.tool("unshare", "util-linux");
    command.args(["--user", "--map-root-user", "--pid", "--fork"]).arg(binaries::flan());
    assert_eq!(command.args(["run", "main.flan"]).run().success(), "42\n");
}

//! Finding named libraries, and binding to them alike in both kinds of output.

use std::fs;
use std::path::Path;
use std::process::Command;

use flan_linker::{Libraries, link_shared};

use crate::{call, compile, compile_to, execute, is_alone, load, run};

fn build_library(source: &str, options: &[&str], path: &Path) {
    compile_to("gcc", source, &[&["-shared"], options].concat(), path);
}

/// Checks `long answer(void)` in a loaded module and in an executable.
fn check_answer(source: &str, names: &[&str], expected: i64) {
    let mut libraries = Libraries::default();
    names.iter().for_each(|name| libraries.add(name).unwrap());
    let object = compile(source);
    assert_eq!(call(&load(&link_shared(&[&object], &libraries).unwrap()), "answer"), expected);
    let main = compile(r#"long answer(void); int main(void) { printf("%ld", answer()); }"#);
    assert_eq!(execute(&[&object, &main], &libraries), expected.to_string());
}

#[test]
fn the_search_paths_lead_to_libraries_scripts_and_versions() {
    let directory = tempfile::tempdir().unwrap();
    if !is_alone(|command| {
        let [first, second] = ["first one", "second"].map(|name| directory.path().join(name));
        [&first, &second].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        build_library("long a(void) { return 1; }", &[], &first.join("libplain.so"));
        build_library("long a(void) { return 9; }", &[], &second.join("libplain.so"));
        build_library("long b(void) { return 90; }", &[], &second.join("libbare-2.0.so.9"));
        let soname = ["-Wl,-soname,libbare-2.0.so.10", "-Wl,--hash-style=sysv"];
        build_library("long b(void) { return 20; }", &soname, &second.join("libbare-2.0.so.10"));
        build_library("long c = 300;", &[], &second.join("libreal.so.1"));
        let script = "/* not -lthis */ INPUT(libreal.so.1 -lbare)";
        fs::write(second.join("libscripted.so"), script).unwrap();
        command.env("LD_LIBRARY_PATH", first).env("LIBRARY_PATH", second);
    }) {
        return;
    }
    let source = "extern long a(void), b(void), c; long answer(void) { return a() + b() + c; }";
    check_answer(source, &["m", "plain", "pthread", "scripted"], 321);
}

#[test]
fn a_named_library_wins_over_the_c_library() {
    let directory = tempfile::tempdir().unwrap();
    // One library has version tables, for its own imports, and one has none.
    let [first, second] = ["libstep.so", "libadvance.so"].map(|name| directory.path().join(name));
    build_library(r#"long step(void) { return atol("40"); }"#, &[], &first);
    build_library("long getpagesize(void) { return 2; }", &["-nostdlib"], &second);
    let source =
        "long step(void), getpagesize(void); long answer(void) { return step() + getpagesize(); }";
    check_answer(source, &[first.to_str().unwrap(), second.to_str().unwrap()], 42);
}

#[test]
fn a_library_keeps_its_state_when_its_user_is_unloaded() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("libtally.so");
    build_library("long tally(void) { static long count; return ++count; }", &[], &path);
    let mut libraries = Libraries::default();
    libraries.add(path.to_str().unwrap()).unwrap();
    let object = compile("long tally(void); long next(void) { return tally(); }");
    let image = link_shared(&[&object], &libraries).unwrap();
    assert_eq!([(); 3].map(|()| call(&load(&image), "next")), [1, 2, 3]);
}

#[test]
fn a_static_library_gives_the_members_that_are_needed_once_a_process() {
    let directory = tempfile::tempdir().unwrap();
    let archive = directory.path().join("libstatic.a");
    for (name, source) in [
        ("inner.o", "long inner(void) { static long count; return ++count; }"),
        ("unused.o", "long absent(void); long unused(void) { return absent(); }"),
        ("outer.o", "long inner(void); long outer(void) { return 10 * inner(); }"),
    ] {
        fs::write(directory.path().join(name), compile(source)).unwrap();
        run(
            Command::new("ar").arg("rcs").arg(&archive).arg(name).current_dir(&directory),
            "binutils",
        );
    }
    let name = archive.to_str().unwrap();
    let user = "long outer(void); long answer(void) { return outer(); }";
    check_answer(user, &[name], 10);

    let mut libraries = Libraries::default();
    libraries.add(name).unwrap();
    let image = link_shared(&[&compile(user)], &libraries).unwrap();
    assert_eq!([(); 2].map(|()| call(&load(&image), "answer")), [20, 30]);
}

#[test]
fn an_unusable_library_is_explained() {
    let error = |name: &str| Libraries::default().add(name).unwrap_err().to_string();
    let missing = error("Nowhere9");
    assert!(
        missing.contains("`Nowhere9`: install it") && missing.contains("libnowhere9-dev"),
        "{missing}"
    );

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("libbad.so");
    let name = path.to_str().unwrap();
    for contents in [b"junk".to_vec(), format!("INPUT({name})").into(), compile("int object;")] {
        fs::write(&path, contents).unwrap();
        assert!(error(name).starts_with(&format!("cannot use the library {name}: it is")));
    }
}

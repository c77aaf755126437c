//! Saving a file, in the ways that editors do.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use flan_tests::live::Daemon;

use crate::project::{LOOPING, Project};

crate::scenarios! {
    EVERYWHERE: [a_save_is_applied_however_it_is_made],
    BOTH_SHAPES: [
        a_broken_or_half_written_file_changes_nothing,
        a_save_applies_only_what_it_changed,
        imports_are_watched,
        a_restart_brings_the_save_that_needed_it,
    ],
    ONCE: [links_and_replaced_directories_are_followed, no_watch_leaves_saves_alone],
}

fn with_step(body: &str) -> String {
    LOOPING.replace("[] i64 1)", &format!("[] i64 {body})"))
}

fn a_save_is_applied_however_it_is_made(project: &Project) {
    let (daemon, mut client) = project.start(LOOPING);
    let path = project.write("main.flan", with_step("2"));
    client.until("latest", "2");
    daemon.wait_for_terminal("applied step");

    fs::rename(project.write("main.flan.new", with_step("3")), &path).unwrap();
    client.until("latest", "3");

    fs::rename(&path, project.path().join("main.flan~")).unwrap();
    project.write("main.flan", LOOPING);
    client.until("latest", "1");
    assert_eq!(client.value("entries"), "1");
}

fn a_broken_or_half_written_file_changes_nothing(project: &Project) {
    let (daemon, mut client) = project.start(LOOPING);
    let path = project.write("main.flan", with_step("2") + "(defn broken [] i64 (absent))");
    daemon.wait_for_terminal("unchanged");
    daemon.wait_for_terminal("main.flan:12:22");
    project.write("main.flan", &with_step("3")[..100]);
    daemon.wait_for_terminal("unchanged");
    assert_eq!(client.value("(step)"), "1");

    // This half would compile, but its writer has not finished.
    let whole = with_step("4");
    let (first, second) = whole.split_at(whole.find("(defn main").unwrap());
    let mut file = fs::File::create(path).unwrap();
    file.write_all(first.as_bytes()).unwrap();
    client.value("(sleep-ms 60)");
    assert_eq!(client.value("(step)"), "1");
    file.write_all(second.as_bytes()).unwrap();
    drop(file);
    client.until("latest", "4");
}

fn a_save_applies_only_what_it_changed(project: &Project) {
    let spare = "(defn spare [] i64 5)";
    let (daemon, mut client) = project.start(&format!("{LOOPING}{spare}"));
    client.value("(defn step [] i64 (spare))");
    project.write("main.flan", format!("(defvar added i64 42)\n{LOOPING}{spare}"));
    daemon.wait_for_terminal("applied added");
    assert_eq!(client.eval("added (step)").success().values(), ["42", "5"]);

    project.write("main.flan", LOOPING);
    daemon.wait_for_terminal("unknown function `spare`");
    assert_eq!(client.eval("added (step)").success().values(), ["42", "5"]);
    project.write("main.flan", with_step("6"));
    client.until("latest", "6");
    client.eval("(spare)").failure("spare");
}

fn imports_are_watched(project: &Project) {
    project.write("lib/a.flan", "(defn value [] i64 1)");
    let first = format!("(import a \"lib/a.flan\")\n{}", with_step("(a/value)"));
    let (daemon, mut client) = project.start(&first);
    project.write("lib/a.flan", "(defn value [] i64 2)");
    client.until("latest", "2");

    // The import is saved before the file that it names.
    project.write("main.flan", format!("(import b \"b.flan\")\n{}", with_step("(b/value)")));
    daemon.wait_for_terminal("unchanged");
    project.write("b.flan", "(defn value [] i64 3)");
    client.until("latest", "3");
    project.write("b.flan", "(defn value [] i64 4)");
    client.until("latest", "4");
}

fn a_restart_brings_the_save_that_needed_it(project: &Project) {
    let program = |fields: &str| {
        let main = LOOPING.replace("latest (step)", "latest point.y");
        format!("(defstruct Point [{fields}]) (defvar point Point (Point {{:y 5}}))\n{main}")
    };
    let (daemon, mut client) = project.start(&program("x i64 y i64"));
    client.value("(set point.y 6)");
    project.write("main.flan", program("y i64"));
    daemon.wait_for_terminal("--restart-main");
    client.restart("restart-main");
    assert_eq!(client.eval("point latest entries").values(), ["(Point {:y 6})", "6", "2"]);
}

fn links_and_replaced_directories_are_followed(project: &Project) {
    let real = project.write("real/program.flan", LOOPING);
    symlink(&real, project.path().join("main.flan")).unwrap();
    let daemon = Daemon::start(project.dev().arg("main.flan"));
    let mut client = daemon.connect();
    project.write(&real, with_step("2"));
    client.until("latest", "2");
    fs::remove_dir_all(real.parent().unwrap()).unwrap();
    project.write(&real, with_step("3"));
    client.until("latest", "3");
}

fn no_watch_leaves_saves_alone(project: &Project) {
    project.write("main.flan", LOOPING);
    let deaf = Daemon::start(project.dev().args(["main.flan", "--no-watch"]));
    let watching = Daemon::start(project.dev().args(["main.flan", "--socket", "watching.sock"]));
    project.write("main.flan", with_step("2"));
    watching.connect().until("latest", "2");
    assert_eq!(deaf.connect().value("(step)"), "1");
}

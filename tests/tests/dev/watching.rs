//! Saving a file, in the ways that editors do.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};
use std::{fs, thread};

use flan_tests::live::{Daemon, eventually};

use crate::project::{BURIED_BOUNDARY, LOOPING, Project, with_step};

crate::scenarios! {
    EVERYWHERE: [a_save_is_applied_however_it_is_made],
    BOTH_SHAPES: [
        a_broken_or_half_written_file_changes_nothing,
        a_save_applies_only_what_it_changed,
        imports_are_watched,
        a_restart_brings_the_save_that_needed_it,
    ],
    ONCE: [
        links_and_replaced_directories_are_followed,
        folders_are_followed_at_any_depth,
        repointed_links_are_followed,
        an_import_is_awaited_until_it_exists_and_compiles,
        files_saved_together_are_one_change,
        no_watch_leaves_saves_alone,
    ],
}

/// How long the watcher waits for a source that is open for writing, or has been removed.
const WATCHERS_PATIENCE: Duration = Duration::from_millis(500);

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
    thread::sleep(2 * WATCHERS_PATIENCE);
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
        let main = main.replace("(frame-boundary)", BURIED_BOUNDARY);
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

/// A program whose `latest` is the `value` of the file at `path`.
fn importing(path: &str) -> String {
    format!("(import lib \"{path}\")\n{}", with_step("(lib/value)"))
}

fn giving(value: &str) -> String {
    format!("(defn value [] i64 {value})")
}

fn folders_are_followed_at_any_depth(project: &Project) {
    let (library, at) = ("a/b/c/lib.flan", |name: &str| project.path().join(name));
    project.write(library, giving("1"));
    let (daemon, mut client) = project.start(&importing(library));
    fs::rename(at("a"), at("old")).unwrap();
    daemon.wait_for_terminal("lib.flan is gone");
    project.write(library, giving("2"));
    client.until("latest", "2");

    // The file that comes back is older than the one that it replaces.
    fs::rename(at("a/b"), at("aside")).unwrap();
    fs::rename(at("old/b"), at("a/b")).unwrap();
    client.until("latest", "1");
    project.write(library, giving("3"));
    client.until("latest", "3");
}

fn repointed_links_are_followed(project: &Project) {
    project.write("one/lib.flan", giving("1"));
    project.write("two/lib.flan", giving("2"));
    project.write("three.flan", giving("3"));
    project.point_link("chosen", "one");
    project.point_link("current", "chosen");
    let (_daemon, mut client) = project.start(&importing("current/lib.flan"));
    project.point_link("chosen", "two");
    client.until("latest", "2");
    project.point_link("two/lib.flan", "../three.flan");
    client.until("latest", "3");
    project.write("three.flan", giving("4"));
    client.until("latest", "4");
}

fn an_import_is_awaited_until_it_exists_and_compiles(project: &Project) {
    let (daemon, mut client) = project.start(LOOPING);
    project.write("main.flan", importing("new/folder/lib.flan"));
    daemon.wait_for_terminal("cannot read");
    let outer = format!("(import inner \"../../other/inner.flan\") {}", giving("(inner/value)"));
    project.write("new/folder/lib.flan", outer);
    daemon.wait_for_terminal("inner.flan");
    project.write("other/inner.flan", giving("true"));
    daemon.wait_for_terminal("found bool");
    project.write("other/inner.flan", giving("2"));
    client.until("latest", "2");
}

/// Either file compiles without the other, so a program that got them apart would see them differ.
fn files_saved_together_are_one_change(project: &Project) {
    let main = |value: &str| {
        let step = format!("(when (!= (lib/value) {value}) (+= mismatches 1)) {value}");
        format!("(import lib \"lib/lib.flan\") (defvar mismatches i64)\n{}", with_step(&step))
    };
    let library = project.write("lib/lib.flan", giving("1"));
    let (_daemon, mut client) = project.start(&main("1"));
    // Longer than the watcher waits between two whole files.
    let dawdle = || thread::sleep(Duration::from_millis(150));

    let left_open = |value: &str| {
        let mut file = fs::File::create(&library).unwrap();
        project.write("main.flan", main(value));
        dawdle();
        file.write_all(giving(value).as_bytes()).unwrap();
    };
    let removed = |value: &str| {
        fs::remove_dir_all(library.parent().unwrap()).unwrap();
        project.write("main.flan", main(value));
        dawdle();
        project.write(&library, giving(value));
    };
    let checked_out = |value: &str| {
        project.save_together(|| {
            project.write("main.flan", main(value));
            dawdle();
            project.write(&library, giving(value));
        });
    };
    let mut value = 1;
    for save in [&left_open as &dyn Fn(&str), &removed, &checked_out] {
        // A busy machine can make the saves too far apart to count as one change. They are then made again.
        eventually("both files are saved in time", || {
            value += 1;
            let began = Instant::now();
            save(&value.to_string());
            let was_in_time = began.elapsed() < WATCHERS_PATIENCE;
            client.until("[latest (lib/value)]", &format!("[{value} {value}]"));
            let mismatches = client.value("(let [count mismatches] (set mismatches 0) count)");
            assert!(mismatches == "0" || !was_in_time, "the saves of {value} came apart");
            was_in_time
        });
    }
}

fn no_watch_leaves_saves_alone(project: &Project) {
    project.write("main.flan", LOOPING);
    let deaf = Daemon::start(project.dev().args(["main.flan", "--no-watch"]));
    let watching = Daemon::start(project.dev().args(["main.flan", "--socket", "watching.sock"]));
    project.write("main.flan", with_step("2"));
    watching.connect().until("latest", "2");
    assert_eq!(deaf.connect().value("(step)"), "1");
}

//! Live changes across files that import each other, pass names on, lie on the search path or are
//! embedded.

use flan_tests::live::Daemon;

use crate::project::{LOOPING, Project, with_step};

crate::scenarios! {
    BOTH_SHAPES: [saving_an_embedded_file_is_a_change],
    ONCE: [
        files_that_import_each_other_change_together,
        names_that_are_passed_on_follow_their_files,
        a_new_option_changes_what_a_name_means,
        libraries_are_found_on_the_search_path,
    ],
}

fn program(before: &str, body: &str) -> String {
    format!("{before}\n{}", with_step(body))
}

fn saving_an_embedded_file_is_a_change(project: &Project) {
    project.write("data/level.txt", "abc");
    let (daemon, mut client) = project.start(&program(
        r#"(defconst level string (embed "data/level.txt"))
           (defvar cells (Array (len level) u8))
           (defvar first-level string (embed "data/level.txt"))
           (defn text [] string (embed "data/level.txt"))
           (defmacro size [] `~(len (text)))"#,
        "(size)",
    ));
    client.until("latest", "3");
    project.write("data/level.txt", "abcde");
    client.until("latest", "5");
    assert_eq!(
        client.value("(tuple level (text) (len cells) first-level)"),
        r#"(tuple "abcde" "abcde" 5 "abc")"#
    );
    daemon.wait_for_terminal("(reinitialise first-level)");

    // A save that waits for its file is applied once that is there.
    project.write("main.flan", program("", r#"(len (embed "later.txt"))"#));
    daemon.wait_for_terminal("cannot read later.txt");
    project.write("later.txt", "1234567");
    client.until("latest", "7");
    project.write("later.txt", "");
    client.until("latest", "0");
    assert_eq!(client.value("entries"), "1");
}

fn files_that_import_each_other_change_together(project: &Project) {
    let unit = |fields: &str, bonus: &str| {
        format!(
            r#"(import game "main.flan") (defstruct Unit [{fields}])
               (defconst bonus i64 {bonus}) (defn power [u (Ptr Unit)] i64 (+ u.hp bonus))"#
        )
    };
    project.write("unit.flan", unit("hp i64", "game/base"));
    let main = r#"(import unit "unit.flan") (defconst base i64 10) (defvar hero unit/Unit (unit/Unit {:hp 1}))"#;
    let (_daemon, mut client) = project.start(&program(main, "(unit/power hero)"));
    client.until("latest", "11");
    client.value("(set hero.hp 2) (defconst base i64 20)");
    client.until("latest", "22");
    project.write("unit.flan", unit("owner (Ptr game/Later) hp i64", "(* 2 game/base)"));
    project.write(
        "main.flan",
        program(&format!("{main} (defstruct Later [u unit/Unit])"), "(unit/power hero)"),
    );
    client.until("latest", "42");
    client.eval("(defconst base i64 unit/bonus)").failure("unit/bonus -> base -> unit/bonus");

    // They do not keep each other in the program.
    project.write("main.flan", LOOPING);
    client.until("latest", "1");
    client.eval("unit/bonus").failure("nothing is imported");
}

fn names_that_are_passed_on_follow_their_files(project: &Project) {
    let library =
        "(defstruct Tally [n i64]) (defvar tally Tally) (defn score [] i64 (+ tally.n 1))";
    project.write("lib.flan", library);
    let (daemon, mut client) = project.start(&program(r#"(import lib "lib.flan")"#, "(lib/score)"));
    client.value("(set lib/tally.n 40)");
    client.until("latest", "41");

    project.write("inner.flan", library.replace("n 1", "n 2"));
    project.write("lib.flan", r#"(import inner "inner.flan" :export :all)"#);
    client.until("latest", "42");
    project.write("inner.flan", library.replace("n 1", "n 3").replace("[n i64]", "[m u8 n i64]"));
    client.until("latest", "43");

    project.write("lib.flan", r#"(import inner "inner.flan" :export [tally])"#);
    daemon.wait_for_terminal("unknown function `lib/score`");
    project.write(
        "lib.flan",
        r#"(import inner "inner.flan" :export [tally]) (defn score [] i64 tally.n)"#,
    );
    client.until("latest", "40");
}

fn a_new_option_changes_what_a_name_means(project: &Project) {
    project.write("lib.flan", "(defn max [a i64 b i64] i64 100)");
    let (_daemon, mut client) =
        project.start(&program(r#"(import lib "lib.flan")"#, "(+ (max 1 2) (min 1 2))"));
    client.until("latest", "3");
    client.eval(r#"(import lib "lib.flan" :refer [max absent])"#).failure("has no `absent`");
    client.value(r#"(import lib "lib.flan" :refer :all)"#);
    client.until("latest", "101");
    project.write("lib.flan", "(defn max [a i64 b i64] i64 100) (defn min [a i64 b i64] i64 20)");
    client.until("latest", "120");
    client.value(r#"(import lib "lib.flan" :refer [min])"#);
    client.until("latest", "22");
    client.value(r#"(import lib "lib.flan")"#);
    client.until("latest", "3");
}

fn libraries_are_found_on_the_search_path(project: &Project) {
    project.write("far/lib.flan", "(defn score [] i64 1)");
    project.write("near/other.flan", "(defn score [] i64 50)");
    project.write("main.flan", program(r#"(import lib "lib.flan")"#, "(lib/score)"));
    let daemon =
        Daemon::start(project.dev().args(["-I", "near", "main.flan"]).env("FLAN_PATH", "far"));
    let mut client = daemon.connect();
    client.until("latest", "1");
    assert_eq!(client.value(r#"(import other "other.flan") (other/score)"#), "50");
    project.write("far/lib.flan", "(defn score [] i64 2)");
    client.until("latest", "2");
    project.write("near/lib.flan", "(defn score [] i64 3)");
    client.until("latest", "3");
    project.write("lib.flan", "(defn score [] i64 4)");
    client.until("latest", "4");
}

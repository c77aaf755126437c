//! A definition that a save gives another name, or another file, is the same definition.

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [a_renamed_function_keeps_its_stored_values_and_frames],
    ONCE: [
        globals_and_functions_are_renamed_together,
        an_unrelated_global_starts_afresh,
        the_terminal_says_what_has_moved,
    ],
}

fn a_renamed_function_keeps_its_stored_values_and_frames(project: &Project) {
    let mut text = "(defstruct E [n i64 f (Fn [(Ptr E)] i64) g (Fn [] i64)])
        (defvar e E) (defvar seen i64)
        (defn skin [e (Ptr E)] i64 (+ e.n 1))
        (defn init [] () (set e.n 10) (set e.f skin) (set e.g (fn [] i64 (* e.n 3))))
        (defn dungeon [] () (while true (set seen 1) (sleep-ms 1) (frame-boundary)))
        (defn main [] () (init) (dungeon))"
        .to_owned();
    let (daemon, mut client) = project.start(&text);
    client.until("seen", "1");
    let mut edit = |edits: &[(&str, &str)]| {
        edits.iter().for_each(|(old, new)| text = text.replace(old, new));
        project.write("main.flan", &text);
    };
    edit(&[("skin", "hide"), ("init", "start"), ("dungeon", "crawl")]);
    daemon.wait_for_terminal("renamed skin to hide");
    edit(&[("e.n 1))", "e.n 2))"), ("e.n 3", "e.n 4"), ("seen 1", "seen 2")]);
    client.until("[(e.f e) (e.g) seen]", "[12 40 2]");
    // Its user alone shows that this is a rename.
    edit(&[("hide", "fur"), ("e.n 2))", "e.n 5))"), ("[n i64", "[pad i64 n i64")]);
    client.until("[(e.f e) (e.g) seen]", "[15 40 2]");
}

fn globals_and_functions_are_renamed_together(project: &Project) {
    let program = |[first, second, even, odd]: [&str; 4], last: &str| {
        format!(
            "(defvar {first} i64) (defvar {second} i64) (defvar hook (Fn [i64] i64))
             (defn {even} [n i64] i64 (if (= n 0) {first} ({odd} (- n 1))))
             (defn {odd} [n i64] i64 (if (= n 0) (- {second}) ({even} (- n 1))))
             (defn main [] () {last})"
        )
    };
    let (old, new) = (["a", "b", "even", "odd"], ["gold", "gems", "paired", "single"]);
    let (daemon, mut client) = project.start(&program(old, ""));
    client.value("(set a 1) (set b 2) (set hook even)");
    project.write("main.flan", program(new, "(absent)"));
    daemon.wait_for_terminal("differs from the saved main.flan");
    assert_eq!(client.value("[a b]"), "[1 2]");
    project.write("main.flan", program(new, ""));
    daemon.wait_for_terminal("renamed b to gems, which keeps its value");
    assert_eq!(client.value("[gold gems (hook 2) (hook 3)]"), "[1 2 1 -2]");
    assert_eq!(client.value("(defvar a i64 7) (defn single [n i64] i64 a) (hook 3)"), "7");
}

fn an_unrelated_global_starts_afresh(project: &Project) {
    let (daemon, mut client) = project
        .start("(defvar score i64) (defn f [] i64 score) (defn g [] i64 0) (defn main [] ())");
    client.value("(set score 9)");
    project.write(
        "main.flan",
        "(defvar lives i64) (defn f [] i64 0) (defn g [] i64 lives) (defn main [] ())",
    );
    daemon.wait_for_terminal("removed score");
    assert_eq!(client.value("lives"), "0");
}

fn the_terminal_says_what_has_moved(project: &Project) {
    let save = |items: &str, in_items: &str, in_main: &str| {
        let import = format!(r#"(import it "{items}")"#);
        project.save_together(|| {
            project.write(items, format!("(defvar stock i64) {in_items}"));
            project.write("shop.flan", &import);
            project.write(
                "main.flan",
                format!(r#"{import} (import shop "shop.flan") {in_main} (defn main [] ())"#),
            );
        });
    };
    let (count, late) = ("(defvar count i64)", "(defvar late u8)");
    save("items.flan", "", "");
    let main = format!(r#"(import it "items.flan") (import shop "shop.flan") {count}"#);
    let (daemon, _client) = project.start(&main);
    save("loot.flan", "", count);
    daemon.wait_for_terminal("items.flan is now loot.flan; globals keep their values");
    assert!(!daemon.whole_terminal().contains("it, it"));
    save("loot.flan", &format!("{count} {late}"), late);
    daemon.wait_for_terminal("moved count to loot.flan; globals keep their values");
    save("loot.flan", &format!("{count} {late}"), "");
    daemon.wait_for_terminal("the value of late is gone");
}

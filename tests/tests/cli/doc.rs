//! `flan doc`, and that every name which Flan ships has an entry.

use flan_tests::{Run, Sandbox};

fn doc(sandbox: &Sandbox, words: &[&str]) -> String {
    sandbox.flan().arg("doc").args(words).run().success()
}

#[test]
fn the_manual_has_an_entry_for_each_built_in_and_for_nothing_else() {
    let mut known = Vec::from_iter(flan_check::built_in_names());
    known.retain(|name| !name.starts_with('%') || matches!(*name, "%" | "%="));
    // Only a live program's requests have these.
    known.extend(["*1", "*2", "*3", "reinitialise"]);
    let index = doc(&Sandbox::new(), &[]);
    let listed = index.strip_prefix("## Built in\n\n").unwrap().lines().next().unwrap();
    let listed = Vec::from_iter(listed.split(' ').map(|name| name.trim_matches('`')));
    let is_private_form = |name: &str| name.starts_with("def") && name.ends_with('-');
    let lacking =
        Vec::from_iter(known.iter().filter(|it| !listed.contains(it) && !is_private_form(it)));
    assert!(lacking.is_empty(), "no table of built-ins in docs/ has {lacking:?}");
    let stale = Vec::from_iter(listed.iter().filter(|name| !known.contains(name)));
    assert!(stale.is_empty(), "{stale:?} are not built in");
}

#[test]
fn each_shipped_definition_has_a_doc_string() {
    let sandbox = Sandbox::new();
    for module in ["std:prelude", "std:data", "std:math", "std:sdl2", "std:thread"] {
        let manual = doc(&sandbox, &[module]);
        let entries = Vec::from_iter(manual.split("\n## ").skip(1));
        let is_bare = |entry: &&str| {
            !entry.contains("(defmethod")
                && entry.split("```").skip(2).step_by(2).all(|prose| prose.trim().is_empty())
        };
        let bare = entries.iter().copied().filter(is_bare);
        let bare = Vec::from_iter(bare.filter_map(|entry| entry.lines().next()));
        assert!(entries.len() > 5 && bare.is_empty(), "{module}: {bare:?}");
    }
}

#[test]
fn a_name_is_sought_in_all_that_ships() {
    let sandbox = Sandbox::new();
    sandbox.write("push", "A program that was built here.");
    for (name, parts) in [
        ("dotimes", ["(dotimes [i n] body…)", "Counts from 0"]),
        ("-=", ["(-= place v)", "Built in"]),
        ("defexport", ["(defexport name", "C can call"]),
        ("push", ["(defn push [vec (Ptr (Vec $t)) item $t] ())", "at the end"]),
        ("join", ["separator string]", "(import thread \"std:thread\")"]),
        ("math/dot", ["(defgeneric dot", "(defmethod dot [a V3 b V3] f32)"]),
    ] {
        let entry = doc(&sandbox, &[name]);
        assert!(parts.iter().all(|part| entry.contains(part)), "{entry}");
    }
    for (name, hint) in [("doseq", "(each ["), ("pritnln", "`println`"), ("no.flan", "cannot read")]
    {
        let error = sandbox.flan().args(["doc", name]).run().failure(1);
        assert!(error.contains(hint), "{error}");
    }
    let index = doc(&sandbox, &[]);
    assert!(["`deftest`", "`Simd`", "`spawn`"].iter().all(|name| index.contains(name)), "{index}");
}

#[test]
fn a_module_is_its_public_definitions() {
    let sandbox = Sandbox::new();
    let shapes = "; Shapes.\r\n\r\n(defstruct Box \"Upright.\" [w i64])\r\n(defn- secret [] i64 1)\r\n\
        (defn area \"Its size,\r\n  in cells.\" [b Box] i64 (* b.w (secret)))\r\n(deftest t (assert true))\r\n";
    sandbox.write("shapes.flan", shapes);
    let area = "```flan\n(defn area [b Box] i64)\n```\nIts size,\nin cells.\n";
    let manual = format!(
        "# shapes.flan\n\nShapes.\n\n## `Box`\n\n```flan\n(defstruct Box [w i64])\n```\nUpright.\n\n## `area`\n\n{area}"
    );
    assert_eq!(doc(&sandbox, &["shapes.flan"]), manual);
    sandbox.write("main.flan", "(import s \"shapes.flan\")");
    assert_eq!(doc(&sandbox, &["main.flan", "s/area"]), area);
    sandbox.write("main.flan", "(defn f [] Nope)");
    assert!(sandbox.flan().args(["doc", "main.flan"]).run().failure(1).contains("`Nope`"));
}

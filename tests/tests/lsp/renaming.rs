//! Renames whose places are not plain symbols: in format strings and in templates.

use flan_tests::lsp::{LanguageServer, position_after};
use flan_tests::{Run, Sandbox};
use serde_json::json;

/// `marked` has `§` wherever the name `x` must be renamed. Asked at each of them, the server must
/// change exactly those, and the program must print what it did.
#[track_caller]
fn check(marked: &str) {
    let (before, after) = (marked.replace('§', "x"), marked.replace('§', "col"));
    let sandbox = Sandbox::new();
    let [printed_before, printed_after] = [&before, &after].map(|text| {
        sandbox.write("main.flan", text);
        sandbox.flan().arg("main.flan").run().success()
    });
    assert_eq!(printed_before, printed_after);

    let mut server = LanguageServer::start(&sandbox);
    assert!(server.open("main.flan", &before).is_empty());
    let uri = server.uri("main.flan");
    let places = Vec::from_iter(marked.match_indices('§').map(|(offset, _)| {
        let before = marked[..offset].replace('§', "x");
        let (start, end) = (position_after(&before), position_after(&(before + "x")));
        json!({ "range": { "start": start, "end": end }, "newText": "col" })
    }));
    for place in &places {
        let position = &place["range"]["start"];
        let request =
            json!({ "textDocument": { "uri": uri }, "position": position, "newName": "col" });
        let renamed = server.request("textDocument/rename", request);
        assert_eq!(renamed["result"]["changes"][&uri], json!(places), "at {position}: {renamed}");
    }
}

#[test]
fn a_local_and_a_field_of_one_name_are_told_apart() {
    let program = r#"(defstruct M [FIELD i64])
(defn main [] () (let [LOCAL 1 m (M 2)] (printf "{LOCAL} {m.FIELD} {LOCAL} x {{x}}\n")))"#;
    check(&program.replace("FIELD", "§").replace("LOCAL", "x"));
    check(&program.replace("FIELD", "x").replace("LOCAL", "§"));
}

#[test]
fn escapes_and_line_breaks_do_not_shift_a_placeholder() {
    check(
        r#"(defn main [] () (let [§ 3] (printf "\t\"😀\u{1F600}{{{§}}}\\{§:?}
  é{§:x}\n")))"#,
    );
}

#[test]
fn widths_precisions_and_every_formatting_form_are_renamed() {
    check(
        r#"(defconst § i64 4)
(defn main [] ()
  (let [text (zero (Vec u8))]
    (format-to text "{:x>§$} {:.§$}" 1 2.0)
    (eprintf "{§}")
    (println (len text) (format "{§:§$x}") "{x}")))"#,
    );
}

#[test]
fn names_in_templates_and_in_a_macros_arguments_are_renamed() {
    check(
        r#"(defvar § i64 5)
(defmacro show [x] `(printf "{§} {}\n" (+ § ~x)))
(defmacro say [text] `(printf ~text))
(defn main [] () (show 1) (say "{§}\n"))"#,
    );
    check(
        r#"(defstruct M [§ i64])
(defvar m M)
(defmacro inner [] `(printf "{m.§} {}\n" m.§))
(defmacro outer [] `(inner))
(defn main [] () (outer))"#,
    );
    check(
        r#"(defvar x i64 5)
(defmacro show [§] `(printf "{x} {}\n" (+ x ~§)))
(defn main [] () (show 1))"#,
    );
}

#[test]
fn names_in_patterns_and_behind_aliases_are_followed() {
    check("(defn main [] () (each [[_ (addr §)] (slice [[1 2]])] (println (deref §))))");
    check("(defn f [[a §] (Array 2 i64)] i64 (+ a §)) (defn main [] () (println (f [1 2])))");
    check("(defn main [] () (println (map (fn [§] (* § §)) [3])))");
    check("(deftype § (Ptr i64)) (defvar p §) (defn main [] () (println (size-of §) p))");
    check(
        "(defenum E § y) (deftype A E) (defn f [e E] i64 (match e § 1 y 2))
         (defn main [] () (println (f §) (f A.§)))",
    );
}

#[test]
fn generics_and_the_names_in_reflection_are_followed() {
    let program = r#"(defstruct P [a i64 b f32])
(defgeneric GENERIC [thing $t] i64
  (each-field [name VALUE thing]
    (type-case (type-of VALUE) :float (println name VALUE) _ (printf "{VALUE} {}\n" (GENERIC VALUE))))
  0)
(defmethod GENERIC [n i64] i64 n)
(defn main [] () (GENERIC (P 1 2)))"#;
    check(&program.replace("GENERIC", "§").replace("VALUE", "value"));
    check(&program.replace("GENERIC", "show").replace("VALUE", "§"));
}

#[test]
fn a_local_is_renamed_in_the_callbacks_that_copy_it() {
    check(
        "(defn main [] ()
  (let [§ 1 outer (callback [] () (+= § 1) (yield) ((callback [] () (println §))))
        task (coroutine outer)]
    (while (resume task) (println §))))",
    );
    check("(defn § [n i64] () (println n)) (defn main [] () (resume (coroutine § 1)))");
}

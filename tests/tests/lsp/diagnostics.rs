//! The errors that the server publishes as text changes.

use flan_tests::lsp::LanguageServer;
use flan_tests::{Run, Sandbox};
use serde_json::Value;

use crate::span;

fn summary(diagnostics: &[Value]) -> Vec<String> {
    let first_line =
        |error: &Value| error["message"].as_str().unwrap().lines().next().unwrap().to_owned();
    diagnostics
        .iter()
        .map(|error| format!("{} {}", span(&error["range"]), first_line(error)))
        .collect()
}

#[test]
fn follow_unsaved_and_broken_text_in_utf_16_columns() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    let opened = server.open("new.flan", "(defn main [] ()\r\n  (println \"😀é\" nope))\r\n");
    assert_eq!(summary(&opened), ["1:17-21 unknown name `nope`"]);
    assert_eq!(
        summary(&server.edit("new.flan", (1, 17), (1, 21), "(+ 1")),
        ["0:0-16 this `(` is not closed"]
    );
    assert_eq!(summary(&server.edit("new.flan", (1, 21), (1, 21), " 2)")), [""; 0]);
    assert_eq!(
        summary(&server.edit("new.flan", (0, 0), (0, 0), "\n\n(defvar x i65)\n")),
        ["2:10-13 unknown type `i65`"]
    );
}

#[test]
fn an_unsaved_import_is_seen_by_its_importer() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.flan", "(defn one [] i64 1)");
    let mut server = LanguageServer::start(&sandbox);
    assert!(
        server
            .open("main.flan", "(import lib \"lib.flan\")\n(defn two [] i64 (lib/one))")
            .is_empty()
    );
    assert!(server.open("lib.flan", "(defn one [] f64 1.0)").is_empty());
    assert_eq!(summary(&server.diagnostics("main.flan")), ["1:17-26 expected i64, found f64"]);
}

#[test]
fn a_macro_that_prints_or_faults_harms_nothing() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    let text =
        |body: &str| format!("(defmacro m [] (println \"noise\") {body})\n(defn f [] i64 (m))");
    let errors = summary(&server.open("main.flan", &text("(deref (the (Ptr Form) nil))")));
    assert!(errors.len() == 1 && errors[0].starts_with("1:15-18"), "{errors:?}");
    assert!(server.replace("main.flan", &text("`1")).is_empty());
}

/// Each slot of a program, with the forms that can fill it. Many of them break one another.
const SLOTS: &[&[&str]] = &[
    &[
        "(defstruct P [x i64])",
        "(defstruct P [x f64])",
        "(defstruct P [y i64])",
        "(defenum P A)",
        "",
    ],
    &["(defconst n i64 2)", "(defconst n i64 3)", "(defvar n i64)", ""],
    &["(defvar ps (Array n P))", "(defvar ps (Vec P))", "(defvar ps (Array 2 P)"],
    &[
        "(defn first-p [] P (at ps 0))",
        "(defn first-p [] (Ptr P) (at ps 0))",
        "(defn first-p [] i64 0)",
    ],
    &[
        "(defn get-x [p $t] i64 p.x)",
        "(defn get-x [p $t] i64 p.y)",
        "(defn get-x [p P] i64 (min p.x 1))",
    ],
    &["(defn through [p $t] i64 (get-x p))", "(defn through [p $t] i64 0)"],
    &["(defn word [] string \"total\")", "(defn word [] string \"other\")", "(defn word [] i64 1)"],
    &[
        "(defmacro make [] `(defn ~(symbol (word)) [] i64 1))",
        "(defmacro make [] `(defvar total i64))",
    ],
    &["(make)", "", "(defn total [] i64 2)"],
    &["", "(defn min [a i64] i64 a)", "(defvar pair (Array 2 i64) (zero (Array n i64)))"],
    &[
        "(defn main [] () (println (through (first-p)) (total)))",
        "\n(defn main [] () (println (.x (first-p))))",
    ],
    &["", "(defn word [] string \"again\")"],
];

#[test]
fn any_series_of_edits_gives_the_errors_of_a_fresh_check() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(7));
    let mut server = LanguageServer::start(&sandbox);
    let mut forms: Vec<_> = SLOTS.iter().map(|choices| choices[0]).collect();
    let mut before = forms.join("\n");
    assert!(server.open("main.flan", &before).is_empty());
    for _ in 0..400 {
        let slot = random.usize(..SLOTS.len());
        forms[slot] =
            SLOTS[slot][if random.bool() { 0 } else { random.usize(..SLOTS[slot].len()) }];
        let text = forms.join("\n");
        sandbox.write("fresh.flan", &text);
        let fresh =
            sandbox.flan().args(["check", "fresh.flan", "--message-format=json"]).run().stdout;
        let line =
            |error: &str| serde_json::from_str::<Value>(error).unwrap()["line"].as_u64().unwrap();
        let expected: Vec<_> = fresh.lines().map(line).collect();
        let errors = server.replace("main.flan", &text);
        let found: Vec<_> = errors
            .iter()
            .map(|error| error["range"]["start"]["line"].as_u64().unwrap() + 1)
            .collect();
        // Either of two definitions of one name may count, so only that error must agree.
        if fresh.contains("defined twice") {
            assert!(
                summary(&errors).iter().any(|error| error.contains("defined twice")),
                "{before}\n-----\n{text}"
            );
        } else {
            assert_eq!(found, expected, "{before}\n-----\n{text}\n{fresh}{:#?}", summary(&errors));
        }
        before = text;
    }
}

//! Generics and their methods, as an editor sees them.

use flan_tests::Sandbox;
use flan_tests::lsp::{LanguageServer, marked_position};
use serde_json::{Value, json};

use crate::span;

const MAIN: &str = r#"(defstruct V [x f32])
(defgeneric size "How large." [thing $t] f32 0)
(defmethod size [v V] f32 v.x)
(defmethod + "Their sum." [a V b V] V (V (+ a.x b.x)))
(defn main [] ()
  (let [v (V 1)]
    (each-field [name value v] (println name value))
    (println (size (+ v v)) (size 1))))
"#;

/// Asks about the place that the `|` in `marked` shows.
fn ask(server: &mut LanguageServer, method: &str, marked: &str) -> Value {
    let params = json!({
        "textDocument": { "uri": server.uri("main.flan") },
        "position": marked_position(MAIN, marked),
        "context": { "includeDeclaration": true, "triggerKind": 1 },
    });
    server.request(&format!("textDocument/{method}"), params)["result"].take()
}

#[test]
fn a_call_leads_to_its_method_and_a_method_to_its_generic() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    assert!(server.open("main.flan", MAIN).is_empty());
    for (marked, hover, line) in [
        ("(si|ze (+", "(defmethod size [v V] f32)\n```\nHow large.", 2),
        ("(si|ze 1)", "(defgeneric size [thing $t] f32)", 1),
        ("(|+ v v)", "(defmethod + [a V b V] V)\n```\nTheir sum.", 3),
        ("(defmethod si|ze", "(defmethod size [v V] f32)", 1),
        ("name va|lue))", "value f32", 6),
    ] {
        let shown = ask(&mut server, "hover", marked);
        assert!(shown["contents"]["value"].as_str().unwrap().contains(hover), "{marked}: {shown}");
        assert_eq!(
            ask(&mut server, "definition", marked)["range"]["start"]["line"],
            line,
            "{marked}"
        );
    }
    let references = ask(&mut server, "references", "(defgeneric si|ze");
    let references = references.as_array().unwrap().iter().map(|found| span(&found["range"]));
    assert_eq!(Vec::from_iter(references), ["1:12-16", "2:11-15", "7:14-18", "7:29-33"]);
    let symbols = ask(&mut server, "documentSymbol", "|(defstruct");
    let symbols = Vec::from_iter(symbols.as_array().unwrap().iter().map(|found| &found["name"]));
    assert_eq!(symbols, ["V", "size", "size[V]", "+[V V]", "main"]);
    let completions = ask(&mut server, "completion", "(size| 1)");
    let labels =
        Vec::from_iter(completions["items"].as_array().unwrap().iter().map(|it| &it["label"]));
    assert_eq!(labels, ["size", "size-of"]);
}

#[test]
fn deleting_a_method_marks_its_calls_and_restoring_it_clears_them() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    assert!(server.open("main.flan", MAIN).is_empty());
    let errors = server.replace("main.flan", &MAIN.replace("(defmethod + ", "(defn add "));
    assert_eq!(Vec::from_iter(errors.iter().map(|error| &error["range"]["start"]["line"])), [7]);
    assert!(server.replace("main.flan", MAIN).is_empty());
}

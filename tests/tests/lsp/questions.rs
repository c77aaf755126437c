//! Hover, navigation, renaming and completion.

use flan_tests::lsp::{LanguageServer, marked_position};
use flan_tests::{Run, Sandbox};
use serde_json::{Value, json};

use crate::span;

const SHAPES: &str = r#"(defstruct Ball "A round thing." [(größe f64 1.0) x f64])
(defenum Kind (Big [by f64]) Small)
(defn area "How much it covers." [ball (Ptr Ball)] f64 (* ball.größe (.größe ball)))
(defmacro doubled [ball] `(* 2.0 (area ~ball)))
(defn unused [item $t ball Ball] $t (let [copy ball] (area copy) item))
"#;

const MAIN: &str = r#"(import shapes "shapes.flan")
(defn main [] ()
  (let [ball (shapes/Ball {:größe 2.0}) x "😀" kind (shapes/Kind.Big 1.0)]
    (println x (shapes/area ball) (shapes/doubled ball) ball.größe ball.x)
    (match kind (Big by) (println by) Small ())))
"#;

const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

struct Editor {
    sandbox: Sandbox,
    server: LanguageServer,
}

impl Editor {
    fn with_open(file: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("shapes.flan", SHAPES);
        sandbox.write("main.flan", MAIN);
        let mut server = LanguageServer::start(&sandbox);
        assert!(server.open(file, if file == "main.flan" { MAIN } else { SHAPES }).is_empty());
        Self { sandbox, server }
    }

    /// Asks about the place in `text` that the `|` in `marked` shows.
    fn ask(&mut self, method: &str, text: &str, marked: &str, mut params: Value) -> Value {
        let file = if text == SHAPES { "shapes.flan" } else { "main.flan" };
        params["textDocument"] = json!({ "uri": self.server.uri(file) });
        params["position"] = marked_position(text, marked);
        self.server.request(&format!("textDocument/{method}"), params)
    }

    fn place(&self, location: &Value) -> String {
        format!(
            "{} {}",
            location["uri"].as_str().unwrap().strip_prefix(&self.server.uri("")).unwrap(),
            span(&location["range"])
        )
    }
}

#[test]
fn hover_shows_types_and_docs() {
    let mut editor = Editor::with_open("main.flan");
    for (marked, expected) in [
        ("shapes/a|rea", "(defn area [ball (Ptr Ball)] f64)\n```\nHow much it covers."),
        ("shapes/Ba|ll", "(defstruct Ball [(größe f64 1.0) x f64])"),
        ("(match ki|nd", "kind Kind\n"),
        ("ball.grö|ße", "größe f64\n```\nA field of `Ball`."),
        ("b|all.größe", "ball Ball\n"),
        ("println b|y", "by f64\n"),
    ] {
        let hover = editor.ask("hover", MAIN, marked, json!({}));
        assert!(
            hover["result"]["contents"]["value"].as_str().unwrap().contains(expected),
            "{marked}: {hover}"
        );
    }
}

#[test]
fn definitions_are_found_across_files() {
    let mut editor = Editor::with_open("main.flan");
    for (marked, expected) in [
        ("shapes/|area", "shapes.flan 2:6-10"),
        ("sha|pes/area", "shapes.flan 0:0-0"),
        ("ball.|x", "shapes.flan 0:50-51"),
        ("(B|ig by", "shapes.flan 1:15-18"),
        ("(match |kind", "main.flan 2:47-51"),
    ] {
        let found = editor.ask("definition", MAIN, marked, json!({}));
        assert_eq!(editor.place(&found["result"]), expected, "{marked}");
    }
}

#[test]
fn references_reach_templates_generics_and_unopened_files() {
    let mut editor = Editor::with_open("shapes.flan");
    let found = editor.ask(
        "references",
        SHAPES,
        "defn |area",
        json!({ "context": { "includeDeclaration": false } }),
    );
    let places: Vec<_> =
        found["result"].as_array().unwrap().iter().map(|place| editor.place(place)).collect();
    assert_eq!(places, ["main.flan 3:23-27", "shapes.flan 3:34-38", "shapes.flan 4:54-58"]);
}

#[test]
fn a_renamed_program_does_the_same() {
    for (marked, count) in [
        ("ball.grö|ße", 5),
        ("shapes/|area", 4),
        ("Kind.|Big", 3),
        ("let [|ball", 5),
        ("import |shapes", 5),
        ("shapes/|Ball", 4),
    ] {
        let mut editor = Editor::with_open("main.flan");
        let renamed = editor.ask("rename", MAIN, marked, json!({ "newName": "Renamed" }));
        let mut edit_count = 0;
        for (file, text) in [("main.flan", MAIN), ("shapes.flan", SHAPES)] {
            let mut lines: Vec<Vec<u16>> =
                text.lines().map(|line| line.encode_utf16().collect()).collect();
            for edit in renamed["result"]["changes"][editor.server.uri(file)]
                .as_array()
                .into_iter()
                .flatten()
                .rev()
            {
                let at =
                    |end: &str, part: &str| edit["range"][end][part].as_u64().unwrap() as usize;
                lines[at("start", "line")].splice(
                    at("start", "character")..at("end", "character"),
                    "Renamed".encode_utf16(),
                );
                edit_count += 1;
            }
            editor.sandbox.write(
                file,
                lines
                    .iter()
                    .map(|line| String::from_utf16(line).unwrap() + "\n")
                    .collect::<String>(),
            );
        }
        assert_eq!(edit_count, count, "{marked}: {renamed}");
        assert_eq!(
            editor.sandbox.flan().arg("main.flan").run().success(),
            "😀 4.0 8.0 2.0 0.0\n1.0\n"
        );
    }
}

#[test]
fn a_rename_that_would_break_the_program_is_refused() {
    let mut editor = Editor::with_open("main.flan");
    for (marked, name, why) in [
        ("let [|ball", "kind", "in use"),
        ("ball.|x", "größe", "in use"),
        ("|println", "say", "part of Flan"),
        ("let [|ball", "a b", "not a plain name"),
    ] {
        let refusal = editor.ask("rename", MAIN, marked, json!({ "newName": name }));
        assert!(refusal["error"]["message"].as_str().unwrap().contains(why), "{refusal}");
    }
}

#[test]
fn completes_in_a_form_that_is_not_closed() {
    let mut editor = Editor::with_open("main.flan");
    for (typed, expected) in [
        ("ball.", &["ball.größe", "ball.x"][..]),
        ("(shapes/a", &["shapes/area"]),
        ("shapes/Kind.", &["shapes/Kind.Big", "shapes/Kind.Small"]),
        ("(+ 1 kin", &["kind"]),
        ("(unwra", &["unwrap", "unwrap-or"]),
    ] {
        let text = format!("{}(print {typed}", &MAIN[..MAIN.find("(println x").unwrap()]);
        editor.server.replace("main.flan", &text);
        let found = editor.ask("completion", &text, &format!("(print {typed}|"), json!({}));
        let labels: Vec<_> = found["result"]["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["label"].as_str().unwrap())
            .collect();
        assert_eq!(labels, expected);
    }
}

#[test]
fn lists_symbols_and_refuses_what_it_does_not_know() {
    let mut editor = Editor::with_open("shapes.flan");
    let document = json!({ "textDocument": { "uri": editor.server.uri("shapes.flan") } });
    let names = |found: Value| {
        found["result"]
            .as_array()
            .unwrap()
            .iter()
            .map(|symbol| symbol["name"].to_string())
            .collect::<String>()
    };
    assert_eq!(
        names(editor.server.request("textDocument/documentSymbol", document.clone())),
        r#""Ball""Kind""area""doubled""unused""#
    );
    assert_eq!(
        names(editor.server.request("workspace/symbol", json!({ "query": "DOUB" }))),
        r#""doubled""#
    );
    assert_eq!(
        editor.server.request("textDocument/moniker", document.clone())["error"]["code"],
        METHOD_NOT_FOUND
    );
    assert_eq!(
        editor.server.request("textDocument/hover", document)["error"]["code"],
        INVALID_PARAMS
    );
}

#[test]
fn names_that_a_library_passes_on_are_found_where_they_are_defined() {
    let sandbox = Sandbox::new();
    sandbox.write("libraries/kit.flan", r#"(import shapes "shapes.flan" :export [area Ball])"#);
    sandbox.write("libraries/shapes.flan", SHAPES);
    let mut command = sandbox.flan();
    command.args(["lsp", "--import-path", "libraries"]);
    let mut server = LanguageServer::spawn(&sandbox, &mut command).initialized();
    let text = r#"(import kit "kit.flan" :refer [Ball])
(deftype Size f64)
(defn f [] Size (kit/area (Ball 1 2)))"#;
    assert_eq!(server.open("main.flan", text), [] as [Value; 0]);
    let mut editor = Editor { sandbox, server };
    for (marked, place) in [("kit/a|rea", "2:6"), ("(B|all 1", "0:11"), ("[B|all]", "0:11")] {
        let found = editor.ask("definition", text, marked, json!({}));
        let found = editor.place(&found["result"]);
        assert!(found.starts_with(&format!("libraries/shapes.flan {place}")), "{marked}: {found}");
    }
    let hover = editor.ask("hover", text, "] Si|ze", json!({})).to_string();
    assert!(hover.contains("(deftype Size f64)"), "{hover}");
    let completions = editor.ask("completion", text, "kit/|area", json!({})).to_string();
    assert!(completions.contains("kit/area") && !completions.contains("doubled"), "{completions}");
}

//! Warnings, quick fixes, signature help, and what is known of built-ins and shipped code.

use flan_tests::Sandbox;
use flan_tests::lsp::{LanguageServer, position_after};
use serde_json::{Value, json};

/// Opens `marked` without its `|`, and asks about that place.
fn ask(server: &mut LanguageServer, method: &str, marked: &str) -> Value {
    server.open("main.flan", &marked.replace('|', ""));
    let position = position_after(marked.split('|').next().unwrap());
    let params = json!({
        "textDocument": { "uri": server.uri("main.flan") },
        "position": position,
        "range": { "start": position, "end": position },
        "context": (method == "codeAction").then(|| json!({ "diagnostics": [] })),
        "newName": "other",
    });
    server.request(&format!("textDocument/{method}"), params)
}

#[test]
fn a_quick_fix_edits_in_the_editors_units() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    let marked = "(defn f [n i64 x f64] () (printn 1) (println \"😀\" (* n |x)))";
    let actions = ask(&mut server, "codeAction", marked)["result"].clone();
    let [action] = &actions.as_array().unwrap()[..] else { panic!("{actions}") };
    assert_eq!((&action["title"], &action["kind"]), (&json!("Write (f64 n)"), &json!("quickfix")));
    let mut left = Vec::new();
    for edit in action["edit"]["changes"][server.uri("main.flan")].as_array().unwrap().iter().rev()
    {
        let [from, to] = ["start", "end"]
            .map(|end| (0, edit["range"][end]["character"].as_u64().unwrap() as usize));
        left = server.edit("main.flan", from, to, edit["newText"].as_str().unwrap());
    }
    assert!(left.len() == 1 && left[0]["message"].as_str().unwrap().contains("printn"), "{left:?}");
}

#[test]
fn signature_help_marks_the_argument() {
    const DEFINITIONS: &str = "(import math \"std:math\")
(defstruct Ball [größe f64 x f64])
(defenum Job (Idle [count i64]))
(defn scale \"Multiply.\" [n i64 by i64] i64 (* n by))
(defmacro times [count & body] `(dotimes [_ ~count] ~@body))
(defn main [] ()\n  ";
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    for (code, label, parameter) in [
        ("(scale |", "(scale n i64 by i64) i64", "n i64"),
        ("(scale 1|", "(scale n i64 by i64) i64", "n i64"),
        ("(scale (+ 1 2) |))", "(scale n i64 by i64) i64", "by i64"),
        ("(scale 1 ; (Why\n |2))", "(scale n i64 by i64) i64", "by i64"),
        ("(-> 1 (scale |", "(scale n i64 by i64) i64", "by i64"),
        ("(split \"a (b|", "(split text string separator string) (Vec string)", "text string"),
        ("(Ball 1 |", "(Ball größe f64 x f64) Ball", "x f64"),
        ("(Job.Idle |", "(Job.Idle count i64) Job", "count i64"),
        ("(math/V2 1 |", "(math/V2 x f32 y f32) V2", "y f32"),
        ("(times 2 (print) (print) |", "(times count body…)", "body…"),
        ("(let [f scale] (f 1 |", "(f i64 i64) i64", "i64"),
        ("(let [x |", "(let [x 1 y (f x)] body…)", "[x 1 y (f x)]"),
        ("(each [i x [1]] |", "(each [i x xs] body…)", "body…"),
        ("(if true 1 |", "(if test a b)", "b"),
    ] {
        let help = &ask(&mut server, "signatureHelp", &format!("{DEFINITIONS}{code}"))["result"];
        let active = &help["signatures"][help["activeSignature"].as_u64().expect(code) as usize];
        assert_eq!(active["label"], label, "{code}");
        let offsets =
            &active["parameters"][help["activeParameter"].as_u64().unwrap() as usize]["label"];
        let [from, to] = [0, 1].map(|end| offsets[end].as_u64().unwrap() as usize);
        let units = Vec::from_iter(label.encode_utf16());
        assert_eq!(String::from_utf16(&units[from..to]).unwrap(), parameter, "{code}");
    }
    assert_eq!(ask(&mut server, "signatureHelp", "(defn f [] () ()) |")["result"], Value::Null);
}

#[test]
fn hover_shows_a_built_ins_entry() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    for (marked, expected) in [
        ("(defn f [] () (doti|mes [_ 2] ()))", "Counts from 0"),
        ("(de|fn- f [] () ())", "Defines a function"),
        ("(defn f [x f|32] () ())", "IEEE 754"),
    ] {
        let hover = ask(&mut server, "hover", marked);
        assert!(
            hover["result"]["contents"]["value"].as_str().expect(marked).contains(expected),
            "{hover}"
        );
    }
}

#[test]
fn shipped_definitions_are_in_files_that_open() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    for (marked, name, inside) in [
        ("(defn f [s string] () (println (li|nes s)))", "lines", "(push "),
        ("(import t \"std:thread\") (defn f [h t/Thread] () (t/jo|in h))", "join", "(when "),
    ] {
        let found = &ask(&mut server, "definition", marked)["result"];
        let uri = found["uri"].as_str().expect(marked);
        let text = std::fs::read_to_string(uri.strip_prefix("file://").unwrap()).unwrap();
        let start = &found["range"]["start"];
        let line = text.lines().nth(start["line"].as_u64().unwrap() as usize).unwrap();
        assert!(line[start["character"].as_u64().unwrap() as usize..].starts_with(name), "{line}");
        assert!(
            ask(&mut server, "rename", marked)["error"]["message"]
                .as_str()
                .unwrap()
                .contains("part of Flan")
        );

        // It uses what only shipped code may, and is no less right for being opened.
        let file = uri.strip_prefix(&server.uri("")).unwrap();
        assert_eq!(server.open(file, &text), Vec::<Value>::new());
        let is_code = |line: &&str| line.trim_start().starts_with(inside);
        let (number, line) = text.lines().enumerate().find(|(_, line)| is_code(line)).unwrap();
        let position = json!({ "line": number, "character": line.find(inside).unwrap() + 2 });
        let hover = server.request(
            "textDocument/hover",
            json!({ "textDocument": { "uri": uri }, "position": position }),
        );
        assert!(
            hover["result"]["contents"]["value"]
                .as_str()
                .unwrap()
                .contains(inside.trim_start_matches('(')),
            "{hover}"
        );
    }
}

#[test]
fn warnings_follow_the_text_and_the_functions_that_it_calls() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    let text = |inner: &str, use_of_spare: &str| {
        format!(
            "(defvar all (Array 2 i64))\n(defn inner [p (Ptr i64)] () {inner})
(defn outer [p (Ptr i64)] () (inner p))
(defn f [] () (let [n (at all 0)] (outer (addr n))))
(defn- spare [] () ())\n{use_of_spare}"
        )
    };
    let lines = |found: Vec<Value>| {
        assert!(found.iter().all(|it| it["severity"] == 2), "{found:?}");
        Vec::from_iter(found.iter().map(|it| it["range"]["start"]["line"].as_u64().unwrap()))
    };
    let (reads, writes) = ("(println (deref p))", "(set (deref p) 1)");
    assert_eq!(lines(server.open("main.flan", &text(reads, ""))), [4]);
    assert_eq!(lines(server.replace("main.flan", &text(writes, ""))), [3, 4]);
    assert_eq!(lines(server.edit("main.flan", (0, 0), (0, 0), "\n\n")), [5, 6]);
    assert_eq!(lines(server.replace("main.flan", &text(reads, "(defn g [] () (spare))"))), [0; 0]);

    let marked = text(writes, "").replace("(addr n)", "(addr |n)");
    let actions = ask(&mut server, "codeAction", &marked);
    assert_eq!(actions["result"][0]["title"], "Bind (addr (at all 0))");
}

//! The life cycle, bad messages, and how the editor's names and columns map to files.

use std::fs;
use std::os::unix::fs::symlink;

use flan_tests::Sandbox;
use flan_tests::lsp::LanguageServer;
use serde_json::{Value, json};

use crate::span;

const LIBRARY: &str = "(defn one [] i64 1)";
const USER: &str = "(import lib \"lib.flan\") (defn two [] i64 (lib/one))";

// The protocol's error codes.
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const NOT_INITIALIZED: i32 = -32002;

/// Each edit of a rename, as its file and span.
fn rename(server: &mut LanguageServer, file: &str, line: u32, character: u32) -> Vec<String> {
    let (uri, position) = (server.uri(file), json!({ "line": line, "character": character }));
    let request = json!({ "textDocument": { "uri": uri }, "position": position, "newName": "new" });
    let answer = server.request("textDocument/rename", request);
    let mut edits = Vec::new();
    for (uri, list) in answer["result"]["changes"].as_object().expect("it is renamed") {
        let file = uri.strip_prefix(&server.uri("")).unwrap();
        let list = list.as_array().unwrap().iter();
        edits.extend(list.map(|edit| format!("{file} {}", span(&edit["range"]))));
    }
    edits.sort();
    edits
}

#[test]
fn requests_out_of_turn_are_refused() {
    let sandbox = Sandbox::new();
    let code = |server: &mut LanguageServer, method: &str| {
        server.request(method, json!({ "query": "" }))["error"]["code"].clone()
    };
    let mut server = LanguageServer::spawn(&sandbox, sandbox.flan().arg("lsp"));
    assert_eq!(code(&mut server, "workspace/symbol"), NOT_INITIALIZED);
    assert_eq!(code(&mut server, "shutdown"), NOT_INITIALIZED);
    assert_eq!(server.exit(), Some(1));

    let mut server = LanguageServer::start(&sandbox);
    assert_eq!(code(&mut server, "initialize"), INVALID_REQUEST);
    assert_eq!(code(&mut server, "shutdown"), Value::Null);
    assert_eq!(code(&mut server, "workspace/symbol"), INVALID_REQUEST);
    assert_eq!(server.exit(), Some(0));
}

#[test]
fn a_bad_message_is_answered_and_the_server_goes_on() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    for (body, code) in
        [(&b"{\"id\": 1"[..], PARSE_ERROR), (b"\xFF", PARSE_ERROR), (b"[1]", INVALID_REQUEST)]
    {
        server.send_body(body);
        assert_eq!(server.receive(|_| true)["error"]["code"], code);
    }

    // Half of a surrogate pair is one column, and an escaped backslash starts no escape.
    let text = r#"(defn f [] i64 \"\ud83d \ude00\ud83d\ude00 \\\\ud83d\" oops)"#;
    let document = format!(
        r#"{{"uri": "{}", "languageId": "flan", "version": 1, "text": "{text}"}}"#,
        server.uri("main.flan")
    );
    let opened = format!(
        r#"{{"method": "textDocument/didOpen", "params": {{"textDocument": {document}}}}}"#
    );
    server.send_body(opened.as_bytes());
    assert_eq!(span(&server.diagnostics("main.flan")[0]["range"]), "0:31-35");
}

#[test]
fn a_byte_order_mark_counts_only_if_the_editor_sent_it() {
    let sandbox = Sandbox::new();
    sandbox.write("user.flan", format!("\u{feff}{USER}"));
    sandbox.write("lib.flan", LIBRARY);
    let mut server = LanguageServer::start(&sandbox);
    let errors = server.open("lib.flan", "\u{feff}(defn one [] i64 x)");
    assert_eq!(span(&errors[0]["range"]), "0:18-19");
    assert!(server.edit("lib.flan", (0, 18), (0, 19), "1").is_empty());
    assert_eq!(rename(&mut server, "lib.flan", 0, 10), ["lib.flan 0:7-10", "user.flan 0:46-49"]);
}

#[test]
fn a_new_file_behind_a_link_stays_one_document_once_it_is_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("real/user.flan", USER);
    symlink("real", sandbox.path().join("link")).unwrap();
    let mut server = LanguageServer::spawn(&sandbox, sandbox.flan().arg("lsp"));
    server.request("initialize", json!({ "rootUri": server.uri("link"), "capabilities": {} }));
    assert_eq!(server.open("link/lib.flan", "(defn one [] i64 oops)").len(), 1);
    let expected = ["link/lib.flan 0:6-9", "link/user.flan 0:46-49"];
    assert_eq!(rename(&mut server, "link/lib.flan", 0, 6), expected);
    sandbox.write("real/lib.flan", "(defn one [] i64 oops)");
    assert!(server.replace("link/lib.flan", LIBRARY).is_empty());
    assert_eq!(rename(&mut server, "link/lib.flan", 0, 6), expected);
}

#[test]
fn a_file_that_is_open_by_two_paths_keeps_both_texts() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.flan", LIBRARY);
    symlink("lib.flan", sandbox.path().join("alias.flan")).unwrap();
    let mut server = LanguageServer::start(&sandbox);
    server.open("lib.flan", LIBRARY);
    server.open("alias.flan", &format!("\n{LIBRARY}"));
    assert_eq!(span(&server.edit("lib.flan", (0, 17), (0, 18), "x")[0]["range"]), "0:17-18");
    assert_eq!(rename(&mut server, "alias.flan", 1, 6), ["alias.flan 1:6-9"]);
    server.tell(
        "textDocument/didClose",
        json!({ "textDocument": { "uri": server.uri("alias.flan") } }),
    );
    assert!(server.edit("lib.flan", (0, 17), (0, 18), "1").is_empty());
}

#[test]
fn an_import_that_changes_on_disk_is_noticed_unprompted() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    assert!(!server.open("user.flan", USER).is_empty());
    let mut replace_import = |text: &str| {
        fs::rename(sandbox.write("new", text), sandbox.path().join("lib.flan")).unwrap();
        server.diagnostics("user.flan").len()
    };
    assert_eq!(replace_import(LIBRARY), 0);
    assert_eq!(replace_import("(defn one [] bool true)"), 1);
}

#[test]
fn an_import_that_was_never_saved_exists_while_it_is_open() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    assert!(!server.open("user.flan", USER).is_empty());
    server.open("lib.flan", LIBRARY);
    assert!(server.diagnostics("user.flan").is_empty());
    let closed = json!({ "textDocument": { "uri": server.uri("lib.flan") } });
    server.tell("textDocument/didClose", closed);
    let errors = server.diagnostics("user.flan");
    assert!(errors[0]["message"].as_str().unwrap().contains("cannot read"), "{errors:?}");
}

#[test]
fn every_workspace_folder_is_searched() {
    let sandbox = Sandbox::new();
    sandbox.write("b/lib.flan", LIBRARY);
    sandbox.write("b/user.flan", USER);
    sandbox.write("c/user.flan", USER.replace("\"lib", "\"../b/lib"));
    let mut server = LanguageServer::spawn(&sandbox, sandbox.flan().arg("lsp"));
    let [a, b, c] = ["a", "b", "c"].map(|name| json!({ "uri": server.uri(name), "name": name }));
    server.request("initialize", json!({ "rootUri": a["uri"], "workspaceFolders": [a, b] }));
    server.open("b/lib.flan", LIBRARY);
    assert_eq!(rename(&mut server, "b/lib.flan", 0, 6).len(), 2);
    for (added, removed, count) in [(json!([c]), json!([]), 3), (json!([]), json!([c]), 2)] {
        let event = json!({ "event": { "added": added, "removed": removed } });
        server.tell("workspace/didChangeWorkspaceFolders", event);
        assert_eq!(rename(&mut server, "b/lib.flan", 0, 6).len(), count);
    }
}

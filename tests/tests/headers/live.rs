//! Headers in a live program, and in the language server.

use flan_tests::live::Setup;
use flan_tests::lsp::LanguageServer;
use flan_tests::{Backend, Sandbox};
use serde_json::json;

fn header(fields: &str, step: u32) -> String {
    format!(
        "#define STEP {step}\ntypedef struct {{ {fields} }} Flags;\nstatic int calls;\n\
         /** Counts on. */\nstatic inline int advance(int n) {{ calls++; return n + STEP; }}\n"
    )
}

const MAIN: &str = "(import-c c \"game.h\")
(defvar flags (Vec c/Flags))
(defvar latest i32)
(defn main [] ()
  (push flags (c/Flags {:level 5 :depth -3}))
  (while true (set latest (c/advance 100)) (sleep-ms 1) (frame-boundary)))
";

#[test]
fn a_header_can_be_added_and_edited_live() {
    for (backend, two_process) in [(Backend::X86, false), (Backend::Llvm, true)] {
        let sandbox = Sandbox::new();
        sandbox.write("game.h", header("unsigned level : 3; int depth : 4;", 1));
        sandbox.write("main.flan", MAIN);
        let (daemon, mut client) = Setup { backend, two_process }.start(&sandbox);
        client.until("latest", "101");

        client.value(r#"(import-c z "zlib.h" :package "zlib")"#);
        assert_eq!(client.value(r#"(z/crc32 0 "flan" 4)"#), "2821215038");
        assert_eq!(client.value("z/Z_BEST_COMPRESSION"), "9");
        // libclang has not taken the handlers for faults.
        client.eval("(deref (the (Ptr i64) nil))").failure("bad pointer");

        client.value("(set c/calls 1000000)");
        sandbox.write("game.h", header("unsigned added : 7, level : 9; int depth : 3;", 2));
        client.until("latest", "102");
        assert_eq!(client.value("flags"), "[(Flags {:added 0 :level 5 :depth -3})]");
        assert_eq!(client.value("(>= c/calls 1000000)"), "true");

        sandbox.write("game.h", "not C");
        daemon.wait_for_terminal("unknown type name 'not'");
        sandbox.write("game.h", header("unsigned added : 7, level : 2; int depth : 3;", 3));
        daemon.wait_for_terminal("level` is 5, which would be lost as 2 bits of u32");
        assert_eq!(client.value("latest"), "102");
        sandbox.write("game.h", header("long level; int depth : 3;", 4));
        client.until("latest", "104");
        assert_eq!(client.value("flags"), "[(Flags {:level 5 :depth -3})]");
    }
}

#[test]
fn a_new_file_that_hides_an_included_one_is_a_change() {
    let sandbox = Sandbox::new();
    let game = "#include <step.h>\ntypedef struct { union { int whole; float real; }; } Cell;\n";
    sandbox.write("game.h", game);
    sandbox.write("late/step.h", "#define STEP 1\n");
    sandbox.write(
        "main.flan",
        r#"(import-c c "game.h" :include ["early" "late"]) (defvar latest i64) (defvar cell c/Cell)
           (defn main [] () (while true (set latest c/STEP) (sleep-ms 1) (frame-boundary)))"#,
    );
    let (_daemon, mut client) = Setup::DEFAULT.start(&sandbox);
    client.until("latest", "1");
    sandbox.write("early/step.h", "#define STEP 2\n");
    client.until("latest", "2");

    // Code that is the first to meet the nameless union does not rename it.
    let printed = client.value("cell");
    sandbox.write("game.h", format!("{game}static const Cell one = {{{{1}}}};\n#define STEP 3\n"));
    client.until("latest", "3");
    assert_eq!(client.value("cell"), printed);
}

#[test]
fn imported_names_have_hover_completion_and_definitions() {
    let sandbox = Sandbox::new();
    sandbox.write("game.h", header("unsigned level : 3; int depth : 4;", 1));
    let text = format!("{MAIN}(import-c z \"zlib.h\" :package \"zlib\")");
    sandbox.write("main.flan", &text);
    let mut server = LanguageServer::start(&sandbox);
    assert_eq!(server.open("main.flan", &text), Vec::<serde_json::Value>::new());
    let character = MAIN.lines().nth(5).unwrap().find("vance").unwrap();
    let place = json!({"textDocument": {"uri": server.uri("main.flan")}, "position": {"line": 5, "character": character}});
    let mut ask = |method: &str| {
        server.request(&format!("textDocument/{method}"), place.clone())["result"].clone()
    };

    let hover = ask("hover").to_string();
    assert!(hover.contains("[n i32] i32") && hover.contains("Counts on."), "{hover}");
    assert!(ask("completion").to_string().contains("c/advance"));
    let definition = ask("definition");
    assert!(definition["uri"].as_str().unwrap().ends_with("/game.h"), "{definition}");
    assert_eq!(definition["range"]["start"], json!({"line": 4, "character": 18}));
}

//! In the merged daemon a macro and the running program have functions and globals of the same
//! names, in one process. The macro must get its own.

use flan_backend_x86::X86;
use flan_plugin_api::ir::{self, Visibility};
use flan_plugin_api::{Backend, Options};
use flan_tests::live::{Client, Daemon, Setup};
use flan_tests::{Run, Sandbox};

/// `bump` is recursive so that it stays a function of its own.
const PROGRAM: &str = r#"
    (defvar bumps i64 100)
    (defn bump [times i64] i64
      (when (> times 0) (+= bumps 1) (bump (- times 1)))
      bumps)
    (defmacro bumped [] `~(clamp (bump 3) 0 1000))
    (defn main [] ()
      (bump (clamp (len (args)) 50 60))
      (while true (sleep-ms 1) (frame-boundary)))"#;

const CALL_ENTRY: &str = r#"
    (defextern dlopen "dlopen" [path (Ptr u8) flags i32] (Ptr ()))
    (defextern dlsym "dlsym" [library (Ptr ()) name (Ptr u8)] (Ptr ()))
    (defn call-entry [path string] Form
      (let [address (dlsym (dlopen (to-c path) 2) "flan_macro_0")
            entry (cast (Fn [(Ptr Form) i64 (Ptr Form)] ()) address)
            result (zero Form)]
        (entry nil 0 (addr result))
        result))"#;

fn start(sandbox: &Sandbox) -> (Daemon, Client) {
    sandbox.write("main.flan", PROGRAM);
    let (daemon, mut client) = Setup::DEFAULT.start(sandbox);
    client.until("bumps", "150");
    (daemon, client)
}

#[test]
fn a_macro_expands_with_its_own_state_and_leaves_the_programs_alone() {
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox);
    assert_eq!(client.value("[(bumped) (bumped)]"), "[103 103]");
    assert_eq!(client.value("(defn late [] i64 (bumped)) (late)"), "103");
    assert_eq!(client.value("bumps"), "150");
}

/// The control. The loader would refuse such a module, so the program opens it for itself.
#[test]
fn the_same_module_with_default_visibility_is_interposed() {
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox);
    client.eval(CALL_ENTRY).success();
    let text = sandbox.flan().args(["build", "--emit=macro-ir", "main.flan"]).run().success();
    let mut module = ir::parse(&text).unwrap();

    // With default visibility it is the program's global that is reset and bumped.
    for (visibility, bumps) in [(Visibility::HIDDEN, "150"), (Visibility::DEFAULT, "103")] {
        for name in ["flan.bump", "flan.bumps"] {
            module.symbols.iter_mut().find(|symbol| symbol.name == name).unwrap().visibility =
                visibility;
        }
        sandbox.write("macro.o", X86.compile(&module, &Options::default()).unwrap());
        sandbox.gcc(&format!("-shared macro.o -o {visibility}.so"));
        let library = sandbox.path().join(format!("{visibility}.so"));
        assert_eq!(client.value(&format!("(call-entry {library:?})")), "103");
        assert_eq!(client.value("bumps"), bumps, "with {visibility} visibility");
    }
}

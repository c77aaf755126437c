//! Stored Fns whose functions are deleted, extracted, evaluated or given other signatures.

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [
        functions_that_have_gone_are_rebuilt_for_each_layout,
    ],
    ONCE: [
        an_extracted_fn_is_the_new_function,
        a_deleted_function_can_come_back,
    ],
}

fn functions_that_have_gone_are_rebuilt_for_each_layout(project: &Project) {
    let kept = "(defstruct E [n i64]) (defvar e E (E {:n 5})) (defvar all (Vec (Fn [(Ptr E)] i64)))
                (defn main [] ())";
    let (daemon, mut client) = project.start(&format!(
        "{kept}
         (defn sum [e (Ptr E) i i64] i64 (if (= i 0) 0 (+ e.n (sum e (- i 1)))))
         (defn triple [e (Ptr E)] i64 (sum e 3))
         (defn init [] () (set e (E 5)) (push all triple) (push all (fn [e (Ptr E)] i64 (- e.n))))"
    ));
    client.value("(init) (push all (fn [_ (Ptr E)] i64 (* 2 e.n)))");
    let calls = "[((at all 0) e) ((at all 1) e) ((at all 2) e)]";
    // They go in the very change that needs them rebuilt.
    let text = kept.replace("[n i64]", "[a i64 n i64]") + "(defn init [] ())";
    project.write("main.flan", &text);
    daemon.wait_for_terminal("removed sum, triple");
    assert_eq!(client.value(calls), "[15 -5 10]");
    project.write("main.flan", text.replace(" E", " Foe").replace("(E", "(Foe"));
    daemon.wait_for_terminal("renamed E to Foe");
    for fields in ["n i64", "b u8 a i64 n i64"] {
        assert_eq!(client.value(&format!("(defstruct Foe [{fields}]) {calls}")), "[15 -5 10]");
    }
    client.eval("(triple e)").failure("triple");
}

fn an_extracted_fn_is_the_new_function(project: &Project) {
    let inline = "(defn init [] () (set f (fn [e (Ptr E)] i64 e.n)))";
    let (_daemon, mut client) = project.start(&format!(
        "(defstruct E [n i64]) (defvar e E (E {{:n 5}})) (defvar f (Fn [(Ptr E)] i64)) {inline}"
    ));
    client.value("(init)");
    client.value("(defn get-n [e (Ptr E)] i64 e.n) (defn init [] () (set f get-n))");
    assert_eq!(client.value("(defn get-n [e (Ptr E)] i64 (- e.n)) (f e)"), "-5");
    for fields in ["a i64 n i64", "b i64 a i64 n i64"] {
        assert_eq!(client.value(&format!("(defstruct E [{fields}]) (f e)")), "-5");
    }
    assert_eq!(client.value("(defn get-n [e (Ptr E)] i64 (* 2 e.n)) (f e)"), "10");
    assert_eq!(client.value(&format!("{inline} (f e)")), "5");
}

fn a_deleted_function_can_come_back(project: &Project) {
    let program = |fields: &str, more: &str| {
        format!(
            "(defstruct E [{fields}]) (defvar e E) (defvar f (Fn [] i64)) {more} (defn main [] ())"
        )
    };
    let (daemon, mut client) = project.start(&program("n i64", "(defn get-n [] i64 e.n)"));
    client.value("(set e.n 5) (set f get-n)");
    project.write("main.flan", program("a i64 n i64", ""));
    daemon.wait_for_terminal("removed get-n");
    assert_eq!(client.value("(f)"), "5");
    assert_eq!(client.value("(defn get-n [] i64 (- e.n)) (f)"), "-5");
}

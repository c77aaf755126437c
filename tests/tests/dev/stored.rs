//! Stored Fns whose functions are deleted, extracted, evaluated or given other signatures.

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [
        functions_that_have_gone_are_rebuilt_for_each_layout,
        stored_values_change_signature_with_their_functions,
    ],
    ONCE: [
        an_extracted_fn_is_the_new_function,
        a_deleted_function_can_come_back,
        a_default_is_only_for_a_fn_that_has_no_heir,
        rebuilt_code_can_store_a_deleted_function,
        what_cannot_be_rebuilt_is_named_and_blocks_only_what_moves,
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

fn stored_values_change_signature_with_their_functions(project: &Project) {
    let program = |types: &str, more: &str, result: &str| {
        format!(
            "(defstruct E [f (Fn [i64 {types}] i64)]) (defvar all (Vec E))
             (defvar loose (Vec (Fn [i64 {types}] i64)))
             (defn skin [d i64 {more}] i64 (- {result} 1))
             (defn init [] ()
               (push all (E skin)) (push all (zero E))
               (push all (E (fn [d i64 {more}] i64 (+ {result} 1))))
               (push loose (fn [d i64 {more}] i64 (* {result} 2))))"
        )
    };
    let (plain, wider) = (program("", "", "d"), program("i64", "by i64", "(* d by)"));
    let (_daemon, mut client) = project.start(&plain);
    client.value("(init)");
    let calls = |arguments: &str| {
        ["(.f (at all 0))", "(.f (at all 2))", "(at loose 0)"]
            .map(|it| format!("({it} {arguments})"))
    };
    for (text, arguments, values) in [(&wider, "10 3", "[29 31 60]"), (&plain, "10", "[9 11 20]")] {
        client.value(text);
        assert_eq!(client.value(&format!("[{}]", calls(arguments).join(" "))), values);
    }
    client.value("(push loose (fn [d i64] i64 d))");
    client.eval(&wider).failure("loose[1]");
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

fn what_cannot_be_rebuilt_is_named_and_blocks_only_what_moves(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct E [n i64]) (defvar e E (E {:n 5})) (defvar f (Fn [(Ptr E)] i64))
         (defn init [] () (set f (fn [e (Ptr E)] i64 e.n)))",
    );
    client.value("(init)");
    client.value("(defn init [] ())");
    assert_eq!(client.value("(defstruct E [hp i64]) (f e)"), "5");
    let refusal = "is the `fn` that `init` had at main.flan:2, and cannot be rebuilt: its text";
    client.eval("(defstruct E [a u8 hp i64])").failure(refusal);
    assert_eq!(client.value("(f e)"), "5");
}

fn rebuilt_code_can_store_a_deleted_function(project: &Project) {
    let kept = "(defstruct E [n i64]) (defvar e E (E {:n 5})) (defvar state (Fn [] i64)) (defn main [] ())";
    let (daemon, mut client) = project.start(&format!(
        "{kept} (defn up [] i64 (set state down) e.n) (defn down [] i64 (set state up) (- e.n))"
    ));
    client.value("(set state up)");
    project.write("main.flan", kept);
    daemon.wait_for_terminal("removed up, down");
    for fields in ["a i64 n i64", "n i64", "b u8 a i64 n i64"] {
        assert_eq!(client.value(&format!("(defstruct E [{fields}]) [(state) (state)]")), "[5 -5]");
    }
}

fn a_default_is_only_for_a_fn_that_has_no_heir(project: &Project) {
    let program = |idle: &str, walk: &str| {
        format!(
            "(defstruct E [(f (Fn [{idle}] i64) idle)]) (defvar e E)
             (defn idle [_ {idle}] i64 0) (defn walk [_ {walk}] i64 1)"
        )
    };
    let (_daemon, mut client) = project.start(&program("u8", "u8"));
    client.value("(set e.f walk)");
    assert_eq!(client.value(&format!("{} (e.f 0)", program("i32", "i32"))), "1");
    assert_eq!(client.value(&format!("{} (e.f 0)", program("i64", "i32"))), "0");
}

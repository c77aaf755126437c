//! Methods and reflection in a program that changes: what each change reaches, and what it leaves.

use std::fs;

use flan_tests::live::Client;

use crate::project::{Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [a_running_loop_follows_its_methods_and_fields],
    ONCE: [
        a_change_rebuilds_only_the_calls_that_it_concerns,
        a_refused_method_leaves_nothing_behind,
        the_prelude_and_literals_follow_the_methods,
        macros_and_constants_follow_methods_and_fields,
        a_macro_that_asked_for_a_position_follows_its_form,
        a_frame_that_waits_among_fields_goes_on,
        values_with_size_variables_are_migrated,
        a_method_and_its_field_show_in_the_break_loop,
    ],
}

/// `(built "name")` notes in a file that the function around it is being checked.
const BUILT: &str = r#"(defmacro built [name]
  (match (view name) (Str text) (append-file "built" (format "{text} ")) _ ()) `())"#;

/// The functions that have been built since this was last asked.
fn built(project: &Project) -> String {
    let text = fs::read_to_string(project.path().join("built")).unwrap();
    project.write("built", "");
    let mut names = Vec::from_iter(text.split_whitespace());
    names.sort_unstable();
    names.dedup();
    names.join(" ")
}

fn a_running_loop_follows_its_methods_and_fields(project: &Project) {
    let source = |fields: &str, method: &str| {
        format!(
            r#"(import data "std:data") (import math "std:math")
               (defstruct Ship [{fields}]) (defvar frames i64) (defvar latest string)
               (defgeneric label [x $t] string (data/write x)) {method}
               (defn main [] ()
                 (let [ship (Ship {{:at (math/V2 1 2)}})]
                   (while true
                     (+= ship.at (* 0 ship.at))
                     (set latest (label ship))
                     (+= frames 1) (sleep-ms 1) (frame-boundary))))"#
        )
    };
    let (_daemon, mut client) = project.start(&source("at math/V2", ""));
    client.until("latest", r#""(Ship {:at (V2 {:x 1.0 :y 2.0})})""#);
    client.value(r#"(defmethod label [ship Ship] string (format "at {ship.at.x}"))"#);
    client.until("latest", r#""at 1.0""#);
    project
        .write("main.flan", source("at math/V2", r#"(defmethod label [_ Ship] string "saved")"#));
    client.until("latest", r#""saved""#);
    project.write("main.flan", source("(fuel u8 9) at math/V2", ""));
    client.until("latest", r#""(Ship {:fuel 9 :at (V2 {:x 1.0 :y 2.0})})""#);
    client.value(
        r#"(defmethod data/write-to [out (Ptr data/Writer) v (Ptr math/V2)] ()
                      (format-to out.text "{v.x},{v.y}"))"#,
    );
    next_frame(&mut client);
    assert_eq!(client.value("latest"), r#""(Ship {:fuel 9 :at 1.0,2.0})""#);
    assert_eq!(client.value(r#"(.fuel (data/read Ship "(Ship {})"))"#), "9");
}

fn a_change_rebuilds_only_the_calls_that_it_concerns(project: &Project) {
    let source = format!(
        r#"{BUILT} (defstruct A [x i64]) (defstruct B [x i64])
           (defgeneric name [x $t] string (built "body") "any")
           (defmethod name [x (Vec A)] string (built "as-method") "as")
           (defn a [] string (built "a") (name (zero A)))
           (defn b [] string (built "b") (name (zero B)))
           (defn as [] string (built "as") (name (zero (Vec A))))
           (defn bs [] string (built "bs") (name (zero (Vec B))))
           (defn count [x $t] i64 (let [n 0] (each-field [_ x] (+= n 1)) n))
           (defn fields [] i64 (built "fields") (count (zero B)))"#
    );
    let (_daemon, mut client) = project.start(&source);
    built(project);
    let change = |client: &mut Client, code: &str| {
        client.eval(code).success();
        (built(project), client.value(r#"(join [(a) (b) (as) (bs)] " ")"#))
    };
    for (code, rebuilt, names) in [
        (r#"(defmethod name [x A] string "a")"#, "a", "a any as any"),
        (r#"(defmethod name [renamed A] string "A")"#, "", "A any as any"),
        (r#"(defmethod name [x (Vec $t)] string "vec")"#, "bs", "A any as vec"),
        (r#"(defmethod name [x (Vec $other)] string "Vec")"#, "bs", "A any as Vec"),
        (r#"(defmethod name [x u8] string "byte")"#, "", "A any as Vec"),
        (r#"(defgeneric name [x $t] string "else")"#, "", "A else as Vec"),
        ("(defstruct B [x i64 y i64])", "b bs fields", "A else as Vec"),
    ] {
        assert_eq!(change(&mut client, code), (rebuilt.into(), format!("{names:?}")), "{code}");
    }
    assert_eq!(client.value("(fields)"), "2");

    project.write(
        "main.flan",
        source.replace(r#"(defmethod name [x (Vec A)] string (built "as-method") "as")"#, ""),
    );
    client.until("(as)", r#""Vec""#);
    assert_eq!(built(project), "as");
}

fn a_refused_method_leaves_nothing_behind(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct A []) (defgeneric meet [a $a b $b] i64 0) (defmethod meet [a A b $b] i64 1)
         (defn both [] i64 (meet (A) (A))) (defn neither [] i64 (meet 1 2))",
    );
    let rival = "(defmethod meet [a $a b A] i64 2)";
    let refusal = client.eval(rival).failure("2 methods of `meet` fit [A A]").err;
    assert!(refusal.contains("takes [A $b]") && refusal.contains("takes [$a A]"), "{refusal}");
    client.eval("(defmethod meet [a i64 b i64] i64 (absent))").failure("absent");
    client.eval("(defgeneric meet [a $a b $b] i64)").failure("no method for [i64 i64]");
    client.eval("(defn meet [a $a b $b] i64 0)").failure("is a function, not a generic");
    assert_eq!(client.value("[(both) (neither) (meet 1 (A))]"), "[1 0 0]");
    client.value(&format!(
        "{rival} (defmethod meet [a A b A] i64 3) (defmethod meet [a i64 b i64] i64 4)"
    ));
    client.value("(defgeneric meet [a $a b $b] i64)");
    assert_eq!(client.value("[(both) (neither) (meet 1 (A))]"), "[3 4 2]");
}

fn the_prelude_and_literals_follow_the_methods(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defstruct (N $t) [n $t]) (defmethod < [a (N $t) b (N $t)] bool (< a.n b.n))
           (defmethod * [a (N $t) k f32] string "f32")
           (defn least [] i64 (let [all [(N 2) (N 1) (N 3)]] (sort all) (.n (at all 0))))
           (defn least-pair [] i64 (let [all [(tuple (N 2)) (tuple (N 3))]] (sort all) (.n (at all 0 0))))
           (defn scaled [] string (* (N (u8 1)) 2.0))"#,
    );
    assert_eq!(client.value("(tuple (least) (scaled))"), r#"(tuple 1 "f32")"#);
    client.value("(defmethod < [a (N i64) b (N i64)] bool (> a.n b.n))");
    client.value(r#"(defmethod * [a (N $t) k f64] string "f64")"#);
    assert_eq!(client.value("(tuple (least) (scaled))"), r#"(tuple 3 "f64")"#);
    assert_eq!(client.value("(least-pair)"), "3");
    client.value("(defmethod < [a (N i64) b (N i64)] bool (= a.n 2))");
    assert_eq!(client.value("(least)"), "2");
}

fn macros_and_constants_follow_methods_and_fields(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Inner [x u8]) (defstruct P [inner Inner]) (defgeneric weight [x $t] i64 1)
         (defconst computed i64 (weight (zero P)))
         (defgeneric sample [x $t] $result) (defmethod sample [x $t] u8 0)
         (defconst untyped (sample (zero Inner)))
         (defmacro baked [] `~(weight (zero P)))
         (defmacro defsizes [name type]
           (let [sizes (zero (Vec Form))]
             (each [field (type-fields type)]
               (push sizes `~(len (type-fields field.type))))
             `(defn ~name [] string (format \"{}\" [~@sizes]))))
         (defsizes sizes P)
         (defn report [] string (format \"{computed} {} {}\" (baked) (sizes)))",
    );
    for (code, report) in [
        ("()", "1 1 [1]"),
        ("(defmethod weight [p P] i64 2)", "2 2 [1]"),
        ("(defmethod weight [p P] i64 3)", "3 3 [1]"),
        ("(defstruct P [inner Inner more i64])", "3 3 [1 0]"),
        ("(defstruct Inner [x u8 y u8])", "3 3 [2 0]"),
    ] {
        assert_eq!(client.value(&format!("{code} (report)")), format!("{report:?}"));
    }
    assert_eq!(client.value("(defmethod sample [x Inner] bool true) untyped"), "true");
}

fn a_macro_that_asked_for_a_position_follows_its_form(project: &Project) {
    let source = format!(
        r#"{BUILT}
(defmacro line-of [form] `~(.line (form-position form)))
(defmacro defline [name] `(defn ~name [] i64 ~(.line (form-position name))))
;gap
(defn plain [] i64 (built "plain") 0)
(defn inside [] i64 (line-of x))
(defline generated)
(defconst constant i64 (line-of x))"#
    );
    let (_daemon, mut client) = project.start(&source);
    built(project);
    for (gap, lines) in [("", "[7 8 9]"), ("\n\n", "[9 10 11]"), ("\n", "[8 9 10]")] {
        project.write("main.flan", source.replace(";gap", gap));
        client.until("[(inside) (generated) constant]", lines);
    }
    assert_eq!(built(project), "");
}

fn a_frame_that_waits_among_fields_goes_on(project: &Project) {
    let source = |fields: &str, step: &str| {
        format!(
            "(defstruct P [{fields}]) (defvar all (Vec P)) (defvar entries i64)
             (defn main [] ()
               (+= entries 1) (push all (zero P))
               (while true
                 (each-field [name value (at all 0)]
                   (set value {step}) (sleep-ms 1) (frame-boundary))))"
        )
    };
    let (_daemon, mut client) = project.start(&source("a i64 b u8", "1"));
    client.until("all", "[(P {:a 1 :b 1})]");
    client.value(&source("a i64 b u8", "2"));
    client.until("all", "[(P {:a 2 :b 2})]");
    client.value("(defstruct P [new f32 a i64 b u8])");
    client.until("all", "[(P {:new 2.0 :a 2 :b 2})]");
    assert_eq!(client.value("entries"), "1");
}

fn values_with_size_variables_are_migrated(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defconst slots i64 2) (defstruct (Ring $n $t) [items (Array $n $t)])
         (defvar ring (Ring slots u8) (Ring [1 2])) (defvar far (Ptr (Ring 1 u8)) (new (Ring [7])))
         (defn room [r (Ptr (Ring $n $t))] i64 $n) (defn both [] (Array 2 i64) [(room ring) (room far)])",
    );
    client.value("(defstruct (Ring $n $t) [(next i64 $n) items (Array $n $t)])");
    assert_eq!(client.value("(deref far)"), "(Ring {:next 1 :items [7]})");
    client.value("(defconst slots i64 3)");
    assert_eq!(
        client.value("(tuple (both) ring)"),
        "(tuple [3 1] (Ring {:next 2 :items [1 2 0]}))"
    );
}

fn a_method_and_its_field_show_in_the_break_loop(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct P [x i64 y i64]) (defgeneric share [x $t] ())
         (defmethod share [p P] () (each-field [name value p] (println (/ 10 value))))
         (defn main [] () (share (P 1 0)))",
    );
    assert_eq!(client.stopped(1).backtrace[0].function, "share[P]");
    assert_eq!(client.shown_locals(0), ["p (P {:x 1 :y 0})", "name \"y\""]);
}

//! Live changes to tuples, aliases and untyped globals, and to frames that wait inside patterns.

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [a_frame_that_waits_inside_patterns_takes_changes],
    BOTH_SHAPES: [tuples_are_migrated, an_alias_can_change],
    ONCE: [
        a_struct_becomes_an_alias_of_one_in_another_file,
        a_bare_variant_follows_its_enum,
        a_stored_fn_without_types_outlasts_its_text,
        a_global_follows_the_type_of_its_value,
        an_error_that_is_kept_across_a_layout_change_is_only_text,
    ],
}

fn a_frame_that_waits_inside_patterns_takes_changes(project: &Project) {
    let program = |fields: &str, start: &str, step: &str| {
        format!(
            "(defstruct Ball [{fields}]) (defenum State Idle (Rolling [ball Ball]))
             (defvar frames i64) (defvar starts i64) (defvar seen (Tuple i64 i64 i64 i64 i64))
             (defvar balls (Vec Ball)) (defvar state State (Rolling (Ball {{:x 0}})))
             (defn start [n i64] (Tuple i64 i64) (+= starts 1) [n n])
             (defn run [lent (Ptr Ball) turn (Closure [(Ptr Ball)] ())] ()
               (while true (turn lent) (+= frames 1) (sleep-ms 1) (frame-boundary)))
             (defn main [] ()
               (push balls (Ball {{:x 0}}))
               (let [[count _] (start {start})]
                 (each [(addr ball) balls]
                   (match state
                     Idle ()
                     (Rolling (addr rolling))
                     (let [turn (fn [lent (Ptr Ball)]
                                  (each [b [ball rolling lent]] (+= b.x 1))
                                  (+= count 1)
                                  (set seen [{step} count ball.x rolling.x lent.x]))]
                       (run (Ball {{:x 0}}) turn))))))"
        )
    };
    let (_daemon, mut client) = project.start(&program("x i64", "0", "1"));
    for (fields, start, step) in
        [("x i64", "7", "2"), ("y f32 x i64", "7", "3"), ("x i64 y f32", "8", "4")]
    {
        next_frame(&mut client);
        project.write("main.flan", program(fields, start, step));
        client.until("seen.0", step);
        let agree = "(match state (Rolling b) (= frames seen.1 seen.2 seen.3 seen.4 b.x (.x (at balls 0))) _ false)";
        assert_eq!(
            client.value(agree),
            "true",
            "{}",
            client.value("(tuple frames seen state balls)")
        );
    }
    assert_eq!(client.value("starts"), "1");
}

fn tuples_are_migrated(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "(defstruct Cell [x i32]) (defvar pair (Tuple i32 string)) (defvar second (Ptr string))
         (defvar names (Map (Tuple Cell u8) (Tuple string Cell))) {LOOPING}"
    ));
    client.value(
        r#"(set pair [7 "a"]) (set second (addr pair.1)) (put names [(Cell 1) 2] ["b" (Cell 3)])"#,
    );
    client.value("(defstruct Cell [y i64 x i32])");
    let found = client.value("(get names [(Cell 0 1) 2])");
    assert_eq!(found, r#"(Some (tuple "b" (Cell {:y 0 :x 3})))"#);
    client.value("(defvar pair (Tuple f64 string bool))");
    assert_eq!(client.value(r#"(set (deref second) "c") pair"#), r#"(tuple 7.0 "c" false)"#);
    client.eval("(defvar pair (Tuple f64 i64 bool))").failure("pair.1");
}

fn an_alias_can_change(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "(deftype Health i16) (deftype (Many $t) (Vec $t)) (defstruct Unit [hp Health])
         (defvar units (Many (Ptr Unit))) (defvar spare Health 5)
         (defn size [] i64 (size-of Health)) (defn heal [hp Health] Health (+ hp (Health 1))) {LOOPING}"
    ));
    client.value("(push units (new (Unit 300))) (defn step [] i64 (size))");
    client.value("(deftype Health f64)");
    client.until("latest", "8");
    assert_eq!(client.value("(tuple (heal (.hp (at units 0))) spare)"), "(tuple 301.0 5.0)");
    client.eval("(deftype Health u8)").failure("300");
    client.eval("(deftype Health (Ptr Health))").failure("cycle");
    client.value("(deftype Health i32)");
    assert_eq!(client.value("(deref (at units 0))"), "(Unit {:hp 300})");
}

fn a_struct_becomes_an_alias_of_one_in_another_file(project: &Project) {
    let rest = format!("(defvar at-hand (Vec (Ptr V))) {LOOPING}");
    let (daemon, mut client) = project.start(&format!("(defstruct V [x f32 y f32]) {rest}"));
    client.value("(push at-hand (new (V 1 2)))");
    project.write("vectors.flan", "(defstruct V2 [y f32 x f32])");
    project.write("main.flan", format!(r#"(import v "vectors.flan") (deftype V v/V2) {rest}"#));
    daemon.wait_for_terminal("applied");
    assert_eq!(client.value("(deref (at at-hand 0))"), "(V2 {:y 2.0 :x 1.0})");
}

fn a_bare_variant_follows_its_enum(project: &Project) {
    let (_daemon, mut client) =
        project.start(&format!("(defenum Dir Up Down) (defvar facing Dir) {LOOPING}"));
    client.value("(defn step [] i64 (set facing Down) (i64 facing))");
    client.value("(defenum Dir Left Up Down)");
    client.until("latest", "2");
    client.eval("(defenum Dir Left Up)").failure("no variant `Down`");
    client.value("(defconst Down Dir Dir.Left)");
    client.until("latest", "0");
}

fn a_stored_fn_without_types_outlasts_its_text(project: &Project) {
    let (_daemon, mut client) = project
        .start(&format!("(defstruct Unit [hp i64]) (defvar rule (Fn [Unit] i64)) {LOOPING}"));
    client.value("(set rule (fn [unit] (* 2 unit.hp)))");
    client.value("(defstruct Unit [mana i64 hp i64])");
    assert_eq!(client.value("(rule (Unit 1 21))"), "42");
}

fn a_global_follows_the_type_of_its_value(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "(defconst limit 100) (defconst speed 0.5) (defvar score 1)
         (defn byte [] u8 limit) (defn pace [] f32 (* speed limit)) {LOOPING}"
    ));
    client.value("(set score 7) (defconst limit 200) (defconst speed 1.5)");
    assert_eq!(client.value("(tuple (byte) (pace))"), "(tuple 200 300.0)");
    client.eval("(defconst limit 300)").failure("300 does not fit in u8");
    client.value("(defvar score 0.5)");
    assert_eq!(client.value("score"), "7.0");
    assert_eq!(client.value("(reinitialise score) score"), "0.5");
}

fn an_error_that_is_kept_across_a_layout_change_is_only_text(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "(defstruct Oops [code i64]) (defvar kept AnyError)
         (defn again [] string (handler-case (error kept) (Oops [c] (str c.code)) (_ [c] (str c)))) {LOOPING}"
    ));
    assert_eq!(
        client.value("(handler-case (error (Oops 3)) (_ [c] (set kept c))) (again)"),
        r#""3""#
    );
    client.value("(defstruct Oops [why string code i64])");
    assert_eq!(client.value("(again)"), r#""(Oops {:code 3})""#);
}

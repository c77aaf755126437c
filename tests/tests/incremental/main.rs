//! After any series of changes, a live program does what a fresh build of the same text does, and
//! refuses just the changes that would not build.

use flan_tests::live::{Daemon, Setup};
use flan_tests::{Run, Sandbox};

/// Each slot of a program with no state, and the forms that can fill it.
const SLOTS: &[&[&str]] = &[
    &["(defstruct P [x i64])", "(defstruct P [w f32 x i64])", "(defstruct P [x i32 y i64])", "(defstruct P [y i64])"],
    &["(defstruct Q [p P tail (Array n u8)])", "(defstruct Q [tail (Array m u8) p P])"],
    &["(defenum E A (B [q Q]))", "(defenum E (B [q Q]) C A)", "(defenum E A (B [q P]))", "(defenum E C)"],
    &["(defconst n i64 2)", "(defconst n i64 5)", "(defconst n i32 3)", "(defconst n i64 (size-of P))", "(defconst n i64 m)"],
    &["(defconst m i64 (* 2 (i64 n)))", "(defconst m i64 7)", "(defconst m i64 (m-of))"],
    &["(defn m-of [] i64 (+ 1 (i64 n)))"],
    &["(defconst label string \"one\")", "(defconst label string (format \"{}\" m))", "(defconst label [i64] [1 2])"],
    &["(defn make [] Q (Q {:p (P {:x 4})}))", "(defn make [] (Ptr Q) (new (Q {:p (P {:x 6})})))", "(defn make [] Q (zero Q))", "(defn make [] P (zero P))"],
    &["(defn get-x [p $t] i64 (i64 p.x))", "(defn get-x [p $t] i64 (size-of $t))", "(defn get-x [p P] f64 0.5)", "(defn get-x [p $t] $t p)"],
    &["(defn through [p $t] string (format \"{}\" (get-x p)))", "(defn through [p $t] string (format \"{}\" (Some p)))"],
    &["(defn base [] i64 10)", "(defn base [] i64 (i64 n))", "(defn base [] f64 1.5)", "(defmacro base [] `20)"],
    &["(defn helper [] Form `~(base))", "(defn helper [] Form `(+ 1 (base)))", "(defn helper [] Form `~(size-of Q))", "(defn helper [] Form `nope)"],
    &["(defmacro baked [] (helper))", "(defmacro baked [] `(len (zero (Array n u8))))", "(defn baked [] i64 -1)"],
    &["(defmacro make-total [] `(defn total [] string (format \"{}\" ~(helper))))", "(defmacro make-total [] `(defn total [] bool true))"],
    &["(make-total)"],
    &["(defn unused [] () ())", "(defn unused [] i64 (base))"],
    &["(defn call [f (Fn [P] string)] string (f (zero P)))", "(defn call [f (Closure [P] string)] string (f (P {:x 9})))"],
    &["(defn report [] string (let [q (make)]
         (format \"{}|{}|{}|{}|{}|{}|{}|{}|{}\" m label q.tail (through q.p) (baked) (total) (call through) (size-of E) E.A)))"],
];

/// What the program reports, if it builds.
fn fresh_report(sandbox: &Sandbox, forms: &[&str]) -> Option<String> {
    sandbox.write("fresh.flan", forms.join("\n") + "(defn main [] () (print (report)))");
    let output = sandbox.flan().arg("fresh.flan").run();
    assert!(output.code() == Some(0) || output.stderr.contains("hint"), "{output}");
    (output.code() == Some(0)).then_some(output.stdout)
}

#[test]
fn a_changed_program_is_the_program_that_its_text_says() {
    let seeds = std::env::var("FLAN_INCREMENTAL_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let mut forms: Vec<_> = SLOTS.iter().map(|choices| choices[0]).collect();
        sandbox.write("main.flan", forms.join("\n"));
        let daemon =
            Daemon::start(Setup::DEFAULT.command(&sandbox).args(["--no-watch", "main.flan"]));
        let (mut client, mut expected) =
            (daemon.connect(), fresh_report(&sandbox, &forms).unwrap());
        let mut accepted = 0;
        for _ in 0..200 {
            let (mut changed, mut sent) = (forms.clone(), Vec::new());
            for slot in random.choose_multiple(0..SLOTS.len(), random.clone().usize(1..4)) {
                changed[slot] = SLOTS[slot][random.usize(..SLOTS[slot].len())];
                sent.push(changed[slot]);
            }
            let (reply, fresh) = (client.eval(&sent.join("\n")), fresh_report(&sandbox, &changed));
            let story = format!(
                "{}\n--- was sent\n{}\n--- and said\n{}",
                forms.join("\n"),
                sent.join("\n"),
                reply.err()
            );
            assert_eq!(reply.has("eval-error"), fresh.is_none(), "{story}");
            if let Some(report) = fresh {
                (forms, expected, accepted) = (changed, report, accepted + 1);
            }
            assert_eq!(client.eval("(print (report))").success().out(), expected, "{story}");
        }
        assert!((50..190).contains(&accepted), "{accepted} of 200 is no test of both outcomes");
    }
}

fn empty_daemon(sandbox: &Sandbox) -> Daemon {
    Daemon::start(&mut Setup::DEFAULT.command(sandbox))
}

#[test]
fn an_earlier_macro_call_does_not_undo_a_later_definition() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let (mut client, generator) = (daemon.connect(), |factor: u32| {
        format!("(defmacro pair [] `(do (defn a [] i64 {factor}) (defn b [] i64 {factor})))")
    });
    for code in [generator(1) + "(pair)", "(defn a [] i64 99)".into(), generator(3)] {
        client.eval(&code).success();
    }
    assert_eq!(client.value("[(a) (b)]"), "[99 3]");
}

#[test]
fn an_array_literal_that_an_expression_stores_stays_valid() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let mut client = daemon.connect();
    client.eval("(defvar numbers [i64]) (set numbers [1 2 3]) (println [7 8 9])").success();
    assert_eq!(client.value("numbers"), "[1 2 3]");
}

#[test]
fn counting_or_printing_what_an_arena_has_released_is_an_error() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let mut client = daemon.connect();
    client.eval("(defvar a Arena) (defvar v (Vec i64)) (defvar m (Map i64 i64))").success();
    client.eval("(with-arena a (push v 1) (put m 1 1)) (reset a)").success();
    for code in ["(len v)", "(len m)", "(println v)", "(println m)"] {
        client.eval(code).failure("ArenaReset");
    }
}

#[test]
fn restarting_main_finishes_a_start_that_was_cut_short() {
    for mend in ["(defn ratio [] i64 7)", "(defvar bad i64 7)"] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "main.flan",
            "(defvar runs i64) (defvar first i64 (do (+= runs 1) runs))
             (defn ratio [] i64 (/ 7 (- first 1))) (defvar bad i64 (ratio))
             (defconst after i64 (+ bad 1)) (defvar seen i64)
             (defn main [] () (set seen after))",
        );
        let daemon = Daemon::start(Setup::DEFAULT.command(&sandbox).arg("main.flan"));
        let mut client = daemon.connect();
        client.stopped(1);
        client.eval(mend).success();
        for _ in 0..2 {
            client.restart("restart-main");
            client.until("[runs first bad seen]", "[1 1 7 8]");
            client.eval("(set seen 0)").success();
        }
    }
}

//! A daemon over a long day: thousands of changes, of bodies, signatures and layouts, and faults.

use flan_tests::Sandbox;
use flan_tests::live::{Client, Resources, json};

use crate::daemon::start;
use crate::measure::{median, median_of, percentile, seconds};
use crate::report::{Bound, row, target, time};

pub fn run() {
    soak();
    many_names();
    signature_change();
    waiting_main();
    stored_function();
    cycles();
    interrupts();
}

fn timed(client: &mut Client, code: &str) -> f64 {
    seconds(|| drop(client.value(code)))
}

/// 20,000 redefinitions and 100,000 expressions.
fn soak() {
    const ROUNDS: usize = 20_000;
    const WINDOW: usize = 1000;
    let sandbox = Sandbox::new();
    let (daemon, mut client) = start(&sandbox, "(defvar total i64) (defn step [n i64] i64 n)");
    let (mut redefinitions, mut expressions, mut before) = (Vec::new(), Vec::new(), None);
    for round in 0..ROUNDS {
        let body = format!("(let [sum 0] (dotimes [i n] (+= sum (* i {round}))) sum)");
        redefinitions.push(timed(&mut client, &format!("(defn step [n i64] i64 {body})")));
        for turn in 0..5 {
            expressions.push(timed(&mut client, &format!("(+= total (+ {round} (step {turn})))")));
        }
        before.get_or_insert_with(|| Resources::of(daemon.pid()));
    }
    let (before, after) = (before.expect("there were rounds"), Resources::of(daemon.pid()));

    row("soak", ["first 1,000", "last 1,000", "p99"]);
    for (name, times) in [("redefinition", redefinitions), ("expression", expressions)] {
        let (first, last) = (median(&times[..WINDOW]), median(&times[times.len() - WINDOW..]));
        row(name, [first, last, percentile(&times, 99)].map(time));
        target(&format!("{name} after the soak"), last / first, "x", Bound::AtMost(1.5));
    }
    // One module may be loaded at either reading.
    target(
        "growth in mappings",
        after.mappings as f64 - before.mappings as f64,
        "",
        Bound::AtMost(4.0),
    );
    target(
        "growth in descriptors",
        after.descriptors as f64 - before.descriptors as f64,
        "",
        Bound::AtMost(1.0),
    );
    target("growth in memory", after.megabytes - before.megabytes, "MB", Bound::AtMost(20.0));
}

/// 20,000 names, added one by one.
fn many_names() {
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox, "(defn f0 [] i64 0)");
    let add = |name| timed(&mut client, &format!("(defn f{name} [] i64 (+ 1 (f{})))", name - 1));
    let times: Vec<_> = (1..=20_000).map(add).collect();
    assert_eq!(client.value("(f20000)"), "20000");
    let expression = median_of(100, || timed(&mut client, "(f1)"));
    row("20,000 names", ["first 1,000", "last 1,000", "expression"]);
    row("adding one", [median(&times[..1000]), median(&times[19_000..]), expression].map(time));
}

fn signature_change() {
    let callers: String =
        (0..100).map(|n| format!("(defn caller{n} [] i64 (+ {n} (i64 (scale {n}))))\n")).collect();
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox, &format!("(defn scale [n i64] i64 n)\n{callers}"));
    let mut types = ["i32", "f64", "i64"].into_iter().cycle();
    let time = median_of(30, || {
        let kind = types.next().expect("it cycles");
        timed(&mut client, &format!("(defn scale [n {kind}] {kind} (* 2 n))"))
    });
    assert_eq!(client.value("(caller99)"), "297");
    target("a signature change with 100 callers", time * 1e3, "ms", Bound::AtMost(10.0));
}

/// A `main` that is in its loop, with a megabyte of locals. Its frames take no time of their own.
fn waiting_main() {
    let version = |n| {
        format!(
            "(defn main [] ()
               (let [world (zero (Array 1000000 u8)) turns 0]
                 (while true (+= turns 1) (set seen (+ {n} (i64 (at world 0)))) (frame-boundary))))"
        )
    };
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox, &(version(0) + "(defvar seen i64)"));
    let times = Vec::from_iter((1..=1000).map(|n| timed(&mut client, &version(n))));
    client.until("seen", "1000");
    row("editing a running main", [time(median(&times))]);
}

/// 100,000 edits of a `fn` that a global holds.
fn stored_function() {
    let version = |n| format!("(defn install [] () (set hook (fn [] i64 {n})))");
    let sandbox = Sandbox::new();
    let (daemon, mut client) = start(&sandbox, &(version(0) + "(defvar hook (Fn [] i64))"));
    client.value("(install)");
    let mut megabytes_after = |edits: std::ops::RangeInclusive<i64>| {
        edits.for_each(|n| drop(client.value(&version(n))));
        Resources::of(daemon.pid()).megabytes
    };
    let (early, late) = (megabytes_after(1..=1000), megabytes_after(1001..=100_000));
    assert_eq!(client.value("(hook)"), "100000");
    target("growth over 100,000 edits of a stored fn", late - early, "MB", Bound::AtMost(20.0));
}

/// 1,000 seeded rounds of an edit, a fault and a restart. A model says what the state must be.
fn cycles() {
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(
        &sandbox,
        "(defstruct Entry [amount i64])
         (defvar ledger (Vec Entry)) (defvar pending i64) (defvar nowhere (Ptr i64))
         (defn endless [n i64] i64 (+ 1 (endless (+ n 1))))
         (defn step [] ())
         (defn main [] () (while true (step) (sleep-ms 1) (frame-boundary)))",
    );
    let faults = [
        "(set (deref nowhere) 1)",
        "(println (endless 0))",
        "(println (at ledger -1))",
        "(assert false)",
        "(while true (do))",
    ];
    let (mut random, mut model) = (fastrand::Rng::with_seed(6), Vec::new());
    let took = seconds(|| {
        for cycle in 0..1000 {
            let (amount, fault) = (random.i64(1..1000), faults[random.usize(..faults.len())]);
            model.push(amount);
            client.value(&format!(
                "(defn step [] ()
                   (when (> pending 0) (push ledger (Entry {{:amount pending}})) (set pending 0) {fault}))
                 (set pending {amount})"
            ));
            if fault.starts_with("(while") {
                // The interrupt may find the program short of the loop. Then it goes on.
                while interrupt_finds_pending(&mut client) {
                    client.restart("continue");
                }
            }
            client.stopped(1);
            let restart = ["next-frame", "restart-main", "abort"][random.usize(..3)];
            client.restart(restart);
            if restart == "abort" {
                client.restart("restart-main");
            }
            if random.bool() {
                let fields = ["amount i64".to_owned(), format!("extra{cycle} u8")];
                let first = random.usize(..2);
                client.value(&format!(
                    "(defstruct Entry [{} {}])",
                    fields[first],
                    fields[1 - first]
                ));
            }
            let amounts = "(let [all (zero (Vec i64))] (each [e ledger] (push all e.amount)) all)";
            assert_eq!(client.value(amounts), format!("{model:?}").replace(',', ""), "at {cycle}");
        }
    });
    row("1,000 cycles, no state lost", [time(took)]);
}

fn interrupt_finds_pending(client: &mut Client) -> bool {
    client.request(json!({"op": "interrupt"}));
    client.stopped(1);
    client.value("pending") != "0"
}

/// The longest wait for an interrupt, in loops that poll as seldom as any.
fn interrupts() {
    const LOOPS: [(&str, &str); 4] = [
        ("arithmetic", "(while true (set total (+ (* total 3) 1)))"),
        ("vectors", "(while true (dotimes [i (len all)] (+= (at all i) 1)))"),
        (
            "cache misses",
            "(while true (set total (bit-and (+ (at all total) (* total 1664525) 1) 0x1ffffff)))",
        ),
        ("libm", "(while true (set total (i64 (* 1e9 (sin (f64 (+ total 1)))))))"),
    ];
    let longest = LOOPS.map(|(_, code)| {
        let sandbox = Sandbox::new();
        let start_up = "(set all (alloc i64 0x2000000)) (dotimes [i (len all)] (set (at all i) 2))";
        let program = format!("(defvar total i64) (defvar all [i64]) (defn main [] () {start_up} (frame-boundary) {code})");
        let (_daemon, mut client) = start(&sandbox, &program);
        let waits = (0..40).map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let wait = seconds(|| {
                client.request(json!({"op": "interrupt"}));
                client.stopped(1);
            });
            client.restart("continue");
            wait
        });
        waits.fold(0.0, f64::max)
    });
    row("interrupting a loop of", LOOPS.map(|(name, _)| name));
    row("longest of 40", longest.map(time));
    target(
        "an interrupt",
        longest.into_iter().fold(0.0, f64::max) * 1e3,
        "ms",
        Bound::AtMost(50.0),
    );
}

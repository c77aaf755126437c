//! `std:thread` beside Rust's standard library and rayon, on the workloads of `programs/threads.flan`,
//! and how long live changes hold other threads up.

use flan_tests::Sandbox;
use flan_tests::live::{Client, add_ticker};

use crate::daemon::start;
use crate::measure::{median, percentile, side_by_side, twins};
use crate::programs::{command, own_twin, release_and_x86};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{ratio, row, target, time};

/// Each has a size, and the most that it may take over Rust's time.
const WORKLOADS: [(&str, &str, f64); 4] = [
    ("parallel-for", "2000000", 1.1),
    ("channel", "5000000", 1.2),
    ("mutex", "20000000", 1.2),
    ("mutex-contended", "5000000", 1.2),
];

pub fn run() {
    redefinition_pause();
    migration_pause();
    libraries();
}

fn libraries() {
    let sandbox = Sandbox::new();
    let [release, x86] = release_and_x86(&sandbox, "threads");

    row("", ["Rust", "--release", "x86"]);
    let ratios = WORKLOADS.map(|(name, size, _)| {
        let commands = [
            own_twin("--threads-twin", name, size),
            command(&release, &[name, size]),
            command(&x86, &[name, size]),
        ];
        let [rust, release, x86] = twins(name, commands);
        row(name, [time(rust), ratio(release / rust), ratio(x86 / rust)]);
        release / rust
    });
    println!();
    for ((name, _, most), ratio) in WORKLOADS.into_iter().zip(ratios) {
        target(&format!("{name} over Rust's time, with --release"), ratio, "x", AtMost(most));
    }

    let times = |names: [&str; 2], size| {
        side_by_side(5, names.map(|name| command(&release, &[name, size])))
    };
    let [serial, parallel] = times(["compute", "parallel-for"], "2000000");
    target("a compute loop's gain from parallel-for", serial / parallel, "x", AtLeast(1.8));
    let [one, two] = times(["allocate", "allocate-twice"], "50000000");
    target("allocating on two threads, over one's time", two / one, "x", AtMost(1.2));
    let [one, two] = times(["arenas", "arenas-twice"], "5000000");
    target("an arena for each job on two threads, over one's time", two / one, "x", AtMost(1.2));
}

const CHANGES: usize = 200;

/// The longest pause, in milliseconds, during each of many changes. The expression `longest` gives the
/// longest since it was last evaluated, in nanoseconds.
fn pauses(client: &mut Client, change: impl Fn(usize) -> String, longest: &str) -> Vec<f64> {
    let pause = |round| {
        client.value(longest);
        client.value(&change(round));
        client.value(longest).parse::<f64>().expect("it is a number") / 1e6
    };
    (1..=CHANGES).map(pause).collect()
}

/// A worker computes without rest. The time that it is off its processor counts too, so the pauses
/// that the agent causes are told by how often it sleeps.
fn redefinition_pause() {
    let source = r#"
        (import thread "std:thread")
        (defstruct Usage [times (Array 4 i64) counts (Array 12 i64) sleeps i64 preemptions i64])
        (defextern get-usage "getrusage" [whose i32 usage (Ptr Usage)] i32)
        (defconst this-thread i32 1)
        (defvar longest (thread/Atomic i64))
        (defvar sleeps (thread/Atomic i64))
        (defn step [n i64] i64 (+ n 1))
        (defn work [_ ()] ()
          (let [n 0 last (now-ns) usage (zero Usage)]
            (while true
              (dotimes [_ 1000] (set n (step n)))
              (get-usage this-thread (addr usage))
              (thread/store sleeps usage.sleeps)
              (let [now (now-ns)]
                (thread/store longest (max (thread/load longest) (- now last)))
                (set last now)))))
        (defn main [] () (thread/spawn work ()))"#;
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(&sandbox, source);
    client.until("(> (thread/load longest) 0)", "true");
    let sleeps = |client: &mut Client| -> f64 {
        client.value("(thread/load sleeps)").parse().expect("it is a number")
    };
    let before = sleeps(&mut client);
    let change = |round| format!("(defn step [n i64] i64 (+ n {round}))");
    let gaps = pauses(&mut client, change, "(thread/swap longest 0)");
    let slept = (sleeps(&mut client) - before) / CHANGES as f64;
    row("a worker's longest gap in a redefinition", [time(median(&gaps) / 1e3)]);
    target("its sleeps for each redefinition", slept, "", AtMost(0.05));
}

/// The callback comes far more often than audio's, so that every migration meets it.
fn migration_pause() {
    let sandbox = Sandbox::new();
    let source = r#"
        (import thread "std:thread")
        (defstruct Voice [phase f32 step f32])
        (defvar voices (Array 64 Voice))
        (defvar notes (thread/Channel Voice))
        (defn mix [] () (dotimes [i 64] (+= (.phase (at voices i)) (.step (at voices i)))))
        (defn play [slot i64] () (while-let [note (thread/receive notes)] (set (at voices slot) note)))
        (defn main [] ()
          (dotimes [slot 4] (thread/spawn play slot))
          (ticker-start mix 20000)
          (while true (sleep-ms 1) (frame-boundary)))"#;
    let (_daemon, mut client) = start(&sandbox, &[add_ticker(&sandbox), source].concat());
    let change =
        |round| format!("(defstruct Voice [pad (Array {} u8) phase f32 step f32])", 1 + round % 9);
    let held = pauses(&mut client, change, "(do (sleep-ms 1) (ticker-longest))");
    target("a callback's wait in a small migration", median(&held), "ms", AtMost(1.0));
    target("the same, at the 95th percentile", percentile(&held, 95), "ms", AtMost(1.0));
    println!();
}

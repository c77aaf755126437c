//! What coroutines and callbacks cost, on the workloads of `programs/coroutines.flan`.

use flan_tests::Sandbox;

use crate::daemon;
use crate::measure::{median_of, peak_megabytes, seconds, side_by_side};
use crate::programs::{command, release_and_x86};
use crate::report::Bound::AtMost;
use crate::report::{row, target, time};

const WORKLOADS: [&str; 4] = ["resume", "resume-nested", "start-and-finish", "callback"];
const REPEATS: u32 = 20_000_000;
const CROWD: u32 = 100_000;

pub fn run() {
    let sandbox = Sandbox::new();
    let programs = release_and_x86(&sandbox, "coroutines");

    row("", ["--release", "x86"]);
    let [[release, x86], ..] = WORKLOADS.map(|workload| {
        let commands =
            programs.each_ref().map(|program| command(program, &[workload, &REPEATS.to_string()]));
        let nanoseconds = side_by_side(5, commands).map(|all| all * 1e9 / f64::from(REPEATS));
        row(workload, nanoseconds.map(|each| format!("{each:.1} ns")));
        nanoseconds
    });
    println!();
    changes(&sandbox);
    println!();
    target("a resume, with --release", release, "ns", AtMost(10.0));
    target("a resume, on x86", x86, "ns", AtMost(10.0));
    let memory = peak_megabytes(&command(&programs[1], &["crowd", &CROWD.to_string()]));
    target("a process with 100,000 suspended coroutines", memory, "MB", AtMost(30.0));
}

/// Each change gives every suspended frame another layout.
fn changes(sandbox: &Sandbox) {
    let script = |turn: u32| {
        format!(
            "(defn script [x i64] ()
               (let [actor (Actor {{:x x}}) new-{turn} x]
                 (while true (yield) (+= actor.x new-{turn}))))"
        )
    };
    let actor = |turn: u32| format!("(defstruct Actor [x i64 padding (Array {turn} i64)])");
    let idle = "(defvar tasks (Vec Coroutine))
                (defn main [] () (while true (sleep-ms 1) (frame-boundary)))";
    let (_daemon, mut client) = daemon::start(sandbox, &[idle, &actor(1), &script(1)].concat());
    client.eval(&format!("(dotimes [x {CROWD}] (push tasks (coroutine script x)))")).success();
    let edits: [(&str, &dyn Fn(u32) -> String); 2] =
        [("an edit of 100,000 scripts", &script), ("a layout change in them", &actor)];
    for (label, edit) in edits {
        let mut turn = 1;
        let taken = median_of(5, || {
            turn += 1;
            client.eval("(each [task tasks] (resume task))").success();
            seconds(|| drop(client.eval(&edit(turn)).success()))
        });
        row(label, [time(taken)]);
    }
}

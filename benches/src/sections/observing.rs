//! What `--check-memory` and `flan profile` cost a program.

use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::live::json;
use flan_tests::{Backend, Run, Sandbox};

use super::run_time::PROGRAMS;
use crate::daemon;
use crate::measure::{geometric_mean, median, side_by_side};
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target};

const BUILDS: [&str; 3] = ["build", "--release", "dev"];

/// `(timed N)` runs frames for N milliseconds, and gives how many. Their time is in inlined functions.
const GAME: &str = "
(defstruct Body [x f64 y f64 vx f64 vy f64])
(defvar bodies (Vec Body))
(defn pull [body (Ptr Body)] f64 (/ 1.0 (sqrt (+ 1.0 (* body.x body.x) (* body.y body.y)))))
(defn move [body (Ptr Body)] ()
  (let [force (pull body)]
    (-= body.vx (* force body.x))
    (-= body.vy (* force body.y))
    (+= body.x (* 0.01 body.vx))
    (+= body.y (* 0.01 body.vy))))
(defn step [] () (each [(addr body) bodies] (move body)))
(defn timed [milliseconds i64] i64
  (let [end (+ (now-ns) (* milliseconds 1000000)) frames 0]
    (while (< (now-ns) end) (step) (+= frames 1) (frame-boundary))
    frames))
(defn main [] () (dotimes [index 20000] (push bodies (Body (f64 index) 1.0 0.0 1.0))))
";

pub fn run() {
    println!("The time with --check-memory over the time without it.\n");
    row("", BUILDS);
    let programs = PROGRAMS.iter().map(|it| (it.name, it.size)).chain([("binary-trees", "16")]);
    let ratios = Vec::from_iter(programs.map(|(name, size)| {
        let ratios = checked_over_plain(name, size);
        row(name, ratios.map(ratio));
        ratios
    }));
    let column = |index: usize| Vec::from_iter(ratios.iter().map(|own| own[index]));
    let columns: [_; BUILDS.len()] = std::array::from_fn(column);
    row("geometric mean", columns.each_ref().map(|it| ratio(geometric_mean(it))));
    println!();
    for (build, column) in BUILDS.into_iter().zip(columns) {
        let worst = column.into_iter().fold(0.0, f64::max);
        target(&format!("--check-memory, {build}, worst program"), worst, "x", AtMost(3.0));
    }
    target("the frames that a profile costs", profile_overhead() * 100.0, "%", AtMost(3.0));
}

fn checked_over_plain(name: &str, size: &str) -> [f64; BUILDS.len()] {
    let sandbox = Sandbox::new();
    let source = repository().join("benches/programs").join(name).with_extension("flan");
    let built = |backend: Backend, option: Option<&str>| {
        let output = sandbox.path().join(format!("{backend}{}", option.unwrap_or("")));
        sandbox
            .flan_on(backend)
            .arg("build")
            .args(option)
            .arg(&source)
            .arg("-o")
            .arg(&output)
            .run()
            .success();
        Command::new(output)
    };
    let live = |option: Option<&str>| {
        let mut flan = sandbox.flan();
        flan.args(["run", "--dev-build"]).args(option).arg(&source);
        flan
    };
    let compare = |command: &dyn Fn(Option<&str>) -> Command| {
        let mut commands = [None, Some("--check-memory")].map(command);
        commands.iter_mut().for_each(|command| _ = command.arg(size));
        let [plain, checked] = side_by_side(3, commands);
        checked / plain
    };
    [
        compare(&|option| built(Backend::X86, option)),
        compare(&|option| built(Backend::LlvmRelease, option)),
        compare(&live),
    ]
}

/// The part of its frames that a busy program loses while it is sampled. The two take turns.
fn profile_overhead() -> f64 {
    let sandbox = Sandbox::new();
    let (daemon, mut client) = daemon::start(&sandbox, GAME);
    let mut profiler = daemon.connect();
    let mut frames = || client.value("(timed 500)").parse::<f64>().expect("it is a count");
    let losses = Vec::from_iter((0..21).map(|_| {
        let plain = frames();
        let profile = profiler.send(json!({"op": "profile", "seconds": 60}));
        let sampled = frames();
        profiler.request(json!({"op": "interrupt", "interrupt-id": profile}));
        assert!(!profiler.finish(&profile).has("error"));
        1.0 - sampled / plain
    }));
    median(&losses)
}

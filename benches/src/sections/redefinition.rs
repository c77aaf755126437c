//! The time from sending a change to its `done`, at the socket, with the program idle.
//!
//! The other Lisps compile the same function, and time that themselves: they pay for no socket. Like
//! theirs, the code that is timed has nothing inlined and no vectors. An idle program gets those afterwards,
//! so a call that comes at once pays for them: that is the column "first call". A running program gets
//! them with the change.

use std::process::Command;

use flan_tests::binaries::tool;
use flan_tests::live::{Daemon, Setup};
use flan_tests::{Backend, Run, Sandbox};

use crate::daemon::start;
use crate::generate::large;
use crate::measure::{median, percentile, seconds};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{row, target, time};

const SAMPLES: usize = 1000;

/// A function of ten lines. Every version differs, so nothing can be cached.
fn function(version: usize) -> String {
    format!(
        "(defn score [xs [i64] limit i64] i64
           (let [total {version}
                 best 0]
             (dotimes [i (len xs)]
               (let [x (* (at xs i) 3)]
                 (if (> x limit)
                   (+= total (- x limit))
                   (+= total x))
                 (when (> x best) (set best x))))
             (+ total best)))"
    )
}

const CHEZ: &str = "
(define (now) (let ([t (current-time 'time-monotonic)]) (+ (time-second t) (/ (time-nanosecond t) 1000000000))))
(do ([version 0 (+ version 1)]) ((= version 300))
  (let ([start (now)])
    (compile `(define (score xs limit)
                (let ([total ,version] [best 0])
                  (do ([i 0 (fx+ i 1)]) ((fx= i (fxvector-length xs)))
                    (let ([x (fx* (fxvector-ref xs i) 3)])
                      (if (fx> x limit)
                          (set! total (fx+ total (fx- x limit)))
                          (set! total (fx+ total x)))
                      (when (fx> x best) (set! best x))))
                  (fx+ total best))))
    (printf \"~a~%\" (inexact (- (now) start)))))";

const SBCL: &str = "
(defun now () (multiple-value-bind (seconds micro) (sb-ext:get-time-of-day) (+ seconds (/ micro 1000000))))
(dotimes (version 300)
  (let ((start (now)))
    (compile 'score `(lambda (xs limit)
                       (declare (type (simple-array fixnum (*)) xs) (fixnum limit))
                       (let ((total ,version) (best 0))
                         (declare (fixnum total best))
                         (dotimes (i (length xs))
                           (let ((x (the fixnum (* (aref xs i) 3))))
                             (if (> x limit)
                                 (incf total (- x limit))
                                 (incf total x))
                             (when (> x best) (setf best x))))
                         (+ total best))))
    (format t \"~,6f~%\" (- (now) start))))";

/// Medians, but for `slowest`: the 99th percentile of a redefinition.
struct Latency {
    redefine: f64,
    slowest: f64,
    evaluate: f64,
}

pub fn run() {
    const SMALL: &str = "(defn main [] ())";
    row("", ["redefine", "p99", "first call", "evaluate", "start-up"]);
    let chez = peer("Chez Scheme", tool("chezscheme", "chezscheme"), CHEZ);
    peer("SBCL", tool("sbcl", "sbcl"), SBCL);
    let small = daemon("x86", Setup::DEFAULT, SMALL);
    let large = daemon("x86, 100,000 lines", Setup::DEFAULT, &large::program(100_000).flan);
    let huge = daemon("x86, 1,000,000 lines", Setup::DEFAULT, &large::program(1_000_000).flan);
    daemon("x86, running", Setup::DEFAULT, "(defn main [] () (while true (frame-boundary)))");
    daemon("x86, two processes", Setup { two_process: true, ..Setup::DEFAULT }, SMALL);
    let llvm = daemon("llvm", Setup { backend: Backend::Llvm, ..Setup::DEFAULT }, SMALL);
    daemon("cranelift", Setup { backend: Backend::Cranelift, ..Setup::DEFAULT }, SMALL);
    let inlined = inlined_widely();
    println!();

    target("redefinition speed over Chez Scheme's", chez / small.redefine, "x", AtLeast(3.0));
    target("a redefinition", small.redefine * 1e3, "ms", AtMost(0.2));
    target("a redefinition, p99", small.slowest * 1e3, "ms", AtMost(2.0));
    target(
        "in 100,000 lines, over the small program",
        large.redefine / small.redefine,
        "x",
        AtMost(1.2),
    );
    target(
        "in 1,000,000 lines, over the small program",
        huge.redefine / small.redefine,
        "x",
        AtMost(1.2),
    );
    target("an evaluation over a redefinition", small.evaluate / small.redefine, "x", AtMost(1.0));
    target("a redefinition that 1,000 functions inline", inlined * 1e3, "ms", AtMost(16.0));
    target("a redefinition on llvm", llvm.redefine * 1e3, "ms", AtMost(2.0));
}

/// Runs a script that prints one time a line, and returns their median.
fn peer(name: &str, mut command: Command, script: &str) -> f64 {
    let sandbox = Sandbox::new();
    let output = command.arg("--script").arg(sandbox.write("script", script)).run().success();
    let samples: Vec<f64> =
        output.lines().map(|line| line.parse().expect("the script prints numbers")).collect();
    row(name, [time(median(&samples)), time(percentile(&samples, 99))]);
    median(&samples)
}

/// The median time to change a function that a thousand others have inlined.
fn inlined_widely() -> f64 {
    let inlinee = |version: usize| format!("(defn weight [n i64] i64 (+ n {version}))");
    let callers = (0..1000).map(|n| {
        format!("(defn total-{n} [n i64] i64 (let [t 0] (dotimes [i n] (+= t (weight i))) t))\n")
    });
    let sandbox = Sandbox::new();
    let program = format!("(defn main [] ())\n{}\n{}", inlinee(0), String::from_iter(callers));
    let (_daemon, mut client) = start(&sandbox, &program);
    let samples = Vec::from_iter((1..=10).map(|version| {
        // The daemon rebuilds the callers meanwhile, so that they inline the last version.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let taken = seconds(|| drop(client.value(&inlinee(version))));
        assert_eq!(client.value("(total-999 1)"), version.to_string());
        taken
    }));
    row("x86, inlined 1,000 times", [time(median(&samples))]);
    median(&samples)
}

fn daemon(label: &str, setup: Setup, program: &str) -> Latency {
    let sandbox = Sandbox::new();
    let caller =
        "(defvar scores (Array 3 i64) [1 2 3])\n(defn play [limit i64] i64 (score scores limit))";
    let path = sandbox.write("main.flan", format!("{program}\n{}\n{caller}\n", function(0)));
    let mut command = setup.command(&sandbox);
    let started = std::time::Instant::now();
    let daemon = Daemon::start(command.arg(path));
    let mut client = daemon.connect();
    // The answer comes once `main` has returned, or has reached a frame boundary.
    assert_eq!(client.value("(play 9)"), "27");
    let start_up = started.elapsed().as_secs_f64();

    let [mut redefinitions, mut first_calls, mut evaluations] = [const { Vec::new() }; 3];
    for version in 1..=SAMPLES {
        let (definition, expression) = (function(version), format!("(play {})", 9 + version));
        let mut value = String::new();
        redefinitions.push(seconds(|| value = client.value(&definition)));
        for times in [&mut first_calls, &mut evaluations] {
            times.push(seconds(|| value = client.value(&expression)));
            assert_eq!(value, (27 + version).to_string(), "the old caller runs the new body");
        }
    }
    let (redefine, slowest, evaluate) =
        (median(&redefinitions), percentile(&redefinitions, 99), median(&evaluations));
    row(label, [redefine, slowest, median(&first_calls), evaluate, start_up].map(time));
    Latency { redefine, slowest, evaluate }
}

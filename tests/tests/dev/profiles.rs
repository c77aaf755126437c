//! `flan profile`, and the names that `perf` is given.
//!
//! What one profile holds depends on the machine's load, so these take profiles until one has what they seek.

use std::fs;

use flan_tests::Run;
use flan_tests::live::{eventually, json};
use rustix::process::Signal;

use crate::Project;

crate::scenarios! {
    EVERYWHERE: [time_is_found_on_each_thread],
    ONCE: [system_calls_are_not_cut_short, a_profile_can_be_ended_or_refused, a_small_signal_stack_is_enough],
    BOTH_SHAPES: [perf_is_told_of_redefinitions],
}

const BUSY: &str = r#"(import thread "std:thread")
(defvar total i64)
(defvar aside i64)
(defn mix<&> [x i64] i64 (let [a (/ (* x 7919) (bit-or x 3))] (% (* a x) (bit-or a 1))))
(defn crunch [] () (dotimes [index 20000] (+= total (mix<&> (+ index total)))))
(defn help [seed i64] () (while true (set aside (/ (+ aside seed) (bit-or aside 1)))))
(defn main [] ()
  (thread/spawn help 5)
  (while true (crunch) (frame-boundary)))
"#;

fn time_is_found_on_each_thread(project: &Project) {
    let (_daemon, mut client) = project.start(BUSY);
    client.value("total");
    let mut unseen =
        vec!["  help\n", "  crunch", "  main\n", "  mix<&>", "frames: median ", "on 2 threads"];
    let mut has_graph = false;
    eventually("profiles have shown it all", || {
        let text =
            project.flan().args(["profile", "--seconds", "0.3", "-o", "graph.svg"]).run().success();
        unseen.retain(|part| !text.contains(part));
        let graph = fs::read_to_string(project.path().join("graph.svg")).unwrap();
        has_graph |= graph.contains("<title>mix&lt;&amp;&gt; (");
        has_graph && unseen.is_empty()
    });
}

fn system_calls_are_not_cut_short(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern usleep "usleep" [microseconds u32] i32)
           (defvar cut-short i64)
           (defvar total i64)
           (defn main [] ()
             (while true
               (dotimes [index 20000] (set total (/ (+ total index) (bit-or index 1))))
               (when (!= (usleep 50) 0) (+= cut-short 1))
               (frame-boundary)))"#,
    );
    let mut samples = 0;
    eventually("there have been many samples", || {
        let text = project.flan().arg("repl").run_with_input(":profile 0.3\n").success();
        samples += text.split(' ').next().unwrap().parse().unwrap_or(0);
        samples > 50
    });
    assert_eq!(client.value("cut-short"), "0");
}

fn a_profile_can_be_ended_or_refused(project: &Project) {
    let (_daemon, mut client) = project.start("(defn main [] ())");
    let first = client.send(json!({"op": "profile", "seconds": 3600}));
    let second = client.send(json!({"op": "profile", "seconds": 3600}));
    assert!(!client.finish(&first).has("error"));
    assert!(client.request(json!({"op": "interrupt", "interrupt-id": second})).has("interrupted"));
    assert!(!client.finish(&second).has("error"));
    assert!(client.request(json!({"op": "profile", "seconds": -1})).has("bad-request"));
    assert!(project.flan().args(["profile", "-o", "main.flan"]).run().failure(1).contains(".svg"));

    client.value(
        r#"(defextern c-signal "signal" [number i32 handler (Fn [i32] ())] (Ptr ()))
           (defn own-handler [_ i32] ())
           (c-signal 27 own-handler)"#,
    );
    assert!(project.flan().arg("profile").run().failure(1).contains("own handler for SIGPROF"));
}

fn a_small_signal_stack_is_enough(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(import-c c "signal.h") (import-c m "sys/mman.h") (import-c u "unistd.h")
           (defn main [] ()
             ; It has room for the kernel's frame and little more, above a page that cannot be written.
             (let [size (+ (u/sysconf u/_SC_MINSIGSTKSZ) 1024)
                   pages (m/mmap nil 65536 m/PROT_NONE (bit-or m/MAP_PRIVATE m/MAP_ANONYMOUS) -1 0)
                   stack (cast (Ptr ()) (ptr-add (cast (Ptr u8) pages) 4096))]
               (m/mprotect stack 61440 (bit-or m/PROT_READ m/PROT_WRITE))
               (c/sigaltstack (c/stack_t {:ss_sp stack :ss_size (u64 size)}) nil))
             (while true (now-ns) (frame-boundary)))"#,
    );
    client.value("1");
    eventually("a profile has a sample", || {
        let report = project.flan().args(["profile", "--seconds", "0.3"]).run().success();
        report.contains("  main")
    });
}

/// perf reads the map only for addresses that are in anonymous memory.
fn perf_is_told_of_redefinitions(project: &Project) {
    let (mut daemon, mut client) = project.start("(defn old [] i64 1) (defn main [] ())");
    client.value("(defn fresh [] i64 2)");
    let pid = client.program_pid();
    let path = format!("/tmp/perf-{pid}.map");
    let map = || fs::read_to_string(&path).unwrap_or_default();
    eventually("the map has the new function", || map().contains(" flan.fresh\n"));
    let (map, mappings) = (map(), fs::read_to_string(format!("/proc/{pid}/maps")).unwrap());
    let number = |text: &str| usize::from_str_radix(text, 16).unwrap();
    for name in [" flan.old", " flan.fresh"] {
        let line = map.lines().find(|line| line.ends_with(name)).unwrap();
        let address = number(line.split(' ').next().unwrap());
        let holds = |mapping: &Vec<&str>| {
            mapping[0]
                .split_once('-')
                .is_some_and(|(start, end)| (number(start)..number(end)).contains(&address))
        };
        let mapping =
            mappings.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(holds);
        assert_eq!(mapping.unwrap()[1..], ["r-xp", "00000000", "00:00", "0"], "{name}");
    }
    daemon.end_with(Signal::TERM);
    assert!(!fs::exists(path).unwrap());
}

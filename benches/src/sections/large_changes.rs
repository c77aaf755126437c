//! Changes that concern much of a large live program.

use std::thread::sleep;
use std::time::Duration;

use flan_tests::Sandbox;

use crate::daemon::start;
use crate::generate::large;
use crate::measure::{median, seconds};
use crate::report::Bound::AtMost;
use crate::report::target;

const SAMPLES: usize = 9;

pub fn run() {
    target(
        "a change to a struct that 5,000 functions use",
        struct_change() * 1e3,
        "ms",
        AtMost(150.0),
    );
    target("a save that adds a line above 100,000", save() * 1e3, "ms", AtMost(30.0));
}

fn struct_change() -> f64 {
    let body = |extra: usize| {
        let fields = String::from_iter((0..extra).map(|n| format!(" extra{n} i64")));
        format!("(defstruct Body [x f64 y f64 hits i64{fields}])")
    };
    let users = (0..5000).map(|n| {
        let repeated = if n % 4 == 0 { "(dotimes [i k] (+= b.hits i))" } else { "" };
        let call = if n % 3 == 0 { String::new() } else { format!("(+= b.hits (f{} b k))", n - 1) };
        format!(
            "(defn f{n} [b (Ptr Body) k i64] i64
               (+= b.x (* b.y {n}.5))
               (when (> b.x 100.0) (set b.x 0.0) (+= b.hits 1))
               {repeated} {call}
               (+ b.hits k))\n"
        )
    });
    let sandbox = Sandbox::new();
    let source = format!("{}\n(defvar body Body)\n{}", body(0), String::from_iter(users));
    let (_daemon, mut client) = start(&sandbox, &source);
    median(&Vec::from_iter((1..=SAMPLES).map(|version| {
        assert_eq!(client.value("(f4992 body 2)"), (version + 2).to_string(), "the state is kept");
        seconds(|| drop(client.value(&body(version))))
    })))
}

/// From writing the file to the line on the terminal.
fn save() -> f64 {
    let (sandbox, mut source) = (Sandbox::new(), large::program(100_000).flan);
    let (daemon, mut client) = start(&sandbox, &source);
    client.value("checksum");
    median(&Vec::from_iter((0..SAMPLES).map(|version| {
        source.insert_str(0, &format!("(defn added{version} [] i64 {version})\n"));
        sandbox.write("main.flan", &source);
        let applied = format!("applied added{version}");
        let taken = seconds(|| {
            while !daemon.terminal().contains(&applied) {
                sleep(Duration::from_micros(500));
            }
        });
        assert_eq!(client.value(&format!("(added{version})")), version.to_string());
        taken
    })))
}

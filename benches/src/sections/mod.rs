//! The benchmarks, one file each.

mod build_time;
mod commands;
mod coroutines;
mod exports;
mod generic;
mod large_changes;
mod library;
mod live;
mod migration;
mod observing;
mod plugins;
mod redefinition;
mod release;
mod run_time;
mod shapes;
mod start_up;
mod targets;
mod threads;
mod tools;

pub struct Section {
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(),
}

pub const ALL: &[Section] = &[
    Section { name: "run-time", about: "compiled code, beside its C twin", run: run_time::run },
    Section { name: "library", about: "the prelude, beside Rust's std", run: library::run },
    Section { name: "generic", about: "std:math, generic code and std:data", run: generic::run },
    Section { name: "threads", about: "std:thread, beside Rust and rayon", run: threads::run },
    Section { name: "exports", about: "calls from C, plain and live", run: exports::run },
    Section { name: "coroutines", about: "their time and memory", run: coroutines::run },
    Section {
        name: "build-time",
        about: "large programs, beside their C twins",
        run: build_time::run,
    },
    Section { name: "targets", about: "cross-builds, and code under wine", run: targets::run },
    Section { name: "release", about: "--release, cold and after an edit", run: release::run },
    Section {
        name: "redefinition",
        about: "live changes, beside other Lisps",
        run: redefinition::run,
    },
    Section { name: "start-up", about: "small and macro-heavy programs", run: start_up::run },
    Section { name: "shapes", about: "programs that break naive compilers", run: shapes::run },
    Section { name: "tools", about: "check, expand, fmt and the language server", run: tools::run },
    Section {
        name: "commands",
        about: "doc, test, bindgen, inspect, heap and trace",
        run: commands::run,
    },
    Section { name: "plugins", about: "x86 beside Cranelift, on the same IR", run: plugins::run },
    Section { name: "live", about: "a daemon over a long day", run: live::run },
    Section {
        name: "large-changes",
        about: "a struct with many users, and a save",
        run: large_changes::run,
    },
    Section { name: "migration", about: "layout changes over much data", run: migration::run },
    Section { name: "observing", about: "--check-memory and flan profile", run: observing::run },
];

//! The conformance suite, and cases aimed at this backend's own decisions.

mod blends;
mod division;
mod scale;
mod tangled;
mod unwinding;

use std::sync::Mutex;

use flan_backend_x86::X86;
use flan_plugin_api::Cpu;
use flan_plugin_api::conformance::Suite;

/// A suite forks, and so must not run while another thread is compiling.
static ALONE: Mutex<()> = Mutex::new(());

fn alone<T>(work: impl FnOnce() -> T) -> T {
    let _guard = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    work()
}

/// Runs the cases for the oldest processor, and for this one.
#[track_caller]
fn assert_passes(mut suite: Suite) {
    for cpu in [Cpu::V2, Cpu::native()] {
        suite = suite.with_cpu(cpu);
        let report = alone(|| suite.run(&X86));
        assert!(report.passed(), "\n{report}");
    }
}

/// `FLAN_X86_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FLAN_X86_SEEDS").map_or(400, |count| count.parse().expect("a number"))
}

#[test]
fn conforms() {
    assert_passes(Suite::standard().with_random_programs(seeds()));
}

#[test]
fn vectors_survive_random_programs() {
    assert_passes(Suite::empty().with_random_vector_programs(seeds()));
}

#[test]
fn values_survive_tangled_loops() {
    assert_passes(seeds().fold(Suite::empty(), |suite, seed| {
        suite.with_case(&format!("tangled/{seed}"), &tangled::case(seed))
    }));
}

//! The conformance suite, and cases aimed at this backend's own decisions.

mod blends;
mod chains;
mod dispatch;
mod division;
mod listings;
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

#[track_caller]
fn assert_passes(suite: Suite) {
    let report = alone(|| suite.run(&X86));
    assert!(report.passed(), "\n{report}");
}

/// `FLAN_X86_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FLAN_X86_SEEDS").map_or(400, |count| count.parse().expect("a number"))
}

#[test]
fn conforms() {
    assert_passes(Suite::standard().with_random_programs(seeds()));
}

/// With AVX2, every instruction on floats has another encoding, and so do some shifts.
#[test]
fn conforms_for_this_processor() {
    assert_passes(Suite::basic().with_cpu(Cpu::native()));
}

#[test]
fn vectors_survive_random_programs() {
    let middle = seeds().end / 4;
    assert_passes(Suite::empty().with_random_vector_programs(0..middle));
    let later = Suite::empty().with_random_vector_programs(middle..2 * middle);
    assert_passes(later.with_cpu(Cpu::native()));
}

#[test]
fn values_survive_tangled_loops() {
    assert_passes(seeds().fold(Suite::empty(), |suite, seed| {
        suite.with_case(&format!("tangled/{seed}"), &tangled::case(seed))
    }));
}

//! `flan profile`: where a running program spends its processor time.
//!
//! `sampling` stops each running thread at each tick of the kernel's clock, `unwinding` takes its stack,
//! and `frames` times the boundaries.
//!
//! Inlined functions are on no stack. But code that inlines has a second copy, behind a guard, that makes
//! real calls. So for a moment before a few of the ticks every guard is set, and those samples are
//! *unfolded*. They are not counted as time: `stacks` only divides the others' time as they are divided.
//!
//! A rough function may have been entered long before that moment. So for the whole profile those are
//! really called, but in the definitions that call them so often that this would cost time. Such calls are
//! short, and are unfolded like the rest.

mod frames;
mod sampling;
mod stacks;
mod unwinding;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use self::frames::{FrameTimes, note_boundary};
use self::sampling::Sampler;
pub use self::sampling::{thread_ends, thread_starts};
use self::stacks::Tally;
use super::guards;
use crate::native::clock;

/// How long before a tick the guards are set. A loop asks its guard about every 0.1 ms.
const LEAD_NANOSECONDS: i64 = 250_000;
/// The program runs unfolded, and so more slowly, for one part in so many of the time.
const UNFOLDED_PART: i64 = 80;
/// The samples are read at least so often.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// How many rough calls a definition may really make in such a pause. At 5 ns each, they take 0.1% of it.
const REAL_CALLS: u32 = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub length: Duration,
    pub samples: u64,
    /// The processor time that a sample stands for.
    pub interval: Duration,
    /// How many threads have samples.
    pub threads: u64,
    pub stacks: Vec<Stack>,
    pub frames: Option<FrameTimes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// Outermost first.
    pub calls: Vec<Call>,
    /// Part of a sample is given to each function that is inlined where it was taken.
    pub samples: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Call {
    pub function: String,
    pub is_inlined: bool,
}

/// Samples the program for so long, or until it `must_end`. No other profile may be under way.
pub(super) fn take(length: Duration, must_end: &AtomicBool) -> Result<Profile, String> {
    // The first reading of the names is the slow one.
    super::code_names::with(|_| ());
    let (sampler, mut tally) = (Sampler::start()?, Tally::default());
    frames::start();
    let start = clock::system();
    let end = start.saturating_add(length.as_nanos() as i64);
    let mut next_unfolding = start;
    let mut granted = FxHashSet::default();
    while clock::system() < end && !must_end.load(Relaxed) {
        // A guard that has once run out gets no more.
        guards::update_real_calls(
            |guard, left| if granted.insert(guard) || left > 0 { REAL_CALLS } else { 0 },
        );
        match sampler.tick_after(clock::system() + LEAD_NANOSECONDS) {
            Some(tick) if next_unfolding <= tick && tick < end => {
                sleep_until(tick - LEAD_NANOSECONDS);
                next_unfolding = tick + UNFOLDED_PART * unfold_until(&sampler, tick);
            }
            _ => sleep_until(end.min(clock::system() + LONGEST_PAUSE.as_nanos() as i64)),
        }
        tally.add(sampler.read());
        frames::end_round();
    }
    let (length, frames) =
        (Duration::from_nanos((clock::system() - start) as u64), frames::finish());
    guards::update_real_calls(|_, _| 0);
    let interval = sampler.interval();
    tally.add(sampler.finish());
    Ok(Profile {
        length,
        samples: tally.samples(),
        interval,
        threads: tally.threads(),
        stacks: tally.stacks(),
        frames,
    })
}

/// Gives the nanoseconds for which that has slowed the program.
fn unfold_until(sampler: &Sampler, tick: i64) -> i64 {
    let start = clock::system();
    // On a busy machine this thread may wake too late.
    if start > tick - LEAD_NANOSECONDS / 2 {
        return 0;
    }
    guards::set_unfolded(true);
    sampler.mark_unfolded(true);
    // The ticks of all processors come together, but their signals take a moment.
    sleep_until(tick + LEAD_NANOSECONDS / 8);
    sampler.mark_unfolded(false);
    guards::set_unfolded(false);
    clock::system() - start
}

fn sleep_until(time: i64) {
    thread::sleep(Duration::from_nanos((time - clock::system()).max(0) as u64));
}

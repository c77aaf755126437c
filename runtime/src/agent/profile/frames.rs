//! Timing the frames of each thread, from one `(frame-boundary)` to the next.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::agent::threads::{self, ThreadId};
use crate::native::clock;

/// Frames that are shorter than this are timed several at once, so that timing does not slow them.
const LEAST_SPAN_NANOSECONDS: u64 = 50_000;
const MOST_AT_ONCE: u64 = 10_000;
/// Times are counted by their first so many bits, which is to within a thousandth.
const PRECISION_BITS: u32 = 11;

/// Those of `main`'s thread, or if it has none, of the thread that has most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameTimes {
    pub count: u64,
    pub median: Duration,
    pub worst: Duration,
}

/// A profile is a run of *rounds* of a few milliseconds. A span ends with its round, in case its frames
/// have become slow. This is the current round's number, or 0 if no profile is being taken.
static ROUND: AtomicU64 = AtomicU64::new(0);
/// Those of the current profile's first round, and of any profile's latest.
static FIRST_ROUND: AtomicU64 = AtomicU64::new(0);
static LAST_ROUND: AtomicU64 = AtomicU64::new(0);
static TIMES: Mutex<BTreeMap<ThreadId, Times>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Times {
    /// How many frames took each number of nanoseconds.
    counts: BTreeMap<u64, u64>,
    worst: u64,
}

/// The frames that a thread is timing.
#[derive(Clone, Copy)]
struct Span {
    round: u64,
    start: i64,
    /// How many have ended, and how many it is to have.
    frames: u64,
    planned: u64,
    /// What each is expected to take.
    usual: u64,
}

thread_local! {
    static SPAN: Cell<Span> = const { Cell::new(Span { round: 0, start: 0, frames: 0, planned: 0, usual: 0 }) };
}

#[inline(always)]
pub fn note_boundary() {
    let round = ROUND.load(Acquire);
    if round != 0 {
        let span = Span { frames: SPAN.get().frames + 1, ..SPAN.get() };
        let goes_on = span.frames < span.planned && span.round == round;
        SPAN.set(if goes_on { span } else { end_span(span, round) });
    }
}

/// Gives the next one.
#[cold]
#[inline(never)]
fn end_span(span: Span, round: u64) -> Span {
    let mut next = Span { round, start: clock::flan_now(), frames: 0, planned: 1, usual: 0 };
    if span.round >= FIRST_ROUND.load(Relaxed).max(1) {
        crate::native::machine::probe_stack();
        let (length, errno) =
            ((next.start - span.start).max(0) as u64, crate::native::sys::errno());
        next.usual = length / span.frames;
        next.planned = (LEAST_SPAN_NANOSECONDS / next.usual.max(1)).clamp(1, MOST_AT_ONCE);
        let dropped = next.usual.max(1).ilog2().saturating_sub(PRECISION_BITS);
        let mut all = TIMES.lock();
        let times = all.entry(threads::own_id()).or_default();
        *times.counts.entry(next.usual >> dropped << dropped).or_default() += span.frames;
        // If several took long, it is taken that one of them did.
        let longest = length.saturating_sub((span.frames - 1) * span.usual).max(next.usual);
        times.worst = times.worst.max(longest);
        drop(all);
        crate::native::sys::set_errno(errno);
    }
    next
}

pub(super) fn start() {
    TIMES.lock().clear();
    FIRST_ROUND.store(LAST_ROUND.load(Relaxed) + 1, Relaxed);
    end_round();
}

pub(super) fn end_round() {
    ROUND.store(LAST_ROUND.fetch_add(1, Relaxed) + 1, Release);
}

pub(super) fn finish() -> Option<FrameTimes> {
    ROUND.store(0, Relaxed);
    let all = std::mem::take(&mut *TIMES.lock());
    let total = |times: &Times| times.counts.values().sum::<u64>();
    let times = all.get(&ThreadId::MAIN).or_else(|| all.values().max_by_key(|it| total(it)))?;
    let (count, mut passed) = (total(times), 0);
    let (&median, _) = times.counts.iter().find(|&(_, frames)| {
        passed += frames;
        2 * passed >= count
    })?;
    let [median, worst] = [median, times.worst].map(Duration::from_nanos);
    Some(FrameTimes { count, median, worst })
}

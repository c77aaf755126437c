//! Patterns for shuffles. Processors have an instruction for each of a few regular kinds, so a
//! backend must tell those kinds from one another, and from patterns that nearly fit.

use fastrand::Rng;

use crate::ir::{Pattern, Type};

/// How many kinds [`pattern`] knows.
pub(super) const KINDS: u32 = 13;

/// A pattern of one kind, for a shuffle of two `from`s that gives a `to`.
pub(super) fn pattern(random: &mut Rng, kind: u32, from: Type, to: Type) -> Pattern {
    // Runs of lanes may move as one, which makes it a shuffle of wider lanes.
    let per_16_bytes = 16 / from.lane().bytes();
    let run = if random.bool() { 1 } else { 1 << random.u32(..=per_16_bytes.ilog2()) };
    let (count, block) = (from.lanes() / run, per_16_bytes / run);
    let (any, second) = (random.u32(..2 * count), random.u32(..2));
    let within: Vec<u32> = (0..block).map(|_| random.u32(..block)).collect();
    let mut runs: Vec<u32> = (0..to.lanes() / run)
        .map(|n| match kind {
            0 => any,
            1 => n + any,
            2 => 2 * count - 1 - n % count,
            3 => n % count + random.u32(..2) * count,
            4 => n / 2 + second * count / 2 + n % 2 * count,
            5 => n / block * block + n % block / 2 + second * block / 2 + n % 2 * count,
            6 => 2 * n + second,
            7 => n / block * block + within[(n % block) as usize],
            8 => n / block * block + within[(n % block) as usize] + 2 * (n % block) / block * count,
            9 => (n + any) % count,
            10 => n + any / block * block,
            11 => random.u32(..count),
            _ => random.u32(..2 * count),
        })
        .collect();
    if random.u8(..6) == 0 {
        let spoilt = random.usize(..runs.len());
        runs[spoilt] = random.u32(..2 * count);
    }
    let swap = if random.u8(..4) == 0 { count } else { 0 };
    let first_lanes = runs.into_iter().map(|index| (index + swap) % (2 * count) * run);
    Pattern::new(first_lanes.flat_map(|first| first..first + run))
}

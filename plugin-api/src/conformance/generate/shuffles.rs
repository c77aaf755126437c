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
    // A vector has `count` runs, and each of its blocks of 16 bytes has `block`.
    let (count, block) = (from.lanes() / run, per_16_bytes / run);
    let (any, second) = (random.u32(..2 * count), random.u32(..2));
    let within: Vec<u32> = (0..block).map(|_| random.u32(..block)).collect();
    let mut runs: Vec<u32> = (0..to.lanes() / run)
        .map(|n| match kind {
            // One lane everywhere.
            0 => any,
            // A window that slides over both vectors.
            1 => n + any,
            // The second vector, reversed.
            2 => 2 * count - 1 - n % count,
            // A blend: each lane stays where it is.
            3 => n % count + random.u32(..2) * count,
            // The low or the high halves, interleaved.
            4 => n / 2 + second * count / 2 + n % 2 * count,
            // The same within each block.
            5 => n / block * block + n % block / 2 + second * block / 2 + n % 2 * count,
            // The even or the odd lanes.
            6 => 2 * n + second,
            // One order within every block.
            7 => n / block * block + within[(n % block) as usize],
            // The same, with each block's upper half from the second vector.
            8 => n / block * block + within[(n % block) as usize] + 2 * (n % block) / block * count,
            // A rotation.
            9 => (n + any) % count,
            // Whole blocks.
            10 => n + any / block * block,
            // Any lanes of one vector, and last, of both.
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

//! Shuffles, as patterns of bytes.
//!
//! A *code* says where a byte of the result comes from: 0 to 31 are the first source, 32 to 63 the
//! second, and [`ZERO`] is none. So a code divided by 16 numbers one of four *halves*. Few instructions move
//! bytes from one half to the other. This file uses those to bring the bytes to the half that wants
//! them, and `in_halves` does the rest.

use flan_plugin_api::ir::{Type, Value};

use super::in_halves::{KnownRange, ZERO, as_lanes, packed_indices};
use super::ranges;
use super::writer::{VectorWriter, half_of};
use super::{Instruction, Machine};
use crate::sse;

/// The halves that some codes take bytes from, in order.
fn halves_in(codes: &[u8]) -> Vec<u8> {
    (0..4).filter(|&half| codes.iter().any(|code| code / 16 == half)).collect()
}

/// Codes for `in_halves`, whose sources are these one or two halves.
fn among(halves: &[u8], codes: &[u8]) -> Vec<u8> {
    let recode = |&code: &u8| match halves.iter().position(|&half| half == code / 16) {
        Some(source) => 16 * source as u8 + code % 16,
        None => ZERO,
    };
    codes.iter().map(recode).collect()
}

/// Codes for `in_halves`, if a low half takes only from low halves, and a high one from high ones.
fn staying(codes: &[u8]) -> Option<Vec<u8>> {
    let (low, high) = codes.split_at(16);
    let stays = |codes: &[u8], own| halves_in(codes).iter().all(|half| half % 2 == own);
    (stays(low, 0) && stays(high, 1)).then(|| [among(&[0, 2], low), among(&[1, 3], high)].concat())
}

impl VectorWriter<'_, '_> {
    pub(super) fn shuffle(&mut self, ty: Type, old: [Value; 2], pattern: &[u8]) -> Value {
        let (function, sources) = (self.function, old.map(|old| self.operand(old)));
        let (size, lanes) = (ty.lane().bytes() as u8, function.ty(old[0]).lanes() as u8);
        let mut codes = Vec::new();
        for &index in pattern {
            let source = if sources[0] == sources[1] { 0 } else { index / lanes };
            let is_zero = self.constant_in(ty, sources[usize::from(source)]) == Some(0);
            let first = 32 * source + index % lanes * size;
            codes.extend((first..first + size).map(|code| if is_zero { ZERO } else { code }));
        }
        let known = |lane| {
            ranges::integers(function, old[0], lane).union(ranges::integers(function, old[1], lane))
        };
        self.shuffle_bytes(ty, sources, &codes, &known)
    }

    pub(super) fn shuffle_bytes(
        &mut self,
        ty: Type,
        sources: [Value; 2],
        codes: &[u8],
        known: KnownRange<'_>,
    ) -> Value {
        let halves = halves_in(codes);
        let only_source = halves
            .first()
            .map(|first| first / 2)
            .filter(|&it| halves.iter().all(|half| half / 2 == it));
        let permuted =
            only_source.and_then(|source| self.permute(ty, sources[usize::from(source)], codes));
        if let Some(permuted) = permuted {
            return permuted;
        }
        let narrow_enough = codes.chunks(16).all(|codes| halves_in(codes).len() <= 2);
        if !narrow_enough {
            // Each source by itself, with zeros for the other's bytes.
            let [first, second] = [0, 1].map(|source| {
                let own: Vec<_> = codes
                    .iter()
                    .map(|&code| if code / 32 == source { code } else { ZERO })
                    .collect();
                self.shuffle_bytes(ty, sources, &own, known)
            });
            return self.or(ty, first, second);
        }
        if codes.len() == 32 {
            return self.shuffle_wide(ty, sources, codes, known);
        }
        let operands = [halves.first(), halves.last()].map(|half| {
            let (source, index) = source_half(sources, half);
            if index == 0 { source } else { self.upper_half(source) }
        });
        self.in_halves(ty, operands, &among(&halves, codes), known)
    }

    /// One of AVX2's instructions that rearrange a whole vector, where nothing cheaper will do.
    fn permute(&mut self, ty: Type, source: Value, codes: &[u8]) -> Option<Value> {
        let codes: Vec<u8> =
            codes.iter().map(|&code| (code != ZERO).then_some(code % 32)).collect::<Option<_>>()?;
        let is_broadcast = |&size: &u8| (0..).zip(&codes).all(|(byte, &code)| code == byte % size);
        if let Some(size) = [1, 2, 4, 8].into_iter().find(is_broadcast).filter(|_| self.has_avx()) {
            return Some(self.broadcast(ty, size.into(), source));
        }
        let crosses = match codes.len() {
            16 => halves_in(&codes).len() == 2,
            _ => staying(&codes).is_none() && as_lanes(&codes, 16).is_none(),
        };
        crosses.then_some(())?;
        if let Some(lanes) = as_lanes(&codes, 8) {
            return Some(self.permute_quarters(source, &lanes));
        }
        let lanes = as_lanes(&codes, 4).filter(|_| codes.len() == 32)?;
        let indices = self.literal(Type::I32X8, lanes.into_iter().map(u64::from));
        Some(self.apply(sse::VPERMD, ty, indices, source))
    }

    fn permute_quarters(&mut self, source: Value, lanes: &[u8]) -> Value {
        let instruction = Instruction::new(sse::VPERMQ, Type::I64X4).with(packed_indices(lanes));
        self.write(Machine::Unary(instruction), Type::I64X4, &[source])
    }

    /// For a result of 32 bytes, each half of which takes from two halves at most.
    fn shuffle_wide(
        &mut self,
        ty: Type,
        sources: [Value; 2],
        codes: &[u8],
        known: KnownRange<'_>,
    ) -> Value {
        let (low, high) = codes.split_at(16);
        let (low_halves, high_halves) = (halves_in(low), halves_in(high));
        if high_halves.is_empty() {
            let low = self.shuffle_bytes(half_of(ty), sources, low, known);
            return self.pad(half_of(ty), ty, low);
        }
        if let Some(codes) = staying(codes) {
            return self.in_halves(ty, sources, &codes, known);
        }
        // A pack works within each half, so its result has its middle two quarters exchanged.
        const MIDDLE_EXCHANGED: [u8; 4] = [0, 2, 1, 3];
        let exchanged =
            MIDDLE_EXCHANGED.map(|quarter| &codes[8 * usize::from(quarter)..][..8]).concat();
        if let Some(codes) = staying(&exchanged) {
            let packed = self.in_halves(ty, sources, &codes, known);
            return self.permute_quarters(packed, &MIDDLE_EXCHANGED);
        }
        // Interleaving takes the same half of both sources: it is done in place, and then joined.
        let is_same_half = |halves: &[u8]| matches!(halves, [0, 2] | [1, 3]);
        if is_same_half(&low_halves) && is_same_half(&high_halves) {
            let parts = [(low, low_halves), (high, high_halves)].map(|(codes, halves)| {
                (self.in_halves(ty, sources, &among(&halves, codes).repeat(2), known), halves[0])
            });
            return self.join_halves(parts);
        }
        let operands = [<[u8]>::first, <[u8]>::last].map(|pick| {
            self.join_halves(
                [&low_halves, &high_halves].map(|halves| source_half(sources, pick(halves))),
            )
        });
        self.in_halves(
            ty,
            operands,
            &[among(&low_halves, low), among(&high_halves, high)].concat(),
            known,
        )
    }

    /// A vector of two halves, each given as a value and which half of that it is.
    pub(super) fn join_halves(
        &mut self,
        [(low, low_index), (high, high_index)]: [(Value, u8); 2],
    ) -> Value {
        let with = |op, immediate| Instruction::new(op, Type::I8X32).with(immediate);
        let instruction = match (low_index, high_index) {
            (0, 1) if low == high => return low,
            (0, 1) => with(sse::BLENDPS, 0b1111_0000),
            (0, _) => with(sse::VINSERTI128, 1).reading(16),
            // Each four bits pick one of the four halves, of which 2 and 3 are `high`'s.
            _ => with(sse::VPERM2I128, low_index | (2 + high_index) << 4),
        };
        self.write(Machine::Binary(instruction), Type::I8X32, &[low, high])
    }

    pub(super) fn upper_half(&mut self, vector: Value) -> Value {
        let instruction = Instruction::new(sse::VEXTRACTI128, Type::I8X32).with(1);
        self.write(Machine::Extract(instruction), Type::I8X16, &[vector])
    }

    /// A `from` as a `to` that may be wider, with zeros in its upper half.
    pub(super) fn pad(&mut self, from: Type, to: Type, vector: Value) -> Value {
        if from.bytes() == to.bytes() {
            return vector;
        }
        // A 16-byte move clears the upper half. `movaps` would fault if it took in an unaligned load.
        self.write(Machine::Unary(Instruction::new(sse::FLOAT_LOAD, from)), to, &[vector])
    }

    /// A value that starts with a vector's bytes from `start` to the end of their half.
    pub(super) fn move_down(&mut self, vector: Value, start: u32) -> Value {
        let half = if start < 16 { vector } else { self.upper_half(vector) };
        let skipped = start as u8 % 16;
        // By a multiple of four, a rotation is `pshufd`, which unlike a shift keeps its operand.
        let code = |byte| if byte < 16 || skipped.is_multiple_of(4) { byte % 16 } else { ZERO };
        self.shuffle_within_halves(
            Type::I8X16,
            half,
            &(skipped..skipped + 16).map(code).collect::<Vec<_>>(),
        )
    }
}

/// The source that has a half, and which of its two that is. For none, any will do.
fn source_half(sources: [Value; 2], half: Option<&u8>) -> (Value, u8) {
    let half = half.copied().unwrap_or(0);
    (sources[usize::from(half / 2)], half % 2)
}

//! Shuffles in which no byte leaves its half of a vector.
//!
//! Here codes 0 to 15 are the same half of the first source, and 16 to 31 that of the second.
//! `pshufb` does any such shuffle of one source, so two can always be done in three instructions. The
//! rest of this file finds the patterns that take fewer.

use flan_plugin_api::ir::{Type, Value};

use super::ranges::Range;
use super::shifts::Count;
use super::writer::{VectorWriter, with_lane};
use super::{Instruction, Machine};
use crate::sse::{self, LaneShift};

/// The code of a byte that is 0, as `pshufb` has it.
pub(super) const ZERO: u8 = 0x80;

/// Gives the range of both sources' lanes, when their bytes are read as lanes of the given type.
pub(super) type KnownRange<'a> = &'a dyn Fn(Type) -> Range;

/// The same pattern on lanes of `size` bytes, if it moves those whole.
pub(super) fn as_lanes(codes: &[u8], size: u8) -> Option<Vec<u8>> {
    let lane = |bytes: &[u8]| {
        let is_whole = (bytes[0]..).zip(bytes).all(|(next, &code)| code == next && code != ZERO);
        (is_whole && bytes[0].is_multiple_of(size)).then_some(bytes[0] / size)
    };
    codes.chunks(size.into()).map(lane).collect()
}

/// The immediate that picks one of four lanes for each of up to four.
pub(super) fn packed_indices(lanes: &[u8]) -> u8 {
    lanes.iter().rfold(0, |packed, lane| (packed << 2) | (lane % 4))
}

/// The pattern of one half, if it is that of the other too.
fn repeated(codes: &[u8]) -> Option<&[u8]> {
    Some(&codes[..16]).filter(|&first| codes.chunks(16).all(|half| half == first))
}

fn is_pattern(codes: &[u8], code: impl Fn(u8) -> u8) -> bool {
    (0..).zip(codes).all(|(byte, &wanted)| code(byte) == wanted)
}

impl VectorWriter<'_, '_> {
    /// A shuffle of one source.
    pub(super) fn shuffle_within_halves(&mut self, ty: Type, source: Value, codes: &[u8]) -> Value {
        if codes.iter().all(|&code| code == ZERO) {
            return self.constant(ty, 0);
        }
        if let Some(half) = repeated(codes) {
            if is_pattern(half, |byte| byte) {
                return source;
            }
            if let Some(lanes) = as_lanes(half, 4) {
                let instruction = Instruction::new(sse::PSHUFD, ty).with(packed_indices(&lanes));
                return self.write(Machine::Unary(instruction), ty, &[source]);
            }
            if is_pattern(half, |byte| Some(half[0] + byte).filter(|&it| it < 16).unwrap_or(ZERO)) {
                let (op, number) = sse::PSRLDQ;
                return self.write(
                    Machine::Shift(Instruction::new(op, ty).with(half[0]), number),
                    ty,
                    &[source],
                );
            }
        }
        let indices = self.literal(with_lane(ty, Type::I8), codes.iter().map(|&code| code.into()));
        self.apply(sse::PSHUFB, ty, source, indices)
    }

    /// A shuffle of two sources.
    pub(super) fn in_halves(
        &mut self,
        ty: Type,
        sources: [Value; 2],
        codes: &[u8],
        known: KnownRange<'_>,
    ) -> Value {
        // For each source, the codes of its own bytes, with zeros for the other's.
        let own = [0, 1].map(|source| {
            codes
                .iter()
                .map(|&code| if code / 16 == source { code % 16 } else { ZERO })
                .collect::<Vec<_>>()
        });
        if let Some(unused) = own.iter().position(|codes| codes.iter().all(|&code| code == ZERO)) {
            return self.shuffle_within_halves(ty, sources[1 - unused], &own[1 - unused]);
        }
        if let Some(blended) = self.blend(ty, sources, codes) {
            return blended;
        }
        if let Some(half) = repeated(codes).filter(|half| !half.contains(&ZERO)) {
            let ([first, second], swapped) =
                (sources, half.iter().map(|code| code ^ 16).collect::<Vec<_>>());
            for (sources, half) in [(sources, half), ([second, first], &swapped)] {
                let found = self.in_one_instruction(ty, sources, half);
                if let Some(found) = found.or_else(|| self.pack(ty, sources, half, known)) {
                    return found;
                }
            }
        }
        let [first, second] = [0, 1].map(|n| self.shuffle_within_halves(ty, sources[n], &own[n]));
        self.or(ty, first, second)
    }

    /// For a shuffle that leaves each byte in its place.
    fn blend(&mut self, ty: Type, [first, second]: [Value; 2], codes: &[u8]) -> Option<Value> {
        (0..)
            .zip(codes)
            .all(|(byte, &code)| code != ZERO && code % 16 == byte % 16)
            .then_some(())?;
        let bits = |lanes: Vec<u8>, in_half: u8| {
            lanes.iter().rfold(0, |bits, lane| (bits << 1) | (lane / in_half))
        };
        if let Some(lanes) = as_lanes(codes, 4) {
            return Some(self.apply_with((sse::BLENDPS, bits(lanes, 4)), ty, first, second));
        }
        if let Some(lanes) = repeated(codes).and_then(|half| as_lanes(half, 2)) {
            return Some(self.apply_with((sse::PBLENDW, bits(lanes, 8)), ty, first, second));
        }
        let bytes = with_lane(ty, Type::I8);
        let mask = self.literal(bytes, codes.iter().map(|&code| if code < 16 { 0 } else { 0xFF }));
        Some(self.select(bytes, mask, second, first))
    }

    /// Tries `punpck`, `palignr`, `shufps` and `insertps`, for a pattern that both halves share.
    fn in_one_instruction(
        &mut self,
        ty: Type,
        [first, second]: [Value; 2],
        half: &[u8],
    ) -> Option<Value> {
        for size in [1, 2, 4, 8] {
            for (unpack, start) in [(sse::PUNPCKL, 0), (sse::PUNPCKH, 8)] {
                let interleaved = |byte: u8| {
                    start + byte / (2 * size) * size + byte % size + byte / size % 2 * 16
                };
                if is_pattern(half, interleaved) {
                    return Some(self.apply(unpack.of_bytes(size.into()), ty, first, second));
                }
            }
        }
        if is_pattern(half, |byte| half[0] + byte) {
            return Some(self.apply_with((sse::PALIGNR, half[0]), ty, second, first));
        }
        let lanes = as_lanes(half, 4)?;
        if let [0..4, 0..4, 4..8, 4..8] = lanes[..] {
            return Some(self.apply_with((sse::SHUFPS, packed_indices(&lanes)), ty, first, second));
        }
        let moved: Vec<_> = (0..).zip(lanes).filter(|(place, lane)| place != lane).collect();
        let [(place, lane @ 4..8)] = moved[..] else { return None };
        // Only from a register: from memory it reads the first lane, whichever the immediate names.
        let insert =
            Instruction::new(sse::INSERTPS, ty).with(sse::insertion(lane % 4, place)).reading(0);
        (ty.bytes() == 16).then(|| self.write(Machine::Binary(insert), ty, &[first, second]))
    }

    /// For the even or the odd bytes or words of both sources. Packing narrows each pair of them with
    /// saturation, so the unwanted one is first shifted or masked away, unless the range is small.
    fn pack(
        &mut self,
        ty: Type,
        sources: [Value; 2],
        half: &[u8],
        known: KnownRange<'_>,
    ) -> Option<Value> {
        let (lane, pair) =
            [(Type::I8, Type::I16), (Type::I16, Type::I32)].into_iter().find(|(lane, _)| {
                let size = lane.bytes() as u8;
                [0, size].contains(&half[0])
                    && is_pattern(half, |byte| half[0] + byte / size * 2 * size + byte % size)
            })?;
        let (pairs, is_odd) = (with_lane(ty, pair), half[0] != 0);
        let (pack, [first, second]) = match known(pair) {
            _ if is_odd => (
                sse::PACKUS,
                sources
                    .map(|it| self.shift(LaneShift::Right, pairs, it, Count::Fixed(lane.bits()))),
            ),
            range if range.is_within(Range::of(lane, false)) => (sse::PACKUS, sources),
            range if range.is_within(Range::of(lane, true)) => (sse::PACKSS, sources),
            _ => (
                sse::PACKUS,
                sources
                    .map(|it| self.apply_constant(sse::PAND, pairs, it, lane.truncate(u64::MAX))),
            ),
        };
        Some(self.apply(pack.of(lane), ty, first, second))
    }
}

//! Chooses fields for a slot that is copied whole, or that holds a union.
//!
//! Besides keeping such a value in registers, this avoids a wide copy just after narrow stores,
//! which stalls the processor. Slots that are copied to each other get the same fields.

use flan_plugin_api::ir::{Scalar, Type};
use smallvec::SmallVec;

use super::{SlotUses, Slots};
use crate::draft::{Draft, NodeId, Place};

/// The largest slot that gets a layout: a set of positions, its end included, fits a `u128`.
const LARGEST: u32 = 120;
const MAX_FIELDS: usize = 24;
/// How many times what is known of slots is passed along every copy, forward and back.
const PASSES: usize = 2;

/// The offset and type of fields that tile a slot.
pub(crate) type Layout = SmallVec<[(u8, Type); MAX_FIELDS]>;

/// What the accesses say of a slot, as sets of byte positions.
#[derive(Clone, Copy, Default)]
pub(super) struct Cuts {
    /// Where an access starts or ends.
    wanted: u128,
    /// Strictly inside a load or store.
    forbidden: u128,
    /// Where a load or store of each kind starts.
    integers: u128,
    floats: u128,
    pointers: u128,
    vectors: u128,
}

/// The positions from `start` up to `end`, which is excluded.
fn between(start: i64, end: i64) -> u128 {
    (1 << end) - (1 << start)
}

impl Cuts {
    fn add(&mut self, place: Place, ty: Option<Type>) {
        let (start, end) = (place.offset, place.offset + place.size);
        self.wanted |= 1 << start | 1 << end;
        if let Some(ty) = ty {
            self.forbidden |= between(start + 1, end);
            *match ty.lane().scalar() {
                _ if ty.is_vector() => &mut self.vectors,
                Scalar::Ptr => &mut self.pointers,
                Scalar::F32 | Scalar::F64 => &mut self.floats,
                Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => &mut self.integers,
            } |= 1 << start;
        }
    }

    /// Takes on what `other` knows of the bytes that a copy joins to ours.
    fn learn(&mut self, own: Place, other: Self, theirs: Place) {
        let moved = |set: u128| (set >> theirs.offset & between(0, own.size)) << own.offset;
        self.wanted |= moved(other.wanted);
        self.forbidden |= moved(other.forbidden);
        self.integers |= moved(other.integers);
        self.floats |= moved(other.floats);
        self.pointers |= moved(other.pointers);
        self.vectors |= moved(other.vectors);
    }

    fn layout(self, size: u32) -> Option<Layout> {
        // A slot that is only ever copied is best copied in wide pieces.
        if self.integers | self.floats | self.pointers | self.vectors == 0 {
            return None;
        }
        let (mut layout, mut start, size) = (Layout::new(), 0, i64::from(size));
        while start < size {
            let fits = |ty: &Type| {
                let end = start + i64::from(ty.bytes());
                start % i64::from(ty.lane().bytes()) == 0
                    && end <= size
                    && self.forbidden & 1 << end == 0
                    && self.wanted & !self.forbidden & between(start + 1, end) == 0
            };
            if self.vectors & 1 << start != 0 {
                // Which lanes it has does not matter: a bitcast between vectors is free.
                let vector = [Type::I32X4, Type::I32X8].into_iter().find(fits)?;
                layout.push((start as u8, vector));
                start += i64::from(vector.bytes());
                continue;
            }
            let integer = [Type::I64, Type::I32, Type::I16, Type::I8].into_iter().find(fits)?;
            let end = start + i64::from(integer.bytes());
            let is_whole = self.wanted & between(start + 1, end) == 0;
            let kinds =
                [self.integers, self.floats, self.pointers].map(|set| set & 1 << start != 0);
            let ty = match (kinds, integer) {
                ([false, true, false], Type::I32) if is_whole => Type::F32,
                ([false, true, false], Type::I64) if is_whole => Type::F64,
                ([false, false, true], Type::I64) if is_whole => Type::PTR,
                _ => integer,
            };
            layout.push((start as u8, ty));
            start = end;
        }
        (layout.len() <= MAX_FIELDS).then_some(layout)
    }
}

impl Slots {
    /// Returns whether any slot has a layout.
    pub(super) fn find_layouts(&mut self, draft: &Draft) -> bool {
        let is_wanted = |uses: &SlotUses| {
            uses.needs_layout
                && uses.is_read
                && !uses.escapes
                && !uses.is_indexed
                && uses.size <= LARGEST
        };
        if !self.slots.iter().any(is_wanted) {
            return false;
        }
        self.cuts.extend(self.slots.iter().map(|uses| is_wanted(uses).then(Cuts::default)));
        let mut copies = Vec::new();
        for &(value, slot) in &self.accesses {
            let node = &draft[value];
            let source = draft.source_of(node);
            let target = draft.place(node);
            for place in source.into_iter().chain([target]) {
                if self.slot_of(place.address) == Some(slot) {
                    let cuts = &mut self.cuts[slot];
                    cuts.take_if(|_| !place.is_within(self.slots[slot].size));
                    cuts.iter_mut().for_each(|cuts| cuts.add(place, draft.accessed_type(node)));
                }
            }
            copies.extend(source.map(|source| [source, target]));
        }
        for _ in 0..PASSES {
            copies.iter().chain(copies.iter().rev()).for_each(|&copy| self.share(copy));
        }
        let mut slots = self.cuts.iter().zip(&self.slots);
        slots.any(|(cuts, uses)| cuts.and_then(|cuts| cuts.layout(uses.size)).is_some())
    }

    fn share(&mut self, [source, target]: [Place; 2]) {
        if let (Some(from), Some(to)) = (self.slot_of(source.address), self.slot_of(target.address))
            && let Ok([Some(from), Some(to)]) = self.cuts.get_disjoint_mut([from, to])
        {
            to.learn(target, *from, source);
            from.learn(source, *to, target);
        }
    }

    /// The layout of each of these slots, given by their nodes. It is empty if none has one.
    pub fn take_layouts(&mut self, slots: &[NodeId]) -> Vec<Option<Layout>> {
        let cuts = std::mem::take(&mut self.cuts);
        let layout = |&node: &NodeId| {
            let slot = self.slot_of(node)?;
            cuts[slot]?.layout(self.slots[slot].size)
        };
        if cuts.is_empty() { Vec::new() } else { slots.iter().map(layout).collect() }
    }
}

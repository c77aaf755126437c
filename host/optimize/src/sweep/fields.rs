//! Rewrites the accesses to a slot that has a [`Layout`], so that each is to one whole field.

use flan_plugin_api::ir::{Op, Opcode, Type, Value};

use super::Sweep;
use super::frame::Frame;
use crate::draft::{NodeId, Place};
use crate::slots::Layout;

impl<'a> Sweep<'a> {
    fn layout(&self, place: Place) -> Option<&'a Layout> {
        // The function's slots are the first nodes.
        self.layouts.get(place.address.index())?.as_ref()
    }

    /// The field that holds all of `place`: where it is, its type, and how many of its bits
    /// come before `place`.
    fn field(&self, place: Place) -> Option<(Place, Type, u64)> {
        let &(start, ty) =
            self.layout(place)?.iter().rfind(|field| i64::from(field.0) <= place.offset)?;
        let skipped = place.offset - i64::from(start);
        let field = Place { offset: start.into(), size: ty.bytes().into(), ..place };
        (skipped + place.size <= field.size).then_some((field, ty, 8 * skipped as u64))
    }

    /// Copies an instruction, if it is a load, store or copy of such a slot.
    pub(super) fn copy_by_fields(&mut self, frame: &mut Frame<'_>, value: Value) -> Option<()> {
        match frame.op(value) {
            Op::Load { address, offset, .. } => {
                let ty = frame.ty(value);
                let place = self.draft.locate(frame.node(address), offset, ty.bytes());
                frame.define(value, self.load_part(place, ty)?);
                Some(())
            }
            Op::Store { address, offset, value, .. } => {
                let place = self.draft.locate(frame.node(address), offset, frame.ty(value).bytes());
                self.store_part(place, frame.node(value))
            }
            Op::Copy { to, from, size } => {
                let [to, from] = [to, from].map(|end| self.draft.locate(frame.node(end), 0, size));
                self.split_copy(to, from)
            }
            _ => None,
        }
    }

    fn load_part(&mut self, place: Place, ty: Type) -> Option<NodeId> {
        let (whole, field_type, shift) = self.field(place)?;
        let field = self.draft.load(field_type, whole, false);
        if ty == field_type || ty.is_vector() && ty.bytes() == field_type.bytes() {
            return Some(self.draft.bitcast(field, ty));
        }
        if field_type.is_vector() {
            let (vector, lane) = lane_of(field_type, ty, shift)?;
            let field = self.draft.bitcast(field, vector);
            return Some(self.draft.extract(field, lane));
        }
        let bits = self.draft.bitcast(field, field_type.mask());
        let shifted = self.draft.binary_with(Opcode::USHR, bits, shift);
        let part = self.draft.resize(Opcode::ZEXT, ty.mask(), shifted);
        Some(self.draft.bitcast(part, ty))
    }

    fn store_part(&mut self, place: Place, mut value: NodeId) -> Option<()> {
        let (whole, field_type, shift) = self.field(place)?;
        let (ty, wide) = (self.draft[value].ty, field_type.mask());
        if field_type.is_vector() {
            if ty.bytes() != field_type.bytes() {
                let (vector, lane) = lane_of(field_type, ty, shift)?;
                let field = self.draft.load(field_type, whole, false);
                let field = self.draft.bitcast(field, vector);
                value = self.draft.insert(field, lane, value);
            }
            value = self.draft.bitcast(value, field_type);
        } else if ty != field_type {
            let part = self.draft.bitcast(value, ty.mask());
            let widened = self.draft.resize(Opcode::ZEXT, wide, part);
            let shifted = self.draft.binary_with(Opcode::SHL, widened, shift);
            let field = self.draft.load(field_type, whole, false);
            let bits = self.draft.bitcast(field, wide);
            let rest = self.draft.binary_with(Opcode::AND, bits, !(ty.truncate(u64::MAX) << shift));
            let merged = self.draft.binary(Opcode::OR, wide, rest, shifted);
            value = self.draft.bitcast(merged, field_type);
        }
        self.draft.store(whole, value, false);
        Some(())
    }

    fn split_copy(&mut self, to: Place, from: Place) -> Option<()> {
        let (layout, whole) =
            [to, from].into_iter().find_map(|place| Some((self.layout(place)?, place)))?;
        let fields = layout.iter().map(|&(start, ty)| (i64::from(start) - whole.offset, ty));
        let fields =
            fields.filter(|&(start, ty)| start >= 0 && start + i64::from(ty.bytes()) <= whole.size);
        let size: u32 = fields.clone().map(|(_, ty)| ty.bytes()).sum();
        let fits = |place: Place| i32::try_from(place.offset + place.size).is_ok();
        if i64::from(size) != whole.size || !fits(to) || !fits(from) {
            return None;
        }
        for (start, ty) in fields {
            let [to, from] = [to, from].map(|place| Place {
                offset: place.offset + start,
                size: ty.bytes().into(),
                ..place
            });
            let value = self.load_part(from, ty);
            let value = value.unwrap_or_else(|| self.draft.load(ty, from, false));
            if self.store_part(to, value).is_none() {
                self.draft.store(to, value, false);
            }
        }
        Some(())
    }
}

/// The vector type as which a field holds `part` in one lane, and that lane.
fn lane_of(field: Type, part: Type, bits_before: u64) -> Option<(Type, u32)> {
    let (vector, width) = (Type::vector(part, field.bytes())?, u64::from(part.bits()));
    bits_before.is_multiple_of(width).then_some((vector, (bits_before / width) as u32))
}

//! Rewrites the accesses to a slot that has a [`Layout`], so that each is to one whole field.

use flan_plugin_api::ir::{Inst, Opcode, Type, Value};

use super::Sweep;
use super::frame::Frame;
use crate::draft::{FIRST_SLOT, Place};
use crate::slots::Layout;

impl<'a> Sweep<'a> {
    fn layout(&self, place: Place) -> Option<&'a Layout> {
        self.layouts.get(place.address.0.checked_sub(FIRST_SLOT.0)? as usize)?.as_ref()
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

    /// Copies a load, store or copy, if it is to such a slot.
    pub(super) fn copy_by_fields(
        &mut self,
        frame: &mut Frame<'_>,
        index: u32,
        inst: Inst,
    ) -> Option<()> {
        match inst.opcode {
            Opcode::LOAD => {
                let place = self.draft.locate(frame.node(inst.a), inst.c, inst.ty.bytes());
                frame.define(index, self.load_part(place, inst.ty)?);
            }
            Opcode::STORE => {
                let value = frame.node(inst.b);
                let size = self.draft[value].ty.bytes();
                self.store_part(self.draft.locate(frame.node(inst.a), inst.c, size), value)?;
            }
            _ => {
                let [to, from] = [inst.a, inst.b]
                    .map(|address| self.draft.locate(frame.node(address), 0, inst.c));
                self.split_copy(to, from)?;
            }
        }
        Some(())
    }

    fn load_part(&mut self, place: Place, ty: Type) -> Option<Value> {
        let (whole, field_type, shift) = self.field(place)?;
        let field = self.draft.load(field_type, whole, false);
        if ty == field_type {
            return Some(field);
        }
        let bits = self.bitcast(field, integer(field_type));
        let shifted = self.draft.binary_with(Opcode::USHR, bits, shift);
        let part = self.draft.resize(Opcode::ZEXT, integer(ty), shifted);
        Some(self.bitcast(part, ty))
    }

    fn store_part(&mut self, place: Place, mut value: Value) -> Option<()> {
        let (whole, field_type, shift) = self.field(place)?;
        let (ty, wide) = (self.draft[value].ty, integer(field_type));
        if ty != field_type {
            let part = self.bitcast(value, integer(ty));
            let widened = self.draft.resize(Opcode::ZEXT, wide, part);
            let shifted = self.draft.binary_with(Opcode::SHL, widened, shift);
            let field = self.draft.load(field_type, whole, false);
            let bits = self.bitcast(field, wide);
            let rest = self.draft.binary_with(Opcode::AND, bits, !(ty.truncate(u64::MAX) << shift));
            let merged = self.draft.binary(Opcode::OR, wide, rest, shifted);
            value = self.bitcast(merged, field_type);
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

    fn bitcast(&mut self, value: Value, ty: Type) -> Value {
        if self.draft[value].ty == ty {
            value
        } else {
            self.draft.unary(Opcode::BITCAST, ty, value)
        }
    }
}

/// The integer type of the same size.
fn integer(ty: Type) -> Type {
    match ty {
        Type::F32 => Type::I32,
        Type::F64 | Type::PTR => Type::I64,
        _ => ty,
    }
}

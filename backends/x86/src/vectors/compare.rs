//! Masks: making them, choosing by them and testing them.

use flan_plugin_api::ir::{Condition, Relation, Scalar, Type, Value};

use super::writer::{VectorWriter, for_lanes, half_of, sign_bit};
use super::{Instruction, Machine};
use crate::sse::{self, Predicate};

impl VectorWriter<'_, '_> {
    /// Integers can only be asked whether they are equal, or greater as signed numbers.
    pub(super) fn compare(
        &mut self,
        condition: Condition,
        ty: Type,
        left: Value,
        right: Value,
    ) -> Value {
        if ty.lane().is_float() {
            let (predicate, [left, right]) = Predicate::of(condition, left, right);
            return self.apply_with(
                (sse::FLOAT_COMPARE_MASK.floats(ty), predicate as u8),
                ty,
                left,
                right,
            );
        }
        let has_extremes = ty.lane() != Type::I64;
        match condition.relation() {
            Relation::Eq => self.apply(sse::PCMPEQ.of(ty), ty, left, right),
            Relation::Gt => self.apply(sse::PCMPGT.of(ty), ty, left, right),
            Relation::Lt => self.compare(Condition::GT, ty, right, left),
            Relation::Ule | Relation::Uge if has_extremes => {
                let extreme = if condition == Condition::ULE { sse::PMINU } else { sse::PMAXU };
                let winner = self.apply(extreme.of(ty), ty, left, right);
                self.compare(Condition::EQ, ty, winner, left)
            }
            Relation::Ult | Relation::Ugt if !has_extremes => {
                let [left, right] =
                    [left, right].map(|it| self.apply_constant(sse::PXOR, ty, it, sign_bit(ty)));
                let signed =
                    if condition == Condition::ULT { Condition::LT } else { Condition::GT };
                self.compare(signed, ty, left, right)
            }
            Relation::Ne
            | Relation::Le
            | Relation::Ge
            | Relation::Ult
            | Relation::Ule
            | Relation::Ugt
            | Relation::Uge => {
                let opposite = self.compare(condition.negated(), ty, left, right);
                self.not(ty, opposite)
            }
        }
    }

    pub(super) fn select(
        &mut self,
        ty: Type,
        mask: Value,
        if_true: Value,
        if_false: Value,
    ) -> Value {
        if let Some(opposite) = self.complement_of(mask) {
            return self.select(ty, opposite, if_false, if_true);
        }
        match [if_true, if_false].map(|value| self.constant_in(ty, value) == Some(0)) {
            [_, true] => self.and(ty, mask, if_true),
            [true, _] => self.and_not(ty, if_false, mask),
            _ if self.has_avx() => {
                let blend = Instruction::new(for_lanes(ty, sse::VBLENDVPS, sse::VPBLENDVB), ty);
                self.write(Machine::Blend(blend), ty, &[mask, if_true, if_false])
            }
            // The legacy blend wants its mask in `xmm0`, which would cost as much.
            _ => {
                let (chosen, rest) =
                    (self.and(ty, if_true, mask), self.and_not(ty, if_false, mask));
                self.or(ty, chosen, rest)
            }
        }
    }

    pub(super) fn sign_bits(&mut self, ty: Type, vector: Value) -> Value {
        let (op, ty, vector) = match ty.lane().scalar() {
            Scalar::I8 => (sse::PMOVMSKB, ty, vector),
            // Packing words into bytes keeps their signs.
            Scalar::I16 => {
                let half = half_of(ty);
                let upper =
                    if ty == half { self.constant(half, 0) } else { self.upper_half(vector) };
                (sse::PMOVMSKB, half, self.apply(sse::PACKSS.of_bytes(1), half, vector, upper))
            }
            Scalar::I32 | Scalar::F32 => (sse::MOVMSKPS, ty, vector),
            Scalar::I64 | Scalar::F64 | Scalar::Ptr => {
                (sse::MOVMSKPS.floats(Type::F64), ty, vector)
            }
        };
        self.write(Machine::Unary(Instruction::new(op, ty).reading(0)), Type::I32, &[vector])
    }
}

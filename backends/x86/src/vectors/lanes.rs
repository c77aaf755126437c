//! Between scalars and the lanes of a vector.

use flan_plugin_api::ir::{BinaryOp, Op, Opcode, Scalar, Type, Value};

use super::writer::{VectorWriter, half_of};
use super::{Instruction, Machine};
use crate::sse::{self, ByLane, Sse};

/// The form of an instruction that moves a lane of `ty` to or from a general register.
fn for_general(op: Sse, ty: Type) -> Instruction {
    let size = ty.lane().bytes();
    Instruction::new(if size == 8 { op.wide() } else { op }, Type::I8X16).reading(size)
}

fn at_lane(ops: ByLane, ty: Type, lane: u32) -> Instruction {
    for_general(ops.of(ty), ty).with(lane as u8)
}

/// The float type of an integer type's size, if there is one.
fn float_like(ty: Type) -> Option<Type> {
    [Type::F32, Type::F64].into_iter().find(|float| float.mask() == ty)
}

impl VectorWriter<'_, '_> {
    /// A value in a float register whose low lane is a scalar.
    fn move_to_low_lane(&mut self, scalar: Value) -> Value {
        let ty = self.rewriter.builder.ty(scalar);
        if ty.is_float() {
            return scalar;
        }
        let instruction = for_general(sse::MOVD_TO_FLOAT, ty).reading(ty.bytes().max(4));
        self.write(Machine::Unary(instruction), Type::I8X16, &[scalar])
    }

    /// The same of an old scalar, which need not pass through a general register.
    pub(super) fn in_low_lane(&mut self, old: Value) -> Value {
        if let Op::Extract { vector, lane: 0 } = self.function.op(old) {
            return self.operand(vector);
        }
        let loaded = float_like(self.function.ty(old)).and_then(|float| self.reload(old, 0, float));
        loaded.unwrap_or_else(|| self.move_to_low_lane(self.operand(old)))
    }

    /// If an old integer is lane 0 of a vector: its bits as a float, which is stored with no move to
    /// a general register.
    pub(super) fn stored_part(&mut self, old: Value) -> Option<Value> {
        let Op::Extract { vector, lane: 0 } = self.function.op(old) else { return None };
        Some(self.resized(float_like(self.function.ty(old))?, self.operand(vector)))
    }

    pub(super) fn splat(&mut self, ty: Type, old: Value) -> Value {
        if let Some(bits) = self.constant_in(ty, self.operand(old)) {
            return self.constant(ty, bits);
        }
        let scalar = self.in_low_lane(old);
        self.broadcast(ty, ty.lane().bytes(), scalar)
    }

    /// Fills a vector with the first `size` bytes of a value.
    pub(super) fn broadcast(&mut self, ty: Type, size: u32, value: Value) -> Value {
        if self.has_avx() || size == 8 {
            let op = if self.has_avx() { sse::VPBROADCAST.of_bytes(size) } else { sse::MOVDDUP };
            let instruction = Instruction::new(op, ty).reading(size);
            return self.write(Machine::Unary(instruction), ty, &[value]);
        }
        let codes: Vec<_> = (0..16).map(|byte| byte % size as u8).collect();
        self.shuffle_within_halves(ty, value, &codes)
    }

    /// A lane of an old vector.
    pub(super) fn lane_of(&mut self, old: Value, lane: u32) -> Value {
        let ty = self.function.ty(old);
        match self.function.op(old) {
            Op::Constant(bits) => self.rewriter.builder.constant(ty.lane(), bits),
            Op::Unary(Opcode::SPLAT, scalar) => self.operand(scalar),
            Op::Vector(scalars) => self.operand(scalars[lane as usize]),
            _ => self.extract(ty, self.operand(old), lane),
        }
    }

    fn extract(&mut self, ty: Type, vector: Value, lane: u32) -> Value {
        let (scalar, start) = (ty.lane(), lane * ty.lane().bytes());
        if scalar.is_float() {
            let moved = self.move_down(vector, start);
            return self.write(Machine::Move, scalar, &[moved]);
        }
        let half = if start < 16 { vector } else { self.upper_half(vector) };
        let instruction = match lane % half_of(ty).lanes() {
            0 if scalar.bytes() >= 4 => for_general(sse::MOVD_FROM_FLOAT, ty),
            lane => at_lane(sse::PEXTR, ty, lane),
        };
        self.write(Machine::Extract(instruction), scalar, &[half])
    }

    pub(super) fn insert(&mut self, ty: Type, vector: Value, lane: u32, scalar: Value) -> Value {
        let half = half_of(ty);
        if ty != half {
            let index = lane / half.lanes();
            let part = if index == 0 { vector } else { self.upper_half(vector) };
            let mut halves = [(vector, 0), (vector, 1)];
            halves[index as usize] = (self.insert(half, part, lane % half.lanes(), scalar), 0);
            return self.join_halves(halves);
        }
        let instruction = match ty.lane().scalar() {
            Scalar::F32 => {
                Instruction::new(sse::INSERTPS, ty).with(sse::insertion(0, lane as u8)).reading(4)
            }
            // The low double is the two low singles.
            Scalar::F64 if lane == 0 => Instruction::new(sse::BLENDPS, ty).with(0b0011),
            Scalar::F64 => Instruction::new(sse::PUNPCKL.of(ty), ty),
            Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::Ptr => {
                at_lane(sse::PINSR, ty, lane)
            }
        };
        self.write(Machine::Binary(instruction), ty, &[vector, scalar])
    }

    /// A vector of one scalar for each lane.
    pub(super) fn build(&mut self, ty: Type, scalars: &[Value]) -> Value {
        let constants: Vec<_> =
            scalars.iter().map(|&scalar| self.constant_in(ty, scalar)).collect();
        let literal =
            |this: &mut Self| this.literal(ty, constants.iter().map(|it| it.unwrap_or(0)));
        if constants.iter().all(Option::is_some) {
            return literal(self);
        }
        if scalars.iter().all(|&scalar| scalar == scalars[0]) {
            let scalar = self.move_to_low_lane(scalars[0]);
            return self.broadcast(ty, ty.lane().bytes(), scalar);
        }
        if ty != half_of(ty) {
            let halves = <[_; 2]>::from(scalars.split_at(scalars.len() / 2));
            let halves = halves.map(|scalars| (self.build(half_of(ty), scalars), 0));
            return self.join_halves(halves);
        }
        let (start, placed) = match constants.iter().any(Option::is_some) {
            true => (literal(self), 0),
            false => (self.move_to_low_lane(scalars[0]), 1),
        };
        let missing = (placed..scalars.len()).filter(|&lane| constants[lane].is_none());
        missing.fold(start, |vector, lane| self.insert(ty, vector, lane as u32, scalars[lane]))
    }

    /// Integers may be combined in any order, so the vector is folded in two until one is left.
    pub(super) fn reduce(&mut self, op: BinaryOp, old: Value) -> Option<Value> {
        let ty = Some(self.function.ty(old)).filter(|ty| ty.lane().is_integer())?;
        let (mut folded, mut bytes) = (self.operand(old), ty.bytes());
        while bytes > ty.lane().bytes() {
            bytes /= 2;
            let upper = self.move_down(folded, bytes);
            folded = self.combine(op, half_of(ty), folded, upper);
        }
        Some(self.extract(ty, folded, 0))
    }
}

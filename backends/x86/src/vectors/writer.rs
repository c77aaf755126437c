//! Appends machine instructions to the new function, and knows what it has written.
//!
//! Methods take and give values of the new function, unless a parameter is called `old`.

use flan_plugin_api::ir::{Function, Op, Rewriter, Type, Value};
use rustc_hash::FxHashMap;

use super::{Instruction, LiteralId, Machine, Vectors};
use crate::sse::{self, Sse};

/// What lasts from one old instruction to the next.
pub(super) struct Progress {
    vectors: Vectors,
    has_avx: bool,
    /// For each old vector, the new value that computes it, which may be wider. A machine instruction
    /// can read that, and spare the `Move` that gives it the old one's size.
    unmoved: Vec<Option<Value>>,
    /// What has been written since the block began or the last call, and so is not written again.
    known: FxHashMap<(Machine, Type, [Value; 3]), Value>,
    constants: FxHashMap<(Type, u64), Value>,
    /// For each `not`, its operand.
    complements: FxHashMap<Value, Value>,
    /// The last old instruction that may have written memory. A later load can be done again.
    last_write: Value,
}

impl Progress {
    pub(super) fn new(function: &Function, has_avx: bool) -> Self {
        Self {
            vectors: Vectors::default(),
            has_avx,
            unmoved: vec![None; function.insts.len()],
            known: FxHashMap::default(),
            constants: FxHashMap::default(),
            complements: FxHashMap::default(),
            last_write: Value(0),
        }
    }

    /// Notes that memory may change at an old instruction, so no earlier load can be done again.
    pub(super) fn note_write(&mut self, old: Value) {
        self.last_write = old;
    }

    /// Comes at a block's end, since its values may not dominate the next, and at a call, across which
    /// they would be spilled.
    pub(super) fn stop_reusing(&mut self) {
        // Not `clear`, whose cost is that of the most that the table has ever held.
        self.known = FxHashMap::default();
        self.constants = FxHashMap::default();
    }

    pub(super) fn finish(self) -> Vectors {
        self.vectors
    }
}

pub(super) struct VectorWriter<'w, 'a> {
    /// The old function.
    pub function: &'a Function,
    pub rewriter: &'w mut Rewriter<'a>,
    pub progress: &'w mut Progress,
}

/// The vector of the same size with other lanes.
pub(super) fn with_lane(ty: Type, lane: Type) -> Type {
    Type::vector(lane, ty.bytes()).expect("it is a vector")
}

/// The smallest vector with room for `count` lanes.
pub(super) fn holding(lane: Type, count: u32) -> Type {
    Type::vector(lane, (count * lane.bytes()).max(16)).expect("they fit in a vector")
}

/// The vector of 16 bytes with the same lanes.
pub(super) fn half_of(ty: Type) -> Type {
    holding(ty.lane(), 1)
}

/// The top bit of a lane.
pub(super) fn sign_bit(ty: Type) -> u64 {
    1 << (ty.lane().bits() - 1)
}

impl<'w, 'a> VectorWriter<'w, 'a> {
    pub(super) fn new(rewriter: &'w mut Rewriter<'a>, progress: &'w mut Progress) -> Self {
        Self { function: rewriter.function, rewriter, progress }
    }

    pub(super) fn has_avx(&self) -> bool {
        self.progress.has_avx
    }

    /// What stands for an old value as the operand of a machine instruction.
    pub(super) fn operand(&self, old: Value) -> Value {
        self.progress.unmoved[old.index()].unwrap_or_else(|| self.rewriter.value(old))
    }

    pub(super) fn define(&mut self, old: Value, new: Value) {
        let ty = self.function.ty(old);
        self.progress.unmoved[old.index()] = ty.is_vector().then_some(new);
        let sized = self.resized(ty, new);
        self.rewriter.define(old, [sized]);
    }

    /// The low bytes of a value, with the size of `ty`.
    pub(super) fn resized(&mut self, ty: Type, value: Value) -> Value {
        if self.rewriter.builder.ty(value).bytes() == ty.bytes() {
            return value;
        }
        self.write(Machine::Move, ty, &[value])
    }

    /// If `old` is a load that can be done again, loads a part of it: a `ty`, `skipped` bytes in.
    pub(super) fn reload(&mut self, old: Value, skipped: u32, ty: Type) -> Option<Value> {
        let Op::Load { address, offset, volatile: false } = self.function.op(old) else {
            return None;
        };
        let is_within = skipped + ty.bytes() <= self.function.ty(old).bytes();
        (is_within && old >= self.progress.last_write).then_some(())?;
        let (address, offset) =
            (self.rewriter.value(address), offset.checked_add_unsigned(skipped)?);
        Some(self.rewriter.push(ty, Op::Load { address, offset, volatile: false }))
    }

    pub(super) fn write(&mut self, machine: Machine, ty: Type, operands: &[Value]) -> Value {
        let key =
            (machine, ty, std::array::from_fn(|n| operands.get(n).copied().unwrap_or_default()));
        *self.progress.known.entry(key).or_insert_with(|| {
            let value = self.rewriter.push(ty, Op::Vector(operands));
            self.progress.vectors.machine.resize(value.index(), None);
            self.progress.vectors.machine.push(Some(machine));
            value
        })
    }

    /// An instruction on all of one vector.
    pub(super) fn apply_to(&mut self, op: Sse, ty: Type, operand: Value) -> Value {
        self.write(Machine::Unary(Instruction::new(op, ty)), ty, &[operand])
    }

    /// An instruction on all of two vectors.
    pub(super) fn apply(&mut self, op: Sse, ty: Type, left: Value, right: Value) -> Value {
        self.write(Machine::Binary(Instruction::new(op, ty)), ty, &[left, right])
    }

    pub(super) fn apply_with(
        &mut self,
        (op, immediate): (Sse, u8),
        ty: Type,
        left: Value,
        right: Value,
    ) -> Value {
        self.write(Machine::Binary(Instruction::new(op, ty).with(immediate)), ty, &[left, right])
    }

    /// An instruction on a vector and a constant, which has `bits` in every lane of `ty`.
    pub(super) fn apply_constant(&mut self, op: Sse, ty: Type, left: Value, bits: u64) -> Value {
        let right = self.constant(ty, bits);
        self.apply(op, ty, left, right)
    }

    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Value {
        *self
            .progress
            .constants
            .entry((ty, bits))
            .or_insert_with(|| self.rewriter.builder.constant(ty, bits))
    }

    pub(super) fn float_constant(&mut self, ty: Type, number: f64) -> Value {
        self.constant(ty, sse::float_bits(ty, number))
    }

    /// A constant with these bits in its first lanes, and zeros after them.
    pub(super) fn literal(&mut self, ty: Type, lanes: impl IntoIterator<Item = u64>) -> Value {
        let lanes: Vec<_> =
            lanes.into_iter().chain(std::iter::repeat(0)).take(ty.lanes() as usize).collect();
        if lanes.iter().all(|&bits| bits == lanes[0]) {
            return self.constant(ty, lanes[0]);
        }
        let bytes = lanes
            .iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(ty.lane().bytes() as usize));
        let literals = &mut self.progress.vectors.literals;
        let literal = LiteralId(literals.len() as u32);
        literals.push(bytes.collect());
        self.write(Machine::Literal(literal), ty, &[])
    }

    /// What is in every lane of a value, seen as a `ty`, if that is a constant.
    pub(super) fn constant_in(&self, ty: Type, value: Value) -> Option<u64> {
        let builder = &self.rewriter.builder;
        let Op::Constant(bits) = builder.op(value) else { return None };
        (bits == 0 || builder.ty(value).lane().bytes() == ty.lane().bytes()).then_some(bits)
    }

    pub(super) fn complement_of(&self, value: Value) -> Option<Value> {
        self.progress.complements.get(&value).copied()
    }

    pub(super) fn not(&mut self, ty: Type, value: Value) -> Value {
        self.complement_of(value).unwrap_or_else(|| {
            let complement = self.apply_constant(sse::PXOR, ty.mask(), value, u64::MAX);
            self.progress.complements.insert(complement, value);
            complement
        })
    }

    pub(super) fn and(&mut self, ty: Type, left: Value, right: Value) -> Value {
        match (self.complement_of(left), self.complement_of(right)) {
            (Some(left), _) => self.and_not(ty, right, left),
            (_, Some(right)) => self.and_not(ty, left, right),
            _ => self.apply(for_lanes(ty, sse::ANDPS, sse::PAND), ty, left, right),
        }
    }

    /// `kept & !cleared`.
    pub(super) fn and_not(&mut self, ty: Type, kept: Value, cleared: Value) -> Value {
        self.apply(for_lanes(ty, sse::ANDNPS, sse::PANDN), ty, cleared, kept)
    }

    pub(super) fn or(&mut self, ty: Type, left: Value, right: Value) -> Value {
        self.apply(for_lanes(ty, sse::ORPS, sse::POR), ty, left, right)
    }
}

pub(super) fn for_lanes(ty: Type, of_floats: Sse, of_integers: Sse) -> Sse {
    if ty.lane().is_float() { of_floats } else { of_integers }
}

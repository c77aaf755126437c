//! Rewrites a function's vector arithmetic as single machine instructions.
//!
//! One instruction of the IR may take a dozen. Giving each of those a value of its own lets the
//! later passes fold their loads, drop the dead ones and allocate their registers as they do for any
//! other. So in the new function:
//!
//! - Each machine instruction is an [`Op::Vector`] that lists its operands, and
//!   [`Vectors::machine`] says which one it is. No other instruction computes with a vector, though
//!   one may be a constant, be loaded, stored or passed, or be chosen whole by a `select`.
//! - Only the size of a vector's type counts, so a `bitcast` is gone. A machine instruction may also
//!   take an operand of another size: it then sees the low bytes, and junk above those.
//!
//! That is not valid IR, and never leaves this backend.

mod arithmetic;
mod compare;
mod convert;
mod divide;
mod in_halves;
mod lanes;
mod ranges;
mod shifts;
mod shuffle;
mod upper_halves;
mod writer;

use flan_plugin_api::ir::{self, Function, Op, Opcode, Rewriter, Type, UnaryOp, Value};
use flan_plugin_api::{Cpu, debug};

use self::writer::{Progress, VectorWriter};
use crate::registers::Width;
use crate::sse::{self, Rounding, Sse};

/// An instruction, apart from its operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Sse,
    pub width: Width,
    pub immediate: Option<u8>,
    /// How much of its last operand it reads, if that can be in memory. Otherwise 0.
    pub memory_bytes: u8,
}

impl Instruction {
    /// One that works on all of a vector of this type.
    fn new(op: Sse, ty: Type) -> Self {
        Self { op, width: Width::of(ty), immediate: None, memory_bytes: ty.bytes() as u8 }
    }

    fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    fn reading(self, bytes: u32) -> Self {
        Self { memory_bytes: bytes as u8, ..self }
    }

    /// Whether a last operand of this type may be in memory, without a read past its end.
    pub fn can_read_in_memory(self, ty: Type) -> bool {
        (1..=ty.bytes()).contains(&self.memory_bytes.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LiteralId(u32);

/// What an [`Op::Vector`] of the new function stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Machine {
    /// A constant whose lanes differ.
    Literal(LiteralId),
    /// The low bytes of its operand, as a value of another size.
    Move,
    Unary(Instruction),
    Binary(Instruction),
    /// A shift by the immediate, with the opcode extension for ModRM's register field.
    Shift(Instruction, u8),
    /// Its operand goes in ModRM's register field, and its result in the other.
    Extract(Instruction),
    /// Takes a mask, the lanes for where that is set, and the others.
    Blend(Instruction),
}

#[derive(Default)]
pub struct Vectors {
    /// For each value of the new function, the instruction that it stands for.
    machine: Vec<Option<Machine>>,
    literals: Vec<Vec<u8>>,
    /// For each position, whether a call or return there needs a `vzeroupper`.
    must_clear: Vec<bool>,
}

impl Vectors {
    /// Those of a function that has none.
    pub const NONE: &Self =
        &Self { machine: Vec::new(), literals: Vec::new(), must_clear: Vec::new() };

    pub fn machine(&self, value: Value) -> Machine {
        self.machine[value.index()].expect("every `vector` is a machine instruction")
    }

    pub fn literal(&self, value: Value) -> Option<LiteralId> {
        match self.machine.get(value.index())? {
            &Some(Machine::Literal(literal)) => Some(literal),
            _ => None,
        }
    }

    pub fn bytes(&self, LiteralId(index): LiteralId) -> &[u8] {
        &self.literals[index as usize]
    }

    /// Whether a call or return needs a `vzeroupper`.
    #[inline]
    pub fn must_clear_before(&self, position: Value) -> bool {
        self.must_clear.get(position.index()) == Some(&true)
    }
}

pub struct Lowered {
    pub function: Function,
    pub source: Option<debug::Function>,
    pub vectors: Vectors,
}

/// Gives `None` for a function without vectors. The scan for them is in order, so it also brings the
/// instructions into the cache for the later passes, which hop about.
pub fn lower(function: &Function, source: Option<&debug::Function>, cpu: Cpu) -> Option<Lowered> {
    let widest = Some(function.widest_vector()).filter(|&bytes| bytes != 0)?;
    let has_avx = cpu.includes(Cpu::V3);
    assert!(widest == 16 || has_avx, "{cpu} has no vectors of {widest} bytes");
    let mut progress = Progress::new(function, has_avx);
    let new = Rewriter::run(function, |rewriter, old| {
        VectorWriter::new(rewriter, &mut progress).instruction(old)
    });
    let mut source = source.cloned();
    source.iter_mut().for_each(|source| source.move_rows(&new.starts));
    let mut vectors = progress.finish();
    if widest > 16 {
        vectors.must_clear = upper_halves::where_to_clear(&new.function);
    }
    Some(Lowered { function: new.function, source, vectors })
}

impl VectorWriter<'_, '_> {
    fn instruction(&mut self, old: Value) {
        let function = self.function;
        let (op, ty) = (function.op(old), function.ty(old));
        let is_vector = |value| function.ty(value).is_vector();
        let written = match op {
            Op::Binary(opcode, left, right) if ty.is_vector() => {
                self.binary(opcode.binary(), ty, left, right)
            }
            Op::Unary(opcode, operand) if ty.is_vector() || is_vector(operand) => {
                self.unary(opcode, ty, operand)
            }
            Op::Compare(condition, left, right) if ty.is_vector() => Some(self.compare(
                condition,
                function.ty(left),
                self.operand(left),
                self.operand(right),
            )),
            Op::Select { condition, if_true, if_false } if is_vector(condition) => {
                Some(match ranges::as_extreme(function, old) {
                    Some((extreme, ..)) => {
                        self.combine(extreme, ty, self.operand(if_true), self.operand(if_false))
                    }
                    None => self.select(
                        ty,
                        self.operand(condition),
                        self.operand(if_true),
                        self.operand(if_false),
                    ),
                })
            }
            Op::Vector(scalars) => Some(self.build(ty, &self.rewriter.all_parts(scalars))),
            Op::Extract { vector, lane } => Some(self.lane_of(vector, lane)),
            Op::Insert { vector, lane, value } => {
                Some(self.insert(ty, self.operand(vector), lane, self.rewriter.value(value)))
            }
            Op::Shuffle { left, right, pattern } => Some(self.shuffle(ty, [left, right], &pattern)),
            Op::Reduce(opcode, vector) => self.reduce(opcode.binary(), vector),
            Op::Store { address, offset, value, volatile: false }
                if let Some(value) = self.stored_part(value) =>
            {
                let address = self.rewriter.value(address);
                self.rewriter.builder.effect(Op::Store { address, offset, value, volatile: false });
                return self.progress.note_write(old);
            }
            Op::Store { .. }
            | Op::Copy { .. }
            | Op::Zero { .. }
            | Op::Atomic { .. }
            | Op::CallIf { .. } => {
                self.progress.note_write(old);
                return self.rewriter.copy(old);
            }
            Op::Call(_)
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => {
                self.progress.note_write(old);
                self.progress.stop_reusing();
                return self.rewriter.copy(old);
            }
            // These write no memory, and at most move a whole vector.
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Binary(..)
            | Op::Unary(..)
            | Op::Compare(..)
            | Op::Select { .. }
            | Op::Element { .. }
            | Op::Load { .. }
            | Op::Result(_)
            | Op::ByValue { .. }
            | Op::FailIf { .. } => return self.rewriter.copy(old),
        };
        let new = written.unwrap_or_else(|| self.lane_by_lane(old));
        self.define(old, new);
    }

    /// Gives `None` for what is best done lane by lane. So do `binary` and `reduce`.
    fn unary(&mut self, opcode: Opcode, ty: Type, old: Value) -> Option<Value> {
        use UnaryOp::*;
        let operand = self.operand(old);
        Some(match opcode.unary() {
            Neg => self.negate(ty, operand),
            Not => self.not(ty, operand),
            Abs => self.magnitude(ty, operand),
            Popcount => self.count_ones(ty, operand),
            Fneg => self.flip_sign(ty, operand),
            Fabs => self.clear_sign(ty, operand),
            Sqrt => self.apply_to(sse::SQRTPS.floats(ty), ty, operand),
            Floor => self.round(Rounding::Down, ty, operand),
            Ceil => self.round(Rounding::Up, ty, operand),
            Sext => self.extend(true, ty, old),
            Zext => self.extend(false, ty, old),
            Trunc => self.truncate(ty, old),
            SintToFloat => self.convert_to_floats(true, ty, old)?,
            UintToFloat => self.convert_to_floats(false, ty, old)?,
            FloatToSint => self.convert_to_integers(true, ty, old)?,
            FloatToUint => self.convert_to_integers(false, ty, old)?,
            FloatResize => self.resize_floats(ty, old),
            Bitcast => operand,
            Splat => self.splat(ty, old),
            SignBits => self.sign_bits(self.function.ty(old), operand),
        })
    }

    fn lane_by_lane(&mut self, old: Value) -> Value {
        let progress = &mut *self.progress;
        let lanes = ir::lanes::compute(self.rewriter, old, |rewriter, vector, lane| {
            VectorWriter::new(rewriter, progress).lane_of(vector, lane)
        });
        let ty = self.function.ty(old);
        if ty.is_vector() { self.build(ty, &lanes) } else { lanes[0] }
    }
}

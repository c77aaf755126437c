//! Emits single instructions, and the few short sequences that stand for one.

use flan_plugin_api::ir::{self, Condition, Op, Opcode, SlotId, SymbolId, Value};

use super::{Diverged, SsaBuilder};

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub base: Value,
    pub offset: u32,
}

impl Address {
    pub fn plus(self, offset: u32) -> Self {
        Self { offset: self.offset + offset, ..self }
    }
}

impl From<Value> for Address {
    fn from(base: Value) -> Self {
        Self { base, offset: 0 }
    }
}

impl<F> SsaBuilder<F> {
    #[inline(always)]
    pub fn push(&mut self, ty: ir::Type, op: Op<'_>) -> Value {
        self.builder.push(ty, op)
    }

    #[inline(always)]
    pub fn effect(&mut self, op: Op<'_>) {
        self.builder.effect(op);
    }

    #[inline]
    pub fn ty(&self, value: Value) -> ir::Type {
        self.builder.ty(value)
    }

    pub fn parameter(&mut self, ty: ir::Type) -> Value {
        self.builder.parameter(ty)
    }

    #[inline]
    pub fn constant(&mut self, ty: ir::Type, bits: u64) -> Value {
        self.builder.constant(ty, bits)
    }

    /// The bits of a value that is a constant.
    #[inline]
    pub fn known(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.builder.op(value) { Some(bits) } else { None }
    }

    #[inline]
    pub fn word(&mut self, bits: impl Into<u64>) -> Value {
        self.constant(ir::Type::I64, bits.into())
    }

    pub fn null(&mut self) -> Value {
        self.constant(ir::Type::PTR, 0)
    }

    /// An operation whose result has the type of its operand.
    pub fn unary_op(&mut self, opcode: Opcode, value: Value) -> Value {
        self.push(self.ty(value), Op::Unary(opcode, value))
    }

    #[inline]
    pub fn binary(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        self.push(self.ty(left), Op::Binary(opcode, left, right))
    }

    #[inline]
    pub fn binary_with(&mut self, opcode: Opcode, left: Value, right: u64) -> Value {
        let right = self.constant(self.ty(left), right);
        self.binary(opcode, left, right)
    }

    #[inline]
    pub fn compare(&mut self, condition: Condition, left: Value, right: Value) -> Value {
        self.push(ir::Type::I8, Op::Compare(condition, left, right))
    }

    pub fn compare_with(&mut self, condition: Condition, left: Value, right: u64) -> Value {
        let right = self.constant(self.ty(left), right);
        self.compare(condition, left, right)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push(self.ty(if_true), Op::Select { condition, if_true, if_false })
    }

    /// An integer at another width.
    pub fn resize(&mut self, value: Value, to: ir::Type, signed: bool) -> Value {
        let opcode = match self.ty(value).bytes().cmp(&to.bytes()) {
            std::cmp::Ordering::Equal => return value,
            std::cmp::Ordering::Greater => Opcode::TRUNC,
            std::cmp::Ordering::Less if signed => Opcode::SEXT,
            std::cmp::Ordering::Less => Opcode::ZEXT,
        };
        self.push(to, Op::Unary(opcode, value))
    }

    /// The same bits as another type of the same size.
    #[inline]
    pub fn bitcast(&mut self, mut value: Value, to: ir::Type) -> Value {
        let from = self.ty(value);
        if from == to {
            return value;
        }
        if !from.is_integer() && !to.is_integer() && !to.is_vector() {
            value = self.push(ir::Type::I64, Op::Unary(Opcode::BITCAST, value));
        }
        self.push(to, Op::Unary(Opcode::BITCAST, value))
    }

    pub fn slot_address(&mut self, slot: SlotId) -> Value {
        self.push(ir::Type::PTR, Op::SlotAddress(slot))
    }

    /// Fresh stack memory.
    pub fn stack(&mut self, size: u32, align: u32) -> Address {
        let slot = self.builder.slot(size, align);
        self.slot_address(slot).into()
    }

    pub fn symbol_address(&mut self, symbol: SymbolId) -> Value {
        self.push(ir::Type::PTR, Op::SymbolAddress(symbol))
    }

    pub fn element(&mut self, base: Value, index: Value, scale: u32) -> Value {
        self.push(ir::Type::PTR, Op::Element { base, index, scale })
    }

    pub fn pointer(&mut self, address: Address) -> Value {
        if address.offset == 0 {
            return address.base;
        }
        let offset = self.word(address.offset);
        self.element(address.base, offset, 1)
    }

    #[inline]
    pub fn load(&mut self, ty: ir::Type, from: Address) -> Value {
        self.push(ty, Op::Load { address: from.base, offset: from.offset as i32, volatile: false })
    }

    #[inline]
    pub fn store(&mut self, to: Address, value: Value) {
        self.effect(Op::Store {
            address: to.base,
            offset: to.offset as i32,
            value,
            volatile: false,
        });
    }

    pub fn load_volatile(&mut self, ty: ir::Type, address: Value) -> Value {
        self.push(ty, Op::Load { address, offset: 0, volatile: true })
    }

    pub fn store_volatile(&mut self, to: Address, value: Value) {
        self.effect(Op::Store {
            address: to.base,
            offset: to.offset as i32,
            value,
            volatile: true,
        });
    }

    /// A stack table of eight-byte words.
    pub fn table(&mut self, words: &[Value]) -> Value {
        let table = self.stack(8 * words.len() as u32, 8);
        for (&word, index) in words.iter().zip(0..) {
            self.store(table.plus(8 * index), word);
        }
        table.base
    }

    pub fn copy(&mut self, to: Address, from: Address, size: u32) {
        let (to, from) = (self.pointer(to), self.pointer(from));
        self.effect(Op::Copy { to, from, size });
    }

    pub fn clear(&mut self, to: Address, size: u32) {
        let to = self.pointer(to);
        self.effect(Op::Zero { to, size });
    }

    pub fn not(&mut self, truth: Value) -> Value {
        self.compare_with(Condition::EQ, truth, 0)
    }

    /// The absolute value of a signed integer.
    pub fn magnitude(&mut self, value: Value) -> Value {
        let negated = self.unary_op(Opcode::NEG, value);
        let is_negative = self.compare_with(Condition::LT, value, 0);
        self.select(is_negative, negated, value)
    }

    pub fn lesser(&mut self, left: Value, right: Value, below: Condition) -> Value {
        let is_left = self.compare(below, left, right);
        self.select(is_left, left, right)
    }

    pub fn unreachable(&mut self) -> Diverged {
        self.effect(Op::Unreachable);
        Diverged
    }
}

//! Typed views of a function's instructions, for passes that look at an operand's definition.
//!
//! [`Function::op`] decodes any instruction, and so costs a jump through a table. These ask whether
//! one is of a given kind, which costs a comparison. Nothing else reads an [`Inst`]'s raw fields.

use flan_plugin_api::ir::{Condition, Function, Inst, Opcode, SlotId, SymbolId, Type, Value};

#[derive(Clone, Copy)]
pub struct Insts<'a> {
    insts: &'a [Inst],
    operands: &'a [Value],
}

/// A value that is made again wherever it is needed, and so is never spilled.
#[derive(Clone, Copy)]
pub enum Rematerialized {
    Constant(u64),
    Symbol(SymbolId),
    Slot(SlotId),
}

/// Where a load reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub address: Value,
    pub offset: i32,
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub condition: Condition,
    pub left: Value,
    pub right: Value,
}

#[derive(Clone, Copy)]
pub struct Element {
    pub base: Value,
    pub index: Value,
    pub scale: u32,
}

impl<'a> Insts<'a> {
    pub fn of(function: &'a Function) -> Self {
        Self { insts: &function.insts, operands: &function.operands }
    }

    #[inline(always)]
    fn get(self, value: Value) -> &'a Inst {
        &self.insts[value.index()]
    }

    #[inline(always)]
    fn of_kind(self, value: Value, opcode: Opcode) -> Option<&'a Inst> {
        Some(self.get(value)).filter(|inst| inst.opcode == opcode)
    }

    #[inline(always)]
    pub fn ty(self, value: Value) -> Type {
        self.get(value).ty
    }

    #[inline(always)]
    pub fn opcode(self, value: Value) -> Opcode {
        self.get(value).opcode
    }

    /// Whether it can be left out when nothing uses its value.
    #[inline(always)]
    pub fn is_pure(self, value: Value) -> bool {
        let inst = self.get(value);
        (inst.ty != Type::VOID) & (inst.flag == 0)
    }

    /// A constant's bits, zero-extended. Those of a vector are in each lane.
    #[inline(always)]
    pub fn constant(self, value: Value) -> Option<u64> {
        self.of_kind(value, Opcode::CONSTANT).map(|it| u64::from(it.b) | u64::from(it.c) << 32)
    }

    #[inline(always)]
    pub fn is_rematerialized(self, value: Value) -> bool {
        self.rematerialized(value).is_some()
    }

    #[inline(always)]
    pub fn rematerialized(self, value: Value) -> Option<Rematerialized> {
        let inst = self.get(value);
        match inst.opcode {
            Opcode::SYMBOL_ADDRESS => Some(Rematerialized::Symbol(SymbolId(inst.a))),
            Opcode::SLOT_ADDRESS => Some(Rematerialized::Slot(SlotId(inst.a))),
            _ => self.constant(value).map(Rematerialized::Constant),
        }
    }

    /// A load that is not volatile.
    #[inline(always)]
    pub fn load(self, value: Value) -> Option<Access> {
        let load = self.of_kind(value, Opcode::LOAD).filter(|load| load.flag == 0)?;
        Some(Access { address: Value(load.a), offset: load.c as i32 })
    }

    /// The operands of a binary instruction with this opcode.
    #[inline(always)]
    pub fn binary(self, value: Value, opcode: Opcode) -> Option<(Value, Value)> {
        self.of_kind(value, opcode).map(|it| (Value(it.a), Value(it.b)))
    }

    #[inline(always)]
    pub fn comparison(self, value: Value) -> Option<Comparison> {
        let &Inst { mode, a, b, .. } = self.of_kind(value, Opcode::COMPARE)?;
        Some(Comparison { condition: Condition(mode), left: Value(a), right: Value(b) })
    }

    /// If a select chooses between the two values that it compares, the condition for which it is
    /// `if_true CONDITION if_false ? if_true : if_false`.
    pub fn winner(self, test: Comparison, if_true: Value, if_false: Value) -> Option<Condition> {
        let same = |first, second| {
            let constant = |value| Some((self.ty(value), self.constant(value)?));
            first == second || constant(first).is_some_and(|it| Some(it) == constant(second))
        };
        if same(test.left, if_true) && same(test.right, if_false) {
            return Some(test.condition);
        }
        (same(test.right, if_true) && same(test.left, if_false)).then(|| test.condition.swapped())
    }

    #[inline(always)]
    pub fn element(self, value: Value) -> Option<Element> {
        let &Inst { a, b, c, .. } = self.of_kind(value, Opcode::ELEMENT)?;
        Some(Element { base: Value(a), index: Value(b), scale: c })
    }

    /// The size of a `by_value` argument.
    #[inline(always)]
    pub fn copied_bytes(self, value: Value) -> Option<u32> {
        self.of_kind(value, Opcode::BY_VALUE).map(|it| it.c)
    }

    /// The symbol that it calls, or takes the address of.
    #[inline(always)]
    pub fn symbol(self, value: Value) -> Option<SymbolId> {
        self.get(value).symbol()
    }

    /// Whether `value` can move down its block to `user`. Nothing between may seem to use it: that is
    /// a guess from two fields, and a wrong one only has it computed twice. If it `reads_memory`,
    /// nothing between may write any, and only atomics and instructions without a value do.
    #[inline(always)]
    pub fn can_move(self, value: Value, user: Value, reads_memory: bool) -> bool {
        let lists =
            |inst: &Inst| self.operands[inst.b as usize..][..inst.c as usize].contains(&value);
        self.insts[value.index() + 1..user.index()].iter().all(|inst| match inst.opcode {
            Opcode::CONSTANT => true,
            Opcode::ATOMIC => false,
            Opcode::FAIL_IF | Opcode::VECTOR => !lists(inst),
            _ => inst.a != value.0 && inst.b != value.0 && !(reads_memory && inst.ty == Type::VOID),
        })
    }
}

//! What selection makes: about one node for each machine instruction, with values where the
//! registers will be.

use flan_plugin_api::ir::{Atomic, EdgeId, SymbolId, Type, Value};

use crate::encoding::{Alu, Flags, Shift};
use crate::registers::Register;
use crate::sse::{FloatAlu, Predicate, Rounding, Sse};
use crate::vectors::{Instruction, LiteralId};

/// `value` and `first_use` are kept apart. Side by side, the compiler would copy them with one wide
/// load, which stalls on the two narrow stores that have just made them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Node {
    pub operation: Operation,
    /// The instruction that it comes from: its position, and the value that it defines, if any.
    pub value: Value,
    /// The type that it works at.
    pub ty: Type,
    /// Where its uses start in [`Liveness::uses`](crate::liveness::Liveness::uses).
    pub first_use: u32,
}

/// An index in [`Selection::addresses`](super::Selection::addresses).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AddressId(pub u32);

/// `base + index * scale + offset`.
#[derive(Clone, Copy)]
pub struct Address {
    /// `None` is the stack pointer, for outgoing arguments.
    pub base: Option<Value>,
    pub index: Value,
    /// 0 if there is no index.
    pub scale: u32,
    pub offset: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Value(Value),
    Immediate(i32),
    /// A load that was folded into its only user.
    Memory(AddressId),
}

/// The last operand of a vector instruction.
#[derive(Clone, Copy)]
pub enum VectorOperand {
    Value(Value),
    Memory(AddressId),
    Literal(LiteralId),
}

#[derive(Clone, Copy)]
pub struct Division {
    pub signed: bool,
    pub remainder: bool,
}

impl Division {
    /// Whether a constant divisor is negative, and its magnitude.
    pub fn sign_and_magnitude(self, ty: Type, bits: u64) -> (bool, u64) {
        let number = ty.sign_extend(bits);
        if self.signed { (number < 0, number.unsigned_abs()) } else { (false, bits) }
    }
}

#[derive(Clone, Copy)]
pub enum IntegerUnary {
    Negate,
    Complement,
    CountOnes,
}

#[derive(Clone, Copy)]
pub enum FloatUnary {
    Negate,
    Magnitude,
    SquareRoot,
    Round(Rounding),
    /// To the other float type.
    Resize,
}

/// A run of [`Selection::transfers`](super::Selection::transfers).
#[derive(Clone, Copy)]
pub struct Transfers {
    pub start: u32,
    pub end: u32,
}

/// A value that a convention puts in a register.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub value: Value,
    pub register: Register,
}

#[derive(Clone, Copy)]
pub enum Callee {
    Symbol(SymbolId),
    /// The address is stored at a symbol.
    Cell(SymbolId),
    /// The address is transferred to `r11`.
    Register,
}

/// A node that takes [`Flags`] comes right after the one that sets them.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Operation {
    Alu(Alu, Value, Operand),
    Multiply(Value, Operand),
    Shift(Shift, Value, Operand),
    /// BMI2's shift, whose count may be in any register.
    ShiftWithoutFlags(Sse, Operand, Value),
    Divide(Division, Value, Value),
    IntegerUnary(IntegerUnary, Value),
    /// The same bits, of which fewer may count.
    Move(Value),
    Extend {
        signed: bool,
        from: Type,
        operand: Operand,
    },

    Float(FloatAlu, Value, Operand),
    FloatUnary(FloatUnary, Value),
    ToFloat {
        signed: bool,
        operand: Value,
    },
    ToInteger {
        signed: bool,
        operand: Value,
    },
    /// The same bits, in the other class of register.
    ChangeClass(Value),

    /// See [`Machine`](crate::vectors::Machine) for these six.
    Literal(LiteralId),
    VectorUnary(Instruction, VectorOperand),
    VectorBinary(Instruction, Value, VectorOperand),
    VectorShift(Instruction, u8, Value),
    VectorExtract(Instruction, Value),
    VectorBlend {
        instruction: Instruction,
        mask: Value,
        if_true: Value,
        if_false: Value,
    },

    Compare(Operand, Operand),
    Test(Operand, Operand),
    FloatCompare(Value, Operand),
    /// Sets "not equal" if two floats are equal.
    FloatEqual(Value, Operand),
    Set(Flags),
    /// A select of floats by a comparison of floats of the same type, which needs no flags.
    Blend {
        predicate: Predicate,
        compared: [Value; 2],
        if_true: Value,
        if_false: Value,
    },
    Select {
        flags: Flags,
        if_true: Value,
        if_false: Value,
    },

    Address(AddressId),
    Load(AddressId),
    ThreadPointer,
    Store(AddressId, Operand),
    /// Reads, changes and writes memory.
    Update(Alu, AddressId, Operand),
    /// An atomic write. `expected` is for `compare_swap`.
    Atomic {
        operation: Atomic,
        address: AddressId,
        value: Value,
        expected: Value,
    },
    Copy {
        to: AddressId,
        from: AddressId,
        size: u32,
    },
    Zero {
        to: AddressId,
        size: u32,
    },

    /// Makes room for a call's stack arguments.
    Reserve(u32),
    /// `variadic_floats` is what a variadic callee is told in `al`.
    Call {
        callee: Callee,
        arguments: Transfers,
        variadic_floats: Option<u8>,
    },
    /// Takes stack arguments off again.
    Release(u32),
    CallIf {
        flags: Flags,
        returns: bool,
        callee: SymbolId,
        arguments: Transfers,
    },

    Jump(EdgeId),
    /// The edge is the one for true.
    Branch(Flags, EdgeId),
    Switch {
        value: Operand,
        default: EdgeId,
        cases: u32,
    },
    Return(Transfers),
    Trap,
}

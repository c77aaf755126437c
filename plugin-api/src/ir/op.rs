//! Instructions: the packed form that crosses the plugin boundary, and the decoded view.

use abi_stable::StableAbi;

use super::types::codes;
use super::{Condition, Convention, EdgeId, Function, Pattern, SlotId, SymbolId, Type, Value};

codes! {
    /// What an instruction does. Integer arithmetic wraps, and on vectors it works lane by lane.
    /// Those that are only for vectors are since API 1.4.
    Opcode {
        /// See [`Op::Parameter`].
        PARAMETER = 0 "parameter",
        /// See [`Op::Constant`].
        CONSTANT = 1 "constant",
        /// See [`Op::SymbolAddress`].
        SYMBOL_ADDRESS = 2 "symbol_address",
        /// See [`Op::SlotAddress`].
        SLOT_ADDRESS = 3 "slot_address",

        /// Integer addition.
        ADD = 16 "add",
        /// Integer subtraction.
        SUB = 17 "sub",
        /// Integer multiplication.
        MUL = 18 "mul",
        /// Signed division toward zero. The divisor is never 0; MIN / -1 is MIN.
        SDIV = 19 "sdiv",
        /// Unsigned division. The divisor is never 0.
        UDIV = 20 "udiv",
        /// The remainder of `sdiv`; that of MIN / -1 is 0.
        SREM = 21 "srem",
        /// The remainder of `udiv`.
        UREM = 22 "urem",
        /// Bitwise and.
        AND = 23 "and",
        /// Bitwise or.
        OR = 24 "or",
        /// Bitwise exclusive or.
        XOR = 25 "xor",
        /// Shift left. Every shift takes its count modulo the width.
        SHL = 26 "shl",
        /// Shift right, bringing in zeros.
        USHR = 27 "ushr",
        /// Shift right, bringing in the sign.
        SSHR = 28 "sshr",
        /// Rotate left, by a count modulo the width.
        ROTL = 29 "rotl",
        /// Float addition.
        FADD = 30 "fadd",
        /// Float subtraction.
        FSUB = 31 "fsub",
        /// Float multiplication.
        FMUL = 32 "fmul",
        /// Float division.
        FDIV = 33 "fdiv",
        /// The lesser signed integer. Only for vectors, as are the next five.
        SMIN = 34 "smin",
        /// The greater signed integer.
        SMAX = 35 "smax",
        /// The lesser unsigned integer.
        UMIN = 36 "umin",
        /// The greater unsigned integer.
        UMAX = 37 "umax",
        /// The left float if it is less, and otherwise the right one.
        FMIN = 38 "fmin",
        /// The left float if it is greater, and otherwise the right one.
        FMAX = 39 "fmax",

        /// Integer negation.
        NEG = 48 "neg",
        /// Bitwise complement.
        NOT = 49 "not",
        /// The number of set bits, in the operand's type.
        POPCOUNT = 50 "popcount",
        /// Flips a float's sign.
        FNEG = 51 "fneg",
        /// Clears a float's sign.
        FABS = 52 "fabs",
        /// The correctly rounded square root.
        SQRT = 53 "sqrt",
        /// Rounds a float down to a whole number.
        FLOOR = 54 "floor",
        /// Rounds a float up to a whole number.
        CEIL = 55 "ceil",
        /// Widens an integer with its sign.
        SEXT = 56 "sext",
        /// Widens an integer with zeros.
        ZEXT = 57 "zext",
        /// Narrows an integer to its low bits.
        TRUNC = 58 "trunc",
        /// Any signed integer to a float, rounding once.
        SINT_TO_FLOAT = 59 "sint_to_float",
        /// Any unsigned integer to a float, rounding once.
        UINT_TO_FLOAT = 60 "uint_to_float",
        /// A float to any signed integer: truncates, saturates, and takes NaN to 0.
        FLOAT_TO_SINT = 61 "float_to_sint",
        /// A float to any unsigned integer: truncates, saturates, and takes NaN to 0.
        FLOAT_TO_UINT = 62 "float_to_uint",
        /// `f32` to `f64`, or back.
        FLOAT_RESIZE = 63 "float_resize",
        /// The same bits as another type: `i32` and `f32`, `i64` and `f64`, `i64` and `ptr`, or two
        /// vectors of one size.
        BITCAST = 64 "bitcast",
        /// The magnitude of each signed integer of a vector; that of MIN is MIN.
        ABS = 65 "abs",
        /// A vector with the operand in every lane.
        SPLAT = 66 "splat",
        /// An `i32` whose bit n is the top bit of a vector's lane n.
        SIGN_BITS = 67 "sign_bits",

        /// See [`Op::Compare`].
        COMPARE = 80 "compare",
        /// See [`Op::Select`].
        SELECT = 81 "select",
        /// See [`Op::Element`].
        ELEMENT = 82 "element",
        /// See [`Op::Load`].
        LOAD = 83 "load",
        /// See [`Op::Store`].
        STORE = 84 "store",
        /// See [`Op::Copy`].
        COPY = 85 "copy",
        /// See [`Op::Zero`].
        ZERO = 86 "zero",
        /// See [`Op::Atomic`]. Since API 1.3.
        ATOMIC = 87 "atomic",
        /// See [`Op::Vector`].
        VECTOR = 88 "vector",
        /// See [`Op::Extract`].
        EXTRACT = 89 "extract",
        /// See [`Op::Insert`].
        INSERT = 90 "insert",
        /// See [`Op::Shuffle`].
        SHUFFLE = 91 "shuffle",
        /// See [`Op::Reduce`].
        REDUCE = 92 "reduce",

        /// [`Op::Call`] of a symbol.
        CALL = 96 "call",
        /// [`Op::Call`] of an address.
        CALL_INDIRECT = 97 "call_indirect",
        /// See [`Op::Result`].
        RESULT = 98 "result",
        /// See [`Op::ByValue`].
        BY_VALUE = 99 "by_value",
        /// See [`Op::FailIf`].
        FAIL_IF = 100 "fail_if",
        /// See [`Op::CallIf`].
        CALL_IF = 101 "call_if",

        /// See [`Op::Jump`].
        JUMP = 112 "jump",
        /// See [`Op::Branch`].
        BRANCH = 113 "branch",
        /// See [`Op::Switch`].
        SWITCH = 114 "switch",
        /// See [`Op::Return`].
        RETURN = 115 "return",
        /// See [`Op::Unreachable`].
        UNREACHABLE = 116 "unreachable",
    }
}

impl Opcode {
    /// Whether it decodes to [`Op::Binary`].
    #[inline]
    pub const fn is_binary(self) -> bool {
        self.0 >= Self::ADD.0 && self.0 <= Self::FMAX.0
    }

    /// Whether it decodes to [`Op::Unary`].
    #[inline]
    pub const fn is_unary(self) -> bool {
        self.0 >= Self::NEG.0 && self.0 <= Self::SIGN_BITS.0
    }

    /// Whether it ends a block.
    #[inline]
    pub const fn is_terminator(self) -> bool {
        self.0 >= Self::JUMP.0 && self.0 <= Self::UNREACHABLE.0
    }
}

codes! {
    /// What an [`Op::Atomic`] does. All but `store` give the integer that was there before.
    Atomic {
        /// Reads. It has no operand.
        LOAD = 0 "load",
        /// Writes its operand.
        STORE = 1 "store",
        /// Adds its operand, wrapping.
        ADD = 2 "add",
        /// Writes its operand.
        SWAP = 3 "swap",
        /// Writes its second operand, if the first is what is there. It never fails otherwise.
        COMPARE_SWAP = 4 "compare_swap",
    }
}

impl Atomic {
    /// How many operands it has besides the address.
    pub const fn operand_count(self) -> usize {
        match self {
            Self::LOAD => 0,
            Self::COMPARE_SWAP => 2,
            _ => 1,
        }
    }
}

/// One packed instruction. [`Function::op`] and [`Builder::push`](super::Builder::push) give the
/// meaning of its fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Inst {
    /// What it does.
    pub opcode: Opcode,
    /// The type of the value that it defines, or `void`.
    pub ty: Type,
    /// A condition, a calling convention, a region, an atomic operation, a reduction's opcode or
    /// a `by_value`'s alignment.
    pub mode: u8,
    /// 1 for a volatile or atomic access, or a variadic call.
    pub flag: u8,
    /// The first operand.
    pub a: u32,
    /// The second operand.
    pub b: u32,
    /// The third operand.
    pub c: u32,
}

/// What a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// A function symbol.
    Symbol(SymbolId),
    /// A `ptr` value.
    Address(Value),
}

/// A call. It carries its own signature: the types of its arguments and of the [`Op::Result`]s
/// that follow it.
///
/// In a C call the host has already applied the target's rules for aggregates and widened narrow
/// integers. [`CConvention`](crate::CConvention) says what remains.
///
/// For System V, integers and pointers take `rdi rsi rdx rcx r8 r9`, floats and vectors take `xmm0`
/// to `xmm7` (or `ymm`), and the rest go on the stack in order. Results are in `rax rdx xmm0 xmm1`.
/// A vector argument always finds a register, and a vector result is the call's only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call<'a> {
    /// The function.
    pub callee: Callee,
    /// The callee's convention.
    pub convention: Convention,
    /// A C call that must set `al` for a variadic callee.
    pub variadic: bool,
    /// The arguments.
    pub arguments: &'a [Value],
}

/// A decoded instruction. Wherever a condition is taken, it is an `i8` that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Op<'a> {
    /// A parameter of its block; the entry block's are the function's. In a C function a nonzero
    /// `by_value` makes it the address of that many bytes in the caller's stack arguments.
    Parameter { by_value: u32 },
    /// The bits of a scalar, or of every lane of a vector, zero-extended.
    Constant(u64),
    /// The address of a symbol.
    SymbolAddress(SymbolId),
    /// The address of a stack slot.
    SlotAddress(SlotId),
    /// Arithmetic whose operands and result all have one type.
    Binary(Opcode, Value, Value),
    /// Arithmetic on one operand, or a conversion to the instruction's type. Between vectors, a
    /// conversion ignores the operand's spare lanes, and clears the result's.
    Unary(Opcode, Value),
    /// Compares two values of one type. Scalars give an `i8` that is 0 or 1, and vectors their
    /// [mask](Type::mask), whose lanes are 0 or -1.
    Compare(Condition, Value, Value),
    /// One of two values of any type. The lanes of vectors may also be chosen by a mask.
    Select { condition: Value, if_true: Value, if_false: Value },
    /// The address `base + index * scale`, where `index` is an `i64` and `scale` is below 2^31.
    Element { base: Value, index: Value, scale: u32 },
    /// Reads at `address + offset`, at any alignment. A volatile access is aligned, and happens
    /// exactly once, whole and in order.
    Load { address: Value, offset: i32, volatile: bool },
    /// Writes as [`Op::Load`] reads.
    Store { address: Value, offset: i32, value: Value, volatile: bool },
    /// Copies bytes between ranges that are the same or do not overlap.
    Copy { to: Value, from: Value, size: u32 },
    /// Clears bytes.
    Zero { to: Value, size: u32 },
    /// One indivisible, sequentially consistent access to an aligned integer. Only a backend with
    /// [`Capabilities::ATOMICS`](crate::Capabilities::ATOMICS) is given one.
    Atomic { operation: Atomic, address: Value, operands: &'a [Value] },
    /// A vector of these scalars, one for each lane.
    Vector(&'a [Value]),
    /// One lane of a vector.
    Extract { vector: Value, lane: u32 },
    /// A vector with one lane replaced.
    Insert { vector: Value, lane: u32, value: Value },
    /// Lanes of two vectors of one type. The result has their lane type, and either size.
    Shuffle { left: Value, right: Value, pattern: Pattern },
    /// Combines a vector's lanes by a binary opcode that [`reduces`](Opcode::reduces): the first
    /// with the second, that with the third, and so on.
    Reduce(Opcode, Value),
    /// Calls a function. One [`Op::Result`] follows at once for each result, used or not.
    Call(Call<'a>),
    /// The result with this index of the call before it.
    Result(u32),
    /// A `ptr` whose only use is as an argument of the next call, a C call, in the same block:
    /// `size` bytes, a multiple of 8, are copied from `address` into the stack arguments. See
    /// also [`Function::by_value_alignment`].
    ByValue { address: Value, size: u32 },
    /// If the condition holds, which is rare, calls a C function that never returns. It takes at
    /// most six integers or pointers, and may read any memory. The block goes on.
    FailIf { condition: Value, callee: SymbolId, arguments: &'a [Value] },
    /// As [`Op::FailIf`], but the function returns, with no result, and may write any memory.
    CallIf { condition: Value, callee: SymbolId, arguments: &'a [Value] },
    /// Follows an edge.
    Jump(EdgeId),
    /// Follows one of two edges.
    Branch { condition: Value, if_true: EdgeId, if_false: EdgeId },
    /// Compares an integer with the [`Edge::case`](super::Edge::case) of the `cases` edges that
    /// come after `default`. Cases ascend as unsigned numbers. No target has parameters.
    Switch { value: Value, default: EdgeId, cases: u32 },
    /// Returns the function's results.
    Return(&'a [Value]),
    /// Control never gets here.
    Unreachable,
}

impl Function {
    /// Decodes an instruction.
    ///
    /// # Panics
    /// On an unknown opcode. No backend is given one.
    #[inline(always)]
    pub fn op(&self, value: Value) -> Op<'_> {
        self.insts.as_slice()[value.index()].decode(&self.operands)
    }
}

impl Inst {
    #[inline(always)]
    pub(super) fn decode(self, operands: &[Value]) -> Op<'_> {
        let Inst { opcode, ty, mode, flag, a, b, c } = self;
        let list = || &operands[b as usize..][..c as usize];
        let call = |callee| {
            let convention = Convention(mode);
            Op::Call(Call { callee, convention, variadic: flag != 0, arguments: list() })
        };
        match opcode {
            Opcode::PARAMETER => Op::Parameter { by_value: a },
            Opcode::CONSTANT => Op::Constant(u64::from(b) | u64::from(c) << 32),
            Opcode::SYMBOL_ADDRESS => Op::SymbolAddress(SymbolId(a)),
            Opcode::SLOT_ADDRESS => Op::SlotAddress(SlotId(a)),
            Opcode::COMPARE => Op::Compare(Condition(mode), Value(a), Value(b)),
            Opcode::SELECT => {
                Op::Select { condition: Value(a), if_true: Value(b), if_false: Value(c) }
            }
            Opcode::ELEMENT => Op::Element { base: Value(a), index: Value(b), scale: c },
            Opcode::LOAD => Op::Load { address: Value(a), offset: c as i32, volatile: flag != 0 },
            Opcode::STORE => Op::Store {
                address: Value(a),
                offset: c as i32,
                value: Value(b),
                volatile: flag != 0,
            },
            Opcode::COPY => Op::Copy { to: Value(a), from: Value(b), size: c },
            Opcode::ZERO => Op::Zero { to: Value(a), size: c },
            Opcode::ATOMIC => {
                Op::Atomic { operation: Atomic(mode), address: list()[0], operands: &list()[1..] }
            }
            Opcode::VECTOR => Op::Vector(list()),
            Opcode::EXTRACT => Op::Extract { vector: Value(a), lane: c },
            Opcode::INSERT => Op::Insert { vector: Value(a), lane: c, value: Value(b) },
            Opcode::SHUFFLE => {
                let pattern = Pattern::from_words(&operands[c as usize..], ty.lanes());
                Op::Shuffle { left: Value(a), right: Value(b), pattern }
            }
            Opcode::REDUCE => Op::Reduce(Opcode(mode), Value(a)),
            Opcode::CALL => call(Callee::Symbol(SymbolId(a))),
            Opcode::CALL_INDIRECT => call(Callee::Address(Value(a))),
            Opcode::RESULT => Op::Result(a),
            Opcode::BY_VALUE => Op::ByValue { address: Value(a), size: c },
            Opcode::FAIL_IF => {
                Op::FailIf { condition: list()[0], callee: SymbolId(a), arguments: &list()[1..] }
            }
            Opcode::CALL_IF => {
                Op::CallIf { condition: list()[0], callee: SymbolId(a), arguments: &list()[1..] }
            }
            Opcode::JUMP => Op::Jump(EdgeId(b)),
            Opcode::BRANCH => {
                Op::Branch { condition: Value(a), if_true: EdgeId(b), if_false: EdgeId(b + 1) }
            }
            Opcode::SWITCH => Op::Switch { value: Value(a), default: EdgeId(b), cases: c },
            Opcode::RETURN => Op::Return(list()),
            Opcode::UNREACHABLE => Op::Unreachable,
            _ if opcode.is_binary() => Op::Binary(opcode, Value(a), Value(b)),
            _ if opcode.is_unary() => Op::Unary(opcode, Value(a)),
            _ => panic!("unknown opcode {opcode}"),
        }
    }

    /// The inverse of `decode`: lists are appended to `operands`.
    #[inline(always)]
    pub(super) fn encode(ty: Type, op: Op<'_>, operands: &mut Vec<Value>) -> Inst {
        let plain = |opcode, a, b, c| Inst { opcode, ty, mode: 0, flag: 0, a, b, c };
        let mut with_list = |opcode, a, first: Option<Value>, rest: &[Value]| {
            let start = operands.len();
            operands.extend(first);
            operands.extend_from_slice(rest);
            plain(opcode, a, start as u32, (operands.len() - start) as u32)
        };
        match op {
            Op::Parameter { by_value } => plain(Opcode::PARAMETER, by_value, 0, 0),
            Op::Constant(bits) => plain(Opcode::CONSTANT, 0, bits as u32, (bits >> 32) as u32),
            Op::SymbolAddress(symbol) => plain(Opcode::SYMBOL_ADDRESS, symbol.0, 0, 0),
            Op::SlotAddress(slot) => plain(Opcode::SLOT_ADDRESS, slot.0, 0, 0),
            Op::Binary(opcode, left, right) => plain(opcode, left.0, right.0, 0),
            Op::Unary(opcode, operand) => plain(opcode, operand.0, 0, 0),
            Op::Compare(condition, left, right) => {
                Inst { mode: condition.0, ..plain(Opcode::COMPARE, left.0, right.0, 0) }
            }
            Op::Select { condition, if_true, if_false } => {
                plain(Opcode::SELECT, condition.0, if_true.0, if_false.0)
            }
            Op::Element { base, index, scale } => plain(Opcode::ELEMENT, base.0, index.0, scale),
            Op::Load { address, offset, volatile } => {
                Inst { flag: volatile.into(), ..plain(Opcode::LOAD, address.0, 0, offset as u32) }
            }
            Op::Store { address, offset, value, volatile } => Inst {
                flag: volatile.into(),
                ..plain(Opcode::STORE, address.0, value.0, offset as u32)
            },
            Op::Copy { to, from, size } => plain(Opcode::COPY, to.0, from.0, size),
            Op::Zero { to, size } => plain(Opcode::ZERO, to.0, 0, size),
            Op::Atomic { operation, address, operands } => {
                let inst = with_list(Opcode::ATOMIC, 0, Some(address), operands);
                Inst { mode: operation.0, flag: 1, ..inst }
            }
            Op::Vector(lanes) => with_list(Opcode::VECTOR, 0, None, lanes),
            Op::Extract { vector, lane } => plain(Opcode::EXTRACT, vector.0, 0, lane),
            Op::Insert { vector, lane, value } => plain(Opcode::INSERT, vector.0, value.0, lane),
            Op::Shuffle { left, right, pattern } => {
                assert_eq!(pattern.len() as u32, ty.lanes(), "a pattern fits its result");
                let start = with_list(Opcode::SHUFFLE, 0, None, &pattern.words()).b;
                plain(Opcode::SHUFFLE, left.0, right.0, start)
            }
            Op::Reduce(opcode, vector) => {
                Inst { mode: opcode.0, ..plain(Opcode::REDUCE, vector.0, 0, 0) }
            }
            Op::Call(Call { callee, convention, variadic, arguments }) => {
                let inst = match callee {
                    Callee::Symbol(symbol) => with_list(Opcode::CALL, symbol.0, None, arguments),
                    Callee::Address(to) => with_list(Opcode::CALL_INDIRECT, to.0, None, arguments),
                };
                Inst { mode: convention.0, flag: variadic.into(), ..inst }
            }
            Op::Result(index) => plain(Opcode::RESULT, index, 0, 0),
            Op::ByValue { address, size } => plain(Opcode::BY_VALUE, address.0, 0, size),
            Op::FailIf { condition, callee, arguments } => {
                with_list(Opcode::FAIL_IF, callee.0, Some(condition), arguments)
            }
            Op::CallIf { condition, callee, arguments } => {
                with_list(Opcode::CALL_IF, callee.0, Some(condition), arguments)
            }
            Op::Jump(edge) => plain(Opcode::JUMP, 0, edge.0, 0),
            Op::Branch { condition, if_true, if_false } => {
                assert_eq!(
                    if_false.0,
                    if_true.0 + 1,
                    "a branch's edges are made one after the other"
                );
                plain(Opcode::BRANCH, condition.0, if_true.0, 0)
            }
            Op::Switch { value, default, cases } => {
                plain(Opcode::SWITCH, value.0, default.0, cases)
            }
            Op::Return(results) => with_list(Opcode::RETURN, 0, None, results),
            Op::Unreachable => plain(Opcode::UNREACHABLE, 0, 0, 0),
        }
    }

    /// The symbol that this instruction names, if any.
    #[inline]
    pub fn symbol(&self) -> Option<SymbolId> {
        matches!(
            self.opcode,
            Opcode::SYMBOL_ADDRESS | Opcode::CALL | Opcode::FAIL_IF | Opcode::CALL_IF
        )
        .then_some(SymbolId(self.a))
    }
}

impl<'a> Op<'a> {
    /// Visits each value that the instruction reads. The arguments of edges are not included.
    #[inline(always)]
    pub fn for_each_operand(self, mut visit: impl FnMut(Value)) {
        match self {
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Result(_)
            | Op::Jump(_)
            | Op::Unreachable => {}
            Op::Unary(_, only)
            | Op::Extract { vector: only, .. }
            | Op::Reduce(_, only)
            | Op::Load { address: only, .. }
            | Op::Zero { to: only, .. }
            | Op::ByValue { address: only, .. }
            | Op::Branch { condition: only, .. }
            | Op::Switch { value: only, .. } => visit(only),
            Op::Binary(_, first, second)
            | Op::Compare(_, first, second)
            | Op::Insert { vector: first, value: second, .. }
            | Op::Shuffle { left: first, right: second, .. }
            | Op::Element { base: first, index: second, .. }
            | Op::Store { address: first, value: second, .. }
            | Op::Copy { to: first, from: second, .. } => {
                visit(first);
                visit(second);
            }
            Op::Select { condition, if_true, if_false } => {
                [condition, if_true, if_false].into_iter().for_each(visit);
            }
            Op::Call(call) => {
                if let Callee::Address(address) = call.callee {
                    visit(address);
                }
                call.arguments.iter().copied().for_each(visit);
            }
            Op::FailIf { condition, arguments, .. } | Op::CallIf { condition, arguments, .. } => {
                visit(condition);
                arguments.iter().copied().for_each(visit);
            }
            Op::Atomic { address, operands, .. } => {
                visit(address);
                operands.iter().copied().for_each(visit);
            }
            Op::Vector(all) | Op::Return(all) => all.iter().copied().for_each(visit),
        }
    }

    /// The same instruction on other values: `map` is given those that
    /// [`for_each_operand`](Self::for_each_operand) visits. If it has a list, `list` keeps the new one.
    pub fn map_operands(
        mut self,
        list: &'a mut Vec<Value>,
        mut map: impl FnMut(Value) -> Value,
    ) -> Self {
        let (singles, many): (&mut [&mut Value], _) = match &mut self {
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Result(_)
            | Op::Jump(_)
            | Op::Unreachable => (&mut [], None),
            Op::Unary(_, only)
            | Op::Extract { vector: only, .. }
            | Op::Reduce(_, only)
            | Op::Load { address: only, .. }
            | Op::Zero { to: only, .. }
            | Op::ByValue { address: only, .. }
            | Op::Branch { condition: only, .. }
            | Op::Switch { value: only, .. } => (&mut [only], None),
            Op::Binary(_, first, second)
            | Op::Compare(_, first, second)
            | Op::Insert { vector: first, value: second, .. }
            | Op::Shuffle { left: first, right: second, .. }
            | Op::Element { base: first, index: second, .. }
            | Op::Store { address: first, value: second, .. }
            | Op::Copy { to: first, from: second, .. } => (&mut [first, second], None),
            Op::Select { condition, if_true, if_false } => {
                (&mut [condition, if_true, if_false], None)
            }
            Op::Call(Call { callee: Callee::Address(first), arguments: rest, .. })
            | Op::Atomic { address: first, operands: rest, .. }
            | Op::FailIf { condition: first, arguments: rest, .. }
            | Op::CallIf { condition: first, arguments: rest, .. } => (&mut [first], Some(rest)),
            Op::Call(Call { callee: Callee::Symbol(_), arguments: all, .. })
            | Op::Vector(all)
            | Op::Return(all) => (&mut [], Some(all)),
        };
        singles.iter_mut().for_each(|value| **value = map(**value));
        if let Some(many) = many {
            list.clear();
            list.extend(many.iter().copied().map(map));
            *many = list;
        }
        self
    }

    /// The edges that a terminator may follow.
    #[inline]
    pub fn edges(self) -> impl DoubleEndedIterator<Item = EdgeId> + ExactSizeIterator + use<> {
        let range = match self {
            Op::Jump(edge) => edge.0..edge.0 + 1,
            Op::Branch { if_true, .. } => if_true.0..if_true.0 + 2,
            Op::Switch { default, cases, .. } => default.0..default.0 + 1 + cases,
            _ => 0..0,
        };
        range.map(EdgeId)
    }
}

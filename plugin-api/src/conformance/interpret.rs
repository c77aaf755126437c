//! What IR means, written plainly: the source of the generated cases' expected results.
//!
//! Memory is the module's data, without relocations, and the stack slots. A call of an import does
//! nothing, as `flan.test.spy` does nothing that its caller can see.

use std::cmp::Ordering;

use super::case::Argument;
use crate::ir::{
    BinaryOp, Callee, Condition, Function, Module, Op, Opcode, Relation, Type, UnaryOp, Value,
};

/// Calls a function. `None` means that it divided by zero, or reached `unreachable` or `fail_if`.
pub(super) fn run(
    module: &Module,
    function: &Function,
    arguments: &[Argument],
) -> Option<Vec<u64>> {
    let (mut memory, mut addresses) = (Vec::new(), Vec::from_iter(0..module.symbols.len() as u64));
    for data in &module.data {
        addresses[data.symbol.index()] = memory.len() as u64;
        memory.extend(data.bytes.iter().chain(std::iter::repeat(&0)).take(data.size as usize));
    }
    let mut words = Vec::new();
    for &argument in arguments {
        words.push(Bits::from(match argument {
            Argument::Scalar(literal) => literal.bits,
            Argument::Words { first, count } => {
                let address = memory.len() as u64;
                memory.extend((0..count).flat_map(|n| first.wrapping_add(n).to_le_bytes()));
                address
            }
        }));
    }
    let results = Interpreter { module, memory, addresses }.call(function, words)?;
    Some(results.into_iter().map(Bits::scalar).collect())
}

/// A value of any type, zero-extended.
#[derive(Clone, Copy, Default)]
struct Bits([u64; 4]);

impl From<u64> for Bits {
    fn from(scalar: u64) -> Self {
        Self([scalar, 0, 0, 0])
    }
}

impl Bits {
    fn scalar(self) -> u64 {
        self.0[0]
    }

    fn lane(self, ty: Type, lane: u32) -> u64 {
        let start = lane * ty.lane().bits();
        ty.truncate(self.0[start as usize / 64] >> (start % 64))
    }

    /// A value whose lanes are the low bits of what `lane` gives.
    fn from_lanes(ty: Type, mut lane: impl FnMut(u32) -> Option<u64>) -> Option<Self> {
        let mut bits = Self::default();
        for index in 0..ty.lanes() {
            let start = index * ty.lane().bits();
            bits.0[start as usize / 64] |= ty.truncate(lane(index)?) << (start % 64);
        }
        Some(bits)
    }
}

struct Interpreter<'a> {
    module: &'a Module,
    /// An address is an index into it.
    memory: Vec<u8>,
    /// For each symbol. That of a function is its symbol's number.
    addresses: Vec<u64>,
}

impl Interpreter<'_> {
    fn call(&mut self, function: &Function, mut incoming: Vec<Bits>) -> Option<Vec<Bits>> {
        let frame = self.memory.len();
        let mut slots = Vec::new();
        for slot in &function.slots {
            slots.push(self.memory.len() as u64);
            self.memory.resize(self.memory.len() + slot.size as usize, 0);
        }
        let mut values = vec![Bits::default(); function.insts.len()];
        let mut block = function.blocks[0];
        loop {
            values[block.start as usize..][..incoming.len()].copy_from_slice(&incoming);
            let mut results = Vec::new();
            for value in block.body() {
                values[value.index()] =
                    self.step(function, value, &values, &slots, &mut results)?;
            }
            let get = |value: Value| values[value.index()].scalar();
            let read = |list: &[Value]| list.iter().map(|value| values[value.index()]).collect();
            let edge = match function.op(block.terminator()) {
                Op::Jump(edge) => edge,
                Op::Branch { condition, if_true, .. } if get(condition) == 1 => if_true,
                Op::Branch { if_false, .. } => if_false,
                op @ Op::Switch { value, default, .. } => (op.edges().skip(1))
                    .find(|edge| function.edges[edge.index()].case == get(value))
                    .unwrap_or(default),
                Op::Return(results) => {
                    self.memory.truncate(frame);
                    return Some(read(results));
                }
                _ => return None,
            };
            incoming = read(function.arguments(edge));
            block = function.blocks[function.target(edge).index()];
        }
    }

    fn call_symbol(
        &mut self,
        symbol: u32,
        arguments: &[Value],
        values: &[Bits],
    ) -> Option<Vec<Bits>> {
        match self.module.functions.iter().find(|function| function.symbol.0 == symbol) {
            Some(callee) => {
                self.call(callee, arguments.iter().map(|it| values[it.index()]).collect())
            }
            None => Some(Vec::new()),
        }
    }

    /// Gives an instruction's value. `results` are the last call's.
    fn step(
        &mut self,
        function: &Function,
        value: Value,
        values: &[Bits],
        slots: &[u64],
        results: &mut Vec<Bits>,
    ) -> Option<Bits> {
        let get = |value: Value| values[value.index()].scalar();
        let lane = |value: Value, lane| values[value.index()].lane(function.ty(value), lane);
        let range = |address, offset: i32, size: u32| {
            let start = get(address).wrapping_add_signed(offset.into()) as usize;
            start..start + size as usize
        };
        let ty = function.ty(value);
        let each_lane = |compute: &dyn Fn(u32) -> u64| Bits::from_lanes(ty, |n| Some(compute(n)));
        let done = Some(Bits::default());
        match function.op(value) {
            Op::Constant(bits) => each_lane(&|_| bits),
            Op::SymbolAddress(symbol) => Some(self.addresses[symbol.index()].into()),
            Op::SlotAddress(slot) => Some(slots[slot.index()].into()),
            Op::Binary(opcode, left, right) => {
                Bits::from_lanes(ty, |n| binary(opcode, ty.lane(), lane(left, n), lane(right, n)))
            }
            Op::Unary(Opcode::BITCAST, from) => Some(values[from.index()]),
            Op::Unary(Opcode::SPLAT, scalar) => each_lane(&|_| get(scalar)),
            Op::Unary(Opcode::SIGN_BITS, vector) => {
                let from = function.ty(vector);
                let bit = |n| u64::from(from.sign_extend(lane(vector, n)) < 0) << n;
                Some((0..from.lanes()).map(bit).sum::<u64>().into())
            }
            Op::Unary(opcode, operand) => {
                let from = function.ty(operand);
                let convert = |n| unary(opcode, from.lane(), ty.lane(), lane(operand, n));
                each_lane(&|n| if n < from.lanes() { convert(n) } else { 0 })
            }
            Op::Compare(condition, left, right) => {
                let (from, truth) = (function.ty(left), if ty.is_vector() { u64::MAX } else { 1 });
                let holds = |n| compare(condition, from.lane(), lane(left, n), lane(right, n));
                each_lane(&|n| if holds(n) { truth } else { 0 })
            }
            Op::Select { condition, if_true, if_false } => {
                let holds = |n| lane(condition, n % function.ty(condition).lanes()) != 0;
                each_lane(&|n| lane(if holds(n) { if_true } else { if_false }, n))
            }
            Op::Vector(scalars) => each_lane(&|n| get(scalars[n as usize])),
            Op::Extract { vector, lane: n } => Some(lane(vector, n).into()),
            Op::Insert { vector, lane: replaced, value } => {
                each_lane(&|n| if n == replaced { get(value) } else { lane(vector, n) })
            }
            Op::Shuffle { left, right, pattern } => each_lane(&|n| {
                let (index, count) = (u32::from(pattern[n as usize]), function.ty(left).lanes());
                lane(if index < count { left } else { right }, index % count)
            }),
            Op::Reduce(opcode, vector) => Bits::from_lanes(ty, |_| {
                (1..function.ty(vector).lanes()).try_fold(lane(vector, 0), |so_far, n| {
                    Some(ty.truncate(binary(opcode, ty, so_far, lane(vector, n))?))
                })
            }),
            Op::Element { base, index, scale } => {
                Some(get(base).wrapping_add(get(index).wrapping_mul(scale.into())).into())
            }
            Op::Load { address, offset, .. } => {
                let mut bits = Bits::default();
                let bytes = &self.memory[range(address, offset, ty.bytes())];
                for (word, bytes) in bits.0.iter_mut().zip(bytes.chunks(8)) {
                    *word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                }
                Some(bits)
            }
            Op::Result(index) => Some(results[index as usize]),
            Op::Store { address, offset, value, .. } => {
                let (size, words) = (function.ty(value).bytes(), values[value.index()].0);
                self.memory[range(address, offset, size)]
                    .copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..size as usize]);
                done
            }
            Op::Copy { to, from, size } => {
                self.memory.copy_within(range(from, 0, size), get(to) as usize);
                done
            }
            Op::Zero { to, size } => {
                self.memory[range(to, 0, size)].fill(0);
                done
            }
            Op::Call(call) => {
                let symbol = match call.callee {
                    Callee::Symbol(symbol) => symbol.0,
                    Callee::Address(address) => get(address) as u32,
                };
                *results = self.call_symbol(symbol, call.arguments, values)?;
                done
            }
            Op::CallIf { condition, callee, arguments } if get(condition) == 1 => {
                self.call_symbol(callee.0, arguments, values).and(done)
            }
            Op::FailIf { condition, .. } if get(condition) == 1 => None,
            // Cases with these two give their own results.
            Op::Atomic { .. } | Op::ByValue { .. } => done,
            Op::Parameter { .. }
            | Op::CallIf { .. }
            | Op::FailIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => done,
        }
    }
}

/// Widens a float, which is exact.
fn float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// Rounds to `ty`. A double is over twice as precise as a single, so for `+ - * /` and the square
/// root, computing as doubles and rounding again gives the single that IEEE 754 asks for.
pub(super) fn float_bits(ty: Type, number: f64) -> u64 {
    if ty == Type::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
}

fn binary(opcode: Opcode, ty: Type, left: u64, right: u64) -> Option<u64> {
    let signed = |bits| i128::from(ty.sign_extend(bits));
    let count = (right % u64::from(ty.bits())) as u32;
    let floats =
        |apply: fn(f64, f64) -> f64| float_bits(ty, apply(float(ty, left), float(ty, right)));
    let left_if = |condition| if compare(condition, ty, left, right) { left } else { right };
    Some(match opcode.binary() {
        BinaryOp::Add => left.wrapping_add(right),
        BinaryOp::Sub => left.wrapping_sub(right),
        BinaryOp::Mul => left.wrapping_mul(right),
        BinaryOp::Sdiv => signed(left).checked_div(signed(right))? as u64,
        BinaryOp::Srem => signed(left).checked_rem(signed(right))? as u64,
        BinaryOp::Udiv => left.checked_div(right)?,
        BinaryOp::Urem => left.checked_rem(right)?,
        BinaryOp::And => left & right,
        BinaryOp::Or => left | right,
        BinaryOp::Xor => left ^ right,
        BinaryOp::Shl => left << count,
        BinaryOp::Ushr => left >> count,
        BinaryOp::Sshr => (signed(left) >> count) as u64,
        BinaryOp::Rotl => left << count | left.unbounded_shr(ty.bits() - count),
        BinaryOp::Fadd => floats(|left, right| left + right),
        BinaryOp::Fsub => floats(|left, right| left - right),
        BinaryOp::Fmul => floats(|left, right| left * right),
        BinaryOp::Fdiv => floats(|left, right| left / right),
        BinaryOp::Smin | BinaryOp::Fmin => left_if(Condition::LT),
        BinaryOp::Smax | BinaryOp::Fmax => left_if(Condition::GT),
        BinaryOp::Umin => left_if(Condition::ULT),
        BinaryOp::Umax => left_if(Condition::UGT),
    })
}

fn unary(opcode: Opcode, from: Type, to: Type, bits: u64) -> u64 {
    let (number, signed) = (float(from, bits), from.sign_extend(bits));
    let sign = 1 << (to.bits() - 1);
    let from_integer = |integer: i128| match to {
        Type::F32 => (integer as f32).to_bits().into(),
        _ => (integer as f64).to_bits(),
    };
    match opcode.unary() {
        UnaryOp::Neg => bits.wrapping_neg(),
        UnaryOp::Not => !bits,
        UnaryOp::Popcount => bits.count_ones().into(),
        UnaryOp::Fneg => bits ^ sign,
        UnaryOp::Fabs => bits & !sign,
        UnaryOp::Sqrt => float_bits(to, number.sqrt()),
        UnaryOp::Floor => float_bits(to, number.floor()),
        UnaryOp::Ceil => float_bits(to, number.ceil()),
        UnaryOp::Sext => signed as u64,
        UnaryOp::Zext | UnaryOp::Trunc | UnaryOp::Bitcast => bits,
        UnaryOp::SintToFloat => from_integer(signed.into()),
        UnaryOp::UintToFloat => from_integer(bits.into()),
        UnaryOp::FloatToSint => {
            (number as i64).clamp(to.sign_extend(sign), (sign - 1) as i64) as u64
        }
        UnaryOp::FloatToUint => (number as u64).min(to.truncate(u64::MAX)),
        UnaryOp::FloatResize => float_bits(to, number),
        UnaryOp::Abs => signed.unsigned_abs(),
        UnaryOp::Splat | UnaryOp::SignBits => unreachable!("`{opcode}` is not of one lane"),
    }
}

fn compare(condition: Condition, ty: Type, left: u64, right: u64) -> bool {
    let order = match condition {
        _ if ty.is_float() => float(ty, left).partial_cmp(&float(ty, right)),
        Condition::ULT | Condition::ULE | Condition::UGT | Condition::UGE => Some(left.cmp(&right)),
        _ => Some(ty.sign_extend(left).cmp(&ty.sign_extend(right))),
    };
    match condition.relation() {
        Relation::Eq => order.is_some_and(Ordering::is_eq),
        Relation::Ne => order.is_none_or(Ordering::is_ne),
        Relation::Lt | Relation::Ult => order.is_some_and(Ordering::is_lt),
        Relation::Le | Relation::Ule => order.is_some_and(Ordering::is_le),
        Relation::Gt | Relation::Ugt => order.is_some_and(Ordering::is_gt),
        Relation::Ge | Relation::Uge => order.is_some_and(Ordering::is_ge),
    }
}

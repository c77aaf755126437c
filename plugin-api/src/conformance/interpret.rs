//! What IR means, written plainly: the source of the generated cases' expected results.
//!
//! Memory is the stack slots alone, and a call of an import does nothing, as `flan.test.spy` does
//! nothing that its caller can see.

use std::cmp::Ordering;

use super::case::Argument;
use crate::ir::{Callee, Condition, Function, Module, Op, Opcode, Type, Value};

/// Calls a function. `None` means that it divided by zero, or reached `unreachable` or `fail_if`.
pub(super) fn run(
    module: &Module,
    function: &Function,
    arguments: &[Argument],
) -> Option<Vec<u64>> {
    let mut interpreter = Interpreter { module, memory: Vec::new() };
    let mut words = Vec::new();
    for &argument in arguments {
        words.push(match argument {
            Argument::Scalar(literal) => literal.bits,
            Argument::Words { first, count } => {
                let address = interpreter.memory.len() as u64;
                interpreter
                    .memory
                    .extend((0..count).flat_map(|n| first.wrapping_add(n).to_le_bytes()));
                address
            }
        });
    }
    interpreter.call(function, words)
}

struct Interpreter<'a> {
    module: &'a Module,
    /// An address is an index into it. That of a function is its symbol's number.
    memory: Vec<u8>,
}

impl Interpreter<'_> {
    fn call(&mut self, function: &Function, mut incoming: Vec<u64>) -> Option<Vec<u64>> {
        let frame = self.memory.len();
        let mut slots = Vec::new();
        for slot in &function.slots {
            slots.push(self.memory.len() as u64);
            self.memory.resize(self.memory.len() + slot.size as usize, 0);
        }
        let mut values = vec![0; function.insts.len()];
        let mut block = function.blocks[0];
        loop {
            values[block.start as usize..][..incoming.len()].copy_from_slice(&incoming);
            let mut results = Vec::new();
            for value in block.body() {
                let bits = self.step(function, value, &values, &slots, &mut results)?;
                let ty = function.ty(value);
                values[value.index()] = if ty == Type::VOID { 0 } else { ty.truncate(bits) };
            }
            let read = |list: &[Value]| list.iter().map(|value| values[value.index()]).collect();
            let edge =
                match function.op(block.terminator()) {
                    Op::Jump(edge) => edge,
                    Op::Branch { condition, if_true, if_false } => {
                        if values[condition.index()] == 1 { if_true } else { if_false }
                    }
                    op @ Op::Switch { value, default, .. } => (op.edges().skip(1))
                        .find(|edge| function.edges[edge.index()].case == values[value.index()])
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
        values: &[u64],
    ) -> Option<Vec<u64>> {
        match self.module.functions.iter().find(|function| function.symbol.0 == symbol) {
            Some(callee) => {
                self.call(callee, arguments.iter().map(|it| values[it.index()]).collect())
            }
            None => Some(Vec::new()),
        }
    }

    /// Gives an instruction's value, before it is cut to its type. `results` are the last call's.
    fn step(
        &mut self,
        function: &Function,
        value: Value,
        values: &[u64],
        slots: &[u64],
        results: &mut Vec<u64>,
    ) -> Option<u64> {
        let get = |value: Value| values[value.index()];
        let range = |address, offset: i32, size: u32| {
            let start = get(address).wrapping_add_signed(offset.into()) as usize;
            start..start + size as usize
        };
        let ty = function.ty(value);
        match function.op(value) {
            Op::Constant(bits) => return Some(bits),
            Op::SymbolAddress(symbol) => return Some(symbol.0.into()),
            Op::SlotAddress(slot) => return Some(slots[slot.index()]),
            Op::Binary(opcode, left, right) => return binary(opcode, ty, get(left), get(right)),
            Op::Unary(opcode, from) => {
                return Some(unary(opcode, function.ty(from), ty, get(from)));
            }
            Op::Compare(condition, left, right) => {
                return Some(compare(condition, function.ty(left), get(left), get(right)).into());
            }
            Op::Select { condition, if_true, if_false } => {
                return Some(get(if get(condition) == 1 { if_true } else { if_false }));
            }
            Op::Element { base, index, scale } => {
                return Some(get(base).wrapping_add(get(index).wrapping_mul(scale.into())));
            }
            Op::Load { address, offset, .. } => {
                let bytes = &self.memory[range(address, offset, ty.bytes())];
                return Some(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
            }
            Op::Result(index) => return Some(results[index as usize]),
            Op::Store { address, offset, value, .. } => {
                let size = function.ty(value).bytes();
                let bytes = &get(value).to_le_bytes()[..size as usize];
                self.memory[range(address, offset, size)].copy_from_slice(bytes);
            }
            Op::Copy { to, from, size } => {
                self.memory.copy_within(range(from, 0, size), get(to) as usize);
            }
            Op::Zero { to, size } => self.memory[range(to, 0, size)].fill(0),
            Op::Call(call) => {
                let symbol = match call.callee {
                    Callee::Symbol(symbol) => symbol.0,
                    Callee::Address(address) => get(address) as u32,
                };
                *results = self.call_symbol(symbol, call.arguments, values)?;
            }
            Op::CallIf { condition, callee, arguments } if get(condition) == 1 => {
                self.call_symbol(callee.0, arguments, values)?;
            }
            Op::FailIf { condition, .. } if get(condition) == 1 => return None,
            _ => {}
        }
        Some(0)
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
    Some(match opcode {
        Opcode::ADD => left.wrapping_add(right),
        Opcode::SUB => left.wrapping_sub(right),
        Opcode::MUL => left.wrapping_mul(right),
        Opcode::SDIV => signed(left).checked_div(signed(right))? as u64,
        Opcode::SREM => signed(left).checked_rem(signed(right))? as u64,
        Opcode::UDIV => left.checked_div(right)?,
        Opcode::UREM => left.checked_rem(right)?,
        Opcode::AND => left & right,
        Opcode::OR => left | right,
        Opcode::XOR => left ^ right,
        Opcode::SHL => left << count,
        Opcode::USHR => left >> count,
        Opcode::SSHR => (signed(left) >> count) as u64,
        Opcode::ROTL => left << count | left.unbounded_shr(ty.bits() - count),
        Opcode::FADD => floats(|left, right| left + right),
        Opcode::FSUB => floats(|left, right| left - right),
        Opcode::FMUL => floats(|left, right| left * right),
        Opcode::FDIV => floats(|left, right| left / right),
        _ => unreachable!("`{opcode}` is not binary"),
    })
}

fn unary(opcode: Opcode, from: Type, to: Type, bits: u64) -> u64 {
    let (number, signed) = (float(from, bits), from.sign_extend(bits));
    let sign = 1 << (to.bits() - 1);
    let from_integer = |integer: i128| match to {
        Type::F32 => (integer as f32).to_bits().into(),
        _ => (integer as f64).to_bits(),
    };
    match opcode {
        Opcode::NEG => bits.wrapping_neg(),
        Opcode::NOT => !bits,
        Opcode::POPCOUNT => bits.count_ones().into(),
        Opcode::FNEG => bits ^ sign,
        Opcode::FABS => bits & !sign,
        Opcode::SQRT => float_bits(to, number.sqrt()),
        Opcode::FLOOR => float_bits(to, number.floor()),
        Opcode::CEIL => float_bits(to, number.ceil()),
        Opcode::SEXT => signed as u64,
        Opcode::ZEXT | Opcode::TRUNC | Opcode::BITCAST => bits,
        Opcode::SINT_TO_FLOAT => from_integer(signed.into()),
        Opcode::UINT_TO_FLOAT => from_integer(bits.into()),
        Opcode::FLOAT_TO_SINT => {
            (number as i64).clamp(to.sign_extend(sign), (sign - 1) as i64) as u64
        }
        Opcode::FLOAT_TO_UINT => (number as u64).min(to.truncate(u64::MAX)),
        Opcode::FLOAT_RESIZE => float_bits(to, number),
        _ => unreachable!("`{opcode}` is not unary"),
    }
}

fn compare(condition: Condition, ty: Type, left: u64, right: u64) -> bool {
    let order = match condition {
        _ if ty.is_float() => float(ty, left).partial_cmp(&float(ty, right)),
        Condition::ULT | Condition::ULE | Condition::UGT | Condition::UGE => Some(left.cmp(&right)),
        _ => Some(ty.sign_extend(left).cmp(&ty.sign_extend(right))),
    };
    match condition {
        Condition::EQ => order.is_some_and(Ordering::is_eq),
        Condition::NE => order.is_none_or(Ordering::is_ne),
        Condition::LT | Condition::ULT => order.is_some_and(Ordering::is_lt),
        Condition::LE | Condition::ULE => order.is_some_and(Ordering::is_le),
        Condition::GT | Condition::UGT => order.is_some_and(Ordering::is_gt),
        _ => order.is_some_and(Ordering::is_ge),
    }
}

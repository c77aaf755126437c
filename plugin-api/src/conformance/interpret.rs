//! What IR means, written plainly. It gives the generated cases their expected results, and the
//! host's tests run code with it before and after optimising. So it must share no arithmetic with
//! any backend, or with the optimiser's folding of constants.
//!
//! It is not part of the stable interface. It panics on what no valid program does: an access
//! outside an object, a condition that is not 0 or 1, a mask that is not 0 or -1, or an endless loop.

use std::cmp::Ordering;
use std::ops::Range;

use crate::ir::{
    BinaryOp, Callee, Condition, Function, Module, Op, Opcode, Relation, SymbolId, Type, UnaryOp,
    Value,
};

/// An address is an object's number, and then an offset of this many bits.
const OFFSET_BITS: u32 = 32;
/// A call that runs more blocks than this is taken never to end.
const MAX_BLOCKS: u32 = 100_000;
/// What a slot holds at first, so that a read of it is not right by chance.
const JUNK: u8 = 0xAA;

/// Separate objects: an empty one at the null address, one for each symbol, and then the rest.
pub struct Memory(Vec<Vec<u8>>);

impl Memory {
    /// A module's data, without its relocations.
    pub fn new(module: &Module) -> Self {
        let mut memory = Self(vec![Vec::new(); 1 + module.symbols.len()]);
        for data in &module.data {
            let object = &mut memory.0[1 + data.symbol.index()];
            object.extend_from_slice(&data.bytes);
            object.resize(data.size as usize, 0);
        }
        memory
    }

    /// Adds an object, and gives its address.
    pub(super) fn add(&mut self, bytes: Vec<u8>) -> u64 {
        self.0.push(bytes);
        (self.0.len() as u64 - 1) << OFFSET_BITS
    }

    /// The bytes at these addresses.
    pub fn bytes(&mut self, addresses: Range<u64>) -> &mut [u8] {
        let Range { start, end } = addresses;
        let (object, offset) = (start >> OFFSET_BITS, start % (1 << OFFSET_BITS));
        &mut self.0[object as usize][offset as usize..][..(end - start) as usize]
    }
}

/// The address of a symbol.
pub fn address_of(symbol: SymbolId) -> u64 {
    u64::from(1 + symbol.0) << OFFSET_BITS
}

/// The symbol that an address points into.
pub fn symbol_at(address: u64) -> SymbolId {
    SymbolId((address >> OFFSET_BITS) as u32 - 1)
}

/// Something that a run does on its way.
pub enum Event<'a> {
    /// It calls an import with these arguments. That has no results, and may change memory.
    Import(&'a [u64], &'a mut Memory),
    /// A volatile access moves this value.
    Volatile(u64),
    /// A `store` writes these addresses.
    Store(Range<u64>),
    /// An instruction makes a vector.
    Vector,
}

/// Why a call did not return.
#[derive(Debug)]
pub enum Halt {
    /// A `fail_if` held.
    Failed {
        /// What it passed.
        arguments: Vec<u64>,
        /// The functions that were running, innermost first.
        backtrace: Vec<SymbolId>,
    },
    /// It divided by zero, or reached `unreachable`.
    Undefined,
}

/// Calls a function whose parameters and results are scalars.
pub fn run(
    module: &Module,
    function: &Function,
    arguments: &[u64],
    memory: &mut Memory,
    observe: &mut dyn FnMut(Event<'_>),
) -> Result<Vec<u64>, Halt> {
    let arguments = arguments.iter().copied().map(Bits::from).collect();
    let mut interpreter = Interpreter { module, memory, observe, running: Vec::new() };
    Ok(scalars(&interpreter.call(function, arguments)?))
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
    fn from_lanes(ty: Type, mut lane: impl FnMut(u32) -> u64) -> Self {
        let mut bits = Self::default();
        for index in 0..ty.lanes() {
            let start = index * ty.lane().bits();
            bits.0[start as usize / 64] |= ty.truncate(lane(index)) << (start % 64);
        }
        bits
    }

    /// Whether a truth value holds, or a lane of a mask.
    fn holds(self, ty: Type, lane: u32) -> bool {
        let (lane, truth) = if ty.is_vector() { (lane, -1) } else { (0, 1) };
        let number = ty.sign_extend(self.lane(ty, lane));
        assert!(number == 0 || number == truth, "{number} is no condition of type {ty}");
        number == truth
    }
}

fn scalars(values: &[Bits]) -> Vec<u64> {
    values.iter().map(|bits| bits.scalar()).collect()
}

struct Interpreter<'a> {
    module: &'a Module,
    memory: &'a mut Memory,
    observe: &'a mut dyn FnMut(Event<'_>),
    /// The functions that have been called and have not returned.
    running: Vec<SymbolId>,
}

impl Interpreter<'_> {
    fn call(&mut self, function: &Function, mut incoming: Vec<Bits>) -> Result<Vec<Bits>, Halt> {
        self.running.push(function.symbol);
        let outer_objects = self.memory.0.len();
        let slots = function.slots.iter().map(|slot| vec![JUNK; slot.size as usize]);
        let slots: Vec<_> = slots.map(|bytes| self.memory.add(bytes)).collect();
        let mut values = vec![Bits::default(); function.insts.len()];
        let mut block = function.blocks[0];
        for _ in 0..MAX_BLOCKS {
            values[block.start as usize..][..incoming.len()].copy_from_slice(&incoming);
            let mut results = Vec::new();
            for value in block.body() {
                values[value.index()] =
                    self.step(function, value, &values, &slots, &mut results)?;
                if function.ty(value).is_vector() {
                    (self.observe)(Event::Vector);
                }
            }
            let get = |value: Value| values[value.index()];
            let list = |list: &[Value]| list.iter().copied().map(get).collect();
            let edge = match function.op(block.terminator()) {
                Op::Jump(edge) => edge,
                Op::Branch { condition, if_true, .. } if get(condition).holds(Type::I8, 0) => {
                    if_true
                }
                Op::Branch { if_false, .. } => if_false,
                op @ Op::Switch { value, default, .. } => (op.edges().skip(1))
                    .find(|edge| function.edges[edge.index()].case == get(value).scalar())
                    .unwrap_or(default),
                Op::Return(results) => {
                    self.running.pop();
                    self.memory.0.truncate(outer_objects);
                    return Ok(list(results));
                }
                Op::Unreachable => return Err(Halt::Undefined),
                op => unreachable!("{op:?} is not a terminator"),
            };
            incoming = list(function.arguments(edge));
            block = function.blocks[function.target(edge).index()];
        }
        panic!("this never ends:\n{}", self.module.display_function(function))
    }

    fn call_symbol(&mut self, symbol: SymbolId, arguments: Vec<Bits>) -> Result<Vec<Bits>, Halt> {
        if let Some(callee) = self.module.functions.iter().find(|it| it.symbol == symbol) {
            return self.call(callee, arguments);
        }
        (self.observe)(Event::Import(&scalars(&arguments), self.memory));
        Ok(Vec::new())
    }

    /// Gives an instruction's value. `results` are the last call's.
    fn step(
        &mut self,
        function: &Function,
        value: Value,
        values: &[Bits],
        slots: &[u64],
        results: &mut Vec<Bits>,
    ) -> Result<Bits, Halt> {
        const NO_VALUE: Bits = Bits([0; 4]);
        let get = |value: Value| values[value.index()].scalar();
        let list = |list: &[Value]| list.iter().map(|it| values[it.index()]).collect::<Vec<_>>();
        let lane = |value: Value, lane| values[value.index()].lane(function.ty(value), lane);
        let holds = |value: Value, lane| values[value.index()].holds(function.ty(value), lane);
        let range = |address, offset: i32, size: u32| {
            let start = get(address).wrapping_add_signed(offset.into());
            start..start + u64::from(size)
        };
        let ty = function.ty(value);
        let each_lane = |compute: &dyn Fn(u32) -> u64| Bits::from_lanes(ty, compute);
        Ok(match function.op(value) {
            Op::Constant(bits) => each_lane(&|_| bits),
            Op::SymbolAddress(symbol) => address_of(symbol).into(),
            Op::SlotAddress(slot) => slots[slot.index()].into(),
            Op::Binary(opcode, _, divisor)
                if divides(opcode) && (0..ty.lanes()).any(|n| lane(divisor, n) == 0) =>
            {
                return Err(Halt::Undefined);
            }
            Op::Binary(opcode, left, right) => {
                each_lane(&|n| binary(opcode, ty.lane(), lane(left, n), lane(right, n)))
            }
            Op::Unary(Opcode::BITCAST, from) => values[from.index()],
            Op::Unary(Opcode::SPLAT, scalar) => each_lane(&|_| get(scalar)),
            Op::Unary(Opcode::SIGN_BITS, vector) => {
                let from = function.ty(vector);
                let bit = |n| u64::from(from.sign_extend(lane(vector, n)) < 0) << n;
                (0..from.lanes()).map(bit).sum::<u64>().into()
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
                each_lane(&|n| lane(if holds(condition, n) { if_true } else { if_false }, n))
            }
            Op::Vector(scalars) => each_lane(&|n| get(scalars[n as usize])),
            Op::Extract { vector, lane: n } => lane(vector, n).into(),
            Op::Insert { vector, lane: replaced, value } => {
                each_lane(&|n| if n == replaced { get(value) } else { lane(vector, n) })
            }
            Op::Shuffle { left, right, pattern } => each_lane(&|n| {
                let (index, count) = (u32::from(pattern[n as usize]), function.ty(left).lanes());
                lane(if index < count { left } else { right }, index % count)
            }),
            Op::Reduce(opcode, vector) => {
                let combine = |so_far, n| ty.truncate(binary(opcode, ty, so_far, lane(vector, n)));
                (1..function.ty(vector).lanes()).fold(lane(vector, 0), combine).into()
            }
            Op::Element { base, index, scale } => {
                get(base).wrapping_add(get(index).wrapping_mul(scale.into())).into()
            }
            Op::Load { address, offset, volatile } => {
                let mut bits = Bits::default();
                let bytes = self.memory.bytes(range(address, offset, ty.bytes()));
                for (word, bytes) in bits.0.iter_mut().zip(bytes.chunks(8)) {
                    *word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                }
                if volatile {
                    (self.observe)(Event::Volatile(bits.scalar()));
                }
                bits
            }
            Op::Result(index) => results[index as usize],
            Op::Store { address, offset, value, volatile } => {
                let (size, words) = (function.ty(value).bytes(), values[value.index()].0);
                (self.memory.bytes(range(address, offset, size)))
                    .copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..size as usize]);
                (self.observe)(Event::Store(range(address, offset, size)));
                if volatile {
                    (self.observe)(Event::Volatile(get(value)));
                }
                NO_VALUE
            }
            Op::Copy { to, from, size } => {
                let bytes = self.memory.bytes(range(from, 0, size)).to_vec();
                self.memory.bytes(range(to, 0, size)).copy_from_slice(&bytes);
                NO_VALUE
            }
            Op::Zero { to, size } => {
                self.memory.bytes(range(to, 0, size)).fill(0);
                NO_VALUE
            }
            Op::Call(call) => {
                let symbol = match call.callee {
                    Callee::Symbol(symbol) => symbol,
                    Callee::Address(address) => symbol_at(get(address)),
                };
                *results = self.call_symbol(symbol, list(call.arguments))?;
                NO_VALUE
            }
            Op::CallIf { condition, callee, arguments } if holds(condition, 0) => {
                self.call_symbol(callee, list(arguments))?;
                NO_VALUE
            }
            Op::FailIf { condition, arguments, .. } if holds(condition, 0) => {
                let backtrace = self.running.iter().rev().copied().collect();
                return Err(Halt::Failed { arguments: scalars(&list(arguments)), backtrace });
            }
            op @ (Op::Atomic { .. } | Op::ByValue { .. }) => {
                panic!("a case with {op:?} must give its own results")
            }
            Op::Parameter { .. }
            | Op::CallIf { .. }
            | Op::FailIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => NO_VALUE,
        })
    }
}

/// Whether its right operand must not be 0.
pub(super) fn divides(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SDIV | Opcode::UDIV | Opcode::SREM | Opcode::UREM)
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

fn binary(opcode: Opcode, ty: Type, left: u64, right: u64) -> u64 {
    let signed = |bits| i128::from(ty.sign_extend(bits));
    let count = (right % u64::from(ty.bits())) as u32;
    // Any NaN may come of it. Always giving the same one lets two runs be compared bit by bit.
    let floats = |apply: fn(f64, f64) -> f64| {
        let result = apply(float(ty, left), float(ty, right));
        float_bits(ty, if result.is_nan() { f64::NAN } else { result })
    };
    let left_if = |condition| if compare(condition, ty, left, right) { left } else { right };
    match opcode.binary() {
        BinaryOp::Add => left.wrapping_add(right),
        BinaryOp::Sub => left.wrapping_sub(right),
        BinaryOp::Mul => left.wrapping_mul(right),
        BinaryOp::Sdiv => (signed(left) / signed(right)) as u64,
        BinaryOp::Srem => (signed(left) % signed(right)) as u64,
        BinaryOp::Udiv => left / right,
        BinaryOp::Urem => left % right,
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
    }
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

//! Runs IR directly, sharing no arithmetic with the optimiser, and records all that can be seen.

mod vectors;

use std::ops::Range;

use flan_plugin_api::ir::{
    BlockId, Callee, Condition, Function, Module, Op, Opcode, SymbolId, Type, Value,
};

use crate::program::LIBRARY;

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The argument of each call of an import and each volatile store.
    pub trace: Vec<u64>,
    pub end: Result<Vec<u64>, Failure>,
    pub data: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    arguments: Vec<u64>,
    backtrace: Vec<String>,
}

/// An address is an object's number, then an offset of this many bits. A stray access panics.
const OFFSET_BITS: u32 = 32;

const MAX_BLOCKS: u32 = 100_000;

struct Machine<'a> {
    module: &'a Module,
    /// Nothing, then an object for each symbol, then the live slots.
    objects: Vec<Vec<u8>>,
    trace: Vec<u64>,
    vectors: Vec<Vec<u64>>,
    stores: Vec<Range<u64>>,
}

pub fn run(module: &Module, function: &Function, arguments: &[u64]) -> Outcome {
    observe(module, function, arguments).0
}

/// How a run went, in ways that an optimiser may change.
pub struct Observed {
    /// The addresses that each store wrote.
    pub stores: Vec<Range<u64>>,
    pub made_vectors: bool,
}

pub fn observe(module: &Module, function: &Function, arguments: &[u64]) -> (Outcome, Observed) {
    let mut objects = vec![Vec::new(); 1 + module.symbols.len()];
    for data in &module.data {
        objects[1 + data.symbol.index()] = data.bytes.to_vec();
        objects[1 + data.symbol.index()].resize(data.size as usize, 0);
    }
    let mut machine =
        Machine { module, objects, trace: Vec::new(), vectors: Vec::new(), stores: Vec::new() };
    let end = machine.call(function, arguments);
    let data = module.data.iter().map(|data| machine.objects[1 + data.symbol.index()].clone());
    let observed = Observed { stores: machine.stores, made_vectors: !machine.vectors.is_empty() };
    (Outcome { data: data.collect(), trace: machine.trace, end }, observed)
}

pub fn address_of(symbol: SymbolId) -> u64 {
    u64::from(1 + symbol.0) << OFFSET_BITS
}

fn symbol_at(address: u64) -> SymbolId {
    SymbolId((address >> OFFSET_BITS) as u32 - 1)
}

impl Machine<'_> {
    fn bytes(&mut self, address: u64, offset: i32, size: u32) -> &mut [u8] {
        let address = address.wrapping_add_signed(offset.into());
        &mut self.objects[(address >> OFFSET_BITS) as usize][address as u32 as usize..]
            [..size as usize]
    }

    fn store(&mut self, address: u64, offset: i32, bytes: &[u8]) {
        let start = address.wrapping_add_signed(offset.into());
        self.stores.push(start..start + bytes.len() as u64);
        self.bytes(start, 0, bytes.len() as u32).copy_from_slice(bytes);
    }

    fn call(&mut self, function: &Function, arguments: &[u64]) -> Result<Vec<u64>, Failure> {
        let first_slot = self.objects.len();
        self.objects.extend(function.slots.iter().map(|slot| vec![0xAA; slot.size as usize]));
        let mut result = self.run_blocks(function, arguments.to_vec(), first_slot as u64);
        self.objects.truncate(first_slot);
        let name = &self.module.symbol(function.symbol).name;
        if let Err(failure) = &mut result
            && !name.starts_with(LIBRARY)
        {
            failure.backtrace.push(name.to_string());
        }
        result
    }

    /// An import records its arguments and changes the first byte of the first data.
    fn call_symbol(&mut self, symbol: SymbolId, arguments: &[u64]) -> Result<Vec<u64>, Failure> {
        if let Some(callee) = self.module.functions.iter().find(|callee| callee.symbol == symbol) {
            return self.call(callee, arguments);
        }
        self.trace.extend(arguments);
        self.objects[1 + self.module.data[0].symbol.index()][0] ^= self.trace.len() as u8;
        Ok(Vec::new())
    }

    fn fail(&self, mut arguments: Vec<u64>) -> Failure {
        let inlined = arguments.remove(1);
        let names = if inlined == 0 { "" } else { &self.module.symbol(symbol_at(inlined)).name };
        Failure { arguments, backtrace: names.split('.').skip(1).map(String::from).collect() }
    }

    fn run_blocks(
        &mut self,
        function: &Function,
        mut passed: Vec<u64>,
        first_slot: u64,
    ) -> Result<Vec<u64>, Failure> {
        let mut values = vec![0; function.insts.len()];
        let mut block = BlockId(0);
        for _ in 0..MAX_BLOCKS {
            let range = function.blocks[block.index()];
            for (index, value) in (range.start..range.end).map(Value).enumerate() {
                let get = |value: Value| values[value.index()];
                let list =
                    |list: &[Value]| list.iter().map(|&value| get(value)).collect::<Vec<_>>();
                let ty = function.ty(value);
                let mut taken = None;
                let mut bits = 0;
                match function.op(value) {
                    _ if let Some(result) = self.run_on_vectors(function, value, get) => {
                        bits = result
                    }
                    Op::Parameter { .. } => bits = passed[index],
                    Op::Result(position) => bits = passed[position as usize],
                    Op::Constant(constant) => bits = constant,
                    Op::SymbolAddress(symbol) => bits = address_of(symbol),
                    Op::SlotAddress(slot) => bits = (first_slot + u64::from(slot.0)) << OFFSET_BITS,
                    Op::Binary(opcode, left, right) => {
                        bits = binary(opcode, ty, get(left), get(right))
                    }
                    Op::Unary(opcode, from) => {
                        bits = unary(opcode, function.ty(from), ty, get(from))
                    }
                    Op::Compare(condition, left, right) => {
                        bits = compare(condition, function.ty(left), get(left), get(right)).into();
                    }
                    Op::Select { condition, if_true, if_false } => {
                        bits = get([if_false, if_true][get(condition) as usize]);
                    }
                    Op::Element { base, index, scale } => {
                        bits = get(base).wrapping_add(get(index).wrapping_mul(scale.into()));
                    }
                    Op::Load { address, offset, volatile } => {
                        let bytes = self.bytes(get(address), offset, ty.bytes());
                        bits =
                            bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                        self.trace.extend(volatile.then_some(bits));
                    }
                    Op::Store { address, offset, value, volatile } => {
                        let size = function.ty(value).bytes();
                        let bytes = &get(value).to_le_bytes()[..size as usize];
                        self.store(get(address), offset, bytes);
                        self.trace.extend(volatile.then_some(get(value)));
                    }
                    Op::Copy { to, from, size } => {
                        let bytes = self.bytes(get(from), 0, size).to_vec();
                        self.bytes(get(to), 0, size).copy_from_slice(&bytes);
                    }
                    Op::Zero { to, size } => self.bytes(get(to), 0, size).fill(0),
                    Op::Atomic { .. } => unreachable!("no random program has one"),
                    Op::Call(call) => {
                        let symbol = match call.callee {
                            Callee::Symbol(symbol) => symbol,
                            Callee::Address(address) => symbol_at(get(address)),
                        };
                        passed = self.call_symbol(symbol, &list(call.arguments))?;
                    }
                    Op::FailIf { condition, .. } | Op::CallIf { condition, .. }
                        if get(condition) == 0 => {}
                    Op::FailIf { arguments, .. } => return Err(self.fail(list(arguments))),
                    Op::CallIf { callee, arguments, .. } => {
                        drop(self.call_symbol(callee, &list(arguments))?)
                    }
                    Op::Jump(edge) => taken = Some(edge),
                    Op::Branch { condition, if_true, if_false } => {
                        taken = Some([if_false, if_true][get(condition) as usize]);
                    }
                    op @ Op::Switch { value, default, .. } => {
                        let mut cases = op.edges().skip(1);
                        let case =
                            cases.find(|edge| function.edges[edge.index()].case == get(value));
                        taken = case.or(Some(default));
                    }
                    Op::Return(results) => return Ok(list(results)),
                    op => panic!("cannot run {op:?}"),
                }
                if let Some(edge) = taken {
                    (block, passed) = (function.target(edge), list(function.arguments(edge)));
                } else if ty != Type::VOID {
                    values[value.index()] = if ty.is_vector() { bits } else { ty.truncate(bits) };
                }
            }
        }
        panic!("this never ends:\n{}", self.module.display_function(function))
    }
}

fn binary(opcode: Opcode, ty: Type, left: u64, right: u64) -> u64 {
    macro_rules! integer {
        ($unsigned:ty, $signed:ty) => {{
            let (a, b) = (left as $unsigned, right as $unsigned);
            u64::from(match opcode {
                Opcode::ADD => a.wrapping_add(b),
                Opcode::SUB => a.wrapping_sub(b),
                Opcode::MUL => a.wrapping_mul(b),
                Opcode::SDIV => (a as $signed).wrapping_div(b as $signed) as $unsigned,
                Opcode::SREM => (a as $signed).wrapping_rem(b as $signed) as $unsigned,
                Opcode::UDIV => a / b,
                Opcode::UREM => a % b,
                Opcode::AND => a & b,
                Opcode::OR => a | b,
                Opcode::XOR => a ^ b,
                Opcode::SHL => a.wrapping_shl(right as u32),
                Opcode::USHR => a.wrapping_shr(right as u32),
                Opcode::SSHR => (a as $signed).wrapping_shr(right as u32) as $unsigned,
                _ => a.rotate_left(right as u32),
            })
        }};
    }
    macro_rules! float {
        ($float:ty, $bits:ty) => {{
            let (a, b) = (<$float>::from_bits(left as $bits), <$float>::from_bits(right as $bits));
            let result = match opcode {
                Opcode::FADD => a + b,
                Opcode::FSUB => a - b,
                Opcode::FMUL => a * b,
                _ => a / b,
            };
            // Rust leaves open which NaN it gives.
            u64::from(if result.is_nan() { <$float>::NAN } else { result }.to_bits())
        }};
    }
    match ty {
        Type::I8 => integer!(u8, i8),
        Type::I16 => integer!(u16, i16),
        Type::I32 => integer!(u32, i32),
        Type::I64 => integer!(u64, i64),
        Type::F32 => float!(f32, u32),
        _ => float!(f64, u64),
    }
}

fn real(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn unary(opcode: Opcode, from: Type, to: Type, bits: u64) -> u64 {
    macro_rules! to_float {
        ($number:expr) => {
            if to == Type::F32 {
                ($number as f32).to_bits().into()
            } else {
                ($number as f64).to_bits()
            }
        };
    }
    let (signed, number) = (from.sign_extend(bits), real(from, bits));
    match (opcode, to) {
        (Opcode::NEG, _) => 0_u64.wrapping_sub(bits),
        (Opcode::NOT, _) => !bits,
        (Opcode::POPCOUNT, _) => bits.count_ones().into(),
        (Opcode::FNEG, _) => bits ^ 1 << (to.bits() - 1),
        (Opcode::FABS, _) => to.truncate(bits << 1) >> 1,
        (Opcode::SQRT, _) => to_float!(number.sqrt()),
        (Opcode::FLOOR, _) => to_float!(number.floor()),
        (Opcode::CEIL, _) => to_float!(number.ceil()),
        (Opcode::FLOAT_RESIZE, _) => to_float!(number),
        (Opcode::SEXT, _) => signed as u64,
        (Opcode::SINT_TO_FLOAT, _) => to_float!(signed),
        (Opcode::UINT_TO_FLOAT, _) => to_float!(bits),
        (Opcode::FLOAT_TO_SINT, Type::I8) => number as i8 as u64,
        (Opcode::FLOAT_TO_SINT, Type::I16) => number as i16 as u64,
        (Opcode::FLOAT_TO_SINT, Type::I32) => number as i32 as u64,
        (Opcode::FLOAT_TO_SINT, _) => number as i64 as u64,
        (Opcode::FLOAT_TO_UINT, Type::I8) => (number as u8).into(),
        (Opcode::FLOAT_TO_UINT, Type::I16) => (number as u16).into(),
        (Opcode::FLOAT_TO_UINT, Type::I32) => (number as u32).into(),
        (Opcode::FLOAT_TO_UINT, _) => number as u64,
        _ => bits,
    }
}

fn compare(condition: Condition, ty: Type, left: u64, right: u64) -> bool {
    fn answer<T: PartialOrd>(condition: Condition, left: T, right: T) -> bool {
        match condition {
            Condition::EQ => left == right,
            Condition::NE => left != right,
            Condition::LT | Condition::ULT => left < right,
            Condition::LE | Condition::ULE => left <= right,
            Condition::GT | Condition::UGT => left > right,
            _ => left >= right,
        }
    }
    match condition {
        _ if ty.is_float() => answer(condition, real(ty, left), real(ty, right)),
        Condition::ULT | Condition::ULE | Condition::UGT | Condition::UGE => {
            answer(condition, left, right)
        }
        _ => answer(condition, ty.sign_extend(left), ty.sign_extend(right)),
    }
}

//! Random modules in the shapes that lowering makes, with defined behaviour and short loops.

use fastrand::Rng;
use flan_plugin_api::ir::{
    BlockId, Builder, Call, Callee, Condition, Convention, Data, EdgeId, Module, Op, Opcode,
    Region, SlotId, SymbolId, SymbolKind, Type, Value, Visibility,
};

use crate::program::LIBRARY;

/// Every function takes these, then a pointer to [`OBJECT_SIZE`] bytes, a function to call (the
/// first, which never calls its own), and how deep it may recurse. It returns [`RESULTS`].
pub const VARIABLES: [Type; 6] = [Type::I64, Type::I64, Type::I32, Type::I8, Type::F64, Type::F32];
const RESULTS: [Type; 2] = [Type::I32, Type::I64];
const INTEGERS: [Type; 6] = [Type::I8, Type::I16, Type::I32, Type::I32, Type::I64, Type::I64];
const OBJECT_SIZE: u32 = 64;
const FUNCTIONS: u32 = 4;
/// Symbols 0 and 1 are writable data, and 2 is read-only.
const HEADERS: SymbolId = SymbolId(0);
const REPORT: SymbolId = SymbolId(3);
const FIRST_FUNCTION: u32 = 4;

pub fn module(seed: u64) -> Module {
    let mut random = Rng::with_seed(seed);
    let mut module = Module::default();
    for index in 0..3 {
        let symbol = module.declare(&format!("g{index}"), SymbolKind::DATA, Visibility::LOCAL);
        let bytes = (0..OBJECT_SIZE).map(|index| if index % 8 == 0 { random.u8(..9) } else { 0 });
        let (size, bytes, writable) = (OBJECT_SIZE, bytes.collect(), index < 2);
        module.data.push(Data { symbol, size, align: 8, writable, bytes, ..Data::default() });
    }
    module.declare("report", SymbolKind::FUNCTION, Visibility::DEFAULT);
    for index in 0..FUNCTIONS {
        let name = format!("{}f{index}", if random.u8(..3) == 0 { LIBRARY } else { "" });
        let symbol = module.declare(&name, SymbolKind::FUNCTION, Visibility::LOCAL);
        let mut generator = Generator {
            random: random.fork(),
            fuel: random.u32(2..12 << index.min(2)),
            callees: index,
            ..Generator::default()
        };
        generator.function();
        module.functions.push(generator.builder.finish(symbol, Convention::PRIVATE, &RESULTS));
    }
    module
}

/// An edge that is not yet connected, with the variables and dominating values as it leaves them.
struct Pending {
    edge: EdgeId,
    variables: Vec<Value>,
    values: Vec<Value>,
}

#[derive(Default)]
struct OpenLoop {
    breaks: Vec<Pending>,
    continues: Vec<Pending>,
}

#[derive(Default)]
struct Generator {
    random: Rng,
    builder: Builder,
    fuel: u32,
    callees: u32,
    recurses: bool,
    pointer: Value,
    closure: Value,
    depth: Value,
    variables: Vec<Value>,
    /// Values that dominate the current block.
    values: Vec<Value>,
    loops: Vec<OpenLoop>,
}

impl Generator {
    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }

    fn push(&mut self, ty: Type, op: Op<'_>) -> Value {
        let value = self.builder.push(ty, op);
        self.values.push(value);
        value
    }

    fn with_constant(&mut self, opcode: Opcode, left: Value, bits: u64) -> Value {
        let ty = self.builder.ty(left);
        let right = self.builder.constant(ty, bits);
        self.push(ty, Op::Binary(opcode, left, right))
    }

    fn function(&mut self) {
        self.builder.start_block(false);
        self.variables = VARIABLES.map(|ty| self.builder.parameter(ty)).to_vec();
        self.pointer = self.builder.parameter(Type::PTR);
        self.closure = self.builder.parameter(Type::PTR);
        self.depth = self.builder.parameter(Type::I64);
        self.recurses = self.callees > 0 && self.one_in(4);
        if self.recurses {
            let zero = self.builder.constant(Type::I64, 0);
            let test = self.push(Type::I8, Op::Compare(Condition::EQ, self.depth, zero));
            let [stop, go_on] = self.branch(test);
            self.join(vec![stop]);
            self.leave();
            self.join(vec![go_on]);
        }
        for _ in 0..2 {
            let slot = self.builder.slot(OBJECT_SIZE, 8);
            let to = self.builder.push(Type::PTR, Op::SlotAddress(slot));
            self.builder.effect(Op::Zero { to, size: OBJECT_SIZE });
        }
        while self.fuel > 0 {
            if !self.statement() {
                return;
            }
        }
        self.leave();
    }

    fn leave(&mut self) {
        let tag = self.random.u64(..3);
        let tag =
            if self.one_in(4) { self.variables[2] } else { self.builder.constant(Type::I32, tag) };
        let sum = self
            .builder
            .push(Type::I64, Op::Binary(Opcode::XOR, self.variables[0], self.variables[1]));
        self.builder.effect(Op::Return(&[tag, sum]));
    }

    fn constant(&mut self, ty: Type) -> Value {
        let number = self.pick(&[0.0, -0.0, 1.0, 2.0, 0.1, -4.0, 300.5, 1e19, f64::INFINITY]);
        let bits = match (ty, self.random.u8(..8)) {
            (Type::F32, _) => (number as f32).to_bits().into(),
            (Type::F64, _) => number.to_bits(),
            (_, 0) => (1_u64 << (ty.bits() - 1)).wrapping_add_signed(self.random.i64(-3..2)),
            (_, 1) => (1 << self.random.u32(..ty.bits())) - self.random.u64(..2),
            (_, 2) => self.random.u64(..),
            _ => self.random.i64(-2..9) as u64,
        };
        self.builder.constant(ty, bits)
    }

    /// A value that exists already, most often a recent one, or else a constant.
    fn leaf(&mut self, ty: Type) -> Value {
        let (skipped, from_variables) = (self.random.usize(..3), self.one_in(2));
        let source = if from_variables { &self.variables } else { &self.values };
        let found = source
            .iter()
            .rev()
            .filter(|&&value| self.builder.ty(value) == ty)
            .take(skipped + 1)
            .last();
        found.copied().filter(|_| !self.one_in(6)).unwrap_or_else(|| self.constant(ty))
    }

    fn expression(&mut self, ty: Type, depth: u32) -> Value {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty) };
        match self.random.u8(..12) {
            0 | 1 => self.leaf(ty),
            2 | 3 => {
                let ((address, offset), volatile) = (self.address(false), self.one_in(20));
                let value = self.push(ty, Op::Load { address, offset, volatile });
                if self.builder.op(address) == Op::SymbolAddress(HEADERS) {
                    self.builder.set_region(Region::HEADER);
                }
                value
            }
            4 | 5 => {
                let from = self.pick(&[ty, Type::I8, Type::I32, Type::I64, Type::F32, Type::F64]);
                let opcodes: Vec<_> =
                    Opcode::ALL.iter().copied().filter(|op| op.converts(from, ty)).collect();
                let (opcode, operand) = (self.pick(&opcodes), self.expression(from, depth));
                self.push(ty, Op::Unary(opcode, operand))
            }
            6 => {
                let (condition, if_true, if_false) =
                    (self.test(), self.expression(ty, depth), self.leaf(ty));
                self.push(ty, Op::Select { condition, if_true, if_false })
            }
            7 if ty.is_integer() && self.one_in(3) => self.rotation(ty),
            _ => self.arithmetic(ty, depth),
        }
    }

    fn rotation(&mut self, ty: Type) -> Value {
        let (value, count) = (self.leaf(ty), self.leaf(ty));
        let width = self.builder.constant(ty, ty.bits().into());
        let rest = self.push(ty, Op::Binary(Opcode::SUB, width, count));
        let up = self.push(ty, Op::Binary(Opcode::SHL, value, count));
        let down = self.push(ty, Op::Binary(Opcode::USHR, value, rest));
        let opcode = self.pick(&[Opcode::OR, Opcode::XOR, Opcode::ADD]);
        self.push(ty, Op::Binary(opcode, up, down))
    }

    fn arithmetic(&mut self, ty: Type, depth: u32) -> Value {
        let (first, last) =
            if ty.is_float() { (Opcode::FADD, Opcode::FDIV) } else { (Opcode::ADD, Opcode::ROTL) };
        let opcode =
            Opcode(if self.one_in(4) { first.0 } else { self.random.u8(first.0..=last.0) });
        let left = self.expression(ty, depth);
        let mut right = if self.one_in(2) { self.constant(ty) } else { self.expression(ty, depth) };
        if (Opcode::SDIV.0..=Opcode::UREM.0).contains(&opcode.0) {
            if !self.one_in(8) && self.builder.op(right) == Op::Constant(0) || self.one_in(2) {
                right = self.with_constant(Opcode::OR, right, 2);
            }
            let zero = self.builder.constant(ty, 0);
            self.check(Condition::EQ, right, zero);
        }
        self.push(ty, Op::Binary(opcode, left, right))
    }

    fn check(&mut self, condition: Condition, left: Value, right: Value) {
        let condition = self.builder.push(Type::I8, Op::Compare(condition, left, right));
        let site = self.builder.constant(Type::I64, condition.0.into());
        let inlined = self.builder.constant(Type::PTR, 0);
        let arguments = &[site, inlined, self.variables[0]];
        self.builder.effect(Op::FailIf { condition, callee: REPORT, arguments });
    }

    fn test(&mut self) -> Value {
        let ty = self.pick(&[
            Type::I64,
            Type::I64,
            Type::I64,
            Type::I32,
            Type::I32,
            Type::I8,
            Type::F64,
        ]);
        let conditions: Vec<_> =
            Condition::ALL.iter().copied().filter(|it| it.applies_to(ty)).collect();
        let (condition, depth) = (self.pick(&conditions), self.random.u32(..2));
        let left = self.expression(ty, depth);
        let right = if self.one_in(2) { self.constant(ty) } else { self.leaf(ty) };
        let test = self.push(Type::I8, Op::Compare(condition, left, right));
        if self.one_in(6) { self.with_constant(Opcode::XOR, test, 1) } else { test }
    }

    fn object(&mut self, writable: bool) -> Value {
        let op = match self.random.u32(..7) {
            0 => return self.pointer,
            1 | 2 => Op::SymbolAddress(SymbolId(self.random.u32(..3 - u32::from(writable)))),
            slot => Op::SlotAddress(SlotId(slot % 2)),
        };
        self.builder.push(Type::PTR, op)
    }

    /// An address and offset with room for eight bytes.
    fn address(&mut self, writable: bool) -> (Value, i32) {
        let (base, offset) = (self.object(writable), self.pick(&[0, 0, 0, 8, 8, 16, 4]));
        if !self.one_in(4) {
            return (base, offset);
        }
        let (scale, mut index) = (self.pick(&[1, 4, 8, 8, 12, 16]), self.leaf(Type::I64));
        let length = u64::from(40 / scale + 1);
        if !self.one_in(6) {
            index = self.with_constant(Opcode::UREM, index, length);
        }
        let length = self.builder.constant(Type::I64, length);
        self.check(Condition::UGE, index, length);
        (self.builder.push(Type::PTR, Op::Element { base, index, scale }), offset)
    }

    /// Returns whether control goes on, as do the other statements.
    fn statement(&mut self) -> bool {
        self.fuel = self.fuel.saturating_sub(1);
        match self.random.u8(..20) {
            0..4 if self.fuel > 0 => return self.conditional(),
            4..7 if self.fuel > 0 && self.loops.len() < 3 => return self.repeat(),
            7 if self.fuel > 0 => return self.switch(),
            8..10 if self.callees > 0 => self.call(),
            10..13 => {
                let ty = match self.random.u8(..4) {
                    0 => self.pick(&INTEGERS),
                    1 => self.pick(&VARIABLES),
                    _ => Type::I64,
                };
                let (value, (address, offset)) = (self.expression(ty, 1), self.address(true));
                let volatile = self.one_in(20);
                self.builder.effect(Op::Store { address, offset, value, volatile });
                if matches!(self.builder.op(address), Op::SlotAddress(_)) {
                    self.builder.set_region(Region::CONTENT);
                }
            }
            13 => {
                let (to, size) = (self.object(true), self.pick(&[6, 8, 16, 24, 24, OBJECT_SIZE]));
                let op = if self.one_in(2) {
                    Op::Zero { to, size }
                } else {
                    Op::Copy { to, from: self.object(false), size }
                };
                self.builder.effect(op);
            }
            14 => {
                let (condition, value) = (self.test(), self.leaf(Type::I64));
                self.builder.effect(Op::CallIf { condition, callee: REPORT, arguments: &[value] });
            }
            _ => {
                let (index, depth) = (self.random.usize(..VARIABLES.len()), self.random.u32(..3));
                self.variables[index] = self.expression(VARIABLES[index], depth);
            }
        }
        true
    }

    fn statements(&mut self) -> bool {
        (0..self.random.u8(..4)).all(|_| self.statement())
    }

    fn call(&mut self) {
        let itself = self.recurses && self.one_in(2);
        let symbol = SymbolId(
            FIRST_FUNCTION + if itself { self.callees } else { self.random.u32(..self.callees) },
        );
        let mut arguments = VARIABLES.map(|ty| self.leaf(ty)).to_vec();
        arguments.push(self.object(true));
        let first = self.builder.push(Type::PTR, Op::SymbolAddress(SymbolId(FIRST_FUNCTION)));
        arguments.push(self.pick(&[first, first, self.closure]));
        arguments.push(if itself {
            self.with_constant(Opcode::SUB, self.depth, 1)
        } else {
            self.depth
        });
        let callee = match self.random.u8(..5) {
            0 => Callee::Address(self.builder.push(Type::PTR, Op::SymbolAddress(symbol))),
            1 => Callee::Address(self.closure),
            _ => Callee::Symbol(symbol),
        };
        let (convention, arguments) = (Convention::PRIVATE, arguments.as_slice());
        self.builder.effect(Op::Call(Call { callee, convention, variadic: false, arguments }));
        self.variables[2] = self.push(Type::I32, Op::Result(0));
        self.variables[0] = self.push(Type::I64, Op::Result(1));
    }

    fn pending(&mut self, edge: EdgeId) -> Pending {
        Pending { edge, variables: self.variables.clone(), values: self.values.clone() }
    }

    fn jump(&mut self) -> Pending {
        let edge = self.builder.edge();
        self.builder.effect(Op::Jump(edge));
        self.pending(edge)
    }

    fn branch(&mut self, condition: Value) -> [Pending; 2] {
        let (if_true, if_false) = (self.builder.edge(), self.builder.edge());
        self.builder.effect(Op::Branch { condition, if_true, if_false });
        [self.pending(if_true), self.pending(if_false)]
    }

    fn join(&mut self, edges: Vec<Pending>) -> bool {
        let Some(first) = edges.first() else { return false };
        let cold = self.one_in(20);
        let block = self.builder.start_block(cold);
        let differs =
            |&index: &usize| edges.iter().any(|it| it.variables[index] != first.variables[index]);
        let changed: Vec<_> = (0..VARIABLES.len()).filter(differs).collect();
        (self.variables, self.values) = (first.variables.clone(), first.values.clone());
        self.values.retain(|value| edges.iter().all(|edge| edge.values.contains(value)));
        for &index in &changed {
            self.variables[index] = self.builder.parameter(VARIABLES[index]);
            self.values.push(self.variables[index]);
        }
        for pending in &edges {
            let arguments: Vec<_> = changed.iter().map(|&index| pending.variables[index]).collect();
            self.builder.connect(pending.edge, block, &arguments);
        }
        true
    }

    /// One arm of a conditional or switch. Returns its edge to the join, if it has one.
    fn arm(&mut self, edges: Vec<Pending>) -> Option<Pending> {
        self.join(edges);
        if self.one_in(2) {
            self.variables[2] = self.constant(Type::I32);
        }
        self.statements().then_some(())?;
        let level = self.random.usize(..self.loops.len().max(1));
        match self.random.u8(..10) {
            0 => self.leave(),
            choice @ 1..4 if !self.loops.is_empty() => {
                let (edge, open) = (self.jump(), &mut self.loops[level]);
                if choice == 1 { &mut open.continues } else { &mut open.breaks }.push(edge);
            }
            _ => return Some(self.jump()),
        }
        None
    }

    fn conditional(&mut self) -> bool {
        let test = self.test();
        let [mut if_true, if_false] = self.branch(test);
        let mut otherwise = vec![if_false];
        if let Op::Compare(first, left, _) = self.builder.op(test)
            && self.one_in(2)
        {
            self.join(vec![if_true]);
            let right = self.constant(self.builder.ty(left));
            let condition = self.pick(&[first, first.swapped(), first.negated()]);
            let test = self.push(Type::I8, Op::Compare(condition, left, right));
            let mut edges = self.branch(test);
            edges.rotate_left(self.random.usize(..2));
            let [stay, leave] = edges;
            if_true = stay;
            otherwise.push(leave);
        }
        let mut ends = Vec::from_iter(self.arm(vec![if_true]));
        if self.one_in(2) {
            ends.extend(otherwise);
        } else {
            ends.extend(self.arm(otherwise));
        }
        let goes_on = self.join(ends);
        if goes_on && self.one_in(8) {
            let constant = self.constant(Type::I32);
            self.check(Condition::EQ, self.variables[2], constant);
        }
        goes_on
    }

    fn switch(&mut self) -> bool {
        let (value, cases) = (self.variables[2], self.random.u32(1..5));
        let edges: Vec<_> =
            (0..=cases).map(|case| self.builder.case_edge(case.saturating_sub(1).into())).collect();
        self.builder.effect(Op::Switch { value, default: edges[0], cases });
        let mut arms: [Vec<Pending>; 3] = Default::default();
        for edge in edges {
            arms[self.random.usize(..3)].push(self.pending(edge));
        }
        let ends = arms
            .into_iter()
            .filter(|arm| !arm.is_empty())
            .filter_map(|arm| self.arm(arm))
            .collect();
        self.join(ends)
    }

    /// A loop that counts up or down over a few numbers, anywhere in the counter's type.
    fn repeat(&mut self) -> bool {
        let ty = self.pick(&[Type::I64, Type::I64, Type::I32, Type::I8]);
        let (step, condition) = self.pick(&[
            (1, Condition::LT),
            (1, Condition::LT),
            (1, Condition::ULT),
            (1, Condition::NE),
            (-1_i64, Condition::GT),
            (2, Condition::LT),
            (-1, Condition::GE),
        ]);
        let first = if self.one_in(2) { self.constant(ty) } else { self.leaf(ty) };
        let mut turns = self.leaf(ty);
        turns = self.with_constant(Opcode::AND, turns, 3);
        let distance = self.with_constant(Opcode::MUL, turns, step as u64);
        let mut bound = self.push(ty, Op::Binary(Opcode::ADD, first, distance));
        if condition == Condition::GE {
            // A bound of MIN would never be passed.
            bound = self.with_constant(Opcode::OR, bound, 1);
        }

        let entry = self.jump();
        let header = self.builder.start_block(false);
        self.variables = VARIABLES.map(|ty| self.builder.parameter(ty)).to_vec();
        let counter = self.builder.parameter(ty);
        self.values.extend(self.variables.iter().chain([&counter]));
        self.connect_to_header(entry, header, first);
        if self.one_in(3) {
            self.expression(Type::I64, 2);
        }
        let test = self.push(Type::I8, Op::Compare(condition, counter, bound));
        let [stay, exit] = self.branch(test);
        self.loops.push(OpenLoop { breaks: vec![exit], continues: Vec::new() });
        self.join(vec![stay]);
        let next = self.with_constant(Opcode::ADD, counter, step as u64);
        self.values.push(counter);
        let end = self.statements().then(|| self.jump());
        let OpenLoop { breaks, mut continues } = self.loops.pop().expect("it was pushed above");
        // Without a last back edge of its own, the loop could end inside one that it holds.
        if (end.is_none() || self.one_in(2)) && self.join(std::mem::take(&mut continues)) {
            continues.push(self.jump());
        }
        for edge in continues.into_iter().chain(end) {
            self.connect_to_header(edge, header, next);
        }
        self.join(breaks)
    }

    fn connect_to_header(&mut self, mut pending: Pending, header: BlockId, counter: Value) {
        pending.variables.push(counter);
        self.builder.connect(pending.edge, header, &pending.variables);
    }
}

//! Random programs, for the register allocator. A function keeps a set of variables live from
//! start to end, often more than there are registers, through branches, loops, swaps and calls.

use fastrand::Rng;

use super::edges::edges;
use super::{INTEGERS, Writer, commas, constant, emit, pick, shuffles, vector_types};
use crate::conformance::interpret::{divides, float_bits};
use crate::ir::{Condition, MAX_RESULTS, Opcode, Type};

const NUMBERS: [Type; 8] =
    [Type::I8, Type::I16, Type::I32, Type::I32, Type::I64, Type::I64, Type::F32, Type::F64];

/// The slot is this large, so that an access at any [`Generator::place`] is within it.
const SLOT_BYTES: usize = 104;

/// Writes a program whose vectors have at most `vector_bytes`.
pub(super) fn write(out: &mut Writer, seed: u64, vector_bytes: u32) {
    emit!(out, "import function @flan.test.spy");
    let mut random = Rng::with_seed(seed);
    // A few vector types, so that each has several variables, and their lanes.
    let mut types = NUMBERS.to_vec();
    if vector_bytes != 0 {
        let vectors: Vec<_> = vector_types(vector_bytes).collect();
        types = vec![Type::I64];
        for _ in 0..random.usize(1..5) {
            let vector = pick(&mut random, &vectors);
            types.extend([vector, vector, vector, vector.lane()]);
        }
    }
    let mut generator =
        Generator { out, random, types, callees: Vec::new(), variables: Vec::new() };
    for _ in 0..2 {
        generator.callee();
    }
    generator.main();
}

#[derive(Clone)]
struct Callee {
    name: String,
    parameters: Vec<Type>,
    results: Vec<Type>,
}

struct Generator<'a> {
    out: &'a mut Writer,
    random: Rng,
    /// What a variable's type is picked from.
    types: Vec<Type>,
    callees: Vec<Callee>,
    /// The type of each variable, and the operand that holds it now.
    variables: Vec<(Type, String)>,
}

impl Generator<'_> {
    fn types(&mut self, count: usize) -> Vec<Type> {
        (0..count).map(|_| pick(&mut self.random, &self.types)).collect()
    }

    /// The bits of a scalar, or of one lane.
    fn any_bits(&mut self, ty: Type) -> u64 {
        let ty = ty.lane();
        match self.random.u8(..3) {
            0 => pick(&mut self.random, &edges(ty)),
            _ if ty.is_float() => float_bits(ty, self.random.f64() * 200.0 - 100.0),
            _ => ty.truncate(self.random.u64(..) >> self.random.u32(..64)),
        }
    }

    /// Writes a function up to its first statement.
    fn start(&mut self, header: &str, parameters: &[Type], results: &[Type]) {
        self.variables = parameters.iter().map(|&ty| (ty, self.out.fresh("%"))).collect();
        let declared = commas(self.variables.iter().map(|(ty, name)| format!("{name}: {ty}")));
        emit!(self.out, "{header}({declared}) -> {} {{", commas(results));
        emit!(self.out, "slot $integers size {SLOT_BYTES} align 8  slot $lanes size 32 align 1");
        emit!(self.out, "zero $integers, {SLOT_BYTES}");
    }

    fn body(&mut self, statements: usize) {
        let all: Vec<usize> = (0..self.variables.len()).collect();
        self.statements(statements, &all, 0);
    }

    fn callee(&mut self) {
        let counts = (self.random.usize(1..20), self.random.usize(1..=MAX_RESULTS));
        let (parameters, results) = (self.types(counts.0), self.types(counts.1));
        let name = self.out.fresh("@callee");
        self.start(&format!("local function noinline {name}"), &parameters, &results);
        self.body(3);
        let returned = commas(results.iter().map(|&ty| self.operand(ty)));
        emit!(self.out, "return {returned} }}");
        self.callees.push(Callee { name, parameters, results });
    }

    fn main(&mut self) {
        let count = pick(&mut self.random, &[4, 9, 16, 30, 50]);
        let types = self.types(count);
        let parameters: Vec<_> = types.iter().map(|ty| ty.lane()).collect();
        self.start("function c @main", &parameters, &[Type::I64]);
        let vectors: Vec<_> =
            types.iter().map(|&ty| ty.is_vector().then(|| self.vector(ty))).collect();
        for ((variable, ty), vector) in self.variables.iter_mut().zip(types).zip(vectors) {
            if let Some(vector) = vector {
                *variable = (ty, self.out.value(ty, vector));
            }
        }
        self.body(16);
        let mut hash = "i64 0".to_owned();
        for (ty, operand) in &self.variables {
            hash = if ty.is_vector() {
                emit!(self.out, "store [$lanes], {operand}");
                self.out.hash_vector_at(&hash, *ty, "$lanes")
            } else {
                self.out.hash(&hash, *ty, operand)
            };
        }
        for offset in (0..SLOT_BYTES).step_by(8) {
            let word = self.out.value(Type::I64, format!("load [$integers + {offset}]"));
            hash = self.out.hash(&hash, Type::I64, &word);
        }
        emit!(self.out, "return {hash} }}");
        for _ in 0..12 {
            let arguments: Vec<u64> = parameters.iter().map(|&ty| self.any_bits(ty)).collect();
            self.out.call("main", &arguments);
        }
    }

    /// A variable of this type, or sometimes a constant.
    fn operand(&mut self, ty: Type) -> String {
        let matching: Vec<_> = self.variables.iter().filter(|it| it.0 == ty).collect();
        if matching.is_empty() || self.random.u8(..6) == 0 {
            return constant(ty, self.any_bits(ty));
        }
        pick(&mut self.random, &matching).1.clone()
    }

    fn any_operand(&mut self) -> (Type, String) {
        pick(&mut self.random, &self.variables)
    }

    fn comparison(&mut self, ty: Type, left: &str) -> String {
        let conditions: Vec<_> = Condition::ALL.iter().filter(|it| it.applies_to(ty)).collect();
        let (condition, right) = (pick(&mut self.random, &conditions), self.operand(ty));
        let result = if ty.is_vector() { ty.mask() } else { Type::I8 };
        self.out.value(result, format!("compare {condition} {left}, {right}"))
    }

    fn truth(&mut self) -> String {
        let (ty, left) = self.any_operand();
        let compared = self.comparison(ty, &left);
        if !ty.is_vector() {
            return compared;
        }
        let bits = self.out.value(Type::I32, format!("sign_bits {compared}"));
        self.comparison(Type::I32, &bits)
    }

    fn vector(&mut self, ty: Type) -> String {
        format!("vector {}", commas((0..ty.lanes()).map(|_| self.operand(ty.lane()))))
    }

    /// An instruction that moves lanes about, or chooses among them.
    fn lane_instruction(&mut self, ty: Type, depth: u32) -> String {
        let (lane, first) = (self.random.u32(..ty.lanes()), self.expression(ty, depth - 1));
        match self.random.u8(..8) {
            0 => self.vector(ty),
            1 => format!("insert {first}, {lane}, {}", self.expression(ty.lane(), depth - 1)),
            2 | 3 => {
                let mask = self.comparison(ty, &first);
                format!("select {mask}, {}, {}", self.operand(ty), self.operand(ty))
            }
            4 => format!("splat {}", self.expression(ty.lane(), depth - 1)),
            _ => {
                let like = self.types.iter().filter(|it| it.is_vector() && it.lane() == ty.lane());
                let from = *self.random.choice(like.collect::<Vec<_>>()).unwrap_or(&ty);
                let left = if from == ty { first } else { self.operand(from) };
                let kind = self.random.u32(..shuffles::KINDS);
                let pattern = shuffles::pattern(&mut self.random, kind, from, ty);
                format!("shuffle {left}, {}, {pattern:?}", self.operand(from))
            }
        }
    }

    /// An instruction that makes a scalar of a vector.
    fn lane_of(&mut self, from: Type, vector: &str) -> String {
        let opcodes: Vec<_> = Opcode::ALL.iter().filter(|it| it.reduces(from)).collect();
        match self.random.bool() {
            true => format!("reduce {} {vector}", pick(&mut self.random, &opcodes)),
            false => format!("extract {vector}, {}", self.random.u32(..from.lanes())),
        }
    }

    /// An address in the slot. No float goes there, since the bits of a NaN are not defined.
    fn place(&mut self) -> String {
        let any = self.operand(Type::I64);
        let index = self.out.value(Type::I64, format!("and {any}, i64 7"));
        let scale = pick(&mut self.random, &[1, 2, 3, 4, 8]);
        let address = self.out.value(Type::PTR, format!("element $integers, {index}, {scale}"));
        format!("[{address} + {}]", self.random.u8(..16))
    }

    fn expression(&mut self, ty: Type, depth: u32) -> String {
        if depth == 0 {
            return self.operand(ty);
        }
        let (from, source) = self.any_operand();
        let shows_nan_bits = |opcode| {
            matches!(opcode, Opcode::BITCAST | Opcode::SIGN_BITS) && from.lane().is_float()
        };
        let conversions: Vec<_> = (Opcode::ALL.iter())
            .filter(|&&opcode| opcode.converts(from, ty) && !shows_nan_bits(opcode))
            .collect();
        let instruction = match self.random.u8(..10) {
            0..=2 if !conversions.is_empty() => {
                let source =
                    if self.random.bool() { source } else { self.expression(from, depth - 1) };
                format!("{} {source}", pick(&mut self.random, &conversions))
            }
            3 => format!("select {}, {}, {}", self.truth(), self.operand(ty), self.operand(ty)),
            4 if ty.lane().is_integer() => format!("load {}", self.place()),
            5 | 6 if ty.is_vector() => self.lane_instruction(ty, depth),
            5..=7 if from.is_vector() && from.lane() == ty => self.lane_of(from, &source),
            _ => {
                let opcodes: Vec<_> = Opcode::ALL.iter().filter(|it| it.combines(ty)).collect();
                let opcode = *pick(&mut self.random, &opcodes);
                let (left, mut right) =
                    (self.expression(ty, depth - 1), self.expression(ty, depth / 2));
                if divides(opcode) {
                    right = self.out.value(ty, format!("or {right}, {ty} 1"));
                }
                format!("{opcode} {left}, {right}")
            }
        };
        self.out.value(ty, instruction)
    }

    /// Writes statements that assign only the variables in `writable`.
    fn statements(&mut self, count: usize, writable: &[usize], depth: u32) {
        for _ in 0..count {
            let target = pick(&mut self.random, writable);
            let ty = self.variables[target].0;
            match self.random.u8(..if depth < 3 { 16 } else { 12 }) {
                0..=4 => self.variables[target].1 = self.expression(ty, 2),
                5..=7 => {
                    let others: Vec<_> =
                        writable.iter().filter(|&&it| self.variables[it].0 == ty).collect();
                    self.variables.swap(target, *pick(&mut self.random, &others));
                }
                8 => {
                    let ty =
                        if ty.is_vector() { ty.mask() } else { pick(&mut self.random, &INTEGERS) };
                    let (value, place) = (self.expression(ty, 1), self.place());
                    emit!(self.out, "store {place}, {value}");
                }
                9 => {
                    let arguments =
                        commas([Type::I64, Type::I32, Type::I64].map(|ty| self.operand(ty)));
                    let truth = self.truth();
                    emit!(self.out, "call_if {truth}, @flan.test.spy({arguments})");
                }
                10 | 11 => self.call(writable),
                12..=13 => self.choice(writable, depth),
                _ => self.repeat(writable, depth),
            }
        }
    }

    fn call(&mut self, writable: &[usize]) {
        if self.callees.is_empty() || self.random.u8(..3) == 0 {
            let arguments = commas([Type::F64, Type::I64].map(|ty| self.operand(ty)));
            return emit!(self.out, "call c @flan.test.spy({arguments})");
        }
        let Callee { name, parameters, results } = pick(&mut self.random, &self.callees);
        let arguments = commas(parameters.iter().map(|&ty| self.operand(ty)));
        let results: Vec<_> = results.iter().map(|&ty| (ty, self.out.fresh("%"))).collect();
        let call = pick(&mut self.random, &["call", "call", "call_indirect"]);
        let defined = commas(results.iter().map(|(ty, name)| format!("{name}: {ty}")));
        emit!(self.out, "{defined} = {call} {name}({arguments})");
        for result in results {
            let matching = writable.iter().filter(|&&index| self.variables[index].0 == result.0);
            if let Some(&index) = self.random.choice(matching.collect::<Vec<_>>()) {
                self.variables[index] = result;
            }
        }
    }

    /// Some of `writable`: the variables that a nested block may assign, and so passes along edges.
    fn subset(&mut self, writable: &[usize]) -> Vec<usize> {
        let mut subset = writable.to_vec();
        self.random.shuffle(&mut subset);
        subset.truncate(self.random.usize(1..=writable.len()));
        subset
    }

    fn edge_arguments(&self, carried: &[usize]) -> String {
        commas(carried.iter().map(|&index| &self.variables[index].1))
    }

    fn block_parameters(&mut self, carried: &[usize]) -> String {
        commas(carried.iter().map(|&index| {
            let (ty, name) = &mut self.variables[index];
            *name = self.out.fresh("%");
            format!("{name}: {ty}")
        }))
    }

    fn choice(&mut self, writable: &[usize], depth: u32) {
        let (carried, label) = (self.subset(writable), self.out.fresh("choice"));
        let arms = self.random.usize(1..=4);
        if arms <= 2 {
            let (truth, arguments) = (self.truth(), self.edge_arguments(&carried));
            let other =
                if arms == 1 { format!("{label}({arguments})") } else { format!("{label}_1") };
            emit!(self.out, "branch {truth}, {label}_0, {other}");
        } else {
            let ty = pick(&mut self.random, &INTEGERS);
            let any = self.operand(ty);
            let value = self.out.value(ty, format!("and {any}, {ty} 7"));
            let cases = commas((1..7).map(|case| format!("{case} -> {label}_{}", case % arms)));
            emit!(self.out, "switch {value}, {label}_0, {cases}");
        }
        let before = self.variables.clone();
        for arm in 0..arms {
            emit!(self.out, "{}{label}_{arm}:", pick(&mut self.random, &["", "", "", "cold "]));
            let count = self.random.usize(0..4);
            self.statements(count, &carried, depth + 1);
            emit!(self.out, "jump {label}({})", self.edge_arguments(&carried));
            self.variables.clone_from(&before);
        }
        let parameters = self.block_parameters(&carried);
        emit!(self.out, "{label}({parameters}):");
    }

    /// A counted loop, tested at its top or at its bottom.
    fn repeat(&mut self, writable: &[usize], depth: u32) {
        let (carried, label) = (self.subset(writable), self.out.fresh("loop"));
        let (turns, count) = (self.random.u8(1..4), self.random.usize(1..6));
        emit!(self.out, "jump {label}(i32 {turns}, {})", self.edge_arguments(&carried));
        let parameters = self.block_parameters(&carried);
        emit!(self.out, "{label}(%{label}: i32, {parameters}):");
        let test = format!("%{label}_more = compare gt %{label}, i32 0  branch %{label}_more");
        let at_header = self.random.bool().then(|| self.variables.clone());
        if at_header.is_some() {
            emit!(self.out, "{test}, {label}_body, {label}_done  {label}_body:");
        }
        self.statements(count, &carried, depth + 1);
        let left = self.out.value(Type::I32, format!("sub %{label}, i32 1"));
        let back = format!("{label}({left}, {})", self.edge_arguments(&carried));
        match at_header {
            Some(variables) => {
                emit!(self.out, "jump {back}  {label}_done:");
                self.variables = variables;
            }
            None => emit!(self.out, "{test}, {back}, {label}_done  {label}_done:"),
        }
    }
}

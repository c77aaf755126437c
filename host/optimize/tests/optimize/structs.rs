//! Random arithmetic on the fields of structs that may overlap does the same when it is packed.

use fastrand::Rng;
use flan_plugin_api::conformance::interpret::address_of;
use flan_plugin_api::ir::{self, Type};

use crate::kernels::{MEMORY_BYTES, Operand, Writer};
use crate::program::{Settings, optimize_as};
use crate::random::seeds;
use crate::vectorized::{compare, random_memory, random_scalars};

const POINTERS: usize = 3;

/// Writes each statement once for every field, with the same random choices, or nearly.
struct Generator {
    out: Writer,
    ty: Type,
    /// The values that each field's code may use.
    fields: Vec<Vec<Operand>>,
}

impl Generator {
    fn for_each_field(&mut self, mut write: impl FnMut(&mut Writer, u32)) {
        let (seed, is_odd) = (self.out.random.u64(..), self.out.one_in(16));
        let mut order: Vec<_> = (0..self.fields.len()).collect();
        if self.out.one_in(6) {
            self.out.random.shuffle(&mut order);
        }
        for field in order {
            let own = Rng::with_seed(seed ^ u64::from(is_odd && field == 1));
            let random = std::mem::replace(&mut self.out.random, own);
            std::mem::swap(&mut self.out.values, &mut self.fields[field]);
            write(&mut self.out, field as u32);
            std::mem::swap(&mut self.out.values, &mut self.fields[field]);
            self.out.random = random;
        }
    }

    /// Loads, computes and stores, each field in turn, as far as each is asked for.
    fn statement(&mut self, loads: bool, computes: bool, stores: bool) {
        let ty = self.ty;
        self.for_each_field(|out, field| {
            let place = |out: &mut Writer| {
                let (pointer, shift) = (out.random.usize(..POINTERS), out.pick(&[0, 0, 0, 1, 8]));
                format!("[%p{pointer} + {}]", (field + shift) * ty.bytes())
            };
            let source = place(out);
            if loads {
                let name = out.define(ty, format!("load {source}"));
                out.values.push(Operand { name, ty });
            }
            if computes {
                out.compute(ty);
            }
            if stores {
                let target = if out.one_in(2) { source } else { place(out) };
                out.line(format!("store {target}, {}", out.values[out.values.len() - 1].name));
            }
        });
    }

    fn newest(&self) -> String {
        self.fields.iter().map(|values| format!(", {}", values[values.len() - 1].name)).collect()
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.out.random.u32(2..7) {
            match self.out.random.u8(..16) {
                0..=2 => self.statement(true, false, false),
                3 => self.statement(false, true, true),
                4 => self.statement(true, true, true),
                5 if depth > 0 => self.repeat(depth - 1),
                // One field's value for all, as the length is in normalising.
                6 => {
                    let values = &self.fields[self.out.random.usize(..self.fields.len())];
                    let shared = values[values.len() - 1].clone();
                    self.fields.iter_mut().for_each(|values| values.push(shared.clone()));
                    self.statement(true, true, false);
                }
                // Each field takes its neighbour's value, and adds or subtracts it, as in a rotation.
                8 => {
                    let newest = self.fields.iter().map(|values| values[values.len() - 1].clone());
                    let mut others = Vec::from_iter(newest);
                    others.rotate_left(1);
                    let (ty, prefix) = (self.ty, if self.ty.is_float() { "f" } else { "" });
                    for (values, other) in self.fields.iter_mut().zip(others) {
                        let (own, opcode) =
                            (&values[values.len() - 1], self.out.pick(&["add", "sub"]));
                        let code = format!("{prefix}{opcode} {}, {}", own.name, other.name);
                        values.push(Operand { name: self.out.define(ty, code), ty });
                    }
                }
                7 => self.for_each_field(|out, field| {
                    if field == 1 {
                        let (value, pointer) =
                            (out.operand(Type::I8), out.random.usize(..POINTERS));
                        let test = out.define(Type::I8, format!("compare gt {value}, i8 100"));
                        let (check, store) = (
                            format!("fail_if {test}, @fail(i64 1, ptr 0)"),
                            format!("store [%p{pointer} + 5], {value}"),
                        );
                        let line = if out.one_in(2) { check } else { store };
                        out.line(line);
                    }
                }),
                _ => self.statement(false, true, false),
            }
        }
    }

    /// A loop that carries a struct.
    fn repeat(&mut self, depth: u32) {
        let [top, after, count] = ["top", "after", "%count"].map(|prefix| self.out.fresh(prefix));
        let mut header = format!("jump {top}(%turns{})\n{top}({count}: i64", self.newest());
        for values in &mut self.fields {
            let name = self.out.fresh("%carried");
            header += &format!(", {name}: {}", self.ty);
            values.push(Operand { name, ty: self.ty });
        }
        self.out.line(header + "):");
        self.statement(true, true, false);
        self.statements(depth);
        let left = self.out.define(Type::I64, format!("sub {count}, i64 1"));
        let more = self.out.define(Type::I8, format!("compare gt {left}, i64 0"));
        self.out.line(format!("branch {more}, {top}({left}{}), {after}\n{after}:", self.newest()));
    }
}

fn function(seed: u64) -> String {
    let mut out = Writer::new(seed);
    let ty = out.pick(&[Type::F32, Type::F32, Type::F64, Type::I32, Type::I16]);
    let count = if ty == Type::I16 { 8 } else { out.pick(&[2, 3, 4, 4, 4, 8]) };
    out.values.retain(|value| value.ty == ty);
    let pointers: String = (0..POINTERS).map(|index| format!("%p{index}: ptr, ")).collect();
    out.line(format!("import function @fail data @memory size {MEMORY_BYTES} align 8 writable"));
    out.line(format!(
        "function @structs({pointers}%turns: i64, {}) -> {ty} {{",
        Writer::scalar_parameters()
    ));
    let mut generator = Generator { fields: vec![out.values.clone(); count], out, ty };
    generator.statement(true, false, false);
    generator.statements(2);
    generator.statement(false, true, true);
    let Generator { mut out, fields, .. } = generator;
    out.values.clone_from(&fields[1]);
    let result = out.operand(ty);
    out.text + &format!("return {result} }}")
}

#[test]
fn packed_fields_behave_the_same() {
    let mut packed = 0;
    for seed in seeds().step_by(3) {
        let text = function(seed);
        let mut module = ir::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(ir::verify(&module), Ok(()), "seed {seed}:\n{module}");
        let vector_bytes = if seed % 2 == 0 { 16 } else { 32 };
        let mut optimized = optimize_as(&module, Settings { vector_bytes, ..Settings::default() });
        let (mut random, origin) = (Rng::with_seed(!seed), address_of(module.data[0].symbol));
        // The structs are the same one, overlap in part, or lie apart.
        let runs = [0, 4, 500].map(|spread| {
            let pointers = [(); POINTERS].map(|()| origin + 4 * random.u64(0..=spread));
            let arguments =
                [&pointers[..], &[random.u64(1..4)], &random_scalars(&mut random)].concat();
            compare([&mut module, &mut optimized], &random_memory(&mut random), &arguments, seed)
        });
        packed += usize::from(runs.contains(&true));
    }
    assert!(packed > seeds().count() / 15, "only {packed} functions were packed");
}

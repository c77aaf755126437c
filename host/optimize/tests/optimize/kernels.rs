//! Random counted loops over arrays that may overlap or be too short, as text.
//!
//! `@kernel` takes a table of `(address, length)` pairs, the counter's start and limit, and one
//! scalar of each type. It touches an element only if its index is below the length.

use std::fmt::Write;

use fastrand::Rng;
use flan_plugin_api::ir::Type;

pub const TYPES: [Type; 6] = [Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64];
/// Two pages, so that running off the end is a fault that the interpreter notices.
pub const MEMORY_BYTES: u32 = 8192;
/// An index is the counter, or this less the counter, plus up to [`REACH`].
pub const MIRROR: i64 = 150;
pub const REACH: i64 = 3;

/// An array of structs whose fields have one type.
#[derive(Clone, Copy)]
pub struct Array {
    pub ty: Type,
    pub fields: u32,
    pub is_mirrored: bool,
}

pub struct Kernel {
    pub text: String,
    pub arrays: Vec<Array>,
    pub counter: Type,
    pub step: i64,
    /// The counter's start and limit, if they are constants in the text.
    pub fixed: Option<(i64, i64)>,
}

#[derive(Clone)]
pub struct Operand {
    pub name: String,
    pub ty: Type,
}

/// Writes instructions, and keeps the values that they may use.
pub struct Writer {
    pub random: Rng,
    pub text: String,
    pub values: Vec<Operand>,
    names: u32,
}

impl Writer {
    pub fn new(seed: u64) -> Self {
        let values = TYPES.map(|ty| Operand { name: format!("%{ty}"), ty }).to_vec();
        Self { random: Rng::with_seed(seed), text: String::new(), values, names: 0 }
    }

    pub fn scalar_parameters() -> String {
        TYPES.map(|ty| format!("%{ty}: {ty}")).join(", ")
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub fn line(&mut self, line: impl std::fmt::Display) {
        writeln!(self.text, "{line}").unwrap();
    }

    pub fn define(&mut self, ty: Type, instruction: impl std::fmt::Display) -> String {
        let name = self.fresh("%v");
        self.line(format!("{name}: {ty} = {instruction}"));
        name
    }

    pub fn constant(&mut self, ty: Type) -> String {
        if ty.is_float() {
            return format!("{ty} {:?}", self.pick(&[0.0, -0.0, 1.0, 0.25, -3.5, 300.0, 1e10]));
        }
        let number = self.pick(&[
            0,
            0,
            1,
            2,
            3,
            7,
            100,
            127,
            128,
            255,
            256,
            32767,
            65535,
            -1,
            -128,
            1 << 31,
        ]);
        format!("{ty} {}", ty.sign_extend(number as u64))
    }

    pub fn convert(&mut self, Operand { name, ty: from }: Operand, to: Type) -> String {
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == to => return name,
            (true, true) => "float_resize",
            _ if from.bytes() == to.bytes() && self.one_in(6) && to.is_float() => "bitcast",
            (true, false) => self.pick(&["float_to_sint", "float_to_uint"]),
            (false, true) => self.pick(&["sint_to_float", "sint_to_float", "uint_to_float"]),
            _ if from.bytes() > to.bytes() => "trunc",
            _ => self.pick(&["sext", "zext"]),
        };
        self.define(to, format!("{opcode} {name}"))
    }

    /// One of the values so far, most often a recent one.
    pub fn operand(&mut self, ty: Type) -> String {
        let recent = if self.one_in(4) { 0 } else { self.values.len().saturating_sub(3) };
        let value = self.values[self.random.usize(recent..self.values.len())].clone();
        self.convert(value, ty)
    }

    fn operand_or_constant(&mut self, ty: Type) -> String {
        if self.one_in(3) { self.constant(ty) } else { self.operand(ty) }
    }

    fn comparison(&mut self, ty: Type, left: &str, right: &str) -> String {
        let conditions = ["lt", "gt", "le", "ge", "eq", "ne", "ult", "ugt", "ule", "uge"];
        let condition = self.pick(&conditions[..if ty.is_float() { 6 } else { 10 }]);
        self.define(Type::I8, format!("compare {condition} {left}, {right}"))
    }

    pub fn test(&mut self, ty: Type) -> String {
        let (left, right) = (self.operand(ty), self.operand_or_constant(ty));
        let test = self.comparison(ty, &left, &right);
        if !self.one_in(5) {
            return test;
        }
        let other = if self.one_in(3) { "i8 1".into() } else { self.test(ty) };
        let opcode = self.pick(&["and", "or", "xor"]);
        self.define(Type::I8, format!("{opcode} {test}, {other}"))
    }

    /// Adds one piece of arithmetic to the values.
    pub fn compute(&mut self, ty: Type) {
        let (left, right) = (self.operand(ty), self.operand_or_constant(ty));
        let instruction = match self.random.u8(..12) {
            0 => format!("select {}, {left}, {right}", self.test(ty)),
            1 => format!("select {}, {left}, {right}", self.comparison(ty, &left, &right)),
            2 if ty.is_float() => {
                format!("{} {left}", self.pick(&["fneg", "fabs", "sqrt", "floor", "ceil"]))
            }
            _ if ty.is_float() => {
                format!("{} {left}, {right}", self.pick(&["fadd", "fsub", "fmul", "fdiv"]))
            }
            2 => format!("{} {left}", self.pick(&["neg", "not"])),
            3 => {
                let signed = if self.one_in(2) {
                    self.define(ty, format!("sub {left}, {right}"))
                } else {
                    left
                };
                let negative = self.define(Type::I8, format!("compare lt {signed}, {ty} 0"));
                format!("select {negative}, {}, {signed}", self.define(ty, format!("neg {signed}")))
            }
            4 | 5 => {
                let count = if self.one_in(8) {
                    format!("%{ty}")
                } else {
                    format!("{ty} {}", self.random.u32(1..ty.bits().min(20)))
                };
                format!(
                    "{} {left}, {count}",
                    self.pick(&["shl", "ushr", "sshr", "ushr", "sshr", "rotl"])
                )
            }
            6 => {
                let (opcode, divisor) =
                    (self.pick(&["sdiv", "udiv", "srem", "urem"]), self.pick(&[3, 4, 10, 127]));
                format!("{opcode} {left}, {ty} {divisor}")
            }
            7 if ty != Type::I8 => format!("zext {}", self.test(ty)),
            _ => {
                format!("{} {left}, {right}", self.pick(&["add", "sub", "mul", "and", "or", "xor"]))
            }
        };
        let name = self.define(ty, instruction);
        self.values.push(Operand { name, ty });
    }
}

/// Where a kernel's loop tests its counter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tested {
    AtTop,
    AtBottom,
    /// At the bottom, from where a second back edge starts the count again, once.
    InLaps,
}

struct Generator {
    out: Writer,
    arrays: Vec<Array>,
    /// The type that most arithmetic is done in.
    main_type: Type,
    /// Each with the opcode that it is updated by, or the comparison that picks it.
    totals: Vec<(Operand, &'static str)>,
    /// Whether the table is read again for each access, as it is for a Vec behind a pointer.
    rereads: bool,
}

pub fn kernel(seed: u64) -> Kernel {
    let mut out = Writer::new(seed);
    let (main_type, usual) = (out.pick(&TYPES), out.pick(&TYPES));
    let arrays = (0..out.random.usize(1..5)).map(|_| Array {
        ty: if out.one_in(3) { out.pick(&TYPES) } else { usual },
        fields: if out.one_in(4) { out.random.u32(2..6) } else { 1 },
        is_mirrored: out.one_in(12),
    });
    let arrays: Vec<_> = arrays.collect();
    let counter = if out.one_in(5) { Type::I32 } else { Type::I64 };
    let step = if out.one_in(6) { out.pick(&[-1, -1, 2, 3]) } else { 1 };
    let fixed = out.one_in(6).then(|| (out.random.i64(0..3), out.pick(&[9, 16, 33, 64, 101])));
    let (start, limit) = match fixed {
        Some((start, limit)) => (format!("{counter} {start}"), format!("{counter} {limit}")),
        None => ("%start".into(), "%limit".into()),
    };
    let (start, limit) = if step < 0 { (limit, start) } else { (start, limit) };
    let totals = (0..out.pick(&[0, 0, 1, 1, 2])).map(|index| {
        let ty = if out.one_in(2) { out.pick(&TYPES) } else { main_type };
        let integer =
            ["add", "add", "add", "sub", "xor", "or", "and", "mul", "lt", "gt", "ult", "uge"];
        let update = out.pick(if ty.is_float() { &["fadd", "fsub", "lt"] } else { &integer });
        (Operand { name: format!("%total{index}"), ty }, update)
    });
    let totals: Vec<_> = totals.collect();
    let list = |show: &dyn Fn(&Operand) -> String| {
        totals.iter().map(|(it, _)| format!(", {}", show(it))).collect::<String>()
    };

    let results = list(&|total| total.ty.to_string());
    let scalars = Writer::scalar_parameters();
    out.line(format!("function @kernel(%table: ptr, %start: {counter}, %limit: {counter}, {scalars}) -> {counter}{results} {{"));
    for index in 0..arrays.len() {
        out.line(format!(
            "%base{index}: ptr = load [%table + {}] %length{index}: i64 = load [%table + {}]",
            16 * index,
            16 * index + 8
        ));
    }
    out.line(format!("jump top({start}, i8 1, %i32{})", list(&|total| format!("%{}", total.ty))));
    out.line(format!(
        "top(%i: {counter}, %is_first_lap: i8, %ramp: i32{}):",
        list(&|total| format!("{}: {}", total.name, total.ty))
    ));
    // A loop that misses its limit ends at a bounds check.
    let condition = match step {
        -1 => out.pick(&["gt", "ge", "ugt", "ne"]),
        _ => out.pick(&["lt", "lt", "le", "ult", "ule", "ne"]),
    };
    let tested = out.pick(&[Tested::AtTop, Tested::AtTop, Tested::AtTop, Tested::AtBottom]);
    let tested = if out.one_in(16) { Tested::InLaps } else { tested };
    if tested == Tested::AtTop {
        out.line(format!("%more = compare {condition} %i, {limit} branch %more, body, done body:"));
    }
    out.line(if counter == Type::I64 { "%index = add %i, i64 0" } else { "%index: i64 = sext %i" });
    out.values.extend(
        [("%i", counter), ("%ramp", Type::I32)].map(|(name, ty)| Operand { name: name.into(), ty }),
    );

    let rereads = out.one_in(4);
    let mut generator = Generator { out, arrays, main_type, totals: totals.clone(), rereads };
    generator.load();
    generator.statements(2..9, 2);
    if totals.is_empty() {
        generator.store();
    }
    (0..totals.len()).for_each(|index| generator.update(index));
    let Generator { mut out, arrays, totals: updated, .. } = generator;
    let next: String = updated.iter().map(|(total, _)| format!(", {}", total.name)).collect();
    let climb = out.pick(&["i32 3", "%i32"]);
    out.line(format!("%next = add %i, {counter} {step} %higher = add %ramp, {climb}"));
    let back = format!("top(%next, %is_first_lap, %higher{next})");
    let test = format!("%more = compare {condition} %next, {limit} branch %more, {back}");
    out.line(match tested {
        Tested::AtTop => format!("jump {back}"),
        Tested::AtBottom => format!("{test}, done"),
        Tested::InLaps => {
            format!("{test}, lap lap: branch %is_first_lap, top({start}, i8 0, %ramp{next}), done")
        }
    });
    // After a test at the bottom, the totals of the last turn's start and of its end are in reach.
    let is_updated = tested != Tested::AtTop && !out.one_in(4);
    let results = if is_updated { next } else { list(&|total| total.name.clone()) };
    out.line(format!("done: return %i{results} }}"));
    let head = format!("import function @fail data @memory size {MEMORY_BYTES} align 8 writable\n");
    Kernel { text: head + &out.text, arrays, counter, step, fixed }
}

impl Generator {
    fn statements(&mut self, count: std::ops::Range<u32>, depth: u32) {
        for _ in 0..self.out.random.u32(count) {
            match self.out.random.u8(..16) {
                0..=3 => self.load(),
                4 | 5 => self.store(),
                6 | 7 if depth > 0 => self.choice(depth - 1),
                8 if !self.totals.is_empty() => {
                    let index = self.out.random.usize(..self.totals.len());
                    self.update(index);
                }
                9 if self.out.one_in(2) => self.oddity(),
                _ => {
                    let ty =
                        if self.out.one_in(5) { self.out.pick(&TYPES) } else { self.main_type };
                    self.out.compute(ty);
                }
            }
        }
    }

    /// What a vectoriser must notice and leave alone, or else get right.
    fn oddity(&mut self) {
        match self.out.random.u8(..6) {
            4 => {
                let name = self.out.define(Type::I32, "mul %ramp, %i32");
                self.out.values.push(Operand { name, ty: Type::I32 });
            }
            // A column of a table, whose rows' length is known only when it runs.
            5 => {
                let row = self.out.define(Type::I64, "srem %i64, i64 3");
                let index = self.out.define(Type::I64, format!("mul %index, {row}"));
                let (element, test) = self.element(0, &index);
                self.out.line(format!("fail_if {test}, @fail(i64 3, ptr 0, %index)"));
                self.load_from(0, &element);
                self.store_to(0, &element);
            }
            0 => self.out.values.extend(self.totals.first().map(|(total, _)| total.clone())),
            1 => {
                let value = self.out.operand(Type::I8);
                let test = self.out.define(Type::I8, format!("compare eq {value}, i8 77"));
                self.out.line(format!("fail_if {test}, @fail(i64 1, ptr 0, %index)"));
            }
            2 => {
                let index = self.out.random.usize(..self.arrays.len());
                let (element, test) = self.element(index, "i64 2");
                self.out.line(format!("fail_if {test}, @fail(i64 2, ptr 0, %index)"));
                self.load_from(index, &element);
            }
            _ => self.guarded_load(),
        }
    }

    /// The address of an element, and the test that it is out of bounds.
    fn element(&mut self, array: usize, index: &str) -> (String, String) {
        let Array { ty, fields, .. } = self.arrays[array];
        let (base, length) = match self.rereads {
            true => (
                self.out.define(Type::PTR, format!("load [%table + {}]", 16 * array)),
                self.out.define(Type::I64, format!("load [%table + {}]", 16 * array + 8)),
            ),
            false => (format!("%base{array}"), format!("%length{array}")),
        };
        let test = self.out.define(Type::I8, format!("compare uge {index}, {length}"));
        (
            self.out.define(Type::PTR, format!("element {base}, {index}, {}", ty.bytes() * fields)),
            test,
        )
    }

    fn near_element(&mut self, array: usize) -> (String, String) {
        let shift = if self.out.one_in(4) { self.out.random.i64(0..=REACH) } else { 0 };
        let index = match self.arrays[array].is_mirrored {
            true => format!("sub i64 {}, %index", MIRROR + shift),
            false => format!("add %index, i64 {shift}"),
        };
        let index = self.out.define(Type::I64, index);
        self.element(array, &index)
    }

    fn checked_element(&mut self) -> (usize, String) {
        let array = self.out.random.usize(..self.arrays.len());
        let (element, test) = self.near_element(array);
        let place = self.out.random.u32(10..);
        self.out.line(format!("fail_if {test}, @fail(i64 {place}, ptr 0, %index)"));
        (array, element)
    }

    fn load(&mut self) {
        let (array, element) = self.checked_element();
        self.load_from(array, &element);
    }

    fn load_from(&mut self, array: usize, element: &str) {
        let Array { ty, fields, .. } = self.arrays[array];
        for _ in 0..self.out.random.u32(1..=fields) {
            let offset = self.out.random.u32(..fields) * ty.bytes();
            let name = self.out.define(ty, format!("load [{element} + {offset}]"));
            self.out.values.push(Operand { name, ty });
        }
    }

    /// A load that only a branch keeps within its array, as with a raw pointer.
    fn guarded_load(&mut self) {
        let array = self.out.random.usize(..self.arrays.len());
        let (ty, (element, test)) = (self.arrays[array].ty, self.near_element(array));
        let [inside, after, name] = ["inside", "after", "%v"].map(|prefix| self.out.fresh(prefix));
        self.out.line(format!("branch {test}, {after}(%{ty}), {inside}\n{inside}:"));
        let loaded = self.out.define(ty, format!("load [{element}]"));
        self.out.line(format!("jump {after}({loaded})\n{after}({name}: {ty}):"));
        self.out.values.push(Operand { name, ty });
    }

    fn store(&mut self) {
        let (array, element) = self.checked_element();
        self.store_to(array, &element);
    }

    fn store_to(&mut self, array: usize, element: &str) {
        let Array { ty, fields, .. } = self.arrays[array];
        for field in (0..fields).skip(self.out.one_in(4).into()) {
            let value = self.out.operand(ty);
            self.out.line(format!("store [{element} + {}], {value}", field * ty.bytes()));
        }
    }

    fn update(&mut self, index: usize) {
        let (Operand { name, ty }, update) = self.totals[index].clone();
        let value = self.out.operand(ty);
        self.totals[index].0.name = if matches!(update, "lt" | "gt" | "ult" | "uge") {
            let test = self.out.define(Type::I8, format!("compare {update} {value}, {name}"));
            self.out.define(ty, format!("select {test}, {value}, {name}"))
        } else {
            self.out.define(ty, format!("{update} {name}, {value}"))
        };
    }

    fn choice(&mut self, depth: u32) {
        let ty = self.main_type;
        let shared = self.out.one_in(2).then(|| self.checked_element());
        let [yes, no, after] = ["yes", "no", "after"].map(|prefix| self.out.fresh(prefix));
        if self.out.one_in(8) {
            let value = self.out.operand(Type::I8);
            self.out.line(format!("switch {value}, {no}, 0 -> {yes}, 3 -> {yes}"));
        } else {
            let test = self.out.test(ty);
            self.out.line(format!("branch {test}, {yes}, {no}"));
        }
        let (values, totals) = (self.out.values.clone(), self.totals.clone());
        for arm in [yes, no] {
            self.out.line(format!("{arm}:"));
            self.statements(0..3, depth);
            if let Some((array, element)) = shared.as_ref().filter(|_| !self.out.one_in(4)) {
                self.load_from(*array, element);
                self.out.compute(ty);
                self.store_to(*array, element);
            }
            let value = self.out.operand(ty);
            let passed: String =
                self.totals.iter().map(|(total, _)| format!(", {}", total.name)).collect();
            self.out.line(format!("jump {after}({value}{passed})"));
            (self.out.values, self.totals) = (values.clone(), totals.clone());
        }
        let name = self.out.fresh("%v");
        let mut header = format!("{after}({name}: {ty}");
        for (total, _) in &mut self.totals {
            total.name = self.out.fresh("%total_");
            write!(header, ", {}: {}", total.name, total.ty).unwrap();
        }
        self.out.line(header + "):");
        self.out.values.push(Operand { name, ty });
    }
}

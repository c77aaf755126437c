//! Every vector instruction at every type. A function loads two vectors from a table of edge values,
//! at any two places in it, and returns a hash of what it makes of them.

use fastrand::Rng;

use super::edges::{conversion_edges, edges};
use super::{Case, Writer, commas, constant, emit, shuffles, vector_case, vector_types};
use crate::conformance::interpret::{divides, float_bits};
use crate::ir::{Condition, MAX_RESULTS, Opcode, Type};

pub(super) fn add_cases(cases: &mut Vec<Case>) {
    for ty in vector_types(32) {
        let mut add = |name: &str, bytes: u32, write: Box<dyn Fn(&mut Writer)>| {
            let suffix = if bytes > ty.bytes() { "/wider" } else { "" };
            cases.push(vector_case(format!("{name}/{ty}{suffix}"), bytes, write));
        };
        // A case that makes a wide vector is apart, since some backends are not given it.
        for bytes in [16, 32].into_iter().filter(|&bytes| bytes >= ty.bytes()) {
            let results = vector_types(32).filter(move |to| to.bytes().max(ty.bytes()) == bytes);
            for &opcode in Opcode::ALL {
                let results: Vec<_> =
                    results.clone().filter(|&to| opcode.converts(ty, to)).collect();
                if !results.is_empty() {
                    let write = move |out: &mut Writer| unary(out, opcode, ty, &results);
                    add(&opcode.to_string(), bytes, Box::new(write));
                }
            }
            let results: Vec<_> = results.filter(|to| to.lane() == ty.lane()).collect();
            add("shuffle", bytes, Box::new(move |out| shuffle(out, ty, &results)));
        }
        for &opcode in Opcode::ALL.iter().filter(|opcode| opcode.combines(ty)) {
            add(&opcode.to_string(), ty.bytes(), Box::new(move |out| binary(out, opcode, ty)));
        }
        add("compare", ty.bytes(), Box::new(move |out| compare(out, ty)));
        add("reduce", ty.bytes(), Box::new(move |out| reduce(out, ty)));
        add("lanes", ty.bytes(), Box::new(move |out| lanes(out, ty)));
        add("calls", ty.bytes(), Box::new(move |out| calls(out, ty)));
    }
}

/// An instruction, and the type of its value.
type Instruction = (Type, String);

struct Table {
    ty: Type,
    count: u64,
}

impl Table {
    /// Writes the values over and over, so that a vector can start at any of them.
    fn new(out: &mut Writer, ty: Type, values: &[u64]) -> Self {
        let size = ty.lane().bytes() as usize;
        let lanes = values.iter().cycle().take(values.len() + ty.lanes() as usize);
        let bytes: Vec<u8> = lanes.flat_map(|bits| bits.to_le_bytes()[..size].to_vec()).collect();
        let (length, text) = (bytes.len(), bytes.escape_ascii());
        emit!(out, "local data @table size {length} align 1 bytes \"{text}\"");
        Self { ty, count: values.len() as u64 }
    }

    /// Writes a function of the vectors `%a` and `%b`, which are at `%left` and `%right`. `body`
    /// gives the instructions whose values count. Each value meets each other one in some lane, if
    /// `in_pairs`, and otherwise each is in some lane of `%a`.
    fn check(
        &self,
        out: &mut Writer,
        in_pairs: bool,
        body: impl FnOnce(&mut Writer) -> Vec<Instruction>,
    ) {
        let (ty, name, size) = (self.ty, out.fresh("check"), self.ty.lane().bytes());
        emit!(
            out,
            "function c @{name}(%i: i64, %j: i64) -> i64 {{  slot $results size 2048 align 1"
        );
        emit!(out, "%left = element @table, %i, {size}  %right = element @table, %j, {size}");
        emit!(out, "%a: {ty} = load [%left]  %b: {ty} = load [%right]");
        let instructions = body(out);
        let offsets = || (1..).step_by(32);
        for ((ty, instruction), offset) in instructions.iter().zip(offsets()) {
            let value = out.value(*ty, instruction.clone());
            emit!(out, "store [$results + {offset}], {value}");
        }
        let mut hash = "i64 0".to_owned();
        for (&(ty, _), offset) in instructions.iter().zip(offsets()) {
            hash = if ty.is_vector() {
                let address = out.value(Type::PTR, format!("element $results, i64 {offset}, 1"));
                out.hash_vector_at(&hash, ty, &address)
            } else {
                let scalar = out.value(ty, format!("load [$results + {offset}]"));
                out.hash(&hash, ty, &scalar)
            };
        }
        emit!(out, "return {hash} }}");
        for left in (0..self.count).step_by(if in_pairs { ty.lanes() as usize } else { 1 }) {
            let rights = if in_pairs { 0..self.count } else { left + 5..left + 6 };
            rights.for_each(|right| out.call(&name, &[left, right % self.count]));
        }
    }
}

fn binary(out: &mut Writer, opcode: Opcode, ty: Type) {
    let divides = divides(opcode);
    let shifts = matches!(opcode, Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL);
    let mut values = edges(ty.lane());
    values.retain(|&bits| bits != 0 || !divides);
    let table = Table::new(out, ty, &values);
    let apply = |left: &str, right: &str| (ty, format!("{opcode} {left}, {right}"));
    table.check(out, true, |_| vec![apply("%a", "%b")]);
    table.check(out, true, |out| {
        emit!(out, "%scalar: {} = load [%right]  %splat: {ty} = splat %scalar", ty.lane());
        vec![apply("%a", "%splat"), apply("%b", "%a"), apply("%a", "%a")]
    });
    let (width, least) = (i64::from(ty.lane().bits()), 1i64 << (ty.lane().bits() - 1));
    let fixed = match (divides, shifts) {
        (true, _) => [1, -1, 8, 7, 255, -10, least].map(i64::cast_unsigned).into(),
        (_, true) => [0, 1, 5, width - 1, width + 3].map(|it| it as u64).into(),
        _ => vec![values[0], values[2], values[4], values[7]],
    };
    table.check(out, false, |_| {
        let by_constants = fixed.iter().map(|&bits| apply("%a", &constant(ty, bits)));
        by_constants.chain([apply(&constant(ty, values[3]), "%b")]).collect()
    });
}

fn unary(out: &mut Writer, opcode: Opcode, from: Type, results: &[Type]) {
    out.exact_nans = matches!(opcode, Opcode::FNEG | Opcode::FABS | Opcode::BITCAST);
    let table = Table::new(out, from, &conversion_edges(from.lane()));
    for &to in results {
        table.check(out, false, |_| vec![(to, format!("{opcode} %a"))]);
    }
    // Here the operand outlives the instruction.
    table.check(out, false, |_| {
        let converted = results.iter().map(|&to| (to, format!("{opcode} %a")));
        converted.chain([(from.mask(), "compare eq %a, %b".into())]).collect()
    });
}

fn compare(out: &mut Writer, ty: Type) {
    out.exact_nans = true;
    let (values, mask) = (edges(ty.lane()), ty.mask());
    let table = Table::new(out, ty, &values);
    for condition in Condition::ALL.iter().filter(|condition| condition.applies_to(ty)) {
        table.check(out, true, |out| {
            let (zero, fixed) = (constant(ty, 0), constant(ty, values[4]));
            let mut test =
                |right: &str| out.value(mask, format!("compare {condition} %a, {right}"));
            vec![
                (mask, format!("compare {condition} %b, %a")),
                (ty, format!("select {}, %a, %b", test("%b"))),
                (ty, format!("select {}, %b, %a", test("%b"))),
                (ty, format!("select {}, %b, {zero}", test(&fixed))),
                (ty, format!("select {}, {zero}, %b", test(&zero))),
                (ty, format!("select {}, {fixed}, %a", test("%b"))),
                (Type::I32, format!("sign_bits {}", test("%b"))),
            ]
        });
    }
    table.check(out, false, |out| {
        emit!(out, "%less = compare lt %i, %j");
        vec![(ty, "select %less, %a, %b".into()), (Type::I32, "sign_bits %a".into())]
    });
}

fn reduce(out: &mut Writer, ty: Type) {
    // Among edge values alone, most sums would be NaN and most products 0.
    let mut random = Rng::with_seed(ty.0.into());
    let mut values = edges(ty.lane());
    values.extend((0..2 * ty.lanes()).map(|_| match ty.lane().is_float() {
        true => float_bits(ty.lane(), random.f64() * 20.0 - 10.0),
        false => ty.truncate(random.u64(..) | 1),
    }));
    Table::new(out, ty, &values).check(out, false, |_| {
        let opcodes = Opcode::ALL.iter().filter(|opcode| opcode.reduces(ty));
        opcodes.map(|opcode| (ty.lane(), format!("reduce {opcode} %a"))).collect()
    });
}

/// `splat`, `vector`, `extract`, `insert` and constants.
fn lanes(out: &mut Writer, ty: Type) {
    out.exact_nans = true;
    let (lane, values) = (ty.lane(), edges(ty.lane()));
    let table = Table::new(out, ty, &values);
    let each = || 0..ty.lanes();
    let literal = |n: u32| constant(lane, values[n as usize % values.len()]);
    let load =
        |out: &mut Writer, n| out.value(lane, format!("load [%right + {}]", n * lane.bytes()));
    table.check(out, false, |_| each().map(|n| (lane, format!("extract %a, {n}"))).collect());
    table.check(out, false, |out| {
        let inserted = each().map(|n| {
            let scalar = match n % 3 {
                0 => load(out, n),
                1 => out.value(lane, format!("extract %b, {}", ty.lanes() - 1 - n)),
                _ => literal(n),
            };
            (ty, format!("insert %a, {n}, {scalar}"))
        });
        inserted.collect()
    });
    table.check(out, false, |out| {
        let loaded: Vec<_> = each().rev().map(|n| load(out, n)).collect();
        let mixed = each().map(|n| if n % 2 == 0 { literal(n) } else { loaded[0].clone() });
        let mut made = vec![
            (ty, format!("vector {}", commas(&loaded))),
            (ty, format!("vector {}", commas(mixed))),
            (ty, format!("vector {}", commas(each().map(literal)))),
            (ty, format!("splat {}", loaded[1])),
            (ty, format!("splat {}", literal(2))),
        ];
        let top = ty.truncate(u64::MAX);
        made.extend([0, top, values[4]].map(|bits| (ty, format!("constant {bits:#x}"))));
        made
    });
    table.check(out, false, |out| vec![(ty, format!("splat {}", load(out, 1)))]);
}

fn shuffle(out: &mut Writer, from: Type, results: &[Type]) {
    out.exact_nans = true;
    let mut random = Rng::with_seed(from.0.into());
    let values: Vec<_> = (0..5).chain(1..=from.lanes()).map(|_| random.u64(..)).collect();
    let table = Table::new(out, from, &values);
    for &to in results {
        for (left, right) in [("%a", "%b"), ("%b", "%a"), ("%a", "%a")] {
            let patterns =
                (0..shuffles::KINDS).map(|kind| shuffles::pattern(&mut random, kind, from, to));
            let shuffled =
                patterns.map(|pattern| (to, format!("shuffle {left}, {right}, {pattern:?}")));
            table.check(out, false, |_| shuffled.collect());
        }
    }
}

/// More arguments than registers, all the results that there can be, and values that outlive a call.
fn calls(out: &mut Writer, ty: Type) {
    const ARGUMENTS: usize = 18;
    out.exact_nans = true;
    let table = Table::new(out, ty, &edges(ty.lane()));
    let parameters = commas((0..ARGUMENTS).map(|n| format!("%v{n}: {ty}, %n{n}: i64")));
    let results = commas([ty; MAX_RESULTS]);
    emit!(out, "import function @flan.test.spy");
    emit!(out, "local function noinline @pick({parameters}) -> {results} {{");
    emit!(out, "%rare = compare ult %n{}, i64 9  call_if %rare, @flan.test.spy()", ARGUMENTS - 1);
    emit!(out, "return {} }}", commas([17, 0, 16, 1, 15, 8, 13, 14].map(|n| format!("%v{n}"))));
    table.check(out, false, |out| {
        let turned =
            |by: usize| commas((0..ty.lanes()).map(|n| (n + by as u32) % (2 * ty.lanes())));
        let arguments: Vec<_> = (0..ARGUMENTS)
            .map(|n| out.value(ty, format!("shuffle %a, %b, [{}]", turned(n))) + ", %i")
            .collect();
        let results = commas((0..MAX_RESULTS).map(|n| format!("%r{n}: {ty}")));
        emit!(out, "{results} = call @pick({})", commas(arguments));
        emit!(out, "call c @flan.test.spy()");
        let kept = (0..MAX_RESULTS).map(|n| format!("%r{n}")).chain(["%a".into()]);
        kept.map(|value| (ty, format!("shuffle {value}, {value}, [{}]", turned(0)))).collect()
    });
}

//! The code for a vector instruction depends on those that made its operands: on their ranges, on
//! constants, and on loads that it can take in. Here a random chain of instructions is compared with
//! the same chain in which each value passes through a call, and so is unknown to the next.

use std::fmt::Write;

use fastrand::Rng;
use flan_plugin_api::Cpu;
use flan_plugin_api::conformance::Suite;
use flan_plugin_api::ir::{Condition, Opcode, Type};

const CHAINS_IN_A_CASE: usize = 40;
const TABLE_BYTES: usize = 256;

struct Chain<'a> {
    random: &'a mut Rng,
    vectors: &'a [Type],
    /// The instruction that defines each value, which names the nth as `%v{n}`.
    steps: Vec<(Type, String)>,
}

impl Chain<'_> {
    fn pick<T: Copy>(&mut self, items: &[T], wanted: impl Fn(T) -> bool) -> Option<T> {
        self.random.choice(items.iter().copied().filter(|&it| wanted(it)).collect::<Vec<_>>())
    }

    fn step(&mut self, ty: Type, instruction: String) -> String {
        self.steps.push((ty, instruction));
        format!("%v{}", self.steps.len() - 1)
    }

    fn constant(&mut self, ty: Type, bits: u64) -> String {
        self.step(ty, format!("constant {:#x}", ty.truncate(bits)))
    }

    /// Zero, or a number at the edge of some narrower type.
    fn edge(&mut self, ty: Type) -> String {
        let power = 1i64 << self.pick(&[0, 1, 3, 7, 8, 15, 16, 31, 32], |_| true).unwrap();
        let number = self.pick(&[0, power - 1, power, -power, 7], |_| true).unwrap();
        match ty.lane() {
            Type::F32 => self.constant(ty, (number as f32).to_bits().into()),
            Type::F64 => self.constant(ty, (number as f64).to_bits()),
            _ => self.constant(ty, number as u64),
        }
    }

    fn leaf(&mut self, ty: Type) -> String {
        let earlier = self.steps.iter().rposition(|step| step.0 == ty);
        match (self.random.u8(..6), earlier) {
            (0, _) => self.edge(ty),
            (1, Some(earlier)) => format!("%v{earlier}"),
            _ => {
                let offset = self.random.usize(..TABLE_BYTES / 2);
                self.step(ty, format!("load [%at + {offset}]"))
            }
        }
    }

    fn scalar(&mut self, ty: Type, depth: u32) -> String {
        let from = self.pick(self.vectors, |it| it.lane() == ty).unwrap();
        let (opcode, lane) = (self.exact_opcode(|it| it.reduces(from)), self.random.u32(..2));
        let instruction = match self.random.u8(..3) {
            0 => format!("reduce {opcode} {}", self.vector(from, depth)),
            1 => format!("extract {}, {}", self.vector(from, depth), lane * (from.lanes() - 1)),
            _ => return self.leaf(ty),
        };
        self.step(ty, instruction)
    }

    /// Float arithmetic is left out, since it may give any NaN.
    fn exact_opcode(&mut self, wanted: impl Fn(Opcode) -> bool) -> Opcode {
        let inexact = [Opcode::FADD, Opcode::FSUB, Opcode::FMUL, Opcode::FDIV];
        self.pick(Opcode::ALL, |it| wanted(it) && !inexact.contains(&it)).unwrap()
    }

    fn vector(&mut self, ty: Type, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(self.random.u32(1..=2)) else { return self.leaf(ty) };
        let instruction = match self.random.u8(..12) {
            0..=2 => self.binary(ty, depth),
            3..=5 => {
                let converts = |from| Opcode::ALL.iter().any(|it| it.converts(from, ty));
                let from = self.pick(self.vectors, converts).unwrap();
                let opcode = self.exact_opcode(|it| it.converts(from, ty));
                format!("{opcode} {}", self.vector(from, depth))
            }
            6..=8 => self.shuffle(ty, depth),
            9 => format!("splat {}", self.scalar(ty.lane(), depth)),
            10 => {
                let (vector, lane) = (self.vector(ty, depth), self.random.u32(..ty.lanes()));
                format!("insert {vector}, {lane}, {}", self.scalar(ty.lane(), depth))
            }
            _ => {
                let condition = self.pick(Condition::ALL, |it| it.applies_to(ty)).unwrap();
                let (left, right) = (self.vector(ty, depth), self.edge(ty));
                let mask = self.step(ty.mask(), format!("compare {condition} {left}, {right}"));
                let other = if self.random.bool() { right } else { self.leaf(ty) };
                let mut arms = [left, other];
                self.random.shuffle(&mut arms);
                format!("select {mask}, {}", arms.join(", "))
            }
        };
        self.step(ty, instruction)
    }

    fn binary(&mut self, ty: Type, depth: u32) -> String {
        let (opcode, left) = (self.exact_opcode(|it| it.combines(ty)), self.vector(ty, depth));
        let right = if matches!(opcode, Opcode::SDIV | Opcode::UDIV | Opcode::SREM | Opcode::UREM) {
            let divisor = self.random.i64(..) >> self.random.u32(..64);
            self.constant(ty, ty.truncate(divisor as u64).max(1))
        } else if self.random.bool() {
            self.edge(ty)
        } else {
            self.vector(ty, depth)
        };
        format!("{opcode} {left}, {right}")
    }

    /// Each half of the result takes lanes at one stride, as most shuffles in real code do.
    fn shuffle(&mut self, ty: Type, depth: u32) -> String {
        let from = self.pick(self.vectors, |it| it.lane() == ty.lane()).unwrap();
        let left = self.vector(from, depth);
        let right = if self.random.bool() { self.vector(from, depth) } else { self.edge(from) };
        let (stride, half) = (self.pick(&[0, 1, 1, 2], |_| true).unwrap(), ty.lanes() / 2);
        let mut start = || self.random.u32(..4) * from.lanes() / 2 + self.random.u32(..4) / 3;
        let (low, elsewhere) = (start(), start());
        let high = if self.random.bool() { low + half * stride } else { elsewhere };
        let run = |first| (0..half).map(move |lane| (first + lane * stride) % (2 * from.lanes()));
        format!("shuffle {left}, {right}, {:?}", run(low).chain(run(high)).collect::<Vec<_>>())
    }
}

fn case(seed: u64, vectors: &[Type]) -> String {
    let mut random = Rng::with_seed(seed);
    let byte = |_| [0, 0xFF, 0x80, 0x43, random.u8(..), random.u8(..)][random.usize(..6)];
    let table: Vec<u8> = (0..TABLE_BYTES).map(byte).collect();
    let mut text = format!(
        "local data @table size {TABLE_BYTES} align 1 bytes \"{}\"\n",
        table.escape_ascii()
    );
    for ty in Type::ALL.iter().filter(|&&ty| vectors.iter().any(|&it| ty == it || ty == it.lane()))
    {
        let _ = writeln!(text, "local function @hide_{ty}(%it: {ty}) -> {ty} {{ return %it }}");
    }
    for index in 0..CHAINS_IN_A_CASE {
        let ty = vectors[random.usize(..vectors.len())];
        let mut chain = Chain { random: &mut random, vectors, steps: Vec::new() };
        let result = chain.vector(ty, 5);
        let (mut open, mut hidden) = (String::new(), String::new());
        for (n, (ty, instruction)) in chain.steps.iter().enumerate() {
            let _ = writeln!(open, "%v{n}: {ty} = {instruction}");
            let _ = writeln!(hidden, "%w{n}: {ty} = {instruction}");
            let _ = writeln!(hidden, "%v{n}: {ty} = call @hide_{ty}(%w{n})");
        }
        let bits = ty.mask();
        let _ = writeln!(
            text,
            "local function @open{index}(%at: ptr) -> {ty} {{\n{open} return {result} }}
             local function @hidden{index}(%at: ptr) -> {ty} {{\n{hidden} return {result} }}
             function c @differ{index}(%offset: i64) -> i32 {{
                slot $open size 32 align 1  slot $hidden size 32 align 1
                %at = element @table, %offset, 1
                %open: {ty} = call @open{index}(%at)  store [$open], %open
                %hidden: {ty} = call @hidden{index}(%at)  store [$hidden], %hidden
                %left: {bits} = load [$open]  %right: {bits} = load [$hidden]
                %differ = compare ne %left, %right  %lanes = sign_bits %differ  return %lanes }}"
        );
        for offset in [0, 1, 22, 47, 90] {
            let _ = writeln!(text, "; run: @differ{index}({offset}) == 0");
        }
    }
    text
}

#[test]
fn vector_chains_agree_with_their_steps() {
    for (cpu, bytes) in [(Cpu::V2, 16), (Cpu::V3, 32)] {
        let fits = |ty: &Type| ty.is_vector() && ty.bytes() <= bytes;
        let vectors: Vec<Type> = Type::ALL.iter().copied().filter(fits).collect();
        let suite = crate::seeds().step_by(8).fold(Suite::empty(), |suite, seed| {
            suite.with_case(&format!("chains/{seed}"), &case(seed, &vectors))
        });
        if Cpu::native().includes(cpu) {
            crate::assert_passes(suite.with_cpu(cpu));
        }
    }
}

/// Widening a vector with zeros is a move, which must not be one that needs alignment.
#[test]
fn an_unaligned_load_is_widened_with_zeros() {
    let text = r#"
        local data @table size 32 align 16 bytes "\x00\x00\x00\x00\x05\x00\x00\x00\x06"
        function c @sum() -> i32 {
            %narrow: i32x4 = load [@table + 4]
            %wide: i32x8 = shuffle %narrow, i32x4 0, [0, 1, 2, 3, 4, 5, 6, 7]
            %sum = reduce add %wide  return %sum }
        ; run: @sum() == 11"#;
    if Cpu::native().includes(Cpu::V3) {
        crate::assert_passes(Suite::empty().with_case("widened", text).with_cpu(Cpu::V3));
    }
}

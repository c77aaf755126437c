//! Recognises a loop whose number of turns is known when it starts, and says how each of its values
//! changes from turn to turn.
//!
//! Such a loop has one way in, tests at its bottom, has no other way out but failure, and neither
//! calls nor synchronises. What is found here is true only *once the guard has passed*. It takes
//! for granted, and [`guard`](super::guard) tests, that:
//!
//! - no store of the loop changes what an invariant load reads;
//! - an `i32` that is extended, and whose extension is taken to be affine, never wraps;
//! - the `proven` checks pass. That is what makes it safe to run a later load before the loop.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Function, Op, Opcode, Type, Value};

use super::entry_edge;
use super::streams::Streams;
use crate::Context;
use crate::address::{Access, constant, is_opaque};
use crate::index::Id;
use crate::shape::{Shape, is_division};

/// Blocks are kept in sets of this many bits.
const MAX_BLOCKS: u32 = u32::BITS;
/// In instructions, literals included. A longer loop gains too little for a second copy.
const LONGEST: u32 = 600;
/// With steps and a number of turns below these, no progression goes even half way round an `i64`.
/// So it stays between its first and its last value, if those are in order.
pub(crate) const STEP_LIMIT: i64 = 1 << 22;
pub(crate) const TURN_LIMIT: i64 = 1 << 40;
/// An `i32` with a longer step is more likely a hash, which is meant to wrap, than an index.
const LONGEST_EXTENDED_STEP: i64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evolution {
    Invariant,
    /// Each turn adds the same, wrapping in the value's type.
    Affine(Step),
    Varying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Not zero, and within [`STEP_LIMIT`].
    Constant(i64),
    /// The guard finds it by computing the first two turns.
    Unknown,
}

impl Evolution {
    fn by(step: Option<i64>, ty: Type) -> Self {
        match step.map(|step| ty.sign_extend(step as u64)) {
            Some(0) => Self::Varying,
            Some(step) if step.unsigned_abs() < STEP_LIMIT as u64 => {
                Self::Affine(Step::Constant(step))
            }
            _ => Self::Affine(Step::Unknown),
        }
    }

    /// The step, if it is known. An invariant's is 0.
    pub fn constant_step(self) -> Option<i64> {
        match self {
            Self::Invariant => Some(0),
            Self::Affine(Step::Constant(step)) => Some(step),
            Self::Affine(Step::Unknown) | Self::Varying => None,
        }
    }
}

/// `subject condition limit`, where the subject is affine and the limit is invariant.
#[derive(Clone, Copy)]
pub(crate) struct AffineTest {
    pub subject: Value,
    pub condition: Condition,
    pub limit: Value,
}

/// A `fail_if` that the guard can decide for all turns.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub instruction: Value,
    pub fails: Value,
    /// What must hold for it to pass, unless it is invariant. The condition is `ult` or `ule`.
    pub bound: Option<AffineTest>,
}

pub(crate) struct Counted<'a> {
    pub function: &'a Function,
    pub context: &'a dyn Context,
    pub header: BlockId,
    pub latch: BlockId,
    /// Its first instruction, and the one after its last.
    pub start: Value,
    pub end: Value,
    entry: EdgeId,
    pub back: EdgeId,
    pub exit: EdgeId,
    /// What holds at the end of each turn but the last.
    pub goes_on: AffineTest,
    evolutions: Vec<Evolution>,
    /// In order.
    pub proven: Vec<Check>,
    pub has_other_checks: bool,
    /// The invariants that could fault or trap, in order. The guard computes each only after the
    /// checks that come before it in the first turn.
    pub risky: Vec<Value>,
    pub accesses: Vec<Access>,
    pub streams: Streams,
}

impl<'a> Counted<'a> {
    pub fn new(
        function: &'a Function,
        context: &'a dyn Context,
        header: BlockId,
        latch: BlockId,
    ) -> Option<Self> {
        let (top, bottom) = (function.blocks[header.index()], function.blocks[latch.index()]);
        let Op::Branch { condition, if_true, if_false } = function.op(bottom.terminator()) else {
            return None;
        };
        let stays_if = function.target(if_true) == header;
        let (back, exit) = if stays_if { (if_true, if_false) } else { (if_false, if_true) };
        let entry = entry_edge(function, header)?;
        let Op::Compare(condition, subject, limit) = function.op(condition) else { return None };
        if top.cold
            || latch.0 - header.0 >= MAX_BLOCKS
            || bottom.end - top.start > LONGEST
            || function.target(exit) <= latch
            || !function.ty(subject).is_integer()
        {
            return None;
        }
        let condition = if stays_if { condition } else { condition.negated() };
        let mut counted = Self {
            function,
            context,
            header,
            latch,
            start: Value(top.start),
            end: Value(bottom.end),
            entry,
            back,
            exit,
            goes_on: AffineTest { subject, condition, limit },
            evolutions: Vec::new(),
            proven: Vec::new(),
            has_other_checks: false,
            risky: Vec::new(),
            accesses: Vec::new(),
            streams: Streams::default(),
        };
        if !counted.is_closed() {
            return None;
        }
        counted.accesses = counted.values().flat_map(|value| Access::of(function, value)).collect();
        // A load is invariant until a store is found that the guard could not tell apart from it.
        let mut unstable = Vec::new();
        loop {
            counted.find_evolutions(&unstable);
            let known = unstable.len();
            unstable.extend(counted.unstable_loads());
            if unstable.len() == known {
                break;
            }
        }
        counted.goes_on = counted.relation(condition, subject, limit)?;
        counted.counting_step()?;
        counted.streams = Streams::new(&counted);
        Some(counted)
    }

    /// Whether it has no other exit or back edge, and nothing that others could see it do.
    fn is_closed(&self) -> bool {
        let function = self.function;
        let stays_inside = |block: BlockId| {
            let terminator = function.op(function.blocks[block.index()].terminator());
            !matches!(terminator, Op::Return(_))
                && terminator
                    .edges()
                    .all(|edge| (block.plus(1)..=self.latch).contains(&function.target(edge)))
        };
        self.header.until(self.latch).all(stays_inside)
            && !self.values().any(|value| is_opaque(function.op(value)))
    }

    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        self.start.until(self.end)
    }

    pub fn blocks(&self) -> impl Iterator<Item = BlockId> + use<> {
        self.header.until(self.latch.plus(1))
    }

    pub fn holds(&self, value: Value) -> bool {
        (self.start..self.end).contains(&value)
    }

    /// Its index among the loop's values.
    pub fn position(&self, value: Value) -> usize {
        value.index() - self.start.index()
    }

    /// The header's parameters, each with its value in the next turn.
    pub fn carried(&self) -> impl Iterator<Item = (Value, Value)> + use<'a> {
        self.values().zip(self.function.arguments(self.back).iter().copied())
    }

    pub fn evolution(&self, value: Value) -> Evolution {
        if self.holds(value) { self.evolutions[self.position(value)] } else { Evolution::Invariant }
    }

    /// Whether a turn must pass through one of the blocks that `is_marked`.
    pub fn always_reaches(&self, is_marked: impl Fn(BlockId) -> bool) -> bool {
        let bit = |block: BlockId| 1_u32 << (block.0 - self.header.0);
        let mut reached = bit(self.header);
        for block in self.header.until(self.latch) {
            if reached & bit(block) != 0 && !is_marked(block) {
                let terminator = self.function.op(self.function.blocks[block.index()].terminator());
                reached |=
                    terminator.edges().fold(0, |set, edge| set | bit(self.function.target(edge)));
            }
        }
        reached & bit(self.latch) == 0 || is_marked(self.latch)
    }

    pub fn block_of(&self, value: Value) -> BlockId {
        let holder = self.blocks().find(|block| value.0 < self.function.blocks[block.index()].end);
        holder.expect("the value is in the loop")
    }

    fn find_evolutions(&mut self, unstable: &[Value]) {
        self.evolutions.clear();
        self.proven.clear();
        self.risky.clear();
        self.has_other_checks = false;
        for block in self.blocks() {
            let always_runs = self.always_reaches(|other| other == block);
            let source = self.function.blocks[block.index()];
            for value in Value(source.start).until(Value(source.end)) {
                let is_sure = always_runs && !self.has_other_checks;
                let evolution = match self.function.op(value) {
                    Op::Parameter { .. } if block == self.header => self.induction(value),
                    Op::FailIf { condition, .. } => self.note_check(value, condition),
                    Op::Unreachable => {
                        self.has_other_checks = true;
                        Evolution::Varying
                    }
                    Op::Load { .. } if unstable.contains(&value) => Evolution::Varying,
                    op => self.computed(value, op, is_sure),
                };
                self.evolutions.push(evolution);
            }
        }
    }

    fn induction(&self, parameter: Value) -> Evolution {
        let (function, ty) = (self.function, self.function.ty(parameter));
        let next = function.arguments(self.back)[self.position(parameter)];
        if next == parameter {
            return Evolution::Invariant;
        }
        let Op::Binary(opcode @ (Opcode::ADD | Opcode::SUB), left, right) = function.op(next)
        else {
            return Evolution::Varying;
        };
        let (amount, sign) = match (left == parameter, opcode == Opcode::ADD) {
            _ if !ty.is_integer() => return Evolution::Varying,
            (true, adds) => (right, if adds { 1 } else { -1 }),
            (false, true) if right == parameter => (left, 1),
            (false, _) => return Evolution::Varying,
        };
        match constant(function, amount) {
            None if self.holds(amount) => Evolution::Varying,
            step => Evolution::by(step.map(|step| step.wrapping_mul(sign)), ty),
        }
    }

    /// Adds a check to the proven ones, if the guard can decide it.
    fn note_check(&mut self, instruction: Value, fails: Value) -> Evolution {
        // `Some(None)` is for an invariant check. One of a constant always fails.
        let bound = if self.evolution(fails) == Evolution::Invariant {
            constant(self.function, fails).is_none().then_some(None)
        } else if let Op::Compare(condition, left, right) = self.function.op(fails)
            && self.function.ty(left) == Type::I64
        {
            self.relation(condition.negated(), left, right)
                .filter(|bound| matches!(bound.condition, Condition::ULT | Condition::ULE))
                .map(Some)
        } else {
            None
        };
        self.proven.extend(bound.map(|bound| Check { instruction, fails, bound }));
        self.has_other_checks |= bound.is_none();
        Evolution::Varying
    }

    fn relation(&self, condition: Condition, left: Value, right: Value) -> Option<AffineTest> {
        match (self.evolution(left), self.evolution(right)) {
            (Evolution::Affine(_), Evolution::Invariant) => {
                Some(AffineTest { subject: left, condition, limit: right })
            }
            (Evolution::Invariant, Evolution::Affine(_)) => {
                Some(AffineTest { subject: right, condition: condition.swapped(), limit: left })
            }
            _ => None,
        }
    }

    /// `is_sure` says that the first turn gets this far if the proven checks pass.
    fn computed(&mut self, value: Value, op: Op<'_>, is_sure: bool) -> Evolution {
        let (function, ty) = (self.function, self.function.ty(value));
        let opcode = function.insts[value.index()].opcode;
        if opcode != Opcode::LOAD && !Shape::of(opcode).has(Shape::PURE.with(Shape::LITERAL)) {
            return Evolution::Varying;
        }
        let (mut is_invariant, mut varies) = (true, false);
        op.for_each_operand(|operand| {
            is_invariant &= self.evolution(operand) == Evolution::Invariant;
            varies |= self.evolution(operand) == Evolution::Varying;
        });
        if is_invariant {
            let is_risky = if let Op::Binary(_, _, divisor) = op {
                is_division(opcode)
                    && constant(function, divisor).is_none_or(|divisor| divisor == 0)
            } else {
                opcode == Opcode::LOAD
                    && !self.access(value).is_always_valid(function, self.context)
            };
            self.risky.extend((is_risky && is_sure).then_some(value));
            return if is_risky && !is_sure { Evolution::Varying } else { Evolution::Invariant };
        }
        if varies || !ty.is_integer() && ty != Type::PTR {
            return Evolution::Varying;
        }
        let step = |operand| self.evolution(operand).constant_step();
        let times = |operand, factor: Option<i64>| Some(step(operand)?.wrapping_mul(factor?));
        let sum = |left: Option<i64>, right: Option<i64>| Some(left?.wrapping_add(right?));
        let is_fixed = |operand| self.evolution(operand) == Evolution::Invariant;
        let step = match op {
            Op::Binary(Opcode::ADD, left, right) => sum(step(left), step(right)),
            Op::Binary(Opcode::SUB, left, right) => sum(step(left), times(right, Some(-1))),
            Op::Binary(Opcode::MUL, left, right) if is_fixed(left) || is_fixed(right) => {
                times(left, constant(function, right))
            }
            Op::Binary(Opcode::SHL, left, right) if is_fixed(right) => {
                times(left, constant(function, right).map(|count| 1 << (count as u32 % ty.bits())))
            }
            Op::Element { base, index, scale } => sum(step(base), times(index, Some(scale.into()))),
            Op::Unary(Opcode::NEG | Opcode::NOT, operand) => times(operand, Some(-1)),
            Op::Unary(Opcode::TRUNC, operand) => step(operand),
            Op::Unary(Opcode::SEXT | Opcode::ZEXT, operand)
                if function.ty(operand) == Type::I32
                    && step(operand).is_none_or(|step| step.abs() <= LONGEST_EXTENDED_STEP) =>
            {
                step(operand)
            }
            Op::Binary(..)
            | Op::Unary(..)
            | Op::Compare(..)
            | Op::Select { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Vector(_)
            | Op::Extract { .. }
            | Op::Insert { .. }
            | Op::Shuffle { .. }
            | Op::Reduce(..)
            | Op::Parameter { .. }
            | Op::Load { .. }
            | Op::Store { .. }
            | Op::Copy { .. }
            | Op::Zero { .. }
            | Op::Atomic { .. }
            | Op::Call(_)
            | Op::ByValue { .. }
            | Op::Result(_)
            | Op::CallIf { .. }
            | Op::FailIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => return Evolution::Varying,
        };
        Evolution::by(step, ty)
    }

    /// The access that a load or a store makes.
    pub fn access(&self, instruction: Value) -> &Access {
        &self.accesses[self.access_index(instruction)]
    }

    pub fn access_index(&self, instruction: Value) -> usize {
        self.accesses.partition_point(|access| access.instruction < instruction)
    }

    /// The pairs of accesses that may overlap, of which at least one writes, the earlier first.
    pub fn rivals(&self) -> impl Iterator<Item = (usize, usize)> {
        let pairs = (0..self.accesses.len())
            .flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
        pairs.filter(|&(earlier, later)| {
            let (earlier, later) = (&self.accesses[earlier], &self.accesses[later]);
            (earlier.writes || later.writes)
                && !earlier.is_apart_from(later, self.function, self.context)
        })
    }

    pub fn is_invariant_load(&self, access: &Access) -> bool {
        self.evolution(access.instruction) == Evolution::Invariant
    }

    /// The invariant loads that a store does overwrite, or that one at an unforeseeable address
    /// may.
    fn unstable_loads(&self) -> impl Iterator<Item = Value> {
        let loads = self.accesses.iter().filter(|load| self.is_invariant_load(load));
        let unstable = loads.filter(|load| {
            self.accesses.iter().any(|store| {
                store.writes
                    && !store.is_apart_from(load, self.function, self.context)
                    && (self.evolution(store.address) == Evolution::Varying
                        || store.overlaps(load) == Some(true))
            })
        });
        unstable.map(|load| load.instruction)
    }

    /// The step of what the loop's test compares, if it moves towards its limit.
    pub fn counting_step(&self) -> Option<i64> {
        let step = self.evolution(self.goes_on.subject).constant_step()?;
        let is_towards = match self.goes_on.condition {
            Condition::LT | Condition::LE | Condition::ULT | Condition::ULE => step > 0,
            Condition::GT | Condition::GE | Condition::UGT | Condition::UGE => step < 0,
            condition => condition == Condition::NE && step.abs() == 1,
        };
        is_towards.then_some(step)
    }

    /// The number of turns, if the loop counts between constants in the usual way. It only guides
    /// choices: the guard works the number out again.
    pub fn likely_turns(&self) -> Option<u64> {
        let AffineTest { subject, condition, limit } = self.goes_on;
        let (counter, _) = self.carried().find(|&(_, next)| next == subject)?;
        let first = self.function.arguments(self.entry)[self.position(counter)];
        let distance =
            constant(self.function, limit)?.checked_sub(constant(self.function, first)?)?;
        let step =
            self.counting_step().filter(|_| matches!(condition, Condition::LT | Condition::GT))?;
        Some(distance.unsigned_abs().div_ceil(step.unsigned_abs()))
    }
}

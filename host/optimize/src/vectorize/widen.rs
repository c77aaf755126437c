//! Writes the vector instructions for several turns of a [`Turn`], and counts what they cost.
//!
//! A node's lanes for those turns may fill several vectors, or only the low part of one. The other
//! lanes then hold anything, and are never stored or reduced. Each vector is written when it is
//! first asked for, so that one runs from its loads to its store before the next needs registers.

use flan_plugin_api::ir::{BinaryOp, Builder, Condition, Op, Opcode, Pattern, Scalar, Type, Value};
use rustc_hash::FxHashMap;

use super::flatten::Turn;
use super::graph::{LaneId, LaneKind};
use super::widths::{LanePlan, holds};
use crate::cost::cost;
use crate::draft::Bounds;
use crate::write::{LEAST_VECTOR_BYTES, Write};

/// Successive turns, counted from the first of a round of the vector loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub first: u32,
    pub count: u32,
}

impl Span {
    /// Its parts of `count` turns each, or all of it if it has no more.
    pub fn parts(self, count: u32) -> impl Iterator<Item = Self> {
        let count = count.min(self.count);
        (self.first..self.first + self.count)
            .step_by(count as usize)
            .map(move |first| Self { first, count })
    }

    fn halves(self) -> [Self; 2] {
        let count = self.count / 2;
        [self.first, self.first + count].map(|first| Self { first, count })
    }

    /// The vector that has a lane for each of its turns.
    pub fn vector(self, lane: Type) -> Type {
        Type::vector(lane, (self.count * lane.bytes()).max(LEAST_VECTOR_BYTES))
            .expect("the lanes fit a vector")
    }
}

/// What a round of the vector loop starts from.
#[derive(Default)]
pub(super) struct Inputs {
    /// For each stream, its origin in the round's first turn, and its stride.
    pub streams: Vec<(Value, i64)>,
    /// The scalar for each uniform node, and the step of each ramp.
    pub scalars: FxHashMap<LaneId, Value>,
    /// The first vector of each ramp.
    pub ramps: FxHashMap<LaneId, Value>,
    /// The address of room for a vector, if any access is masked.
    pub staging: Option<Value>,
}

pub(super) struct Widener<'a> {
    builder: &'a mut Builder,
    pub turn: &'a Turn,
    pub plans: &'a [LanePlan],
    pub inputs: Inputs,
    vector_bytes: u32,
    /// How many turns run at once.
    together: u32,
    /// How many of the stores of the turns at hand have been written.
    pub stores_written: usize,
    written: FxHashMap<(LaneId, Type, Span), Value>,
    pub cost: u32,
}

impl Write for Widener<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.builder
    }

    fn write(&mut self, ty: Type, op: Op<'_>) -> Value {
        self.cost += cost(self.builder, ty, op);
        self.builder.push(ty, op)
    }
}

impl<'a> Widener<'a> {
    pub fn new(
        builder: &'a mut Builder,
        turn: &'a Turn,
        plans: &'a [LanePlan],
        inputs: Inputs,
        vector_bytes: u32,
        together: u32,
    ) -> Self {
        let written = FxHashMap::default();
        Self {
            builder,
            turn,
            plans,
            inputs,
            vector_bytes,
            together,
            stores_written: 0,
            written,
            cost: 0,
        }
    }

    /// How many turns one vector of such lanes holds.
    pub fn capacity(&self, lane: Type) -> u32 {
        self.together.min(self.vector_bytes / lane.bytes())
    }

    /// A node's lanes for a span, as lanes of any type that is no wider than its own.
    pub fn lanes(&mut self, id: LaneId, lane: Type, span: Span) -> Value {
        let (node, native) = (self.turn.graph[id], self.plans[id.index()].lane);
        let ty = span.vector(lane);
        // Whatever is the same in every turn leaves the loop, and so costs nothing.
        let key = (id, lane, if node.is_uniform() { Span { first: 0, ..span } } else { span });
        if let Some(&known) = self.written.get(&key) {
            return known;
        }
        let vector = match node.kind {
            LaneKind::Constant(bits) => self.builder.constant(ty, bits),
            LaneKind::Uniform(_) => splat(self.builder, ty, self.inputs.scalars[&id]),
            LaneKind::Resize { operand, .. }
                if lane.bytes() <= self.turn.graph[operand].ty.bytes() =>
            {
                self.lanes(operand, lane, span)
            }
            _ if lane.bytes() > native.bytes() => {
                let narrow = self.lanes(id, native, span);
                self.convert(
                    if node.bounds.low < 0 { Opcode::SEXT } else { Opcode::ZEXT },
                    ty,
                    narrow,
                )
            }
            _ if lane != native => self.narrowed(id, lane, span),
            _ if span.count == self.capacity(lane) => self.compute(id, span),
            LaneKind::Load(load) if self.can_load_part(load) => self.load_lanes(load, lane, span),
            LaneKind::Ramp(_)
            | LaneKind::Carried(_)
            | LaneKind::Load(_)
            | LaneKind::Binary(..)
            | LaneKind::Unary(..)
            | LaneKind::Resize { .. }
            | LaneKind::Convert(..)
            | LaneKind::Compare(..)
            | LaneKind::Select { .. } => {
                let count = self.capacity(lane);
                let skipped = span.first % count;
                let whole = self.lanes(id, lane, Span { first: span.first - skipped, count });
                self.lanes_from(whole, skipped, ty)
            }
        };
        self.written.insert(key, vector);
        vector
    }

    /// A vector that starts with the lanes of `whole` from `first` on.
    pub fn lanes_from(&mut self, whole: Value, first: u32, ty: Type) -> Value {
        let from = self.type_of(whole);
        if (first, from) == (0, ty) {
            return whole;
        }
        self.shuffle(ty, [whole, whole], (first..).map(|lane| lane % from.lanes()))
    }

    /// `pattern` may go on beyond the lanes that `ty` has.
    pub fn shuffle(
        &mut self,
        ty: Type,
        [left, right]: [Value; 2],
        pattern: impl Iterator<Item = u32>,
    ) -> Value {
        let pattern = Pattern::new(pattern.take(ty.lanes() as usize));
        self.write(ty, Op::Shuffle { left, right, pattern })
    }

    fn narrowed(&mut self, id: LaneId, lane: Type, span: Span) -> Value {
        let (ty, native) = (span.vector(lane), self.plans[id.index()].lane);
        let double = doubled(lane);
        if let Some(wide) = [native, double].into_iter().find(|&it| span.count <= self.capacity(it))
        {
            let wide = self.lanes(id, wide, span);
            return self.convert(Opcode::TRUNC, ty, wide);
        }
        let halves = span.halves().map(|half| {
            let wide = self.lanes(id, double, half);
            self.convert(Opcode::BITCAST, ty, wide)
        });
        self.shuffle(ty, halves, (0..).step_by(2))
    }

    /// A whole vector of a node, in its own lanes.
    fn compute(&mut self, id: LaneId, span: Span) -> Value {
        let (graph, lane) = (&self.turn.graph, self.plans[id.index()].lane);
        let ty = span.vector(lane);
        match graph[id].kind {
            LaneKind::Ramp(_) if span.first == 0 => self.inputs.ramps[&id],
            LaneKind::Ramp(_) => self.advance_ramp(id, span.first),
            LaneKind::Load(load) => self.load_lanes(load, lane, span),
            LaneKind::Unary(opcode, operand) => {
                let operand = self.lanes(operand, lane, span);
                self.write(ty, Op::Unary(opcode, operand))
            }
            LaneKind::Binary(opcode, left, right) => {
                let opcode = opcode_in_lanes(opcode, graph[left].bounds, graph[right].bounds);
                let [left, right] = [left, right].map(|operand| self.lanes(operand, lane, span));
                self.binary(opcode, left, right)
            }
            LaneKind::Compare(condition, left, right) => {
                let (compared, both) =
                    (graph[left].ty, graph[left].bounds.union(graph[right].bounds));
                let (lane, condition) = match compared.is_float() {
                    true => (compared, condition),
                    false => (lane, condition_in_lanes(condition, lane, both)),
                };
                let [left, right] = [left, right].map(|operand| self.lanes(operand, lane, span));
                self.compare(condition, left, right)
            }
            LaneKind::Select { mask, if_true, if_false } => {
                let condition = self.lanes(mask, lane.mask(), span);
                // With zero on one side, it is one `and`.
                if lane.is_integer() && graph.number(if_false) == Some(0) {
                    let kept = self.lanes(if_true, lane, span);
                    return self.binary(Opcode::AND, kept, condition);
                }
                let [if_true, if_false] =
                    [if_true, if_false].map(|arm| self.lanes(arm, lane, span));
                self.select(condition, if_true, if_false)
            }
            LaneKind::Convert(opcode, operand) => self.converted(opcode, operand, lane, span),
            LaneKind::Constant(_)
            | LaneKind::Uniform(_)
            | LaneKind::Resize { .. }
            | LaneKind::Carried(_) => {
                unreachable!("it has no instruction of its own")
            }
        }
    }

    /// A ramp's first vector, `turns` turns on.
    pub fn advance_ramp(&mut self, id: LaneId, turns: u32) -> Value {
        let start = self.inputs.ramps[&id];
        let (ty, moved) = (
            self.type_of(start),
            self.builder.binary_with(Opcode::MUL, self.inputs.scalars[&id], turns.into()),
        );
        let moved = splat(self.builder, ty, moved);
        self.binary(Opcode::ADD, start, moved)
    }

    fn converted(&mut self, opcode: Opcode, operand: LaneId, lane: Type, span: Span) -> Value {
        let (from, ty) = (self.turn.graph[operand].ty, span.vector(lane));
        if span.count <= self.capacity(from) {
            let operand = self.lanes(operand, from, span);
            return self.write(ty, Op::Unary(opcode, operand));
        }
        let halves = span.halves().map(|half| self.converted(opcode, operand, lane, half));
        let (used, each) = (span.count / 2, self.type_of(halves[0]).lanes());
        self.shuffle(ty, halves, (0..used).chain(each..each + used))
    }

    /// Adds up vectors of a node's lanes, into one of the node's own type. The lanes lose their
    /// order, and stay narrow for as long as the sums fit.
    pub fn add_up(&mut self, id: LaneId, mut parts: Vec<Value>) -> Value {
        let (whole, mut bounds) = (self.turn.graph[id].ty, self.turn.graph[id].bounds);
        loop {
            let ty = self.type_of(parts[0]);
            if ty.lane() == whole {
                return self.combine(Opcode::ADD, parts);
            }
            let sums = bounds
                .plus(bounds, Type::I64)
                .expect("narrow lanes are far from the end of an i64");
            parts = if parts.len() > 1 && holds(ty.lane(), sums) {
                parts.chunks(2).map(|pair| self.binary(Opcode::ADD, pair[0], pair[1])).collect()
            } else {
                parts.into_iter().map(|part| self.add_pairs(part, bounds.low < 0)).collect()
            };
            bounds = sums;
        }
    }

    /// A vector of half as many lanes, twice as wide, each the sum of two.
    fn add_pairs(&mut self, vector: Value, signed: bool) -> Value {
        let narrow = self.type_of(vector);
        let wide =
            Type::vector(doubled(narrow.lane()), narrow.bytes()).expect("it has the same size");
        let [low, high] = if signed {
            let half = Span { first: 0, count: wide.lanes() }.vector(narrow.lane());
            [0, wide.lanes()].map(|first| {
                let lanes = self.lanes_from(vector, first, half);
                self.convert(Opcode::SEXT, wide, lanes)
            })
        } else {
            let pairs = self.convert(Opcode::BITCAST, wide, vector);
            let low = self.binary_with(Opcode::AND, pairs, narrow.truncate(u64::MAX) as i64);
            [low, self.binary_with(Opcode::USHR, pairs, narrow.lane().bits().into())]
        };
        self.binary(Opcode::ADD, low, high)
    }

    /// Combines a power of two of vectors, as a tree.
    pub fn combine(&mut self, opcode: Opcode, mut parts: Vec<Value>) -> Value {
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|pair| self.binary(opcode, pair[0], pair[1])).collect();
        }
        parts[0]
    }
}

/// A vector with the low bits of a scalar in each lane.
pub(super) fn splat(builder: &mut Builder, ty: Type, scalar: Value) -> Value {
    let scalar = builder.convert(Opcode::TRUNC, ty.lane(), scalar);
    builder.push(ty, Op::Unary(Opcode::SPLAT, scalar))
}

fn doubled(integer: Type) -> Type {
    match integer.scalar() {
        Scalar::I8 => Type::I16,
        Scalar::I16 => Type::I32,
        Scalar::I32 => Type::I64,
        Scalar::I64 | Scalar::Ptr | Scalar::F32 | Scalar::F64 => {
            unreachable!("{integer} has no double")
        }
    }
}

/// A number that is not negative may fill the top bit of narrow lanes, so there it is unsigned.
fn opcode_in_lanes(opcode: Opcode, left: Bounds, right: Bounds) -> Opcode {
    use BinaryOp::*;
    let are_natural = left.union(right).low >= 0;
    match opcode.binary() {
        Sshr if left.low >= 0 => Opcode::USHR,
        Sdiv if are_natural => Opcode::UDIV,
        Srem if are_natural => Opcode::UREM,
        Smin if are_natural => Opcode::UMIN,
        Smax if are_natural => Opcode::UMAX,
        Sshr | Sdiv | Srem | Smin | Smax => opcode,
        Add | Sub | Mul | And | Or | Xor | Shl | Ushr | Rotl | Udiv | Urem | Umin | Umax => opcode,
        Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => opcode,
    }
}

/// As [`opcode_in_lanes`]. Where either will do, a signed comparison is the faster.
fn condition_in_lanes(condition: Condition, lane: Type, both: Bounds) -> Condition {
    const ORDERS: [[Condition; 2]; 4] = [
        [Condition::LT, Condition::ULT],
        [Condition::LE, Condition::ULE],
        [Condition::GT, Condition::UGT],
        [Condition::GE, Condition::UGE],
    ];
    match ORDERS.into_iter().find(|order| order.contains(&condition)) {
        Some([signed, unsigned]) if both.low >= 0 => {
            if both.fits(lane) {
                signed
            } else {
                unsigned
            }
        }
        Some(_) | None => condition,
    }
}

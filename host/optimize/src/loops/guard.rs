//! Writes the tests that stand before a loop's fast version.
//!
//! The guard is a chain of blocks, each of which ends in a test that goes on or falls back to the
//! old loop. So all that it computes is available in the fast loop. It never does anything that the
//! loop's first turn would not have done: a load or a division that could fault is computed only
//! after the first turn's earlier checks have been tried.
//!
//! A progression is tested at its two ends, which is enough because of [`STEP_LIMIT`] and
//! [`TURN_LIMIT`]. `first <= last` is then also the test that it does not wrap.

use flan_plugin_api::ir::{Builder, Condition, EdgeId, Op, Opcode, Type, Value};
use smallvec::SmallVec;

use super::counted::{AffineTest, Counted, Evolution, STEP_LIMIT, Step, TURN_LIMIT};
use super::streams::{Hazard, Hazards, StreamId};
use crate::address::Linear;
use crate::draft::Bounds;
use crate::splice::{Exit, Splicer};
use crate::write::Write;

pub(crate) struct Guard<'g, 'a> {
    pub splicer: &'g mut Splicer<'a>,
    pub counted: &'g Counted<'g>,
    /// The arguments with which the loop is entered.
    initial: SmallVec<[Value; 4]>,
    /// Each value of the loop in its first and its second turn, once that has been written.
    early: Vec<[Option<Value>; 2]>,
    /// The number of the last turn, counting from 0.
    last_turn: Option<Value>,
    /// The values whose steps have been tested against [`STEP_LIMIT`].
    limited: Vec<Value>,
}

impl Write for Guard<'_, '_> {
    fn builder(&mut self) -> &mut Builder {
        self.splicer.builder
    }
}

impl<'g, 'a> Guard<'g, 'a> {
    pub fn new(
        splicer: &'g mut Splicer<'a>,
        counted: &'g Counted<'g>,
        initial: SmallVec<[Value; 4]>,
    ) -> Self {
        let early = vec![[None; 2]; counted.position(counted.end)];
        Self { splicer, counted, initial, early, last_turn: None, limited: Vec::new() }
    }

    /// Tests all that [`Counted`] takes for granted, that the loop has `least_turns`, and that
    /// there is none of the hazards.
    pub fn test(&mut self, least_turns: u32, hazards: &Hazards) {
        let counted = self.counted;
        // The turns are counted first if that takes nothing risky, so that a short loop falls back
        // before the other tests.
        let AffineTest { subject, limit, .. } = counted.goes_on;
        if counted.risky.first().is_none_or(|&risky| {
            subject.max(limit) < risky || !counted.holds(limit) && self.is_simple(subject)
        }) {
            self.count_turns(least_turns);
        }
        self.try_first_turn();
        if self.last_turn.is_none() {
            self.count_turns(least_turns);
        }
        // An extended `i32` has not wrapped on the way if its last value still fits an `i32`.
        for value in counted
            .values()
            .filter(|&value| matches!(counted.evolution(value), Evolution::Affine(_)))
        {
            if let Op::Unary(extend @ (Opcode::SEXT | Opcode::ZEXT), _) = counted.function.op(value)
            {
                let last = self.last(value);
                let narrow = self.convert(Opcode::TRUNC, Type::I32, last);
                let again = self.convert(extend, Type::I64, narrow);
                self.require_that(Condition::EQ, again, last);
            }
        }
        self.prove_checks();
        hazards.0.iter().for_each(|&hazard| self.rule_out(hazard, self.last_turn()));
    }

    /// Whether it is a parameter's next value, which takes nothing risky to compute.
    fn is_simple(&self, value: Value) -> bool {
        let is_induction = |parameter| self.counted.evolution(parameter) != Evolution::Varying;
        self.counted.carried().any(|(parameter, next)| next == value && is_induction(parameter))
    }

    pub fn last_turn(&self) -> Value {
        self.last_turn.expect("the turns are counted first")
    }

    /// Goes on if `test` is `truth`, and otherwise runs the old loop from its start.
    fn require(&mut self, test: Value, truth: bool) {
        let [if_true, if_false] = self.branch(test);
        let (passes, fails) = if truth { (if_true, if_false) } else { (if_false, if_true) };
        self.resume(fails, self.initial.clone());
        self.follow(passes);
    }

    fn require_that(&mut self, condition: Condition, left: Value, right: Value) {
        let test = self.compare(condition, left, right);
        self.require(test, true);
    }

    fn require_with(&mut self, condition: Condition, left: Value, number: i64) {
        let test = self.compare_with(condition, left, number);
        self.require(test, true);
    }

    /// Makes `edge` enter the old loop.
    pub fn resume(&mut self, edge: EdgeId, arguments: SmallVec<[Value; 4]>) {
        self.splicer.send_to(self.counted.header, Exit { edge, arguments });
    }

    /// Requires an invariant or affine `i64` to stay within bounds that lie well within its type.
    pub fn require_within(&mut self, value: Value, bounds: Bounds) {
        let first = self.first(value);
        let last =
            (self.counted.evolution(value) != Evolution::Invariant).then(|| self.last(value));
        for end in [first].into_iter().chain(last) {
            self.require_between(end, bounds.low, bounds.high);
        }
    }

    fn require_between(&mut self, value: Value, low: i64, high: i64) {
        let above = self.binary_with(Opcode::SUB, value, low);
        self.require_with(Condition::ULE, above, high - low);
    }

    fn count_turns(&mut self, least_turns: u32) {
        let AffineTest { subject, condition, limit } = self.counted.goes_on;
        let step = self.counted.counting_step().expect("it is a counted loop");
        let (first, limit) = (self.first(subject), self.first(limit));
        let ty = self.type_of(first);
        self.require_that(condition, first, limit);
        let is_inclusive =
            matches!(condition, Condition::LE | Condition::GE | Condition::ULE | Condition::UGE);
        // The counter ends up this far past the limit at most, and must not wrap on the way.
        let overshoot = (step.abs() - i64::from(!is_inclusive)) * step.signum();
        if overshoot != 0 {
            let beyond = self.binary_with(Opcode::ADD, limit, overshoot);
            self.require_that(condition, limit, beyond);
        }
        let distance =
            if step > 0 { self.difference(limit, first) } else { self.difference(first, limit) };
        let distance = self.convert(Opcode::ZEXT, Type::I64, distance);
        // `passing` numbers the last turn whose test passes, from 0. The first turn's does, so the
        // distance is not 0 where the limit is left out.
        let passing = self.binary_with(Opcode::SUB, distance, (!is_inclusive).into());
        let passing = self.binary_with(Opcode::UDIV, passing, step.abs());
        // The loop has two more turns than that number: turn 0, and the one whose test ends it.
        let fewest = i64::from(least_turns.max(2)) - 2;
        if ty == Type::I64 {
            self.require_between(passing, fewest, TURN_LIMIT);
        } else {
            self.require_with(Condition::UGE, passing, fewest);
        }
        self.last_turn = Some(self.binary_with(Opcode::ADD, passing, 1));
    }

    /// Computes the risky invariants, each after all in the first turn that it may count on.
    fn try_first_turn(&mut self) {
        let counted = self.counted;
        let mut checks = counted.proven.iter().peekable();
        let mut settled = counted.start;
        for &risky in &counted.risky {
            while let Some(check) = checks.next_if(|check| check.instruction < risky) {
                let fails = self.first(check.fails);
                self.require(fails, false);
            }
            // If it uses a loaded value, no store before that load may have changed it.
            if self.uses_a_load(risky) {
                for (store, load) in counted.rivals() {
                    let [first, second] = [store, load].map(|it| counted.streams.locations[it]);
                    let load = &counted.accesses[load];
                    if counted.is_invariant_load(load)
                        && (settled..risky).contains(&load.instruction)
                        && let (Some(first), Some(second)) = (first, second)
                        && first.stream != second.stream
                    {
                        let turn = self.number(Type::I64, 0);
                        self.rule_out_meeting([first.stream, second.stream], turn);
                    }
                }
                settled = risky;
            }
            self.first(risky);
        }
    }

    fn uses_a_load(&self, value: Value) -> bool {
        let counted = self.counted;
        let mut is_used = vec![false; counted.position(value) + 1];
        is_used[counted.position(value)] = true;
        (counted.start.0..=value.0).rev().map(Value).any(|user| {
            let op = counted.function.op(user);
            let matters = is_used[counted.position(user)];
            op.for_each_operand(|operand| {
                if matters && counted.holds(operand) {
                    is_used[counted.position(operand)] = true;
                }
            });
            matters && user != value && matches!(op, Op::Load { .. })
        })
    }

    /// Of the checks that differ by a constant, as a stencil's do, the two outermost stand for all.
    fn prove_checks(&mut self) {
        let counted = self.counted;
        // For each group: its first check, the forms of that subject and limit, and the least and
        // greatest distance from that subject to a member's.
        let mut groups: Vec<(AffineTest, [Linear; 2], i64, i64)> = Vec::new();
        for check in &counted.proven {
            let Some(bound) = check.bound else {
                let fails = self.first(check.fails);
                self.require(fails, false);
                continue;
            };
            let forms = [bound.subject, bound.limit].map(|it| Linear::of(counted.function, it));
            let like = groups.iter_mut().find_map(|(leader, [subject, limit], low, high)| {
                let is_like = leader.condition == bound.condition && *limit == forms[1];
                Some((forms[0].past(subject).filter(|_| is_like)?, low, high))
            });
            match like {
                Some((distance, low, high)) => {
                    (*low, *high) = (distance.min(*low), distance.max(*high))
                }
                None => groups.push((bound, forms, 0, 0)),
            }
        }
        for (AffineTest { subject, condition, limit }, _, low, high) in groups {
            let (least, greatest) = self.ends(subject, self.last_turn());
            let least = self.binary_with(Opcode::ADD, least, low);
            let limit = self.first(limit);
            if let (Some(_), Some(step)) =
                (counted.likely_turns(), counted.evolution(subject).constant_step())
            {
                // A short inner loop is entered often, so test `least < limit - span`. Its right
                // side can be hoisted out of the outer loop, which leaves one comparison.
                let span = self.binary_with(Opcode::MUL, self.last_turn(), step.abs());
                let span = self.binary_with(
                    Opcode::ADD,
                    span,
                    high - low - i64::from(condition == Condition::ULE),
                );
                let fits = self.compare(Condition::ULT, span, limit);
                let (room, none) = (self.difference(limit, span), self.number(Type::I64, 0));
                let room = self.select(fits, room, none);
                self.require_that(Condition::ULT, least, room);
            } else {
                let greatest = self.binary_with(Opcode::ADD, greatest, high);
                self.require_that(Condition::ULE, least, greatest);
                self.require_that(condition, greatest, limit);
            }
        }
    }

    /// A value's lower and upper end, over the turns up to `last_turn`.
    fn ends(&mut self, value: Value, last_turn: Value) -> (Value, Value) {
        self.limit_step(value);
        let (first, last) = (self.first(value), self.at_turn(value, last_turn));
        match self.counted.evolution(value).constant_step() {
            Some(0..) => (first, last),
            Some(_) => (last, first),
            None => {
                let step = self.step(value);
                let descends = self.compare_with(Condition::LT, step, 0);
                (self.select(descends, last, first), self.select(descends, first, last))
            }
        }
    }

    fn rule_out(&mut self, hazard: Hazard, last_turn: Value) {
        match hazard {
            Hazard::Meet(first, second) => self.rule_out_meeting([first, second], last_turn),
            Hazard::Near { streams, low, high } => {
                let [first, second] = <[StreamId; 2]>::from(streams)
                    .map(|it| self.first(self.counted.streams[it].origin));
                let distance = self.difference(second, first);
                let above = self.binary_with(Opcode::SUB, distance, low);
                self.require_with(Condition::UGT, above, high - low);
            }
        }
    }

    fn rule_out_meeting(&mut self, streams: [StreamId; 2], last_turn: Value) {
        let [(first_start, first_end), (second_start, second_end)] = streams.map(|id| {
            let stream = &self.counted.streams[id];
            let (least, greatest) = self.ends(stream.origin, last_turn);
            (self.displace(least, stream.low), self.displace(greatest, stream.high - 1))
        });
        // Two ranges meet if the end of one is within their joint length of the start of the other.
        let reach = self.difference(second_end, first_start);
        let lengths =
            [self.difference(first_end, first_start), self.difference(second_end, second_start)];
        let joint = self.binary(Opcode::ADD, lengths[0], lengths[1]);
        self.require_that(Condition::UGT, reach, joint);
    }

    fn limit_step(&mut self, value: Value) {
        if self.counted.evolution(value) == Evolution::Affine(Step::Unknown)
            && !self.limited.contains(&value)
        {
            self.limited.push(value);
            let step = self.step(value);
            self.require_between(step, -STEP_LIMIT, STEP_LIMIT);
        }
    }

    /// An affine `i64` in the last turn.
    fn last(&mut self, value: Value) -> Value {
        self.limit_step(value);
        self.at_turn(value, self.last_turn())
    }

    /// Computes all that [`Self::first`] and [`Self::step`] can be asked for, so that they may be
    /// asked in blocks that do not dominate each other. What is not used is dropped later.
    pub fn compute_all(&mut self) {
        for value in self.counted.values() {
            match self.counted.evolution(value) {
                Evolution::Invariant | Evolution::Affine(Step::Constant(_)) => {
                    _ = self.first(value)
                }
                Evolution::Affine(Step::Unknown) => _ = self.step(value),
                Evolution::Varying => {}
            }
        }
    }

    /// What a value is in the first turn. It must not depend on a varying one, unless that is a
    /// parameter of the header.
    pub fn first(&mut self, value: Value) -> Value {
        self.early(value, EarlyTurn::First)
    }

    /// What each turn adds to a value. For an address it is an `i64`.
    pub fn step(&mut self, value: Value) -> Value {
        match self.counted.evolution(value).constant_step() {
            Some(step) => self.number(self.counted.function.ty(value).mask(), step),
            None => {
                let [first, second] =
                    [EarlyTurn::First, EarlyTurn::Second].map(|turn| self.early(value, turn));
                self.difference(second, first)
            }
        }
    }

    /// An invariant or affine value in the turn with this `i64` number.
    pub fn at_turn(&mut self, value: Value, turn: Value) -> Value {
        let first = self.first(value);
        if self.counted.evolution(value) == Evolution::Invariant {
            return first;
        }
        let (step, ty) = (self.step(value), self.type_of(first));
        let turn = self.convert(Opcode::TRUNC, ty.mask(), turn);
        let moved = self.binary(Opcode::MUL, turn, step);
        self.plus(first, moved)
    }

    fn early(&mut self, value: Value, turn: EarlyTurn) -> Value {
        let (counted, function) = (self.counted, self.counted.function);
        if !counted.holds(value) {
            return self.splicer.get(value);
        }
        let turn =
            if counted.evolution(value) == Evolution::Invariant { EarlyTurn::First } else { turn };
        let position = counted.position(value);
        if let Some(known) = self.early[position][turn as usize] {
            return known;
        }
        let new = match (function.op(value), turn) {
            (Op::Parameter { .. }, EarlyTurn::First) => self.initial[position],
            (Op::Parameter { .. }, EarlyTurn::Second) => {
                self.first(function.arguments(counted.back)[position])
            }
            (op, _) => {
                let mut list = Vec::new();
                let op = op.map_operands(&mut list, |operand| self.early(operand, turn));
                let new = self.builder().push(function.ty(value), op);
                if let Op::Load { .. } = op {
                    self.builder().set_region(function.region(value));
                }
                new
            }
        };
        self.early[position][turn as usize] = Some(new);
        new
    }
}

#[derive(Clone, Copy)]
enum EarlyTurn {
    First,
    Second,
}

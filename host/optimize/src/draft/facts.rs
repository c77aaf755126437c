//! What the branches and checks on the way to here say about integers.
//!
//! A fact relates two values. It holds from where it is learnt, in every block that its own block
//! dominates. This is what removes bounds and zero checks that cannot fail.
//!
//! Facts are about values, never about memory, so nothing that happens later can undo one. Floats
//! have none, because of NaN. Only the newest few about a value are read, so a question takes
//! constant time, and an answer of "not known" is always allowed.

use flan_plugin_api::ir::{BlockId, Condition, Opcode, Relation, Type};

use super::compare::LOGIC_DEPTH;
use super::range::Bounds;
use super::{Draft, NodeId, View};
use crate::index::{Id, Link, id};

id! {
    /// A fact of the draft.
    FactId
}

/// How many of a value's newest facts are looked at.
const FACTS_SEARCHED: usize = 8;
/// A comparison among this many newest nodes was tried against the facts when it was made. The
/// nodes between it and its check are the check's constant arguments.
const JUST_MADE: usize = 4;

/// `subject condition other`.
#[derive(Clone, Copy, Default)]
pub(super) struct Fact {
    subject: NodeId,
    pub condition: Condition,
    pub other: NodeId,
    block: BlockId,
    /// The next older fact about the subject.
    next: Link<FactId>,
}

// The five ways in which one integer can stand to another, as bits of a set.
const EQUAL: u8 = 1;
/// With the same sign, so that signed and unsigned order agree.
const BELOW: u8 = 2;
const ABOVE: u8 = 4;
/// Only the first is negative.
const NEGATIVE: u8 = 8;
/// Only the second is negative.
const POSITIVE: u8 = 16;
const ANY: u8 = EQUAL | BELOW | ABOVE | NEGATIVE | POSITIVE;

/// The ways in which a condition can hold.
fn ways(condition: Condition) -> u8 {
    match condition.relation() {
        Relation::Eq => EQUAL,
        Relation::Ne => ANY - EQUAL,
        Relation::Lt => BELOW | NEGATIVE,
        Relation::Le => BELOW | NEGATIVE | EQUAL,
        Relation::Gt => ABOVE | POSITIVE,
        Relation::Ge => ABOVE | POSITIVE | EQUAL,
        Relation::Ult => BELOW | POSITIVE,
        Relation::Ule => BELOW | POSITIVE | EQUAL,
        Relation::Ugt => ABOVE | NEGATIVE,
        Relation::Uge => ABOVE | NEGATIVE | EQUAL,
    }
}

/// The ways in which a member of one range can stand to a member of another.
fn ways_between(left: Bounds, right: Bounds) -> u8 {
    let same_sign = left.high >= 0 && right.high >= 0 || left.low < 0 && right.low < 0;
    let include = |possible: bool, way: u8| if possible { way } else { 0 };
    include(left.low <= right.high && right.low <= left.high, EQUAL)
        | include(same_sign && left.low < right.high, BELOW)
        | include(same_sign && left.high > right.low, ABOVE)
        | include(left.low < 0 && right.high >= 0, NEGATIVE)
        | include(left.high >= 0 && right.low < 0, POSITIVE)
}

impl Draft {
    /// The facts about `value` that hold here.
    #[inline(always)]
    pub(super) fn facts_about(&self, value: NodeId) -> impl Iterator<Item = &Fact> {
        let facts = self[value].fact.chain(|id| self.facts[id.index()].next);
        let facts = facts.take(FACTS_SEARCHED).map(|id| &self.facts[id.index()]);
        facts.filter(|fact| self.dominates_here(fact.block))
    }

    #[inline]
    fn record(&mut self, subject: NodeId, condition: Condition, other: NodeId) {
        if self[subject].opcode != Opcode::CONSTANT {
            let id = FactId::after(&self.facts);
            let next = self[subject].fact.replace(id);
            self.facts.push(Fact { subject, condition, other, block: self.current, next });
        }
    }

    /// Learns that a comparison of integers or pointers holds from here on.
    pub fn assume_relation(&mut self, condition: Condition, left: NodeId, right: NodeId) {
        self.record(left, condition, right);
        self.record(right, condition.swapped(), left);
    }

    pub(super) fn assume_equal(&mut self, value: NodeId, bits: u64) {
        let constant = self.constant(self[value].ty, bits);
        self.record(value, Condition::EQ, constant);
    }

    /// Learns the truth of a condition from here on.
    pub fn assume(&mut self, test: NodeId, truth: bool) {
        self.assume_within(test, truth, LOGIC_DEPTH);
    }

    fn assume_within(&mut self, test: NodeId, truth: bool, depth: u32) {
        // An `and` that holds, or an `or` that does not, says the same of both its sides.
        if let Some((left, right)) =
            self[test].as_binary(if truth { Opcode::AND } else { Opcode::OR })
            && self.is_logic_within(test, depth)
        {
            self.assume_within(left, truth, depth - 1);
            self.assume_within(right, truth, depth - 1);
        }
        if let Some((condition, left, right)) = self.integer_comparison(test) {
            self.assume_relation(if truth { condition } else { condition.negated() }, left, right);
        } else {
            self.assume_equal(test, truth.into());
        }
    }

    #[inline]
    fn integer_comparison(&self, test: NodeId) -> Option<(Condition, NodeId, NodeId)> {
        self[test].as_comparison().filter(|&(_, left, _)| !self[left].ty.is_float())
    }

    pub(super) fn forget_facts_from(&mut self, first: FactId) {
        for fact in self.facts.drain(first.index()..).rev() {
            self.nodes[fact.subject.index()].fact = fact.next;
        }
    }

    /// The value of a condition here, if it is known.
    #[inline]
    pub fn truth(&self, test: NodeId) -> Option<bool> {
        if let Some((condition, left, right)) = self.integer_comparison(test) {
            let is_new =
                self[test].block == self.current && test.index() + JUST_MADE >= self.nodes.len();
            return if is_new { None } else { self.decide(condition, left, right) };
        }
        self.known_bits(test).map(|bits| bits != 0)
    }

    /// The bits of `value`, if it is a constant or was found equal to one.
    #[inline]
    pub fn known_bits(&self, value: NodeId) -> Option<u64> {
        self.bits(value).or_else(|| {
            let mut equalities =
                self.facts_about(value).filter(|fact| fact.condition == Condition::EQ);
            equalities.find_map(|fact| self.bits(fact.other))
        })
    }

    /// The answer to a comparison of integers or pointers, if it is known.
    pub fn decide(&self, condition: Condition, left: NodeId, right: NodeId) -> Option<bool> {
        let wanted = ways(condition);
        let verdict = |possible: u8| match (possible & wanted, possible & !wanted) {
            (_, 0) => Some(true),
            (0, _) => Some(false),
            _ => None,
        };
        let mut possible = if left == right { EQUAL } else { ANY };
        for fact in self.facts_about(left) {
            if fact.other == right {
                possible &= ways(fact.condition);
            } else if self.is_just_below(fact, right) && self.range(left).low >= 0 {
                possible &= ways(Condition::ULT);
            } else if self.is_below_through_minimum(fact, right) {
                possible &= ways(fact.condition);
            }
        }
        if self[left].ty == Type::PTR || verdict(possible).is_some() {
            return verdict(possible);
        }
        // Against any number at all, only the sign of the other side tells anything.
        let bound = self.range(right);
        if possible == ANY && bound == Bounds::full(self[right].ty) {
            return None;
        }
        verdict(possible & ways_between(self.range(left), bound))
    }

    /// Whether a fact puts its subject below the lesser of `limit` and something else.
    fn is_below_through_minimum(&self, fact: &Fact, limit: NodeId) -> bool {
        let order = match fact.condition {
            Condition::LT | Condition::LE => Condition::LT,
            Condition::ULT | Condition::ULE => Condition::ULT,
            _ => return false,
        };
        self.as_extreme(fact.other, order).is_some_and(|operands| operands.contains(&limit))
    }

    /// The two integers of which `value` is the one that comes first in `order`.
    pub(super) fn as_extreme(&self, value: NodeId, order: Condition) -> Option<[NodeId; 2]> {
        let View::Select { test, if_true, if_false } = self[value].view() else { return None };
        let (condition, left, right) = self[test].as_comparison()?;
        let is_first = (condition, left, right) == (order, if_true, if_false)
            || (condition, left, right) == (order.swapped(), if_false, if_true);
        (is_first && self[value].ty.is_integer()).then_some([if_true, if_false])
    }

    /// Whether a fact puts its subject below `limit - k` for a constant `k`, as a loop that counts
    /// down from a length does. A subject that is not negative is then below `limit`, unsigned.
    fn is_just_below(&self, fact: &Fact, limit: NodeId) -> bool {
        matches!(fact.condition, Condition::LT | Condition::LE)
            && self[fact.other].as_binary(Opcode::ADD).is_some_and(|(base, step)| {
                base == limit && self.signed(step).is_some_and(|step| step < 0)
            })
    }
}

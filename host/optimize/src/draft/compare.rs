//! Adds comparisons and selects to a draft.

use flan_plugin_api::ir::{Condition, Opcode, Relation, Type};

use super::{Draft, Node, NodeId, View, evaluate};
use crate::Pass;

/// How deep in `and`s and `or`s comparisons are looked for.
pub(super) const LOGIC_DEPTH: u32 = 3;

/// The integers for which a comparison with a constant has some answer.
pub(crate) struct HalfLine {
    subject: NodeId,
    signed: bool,
    is_lower_bound: bool,
    /// The last number that is included.
    bound: i128,
}

/// The integers from `low` to `low + width`.
pub(crate) struct Interval {
    subject: NodeId,
    low: u64,
    width: u64,
}

impl HalfLine {
    /// What the two have in common, if they bound one integer from both sides.
    pub fn meet(&self, other: &Self) -> Option<Interval> {
        let (low, high) = if self.is_lower_bound { (self, other) } else { (other, self) };
        let is_interval = (low.subject, low.signed) == (high.subject, high.signed)
            && low.is_lower_bound != high.is_lower_bound
            && low.bound <= high.bound;
        let width = (high.bound - low.bound) as u64;
        is_interval.then_some(Interval { subject: low.subject, low: low.bound as u64, width })
    }
}

impl Draft {
    /// The integers for which `test` is `truth`, if it compares one with a constant.
    pub fn half_line(&self, test: NodeId, truth: bool) -> Option<HalfLine> {
        let (condition, subject, limit) = self[test].as_comparison()?;
        if !self[subject].ty.is_integer() {
            return None;
        }
        let condition = if truth { condition } else { condition.negated() };
        let signed =
            matches!(condition, Condition::LT | Condition::LE | Condition::GT | Condition::GE);
        let number =
            if signed { self.signed(limit)?.into() } else { i128::from(self.bits(limit)?) };
        let (is_lower_bound, bound) = match condition.relation() {
            Relation::Gt | Relation::Ugt => (true, number + 1),
            Relation::Ge | Relation::Uge => (true, number),
            Relation::Lt | Relation::Ult => (false, number - 1),
            Relation::Le | Relation::Ule => (false, number),
            Relation::Eq | Relation::Ne => return None,
        };
        Some(HalfLine { subject, signed, is_lower_bound, bound })
    }

    /// One comparison that is `truth` just within an interval.
    pub fn test_interval(
        &mut self,
        Interval { subject, low, width }: Interval,
        truth: bool,
    ) -> NodeId {
        let distance = self.binary_with(Opcode::SUB, subject, low);
        let width = self.constant(self[subject].ty, width);
        self.compare(if truth { Condition::ULE } else { Condition::UGT }, distance, width)
    }

    /// The `and` of two bounds on one integer, or the `or` of their opposites, as one comparison.
    #[inline(never)]
    pub(super) fn merge_tests(
        &mut self,
        opcode: Opcode,
        left: NodeId,
        right: NodeId,
    ) -> Option<NodeId> {
        let truth = opcode == Opcode::AND;
        let interval = self.half_line(left, truth)?.meet(&self.half_line(right, truth)?)?;
        self.passes.has(Pass::Intervals).then(|| self.test_interval(interval, truth))
    }

    /// Whether a value is made of comparisons alone, and so is 0 or 1.
    pub fn is_logic(&self, value: NodeId) -> bool {
        self.is_logic_within(value, LOGIC_DEPTH)
    }

    pub(super) fn is_logic_within(&self, value: NodeId, depth: u32) -> bool {
        let node = &self[value];
        let parts =
            node.as_binary(Opcode::AND).or(node.as_binary(Opcode::OR)).filter(|_| depth > 0);
        node.sets_flags()
            || parts.is_some_and(|(left, right)| {
                self.is_logic_within(left, depth - 1) && self.is_logic_within(right, depth - 1)
            })
    }

    pub fn compare(&mut self, condition: Condition, left: NodeId, right: NodeId) -> NodeId {
        let ty = self[left].ty;
        if ty.is_vector() {
            return self.vector_compare(condition, left, right);
        }
        let simpler = match (self.bits(left), self.bits(right)) {
            (Some(left), Some(right)) => {
                Some(self.boolean(evaluate::compare(condition, ty, left, right)))
            }
            (Some(_), None) => Some(self.compare(condition.swapped(), right, left)),
            _ if ty.is_float() => None,
            _ if let Some(answer) = self.decide(condition, left, right) => {
                Some(self.boolean(answer))
            }
            (None, Some(bits)) => self.compare_with_constant(condition, left, bits),
            (None, None) => None,
        };
        simpler.unwrap_or_else(|| self.plain_comparison(condition, left, right))
    }

    fn plain_comparison(&mut self, condition: Condition, left: NodeId, right: NodeId) -> NodeId {
        self.number(Node::new(Type::I8, View::Compare(condition, left, right)), false)
    }

    fn boolean(&mut self, truth: bool) -> NodeId {
        self.constant(Type::I8, truth.into())
    }

    fn compare_with_constant(
        &mut self,
        condition: Condition,
        left: NodeId,
        bits: u64,
    ) -> Option<NodeId> {
        let node = self[left];
        let answer = |option: u64| evaluate::compare(condition, node.ty, option, bits);
        if let Some((test, if_true, if_false)) = self.choice_of_constants(left) {
            return Some(match (answer(if_true), answer(if_false)) {
                (true, false) => test,
                (false, true) => self.not(test),
                (both, _) => self.boolean(both),
            });
        }
        if !matches!(condition, Condition::EQ | Condition::NE) {
            return None;
        }
        let (left, bits) = match node.view() {
            View::SlotAddress(_) | View::SymbolAddress(..) if bits == 0 => {
                return Some(self.boolean(condition == Condition::NE));
            }
            // Whether a remainder is zero does not depend on the sign.
            View::Binary(Opcode::SREM, dividend, divisor) if bits == 0 => {
                let divisor = self.bits(divisor).filter(|divisor| divisor.is_power_of_two())?;
                (self.binary_with(Opcode::AND, dividend, divisor - 1), 0)
            }
            View::Unary(Opcode::ZEXT, narrow) if self[narrow].ty.truncate(bits) == bits => {
                (narrow, bits)
            }
            _ => return None,
        };
        let right = self.constant(self[left].ty, bits);
        Some(self.compare(condition, left, right))
    }

    /// If `value` is one of two constants: the condition that picks, then the two.
    pub fn choice_of_constants(&self, value: NodeId) -> Option<(NodeId, u64, u64)> {
        let is_comparison = |test: NodeId| self[test].opcode == Opcode::COMPARE;
        match self[value].view() {
            View::Compare(..) => Some((value, 1, 0)),
            View::Binary(Opcode::XOR, test, one) if self.bits(one)? == 1 => {
                is_comparison(test).then_some((test, 0, 1))
            }
            View::Unary(Opcode::ZEXT, test) if is_comparison(test) => Some((test, 1, 0)),
            View::Select { test, if_true, if_false } => {
                Some((test, self.bits(if_true)?, self.bits(if_false)?))
            }
            _ => None,
        }
    }

    /// The opposite of a truth value.
    fn not(&mut self, test: NodeId) -> NodeId {
        self.binary_with(Opcode::XOR, test, 1)
    }

    /// The opposite of `value` as one comparison, if there is one.
    pub(super) fn negated_comparison(&mut self, value: NodeId) -> Option<NodeId> {
        let (condition, left, right) = self[value].as_comparison()?;
        let is_exact =
            !self[left].ty.is_float() || matches!(condition, Condition::EQ | Condition::NE);
        is_exact.then(|| self.plain_comparison(condition.negated(), left, right))
    }

    /// A truth value without its negation, and whether it had one.
    #[inline]
    pub fn strip_not(&self, test: NodeId) -> (NodeId, bool) {
        match self.by_constant(test, Opcode::XOR) {
            Some((inner, 1)) => (inner, true),
            _ => (test, false),
        }
    }

    pub fn select(&mut self, test: NodeId, if_true: NodeId, if_false: NodeId) -> NodeId {
        if self[test].ty.is_vector() {
            return self.select_lanes(test, if_true, if_false);
        }
        let (test, negated) = self.strip_not(test);
        let (if_true, if_false) = if negated { (if_false, if_true) } else { (if_true, if_false) };
        let ty = self[if_true].ty;
        match (self.truth(test), self.bits(if_true), self.bits(if_false)) {
            (Some(true), ..) => if_true,
            (Some(false), ..) => if_false,
            _ if if_true == if_false => if_true,
            _ if ty.is_vector() => self.plain_select(test, if_true, if_false),
            (_, Some(1), Some(0)) if ty.is_integer() => self.resize(Opcode::ZEXT, ty, test),
            (_, Some(0), Some(1)) if ty.is_integer() => {
                let opposite = self.not(test);
                self.resize(Opcode::ZEXT, ty, opposite)
            }
            (_, None, Some(0)) if self.is_logic(if_true) => {
                self.binary(Opcode::AND, ty, test, if_true)
            }
            (_, Some(1), None) if self.is_logic(if_false) => {
                self.binary(Opcode::OR, ty, test, if_false)
            }
            _ if self.by_constant(if_true, Opcode::ADD) == Some((if_false, 1))
                && !self[if_false].is_literal() =>
            {
                let step = self.resize(Opcode::ZEXT, ty, test);
                self.binary(Opcode::ADD, ty, if_false, step)
            }
            _ => self.plain_select(test, if_true, if_false),
        }
    }

    pub(super) fn plain_select(
        &mut self,
        test: NodeId,
        if_true: NodeId,
        if_false: NodeId,
    ) -> NodeId {
        self.number(Node::new(self[if_true].ty, View::Select { test, if_true, if_false }), false)
    }
}

//! Adds comparisons and selects to a draft.

use flan_plugin_api::ir::{Condition, Opcode, Type, Value};

use super::{Draft, Node, evaluate};
use crate::shape::Shape;

impl Draft {
    pub fn compare(&mut self, condition: Condition, left: Value, right: Value) -> Value {
        let ty = self[left].ty;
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

    fn plain_comparison(&mut self, condition: Condition, left: Value, right: Value) -> Value {
        let node = Node::new(Opcode::COMPARE, Type::I8, left, right, 0);
        self.number(Node { mode: condition.0, ..node }, false)
    }

    fn boolean(&mut self, truth: bool) -> Value {
        self.constant(Type::I8, truth.into())
    }

    fn compare_with_constant(
        &mut self,
        condition: Condition,
        left: Value,
        bits: u64,
    ) -> Option<Value> {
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
        let (left, bits) = match node.opcode {
            Opcode::SLOT_ADDRESS | Opcode::SYMBOL_ADDRESS if bits == 0 => {
                return Some(self.boolean(condition == Condition::NE));
            }
            // Whether a remainder is zero does not depend on the sign.
            Opcode::SREM if bits == 0 => {
                let divisor = self.bits(node.b).filter(|divisor| divisor.is_power_of_two())?;
                (self.binary_with(Opcode::AND, node.a, divisor - 1), 0)
            }
            Opcode::ZEXT if self[node.a].ty.truncate(bits) == bits => (node.a, bits),
            _ => return None,
        };
        let right = self.constant(self[left].ty, bits);
        Some(self.compare(condition, left, right))
    }

    /// If `value` is one of two constants: the condition that picks, then the two.
    pub fn choice_of_constants(&self, value: Value) -> Option<(Value, u64, u64)> {
        let node = &self[value];
        match node.opcode {
            Opcode::COMPARE => Some((value, 1, 0)),
            Opcode::XOR if self.by_constant(value, Opcode::XOR)?.1 == 1 => {
                (self[node.a].opcode == Opcode::COMPARE).then_some((node.a, 0, 1))
            }
            Opcode::ZEXT if self[node.a].opcode == Opcode::COMPARE => Some((node.a, 1, 0)),
            Opcode::SELECT => Some((node.a, self.bits(node.b)?, self.bits(Value(node.c))?)),
            _ => None,
        }
    }

    /// The opposite of a truth value.
    fn not(&mut self, test: Value) -> Value {
        self.binary_with(Opcode::XOR, test, 1)
    }

    /// The opposite of `value` as one comparison, if there is one.
    pub(super) fn negated_comparison(&mut self, value: Value) -> Option<Value> {
        let node = self[value];
        let is_exact = node.opcode == Opcode::COMPARE
            && (!self[node.a].ty.is_float()
                || matches!(node.condition(), Condition::EQ | Condition::NE));
        is_exact.then(|| self.plain_comparison(node.condition().negated(), node.a, node.b))
    }

    /// A truth value without its negation, and whether it had one.
    #[inline]
    pub fn strip_not(&self, test: Value) -> (Value, bool) {
        match self.by_constant(test, Opcode::XOR) {
            Some((inner, 1)) => (inner, true),
            _ => (test, false),
        }
    }

    pub fn select(&mut self, test: Value, if_true: Value, if_false: Value) -> Value {
        let (test, negated) = self.strip_not(test);
        let (if_true, if_false) = if negated { (if_false, if_true) } else { (if_true, if_false) };
        let ty = self[if_true].ty;
        match (self.truth(test), self.bits(if_true), self.bits(if_false)) {
            (Some(true), ..) => if_true,
            (Some(false), ..) => if_false,
            _ if if_true == if_false => if_true,
            (_, Some(1), Some(0)) if ty.is_integer() => self.resize(Opcode::ZEXT, ty, test),
            (_, Some(0), Some(1)) if ty.is_integer() => {
                let opposite = self.not(test);
                self.resize(Opcode::ZEXT, ty, opposite)
            }
            (_, None, Some(0)) if self[if_true].opcode == Opcode::COMPARE => {
                self.binary(Opcode::AND, ty, test, if_true)
            }
            (_, Some(1), None) if self[if_false].opcode == Opcode::COMPARE => {
                self.binary(Opcode::OR, ty, test, if_false)
            }
            _ if self.by_constant(if_true, Opcode::ADD) == Some((if_false, 1))
                && !self[if_false].shape().has(Shape::FLOATS) =>
            {
                let step = self.resize(Opcode::ZEXT, ty, test);
                self.binary(Opcode::ADD, ty, if_false, step)
            }
            _ => self.number(Node::new(Opcode::SELECT, ty, test, if_true, if_false.0), false),
        }
    }
}

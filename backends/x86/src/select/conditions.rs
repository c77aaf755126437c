//! Selects comparisons, which set the flags right before the node that tests them.

use flan_plugin_api::ir::{Condition, Opcode, Type, Value};

use super::Selector;
use super::node::{Operand, Operation};
use crate::encoding::Flags;
use crate::sse::{FloatAlu, Predicate};
use crate::view::Comparison;

/// How the flags are to be set.
#[derive(Clone, Copy)]
enum Test {
    /// By a truth value that is computed elsewhere.
    Truth(Value),
    /// By a comparison. Its operands can be folded in only if no other user needs them too.
    Compare { left: Value, right: Value, equality: bool, only_user: bool },
}

impl Selector<'_> {
    /// A comparison whose truth value is needed.
    pub(super) fn compare(&mut self, comparison: Comparison) {
        let (flags, test) = self.comparison(comparison, true);
        self.push(Type::I8, Operation::Set(flags));
        self.test(test);
    }

    pub(super) fn select(&mut self, ty: Type, condition: Value, if_true: Value, if_false: Value) {
        if ty.is_float()
            && let Some(test) = self.insts.comparison(condition).filter(|it| self.ty(it.left) == ty)
        {
            return match self.insts.winner(test, if_true, if_false) {
                // `a < b ? a : b` is exactly what `minsd` does, NaNs and zeros included.
                Some(Condition::LT) => self.float(FloatAlu::Min, ty, if_true, if_false),
                Some(Condition::GT) => self.float(FloatAlu::Max, ty, if_true, if_false),
                _ => self.blend(ty, test, if_true, if_false),
            };
        }
        self.overwrite(if_false);
        self.overwrite(if_true);
        self.on_condition(condition, ty, |flags| Operation::Select { flags, if_true, if_false });
    }

    fn blend(&mut self, ty: Type, test: Comparison, if_true: Value, if_false: Value) {
        let (predicate, compared) = Predicate::of(test.condition, test.left, test.right);
        self.overwrite(if_true);
        for value in [if_false, test.left, test.right] {
            self.read(value);
        }
        self.push(ty, Operation::Blend { predicate, compared, if_true, if_false });
    }

    /// Ends a node that tests `condition`, and puts the node that sets the flags before it.
    #[inline(always)]
    pub(super) fn on_condition(
        &mut self,
        condition: Value,
        ty: Type,
        operation: impl FnOnce(Flags) -> Operation,
    ) {
        let (flags, test) = self.condition(condition);
        self.push(ty, operation(flags));
        self.test(test);
    }

    fn condition(&self, mut condition: Value) -> (Flags, Test) {
        let mut negated = false;
        while let Some((inner, one)) = self.private_binary(condition, Opcode::XOR)
            && self.constant(one) == Some(1)
        {
            (condition, negated) = (inner, !negated);
        }
        // Repeating a comparison is no dearer than testing its result, but from further away it
        // would keep two values alive in place of one.
        let repeated = self.insts.comparison(condition).filter(|_| condition.0 >= self.block.start);
        let (flags, test) = match repeated {
            Some(comparison) => self.comparison(comparison, self.is_private(condition)),
            None => (Flags::NOT_EQUAL, Test::Truth(condition)),
        };
        (if negated { flags.negated() } else { flags }, test)
    }

    #[inline]
    fn comparison(&self, comparison: Comparison, only_user: bool) -> (Flags, Test) {
        let Comparison { condition, left, right } = comparison;
        let equality = matches!(condition, Condition::EQ | Condition::NE);
        let (flags, swap) = if self.ty(left).is_float() {
            // NaN sets the flags as "below" does, so only "above" can stand for an order.
            let flags = match Predicate::of(condition, left, right).0 {
                Predicate::Equal => Flags::NOT_EQUAL,
                Predicate::NotEqual => Flags::EQUAL,
                Predicate::Less => Flags::ABOVE,
                Predicate::LessOrEqual => Flags::ABOVE_OR_EQUAL,
            };
            (flags, matches!(condition, Condition::LT | Condition::LE))
        } else if self.insts.is_rematerialized(left) {
            (Flags::of(condition.swapped()), true)
        } else {
            (Flags::of(condition), false)
        };
        let (left, right) = if swap { (right, left) } else { (left, right) };
        (flags, Test::Compare { left, right, equality, only_user })
    }

    fn test(&mut self, test: Test) {
        let (left, right, equality, only_user) = match test {
            Test::Compare { left, right, equality, only_user } => {
                (left, right, equality, only_user)
            }
            Test::Truth(value) => return self.test_against_zero(value, true),
        };
        let ty = self.ty(left);
        let operation = if ty.is_float() {
            self.read(left);
            let right = self.folded_if(only_user, right);
            if equality {
                Operation::FloatEqual(left, right)
            } else {
                Operation::FloatCompare(left, right)
            }
        } else {
            match self.immediate(right) {
                Some(0) => return self.test_against_zero(left, only_user),
                Some(right) => {
                    Operation::Compare(self.folded_if(only_user, left), Operand::Immediate(right))
                }
                None => {
                    let left = self.folded_if(only_user, left);
                    let may_fold = only_user && matches!(left, Operand::Value(_));
                    Operation::Compare(left, self.folded_if(may_fold, right))
                }
            }
        };
        self.push(ty, operation);
    }

    /// `test` leaves the same flags as a comparison of its result with zero.
    fn test_against_zero(&mut self, value: Value, may_fold: bool) {
        let operation = match self.private_binary(value, Opcode::AND).filter(|_| may_fold) {
            Some((left, right)) => {
                Operation::Test(self.place_operand(left), self.simple_operand(right))
            }
            None => Operation::Compare(self.folded_if(may_fold, value), Operand::Immediate(0)),
        };
        self.push(self.ty(value), operation);
    }

    #[inline(always)]
    fn folded_if(&mut self, may_fold: bool, value: Value) -> Operand {
        if may_fold {
            return self.place_operand(value);
        }
        self.read(value);
        Operand::Value(value)
    }
}

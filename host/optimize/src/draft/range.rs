//! Bounds on an integer, from how it was computed and from the facts about it.
//!
//! They are worked out on demand, since few values are ever asked about.

use flan_plugin_api::ir::{Condition, Opcode, Type};

use super::{Draft, NodeId, View};

/// How many values one question may look at.
const FUEL: u32 = 10;

/// The least and greatest that a value can be, read as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub low: i64,
    pub high: i64,
}

impl Bounds {
    #[inline]
    pub fn full(ty: Type) -> Self {
        let high = i64::MAX >> (64 - ty.bits());
        Self { low: !high, high }
    }

    pub fn only(number: i64) -> Self {
        Self { low: number, high: number }
    }

    pub fn up_to(high: i64) -> Self {
        Self { low: 0, high }
    }

    /// Itself, if no member is negative.
    pub fn natural(self) -> Option<Self> {
        (self.low >= 0).then_some(self)
    }

    /// Itself, if it says more than the type does.
    fn bounded(self, ty: Type) -> Option<Self> {
        (self != Self::full(ty)).then_some(self)
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn fits(self, ty: Type) -> bool {
        let full = Self::full(ty);
        full.low <= self.low && self.high <= full.high
    }

    /// The range of the sums, unless one may wrap in `ty`.
    pub fn plus(self, other: Self, ty: Type) -> Option<Self> {
        let (low, high) = (self.low.checked_add(other.low)?, self.high.checked_add(other.high)?);
        Some(Self { low, high }).filter(|sum| sum.fits(ty))
    }

    pub fn negated(self) -> Option<Self> {
        Some(Self { low: self.high.checked_neg()?, high: self.low.checked_neg()? })
    }

    pub fn times(self, other: Self) -> Option<Self> {
        let corner = |left: i64, right: i64| left.checked_mul(right);
        let (a, b) = (corner(self.low, other.low)?, corner(self.low, other.high)?);
        let (c, d) = (corner(self.high, other.low)?, corner(self.high, other.high)?);
        Some(Self { low: a.min(b).min(c).min(d), high: a.max(b).max(c).max(d) })
    }

    /// What `or` or `xor` can make of two members, of which none is negative.
    pub fn with_any_bits(self) -> Self {
        Self::up_to(i64::MAX >> (self.high.leading_zeros() - 1))
    }

    /// The range after a shift right, by a count from 1 to the width of `ty` less one.
    pub fn shifted_right(self, count: i64, ty: Type, signed: bool) -> Self {
        if signed || self.low >= 0 {
            Self { low: self.low >> count, high: self.high >> count }
        } else {
            Self::up_to((ty.truncate(u64::MAX) >> count) as i64)
        }
    }

    /// Narrows it to the values that stand in `condition` to some value of `other`.
    fn restrict(&mut self, condition: Condition, other: Self) {
        let (below, above) = (other.high.saturating_sub(1), other.low.saturating_add(1));
        let (low, high) = match condition {
            Condition::EQ => (other.low, other.high),
            Condition::NE if (other.low, other.high) == (self.low, self.low) => (above, i64::MAX),
            Condition::LT => (i64::MIN, below),
            Condition::LE => (i64::MIN, other.high),
            Condition::GT => (above, i64::MAX),
            Condition::GE => (other.low, i64::MAX),
            Condition::ULT if other.low >= 0 => (0, below),
            Condition::ULE if other.low >= 0 => (0, other.high),
            _ => return,
        };
        // Contradictory facts mean that this code never runs. An empty range would only confuse.
        if low.max(self.low) <= high.min(self.high) {
            *self = Self { low: low.max(self.low), high: high.min(self.high) };
        }
    }
}

impl Draft {
    /// Bounds on an integer that hold here.
    #[inline]
    pub fn range(&self, value: NodeId) -> Bounds {
        self.range_within(value, &mut { FUEL })
    }

    #[inline]
    fn range_within(&self, value: NodeId, fuel: &mut u32) -> Bounds {
        let node = &self[value];
        match node.opcode {
            _ if let Some(number) = self.signed(value) => Bounds::only(number),
            Opcode::PARAMETER | Opcode::LOAD | Opcode::RESULT if node.fact.is_none() => {
                Bounds::full(node.ty)
            }
            _ if *fuel == 0 => Bounds::full(node.ty),
            _ => self.search_range(value, fuel),
        }
    }

    fn search_range(&self, value: NodeId, fuel: &mut u32) -> Bounds {
        *fuel -= 1;
        let node = &self[value];
        let computed = self.computed_range(value, fuel).filter(|range| range.fits(node.ty));
        let mut range = computed.unwrap_or(Bounds::full(node.ty));
        for fact in self.facts_about(value) {
            // The other side's facts would mostly lead back here.
            let other = &self[fact.other];
            let bound = match other.opcode {
                Opcode::CONSTANT => Some(self.range_within(fact.other, fuel)),
                _ if matches!(fact.condition, Condition::GE | Condition::GT)
                    && fact.other < value =>
                {
                    Some(self.range_within(fact.other, fuel))
                }
                Opcode::SELECT if fact.other < value => Some(self.range_within(fact.other, fuel)),
                _ => None,
            };
            range.restrict(fact.condition, bound.unwrap_or(Bounds::full(node.ty)));
        }
        range
    }

    /// What the operation alone says. `None` is always right.
    fn computed_range(&self, value: NodeId, fuel: &mut u32) -> Option<Bounds> {
        let node = &self[value];
        let ty = node.ty;
        let mut range = |value: NodeId| self.range_within(value, fuel);
        Some(match node.view() {
            View::Compare(..) => Bounds::up_to(1),
            View::Unary(Opcode::POPCOUNT, _) => Bounds::up_to(ty.bits().into()),
            View::Unary(Opcode::SEXT | Opcode::TRUNC, operand) => range(operand),
            View::Unary(Opcode::ZEXT, operand) => range(operand)
                .natural()
                .unwrap_or(Bounds::up_to(self[operand].ty.truncate(u64::MAX) as i64)),
            View::Binary(opcode, left, right) => self.binary_range(opcode, left, right, fuel)?,
            View::Select { .. } if let Some(both) = self.as_extreme(value, Condition::LT) => {
                let [left, right] = both.map(range);
                Bounds { low: left.low.min(right.low), high: left.high.min(right.high) }
            }
            View::Select { .. } if let Some(both) = self.as_extreme(value, Condition::GT) => {
                let [left, right] = both.map(range);
                Bounds { low: left.low.max(right.low), high: left.high.max(right.high) }
            }
            View::Select { if_true, if_false, .. } => {
                range(if_true).bounded(ty)?.union(range(if_false).bounded(ty)?)
            }
            _ => return None,
        })
    }

    fn binary_range(
        &self,
        opcode: Opcode,
        left: NodeId,
        right: NodeId,
        fuel: &mut u32,
    ) -> Option<Bounds> {
        let ty = self[left].ty;
        let mut range = |value: NodeId| self.range_within(value, fuel);
        let mut bounded = |value| range(value).bounded(ty);
        let positive_constant = || self.signed(right).filter(|&number| number > 0);
        Some(match opcode {
            Opcode::ADD => bounded(right)?.plus(bounded(left)?, ty)?,
            Opcode::SUB => bounded(right)?.negated()?.plus(bounded(left)?, ty)?,
            Opcode::MUL => bounded(right)?.times(bounded(left)?)?,
            Opcode::SHL => {
                // The factor must be a positive `i64`.
                let factor =
                    1 << positive_constant().filter(|&count| count < i64::from(i64::BITS - 1))?;
                bounded(left)?.times(Bounds::only(factor))?
            }
            Opcode::AND => {
                Bounds::up_to(range(right).natural().or_else(|| range(left).natural())?.high)
            }
            Opcode::OR | Opcode::XOR => {
                range(right).natural()?.union(range(left).natural()?).with_any_bits()
            }
            Opcode::USHR | Opcode::SSHR => {
                let count = positive_constant()?;
                range(left).shifted_right(count, ty, opcode == Opcode::SSHR)
            }
            Opcode::UDIV => {
                let (divisor, operand) = (positive_constant()?, range(left).natural()?);
                Bounds { low: operand.low / divisor, high: operand.high / divisor }
            }
            Opcode::UREM => Bounds::up_to(positive_constant()? - 1),
            Opcode::SREM => {
                let most = positive_constant()? - 1;
                Bounds { low: -most, high: most }
            }
            _ => return None,
        })
    }
}

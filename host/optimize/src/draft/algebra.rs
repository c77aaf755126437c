//! Adds arithmetic to a draft, in the simplest form that gives exactly the same bits.
//!
//! A constant goes on the right, and subtracting one becomes adding. A rule may use another, but
//! only on operands that are already simplified, so the recursion is shallow.

use flan_plugin_api::ir::{Condition, Opcode, Type};

use super::{Draft, Node, NodeId, View, evaluate};

impl Draft {
    pub fn binary(&mut self, opcode: Opcode, ty: Type, left: NodeId, right: NodeId) -> NodeId {
        self.inlined_binary(opcode, ty, left, right)
    }

    /// [`Self::binary`], for the sweep's inner loop.
    #[inline(always)]
    pub fn inlined_binary(
        &mut self,
        opcode: Opcode,
        ty: Type,
        left: NodeId,
        right: NodeId,
    ) -> NodeId {
        if ty.is_vector() {
            return self.vector_binary(opcode, ty, left, right);
        }
        let simpler = match (self.bits(left), self.bits(right)) {
            (None, None) if ty.is_float() => None,
            (None, None) => self.simplify_variables(opcode, ty, left, right),
            (None, Some(bits)) => self.simplify_by_constant(opcode, ty, left, bits),
            (Some(bits), _) => self.simplify_of_constant(opcode, ty, (left, bits), right),
        };
        simpler.unwrap_or_else(|| {
            self.number(Node::new(ty, View::Binary(opcode, left, right)), commutes(opcode))
        })
    }

    #[inline(never)]
    fn simplify_of_constant(
        &mut self,
        opcode: Opcode,
        ty: Type,
        (left, bits): (NodeId, u64),
        right: NodeId,
    ) -> Option<NodeId> {
        if let Some(other) = self.bits(right) {
            return evaluate::binary(opcode, ty, bits, other).map(|bits| self.constant(ty, bits));
        }
        // Of two NaNs the first wins, so floats commute only around a number.
        let floats_commute =
            matches!(opcode, Opcode::FADD | Opcode::FMUL) && !evaluate::float(ty, bits).is_nan();
        if commutes(opcode) || floats_commute {
            Some(self.binary(opcode, ty, right, left))
        } else {
            (opcode == Opcode::SUB && bits == 0).then(|| self.unary(Opcode::NEG, ty, right))
        }
    }

    pub fn binary_with(&mut self, opcode: Opcode, left: NodeId, bits: u64) -> NodeId {
        let ty = self[left].ty;
        let right = self.constant(ty, bits);
        self.binary(opcode, ty, left, right)
    }

    /// The operands of `value`, if it applies `opcode` to a constant.
    #[inline(always)]
    pub(super) fn by_constant(&self, value: NodeId, opcode: Opcode) -> Option<(NodeId, u64)> {
        let (left, right) = self[value].as_binary(opcode)?;
        Some((left, self.bits(right)?))
    }

    #[inline(never)]
    fn simplify_by_constant(
        &mut self,
        opcode: Opcode,
        ty: Type,
        left: NodeId,
        bits: u64,
    ) -> Option<NodeId> {
        let (ones, width) = (ty.truncate(u64::MAX), u64::from(ty.bits()));
        let logarithm = u64::from(bits.trailing_zeros());
        Some(match opcode {
            Opcode::ADD | Opcode::OR | Opcode::XOR if bits == 0 => left,
            Opcode::MUL | Opcode::AND if bits == 0 => self.constant(ty, 0),
            Opcode::SUB => self.binary_with(Opcode::ADD, left, bits.wrapping_neg()),
            Opcode::ADD | Opcode::MUL | Opcode::AND | Opcode::OR | Opcode::XOR
                if let Some((inner, first)) = self.by_constant(left, opcode) =>
            {
                self.binary_with(opcode, inner, evaluate::binary(opcode, ty, first, bits)?)
            }
            Opcode::MUL if bits.is_power_of_two() => self.binary_with(Opcode::SHL, left, logarithm),
            Opcode::MUL | Opcode::SDIV if bits == ones => self.unary(Opcode::NEG, ty, left),
            Opcode::AND if bits == ones || self.fits_mask(left, bits) => left,
            Opcode::OR if bits == ones => self.constant(ty, ones),
            Opcode::XOR if bits == ones => self.unary(Opcode::NOT, ty, left),
            Opcode::XOR if bits == 1 => self.negated_comparison(left)?,
            Opcode::UDIV if bits.is_power_of_two() => {
                self.binary_with(Opcode::USHR, left, logarithm)
            }
            Opcode::UREM if bits.is_power_of_two() => self.binary_with(Opcode::AND, left, bits - 1),
            Opcode::UREM => self.small_remainder(left, bits)?,
            Opcode::SDIV if bits == 1 => left,
            Opcode::SREM if bits == 1 || bits == ones => self.constant(ty, 0),
            Opcode::SDIV | Opcode::SREM
                if ty.sign_extend(bits) > 0 && self.range(left).low >= 0 =>
            {
                let unsigned = if opcode == Opcode::SDIV { Opcode::UDIV } else { Opcode::UREM };
                self.binary_with(unsigned, left, bits)
            }
            Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL => {
                match self.by_constant(left, opcode) {
                    _ if bits == 0 => left,
                    _ if bits >= width => self.binary_with(opcode, left, bits % width),
                    Some((inner, first)) if first + bits < width => {
                        self.binary_with(opcode, inner, first + bits)
                    }
                    _ => return None,
                }
            }
            Opcode::FDIV => {
                self.binary_with(Opcode::FMUL, left, evaluate::exact_reciprocal(ty, bits)?)
            }
            Opcode::FMUL if evaluate::float(ty, bits) == 2.0 => {
                self.binary(Opcode::FADD, ty, left, left)
            }
            _ => return None,
        })
    }

    /// A remainder that takes at most one subtraction, as stepping round a ring does.
    fn small_remainder(&mut self, dividend: NodeId, divisor: u64) -> Option<NodeId> {
        let high = self.range(dividend).natural()?.high as u64;
        if high < divisor {
            return Some(dividend);
        }
        if high / 2 >= divisor {
            return None;
        }
        let limit = self.constant(self[dividend].ty, divisor);
        let (is_below, rest) = (
            self.compare(Condition::ULT, dividend, limit),
            self.binary_with(Opcode::SUB, dividend, divisor),
        );
        let remainder = self.select(is_below, dividend, rest);
        self.assume_relation(Condition::ULT, remainder, limit);
        Some(remainder)
    }

    /// Whether `mask` is a run of low bits that holds all of `value`.
    fn fits_mask(&self, value: NodeId, mask: u64) -> bool {
        mask & mask.wrapping_add(1) == 0 && {
            let range = self.range(value);
            range.low >= 0 && range.high as u64 <= mask
        }
    }

    #[inline(always)]
    fn simplify_variables(
        &mut self,
        opcode: Opcode,
        ty: Type,
        left: NodeId,
        right: NodeId,
    ) -> Option<NodeId> {
        let (first, second) = (&self[left], &self[right]);
        Some(match opcode {
            Opcode::SUB | Opcode::XOR if left == right => self.constant(ty, 0),
            Opcode::AND | Opcode::OR if left == right => left,
            Opcode::AND | Opcode::OR if first.sets_flags() => {
                self.merge_tests(opcode, left, right)?
            }
            Opcode::SUB => match first.as_binary(Opcode::ADD)? {
                (added, rest) | (rest, added) if added == right => rest,
                _ => return None,
            },
            Opcode::ADD
                if let Some((rest, taken)) = first.as_binary(Opcode::SUB)
                    && taken == right =>
            {
                rest
            }
            Opcode::ADD | Opcode::OR | Opcode::XOR => {
                let (up, down) =
                    if first.opcode == Opcode::SHL { (first, second) } else { (second, first) };
                self.rotation(opcode, up.as_binary(Opcode::SHL)?, down.as_binary(Opcode::USHR)?)?
            }
            Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL => {
                let (count, mask) = self.by_constant(right, Opcode::AND)?;
                (!mask & u64::from(ty.bits() - 1) == 0)
                    .then(|| self.binary(opcode, ty, left, count))?
            }
            _ => return None,
        })
    }

    /// The rotation that `combine` makes of a shift up and a shift down, each a value and a count.
    #[inline(never)]
    fn rotation(
        &mut self,
        combine: Opcode,
        (raised, up): (NodeId, NodeId),
        (lowered, down): (NodeId, NodeId),
    ) -> Option<NodeId> {
        let ty = self[raised].ty;
        let width = u64::from(ty.bits());
        let complementary = match (self.bits(up), self.bits(down)) {
            (Some(left), Some(right)) => left + right == width,
            // At a count of 0 both halves are the whole value, which only `or` leaves as it is.
            _ => {
                combine == Opcode::OR
                    && (self.is_negated_count(up, down, width)
                        || self.is_negated_count(down, up, width))
            }
        };
        (raised == lowered && complementary).then(|| self.binary(Opcode::ROTL, ty, raised, up))
    }

    /// Whether `negated` is minus `count`, modulo `width`.
    fn is_negated_count(&self, negated: NodeId, count: NodeId, width: u64) -> bool {
        let low_bits = |value: NodeId| match self[value].view() {
            View::Unary(Opcode::SEXT | Opcode::ZEXT | Opcode::TRUNC, operand) => operand,
            _ => value,
        };
        let operand = match self[low_bits(negated)].view() {
            View::Unary(Opcode::NEG, operand) => operand,
            View::Binary(Opcode::SUB, left, right)
                if self.bits(left).is_some_and(|bits| bits % width == 0) =>
            {
                right
            }
            _ => return false,
        };
        low_bits(operand) == low_bits(count)
    }

    pub fn unary(&mut self, opcode: Opcode, ty: Type, operand: NodeId) -> NodeId {
        let from = self[operand].ty;
        if ty.is_vector() || from.is_vector() {
            return self.vector_unary(opcode, ty, operand);
        }
        match (opcode, self[operand].view()) {
            (_, View::Constant(bits))
                if let Some(bits) = evaluate::unary(opcode, from, ty, bits) =>
            {
                self.constant(ty, bits)
            }
            (
                Opcode::NEG | Opcode::NOT | Opcode::FNEG | Opcode::BITCAST,
                View::Unary(inner, original),
            ) if inner == opcode && self[original].ty == ty => original,
            (
                Opcode::TRUNC,
                View::Unary(inner @ (Opcode::SEXT | Opcode::ZEXT | Opcode::TRUNC), original),
            )
            | (Opcode::SEXT, View::Unary(inner @ (Opcode::SEXT | Opcode::ZEXT), original))
            | (Opcode::ZEXT, View::Unary(inner @ Opcode::ZEXT, original)) => {
                self.resize(inner, ty, original)
            }
            // What a narrow store into a wider field leaves, read back.
            (Opcode::TRUNC, View::Binary(Opcode::OR, rest, stored))
                if self
                    .by_constant(rest, Opcode::AND)
                    .is_some_and(|(_, mask)| ty.truncate(mask) == 0) =>
            {
                self.unary(Opcode::TRUNC, ty, stored)
            }
            // Zeros are free to bring in on most machines, and so is a signed conversion.
            (Opcode::SEXT, _) if self.range(operand).low >= 0 => {
                self.unary(Opcode::ZEXT, ty, operand)
            }
            (Opcode::UINT_TO_FLOAT, _) if from == Type::I64 && self.range(operand).low >= 0 => {
                self.unary(Opcode::SINT_TO_FLOAT, ty, operand)
            }
            _ => self.number(Node::new(ty, View::Unary(opcode, operand)), false),
        }
    }

    /// Converts an integer to any width. `extend` is the opcode for a wider one.
    pub fn resize(&mut self, extend: Opcode, ty: Type, value: NodeId) -> NodeId {
        match self[value].ty.bytes().cmp(&ty.bytes()) {
            std::cmp::Ordering::Less => self.unary(extend, ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.unary(Opcode::TRUNC, ty, value),
        }
    }

    /// The address `base + index * scale`. A constant part is kept outermost, in bytes, where a
    /// load or store can take it as its offset.
    pub fn element(&mut self, base: NodeId, index: NodeId, scale: u32) -> NodeId {
        let (base, offset) = self.by_constant(base, Opcode::ELEMENT).unwrap_or((base, 0));
        let (base, offset) = match self.bits(index) {
            Some(bits) => (base, offset.wrapping_add(bits.wrapping_mul(scale.into()))),
            None if scale == 0 => (base, offset),
            None => {
                let node = Node::new(Type::PTR, View::Element { base, index, scale });
                (self.number(node, false), offset)
            }
        };
        if offset == 0 {
            return base;
        }
        let index = self.constant(Type::I64, offset);
        self.number(Node::new(Type::PTR, View::Element { base, index, scale: 1 }), false)
    }
}

#[inline]
pub(super) fn commutes(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::ADD | Opcode::MUL | Opcode::AND | Opcode::OR | Opcode::XOR)
}

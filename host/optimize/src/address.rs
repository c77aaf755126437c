//! What can be said of an address in a finished function, without running it.
//!
//! The reasons for which two accesses are apart are those of [`draft::memory`](crate::draft).

use flan_plugin_api::ir::{Function, Op, Opcode, Region, SlotId, SymbolId, Type, Value};
use smallvec::SmallVec;

use crate::Context;
use crate::shape::plain_op;

/// How many instructions a form looks through. Beyond them a value is a term of its own, which at
/// worst hides that two addresses are related.
const FUEL: u32 = 16;

/// Literals are emitted again in each block, so they are known by what they name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Term {
    Symbol(SymbolId),
    Slot(SlotId),
    Value(Value),
}

impl Term {
    fn of(function: &Function, value: Value) -> Self {
        match function.op(value) {
            Op::SymbolAddress(symbol) => Self::Symbol(symbol),
            Op::SlotAddress(slot) => Self::Slot(slot),
            _ => Self::Value(value),
        }
    }
}

/// An `i64` or an address, as a wrapping sum of multiples of terms, and a constant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Linear {
    /// In order, each once, with its factor.
    pub terms: SmallVec<[(Term, i64); 3]>,
    pub constant: i64,
}

impl Linear {
    pub fn of(function: &Function, value: Value) -> Self {
        let mut form = Self::default();
        form.add(function, value, 1, &mut { FUEL });
        form.terms.sort_unstable();
        form
    }

    fn add(&mut self, function: &Function, value: Value, factor: i64, fuel: &mut u32) {
        let op = function.op(value);
        if let Op::Constant(bits) = op {
            self.constant = self.constant.wrapping_add(factor.wrapping_mul(bits as i64));
            return;
        }
        *fuel = fuel.saturating_sub(1);
        let (first, second) = match op {
            _ if *fuel == 0 => return self.add_term(Term::of(function, value), factor),
            Op::Element { base, index, scale } => ((base, 1), Some((index, scale.into()))),
            Op::Binary(Opcode::ADD, left, right) => ((left, 1), Some((right, 1))),
            Op::Binary(Opcode::SUB, left, right) => ((left, 1), Some((right, -1))),
            Op::Binary(Opcode::MUL, left, right) if let Some(by) = constant(function, right) => {
                ((left, by), None)
            }
            Op::Binary(Opcode::SHL, left, right) if let Some(by) = constant(function, right) => {
                ((left, 1_i64.wrapping_shl(by as u32)), None)
            }
            _ => return self.add_term(Term::of(function, value), factor),
        };
        for (part, by) in [first].into_iter().chain(second) {
            self.add(function, part, factor.wrapping_mul(by), fuel);
        }
    }

    fn add_term(&mut self, term: Term, factor: i64) {
        match self.terms.iter_mut().find(|(known, _)| *known == term) {
            Some((_, sum)) => *sum = sum.wrapping_add(factor),
            None => self.terms.push((term, factor)),
        }
    }

    /// How far it is past `origin`, if that is a constant, and small enough to be an offset even
    /// with a few more added.
    pub fn past(&self, origin: &Self) -> Option<i64> {
        const FURTHEST: u64 = 1 << 28;
        let distance = self.constant.wrapping_sub(origin.constant);
        (self.terms == origin.terms && distance.unsigned_abs() < FURTHEST).then_some(distance)
    }
}

/// A value's bits, sign-extended, if it is a constant.
pub(crate) fn constant(function: &Function, value: Value) -> Option<i64> {
    let Op::Constant(bits) = function.op(value) else { return None };
    Some(function.ty(value).sign_extend(bits))
}

/// Whether an instruction may read or write more than its [`Access`]es say, or lets others see the order
/// of accesses. A check does neither unless it fails.
pub(crate) fn is_opaque(op: Op<'_>) -> bool {
    match op {
        Op::Call(_) | Op::CallIf { .. } | Op::Atomic { .. } | Op::ByValue { .. } => true,
        Op::Load { volatile, .. } | Op::Store { volatile, .. } => volatile,
        Op::Copy { .. } | Op::Zero { .. } | Op::FailIf { .. } | plain_op!() => false,
    }
}

/// Whether an access of one region can never overlap an access of the other.
#[inline]
pub(crate) fn are_regions_apart(first: Region, second: Region) -> bool {
    matches!((first, second), (Region::HEADER, Region::CONTENT) | (Region::CONTENT, Region::HEADER))
}

/// What one instruction reads or writes.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub instruction: Value,
    pub address: Value,
    /// Where it starts, with the instruction's own offset.
    pub start: Linear,
    pub size: i64,
    /// The type that a load or store moves. A copy or a zero has none.
    pub ty: Option<Type>,
    pub writes: bool,
    pub region: Region,
    /// What its address is an `element` of.
    root: Term,
}

impl Access {
    /// One for a load, a store or a zero, and two for a copy: its source, then its target.
    pub fn of(function: &Function, instruction: Value) -> SmallVec<[Self; 2]> {
        let access = |address: Value, offset: i32, size: u32, ty: Option<Type>, writes| {
            let mut start = Linear::of(function, address);
            start.constant = start.constant.wrapping_add(offset.into());
            let bases = std::iter::successors(Some(address), |&it| match function.op(it) {
                Op::Element { base, .. } => Some(base),
                _ => None,
            });
            let root = Term::of(function, bases.take(FUEL as usize).last().unwrap_or(address));
            let region = ty.map_or(Region::ANY, |_| function.region(instruction));
            Self { instruction, address, start, size: size.into(), ty, writes, region, root }
        };
        let moved = |address, offset, ty: Type, writes| {
            smallvec::smallvec![access(address, offset, ty.bytes(), Some(ty), writes)]
        };
        match function.op(instruction) {
            Op::Load { address, offset, .. } => {
                moved(address, offset, function.ty(instruction), false)
            }
            Op::Store { address, offset, value, .. } => {
                moved(address, offset, function.ty(value), true)
            }
            Op::Copy { to, from, size } => {
                [access(from, 0, size, None, false), access(to, 0, size, None, true)].into()
            }
            Op::Zero { to, size } => smallvec::smallvec![access(to, 0, size, None, true)],
            // These are opaque.
            Op::Call(_) | Op::CallIf { .. } | Op::Atomic { .. } | Op::ByValue { .. } => {
                SmallVec::new()
            }
            Op::FailIf { .. } | plain_op!() => SmallVec::new(),
        }
    }

    /// Whether the two are in different objects or regions, whatever their indices are.
    pub fn is_apart_from(&self, other: &Self, function: &Function, context: &dyn Context) -> bool {
        let is_read_only = |root| match root {
            Term::Symbol(symbol) => context.extent(symbol).is_some_and(|extent| !extent.writable),
            Term::Slot(_) | Term::Value(_) => false,
        };
        let objects_differ = match (self.root, other.root) {
            (Term::Slot(_), Term::Value(pointer)) | (Term::Value(pointer), Term::Slot(_)) => {
                pointer.0 < function.blocks[0].parameter_count
            }
            (Term::Value(_), _) | (_, Term::Value(_)) => false,
            (left, right) => left != right,
        };
        objects_differ
            || are_regions_apart(self.region, other.region)
            || !self.writes && is_read_only(self.root)
            || !other.writes && is_read_only(other.root)
    }

    /// Whether the two share a byte, if their distance is known.
    pub fn overlaps(&self, other: &Self) -> Option<bool> {
        other.start.past(&self.start).map(|distance| -other.size < distance && distance < self.size)
    }

    /// Whether it lies in a symbol or a slot, and so can never fault.
    pub fn is_always_valid(&self, function: &Function, context: &dyn Context) -> bool {
        let size = match self.start.terms[..] {
            [(Term::Symbol(symbol), 1)] => context.extent(symbol).map_or(0, |extent| extent.size),
            [(Term::Slot(slot), 1)] => function.slots[slot.index()].size,
            _ => 0,
        };
        (0..=i64::from(size) - self.size).contains(&self.start.constant)
    }
}

//! Arm's procedure call standard for AArch64. Comments name the rules of its "Parameter passing".
//!
//! An aggregate that goes on the stack also closes its kind of register to all later arguments. So it
//! is passed as fillers for the registers that are left, and then as words of that kind, which a
//! backend can only put on the stack. For instance, after seven integers a struct of two is one
//! filler, for `x7`, and two `i64`s.

use flan_check::{Type, TypeKind};
use flan_plugin_api::ir;

use super::{Argument, CallPlan, Passing, Types};
use crate::Scratch;
use crate::scalars::{each_scalar, scalar_type};

/// How many there are of each kind.
const REGISTERS: usize = 8;
const MAX_MEMBERS: u32 = 4;

/// The members of a homogeneous aggregate: up to four floats, or short vectors, of one size, with no
/// padding. Those of a union may overlap. A float or a vector by itself is one too.
fn homogeneous_members(ty: Type) -> Option<Types> {
    const SHORT_VECTOR: u32 = 16;
    if ty.size() > MAX_MEMBERS * SHORT_VECTOR || holds_empty_array(ty) {
        return None;
    }
    let (mut member, mut filled) = (None, 0_u64);
    each_scalar(ty, 0, &mut |offset, scalar| {
        let size = member.get_or_insert(scalar).bytes();
        let is_member = scalar.is_float() || (scalar.is_vector() && size == SHORT_VECTOR);
        filled |= 1 << (offset / size);
        (is_member && scalar.bytes() == size && offset.is_multiple_of(size)).then_some(())
    })?;
    let (member, count) = (member?, filled.count_ones());
    (count <= MAX_MEMBERS && count * member.bytes() == ty.size())
        .then(|| Types::from_elem(member, count as usize))
}

/// To gcc and clang that is a flexible member, whose length is not known.
fn holds_empty_array(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Array(count, element) => count == 0 || holds_empty_array(element),
        _ => ty.fields().iter().any(|field| holds_empty_array(field.ty)),
    }
}

/// Whether it is a vector, or its members make it so. An alignment that is asked of the whole does not
/// count (B.6).
fn is_aligned_to_16(ty: Type) -> bool {
    let fields = ty.fields();
    let is_natural = ty.lanes().is_some() || fields.is_empty();
    ty.align() >= 16 && (is_natural || fields.iter().any(|field| field.ty.align() >= 16))
}

fn classify(scratch: &mut Scratch, ty: Type) -> Passing {
    if let Some(members) = homogeneous_members(ty) {
        let own = scratch.scalars(ty).map(|scalars| scalars.iter().map(|(_, ty)| ty).collect());
        return if own.as_ref() == Some(&members) {
            Passing::Scalars(members)
        } else {
            Passing::Pieces(members)
        };
    }
    // B.4.
    if ty.size() > 16 {
        return Passing::Reference;
    }
    // Unlike in System V, a word that only alignment has added takes a register too.
    Passing::as_words(scratch, ty, |scalar| !scalar.is_float() && !scalar.is_vector())
        .filter(|own| own.types().is_some_and(|it| it.len() as u32 == ty.size().div_ceil(8)))
        .unwrap_or_else(|| Passing::words(ty, ir::Type::I64))
}

/// What the arguments so far have used.
#[derive(Default)]
struct Used {
    integers: usize,
    floats: usize,
    stack_words: usize,
}

impl Used {
    fn place(&mut self, ty: Type, passing: Passing) -> Argument {
        let types = passing.types().map_or(&[ir::Type::PTR][..], |types| types);
        let is_float = types.first().is_some_and(|it| it.is_float() || it.is_vector());
        let is_aligned =
            !matches!(passing, Passing::Reference) && !types.is_empty() && is_aligned_to_16(ty);
        let (word, taken) = match is_float {
            true => (ir::Type::F64, &mut self.floats),
            false => (ir::Type::I64, &mut self.integers),
        };
        // C.10.
        let first = if is_aligned && !is_float { taken.next_multiple_of(2) } else { *taken };
        // C.1, C.2, C.9 and C.12.
        if first + types.len() <= REGISTERS {
            let fillers = Types::from_elem(word, first - *taken);
            *taken = first + types.len();
            return Argument { fillers, ..passing.into() };
        }
        // C.3 and C.13, then C.4 and C.14.
        let padding = usize::from(is_aligned && self.stack_words % 2 == 1);
        let fillers = Types::from_elem(word, REGISTERS - *taken + padding);
        *taken = REGISTERS;
        let is_one_word = scalar_type(ty).is_some() || matches!(passing, Passing::Reference);
        self.stack_words += padding + if is_one_word { 1 } else { ty.size().div_ceil(8) as usize };
        let passing = if is_one_word { passing } else { Passing::words(ty, word) };
        Argument { fillers, ..passing.into() }
    }
}

pub(super) fn plan(scratch: &mut Scratch, parameters: &[Type], result: Type) -> CallPlan {
    let mut used = Used::default();
    let arguments = parameters.iter().map(|&ty| used.place(ty, classify(scratch, ty))).collect();
    CallPlan { arguments, result: classify(scratch, result) }
}

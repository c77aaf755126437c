//! The System V psABI for x86-64, section 3.2.3.

use flan_check::Type;
use flan_plugin_api::ir;
use flan_plugin_api::sysv::{self, Class, Registers, Stack};

use super::{Argument, CallPlan, Passing};
use crate::Scratch;
use crate::scalars::{each_scalar, scalar_type};

fn classify(scratch: &mut Scratch, ty: Type) -> Passing {
    // Only a vector of that size has a register.
    if ty.size() > 16 && ty.size() != 32 {
        return Passing::Memory;
    }
    if let Some(passing) = Passing::as_words(scratch, ty, |_| true) {
        return passing;
    }
    let mut scalars = Vec::new();
    each_scalar(ty, 0, &mut |offset, ty| {
        scalars.push((offset, ty));
        Some(())
    });
    // An eightbyte that only alignment has added takes no register.
    let end = scalars.iter().map(|&(offset, scalar)| offset + scalar.bytes()).max();
    let size = if ty.size() == 16 && end.is_some_and(|end| end <= 8) { 8 } else { ty.size() };
    match sysv::classify(size, scalars) {
        Class::Registers(types) => Passing::Pieces(types.into_iter().collect()),
        Class::Memory => Passing::Memory,
    }
}

pub(super) fn plan(scratch: &mut Scratch, parameters: &[Type], result: Type) -> CallPlan {
    let (result, mut registers) = (classify(scratch, result), Registers::default());
    if let Passing::Memory = result {
        registers.take(&[ir::Type::PTR]);
    }
    let mut stack = Stack::default();
    let argument = |&ty: &Type| {
        let passing = classify(scratch, ty);
        let (passing, skipped) = match &passing {
            Passing::Scalars(types) | Passing::Pieces(types) if registers.take(types) => {
                (passing, 0)
            }
            // A scalar that finds no register goes on the stack by itself.
            _ if scalar_type(ty).is_some() => (passing, stack.place(ty.size(), ty.align())),
            _ => (Passing::Memory, stack.place(ty.size(), ty.align())),
        };
        Argument { skipped, ..passing.into() }
    };
    CallPlan { arguments: parameters.iter().map(argument).collect(), result }
}

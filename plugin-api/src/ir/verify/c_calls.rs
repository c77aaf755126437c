//! Checks that the host has left a backend only what the target's C convention lets it place: no
//! vector on the stack, and nothing to pad.

use super::{Checked, ensure};
use crate::CConvention;
use crate::ir::{Convention, Function, Op, Type, Value};
use crate::sysv::{FLOAT_REGISTERS, Registers, Stack};

pub(super) fn check(function: &Function, target: CConvention) -> Checked {
    if function.convention.is_c() {
        let parameters: Vec<_> = function.parameters().collect();
        check_signature(function, function.convention, &parameters, &function.results, target)?;
    }
    for value in (0..function.insts.len() as u32).map(Value) {
        if let Op::Call(call) = function.op(value)
            && call.convention.is_c()
        {
            let results: Vec<_> = function.results_of(value).map(|it| function.ty(it)).collect();
            check_signature(function, call.convention, call.arguments, &results, target)
                .and_then(|()| check_padding(function, call.arguments))
                .map_err(|error| error.at(value))?;
        }
    }
    Ok(())
}

fn check_signature(
    function: &Function,
    convention: Convention,
    arguments: &[Value],
    results: &[Type],
    target: CConvention,
) -> Checked {
    let is_float = |ty: &Type| ty.is_float() || ty.is_vector();
    let types = || arguments.iter().map(|&argument| function.ty(argument));
    let vector_registers = if target == CConvention::WIN64 { 0 } else { FLOAT_REGISTERS };
    for ty in types().filter(is_float).skip(vector_registers) {
        ensure!(!ty.is_vector(), "C has no register left for a {ty}");
    }
    let is_homogeneous = results.iter().all(|ty| is_float(ty) && ty.bytes() == results[0].bytes());
    if target != CConvention::AAPCS64 || !is_homogeneous {
        let most = if target == CConvention::WIN64 { 1 } else { 2 };
        ensure!(results.len() <= most, "a c function has at most {most} results");
        let is_alone = results.len() == 1 || !results.iter().any(|ty| ty.is_vector());
        ensure!(is_alone, "in C, a vector can only be a function's one result");
    }
    if convention == Convention::C_INDIRECT {
        ensure!(target == CConvention::AAPCS64, "{target} has no `{convention}` call");
        let has_address = types().next() == Some(Type::PTR);
        ensure!(
            has_address && results.is_empty(),
            "`{convention}` takes its result's address first"
        );
    }
    if target != CConvention::SYSTEM_V {
        let is_copied = |&value: &Value| {
            matches!(function.op(value), Op::ByValue { .. } | Op::Parameter { by_value: 1.. })
        };
        ensure!(!arguments.iter().any(is_copied), "{target} has no `by_value`");
        let is_narrow = types().chain(results.iter().copied()).all(|ty| ty.bytes() <= 16);
        ensure!(is_narrow, "{target} has no register for a vector of 32 bytes");
    }
    Ok(())
}

fn check_padding(function: &Function, arguments: &[Value]) -> Checked {
    let (mut registers, mut stack) = (Registers::default(), Stack::default());
    for &argument in arguments {
        if let Op::ByValue { size, .. } = function.op(argument) {
            let padding = stack.place(size, function.by_value_alignment(argument));
            ensure!(padding == 0, "%{} needs {padding} bytes before it", argument.0);
        } else if !registers.take(&[function.ty(argument)]) {
            stack.place(8, 8);
        }
    }
    Ok(())
}

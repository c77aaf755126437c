//! Microsoft's x64 calling convention. Each argument is one word, so its position alone places it.

use flan_check::Type;
use flan_plugin_api::ir;

use super::{CallPlan, Passing, Types};
use crate::scalars::scalar_type;
use crate::simd::vector_type;

fn classify(ty: Type) -> Passing {
    match (scalar_type(ty), ty.size()) {
        (Some(scalar), _) => Passing::Scalars(Types::from_elem(scalar, 1)),
        _ if ty == Type::UNIT => Passing::Scalars(Types::new()),
        // An aggregate of these sizes is an integer, even if it holds floats.
        (None, 1 | 2 | 4 | 8) => Passing::words(ty, ir::Type::I64),
        (None, _) => Passing::Reference,
    }
}

/// The convention gives no register to a vector of 32 bytes. Like gcc, this returns one in memory.
fn classify_result(ty: Type) -> Passing {
    match vector_type(ty) {
        Some(vector) if vector.bytes() == 16 => Passing::Scalars(Types::from_elem(vector, 1)),
        _ if ty.size() == 0 => Passing::Scalars(Types::new()),
        _ => classify(ty),
    }
}

pub(super) fn plan(parameters: &[Type], result: Type) -> CallPlan {
    let arguments = parameters.iter().map(|&ty| classify(ty).into()).collect();
    CallPlan { arguments, result: classify_result(result) }
}

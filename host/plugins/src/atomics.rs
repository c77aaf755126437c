//! Turns atomic instructions into calls of the runtime, for a backend that does not declare them.

use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::{
    Builder, Call, Callee, Convention, Function, Module, Op, Opcode, Symbol, SymbolId, SymbolKind,
    Type, Value, Visibility,
};

/// It takes the operation's code, the size in bytes, the address and the operands, each a word.
const RUNTIME_FUNCTION: &str = "flan_atomic";

fn has_atomics(function: &Function) -> bool {
    function.insts.iter().any(|inst| inst.opcode == Opcode::ATOMIC)
}

/// A copy of a module and its description with no atomic instruction, if it has any.
pub(crate) fn as_calls(module: &Module, debug: Option<&Info>) -> Option<(Module, Option<Info>)> {
    module.functions.iter().any(has_atomics).then_some(())?;
    let (mut module, mut debug) = (module.clone(), debug.cloned());
    let callee = SymbolId(module.symbols.len() as u32);
    let (kind, visibility) = (SymbolKind::FUNCTION, Visibility::DEFAULT);
    module.symbols.push(Symbol { name: RUNTIME_FUNCTION.into(), kind, visibility });
    for (index, function) in module.functions.iter_mut().enumerate().filter(|it| has_atomics(it.1))
    {
        let starts = rewrite(function, callee);
        let described = debug.as_mut().and_then(|info| info.functions.get_mut(index));
        if let Some(description) = described.and_then(|it| it.as_mut().into_option()) {
            description.rows.iter_mut().for_each(|row| row.start.0 = starts[row.start.index()]);
        }
    }
    Some((module, debug))
}

/// Returns where each old instruction now starts, and then where the last one ends.
fn rewrite(function: &mut Function, callee: SymbolId) -> Vec<u32> {
    let (mut builder, mut starts, mut values) = (Builder::default(), Vec::new(), Vec::new());
    let edges: Vec<_> = function.edges.iter().map(|edge| builder.case_edge(edge.case)).collect();
    for slot in &function.slots {
        builder.slot(slot.size, slot.align);
    }
    for block in &function.blocks {
        builder.start_block(block.cold);
        for old in (block.start..block.end).map(Value) {
            starts.push(builder.next_value().0);
            let (ty, mut list) = (function.ty(old), Vec::new());
            match renumbered(function.op(old), &values, &mut list) {
                Op::Atomic { operation, address, operands } => {
                    let size = operands.first().map_or(ty, |&first| builder.ty(first)).bytes();
                    let [code, size, unused] = [operation.0.into(), size.into(), 0]
                        .map(|word| builder.constant(Type::I64, word));
                    let mut arguments = [code, size, address, unused, unused];
                    for (argument, &operand) in arguments[3..].iter_mut().zip(operands) {
                        *argument = match builder.ty(operand) {
                            Type::I64 => operand,
                            _ => builder.push(Type::I64, Op::Unary(Opcode::ZEXT, operand)),
                        };
                    }
                    builder.effect(Op::Call(Call {
                        callee: Callee::Symbol(callee),
                        convention: Convention::C,
                        variadic: false,
                        arguments: &arguments,
                    }));
                    if ty != Type::VOID {
                        builder.push(ty, Op::Result(0));
                    }
                }
                op => {
                    builder.push(ty, op);
                    if matches!(op, Op::Load { .. } | Op::Store { .. }) {
                        builder.set_region(function.region(old));
                    }
                }
            }
            values.push(Value(builder.next_value().0 - 1));
        }
    }
    starts.push(builder.next_value().0);
    for edge in edges {
        let arguments = function.arguments(edge).iter().map(|old| values[old.index()]);
        builder.connect(edge, function.target(edge), &arguments.collect::<Vec<_>>());
    }
    let rewritten = builder.finish(function.symbol, function.convention, &function.results);
    *function = Function { inlining: function.inlining, ..rewritten };
    starts
}

/// The same instruction on the new `values`. Its list of them, if it has one, is kept in `list`.
fn renumbered<'a>(mut op: Op<'a>, values: &[Value], list: &'a mut Vec<Value>) -> Op<'a> {
    let (singles, many): (Vec<&mut Value>, Option<&mut &[Value]>) = match &mut op {
        Op::Parameter { .. }
        | Op::Constant(_)
        | Op::SymbolAddress(_)
        | Op::SlotAddress(_)
        | Op::Result(_)
        | Op::Jump(_)
        | Op::Unreachable => (vec![], None),
        Op::Unary(_, only)
        | Op::Load { address: only, .. }
        | Op::Zero { to: only, .. }
        | Op::ByValue { address: only, .. }
        | Op::Branch { condition: only, .. }
        | Op::Switch { value: only, .. } => (vec![only], None),
        Op::Binary(_, first, second)
        | Op::Compare(_, first, second)
        | Op::Element { base: first, index: second, .. }
        | Op::Store { address: first, value: second, .. }
        | Op::Copy { to: first, from: second, .. } => (vec![first, second], None),
        Op::Select { condition, if_true, if_false } => (vec![condition, if_true, if_false], None),
        Op::Call(Call { callee: Callee::Address(first), arguments: rest, .. })
        | Op::Atomic { address: first, operands: rest, .. }
        | Op::FailIf { condition: first, arguments: rest, .. }
        | Op::CallIf { condition: first, arguments: rest, .. } => (vec![first], Some(rest)),
        Op::Call(Call { arguments: all, .. }) | Op::Return(all) => (vec![], Some(all)),
    };
    singles.into_iter().for_each(|value| *value = values[value.index()]);
    if let Some(many) = many {
        list.extend(many.iter().map(|value| values[value.index()]));
        *many = list;
    }
    op
}

#[cfg(test)]
mod tests {
    use flan_plugin_api::ir;

    use super::as_calls;

    #[test]
    fn a_narrow_access_in_a_loop_becomes_a_call_with_wide_arguments() {
        let function = |body: &str| {
            format!(
                "function @f(%p: ptr, %first: i8) -> i8 {{
                     jump again(%first)
                 again(%new: i8):
                     {body}
                     store content [%p + 1], %old
                     branch %old, again(%old), done
                 done:
                     return %old
                 }}"
            )
        };
        let module = ir::parse(&function("%old = atomic swap %p, %new")).unwrap();
        let call = "%code: i64 = constant 3 %size: i64 = constant 1 %unused: i64 = constant 0
                    %wide: i64 = zext %new
                    %old: i8 = call c @flan_atomic(%code, %size, %p, %wide, %unused)";
        let expected = ir::parse(&(function(call) + "import function @flan_atomic")).unwrap();
        let (lowered, _) = as_calls(&module, None).unwrap();
        assert_eq!(ir::verify(&lowered), Ok(()));
        assert_eq!(lowered.to_string(), expected.to_string());
        assert!(as_calls(&lowered, None).is_none());
    }
}

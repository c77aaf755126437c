//! Turns atomic instructions into calls of the runtime, for a backend that does not declare them.

use flan_plugin_api::ir::{Function, Op, Opcode, Rewriter, Rewritten, Type, lanes};

use super::Runtime;

/// It takes the operation's code, the size in bytes, the address and the operands, each a word.
const RUNTIME_FUNCTION: &str = "flan_atomic";

pub(super) fn has_any(function: &Function) -> bool {
    function.insts.iter().any(|inst| inst.opcode == Opcode::ATOMIC)
}

pub(super) fn as_calls(function: &Function, runtime: &mut Runtime<'_>) -> Rewritten {
    Rewriter::run(function, |rewriter, old| {
        let Op::Atomic { operation, address, operands } = function.op(old) else {
            return rewriter.copy(old);
        };
        let size = function.ty(*operands.first().unwrap_or(&old)).bytes();
        let [code, size, unused] = [operation.0.into(), size.into(), 0]
            .map(|word| rewriter.builder.constant(Type::I64, word));
        let [first, second] = [0, 1].map(|index| {
            let Some(&operand) = operands.get(index) else { return unused };
            let operand = rewriter.value(operand);
            lanes::resize(&mut rewriter.builder, operand, Type::I64)
        });
        let arguments = [code, size, rewriter.value(address), first, second];
        runtime.call(&mut rewriter.builder, RUNTIME_FUNCTION, &arguments);
        if function.ty(old) != Type::VOID {
            let result = rewriter.push(function.ty(old), Op::Result(0));
            rewriter.define(old, [result]);
        }
    })
}

#[cfg(test)]
mod tests {
    use flan_plugin_api::{Capabilities, Options, ir};

    use crate::lower;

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
        let as_calls = |module| lower(module, None, Capabilities::NONE, &Options::default());
        let lowered = as_calls(&module).unwrap().module;
        assert_eq!(ir::verify(&lowered), Ok(()));
        assert_eq!(lowered.to_string(), expected.to_string());
        assert!(as_calls(&lowered).is_none());
    }
}

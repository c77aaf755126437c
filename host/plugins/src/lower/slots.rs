//! Aligns slots to 32 on a stack that is aligned to 16: each is 16 bytes larger, and starts 16 bytes
//! further on if its own address is an odd multiple of 16.

use flan_plugin_api::debug;
use flan_plugin_api::ir::{
    Builder, Function, Op, Opcode, Rewriter, Rewritten, Slot, SlotId, Type, Value,
};

use super::STACK_ALIGNMENT;

fn is_wide(slot: &Slot) -> bool {
    slot.align > STACK_ALIGNMENT
}

pub(super) fn has_wide(function: &Function) -> bool {
    function.slots.iter().any(is_wide)
}

pub(super) fn align(function: &Function, mut source: Option<&mut debug::Function>) -> Rewritten {
    let first = function.blocks[0].body().next();
    let mut new = Rewriter::run(function, |rewriter, old| {
        if let Some(source) = source.as_deref_mut().filter(|_| Some(old) == first) {
            describe(&mut rewriter.builder, source);
        }
        match function.op(old) {
            Op::SlotAddress(slot) if is_wide(&function.slots[slot.index()]) => {
                let address = aligned_address(&mut rewriter.builder, slot);
                rewriter.define(old, [address]);
            }
            _ => rewriter.copy(old),
        }
    });
    for slot in new.function.slots.iter_mut().filter(|slot| is_wide(slot)) {
        *slot = Slot { size: slot.size.saturating_add(STACK_ALIGNMENT), align: STACK_ALIGNMENT };
    }
    new
}

fn aligned_address(builder: &mut Builder, slot: SlotId) -> Value {
    let base = builder.push(Type::PTR, Op::SlotAddress(slot));
    let bits = builder.push(Type::I64, Op::Unary(Opcode::BITCAST, base));
    let odd = builder.constant(Type::I64, STACK_ALIGNMENT.into());
    let index = builder.push(Type::I64, Op::Binary(Opcode::AND, bits, odd));
    builder.push(Type::PTR, Op::Element { base, index, scale: 1 })
}

/// A debugger cannot work out where such a slot starts, so it is given a pointer to follow.
fn describe(builder: &mut Builder, source: &mut debug::Function) {
    for variable in &mut source.variables {
        if is_wide(&builder.slots()[variable.slot.index()]) {
            let value = aligned_address(builder, variable.slot);
            variable.slot = builder.slot(Type::PTR.bytes(), Type::PTR.bytes());
            variable.offsets.insert(0, 0);
            let address = builder.push(Type::PTR, Op::SlotAddress(variable.slot));
            builder.effect(Op::Store { address, offset: 0, value, volatile: true });
        }
    }
}

#[cfg(test)]
mod tests {
    use flan_plugin_api::debug::{self, Variable};
    use flan_plugin_api::ir::{self, SlotId};

    #[test]
    fn a_debugger_finds_a_variable_through_the_aligned_address() {
        let function = |text: &str| {
            ir::parse(&format!("function @f() {{ {text} }}")).unwrap().functions.remove(0)
        };
        let variable = |slot, offsets: &[u32]| Variable {
            name: "v".into(),
            ty: 0,
            scope: 0,
            is_parameter: false,
            slot: SlotId(slot),
            offsets: offsets.into(),
        };
        let mut source =
            debug::Function { variables: vec![variable(0, &[8])].into(), ..Default::default() };
        let aligned =
            super::align(&function("slot $v size 64 align 32  return"), Some(&mut source));
        let expected = function(
            "slot $v size 80 align 16  slot $pointer size 8 align 8
             %base = slot_address $v  %bits: i64 = bitcast %base  %odd = and %bits, i64 16
             %start = element %base, %odd, 1  store volatile [$pointer], %start  return",
        );
        assert_eq!(aligned.function.to_string(), expected.to_string());
        assert_eq!(source.variables[0], variable(1, &[0, 8]));
    }
}

//! C calls with a vector that the backend cannot put in a register, or a copy that it cannot align.
//!
//! A caller writes every argument to memory, and the runtime makes the call. A callee declares no
//! float or vector parameter, and has the runtime store those registers before it does anything
//! else; likewise it has its result loaded last of all. That relies on a function's prologue and
//! epilogue leaving the vector registers alone, as they do when it has no such parameter or result.

use std::mem::offset_of;

use flan_plugin_api::ir::{
    Call, Callee, Convention, Function, Inlining, Op, Rewriter, Rewritten, SlotId, Type, Value,
};
use flan_plugin_api::sysv::Registers;
use flan_runtime::abi::{VectorCall, VectorRegisters};

use super::{Runtime, STACK_ALIGNMENT, Support};

/// The size of each of [`VectorRegisters::vectors`].
const VECTOR_BYTES: usize = 32;

pub(super) fn through_runtime(
    function: &Function,
    support: Support,
    runtime: &mut Runtime<'_>,
) -> Rewritten {
    let parameters = function.parameters().map(|parameter| function.ty(parameter));
    let is_wrapped = function.convention == Convention::C
        && parameters.chain(function.results.iter().copied()).any(|ty| is_too_wide(ty, support));
    let mut pass = Pass {
        function,
        support,
        runtime,
        registers: Registers::default(),
        received: Vec::new(),
        block: None,
    };
    let first = function.blocks[0].body().next().expect("a block has a terminator");
    // A rewritten call defines its own results, so instructions before this one are skipped.
    let mut next = Value(0);
    let mut new = Rewriter::run(function, |rewriter, old| {
        if is_wrapped && old == first {
            pass.receive(rewriter);
        }
        match function.op(old) {
            _ if old < next => {}
            Op::Parameter { by_value: 0 } if is_wrapped && old < first => {
                pass.parameter(rewriter, old)
            }
            Op::Return(&[result]) if is_wrapped && function.ty(result).is_vector() => {
                pass.give(rewriter, result);
            }
            Op::ByValue { address, .. } if pass.needs_runtime(next_call(function, old)) => {
                rewriter.define(old, [rewriter.value(address)]);
            }
            Op::Call(call) if pass.needs_runtime(old) => {
                pass.call(rewriter, old, call);
                next = Value(old.0 + 1 + function.results_of(old).len() as u32);
            }
            _ => rewriter.copy(old),
        }
    });
    if is_wrapped {
        new.function.inlining = Inlining::NEVER;
        new.function.results.retain(|ty| !ty.is_vector());
    }
    if let Some((slot, size)) = pass.block {
        new.function.slots[slot.index()].size = size;
    }
    new
}

fn is_too_wide(ty: Type, support: Support) -> bool {
    ty.is_vector() && ty.bytes() > support.vector_bytes
}

fn next_call(function: &Function, after: Value) -> Value {
    let is_call = |&value: &Value| matches!(function.op(value), Op::Call(_));
    (after.0..).map(Value).find(is_call).expect("a call follows a `by_value`")
}

/// Where the next register for a `ty` is in a [`VectorRegisters`], if one is left.
fn take_register(registers: &mut Registers, ty: Type) -> Option<i32> {
    let offset = if ty.is_float() || ty.is_vector() {
        offset_of!(VectorRegisters, vectors) + VECTOR_BYTES * registers.floats()
    } else {
        offset_of!(VectorRegisters, integers) + size_of::<u64>() * registers.integers()
    };
    registers.take(&[ty]).then_some(offset as i32)
}

/// Where a float or vector parameter of the function itself is.
enum Received {
    /// At this offset, once the registers have been stored.
    Register(i32),
    /// At this address among the stack arguments.
    Stack(Value),
}

struct Pass<'a, 'm> {
    function: &'a Function,
    support: Support,
    runtime: &'a mut Runtime<'m>,
    /// Those that the function's own parameters have taken so far.
    registers: Registers,
    received: Vec<(Value, Received)>,
    /// The one slot that is shown to the runtime, and the size that it needs.
    block: Option<(SlotId, u32)>,
}

impl Pass<'_, '_> {
    fn needs_runtime(&self, call: Value) -> bool {
        let function = self.function;
        let Op::Call(Call { convention: Convention::C, variadic, arguments, .. }) =
            function.op(call)
        else {
            return false;
        };
        let is_beyond_backend = |value: Value| match function.op(value) {
            Op::ByValue { .. } => {
                !self.support.wide_alignment && function.by_value_alignment(value) > STACK_ALIGNMENT
            }
            // A backend cannot tell which of a variadic call's arguments are named, and a wide
            // vector is in a register only if it is.
            _ => {
                is_too_wide(function.ty(value), self.support)
                    || (variadic && function.ty(value).bytes() > 16)
            }
        };
        arguments.iter().copied().chain(function.results_of(call)).any(is_beyond_backend)
    }

    /// The address of the shared slot, which will have at least `size` bytes.
    fn block(&mut self, rewriter: &mut Rewriter<'_>, size: usize) -> Value {
        let (slot, most) =
            self.block.get_or_insert_with(|| (rewriter.builder.slot(0, STACK_ALIGNMENT), 0));
        *most = (*most).max(size.try_into().unwrap_or(u32::MAX));
        rewriter.push(Type::PTR, Op::SlotAddress(*slot))
    }

    fn parameter(&mut self, rewriter: &mut Rewriter<'_>, old: Value) {
        let ty = self.function.ty(old);
        if !ty.is_float() && !ty.is_vector() {
            return rewriter.copy(old);
        }
        let received = match take_register(&mut self.registers, ty) {
            Some(offset) => Received::Register(offset),
            // Only a float is ever on the stack. As a copy of 8 bytes it keeps its place there.
            None => Received::Stack(rewriter.push(Type::PTR, Op::Parameter { by_value: 8 })),
        };
        self.received.push((old, received));
    }

    fn receive(&mut self, rewriter: &mut Rewriter<'_>) {
        let block = self.block(rewriter, size_of::<VectorRegisters>());
        self.runtime.call(&mut rewriter.builder, "flan_store_vectors", &[block]);
        for (old, received) in self.received.drain(..) {
            let (address, offset) = match received {
                Received::Register(offset) => (block, offset),
                Received::Stack(address) => (address, 0),
            };
            load(rewriter, old, address, offset);
        }
    }

    fn give(&mut self, rewriter: &mut Rewriter<'_>, result: Value) {
        let block = self.block(rewriter, size_of::<VectorRegisters>());
        store(rewriter, block, offset_of!(VectorRegisters, vectors) as i32, rewriter.value(result));
        self.runtime.call(&mut rewriter.builder, "flan_load_vectors", &[block]);
        rewriter.builder.effect(Op::Return(&[]));
    }

    fn call(&mut self, rewriter: &mut Rewriter<'_>, old: Value, call: Call<'_>) {
        let (function, block) = (self.function, self.block(rewriter, 0));
        let (mut registers, mut end) = (Registers::default(), size_of::<VectorCall>());
        for &argument in call.arguments {
            let value = rewriter.value(argument);
            if let Op::ByValue { size, .. } = function.op(argument) {
                let index = rewriter.builder.constant(Type::I64, end as u64);
                let to = rewriter.push(Type::PTR, Op::Element { base: block, index, scale: 1 });
                rewriter.builder.effect(Op::Copy { to, from: value, size });
                end += size as usize;
            } else if let Some(offset) = take_register(&mut registers, function.ty(argument)) {
                store(rewriter, block, offset, value);
            } else {
                store(rewriter, block, end as i32, value);
                end += 8;
            }
        }
        let callee = match call.callee {
            Callee::Symbol(symbol) => rewriter.push(Type::PTR, Op::SymbolAddress(symbol)),
            Callee::Address(address) => rewriter.value(address),
        };
        store(rewriter, block, offset_of!(VectorCall, function) as i32, callee);
        let stack_bytes =
            rewriter.builder.constant(Type::I64, (end - size_of::<VectorCall>()) as u64);
        store(rewriter, block, offset_of!(VectorCall, stack_bytes) as i32, stack_bytes);
        let block = self.block(rewriter, end);
        self.runtime.call(&mut rewriter.builder, "flan_vector_call", &[block]);

        let mut registers = Registers::default();
        for result in function.results_of(old) {
            let offset = take_register(&mut registers, function.ty(result));
            load(rewriter, result, block, offset.expect("C has at most two results"));
        }
    }
}

fn store(rewriter: &mut Rewriter<'_>, address: Value, offset: i32, value: Value) {
    rewriter.builder.effect(Op::Store { address, offset, value, volatile: false });
}

/// Defines an old value as what is at an address.
fn load(rewriter: &mut Rewriter<'_>, old: Value, address: Value, offset: i32) {
    let ty = rewriter.function.ty(old);
    let value = rewriter.push(ty, Op::Load { address, offset, volatile: false });
    rewriter.define(old, [value]);
}

//! Cuts each vector that is too wide for a backend into parts: its two halves, or for a backend with
//! no vectors, its lanes. No C call has such a vector by now.
//!
//! A parameter, argument or result becomes one for each part. If that makes too many results, they
//! are all written through a new first parameter instead.

use flan_plugin_api::ir::{
    Call, Callee, Condition, Function, MAX_RESULTS, Op, Opcode, Parts, Rewriter, Rewritten, SlotId,
    Type, Value, lanes,
};

use super::{STACK_ALIGNMENT, halves};

/// The room for each result that is returned in memory.
const RESULT_BYTES: u32 = 32;

pub(super) fn split(function: &Function, vector_bytes: u32) -> Rewritten {
    let mut pass = Pass { function, vector_bytes, results_address: None, results_slot: None };
    Rewriter::run(function, |rewriter, old| {
        if old == Value(0) {
            pass.start(rewriter);
        }
        pass.instruction(rewriter, old);
    })
}

/// The type of each part of a value, and their number.
pub(super) fn shape(ty: Type, vector_bytes: u32) -> (Type, u32) {
    if !ty.is_vector() || ty.bytes() <= vector_bytes {
        return (ty, 1);
    }
    let part = Type::vector(ty.lane(), vector_bytes).unwrap_or(ty.lane());
    (part, ty.bytes() / part.bytes())
}

struct Pass<'a> {
    function: &'a Function,
    vector_bytes: u32,
    /// Where this function writes its results, if it does.
    results_address: Option<Value>,
    /// Where its callees write theirs.
    results_slot: Option<SlotId>,
}

impl Pass<'_> {
    fn shape(&self, old: Value) -> (Type, u32) {
        shape(self.function.ty(old), self.vector_bytes)
    }

    /// The types of the parts of some results, unless they are too many.
    fn result_parts(&self, results: impl Iterator<Item = Type>) -> Option<Vec<Type>> {
        let shapes = results.map(|ty| shape(ty, self.vector_bytes));
        let parts: Vec<_> =
            shapes.flat_map(|(part, count)| (0..count).map(move |_| part)).collect();
        (parts.len() <= MAX_RESULTS).then_some(parts)
    }

    fn start(&mut self, rewriter: &mut Rewriter<'_>) {
        let parts = self.result_parts(self.function.results.iter().copied());
        self.results_address = parts.is_none().then(|| rewriter.builder.parameter(Type::PTR));
        rewriter.results = parts.unwrap_or_default();
    }

    fn instruction(&mut self, rewriter: &mut Rewriter<'_>, old: Value) {
        let (op, (part, count)) = (self.function.op(old), self.shape(old));
        let mut is_cut = count > 1;
        op.for_each_operand(|operand| is_cut |= self.shape(operand).1 > 1);
        let parts: Parts = match op {
            Op::Call(call) => return self.call(rewriter, old, call),
            Op::Result(_) => return,
            _ if !is_cut => return rewriter.copy(old),
            Op::Return(results) => return self.return_results(rewriter, results),
            Op::Store { address, offset, value, .. } => {
                let address = rewriter.value(address);
                return self.store(rewriter, address, offset, value, Some(old));
            }
            Op::Load { address, offset, .. } => {
                let address = rewriter.value(address);
                return self.load(rewriter, old, address, offset, Some(old));
            }
            Op::Parameter { .. } => (0..count).map(|_| rewriter.builder.parameter(part)).collect(),
            Op::Constant(bits) => {
                Parts::from_elem(rewriter.builder.constant(part, bits), count as usize)
            }
            Op::Select { condition, if_true, if_false } => {
                let select = |index| select(rewriter, index, condition, if_true, if_false);
                (0..count as usize).map(select).collect()
            }
            _ if self.vector_bytes == 0 => in_lanes(rewriter, old),
            _ => halves::compute(rewriter, old),
        };
        rewriter.define(old, parts);
    }

    /// Defines an old value as what is at an address. `access` has the region.
    fn load(
        &self,
        rewriter: &mut Rewriter<'_>,
        old: Value,
        address: Value,
        offset: i32,
        access: Option<Value>,
    ) {
        let (part, count) = self.shape(old);
        let load = |index| {
            let (address, offset) = further(rewriter, address, offset, index * part.bytes());
            let loaded = rewriter.push(part, Op::Load { address, offset, volatile: false });
            access.inspect(|&access| rewriter.copy_hints(access));
            loaded
        };
        let parts: Parts = (0..count).map(load).collect();
        rewriter.define(old, parts);
    }

    fn store(
        &self,
        rewriter: &mut Rewriter<'_>,
        address: Value,
        offset: i32,
        old: Value,
        access: Option<Value>,
    ) {
        let (part, count) = self.shape(old);
        for index in 0..count {
            let (address, offset) = further(rewriter, address, offset, index * part.bytes());
            let value = rewriter.parts(old)[index as usize];
            rewriter.builder.effect(Op::Store { address, offset, value, volatile: false });
            access.inspect(|&access| rewriter.copy_hints(access));
        }
    }

    fn call(&mut self, rewriter: &mut Rewriter<'_>, old: Value, call: Call<'_>) {
        let function = self.function;
        let in_memory =
            self.result_parts(function.results_of(old).map(|it| function.ty(it))).is_none();
        let address = in_memory.then(|| {
            let new_slot =
                || rewriter.builder.slot(MAX_RESULTS as u32 * RESULT_BYTES, STACK_ALIGNMENT);
            let slot = *self.results_slot.get_or_insert_with(new_slot);
            rewriter.push(Type::PTR, Op::SlotAddress(slot))
        });
        let arguments: Vec<_> =
            address.into_iter().chain(rewriter.all_parts(call.arguments)).collect();
        let callee = match call.callee {
            Callee::Address(address) => Callee::Address(rewriter.value(address)),
            symbol @ Callee::Symbol(_) => symbol,
        };
        rewriter.builder.effect(Op::Call(Call { callee, arguments: &arguments, ..call }));
        let mut indices = 0..;
        for (result, offset) in function.results_of(old).zip(result_offsets()) {
            if let Some(address) = address {
                self.load(rewriter, result, address, offset, None);
            } else {
                let (part, count) = self.shape(result);
                let indices = indices.by_ref().take(count as usize);
                let parts: Parts =
                    indices.map(|index| rewriter.push(part, Op::Result(index))).collect();
                rewriter.define(result, parts);
            }
        }
    }

    fn return_results(&self, rewriter: &mut Rewriter<'_>, results: &[Value]) {
        let mut returned = rewriter.all_parts(results);
        if let Some(address) = self.results_address {
            for (&result, offset) in results.iter().zip(result_offsets()) {
                self.store(rewriter, address, offset, result, None);
            }
            returned.clear();
        }
        rewriter.builder.effect(Op::Return(&returned));
    }
}

fn result_offsets() -> impl Iterator<Item = i32> {
    (0..).step_by(RESULT_BYTES as usize)
}

/// The address and offset that are `bytes` further on.
fn further(rewriter: &mut Rewriter<'_>, base: Value, offset: i32, bytes: u32) -> (Value, i32) {
    if let Some(sum) = offset.checked_add_unsigned(bytes) {
        return (base, sum);
    }
    let index = rewriter.builder.constant(Type::I64, bytes.into());
    (rewriter.push(Type::PTR, Op::Element { base, index, scale: 1 }), offset)
}

/// One part of a `select`.
fn select(
    rewriter: &mut Rewriter<'_>,
    index: usize,
    condition: Value,
    if_true: Value,
    if_false: Value,
) -> Value {
    let [if_true, if_false] = [if_true, if_false].map(|old| rewriter.parts(old)[index]);
    let is_mask = rewriter.function.ty(condition).is_vector();
    let mut condition = rewriter.parts(condition)[if is_mask { index } else { 0 }];
    let (ty, mask) = (rewriter.builder.ty(if_true), rewriter.builder.ty(condition));
    if is_mask && !mask.is_vector() {
        let zero = rewriter.builder.constant(mask, 0);
        condition = rewriter.push(Type::I8, Op::Compare(Condition::NE, condition, zero));
    }
    rewriter.push(ty, Op::Select { condition, if_true, if_false })
}

/// The lanes of a pure instruction's value, from those of its operands.
fn in_lanes(rewriter: &mut Rewriter<'_>, old: Value) -> Parts {
    let ty = rewriter.function.ty(old);
    match rewriter.function.op(old) {
        Op::Unary(Opcode::SPLAT, scalar) => {
            Parts::from_elem(rewriter.value(scalar), ty.lanes() as usize)
        }
        Op::Unary(Opcode::BITCAST, vector) => regroup(rewriter, vector, ty.lane()),
        Op::Vector(scalars) => rewriter.all_parts(scalars).into(),
        Op::Extract { vector, lane } => Parts::from_elem(rewriter.parts(vector)[lane as usize], 1),
        Op::Insert { vector, lane, value } => {
            let mut lanes = Parts::from(rewriter.parts(vector));
            lanes[lane as usize] = rewriter.value(value);
            lanes
        }
        Op::Shuffle { left, right, pattern } => {
            let lanes = rewriter.all_parts(&[left, right]);
            pattern.iter().map(|&index| lanes[usize::from(index)]).collect()
        }
        _ => lanes::compute(rewriter, old, |rewriter, vector, lane| {
            rewriter.parts(vector)[lane as usize]
        }),
    }
}

/// The bits of a vector as lanes of another type.
fn regroup(rewriter: &mut Rewriter<'_>, vector: Value, to: Type) -> Parts {
    let (from, old) = (rewriter.function.ty(vector).lane(), Parts::from(rewriter.parts(vector)));
    let builder = &mut rewriter.builder;
    let wider = if from.bytes() > to.bytes() { from.mask() } else { to.mask() };
    let mut shifted = |opcode, value, bits: u32| {
        let value = lanes::resize(builder, value, wider);
        let count = builder.constant(wider, bits.into());
        builder.push(wider, Op::Binary(opcode, value, count))
    };
    let mut pieces = Vec::new();
    for (&lane, index) in old.iter().zip(0..) {
        if from.bytes() > to.bytes() {
            let starts = (0..from.bits()).step_by(to.bits() as usize);
            pieces.extend(starts.map(|start| shifted(Opcode::USHR, lane, start)));
        } else {
            pieces.push(shifted(Opcode::SHL, lane, index * from.bits() % to.bits()));
        }
    }
    let join = |pieces: &[Value]| {
        let or = |low, high| builder.push(wider, Op::Binary(Opcode::OR, low, high));
        let joined = pieces.iter().copied().reduce(or).expect("a lane has a piece");
        lanes::resize(builder, joined, to)
    };
    pieces.chunks((to.bytes() / from.bytes()).max(1) as usize).map(join).collect()
}

//! Turns one function of Flan's IR into Cranelift's. Both are SSA with block parameters, so this
//! is one pass, with a table from our values to Cranelift's.

use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    self as clif, AtomicRmwOp, BlockArg, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind,
    TrapCode, types,
};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, Switch};
use flan_plugin_api::CConvention;
use flan_plugin_api::ir::{Atomic, EdgeId, Function, Op, Scalar, Type, Value};

use crate::{arithmetic, calls, vectors};

/// Accesses may be unaligned. They may also trap, which keeps Cranelift from moving them.
const ACCESS: MemFlagsData = MemFlagsData::new();

/// The most bytes that are copied or cleared without a call.
const INLINE_BYTES: u32 = 128;

pub fn clif_type(ty: Type) -> clif::Type {
    let lane = match ty.lane().scalar() {
        Scalar::I8 => types::I8,
        Scalar::I16 => types::I16,
        Scalar::I32 => types::I32,
        Scalar::I64 | Scalar::Ptr => types::I64,
        Scalar::F32 => types::F32,
        Scalar::F64 => types::F64,
    };
    lane.by(ty.lanes()).expect("Cranelift has vectors of every size")
}

pub struct Translator<'a> {
    pub function: &'a Function,
    pub builder: FunctionBuilder<'a>,
    pub c_convention: CConvention,
    config: TargetFrontendConfig,
    /// Indexed by our values. A definition comes before its uses, so an entry is there in time.
    values: Vec<Option<clif::Value>>,
    blocks: Vec<clif::Block>,
    slots: Vec<clif::StackSlot>,
}

pub fn translate<'a>(
    function: &'a Function,
    mut builder: FunctionBuilder<'a>,
    config: TargetFrontendConfig,
    c_convention: CConvention,
) {
    builder.func.signature = calls::signature_of(function);
    let slots = function.slots.iter().map(|slot| {
        let align = slot.align.ilog2() as u8;
        builder.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            slot.size,
            align,
        ))
    });
    let slots = slots.collect();
    let blocks = function.blocks.iter().map(|_| builder.create_block()).collect();
    let values = vec![None; function.insts.len()];
    let mut translator =
        Translator { function, builder, c_convention, config, values, blocks, slots };
    translator.blocks();
    translator.builder.seal_all_blocks();
    translator.builder.finalize(config);
}

impl Translator<'_> {
    pub fn get(&self, value: Value) -> clif::Value {
        self.values[value.index()].expect("a definition comes before its uses")
    }

    pub fn set(&mut self, value: Value, to: clif::Value) {
        self.values[value.index()] = Some(to);
    }

    fn blocks(&mut self) {
        let function = self.function;
        for (block, &target) in function.blocks.iter().zip(&self.blocks) {
            for parameter in block.parameters() {
                let value =
                    self.builder.append_block_param(target, clif_type(function.ty(parameter)));
                self.values[parameter.index()] = Some(value);
            }
        }
        for (index, block) in function.blocks.iter().enumerate() {
            self.builder.switch_to_block(self.blocks[index]);
            // Cranelift does not let an entry block be cold.
            if block.cold && index > 0 {
                self.builder.set_cold_block(self.blocks[index]);
            }
            for value in block.body() {
                match function.op(value) {
                    Op::Result(_) => {}
                    op if function.ty(value) == Type::VOID => self.effect(value, op),
                    op => {
                        let result = self.value(clif_type(function.ty(value)), op);
                        self.set(value, result);
                    }
                }
            }
        }
    }

    fn value(&mut self, ty: clif::Type, op: Op<'_>) -> clif::Value {
        let get = |value: Value| self.values[value.index()].expect("it comes before its uses");
        let builder = &mut self.builder;
        match op {
            Op::Constant(bits) => match ty {
                _ if ty.is_vector() => vectors::constant(builder, ty, bits),
                types::F32 => builder.ins().f32const(Ieee32::with_bits(bits as u32)),
                types::F64 => builder.ins().f64const(Ieee64::with_bits(bits)),
                _ => builder.ins().iconst(ty, bits as i64),
            },
            Op::SymbolAddress(symbol) => calls::address_of(builder, symbol),
            Op::SlotAddress(slot) => builder.ins().stack_addr(ty, self.slots[slot.index()], 0),
            Op::Binary(opcode, left, right) if ty.is_vector() => {
                self.vector_binary(opcode, left, right)
            }
            Op::Binary(opcode, left, right) => {
                arithmetic::binary(builder, opcode, get(left), get(right))
            }
            Op::Unary(opcode, operand) if ty.is_vector() => self.vector_unary(opcode, ty, operand),
            Op::Unary(opcode, operand) => arithmetic::unary(builder, opcode, ty, get(operand)),
            Op::Compare(condition, left, right) => {
                arithmetic::compare(builder, condition, get(left), get(right))
            }
            Op::Vector(scalars) => self.vector(ty, scalars),
            Op::Extract { vector, lane } => builder.ins().extractlane(get(vector), lane as u8),
            Op::Insert { vector, lane, value } => {
                builder.ins().insertlane(get(vector), get(value), lane as u8)
            }
            Op::Shuffle { left, right, pattern } => self.shuffle(ty, [left, right], pattern),
            Op::Select { condition, if_true, if_false }
                if self.function.ty(condition).is_vector() =>
            {
                vectors::select(builder, get(condition), get(if_true), get(if_false))
            }
            Op::Select { condition, if_true, if_false } => {
                builder.ins().select(get(condition), get(if_true), get(if_false))
            }
            Op::Element { base, index, scale } => {
                let offset = match scale {
                    _ if scale.is_power_of_two() => {
                        builder.ins().ishl_imm_u(get(index), i64::from(scale.ilog2()))
                    }
                    _ => builder.ins().imul_imm_u(get(index), i64::from(scale)),
                };
                builder.ins().iadd(get(base), offset)
            }
            Op::Load { address, offset, volatile: false } => {
                builder.ins().load(ty, ACCESS, get(address), offset)
            }
            // Cranelift has no volatile access, but it never merges or drops an atomic one.
            Op::Load { address, offset, volatile: true } => {
                let address = builder.ins().iadd_imm_s(get(address), i64::from(offset));
                let bits = builder.ins().atomic_load(ty.as_int(), ACCESS, address);
                arithmetic::bitcast(builder, ty, bits)
            }
            Op::Atomic { operation, address, operands } => match *operands {
                [] => builder.ins().atomic_load(ty, ACCESS, get(address)),
                [operand] => {
                    let change =
                        if operation == Atomic::ADD { AtomicRmwOp::Add } else { AtomicRmwOp::Xchg };
                    builder.ins().atomic_rmw(ty, ACCESS, change, get(address), get(operand))
                }
                [expected, new, ..] => {
                    builder.ins().atomic_cas(ACCESS, get(address), get(expected), get(new))
                }
            },
            // The call's signature says that this argument is to be copied.
            Op::ByValue { address, .. } => get(address),
            _ => unreachable!("{op:?} has no value"),
        }
    }

    fn effect(&mut self, inst: Value, op: Op<'_>) {
        match op {
            Op::Store { address, offset, value, volatile } => {
                let (address, value) = (self.get(address), self.get(value));
                if volatile {
                    let ty = self.builder.func.dfg.value_type(value).as_int();
                    let bits = arithmetic::bitcast(&mut self.builder, ty, value);
                    let address = self.builder.ins().iadd_imm_s(address, i64::from(offset));
                    self.builder.ins().atomic_store(ACCESS, bits, address);
                } else {
                    self.builder.ins().store(ACCESS, value, address, offset);
                }
            }
            Op::Atomic { address, operands, .. } => {
                let (address, value) = (self.get(address), self.get(operands[0]));
                self.builder.ins().atomic_store(ACCESS, value, address);
            }
            Op::Copy { to, from, size } => self.fill(self.get(to), Some(self.get(from)), size),
            Op::Zero { to, size } => self.fill(self.get(to), None, size),
            Op::Call(call) => self.call(inst, call),
            Op::FailIf { condition, callee, arguments } => {
                self.rare_call(condition, callee, arguments, false);
            }
            Op::CallIf { condition, callee, arguments } => {
                self.rare_call(condition, callee, arguments, true);
            }
            Op::Jump(edge) => {
                let (target, arguments) = self.edge(edge);
                self.builder.ins().jump(target, &arguments);
            }
            Op::Branch { condition, if_true, if_false } => {
                let (condition, yes, no) =
                    (self.get(condition), self.edge(if_true), self.edge(if_false));
                self.builder.ins().brif(condition, yes.0, &yes.1, no.0, &no.1);
            }
            Op::Switch { value, default, .. } => {
                let mut switch = Switch::new();
                for edge in op.edges().skip(1) {
                    switch.set_entry(
                        self.function.edges[edge.index()].case.into(),
                        self.edge(edge).0,
                    );
                }
                let (value, default) = (self.get(value), self.edge(default).0);
                switch.emit(&mut self.builder, value, default);
            }
            Op::Return(results) => {
                let results: Vec<_> = results.iter().map(|&result| self.get(result)).collect();
                self.builder.ins().return_(&results);
            }
            Op::Unreachable => self.unreachable(),
            _ => unreachable!("{op:?} has a value"),
        }
    }

    pub fn unreachable(&mut self) {
        self.builder.ins().trap(TrapCode::unwrap_user(1));
    }

    fn edge(&self, edge: EdgeId) -> (clif::Block, Vec<BlockArg>) {
        let arguments = self.function.arguments(edge).iter().map(|&value| self.get(value).into());
        (self.blocks[self.function.target(edge).index()], arguments.collect())
    }

    /// Copies `size` bytes from `from`, or else clears them.
    fn fill(&mut self, to: clif::Value, from: Option<clif::Value>, size: u32) {
        let builder = &mut self.builder;
        if size > INLINE_BYTES {
            let size = builder.ins().iconst(types::I64, i64::from(size));
            return match from {
                Some(from) => builder.call_memmove(self.config, to, from, size),
                None => {
                    let zero = builder.ins().iconst(types::I8, 0);
                    builder.call_memset(self.config, to, zero, size);
                }
            };
        }
        let mut done = 0;
        for ty in [types::I64, types::I32, types::I16, types::I8] {
            while done + ty.bytes() <= size {
                let part = match from {
                    Some(from) => builder.ins().load(ty, ACCESS, from, done as i32),
                    None => builder.ins().iconst(ty, 0),
                };
                builder.ins().store(ACCESS, part, to, done as i32);
                done += ty.bytes();
            }
        }
    }
}

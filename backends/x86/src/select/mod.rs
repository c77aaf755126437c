//! Instruction selection: one sweep from the last instruction to the first.
//!
//! A user is seen before its operands. If it folds one in (a load, an address, a comparison, a
//! constant) it records uses of that one's operands instead; an instruction left with no recorded
//! use is skipped like any other dead one. So liveness, dead code and folding are one mechanism.

mod arithmetic;
mod calls;
mod conditions;
mod memory;
pub mod node;

use flan_plugin_api::ir::{Block, EdgeId, Function, Inst, Op, Opcode, SymbolId, Type, Value};

use self::node::{Address, Node, Operand, Operation, Transfer};
use crate::flow::{BlockFlow, Flow};
use crate::liveness::{Liveness, NEVER, is_rematerialized};
use crate::registers::{Register, Registers};

/// How far an instruction may move to join its user. The bound keeps the search between linear.
const FOLD_DISTANCE: u32 = 16;

#[derive(Default)]
pub struct Selection {
    /// Every node, last first.
    pub nodes: Vec<Node>,
    pub addresses: Vec<Address>,
    pub transfers: Vec<Transfer>,
    /// For each block, how many uses were recorded when the sweep left it.
    pub uses_from: Vec<u32>,
}

pub fn select(
    function: &Function,
    thread_pointer: Option<SymbolId>,
    flow: &mut Flow,
    liveness: &mut Liveness,
    selection: &mut Selection,
) {
    selection.nodes.clear();
    selection.addresses.clear();
    selection.transfers.clear();
    selection.uses_from.clear();
    selection.uses_from.resize(function.blocks.len() + 1, 0);
    let mut selector = Selector {
        function,
        thread_pointer,
        insts: &function.insts,
        flow,
        // Owned for the sweep, which saves a load on every access.
        liveness: std::mem::take(liveness),
        selection: std::mem::take(selection),
        block: Block::default(),
        block_flow: BlockFlow::default(),
        current: Value(0),
        first_use: 0,
        next_call: NEVER,
        last_call: (NEVER, 0.0),
    };
    for (index, block) in function.blocks.iter().enumerate().rev() {
        selector.select_block(index, block);
    }
    (*liveness, *selection) = (selector.liveness, selector.selection);
}

struct Selector<'a> {
    function: &'a Function,
    thread_pointer: Option<SymbolId>,
    insts: &'a [Inst],
    flow: &'a mut Flow,
    liveness: Liveness,
    selection: Selection,
    block: Block,
    block_flow: BlockFlow,
    current: Value,
    /// Where the uses of the node being built start.
    first_use: u32,
    /// The position of the next call that is likely to run after this point.
    next_call: u32,
    /// The position and frequency of the next call outside cold blocks.
    last_call: (u32, f32),
}

impl Selector<'_> {
    fn select_block(&mut self, index: usize, block: &Block) {
        (self.block, self.block_flow) = (*block, self.flow.blocks[index]);
        self.liveness.open_block(block, &self.flow.loops[self.block_flow.innermost as usize]);
        let (call, frequency) = self.last_call;
        self.next_call = if frequency * 3.0 > self.block_flow.frequency { call } else { NEVER };

        self.current = block.terminator();
        self.terminator();
        let insts = &self.insts[block.start as usize..block.end as usize - 1];
        for (inst, value) in insts.iter().zip(block.start..block.end - 1).rev() {
            let value = Value(value);
            if self.is_used(value) {
                self.liveness.define(value, self.next_call);
            } else if (inst.ty != Type::VOID) & (inst.flag == 0) {
                continue;
            }
            self.current = value;
            self.instruction(inst);
        }
        self.liveness.close_block(index, self.flow);
        self.selection.uses_from[index] = self.liveness.uses.len() as u32;
    }

    #[inline(always)]
    fn instruction(&mut self, inst: &Inst) {
        let ty = inst.ty;
        // The commonest instructions by far: one test for all five is easier to predict.
        if let Some(alu) = arithmetic::alu_of(inst.opcode) {
            return self.alu(alu, ty, Value(inst.a), Value(inst.b));
        }
        match self.function.op(self.current) {
            Op::Binary(opcode, left, right) => self.binary(opcode, ty, left, right),
            Op::Unary(opcode, operand) => self.unary(opcode, ty, operand),
            Op::Compare(..) => self.compare(),
            Op::Select { condition, if_true, if_false } => {
                self.select(ty, condition, if_true, if_false);
            }
            Op::Element { base, index, scale } => self.element(base, index, scale),
            Op::Load { address, offset, .. } => {
                let address = self.address(address, offset);
                self.push(ty, Operation::Load(address));
            }
            Op::Store { address, offset, value, volatile } => {
                self.store(address, offset, value, volatile);
            }
            Op::Copy { to, from, size } => {
                let (to, from) = (self.address(to, 0), self.address(from, 0));
                self.push(ty, Operation::Copy { to, from, size });
            }
            Op::Zero { to, size } => {
                let to = self.address(to, 0);
                self.push(ty, Operation::Zero { to, size });
            }
            Op::Atomic { operation, address, operands } => {
                self.atomic(operation, ty, address, operands);
            }
            Op::Call(_) if self.asks_for_thread_pointer(self.current) => {}
            Op::Result(0) if self.asks_for_thread_pointer(Value(self.current.0 - 1)) => {
                self.push(ty, Operation::ThreadPointer);
            }
            Op::Call(call) => self.call(call),
            Op::FailIf { condition, callee, arguments } => {
                self.call_if(condition, callee, arguments, false);
            }
            Op::CallIf { condition, callee, arguments } => {
                self.call_if(condition, callee, arguments, true);
            }
            // Parameters and results are defined by their block or call.
            _ => {}
        }
    }

    fn terminator(&mut self) {
        match self.function.op(self.current) {
            Op::Jump(edge) => {
                self.follow(edge);
                self.pass_arguments(edge);
                self.push(Type::VOID, Operation::Jump(edge));
            }
            Op::Branch { condition, if_true, if_false } => {
                self.follow(if_true);
                self.follow(if_false);
                self.pass_arguments(if_true);
                self.pass_arguments(if_false);
                self.on_condition(condition, Type::VOID, |flags| Operation::Branch(flags, if_true));
            }
            switch @ Op::Switch { value, default, cases } => {
                switch.edges().for_each(|edge| self.follow(edge));
                let (ty, value) = (self.ty(value), self.place_operand(value));
                self.push(ty, Operation::Switch { value, default, cases });
            }
            Op::Return(results) => self.return_results(results),
            _ => self.push(Type::VOID, Operation::Trap),
        }
    }

    #[inline]
    fn follow(&mut self, edge: EdgeId) {
        // A header that the sweep has yet to reach adds nothing.
        self.liveness.add_successor(self.function.target(edge).index());
    }

    /// Uses an edge's arguments, and asks for each to be made in its parameter's register.
    #[inline]
    fn pass_arguments(&mut self, edge: EdgeId) {
        let target = &self.function.blocks[self.function.target(edge).index()];
        let backward = target.start <= self.current.0;
        for (parameter, &argument) in target.parameters().zip(self.function.arguments(edge)) {
            // The sweep has yet to see whether a header's parameters are used.
            if !backward && !self.is_used(parameter) {
                continue;
            }
            self.read(argument);
            let onward = self.liveness.values[parameter.index()].leader;
            let leader = if backward || onward == 0 { parameter.0 } else { onward };
            // A move on the way round a loop costs more than one on the way out.
            let state = &mut self.liveness.values[argument.index()];
            if backward || state.leader == 0 || state.leader > self.current.0 {
                state.leader = leader;
            }
        }
    }

    #[inline(always)]
    fn inst(&self, value: Value) -> &Inst {
        &self.insts[value.index()]
    }

    #[inline(always)]
    fn ty(&self, value: Value) -> Type {
        self.inst(value).ty
    }

    #[inline(always)]
    fn is_used(&self, value: Value) -> bool {
        self.liveness.values[value.index()].end != 0
    }

    /// Whether `value` is computed just before the current instruction, and for it alone. This is
    /// a matter of speed only: what is folded and used as well is computed twice.
    #[inline(always)]
    fn is_private(&self, value: Value) -> bool {
        self.is_private_across(value, |_| true)
    }

    /// The same, if every instruction between the two passes a test.
    #[inline(always)]
    fn is_private_across(&self, value: Value, passes: impl Fn(&Inst) -> bool) -> bool {
        let is_harmless = |inst: &Inst| {
            let reads = match inst.opcode {
                Opcode::CONSTANT => false,
                Opcode::ATOMIC => return false,
                Opcode::FAIL_IF => {
                    self.function.operands[inst.b as usize..][..inst.c as usize].contains(&value)
                }
                _ => inst.a == value.0 || inst.b == value.0,
            };
            !reads && passes(inst)
        };
        value.0 >= self.block.start.max(self.current.0.saturating_sub(FOLD_DISTANCE))
            && !self.is_used(value)
            && self.insts[value.index() + 1..self.current.index()].iter().all(is_harmless)
    }

    /// The operands of `value`, if it is a private binary instruction with this opcode.
    #[inline(always)]
    fn private_binary(&self, value: Value, opcode: Opcode) -> Option<(Value, Value)> {
        let inst = self.inst(value);
        (inst.opcode == opcode && self.is_private(value)).then_some((Value(inst.a), Value(inst.b)))
    }

    /// A constant's bits, sign-extended.
    #[inline(always)]
    fn constant(&self, value: Value) -> Option<i64> {
        let inst = self.inst(value);
        (inst.opcode == Opcode::CONSTANT).then(|| inst.ty.sign_extend(constant_bits(inst)))
    }

    #[inline(always)]
    fn immediate(&self, value: Value) -> Option<i32> {
        self.constant(value)?.try_into().ok()
    }

    /// Records that the node being built reads `value`. Returns whether it dies there.
    #[inline(always)]
    fn read(&mut self, value: Value) -> bool {
        self.read_as(value, self.block_flow.cold)
    }

    #[inline(always)]
    fn read_as(&mut self, value: Value, weak: bool) -> bool {
        if is_rematerialized(self.inst(value)) {
            self.liveness.read_rematerialized(value, self.current.0, weak, self.flow);
            return false;
        }
        self.liveness.read(value, self.current.0, weak, self.flow)
    }

    /// Reads a value that the instruction overwrites with its result, and so passes the result's
    /// wishes for a register on to it.
    #[inline(always)]
    fn overwrite(&mut self, value: Value) {
        if self.read(value) {
            let result = self.liveness.values[self.current.index()];
            let state = &mut self.liveness.values[value.index()];
            if state.leader == 0 {
                (state.leader, state.preferred) = (result.leader, result.preferred);
            }
        }
    }

    /// Reads a value that must be in `register`.
    #[inline]
    fn read_in(&mut self, value: Value, register: Register) {
        if self.read(value) && !self.block_flow.cold {
            self.liveness.values[value.index()].preferred = register.set();
        }
    }

    /// An integer operand in its cheapest form, apart from memory.
    #[inline(always)]
    fn simple_operand(&mut self, value: Value) -> Operand {
        self.immediate(value).map(Operand::Immediate).unwrap_or_else(|| {
            self.read(value);
            Operand::Value(value)
        })
    }

    /// An operand in a register or in memory.
    #[inline(always)]
    fn place_operand(&mut self, value: Value) -> Operand {
        if self.is_foldable_load(value) {
            return self.fold_load(value);
        }
        self.read(value);
        Operand::Value(value)
    }

    #[inline]
    fn clobber(&mut self, registers: Registers) {
        self.flow.clobber(self.block_flow, registers);
    }

    /// Ends a node, which takes the uses recorded since the last one.
    #[inline(always)]
    fn push(&mut self, ty: Type, operation: Operation) {
        let first_use = std::mem::replace(&mut self.first_use, self.liveness.uses.len() as u32);
        self.selection.nodes.push(Node { operation, value: self.current, ty, first_use });
    }
}

/// The zero-extended bits of a `constant` instruction.
#[inline(always)]
pub fn constant_bits(inst: &Inst) -> u64 {
    u64::from(inst.b) | u64::from(inst.c) << 32
}

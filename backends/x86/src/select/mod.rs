//! Instruction selection: one sweep from the last instruction to the first.
//!
//! A user is seen before its operands. If it folds one in (a load, an address, a comparison, a
//! constant) it records uses of that one's operands instead; an instruction left with no recorded
//! use is skipped like any other dead one. So liveness, dead code and folding are one mechanism.
//!
//! It needs a function whose vector arithmetic has been [lowered](crate::vectors), and keeps true:
//!
//! - Nodes are pushed last first, each right after its uses are recorded. So one that needs another
//!   before it, as a branch needs its comparison, is pushed before that one.
//! - A load is folded only within its block, and past nothing that may write memory. The
//!   instruction that takes it reads no more bytes than the load would.
//! - Folding never changes what else uses a value: one that is used too is also computed.
//! - Bits above a value's type hold anything, unless `is_zero_extended` says otherwise.

mod arithmetic;
mod calls;
mod conditions;
mod memory;
pub mod node;
mod vectors;

use flan_plugin_api::Cpu;
use flan_plugin_api::ir::{Block, EdgeId, Function, Op, Opcode, SymbolId, Type, Value};

use self::node::{Address, Node, Operand, Operation, Transfer, Transfers};
use crate::flow::{BlockFlow, Flow};
use crate::liveness::{Liveness, NEVER};
use crate::registers::{Register, Registers};
use crate::vectors::Vectors;
use crate::view::{Comparison, Element, Insts};

/// How far an instruction may move to join its user. The bound keeps the search between linear.
const FOLD_DISTANCE: u32 = 16;
/// A later call counts as likely unless it runs this many times less often than the current block.
const LIKELY_CALL_RATIO: f32 = 3.0;

#[derive(Default)]
pub struct Selection {
    /// Every node, last first.
    pub nodes: Vec<Node>,
    pub addresses: Vec<Address>,
    transfers: Vec<Transfer>,
}

impl Selection {
    #[inline]
    pub fn transfers(&self, Transfers { start, end }: Transfers) -> &[Transfer] {
        &self.transfers[start as usize..end as usize]
    }
}

pub fn select(
    function: &Function,
    vectors: &Vectors,
    cpu: Cpu,
    thread_pointer: Option<SymbolId>,
    flow: &mut Flow,
    liveness: &mut Liveness,
    selection: &mut Selection,
) {
    selection.nodes.clear();
    selection.addresses.clear();
    selection.transfers.clear();
    let mut selector = Selector {
        function,
        thread_pointer,
        insts: Insts::of(function),
        vectors,
        is_v3: cpu.includes(Cpu::V3),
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
    insts: Insts<'a>,
    vectors: &'a Vectors,
    /// With AVX2 and BMI2, most instructions need not overwrite an operand.
    is_v3: bool,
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
        self.next_call =
            if frequency * LIKELY_CALL_RATIO > self.block_flow.frequency { call } else { NEVER };

        self.current = block.terminator();
        self.terminator();
        for value in (block.start..block.terminator().0).rev().map(Value) {
            if self.is_used(value) {
                self.liveness.define(value, self.next_call);
            } else if self.insts.is_pure(value) {
                continue;
            }
            self.current = value;
            self.instruction(value);
        }
        self.liveness.close_block(index, self.flow);
    }

    #[inline(always)]
    fn instruction(&mut self, value: Value) {
        let (ty, opcode) = (self.ty(value), self.insts.opcode(value));
        // The commonest instructions by far: one test for all five is easier to predict.
        if let Some(alu) = arithmetic::alu_of(opcode)
            && let Some((left, right)) = self.insts.binary(value, opcode)
        {
            return self.alu(alu, ty, left, right);
        }
        match self.function.op(value) {
            Op::Binary(opcode, left, right) => self.binary(opcode, ty, left, right),
            Op::Unary(opcode, operand) => self.unary(opcode, ty, operand),
            Op::Compare(condition, left, right) => {
                self.compare(Comparison { condition, left, right })
            }
            Op::Select { condition, if_true, if_false } => {
                self.select(ty, condition, if_true, if_false);
            }
            Op::Element { base, index, scale } => self.element(Element { base, index, scale }),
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
            Op::Vector(operands) => self.vector(ty, operands),
            // These are made by their block or call, or where they are used.
            Op::Parameter { .. }
            | Op::Result(_)
            | Op::ByValue { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_) => {}
            Op::Extract { .. } | Op::Insert { .. } | Op::Shuffle { .. } | Op::Reduce(..) => {
                unreachable!("`{opcode}` has been lowered")
            }
            Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => {
                unreachable!("`{opcode}` ends its block")
            }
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
            Op::Unreachable => self.push(Type::VOID, Operation::Trap),
            other => unreachable!("{other:?} is not a terminator"),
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
            // A value shares the preferred register of its leader: the last parameter that it flows
            // into along forward edges, or the first along a back edge.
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
    fn ty(&self, value: Value) -> Type {
        self.insts.ty(value)
    }

    #[inline(always)]
    fn is_used(&self, value: Value) -> bool {
        self.liveness.values[value.index()].end != 0
    }

    /// Whether `value` is computed just before the current instruction, and for it alone. A wrong
    /// yes costs only time: the value is then both folded in here and computed for its other user.
    #[inline(always)]
    fn is_private(&self, value: Value) -> bool {
        self.is_near_and_unused(value) && self.insts.can_move(value, self.current, false)
    }

    #[inline(always)]
    fn is_near_and_unused(&self, value: Value) -> bool {
        value.0 >= self.block.start.max(self.current.0.saturating_sub(FOLD_DISTANCE))
            && !self.is_used(value)
    }

    /// The operands of `value`, if it is a private binary instruction with this opcode.
    #[inline(always)]
    fn private_binary(&self, value: Value, opcode: Opcode) -> Option<(Value, Value)> {
        self.insts.binary(value, opcode).filter(|_| self.is_private(value))
    }

    /// A scalar constant's bits, sign-extended.
    #[inline(always)]
    fn constant(&self, value: Value) -> Option<i64> {
        self.insts.constant(value).map(|bits| self.ty(value).sign_extend(bits))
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
        if self.insts.is_rematerialized(value) {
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

    /// Reads the first operand of a float or vector instruction.
    #[inline(always)]
    fn overwrite_unless_v3(&mut self, value: Value) {
        if self.is_v3 {
            self.read(value);
        } else {
            self.overwrite(value);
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
        self.fold_load(value).map(Operand::Memory).unwrap_or_else(|| {
            self.read(value);
            Operand::Value(value)
        })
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

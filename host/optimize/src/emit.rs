//! Writes the needed part of a draft as a function.
//!
//! A constant or address is emitted before its first use in each block, and a comparison before
//! each test of it. A block that was left with nothing but a forward jump is skipped.

use std::ops::Range;

use flan_plugin_api::ir::{Block, BlockId, Edge, EdgeId, Function, Inst, Opcode, SlotId, Value};

use crate::draft::{Draft, Node, NodeId, PatternId, Renumbering, View};
use crate::index::{Id, Link};
use crate::live::Need;

#[derive(Default)]
pub(crate) struct Emitter {
    nodes: Vec<NodePlan>,
    blocks: Vec<BlockPlan>,
    insts: Vec<Inst>,
    emitted_blocks: Vec<Block>,
    edges: Vec<Edge>,
    operands: Vec<Value>,
    /// The node for each slot of the new function.
    pub slots: Vec<NodeId>,
    /// The current block's first instruction.
    block_start: Value,
}

#[derive(Clone, Copy, Default)]
struct NodePlan {
    /// The next node of its block.
    next: Link<NodeId>,
    /// The newest instruction for it.
    emitted: Link<Value>,
    /// The new number of a slot.
    slot: Link<SlotId>,
    /// It is emitted where it is used.
    on_demand: bool,
}

#[derive(Clone, Copy, Default)]
struct BlockPlan {
    first_parameter: Link<NodeId>,
    first_node: Link<NodeId>,
    /// If it is skipped, the edge to take in place of those that lead to it.
    onward: Option<EdgeId>,
    number: BlockId,
}

impl Emitter {
    /// Writes the draft as a new body for `like`.
    pub fn run(&mut self, draft: &Draft, needs: &[Need], like: &Function) -> Function {
        self.list_nodes(draft, needs);
        self.number_blocks(draft);
        self.insts.clear();
        self.emitted_blocks.clear();
        self.edges.clear();
        self.operands.clear();
        self.slots.clear();
        for (block, index) in draft.blocks.iter().zip(0..) {
            let plan = self.blocks[index];
            if plan.onward.is_none() {
                let start = self.insts.len() as u32;
                self.block_start = Value(start);
                self.emit_list(draft, plan.first_parameter);
                let parameter_count = self.insts.len() as u32 - start;
                self.emit_list(draft, plan.first_node);
                self.emit_terminator(draft, &block.terminator);
                let end = self.insts.len() as u32;
                self.emitted_blocks.push(Block { start, end, parameter_count, cold: block.cold });
            }
        }
        let slot = |&address: &NodeId| match draft[address].view() {
            View::SlotAddress(slot) => slot,
            _ => unreachable!("only slots are listed"),
        };
        Function {
            symbol: like.symbol,
            convention: like.convention,
            inlining: like.inlining,
            results: like.results.clone(),
            insts: self.insts.to_vec().into(),
            blocks: self.emitted_blocks.to_vec().into(),
            edges: self.edges.to_vec().into(),
            operands: self.operands.to_vec().into(),
            slots: self.slots.iter().map(slot).collect(),
        }
    }

    fn list_nodes(&mut self, draft: &Draft, needs: &[Need]) {
        self.nodes.clear();
        self.nodes.resize(draft.nodes.len(), NodePlan::default());
        self.blocks.clear();
        self.blocks.resize(draft.blocks.len(), BlockPlan::default());
        let nodes = draft.nodes.iter().zip(needs).zip(&mut self.nodes);
        for (index, ((node, &need), plan)) in nodes.enumerate().rev() {
            plan.on_demand = node.is_emitted_on_demand();
            if need == Need::Live && !plan.on_demand {
                let block = &mut self.blocks[node.block.index()];
                let is_parameter = node.opcode == Opcode::PARAMETER;
                let first =
                    if is_parameter { &mut block.first_parameter } else { &mut block.first_node };
                plan.next = first.replace(NodeId(index as u32));
            }
        }
    }

    fn number_blocks(&mut self, draft: &Draft) {
        for block in (1..draft.blocks.len() as u32).rev().map(BlockId) {
            self.blocks[block.index()].onward = self.onward(draft, block);
        }
        for (plan, number) in self.blocks.iter_mut().filter(|plan| plan.onward.is_none()).zip(0..) {
            plan.number = BlockId(number);
        }
    }

    fn onward(&self, draft: &Draft, block: BlockId) -> Option<EdgeId> {
        let plan = self.blocks[block.index()];
        let View::Jump(edge) = draft[block].terminator.view() else { return None };
        if !plan.first_parameter.is_none() || !plan.first_node.is_none() {
            return None;
        }
        // Headers, preheaders and latches hold loops in shape.
        let is_header = |block| draft.loop_of(block).header == block;
        if is_header(block) || is_header(draft[edge].target) {
            return None;
        }
        let edge = self.blocks[draft[edge].target.index()].onward.unwrap_or(edge);
        let has_arguments = !self.blocks[draft[edge].target.index()].first_parameter.is_none();
        let is_case = draft.incoming(block).any(|edge| draft.leaves_by(edge) == Opcode::SWITCH);
        (!(has_arguments && is_case)).then_some(edge)
    }

    fn emit_list(&mut self, draft: &Draft, mut next: Link<NodeId>) {
        while let Some(id) = next.get() {
            let inst = draft[id].to_inst(&mut OperandEmitter { emitter: self, draft });
            self.nodes[id.index()].emitted = Link::to(self.push(inst));
            next = self.nodes[id.index()].next;
        }
    }

    #[inline(always)]
    fn push(&mut self, inst: Inst) -> Value {
        let value = Value::after(&self.insts);
        self.insts.push(inst);
        value
    }

    fn emit_terminator(&mut self, draft: &Draft, terminator: &Node) {
        let first_edge = EdgeId::after(&self.edges);
        for edge in terminator.edges() {
            let case = draft[edge].case;
            let edge = self.blocks[draft[edge].target.index()].onward.unwrap_or(edge);
            let target = self.blocks[draft[edge].target.index()];
            let arguments = self.operands.len() as u32;
            self.edges.push(Edge { target: target.number, arguments, case });
            let mut next = target.first_parameter;
            while let Some(parameter) = next.get() {
                let position = draft[parameter].as_parameter().expect("only parameters are listed");
                let argument = self.operand(draft, draft.argument(edge, position));
                self.operands.push(argument);
                next = self.nodes[parameter.index()].next;
            }
        }
        let inst = terminator
            .with_edges_from(first_edge)
            .to_inst(&mut OperandEmitter { emitter: self, draft });
        self.push(inst);
    }

    #[inline(always)]
    fn operand(&mut self, draft: &Draft, id: NodeId) -> Value {
        let plan = self.nodes[id.index()];
        match plan.emitted.get() {
            Some(value) if !plan.on_demand || value >= self.block_start => value,
            _ => self.emit_on_demand(draft, id),
        }
    }

    fn emit_on_demand(&mut self, draft: &Draft, id: NodeId) -> Value {
        if let View::Alias(original) = draft[id].view() {
            return self.operand(draft, original);
        }
        let plan = &mut self.nodes[id.index()];
        let inst = draft[id].literal_inst(|| {
            plan.slot.get().unwrap_or_else(|| {
                let slot = SlotId::after(&self.slots);
                self.slots.push(id);
                plan.slot = Link::to(slot);
                slot
            })
        });
        let value = self.push(inst);
        self.nodes[id.index()].emitted = Link::to(value);
        value
    }
}

/// Emits what a node needs just before it.
struct OperandEmitter<'a> {
    emitter: &'a mut Emitter,
    draft: &'a Draft,
}

impl Renumbering for OperandEmitter<'_> {
    #[inline(always)]
    fn operand(&mut self, node: NodeId) -> u32 {
        self.emitter.operand(self.draft, node).0
    }

    fn condition(&mut self, node: NodeId) -> u32 {
        let test = &self.draft[node];
        let Some((_, left, _)) = test.as_comparison().filter(|_| test.sets_flags()) else {
            return self.operand(node);
        };
        // A literal on the left is emitted before one on the right.
        self.operand(left);
        let inst = test.to_inst(self);
        self.emitter.push(inst).0
    }

    fn list(&mut self, list: Range<usize>, starts_with_condition: bool) -> u32 {
        let (list, start) = (&self.draft.operands[list], self.emitter.operands.len());
        self.emitter.operands.resize(start + list.len(), Value::default());
        for (position, &node) in list.iter().enumerate().skip(starts_with_condition.into()) {
            self.emitter.operands[start + position] = Value(self.operand(node));
        }
        if starts_with_condition {
            self.emitter.operands[start] = Value(self.condition(list[0]));
        }
        start as u32
    }

    fn pattern(&mut self, pattern: PatternId) -> u32 {
        let start = self.emitter.operands.len() as u32;
        self.emitter.operands.extend(self.draft.pattern(pattern).words());
        start
    }
}

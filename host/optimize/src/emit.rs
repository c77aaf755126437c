//! Writes the needed part of a draft as a function.
//!
//! A constant or address is emitted before its first use in each block, and a comparison before
//! each test of it. A block that was left with nothing but a forward jump is skipped.

use flan_plugin_api::ir::{Block, BlockId, Edge, EdgeId, Function, Inst, Opcode, Slot, Value};

use crate::draft::{Draft, NO_VALUE, Node};
use crate::hoist::PINNED;
use crate::live::Need;
use crate::shape::{ALIAS, Shape};

#[derive(Default)]
pub(crate) struct Emitter {
    nodes: Vec<NodePlan>,
    blocks: Vec<BlockPlan>,
    insts: Vec<Inst>,
    emitted_blocks: Vec<Block>,
    edges: Vec<Edge>,
    operands: Vec<Value>,
    /// The node for each slot of the new function.
    pub slots: Vec<Value>,
    /// One more than the index of the current block's first instruction.
    block_start: u32,
}

#[derive(Clone, Copy, Default)]
struct NodePlan {
    /// The next node of its block. For a slot, one more than its new number.
    next: Value,
    /// One more than its new number, or 0.
    emitted: u32,
    /// It is emitted where it is used.
    on_demand: bool,
}

#[derive(Clone, Copy, Default)]
struct BlockPlan {
    first_parameter: Value,
    first_node: Value,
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
                self.block_start = start + 1;
                self.emit_list(draft, plan.first_parameter);
                let parameter_count = self.insts.len() as u32 - start;
                self.emit_list(draft, plan.first_node);
                self.emit_terminator(draft, &block.terminator);
                let end = self.insts.len() as u32;
                self.emitted_blocks.push(Block { start, end, parameter_count, cold: block.cold });
            }
        }
        Function {
            symbol: like.symbol,
            convention: like.convention,
            inlining: like.inlining,
            results: like.results.clone(),
            insts: self.insts.to_vec().into(),
            blocks: self.emitted_blocks.to_vec().into(),
            edges: self.edges.to_vec().into(),
            operands: self.operands.to_vec().into(),
            slots: self
                .slots
                .iter()
                .map(|&slot| Slot { size: draft[slot].c, align: draft[slot].b.0 })
                .collect(),
        }
    }

    fn list_nodes(&mut self, draft: &Draft, needs: &[Need]) {
        self.nodes.clear();
        self.nodes.resize(draft.nodes.len(), NodePlan::default());
        self.blocks.clear();
        self.blocks.resize(draft.blocks.len(), BlockPlan::default());
        let nodes = draft.nodes.iter().zip(needs).zip(&mut self.nodes);
        for (index, ((node, &need), plan)) in nodes.enumerate().rev() {
            plan.on_demand =
                node.shape().has(Shape::FLOATS) && node.mode != PINNED || node.opcode == ALIAS;
            if need == Need::Live && !plan.on_demand {
                let block = &mut self.blocks[node.block.index()];
                let is_parameter = node.opcode == Opcode::PARAMETER;
                let first =
                    if is_parameter { &mut block.first_parameter } else { &mut block.first_node };
                plan.next = std::mem::replace(first, Value(index as u32));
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
        let (plan, terminator) = (self.blocks[block.index()], &draft[block].terminator);
        if (plan.first_parameter, plan.first_node, terminator.opcode)
            != (NO_VALUE, NO_VALUE, Opcode::JUMP)
        {
            return None;
        }
        let edge = EdgeId(terminator.b.0);
        // Headers, preheaders and latches hold loops in shape.
        let is_header = |block| draft.loop_of(block).header == block;
        if is_header(block) || is_header(draft[edge].target) {
            return None;
        }
        let edge = self.blocks[draft[edge].target.index()].onward.unwrap_or(edge);
        let has_arguments = self.blocks[draft[edge].target.index()].first_parameter != NO_VALUE;
        let is_case = draft.incoming(block).any(|edge| draft.leaves_by(edge) == Opcode::SWITCH);
        (!(has_arguments && is_case)).then_some(edge)
    }

    fn emit_list(&mut self, draft: &Draft, mut value: Value) {
        while value != NO_VALUE {
            let inst = self.translate(draft, &draft[value]);
            self.insts.push(inst);
            let plan = &mut self.nodes[value.index()];
            plan.emitted = self.insts.len() as u32;
            value = plan.next;
        }
    }

    /// The instruction for a node, once what it needs just before it has been emitted.
    #[inline(always)]
    fn translate(&mut self, draft: &Draft, node: &Node) -> Inst {
        let (mut inst, shape) = (plain(node), node.shape());
        if shape.has(Shape::B) {
            inst.b = self.operand(draft, node.b);
        }
        if shape.has(Shape::C.with(Shape::LIST).with(Shape::TESTS)) {
            self.translate_rest(draft, node, &mut inst);
        } else if shape.has(Shape::A) {
            inst.a = self.operand(draft, node.a);
        } else if node.opcode == Opcode::PARAMETER {
            inst.c = 0;
        } else if node.opcode == Opcode::CONSTANT {
            inst.mode = 0;
        }
        inst
    }

    fn translate_rest(&mut self, draft: &Draft, node: &Node, inst: &mut Inst) {
        let (shape, tests) = (node.shape(), node.shape().has(Shape::TESTS));
        if shape.has(Shape::C) {
            inst.c = self.operand(draft, Value(node.c));
        }
        if shape.has(Shape::LIST) {
            let (list, start) = (&draft.operands[node.list()], self.operands.len());
            inst.b = start as u32;
            self.operands.extend_from_slice(list);
            for (position, &value) in list.iter().enumerate().skip(tests.into()) {
                self.operands[start + position] = Value(self.operand(draft, value));
            }
            if tests {
                self.operands[start] = Value(self.condition(draft, list[0]));
            }
        }
        if shape.has(Shape::A) {
            inst.a =
                if tests { self.condition(draft, node.a) } else { self.operand(draft, node.a) };
        }
    }

    fn emit_terminator(&mut self, draft: &Draft, terminator: &Node) {
        let first_edge = self.edges.len() as u32;
        for edge in terminator.edges().map(EdgeId) {
            let case = draft[edge].case;
            let edge = self.blocks[draft[edge].target.index()].onward.unwrap_or(edge);
            let target = self.blocks[draft[edge].target.index()];
            self.edges.push(Edge {
                target: target.number,
                arguments: self.operands.len() as u32,
                case,
            });
            let mut parameter = target.first_parameter;
            while parameter != NO_VALUE {
                let argument = self.operand(draft, draft.argument(edge, draft[parameter].c));
                self.operands.push(Value(argument));
                parameter = self.nodes[parameter.index()].next;
            }
        }
        let mut inst = self.translate(draft, terminator);
        if !terminator.edges().is_empty() {
            inst.b = first_edge;
        }
        self.insts.push(inst);
    }

    fn condition(&mut self, draft: &Draft, value: Value) -> u32 {
        let node = &draft[value];
        if node.opcode != Opcode::COMPARE {
            return self.operand(draft, value);
        }
        let (a, b) = (self.operand(draft, node.a), self.operand(draft, node.b));
        self.insts.push(Inst { a, b, ..plain(node) });
        self.insts.len() as u32 - 1
    }

    #[inline(always)]
    fn operand(&mut self, draft: &Draft, value: Value) -> u32 {
        let plan = self.nodes[value.index()];
        if plan.on_demand && plan.emitted < self.block_start {
            self.emit_on_demand(draft, value)
        } else {
            plan.emitted - 1
        }
    }

    fn emit_on_demand(&mut self, draft: &Draft, value: Value) -> u32 {
        let (node, plan) = (&draft[value], &mut self.nodes[value.index()]);
        let address = Inst { flag: 0, b: 0, c: 0, ..plain(node) };
        self.insts.push(match node.opcode {
            Opcode::CONSTANT => plain(node),
            Opcode::SYMBOL_ADDRESS => address,
            Opcode::SLOT_ADDRESS => {
                if plan.next == NO_VALUE {
                    self.slots.push(value);
                    plan.next = Value(self.slots.len() as u32);
                }
                Inst { a: plan.next.0 - 1, ..address }
            }
            _ => return self.operand(draft, node.a),
        });
        plan.emitted = self.insts.len() as u32;
        plan.emitted - 1
    }
}

#[inline(always)]
fn plain(&Node { opcode, ty, mode, flag, a, b, c, .. }: &Node) -> Inst {
    Inst { opcode, ty, mode, flag, a: a.0, b: b.0, c }
}

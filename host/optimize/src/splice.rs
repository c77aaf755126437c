//! Copies a function block by block, so that a pass can put blocks of its own between them.
//!
//! An edge to a later block waits until that block is started, and a pass may take it over before
//! then. A block may be copied more than once: its values then stand for the newest copy.

use flan_plugin_api::ir::{BlockId, Builder, EdgeId, Function, Op, Value};
use smallvec::SmallVec;

use crate::index::Id;
use crate::shape::plain_op;

/// An edge of the new function that leads nowhere yet.
pub(crate) struct Exit {
    pub edge: EdgeId,
    pub arguments: SmallVec<[Value; 4]>,
}

pub(crate) struct Splicer<'a> {
    pub source: &'a Function,
    pub builder: &'a mut Builder,
    /// While this is set, every block that is copied is marked cold.
    pub copies_are_cold: bool,
    /// What stands for each value of the source.
    values: Vec<Value>,
    /// For each block of the source, its newest copy.
    started: Vec<Option<BlockId>>,
    waiting: Vec<Vec<Exit>>,
    list: Vec<Value>,
}

impl<'a> Splicer<'a> {
    pub fn new(source: &'a Function, builder: &'a mut Builder) -> Self {
        for slot in &source.slots {
            builder.slot(slot.size, slot.align);
        }
        Self::without_slots(source, builder)
    }

    /// For copying only blocks that use no slot.
    pub fn without_slots(source: &'a Function, builder: &'a mut Builder) -> Self {
        Self {
            source,
            builder,
            copies_are_cold: false,
            values: vec![Value::default(); source.insts.len()],
            started: vec![None; source.blocks.len()],
            waiting: source.blocks.iter().map(|_| Vec::new()).collect(),
            list: Vec::new(),
        }
    }

    /// The blocks of the source.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> + use<> {
        (0..self.source.blocks.len() as u32).map(BlockId)
    }

    /// What stands for a value of the source.
    pub fn get(&self, value: Value) -> Value {
        self.values[value.index()]
    }

    pub fn all(&self, values: &[Value]) -> SmallVec<[Value; 4]> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    pub fn newest_copy(&self, block: BlockId) -> BlockId {
        self.started[block.index()].expect("the block has been copied")
    }

    pub fn define(&mut self, value: Value, new: Value) {
        self.values[value.index()] = new;
    }

    /// The edges that wait for a block of the source. They are the caller's to connect.
    pub fn take_edges_to(&mut self, block: BlockId) -> Vec<Exit> {
        std::mem::take(&mut self.waiting[block.index()])
    }

    /// Makes an edge wait for a block of the source.
    pub fn send_to(&mut self, block: BlockId, exit: Exit) {
        self.waiting[block.index()].push(exit);
    }

    /// Starts a copy of a block, with its parameters, and connects the edges that wait for it.
    pub fn start_block(&mut self, block: BlockId) {
        let source = self.source.blocks[block.index()];
        let new = self.builder.start_block(source.cold || self.copies_are_cold);
        self.started[block.index()] = Some(new);
        for Exit { edge, arguments } in self.take_edges_to(block) {
            self.builder.connect(edge, new, &arguments);
        }
        source.parameters().for_each(|parameter| self.copy(parameter));
    }

    pub fn copy_block(&mut self, block: BlockId) {
        self.copy_up_to_terminator(block);
        self.copy_terminator(block);
    }

    pub fn copy_up_to_terminator(&mut self, block: BlockId) {
        self.start_block(block);
        self.work(block).for_each(|value| self.copy(value));
    }

    /// A source block's instructions between its parameters and its terminator.
    pub fn work(&self, block: BlockId) -> impl Iterator<Item = Value> + use<> {
        let block = self.source.blocks[block.index()];
        (block.start + block.parameter_count..block.terminator().0).map(Value)
    }

    /// Copies an instruction that is not a terminator.
    pub fn copy(&mut self, value: Value) {
        let values = &self.values;
        let op = self.source.op(value).map_operands(&mut self.list, |old| values[old.index()]);
        self.values[value.index()] = self.builder.push(self.source.ty(value), op);
        match op {
            Op::Load { .. } | Op::Store { .. } => {
                self.builder.set_region(self.source.region(value))
            }
            Op::ByValue { .. } => {
                self.builder.set_by_value_alignment(self.source.by_value_alignment(value));
            }
            Op::Copy { .. } | Op::Zero { .. } | Op::Atomic { .. } => {}
            Op::Call(_) | Op::CallIf { .. } | Op::FailIf { .. } | plain_op!() => {}
        }
    }

    pub fn copy_terminator(&mut self, block: BlockId) {
        self.copy_terminator_passing(block, &[]);
    }

    /// Copies a terminator, whose edges each also pass their entry of `extra`, if they have one.
    pub fn copy_terminator_passing(&mut self, block: BlockId, extra: &[Vec<Value>]) {
        let terminator = self.source.blocks[block.index()].terminator();
        let op = self.source.op(terminator);
        let mut first = None;
        for (position, old) in op.edges().enumerate() {
            let edge = self.builder.case_edge(self.source.edges[old.index()].case);
            first.get_or_insert(edge);
            let (target, mut arguments) =
                (self.source.target(old), self.all(self.source.arguments(old)));
            arguments.extend(extra.get(position).into_iter().flatten().copied());
            let exit = Exit { edge, arguments };
            match self.started[target.index()].filter(|_| target <= block) {
                Some(header) => self.builder.connect(edge, header, &exit.arguments),
                None => self.send_to(target, exit),
            }
        }
        let Some(first) = first else { return self.copy(terminator) };
        self.builder.effect(match op {
            Op::Jump(_) => Op::Jump(first),
            Op::Branch { condition, .. } => Op::Branch {
                condition: self.get(condition),
                if_true: first,
                if_false: first.plus(1),
            },
            Op::Switch { value, cases, .. } => {
                Op::Switch { value: self.get(value), default: first, cases }
            }
            _ => unreachable!("{op:?} has no edges"),
        });
    }

    pub fn finish(self) -> Function {
        let Function { symbol, convention, inlining, ref results, .. } = *self.source;
        Function { inlining, ..self.builder.finish(symbol, convention, results) }
    }
}

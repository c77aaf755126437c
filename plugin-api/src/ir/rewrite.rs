//! Copies a function with some of its instructions replaced by others. The blocks and edges stay.

use smallvec::{SmallVec, smallvec};

use super::{Builder, EdgeId, Function, Op, Opcode, Type, Value};

/// The new values that stand for an old one. Most have one; a vector may be cut into several.
pub type Parts = SmallVec<[Value; 4]>;

/// A function that is being copied.
pub struct Rewriter<'a> {
    /// The old function.
    pub function: &'a Function,
    /// The new one, which has the old one's slots and edges under the same numbers.
    pub builder: Builder,
    /// The types of the new one's results. They are the old one's at first.
    pub results: Vec<Type>,
    parts: Vec<Parts>,
    list: Vec<Value>,
}

/// What [`Rewriter::run`] makes.
pub struct Rewritten {
    /// The new function.
    pub function: Function,
    /// Where the code for each old instruction starts, and then where the last one's ends.
    pub starts: Vec<Value>,
}

impl<'a> Rewriter<'a> {
    /// Gives `write` each instruction in turn. It must [`copy`](Self::copy) it, or else write what
    /// replaces it and [`define`](Self::define) its value. An edge passes all the parts of its
    /// arguments, so a parameter must have as many as they do.
    pub fn run(function: &'a Function, mut write: impl FnMut(&mut Self, Value)) -> Rewritten {
        let mut this = Self {
            function,
            builder: Builder::default(),
            results: function.results.to_vec(),
            parts: vec![Parts::new(); function.insts.len()],
            list: Vec::new(),
        };
        for edge in &function.edges {
            this.builder.case_edge(edge.case);
        }
        for slot in &function.slots {
            this.builder.slot(slot.size, slot.align);
        }
        let mut starts = Vec::with_capacity(function.insts.len() + 1);
        let mut edges: Vec<EdgeId> = Vec::new();
        for block in &function.blocks {
            this.builder.start_block(block.cold);
            for old in (block.start..block.end).map(Value) {
                starts.push(this.builder.next_value());
                write(&mut this, old);
            }
            edges.extend(function.op(block.terminator()).edges());
        }
        starts.push(this.builder.next_value());
        for edge in edges {
            let arguments = this.all_parts(function.arguments(edge));
            this.builder.connect(edge, function.target(edge), &arguments);
        }
        let new = this.builder.finish(function.symbol, function.convention, &this.results);
        Rewritten { function: Function { inlining: function.inlining, ..new }, starts }
    }

    /// What stands for an old value.
    pub fn parts(&self, old: Value) -> &[Value] {
        &self.parts[old.index()]
    }

    /// What stands for an old value that is in one part.
    pub fn value(&self, old: Value) -> Value {
        self.parts[old.index()][0]
    }

    /// What stands for each of several old values, in order.
    pub fn all_parts(&self, old: &[Value]) -> Vec<Value> {
        old.iter().flat_map(|&old| self.parts(old)).copied().collect()
    }

    /// Says what stands for an old value.
    pub fn define(&mut self, old: Value, parts: impl IntoIterator<Item = Value>) {
        self.parts[old.index()] = parts.into_iter().collect();
    }

    /// Copies an instruction whose operands are each in one part.
    pub fn copy(&mut self, old: Value) {
        let (function, parts) = (self.function, &self.parts);
        let op = function.op(old).map_operands(&mut self.list, |old| parts[old.index()][0]);
        let new = self.builder.push(function.ty(old), op);
        self.copy_hints(old);
        self.parts[old.index()] = smallvec![new];
    }

    /// Gives the last new instruction the region or alignment of an old one of the same opcode.
    pub fn copy_hints(&mut self, old: Value) {
        let opcode = self.function.insts[old.index()].opcode;
        if opcode == Opcode::LOAD || opcode == Opcode::STORE {
            self.builder.set_region(self.function.region(old));
        } else if opcode == Opcode::BY_VALUE {
            self.builder.set_by_value_alignment(self.function.by_value_alignment(old));
        }
    }

    /// Appends an instruction on new values.
    pub fn push(&mut self, ty: Type, op: Op<'_>) -> Value {
        self.builder.push(ty, op)
    }
}

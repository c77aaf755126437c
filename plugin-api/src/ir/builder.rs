//! Writes a function in layout order.
//!
//! A block gets its number when it is started, so a forward edge is made first, with
//! [`Builder::edge`], and aimed later, with [`Builder::connect`].

use super::{
    Block, BlockId, Convention, Edge, EdgeId, Function, Inlining, Inst, Op, Opcode, Region, Slot,
    SlotId, SymbolId, Type, Value,
};

/// Scratch space for one function at a time. Reuse it: it keeps its capacity.
#[derive(Debug, Default)]
pub struct Builder {
    insts: Vec<Inst>,
    blocks: Vec<Block>,
    edges: Vec<Edge>,
    operands: Vec<Value>,
    slots: Vec<Slot>,
}

impl Builder {
    /// Starts the next block. The one before it must have its terminator.
    #[inline]
    pub fn start_block(&mut self, cold: bool) -> BlockId {
        self.end_block();
        let start = self.insts.len() as u32;
        self.blocks.push(Block { start, end: start, parameter_count: 0, cold });
        BlockId(self.blocks.len() as u32 - 1)
    }

    fn end_block(&mut self) {
        if let Some(block) = self.blocks.last_mut() {
            block.end = self.insts.len() as u32;
        }
    }

    /// Appends an instruction whose value has type `ty`.
    #[inline(always)]
    pub fn push(&mut self, ty: Type, op: Op<'_>) -> Value {
        if let Op::Parameter { .. } = op {
            self.blocks.last_mut().expect("a block is started first").parameter_count += 1;
        }
        self.insts.push(Inst::encode(ty, op, &mut self.operands));
        Value(self.insts.len() as u32 - 1)
    }

    /// Appends an instruction that defines no value.
    #[inline(always)]
    pub fn effect(&mut self, op: Op<'_>) {
        self.push(Type::VOID, op);
    }

    /// Appends a parameter to a block that has no other instruction yet.
    #[inline]
    pub fn parameter(&mut self, ty: Type) -> Value {
        self.push(ty, Op::Parameter { by_value: 0 })
    }

    /// Appends a constant: the low bits of `bits`.
    #[inline]
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.push(ty, Op::Constant(ty.truncate(bits)))
    }

    /// Gives a region to the last instruction, which is a load or a store.
    #[inline]
    pub fn set_region(&mut self, region: Region) {
        let access = self.insts.last_mut().expect("an access is appended first");
        assert!(
            matches!(access.opcode, Opcode::LOAD | Opcode::STORE),
            "only an access has a region"
        );
        access.mode = region.0;
    }

    /// Sets the [alignment](Function::by_value_alignment) of the last instruction, a `by_value`.
    pub fn set_by_value_alignment(&mut self, align: u32) {
        let by_value = self.insts.last_mut().filter(|inst| inst.opcode == Opcode::BY_VALUE);
        let mode = if align <= 8 { 0 } else { u8::try_from(align).unwrap_or(u8::MAX) };
        by_value.expect("a `by_value` is appended first").mode = mode;
    }

    /// Adds a stack slot.
    pub fn slot(&mut self, size: u32, align: u32) -> SlotId {
        self.slots.push(Slot { size, align });
        SlotId(self.slots.len() as u32 - 1)
    }

    /// Makes an edge that leads nowhere yet.
    #[inline]
    pub fn edge(&mut self) -> EdgeId {
        self.case_edge(0)
    }

    /// Makes an edge that a switch takes for `case`.
    #[inline]
    pub fn case_edge(&mut self, case: u64) -> EdgeId {
        self.edges.push(Edge { case, ..Edge::default() });
        EdgeId(self.edges.len() as u32 - 1)
    }

    /// Aims an edge at a block.
    #[inline]
    pub fn connect(&mut self, edge: EdgeId, target: BlockId, arguments: &[Value]) {
        let edge = &mut self.edges[edge.index()];
        edge.target = target;
        edge.arguments = self.operands.len() as u32;
        self.operands.extend_from_slice(arguments);
    }

    /// The value that the next instruction will be.
    #[inline]
    pub fn next_value(&self) -> Value {
        Value(self.insts.len() as u32)
    }

    /// The type of a value written so far.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.insts[value.index()].ty
    }

    /// Decodes an instruction written so far.
    #[inline(always)]
    pub fn op(&self, value: Value) -> Op<'_> {
        self.insts[value.index()].decode(&self.operands)
    }

    /// The stack slots so far.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// Takes the function out, and leaves the builder empty.
    pub fn finish(
        &mut self,
        symbol: SymbolId,
        convention: Convention,
        results: &[Type],
    ) -> Function {
        self.end_block();
        let function = Function {
            symbol,
            convention,
            inlining: Inlining::AUTO,
            results: results.into(),
            insts: self.insts.as_slice().into(),
            blocks: self.blocks.as_slice().into(),
            edges: self.edges.as_slice().into(),
            operands: self.operands.as_slice().into(),
            slots: self.slots.as_slice().into(),
        };
        self.insts.clear();
        self.blocks.clear();
        self.edges.clear();
        self.operands.clear();
        self.slots.clear();
        function
    }
}

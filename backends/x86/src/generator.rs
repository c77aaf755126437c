//! The forward sweep, which allocates registers and encodes each node in one step.
//!
//! This file holds its state and walks the blocks. [`allocate`](crate::allocate) decides where
//! values are, and [`emit`](crate::emit) writes each kind of node.

use flan_plugin_api::ir::{Function, Inst, SymbolId, Value};

use crate::allocate::{Allocation, RegisterFile};
use crate::assembler::Assembler;
use crate::debug::Marks;
use crate::flow::{BlockFlow, Flow, Loop};
use crate::frame::Frame;
use crate::layout::{Exit, Fragments, Label};
use crate::liveness::{BlockEntry, Use, ValueState};
use crate::module::{Linkage, Scratch};
use crate::registers::Registers;
use crate::select::Selection;

pub struct Generator<'a> {
    pub function: &'a Function,
    pub insts: &'a [Inst],
    pub flow: &'a Flow,
    pub selection: &'a Selection,
    pub values: &'a mut [ValueState],

    pub entries: &'a [BlockEntry],
    /// The uses still to come, last first.
    pub uses: &'a [Use],
    pub node_uses: &'a [Use],

    pub code: Assembler,
    /// Rarely run code, which goes after the rest. See [`Generator::in_stub`].
    pub stubs: Assembler,
    pub fragments: &'a mut Fragments,
    pub frame: Frame,
    pub linkage: &'a mut Linkage,
    pub allocation: &'a mut Allocation,

    pub block: u32,
    pub block_flow: BlockFlow,
    /// The size of the stubs when the block began.
    stubs_before: u32,
    pub innermost: &'a Loop,
    /// The current node's position, and the value that it defines.
    pub current: Value,
    pub file: RegisterFile,
    /// Those that the current node reads or writes, which must not be handed out again.
    pub locked: Registers,
    /// Those that become free once the current node has read them.
    pub dying: Registers,
    /// Those that the innermost loop's back edge expects to find values in.
    pub reserved: Registers,
    /// The current node has yet to test the flags.
    pub flags_live: bool,
    /// A debugger will be told where this function's code comes from.
    pub is_described: bool,
}

/// Writes the code of every block and edge into `scratch`.
pub fn generate(
    function: &Function,
    scratch: &mut Scratch,
    linkage: &mut Linkage,
    marks: Option<&mut Marks<'_>>,
) {
    let Scratch { flow, liveness, selection, code, stubs, fragments, frame, allocation, .. } =
        scratch;
    code.clear();
    stubs.clear();
    fragments.start(function);
    allocation.start(function);
    let mut generator = Generator {
        function,
        insts: &function.insts,
        flow,
        selection,
        values: &mut liveness.values,

        entries: &liveness.entries,
        uses: &liveness.uses,
        node_uses: &[],
        // Owned for the sweep, which saves a load on every access.
        code: std::mem::take(code),
        stubs: std::mem::take(stubs),
        frame: std::mem::take(frame),
        fragments,
        linkage,
        allocation,
        block: 0,
        stubs_before: 0,
        block_flow: flow.blocks[0],
        innermost: &flow.loops[0],
        current: Value(0),
        file: RegisterFile::EMPTY,
        locked: Registers::NONE,
        dying: Registers::NONE,
        reserved: Registers::NONE,
        flags_live: false,
        is_described: marks.is_some(),
    };
    generator.run(marks);
    (*code, *stubs, *frame) = (generator.code, generator.stubs, generator.frame);
}

impl Generator<'_> {
    fn run(&mut self, mut marks: Option<&mut Marks<'_>>) {
        // Variables are found from the frame, so it is there from the start.
        if self.is_described {
            self.frame.require();
        }
        self.fragments.open(Label(0), &self.code);
        self.receive_parameters();
        for node in self.selection.nodes.iter().rev() {
            if let Some(marks) = &mut marks {
                marks.note(self, node);
            }
            self.current = node.value;
            self.take_uses(node.first_use);
            self.emit(node);
            self.release_operands();
        }
    }

    /// Ends the current block's code, and moves on to the next block.
    pub fn end_block(&mut self, exit: Exit) {
        self.fragments.close(Label(self.block), &self.code, exit);
        (self.locked, self.dying) = (Registers::NONE, Registers::NONE);
        self.leave_block();
        // Stubs are all described as having the frame, if there is one.
        let has_stubs =
            std::mem::replace(&mut self.stubs_before, self.stubs.offset()) != self.stubs.offset();
        self.fragments.note_frame_use(Label(self.block), self.frame.end_block() | has_stubs);
        self.block += 1;
        if let Some(block) = self.function.blocks.get(self.block as usize) {
            self.current = Value(block.start);
            self.block_flow = self.flow.blocks[self.block as usize];
            self.enter_block(block);
            self.fragments.open(Label(self.block), &self.code);
        }
    }

    /// Where the next stub will start.
    #[inline]
    pub fn next_stub(&self) -> (Label, u32) {
        (self.fragments.stubs(), self.stubs.offset())
    }

    /// Writes out of line. `write` is given the place to jump back to: what comes next in the
    /// block. It must leave the registers as the allocator believes them to be.
    #[inline]
    pub fn in_stub(&mut self, write: impl FnOnce(&mut Self, (Label, u32))) {
        let block = Label(self.block);
        let resume = (block, self.code.offset() - self.fragments.start_of(block));
        std::mem::swap(&mut self.code, &mut self.stubs);
        write(self, resume);
        std::mem::swap(&mut self.code, &mut self.stubs);
    }

    #[inline(always)]
    pub fn inst(&self, value: Value) -> &Inst {
        &self.insts[value.index()]
    }

    /// Calls a function by its symbol.
    #[inline]
    pub fn call_symbol(&mut self, callee: SymbolId) {
        self.linkage.call(&mut self.code, callee);
    }
}

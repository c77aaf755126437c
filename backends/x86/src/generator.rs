//! The forward sweep, which has registers allocated and encodes each node in one step.
//!
//! This file walks the nodes and blocks. The [`Allocator`] decides where values are, and
//! [`emit`](crate::emit) writes each kind of node.

use flan_plugin_api::Cpu;
use flan_plugin_api::ir::{Function, SymbolId};

use crate::allocate::{Allocator, Output};
use crate::assembler::Assembler;
use crate::debug::Marks;
use crate::encoding::Flags;
use crate::frame::Frame;
use crate::layout::{Exit, Fragments, Label};
use crate::linkage::Linkage;
use crate::module::Scratch;
use crate::select::Selection;
use crate::vectors::Vectors;
use crate::view::Insts;

pub struct Generator<'a> {
    pub function: &'a Function,
    pub insts: Insts<'a>,
    pub selection: &'a Selection,
    pub vectors: &'a Vectors,
    pub allocator: Allocator<'a>,
    /// A debugger will be told where this function's code comes from.
    pub is_described: bool,
    /// Rarely run code, which goes after the rest. See [`Generator::in_stub`].
    stubs: Assembler,
    block: Label,
    /// The size of the stubs when the block began.
    stubs_before: u32,
}

/// Writes the code of every block and edge into `scratch`.
pub fn generate(
    function: &Function,
    vectors: &Vectors,
    cpu: Cpu,
    scratch: &mut Scratch,
    linkage: &mut Linkage,
    marks: Option<&mut Marks<'_>>,
) {
    let Scratch { flow, liveness, selection, code, stubs, fragments, frame, tables, .. } = scratch;
    code.start(cpu.includes(Cpu::V3));
    stubs.start(cpu.includes(Cpu::V3));
    fragments.start(function);
    let out =
        Output { code: std::mem::take(code), frame: std::mem::take(frame), fragments, linkage };
    let mut generator = Generator {
        function,
        insts: Insts::of(function),
        selection,
        vectors,
        allocator: Allocator::new(function, flow, liveness, tables, out),
        is_described: marks.is_some(),
        stubs: std::mem::take(stubs),
        block: Label(0),
        stubs_before: 0,
    };
    generator.run(marks);
    let out = generator.allocator.out;
    (*code, *stubs, *frame) = (out.code, generator.stubs, out.frame);
}

impl Generator<'_> {
    fn run(&mut self, mut marks: Option<&mut Marks<'_>>) {
        // Variables are found from the frame, so it is there from the start.
        if self.is_described {
            self.frame().require();
        }
        self.open_block();
        self.receive_parameters();
        for node in self.selection.nodes.iter().rev() {
            if let Some(marks) = &mut marks {
                marks.note(node, self.block, &mut self.allocator.out.code, &self.stubs);
            }
            self.allocator.start_node(node.value, node.first_use);
            self.emit(node);
            self.allocator.end_node();
        }
    }

    #[inline(always)]
    fn open_block(&mut self) {
        let out = &mut self.allocator.out;
        out.fragments.open(self.block, &out.code);
    }

    /// Ends the current block's code, and moves on to the next block.
    pub fn end_block(&mut self, exit: Exit) {
        let out = &mut self.allocator.out;
        out.fragments.close(self.block, &out.code, exit);
        self.allocator.leave_block();
        // Stubs are all described as having the frame, if there is one.
        let has_stubs =
            std::mem::replace(&mut self.stubs_before, self.stubs.offset()) != self.stubs.offset();
        let out = &mut self.allocator.out;
        out.fragments.note_frame_use(self.block, out.frame.end_block() | has_stubs);
        self.block = self.block.next();
        if let Some(block) = self.function.blocks.get(self.block.0 as usize) {
            self.allocator.enter_block(block);
            self.open_block();
        }
    }

    /// Jumps to the stub that is written next, if the flags say so.
    #[inline]
    pub fn jump_to_stub(&mut self, flags: Flags) {
        let stub = (self.fragments().stubs(), self.stubs.offset());
        self.code().jump(Some(flags), stub);
    }

    /// Writes out of line. `write` is given the place to jump back to: what comes next in the
    /// block. It must leave the registers as the allocator believes them to be.
    #[inline]
    pub fn in_stub(&mut self, write: impl FnOnce(&mut Self, (Label, u32))) {
        let out = &mut self.allocator.out;
        let resume = (self.block, out.code.offset() - out.fragments.start_of(self.block));
        std::mem::swap(&mut out.code, &mut self.stubs);
        write(self, resume);
        std::mem::swap(&mut self.allocator.out.code, &mut self.stubs);
    }

    #[inline(always)]
    pub fn code(&mut self) -> &mut Assembler {
        &mut self.allocator.out.code
    }

    #[inline(always)]
    pub fn frame(&mut self) -> &mut Frame {
        &mut self.allocator.out.frame
    }

    #[inline(always)]
    pub fn fragments(&mut self) -> &mut Fragments {
        self.allocator.out.fragments
    }

    #[inline(always)]
    pub fn linkage(&mut self) -> &mut Linkage {
        self.allocator.out.linkage
    }

    /// Calls a function by its symbol.
    #[inline]
    pub fn call_symbol(&mut self, callee: SymbolId) {
        let out = &mut self.allocator.out;
        out.linkage.call(&mut out.code, callee);
    }
}

//! The pieces that a function's code is written in: one for each block and edge, and the stubs.

use flan_plugin_api::ir::{BlockId, EdgeId, Function, SymbolId};

use crate::assembler::Assembler;
use crate::encoding::Flags;

/// How many of a function's failure calls are searched for one to share.
const SHARED_FAILURES: usize = 8;

/// Names a fragment. Blocks come first, then edges, then the stubs, then failure calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label(pub u32);

impl Label {
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<BlockId> for Label {
    fn from(block: BlockId) -> Self {
        Self(block.0)
    }
}

/// What follows a fragment's code.
#[derive(Clone, Copy, Default)]
pub enum Exit {
    /// Nothing: the code does not run off its end.
    #[default]
    None,
    /// Nothing, but the code jumps to its block's edges.
    Switch,
    Jump(Label),
    Branch(Flags, Label, Label),
    Return,
}

/// A run of code that is moved as a whole.
#[derive(Clone, Copy, Default)]
pub(super) struct Fragment {
    pub start: u32,
    pub end: u32,
    pub first_fixup: u32,
    pub end_fixup: u32,
    pub exit: Exit,
    /// Where a jump to it should go: itself, unless it has no code.
    pub stand_in: Label,
    /// Its offset in the function: at first an upper bound, with every jump long.
    pub address: u32,
    pub written: bool,
    pub aligned: bool,
    /// It is a loop's header, and has been given an address: any later jump to it goes back.
    pub is_placed_header: bool,
    /// A copy of the header that it jumps to takes the jump's place.
    pub copies_dispatch: bool,
    /// A block's code uses the frame or a preserved register.
    pub uses_frame: bool,
    /// It starts before the frame has been made.
    pub frameless: bool,
    /// It is an edge that makes the frame first.
    pub has_prologue: bool,
}

impl Fragment {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end && !self.has_prologue && !matches!(self.exit, Exit::Return)
    }
}

#[derive(Default)]
pub struct Fragments {
    pub(super) all: Vec<Fragment>,
    first_edge: u32,
    stubs: Label,
    /// The functions that failed checks call. Their calls are shared, to save relocations.
    pub(super) failures: Vec<SymbolId>,
    /// The offset of a table in the read-only section, an index in it, and where that leads.
    pub(super) table_entries: Vec<(u32, u32, Label)>,
}

impl Fragments {
    pub fn start(&mut self, function: &Function) {
        self.first_edge = function.blocks.len() as u32;
        self.stubs = Label(self.first_edge + function.edges.len() as u32);
        self.all.clear();
        let fragment = |label| Fragment { stand_in: Label(label), ..Fragment::default() };
        self.all.extend((0..=self.stubs.0).map(fragment));
        self.failures.clear();
        self.table_entries.clear();
    }

    #[inline]
    pub fn edge(&self, edge: EdgeId) -> Label {
        Label(self.first_edge + edge.0)
    }

    #[inline]
    pub fn stubs(&self) -> Label {
        self.stubs
    }

    /// The fragment that calls a function that never returns.
    #[inline]
    pub fn failure(&mut self, callee: SymbolId) -> Label {
        let recent = self.failures.iter().enumerate().rev().take(SHARED_FAILURES);
        let index = recent.into_iter().find(|(_, known)| **known == callee).map(|(index, _)| index);
        let label = Label(self.stubs.0 + 1 + index.unwrap_or(self.failures.len()) as u32);
        if index.is_none() {
            self.failures.push(callee);
            self.all.push(Fragment { stand_in: label, ..Fragment::default() });
        }
        label
    }

    pub fn add_table_entry(&mut self, table: u32, index: u32, label: Label) {
        self.table_entries.push((table, index, label));
    }

    #[inline]
    pub fn open(&mut self, label: Label, code: &Assembler) {
        let fragment = &mut self.all[label.index()];
        (fragment.start, fragment.first_fixup) = (code.offset(), code.fixups.len() as u32);
    }

    #[inline]
    pub fn start_of(&self, label: Label) -> u32 {
        self.all[label.index()].start
    }

    #[inline]
    pub fn close(&mut self, label: Label, code: &Assembler, exit: Exit) {
        let fragment = &mut self.all[label.index()];
        (fragment.end, fragment.end_fixup) = (code.offset(), code.fixups.len() as u32);
        fragment.exit = exit;
    }

    #[inline]
    pub fn note_frame_use(&mut self, block: Label, uses_frame: bool) {
        self.all[block.index()].uses_frame = uses_frame;
    }

    /// A fragment's offset in the function, unless it was left out.
    pub fn written_at(&self, label: Label) -> Option<u32> {
        let fragment = &self.all[label.index()];
        fragment.written.then_some(fragment.address)
    }

    #[inline]
    pub(super) fn stand_in(&self, label: Label) -> Label {
        self.all[label.index()].stand_in
    }

    #[inline]
    pub fn address(&self, label: Label) -> u32 {
        self.all[self.stand_in(label).index()].address
    }
}

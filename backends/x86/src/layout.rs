//! Strings a function's fragments together: hot blocks, then the code of their less likely edges,
//! then cold blocks and stubs. Only now are jumps between fragments written, so that those to the
//! next one vanish and near ones are short.

use flan_plugin_api::elf::{self, RelocationKind, Section};
use flan_plugin_api::ir::{BlockId, EdgeId, Function, SymbolId};

use crate::assembler::{Assembler, Fixup, Target};
use crate::encoding::{self as x86, Flags};
use crate::flow::Flow;
use crate::frame::link_frame;
use crate::module::{Linkage, Scratch};

const FUNCTION_ALIGNMENT: usize = 16;
const LOOP_ALIGNMENT: u32 = 16;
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
    fn index(self) -> usize {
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
struct Fragment {
    start: u32,
    end: u32,
    first_fixup: u32,
    end_fixup: u32,
    exit: Exit,
    /// Where a jump to it should go: itself, unless it has no code.
    stand_in: Label,
    /// Its offset in the function: at first an upper bound, with every jump long.
    address: u32,
    written: bool,
    aligned: bool,
}

impl Fragment {
    #[inline]
    fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

#[derive(Default)]
pub struct Fragments {
    all: Vec<Fragment>,
    first_edge: u32,
    stubs: Label,
    /// The functions that failed checks call. Their calls are shared, to save relocations.
    failures: Vec<SymbolId>,
    /// The offset of a table in the read-only section, an index in it, and where that leads.
    table_entries: Vec<(u32, u32, Label)>,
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
    fn stand_in(&self, label: Label) -> Label {
        self.all[label.index()].stand_in
    }

    #[inline]
    fn address(&self, label: Label) -> u32 {
        self.all[self.stand_in(label).index()].address
    }
}

/// A jump that ends a fragment.
#[derive(Clone, Copy)]
struct Jump {
    flags: Option<Flags>,
    to: Label,
}

impl Jump {
    #[inline]
    fn long_size(self) -> u32 {
        5 + u32::from(self.flags.is_some())
    }
}

#[derive(Default)]
pub struct Layout {
    /// Hot blocks, detours and cold blocks. Each list is built backwards; all end up in the first.
    lists: [Vec<Label>; 3],
    /// Jumps to be completed: where each one ends, whether it is short, and its target.
    distances: Vec<(usize, bool, Label)>,
}

const DETOURS: usize = 1;

/// Appends the function that `scratch` holds to the object.
pub fn lay_out(function: &Function, scratch: &mut Scratch, linkage: &mut Linkage) {
    let Scratch { flow, code, stubs, fragments, frame, layout, unwind, .. } = scratch;
    layout.order(function, flow, fragments);
    let prologue_start = code.offset() as usize;
    frame.prologue(code);
    let epilogue_start = code.offset() as usize;
    frame.epilogue(code);
    let (prologue, epilogue) =
        code.code()[prologue_start..].split_at(epilogue_start - prologue_start);
    layout.estimate(fragments, epilogue.len() as u32);

    let base = linkage.object.align(Section::Text, FUNCTION_ALIGNMENT);
    let text = linkage.object.bytes(Section::Text);
    text.extend_from_slice(prologue);
    if frame.exists() {
        unwind.linked(0);
        unwind.saved(prologue.len() as u32, frame);
    }
    layout.write(fragments, code.code(), text, base, |text| {
        text.extend_from_slice(epilogue);
        if frame.exists() {
            unwind.returns((text.len() - base - 1) as u32, frame);
        }
    });

    let stubs_address = (text.len() - base) as u32;
    fragments.all[fragments.stubs.index()].address = stubs_address;
    for (&callee, call) in
        fragments.failures.iter().zip(&mut fragments.all[fragments.stubs.next().index()..])
    {
        call.address = stubs_address + stubs.offset();
        if !frame.exists() {
            unwind.unlinked(call.address);
            unwind.linked(call.address);
            link_frame(stubs);
        }
        linkage.call(stubs, callee);
        // This also keeps the return address inside the function.
        stubs.plain(x86::UD2);
    }
    linkage.object.bytes(Section::Text).extend_from_slice(stubs.code());

    for label in &layout.lists[0] {
        let fragment = &fragments.all[label.index()];
        let fixups = &code.fixups[fragment.first_fixup as usize..fragment.end_fixup as usize];
        fix(fixups, fragment.address.wrapping_sub(fragment.start), base, fragments, linkage);
    }
    fix(&stubs.fixups, stubs_address, base, fragments, linkage);
    for &(table, index, label) in &fragments.table_entries {
        let (entry, code) = ((table + 4 * index) as usize, elf::Target::Section(Section::Text));
        let addend = base as i64 + i64::from(fragments.address(label) + 4 * index);
        linkage.object.relocate(Section::ReadOnly, entry, RelocationKind::Relative, code, addend);
    }

    let size = linkage.object.bytes(Section::Text).len() - base;
    linkage.object.define(function.symbol, Section::Text, base, size);
    unwind.finish(&mut linkage.object, base, size);
}

/// Settles the fixups of code that has moved by `shift`, in the function at `base`.
#[inline]
fn fix(fixups: &[Fixup], shift: u32, base: usize, fragments: &Fragments, linkage: &mut Linkage) {
    for &Fixup { offset, addend, target } in fixups {
        let field = base + offset.wrapping_add(shift) as usize;
        match target {
            Target::Fragment(label) => {
                linkage.patch(field, base + fragments.address(label) as usize, addend);
            }
            _ => linkage.refer(field, target, addend),
        }
    }
}

impl Layout {
    /// Leaves the fragments that have code in `lists[0]`, in their final order.
    fn order(&mut self, function: &Function, flow: &Flow, fragments: &mut Fragments) {
        self.lists.iter_mut().for_each(Vec::clear);
        for (index, block_flow) in flow.blocks.iter().enumerate().rev() {
            let label = Label(index as u32);
            let list = if block_flow.cold { 2 } else { 0 };
            let next = self.lists[list].last().copied();

            // An edge with code stays in line if it is the way round a loop or on to the next
            // block, or if no other edge could fall through.
            let (mut falls_through, mut all_empty) = (false, true);
            for edge in block_flow.edges() {
                let target = fragments.stand_in(function.target(edge).into());
                let edge = fragments.edge(edge);
                let fragment = &mut fragments.all[edge.index()];
                fragment.exit = Exit::Jump(target);
                if fragment.is_empty() {
                    fragment.stand_in = target;
                } else {
                    all_empty = false;
                }
                falls_through |= Some(target) == next;
            }
            if !all_empty {
                let mut in_line = [None, None];
                let is_switch = matches!(fragments.all[index].exit, Exit::Switch);
                for edge in block_flow.edges().map(|edge| fragments.edge(edge)) {
                    let fragment = &fragments.all[edge.index()];
                    let Exit::Jump(target) = fragment.exit else { continue };
                    let slot = usize::from(Some(target) != next);
                    let wanted = slot == 0 || target.0 <= label.0 || !falls_through;
                    match in_line[slot] {
                        _ if fragment.is_empty() => {}
                        None if wanted && !is_switch => in_line[slot] = Some(edge),
                        _ => self.lists[list.max(DETOURS)].push(edge),
                    }
                }
                self.lists[list].extend(in_line.into_iter().flatten());
            }

            let fragment = fragments.all[index];
            if let Exit::Jump(edge) = fragment.exit
                && fragment.is_empty()
                && index != 0
                && !block_flow.is_header()
            {
                fragments.all[index].stand_in = fragments.stand_in(edge);
                continue;
            }
            fragments.all[index].aligned = block_flow.is_header()
                && !block_flow.cold
                && !flow.loops[block_flow.innermost as usize].has_inner;
            self.lists[list].push(label);
        }
        let [order, rest @ ..] = &mut self.lists;
        order.reverse();
        rest.iter().for_each(|list| order.extend(list.iter().rev()));
    }

    /// The jumps that end the fragment at `position` in the order.
    #[inline(always)]
    fn jumps(&self, fragments: &Fragments, position: usize) -> [Option<Jump>; 2] {
        let next = self.lists[0].get(position + 1).copied();
        let jump = |flags, to| (Some(to) != next).then_some(Jump { flags, to });
        match fragments.all[self.lists[0][position].index()].exit {
            Exit::Jump(to) => [None, jump(None, fragments.stand_in(to))],
            Exit::Branch(flags, if_true, if_false) => {
                let (if_true, if_false) =
                    (fragments.stand_in(if_true), fragments.stand_in(if_false));
                // The conditional jump should be the one that goes round a loop.
                if Some(if_true) == next || (Some(if_false) != next && if_false.0 < if_true.0) {
                    [jump(Some(flags.negated()), if_false), jump(None, if_true)]
                } else {
                    [jump(Some(flags), if_true), jump(None, if_false)]
                }
            }
            _ => [None, None],
        }
    }

    /// Gives each fragment an address such that no distance is less than it will be.
    fn estimate(&self, fragments: &mut Fragments, epilogue_size: u32) {
        let mut address = 0;
        for (position, label) in self.lists[0].iter().enumerate() {
            let jumps = self.jumps(fragments, position).into_iter().flatten();
            let fragment = &mut fragments.all[label.index()];
            address += if fragment.aligned { LOOP_ALIGNMENT - 1 } else { 0 };
            fragment.address = address;
            address += fragment.end - fragment.start + jumps.map(Jump::long_size).sum::<u32>();
            address += if let Exit::Return = fragment.exit { epilogue_size } else { 0 };
        }
    }

    /// Copies the fragments to `text`, and gives them their real addresses. One pass of
    /// shortening misses a few jumps at the edge of reach, for a fraction of the cost of all.
    fn write(
        &mut self,
        fragments: &mut Fragments,
        code: &[u8],
        text: &mut Vec<u8>,
        base: usize,
        mut write_epilogue: impl FnMut(&mut Vec<u8>),
    ) {
        for position in 0..self.lists[0].len() {
            let fragment = &mut fragments.all[self.lists[0][position].index()];
            if fragment.aligned {
                pad(text, LOOP_ALIGNMENT as usize);
            }
            let estimated_end = fragment.address + fragment.end - fragment.start;
            (fragment.address, fragment.written) = ((text.len() - base) as u32, true);
            text.extend_from_slice(&code[fragment.start as usize..fragment.end as usize]);
            if let Exit::Return = fragment.exit {
                write_epilogue(text);
            }
            for Jump { flags, to } in self.jumps(fragments, position).into_iter().flatten() {
                let target = &fragments.all[to.index()];
                let short = match target.written {
                    true => (text.len() - base) as u32 + 2 - target.address <= 128,
                    false => target.address - estimated_end <= 128,
                };
                match (flags, short) {
                    (None, true) => text.extend([x86::JUMP_SHORT, 0]),
                    (None, false) => text.extend([x86::JUMP, 0, 0, 0, 0]),
                    (Some(flags), true) => text.extend([flags.jump_short(), 0]),
                    (Some(flags), false) => {
                        text.extend([flags.jump()[0], flags.jump()[1], 0, 0, 0, 0])
                    }
                }
                self.distances.push((text.len(), short, to));
            }
        }
        for (end, short, to) in self.distances.drain(..) {
            let distance = (base + fragments.all[to.index()].address as usize).wrapping_sub(end);
            match short {
                true => text[end - 1] = distance as u8,
                false => text[end - 4..end].copy_from_slice(&(distance as u32).to_le_bytes()),
            }
        }
    }
}

fn pad(text: &mut Vec<u8>, alignment: usize) {
    while let missing @ 1.. = text.len().wrapping_neg() % alignment {
        text.extend_from_slice(x86::NOPS[missing.min(x86::NOPS.len() - 1)]);
    }
}

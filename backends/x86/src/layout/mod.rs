//! Strings a function's fragments together. Only now are the prologue, the epilogues and the jumps
//! between fragments written, so that jumps to the next one vanish and near ones are short.
//!
//! A fragment's code is never changed, only copied whole: it holds no distance to another fragment but
//! through a fixup. No estimated distance is less than the real one, so a short jump always reaches.

mod early_returns;
mod fragments;
mod order;

use std::ops::Range;

use flan_plugin_api::elf::{self, RelocationKind, Section};
use flan_plugin_api::ir::Function;

pub use self::fragments::{Exit, Fragments, Label};
use self::order::Order;
use crate::assembler::{Assembler, Fixup, Referent};
use crate::encoding::{self as x86, Flags};
use crate::flow::{BlockFlow, Flow};
use crate::frame::{Frame, link_frame};
use crate::linkage::Linkage;
use crate::module::Scratch;
use crate::unwind::Unwind;

const FUNCTION_ALIGNMENT: usize = 16;
const LOOP_ALIGNMENT: u32 = 16;
/// The size of a long unconditional jump. A conditional one has a byte more.
const LONG_JUMP: u32 = 5;
const SHORT_JUMP: u32 = 2;
/// How far back a short jump reaches from its end. Forward it reaches further than this from its start.
const SHORT_REACH: u32 = 128;
/// A loop's header that ends in a switch, and is no longer than this, is copied in place of each jump
/// back to it. An interpreter then makes one jump for each instruction, which is predicted by itself.
const COPIED_DISPATCH_BYTES: u32 = 80;

#[derive(Default)]
pub struct Layout {
    order: Order,
    /// Jumps to be completed: where each one ends, whether it is short, and its target.
    distances: Vec<(usize, bool, Label)>,
    /// Each copy of a fragment's code that has fixups, and its address.
    copies: Vec<(Label, u32)>,
}

/// Appends the function that `scratch` holds to the object. If it `is_described`, no code is copied.
pub fn lay_out(
    function: &Function,
    is_described: bool,
    scratch: &mut Scratch,
    linkage: &mut Linkage,
) {
    let Scratch { flow, code, stubs, fragments, frame, layout, unwind, .. } = scratch;
    if frame.exists() && !frame.is_probed() {
        early_returns::find(function, flow, fragments);
    }
    let order = layout.order.arrange(function, flow, fragments);
    let mut assemble = |write: fn(&Frame, &mut Assembler)| {
        let start = code.offset() as usize;
        write(frame, code);
        start..code.offset() as usize
    };
    let (prologue, epilogue) = (assemble(Frame::prologue), assemble(Frame::epilogue));

    let base = linkage.object.align(Section::Text, FUNCTION_ALIGNMENT);
    let (distances, copies) = (&mut layout.distances, &mut layout.copies);
    let mut writer = TextWriter {
        fragments,
        flow,
        order,
        code,
        frame,
        unwind,
        linkage,
        distances,
        copies,
        is_described,
        base,
        prologue,
        epilogue,
    };
    writer.estimate();
    writer.write_fragments();
    writer.write_stubs(stubs);
    writer.settle(stubs);

    let size = linkage.object.bytes(Section::Text).len() - base;
    linkage.object.define(function.symbol, Section::Text, base, size);
    unwind.finish(&mut linkage.object, base, size);
}

/// A jump that ends a fragment.
#[derive(Clone, Copy)]
struct Jump {
    flags: Option<Flags>,
    to: Label,
}

struct TextWriter<'a> {
    fragments: &'a mut Fragments,
    flow: &'a Flow,
    order: &'a [Label],
    code: &'a Assembler,
    frame: &'a Frame,
    unwind: &'a mut Unwind,
    linkage: &'a mut Linkage,
    distances: &'a mut Vec<(usize, bool, Label)>,
    copies: &'a mut Vec<(Label, u32)>,
    is_described: bool,
    /// Where the function starts in the text section.
    base: usize,
    /// Where these are in `code`.
    prologue: Range<usize>,
    epilogue: Range<usize>,
}

impl TextWriter<'_> {
    #[inline]
    fn text(&mut self) -> &mut Vec<u8> {
        self.linkage.object.bytes(Section::Text)
    }

    /// The function's size so far.
    #[inline]
    fn offset(&mut self) -> u32 {
        (self.text().len() - self.base) as u32
    }

    #[inline]
    fn copy(&mut self, range: Range<usize>) {
        let code = &self.code.code()[range];
        self.text().extend_from_slice(code);
    }

    /// The jumps that end the fragment at `position` in the order.
    #[inline(always)]
    fn jumps(&self, position: usize) -> impl Iterator<Item = Jump> + use<> {
        let next = self.order.get(position + 1).copied();
        let jump = |flags, to| (Some(to) != next).then_some(Jump { flags, to });
        let (first, second) = match self.fragments.all[self.order[position].index()].exit {
            Exit::Jump(to) => (None, jump(None, self.fragments.stand_in(to))),
            Exit::Branch(flags, if_true, if_false) => {
                let [if_true, if_false] = [if_true, if_false].map(|to| self.fragments.stand_in(to));
                // The conditional jump should be the one that goes round a loop.
                if Some(if_true) == next || (Some(if_false) != next && if_false.0 < if_true.0) {
                    (jump(Some(flags.negated()), if_false), jump(None, if_true))
                } else {
                    (jump(Some(flags), if_true), jump(None, if_false))
                }
            }
            Exit::None | Exit::Switch | Exit::Return => (None, None),
        };
        first.into_iter().chain(second)
    }

    /// The header to copy after a fragment, if that jumps back to a short one that ends in a switch.
    /// The copy needs no unwind rules of its own, since all of a loop runs with the frame.
    #[inline]
    fn dispatch_after(&self, label: Label) -> Option<Label> {
        let Exit::Jump(to) = self.fragments.all[label.index()].exit else { return None };
        let to = self.fragments.stand_in(to);
        let header = &self.fragments.all[to.index()];
        let is_short_dispatch = matches!(header.exit, Exit::Switch)
            && header.end - header.start <= COPIED_DISPATCH_BYTES;
        (header.is_placed_header && is_short_dispatch && !self.is_described).then_some(to)
    }

    /// Gives each fragment an address such that no distance is less than it will be.
    fn estimate(&mut self) {
        let mut address = 0;
        for &label in self.order {
            let copied =
                self.dispatch_after(label).map(|header| self.fragments.all[header.index()]);
            let fragment = &mut self.fragments.all[label.index()];
            fragment.copies_dispatch = copied.is_some();
            fragment.is_placed_header =
                self.flow.blocks.get(label.index()).is_some_and(BlockFlow::is_header);
            address += if fragment.aligned { LOOP_ALIGNMENT - 1 } else { 0 };
            fragment.address = address;
            address += if fragment.has_prologue { self.prologue.len() as u32 } else { 0 };
            address += fragment.end - fragment.start;
            address += match fragment.exit {
                Exit::None | Exit::Switch => 0,
                Exit::Jump(_) => copied.map_or(LONG_JUMP, |header| header.end - header.start),
                Exit::Branch(..) => 2 * LONG_JUMP + 1,
                Exit::Return => self.epilogue.len() as u32,
            };
        }
    }

    /// Copies the fragments, and gives them their real addresses.
    fn write_fragments(&mut self) {
        if !self.fragments.all[0].frameless {
            self.write_prologue();
        }
        for (position, &label) in self.order.iter().enumerate() {
            let fragment = self.fragments.all[label.index()];
            let has_frame = self.frame.exists() && !fragment.frameless;
            let offset = self.offset();
            self.unwind.describe(offset, self.frame, has_frame);
            if fragment.aligned {
                pad(self.text(), LOOP_ALIGNMENT as usize);
            }
            let address = self.offset();
            let placed = &mut self.fragments.all[label.index()];
            (placed.address, placed.written) = (address, true);
            if fragment.has_prologue {
                self.write_prologue();
            }
            self.write_code(label);
            match fragment.exit {
                Exit::Return => self.write_return(has_frame),
                Exit::Jump(header) if fragment.copies_dispatch => {
                    self.write_code(self.fragments.stand_in(header));
                    continue;
                }
                Exit::None | Exit::Switch | Exit::Jump(_) | Exit::Branch(..) => {}
            }
            let estimated_end = fragment.address + fragment.end - fragment.start;
            self.jumps(position).for_each(|jump| self.write_jump(jump, estimated_end));
        }
    }

    #[inline(always)]
    fn write_code(&mut self, label: Label) {
        let (fragment, address) = (self.fragments.all[label.index()], self.offset());
        if fragment.first_fixup != fragment.end_fixup {
            self.copies.push((label, address));
        }
        self.copy(fragment.start as usize..fragment.end as usize);
    }

    fn write_prologue(&mut self) {
        if self.frame.exists() {
            let start = self.offset();
            self.copy(self.prologue.clone());
            self.unwind.linked(start);
            self.unwind.saved(start + self.prologue.len() as u32, self.frame);
        }
    }

    fn write_return(&mut self, has_frame: bool) {
        if has_frame {
            self.copy(self.epilogue.clone());
            let end = self.offset();
            self.unwind.describe(end - 1, self.frame, false);
        } else {
            self.text().extend_from_slice(x86::RET);
        }
    }

    /// One pass of shortening misses a few jumps at the edge of reach, at a fraction of the cost.
    #[inline]
    fn write_jump(&mut self, Jump { flags, to }: Jump, estimated_start: u32) {
        let target = self.fragments.all[to.index()];
        let short = match target.written {
            true => self.offset() + SHORT_JUMP - target.address <= SHORT_REACH,
            false => target.address - estimated_start <= SHORT_REACH,
        };
        let text = self.text();
        match (flags, short) {
            (None, true) => text.extend([x86::JUMP_SHORT, 0]),
            (None, false) => text.extend([x86::JUMP, 0, 0, 0, 0]),
            (Some(flags), true) => text.extend([flags.jump_short(), 0]),
            (Some(flags), false) => text.extend([flags.jump()[0], flags.jump()[1], 0, 0, 0, 0]),
        }
        let end = text.len();
        self.distances.push((end, short, to));
    }

    /// Adds the calls that failed checks share to the stubs, and copies them all.
    fn write_stubs(&mut self, stubs: &mut Assembler) {
        let (address, first) = (self.offset(), self.fragments.stubs().index());
        self.fragments.all[first].address = address;
        if stubs.offset() != 0 {
            self.unwind.describe(address, self.frame, self.frame.exists());
        }
        for (&callee, call) in
            self.fragments.failures.iter().zip(&mut self.fragments.all[first + 1..])
        {
            call.address = address + stubs.offset();
            if !self.frame.exists() {
                self.unwind.describe(call.address, self.frame, false);
                self.unwind.linked(call.address);
                link_frame(stubs);
            }
            self.linkage.call(stubs, callee);
            // This also keeps the return address inside the function.
            stubs.plain(x86::UD2);
        }
        self.text().extend_from_slice(stubs.code());
    }

    /// Fills in every distance, now that all addresses are known.
    fn settle(&mut self, stubs: &Assembler) {
        let text = self.linkage.object.bytes(Section::Text);
        for (end, short, to) in self.distances.drain(..) {
            let target = self.base + self.fragments.all[to.index()].address as usize;
            let distance = target.wrapping_sub(end) as u32;
            match short {
                true => text[end - 1] = distance as u8,
                false => text[end - 4..end].copy_from_slice(&distance.to_le_bytes()),
            }
        }
        for index in 0..self.copies.len() {
            let (label, address) = self.copies[index];
            let fragment = &self.fragments.all[label.index()];
            let fixups = fragment.first_fixup as usize..fragment.end_fixup as usize;
            self.fix(&self.code.fixups[fixups], address.wrapping_sub(fragment.start));
        }
        self.copies.clear();
        self.fix(&stubs.fixups, self.fragments.address(self.fragments.stubs()));
        for &(table, index, label) in &self.fragments.table_entries {
            // The relocation measures from the entry, and the code from the start of the table.
            let (entry, text) = ((table + 4 * index) as usize, elf::Target::Section(Section::Text));
            let addend = self.base as i64 + i64::from(self.fragments.address(label) + 4 * index);
            self.linkage.object.relocate(
                Section::ReadOnly,
                entry,
                RelocationKind::Relative,
                text,
                addend,
            );
        }
    }

    /// Settles the fixups of code that has moved by `shift`.
    #[inline]
    fn fix(&mut self, fixups: &[Fixup], shift: u32) {
        for &Fixup { offset, addend, target } in fixups {
            let field = self.base + offset.wrapping_add(shift) as usize;
            if let Referent::Fragment(label) = target {
                let target = self.base + self.fragments.address(label) as usize;
                self.linkage.patch(field, target, addend);
            } else {
                self.linkage.refer(field, target, addend);
            }
        }
    }
}

fn pad(text: &mut Vec<u8>, alignment: usize) {
    while let missing @ 1.. = text.len().wrapping_neg() % alignment {
        text.extend_from_slice(x86::NOPS[missing.min(x86::NOPS.len() - 1)]);
    }
}

//! Gets rid of slots whose address goes nowhere, as often happens once calls are inlined.
//!
//! If nothing reads such a slot, its writes are dropped. If it is only loaded and stored at fixed
//! offsets, [`promote`] makes each field an SSA value. If copies or a union stand in the way of
//! that, [`layout`] chooses fields, and the next sweep rewrites every access in terms of them.
//!
//! A slot *escapes* if its address is used for anything but a plain access or an `element`: as an
//! argument, a stored value, an operand of a select, or in a volatile access. Nothing else can
//! reach a slot that does not, so the accesses that are listed here are all that it has.

mod layout;
mod promote;

use flan_plugin_api::ir::{Opcode, SlotId};

pub(crate) use self::layout::Layout;
use crate::draft::{Draft, Node, NodeId, View};
use crate::index::{Id, Link};

/// An access in a loop counts this many times as much as one just outside it.
const LOOP_WEIGHT: u32 = 8;
/// Deeper loops count no more, so that weights do not overflow.
const DEEPEST_WEIGHED: u32 = 6;

#[derive(Default)]
pub(crate) struct Slots {
    /// For each node, the slot that it points into.
    origins: Vec<Link<SlotId>>,
    slots: Vec<SlotUses>,
    /// The nodes that read or write slots, in order, each with the slot that it accesses.
    accesses: Vec<(NodeId, usize)>,
    promotion: promote::Promotion,
    /// For each slot, if any needs one.
    cuts: Vec<Option<layout::Cuts>>,
}

#[derive(Clone, Default)]
struct SlotUses {
    size: u32,
    escapes: bool,
    is_read: bool,
    /// Some access has an offset that is not known.
    is_indexed: bool,
    /// It is copied, or its accesses overlap in part.
    needs_layout: bool,
    /// Its accesses, counting more for those in loops.
    weight: u32,
    /// The first and the last node that write it.
    writes: Option<(NodeId, NodeId)>,
    fields: std::ops::Range<usize>,
}

impl Slots {
    /// Returns whether another sweep would gain. It must follow if any field was promoted.
    pub fn run(&mut self, draft: &mut Draft) -> bool {
        self.find_uses(draft);
        let mut frees_a_slot = false;
        self.accesses.retain(|&(value, slot)| {
            let uses = &self.slots[slot];
            if !uses.escapes && !uses.is_read {
                let node = std::mem::replace(&mut draft[value], Node::effect(View::Nothing));
                // What it stored, or copied from, may have been the last use of another slot.
                let source = node.right_operand();
                frees_a_slot |= source.is_some_and(|it| !self.origins[it.index()].is_none());
            }
            !uses.escapes && uses.is_read && !uses.is_indexed
        });
        // A copy is listed for both its ends, and may have gone with the other.
        self.accesses.retain(|&(value, _)| !matches!(draft[value].view(), View::Nothing));
        self.cuts.clear();
        if self.accesses.is_empty() {
            return frees_a_slot;
        }
        self.find_fields(draft);
        let has_layouts = self.find_layouts(draft);
        self.promote(draft) || has_layouts || frees_a_slot
    }

    fn find_uses(&mut self, draft: &Draft) {
        self.origins.clear();
        self.slots.clear();
        self.accesses.clear();
        for (index, node) in draft.nodes.iter().enumerate() {
            let value = NodeId(index as u32);
            let origin = match node.view() {
                View::SlotAddress(slot) => {
                    let id = SlotId::after(&self.slots);
                    self.slots.push(SlotUses { size: slot.size, ..SlotUses::default() });
                    Link::to(id)
                }
                View::Element { base, .. } => self.origins[base.index()],
                view => {
                    self.note_use(draft, value, view);
                    Link::NONE
                }
            };
            self.origins.push(origin);
        }
        for block in &draft.blocks {
            draft.for_each_operand(&block.terminator, |operand| self.escape(operand));
            for edge in block.terminator.edges() {
                let positions = 0..draft[draft[edge].target].parameter_count;
                positions.for_each(|position| self.escape(draft.argument(edge, position)));
            }
        }
    }

    #[inline]
    fn slot_of(&self, pointer: NodeId) -> Option<usize> {
        self.origins[pointer.index()].get().map(SlotId::index)
    }

    #[inline]
    fn escape(&mut self, value: NodeId) {
        if let Some(slot) = self.slot_of(value) {
            self.slots[slot].escapes = true;
        }
    }

    #[inline]
    fn note_use(&mut self, draft: &Draft, value: NodeId, view: View) {
        match view {
            View::Load(from) if !from.volatile => self.note_place(draft, value, from.address, true),
            View::Store(to, stored) if !to.volatile => {
                self.escape(stored);
                self.note_place(draft, value, to.address, false);
            }
            View::Copy { to, from, .. } => {
                self.note_place(draft, value, from, true);
                self.note_place(draft, value, to, false);
            }
            View::Zero { to, .. } => self.note_place(draft, value, to, false),
            _ => draft.for_each_operand(&draft[value], |operand| self.escape(operand)),
        }
    }

    fn note_place(&mut self, draft: &Draft, value: NodeId, address: NodeId, reads: bool) {
        let Some(slot) = self.slot_of(address) else { return };
        self.accesses.push((value, slot));
        let (uses, node) = (&mut self.slots[slot], &draft[value]);
        uses.is_indexed |=
            draft[draft.locate(address, 0, 0).address].opcode != Opcode::SLOT_ADDRESS;
        uses.needs_layout |= node.opcode == Opcode::COPY;
        let depth = draft.loop_of(node.block).depth.min(DEEPEST_WEIGHED);
        uses.weight = uses.weight.saturating_add(LOOP_WEIGHT.pow(depth));
        if reads {
            uses.is_read = true;
        } else {
            uses.writes = Some((uses.writes.map_or(value, |(first, _)| first), value));
        }
    }
}

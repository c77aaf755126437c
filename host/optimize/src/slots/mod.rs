//! Gets rid of slots whose address goes nowhere, as often happens once calls are inlined.
//!
//! If nothing reads such a slot, its writes are dropped. If it is only loaded and stored at fixed
//! offsets, [`promote`] makes each field an SSA value. If copies or a union stand in the way of
//! that, [`layout`] chooses fields, and the next sweep rewrites every access in terms of them.

mod layout;
mod promote;

use flan_plugin_api::ir::{EdgeId, Opcode, Value};

pub(crate) use self::layout::Layout;
use crate::draft::{Draft, Node};

#[derive(Default)]
pub(crate) struct Slots {
    /// For each node, one more than the index of the slot that it points into, or 0.
    origins: Vec<u32>,
    slots: Vec<SlotUses>,
    /// The nodes that read or write slots, in order, each with the slot that it accesses.
    accesses: Vec<(Value, usize)>,
    promotion: promote::Scratch,
    /// For each slot, if any needs one.
    outlines: Vec<Option<layout::Cuts>>,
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
    first_write: u32,
    last_write: u32,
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
                let node = std::mem::replace(&mut draft[value], Node::nothing());
                frees_a_slot |= self.origins[node.b.index()] != 0;
            }
            !uses.escapes && uses.is_read && !uses.is_indexed
        });
        self.outlines.clear();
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
            let value = Value(index as u32);
            let origin = match node.opcode {
                Opcode::SLOT_ADDRESS => {
                    self.slots.push(SlotUses {
                        size: node.c,
                        first_write: u32::MAX,
                        ..SlotUses::default()
                    });
                    self.slots.len() as u32
                }
                Opcode::ELEMENT => self.origins[node.a.index()],
                Opcode::LOAD | Opcode::STORE | Opcode::COPY | Opcode::ZERO
                    if !node.is_volatile() =>
                {
                    self.note_access(draft, value);
                    0
                }
                _ => {
                    draft.for_each_operand(node, |operand| self.escape(operand));
                    0
                }
            };
            self.origins.push(origin);
        }
        for block in &draft.blocks {
            draft.for_each_operand(&block.terminator, |operand| self.escape(operand));
            for edge in block.terminator.edges().map(EdgeId) {
                let positions = 0..draft[draft[edge].target].parameter_count;
                positions.for_each(|position| self.escape(draft.argument(edge, position)));
            }
        }
    }

    #[inline]
    fn slot_of(&self, pointer: Value) -> Option<usize> {
        (self.origins[pointer.index()] as usize).checked_sub(1)
    }

    #[inline]
    fn escape(&mut self, value: Value) {
        if let Some(slot) = self.slot_of(value) {
            self.slots[slot].escapes = true;
        }
    }

    fn note_access(&mut self, draft: &Draft, value: Value) {
        let node = &draft[value];
        if node.opcode == Opcode::COPY {
            self.note_place(draft, value, node.b, true);
        } else {
            self.escape(node.b);
        }
        self.note_place(draft, value, node.a, node.opcode == Opcode::LOAD);
    }

    fn note_place(&mut self, draft: &Draft, value: Value, address: Value, reads: bool) {
        let Some(slot) = self.slot_of(address) else { return };
        self.accesses.push((value, slot));
        let (uses, node) = (&mut self.slots[slot], &draft[value]);
        uses.is_indexed |=
            draft[draft.locate(address, 0, 0).address].opcode != Opcode::SLOT_ADDRESS;
        uses.needs_layout |= node.opcode == Opcode::COPY;
        uses.weight = uses.weight.saturating_add(1 << (3 * draft.loop_of(node.block).depth.min(6)));
        if reads {
            uses.is_read = true;
        } else {
            (uses.first_write, uses.last_write) = (uses.first_write.min(value.0), value.0);
        }
    }
}

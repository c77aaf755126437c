//! Gets rid of slots whose address goes nowhere, as often happens once calls are inlined.
//!
//! If nothing reads such a slot, its writes are dropped. If it is only loaded and stored at fixed
//! offsets, each field becomes an SSA value.

use flan_plugin_api::ir::{BlockId, EdgeId, Opcode, Type, Value};

use crate::draft::{Draft, NO_VALUE, Node};
use crate::shape::ALIAS;

/// Renaming keeps each field's value at each block. The number of fields is limited so that this
/// table, and the work at joins, stays within a multiple of the function's size.
const TABLE_PER_NODE: usize = 32;
/// The most fields in one slot. More would only be spilled again.
const MOST_FIELDS: usize = 32;

#[derive(Default)]
pub(crate) struct Promoter {
    /// For each node, one more than the index of the slot that it points into, or 0.
    origins: Vec<u32>,
    slots: Vec<SlotUses>,
    /// The nodes that read or write slots, in order, each with the slot that it accesses.
    accesses: Vec<(Value, usize)>,
    /// Ordered by slot, then by offset.
    fields: Vec<Field>,
    /// The value of each field at the end of each block.
    table: Vec<Value>,
    /// The new parameters, by block and field.
    parameters: Vec<(BlockId, usize)>,
}

#[derive(Clone, Default)]
struct SlotUses {
    escapes: bool,
    is_read: bool,
    /// It must stay in memory, though it may not escape.
    stays: bool,
    /// Its accesses, counting more for those in loops.
    weight: u32,
    first_write: u32,
    last_write: u32,
    fields: std::ops::Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Field {
    slot: usize,
    offset: i64,
    ty: Type,
}

impl Field {
    fn end(&self) -> i64 {
        self.offset + i64::from(self.ty.bytes())
    }
}

impl Promoter {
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
            !uses.escapes && uses.is_read && !uses.stays
        });
        if self.accesses.is_empty() {
            return frees_a_slot;
        }
        self.find_fields(draft);
        if !self.fields.is_empty() {
            self.rename(draft);
            self.add_arguments(draft);
        }
        frees_a_slot || !self.fields.is_empty()
    }

    fn find_uses(&mut self, draft: &Draft) {
        self.origins.clear();
        self.slots.clear();
        self.accesses.clear();
        for (index, node) in draft.nodes.iter().enumerate() {
            let value = Value(index as u32);
            let origin = match node.opcode {
                Opcode::SLOT_ADDRESS => {
                    self.slots.push(SlotUses { first_write: u32::MAX, ..SlotUses::default() });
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
        match (node.opcode, self.slot_of(node.b)) {
            (Opcode::COPY, Some(source)) => {
                (self.slots[source].is_read, self.slots[source].stays) = (true, true);
            }
            _ => self.escape(node.b),
        }
        let Some(slot) = self.slot_of(node.a) else { return };
        self.accesses.push((value, slot));
        let uses = &mut self.slots[slot];
        let is_fixed = draft[draft.place(node).address].opcode == Opcode::SLOT_ADDRESS;
        uses.stays |= !is_fixed || node.opcode == Opcode::COPY;
        uses.weight = uses.weight.saturating_add(1 << (3 * draft.loop_of(node.block).depth.min(6)));
        if node.opcode == Opcode::LOAD {
            uses.is_read = true;
        } else {
            (uses.first_write, uses.last_write) = (uses.first_write.min(value.0), value.0);
        }
    }

    /// Keeps the fields of the busiest slots whose accesses never overlap in part.
    fn find_fields(&mut self, draft: &Draft) {
        self.fields.clear();
        self.fields.extend(self.accesses.iter().filter_map(|&(value, slot)| {
            let node = &draft[value];
            let ty = if node.opcode == Opcode::STORE { draft[node.b].ty } else { node.ty };
            (node.opcode != Opcode::ZERO).then_some(Field { slot, offset: node.offset(), ty })
        }));
        self.fields.sort_unstable_by_key(|field| (field.slot, field.offset, field.ty.0));
        self.fields.dedup();
        self.index_fields();
        for pair in self.fields.windows(2).filter(|pair| pair[0].slot == pair[1].slot) {
            self.slots[pair[0].slot].stays |= pair[0].end() > pair[1].offset;
        }
        let mut room =
            TABLE_PER_NODE * draft.nodes.len() / draft.edges.len().max(draft.blocks.len());
        for &(value, slot) in
            self.accesses.iter().filter(|access| draft[access.0].opcode == Opcode::ZERO)
        {
            let place = draft.place(&draft[value]);
            let fields = &self.fields[self.slots[slot].fields.clone()];
            let cuts = |at: i64| fields.iter().any(|field| field.offset < at && at < field.end());
            self.slots[slot].stays |=
                fields.len() > MOST_FIELDS || cuts(place.offset) || cuts(place.offset + place.size);
        }
        let mut candidates: Vec<_> = self.slots.iter_mut().filter(|uses| !uses.stays).collect();
        candidates.sort_by_key(|uses| std::cmp::Reverse(uses.weight));
        for uses in candidates {
            uses.stays = uses.fields.len() > room.min(MOST_FIELDS);
            room -= if uses.stays { 0 } else { uses.fields.len() };
        }
        self.fields.retain(|field| !self.slots[field.slot].stays);
        self.accesses.retain(|&(_, slot)| !self.slots[slot].stays);
        self.index_fields();
    }

    fn index_fields(&mut self) {
        let mut start = 0;
        for fields in self.fields.chunk_by(|left, right| left.slot == right.slot) {
            self.slots[fields[0].slot].fields = start..start + fields.len();
            start += fields.len();
        }
    }

    fn rename(&mut self, draft: &mut Draft) {
        let count = self.fields.len();
        self.parameters.clear();
        self.table.clear();
        // A slot's first contents are unknown, so any value will do.
        self.table.extend(self.fields.iter().map(|field| draft.constant(field.ty, 0)));
        let mut next_access = 0;
        for block in (0..draft.blocks.len() as u32).map(BlockId) {
            if block.0 > 0 {
                self.enter(draft, block);
            }
            let values = &mut self.table[block.index() * count..];
            while let Some(&(value, slot)) = self.accesses.get(next_access)
                && draft[value].block == block
            {
                next_access += 1;
                let (node, place) = (draft[value], draft.place(&draft[value]));
                draft[value] = Node::nothing();
                for index in self.slots[slot].fields.clone() {
                    let Field { offset, ty, .. } = self.fields[index];
                    match node.opcode {
                        _ if !(place.offset..place.offset + place.size).contains(&offset) => {}
                        Opcode::LOAD => {
                            draft[value] = Node::new(ALIAS, ty, values[index], NO_VALUE, 0)
                        }
                        Opcode::STORE if draft[node.b].opcode == ALIAS => {
                            values[index] = draft[node.b].a
                        }
                        Opcode::STORE => values[index] = node.b,
                        _ => values[index] = draft.constant(ty, 0),
                    }
                }
            }
        }
    }

    /// Adds a block's row to the table, with a parameter for each field that may differ by edge.
    fn enter(&mut self, draft: &mut Draft, block: BlockId) {
        let count = self.fields.len();
        let region = draft.loop_of(block);
        let loop_nodes = if region.header == block { region.nodes.clone() } else { 0..0 };
        for (index, field) in self.fields.iter().enumerate() {
            let sources =
                draft.incoming(block).map(|edge| draft[edge].from).filter(|&from| from < block);
            let mut values = sources.map(|from| self.table[from.index() * count + index]);
            let agreed = values.next().filter(|&first| values.all(|other| other == first));
            drop(values);
            let uses = &self.slots[field.slot];
            let may_change =
                uses.first_write < loop_nodes.end && uses.last_write >= loop_nodes.start;
            self.table.push(agreed.filter(|_| !may_change).unwrap_or_else(|| {
                self.parameters.push((block, index));
                draft.add_parameter(block, field.ty)
            }));
        }
    }

    fn add_arguments(&self, draft: &mut Draft) {
        for added in self.parameters.chunk_by(|left, right| left.0 == right.0) {
            let block = added[0].0;
            let earlier = draft[block].parameter_count as usize - added.len();
            for edge in draft.incoming(block).collect::<Vec<_>>() {
                let (start, row) = (draft[edge].arguments as usize, draft[edge].from.index());
                draft[edge].arguments = draft.operands.len() as u32;
                draft.operands.extend_from_within(start..start + earlier);
                let values = &self.table[row * self.fields.len()..];
                draft.operands.extend(added.iter().map(|&(_, field)| values[field]));
            }
        }
    }
}

//! Turns the fields of slots into SSA values, in one pass over the blocks.
//!
//! A join gets a parameter for each field that differs between its edges, and a loop's header one
//! for each field of a slot that the loop may write. That is more than minimal SSA needs, and it
//! leaves an alias for each load, so another sweep must follow to clear both away.

use flan_plugin_api::ir::{BlockId, Opcode, Type};

use super::Slots;
use crate::draft::{Draft, Node, NodeId, View};

/// Renaming keeps each field's value at each block. The number of fields is limited so that this
/// table, and the work at joins, stays within a multiple of the function's size.
const TABLE_PER_NODE: usize = 32;
/// The most fields in one slot. More would only be spilled again.
const MAX_FIELDS: usize = 32;

#[derive(Default)]
pub(super) struct Promotion {
    /// Ordered by slot, then by offset.
    fields: Vec<Field>,
    /// The value of each field at the end of each block.
    table: Vec<NodeId>,
    /// The new parameters, by block and field.
    parameters: Vec<(BlockId, usize)>,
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

impl Slots {
    /// Lists the fields, and finds the slots whose accesses overlap in part.
    pub(super) fn find_fields(&mut self, draft: &Draft) {
        let fields = &mut self.promotion.fields;
        fields.clear();
        fields.extend(self.accesses.iter().filter_map(|&(value, slot)| {
            let node = &draft[value];
            Some(Field { slot, ty: draft.accessed_type(node)?, offset: draft.place(node).offset })
        }));
        fields.sort_unstable_by_key(|field| (field.slot, field.offset, field.ty.0));
        fields.dedup();
        for pair in fields.windows(2).filter(|pair| pair[0].slot == pair[1].slot) {
            self.slots[pair[0].slot].needs_layout |= pair[0].end() > pair[1].offset;
        }
        self.index_fields();
        for &(value, slot) in &self.accesses {
            let uses = &mut self.slots[slot];
            if draft[value].opcode == Opcode::ZERO && uses.fields.len() <= MAX_FIELDS {
                let place = draft.place(&draft[value]);
                let fields = &self.promotion.fields[uses.fields.clone()];
                let cuts =
                    |at: i64| fields.iter().any(|field| field.offset < at && at < field.end());
                uses.needs_layout |= cuts(place.offset) || cuts(place.offset + place.size);
            }
        }
    }

    /// Promotes the busiest slots that allow it. Returns whether there were any.
    pub(super) fn promote(&mut self, draft: &mut Draft) -> bool {
        let mut room =
            TABLE_PER_NODE * draft.nodes.len() / draft.edges.len().max(draft.blocks.len());
        let mut candidates: Vec<_> =
            self.slots.iter_mut().filter(|uses| !uses.fields.is_empty()).collect();
        candidates.sort_by_key(|uses| std::cmp::Reverse(uses.weight));
        for uses in candidates {
            if uses.needs_layout || uses.fields.len() > room.min(MAX_FIELDS) {
                uses.fields = 0..0;
            }
            room -= uses.fields.len();
        }
        let is_chosen = |slot: usize| !self.slots[slot].fields.is_empty();
        self.promotion.fields.retain(|field| is_chosen(field.slot));
        self.accesses.retain(|&(_, slot)| is_chosen(slot));
        if !self.accesses.is_empty() {
            self.index_fields();
            self.rename(draft);
            self.add_arguments(draft);
        }
        !self.accesses.is_empty()
    }

    fn index_fields(&mut self) {
        let mut start = 0;
        for fields in self.promotion.fields.chunk_by(|left, right| left.slot == right.slot) {
            self.slots[fields[0].slot].fields = start..start + fields.len();
            start += fields.len();
        }
    }

    fn rename(&mut self, draft: &mut Draft) {
        let count = self.promotion.fields.len();
        self.promotion.parameters.clear();
        self.promotion.table.clear();
        // A slot's first contents are unknown, so any value will do.
        self.promotion
            .table
            .extend(self.promotion.fields.iter().map(|field| draft.constant(field.ty, 0)));
        let mut next_access = 0;
        for block in (0..draft.blocks.len() as u32).map(BlockId) {
            if block.0 > 0 {
                self.enter(draft, block);
            }
            let values = &mut self.promotion.table[block.index() * count..];
            while let Some(&(value, slot)) = self.accesses.get(next_access)
                && draft[value].block == block
            {
                next_access += 1;
                let (node, place) = (draft[value], draft.place(&draft[value]));
                draft[value] = Node::effect(View::Nothing);
                for index in self.slots[slot].fields.clone() {
                    let Field { offset, ty, .. } = self.promotion.fields[index];
                    match node.view() {
                        _ if !(place.offset..place.offset + place.size).contains(&offset) => {}
                        View::Load(_) => draft[value] = Node::new(ty, View::Alias(values[index])),
                        View::Store(_, stored) => {
                            values[index] = match draft[stored].view() {
                                View::Alias(original) => original,
                                _ => stored,
                            }
                        }
                        View::Zero { .. } => values[index] = draft.constant(ty, 0),
                        _ => unreachable!("a slot that is copied is not promoted"),
                    }
                }
            }
        }
    }

    /// Adds a block's row to the table, with a parameter for each field that may differ by edge.
    fn enter(&mut self, draft: &mut Draft, block: BlockId) {
        let count = self.promotion.fields.len();
        let repeated = draft.loop_of(block);
        let loop_nodes = (repeated.header == block).then(|| repeated.nodes.clone());
        for (index, field) in self.promotion.fields.iter().enumerate() {
            let sources =
                draft.incoming(block).map(|edge| draft[edge].from).filter(|&from| from < block);
            let mut values = sources.map(|from| self.promotion.table[from.index() * count + index]);
            let agreed = values.next().filter(|&first| values.all(|other| other == first));
            drop(values);
            let writes = self.slots[field.slot].writes.zip(loop_nodes.as_ref());
            let may_change = writes
                .is_some_and(|((first, last), nodes)| first < nodes.end && last >= nodes.start);
            self.promotion.table.push(agreed.filter(|_| !may_change).unwrap_or_else(|| {
                self.promotion.parameters.push((block, index));
                draft.add_parameter(block, field.ty)
            }));
        }
    }

    fn add_arguments(&self, draft: &mut Draft) {
        for added in self.promotion.parameters.chunk_by(|left, right| left.0 == right.0) {
            let block = added[0].0;
            let earlier = draft[block].parameter_count as usize - added.len();
            for edge in draft.incoming(block).collect::<Vec<_>>() {
                let (start, row) = (draft[edge].arguments as usize, draft[edge].from.index());
                draft[edge].arguments = draft.operands.len() as u32;
                draft.operands.extend_from_within(start..start + earlier);
                let values = &self.promotion.table[row * self.promotion.fields.len()..];
                draft.operands.extend(added.iter().map(|&(_, field)| values[field]));
            }
        }
    }
}

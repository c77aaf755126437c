//! Adds loads and stores to a draft, and says which of them can touch the same bytes.
//!
//! Every write goes in a log. A load is replaced by an earlier access to the same address if no
//! write in between can overlap it, and a store is removed if another overwrites it unread.
//!
//! Types say nothing: any memory may be read as anything. Two places are apart only if:
//!
//! - they have one address, and their offsets and sizes do not meet;
//! - one is in the `header` region and one in `content`. Lowering guarantees this, and gives a
//!   store no region if a union, a cast or C could lead it to a header;
//! - they are reached by `element`s from two different symbols or slots, or from a slot and an
//!   argument of the function. The language guarantees this: indexing never leaves an object;
//! - they are reached by `element`s from one address, and differ modulo every scale on the way, as
//!   two fields of the elements of one array do.
//!
//! A call, a `call_if` and an atomic access may read and write anything, even a slot whose address
//! went nowhere: [`slots`](crate::slots) deals with those. A `fail_if` may read anything, so the
//! stores before it stay. A volatile access is never replaced or removed, and stands for nothing.
//! Every search is cut short after a constant number of steps, and then takes the worst answer.

use flan_plugin_api::ir::{EdgeId, Opcode, Region, Type};

use super::{Draft, ENTRY, Loop, MemoryOperand, Node, NodeId, View};
use crate::Pass;
use crate::address::are_regions_apart;
use crate::index::{Id, Link, id};
use crate::shape::{NOTHING, Shape};

id! {
    /// An entry of the log of writes.
    WriteId
}

/// How many writes are tried against a load before it is taken to be overwritten.
const WRITES_SEARCHED: u32 = 64;
/// How many reads are tried against a store before it is taken to be needed.
const READS_SEARCHED: usize = 16;
/// How many nested elements, or copies of copies, are looked through.
const STEPS_FOLLOWED: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct LoggedWrite {
    kind: WriteKind,
    /// The node that writes, or else the next node to be made.
    time: NodeId,
    /// The write before it on the way to it.
    previous: Link<WriteId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WriteKind {
    /// It may change anything.
    #[default]
    Call,
    /// Stands for the writes of a loop, which come later in the log but may have run already.
    /// All of them are in this region.
    Loop(Region),
    /// A store, copy or zero.
    Node,
    /// Ways with different writes meet here, so any earlier entry of the log may lie on the way.
    Merge,
}

/// `size` bytes at `address + offset`.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub address: NodeId,
    pub offset: i64,
    pub size: i64,
    pub region: Region,
}

impl Place {
    #[inline]
    fn access(self, volatile: bool) -> MemoryOperand {
        MemoryOperand {
            address: self.address,
            offset: self.offset as i32,
            region: self.region,
            volatile,
        }
    }

    fn overlaps(self, other: Self) -> bool {
        self.offset < other.offset + other.size && other.offset < self.offset + self.size
    }

    pub fn is_within(self, size: u32) -> bool {
        self.offset >= 0 && self.offset + self.size <= i64::from(size)
    }
}

impl Draft {
    /// What a load reads, or what a store, copy or zero writes.
    #[inline]
    pub fn place(&self, node: &Node) -> Place {
        let at = |access: MemoryOperand, ty: Type| Place {
            address: access.address,
            offset: access.offset.into(),
            size: ty.bytes().into(),
            region: access.region,
        };
        match node.view() {
            View::Load(access) => at(access, node.ty),
            View::Store(access, value) => at(access, self[value].ty),
            View::Copy { to, size, .. } | View::Zero { to, size } => self.locate(to, 0, size),
            _ => unreachable!("only an access has a place"),
        }
    }

    /// What a copy reads.
    pub fn source_of(&self, node: &Node) -> Option<Place> {
        let View::Copy { from, size, .. } = node.view() else { return None };
        Some(self.locate(from, 0, size))
    }

    /// The type that a load or store moves.
    pub fn accessed_type(&self, node: &Node) -> Option<Type> {
        let stored = || node.as_store().map(|(_, value)| self[value].ty);
        node.as_load().map(|_| node.ty).or_else(stored)
    }

    /// A place, with the constant part of its address moved into its offset.
    #[inline]
    pub fn locate(&self, address: NodeId, offset: i32, size: u32) -> Place {
        let folded = self.by_constant(address, Opcode::ELEMENT).and_then(|(base, bytes)| {
            Some((base, i32::try_from(bytes as i64).ok()?.checked_add(offset)?))
        });
        let (address, offset) = folded.unwrap_or((address, offset));
        Place { address, offset: offset.into(), size: size.into(), region: Region::ANY }
    }

    pub fn load(&mut self, ty: Type, mut place: Place, volatile: bool) -> NodeId {
        let steps = if volatile || !self.passes.has(Pass::Forward) { 0 } else { STEPS_FOLLOWED };
        for _ in 0..steps {
            let Some(earlier) = self.last_access(place, ty) else { break };
            match self[earlier].view() {
                View::Load(_) => return earlier,
                View::Store(_, stored) if self[stored].ty == ty => return stored,
                View::Store(to, vector) => {
                    let lane = (place.offset - i64::from(to.offset)) / place.size;
                    return self.extract(vector, lane as u32);
                }
                View::Zero { .. } => return self.constant(ty, 0),
                _ if let Some(source) = self.copied_from(earlier, place) => place = source,
                _ => break,
            }
        }
        self.reads.push(self.next_node());
        self.push_access(place, Node::new(ty, View::Load(place.access(volatile))))
    }

    /// Where `copy` took the bytes of `place` from, if they are still there.
    fn copied_from(&self, copy: NodeId, place: Place) -> Option<Place> {
        let Place { address, offset: start, .. } = self.source_of(&self[copy])?;
        let offset = place.offset - self.place(&self[copy]).offset + start;
        let source = self.locate(address, offset.try_into().ok()?, place.size as u32);
        self.is_unchanged_since(copy, source).then_some(source)
    }

    /// The access that tells what `place` holds now.
    #[inline]
    fn last_access(&self, place: Place, ty: Type) -> Option<NodeId> {
        let is_same =
            |access: MemoryOperand, moved| (access.offset.into(), moved) == (place.offset, ty);
        let (earlier, _) = self.users(place.address).find(|(_, node)| {
            let covers = match node.view() {
                View::Load(access) => is_same(access, node.ty),
                View::Store(access, value) => {
                    let (stored, offset) =
                        (self[value].ty, place.offset - i64::from(access.offset));
                    // All that was stored, or one lane of it.
                    is_same(access, stored)
                        || stored.is_vector()
                            && stored.lane() == ty
                            && offset % place.size == 0
                            && Place { offset, ..place }.is_within(stored.bytes())
                }
                View::Copy { size, .. } | View::Zero { size, .. } => {
                    let offset = place.offset - self.place(node).offset;
                    Place { offset, ..place }.is_within(size)
                }
                _ => false,
            };
            covers && self.dominates_here(node.block)
        })?;
        self.is_unchanged_since(earlier, place).then_some(earlier)
    }

    pub fn store(&mut self, place: Place, value: NodeId, volatile: bool) {
        if volatile {
            self.reads.push(self.next_node());
        } else if self.passes.has(Pass::Forward) {
            if self.changes_nothing(place, value) {
                return;
            }
            self.remove_overwritten(place, self[value].ty);
        }
        self.log(WriteKind::Node);
        self.push_access(place, Node::effect(View::Store(place.access(volatile), value)));
    }

    #[inline]
    fn push_access(&mut self, place: Place, node: Node) -> NodeId {
        if node.is_volatile() { self.push(node) } else { self.push_under(place.address, node) }
    }

    /// Whether a store of `value` would put back what was loaded from there.
    #[inline]
    fn changes_nothing(&self, place: Place, value: NodeId) -> bool {
        self[value].as_load().is_some_and(|load| {
            (load.address, load.offset.into(), load.volatile)
                == (place.address, place.offset, false)
                && !self.is_read_only(place)
                && self.is_unchanged_since(value, Place { region: load.region, ..place })
        })
    }

    /// Removes an earlier store of a `ty` to `place` in this block, if nothing has read it.
    #[inline]
    fn remove_overwritten(&mut self, place: Place, ty: Type) {
        // The user that links to the earlier store, unless the address itself does.
        let mut newer = None;
        let users = self.users(place.address);
        let found = users.take_while(|(_, node)| node.block == self.current).find(|&(id, node)| {
            let is_same = node.as_store().is_some_and(|(access, value)| {
                (access.offset.into(), self[value].ty) == (place.offset, ty)
            });
            newer = if is_same { newer } else { Some(id) };
            is_same
        });
        let Some((earlier, &Node { sibling, .. })) = found else { return };
        let reads = self.reads.iter().rev().take_while(|&&read| read > earlier);
        let is_unread = reads.enumerate().all(|(count, &read)| {
            let read = &self[read];
            count < READS_SEARCHED
                && read.as_load().is_some_and(|load| !load.volatile)
                && !self.may_overlap(self.place(read), place)
        });
        if is_unread {
            match newer {
                Some(newer) => self[newer].sibling = sibling,
                None => self[place.address].user = sibling,
            }
            self[earlier] = Node::effect(View::Nothing);
        }
    }

    pub fn copy(&mut self, to: NodeId, from: NodeId, size: u32) {
        if size > 0 && to != from {
            self.reads.push(self.next_node());
            self.fill(Node::effect(View::Copy { to, from, size }));
        }
    }

    pub fn zero(&mut self, to: NodeId, size: u32) {
        if size > 0 {
            self.fill(Node::effect(View::Zero { to, size }));
        }
    }

    fn fill(&mut self, node: Node) {
        self.log(WriteKind::Node);
        self.push_under(self.place(&node).address, node);
    }

    /// Adds what may read any memory: a call, a `call_if`, a `fail_if` or an atomic access.
    pub fn call(&mut self, node: Node) -> NodeId {
        if node.shape().has(Shape::WRITES) {
            self.log(WriteKind::Call);
        }
        self.reads.push(self.next_node());
        let in_loop = self[self.current].in_loop;
        self[in_loop].has_calls |= node.shape().has(Shape::CALLS);
        self.push(node)
    }

    #[inline]
    pub(super) fn log(&mut self, kind: WriteKind) {
        let previous = self.last_write.replace(WriteId::after(&self.writes));
        self.writes.push(LoggedWrite { kind, time: self.next_node(), previous });
    }

    /// Takes up the log where the blocks that `edges` leave have left it.
    pub(super) fn merge_writes(&mut self, edges: impl Iterator<Item = EdgeId>) {
        let mut logs = edges.map(|edge| self[self[edge].from].last_write);
        let first = logs.next().unwrap_or_default();
        if logs.all(|other| other == first) {
            self.last_write = first;
        } else {
            self.log(WriteKind::Merge);
        }
    }

    fn is_unchanged_since(&self, time: NodeId, place: Place) -> bool {
        if self.is_read_only(place) {
            return true;
        }
        let (mut next, mut past_merge) = (self.last_write, false);
        for _ in 0..WRITES_SEARCHED {
            let Some(id) = next.get() else { return true };
            let write = self.writes[id.index()];
            if write.time <= time {
                return true;
            }
            let is_hit_by_loop = matches!(write.kind, WriteKind::Loop(region)
                if !are_regions_apart(place.region, region));
            if is_hit_by_loop || self.may_change(write, place) {
                return false;
            }
            past_merge |= write.kind == WriteKind::Merge;
            let logged_before = id.0.checked_sub(1).map_or(Link::NONE, |id| Link::to(WriteId(id)));
            next = if past_merge { logged_before } else { write.previous };
        }
        false
    }

    /// Whether nothing in a loop can change `place`.
    pub fn is_unchanged_in(&self, repeated: &Loop, place: Place) -> bool {
        let writes = &self.writes[repeated.writes.start.index()..repeated.writes.end.index()];
        self.is_read_only(place)
            || writes.len() <= WRITES_SEARCHED as usize
                && !writes.iter().any(|&write| self.may_change(write, place))
    }

    fn may_change(&self, write: LoggedWrite, place: Place) -> bool {
        match write.kind {
            WriteKind::Call => true,
            WriteKind::Merge | WriteKind::Loop(_) => false,
            WriteKind::Node => {
                let node = &self[write.time];
                node.opcode != NOTHING && self.may_overlap(self.place(node), place)
            }
        }
    }

    fn may_overlap(&self, first: Place, second: Place) -> bool {
        if first.address == second.address {
            return first.overlaps(second);
        }
        if are_regions_apart(first.region, second.region) {
            return false;
        }
        let (left, right) =
            (self.steps_from_root(first.address), self.steps_from_root(second.address));
        if left.root != right.root {
            return !self.are_separate(left.root, right.root);
        }
        // Different fields of the elements of one array.
        let stride = i64::from(greatest_common_divisor(left.stride, right.stride));
        let distance = (second.offset - first.offset).rem_euclid(stride);
        distance < first.size || stride - distance < second.size
    }

    /// Whether two different roots are known to point into different objects.
    fn are_separate(&self, left: NodeId, right: NodeId) -> bool {
        // What the caller passed in cannot point into this call's slots.
        let is_argument = |node: &Node| (node.opcode, node.block) == (Opcode::PARAMETER, ENTRY);
        let (left, right) = (&self[left], &self[right]);
        match (left.opcode, right.opcode) {
            _ if left.is_literal() && right.is_literal() => {
                left.opcode != Opcode::CONSTANT && right.opcode != Opcode::CONSTANT
            }
            (Opcode::SLOT_ADDRESS, _) => is_argument(right),
            (_, Opcode::SLOT_ADDRESS) => is_argument(left),
            _ => false,
        }
    }

    #[inline]
    fn steps_from_root(&self, address: NodeId) -> Steps {
        let mut steps = Steps { root: address, stride: 0 };
        for _ in 0..STEPS_FOLLOWED {
            let Some((root, _, scale)) = self[steps.root].as_element() else { break };
            steps = Steps { root, stride: greatest_common_divisor(scale, steps.stride) };
        }
        steps
    }

    fn is_read_only(&self, place: Place) -> bool {
        let root = &self[self.steps_from_root(place.address).root];
        matches!(root.view(), View::SymbolAddress(_, extent) if !extent.writable)
    }

    /// Whether reading `place` can never fault.
    pub fn is_always_readable(&self, place: Place) -> bool {
        match self[place.address].view() {
            View::SymbolAddress(_, extent) => place.is_within(extent.size),
            View::SlotAddress(slot) => place.is_within(slot.size),
            _ => false,
        }
    }
}

/// An address that is `root` plus some multiple of `stride`.
#[derive(Clone, Copy)]
struct Steps {
    root: NodeId,
    stride: u32,
}

fn greatest_common_divisor(mut left: u32, mut right: u32) -> u32 {
    while right != 0 && left != right {
        (left, right) = (right, left % right);
    }
    left
}

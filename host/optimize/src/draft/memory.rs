//! Adds loads and stores to a draft, and says which of them can touch the same bytes.
//!
//! Every write goes in a log. A load is replaced by an earlier access to the same address if no
//! write in between can overlap it, and a store is removed if another overwrites it unread.
//! Types say nothing: any memory may be read as anything. Regions do.

use flan_plugin_api::ir::{BlockId, EdgeId, Opcode, Region, Type, Value};

use super::{Draft, Loop, NO_VALUE, Node};
use crate::shape::{NOTHING, Shape};

/// How many writes are tried against a load before it is taken to be overwritten.
const WRITES_SEARCHED: u32 = 64;
/// How many reads are tried against a store before it is taken to be needed.
const READS_SEARCHED: usize = 16;
/// How many nested elements, or copies of copies, are looked through.
const STEPS_FOLLOWED: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Write {
    kind: WriteKind,
    /// The node that writes, or else the next node to be made.
    time: Value,
    /// The write before it on the way to it.
    previous: u32,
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
    pub address: Value,
    pub offset: i64,
    pub size: i64,
    pub region: Region,
}

impl Place {
    #[inline]
    fn node(self, opcode: Opcode, ty: Type, stored: Value) -> Node {
        Node {
            mode: self.region.0,
            ..Node::new(opcode, ty, self.address, stored, self.offset as u32)
        }
    }

    fn is_outside(self, region: Region) -> bool {
        matches!(
            (self.region, region),
            (Region::HEADER, Region::CONTENT) | (Region::CONTENT, Region::HEADER)
        )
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
        let (address, offset, size) = match node.opcode {
            Opcode::LOAD => (node.a, node.c, node.ty.bytes()),
            Opcode::STORE => (node.a, node.c, self[node.b].ty.bytes()),
            _ => return self.locate(node.a, 0, node.c),
        };
        Place {
            address,
            offset: i64::from(offset as i32),
            size: size.into(),
            region: Region(node.mode),
        }
    }

    /// The type that a load or store moves.
    pub fn accessed_type(&self, node: &Node) -> Option<Type> {
        match node.opcode {
            Opcode::LOAD => Some(node.ty),
            Opcode::STORE => Some(self[node.b].ty),
            _ => None,
        }
    }

    #[inline]
    pub fn locate(&self, address: Value, offset: u32, size: u32) -> Place {
        let (address, offset) = self.split_address(address, offset);
        Place { address, offset: i64::from(offset as i32), size: size.into(), region: Region::ANY }
    }

    /// Moves the constant part of an address into the offset.
    #[inline]
    fn split_address(&self, address: Value, offset: u32) -> (Value, u32) {
        let folded = self.by_constant(address, Opcode::ELEMENT).and_then(|(base, bytes)| {
            let sum = i32::try_from(bytes as i64).ok()?.checked_add(offset as i32)?;
            Some((base, sum as u32))
        });
        folded.unwrap_or((address, offset))
    }

    pub fn load(&mut self, ty: Type, mut place: Place, volatile: bool) -> Value {
        let mut copies = if volatile { 0 } else { STEPS_FOLLOWED };
        loop {
            let earlier = if copies > 0 { self.last_access(place, ty) } else { None };
            match earlier.map(|value| (value, self[value])) {
                Some((value, Node { opcode: Opcode::LOAD, .. })) => return value,
                Some((_, Node { opcode: Opcode::STORE, b: stored, .. })) => return stored,
                Some((_, Node { opcode: Opcode::ZERO, .. })) => return self.constant(ty, 0),
                Some((time, copy)) if let Some(source) = self.copied_from(time, &copy, place) => {
                    place = source;
                    copies -= 1;
                }
                _ => {
                    self.reads.push(self.next_value());
                    return self.push_access(place.node(Opcode::LOAD, ty, NO_VALUE), volatile);
                }
            }
        }
    }

    /// Where `copy` took the bytes of `place` from, if they are still there.
    fn copied_from(&self, time: Value, copy: &Node, place: Place) -> Option<Place> {
        let Place { address, offset: start, .. } = self.locate(copy.b, 0, copy.c);
        let offset = place.offset - self.place(copy).offset + start;
        let source = self.locate(address, i32::try_from(offset).ok()? as u32, place.size as u32);
        self.is_unchanged_since(time, source).then_some(source)
    }

    /// The access that tells what `place` holds now.
    #[inline]
    fn last_access(&self, place: Place, ty: Type) -> Option<Value> {
        let (value, _) = self.users(place.address).find(|(_, node)| {
            let covers = match node.opcode {
                Opcode::LOAD => (node.offset(), node.ty) == (place.offset, ty),
                Opcode::STORE => (node.offset(), self[node.b].ty) == (place.offset, ty),
                Opcode::COPY | Opcode::ZERO => {
                    let offset = place.offset - self.place(node).offset;
                    Place { offset, ..place }.is_within(node.c)
                }
                _ => false,
            };
            covers && self.dominates_here(node.block)
        })?;
        self.is_unchanged_since(value, place).then_some(value)
    }

    pub fn store(&mut self, place: Place, value: Value, volatile: bool) {
        let node = place.node(Opcode::STORE, Type::VOID, value);
        if volatile {
            self.reads.push(self.next_value());
        } else if self.changes_nothing(&node) {
            return;
        } else {
            self.remove_overwritten(&node);
        }
        self.log(WriteKind::Node);
        self.push_access(node, volatile);
    }

    #[inline]
    fn push_access(&mut self, node: Node, volatile: bool) -> Value {
        if volatile { self.push(Node { flag: 1, ..node }) } else { self.push_under(node.a, node) }
    }

    /// Whether a store puts back what was loaded from there.
    #[inline]
    fn changes_nothing(&self, store: &Node) -> bool {
        let load = &self[store.b];
        (load.opcode, load.a, load.c, load.flag) == (Opcode::LOAD, store.a, store.c, 0)
            && !self.is_read_only(self.place(load))
            && self.is_unchanged_since(store.b, self.place(load))
    }

    /// Removes an earlier store in this block to the same place as `store`, if nothing has read it.
    #[inline]
    fn remove_overwritten(&mut self, store: &Node) {
        let (place, mut newer) = (self.place(store), NO_VALUE);
        let mut users = self.users(store.a).take_while(|(_, node)| node.block == self.current);
        let found = users.find(|&(value, node)| {
            let is_same = (node.opcode, node.c) == (Opcode::STORE, store.c)
                && self[node.b].ty == self[store.b].ty;
            newer = if is_same { newer } else { value };
            is_same
        });
        drop(users);
        let Some((earlier, &Node { sibling, .. })) = found else { return };
        let reads = self.reads.iter().rev().take_while(|&&read| read > earlier);
        let is_unread = reads.enumerate().all(|(count, &read)| {
            let read = &self[read];
            count < READS_SEARCHED
                && read.opcode == Opcode::LOAD
                && !read.is_volatile()
                && !self.may_overlap(self.place(read), place)
        });
        if is_unread {
            *(if newer == NO_VALUE { &mut self[store.a].user } else { &mut self[newer].sibling }) =
                sibling;
            self[earlier] = Node::nothing();
        }
    }

    /// Adds a copy or a zero.
    pub fn fill(&mut self, opcode: Opcode, to: Value, from: Value, size: u32) {
        if size > 0 && to != from {
            let node = Node::new(opcode, Type::VOID, to, from, size);
            self.reads.extend((opcode == Opcode::COPY).then_some(self.next_value()));
            self.log(WriteKind::Node);
            self.push_under(self.place(&node).address, node);
        }
    }

    /// Adds what may read any memory: a call, a `call_if`, a `fail_if` or an atomic access.
    pub fn call(&mut self, node: Node) -> Value {
        if node.shape().has(Shape::WRITES) {
            self.log(WriteKind::Call);
        }
        self.reads.push(self.next_value());
        let in_loop = self[self.current].in_loop as usize;
        self.loops[in_loop].has_calls |= node.shape().has(Shape::CALLS);
        self.push(node)
    }

    #[inline]
    pub(super) fn log(&mut self, kind: WriteKind) {
        let previous = std::mem::replace(&mut self.last_write, self.writes.len() as u32);
        self.writes.push(Write { kind, time: self.next_value(), previous });
    }

    /// Takes up the log where the blocks that `edges` leave have left it.
    pub(super) fn merge_writes(&mut self, edges: impl Iterator<Item = EdgeId>) {
        let mut logs = edges.map(|edge| self[self[edge].from].last_write);
        let first = logs.next().unwrap_or(0);
        if logs.all(|other| other == first) {
            self.last_write = first;
        } else {
            self.log(WriteKind::Merge);
        }
    }

    fn is_unchanged_since(&self, time: Value, place: Place) -> bool {
        if self.is_read_only(place) {
            return true;
        }
        let (mut id, mut past_merge) = (self.last_write, false);
        for _ in 0..WRITES_SEARCHED {
            let write = self.writes[id as usize];
            if write.time <= time {
                return true;
            }
            let is_hit_by_loop =
                matches!(write.kind, WriteKind::Loop(region) if !place.is_outside(region));
            if is_hit_by_loop || self.may_change(write, place) {
                return false;
            }
            past_merge |= write.kind == WriteKind::Merge;
            id = if past_merge { id - 1 } else { write.previous };
        }
        false
    }

    /// Whether nothing in a loop can change `place`.
    pub fn is_unchanged_in(&self, repeated: &Loop, place: Place) -> bool {
        let writes = &self.writes[repeated.writes.start as usize..repeated.writes.end as usize];
        self.is_read_only(place)
            || writes.len() <= WRITES_SEARCHED as usize
                && !writes.iter().any(|&write| self.may_change(write, place))
    }

    fn may_change(&self, write: Write, place: Place) -> bool {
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
        if first.is_outside(second.region) {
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
    fn are_separate(&self, left: Value, right: Value) -> bool {
        // What the caller passed in cannot point into this call's slots.
        let is_argument =
            |node: &Node| (node.opcode, node.block) == (Opcode::PARAMETER, BlockId(0));
        let (left, right) = (&self[left], &self[right]);
        match (left.opcode, right.opcode) {
            _ if left.shape().has(Shape::FLOATS) && right.shape().has(Shape::FLOATS) => {
                left.opcode != Opcode::CONSTANT && right.opcode != Opcode::CONSTANT
            }
            (Opcode::SLOT_ADDRESS, _) => is_argument(right),
            (_, Opcode::SLOT_ADDRESS) => is_argument(left),
            _ => false,
        }
    }

    #[inline]
    fn steps_from_root(&self, address: Value) -> Steps {
        let mut steps = Steps { root: address, stride: 0 };
        for _ in 0..STEPS_FOLLOWED {
            let node = &self[steps.root];
            if node.opcode != Opcode::ELEMENT {
                break;
            }
            steps = Steps { root: node.a, stride: greatest_common_divisor(node.c, steps.stride) };
        }
        steps
    }

    fn is_read_only(&self, place: Place) -> bool {
        let root = &self[self.steps_from_root(place.address).root];
        root.opcode == Opcode::SYMBOL_ADDRESS && root.flag != 0
    }

    /// Whether reading `place` can never fault.
    pub fn is_always_readable(&self, place: Place) -> bool {
        let node = &self[place.address];
        matches!(node.opcode, Opcode::SYMBOL_ADDRESS | Opcode::SLOT_ADDRESS)
            && place.is_within(node.c)
    }
}

/// An address that is `root` plus some multiple of `stride`.
#[derive(Clone, Copy)]
struct Steps {
    root: Value,
    stride: u32,
}

fn greatest_common_divisor(mut left: u32, mut right: u32) -> u32 {
    while right != 0 && left != right {
        (left, right) = (right, left % right);
    }
    left
}

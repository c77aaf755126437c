//! What `--check-memory` adds: before each use of memory, a test of its note (`flan_runtime::abi::notes`).
//!
//! A block dies whole, so what is tested is the pointer, or a sequence's first element, and not the
//! field or the element that is used. Only a call can change a note. So the optimiser treats the tests
//! as it does a Vec's header: it makes one serve many uses, and takes it out of a loop.

use flan_check::tree::Node;
use flan_check::{Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Condition, Opcode, Region, Value};
use flan_runtime::abi::collections::ITEMS;
use flan_runtime::abi::notes;
use flan_syntax::{Name, Position};

use crate::emit::{Address, Lowerer, Operand};
use crate::runtime;

/// The prelude's C functions that use their pointers only if a count is not zero, with its index.
const COUNTED: [(&str, usize); 2] = [("memmove", 2), ("flan_vec_extend", 3)];
/// Those that end blocks, and take no site.
const ENDING: [&str; 3] = ["flan_vec_free", "flan_map_free", "flan_arena_reset"];

/// Whether it starts with a pointer to its elements, and their count.
fn is_view(ty: Type) -> bool {
    matches!(ty.kind(), TypeKind::String | TypeKind::Slice(_))
        || matches!(ty.known(), Some(Known::Vec | Known::Map))
}

/// Whether printing or comparing a value reads more than its own bytes.
fn has_views(ty: Type) -> bool {
    match (ty.kind(), ty.shape()) {
        _ if is_view(ty) => true,
        (TypeKind::Array(_, element), _) => has_views(element),
        (_, Shape::Union(_)) => false,
        _ => ty.member_types().any(has_views),
    }
}

impl<'a> Lowerer<'_, 'a> {
    #[inline]
    pub fn checks_memory(&self) -> bool {
        self.lowering.checks_memory
    }

    /// Comes before any of the program's code.
    pub fn start_memory_checks(&mut self) {
        if self.checks_memory() {
            self.call_runtime(runtime::flan_check_memory, []);
        }
    }

    /// Comes before a use of the block that `pointer` leads into.
    #[inline]
    pub fn check_alive(&mut self, pointer: Value, position: Position) {
        if self.checks_memory() {
            let note = self.note_of(pointer);
            let is_dead = self.compare_with(Condition::LT, note, 0);
            self.fail_if(is_dead, runtime::flan_dead_memory, position, [note]);
        }
    }

    /// Comes before a use of an element. An Array's are part of a place that has been checked.
    #[inline]
    pub fn check_elements(&mut self, first: Address, sequence: Type, position: Position) {
        if self.checks_memory() && is_view(sequence) {
            self.check_alive(first.base, position);
        }
    }

    fn note_of(&mut self, pointer: Value) -> Value {
        let address = self.bitcast(pointer, ir::Type::I64);
        let table = self.runtime_address(runtime::flan_memory_notes);
        let mut entry = |base, ty: ir::Type, low_bits: u32, count: u64| {
            let index = self.binary_with(Opcode::USHR, address, low_bits.into());
            let index = self.binary_with(Opcode::AND, index, count - 1);
            let entry = self.element(base, index, ty.bytes());
            let value = self.load(ty, entry.into());
            self.current.ssa.builder.set_region(Region::HEADER);
            value
        };
        let leaf = entry(table, ir::Type::PTR, notes::LEAF_BITS, notes::LEAVES as u64);
        let granules = 1 << (notes::LEAF_BITS - notes::GRANULE_BITS);
        entry(leaf, ir::Type::I32, notes::GRANULE_BITS, granules)
    }

    /// A pointer to no elements is never used, and may lead anywhere.
    fn check_unless_empty(&mut self, pointer: Value, count: Value, position: Position) {
        let (is_empty, nil) = (self.compare_with(Condition::EQ, count, 0), self.null());
        let pointer = self.select(is_empty, nil, pointer);
        self.check_alive(pointer, position);
    }

    /// Comes before a value is printed, compared or hashed.
    #[inline]
    pub fn check_contents(&mut self, value: &Operand, ty: Type, position: Position) {
        if !self.checks_memory() || !has_views(ty) {
            return;
        }
        let is_flat = is_view(ty) && ty.element().is_some_and(|element| !has_views(element));
        if let (true, &[first, count, ..]) = (is_flat, value.scalars()) {
            return self.check_unless_empty(first, count, position);
        }
        self.mark(position);
        let arguments = [self.site(position), self.spill(value, ty), self.descriptor(ty)];
        self.call_runtime(runtime::flan_check_value, arguments);
    }

    /// Comes before text is added to the `(Vec u8)` at `buffer`.
    pub fn check_buffer(&mut self, buffer: Value, position: Position) {
        if self.checks_memory() {
            self.check_alive(buffer, position);
            let items = self.load(ir::Type::PTR, Address::from(buffer).plus(ITEMS));
            self.check_alive(items, position);
        }
    }

    /// Comes before a call of C or of the runtime, which is taken to use all that it is given.
    pub fn check_arguments(
        &mut self,
        symbol: Name,
        arguments: &[Node<'a>],
        operands: &[Operand],
        position: Position,
    ) {
        if !self.checks_memory() {
            return;
        }
        let symbol = if self.in_prelude() { symbol.text() } else { "" };
        let counted = COUNTED.iter().find(|&&(name, _)| name == symbol);
        let count = counted.map(|&(_, index)| operands[index].scalars()[0]);
        for (argument, operand) in arguments.iter().zip(operands) {
            match (argument.ty.kind(), operand.scalars(), count) {
                (TypeKind::String | TypeKind::Slice(_), &[first, count], _)
                | (TypeKind::Ptr(_), &[first], Some(count)) => {
                    self.check_unless_empty(first, count, position);
                }
                (TypeKind::Ptr(_), &[pointer], None) => self.check_alive(pointer, position),
                _ => {}
            }
        }
        if let ("flan_sort_strings", [first, count]) = (symbol, operands) {
            let strings = Operand::pair(first.scalars()[0], count.scalars()[0]);
            self.check_contents(&strings, Type::STRING.slice(), position);
        } else if ENDING.contains(&symbol) {
            self.note_site(position);
        }
    }

    /// Tells the runtime the position of the next call, for the blocks that this makes or ends.
    pub fn note_site(&mut self, position: Position) {
        let site = self.site(position);
        self.call_runtime(runtime::flan_note_site, [site]);
    }
}

//! What a live program's code tells the runtime about its data: the type of each block that it
//! allocates, and each address that it gives to C or gets back. Other builds have none of this.

use flan_check::tree::{ExprKind, Instance, Node};
use flan_check::{Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Condition, Opcode, Region, Value};
use flan_runtime::abi::{REGION_ADDRESS_MASK, REGION_ALIGNMENT_BITS};
use flan_runtime::storage::TypeId;
use flan_syntax::Position;

use crate::emit::{Lowerer, Operand};
use crate::live::Style;
use crate::{Key, Lowering, runtime};

/// The runtime's test of whether a collection's arena has been reset. Code makes the test itself.
pub(crate) const CHECK_ALLOCATOR: &str = "flan_check_allocator";

/// The types that a live module's code has dealings with. Each may be listed many times.
#[derive(Default)]
pub struct Mentions {
    /// Those that it names by id.
    pub named: boxcar::Vec<Type>,
    /// Those that it casts pointers to.
    pub cast_to: boxcar::Vec<Type>,
    /// Those of the values that it passes to C, or gets from it.
    pub passed_to_c: boxcar::Vec<Type>,
}

/// What a pointer or slice leads to, if that has a type.
fn target(ty: Type) -> Option<Type> {
    match ty.kind() {
        TypeKind::Ptr(target) | TypeKind::Slice(target) if target != Type::UNIT => Some(target),
        _ => None,
    }
}

/// The offset of each pointer and slice in a value, or in its structs, with what it leads to.
fn addresses(ty: Type, offset: u32, found: &mut Vec<(u32, Type)>) {
    match (ty.kind(), ty.shape()) {
        (TypeKind::Ptr(target) | TypeKind::Slice(target), _) => found.push((offset, target)),
        (_, Shape::Struct(fields)) if ty.known().is_none() => {
            fields.iter().for_each(|field| addresses(field.ty, offset + field.offset, found));
        }
        _ => {}
    }
}

impl Lowering<'_> {
    /// Has the module's installer make a function's Fn value, although none of its code uses that.
    pub fn provide_entry(&self, instance: Instance) {
        self.more_glue(|lowerer| {
            let entry = lowerer.entry_of(instance);
            lowerer.slot_for(entry);
        });
    }
}

impl<'a> Lowerer<'_, 'a> {
    /// Signals an error if a collection's allocator is an arena that has been reset.
    pub fn check_allocator(&mut self, allocator: Value, position: Position) {
        let is_arena = self.compare_with(Condition::LT, allocator, 0);
        let region = |lowerer: &mut Self| {
            let bits = lowerer.binary_with(Opcode::AND, allocator, REGION_ADDRESS_MASK);
            let address = lowerer.binary_with(Opcode::SHL, bits, REGION_ALIGNMENT_BITS.into());
            lowerer.bitcast(address, ir::Type::PTR)
        };
        let is_renamed = |lowerer: &mut Self, region: Value| {
            let name = lowerer.load(ir::Type::I64, region.into());
            // As with a sequence's header, no store of a number in the program can change it.
            lowerer.current.ssa.builder.set_region(Region::HEADER);
            lowerer.compare(Condition::NE, name, allocator)
        };
        let fail_if = |lowerer: &mut Self, was_reset| {
            lowerer.fail_if(was_reset, runtime::flan_arena_was_reset, position, []);
        };
        if self.current.outer_loop.is_none() || !matches!(self.current.style, Style::Smooth { .. })
        {
            return self.rarely(is_arena, |lowerer| {
                let region = region(lowerer);
                let was_reset = is_renamed(lowerer, region);
                fail_if(lowerer, was_reset);
            });
        }
        // With no branch, the optimiser can take it out of the loop like any other check.
        let (region, readable) = (region(self), self.bytes(&[0; size_of::<u64>()]));
        let region = self.select(is_arena, region, readable);
        let is_renamed = is_renamed(self, region);
        let was_reset = self.binary(Opcode::AND, is_arena, is_renamed);
        fail_if(self, was_reset);
    }

    /// The word that the runtime allocates values of a type by: an `abi::Element`.
    pub fn element_word(&mut self, ty: Type) -> Value {
        if !self.is_live() {
            return self.word(ty.size());
        }
        self.type_id(ty);
        let element = self.symbol(Key::Element(ty));
        let slot = self.symbol(Key::Slot(element));
        let slot = self.symbol_address(slot);
        self.load(ir::Type::I64, slot.into())
    }

    /// The prelude and `std:thread` call no C that keeps an address.
    fn tracks_addresses(&self) -> bool {
        self.is_live() && !self.in_prelude() && !self.in_std_thread()
    }

    fn give(&mut self, value: &Operand, ty: Type) {
        if let Some(target) = target(ty) {
            let arguments = [value.scalars()[0], self.word(target.size())];
            self.call_runtime(runtime::flan_dev_give, arguments);
        }
    }

    /// Comes before a call of a C function.
    pub fn give_to_c(&mut self, arguments: &[Node<'a>], operands: &[Operand]) {
        for (argument, operand) in arguments.iter().zip(operands) {
            let is_plain = argument.ty.is_number()
                || matches!(argument.kind, ExprKind::Str(_) | ExprKind::Zero);
            if self.tracks_addresses() && !is_plain {
                self.lowering.mentions.passed_to_c.push(argument.ty);
                self.give(operand, argument.ty);
            }
        }
    }

    /// Comes after a call of a C function. C may give an address back through a pointer to a pointer, and may read what the
    /// program writes behind the `result`.
    pub fn take_back_from_c(&mut self, arguments: &[Node<'a>], operands: &[Operand], result: Type) {
        if self.tracks_addresses() && !result.is_number() {
            self.lowering.mentions.passed_to_c.push(result);
        }
        for (argument, operand) in arguments.iter().zip(operands) {
            let target = argument.ty.pointee().and_then(Type::pointee);
            let is_output = matches!(argument.kind, ExprKind::Address(_));
            if let Some(target) = target.filter(|_| is_output && self.tracks_addresses()) {
                let wanted = self.wanted(target);
                self.call_runtime(runtime::flan_dev_receive_at, [operand.scalars()[0], wanted]);
            }
        }
    }

    /// What a pointer or slice leads to, if C may hold such addresses from before a change of that layout.
    #[inline]
    fn forwarded_target(&self, ty: Type) -> Option<Type> {
        let forwarded = self.is_live().then(|| self.lowering.live().forwarded)?;
        target(ty).filter(|it| !forwarded.is_empty() && forwarded.contains(&it.to_string()))
    }

    /// A value that may have come from C, brought up to date if it is an old address. Code pays for that
    /// only once the layout behind the address has changed.
    #[inline]
    pub fn up_to_date(&mut self, value: Operand, ty: Type) -> Operand {
        if self.forwarded_target(ty).is_some() { self.forward(value, ty) } else { value }
    }

    /// The same for the value that was read from a place. A variable's is up to date already.
    #[inline]
    pub fn after_load(&mut self, value: Operand, place: Node<'a>) -> Operand {
        let is_variable = matches!(place.kind, ExprKind::Local(_) | ExprKind::Global(_));
        if is_variable { value } else { self.up_to_date(value, place.ty) }
    }

    /// A value for a host, which compares handles and so must see the address that it was first given.
    pub fn as_host_knows(&mut self, value: Operand, ty: Type) -> Operand {
        let has_host = || self.lowering.program.has_exports();
        match ty.pointee().and(self.forwarded_target(ty)).filter(|_| has_host()) {
            Some(target) => {
                let arguments = [value.scalars()[0], self.wanted(target)];
                self.call_runtime(runtime::flan_dev_first_address, arguments).into()
            }
            None => value,
        }
    }

    /// A value that C has made, with each address in it brought up to date.
    pub fn received_from_c(&mut self, value: Operand, ty: Type) -> Operand {
        if self.tracks_addresses() { self.forward(value, ty) } else { value }
    }

    fn forward(&mut self, mut value: Operand, ty: Type) -> Operand {
        let mut found = Vec::new();
        addresses(ty, 0, &mut found);
        for (offset, target) in found {
            match &mut value {
                Operand::Scalars(values) => {
                    let (index, _) = self.scratch.scalars(ty).expect("it is scalars").at(offset);
                    values[index] = self.receive(values[index], target);
                }
                Operand::Memory(whole) => {
                    let address = self.load(ir::Type::PTR, whole.plus(offset));
                    let address = self.receive(address, target);
                    self.store(whole.plus(offset), address);
                }
            }
        }
        value
    }

    /// The id of the type that an address which comes back is to point to.
    fn wanted(&mut self, target: Type) -> Value {
        let id = if target == Type::UNIT {
            TypeId::NONE
        } else {
            self.lowering.live().fingerprints.id(target)
        };
        self.word(id.0)
    }

    fn receive(&mut self, address: Value, target: Type) -> Value {
        let wanted = self.wanted(target);
        self.call_runtime(runtime::flan_dev_receive, [address, wanted])
    }

    /// The result of a cast. An address that loses its type counts as given to C, and one that
    /// gains a type as coming back.
    pub fn after_cast(
        &mut self,
        before: &Operand,
        from: Type,
        after: Operand,
        to: Type,
    ) -> Operand {
        if !self.tracks_addresses() || from == to {
            return after;
        }
        if from.pointee().is_some() {
            self.give(before, from);
            self.note_cast(before, from);
        }
        match to.pointee().and(target(to)) {
            Some(pointee) => {
                self.lowering.mentions.cast_to.push(pointee);
                let after =
                    if target(from).is_some() { after } else { self.received_from_c(after, to) };
                self.note_cast(&after, to);
                after
            }
            None => after,
        }
    }

    /// The storage behind a pointer that is cast may be C's, or a pool of bytes.
    fn note_cast(&mut self, pointer: &Operand, ty: Type) {
        let can_change =
            |ty: &Type| matches!(ty.kind(), TypeKind::Nominal(..) | TypeKind::Array(..));
        if let Some(target) = target(ty).filter(can_change) {
            let id = self.type_id(target);
            let arguments = [pointer.scalars()[0], self.word(id.0)];
            self.call_runtime(runtime::flan_dev_note_cast, arguments);
        }
    }
}

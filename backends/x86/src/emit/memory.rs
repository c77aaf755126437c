//! Address modes, loads and stores, and the copying and clearing of blocks.

use flan_plugin_api::ir::{Atomic, Type, Value};

use crate::assembler::{Place, Referent};
use crate::encoding::{self as x86, Alu, Shift};
use crate::generator::Generator;
use crate::registers::{FLOAT_SCRATCH, RAX, RCX, RDI, RSI, RSP, Register, Registers, Width};
use crate::select::node::{Address, AddressId, Operand};
use crate::sse;
use crate::view::Rematerialized;

/// The most bytes that are copied or cleared by straight-line code. The string instructions take
/// about as long to start as this does to finish.
const UNROLLED_BYTES: u32 = 256;
/// Offsets that still fit in 32 bits once the distance to a slot or symbol is added.
const NEAR: std::ops::Range<i32> = -(1 << 20)..1 << 24;

impl Generator<'_> {
    /// Puts an address's parts in registers. This may change the flags.
    pub(super) fn address(&mut self, address: AddressId) -> Place {
        let Address { base, index, scale, offset } = self.selection.addresses[address.0 as usize];
        let Some(base) = base else { return Place::at(RSP, offset) };
        let mut place = match (self.allocator.register_of(base), self.insts.rematerialized(base)) {
            (Some(register), _) => Place::at(register, 0),
            (None, Some(Rematerialized::Slot(slot))) if NEAR.contains(&offset) => {
                self.frame().slot(slot)
            }
            (None, Some(Rematerialized::Symbol(symbol)))
                if scale == 0 && NEAR.contains(&offset) && self.linkage().is_direct(symbol) =>
            {
                Place::Relative(Referent::Symbol(symbol), 0)
            }
            _ => Place::at(self.allocator.read(base), 0),
        };
        if scale != 0
            && let Place::Memory { index: scaled, shift, .. } = &mut place
        {
            // An address mode scales by 1, 2, 4 or 8. Any other factor is multiplied in first.
            *shift = scale.trailing_zeros().min(3) as u8;
            *scaled = self.allocator.read(index);
            if scale >> *shift != 1 {
                *scaled = self.scaled(*scaled, scale >> *shift);
            }
        }
        place.plus(offset)
    }

    /// A temporary that holds `index * factor`.
    fn scaled(&mut self, index: Register, factor: u32) -> Register {
        let product = self.allocator.temporary(Registers::GENERAL);
        if factor.is_power_of_two() && factor > 2 {
            self.code().load(product, index);
            self.code().shift(Shift::Shl, Type::I64, product, factor.ilog2());
        } else {
            self.code().multiply(Type::I64, product, index.into(), factor as i32);
        }
        product
    }

    pub(super) fn take_address(&mut self, ty: Type, address: AddressId) {
        let place = self.address(address);
        let result = self.allocator.define();
        self.code().op(x86::LEA.at_least(ty), result, place);
    }

    #[inline]
    pub(super) fn load(&mut self, ty: Type, address: AddressId) {
        let place = self.address(address);
        let result = self.allocator.define();
        if result.is_float() {
            self.access_floats(sse::FLOAT_LOAD, ty, result, place);
        } else {
            self.code().op(x86::extend(ty, false), result, place);
        }
    }

    /// Loads or stores a float or a vector.
    fn access_floats(&mut self, op: sse::Sse, ty: Type, register: Register, place: Place) {
        let op = if ty.is_vector() { op } else { op.scalar(ty) };
        self.code().sse(op, Width::of(ty), register, place);
    }

    #[inline]
    pub(super) fn store(&mut self, ty: Type, address: AddressId, value: Operand) {
        match (self.address(address), value) {
            (place, Operand::Immediate(immediate)) => {
                self.code().store_immediate(ty, place, immediate)
            }
            (place, Operand::Value(value)) => {
                let value = self.allocator.read(value);
                if value.is_float() {
                    self.access_floats(sse::FLOAT_STORE, ty, value, place);
                } else {
                    self.code().op(x86::STORE.exactly(ty), value, place);
                }
            }
            (_, Operand::Memory(_)) => unreachable!("a stored value is not folded"),
        }
    }

    pub(super) fn update(&mut self, alu: Alu, ty: Type, address: AddressId, operand: Operand) {
        match (self.address(address), operand) {
            (place, Operand::Immediate(immediate)) => {
                self.code().alu_immediate(alu, ty, place, immediate)
            }
            (place, Operand::Value(value)) => {
                let value = self.allocator.read(value);
                self.code().op(alu.on_place().exactly(ty), value, place);
            }
            (_, Operand::Memory(_)) => unreachable!("an update's operand is not folded"),
        }
    }

    pub(super) fn atomic(
        &mut self,
        operation: Atomic,
        ty: Type,
        address: AddressId,
        value: Value,
        expected: Value,
    ) {
        let (old, place);
        if operation == Atomic::COMPARE_SWAP {
            // The expected value may be an address's part or the new value too, so it is copied.
            self.allocator.claim(RAX.set());
            self.allocator.copy_to(RAX, expected);
            (old, place) = (RAX, self.address(address));
            let value = self.allocator.read(value);
            self.code().plain(x86::LOCK);
            self.code().op(x86::CMPXCHG.exactly(ty), value, place);
        } else {
            place = self.address(address);
            old = self.allocator.temporary(Registers::GENERAL);
            self.allocator.copy_to(old, value);
            match operation {
                Atomic::ADD => {
                    self.code().plain(x86::LOCK);
                    self.code().op(x86::XADD.exactly(ty), old, place);
                }
                // With memory it needs no prefix to be locked.
                Atomic::STORE | Atomic::SWAP => self.code().op(x86::XCHG.exactly(ty), old, place),
                other => unreachable!("`atomic {other}` has no instruction"),
            }
        }
        if operation != Atomic::STORE {
            self.allocator.define_in(old);
        }
    }

    pub(super) fn copy(&mut self, to: AddressId, from: AddressId, size: u32) {
        if size > UNROLLED_BYTES {
            self.allocator.claim(RDI.set() | RSI.set() | RCX.set());
            self.address_into(RDI, to);
            self.address_into(RSI, from);
            self.code().constant(RCX, size.into());
            return self.code().plain(x86::REP_MOVSB);
        }
        let (to, from) = (self.address(to), self.address(from));
        let narrow =
            (!size.is_multiple_of(16)).then(|| self.allocator.temporary(Registers::GENERAL));
        for (offset, ty) in pieces(size) {
            let (code, to, from) = (self.code(), to.plus(offset), from.plus(offset));
            if let Some((ty, narrow)) = ty.zip(narrow) {
                code.op(x86::extend(ty, false), narrow, from);
                code.op(x86::STORE.exactly(ty), narrow, to);
            } else {
                code.load_as(Width::Xmm, FLOAT_SCRATCH, from);
                code.store_as(Width::Xmm, to, FLOAT_SCRATCH);
            }
        }
    }

    pub(super) fn zero(&mut self, to: AddressId, size: u32) {
        if size > UNROLLED_BYTES {
            self.allocator.claim(RDI.set() | RAX.set() | RCX.set());
            self.address_into(RDI, to);
            self.code().clear_register(RAX);
            self.code().constant(RCX, size.into());
            return self.code().plain(x86::REP_STOSB);
        }
        let to = self.address(to);
        if size >= 16 {
            self.code().clear_register(FLOAT_SCRATCH);
        }
        for (offset, ty) in pieces(size) {
            match ty {
                Some(ty) => self.code().store_immediate(ty, to.plus(offset), 0),
                None => self.code().store_as(Width::Xmm, to.plus(offset), FLOAT_SCRATCH),
            }
        }
    }

    fn address_into(&mut self, register: Register, address: AddressId) {
        let place = self.address(address);
        self.code().op(x86::LEA.wide(), register, place);
    }
}

/// Cuts `size` bytes into pieces, largest first: offsets, and types or `None` for 16 bytes. They
/// do not overlap, so that a later load of a field finds it within one store.
fn pieces(size: u32) -> impl Iterator<Item = (i32, Option<Type>)> {
    let whole = (0..size / 16).map(|index| (16 * index as i32, None));
    let rest = [Type::I64, Type::I32, Type::I16, Type::I8].into_iter();
    whole.chain(
        rest.filter(move |ty| size & ty.bytes() != 0)
            .map(move |ty| ((size & !(2 * ty.bytes() - 1)) as i32, Some(ty))),
    )
}

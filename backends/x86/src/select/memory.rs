//! Selects address modes and stores, and folds loads into their users.

use flan_plugin_api::ir::{Atomic, Type, Value};

use super::Selector;
use super::arithmetic::alu_of;
use super::node::{Address, AddressId, Operand, Operation};
use crate::encoding::Alu;
use crate::registers::RAX;
use crate::view::{Access, Element};

/// How many nested `element`s one address absorbs. The bound keeps long chains linear.
const FOLD_DEPTH: usize = 4;
/// Well within a displacement's 32 bits, since a copy adds the offsets of its pieces to it.
const MAX_FOLDED_OFFSET: i64 = 1 << 30;

impl Selector<'_> {
    /// Where `value` is loaded from, if the current instruction can do that instead.
    #[inline(always)]
    pub(super) fn foldable_load(&self, value: Value) -> Option<Access> {
        self.insts.load(value).filter(|_| self.is_movable_load(value))
    }

    #[inline(always)]
    pub(super) fn is_foldable_load(&self, value: Value) -> bool {
        self.foldable_load(value).is_some()
    }

    fn is_movable_load(&self, load: Value) -> bool {
        self.is_near_and_unused(load) && self.insts.can_move(load, self.current, true)
    }

    /// Reads the address of `value`, if that is a foldable load.
    #[inline(always)]
    pub(super) fn fold_load(&mut self, value: Value) -> Option<AddressId> {
        let Access { address, offset } = self.foldable_load(value)?;
        Some(self.address(address, offset))
    }

    /// Reads `pointer + offset` as an address mode.
    pub(super) fn address(&mut self, pointer: Value, offset: i32) -> AddressId {
        self.absorb(pointer, Address { base: None, index: Value(0), scale: 0, offset })
    }

    pub(super) fn element(&mut self, Element { base, index, scale }: Element) {
        let mut address = Address { base: None, index: Value(0), scale: 0, offset: 0 };
        if !self.add_constant_index(&mut address, index, scale) {
            (address.index, address.scale) = (index, scale);
        }
        let address = self.absorb(base, address);
        self.push(Type::PTR, Operation::Address(address));
    }

    /// Completes an address with its base, taking in the `element`s that the base is made by.
    #[inline(always)]
    fn absorb(&mut self, mut base: Value, mut address: Address) -> AddressId {
        for _ in 0..FOLD_DEPTH {
            let Some(Element { base: inner, index, scale }) = self.insts.element(base) else {
                break;
            };
            if !self.add_constant_index(&mut address, index, scale) {
                // An index is free in an address mode, unless it must be multiplied first, or
                // would hold one more register all through a loop.
                let free = matches!(scale, 1 | 2 | 4 | 8)
                    && base.0 >= self.flow.loops[self.block_flow.innermost as usize].start;
                if address.scale != 0 || !(free || self.is_private(base)) {
                    break;
                }
                (address.index, address.scale) = (index, scale);
            }
            base = inner;
        }
        self.add_address(Address { base: Some(base), ..address })
    }

    #[inline(always)]
    fn add_constant_index(&self, address: &mut Address, index: Value, scale: u32) -> bool {
        let Some(index) = self.immediate(index) else { return false };
        let offset = i64::from(index) * i64::from(scale) + i64::from(address.offset);
        let fits = offset.abs() < MAX_FOLDED_OFFSET;
        if fits {
            address.offset = offset as i32;
        }
        fits
    }

    #[inline]
    pub(super) fn add_address(&mut self, address: Address) -> AddressId {
        if let Some(base) = address.base {
            self.read(base);
        }
        if address.scale != 0 {
            self.read(address.index);
        }
        self.selection.addresses.push(address);
        AddressId(self.selection.addresses.len() as u32 - 1)
    }

    pub(super) fn store(&mut self, pointer: Value, offset: i32, value: Value, volatile: bool) {
        let address = self.address(pointer, offset);
        match self.as_update(pointer, offset, value).filter(|_| !volatile) {
            Some((alu, operand)) => {
                let operand = self.simple_operand(operand);
                self.push(self.ty(value), Operation::Update(alu, address, operand));
            }
            None => self.store_at(address, value),
        }
    }

    pub(super) fn atomic(
        &mut self,
        operation: Atomic,
        ty: Type,
        pointer: Value,
        operands: &[Value],
    ) {
        let address = self.address(pointer, 0);
        let (expected, value) = match (operation, operands) {
            // Every atomic write is locked, so a plain load is sequentially consistent.
            (Atomic::LOAD, []) => return self.push(ty, Operation::Load(address)),
            (Atomic::STORE | Atomic::ADD | Atomic::SWAP, &[value]) => (value, value),
            (Atomic::COMPARE_SWAP, &[expected, value]) => (expected, value),
            _ => unreachable!("`atomic {operation}` has no instruction"),
        };
        self.read(value);
        if expected != value {
            self.read(expected);
        }
        self.push(self.ty(value), Operation::Atomic { operation, address, value, expected });
        if operation == Atomic::COMPARE_SWAP {
            self.clobber(RAX.set());
        }
    }

    pub(super) fn store_at(&mut self, address: AddressId, value: Value) {
        let ty = self.ty(value);
        if let Some(bits) = self.immediate(value).filter(|_| !ty.is_vector()) {
            // The integer type of the same size.
            return self.push(ty.mask(), Operation::Store(address, Operand::Immediate(bits)));
        }
        self.read(value);
        self.push(ty, Operation::Store(address, Operand::Value(value)));
    }

    /// If `value` is what is at the address, combined with another value: how, and with which.
    #[inline]
    fn as_update(&self, pointer: Value, offset: i32, value: Value) -> Option<(Alu, Value)> {
        let opcode = self.insts.opcode(value);
        let (alu, (left, right)) = (alu_of(opcode)?, self.private_binary(value, opcode)?);
        let stored = Some(Access { address: pointer, offset });
        let is_old = |operand| self.insts.load(operand) == stored && self.is_movable_load(operand);
        if is_old(left) {
            Some((alu, right))
        } else {
            (alu != Alu::Sub && is_old(right)).then_some((alu, left))
        }
    }
}

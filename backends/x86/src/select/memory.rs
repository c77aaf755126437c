//! Selects address modes and stores, and folds loads into their users.

use flan_plugin_api::ir::{Atomic, Opcode, Type, Value};

use super::Selector;
use super::arithmetic::alu_of;
use super::node::{Address, AddressId, Operand, Operation};
use crate::encoding::Alu;
use crate::registers::RAX;

/// How many nested `element`s one address absorbs. The bound keeps long chains linear.
const FOLD_DEPTH: usize = 4;

impl Selector<'_> {
    /// Whether `value` is a load that can be done by the current instruction instead.
    #[inline(always)]
    pub(super) fn is_foldable_load(&self, value: Value) -> bool {
        let inst = self.inst(value);
        inst.opcode == Opcode::LOAD && inst.flag == 0 && self.is_movable_load(value)
    }

    fn is_movable_load(&self, load: Value) -> bool {
        self.is_private_across(load, |inst| inst.ty != Type::VOID || inst.opcode == Opcode::FAIL_IF)
    }

    #[inline]
    pub(super) fn fold_load(&mut self, load: Value) -> Operand {
        let inst = self.inst(load);
        Operand::Memory(self.address(Value(inst.a), inst.c as i32))
    }

    /// Reads `pointer + offset` as an address mode.
    pub(super) fn address(&mut self, pointer: Value, offset: i32) -> AddressId {
        self.absorb(pointer, Address { base: None, index: Value(0), scale: 0, offset })
    }

    pub(super) fn element(&mut self, base: Value, index: Value, scale: u32) {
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
            let inst = self.inst(base);
            if inst.opcode != Opcode::ELEMENT {
                break;
            }
            let (index, scale) = (Value(inst.b), inst.c);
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
            base = Value(inst.a);
        }
        self.add_address(Address { base: Some(base), ..address })
    }

    #[inline(always)]
    fn add_constant_index(&self, address: &mut Address, index: Value, scale: u32) -> bool {
        let Some(index) = self.immediate(index) else { return false };
        let offset = i64::from(index) * i64::from(scale) + i64::from(address.offset);
        // Well within 32 bits, since a copy adds the offsets of its pieces.
        let fits = offset.abs() < 1 << 30;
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
        // Every atomic write is locked, so a plain load is sequentially consistent.
        let (Some(&expected), Some(&value)) = (operands.first(), operands.last()) else {
            return self.push(ty, Operation::Load(address));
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
        let operand = self.simple_operand(value);
        let ty = match (self.ty(value), operand) {
            (Type::F32, Operand::Immediate(_)) => Type::I32,
            (Type::F64, Operand::Immediate(_)) => Type::I64,
            (ty, _) => ty,
        };
        self.push(ty, Operation::Store(address, operand));
    }

    /// If `value` is what is at the address, combined with another value: how, and with which.
    #[inline]
    fn as_update(&self, pointer: Value, offset: i32, value: Value) -> Option<(Alu, Value)> {
        let alu = alu_of(self.inst(value).opcode)?;
        let (left, right) = self.private_binary(value, self.inst(value).opcode)?;
        let is_old = |operand| {
            let load = self.inst(operand);
            (load.a, load.c) == (pointer.0, offset as u32) && self.is_foldable_load(operand)
        };
        if is_old(left) {
            Some((alu, right))
        } else {
            (alu != Alu::Sub && is_old(right)).then_some((alu, left))
        }
    }
}

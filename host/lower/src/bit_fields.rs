//! Reads and writes bit-fields.
//!
//! An access touches only the bytes that hold the field's bits. The next byte may be another
//! thread's field, or the end of a page.

use flan_check::Type;
use flan_plugin_api::ir::{self, Opcode, Value};
use flan_runtime::abi::BitRange;

use crate::emit::{Address, Lowerer};
use crate::scalars::{integer_of, scalar_type};

#[derive(Clone, Copy)]
pub(crate) struct BitField {
    pub address: Address,
    pub range: BitRange,
    pub ty: Type,
}

/// One load or store of some of a bit-field's bytes.
struct Piece {
    address: Address,
    ty: ir::Type,
    /// The place in the field's value of the piece's lowest bit. It is negative for the first piece,
    /// if the field starts inside that.
    low: i32,
}

impl BitField {
    fn pieces(self) -> impl Iterator<Item = Piece> {
        let (size, mut done) = (self.range.bytes() as u32, 0);
        std::iter::from_fn(move || {
            let bytes = 1 << (size - done).min(8).checked_ilog2()?;
            let low = 8 * done as i32 - i32::from(self.range.start);
            let piece = Piece { address: self.address.plus(done), ty: integer_of(bytes), low };
            done += bytes;
            Some(piece)
        })
    }
}

impl Lowerer<'_, '_> {
    /// Shifts an `i64` left, or right if the count is negative.
    fn shifted(&mut self, value: Value, left: i32) -> Value {
        let opcode = if left < 0 { Opcode::USHR } else { Opcode::SHL };
        self.binary_with(opcode, value, left.unsigned_abs().into())
    }

    pub fn read_bits(&mut self, field: BitField) -> Value {
        let mut bits = self.word(0u64);
        for Piece { address, ty, low } in field.pieces() {
            let loaded = self.load(ty, address);
            let loaded = self.resize(loaded, ir::Type::I64, false);
            let placed = self.shifted(loaded, low);
            bits = self.binary(Opcode::OR, bits, placed);
        }
        let unused = u64::from(64 - field.range.width);
        let raised = self.binary_with(Opcode::SHL, bits, unused);
        let lowering = if field.ty.is_signed() { Opcode::SSHR } else { Opcode::USHR };
        let value = self.binary_with(lowering, raised, unused);
        self.resize(value, scalar_type(field.ty).expect("it is an integer or a bool"), false)
    }

    pub fn write_bits(&mut self, field: BitField, value: Value) {
        let mask = u64::MAX >> (64 - field.range.width);
        let value = self.resize(value, ir::Type::I64, false);
        let value = self.binary_with(Opcode::AND, value, mask);
        for Piece { address, ty, low } in field.pieces() {
            let own = if low < 0 { mask << -low } else { mask >> low };
            let old = self.load(ty, address);
            let old = self.resize(old, ir::Type::I64, false);
            let (others, new) =
                (self.binary_with(Opcode::AND, old, !own), self.shifted(value, -low));
            let merged = self.binary(Opcode::OR, others, new);
            let merged = self.resize(merged, ty, false);
            self.store(address, merged);
        }
    }
}

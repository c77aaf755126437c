//! The object, and how code reaches what is outside its own function: symbols and pooled constants.

use flan_plugin_api::elf::{self, Object, RelocationKind, Section};
use flan_plugin_api::ir::{SymbolId, THREAD_POINTER, Type, Visibility};
use flan_plugin_api::marker::Stamped;
use rustc_hash::FxHashMap;

use crate::assembler::{Assembler, Place, Referent};
use crate::encoding as x86;
use crate::registers::Register;

#[derive(Default)]
pub struct Linkage {
    pub object: Object,
    /// For each symbol: it cannot be interposed, so it is at a fixed distance from the code.
    direct: Vec<bool>,
    /// Offsets in the read-only section, by the bits and the size of what is there.
    constants: FxHashMap<(u64, u8), u32>,
    /// The same for vectors, by their bytes.
    literals: FxHashMap<Vec<u8>, u32>,
    /// Direct calls, which wait to see if this module defines their callees.
    calls: Vec<(usize, SymbolId, i32)>,
    /// The function whose calls become one instruction, if the module has it.
    pub thread_pointer: Option<SymbolId>,
}

impl Linkage {
    pub fn start(&mut self, module: &Stamped<'_>) {
        self.direct.clear();
        self.direct.extend(module.symbols().map(|symbol| symbol.visibility != Visibility::DEFAULT));
        self.object.start(self.direct.len());
        let found = module.symbols().position(|symbol| *symbol.name == *THREAD_POINTER);
        self.thread_pointer = found.map(|index| SymbolId(index as u32));
        self.constants.clear();
        self.literals.clear();
        self.calls.clear();
    }

    pub fn finish(&mut self, module: &Stamped<'_>) -> Vec<u8> {
        module.data().for_each(|data| self.object.add_data(data));
        for index in 0..self.calls.len() {
            let (field, callee, addend) = self.calls[index];
            if let Some((Section::Text, offset)) = self.object.definition(callee) {
                self.patch(field, offset, addend);
            } else {
                let callee = elf::Target::Symbol(callee);
                self.object.relocate(
                    Section::Text,
                    field,
                    RelocationKind::Call,
                    callee,
                    addend.into(),
                );
            }
        }
        self.object.finish(module.symbols())
    }

    #[inline]
    pub fn is_direct(&self, symbol: SymbolId) -> bool {
        self.direct[symbol.index()]
    }

    /// Puts a symbol's address in a register.
    pub fn address(&self, code: &mut Assembler, to: Register, symbol: SymbolId) {
        if self.is_direct(symbol) {
            code.op(x86::LEA.wide(), to, Place::Relative(Referent::Symbol(symbol), 0));
        } else {
            code.op(x86::LOAD.wide(), to, Place::Relative(Referent::Got(symbol), 0));
        }
    }

    /// Never through a PLT: lazy binding would overwrite the private convention's arguments.
    pub fn call(&self, code: &mut Assembler, callee: SymbolId) {
        if self.is_direct(callee) {
            code.call(callee);
        } else {
            code.unary(
                x86::CALL_INDIRECT,
                Type::I32,
                Place::Relative(Referent::GotCallee(callee), 0),
            );
        }
    }

    /// Eight bytes of read-only memory that hold `bits`.
    pub fn constant(&mut self, bits: u64) -> Place {
        self.pooled(bits, 8)
    }

    /// The same, as the low half of an aligned vector.
    pub fn mask(&mut self, bits: u64) -> Place {
        self.pooled(bits, 16)
    }

    /// Read-only memory that holds a constant, all of whose [`Width`](crate::registers::Width) can be read.
    pub fn typed_constant(&mut self, ty: Type, bits: u64) -> Place {
        if !ty.is_vector() {
            return self.constant(bits);
        }
        self.literal(&bits.to_le_bytes()[..ty.lane().bytes() as usize].repeat(ty.lanes() as usize))
    }

    /// Read-only memory that holds a vector, aligned to its size.
    pub fn literal(&mut self, bytes: &[u8]) -> Place {
        let offset = *self.literals.entry(bytes.into()).or_insert_with(|| {
            let offset = self.object.align(Section::ReadOnly, bytes.len());
            self.object.bytes(Section::ReadOnly).extend_from_slice(bytes);
            offset as u32
        });
        Place::Relative(Referent::ReadOnly, offset as i32)
    }

    fn pooled(&mut self, bits: u64, size: u8) -> Place {
        // The hash needs variety in the low bits, where round floats have none.
        let offset = *self.constants.entry((bits.swap_bytes(), size)).or_insert_with(|| {
            let offset = self.object.align(Section::ReadOnly, size.into());
            let bytes = u128::from(bits).to_le_bytes();
            self.object.bytes(Section::ReadOnly).extend_from_slice(&bytes[..size.into()]);
            offset as u32
        });
        Place::Relative(Referent::ReadOnly, offset as i32)
    }

    /// Makes room for a jump table, and returns its offset in the read-only section.
    pub fn reserve_table(&mut self, entries: usize) -> u32 {
        let offset = self.object.align(Section::ReadOnly, 4);
        self.object.bytes(Section::ReadOnly).resize(offset + 4 * entries, 0);
        offset as u32
    }

    /// Fills in a distance between two offsets in the code.
    #[inline]
    pub fn patch(&mut self, field: usize, target: usize, addend: i32) {
        let distance = (target.wrapping_sub(field) as i32).wrapping_add(addend);
        self.object.bytes(Section::Text)[field..field + 4].copy_from_slice(&distance.to_le_bytes());
    }

    /// Arranges for a distance to something outside the function to be filled in.
    #[inline]
    pub fn refer(&mut self, field: usize, target: Referent, addend: i32) {
        let (kind, target) = match target {
            Referent::Callee(callee) => return self.calls.push((field, callee, addend)),
            Referent::Symbol(symbol) => (RelocationKind::Relative, elf::Target::Symbol(symbol)),
            Referent::Got(symbol) => (RelocationKind::GotLoad, elf::Target::Symbol(symbol)),
            Referent::GotCallee(symbol) => (RelocationKind::GotCall, elf::Target::Symbol(symbol)),
            Referent::ReadOnly => {
                (RelocationKind::Relative, elf::Target::Section(Section::ReadOnly))
            }
            Referent::Fragment(_) => unreachable!("a function settles its own labels"),
        };
        self.object.relocate(Section::Text, field, kind, target, addend.into());
    }
}

//! Writes `.eh_frame`, with which debuggers and profilers walk through compiled frames.

use cranelift_codegen::gimli::write::{
    Address, CieId, EhFrame, EndianVec, FrameTable, RelocateWriter, Relocation as FrameRelocation,
};
use cranelift_codegen::gimli::{self, LittleEndian};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use object::write::{Object, Relocation, SectionId};
use object::{RelocationFlags, SectionKind, elf};

use crate::Fallible;

pub struct UnwindTable {
    table: FrameTable,
    common: CieId,
}

impl UnwindTable {
    pub fn new(isa: &dyn TargetIsa) -> Self {
        let mut common = isa.create_systemv_cie().expect("the target is x86-64 System V");
        common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
        let mut table = FrameTable::default();
        Self { common: table.add_cie(common), table }
    }

    /// Adds the function at this offset in the text section.
    pub fn add(&mut self, offset: u64, info: Option<UnwindInfo>) {
        if let Some(UnwindInfo::SystemV(info)) = info {
            let address = Address::Symbol { symbol: 0, addend: offset as i64 };
            self.table.add_fde(self.common, info.to_fde(address));
        }
    }

    pub fn write(&self, object: &mut Object, text: SectionId) -> Fallible {
        let mut frames =
            EhFrame(Section { bytes: EndianVec::new(LittleEndian), addresses: Vec::new() });
        self.table.write_eh_frame(&mut frames)?;
        let section =
            object.add_section(Vec::new(), b".eh_frame".into(), SectionKind::ReadOnlyData);
        object.append_section_data(section, frames.bytes.slice(), 8);
        let symbol = object.section_symbol(text);
        for address in &frames.addresses {
            let (offset, addend) = (address.offset as u64, address.addend);
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_PC32 };
            object.add_relocation(section, Relocation { offset, symbol, addend, flags })?;
        }
        Ok(())
    }
}

/// The section's bytes, and the places in them that need a function's address.
struct Section {
    bytes: EndianVec<LittleEndian>,
    addresses: Vec<FrameRelocation>,
}

impl RelocateWriter for Section {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: FrameRelocation) {
        self.addresses.push(relocation);
    }
}

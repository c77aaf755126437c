//! Writes `.eh_frame`, with which debuggers and profilers walk through compiled frames.

use cranelift_codegen::gimli::write::{
    Address, CieId, EhFrame, EndianVec, FrameTable, RelocateWriter, Relocation,
};
use cranelift_codegen::gimli::{self, LittleEndian};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use flan_plugin_api::elf::{Object, RelocationKind, Section, Target};

use crate::Fallible;

pub struct UnwindTable {
    table: FrameTable,
    common: CieId,
}

impl UnwindTable {
    pub fn new(isa: &dyn TargetIsa) -> Self {
        let mut common = isa.create_systemv_cie().expect("each target is a Linux");
        common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
        let mut table = FrameTable::default();
        Self { common: table.add_cie(common), table }
    }

    /// Adds the function at this offset in the text section.
    pub fn add(&mut self, offset: usize, info: Option<UnwindInfo>) {
        if let Some(UnwindInfo::SystemV(info)) = info {
            let address = Address::Symbol { symbol: 0, addend: offset as i64 };
            self.table.add_fde(self.common, info.to_fde(address));
        }
    }

    pub fn write(&self, object: &mut Object) -> Fallible {
        let mut frames = EhFrame(Frames { bytes: EndianVec::new(LittleEndian), addresses: vec![] });
        self.table.write_eh_frame(&mut frames)?;
        object.align(Section::Unwind, 8);
        object.bytes(Section::Unwind).extend(frames.bytes.slice());
        let (kind, text) = (RelocationKind::Relative, Target::Section(Section::Text));
        for address in &frames.addresses {
            object.relocate(Section::Unwind, address.offset, kind, text, address.addend);
        }
        Ok(())
    }
}

/// The section's bytes, and the places in them that need a function's address.
struct Frames {
    bytes: EndianVec<LittleEndian>,
    addresses: Vec<Relocation>,
}

impl RelocateWriter for Frames {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.addresses.push(relocation);
    }
}

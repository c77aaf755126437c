//! Loading a small module without the dynamic linker.
//!
//! `dlopen` and `dlclose` cost more than compiling a function does, and grow with the modules that
//! are open. Here a module is copied into recycled pages and relocated, with one system call and no
//! page fault. The price is that debuggers cannot see it.

use std::ops::Range;
use std::slice;

use object::elf::{self, R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, RelocationFlags,
    RelocationTarget, SymbolSection,
};

use super::arena::{PAGE, Pages};
use super::{exported_by_process, linked};
use crate::unwind;

const MAX_PAGES: usize = 64;

/// A loaded module. Dropping it unloads it.
pub struct Placed {
    pages: Pages,
    /// Its `flan_reload_*` symbols.
    entry_points: Vec<(Box<str>, usize)>,
}

impl Placed {
    /// None unless it is plain code and data whose imports the process already has.
    pub fn load(image: &[u8]) -> Option<Self> {
        let image = linked::bind(image).ok()?;
        let file = ElfFile64::<LittleEndian>::parse(&*image).ok()?;
        let has_thread_locals =
            file.elf_program_headers().iter().any(|it| it.p_type(LittleEndian) == elf::PT_TLS);
        let runs_code = [".init_array", ".fini_array"].map(|name| file.section_by_name(name));
        let is_aligned = file.segments().all(|segment| segment.align() <= PAGE as u64);
        let end = file.segments().map(|it| it.address().saturating_add(it.size())).max()? as usize;
        let is_plain = !has_thread_locals && runs_code.iter().all(Option::is_none) && is_aligned;
        if !is_plain || end > MAX_PAGES * PAGE {
            return None;
        }

        let functions = match file.section_by_name(".eh_frame_hdr") {
            Some(index) => unwind::entries(index.data().ok()?, index.address() as usize)?,
            None => Vec::new(),
        };
        let pages = Pages::take(end, &functions)?;
        let base = pages.addresses.start;
        // SAFETY: the pages are mapped, and are this module's alone.
        let memory = unsafe { slice::from_raw_parts_mut(base as *mut u8, end) };
        let mut placed = Self { pages, entry_points: Vec::new() };
        memory.fill(0);
        for segment in file.segments() {
            let (start, bytes) = (segment.address() as usize, segment.data().ok()?);
            memory.get_mut(start..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        }
        for (offset, relocation) in file.dynamic_relocations()? {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let target = match (r_type, relocation.target()) {
                (R_X86_64_RELATIVE, _) => base,
                (
                    R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT,
                    RelocationTarget::Symbol(index),
                ) => {
                    let table = file.dynamic_symbol_table()?;
                    let symbol = object::ObjectSymbolTable::symbol_by_index(&table, index).ok()?;
                    let own = symbol.is_definition().then(|| base + symbol.address() as usize);
                    match symbol.section() {
                        SymbolSection::Absolute => symbol.address() as usize,
                        _ => exported_by_process(symbol.name_bytes().ok()?).or(own)?,
                    }
                }
                _ => return None,
            };
            let value = target.wrapping_add_signed(relocation.addend() as isize);
            *memory.get_mut(offset as usize..)?.first_chunk_mut()? = value.to_le_bytes();
        }
        for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
            let name = symbol.name().ok().filter(|name| name.starts_with("flan_reload_"));
            placed
                .entry_points
                .extend(name.map(|name| (name.into(), base + symbol.address() as usize)));
        }
        let code = file.segments().filter(|segment| segment.permissions().executable());
        let code_size = code.map(|segment| segment.address() + segment.size()).max()? as usize;
        let writable = file.segments().filter(|segment| segment.permissions().writable());
        let is_apart =
            writable.map(|it| it.address() as usize / PAGE * PAGE).all(|at| at >= code_size);
        (is_apart && placed.pages.make_executable(code_size)).then_some(placed)
    }

    /// The addresses of all its code and data.
    pub fn address_range(&self) -> Range<usize> {
        self.pages.addresses.clone()
    }

    /// The address of one of its `flan_reload_*` symbols.
    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.entry_points.iter().find(|(own, _)| **own == *name).map(|&(_, address)| address)
    }
}

//! Loading a small module without the dynamic linker.
//!
//! `dlopen` and `dlclose` cost more than compiling a function does, and grow with the modules that
//! are open. Here a module is copied into recycled pages and relocated, with one system call and no
//! page fault. The price is that debuggers and profilers cannot see it.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::Range;
use std::{ptr, slice};

use object::elf::{self, R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian, Object, ObjectSegment, ObjectSymbol, RelocationFlags, RelocationTarget,
};
use parking_lot::Mutex;

const PAGE: usize = 4096;
const MAX_PAGES: usize = 64;
/// Pages are only paid for once they are written.
const CHUNK_SIZE: usize = 64 << 20;

static PAGES: Mutex<Pages> = Mutex::new(Pages { unused: 0..0, freed: BTreeMap::new() });

struct Pages {
    unused: Range<usize>,
    /// By size, the first addresses of the runs that modules have left.
    freed: BTreeMap<usize, Vec<usize>>,
}

/// A loaded module. Dropping it unloads it.
pub struct Placed {
    pub addresses: Range<usize>,
    /// Its `flan_reload_*` symbols.
    entry_points: Vec<(Box<str>, usize)>,
}

impl Placed {
    /// None unless it is plain code and data whose imports the process already has.
    pub fn load(image: &[u8]) -> Option<Self> {
        let file = ElfFile64::<LittleEndian>::parse(image).ok()?;
        let has_thread_locals =
            file.elf_program_headers().iter().any(|it| it.p_type(LittleEndian) == elf::PT_TLS);
        let runs_code = [".init_array", ".fini_array"].map(|name| file.section_by_name(name));
        let is_aligned = file.segments().all(|segment| segment.align() <= PAGE as u64);
        let end = file.segments().map(|it| it.address().saturating_add(it.size())).max()? as usize;
        let is_plain = !has_thread_locals && runs_code.iter().all(Option::is_none) && is_aligned;
        if !is_plain || end > MAX_PAGES * PAGE {
            return None;
        }

        let addresses = PAGES.lock().take(end.next_multiple_of(PAGE))?;
        let base = addresses.start;
        // SAFETY: the pages are mapped, and are this module's alone.
        let memory = unsafe { slice::from_raw_parts_mut(base as *mut u8, addresses.len()) };
        let mut placed = Self { addresses, entry_points: Vec::new() };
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
                    exported_by_process(symbol.name_bytes().ok()?).or(own)?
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
        (is_apart && protect(base..base + code_size, libc::PROT_EXEC)).then_some(placed)
    }

    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.entry_points.iter().find(|(own, _)| **own == *name).map(|&(_, address)| address)
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        if protect(self.addresses.clone(), libc::PROT_WRITE) {
            PAGES.lock().freed.entry(self.addresses.len()).or_default().push(self.addresses.start);
        }
    }
}

impl Pages {
    fn take(&mut self, size: usize) -> Option<Range<usize>> {
        if let Some(start) = self.freed.get_mut(&size).and_then(Vec::pop) {
            return Some(start..start + size);
        }
        if self.unused.len() < size {
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
            let chunk =
                unsafe { libc::mmap(ptr::null_mut(), CHUNK_SIZE, protection, flags, -1, 0) };
            let start = (chunk != libc::MAP_FAILED).then_some(chunk as usize)?;
            self.unused = start..start + CHUNK_SIZE;
        }
        self.unused.start += size;
        Some(self.unused.start - size..self.unused.start)
    }
}

/// Makes a module's own pages readable, and writable or executable but never both.
fn protect(pages: Range<usize>, also: i32) -> bool {
    // SAFETY: nothing runs in a module, or refers to it, while it is being loaded or dropped.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), libc::PROT_READ | also) == 0 }
}

/// What the dynamic linker would bind the name to first: its default version, in the global scope.
fn exported_by_process(name: &[u8]) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|&at| at != 0)
}

//! The pages that placed modules live in, and their unwind tables.
//!
//! An unwinder asks the dynamic linker which library holds an address, and searches that library's
//! index of functions. So an arena is the zeroed data of an empty library, whose index is written
//! here. Every unwinder then sees placed code, and none has to be told of it.
//!
//! Each page owns a fixed stretch of the index, whose entries always point into the run of pages
//! that it is in. So the index stays sorted while one run's entries change, and threads that are
//! unwinding through other runs need no lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as LE, pod};

use super::{Library, profilers};
use crate::input::Inputs;
use crate::sections::{UNWIND_INDEX, ZEROS};
use crate::{Libraries, Purpose, layout, link, unwind};

pub const PAGE: usize = layout::PAGE as usize;
/// 64 MiB. Pages are only paid for once they are written.
const ARENA_PAGES: usize = 16_384;
/// A module with more functions than this for each page takes more pages.
const ENTRIES_PER_PAGE: usize = 32;

/// An arena starts with the index: a header of three words, and entries. The header is put four
/// bytes in, so that each entry can be written by one store.
const INDEX: usize = 4;
const COUNT: usize = INDEX + 8;
const ENTRIES: usize = INDEX + 12;
/// Then comes an `.eh_frame`, whose one function has no length. Unused entries point to it.
const RECORDS: usize = ENTRIES + 8 * ENTRIES_PER_PAGE * ARENA_PAGES;
const EMPTY_RECORD: usize = RECORDS + 16;
#[rustfmt::skip]
const RECORD_BYTES: [u8; 24] = [
    12, 0, 0, 0, 0, 0, 0, 0, // a common record, with the length of its rest
    1, 0, 1, 0x78, 16, 0, 0, 0, // its version, no augmentation, units, and the return register
    20, 0, 0, 0, 20, 0, 0, 0, // a function's length and distance from that; the rest is zeros
];
/// The pages for modules follow, after room for those records with their zeros.
const FIRST_PAGE: usize = (RECORDS + 64).next_multiple_of(PAGE);
const ARENA_SIZE: usize = FIRST_PAGE + ARENA_PAGES * PAGE;

static FREE: Mutex<Free> = Mutex::new(Free { arena: 0, unused: 0..0, runs: BTreeMap::new() });

struct Free {
    /// The newest arena, and its pages that have never been taken.
    arena: usize,
    unused: Range<usize>,
    /// By size, the arena and first address of each run that a module has left.
    runs: BTreeMap<usize, Vec<(usize, usize)>>,
}

/// A run of writable pages. Dropping it gives it back.
pub struct Pages {
    arena: usize,
    pub addresses: Range<usize>,
}

impl Pages {
    /// `functions` are the offsets in the run of each function and of its unwind record, ascending.
    pub fn take(size: usize, functions: &[[usize; 2]]) -> Option<Self> {
        let count = size.div_ceil(PAGE).max((1 + functions.len()).div_ceil(ENTRIES_PER_PAGE));
        let is_sound = functions.is_sorted_by_key(|[function, _]| function)
            && functions.as_flattened().iter().all(|&offset| offset < size);
        if !is_sound || count > ARENA_PAGES {
            return None;
        }
        let size = count * PAGE;
        let mut free = FREE.lock().unwrap_or_else(PoisonError::into_inner);
        let (arena, start) = match free.runs.get_mut(&size).and_then(Vec::pop) {
            Some(run) => run,
            None => free.extend(size)?,
        };
        let pages = Self { arena, addresses: start..start + size };
        pages.describe(functions);
        // SAFETY: the count is an aligned word of the arena, which is never unmapped.
        let count = unsafe { AtomicU32::from_ptr((arena + COUNT) as *mut _) };
        count.fetch_max(pages.entries().end as u32, Ordering::Release);
        Some(pages)
    }

    /// Makes the first `size` bytes executable, and no longer writable.
    pub fn make_executable(&self, size: usize) -> bool {
        self.protect(size, libc::PROT_EXEC)
    }

    fn protect(&self, size: usize, also: i32) -> bool {
        // SAFETY: nothing runs in a module, or refers to it, while it is being loaded or dropped.
        unsafe { libc::mprotect(self.addresses.start as _, size, libc::PROT_READ | also) == 0 }
    }

    /// The numbers of its entries in the index.
    fn entries(&self) -> Range<usize> {
        let entry = |address| (address - self.arena - FIRST_PAGE) / PAGE * ENTRIES_PER_PAGE;
        entry(self.addresses.start)..entry(self.addresses.end)
    }

    /// Fills its entries: unused ones at the start of the run, and then the functions.
    fn describe(&self, functions: &[[usize; 2]]) {
        let start = self.addresses.start - self.arena;
        let functions = functions.iter().rev().map(|offsets| offsets.map(|offset| start + offset));
        let values = functions.chain(std::iter::repeat([start, EMPTY_RECORD]));
        for (number, offsets) in self.entries().rev().zip(values) {
            let [function, record] = offsets.map(|offset| (offset - INDEX) as u64);
            // SAFETY: the entry is an aligned word of the arena, which is never unmapped.
            let entry = unsafe { AtomicU64::from_ptr((self.arena + ENTRIES + 8 * number) as _) };
            entry.store(record << 32 | function, Ordering::Relaxed);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.describe(&[]);
        if profilers::is_under_perf() {
            // Its map has one name for an address, so no other code may come here.
            // SAFETY: nothing refers to the pages any more.
            unsafe {
                libc::madvise(self.addresses.start as _, self.addresses.len(), libc::MADV_DONTNEED)
            };
        } else if self.protect(self.addresses.len(), libc::PROT_WRITE) {
            let mut free = FREE.lock().unwrap_or_else(PoisonError::into_inner);
            let runs = free.runs.entry(self.addresses.len()).or_default();
            runs.push((self.arena, self.addresses.start));
        }
    }
}

impl Free {
    fn extend(&mut self, size: usize) -> Option<(usize, usize)> {
        if self.unused.len() < size {
            self.arena = load_arena()?;
            self.unused = self.arena + FIRST_PAGE..self.arena + ARENA_SIZE;
        }
        self.unused.start += size;
        Some((self.arena, self.unused.start - size))
    }
}

/// Gives the address of a new arena.
fn load_arena() -> Option<usize> {
    let (mut inputs, libraries) = (Inputs::default(), Libraries::default());
    inputs.sections.reserve(ZEROS, ARENA_SIZE as u64, PAGE as u64);
    // This gets it the program header for an index, which is then pointed at the real one.
    inputs.sections.reserve(UNWIND_INDEX, 4, 4);
    let mut image = link(inputs, &libraries, Purpose::Module).ok()?;
    let (header, rest) = pod::from_bytes_mut::<FileHeader64<LE>>(&mut image).ok()?;
    let count = header.e_phnum.get(LE).into();
    let (segments, _) = pod::slice_from_bytes_mut::<ProgramHeader64<LE>>(rest, count).ok()?;
    let data = segments.iter().rfind(|segment| segment.p_type.get(LE) == elf::PT_LOAD)?;
    let offset = data.p_vaddr.get(LE) + data.p_memsz.get(LE) - ARENA_SIZE as u64;
    let index = segments.iter_mut().find(|it| it.p_type.get(LE) == elf::PT_GNU_EH_FRAME)?;
    index.p_vaddr.set(LE, offset + INDEX as u64);
    index.p_memsz.set(LE, (RECORDS - INDEX) as u64);

    let library = Library::open(&image, libc::RTLD_LOCAL).ok()?;
    let arena = library.addresses.start + offset as usize;
    mem::forget(library);
    let header = [unwind::HEADER, ((RECORDS - INDEX - 4) as u32).to_le_bytes()];
    // SAFETY: both places are in the arena, which is writable and which nothing else knows yet.
    unsafe {
        ptr::write((arena + INDEX) as *mut _, header);
        ptr::write((arena + RECORDS) as *mut _, RECORD_BYTES);
    }
    Some(arena)
}

//! Finds the Flan function at an address, in the COFF symbol table of the executable's file.
//!
//! It runs in the fault handler, so it allocates nothing.

use core::slice;

use super::{CloseHandle, Handle, INVALID_HANDLE};
use crate::native::sys::number;

const SIGNATURE_BYTES: usize = 4;
const FILE_HEADER_BYTES: usize = 20;
const SECTION_HEADER_BYTES: usize = 40;
const SYMBOL_BYTES: usize = 18;
/// The type of a function's symbol.
const FUNCTION: usize = 0x20;
/// The longest path, in units of UTF-16.
const MAX_PATH: usize = 4096;

/// Where the DOS header has the offset of the signature.
const E_LFANEW: usize = 0x3C;
// The offsets of fields in `IMAGE_FILE_HEADER`, `IMAGE_SECTION_HEADER` and `IMAGE_SYMBOL`.
const NUMBER_OF_SECTIONS: usize = 2;
const POINTER_TO_SYMBOL_TABLE: usize = 8;
const NUMBER_OF_SYMBOLS: usize = 12;
const SIZE_OF_OPTIONAL_HEADER: usize = 16;
const VIRTUAL_SIZE: usize = 8;
const VIRTUAL_ADDRESS: usize = 12;
const SYMBOL_VALUE: usize = 8;
const SYMBOL_SECTION: usize = 12;
const SYMBOL_TYPE: usize = 14;

unsafe extern "C" {
    static __ImageBase: u8;
    fn GetModuleFileNameW(module: Handle, path: *mut u16, room: u32) -> u32;
    fn CreateFileW(
        path: *const u16,
        access: u32,
        sharing: u32,
        security: usize,
        creation: u32,
        flags: u32,
        template: Handle,
    ) -> Handle;
    fn GetFileSizeEx(file: Handle, size: &mut usize) -> i32;
    fn CreateFileMappingW(
        file: Handle,
        security: usize,
        protection: u32,
        size_high: u32,
        size_low: u32,
        name: usize,
    ) -> Handle;
    fn MapViewOfFile(mapping: Handle, access: u32, high: u32, low: u32, size: usize) -> *const u8;
    fn UnmapViewOfFile(start: *const u8) -> i32;
}

pub struct Function<'a> {
    /// Without its `flan.` prefix.
    pub name: &'a [u8],
}

/// The executable's file, once a backtrace has opened it.
#[derive(Default)]
pub struct Symbols {
    file: Option<&'static [u8]>,
}

impl Symbols {
    /// Opens the file, for [`Symbols::function`]. No other module has Flan code.
    pub fn open(&mut self, _address: usize) {
        self.file = self.file.or_else(map_executable);
    }

    /// Symbols have no size, so it is the nearest one before the address, in the same section.
    pub fn function(&self, address: usize) -> Option<Function<'_>> {
        let offset = address.checked_sub(&raw const __ImageBase as usize)?;
        let file = self.file?;
        // After the signature comes COFF's header, then the optional one, then those of the sections.
        let header = file.get(number::<4>(file, E_LFANEW)? + SIGNATURE_BYTES..)?;
        let sections =
            header.get(FILE_HEADER_BYTES + number::<2>(header, SIZE_OF_OPTIONAL_HEADER)?..)?;
        let sections = sections
            .chunks_exact(SECTION_HEADER_BYTES)
            .take(number::<2>(header, NUMBER_OF_SECTIONS)?);
        let (section, offset) = sections.zip(1..).find_map(|(section, index)| {
            let inside = offset.checked_sub(number::<4>(section, VIRTUAL_ADDRESS)?)?;
            (inside < number::<4>(section, VIRTUAL_SIZE)?).then_some((index, inside))
        })?;
        let table = file.get(number::<4>(header, POINTER_TO_SYMBOL_TABLE)?..)?;
        let (table, names) =
            table.split_at_checked(number::<4>(header, NUMBER_OF_SYMBOLS)? * SYMBOL_BYTES)?;
        let (mut records, mut nearest) = (table.chunks_exact(SYMBOL_BYTES), None);
        while let Some(symbol) = records.next() {
            let start = number::<4>(symbol, SYMBOL_VALUE)?;
            if (number::<2>(symbol, SYMBOL_SECTION)?, number::<2>(symbol, SYMBOL_TYPE)?)
                == (section, FUNCTION)
                && start <= offset
                && nearest.is_none_or(|(best, _)| best < start)
            {
                nearest = Some((start, symbol));
            }
            // Its last byte counts the records after it that are not symbols.
            records.by_ref().take(symbol[SYMBOL_BYTES - 1].into()).for_each(drop);
        }
        // A name of up to eight bytes is in the symbol itself. Otherwise four zeros come before its offset.
        let (_, symbol) = nearest?;
        let name = match number::<4>(symbol, 0)? {
            0 => names.get(number::<4>(symbol, 4)?..)?,
            _ => &symbol[..8],
        };
        Some(Function { name: name.split(|&byte| byte == 0).next()?.strip_prefix(b"flan.")? })
    }
}

fn map_executable() -> Option<&'static [u8]> {
    const GENERIC_READ: u32 = 1 << 31;
    const SHARE_ALL: u32 = 7;
    const OPEN_EXISTING: u32 = 3;
    const PAGE_READONLY: u32 = 2;
    const FILE_MAP_READ: u32 = 4;
    let (mut path, mut size) = ([0; MAX_PATH], 0);
    // SAFETY: the path ends in NUL even if it is cut short, and the view lasts until `drop`.
    unsafe {
        GetModuleFileNameW(0, path.as_mut_ptr(), MAX_PATH as u32);
        let file = CreateFileW(path.as_ptr(), GENERIC_READ, SHARE_ALL, 0, OPEN_EXISTING, 0, 0);
        if file == INVALID_HANDLE {
            return None;
        }
        GetFileSizeEx(file, &mut size);
        let mapping = CreateFileMappingW(file, 0, PAGE_READONLY, 0, 0, 0);
        let start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
        CloseHandle(mapping);
        CloseHandle(file);
        (!start.is_null()).then(|| slice::from_raw_parts(start, size))
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        if let Some(file) = self.file {
            // SAFETY: the view is ours.
            unsafe { UnmapViewOfFile(file.as_ptr()) };
        }
    }
}

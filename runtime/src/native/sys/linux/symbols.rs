//! Finds the Flan function at an address, in the symbol table of the file that is mapped there.
//!
//! It runs in the fault handler, so it allocates nothing.

use core::ffi::CStr;
use core::{ptr, slice};

use crate::native::sys::{self, LinkMap, number};

const SHT_SYMTAB: usize = 2;
const STT_FUNC: u8 = 2;
const SECTION_HEADER_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;

// The offsets of fields in `Elf64_Ehdr`, `Elf64_Shdr` and `Elf64_Sym`.
const E_SHOFF: usize = 40;
const E_SHNUM: usize = 60;
const SH_TYPE: usize = 4;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;
const SH_LINK: usize = 40;
const ST_NAME: usize = 0;
/// Its low four bits are the symbol's type.
const ST_INFO: usize = 4;
const ST_VALUE: usize = 8;
const ST_SIZE: usize = 16;

pub struct Function<'a> {
    /// Without its `flan.` prefix.
    pub name: &'a [u8],
    pub start: usize,
}

/// The files that one backtrace has opened.
#[derive(Default)]
pub struct Symbols {
    files: [Option<MappedFile>; 32],
}

impl Symbols {
    /// Opens the file that is loaded at `address`, for [`Symbols::function`].
    pub fn open(&mut self, address: usize) {
        if let Some(module) = module_at(address)
            && self.file(module).is_none()
            && let Some(free) = self.files.iter_mut().find(|file| file.is_none())
        {
            *free = MappedFile::open(module);
        }
    }

    pub fn function(&self, address: usize) -> Option<Function<'_>> {
        self.file(module_at(address)?)?.function(address)
    }

    fn file(&self, module: &LinkMap) -> Option<&MappedFile> {
        self.files.iter().flatten().find(|file| ptr::eq(file.module, module))
    }
}

fn module_at(address: usize) -> Option<&'static LinkMap> {
    let mut module = ptr::null();
    // SAFETY: `Dl_info` is four words. A module with a frame on this stack stays loaded.
    unsafe {
        sys::dladdr1(address, &mut [0; 4], &mut module, sys::RTLD_DL_LINKMAP);
        module.as_ref()
    }
}

struct MappedFile {
    module: &'static LinkMap,
    bytes: &'static [u8],
}

impl MappedFile {
    fn open(module: &'static LinkMap) -> Option<Self> {
        // SAFETY: the path is a C string, and the mapping lasts until `drop`.
        unsafe {
            // The executable's path is empty.
            let path = Some(CStr::from_ptr(module.path)).filter(|path| !path.is_empty());
            let path = path.unwrap_or(c"/proc/self/exe");
            let file = sys::open(path.as_ptr(), sys::O_RDONLY | sys::O_CLOEXEC);
            let size = usize::try_from(sys::lseek(file, 0, sys::SEEK_END)).unwrap_or(0);
            let start = sys::mmap(0, size, sys::PROT_READ, sys::MAP_PRIVATE, file, 0);
            sys::close(file);
            (start != sys::MAP_FAILED)
                .then(|| Self { module, bytes: slice::from_raw_parts(start, size) })
        }
    }

    fn function(&self, address: usize) -> Option<Function<'_>> {
        let file = self.bytes;
        let (headers, count) = (number::<8>(file, E_SHOFF)?, number::<2>(file, E_SHNUM)?);
        let header = |index: usize| file.get(headers + index * SECTION_HEADER_BYTES..);
        let contents = |header| {
            file.get(number::<8>(header, SH_OFFSET)?..)?.get(..number::<8>(header, SH_SIZE)?)
        };
        let table = (0..count)
            .filter_map(header)
            .find(|it| number::<4>(it, SH_TYPE) == Some(SHT_SYMTAB))?;
        let names = contents(header(number::<4>(table, SH_LINK)?)?)?;
        contents(table)?.chunks_exact(SYMBOL_BYTES).find_map(|symbol| {
            let start = self.module.bias.wrapping_add(number::<8>(symbol, ST_VALUE)?);
            if symbol[ST_INFO] & 0xF != STT_FUNC
                || address.wrapping_sub(start) >= number::<8>(symbol, ST_SIZE)?
            {
                return None;
            }
            let name =
                CStr::from_bytes_until_nul(names.get(number::<4>(symbol, ST_NAME)?..)?).ok()?;
            Some(Function { name: name.to_bytes().strip_prefix(b"flan.")?, start })
        })
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { sys::munmap(self.bytes.as_ptr().cast_mut(), self.bytes.len()) };
    }
}

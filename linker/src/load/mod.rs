//! Loads a shared object from memory, through the system's dynamic linker or without it.

#![allow(unsafe_code)]

mod arena;
mod image_file;
pub(crate) mod linked;
mod offered;
mod placed;
pub mod profilers;
mod thread_room;

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};

use libloading::os::unix as dl;
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader};

use crate::error::LoadError;
use crate::input::file_header;
use image_file::ImageFile;
pub use placed::Placed;
pub use thread_room::restart_if_short_of_thread_room;

/// Whether modules that are loaded later can bind to a library's exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// They cannot.
    Local,
    /// They can, in preference to their own interposable definitions.
    Global,
}

/// A loaded shared object. Dropping it unloads it.
///
/// The name that `dladdr` and debuggers see for it can be opened for as long as it is loaded.
pub struct Library {
    handle: ManuallyDrop<dl::Library>,
    file: Option<ImageFile>,
    addresses: Range<usize>,
}

/// The files of dropped libraries that the dynamic linker has kept, because they are bound to or
/// are marked to stay. Were such a file closed, its name would be reused, and `dlopen` of that
/// name would quietly give the old library.
static LINGERING: Mutex<Vec<(usize, ImageFile)>> = Mutex::new(Vec::new());

impl Library {
    /// Loads `image`, after the libraries that it lists, and binds all its imports. Its
    /// constructors, if it has any, run.
    pub fn load(image: &[u8], scope: Scope) -> Result<Self, LoadError> {
        let scope = match scope {
            Scope::Local => dl::RTLD_LOCAL,
            Scope::Global => dl::RTLD_GLOBAL,
        };
        let offer = offered::Offer::make(image)?;
        let library = Self::open(&linked::bind(image)?, scope)?;
        offer.into_iter().for_each(|offer| offer.lead_to(&library));
        Ok(library)
    }

    fn open(image: &[u8], flags: c_int) -> Result<Self, LoadError> {
        let outline = Outline::read(image).map_err(|reason| LoadError::Malformed { reason })?;
        let file = ImageFile::new(image)?;
        // SAFETY: running the image's code is what the caller asks for.
        let handle = unsafe { dl::Library::open(Some(file.name()), dl::RTLD_NOW | flags) };
        let handle = handle.map_err(|error| refusal(&error, file.name()))?.into_raw();
        outline.needed.into_iter().for_each(pin);
        let mut link_map = ptr::null::<usize>();
        // SAFETY: the handle is open, and a `link_map` starts with the load address.
        let (base, handle) = unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            (*link_map, dl::Library::from_raw(handle))
        };
        Ok(Self {
            handle: ManuallyDrop::new(handle),
            file: Some(file),
            addresses: base..base + outline.size,
        })
    }

    /// The address of something that this library exports.
    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        // A symbol may be at the very end.
        let Range { start, end } = self.addresses;
        self.lookup(name.as_bytes()).filter(|address| (start..=end).contains(&address.addr().get()))
    }

    /// Also searches the libraries that this one needs, in their order.
    fn lookup(&self, name: &[u8]) -> Option<NonNull<c_void>> {
        // SAFETY: the address is only handed on.
        NonNull::new(unsafe { self.handle.get::<*mut c_void>(name) }.ok()?.into_raw())
    }

    /// The addresses of all its code and data.
    pub fn address_range(&self) -> Range<usize> {
        self.addresses.clone()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { ManuallyDrop::drop(&mut self.handle) };
        let mut lingering = LINGERING.lock().unwrap_or_else(PoisonError::into_inner);
        // Each drop looks again at one of the older ones, so that its cost does not grow with them.
        let oldest = (!lingering.is_empty()).then(|| lingering.remove(0));
        let own = self.file.take().map(|file| (self.addresses.start, file));
        lingering.extend(
            own.into_iter().chain(oldest).filter(|(base, file)| is_loaded(*base, file.name())),
        );
    }
}

/// What must be known of an image besides what the dynamic linker tells.
struct Outline<'a> {
    size: usize,
    needed: Vec<&'a [u8]>,
}

impl<'a> Outline<'a> {
    /// Also refuses a truncated image, which would fault inside `dlopen`.
    fn read(image: &'a [u8]) -> Result<Self, String> {
        let header = file_header(image, elf::ET_DYN)?;
        let describe = |error: object::Error| error.to_string();
        let mut size = 0;
        for segment in header.program_headers(LE, image).map_err(describe)? {
            if segment.p_type(LE) == elf::PT_LOAD {
                segment.data(LE, image).map_err(|()| "it is cut short")?;
                size = size.max(segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)));
            }
        }
        let dynamic = header
            .sections(LE, image)
            .and_then(|all| all.dynamic_table(LE, image))
            .map_err(describe)?;
        let needed = dynamic.iter().filter(|entry| entry.tag == elf::DT_NEEDED);
        let needed = needed
            .map(|entry| dynamic.string(entry))
            .collect::<Result<_, _>>()
            .map_err(describe)?;
        Ok(Self { size: size as usize, needed })
    }
}

/// Keeps a library that a module has brought in for good. Its state must outlive the module.
fn pin(soname: &[u8]) {
    static PINNED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    let mut pinned = PINNED.lock().unwrap_or_else(PoisonError::into_inner);
    if !pinned.iter().any(|known| known == soname) {
        pinned.push(soname.into());
        let flags = dl::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the library is already loaded, so none of its code runs.
        drop(unsafe { dl::Library::open(Some(OsStr::from_bytes(soname)), flags) });
    }
}

fn refusal(error: &libloading::Error, name: &str) -> LoadError {
    let message = std::error::Error::source(error).unwrap_or(error).to_string();
    let reason = message.strip_prefix(name).and_then(|rest| rest.strip_prefix(": "));
    let mut reason = reason.unwrap_or(&message).to_owned();
    if reason.contains("static TLS") {
        reason += "; start the program with this library linked, or with \
                   GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES";
    }
    LoadError::Refused { reason }
}

fn is_loaded(base: usize, name: &str) -> bool {
    unsafe extern "C" fn matches(
        info: *mut libc::dl_phdr_info,
        _: usize,
        sought: *mut c_void,
    ) -> c_int {
        // SAFETY: the dynamic linker lends a valid record, and `sought` is the pair below.
        unsafe {
            let (base, name) = *sought.cast::<(usize, &str)>();
            let is_there = (*info).dlpi_addr as usize == base;
            (is_there && CStr::from_ptr((*info).dlpi_name).to_bytes() == name.as_bytes()).into()
        }
    }
    let mut sought = (base, name);
    // SAFETY: the callback is given the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(matches), (&raw mut sought).cast()) != 0 }
}

/// Whether the process that loads a module is to provide `symbol`, rather than any library.
pub(crate) fn is_left_to_process(symbol: &[u8]) -> bool {
    symbol.starts_with(b"flan.")
        || symbol.starts_with(b"flan_") && exported_by_process(symbol).is_some()
}

/// What the dynamic linker would bind the name to first: its default version, in the global scope.
fn exported_by_process(name: &[u8]) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|&at| at != 0)
}

pub(crate) fn c_library_path() -> PathBuf {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the version's text is in the C library, so `dladdr` succeeds, and names a library
    // that is never unloaded.
    let path = unsafe {
        libc::dladdr(libc::gnu_get_libc_version().cast(), info.as_mut_ptr());
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    OsStr::from_bytes(path.to_bytes()).into()
}

//! Files by their descriptors, and lines of C's `stdin`.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

pub use super::replace::replace;
use crate::abi::Site;
use crate::native::machine::Caller;
use crate::native::memory::borrow;
use crate::native::process::POLL_MILLISECONDS;
use crate::native::sys::{self, Errno};
use crate::native::threading::presence;
use crate::native::vec::RawVec;
use crate::native::{failure, output, strings};

pub(super) fn checked(result: isize) -> Result<usize, Errno> {
    usize::try_from(result).map_err(|_| sys::errno())
}

pub(super) fn retrying(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match checked(call()) {
            Err(sys::EINTR) => {}
            result => return result,
        }
    }
}

pub(super) fn open_with(path: &CStr, flags: i32, permissions: u32) -> Result<i32, Errno> {
    // SAFETY: the path is a C string.
    let open = || unsafe { sys::open(path.as_ptr(), flags | sys::O_CLOEXEC, permissions) as isize };
    retrying(open).map(|descriptor| descriptor as i32)
}

pub fn write_all(descriptor: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and length are a slice's.
        let count = retrying(|| unsafe { sys::write(descriptor, bytes.as_ptr(), bytes.len()) })?;
        bytes = &bytes[count..];
    }
    Ok(())
}

/// Opens a file to read it, or else to append to it, which may create it.
pub fn open(path: &CStr, appends: bool) -> Result<i32, Errno> {
    let flags = if appends { sys::O_WRONLY | sys::O_CREAT | sys::O_APPEND } else { sys::O_RDONLY };
    open_with(path, flags, 0o666)
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { sys::access(path.as_ptr(), 0) == 0 }
}

/// Gives how many bytes it read, which is 0 at the end.
///
/// # Safety
/// There is that much room.
pub unsafe fn read(descriptor: i32, to: *mut u8, room: usize) -> Result<usize, Errno> {
    // SAFETY: as the caller promises.
    retrying(|| unsafe { sys::read(descriptor, to, room) })
}

/// In a protected call, waits until a read would not block, and notices interrupts meanwhile.
pub fn wait_for_input(descriptor: i32, site: Site, caller: Caller) {
    while descriptor >= 0 && failure::protection().is_some() {
        failure::poll(site, caller);
        let mut request = sys::Poll { descriptor, events: sys::POLLIN, returned: 0 };
        // SAFETY: there is one request.
        let wait = || unsafe { sys::poll(&mut request, 1, POLL_MILLISECONDS as i32) };
        let ready = checked(presence::blocking(wait) as isize);
        if !matches!(ready, Ok(0) | Err(sys::EINTR)) {
            break;
        }
    }
}

/// Fills an empty input buffer, or gives false at the end of input.
///
/// # Safety
/// The stream is open.
unsafe fn refill(file: *mut sys::File, site: Site, caller: Caller) -> bool {
    // Whoever is at the other end may be waiting for a prompt.
    output::flush();
    loop {
        // SAFETY: the stream is open.
        unsafe {
            wait_for_input(sys::fileno(file), site, caller);
            let byte = sys::getc(file);
            if byte >= 0 {
                return sys::ungetc(byte, file) >= 0;
            }
            let interrupted = sys::ferror(file) != 0 && sys::errno() == sys::EINTR;
            sys::clearerr(file);
            if !interrupted {
                return false;
            }
        }
        failure::poll(site, caller);
    }
}

/// Appends the next line of `stdin`, with its line break.
///
/// # Safety
/// `line` is a Vec of bytes.
pub unsafe fn read_line(line: &mut RawVec, site: Site, caller: Caller) {
    loop {
        let file = sys::stdin.load(Relaxed);
        // SAFETY: the stream is open, and its buffer is read under its lock, as `getc_unlocked`
        // reads it. The Vec grows only outside the lock, since that may signal.
        unsafe {
            if (*file).read_next >= (*file).read_end && !refill(file, site, caller) {
                break;
            }
            line.reserve_bytes(site, 1);
            sys::flockfile(file);
            let next = (*file).read_next;
            let buffered = ((*file).read_end as usize).saturating_sub(next as usize);
            let some = borrow(next, buffered.min(line.capacity - line.len));
            let end = strings::find(some, b"\n").map(|index| index + 1);
            let count = end.unwrap_or(some.len());
            line.len += sys::fread_unlocked(line.items.add(line.len), 1, count, file);
            sys::funlockfile(file);
            if end.is_some() {
                break;
            }
        }
    }
}

//! Whole files, and lines of standard input.

mod replace;

use alloc::ffi::CString;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::machine::Caller;
use super::memory::{Slice, borrow};
use super::process::POLL_MILLISECONDS;
use super::threading::presence;
use super::vec::RawVec;
use super::{failure, output, strings, sys};
use crate::abi::Site;

/// An error number.
type Errno = i32;

fn checked(result: isize) -> Result<usize, Errno> {
    usize::try_from(result).map_err(|_| sys::errno())
}

fn retrying(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match checked(call()) {
            Err(sys::EINTR) => {}
            result => return result,
        }
    }
}

fn open(path: &CStr, flags: i32, permissions: u32) -> Result<i32, Errno> {
    // SAFETY: the path is a C string.
    let open = || unsafe { sys::open(path.as_ptr(), flags | sys::O_CLOEXEC, permissions) as isize };
    retrying(open).map(|descriptor| descriptor as i32)
}

fn write_all(descriptor: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and length are a slice's.
        let count = retrying(|| unsafe { sys::write(descriptor, bytes.as_ptr(), bytes.len()) })?;
        bytes = &bytes[count..];
    }
    Ok(())
}

/// Opens a file, and stores its descriptor. Each of these functions gives 0 or an error number.
///
/// The prelude closes it with a `defer`, since reading may signal or be interrupted.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_open(path: Slice<u8>, appends: bool, descriptor: &mut i32) -> Errno {
    let Ok(path) = CString::new(&*path) else { return sys::EINVAL };
    let flags = if appends { sys::O_WRONLY | sys::O_CREAT | sys::O_APPEND } else { sys::O_RDONLY };
    if appends {
        // The file may be standard output, by another name.
        output::flan_before_c();
        output::flush();
    }
    open(&path, flags, 0o666).map(|opened| *descriptor = opened).err().unwrap_or(0)
}

entry! {
    /// Appends the rest of a file to a `(Vec u8)`.
    unsafe fn flan_file_read(site: Site, descriptor: i32, bytes: &mut RawVec) -> Errno {
        let caller = Caller::of_entry();
        loop {
            // SAFETY: it is a Vec of bytes, and `read` is given only its spare room.
            let read = unsafe {
                bytes.reserve_bytes(site, 512);
                wait_for_input(descriptor, site, caller);
                let (end, room) = (bytes.items.add(bytes.len), bytes.capacity - bytes.len);
                retrying(|| sys::read(descriptor, end, room))
            };
            match read {
                Ok(0) => return 0,
                Ok(count) => bytes.len += count,
                Err(errno) => return errno,
            }
        }
    }
}

/// Writes all of a string to a file.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_write(descriptor: i32, string: Slice<u8>) -> Errno {
    write_all(descriptor, &string).err().unwrap_or(0)
}

/// `file-exists?`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_exists(path: Slice<u8>) -> bool {
    // SAFETY: the path is a C string.
    CString::new(&*path).is_ok_and(|path| unsafe { sys::access(path.as_ptr(), 0) } == 0)
}

/// In a protected call, waits until a read would not block, and notices interrupts meanwhile.
fn wait_for_input(descriptor: i32, site: Site, caller: Caller) {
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

entry! {
    /// Appends the next line of C's `stdin`, with its line break, to a `(Vec u8)`.
    unsafe fn flan_read_line(site: Site, line: &mut RawVec) {
        let caller = Caller::of_entry();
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
        static STARTED: AtomicBool = AtomicBool::new(false);
        // SAFETY: the mark is within the line.
        unsafe {
            if !STARTED.load(Relaxed) && line.bytes().starts_with("\u{FEFF}".as_bytes()) {
                line.len -= 3;
                line.items.copy_from(line.items.add(3), line.len);
            }
        }
        STARTED.store(true, Relaxed);
    }
}

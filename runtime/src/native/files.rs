//! Whole files, and lines of standard input.

use alloc::ffi::CString;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::machine::Caller;
use super::memory::Slice;
use super::output;
use super::sys::{self, Errno, files};
use super::vec::RawVec;
use crate::abi::Site;

/// A read has room for at least so many bytes.
const LEAST_READ: usize = 512;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// Comes before a file is written, since it may be standard output by another name.
fn flush_output() {
    output::flan_before_c();
    output::flush();
}

/// Opens a file, and stores its descriptor. Each of these functions gives 0 or an error number.
///
/// The prelude closes it with a `defer`, since reading may signal or be interrupted.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_open(path: Slice<u8>, appends: bool, descriptor: &mut i32) -> Errno {
    let Ok(path) = CString::new(&*path) else { return sys::EINVAL };
    if appends {
        flush_output();
    }
    files::open(&path, appends).map(|opened| *descriptor = opened).err().unwrap_or(0)
}

entry! {
    /// Appends the rest of a file to a `(Vec u8)`.
    unsafe fn flan_file_read(site: Site, descriptor: i32, bytes: &mut RawVec) -> Errno {
        let caller = Caller::of_entry();
        loop {
            // SAFETY: it is a Vec of bytes, and `read` is given only its spare room.
            let read = unsafe {
                bytes.reserve_bytes(site, LEAST_READ);
                files::wait_for_input(descriptor, site, caller);
                let (end, room) = (bytes.items.add(bytes.len), bytes.capacity - bytes.len);
                files::read(descriptor, end, room)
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
    files::write_all(descriptor, &string).err().unwrap_or(0)
}

/// `write-file`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_replace(path: Slice<u8>, content: Slice<u8>) -> Errno {
    let Ok(path) = CString::new(&*path) else { return sys::EINVAL };
    flush_output();
    files::replace(&path, &content).err().unwrap_or(0)
}

/// `file-exists?`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_file_exists(path: Slice<u8>) -> bool {
    CString::new(&*path).is_ok_and(|path| files::exists(&path))
}

entry! {
    /// Appends the next line of C's `stdin`, with its line break, to a `(Vec u8)`. The first loses
    /// its byte order mark.
    unsafe fn flan_read_line(site: Site, line: &mut RawVec) {
        // SAFETY: it is a Vec of bytes.
        unsafe { files::read_line(line, site, Caller::of_entry()) };
        static STARTED: AtomicBool = AtomicBool::new(false);
        // SAFETY: the mark is within the line.
        unsafe {
            if !STARTED.load(Relaxed) && line.bytes().starts_with(BYTE_ORDER_MARK) {
                line.len -= BYTE_ORDER_MARK.len();
                line.items.copy_from(line.items.add(BYTE_ORDER_MARK.len()), line.len);
            }
        }
        STARTED.store(true, Relaxed);
    }
}

//! What the core uses of the system. The stand-alone object cannot depend on the `libc` crate.
//!
//! Standard C is here. For the rest, each system has a module that gives the same names.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "windows", path = "windows/mod.rs")]
mod system;

use core::ffi::c_char;

pub use self::system::*;

/// The smallest page of any target.
pub const PAGE: usize = 4096;

/// In the nanoseconds that [`now`], [`sleep`] and [`wait_on`] count.
pub const MILLISECOND: i64 = 1_000_000;

/// An error number.
pub type Errno = i32;

pub const EINTR: Errno = 4;
pub const EINVAL: Errno = 22;

pub const FULLY_BUFFERED: i32 = 0;

unsafe extern "C" {
    pub safe fn malloc(size: usize) -> *mut u8;
    pub safe fn calloc(count: usize, size: usize) -> *mut u8;
    pub fn realloc(block: *mut u8, size: usize) -> *mut u8;
    pub fn free(block: *mut u8);

    pub fn memchr(bytes: *const u8, byte: i32, len: usize) -> *const u8;
    pub safe fn strerror(errno: Errno) -> *const c_char;

    pub fn fwrite(bytes: *const u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn fflush(file: *mut File) -> i32;
    pub fn ferror(file: *mut File) -> i32;
    pub fn clearerr(file: *mut File);
    pub fn getc(file: *mut File) -> i32;
    pub fn setvbuf(file: *mut File, buffer: *mut u8, mode: i32, size: usize) -> i32;

    pub safe fn isatty(descriptor: i32) -> i32;
    pub safe fn exit(status: i32) -> !;
    pub safe fn _exit(status: i32) -> !;
}

/// The little-endian number of `N` bytes at `offset` in an executable's file.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<usize> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(offset..)?.get(..N)?);
    Some(usize::from_le_bytes(word))
}

pub fn errno() -> Errno {
    // SAFETY: the C library gives the address of this thread's errno.
    unsafe { *errno_address() }
}

pub fn set_errno(errno: Errno) {
    // SAFETY: as in `errno`.
    unsafe { *errno_address() = errno }
}

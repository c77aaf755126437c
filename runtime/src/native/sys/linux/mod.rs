//! Linux with glibc. What differs between its processors is in `processor`.

pub mod debugger;
pub mod faults;
pub mod files;
pub mod frames;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;
mod replace;
mod symbols;
mod threads;

use core::ffi::{CStr, c_char, c_void};
use core::ops::Range;
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

use self::processor::SYS_RT_SIGPROCMASK;
pub use self::processor::SignalContext;
pub use self::symbols::Symbols;
pub use self::threads::*;
use super::{Errno, PAGE, errno, free};
use crate::abi::hash_step;
use crate::native::memory::borrow;

pub const ENOENT: i32 = 2;
pub const EFAULT: i32 = 14;
pub const EEXIST: i32 = 17;
pub const EFBIG: i32 = 27;
pub const ENOSPC: i32 = 28;
pub const ERANGE: i32 = 34;
pub const EDQUOT: i32 = 122;

pub const O_RDONLY: i32 = 0;
pub const O_WRONLY: i32 = 1;
pub const O_CREAT: i32 = 0o100;
pub const O_EXCL: i32 = 0o200;
pub const O_APPEND: i32 = 0o2000;
pub const O_CLOEXEC: i32 = 0o2_000_000;
pub const SEEK_SET: i32 = 0;
pub const SEEK_CUR: i32 = 1;
pub const SEEK_END: i32 = 2;
pub const S_IFMT: u32 = 0o170_000;
pub const S_IFREG: u32 = 0o100_000;
pub const FALLOC_FL_KEEP_SIZE: i32 = 1;

pub const PROT_NONE: i32 = 0;
pub const PROT_READ: i32 = 1;
pub const PROT_WRITE: i32 = 2;
pub const MAP_PRIVATE: i32 = 2;
pub const MAP_ANONYMOUS: i32 = 0x20;
pub const MAP_FAILED: *mut u8 = usize::MAX as *mut u8;
pub const MADV_HUGEPAGE: i32 = 14;

pub const SIGILL: i32 = 4;
pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGFPE: i32 = 8;
pub const SIGSEGV: i32 = 11;
pub const SIGPIPE: i32 = 13;
pub const SIGALRM: i32 = 14;
pub const SIG_UNBLOCK: i32 = 1;
pub const SS_ONSTACK: i32 = 1;
pub const SA_SIGINFO: i32 = 4;
pub const SA_ONSTACK: i32 = 0x0800_0000;
pub const SA_NODEFER: i32 = 0x4000_0000;
pub const SS_DISABLE: i32 = 2;

pub const CLOCK_MONOTONIC: i32 = 1;
pub const POLLIN: i16 = 1;
pub const RTLD_NOW: i32 = 2;
pub const RTLD_DL_LINKMAP: i32 = 2;

/// The start of `FILE`, which is ABI because `getc_unlocked` inlines it. It is only ever read, to
/// learn what input is buffered, for which glibc has no function.
#[repr(C)]
pub struct File {
    flags: i32,
    pub read_next: *const u8,
    pub read_end: *const u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SignalAction {
    pub handler: usize,
    pub mask: [u64; 16],
    pub flags: i32,
    pub restorer: usize,
}

#[repr(C)]
pub struct SignalInfo {
    signal: i32,
    errno: i32,
    pub code: i32,
    pub address: usize,
}

#[repr(C)]
#[derive(Default)]
pub struct SignalStack {
    pub start: usize,
    pub flags: i32,
    pub size: usize,
}

#[repr(C)]
#[derive(Default)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: i64,
}

#[repr(C)]
pub struct Poll {
    pub descriptor: i32,
    pub events: i16,
    pub returned: i16,
}

/// The start of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    pub path: *const c_char,
}

unsafe extern "C" {
    pub safe static stdin: AtomicPtr<File>;
    pub safe static stdout: AtomicPtr<File>;
    pub safe static stderr: AtomicPtr<File>;
    pub safe static __libc_single_threaded: AtomicU8;

    #[link_name = "aligned_alloc"]
    pub safe fn allocate_aligned(alignment: usize, size: usize) -> *mut u8;
    pub fn mmap(at: usize, size: usize, access: i32, flags: i32, file: i32, from: i64) -> *mut u8;
    pub fn munmap(start: *mut u8, size: usize) -> i32;
    pub fn mprotect(start: *mut u8, size: usize, access: i32) -> i32;
    pub fn madvise(start: *mut u8, size: usize, advice: i32) -> i32;

    pub fn memmem(bytes: *const u8, len: usize, part: *const u8, part_len: usize) -> *const u8;

    pub fn fwrite_unlocked(bytes: *const u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn fread_unlocked(to: *mut u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn __flbf(file: *mut File) -> i32;
    pub fn __fbufsize(file: *mut File) -> usize;
    pub fn ftrylockfile(file: *mut File) -> i32;
    pub fn fileno(file: *mut File) -> i32;
    pub fn ungetc(byte: i32, file: *mut File) -> i32;
    pub fn flockfile(file: *mut File);
    pub fn funlockfile(file: *mut File);

    pub fn open(path: *const c_char, flags: i32, ...) -> i32;
    pub fn close(descriptor: i32) -> i32;
    pub fn read(descriptor: i32, to: *mut u8, len: usize) -> isize;
    pub fn write(descriptor: i32, from: *const u8, len: usize) -> isize;
    pub fn rename(from: *const c_char, to: *const c_char) -> i32;
    pub fn unlink(path: *const c_char) -> i32;
    pub fn flistxattr(descriptor: i32, names: *mut u8, size: usize) -> isize;
    pub safe fn fchmod(descriptor: i32, mode: u32) -> i32;
    pub safe fn fchown(descriptor: i32, owner: u32, group: u32) -> i32;
    pub safe fn ftruncate(descriptor: i32, size: i64) -> i32;
    pub safe fn fallocate(descriptor: i32, mode: i32, offset: i64, len: i64) -> i32;
    pub fn access(path: *const c_char, mode: i32) -> i32;
    pub safe fn lseek(descriptor: i32, offset: i64, whence: i32) -> i64;
    pub fn poll(descriptors: &mut Poll, count: u64, milliseconds: i32) -> i32;

    pub safe fn clock_gettime(clock: i32, time: &mut Time) -> i32;
    pub safe fn nanosleep(time: &Time, left: Option<&mut Time>) -> i32;
    pub safe fn quick_exit(status: i32) -> !;
    pub safe fn __cxa_atexit(action: extern "C" fn(), argument: usize, module: usize) -> i32;
    pub safe fn getpid() -> i32;
    pub safe fn alarm(seconds: u32) -> u32;
    pub fn syscall(number: i64, ...) -> i64;
    #[link_name = "__errno_location"]
    pub(super) safe fn errno_address() -> *mut Errno;

    pub fn sigaction(signal: i32, new: &SignalAction, old: Option<&mut SignalAction>) -> i32;
    pub fn sigaltstack(new: Option<&SignalStack>, old: Option<&mut SignalStack>) -> i32;
    pub safe fn sigprocmask(how: i32, new: &[u64; 16], old: Option<&mut [u64; 16]>) -> i32;
    pub fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub safe fn raise(signal: i32) -> i32;
    pub fn dladdr1(at: usize, info: &mut [usize; 4], map: &mut *const LinkMap, flags: i32) -> i32;
    safe fn getauxval(kind: u64) -> *const [u64; 2];
}

/// Maps fresh, zeroed, writable pages.
pub fn map_pages(size: usize) -> Option<*mut u8> {
    // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
    let start =
        unsafe { mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
    (start != MAP_FAILED).then_some(start)
}

/// Maps pages that read as zeros, and take no memory until [`make_writable`] is given them.
pub fn map_readable(size: usize) -> Option<*mut u8> {
    // SAFETY: as in `map_pages`.
    let start = unsafe { mmap(0, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
    (start != MAP_FAILED).then_some(start)
}

/// # Safety
/// The pages are part of what [`map_readable`] gave.
pub unsafe fn make_writable(start: *mut u8, size: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { mprotect(start, size, PROT_READ | PROT_WRITE) == 0 }
}

/// Whether the page that holds `address` can be read.
pub fn is_readable(address: usize) -> bool {
    let page = address & !(PAGE - 1);
    // SAFETY: the kernel reads a new mask of 8 bytes from the page, and only then finds that -1 is no
    // operation, so nothing changes.
    page != 0
        && unsafe {
            syscall(SYS_RT_SIGPROCMASK, -1, page, 0usize, 8usize) == 0 || errno() != EFAULT
        }
}

/// As [`map_pages`], at a multiple of `size`.
pub fn map_aligned_pages(size: usize) -> Option<*mut u8> {
    let mapping = map_pages(2 * size)? as usize;
    let start = mapping.next_multiple_of(size);
    // SAFETY: both ends are ours and unused.
    unsafe {
        munmap(mapping as *mut u8, start - mapping);
        munmap((start + size) as *mut u8, mapping + size - start);
    }
    Some(start as *mut u8)
}

/// # Safety
/// They are all that one call of [`map_pages`] gave, and are not used again.
pub unsafe fn unmap_pages(start: *mut u8, size: usize) {
    // SAFETY: as the caller promises.
    unsafe { munmap(start, size) };
}

pub fn prefer_huge_pages(start: *mut u8, size: usize) {
    // All of its pages, since a mapping that advice has split cannot grow in place.
    let lead = start as usize % PAGE;
    // SAFETY: only advice.
    unsafe { madvise(start.wrapping_sub(lead), lead + size, MADV_HUGEPAGE) };
}

/// # Safety
/// The block is from [`allocate_aligned`], and is not used again.
pub unsafe fn free_aligned(block: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { free(block) }
}

/// Whether the word before `address` could be the one that glibc keeps before each of its blocks: a
/// size, with flags in its low three bits. Before a large block of ours that has been freed, that word
/// is 1 or 2, or else a link in one of malloc's lists, and neither passes for a size.
#[cold]
pub fn could_be_mallocs(address: usize) -> bool {
    const ALIGNMENT: usize = 16;
    const FLAGS: usize = 7;
    const LIKELY_SIZES: Range<usize> = 2 * ALIGNMENT..1 << 40;
    let word = address - size_of::<usize>();
    // SAFETY: it is aligned, and can be read.
    let size = is_readable(word).then(|| unsafe { (word as *const usize).read() } & !FLAGS);
    size.is_some_and(|it| it.is_multiple_of(ALIGNMENT) && LIKELY_SIZES.contains(&it))
}

/// Where `part` first is in `bytes`, or null.
#[inline]
pub fn find_bytes(bytes: &[u8], part: &[u8]) -> *const u8 {
    // SAFETY: the pointers and lengths are slices'.
    unsafe { memmem(bytes.as_ptr(), bytes.len(), part.as_ptr(), part.len()) }
}

/// A random number, which is the same on every thread of this process.
pub fn process_secret() -> u64 {
    const AT_RANDOM: u64 = 25;
    // SAFETY: the kernel gives each process sixteen random bytes.
    let random = unsafe { getauxval(AT_RANDOM).read_unaligned() };
    // glibc makes a secret of each half, and the two mixed give away neither.
    random.into_iter().fold(0, hash_step)
}

const NANOSECONDS: i64 = 1_000_000_000;

impl Time {
    fn from_nanoseconds(nanoseconds: i64) -> Self {
        Self { seconds: nanoseconds / NANOSECONDS, nanoseconds: nanoseconds % NANOSECONDS }
    }
}

/// Nanoseconds on the monotonic clock.
pub fn now() -> i64 {
    let mut now = Time::default();
    clock_gettime(CLOCK_MONOTONIC, &mut now);
    now.seconds * NANOSECONDS + now.nanoseconds
}

/// It may return early.
pub fn sleep(nanoseconds: i64) {
    nanosleep(&Time::from_nanoseconds(nanoseconds), None);
}

/// Follows a write that has failed. SIGPIPE has ended the program already, unless it handles that.
pub fn end_if_pipe_is_closed() {}

/// Readies a process that is a Flan program.
pub fn start_program() {
    // SAFETY: the default action needs no handler. With it a closed pipe ends the program quietly,
    // even if its parent ignores the signal.
    unsafe { sigaction(SIGPIPE, &SignalAction::default(), None) };
}

/// The program's name and arguments.
///
/// # Safety
/// These are the arguments of C's `main`.
pub unsafe fn arguments(
    count: i32,
    arguments: *const *const c_char,
) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: as the caller promises.
    unsafe { borrow(arguments, count as usize).iter().map(|&it| CStr::from_ptr(it).to_bytes()) }
}

/// Has `exit` call `action`, and tells whether it will.
pub fn at_exit(action: extern "C" fn()) -> bool {
    __cxa_atexit(action, 0, 0) == 0
}

#[inline]
pub fn standard_output() -> *mut File {
    stdout.load(Relaxed)
}

#[inline]
pub fn standard_error() -> *mut File {
    stderr.load(Relaxed)
}

/// Writes to standard error's descriptor, which has no lock.
pub fn write_error(bytes: &[u8]) {
    // SAFETY: the pointer and length are a slice's.
    unsafe { write(2, bytes.as_ptr(), bytes.len()) };
}

/// Whether standard output waits for a full buffer.
pub fn is_output_fully_buffered() -> bool {
    // SAFETY: the stream is open. One that is unbuffered has a buffer of one byte.
    unsafe { __flbf(standard_output()) == 0 && __fbufsize(standard_output()) > 1 }
}

/// Locks standard output for good, unless another thread has it.
pub fn seize_output() -> bool {
    // SAFETY: the stream is open.
    unsafe { ftrylockfile(standard_output()) == 0 }
}

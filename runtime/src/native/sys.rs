//! What the core uses of glibc on x86-64. The stand-alone object cannot depend on the `libc` crate.

use core::ffi::{c_char, c_void};
use core::sync::atomic::{AtomicPtr, AtomicU8};

pub const PAGE: usize = 4096;

pub const ENOENT: i32 = 2;
pub const EINTR: i32 = 4;
pub const EFAULT: i32 = 14;
pub const EEXIST: i32 = 17;
pub const EINVAL: i32 = 22;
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
pub const SYS_FSTAT: i64 = 5;
pub const SYS_LSTAT: i64 = 6;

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
pub const SYS_RT_SIGPROCMASK: i64 = 14;

pub const CLOCK_MONOTONIC: i32 = 1;
pub const POLLIN: i16 = 1;
pub const FULLY_BUFFERED: i32 = 0;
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

/// The kernel's `struct stat`.
#[repr(C)]
#[derive(Default)]
pub struct Status {
    device: u64,
    inode: u64,
    pub links: u64,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    special_device: u64,
    pub size: i64,
    rest: [u64; 11],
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

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    flags: u64,
    link: usize,
    stack: SignalStack,
    pub registers: [usize; 23],
    pub floats: Option<&'static FloatState>,
}

/// The start of what `fxsave` writes.
#[repr(C)]
pub struct FloatState {
    pub x87_control: u16,
    rest_of_x87: [u16; 11],
    pub mxcsr: u32,
}

pub const REG_RBP: usize = 10;
pub const REG_RSP: usize = 15;
pub const REG_RIP: usize = 16;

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

/// `pthread_mutex_t`. All zeros is an unlocked one.
pub type Mutex = [u64; 5];

unsafe extern "C" {
    pub safe static stdin: AtomicPtr<File>;
    pub safe static stdout: AtomicPtr<File>;
    pub safe static stderr: AtomicPtr<File>;
    pub safe static __libc_single_threaded: AtomicU8;

    pub safe fn malloc(size: usize) -> *mut u8;
    pub safe fn calloc(count: usize, size: usize) -> *mut u8;
    pub safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    pub fn realloc(block: *mut u8, size: usize) -> *mut u8;
    pub fn free(block: *mut u8);
    pub fn mmap(at: usize, size: usize, access: i32, flags: i32, file: i32, from: i64) -> *mut u8;
    pub fn munmap(start: *mut u8, size: usize) -> i32;
    pub fn mprotect(start: *mut u8, size: usize, access: i32) -> i32;
    pub fn madvise(start: *mut u8, size: usize, advice: i32) -> i32;

    pub fn memchr(bytes: *const u8, byte: i32, len: usize) -> *const u8;
    pub fn memmem(bytes: *const u8, len: usize, part: *const u8, part_len: usize) -> *const u8;
    pub safe fn strerror(errno: i32) -> *const c_char;

    pub fn fwrite(bytes: *const u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn fwrite_unlocked(bytes: *const u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn fread_unlocked(to: *mut u8, size: usize, count: usize, file: *mut File) -> usize;
    pub fn __flbf(file: *mut File) -> i32;
    pub fn __fbufsize(file: *mut File) -> usize;
    pub fn ftrylockfile(file: *mut File) -> i32;
    pub fn fflush(file: *mut File) -> i32;
    pub fn ferror(file: *mut File) -> i32;
    pub fn clearerr(file: *mut File);
    pub fn fileno(file: *mut File) -> i32;
    pub fn getc(file: *mut File) -> i32;
    pub fn ungetc(byte: i32, file: *mut File) -> i32;
    pub fn flockfile(file: *mut File);
    pub fn funlockfile(file: *mut File);
    pub fn setvbuf(file: *mut File, buffer: *mut u8, mode: i32, size: usize) -> i32;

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
    pub safe fn isatty(descriptor: i32) -> i32;
    pub fn poll(descriptors: &mut Poll, count: u64, milliseconds: i32) -> i32;

    pub safe fn clock_gettime(clock: i32, time: &mut Time) -> i32;
    pub safe fn nanosleep(time: &Time, left: Option<&mut Time>) -> i32;
    pub safe fn exit(status: i32) -> !;
    pub safe fn quick_exit(status: i32) -> !;
    pub safe fn __cxa_atexit(action: extern "C" fn(), argument: usize, module: usize) -> i32;
    pub safe fn getpid() -> i32;
    pub safe fn alarm(seconds: u32) -> u32;
    pub safe fn _exit(status: i32) -> !;
    pub fn syscall(number: i64, ...) -> i64;
    safe fn __errno_location() -> *mut i32;

    pub fn sigaction(signal: i32, new: &SignalAction, old: Option<&mut SignalAction>) -> i32;
    pub fn sigaltstack(new: Option<&SignalStack>, old: Option<&mut SignalStack>) -> i32;
    pub safe fn sigprocmask(how: i32, new: &[u64; 16], old: Option<&mut [u64; 16]>) -> i32;
    pub fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub safe fn raise(signal: i32) -> i32;
    pub fn dladdr1(at: usize, info: &mut [usize; 4], map: &mut *const LinkMap, flags: i32) -> i32;

    pub safe fn pthread_self() -> usize;
    pub safe fn pthread_getattr_np(thread: usize, attributes: &mut [u64; 7]) -> i32;
    pub fn pthread_attr_getstack(attributes: &[u64; 7], start: &mut usize, size: &mut usize)
    -> i32;
    pub fn pthread_attr_destroy(attributes: &mut [u64; 7]) -> i32;
    pub fn pthread_mutex_lock(mutex: *mut Mutex) -> i32;
    pub fn pthread_mutex_unlock(mutex: *mut Mutex) -> i32;
    pub safe fn pthread_key_create(key: &mut u32, at_exit: extern "C" fn(*mut c_void)) -> i32;
    pub safe fn pthread_setspecific(key: u32, value: usize) -> i32;
}

pub fn errno() -> i32 {
    // SAFETY: glibc gives the address of this thread's errno.
    unsafe { *__errno_location() }
}

pub fn set_errno(errno: i32) {
    // SAFETY: as in `errno`.
    unsafe { *__errno_location() = errno }
}

/// Maps fresh, zeroed, writable pages.
pub fn map_pages(size: usize) -> Option<*mut u8> {
    // SAFETY: an anonymous mapping at an address of the kernel's choice disturbs nothing.
    let start =
        unsafe { mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
    (start != MAP_FAILED).then_some(start)
}

/// Whether the page that holds `address` can be read.
pub fn is_readable(address: usize) -> bool {
    let page = address & !(PAGE - 1);
    // SAFETY: the kernel reads the new mask, then rejects the operation: nothing changes.
    page != 0
        && unsafe {
            syscall(SYS_RT_SIGPROCMASK, -1, page, 0usize, 8usize) == 0 || errno() != EFAULT
        }
}

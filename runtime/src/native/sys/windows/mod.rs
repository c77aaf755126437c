//! Windows, with the C library that MinGW-w64 links.
//!
//! Flan's text is UTF-8 and the system's is UTF-16. The system allows a surrogate without its
//! partner, and that is written as UTF-8 would write it, so every name survives a round trip.

pub mod debugger;
pub mod faults;
pub mod files;
pub mod frames;
mod maths;
mod symbols;
mod threads;

use alloc::vec::Vec;
use core::ffi::c_char;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use core::{ptr, slice};

pub use self::symbols::Symbols;
pub use self::threads::*;
use super::{Errno, setvbuf};
use crate::abi::{HASH_MULTIPLIER, hash_step};

/// C's `FILE`.
pub enum File {}

type Handle = isize;
const INVALID_HANDLE: Handle = -1;
const INFINITE: u32 = u32::MAX;

const MEM_COMMIT: u32 = 0x1000;
const MEM_RESERVE: u32 = 0x2000;
const MEM_RELEASE: u32 = 0x8000;
const PAGE_NOACCESS: u32 = 1;
const PAGE_READWRITE: u32 = 4;
const PAGE_GUARD: u32 = 0x100;

/// `MEMORY_BASIC_INFORMATION`.
#[repr(C)]
#[derive(Default)]
struct Region {
    start: usize,
    allocation: usize,
    first_protection: u32,
    size: usize,
    state: u32,
    protection: u32,
    kind: u32,
}

unsafe extern "C" {
    #[link_name = "_errno"]
    pub(super) safe fn errno_address() -> *mut Errno;
    /// This C library has no `quick_exit`, and so nothing that it would run.
    #[link_name = "_exit"]
    pub safe fn quick_exit(status: i32) -> !;
    #[link_name = "fwrite"]
    pub fn fwrite_unlocked(bytes: *const u8, size: usize, count: usize, file: *mut File) -> usize;
    #[link_name = "_aligned_free"]
    pub fn free_aligned(block: *mut u8);
    safe fn _aligned_malloc(size: usize, alignment: usize) -> *mut u8;
    safe fn _get_heap_handle() -> Handle;
    safe fn __acrt_iob_func(descriptor: u32) -> *mut File;
    safe fn _setmode(descriptor: i32, mode: i32) -> i32;
    safe fn atexit(action: extern "C" fn()) -> i32;
    safe fn rand_s(number: &mut u32) -> Errno;
    fn wcslen(text: *const u16) -> usize;
    fn __wgetmainargs(
        count: &mut i32,
        arguments: &mut *const *const u16,
        environment: &mut *const *const u16,
        expands_wildcards: i32,
        start_info: &mut i32,
    ) -> i32;

    fn VirtualAlloc(at: usize, size: usize, kind: u32, protection: u32) -> *mut u8;
    fn VirtualFree(start: *mut u8, size: usize, kind: u32) -> i32;
    fn VirtualQuery(address: usize, region: &mut Region, size: usize) -> usize;
    fn HeapValidate(heap: Handle, flags: u32, block: usize) -> i32;
    safe fn QueryPerformanceCounter(count: &mut i64) -> i32;
    safe fn QueryPerformanceFrequency(frequency: &mut i64) -> i32;
    safe fn Sleep(milliseconds: u32);
    fn CreateWaitableTimerExW(security: usize, name: usize, flags: u32, access: u32) -> Handle;
    fn SetWaitableTimer(
        timer: Handle,
        due: &i64,
        period: i32,
        action: usize,
        argument: usize,
        resumes: i32,
    ) -> i32;
    fn WaitForSingleObject(object: Handle, milliseconds: u32) -> u32;
    fn CloseHandle(object: Handle) -> i32;
    safe fn GetLastError() -> u32;
    safe fn GetStdHandle(which: i32) -> Handle;
    fn WriteFile(file: Handle, bytes: *const u8, len: u32, count: &mut u32, at: usize) -> i32;
    safe fn GetConsoleOutputCP() -> u32;
    safe fn SetConsoleOutputCP(code_page: u32) -> i32;
}

/// The name by which compiled code asks for `errno`, which is glibc's.
#[unsafe(no_mangle)]
extern "C" fn __errno_location() -> *mut Errno {
    errno_address()
}

/// Maps fresh, zeroed, writable pages.
pub fn map_pages(size: usize) -> Option<*mut u8> {
    map_at(0, size)
}

/// Pages that read as zeros. They are writable already, since Windows charges for them in any case.
pub fn map_readable(size: usize) -> Option<*mut u8> {
    map_pages(size)
}

/// # Safety
/// The pages are part of what [`map_readable`] gave.
pub unsafe fn make_writable(_start: *mut u8, _size: usize) -> bool {
    true
}

fn map_at(address: usize, size: usize) -> Option<*mut u8> {
    // SAFETY: reserving fails where anything is mapped.
    let start = unsafe { VirtualAlloc(address, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    (!start.is_null()).then_some(start)
}

/// As [`map_pages`], at a multiple of `size`.
pub fn map_aligned_pages(size: usize) -> Option<*mut u8> {
    // Part of a reservation cannot be released, so a larger one finds the place and is given up.
    // Another thread may take that place meanwhile.
    const TRIES: usize = 16;
    (0..TRIES).find_map(|_| {
        // SAFETY: the reservation is new, and is released unused.
        let room = unsafe {
            let room = VirtualAlloc(0, 2 * size, MEM_RESERVE, PAGE_NOACCESS).as_mut()?;
            VirtualFree(room, 0, MEM_RELEASE);
            ptr::from_mut(room) as usize
        };
        map_at(room.next_multiple_of(size), size)
    })
}

/// # Safety
/// They are all that one call of [`map_pages`] gave, and are not used again.
pub unsafe fn unmap_pages(start: *mut u8, _size: usize) {
    // SAFETY: as the caller promises.
    unsafe { VirtualFree(start, 0, MEM_RELEASE) };
}

/// Large pages need a privilege that programs seldom have.
pub fn prefer_huge_pages(_start: *mut u8, _size: usize) {}

/// Whether the page that holds `address` can be read.
pub fn is_readable(address: usize) -> bool {
    let mut region = Region::default();
    // SAFETY: that is the size of the answer.
    unsafe { VirtualQuery(address, &mut region, size_of::<Region>()) };
    region.state == MEM_COMMIT && region.protection & (PAGE_NOACCESS | PAGE_GUARD) == 0
}

pub fn allocate_aligned(alignment: usize, size: usize) -> *mut u8 {
    _aligned_malloc(size, alignment)
}

/// Whether one of malloc's blocks starts at `address`.
#[cold]
pub fn could_be_mallocs(address: usize) -> bool {
    // SAFETY: it changes nothing, and the page is there.
    is_readable(address) && unsafe { HeapValidate(_get_heap_handle(), 0, address) } != 0
}

/// Where `part` first is in `bytes`, or null. A rolling hash keeps the time linear.
pub fn find_bytes(bytes: &[u8], part: &[u8]) -> *const u8 {
    let Some(first) = bytes.get(..part.len()) else { return ptr::null() };
    let add = |hash: u64, &byte: &u8| hash.wrapping_mul(HASH_MULTIPLIER).wrapping_add(byte.into());
    let weight = part.iter().fold(1_u64, |weight, _| weight.wrapping_mul(HASH_MULTIPLIER));
    let (wanted, mut hash) = (part.iter().fold(0, add), first.iter().fold(0, add));
    let mut rest = bytes;
    while hash != wanted || !rest.starts_with(part) {
        let Some(next) = rest.get(part.len()) else { return ptr::null() };
        hash = add(hash, next).wrapping_sub(weight.wrapping_mul(rest[0].into()));
        rest = &rest[1..];
    }
    rest.as_ptr()
}

/// A random number, which is the same on every thread of this process.
pub fn process_secret() -> u64 {
    static SECRET: AtomicU64 = AtomicU64::new(0);
    let mut halves = [0; 2];
    halves.iter_mut().for_each(|half| _ = rand_s(half));
    let new = halves.into_iter().map(u64::from).fold(0, hash_step) | 1;
    SECRET.compare_exchange(0, new, Relaxed, Relaxed).err().unwrap_or(new)
}

/// Nanoseconds on the monotonic clock.
pub fn now() -> i64 {
    const NANOSECONDS: i64 = 1_000_000_000;
    let (mut count, mut frequency) = (0, 1);
    QueryPerformanceCounter(&mut count);
    QueryPerformanceFrequency(&mut frequency);
    count / frequency * NANOSECONDS + count % frequency * NANOSECONDS / frequency
}

/// Rounds up to what the system's waits take.
fn milliseconds(nanoseconds: i64) -> u32 {
    (nanoseconds as u64).div_ceil(1_000_000).min((INFINITE - 1).into()) as u32
}

/// It may return early.
pub fn sleep(nanoseconds: i64) {
    const HIGH_RESOLUTION: u32 = 2;
    const TIMER_ALL_ACCESS: u32 = 0x1F_0003;
    // SAFETY: the timer is new, and is closed once.
    unsafe {
        // `Sleep` counts in ticks of 15.6 ms, which is a whole frame. Before 2018 there was no other way.
        let timer = CreateWaitableTimerExW(0, 0, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
        if timer == 0 {
            return Sleep(milliseconds(nanoseconds));
        }
        // A negative time is from now, in tenths of a microsecond.
        if SetWaitableTimer(timer, &-(nanoseconds / 100 + 1), 0, 0, 0, 0) != 0 {
            WaitForSingleObject(timer, INFINITE);
        }
        CloseHandle(timer);
    }
}

/// The console's code page as the program found it. The console outlasts the program.
static FIRST_CODE_PAGE: AtomicU32 = AtomicU32::new(0);

/// Readies a process that is a Flan program: its streams carry UTF-8, and translate nothing.
pub fn start_program() {
    const UTF_8: u32 = 65001;
    const UNBUFFERED: i32 = 4;
    extern "C" fn restore_console() {
        SetConsoleOutputCP(FIRST_CODE_PAGE.load(Relaxed));
    }
    (0..3).for_each(|descriptor| _ = _setmode(descriptor, files::O_BINARY));
    // SAFETY: the stream is open. This C library buffers it unless it is a console.
    unsafe { setvbuf(standard_error(), ptr::null_mut(), UNBUFFERED, 0) };
    FIRST_CODE_PAGE.store(GetConsoleOutputCP(), Relaxed);
    if SetConsoleOutputCP(UTF_8) != 0 {
        at_exit(restore_console);
    }
}

/// The program's name and arguments. Those of C's `main` have lost what the code page lacks.
///
/// # Safety
/// No other thread is asking for them.
pub unsafe fn arguments(_: i32, _: *const *const c_char) -> impl Iterator<Item = Vec<u8>> {
    let (mut count, mut arguments, mut environment) = (0, ptr::null(), ptr::null());
    // SAFETY: it gives that many strings, which last, or leaves the count at 0.
    unsafe {
        __wgetmainargs(&mut count, &mut arguments, &mut environment, 0, &mut 0);
        let texts = (0..count as usize).map(move |index| *arguments.add(index));
        texts.map(|text| narrow(slice::from_raw_parts(text, wcslen(text))))
    }
}

fn narrow(text: &[u16]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for decoded in char::decode_utf16(text.iter().copied()) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(unit) => {
                bytes.extend([0xED, 0x80 | (unit >> 6) as u8 & 0x3F, 0x80 | unit as u8 & 0x3F])
            }
        }
    }
    bytes
}

/// The inverse of [`narrow`], with a NUL at the end. Other bytes that are not UTF-8 give nothing.
fn wide(mut bytes: &[u8]) -> Option<Vec<u16>> {
    let mut units = Vec::new();
    while let Some(chunk) = bytes.utf8_chunks().next() {
        units.extend(chunk.valid().encode_utf16());
        bytes = match bytes[chunk.valid().len()..] {
            [] => &[],
            [0xED, high @ 0xA0..=0xBF, low @ 0x80..=0xBF, ref rest @ ..] => {
                units.push(0xD000 | u16::from(high & 0x3F) << 6 | u16::from(low & 0x3F));
                rest
            }
            _ => return None,
        };
    }
    units.push(0);
    Some(units)
}

/// Has `exit` call `action`, and tells whether it will.
pub fn at_exit(action: extern "C" fn()) -> bool {
    atexit(action) == 0
}

pub fn standard_output() -> *mut File {
    __acrt_iob_func(1)
}

pub fn standard_error() -> *mut File {
    __acrt_iob_func(2)
}

/// Follows a write that has failed. Windows has no SIGPIPE, so this ends the program as that would.
pub fn end_if_pipe_is_closed() {
    const ERROR_BROKEN_PIPE: u32 = 109;
    const ERROR_NO_DATA: u32 = 232;
    const ERROR_PIPE_NOT_CONNECTED: u32 = 233;
    const AS_AFTER_SIGPIPE: i32 = 141;
    if matches!(GetLastError(), ERROR_BROKEN_PIPE | ERROR_NO_DATA | ERROR_PIPE_NOT_CONNECTED) {
        quick_exit(AS_AFTER_SIGPIPE);
    }
}

/// Writes to standard error's handle, which has no lock.
pub fn write_error(bytes: &[u8]) {
    const STD_ERROR_HANDLE: i32 = -12;
    let len = bytes.len().try_into().unwrap_or(u32::MAX);
    // SAFETY: there are that many bytes.
    unsafe { WriteFile(GetStdHandle(STD_ERROR_HANDLE), bytes.as_ptr(), len, &mut 0, 0) };
}

/// Whether it is certain that standard output waits for a full buffer. This C library does not say.
pub fn is_output_fully_buffered() -> bool {
    false
}

/// Tells whether standard output may be flushed after a fault. Its lock cannot be tried, so the wait
/// for it is bounded instead.
pub fn seize_output() -> bool {
    crate::native::failure::end_in_any_case();
    true
}

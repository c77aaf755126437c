//! Files by the C library's descriptors, and lines of its `stdin`.

use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{__acrt_iob_func, GetLastError, GetStdHandle, Handle, narrow, wide};
use crate::abi::Site;
use crate::native::lock::Lock;
use crate::native::machine::Caller;
use crate::native::output;
use crate::native::sys::{self, EINVAL, Errno};
use crate::native::vec::RawVec;

const ENOENT: Errno = 2;
const EACCES: Errno = 13;
const EISDIR: Errno = 21;

const O_RDONLY: i32 = 0;
const O_WRONLY: i32 = 1;
const O_APPEND: i32 = 8;
const O_NOINHERIT: i32 = 0x80;
const O_CREAT: i32 = 0x100;
const O_TRUNC: i32 = 0x200;
const O_EXCL: i32 = 0x400;
pub(super) const O_BINARY: i32 = 0x8000;
const READ_AND_WRITE: i32 = 0x180;

const INVALID_ATTRIBUTES: u32 = u32::MAX;
const DIRECTORY: u32 = 0x10;
const REPARSE_POINT: u32 = 0x400;
const FILE_TYPE_DISK: u32 = 1;
/// The most that one call reads or writes, since it counts in an `int`.
const MAX_TRANSFER: usize = 1 << 30;

unsafe extern "C" {
    fn _wopen(path: *const u16, flags: i32, ...) -> i32;
    fn _wunlink(path: *const u16) -> i32;
    fn _read(descriptor: i32, to: *mut u8, len: u32) -> i32;
    fn _write(descriptor: i32, from: *const u8, len: u32) -> i32;
    fn _close(descriptor: i32) -> i32;
    fn _get_osfhandle(descriptor: i32) -> Handle;
    fn GetFileType(file: Handle) -> u32;
    fn GetFullPathNameW(path: *const u16, room: u32, full: *mut u16, name: usize) -> u32;
    fn GetFileAttributesW(path: *const u16) -> u32;
    fn ReplaceFileW(
        old: *const u16,
        new: *const u16,
        backup: usize,
        flags: u32,
        exclude: usize,
        reserved: usize,
    ) -> i32;
    fn MoveFileW(from: *const u16, to: *const u16) -> i32;
    safe fn GetCurrentProcessId() -> u32;
    fn GetConsoleMode(console: Handle, mode: &mut u32) -> i32;
    fn ReadConsoleW(console: Handle, to: *mut u16, room: u32, count: &mut u32, _: usize) -> i32;
}

/// A name as the system takes it.
struct Path(Vec<u16>);

impl Path {
    /// It is made absolute, with backslashes: Wine can replace no other, and only such a path can be long.
    fn new(bytes: &[u8]) -> Result<Self, Errno> {
        let (given, mut full) = (wide(bytes).ok_or(EINVAL)?, Vec::new());
        loop {
            // SAFETY: the path ends in NUL, and there is that much room.
            let len = unsafe {
                GetFullPathNameW(given.as_ptr(), full.len() as u32, full.as_mut_ptr(), 0) as usize
            };
            match len {
                0 => return Err(ENOENT),
                // It has asked for room, with the NUL.
                _ if len >= full.len() => full.resize(len + 1, 0),
                _ => return Ok(Self(without_limit(&full[..=len]))),
            }
        }
    }

    fn attributes(&self) -> Option<u32> {
        // SAFETY: the path ends in NUL.
        Some(unsafe { GetFileAttributesW(self.0.as_ptr()) }).filter(|&it| it != INVALID_ATTRIBUTES)
    }

    fn has(&self, attribute: u32) -> bool {
        self.attributes().is_some_and(|all| all & attribute != 0)
    }

    fn open(&self, flags: i32) -> Result<i32, Errno> {
        // SAFETY: the path ends in NUL.
        match checked(unsafe {
            _wopen(self.0.as_ptr(), flags | O_BINARY | O_NOINHERIT, READ_AND_WRITE)
        }) {
            Err(EACCES) if self.has(DIRECTORY) => Err(EISDIR),
            opened => opened.map(|descriptor| descriptor as i32),
        }
    }

    /// Makes a file that is not there yet, whole or not at all.
    fn create(&self, content: &[u8]) -> Result<(), Errno> {
        write_and_close(self.open(O_WRONLY | O_CREAT | O_EXCL)?, content)
            .inspect_err(|_| self.remove())
    }

    fn remove(&self) {
        // SAFETY: the path ends in NUL.
        unsafe { _wunlink(self.0.as_ptr()) };
    }
}

/// An absolute path, with the prefix that lets it be longer than `MAX_PATH` if it needs that.
fn without_limit(full: &[u16]) -> Vec<u16> {
    const MAX_PATH: usize = 260;
    let starts_with = |start: &str| start.encode_utf16().eq(full.iter().copied().take(start.len()));
    let (prefix, rest) = match full {
        _ if full.len() <= MAX_PATH || starts_with(r"\\?\") || starts_with(r"\\.\") => ("", full),
        [_, _, share @ ..] if starts_with(r"\\") => (r"\\?\UNC\", share),
        _ => (r"\\?\", full),
    };
    prefix.encode_utf16().chain(rest.iter().copied()).collect()
}

fn checked(result: i32) -> Result<usize, Errno> {
    usize::try_from(result).map_err(|_| sys::errno())
}

/// Opens a file to read it, or else to append to it, which may create it.
pub fn open(path: &CStr, appends: bool) -> Result<i32, Errno> {
    Path::new(path.to_bytes())?.open(if appends { O_WRONLY | O_CREAT | O_APPEND } else { O_RDONLY })
}

pub fn exists(path: &CStr) -> bool {
    Path::new(path.to_bytes()).is_ok_and(|path| path.attributes().is_some())
}

/// Gives how many bytes it read, which is 0 at the end.
///
/// # Safety
/// There is that much room.
pub unsafe fn read(descriptor: i32, to: *mut u8, room: usize) -> Result<usize, Errno> {
    // SAFETY: as the caller promises.
    checked(unsafe { _read(descriptor, to, room.min(MAX_TRANSFER) as u32) })
}

/// Only a live program can be interrupted, and none runs here.
pub fn wait_for_input(_descriptor: i32, _: Site, _: Caller) {}

pub fn write_all(descriptor: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let len = bytes.len().min(MAX_TRANSFER) as u32;
        // SAFETY: there are that many bytes.
        bytes = &bytes[checked(unsafe { _write(descriptor, bytes.as_ptr(), len) })?..];
    }
    Ok(())
}

fn write_and_close(descriptor: i32, content: &[u8]) -> Result<(), Errno> {
    let written = write_all(descriptor, content);
    // SAFETY: the caller has given it up.
    written.and(checked(unsafe { _close(descriptor) }).map(drop))
}

/// Replaces a file's content, so that a failure leaves the old. A finished copy takes the file's place,
/// and the system gives it the file's attributes and permissions. A device or a link is written through.
pub fn replace(name: &CStr, content: &[u8]) -> Result<(), Errno> {
    const ERROR_UNABLE_TO_MOVE_REPLACEMENT: u32 = 1176;
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let (name, path) = (name.to_bytes(), Path::new(name.to_bytes())?);
    let file = match path.open(O_WRONLY) {
        Err(ENOENT) => return path.create(content),
        opened => opened?,
    };
    // SAFETY: it was just opened, and is closed once.
    unsafe {
        if GetFileType(_get_osfhandle(file)) != FILE_TYPE_DISK {
            return write_and_close(file, content);
        }
        _close(file);
    }
    if path.has(REPARSE_POINT) {
        return write_and_close(path.open(O_WRONLY | O_TRUNC)?, content);
    }
    let folder = name.iter().rposition(|byte| b"/\\:".contains(byte)).map_or(0, |at| at + 1);
    let own = format!(".flan-{}-{}.tmp", GetCurrentProcessId(), COUNT.fetch_add(1, Relaxed));
    let copy = Path::new(&[&name[..folder], own.as_bytes()].concat())?;
    copy.create(content)?;
    // SAFETY: both paths end in NUL.
    unsafe {
        if ReplaceFileW(path.0.as_ptr(), copy.0.as_ptr(), 0, 0, 0, 0) != 0 {
            return Ok(());
        }
        // After this error alone the old file is gone, and the copy is all that is left.
        if GetLastError() == ERROR_UNABLE_TO_MOVE_REPLACEMENT {
            return (MoveFileW(copy.0.as_ptr(), path.0.as_ptr()) != 0).then_some(()).ok_or(EACCES);
        }
    }
    copy.remove();
    Err(EACCES)
}

/// Appends the next line of `stdin`, with its line break.
///
/// # Safety
/// `line` is a Vec of bytes.
pub unsafe fn read_line(line: &mut RawVec, site: Site, _: Caller) {
    const STD_INPUT_HANDLE: i32 = -10;
    /// Keeps two threads from sharing a line. The Vec grows outside it, since that may signal.
    static TURN: Lock<()> = Lock::new(());
    // Whoever is at the other end may be waiting for a prompt.
    output::flush();
    let input = GetStdHandle(STD_INPUT_HANDLE);
    // SAFETY: it only asks about the handle.
    let is_console = unsafe { GetConsoleMode(input, &mut 0) } != 0;
    let text = TURN.with(|()| if is_console { console_line(input) } else { stream_line() });
    // SAFETY: as the caller promises.
    unsafe { line.append(site, &text) };
}

fn stream_line() -> Vec<u8> {
    let (stream, mut text) = (__acrt_iob_func(0), Vec::new());
    // SAFETY: the stream is open.
    unsafe {
        while text.last() != Some(&b'\n')
            && let Ok(byte) = u8::try_from(sys::getc(stream))
        {
            text.push(byte);
        }
        sys::clearerr(stream);
    }
    text
}

/// The C library would lose the characters that the console's code page lacks.
fn console_line(console: Handle) -> Vec<u8> {
    /// Ctrl+Z at the start of a line.
    const END_OF_INPUT: u16 = 0x1A;
    let (mut text, mut unit, mut count) = (Vec::new(), 0, 0);
    // SAFETY: there is room for one unit.
    while unit != u16::from(b'\n')
        && unsafe { ReadConsoleW(console, &mut unit, 1, &mut count, 0) } != 0
        && count == 1
    {
        text.push(unit);
    }
    if text.first() == Some(&END_OF_INPUT) { Vec::new() } else { narrow(&text) }
}

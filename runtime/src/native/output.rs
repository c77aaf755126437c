//! Where text goes: C's standard streams, so that the order with C's output holds, or a Vec.

use core::fmt::{self, Write};
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::failure::FAILED;
use super::vec::{RawVec, copy_bytes};
use super::{machine, process, sys};
use crate::abi::{STDERR, STDOUT, Site};

/// `STDOUT`, `STDERR`, or the address of a `(Vec u8)`. Only compiled code makes one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Sink(u64);

impl Sink {
    #[inline]
    pub fn write(self, bytes: &[u8]) {
        match self.0 {
            STDOUT => write_stdout(bytes),
            STDERR => Stderr.write(bytes),
            // SAFETY: any other sink is a Vec of bytes.
            vec => unsafe { (*(vec as *mut RawVec)).append(Site(0), bytes) },
        }
    }

    /// Whether a write may move these bytes, because they are in the Vec that it writes to.
    pub fn holds(self, bytes: &[u8]) -> bool {
        // SAFETY: as in `write`.
        self.0 > STDERR
            && unsafe { (*(self.0 as *const RawVec)).bytes() }
                .as_ptr_range()
                .contains(&bytes.as_ptr())
    }
}

/// Set if only one thread uses `stdout`, though the process has had others.
pub static ONE_WRITER: AtomicBool = AtomicBool::new(false);

#[inline]
fn write_stdout(bytes: &[u8]) {
    let file = sys::stdout.load(Relaxed);
    // SAFETY: with one thread, this is what `putc_unlocked` does. A line-buffered stream never
    // shows any room, so it always goes through libc.
    unsafe {
        if (sys::__libc_single_threaded.load(Relaxed) != 0 || ONE_WRITER.load(Relaxed))
            && (bytes.len() as isize) < (*file).write_end as isize - (*file).write_next as isize
        {
            copy_bytes(bytes.as_ptr(), (*file).write_next, bytes.len());
            (*file).write_next = (*file).write_next.add(bytes.len());
        } else {
            write_stream(file, bytes);
        }
    }
}

#[inline(never)]
unsafe fn write_stream(file: *mut sys::File, bytes: &[u8]) {
    let Some((first, last)) = bytes.first().zip(bytes.last()) else { return };
    machine::probe_stack();
    // SAFETY: the stream is open. The reads make a bad string fault here, before libc takes its
    // lock.
    unsafe {
        ptr::read_volatile(first);
        ptr::read_volatile(last);
        sys::fwrite(bytes.as_ptr(), 1, bytes.len(), file);
    }
}

pub struct Stderr;

impl Stderr {
    #[inline(never)]
    pub fn write(&mut self, bytes: &[u8]) {
        // Both streams often lead to one place, where the order should hold.
        flush();
        // SAFETY: the stream is open.
        unsafe { write_stream(sys::stderr.load(Relaxed), bytes) }
    }
}

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

/// Gives standard output a large buffer, unless it is a terminal.
pub fn start() {
    const BUFFER: usize = 64 << 10;
    if sys::isatty(1) == 0 {
        // SAFETY: the buffer is never freed.
        unsafe {
            sys::setvbuf(
                sys::stdout.load(Relaxed),
                sys::malloc(BUFFER),
                sys::FULLY_BUFFERED,
                BUFFER,
            )
        };
    }
}

/// Sends what standard output has buffered.
pub fn flush() {
    machine::probe_stack();
    // SAFETY: the stream is open.
    unsafe { sys::fflush(sys::stdout.load(Relaxed)) };
}

/// `flush`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_flush() {
    flush();
}

/// Flushes, and gives the status to exit with: output that was lost is a failure.
pub fn finish(status: i32) -> i32 {
    let file = sys::stdout.load(Relaxed);
    // SAFETY: the stream is open.
    let (last_failed, any_failed) = unsafe { (sys::fflush(file) != 0, sys::ferror(file) != 0) };
    if !any_failed {
        return status;
    }
    let reason = process::flan_describe_errno(sys::errno());
    Stderr.write(b"error: could not write to standard output");
    if last_failed {
        Stderr.write(b": ");
        Stderr.write(&reason);
    }
    Stderr.write(b"\n");
    if status == 0 { FAILED } else { status }
}

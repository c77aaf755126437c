//! Where text goes: C's standard streams, so that the order with C's output holds, or a Vec.
//!
//! Most of the cost of a short write is the call of `fwrite`. So while one thread alone can print,
//! and `stdout` is fully buffered anyway, text gathers here. It is handed to `stdout` before any C
//! runs, since compiled code then calls [`flan_before_c`]. Otherwise each thread keeps the parts of
//! a `print` until the last, and writes them in one call.

use core::cell::UnsafeCell;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::{mem, ptr, slice};

use super::failure::FAILED;
use super::late_bound::LateBound;
use super::threading::belongings;
use super::vec::{RawVec, copy_bytes};
use super::{machine, process, sys, thread};
use crate::abi::{STDERR, STDOUT, Site, UNFINISHED};

const STDOUT_PART: u64 = STDOUT + UNFINISHED;
const STDERR_PART: u64 = STDERR + UNFINISHED;

/// A stream, perhaps `UNFINISHED`, or the address of a `(Vec u8)`. Only compiled code makes one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Sink(u64);

impl Sink {
    #[inline]
    pub fn write(self, bytes: &[u8]) {
        match self.0 {
            STDOUT | STDOUT_PART => write_stdout(bytes, self.0 == STDOUT),
            STDERR | STDERR_PART => {
                write_whole(bytes, self.0 == STDERR, |text| Stderr::Stream.write(text))
            }
            // SAFETY: compiled code gives the address of a `(Vec u8)` for any other sink.
            vec => unsafe { (*(vec as *mut RawVec)).append(Site(0), bytes) },
        }
    }

    /// Whether a write may move these bytes, because they are in the Vec that it writes to.
    pub fn holds(self, bytes: &[u8]) -> bool {
        // SAFETY: as in `write`.
        self.0 > STDERR_PART
            && unsafe { (*(self.0 as *const RawVec)).bytes() }
                .as_ptr_range()
                .contains(&bytes.as_ptr())
    }
}

/// Set if only one thread uses `stdout`, though the process has had others.
pub static ONE_WRITER: AtomicBool = AtomicBool::new(false);

/// Small enough to stay in the first-level cache.
const CAPACITY: usize = 8 << 10;

/// The text is `bytes[sent..len]`. Only the thread whose `output_limit` allows it adds to it.
struct Gathered {
    bytes: UnsafeCell<[u8; CAPACITY]>,
    len: AtomicUsize,
    /// A signal handler may hand the text over in the middle of a write, so that leaves `len` alone.
    sent: AtomicUsize,
}

// SAFETY: text is gathered only while no other thread can print.
unsafe impl Sync for Gathered {}

static GATHERED: Gathered = Gathered {
    bytes: UnsafeCell::new([0; CAPACITY]),
    len: AtomicUsize::new(0),
    sent: AtomicUsize::new(0),
};

/// Whether this is a program's own process, which hands over what is gathered as it ends.
static MAY_GATHER: AtomicBool = AtomicBool::new(false);

/// How `flan dev` gives an evaluation's output to its sender.
pub struct Diversion {
    /// Takes text for [`STDOUT`] or [`STDERR`], or gives false to leave it to C's stream.
    pub write: fn(u64, &[u8]) -> bool,
    /// Is called when a thread whose `output_limit` is [`NOTICE_C`] is about to call C.
    pub before_c: fn(),
}

/// As an `output_limit`, it leaves no room for text.
pub const NOTICE_C: usize = 1;

static DIVERSION: LateBound<&Diversion> = LateBound::new();

pub fn divert(diversion: Option<&'static Diversion>) {
    DIVERSION.set(diversion);
}

#[inline]
fn write_stdout(bytes: &[u8], is_last: bool) {
    if !gather(bytes) {
        write_ungathered(bytes, is_last);
    }
}

#[inline(never)]
fn write_ungathered(bytes: &[u8], is_last: bool) {
    if MAY_GATHER.load(Relaxed) && has_one_writer() {
        write_past_limit(bytes);
    } else {
        write_whole(bytes, is_last, write_past_limit);
    }
}

/// Keeps a part of a `print`, or with the last one gives them all to `write`.
#[inline(never)]
fn write_whole(bytes: &[u8], is_last: bool, write: fn(&[u8])) {
    machine::probe_stack();
    // It is taken out meanwhile, since a signal handler may print too.
    let mut text = belongings::if_any(|own| mem::take(&mut own.unfinished)).unwrap_or_default();
    if is_last && text.is_empty() {
        write(bytes);
    } else if text.try_reserve(bytes.len()).is_err() {
        write(&mem::take(&mut text));
        write(bytes);
    } else {
        text.extend_from_slice(bytes);
        if is_last {
            write(&text);
            text.clear();
            text.shrink_to(CAPACITY);
        }
    }
    if text.capacity() > 0 {
        belongings::with(|own| own.unfinished = text);
    }
}

/// Forgets the first parts of a `print` that has failed.
pub fn drop_unfinished() {
    belongings::if_any(|own| own.unfinished.clear());
}

#[inline(always)]
fn gather(bytes: &[u8]) -> bool {
    let len = GATHERED.len.load(Relaxed);
    // The `max` keeps a length so wild that the sum wraps from seeming to fit.
    let fits =
        len.wrapping_add(bytes.len()).max(bytes.len()) < thread::current().output_limit.get();
    if fits {
        // SAFETY: the text ends before `output_limit`, which is at most `CAPACITY`, and a thread has
        // such a limit only while it alone can print.
        unsafe {
            copy_bytes(bytes.as_ptr(), GATHERED.bytes.get().cast::<u8>().add(len), bytes.len())
        };
        GATHERED.len.store(len + bytes.len(), Relaxed);
    }
    fits
}

#[inline(never)]
fn write_past_limit(bytes: &[u8]) {
    if DIVERSION.get().is_some_and(|diversion| (diversion.write)(STDOUT, bytes)) {
        return;
    }
    let file = sys::standard_output();
    if MAY_GATHER.load(Relaxed) && has_one_writer() {
        hand_over();
        // A light visit would go back to C without handing the text over.
        super::chain::visits::settled_chain();
        if sys::is_output_fully_buffered() {
            GATHERED.len.store(0, Relaxed);
            GATHERED.sent.store(0, Relaxed);
            thread::current().output_limit.set(CAPACITY);
            if gather(bytes) {
                return;
            }
        }
    }
    // SAFETY: the stream is open.
    unsafe { write_stream(file, bytes) }
}

fn has_one_writer() -> bool {
    sys::is_single_threaded() || ONE_WRITER.load(Relaxed)
}

/// Gives `stdout` what has gathered.
extern "C" fn hand_over() {
    let limit = &thread::current().output_limit;
    let (sent, len) = (GATHERED.sent.load(Relaxed), GATHERED.len.load(Relaxed));
    // If the stack is to overflow, it does so while the text is still there to be sent.
    if sent < len {
        machine::probe_stack();
    }
    if limit.get() != NOTICE_C {
        limit.set(0);
    }
    if sent < len {
        GATHERED.sent.store(len, Relaxed);
        let errno = sys::errno();
        // SAFETY: the stream is open, and no other thread can be using it.
        unsafe {
            let text =
                slice::from_raw_parts(GATHERED.bytes.get().cast::<u8>().add(sent), len - sent);
            sys::fwrite_unlocked(text.as_ptr(), 1, text.len(), sys::standard_output());
        }
        sys::set_errno(errno);
    }
}

/// Makes the standard streams what C expects to find.
#[unsafe(no_mangle)]
pub extern "C" fn flan_before_c() {
    match DIVERSION.get() {
        Some(diversion) if thread::current().output_limit.get() == NOTICE_C => {
            let errno = sys::errno();
            (diversion.before_c)();
            sys::set_errno(errno);
        }
        _ => hand_over(),
    }
}

/// # Safety
/// The stream is open.
#[inline(never)]
unsafe fn write_stream(file: *mut sys::File, bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    machine::probe_stack();
    // SAFETY: the stream is open. The reads make a bad string fault here, before libc takes its
    // lock.
    unsafe {
        for byte in bytes.iter().step_by(sys::PAGE).chain(bytes.last()) {
            ptr::read_volatile(byte);
        }
        if sys::fwrite(bytes.as_ptr(), 1, bytes.len(), file) < bytes.len() {
            sys::end_if_pipe_is_closed();
        }
    }
}

/// Standard error.
pub enum Stderr {
    Stream,
    /// Its descriptor, which has no lock.
    Descriptor,
}

impl Stderr {
    /// Sends what standard output has buffered, unless another thread keeps it locked: that one may
    /// be waiting for a lock that the fault left held.
    pub fn after_fault() -> Self {
        const PATIENCE_MILLISECONDS: usize = 1000;
        for _ in 0..PATIENCE_MILLISECONDS {
            if sys::seize_output() {
                flush();
                break;
            }
            sys::sleep(sys::MILLISECOND);
        }
        Self::Descriptor
    }

    #[inline(never)]
    pub fn write(&mut self, bytes: &[u8]) {
        if let Self::Descriptor = self {
            sys::write_error(bytes);
        } else if !DIVERSION.get().is_some_and(|diversion| (diversion.write)(STDERR, bytes)) {
            // Both streams often lead to one place, where the order should hold.
            flush();
            // SAFETY: the stream is open.
            unsafe { write_stream(sys::standard_error(), bytes) }
        }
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
    // C may end the process from a signal handler.
    MAY_GATHER.store(sys::at_exit(hand_over), Relaxed);
    if sys::isatty(1) == 0 {
        // Valgrind has the stream let go of it at the end, and would then call it lost.
        static KEPT: AtomicUsize = AtomicUsize::new(0);
        let buffer = sys::malloc(BUFFER);
        core::hint::black_box(&KEPT).store(buffer as usize, Relaxed);
        // SAFETY: the buffer is never freed.
        unsafe { sys::setvbuf(sys::standard_output(), buffer, sys::FULLY_BUFFERED, BUFFER) };
    }
}

/// Sends what standard output has buffered.
pub fn flush() {
    hand_over();
    machine::probe_stack();
    // SAFETY: the stream is open.
    if unsafe { sys::fflush(sys::standard_output()) } != 0 {
        sys::end_if_pipe_is_closed();
    }
}

/// `flush`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_flush() {
    flush();
}

/// Flushes, and gives the status to exit with: output that was lost is a failure.
pub fn finish(status: i32) -> i32 {
    hand_over();
    let file = sys::standard_output();
    // SAFETY: the stream is open.
    let (last_failed, any_failed) = unsafe { (sys::fflush(file) != 0, sys::ferror(file) != 0) };
    if !any_failed {
        return status;
    }
    sys::end_if_pipe_is_closed();
    let reason = process::flan_describe_errno(sys::errno());
    let out = &mut Stderr::Stream;
    out.write(b"error: could not write to standard output");
    if last_failed {
        out.write(b": ");
        out.write(&reason);
    }
    out.write(b"\n");
    if status == 0 { FAILED } else { status }
}

//! Giving an evaluation its requester's standard streams.
//!
//! Flan prints through C's streams, and glibc lets those be replaced. So during an evaluation they
//! are streams whose other end is here, and what C code prints is caught too, in order. They are
//! unbuffered, so that each write is known to come from the program's thread or not.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr, slice};

use libc::FILE;

use super::{Agent, Event, RequestId, Stream, mailbox, stack};
use crate::native::sys;

/// Text is sent at the end of a line, or when there is this much.
const PIECE: usize = 32 << 10;

#[repr(C)]
struct CookieFunctions {
    read: unsafe extern "C" fn(usize, *mut u8, usize) -> isize,
    write: unsafe extern "C" fn(usize, *const u8, usize) -> isize,
    seek: *const c_void,
    close: *const c_void,
}

unsafe extern "C" {
    fn fopencookie(cookie: usize, mode: *const c_char, functions: CookieFunctions) -> *mut FILE;
}

/// The addresses of the process's own three streams, by descriptor number, which is each cookie.
static ORIGINALS: OnceLock<[usize; 3]> = OnceLock::new();

fn variables() -> [&'static AtomicPtr<sys::File>; 3] {
    [&sys::stdin, &sys::stdout, &sys::stderr]
}

fn original(descriptor: usize) -> *mut FILE {
    ORIGINALS.get_or_init(|| variables().map(|file| file.load(Relaxed) as usize))[descriptor] as _
}

pub struct Streams {
    replacements: [*mut FILE; 3],
    requester: Cell<Option<RequestId>>,
    unsent: RefCell<(Stream, Vec<u8>)>,
    unread: RefCell<VecDeque<u8>>,
}

impl Streams {
    pub fn new() -> Self {
        let open = |(descriptor, mode): (usize, &CStr)| {
            let functions = CookieFunctions { read, write, seek: ptr::null(), close: ptr::null() };
            // SAFETY: the functions are of the types that glibc documents, and the stream is
            // unused.
            unsafe {
                let file = fopencookie(descriptor, mode.as_ptr(), functions);
                assert!(!file.is_null(), "there is memory for a stream");
                libc::setvbuf(file, ptr::null_mut(), libc::_IONBF, 0);
                file
            }
        };
        // A live program's lines should show as they are printed, even through a pipe.
        // SAFETY: the stream is open, and glibc supplies the buffer.
        unsafe { libc::setvbuf(original(1), ptr::null_mut(), libc::_IOLBF, 0) };
        Self {
            replacements: [(0, c"r"), (1, c"w"), (2, c"w")].map(open),
            requester: Cell::new(None),
            unsent: RefCell::new((Stream::Out, Vec::new())),
            unread: RefCell::default(),
        }
    }
}

impl Agent {
    /// Makes the streams that request's, or the terminal's. Gives whose they were.
    pub(super) fn direct_streams(&self, requester: Option<RequestId>) -> Option<RequestId> {
        self.report_output(true);
        for (descriptor, variable) in variables().into_iter().enumerate() {
            let replacement = self.streams.replacements[descriptor];
            variable.store(requester.map_or(original(descriptor), |_| replacement).cast(), Relaxed);
        }
        // One requester's end of input is not the next one's.
        // SAFETY: the stream is open.
        unsafe { libc::clearerr(self.streams.replacements[0]) };
        self.streams.requester.replace(requester)
    }

    /// Unless it is `all`, half of a character is kept until its other half comes.
    pub(super) fn report_output(&self, all: bool) {
        let (stream, unsent) = &mut *self.streams.unsent.borrow_mut();
        let Some(id) = self.streams.requester.get().filter(|_| !unsent.is_empty()) else { return };
        let half =
            unsent.utf8_chunks().last().filter(|_| !all).map_or(0, |end| end.invalid().len());
        let kept = unsent.split_off(unsent.len() - half);
        let text = String::from_utf8_lossy(&mem::replace(unsent, kept)).into_owned();
        self.report(Event::Output(id, *stream, text));
    }

    fn capture(&self, stream: Stream, bytes: &[u8]) {
        if self.streams.unsent.borrow().0 != stream {
            self.report_output(true);
        }
        let mut unsent = self.streams.unsent.borrow_mut();
        unsent.0 = stream;
        unsent.1.extend_from_slice(bytes);
        let is_due = unsent.1.len() >= PIECE || bytes.contains(&b'\n');
        drop(unsent);
        if is_due {
            self.report_output(false);
            self.flush();
        }
    }

    /// How many bytes were read; none if an interrupt came first.
    fn read_input(&self, id: RequestId, buffer: &mut [u8]) -> Option<usize> {
        if self.streams.unread.borrow().is_empty() {
            self.report_output(true);
            self.report(Event::NeedInput(id));
            self.flush();
            self.streams.unread.replace(mailbox::wait_for_input()?.into());
        }
        std::io::Read::read(&mut *self.streams.unread.borrow_mut(), buffer).ok()
    }
}

/// Sends what the program has printed to the terminal but for its line's end.
pub fn flush_terminal() {
    // SAFETY: the stream is open.
    unsafe { libc::fflush(original(1)) };
}

fn capturing() -> Option<(&'static Agent, RequestId)> {
    let agent = Agent::of_this_thread()?;
    let requester = agent.streams.requester.get()?;
    stack::reserve();
    Some((agent, requester))
}

unsafe extern "C" fn write(descriptor: usize, start: *const u8, length: usize) -> isize {
    let Some((agent, _)) = capturing() else {
        // SAFETY: glibc passes on what its caller gave, and the stream is open.
        return unsafe { libc::fwrite(start.cast(), 1, length, original(descriptor)) } as isize;
    };
    // SAFETY: as above.
    for piece in unsafe { slice::from_raw_parts(start, length) }.chunks(PIECE) {
        // If the program's string is bad, it faults here, while the agent has nothing borrowed.
        let piece = std::hint::black_box(piece.to_vec());
        agent.capture(if descriptor == 1 { Stream::Out } else { Stream::Err }, &piece);
    }
    length as isize
}

unsafe extern "C" fn read(descriptor: usize, start: *mut u8, length: usize) -> isize {
    let Some((agent, id)) = capturing() else {
        // SAFETY: glibc gives a buffer of that length, and the stream is open.
        return unsafe { libc::fread(start.cast(), 1, length, original(descriptor)) } as isize;
    };
    // SAFETY: as above.
    let count = agent.read_input(id, unsafe { slice::from_raw_parts_mut(start, length) });
    count.map_or_else(|| fail_with(libc::EINTR), |count| count as isize)
}

fn fail_with(error: c_int) -> isize {
    // SAFETY: it is this thread's own `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

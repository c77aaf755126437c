//! Giving an evaluation its requester's standard streams.
//!
//! What Flan code prints comes straight here, with no system call. Once the evaluation calls C,
//! descriptors 1 and 2 lead to [`pipes`] as well. Each side is emptied before the other runs, which
//! keeps the order. Standard input is a stream whose other end is here, since the requester must be
//! told when it is read.

mod pipes;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr, slice};

use parking_lot::Mutex;

use self::pipes::Pipes;
use super::{Agent, Deliver, Event, RequestId, Stream, mailbox, stack, threads};
use crate::abi::STDOUT;
use crate::native::output::{self, Diversion, NOTICE_C};
use crate::native::{failure, sys, thread};

/// Text is sent at the end of a line, or when there is this much.
const PIECE: usize = 32 << 10;

#[repr(C)]
struct CookieFunctions {
    read: unsafe extern "C" fn(usize, *mut u8, usize) -> isize,
    write: *const c_void,
    seek: *const c_void,
    close: *const c_void,
}

unsafe extern "C" {
    fn fopencookie(cookie: usize, mode: *const c_char, with: CookieFunctions) -> *mut sys::File;
}

/// The pipes that are in place.
static PIPES: Mutex<Option<Arc<Pipes>>> = Mutex::new(None);
/// What `stdin` is outside an evaluation.
static TERMINAL_INPUT: AtomicPtr<sys::File> = AtomicPtr::new(ptr::null_mut());
/// What `stdin` is inside one.
static REQUESTER_INPUT: AtomicPtr<sys::File> = AtomicPtr::new(ptr::null_mut());

pub struct Streams {
    requester: Cell<Option<RequestId>>,
    /// The requests that have called C. One that is gone back to may be in the middle of that.
    have_called_c: RefCell<Vec<RequestId>>,
    /// Whether each stream was still the requester's when C last ran.
    is_in_place: Cell<[bool; 2]>,
    unsent: RefCell<(Stream, Vec<u8>)>,
    unread: RefCell<VecDeque<u8>>,
}

/// Comes once, before any thread has [`Streams`].
pub fn prepare() {
    output::divert(Some(&Diversion { write, before_c }));
    let none = ptr::null();
    // SAFETY: `read` is of the type that glibc documents, and the streams are open.
    unsafe {
        let functions = CookieFunctions { read, write: none, seek: none, close: none };
        let input = fopencookie(0, c"r".as_ptr(), functions);
        assert!(!input.is_null(), "there is memory for a stream");
        libc::setvbuf(input.cast(), ptr::null_mut(), libc::_IONBF, 0);
        // A live program's lines should show as they are printed, even through a pipe.
        libc::setvbuf(sys::stdout.load(Relaxed).cast(), ptr::null_mut(), libc::_IOLBF, 0);
        REQUESTER_INPUT.store(input, Relaxed);
    }
}

impl Streams {
    pub fn new() -> Self {
        Self {
            requester: Cell::new(None),
            have_called_c: RefCell::default(),
            is_in_place: Cell::new([true; 2]),
            unsent: RefCell::new((Stream::Out, Vec::new())),
            unread: RefCell::default(),
        }
    }
}

impl Agent {
    /// Makes the streams that request's, or the terminal's. Gives whose they were.
    pub(super) fn direct_streams(&self, requester: Option<RequestId>) -> Option<RequestId> {
        let (streams, input) = (&self.streams, REQUESTER_INPUT.load(Relaxed));
        // The descriptors may be another thread's requester's.
        requester.or(streams.requester.get())?;
        self.report_output(true);
        if let Some(pipes) = pipes() {
            self.flush();
            flush_c_streams();
            pipes.remove();
            PIPES.lock().take();
        }
        if requester.is_none() && self.activities.borrow().is_empty() {
            streams.have_called_c.borrow_mut().clear();
        }
        if sys::stdin.load(Relaxed) != input {
            TERMINAL_INPUT.store(sys::stdin.load(Relaxed), Relaxed);
        }
        sys::stdin.store(requester.map_or(TERMINAL_INPUT.load(Relaxed), |_| input), Relaxed);
        // One requester's end of input is not the next one's.
        // SAFETY: the stream is open.
        unsafe { sys::clearerr(input) };

        let outer = streams.requester.replace(requester);
        streams.is_in_place.set([true; 2]);
        thread::current().output_limit.set(requester.map_or(0, |_| NOTICE_C));
        if let Some(id) = requester.filter(|id| streams.have_called_c.borrow().contains(id)) {
            self.let_c_write(id);
        }
        outer
    }

    /// Prints as the evaluation that is running would. False if none is.
    pub(super) fn print_to_requester(&self, text: &str) -> bool {
        self.streams.requester.get().is_some() && write(STDOUT, text.as_bytes())
    }

    fn let_c_write(&self, id: RequestId) {
        self.report_output(true);
        self.flush();
        if pipes().is_none() {
            flush_c_streams();
            // With no descriptors to spare, C's output goes to the terminal.
            *PIPES.lock() = Pipes::install(id, self.deliver).ok();
            let mut have_called_c = self.streams.have_called_c.borrow_mut();
            if !have_called_c.contains(&id) {
                have_called_c.push(id);
            }
        }
        thread::current().output_limit.set(0);
    }

    /// Sends what C has written since Flan code last printed.
    fn catch_up_with_c(&self) {
        let limit = &thread::current().output_limit;
        if limit.get() != NOTICE_C
            && let Some(pipes) = pipes()
        {
            flush_c_streams();
            pipes.drain();
            let is_in_place = |(stream, file): (Stream, &AtomicPtr<sys::File>)| {
                // SAFETY: the stream is open.
                let descriptor = unsafe { sys::fileno(file.load(Relaxed)) };
                descriptor == descriptor_of(stream) && pipes.is_in_place(stream)
            };
            let both = [(Stream::Out, &sys::stdout), (Stream::Err, &sys::stderr)];
            self.streams.is_in_place.set(both.map(is_in_place));
        }
        limit.set(NOTICE_C);
    }

    /// Unless it is `all`, half of a character is kept until its other half comes.
    fn report_output(&self, all: bool) {
        let (stream, unsent) = &mut *self.streams.unsent.borrow_mut();
        let Some(id) = self.streams.requester.get().filter(|_| !unsent.is_empty()) else { return };
        self.report(Event::Output(id, *stream, take_text(unsent, all)));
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
            // The prompt comes first.
            if let Some(pipes) = pipes() {
                flush_c_streams();
                pipes.drain();
            }
            self.report_output(true);
            self.report(Event::NeedInput(id));
            self.flush();
            self.streams.unread.replace(threads::resting(mailbox::wait_for_input)?.into());
        }
        std::io::Read::read(&mut *self.streams.unread.borrow_mut(), buffer).ok()
    }
}

fn pipes() -> Option<Arc<Pipes>> {
    PIPES.lock().clone()
}

fn descriptor_of(stream: Stream) -> i32 {
    match stream {
        Stream::Out => 1,
        Stream::Err => 2,
    }
}

/// Takes the bytes as text. Unless it is `all`, it leaves half a character at their end.
fn take_text(bytes: &mut Vec<u8>, all: bool) -> String {
    let half = bytes.utf8_chunks().last().filter(|_| !all).map_or(0, |end| end.invalid().len());
    let kept = bytes.split_off(bytes.len() - half);
    String::from_utf8_lossy(&mem::replace(bytes, kept)).into_owned()
}

fn flush_c_streams() {
    flush_terminal();
    // SAFETY: the stream is open.
    unsafe { sys::fflush(sys::stderr.load(Relaxed)) };
}

/// Sends what the program has printed but for its line's end.
pub fn flush_terminal() {
    // SAFETY: the stream is open.
    unsafe { sys::fflush(sys::stdout.load(Relaxed)) };
}

/// Ends the process from any thread, and tells the terminal and any requester why.
pub fn end_with_reason(reason: &str, deliver: Deliver) -> ! {
    let message = format!("error: {reason}\n");
    // The thread that is stuck may hold any lock of ours.
    failure::end_in_any_case();
    match PIPES.try_lock().and_then(|pipes| pipes.clone()) {
        Some(pipes) => pipes.write_to_terminal(Stream::Err, message.as_bytes()),
        None => output::Stderr::Descriptor.write(message.as_bytes()),
    }
    deliver(vec![Event::Output(mailbox::last_taken(), Stream::Err, message)]);
    sys::quick_exit(failure::FAILED)
}

fn capturing() -> Option<(&'static Agent, RequestId)> {
    let agent = Agent::of_this_thread()?;
    let requester = agent.streams.requester.get()?;
    stack::reserve();
    Some((agent, requester))
}

fn before_c() {
    if let Some((agent, id)) = capturing() {
        agent.let_c_write(id);
    }
}

fn write(sink: u64, bytes: &[u8]) -> bool {
    let stream = if sink == STDOUT { Stream::Out } else { Stream::Err };
    let Some((agent, _)) = capturing() else {
        // Another thread keeps the terminal.
        let pipes = pipes().filter(|it| it.is_in_place(stream));
        return pipes.inspect(|pipes| pipes.write_to_terminal(stream, bytes)).is_some();
    };
    agent.catch_up_with_c();
    if !agent.streams.is_in_place.get()[descriptor_of(stream) as usize - 1] {
        return false;
    }
    for piece in bytes.chunks(PIECE) {
        // If the program's string is bad, it faults here, while the agent has nothing borrowed.
        agent.capture(stream, &std::hint::black_box(piece.to_vec()));
    }
    true
}

unsafe extern "C" fn read(_: usize, start: *mut u8, length: usize) -> isize {
    let Some((agent, id)) = capturing() else {
        let terminal = TERMINAL_INPUT.load(Relaxed);
        // SAFETY: glibc gives a buffer of that length, and the stream is open.
        return unsafe { libc::fread(start.cast(), 1, length, terminal.cast()) } as isize;
    };
    // SAFETY: as above.
    let count = agent.read_input(id, unsafe { slice::from_raw_parts_mut(start, length) });
    count.map_or_else(
        || {
            sys::set_errno(libc::EINTR);
            -1
        },
        |count| count as isize,
    )
}

//! Pipes in place of standard output and error, for what C code and child processes write.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::{mem, thread};

use parking_lot::Mutex;

use super::{descriptor_of, take_text};
use crate::agent::{Deliver, Event, RequestId, Stream};
use crate::guard::BlockedSignals;

const STREAMS: [Stream; 2] = [Stream::Out, Stream::Err];

/// A thread reads them until their last writer has gone, which may be a child that outlives the
/// evaluation. What comes after [`Pipes::remove`] goes to the terminal.
pub struct Pipes {
    ends: [End; 2],
    reading: Mutex<Reading>,
    deliver: Deliver,
}

struct End {
    pipe: PipeReader,
    /// What the descriptor led to before.
    terminal: File,
}

struct Reading {
    requester: Option<RequestId>,
    /// The start of a character whose end has not come.
    unsent: [Vec<u8>; 2],
}

impl Pipes {
    pub fn install(requester: RequestId, deliver: Deliver) -> io::Result<Arc<Self>> {
        let ((out, out_writer), (err, err_writer)) = (io::pipe()?, io::pipe()?);
        let ends = [
            End { pipe: out, terminal: io::stdout().as_fd().try_clone_to_owned()?.into() },
            End { pipe: err, terminal: io::stderr().as_fd().try_clone_to_owned()?.into() },
        ];
        let reading =
            Mutex::new(Reading { requester: Some(requester), unsent: Default::default() });
        let pipes = Arc::new(Self { ends, reading, deliver });
        let (builder, own) = (thread::Builder::new().name("flan-output".into()), pipes.clone());
        BlockedSignals::during(|| builder.spawn(move || own.pump()))?;
        for (writer, stream) in [out_writer, err_writer].iter().zip(STREAMS) {
            // SAFETY: what it replaces has been kept.
            unsafe { libc::dup2(writer.as_raw_fd(), descriptor_of(stream)) };
        }
        Ok(pipes)
    }

    /// Puts the descriptors back, except one that the program has itself aimed elsewhere.
    pub fn remove(&self) {
        for stream in STREAMS.into_iter().filter(|&stream| self.is_in_place(stream)) {
            // SAFETY: it undoes `install`.
            unsafe { libc::dup2(self.end(stream).terminal.as_raw_fd(), descriptor_of(stream)) };
        }
        let mut reading = self.reading.lock();
        self.forward(&mut reading, true);
        reading.requester = None;
    }

    pub fn is_in_place(&self, stream: Stream) -> bool {
        identity(descriptor_of(stream)) == identity(self.end(stream).pipe.as_raw_fd())
    }

    /// Delivers all that has been written so far.
    pub fn drain(&self) {
        self.forward(&mut self.reading.lock(), false);
    }

    pub fn write_to_terminal(&self, stream: Stream, bytes: &[u8]) {
        (&self.end(stream).terminal).write_all(bytes).ok();
    }

    fn end(&self, stream: Stream) -> &End {
        &self.ends[descriptor_of(stream) as usize - 1]
    }

    fn forward(&self, Reading { requester, unsent }: &mut Reading, all: bool) {
        for (stream, unsent) in STREAMS.into_iter().zip(unsent) {
            let (pipe, mut waiting) = (&self.end(stream).pipe, 0i32);
            // SAFETY: it stores one `int`.
            unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut waiting) };
            pipe.take(waiting as u64).read_to_end(unsent).ok();
            match *requester {
                _ if unsent.is_empty() => {}
                Some(id) => (self.deliver)(vec![Event::Output(id, stream, take_text(unsent, all))]),
                None => self.write_to_terminal(stream, &mem::take(unsent)),
            }
        }
    }

    fn pump(&self) {
        let request =
            |end: &End| libc::pollfd { fd: end.pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let mut requests = self.ends.each_ref().map(request);
        while requests.iter().any(|request| request.fd >= 0) {
            // SAFETY: there are that many.
            unsafe { libc::poll(requests.as_mut_ptr(), requests.len() as _, -1) };
            self.drain();
            for request in &mut requests {
                if request.revents != 0 && request.revents & libc::POLLIN == 0 {
                    request.fd = -1;
                }
            }
        }
    }
}

fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
    // SAFETY: it only fills in plain data.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

//! Writing to a socket without ever waiting for its reader.

use std::io::{self, Read};
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use flan_runtime::guard::BlockedSignals;
use parking_lot::Mutex;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendFlags, Shutdown};

/// A connected socket. What the kernel will not take at once is kept, and sent by a thread that
/// exists only meanwhile, so the usual cost of a write is one system call.
pub struct Outbox {
    socket: OwnedFd,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    /// How many the sending thread has taken, if there is one.
    in_flight: Option<usize>,
    closed: bool,
}

impl Outbox {
    pub fn new(socket: impl Into<OwnedFd>) -> Arc<Self> {
        Arc::new(Self { socket: socket.into(), backlog: Mutex::default() })
    }

    /// Bytes for a peer that has gone are dropped.
    pub fn send(self: &Arc<Self>, mut bytes: &[u8]) {
        let mut backlog = self.backlog.lock();
        if backlog.closed {
            return;
        }
        if backlog.in_flight.is_none() {
            match self.write(&mut bytes, SendFlags::DONTWAIT) {
                Ok(()) => return,
                Err(Errno::AGAIN) if self.start_draining() => backlog.in_flight = Some(0),
                Err(_) => return self.close_with(&mut backlog),
            }
        }
        backlog.bytes.extend_from_slice(bytes);
    }

    /// How many bytes the peer has yet to take.
    pub fn unsent(&self) -> usize {
        let backlog = self.backlog.lock();
        backlog.bytes.len() + backlog.in_flight.unwrap_or(0)
    }

    /// Hangs up, and drops what is unsent.
    pub fn close(&self) {
        self.close_with(&mut self.backlog.lock());
    }

    fn close_with(&self, backlog: &mut Backlog) {
        *backlog = Backlog { closed: true, ..Backlog::default() };
        net::shutdown(&self.socket, Shutdown::Both).ok();
    }

    fn start_draining(self: &Arc<Self>) -> bool {
        let outbox = self.clone();
        let builder = thread::Builder::new().name("flan-outbox".into());
        BlockedSignals::during(|| builder.spawn(move || outbox.drain())).is_ok()
    }

    fn drain(&self) {
        loop {
            let mut backlog = self.backlog.lock();
            let bytes = mem::take(&mut backlog.bytes);
            backlog.in_flight = (!bytes.is_empty()).then_some(bytes.len());
            drop(backlog);
            if bytes.is_empty() {
                return;
            }
            if self.write(&mut &bytes[..], SendFlags::empty()).is_err() {
                return self.close();
            }
        }
    }

    /// Leaves in `bytes` what was not written.
    fn write(&self, bytes: &mut &[u8], flags: SendFlags) -> Result<(), Errno> {
        while !bytes.is_empty() {
            let sent =
                retry_on_intr(|| net::send(&self.socket, bytes, flags | SendFlags::NOSIGNAL))?;
            *bytes = &bytes[sent..];
        }
        Ok(())
    }
}

impl Read for &Outbox {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.socket, buffer)?)
    }
}

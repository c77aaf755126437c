//! One connection: reading its requests, and writing replies without depending on it to read them.

use std::io::BufReader;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::input::Input;
use super::{Daemon, spawn_compiler};
use crate::bencode::{MAX_MESSAGE_BYTES, Message, ReadError, Value};
use crate::socket::Outbox;

const MAX_CLIENTS: usize = 256;
/// A client this far behind misses printed output, so that it can still catch up and interrupt.
const MAX_UNREAD_OUTPUT: usize = 8 << 20;
/// A client this far behind is hung up on.
const MAX_UNREAD: usize = 32 << 20;
/// The most memory that one client's unanswered requests may hold.
const MAX_UNANSWERED: usize = 2 * MAX_MESSAGE_BYTES;

static CLIENTS: AtomicUsize = AtomicUsize::new(0);

pub struct Client {
    socket: Arc<Outbox>,
    unanswered: AtomicUsize,
    /// Whether it may still send. One that has only finished sending is still answered.
    pub is_sending: AtomicBool,
    /// Standard input for its requests that have no session.
    pub input: Mutex<Input>,
}

impl Client {
    /// Serves a new connection on a thread of its own.
    pub fn admit(daemon: &'static Daemon, socket: Arc<Outbox>) {
        let client = Arc::new(Self {
            socket,
            unanswered: AtomicUsize::new(0),
            is_sending: AtomicBool::new(true),
            input: Mutex::default(),
        });
        if CLIENTS.fetch_add(1, Relaxed) >= MAX_CLIENTS {
            let reason = format!("the daemon already has its limit of {MAX_CLIENTS} clients");
            return client.anonymous_reply().refuse("too-many-clients", reason);
        }
        // If there is no thread to be had, dropping the client hangs up on it.
        spawn_compiler("flan-client", move || client.converse(daemon)).ok();
    }

    fn converse(self: Arc<Self>, daemon: &'static Daemon) {
        let mut input = BufReader::with_capacity(1 << 16, &*self.socket);
        loop {
            match Message::read(&mut input) {
                Ok((request, size)) => {
                    let reply = self.reply_to(&request, size);
                    if self.unanswered.load(Relaxed) > MAX_UNANSWERED {
                        let limit = MAX_UNANSWERED >> 20;
                        let reason = format!("unanswered requests are at the limit of {limit} MiB");
                        reply.refuse("too-many-requests", reason);
                    } else {
                        daemon.perform(request, reply);
                    }
                }
                Err(ReadError::Closed) => break,
                // There is no telling where the next message starts.
                Err(error) => break self.anonymous_reply().refuse("bad-message", error),
            }
        }
        self.is_sending.store(false, Relaxed);
        let mut state = daemon.state.lock();
        state.end_watches(daemon, &self, None);
        state.supply_input(daemon);
    }

    /// Sends a message that answers no request.
    pub fn tell(&self, message: &Message) {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        self.send(&bytes);
    }

    /// As [`Self::tell`], for what the client misses if it is far behind.
    pub fn tell_output(&self, message: &Message) {
        if self.socket.unsent() <= MAX_UNREAD_OUTPUT {
            self.tell(message);
        }
    }

    /// For work that is done for the client unasked. Nothing of it is sent.
    pub fn muted_reply(self: &Arc<Self>) -> Reply {
        Reply { is_muted: true, ..self.anonymous_reply() }
    }

    fn send(&self, bytes: &[u8]) {
        if self.socket.unsent() > MAX_UNREAD {
            self.socket.close();
        }
        self.socket.send(bytes);
    }

    fn anonymous_reply(self: &Arc<Self>) -> Reply {
        self.reply_to(&Message::default(), 0)
    }

    fn reply_to(self: &Arc<Self>, request: &Message, size: usize) -> Reply {
        self.unanswered.fetch_add(size, Relaxed);
        Reply {
            client: self.clone(),
            id: request.get("id").cloned(),
            session: request.get("session").cloned(),
            namespace: None,
            size,
            last: Message::default(),
            unsent: Vec::new(),
            is_missing_output: false,
            is_muted: false,
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        CLIENTS.fetch_sub(1, Relaxed);
    }
}

/// The clients that have asked for some kind of news. Being among them keeps no connection open.
#[derive(Default)]
pub struct Audience(Vec<Weak<Client>>);

impl Audience {
    pub fn join(&mut self, client: &Arc<Client>) {
        let client = Arc::downgrade(client);
        self.0.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&client));
        self.0.push(client);
    }

    /// Calls `tell` for each that is still there. Whether any is.
    pub fn tell(&mut self, tell: impl Fn(&Client)) -> bool {
        self.0.retain(|client| client.upgrade().inspect(|client| tell(client)).is_some());
        !self.0.is_empty()
    }
}

/// The messages that answer one request. They are written together, when it is flushed or done.
pub struct Reply {
    pub client: Arc<Client>,
    pub id: Option<Value>,
    session: Option<Value>,
    pub namespace: Option<&'static str>,
    /// The memory that the request holds, which counts towards [`MAX_UNANSWERED`].
    size: usize,
    /// What goes with `done`.
    pub last: Message,
    unsent: Vec<u8>,
    is_missing_output: bool,
    pub is_muted: bool,
}

impl Reply {
    pub fn session(&self) -> Option<&str> {
        self.session.as_ref().map(|session| session.text().unwrap_or_default())
    }

    pub fn push(&mut self, message: Message) {
        let message = message.with_some("id", self.id.clone());
        let message = message.with_some("session", self.session.clone());
        message.with_some("ns", self.namespace).encode(&mut self.unsent);
    }

    pub fn push_status(&mut self, status: &str) {
        self.push(status_of([status]));
    }

    /// What the program printed, under `key`.
    pub fn push_output(&mut self, key: &str, text: String) {
        let is_behind = self.client.socket.unsent() > MAX_UNREAD_OUTPUT;
        if !is_behind {
            self.push(Message::of(key, text));
        } else if !self.is_missing_output {
            self.push(Message::of("err", "\n[output is dropped until this client reads it]\n"));
        }
        self.is_missing_output = is_behind;
    }

    pub fn flush(&mut self) {
        if !self.unsent.is_empty() && !self.is_muted {
            self.client.send(&self.unsent);
            self.unsent.clear();
        }
    }

    pub fn done(mut self) {
        let last = std::mem::take(&mut self.last);
        let statuses = last.list("status").iter().cloned().chain(["done".into()]).collect();
        self.push(last.with("status", Value::List(statuses)));
        self.client.unanswered.fetch_sub(self.size, Relaxed);
        self.flush();
    }

    /// Ends the request with `message`. Clients such as Calva read only the message that has
    /// `done`, or only the first, so an answer and its `done` must be one message.
    pub fn answer(mut self, message: Message) {
        self.last = message;
        self.done();
    }

    /// Ends an evaluation that failed. As in the reference server, `done` follows by itself.
    pub fn fail(mut self, failure: Message) {
        self.push(failure);
        self.done();
    }

    /// Ends a request that was wrong in itself, rather than for the code in it.
    pub fn refuse(self, status: &str, reason: impl std::fmt::Display) {
        self.answer(status_of(["error", status]).with("err", format!("error: {reason}\n")));
    }
}

pub fn status_of<const N: usize>(statuses: [&str; N]) -> Message {
    Message::of("status", Value::from_iter(statuses))
}

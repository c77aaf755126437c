//! An agent whose daemon is in another process, at the other end of a socket.
//!
//! Each message is its length, then its `postcard` encoding. Both ends come from the same build.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Command, Event, hosted, keep_from_children, send};
use crate::guard::BlockedSignals;
use crate::native::{failure, sys};

const LENGTH_BYTES: usize = size_of::<u64>();
/// The most that is set aside for a message before it has come, since its length may be nonsense. A
/// longer one is copied as its buffer grows.
const MOST_RESERVED: u64 = 1 << 26;
pub const BUFFER_BYTES: usize = 1 << 16;

/// Starts a thread that takes the daemon's commands, and ends the process when the daemon has gone.
/// Gives the function that delivers events.
pub fn attend(socket: UnixStream) -> io::Result<impl Fn(Vec<Event>) + Copy + Send + Sync> {
    let socket: &UnixStream = Box::leak(Box::new(socket));
    keep_from_children(socket);
    let output: &Mutex<_> = Box::leak(Box::new(Mutex::new(socket)));
    let tell = move |events: Vec<Event>| {
        // A host may not ignore SIGPIPE.
        let _blocked = hosted::is_hosted().then(BlockedSignals::new);
        drop(output.lock().write_all(&encode(&events)));
    };
    let builder = thread::Builder::new().name("flan-commands".into());
    BlockedSignals::during(|| {
        builder.spawn(move || {
            let mut input = BufReader::with_capacity(BUFFER_BYTES, socket);
            while let Some(command) = receive(&mut input) {
                if let Command::Hold(is_held) = command {
                    hosted::hold(is_held);
                }
                if let Some(answer) = send(command) {
                    tell(vec![answer]);
                }
            }
            if hosted::is_hosted() {
                failure::end_now("the live library has lost its connection to `flan dev`");
            }
            // The daemon has gone, perhaps killed outright.
            sys::_exit(0)
        })
    })?;
    Ok(tell)
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; LENGTH_BYTES]).expect("a Vec has room");
    let length = (bytes.len() - LENGTH_BYTES) as u64;
    bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// None once the other end has gone, or has written nonsense.
pub fn receive<T: DeserializeOwned>(input: &mut impl Read) -> Option<T> {
    let mut length = [0; LENGTH_BYTES];
    input.read_exact(&mut length).ok()?;
    let length = u64::from_le_bytes(length);
    let mut bytes = Vec::with_capacity(length.min(MOST_RESERVED) as usize);
    input.take(length).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()
}

//! The daemon that `flan repl` starts for itself when it finds none.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::bencode::Message;

type Inbox = mpsc::Sender<Option<Message>>;

/// It ends when this is dropped, or when the REPL is killed.
pub struct OwnDaemon(process::Child);

impl OwnDaemon {
    /// Gives its socket too. `None` if it could not start, in which case it has said why.
    pub fn start(
        file: Option<&Path>,
        socket: Option<&Path>,
        options: Vec<OsString>,
        inbox: &Inbox,
    ) -> io::Result<Option<(PathBuf, Self)>> {
        let mut command = process::Command::new(env::current_exe()?);
        command.args(options).args(["dev", "--for-repl"]).args(file);
        command.args(socket.into_iter().flat_map(|socket| [Path::new("--socket"), socket]));
        // In a group of its own, it is not sent this terminal's Ctrl-C.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut daemon = Self(command.spawn()?);
        let mut output = BufReader::new(daemon.0.stdout.take().expect("it is piped"));
        let mut errors = BufReader::new(daemon.0.stderr.take().expect("it is piped"));

        let mut line = String::new();
        output.read_line(&mut line)?;
        let Some((_, socket)) = line.trim_end_matches('\n').split_once("nrepl+unix:") else {
            io::copy(&mut errors, &mut io::stderr())?;
            return Ok(None);
        };
        relay(output, "out", inbox.clone());
        relay(errors, "err", inbox.clone());
        Ok(Some((socket.into(), daemon)))
    }
}

impl Drop for OwnDaemon {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).ok();
        self.0.wait().ok();
    }
}

/// Shows what the daemon and its program print as if it had come over the socket.
fn relay(stream: BufReader<impl Read + Send + 'static>, key: &'static str, inbox: Inbox) {
    thread::spawn(move || {
        for line in stream.split(b'\n').map_while(Result::ok) {
            let line = format!("{}\n", String::from_utf8_lossy(&line));
            inbox.send(Some(Message::of(key, line))).ok();
        }
    });
}

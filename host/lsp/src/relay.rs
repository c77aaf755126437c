//! Stands between the editor and the process that checks its files.
//!
//! That process runs macros, so it is confined. But an editor changes files when its server asks it
//! to, and a macro can write whatever the process can. So the process is given only pipes, and only
//! answers and diagnostics are passed on from it.

use std::io::{self, BufReader, BufWriter, Write};
use std::process::{Command, ExitCode, Stdio};
use std::thread;

use lsp_types::notification::{Notification, PublishDiagnostics};

use crate::transport::{read_body, write_body};

/// Serves one client on the standard streams. `checker` runs [`serve_confined`](crate::serve_confined).
pub fn serve(checker: &mut Command) -> io::Result<ExitCode> {
    // The checker cannot write them.
    flan_manual::shipped::write();
    let mut child =
        checker.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(mut requests), Some(replies), Some(mut log)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };
    // `dyn` keeps `copy` from using `splice`, which locks the pipe while it waits on a socket.
    thread::spawn(move || io::copy(&mut io::stdin(), &mut requests as &mut dyn Write));
    let logger = thread::spawn(move || io::copy(&mut log, &mut io::stderr()));

    let (mut replies, mut output) = (BufReader::new(replies), BufWriter::new(io::stdout()));
    while let Some(body) = read_body(&mut replies)? {
        if asks_nothing_of_the_editor(&body) {
            write_body(&mut output, &body)?;
        }
    }
    let status = child.wait()?;
    logger.join().ok();
    match status.code() {
        Some(code) => Ok(ExitCode::from(code as u8)),
        None => Err(io::Error::other(format!("the process that checks files ended ({status})"))),
    }
}

fn asks_nothing_of_the_editor(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Envelope {
        method: Option<String>,
    }
    serde_json::from_slice(body).is_ok_and(|Envelope { method }| {
        method.is_none_or(|method| method == PublishDiagnostics::METHOD)
    })
}

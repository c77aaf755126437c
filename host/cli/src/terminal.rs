//! What the command itself writes.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use flan_syntax::Report;

pub fn fail(report: &Report) -> ExitCode {
    show(report);
    ExitCode::FAILURE
}

pub fn show(report: &Report) {
    let colour = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    writeln!(io::stderr(), "{}", report.render(colour)).ok();
}

/// Writes to standard output. A reader that has seen enough is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<ExitCode, Report> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Report::plain(format!("cannot write the output: {error}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Words a fault in Flan itself as an error.
pub fn explain_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" ({place})")).unwrap_or_default();
        writeln!(
            io::stderr(),
            "internal error: {}{place}",
            panic.payload_as_str().unwrap_or("no message")
        )
        .ok();
    }));
}

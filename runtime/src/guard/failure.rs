//! Why a protected call did not return.

use std::fmt;

use super::Transfer;
use crate::abi::Site;
use crate::native::backtrace;
use crate::native::failure::{self, FAILED, Incident, Reason, UNHANDLED};
use crate::native::faults::Fault;
use crate::native::sites::Position;

/// What ended a protected call. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No handler took an error.
    Error {
        /// The name of its type.
        name: String,
        /// Its condition, printed.
        text: String,
    },
    /// A crash.
    Fault(Fault),
    /// `exit`, with its status.
    Exit(i32),
    /// `macro-error`.
    Macro {
        /// The form's position.
        position: u64,
        /// The form's origin.
        origin: u64,
        /// What the macro said.
        message: String,
    },
    /// An [`Interrupter`](super::Interrupter) stopped it.
    Interrupted,
    /// It invoked an inherited restart. Resume this to go on there.
    Transfer(Transfer),
    /// [`unwind`](super::unwind) was called.
    Unwound,
}

/// A cause, and where it happened. It displays as the report that a plain build ends with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What happened.
    pub cause: Cause,
    /// The position in the source, if known.
    pub site: Site,
    /// A line for each function, innermost first.
    pub backtrace: Vec<String>,
}

impl Failure {
    pub(super) fn of(incident: &Incident<'_>) -> Self {
        let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let cause = match incident.reason {
            Reason::Error(error) => {
                Cause::Error { name: string(error.name), text: string(&error.text()) }
            }
            Reason::Fault(fault) => Cause::Fault(fault),
            Reason::Exit(status) => Cause::Exit(status),
            Reason::Macro { form, message } => Cause::Macro {
                position: form.position,
                origin: form.origin,
                message: string(message),
            },
            Reason::Interrupted => Cause::Interrupted,
            Reason::Transfer { target, arguments } => {
                Cause::Transfer(Transfer::new(target, arguments))
            }
            Reason::Unwound => Cause::Unwound,
        };
        let mut lines = Vec::new();
        if !matches!(cause, Cause::Transfer(_) | Cause::Unwound) {
            backtrace::walk(incident, &mut |line| lines.push(line.to_string()));
        }
        Self { cause, site: incident.site, backtrace: lines }
    }

    /// The status that a plain build would exit with.
    pub fn status(&self) -> i32 {
        match self.cause {
            Cause::Exit(status) => status,
            _ => FAILED,
        }
    }

    /// The site as `file:line:column`.
    pub fn position(&self) -> Option<String> {
        Position::of(self.site).map(|position| position.to_string())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error { text, .. } => write!(f, "{UNHANDLED}{text}"),
            Self::Fault(fault) => fault.fmt(f),
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Macro { message, .. } => f.write_str(message),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Transfer(_) => f.write_str("left by a restart"),
            Self::Unwound => f.write_str("unwound"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}", self.cause)?;
        failure::write_position(f, self.site)?;
        f.write_str("\n")?;
        let mut lines = self.backtrace.iter().enumerate();
        lines.try_for_each(|(index, line)| failure::write_frame(f, index == 0, line))
    }
}

impl std::error::Error for Failure {}

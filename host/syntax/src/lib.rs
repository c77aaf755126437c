//! Flan's text: sources, positions, forms and diagnostics. It knows no special form and no type.
//!
//! A file is never held as one tree. [`outline`] finds where each top-level form lies, and
//! [`Reader`] reads one of them into an arena when it is needed, on whichever thread needs it.

#![forbid(unsafe_code)]

mod diagnostic;
mod form;
mod hint;
mod literal;
mod name;
mod outline;
mod position;
mod print;
mod read;
mod report;
mod source;

pub use bumpalo::Bump;
pub use diagnostic::{Diagnostic, Note, Severity};
pub use form::{Form, Integer, Kind, OwnedForm};
pub use hint::{Edit, Fix, Hint, Piece, TextEdit};
pub use name::{Name, Spelling};
pub use outline::{Extent, outline};
pub use position::{FileId, Position, Span};
pub use read::{MAX_NESTING, Reader, read_atom, read_escape};
pub use report::{Location, Message, Report};
pub use source::Source;

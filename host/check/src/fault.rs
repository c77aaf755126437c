//! An error that is found without a [`Checker`](crate::checker::Checker), and left for one to report.

use flan_syntax::Span;

use crate::Errors;

pub(crate) enum Fault {
    /// Only a checker knows which macros a span came through, so this is not a diagnostic yet.
    At { span: Span, message: String, hint: String },
    /// The errors of another definition, which was needed.
    Inherited(Errors),
}

impl Fault {
    #[cold]
    pub fn at(span: Span, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::At { span, message: message.into(), hint: hint.into() }
    }
}

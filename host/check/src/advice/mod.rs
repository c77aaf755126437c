//! Advice about a program: warnings, and the hints that take some working out.
//!
//! None of it runs while a right program is built. A fix is offered only for text that the user
//! wrote in the definition itself, so most of this starts from a position, and finds the forms
//! around it with [`Path`]. The hints that need to know types are in `body/hints`.

mod decorated;
mod habits;
mod pointing;
mod reshaping;
mod spelling;
mod warnings;
mod written;

pub use habits::habit_advice;
pub(crate) use habits::{field_read, for_keyword_call, for_misshapen, for_top_level};
pub(crate) use pointing::{BindingForm, entry_hint, through_pointer};
pub use spelling::closest;
pub(crate) use spelling::{choose_from, did_you_mean};
pub use warnings::{Review, Reviewer};
pub(crate) use written::{Path, base_of, head, shown};

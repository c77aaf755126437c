//! Flan's front end: text in, typed trees and diagnostics out. It does no I/O and knows no IR.
//!
//! A [`Program`] is a table of definitions that is filled from outlines alone. Each definition is
//! read, expanded and checked by itself, when it is asked for, and may record what it depended
//! on. Start with [`Program::declare`], then [`Program::check`].

#![forbid(unsafe_code)]

mod advice;
mod alias;
mod body;
mod builtin;
mod checker;
mod constant;
mod declaration;
mod enums;
mod expand;
mod exports;
mod fault;
mod index;
mod layout;
mod macro_questions;
mod names;
mod program;
mod query;
mod records;
pub mod tree;
mod type_patterns;
mod type_syntax;
mod types;
pub mod walk;

pub use advice::{Review, Reviewer, closest, habit_advice};
pub use body::{FieldDefault, Limit, OuterLocal, OuterSource, Refusal, Surroundings};
pub use constant::{Constant, Referent};
pub use declaration::{Declaration, Parameter, Signature};
pub use expand::{Answerer, Macro, MacroCall, MacroCompiler, MacroFailure};
pub use exports::is_c_name;
pub use index::{Completion, Occurrence, Target, built_in_names};
pub use layout::{Field, Shape, Variant};
pub use program::{
    Batch, DefId, DefKind, Definition, Embedder, FROM_HEADER, HeaderOptions, Import, Importer,
    Isolated, Likeness, Mentions, Mode, ModuleId, Program, Remnant, Revived, Role, TopLevel,
    defined_twice,
};
pub use query::Errors;
pub use records::RecordOptions;
pub use types::{Integer, Known, Nominal, Type, TypeKind, TypeList};

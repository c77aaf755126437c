//! The text form of the IR. `docs/ir.md` gives its grammar.

mod lexer;
mod literal;
mod parse;
mod parse_body;
mod print;

pub use lexer::ParseError;
pub use literal::Literal;
pub use parse::parse;

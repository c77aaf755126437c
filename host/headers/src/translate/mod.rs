//! Translates the functions and variables that a header defines, so that they need no C compiler
//! and can be inlined. What it does not understand it refuses, with the reason.
//!
//! It reads copies that have no macros in them, so an operator is the text between its operands.
//! Every local is bound once at the top of its function, under a name of its own, which lets
//! `statements` cut a block anywhere.

mod builtins;
mod expressions;
mod initialisers;
mod operators;
mod seeking;
mod statements;

use std::fmt;

use clang_sys::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Why;
use crate::clang::Cursor;
use crate::module::Definition;
use crate::names::{definition_name, numbered};
use crate::probes::ARGUMENT;
use crate::types::{Type, Types};

pub use initialisers::is_zero;

/// The most characters of C that a refusal shows.
const LONGEST_QUOTATION: usize = 60;

pub struct Translated {
    pub definition: Definition,
    /// Private definitions that it needs.
    pub helpers: Vec<(String, Definition)>,
    /// The globals whose addresses it takes.
    pub addressed: Vec<String>,
}

/// A Flan expression.
#[derive(Clone)]
struct Code {
    text: String,
    ty: Type,
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

struct Translator<'t, 'u> {
    types: &'t mut Types<'u>,
    /// The text that the cursors' extents are in.
    source: &'t str,
    /// The C name of what is being translated.
    name: &'t str,
    result: Type,
    /// Each parameter, local and static local, by its declaration.
    variables: FxHashMap<Cursor<'u>, Code>,
    names: FxHashSet<String>,
    /// The pairs of the function's one `let`.
    bindings: Vec<String>,
    /// The parameters that are assigned or pointed to, which Flan's cannot be.
    written: FxHashSet<Cursor<'u>>,
    jumps: statements::Jumps,
    seeking: seeking::Seeking,
    uses: Vec<String>,
    helpers: Vec<(String, Definition)>,
    addressed: Vec<String>,
}

/// Translates a copy. That of a macro is a variable that is to be constant, or a function whose one
/// statement is to be its result.
pub fn definition<'u>(
    types: &mut Types<'u>,
    source: &str,
    copy: Cursor<'u>,
    name: &str,
    is_macro: bool,
) -> Result<Translated, Why> {
    let mut translator = Translator {
        types,
        source,
        name,
        result: Type::Unit,
        variables: FxHashMap::default(),
        names: FxHashSet::default(),
        bindings: Vec::new(),
        written: FxHashSet::default(),
        jumps: statements::Jumps::default(),
        seeking: seeking::Seeking::default(),
        uses: Vec::new(),
        helpers: Vec::new(),
        addressed: Vec::new(),
    };
    let (head, rest) = match copy.kind() {
        CXCursor_FunctionDecl => ("defn", translator.function(copy, is_macro)?),
        _ if is_macro || is_constant(copy) => ("defconst", translator.global(copy)?),
        _ => ("defvar", translator.global(copy)?),
    };
    let Translator { uses, helpers, addressed, .. } = translator;
    Ok(Translated { definition: Definition { head, rest, uses }, helpers, addressed })
}

fn is_constant(variable: Cursor<'_>) -> bool {
    variable.c_type().is_const() && variable.initialiser().is_some()
}

pub fn enum_value(constant: Cursor<'_>) -> i128 {
    let (bits, ty) = (constant.enum_bits(), constant.c_type());
    let ty = if ty.kind() == CXType_Enum { ty.declaration().enum_type() } else { ty };
    match ty.kind() {
        CXType_UInt => (bits as u32).into(),
        CXType_ULong | CXType_ULongLong => bits.into(),
        _ => (bits as i64).into(),
    }
}

impl<'u> Translator<'_, 'u> {
    /// The type and the value of a variable that lasts as long as the program.
    fn global(&mut self, variable: Cursor<'u>) -> Result<String, Why> {
        let ty = self.types.of(variable.c_type())?;
        let outer = std::mem::take(&mut self.bindings);
        let value = variable.initialiser().map(|value| self.initialiser(value, variable.c_type()));
        if !std::mem::replace(&mut self.bindings, outer).is_empty() {
            return Err("its value points to an unnamed object".into());
        }
        Ok(match value.transpose()? {
            Some(value) => format!("{ty} {value}"),
            None => ty.to_string(),
        })
    }

    fn function(&mut self, function: Cursor<'u>, is_macro: bool) -> Result<String, Why> {
        if function.c_type().is_variadic() {
            return Err("it is defined in the header, with any number of arguments".into());
        }
        let (types, result) = self.types.signature(function.c_type())?;
        self.result = result;
        let (parameters, mut signature) = (function.arguments(), Vec::new());
        for (&parameter, ty) in parameters.iter().zip(types) {
            let name = self.fresh(parameter.name().trim_start_matches(ARGUMENT));
            signature.push(format!("{name} {ty}"));
            self.variables.insert(parameter, Code { text: name, ty });
        }
        let block = *function.children().last().ok_or("it has no body")?;
        let mut body = match block.children()[..] {
            [expression] if is_macro && expression.is_expression() => {
                let value = self.value(expression)?;
                self.result = value.ty;
                value.text
            }
            _ => self.function_body(block)?,
        };
        for parameter in parameters.iter().filter(|parameter| self.written.contains(parameter)) {
            if is_macro {
                return Err(
                    "it is a macro that assigns to an argument, or takes its address".into()
                );
            }
            self.bindings.push(format!("{0} {0}", self.variables[parameter]));
        }
        if !self.bindings.is_empty() {
            body = format!("(let [{}]\n  {body})", self.bindings.join(" "));
        }
        Ok(format!("[{}] {}\n  {body}", signature.join(" "), self.result))
    }

    /// A name that hides nothing which the function might use.
    fn fresh(&mut self, wanted: &str) -> String {
        let wanted = definition_name(if wanted.is_empty() { "unnamed" } else { wanted });
        numbered(&wanted)
            .find(|name| !self.types.taken.contains(name) && self.names.insert(name.clone()))
            .expect("there is always another number")
    }

    /// A new local that lasts as long as the function.
    fn local(&mut self, wanted: &str, ty: Type) -> Code {
        let name = self.fresh(wanted);
        self.bindings.push(format!("{name} (zero {ty})"));
        Code { text: name, ty }
    }

    /// A private global. `rest` is its type and its value.
    fn helper_variable(&mut self, wanted: &str, rest: String) -> String {
        let name = self.types.take(&format!("{}-{wanted}", definition_name(self.name)));
        self.helpers.push((name.clone(), Definition::new("defvar-", rest)));
        name
    }

    fn text(&self, cursor: Cursor<'_>) -> &str {
        self.source.get(cursor.extent()).unwrap_or_default()
    }

    fn unsupported(&self, cursor: Cursor<'_>) -> Why {
        let start: String = self
            .text(cursor)
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .take(LONGEST_QUOTATION)
            .collect();
        format!("its definition has C that Flan does not translate: `{start}`")
    }
}

//! Reads a C header through libclang, and writes what it declares as a Flan module.
//!
//! It knows Flan only as text, and keeps nothing: the caller caches the result. Start at [`read`].
//! libclang shows neither the value of a macro nor the operators inside one, so the header is parsed
//! three times:
//!
//! 1. alone, for its errors, its files and the names of its macros (`macros`);
//! 2. with a use of each macro, which gives the values of constants, and lets clang print the
//!    bodies of functions with their macros expanded (`probes`);
//! 3. with those printed bodies after it, which is what `module` and `translate` read.

#![allow(non_upper_case_globals, reason = "the constants of libclang, in patterns")]

mod clang;
mod guesses;
mod macros;
mod module;
mod names;
mod package;
mod parser;
mod probes;
mod records;
mod translate;
mod types;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use package::PACKAGE_VARIABLES;
pub use parser::is_installed;

/// A header, and how to read it. Every path is absolute.
#[derive(Clone, Hash)]
pub struct Request {
    /// A path, or a name to look for in the include directories.
    pub header: String,
    pub include: Vec<PathBuf>,
    /// Each `NAME` or `NAME=value`.
    pub define: Vec<String>,
    /// The names of `.pc` files.
    pub packages: Vec<String>,
    /// Nothing for this machine.
    pub cross: Option<Cross>,
}

/// How to read headers for another target.
#[derive(Clone, Hash)]
pub struct Cross {
    /// For clang: the target, and the folders of its headers.
    pub flags: Vec<String>,
    /// Where its `.pc` files are.
    pub package_folders: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Bindings {
    /// The Flan module. Each form starts a line, no other line starts with a bracket, and no name is
    /// defined twice. A build relies on that to pass over what it does not use.
    pub text: String,
    /// The files that were read, and the paths where a new file would be read in place of one.
    pub inputs: Vec<PathBuf>,
    /// Where C declares each definition of the text: a line of its name, the index of its file among
    /// the inputs, its line and its column. Every run loads this and few look in it, so it stays text.
    origins: String,
}

impl Bindings {
    /// The file, line and column at which C declares a definition.
    pub fn origin(&self, name: &str) -> Option<(PathBuf, u32, u32)> {
        let place = self.origins.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(' '))?;
        let mut numbers = place.split(' ').map(|number| number.parse::<u32>().ok());
        let file = self.inputs.get(numbers.next()?? as usize)?;
        Some((file.clone(), numbers.next()??, numbers.next()??))
    }
}

/// Why a header could not be read.
pub struct Failure {
    /// A sentence for the user.
    pub message: String,
    /// The files that were read before that, since saving one may mend it.
    pub inputs: Vec<PathBuf>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, inputs: Vec::new() }
    }
}

/// Why a declaration cannot be imported, as a clause that follows "because".
type Why = String;

pub fn read(request: &Request) -> Result<Bindings, Failure> {
    let packages = package::Packages::find(&request.packages, request.cross.as_ref())?;
    let parser = parser::Parser::new(request, &packages.flags)?;

    let header = parser.parse_declarations()?;
    let mut inputs = parser.inputs(&header);
    inputs.extend(packages.files);
    if let Some(message) = parser.first_error(&header) {
        return Err(Failure { message, inputs });
    }
    let macros = macros::collect(&header);
    let declared = guesses::Declared::new(&header);
    drop(header);

    let probed = probes::probe(&parser, &macros, &declared)?;
    let unit = parser.parse(&probed.copies)?;
    let (text, origins) = module::write(&unit, &macros, &probed, &packages.libraries, &inputs);
    Ok(Bindings { text, inputs, origins })
}

//! Libraries that C uses: what they may export, how they are linked, and the header beside them.
//!
//! [`interface`] decides what C is shown, and `header` writes that down.

mod header;
pub(crate) mod interface;
mod names;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flan_check::{Declaration, DefKind, ModuleId, Program};
use flan_linker::{Libraries, LinkError, imports_of, link_archive, link_library, write_output};
use flan_runtime::LIBRARY_OBJECT;
use flan_syntax::{Diagnostic, Position};
use rustc_hash::FxHashSet;

use crate::Product;
use crate::files::Files;
use crate::libraries::link_error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    Shared,
    Static,
}

/// A library to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Library<'p> {
    pub path: &'p Path,
    pub linkage: Linkage,
}

type Failed<T> = Result<T, Vec<Diagnostic>>;

/// Refuses exports that share a symbol, or that would take the place of a C function that Flan calls.
pub(crate) fn check_symbols(program: &Program) -> Vec<Diagnostic> {
    let exports = program.exports();
    if exports.is_empty() {
        return Vec::new();
    }
    let prelude = program.definitions_at_hand().filter(|it| it.module == ModuleId::PRELUDE);
    let prelude = prelude.filter(|it| it.kind == DefKind::Extern);
    let prelude = prelude.filter_map(|it| Some(program.declaration(it).ok()?.symbol()?.text()));
    let needed = Vec::from_iter(imports_of(LIBRARY_OBJECT).into_iter().chain(prelude));
    let taken = exports.iter().filter(|(symbol, _)| needed.contains(&symbol.text()));
    let taken = taken.map(|(symbol, definition)| {
        let message = format!("`{symbol}` is a function of C's that Flan itself calls");
        let error = Diagnostic::new(definition.position, message).with_hint(
            "export it under another symbol, such as one with the library's name in front",
        );
        Diagnostic { source: Some(definition.source().clone()), ..error }
    });
    taken.chain(program.repeated_exports()).collect()
}

impl Library<'_> {
    /// `libx.so` and `libx.so.1` both have `libx.h`.
    fn header_path(self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        match name.split_once(".so.") {
            Some((stem, _)) => self.path.with_file_name(format!("{stem}.h")),
            None => self.path.with_extension("h"),
        }
    }

    /// Refuses a program that exports nothing, and files that would take the place of the user's own.
    pub(crate) fn check(self, program: &Program, files: &Files) -> Failed<()> {
        if program.exports().is_empty() {
            let start = program.files().next().map_or(Position::NONE, |it| Position::new(it, 1, 1));
            let error = Diagnostic::new(start, "this library exports nothing");
            return Err(vec![error.with_hint(r#"add (defexport name "symbol" [] () ...)"#)]);
        }
        let header = self.header_path();
        let is_users = std::fs::read(&header).is_ok_and(|text| !header::is_generated(&text));
        let refusal = Product::refusal(&files.inputs(program), self.path).or_else(|| {
            (is_users || header == self.path).then(|| {
                format!(
                    "the library's header would overwrite {}; name another with -o",
                    header.display()
                )
            })
        });
        refusal.map_or(Ok(()), |why| Err(vec![Diagnostic::new(Position::NONE, why)]))
    }

    /// Links `objects` with the runtime, and writes the library and its header.
    pub(crate) fn write(
        self,
        program: &Program,
        files: &Files,
        objects: &[Vec<u8>],
        libraries: &Libraries,
    ) -> Failed<()> {
        let exports = interface::exports(program);
        let symbols = Vec::from_iter(exports.iter().map(|export| export.symbol.text()));
        let objects = Vec::from_iter(objects.iter().map(Vec::as_slice).chain([LIBRARY_OBJECT]));
        let mut notes = Vec::from_iter(wanted_of_host(program, &objects, libraries));
        let (bytes, mode) = match self.linkage {
            Linkage::Shared => {
                let libraries = libraries.clone().with_rest_from_host();
                (link_library(&objects, &symbols, &libraries, self.path), 0o777)
            }
            Linkage::Static => {
                notes.push(format!("Link it with: {}", link_flags(program)));
                (link_archive(&objects, &symbols), 0o666)
            }
        };
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let text = header::write(program, &files.headers, &exports, &name, &notes);
        let written = bytes.and_then(|bytes| write_output(self.path, &bytes, mode));
        written
            .and_then(|()| self.write_header(&text))
            .map_err(|error| vec![link_error(program, &error)])
    }

    /// A header that is right already keeps its time, so that `make` does not compile its users again.
    fn write_header(self, text: &str) -> Result<(), LinkError> {
        let path = self.header_path();
        let is_current = std::fs::read(&path).is_ok_and(|old| old == text.as_bytes());
        // A device such as /dev/null has no folder of its own to put one in.
        if is_current || !self.path.is_file() {
            return Ok(());
        }
        write_output(&path, text.as_bytes(), 0o666)
    }
}

/// A sentence about the C symbols that the code uses, and that none of its libraries defines.
fn wanted_of_host(program: &Program, objects: &[&[u8]], libraries: &Libraries) -> Option<String> {
    let imports = FxHashSet::from_iter(objects.iter().flat_map(|it| imports_of(it)));
    let declared = program.definitions_at_hand().filter(|it| it.declares_c());
    let declared = declared.filter_map(|it| it.checked_declaration().and_then(Declaration::symbol));
    let missing = declared.map(|symbol| symbol.text()).filter(|symbol| {
        imports.contains(symbol) && !symbol.starts_with("flan_") && libraries.check(symbol).is_err()
    });
    let missing = Vec::from_iter(BTreeSet::from_iter(missing));
    (!missing.is_empty())
        .then(|| format!("The program that uses it must define: {}", missing.join(" ")))
}

/// What a C compiler needs to be told of the program's libraries.
fn link_flags(program: &Program) -> String {
    let flag = |(name, _): &(String, Position)| match name {
        _ if name.contains('/') => name.clone(),
        _ if name.contains(".so") || name.ends_with(".a") => format!("-l:{name}"),
        _ => format!("-l{name}"),
    };
    Vec::from_iter(program.libraries().iter().map(flag).chain(["-lm".into()])).join(" ")
}

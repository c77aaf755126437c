//! The C libraries that a program links, and link errors at the forms that cause them.

use std::path::Path;

use flan_check::{Declaration, Program};
use flan_linker::{Libraries, LinkError};
use flan_syntax::{Diagnostic, Position};

/// The libraries that were last asked for, since finding one reads the disk.
#[derive(Default)]
pub(crate) struct LibraryCache {
    names: Vec<String>,
    found: Libraries,
}

impl LibraryCache {
    pub fn of(&mut self, program: &Program) -> Result<&Libraries, Vec<Diagnostic>> {
        let wanted = program.libraries();
        if !self.names.iter().eq(wanted.iter().take(self.names.len()).map(|(name, _)| name)) {
            *self = Self::default();
        }
        for (name, position) in &wanted[self.names.len()..] {
            let hint = "a library is looked for in LIBRARY_PATH, LD_LIBRARY_PATH and the system's \
                        directories";
            // A path is relative to the file that names it, as an import's is.
            let source = program.source(position.file()).filter(|_| name.contains('/'));
            let path = source.map(|source| Path::new(&source.path).with_file_name(name));
            let wanted = path.as_deref().and_then(Path::to_str).unwrap_or(name);
            self.found.add(wanted).map_err(|error| {
                vec![Diagnostic::new(*position, error.to_string()).with_hint(hint)]
            })?;
            self.names.push(name.clone());
        }
        Ok(&self.found)
    }

    /// As many of them as can be found: most macros need none.
    pub fn available(&mut self, program: &Program) -> Libraries {
        self.of(program).ok();
        self.found.clone()
    }
}

pub(crate) fn link_error(program: &Program, error: &LinkError) -> Diagnostic {
    let LinkError::Undefined { symbol } = error else {
        return Diagnostic::new(Position::NONE, error.to_string());
    };
    let declaring = program.definitions().find(|definition| {
        definition
            .checked_declaration()
            .and_then(Declaration::symbol)
            .is_some_and(|name| name.text() == symbol)
    });
    let error = Diagnostic::new(
        declaring.map_or(Position::NONE, |found| found.start()),
        format!("no linked library defines `{symbol}`"),
    )
    .with_hint("check its spelling, and name its library with (link \"NAME\")");
    Diagnostic { source: declaring.map(|found| found.source().clone()), ..error }
}

pub(crate) fn link_shared(
    program: &Program,
    objects: &[Vec<u8>],
    libraries: &Libraries,
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let objects: Vec<_> = objects.iter().map(Vec::as_slice).collect();
    flan_linker::link_shared(&objects, libraries).map_err(|error| vec![link_error(program, &error)])
}

//! The C libraries that a program links, and link errors at the forms that cause them.

use std::path::Path;

use flan_check::{Declaration, Definition, ModuleId, Program};
use flan_linker::{Libraries, LinkError};
use flan_lower::{Key, Lowering, Target};
use flan_plugin_api::ir::SymbolKind;
use flan_syntax::{Diagnostic, Name, Position};

use crate::Timings;
use crate::batch::main_of;
use crate::front::{Front, Route};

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
            self.found.add(&located(program, name, *position)).map_err(|error| {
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

/// What a `link` at `position` names. A path is relative to the file that holds it, as an import's is.
pub(crate) fn located(program: &Program, name: &str, position: Position) -> String {
    let source = program.source(position.file()).filter(|_| name.contains('/'));
    let path = source.map(|source| Path::new(&source.path).with_file_name(name));
    path.as_deref().and_then(Path::to_str).unwrap_or(name).into()
}

/// Checks that the libraries can be found, and have every symbol that the program's code mentions.
/// A binding that nothing uses may be for another version of its library.
pub(crate) fn check_externs(program: &Program) -> Result<(), Vec<Diagnostic>> {
    let mut cache = LibraryCache::default();
    let libraries = cache.of(program)?;
    let exports = program.exports();
    // A library may use what its host defines.
    if main_of(program).is_none() && !exports.is_empty() {
        return Ok(());
    }
    let own = || {
        program.definitions_at_hand().filter(|definition| definition.module != ModuleId::PRELUDE)
    };
    let missing: Vec<_> = own()
        .filter_map(|definition| {
            let symbol =
                symbol_of(definition).filter(|&it| exports.iter().all(|own| own.0 != it))?;
            Some((definition, symbol, libraries.check(symbol.text()).err()?))
        })
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    // Only lowering tells which are mentioned, so a sound program does not pay for it.
    let lowering = Lowering::new(program, Target::Program, false);
    let roots = own().filter(|definition| !program.is_on_demand(definition));
    let roots = roots.map(|definition| definition.id.into()).collect();
    let route = |instance| Route::in_batch(program, instance);
    Front::run(program, Some(&lowering), roots, route, &mut Timings::default());
    let is_mentioned = |symbol| {
        let keys = [SymbolKind::FUNCTION, SymbolKind::DATA].map(|it| Key::External(symbol, it));
        keys.iter().any(|key| lowering.symbols.find(key).is_some())
    };
    let used = missing.iter().filter(|&&(_, symbol, _)| is_mentioned(symbol));
    let errors: Vec<_> = used.map(|(at, _, error)| at_declaration(Some(at), error)).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn symbol_of(definition: &Definition) -> Option<Name> {
    definition.checked_declaration().and_then(Declaration::symbol)
}

pub(crate) fn link_error(program: &Program, error: &LinkError) -> Diagnostic {
    let declaring = match error {
        LinkError::Undefined { symbol } | LinkError::ThreadLocalMismatch { symbol } => program
            .definitions()
            .find(|definition| symbol_of(definition).is_some_and(|it| it.text() == symbol)),
        _ => None,
    };
    at_declaration(declaring, error)
}

fn at_declaration(declaring: Option<&Definition>, error: &LinkError) -> Diagnostic {
    let (message, hint) = match error {
        LinkError::Undefined { symbol } => (
            format!("no linked library defines `{symbol}`"),
            "check its spelling, and name its library with (link \"NAME\")",
        ),
        LinkError::ThreadLocalMismatch { symbol } => (
            format!("`{symbol}` is a thread-local C variable, which `defextern` cannot name"),
            "call a C function that returns its value or its address",
        ),
        _ => return Diagnostic::new(Position::NONE, error.to_string()),
    };
    let position = declaring.map_or(Position::NONE, Definition::start);
    let source = declaring.map(|found| found.source().clone());
    Diagnostic { source, ..Diagnostic::new(position, message).with_hint(hint) }
}

pub(crate) fn link_shared(
    program: &Program,
    objects: &[Vec<u8>],
    libraries: &Libraries,
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let objects: Vec<_> = objects.iter().map(Vec::as_slice).collect();
    flan_linker::link_shared(&objects, libraries).map_err(|error| vec![link_error(program, &error)])
}

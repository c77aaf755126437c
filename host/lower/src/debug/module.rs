//! Turns the notes of a module's functions, and its globals, into the backend's side table.

use std::sync::LazyLock;

use flan_check::{DefId, Definition, Type};
use flan_plugin_api::debug::{self, Info};
use flan_plugin_api::ir::{Module, SymbolId};
use flan_syntax::{FileId, Position};

use super::types::DebugTypes;
use super::{Notes, Row, Variable};
use crate::numbering::Numbering;
use crate::{Content, Key, Lowering, Target};

/// Shipped modules have no file to show, so a debugger steps over them.
pub(super) fn has_source(definition: &Definition) -> bool {
    !definition.source().path.starts_with("std:")
}

struct ModuleDescriber<'l> {
    lowering: &'l Lowering<'l>,
    files: Numbering<FileId>,
    types: DebugTypes,
}

impl Lowering<'_> {
    /// Where relative paths start. It is read once, since a live program may change directory.
    pub(crate) fn first_directory() -> &'static str {
        static DIRECTORY: LazyLock<String> = LazyLock::new(|| {
            std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned()
        });
        &DIRECTORY
    }

    /// The notes of a function that must reach the backend as it is.
    #[inline]
    pub fn notes(&self, symbol: SymbolId) -> Option<&Notes> {
        match self.symbols.get(symbol).content.get()? {
            Content::Function { notes, .. } => notes.as_deref(),
            Content::Data(_) => None,
        }
    }

    /// The globals that a debugger should find even if no code needs them, as with a constant that
    /// is always folded. One that names any function or import is left to reachability.
    pub fn kept_globals(&self) -> Vec<SymbolId> {
        if !self.debug {
            return Vec::new();
        }
        let is_text = |symbol| matches!(self.symbols.get(symbol).key, Key::Bytes(_));
        let globals = self.symbols.iter().filter_map(|(symbol, entry)| {
            let (&Key::Global(id), Content::Data(data)) = (&entry.key, entry.content.get()?) else {
                return None;
            };
            let is_closed = data.relocations.iter().all(|relocation| is_text(relocation.symbol));
            (is_closed && has_source(self.program.definition(id))).then_some((id.index(), symbol))
        });
        let mut globals: Vec<_> = globals.collect();
        globals.sort_unstable();
        globals.into_iter().map(|(_, symbol)| symbol).collect()
    }

    /// Describes a module, in a `--debug` build. `origins` gives each of its symbols' number here.
    pub fn describe(&self, module: &Module, origins: &[SymbolId]) -> Option<Info> {
        if !self.debug {
            return None;
        }
        let mut describer = ModuleDescriber {
            lowering: self,
            files: Numbering::default(),
            types: DebugTypes::default(),
        };
        let functions = module.functions.iter().map(|function| {
            let symbol = origins[function.symbol.index()];
            self.notes(symbol).map(|notes| describer.function(symbol, notes)).into()
        });
        let functions = functions.collect();
        let data = module.data.iter().map(|data| (data.symbol, origins[data.symbol.index()]));
        let globals =
            data.filter_map(|(symbol, origin)| describer.global(symbol, origin)).collect();
        let path = |&file| self.program.source(file).expect("a position has a file").path.as_str();
        (!describer.files.items().is_empty()).then(|| Info {
            directory: Self::first_directory().into(),
            files: describer.files.items().iter().map(|file| path(file).into()).collect(),
            types: describer.types.finish().into(),
            globals,
            functions,
        })
    }

    fn source_name(&self, id: DefId) -> String {
        self.program.qualified_name(self.program.definition(id))
    }

    /// Every instance of a generic function has its name, so that one breakpoint serves for all.
    fn function_name(&self, symbol: SymbolId) -> String {
        match self.symbols.get(symbol).key {
            Key::Body(instance) => self.source_name(instance.definition),
            Key::Waiting(usual, _) | Key::Resumable(usual) => self.function_name(usual),
            Key::Nested(owner, index) => format!("{}#{index}", self.function_name(owner)),
            Key::Initialiser(id) => self.source_name(id) + "#initialiser",
            _ => Self::EXPRESSION_KEY.into(),
        }
    }
}

impl ModuleDescriber<'_> {
    fn position(&mut self, position: Position) -> debug::Position {
        let file = self.files.number(position.file());
        debug::Position { file, line: position.line(), column: position.column() }
    }

    fn function(&mut self, symbol: SymbolId, notes: &Notes) -> debug::Function {
        let position = self.position(notes.position);
        let row = |&Row { start, position, scope }: &Row| debug::Row {
            start,
            position: self.position(position),
            scope,
        };
        let rows = notes.rows.iter().map(row).collect();
        let variable = |variable: &Variable| debug::Variable {
            name: variable.name.text().into(),
            ty: self.types.index(variable.ty),
            scope: variable.scope,
            is_parameter: variable.is_parameter,
            slot: variable.slot,
            offsets: variable.offsets.as_slice().into(),
        };
        let variables = notes.variables.iter().map(variable).collect();
        let has_result = ![Type::UNIT, Type::NEVER].contains(&notes.result);
        debug::Function {
            name: self.lowering.function_name(symbol).into(),
            position,
            result: has_result.then(|| self.types.index(notes.result)).into(),
            is_plain: notes.is_plain,
            rows,
            scopes: notes.scopes.iter().map(|&(outer, _)| outer).collect(),
            variables,
        }
    }

    /// A live module reaches a global that the program was not built with through a slot.
    fn global(&mut self, symbol: SymbolId, origin: SymbolId) -> Option<debug::Global> {
        let lowering = self.lowering;
        let (id, is_indirect) = match lowering.symbols.get(origin).key {
            Key::Global(id) => (id, false),
            Key::Slot(of) if let Key::Global(id) = lowering.symbols.get(of).key => (id, true),
            _ => return None,
        };
        let definition = lowering.program.definition(id);
        has_source(definition).then(|| debug::Global {
            name: lowering.source_name(id).into(),
            position: self.position(definition.position),
            ty: self.types.index(lowering.global_type(id)),
            symbol,
            is_indirect,
            // A macro's copy must not be taken for the program's variable.
            is_external: !matches!(lowering.target, Target::MacroModule),
        })
    }
}

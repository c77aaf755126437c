//! The table of definitions, and the modules and files that they come from.

mod declare;
mod definition;
mod dependencies;
mod generate;
mod imports;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use flan_syntax::{Diagnostic, Extent, FileId, Name, Position, Report, Source};
use rustc_hash::FxHashMap;

pub use declare::{Batch, TopLevel};
pub use definition::{DefId, DefKind, Definition};
pub(crate) use definition::{Expansion, Origin};
pub(crate) use dependencies::{Dependency, Key};
pub(crate) use generate::is_declaration;
pub use imports::{Import, Importer, Isolated};

use crate::{MacroCompiler, Type, TypeKind};
use dependencies::Dependants;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Compiled once.
    Batch,
    /// Changed while it runs: constants are not folded into code, and dependencies are recorded.
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(u32);

impl ModuleId {
    pub const PRELUDE: Self = Self(0);
    pub const MAIN: Self = Self(1);
}

pub(crate) struct Module {
    /// What the qualified names of its definitions start with.
    prefix: String,
    /// What tells it from other imports: a canonical path, or `std:NAME`.
    key: String,
    /// A name keeps its number for good, even while nothing is defined under it.
    names: FxHashMap<Name, DefId>,
    aliases: FxHashMap<Name, DefId>,
}

struct File {
    source: Arc<Source>,
    module: ModuleId,
    /// It has been given its whole text, and is not only a name for pieces of code.
    was_read: bool,
}

/// What to restore if the changes since the last commit are taken back.
#[derive(Default)]
struct Journal {
    definitions: Vec<(DefId, Option<Arc<Definition>>)>,
    sources: Vec<Arc<Source>>,
    /// Macros that were compiled meanwhile, perhaps from definitions that will be gone.
    macros: Mutex<Vec<DefId>>,
    modules: usize,
    libraries: usize,
}

pub struct Program {
    pub(crate) mode: Mode,
    pub(crate) macro_compiler: Box<dyn MacroCompiler>,
    /// Counts changes. A failure is remembered only until the next one.
    pub(crate) generation: u64,
    modules: Vec<Module>,
    files: Vec<File>,
    definitions: Vec<Option<Arc<Definition>>>,
    libraries: Vec<(String, Position)>,
    dependants: Mutex<Dependants>,
    journal: Journal,
    /// How many names have been searched for likely spellings since the last commit or rollback.
    searched: AtomicUsize,
}

impl Program {
    /// A program that has the prelude and an empty main module, which `main_key` identifies to
    /// imports.
    pub fn new(mode: Mode, macro_compiler: Box<dyn MacroCompiler>, main_key: String) -> Self {
        let mut program = Self {
            mode,
            macro_compiler,
            generation: 0,
            modules: Vec::new(),
            files: Vec::new(),
            definitions: Vec::new(),
            libraries: Vec::new(),
            dependants: Mutex::default(),
            journal: Journal::default(),
            searched: AtomicUsize::new(0),
        };
        program.add_module("std/".into(), "std:prelude".into());
        program.add_module(String::new(), main_key);
        program.declare_prelude();
        program.commit();
        program
    }

    fn add_module(&mut self, prefix: String, key: String) -> ModuleId {
        let (names, aliases) = Default::default();
        self.modules.push(Module { prefix, key, names, aliases });
        ModuleId(self.modules.len() as u32 - 1)
    }

    fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }

    /// The main module and each import, with its key.
    pub fn modules(&self) -> impl Iterator<Item = (ModuleId, &str)> {
        (0..).map(ModuleId).zip(self.modules.iter().map(|module| module.key.as_str())).skip(1)
    }

    /// Numbers a file of `module`, which has no text yet. There is room for 65,535.
    pub fn add_file(&mut self, path: String, module: ModuleId) -> Option<FileId> {
        let id = FileId(u16::try_from(self.files.len() + 1).ok()?);
        let source = Arc::new(Source::new(path, String::new(), Position::new(id, 1, 1)));
        self.files.push(File { source, module, was_read: false });
        Some(id)
    }

    pub fn rename_file(&mut self, file: FileId, path: String) {
        let source = Source::new(path, String::new(), Position::new(file, 1, 1));
        self.files[usize::from(file.0) - 1].source = Arc::new(source);
    }

    /// Gives a file its whole text.
    pub fn set_text(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
    ) -> Result<Arc<Source>, Box<Diagnostic>> {
        let File { source: slot, was_read, .. } = &mut self.files[usize::from(file.0) - 1];
        *was_read = true;
        let (source, error) = Source::from_bytes(slot.path.clone(), bytes, file);
        let source = Arc::new(source);
        self.journal.sources.push(std::mem::replace(slot, source.clone()));
        error.map_or(Ok(source), |error| Err(Box::new(error)))
    }

    pub fn source(&self, file: FileId) -> Option<&Arc<Source>> {
        Some(&self.files.get(usize::from(file.0).checked_sub(1)?)?.source)
    }

    /// Whether a file was read whole, for a module that is still part of the program.
    pub fn was_read(&self, file: FileId) -> bool {
        let file = &self.files[usize::from(file.0) - 1];
        file.was_read && !self.module(file.module).key.is_empty()
    }

    /// Every file but the prelude's.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        let own = self.sources().filter(|&(_, module)| module != ModuleId::PRELUDE);
        own.map(|(source, _)| source.start.file())
    }

    /// Every file's source, with its module.
    pub fn sources(&self) -> impl Iterator<Item = (&Arc<Source>, ModuleId)> {
        self.files.iter().map(|file| (&file.source, file.module))
    }

    #[inline]
    pub fn module_of(&self, file: FileId) -> Option<ModuleId> {
        Some(self.files.get(usize::from(file.0).checked_sub(1)?)?.module)
    }

    pub fn report(&self, diagnostics: Vec<Diagnostic>) -> Report {
        Report::new(diagnostics, |file| self.source(file).cloned())
    }

    /// The current definition with this number, unless it has been deleted.
    #[inline]
    pub fn get(&self, id: DefId) -> Option<&Definition> {
        self.definitions[id.index()].as_deref()
    }

    /// The definition behind a number that came from a current tree or lookup.
    #[inline]
    pub fn definition(&self, id: DefId) -> &Definition {
        self.get(id).expect("a name in use is defined")
    }

    /// What `module` itself defines as `name`.
    #[inline]
    pub fn lookup(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        self.get(*self.module(module).names.get(&name)?)
    }

    /// The `import` that gives `module` the name `alias`.
    pub(crate) fn alias(&self, module: ModuleId, alias: Name) -> Option<&Definition> {
        self.get(*self.module(module).aliases.get(&alias)?)
    }

    /// The module that `module` imports as `alias`.
    pub fn imported(&self, module: ModuleId, alias: Name) -> Option<ModuleId> {
        match self.alias(module, alias)?.kind {
            DefKind::Import(target) => Some(target),
            _ => None,
        }
    }

    /// Every definition and import, in the order in which their names first appeared.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().flatten().map(Arc::as_ref)
    }

    /// A definition's name with its module, which is unique in the program.
    pub fn qualified_name(&self, definition: &Definition) -> String {
        self.qualified_parts(definition).concat()
    }

    pub fn qualified_parts(&self, definition: &Definition) -> [&str; 2] {
        [&self.module(definition.module).prefix, definition.name.text()]
    }

    /// The name in each `link` form, with its position.
    pub fn libraries(&self) -> &[(String, Position)] {
        &self.libraries
    }

    fn replace(&mut self, id: DefId, definition: Option<Definition>) {
        let old = std::mem::replace(&mut self.definitions[id.index()], definition.map(Arc::new));
        if self.mode == Mode::Live {
            self.journal.definitions.push((id, old));
        }
        self.generation += 1;
    }

    /// Gives a definition the place where its unchanged text now is. Its type stays the same type.
    pub fn relocate(&mut self, id: DefId, source: Arc<Source>, extent: Extent) {
        let moved = self.definition(id).relocated(Origin { source, extent, generated: None });
        self.replace(id, Some(moved));
    }

    /// A type from before some redefinition, with today's versions of the names in it.
    pub fn current_type(&self, ty: Type) -> Option<Type> {
        let parts = ty.kind().parts().map(|part| self.current_type(part));
        let kind = match ty.kind() {
            TypeKind::Nominal(old, arguments) => {
                let nominal = self.get(old.definition)?.nominal?;
                (nominal.parameters.len() == arguments.len()).then_some(())?;
                TypeKind::Nominal(nominal, arguments)
            }
            kind if kind.parts().next().is_none() => return Some(ty),
            kind => kind,
        };
        Some(Type::new(kind.with_parts(&parts.collect::<Option<Vec<_>>>()?)))
    }

    /// Each definition that has been replaced since the last commit, as it was then.
    pub fn replaced(&self) -> FxHashMap<DefId, Option<&Definition>> {
        self.journal.definitions.iter().rev().map(|(id, old)| (*id, old.as_deref())).collect()
    }

    pub(crate) fn note_compiled_macro(&self, id: DefId) {
        self.journal.macros.lock().expect("pushing does not panic").push(id);
    }

    /// Looking for a likely spelling reads every name, so a flood of errors goes without.
    pub(crate) fn may_suggest(&self) -> bool {
        const MAX_SEARCHED: usize = 3_000_000;
        self.searched.fetch_add(self.definitions.len(), Ordering::Relaxed) < MAX_SEARCHED
    }

    /// Keeps every change since the last commit.
    pub fn commit(&mut self) {
        *self.searched.get_mut() = 0;
        let (modules, libraries) = (self.modules.len(), self.libraries.len());
        self.journal = Journal { modules, libraries, ..Journal::default() };
    }

    /// Takes back every change to a live program since the last commit.
    pub fn roll_back(&mut self) {
        let journal = std::mem::take(&mut self.journal);
        let changed = !journal.definitions.is_empty();
        for (id, old) in journal.definitions.into_iter().rev() {
            self.definitions[id.index()] = old;
        }
        for source in journal.sources.into_iter().rev() {
            let file = usize::from(source.start.file().0);
            self.files[file - 1].source = source;
        }
        let macros = journal.macros.into_inner().expect("pushing does not panic");
        for definition in macros.into_iter().filter(|_| changed).filter_map(|id| self.get(id)) {
            definition.compiled.forget();
        }
        // Numbers stay taken, but nothing can import these modules again.
        for module in &mut self.modules[journal.modules..] {
            module.key.clear();
        }
        self.libraries.truncate(journal.libraries);
        self.generation += 1;
        self.commit();
    }
}

//! The table of definitions, and the modules and files that they come from.

mod declare;
mod definition;
mod dependencies;
mod embedded;
mod failed_imports;
mod forms;
mod generate;
mod gensyms;
mod headers;
mod imports;
mod initial_value;
mod invalidate;
mod likeness;
mod mentions;
mod methods;
mod moves;
mod observation;
mod opening;
mod remnants;
mod renames;
mod shelf;
mod transcripts;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use flan_syntax::{Diagnostic, Extent, FileId, Name, Position, Report, Source};
use rustc_hash::FxHashMap;

pub use declare::{Batch, TopLevel, defined_twice};
pub use definition::{DefId, DefKind, Definition};
pub(crate) use definition::{Expansion, Generated, Origin};
pub(crate) use dependencies::{Dependency, Key};
pub use embedded::Embedder;
pub(crate) use forms::{quotes_within, rewritten};
pub(crate) use generate::is_never_a_macro_call;
pub(crate) use gensyms::TOP_LEVEL_SEED;
pub use headers::{FROM_HEADER, HeaderOptions};
pub use imports::{Import, Importer, Isolated};
pub(crate) use invalidate::positions_key;
pub use likeness::Likeness;
pub use mentions::Mentions;
pub use methods::Role;
pub(crate) use methods::{OPERATORS, Question};
pub(crate) use opening::Side;
pub use remnants::{Remnant, Revived};

use crate::{MacroCompiler, Type, TypeKind};
use dependencies::Dependencies;
use methods::Methods;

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
    identity: Identity,
    /// What the link names of its definitions start with. No other module has ever had it.
    link_prefix: String,
    /// A name keeps its number for good, even while nothing is defined under it.
    names: FxHashMap<Name, DefId>,
    aliases: FxHashMap<Name, DefId>,
    /// Those of its imports that have options, or once had.
    opened: Vec<DefId>,
}

/// What a module is known by, which changes when it is imported or dropped.
#[derive(Clone)]
struct Identity {
    /// What tells it from other imports: a canonical path, or `std:NAME`.
    key: String,
    /// What the qualified names of its definitions start with.
    prefix: String,
    /// One that nothing imports is empty, and keeps its number for the next import of its file.
    is_loaded: bool,
    /// The file that an import last read it from.
    file: Option<FileId>,
}

struct File {
    source: Arc<Source>,
    module: ModuleId,
}

/// What to restore if the changes since the last commit are taken back.
#[derive(Default)]
struct Journal {
    definitions: Vec<(DefId, Option<Arc<Definition>>)>,
    sources: Vec<Arc<Source>>,
    /// Macros that were compiled meanwhile, perhaps from definitions that will be gone.
    macros: Mutex<Vec<DefId>>,
    identities: Vec<(ModuleId, Identity)>,
    /// Pairs of names that have exchanged their numbers.
    swaps: Vec<(Key, Key)>,
    traced: Option<BTreeSet<DefId>>,
    libraries: usize,
    transcripts: Vec<transcripts::Outdated>,
    /// These are only forgotten: an import that failed is declared again with the next change.
    failed_imports: Vec<failed_imports::FailedImport>,
}

pub struct Program {
    pub(crate) mode: Mode,
    pub(crate) macro_compiler: Box<dyn MacroCompiler>,
    embedder: Option<Box<dyn Embedder>>,
    /// Counts changes. A failure is remembered only until the next one.
    pub(crate) generation: u64,
    modules: Vec<Module>,
    files: Vec<File>,
    definitions: Vec<Option<Arc<Definition>>>,
    shelves: Vec<shelf::Shelf>,
    libraries: Vec<(String, Position)>,
    /// The name that each number was given out for, if it has had another since.
    first_keys: FxHashMap<DefId, Key>,
    /// The last definition of each name that has been deleted, renamed or moved.
    former: FxHashMap<Key, Arc<Definition>>,
    /// How often a variable with each number has been deleted.
    deletions: FxHashMap<DefId, u32>,
    dependencies: Mutex<Dependencies>,
    methods: Methods,
    /// The functions that show their calls.
    traced: BTreeSet<DefId>,
    /// Whether it only runs its tests, so that any `assert` of the user's shows what it compares.
    pub is_for_tests: bool,
    journal: Journal,
    /// Whether any text of the user's has been committed.
    has_history: bool,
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
            embedder: None,
            generation: 0,
            modules: Vec::new(),
            files: Vec::new(),
            definitions: Vec::new(),
            shelves: Vec::new(),
            libraries: Vec::new(),
            first_keys: FxHashMap::default(),
            former: FxHashMap::default(),
            deletions: FxHashMap::default(),
            dependencies: Mutex::default(),
            methods: Methods::default(),
            traced: BTreeSet::new(),
            is_for_tests: false,
            journal: Journal::default(),
            has_history: false,
            searched: AtomicUsize::new(0),
        };
        for (prefix, key) in [("std/", "std:prelude".into()), ("", main_key)] {
            let identity = Identity { key, prefix: prefix.into(), is_loaded: true, file: None };
            program.add_module(prefix.into(), identity);
        }
        program.declare_prelude();
        program.commit();
        Self { has_history: false, ..program }
    }

    fn add_module(&mut self, link_prefix: String, identity: Identity) -> ModuleId {
        self.modules.push(Module {
            identity,
            link_prefix,
            names: FxHashMap::default(),
            aliases: FxHashMap::default(),
            opened: Vec::new(),
        });
        ModuleId(self.modules.len() as u32 - 1)
    }

    fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }

    /// The main module and each import, with its key.
    pub fn modules(&self) -> impl Iterator<Item = (ModuleId, &str)> {
        let identities =
            (0..).map(ModuleId).zip(self.modules.iter().map(|module| &module.identity));
        identities.skip(1).filter(|(_, it)| it.is_loaded).map(|(id, it)| (id, it.key.as_str()))
    }

    /// Numbers a file of `module`, which has no text yet. There is room for 65,535.
    pub fn add_file(&mut self, path: String, module: ModuleId) -> Option<FileId> {
        let id = FileId(u16::try_from(self.files.len() + 1).ok()?);
        let source = Arc::new(Source::new(path, String::new(), Position::new(id, 1, 1)));
        self.files.push(File { source, module });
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
        let slot = &mut self.files[usize::from(file.0) - 1].source;
        let (source, error) = Source::from_bytes(slot.path.clone(), bytes, file);
        let source = Arc::new(source);
        self.journal.sources.push(std::mem::replace(slot, source.clone()));
        error.map_or(Ok(source), |error| Err(Box::new(error)))
    }

    pub fn source(&self, file: FileId) -> Option<&Arc<Source>> {
        Some(&self.files.get(usize::from(file.0).checked_sub(1)?)?.source)
    }

    /// Whether something still imports the module of a file.
    pub fn is_in_use(&self, file: FileId) -> bool {
        self.module_of(file).is_some_and(|module| self.module(module).identity.is_loaded)
    }

    /// The files that have been given a text since the last commit, and are in use.
    pub fn files_read(&self) -> impl Iterator<Item = FileId> {
        let files = self.journal.sources.iter().map(|source| source.start.file());
        files.filter(|&file| self.is_in_use(file))
    }

    /// The files whose modules have been dropped since the last commit. Some may be back.
    pub fn files_dropped(&self) -> impl Iterator<Item = FileId> {
        let was_loaded = self.journal.identities.iter().filter(|(_, identity)| identity.is_loaded);
        let is_dropped = |(id, identity): &&(ModuleId, Identity)| {
            let now = &self.module(*id).identity;
            !now.is_loaded || now.file != identity.file || self.is_newly_loaded(*id)
        };
        was_loaded.filter(is_dropped).filter_map(|(_, identity)| identity.file)
    }

    /// Whether a definition is part of a file's whole text, and not of code that was sent.
    pub fn is_from_file(&self, definition: &Definition) -> bool {
        let whole = self.source(definition.start().file());
        whole.is_some_and(|whole| Arc::ptr_eq(whole, definition.source()))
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
        self.definitions[id.index()].as_deref().or_else(|| self.shelved(id))
    }

    /// The definition behind a number that came from a current tree or lookup.
    #[inline]
    pub fn definition(&self, id: DefId) -> &Definition {
        self.get(id).expect("a name in use is defined")
    }

    /// What `module` itself defines as `name`.
    #[inline]
    pub fn lookup(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        match self.module(module).names.get(&name) {
            Some(&id) => self.get(id),
            None => self.shelved_as(module, name),
        }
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

    /// How many numbers have been given to definitions.
    pub fn id_count(&self) -> usize {
        self.definitions.len()
    }

    /// Every definition and import, in the order in which their names first appeared. With a large
    /// header that is slow, and [`Self::definitions_at_hand`] is not.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        let all = (0..self.definitions.len() as u32).filter_map(|id| self.get(DefId(id)));
        all.filter(|found| found.kind != DefKind::Expression)
    }

    /// What macro calls have defined, and a stand-in for each call that defined nothing.
    pub fn generated(&self) -> impl Iterator<Item = &Definition> {
        self.entries().filter(|found| found.is_generated())
    }

    fn entries(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().flatten().map(Arc::as_ref)
    }

    /// A definition's name with its module, which is unique in the program.
    pub fn qualified_name(&self, definition: &Definition) -> String {
        [&self.module(definition.module).identity.prefix, definition.name.text()].concat()
    }

    /// The two parts of the name that symbols and keys know a definition by. It is the qualified
    /// name, except that it stays the same when the definition moves.
    pub fn link_name(&self, definition: &Definition) -> [&str; 2] {
        self.link_parts(definition.id, definition.key())
    }

    fn link_parts(&self, id: DefId, key: Key) -> [&str; 2] {
        let (module, name) = self.first_keys.get(&id).copied().unwrap_or(key);
        [&self.module(module).link_prefix, name.text()]
    }

    /// How many variables have had this number before, and have been deleted.
    pub fn deletions(&self, id: DefId) -> u32 {
        self.deletions.get(&id).copied().unwrap_or(0)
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
        let moved = self.definition(id).relocated(source, extent);
        self.replace(id, Some(moved));
    }

    /// A type from before some redefinition, with today's versions of the names in it.
    pub fn current_type(&self, ty: Type) -> Option<Type> {
        let parts = ty.kind().parts().map(|part| self.current_type(part));
        let kind = match ty.kind() {
            TypeKind::Nominal(old, arguments) => {
                let nominal = self.get(old.definition)?.nominal?;
                (nominal.parameters.len() == arguments.len() || nominal.is_tuple()).then_some(())?;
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
        self.former.extend(self.names_given_up());
        let fresh = Journal { libraries: self.libraries.len(), ..Journal::default() };
        let is_variable = |found: &Definition| found.kind == DefKind::Variable;
        for (id, old) in std::mem::replace(&mut self.journal, fresh).definitions {
            if old.is_some_and(|old| is_variable(&old)) && !self.get(id).is_some_and(is_variable) {
                *self.deletions.entry(id).or_default() += 1;
            }
        }
        self.commit_dependencies();
        self.has_history = true;
    }

    /// Takes back every change to a live program since the last commit.
    pub fn roll_back(&mut self) {
        let journal = std::mem::take(&mut self.journal);
        let changed = !journal.definitions.is_empty();
        for (id, old) in journal.definitions.iter().rev() {
            self.definitions[id.index()].clone_from(old);
        }
        for (first, second) in journal.swaps.into_iter().rev() {
            self.swap_numbers(first, second);
        }
        self.roll_back_dependencies(journal.definitions.iter().map(|&(id, _)| id));
        journal.transcripts.into_iter().rev().for_each(transcripts::Outdated::restore);
        for source in journal.sources.into_iter().rev() {
            let file = usize::from(source.start.file().0);
            self.files[file - 1].source = source;
        }
        let macros = journal.macros.into_inner().expect("pushing does not panic");
        for definition in macros.into_iter().filter(|_| changed).filter_map(|id| self.get(id)) {
            definition.compiled.existing().inspect(|memo| memo.forget());
        }
        for (id, identity) in journal.identities.into_iter().rev() {
            self.modules[id.0 as usize].identity = identity;
        }
        journal.traced.into_iter().for_each(|traced| self.traced = traced);
        self.libraries.truncate(journal.libraries);
        self.generation += 1;
        self.commit();
    }
}

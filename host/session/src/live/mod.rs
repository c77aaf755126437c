//! The compiler's half of a live program.
//!
//! A request is staged: its text is declared, what that outdates is rebuilt into a module, and the
//! caller then commits or rolls back, according to what the program made of the module.

mod anonymous;
mod constants;
mod defaults;
mod entries;
mod guarded;
mod hosted;
mod installed;
mod layout;
mod lookup;
mod observing;
mod reload;
mod saves;
mod scope;
mod stale;
mod stored;
mod transaction;
mod types;
mod waiting;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use flan_check::{Batch, DefId, Mode, ModuleId, Program};
use flan_lower::Fingerprints;
use flan_plugin_api::Capabilities;
use flan_runtime::agent::{Migration, RegistryKey};
use flan_runtime::storage::TypeTable;
use flan_syntax::{Diagnostic, Extent, FileId, Position, Report, Source, outline};
use rustc_hash::{FxHashMap, FxHashSet};

pub use lookup::Information;
pub use observing::{Test, TestChoice, Tracing};
pub use reload::build_reload;
pub use saves::Saved;
pub use scope::{RECENT_NAMES, RecentValue, Scope, ValueType};

use crate::files::{Files, NO_FILE};
use crate::libraries::LibraryCache;
use crate::revisions::Revisions;
use crate::timings::Phases;
use crate::{Compiler, Progress, Timings};
use installed::{Installed, Update};
use transaction::Transaction;

#[derive(Clone)]
pub enum Request {
    /// Definitions and expressions, and where they are in the editor's file.
    Code {
        text: String,
        file: Option<String>,
        line: u32,
        column: u32,
    },
    /// Nothing but the files that have been saved.
    Saves,
    /// What `flan reload` built.
    Module(Vec<u8>),
    /// Some of the functions that earlier changes have left slow.
    Refresh,
    /// An expression for each of these tests.
    Tests(TestChoice),
    Trace(Tracing),
}

impl Request {
    /// False if it is seen to be expressions alone, without expanding it.
    pub fn may_define(&self) -> bool {
        let Self::Code { text, .. } = self else { return !matches!(self, Self::Tests(_)) };
        may_define(text)
    }
}

/// Whether some form of the text looks like a definition. A user's macro counts if its name does.
pub fn may_define(text: &str) -> bool {
    let source = Source::new(String::new(), text.into(), Position::default());
    let is_definition = |extent: Extent| {
        let head = source.text[extent.range()].trim_start_matches('(').trim_start();
        ["def", "import ", "import-c ", "link "].iter().any(|start| head.starts_with(start))
            && !["default", "defer"].iter().any(|start| head.starts_with(start))
    };
    outline(&source, &mut Vec::new()).into_iter().any(is_definition)
}

/// What one top-level form of a request was.
pub enum Sent {
    Definition(String),
    /// The index of its thunk.
    Expression(usize),
}

#[derive(Default)]
pub struct Change {
    /// A linked module, if there is code to install.
    pub definitions: Option<Vec<u8>>,
    /// A linked module of thunks.
    pub expressions: Option<Vec<u8>>,
    pub forms: Vec<Sent>,
    /// The type of each expression's value.
    pub value_types: Vec<ValueType>,
    /// The tests that its expressions are, if they are.
    pub tests: Vec<Test>,
    /// With tests, the key's text and the size of each global. What those lead to has not leaked.
    pub globals: Vec<(String, usize)>,
    /// If it changes which functions are traced, those that then are.
    pub traced: Vec<String>,
    pub saved: Saved,
    /// The keys of the cells that get a new meaning.
    pub published: Vec<RegistryKey>,
    /// The premises of running code that it makes untrue.
    pub broken_premises: Vec<u64>,
    /// Whether a [`Request::Refresh`] would have something to do after it.
    pub leaves_slow_code: bool,
    pub types: TypeTable,
    pub migration: Option<Migration>,
    /// What the user should know, as sentences.
    pub notes: Vec<String>,
    /// Only about the definitions that were sent or saved.
    pub warnings: Report,
    pub timings: Phases,
}

pub struct Live {
    compiler: Compiler,
    files: Files,
    program: Program,
    libraries: LibraryCache,
    fingerprints: Fingerprints,
    installed: Installed,
    saved: Revisions,
    /// The file for each path that code has been sent under, in each module.
    sent_files: FxHashMap<(String, ModuleId), FileId>,
    /// The file of the changes in a `flan reload` module. Its number is the same in every process.
    reload_file: FileId,
    /// Whether `main` is to be entered after the change that is being staged.
    restarts_main: bool,
    /// See [`Self::note_idleness`].
    is_idle: bool,
    /// Whether that change may defer its functions.
    defers: bool,
    /// These two are of that change too, and are as in [`flan_lower::LiveTarget`].
    may_assume: bool,
    refreshed: FxHashSet<DefId>,
    /// What that change's expressions see besides the program.
    scope: Scope,
    /// Counts the changes that may have moved values, and the processes that the program has had.
    upheavals: u64,
    staged: Option<Update>,
    /// Under `flan test`, the functions that no chosen test reaches, which are left out.
    untested: FxHashSet<DefId>,
    /// Whether it is a library in another program.
    has_host: bool,
    /// What that program has been promised, once the library is written.
    hosted: Option<hosted::Hosted>,
}

impl Live {
    /// Compiles the program that is to be changed, or an empty one. If it `has_host`, it is a library, and
    /// [`Self::write_library`] must follow.
    pub fn start(
        compiler: Compiler,
        file: Option<&Path>,
        has_host: bool,
        progress: Progress,
    ) -> Result<(Self, Change), Report> {
        let mut timings = Timings::showing(progress);
        let (mut live, batch) = timings.time("read", || Self::read(compiler, file))?;
        live.has_host = has_host;
        let change = live.start_program(batch, timings)?;
        Ok((live, change))
    }

    fn read(compiler: Compiler, file: Option<&Path>) -> Result<(Self, Batch), Report> {
        compiler.backend.require(Capabilities::LIVE).map_err(Report::plain)?;
        let files = Files::new(&compiler, file);
        let mut program = files.empty_program(&compiler, Mode::Live);
        let reload_file =
            program.add_file(NO_FILE.into(), ModuleId::MAIN).expect("it is among the first files");
        let batch =
            if file.is_some() { files.declare_main(&mut program)? } else { Batch::default() };

        let live = Self {
            compiler,
            files,
            program,
            libraries: LibraryCache::default(),
            fingerprints: Fingerprints::default(),
            installed: Installed::default(),
            saved: Revisions::default(),
            sent_files: FxHashMap::default(),
            reload_file,
            restarts_main: false,
            is_idle: false,
            defers: false,
            may_assume: true,
            refreshed: FxHashSet::default(),
            scope: Scope::default(),
            upheavals: 0,
            staged: None,
            untested: FxHashSet::default(),
            has_host: false,
            hosted: None,
        };
        Ok((live, batch))
    }

    fn start_program(&mut self, batch: Batch, timings: Timings) -> Result<Change, Report> {
        self.installed = Installed::default();
        let change = self.transact(Transaction::new(batch, timings))?;
        self.commit();
        Ok(change)
    }

    /// Compiles the program as it is now, for a process that starts afresh.
    pub fn rebuild(&mut self) -> Result<Change, Report> {
        self.upheavals += 1;
        let mut batch = Batch::default();
        let own =
            self.program.definitions().filter(|definition| definition.module != ModuleId::PRELUDE);
        batch.outdated = own.map(|definition| definition.id).collect();
        self.start_program(batch, Timings::default())
    }

    /// Stages the `saved` files and then the request, as one change. After an error nothing is staged.
    pub fn stage(
        &mut self,
        saved: &[PathBuf],
        request: Request,
        restarts_main: bool,
    ) -> Result<Change, Report> {
        self.restarts_main = restarts_main;
        let change = match request {
            Request::Module(image) => self.stage_module(image, Timings::default()),
            request => self.stage_text(saved, request),
        };
        self.scope = Scope::default();
        self.upheavals += u64::from(change.as_ref().is_ok_and(|it| it.migration.is_some()));
        change.inspect_err(|_| self.rollback())
    }

    fn stage_text(&mut self, saved: &[PathBuf], request: Request) -> Result<Change, Report> {
        let (mut transaction, saved) = match saved {
            [] => (Transaction::new(Batch::default(), Timings::default()), Saved::default()),
            paths => self.declare_saved(paths)?,
        };
        let saved_definitions =
            transaction.batch.sent.iter().filter_map(|&id| self.program.get(id));
        let is_unnamed = |found: &&_| self.program.users_of(found).next().is_none();
        // Only a file is whole: what is sent alone is often sent before its first user.
        let unused = self.program.unused_definitions(saved_definitions.filter(is_unnamed));
        transaction.batch.warnings.extend(unused);
        transaction.is_refresh = matches!(request, Request::Refresh);
        let (mut tests, mut globals, mut traced) = (Vec::new(), Vec::new(), Vec::new());
        let Transaction { batch, timings, moved, .. } = &mut transaction;
        let frames_module = self.module_of_frame().filter(|_| !request.may_define());
        match request {
            Request::Code { text, file, line, column } => {
                let place = (file.filter(|path| !path.is_empty()), line, column);
                let code =
                    timings.time("read", || self.declare_code(text, place, frames_module))?;
                moved.retain(|id| !code.outdated.contains(id));
                // The sender gets one value for each of its own forms.
                batch.forms.clear();
                batch.append(code, &self.program);
            }
            Request::Tests(choice) => {
                (tests, globals) = (self.add_tests(&choice, batch)?, self.global_sizes());
            }
            Request::Trace(tracing) => traced = self.change_tracing(&tracing, batch)?,
            Request::Saves | Request::Module(_) | Request::Refresh => {}
        }
        Ok(Change { saved, tests, globals, traced, ..self.transact(transaction)? })
    }

    /// Learns whether the program will run no code until a request has it do so.
    pub fn note_idleness(&mut self, is_idle: bool) {
        self.is_idle = is_idle;
    }

    /// Learns that the program's start has stopped after so many initialisers, or has run them all.
    pub fn start_stopped(&mut self, finished: Option<usize>) {
        self.installed.start_stopped(finished);
    }

    /// The agent has emptied the cells that the staged change has left with code for old layouts.
    pub fn forget_spent_cells(&mut self) {
        for (id, key) in self.staged.iter().flat_map(|update| &update.spent_cells) {
            self.installed.keys.get_mut(id).and_then(|keys| keys.remove(key));
        }
    }

    pub fn commit(&mut self) {
        if let Some(update) = self.staged.take() {
            let is_program = update.is_program;
            update.temporary.iter().for_each(|&id| self.program.withdraw(id));
            self.installed.apply(update);
            if !is_program {
                self.installed.rename_variables(&self.program);
            }
        }
        self.saved.commit(&self.program);
        self.program.commit();
    }

    pub fn rollback(&mut self) {
        self.staged = None;
        self.installed.roll_back();
        self.saved.roll_back();
        self.program.roll_back();
    }

    /// The files to watch. Imports that were not found, or did not compile, are among them.
    pub fn source_paths(&self) -> Vec<(PathBuf, crate::Stamp)> {
        self.files.sought()
    }

    /// Declares code that was sent. Its names are sought in `module`, if one is given, and then in its file's.
    fn declare_code(
        &mut self,
        text: String,
        (file, line, column): (Option<String>, u32, u32),
        module: Option<ModuleId>,
    ) -> Result<Batch, Report> {
        let path = file.unwrap_or_else(|| NO_FILE.into());
        let own = self.module_for(Some(&path));
        let file = self.sent_file(&path, module.unwrap_or(own))?;
        let start = Position::new(file, line.max(1), column.max(1));
        let mut batch = self.declare(Source::new(path, text, start));
        self.surround(&mut batch, own);
        self.check_sent_tests(&mut batch);
        Ok(batch)
    }

    fn declare(&mut self, source: Source) -> Batch {
        let (source, mut errors) = (Arc::new(source), Vec::new());
        let extents = outline(&source, &mut errors);
        let mut batch = self.program.declare(&[(source.clone(), extents)], &[], &self.files);
        batch.errors.extend(
            errors.into_iter().map(|error| Diagnostic { source: Some(source.clone()), ..error }),
        );
        batch
    }

    fn sent_file(&mut self, path: &str, module: ModuleId) -> Result<FileId, Report> {
        let key = (path.to_owned(), module);
        let known = self.sent_files.get(&key).copied().or_else(|| self.saved.file_at(path));
        if let Some(file) = known.filter(|&file| self.program.module_of(file) == Some(module)) {
            return Ok(file);
        }
        let file = self.program.add_file(path.into(), module);
        let file =
            file.ok_or_else(|| Report::plain("code has been sent from more than 65,000 files"))?;
        self.sent_files.insert(key, file);
        Ok(file)
    }

    /// Code from one of the program's imports belongs to that module, and any other to the main
    /// one.
    fn module_for(&self, path: Option<&str>) -> ModuleId {
        // With no imports there is no need to ask the disk.
        let path = path.filter(|&path| path != NO_FILE && self.program.modules().nth(1).is_some());
        // An editor may hold a file that is no longer on the disk.
        let key = path.map(|path| self.files.identity(path.as_ref()));
        let found =
            key.and_then(|key| self.program.modules().find(|&(_, known)| Path::new(known) == key));
        found.map_or(ModuleId::MAIN, |(module, _)| module)
    }
}

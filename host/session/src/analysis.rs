//! A program that is kept checked while its text is edited, and is never run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flan_check::{Batch, Declaration, DefId, DefKind, Definition, Mode, Program};
use flan_syntax::{Diagnostic, FileId, Report};
use rustc_hash::FxHashSet;

use crate::files::{Files, Unsaved};
use crate::front::{Front, Item, Route};
use crate::revisions::Revisions;
use crate::{Compiler, Stamp, Timings};

pub struct Analysis {
    files: Files,
    program: Program,
    revisions: Revisions,
    /// The errors in top-level forms themselves. While there are any, each update reads every file.
    declaration_errors: Vec<Diagnostic>,
    /// The definitions that have warnings, or errors in them or in their instances. Each update checks
    /// them again, since it starts the two lists below afresh.
    diagnosed: BTreeSet<DefId>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    /// The functions whose bodies have been read to find their callers' warnings.
    consulted: FxHashSet<DefId>,
}

impl Analysis {
    /// Checks the file at `path` and its imports. Their texts come from `unsaved`, or else the
    /// disk.
    pub fn new(compiler: &Compiler, path: &Path, unsaved: Unsaved) -> Result<Self, Report> {
        let files = Files { unsaved, ..Files::new(compiler, Some(path)) };
        let mut program = files.empty_program(compiler, Mode::Live);
        let batch = files.declare_main(&mut program)?;
        let mut analysis = Self {
            files,
            program,
            revisions: Revisions::default(),
            declaration_errors: Vec::new(),
            diagnosed: BTreeSet::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            consulted: FxHashSet::default(),
        };
        analysis.check(batch);
        Ok(analysis)
    }

    /// Takes the new text of the file at `path`, if it is one of the program's or could mend it.
    pub fn update(&mut self, path: &Path) {
        let is_faulty = !self.declaration_errors.is_empty();
        let changed = self.file_at(path);
        let is_outdated = |&(file, module): &(FileId, &str)| {
            Some(file) == changed
                || is_faulty
                || self.files.headers.depends_on(module, &[path.into()])
        };
        let files = self.revisions.files().into_iter().filter(is_outdated);
        let files: Vec<_> = files.map(|(file, _)| file).collect();
        if files.is_empty() {
            return;
        }
        match self.revisions.stage(&mut self.program, &self.files, &files) {
            Ok(revision) => self.check(revision.batch),
            Err(error) => {
                self.program.roll_back();
                self.declaration_errors.push(*error);
            }
        }
    }

    fn check(&mut self, batch: Batch) {
        let program = &self.program;
        let mut roots = batch.outdated;
        roots.extend(self.diagnosed.iter().filter(|&&id| program.get(id).is_some()));
        roots.retain(|&id| program.is_always_checked(program.definition(id)));
        // A generic is checked through its users, and so through theirs if they are generic too. The
        // warnings of a consulted function's users may change with it.
        let mut waiting: Vec<_> = roots.iter().copied().collect();
        while let Some(id) = waiting.pop() {
            let definition = program.definition(id);
            let is_generic = definition.kind == DefKind::Function
                && program.declaration(definition).is_ok_and(Declaration::is_generic_function);
            if is_generic || self.consulted.contains(&id) {
                waiting.extend(program.users_of(definition).filter(|&user| roots.insert(user)));
            }
        }

        let roots = roots.into_iter().map(Item::reviewed).collect();
        let front = Front::run(
            program,
            None,
            roots,
            |instance| Route::in_batch(program, instance),
            &mut Timings::default(),
        );
        let origins = front.failures().filter_map(|index| front.ancestry(index).last());
        self.diagnosed = origins.map(|root| root.instance.definition).collect();
        self.errors = front.errors();
        let (warned, warnings): (Vec<_>, _) = front.warnings().into_iter().unzip();
        self.diagnosed.extend(warned);
        self.warnings = warnings;
        if self.errors.is_empty() && batch.errors.is_empty() {
            self.warnings.extend(program.unused_definitions(program.definitions()));
        }
        self.consulted.extend(front.consulted());
        self.declaration_errors = batch.errors;
        self.revisions.commit(&self.program);
        self.program.commit();
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The paths that it has looked for on disk, found or not, with their stamps.
    pub fn source_paths(&self) -> Vec<(PathBuf, Stamp)> {
        self.files.sought()
    }

    pub fn file_at(&self, path: &Path) -> Option<FileId> {
        let wanted = self.files.identity(path);
        let mut files = self.revisions.files().into_iter();
        files.find(|(_, known)| self.files.identity(known.as_ref()) == wanted).map(|(file, _)| file)
    }

    /// The file, line and column at which C declares a definition that `import-c` has made.
    pub fn origin_in_c(&self, definition: &Definition) -> Option<(PathBuf, u32, u32)> {
        self.files.headers.origin(definition)
    }

    /// The errors, and then the warnings.
    pub fn report(&self) -> Report {
        self.program.report([&self.declaration_errors[..], &self.errors, &self.warnings].concat())
    }

    pub fn errors(&self) -> Report {
        self.program.report([&self.declaration_errors[..], &self.errors].concat())
    }
}

//! Finds and reads source files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use flan_check::{
    Batch, Embedder, FROM_HEADER, HeaderOptions, Import, Importer, Mode, ModuleId, Program,
};
use flan_plugin_api::Target;
use flan_syntax::{Report, Source, outline};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::headers::{self, Headers};
use crate::macros::Macros;
use crate::{Compiler, Stamp};

/// The largest source file, in bytes.
const MAX_SOURCE: u64 = 1 << 28;
/// How the path of a module that comes with the compiler begins.
const SHIPPED: &str = "std:";

/// The texts that an editor holds, by canonical path. They are read in place of the files.
pub type Unsaved = Arc<RwLock<FxHashMap<PathBuf, String>>>;

/// A clone notes what it reads in the same place.
#[derive(Clone)]
pub(crate) struct Files {
    pub unsaved: Unsaved,
    /// The working directory at the start. A live program may change its own.
    pub directory: PathBuf,
    /// The main file, to which imports in code that has no file are relative.
    pub main: PathBuf,
    /// Each path that was looked for, found or not, with its stamp from the last look.
    pub sought: Arc<Mutex<FxHashMap<PathBuf, Stamp>>>,
    /// The absolute path of each file that has been embedded, or could not be.
    pub embedded: Arc<Mutex<BTreeSet<PathBuf>>>,
    pub import_path: Arc<[PathBuf]>,
    pub headers: Arc<Headers>,
    /// Whose C headers are read.
    pub target: Target,
}

/// The path of code that was sent without one.
pub(crate) const NO_FILE: &str = "<eval>";

impl Files {
    pub fn new(compiler: &Compiler, main: Option<&Path>) -> Self {
        Self {
            unsaved: Unsaved::default(),
            directory: std::env::current_dir().unwrap_or_default(),
            main: main.unwrap_or(NO_FILE.as_ref()).into(),
            sought: Arc::default(),
            embedded: Arc::default(),
            headers: Arc::default(),
            target: compiler.target(),
            import_path: compiler.import_path.clone(),
        }
    }

    /// Whether a new file could come before the one that an import has found.
    pub fn searches(&self) -> bool {
        !self.import_path.is_empty()
    }

    fn embedded(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.embedded.lock().expect("noting a path does not panic")
    }

    /// The embedded files that have these identities, by the paths that the program has for them.
    pub fn embedded_among(&self, identities: &FxHashSet<PathBuf>) -> Vec<String> {
        let embedded = self.embedded();
        let found = embedded.iter().filter(|path| identities.contains(&identity(path)));
        found.map(|path| path.to_string_lossy().into()).collect()
    }

    /// The files that a program has been made from so far.
    pub fn inputs(&self, program: &Program) -> Vec<PathBuf> {
        let sources = program.sources().filter(|(source, _)| is_on_disk(&source.path));
        let sources = sources.map(|(source, _)| PathBuf::from(&source.path));
        sources.chain(self.embedded().iter().cloned()).collect()
    }

    /// The path of a file that is written as `path` in `from`.
    fn beside(&self, from: &Source, path: &str) -> PathBuf {
        let mut importer =
            if is_on_disk(&from.path) { PathBuf::from(&from.path) } else { self.main.clone() };
        // The files that a linked file names are beside what it is a link to.
        if self.absolute(&importer).is_symlink() {
            importer = self.key(&importer).map_or(importer, PathBuf::from);
        }
        self.without_detours(importer.with_file_name(path))
    }

    fn import_at(&self, path: &Path) -> io::Result<Import> {
        self.note_sought(path);
        let key = self.key(path).or_else(|error| {
            // An editor may hold a file that has never been saved.
            let identity = self.identity(path);
            match self.unsaved.read().expect("editing does not panic").contains_key(&identity) {
                true => Ok(identity.to_string_lossy().into()),
                false => Err(error),
            }
        })?;
        Ok(Import { key, path: path.to_string_lossy().into() })
    }

    /// Every path whose saving could change the program or mend it, with its stamp.
    pub fn sought(&self) -> Vec<(PathBuf, Stamp)> {
        let sought = self.sought.lock().expect("noting a path does not panic");
        sought.iter().map(|(path, &stamp)| (path.clone(), stamp)).collect()
    }

    /// Call it before reading, so that a save during the read leaves another stamp.
    fn note_sought(&self, path: &Path) {
        let path = self.absolute(path);
        let stamp = Stamp::of(&path);
        self.sought.lock().expect("noting a path does not panic").insert(path, stamp);
    }

    /// The canonical path, by which the program knows a module however it was imported.
    pub fn key(&self, path: &Path) -> io::Result<String> {
        Ok(self.absolute(path).canonicalize()?.to_string_lossy().into())
    }

    pub fn identity(&self, path: &Path) -> PathBuf {
        identity(&self.absolute(path))
    }

    /// Shortens `lib/../x.flan` to `x.flan`, which is still there when `lib` has gone. A linked folder's
    /// `..` leads elsewhere, and stays.
    fn without_detours(&self, path: PathBuf) -> PathBuf {
        let mut short = PathBuf::new();
        for part in path.components() {
            let is_detour = part == Component::ParentDir
                && short.file_name().is_some()
                && self.absolute(&short).symlink_metadata().is_ok_and(|folder| folder.is_dir());
            if is_detour {
                short.pop();
            } else {
                short.push(part);
            }
        }
        short
    }

    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.directory.join(path)
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        if let Some(module) = path.to_str().filter(|path| path.starts_with(FROM_HEADER)) {
            return self.headers.read(module, |input| self.note_sought(input));
        }
        if let Some(name) = path.to_str().and_then(|path| path.strip_prefix(SHIPPED)) {
            // Every program has the prelude already.
            return if name == "prelude" { Ok(Vec::new()) } else { shipped(name).map(Vec::from) };
        }
        let unsaved = self.unsaved.read().expect("editing does not panic");
        if !unsaved.is_empty()
            && let Some(text) = unsaved.get(&self.identity(path))
        {
            return Ok(text.clone().into());
        }
        self.note_sought(path);
        File::open(self.absolute(path))
            .and_then(read_source)
            .map_err(|error| unreadable(path, &error))
    }

    /// A program that has only the prelude.
    pub fn empty_program(&self, compiler: &Compiler, mode: Mode) -> Program {
        let key = self.key(&self.main).unwrap_or_else(|_| NO_FILE.into());
        Program::new(mode, Box::new(Macros::new(compiler.clone())), key)
            .with_embedder(Box::new(self.clone()))
    }

    /// Declares the main file, and all that it imports.
    pub fn declare_main(&self, program: &mut Program) -> Result<Batch, Report> {
        let bytes = self.read(&self.main).map_err(Report::plain)?;
        let file = program.add_file(self.main.to_string_lossy().into(), ModuleId::MAIN);
        let source = program.set_text(file.expect("it is among the first files"), bytes);
        let source = source.map_err(|error| program.report(vec![*error]))?;
        let mut errors = Vec::new();
        let extents = outline(&source, &mut errors);
        let mut batch = program.declare(&[(source, extents)], &[], self);
        batch.errors.extend(errors);
        refuse_expressions(program, &mut batch);
        Ok(batch)
    }
}

/// A file's canonical path, or for one that has never been saved the path that it will have.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => identity(folder).join(name),
        _ => path.into(),
    })
}

/// Reads a source file or a pipe to its end, unless it is past the limit.
pub fn read_source(file: File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    if size <= MAX_SOURCE {
        // The extra byte lets the read that finds the end go without growing the buffer.
        bytes.reserve_exact(size as usize + 1);
        file.take(MAX_SOURCE + 1).read_to_end(&mut bytes)?;
    }
    match size.max(bytes.len() as u64) {
        ..=MAX_SOURCE => Ok(bytes),
        _ => Err(io::Error::other(format!("it is larger than {} MiB", MAX_SOURCE >> 20))),
    }
}

/// Makes an error of each expression, since a file holds only definitions.
pub(crate) fn refuse_expressions(program: &Program, batch: &mut Batch) {
    let expressions = batch.forms.iter_mut().flat_map(|form| std::mem::take(&mut form.expressions));
    batch.errors.extend(expressions.map(|expression| program.not_a_definition(&expression)));
}

/// Whether a source's path is that of the prelude or of a `std:` module.
pub fn is_shipped(path: &str) -> bool {
    path.starts_with(SHIPPED)
}

/// Whether a path names a file, not a shipped module, a header's, or code that was sent without one.
pub(crate) fn is_on_disk(path: &str) -> bool {
    !is_shipped(path) && !path.starts_with(FROM_HEADER) && path != NO_FILE
}

/// The text of `std:NAME`.
fn shipped(name: &str) -> Result<&'static str, String> {
    flan_runtime::library::module(name).ok_or_else(|| {
        let names = flan_runtime::library::modules().filter(|(name, _)| !name.contains('/'));
        let names = String::from_iter(names.map(|(name, _)| format!(" {SHIPPED}{name}")));
        format!("no module `{SHIPPED}{name}` is shipped; there are:{names}")
    })
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

impl Embedder for Files {
    fn embed(&self, from: &Source, path: &str) -> (String, Result<Vec<u8>, String>) {
        let path = self.beside(from, path);
        let known_as = self.absolute(&path);
        self.embedded().insert(known_as.clone());
        (known_as.to_string_lossy().into(), self.read(&path))
    }
}

impl Importer for Files {
    fn find(&self, from: &Source, path: &str) -> Result<Import, String> {
        if let Some(name) = path.strip_prefix(SHIPPED) {
            return shipped(name).map(|_| Import { key: path.into(), path: path.into() });
        }
        // A path that starts with `/`, `.` or `..` says where the file is.
        let is_searched_for =
            matches!(Path::new(path).components().next(), Some(Component::Normal(_)));
        let folders = if is_searched_for { &self.import_path[..] } else { &[] };
        let beside = self.beside(from, path);
        let missing = match self.import_at(&beside) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !folders.is_empty() => error,
            found => return found.map_err(|error| unreadable(&beside, &error)),
        };
        for candidate in folders.iter().map(|folder| folder.join(path)) {
            match self.import_at(&candidate) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                found => return found.map_err(|error| unreadable(&candidate, &error)),
            }
        }
        let folders = Vec::from_iter(folders.iter().map(|folder| folder.to_string_lossy()));
        Err(format!("{}; nor is it in {}", unreadable(&beside, &missing), folders.join(", ")))
    }

    fn find_header(
        &self,
        from: &Source,
        header: &str,
        options: HeaderOptions,
    ) -> Result<Import, String> {
        let beside = self.absolute(&self.beside(from, "_"));
        let folder = beside.parent().expect("a file is in a folder");
        self.note_sought(&folder.join(header));
        let path = self.headers.path_for(headers::request(folder, header, options, self.target)?);
        Ok(Import { key: path.clone(), path })
    }

    fn read(&self, import: &Import) -> Result<Vec<u8>, String> {
        self.read(import.path.as_ref())
    }
}

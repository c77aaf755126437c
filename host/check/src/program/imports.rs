//! Loads imported files, each once, and drops the modules that nothing imports.
//!
//! Reading a file only enters its names, so files may import each other.

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, FileId, Form, Source};
use rustc_hash::FxHashSet;

use super::declare::Pending;
use super::opening::Opening;
use super::{
    Batch, DefId, DefKind, Definition, FROM_HEADER, HeaderOptions, Identity, Mode, ModuleId,
    Program,
};

/// Finds imported files. It is the front end's only way to the outside.
pub trait Importer {
    /// Finds `path`, as it is written in `from`. The error is a sentence for the user.
    fn find(&self, from: &Source, path: &str) -> Result<Import, String>;

    /// The same for the module that is made from a C header.
    fn find_header(
        &self,
        from: &Source,
        header: &str,
        options: HeaderOptions,
    ) -> Result<Import, String>;

    fn read(&self, import: &Import) -> Result<Vec<u8>, String>;
}

pub struct Import {
    /// The same for every path to one file.
    pub key: String,
    /// The path to show.
    pub path: String,
}

/// For text that may import nothing.
pub struct Isolated;

impl Importer for Isolated {
    fn find(&self, _: &Source, _: &str) -> Result<Import, String> {
        Err("nothing can be imported here".into())
    }

    fn find_header(&self, from: &Source, header: &str, _: HeaderOptions) -> Result<Import, String> {
        self.find(from, header)
    }

    fn read(&self, _: &Import) -> Result<Vec<u8>, String> {
        unreachable!("nothing is found")
    }
}

/// How deeply imports may nest.
const MAX_IMPORT_DEPTH: usize = 2000;

impl Definition {
    /// The key of the file that this import finds now.
    fn leads_to(&self, importer: &dyn Importer) -> Option<String> {
        let arena = Bump::new();
        let [head, _, path, ..] = self.origin.read(&arena).ok()?.list()? else { return None };
        let path = path.string().filter(|_| head.is_symbol("import"))?;
        Some(importer.find(self.source(), &String::from_utf8_lossy(path)).ok()?.key)
    }
}

impl Program {
    pub(super) fn import_from(
        &mut self,
        entry: &Pending,
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) -> Result<Definition, Box<Diagnostic>> {
        let form = entry.origin.read(arena)?;
        let Some([head, alias, Form { kind: flan_syntax::Kind::Str(path), span }, options @ ..]) =
            form.list()
        else {
            let hint = r#"write (import geo "geometry.flan"), or (import-c z "zlib.h")"#;
            return Err(entry.error(form.span, "`import` takes a name and a path", hint));
        };
        let name = entry.plain_name(alias)?;
        let header =
            head.is_symbol("import-c").then(|| HeaderOptions::read(entry, options)).transpose()?;
        let options = header.as_ref().map_or(options, |(_, others)| others);
        let opening = (!options.is_empty()).then(|| Opening::read(entry, options)).transpose()?;
        let hint = match header {
            Some(_) => {
                "a header is looked for beside this file, in the folders of :include and \
                        :package, and in the system's"
            }
            None => {
                "a path is relative to the importing file, or to a folder of --import-path or \
                     FLAN_PATH; \"std:NAME\" is a shipped module"
            }
        };
        let unreadable = |why: String| entry.error(*span, why, hint);
        let path = String::from_utf8_lossy(path);
        let import = match header {
            Some((options, _)) => importer.find_header(&entry.origin.source, &path, options),
            None => importer.find(&entry.origin.source, &path),
        };
        let import = import.map_err(unreadable)?;
        let known = self.modules().find(|&(_, key)| key == import.key).map(|(id, _)| id);
        let target = match known {
            Some(target) => target,
            None if batch.import_depth >= MAX_IMPORT_DEPTH => {
                return Err(unreadable(format!("imports nest more than {MAX_IMPORT_DEPTH} deep")));
            }
            None => {
                let bytes = importer.read(&import).map_err(unreadable)?;
                let is_shelved = self.mode == Mode::Batch && import.key.starts_with(FROM_HEADER);
                let (target, file) = self
                    .load_module(import)
                    .ok_or_else(|| unreadable("the program has too many files".into()))?;
                batch.import_depth += 1;
                match is_shelved {
                    true => self.shelve_file(file, bytes, batch, importer),
                    false => self.enter_file(file, bytes, batch, importer),
                }
                batch.import_depth -= 1;
                target
            }
        };
        if target == entry.module {
            let hint = "remove it; for a library that has this file's name, rename one of the two";
            return Err(entry.error(*span, format!("{path:?} is this file itself"), hint));
        }
        let id = self.number(entry.module, name, true);
        let mut import =
            Definition::new(id, entry.module, name, DefKind::Import(target), entry.origin.clone());
        import.position = entry.position(alias.span);
        import.opening = opening.map(Arc::new);
        if import.opening.is_some() {
            let is_as_before =
                |old: &Definition| (old.kind, &old.opening) == (import.kind, &import.opening);
            if self.has_history && !self.get(id).is_some_and(is_as_before) {
                batch.opened.push(entry.module);
            }
            let opened = &mut self.modules[entry.module.0 as usize].opened;
            opened.extend((!opened.contains(&id)).then_some(id));
        }
        Ok(import)
    }

    /// Gives an import its module and its file, which are the ones it had before if it was dropped.
    fn load_module(&mut self, Import { key, path }: Import) -> Option<(ModuleId, FileId)> {
        let dropped = self.modules.iter().position(|module| module.identity.key == key);
        let id = dropped.map(|index| ModuleId(index as u32)).unwrap_or_else(|| {
            let link_prefix =
                self.unused_prefix(&path, self.modules.len(), |it| Some(&it.link_prefix));
            let identity = Identity { key, prefix: String::new(), is_loaded: false, file: None };
            self.add_module(link_prefix, identity)
        });
        let has_path = |file: &FileId| self.source(*file).is_some_and(|source| source.path == path);
        let known = self.module(id).identity.file.filter(has_path);
        let file = known.or_else(|| self.add_file(path, id))?;
        self.modules[id.0 as usize].identity.file.get_or_insert(file);
        let identity = self.identity_to_change(id);
        (identity.is_loaded, identity.file) = (true, Some(file));
        self.choose_prefix(id);
        Some((id, file))
    }

    fn identity_to_change(&mut self, id: ModuleId) -> &mut Identity {
        let identity = &mut self.modules[id.0 as usize].identity;
        self.journal.identities.push((id, identity.clone()));
        identity
    }

    /// Whether a module has been read afresh since the last commit.
    pub(super) fn is_newly_loaded(&self, module: ModuleId) -> bool {
        self.journal.identities.iter().any(|(id, before)| *id == module && !before.is_loaded)
    }

    /// The key of the module that a file belongs to.
    pub fn key_of(&self, file: FileId) -> Option<&str> {
        Some(&self.module(self.module_of(file)?).identity.key)
    }

    /// Learns that the path of a module's file now leads to `key`, because a link on the way has been
    /// repointed. The module goes along if all its imports do, and if no other module is there.
    /// Otherwise this gives the imports that lead elsewhere now, for [`Self::import_again`].
    pub fn follow_path(&mut self, file: FileId, key: &str, importer: &dyn Importer) -> Vec<DefId> {
        let module = self.module_of(file).expect("the file has been added");
        let imports = self.imports().filter(|import| import.kind == DefKind::Import(module));
        let (staying, astray): (Vec<_>, Vec<_>) =
            imports.partition(|import| import.leads_to(importer).as_deref() == self.key_of(file));
        if staying.is_empty() && self.modules().all(|(_, known)| known != key) {
            self.identity_to_change(module).key = key.into();
            return Vec::new();
        }
        astray.into_iter().map(|import| import.id).collect()
    }

    fn imports(&self) -> impl Iterator<Item = &Definition> {
        let imports = self.modules.iter().flat_map(|importing| importing.aliases.values());
        imports.filter_map(|&id| self.get(id))
    }

    /// The imports that would now find another file than the one that they have.
    pub fn overtaken_imports(&self, importer: &dyn Importer) -> Vec<DefId> {
        let is_overtaken = |import: &&Definition| {
            let DefKind::Import(target) = import.kind else { return false };
            import.leads_to(importer).is_some_and(|key| key != self.module(target).identity.key)
        };
        let mut found = Vec::from_iter(self.imports().filter(is_overtaken).map(|it| it.id));
        found.sort_unstable();
        found
    }

    /// Looks for the files of these imports again.
    pub fn import_again(&mut self, imports: &[DefId], importer: &dyn Importer) -> Batch {
        let mut batch = Batch::default();
        for &id in imports {
            let Some(Definition { module, origin, .. }) = self.get(id) else { continue };
            let (module, origin, generators) = (*module, origin.clone(), self.needs_of(id));
            self.delete(id, &mut batch);
            let entry = Pending { module, origin, form: None, generators };
            self.enter(entry, &Bump::new(), &mut batch, importer);
        }
        self.settle(&mut batch, importer);
        batch
    }

    /// The modules that `module` imports, directly or not, and itself.
    fn reached_from(&self, module: ModuleId) -> FxHashSet<ModuleId> {
        let (mut seen, mut waiting) = (FxHashSet::from_iter([module]), vec![module]);
        while let Some(module) = waiting.pop() {
            let aliases = self.module(module).aliases.keys();
            let targets = aliases.filter_map(|&alias| self.imported(module, alias));
            waiting.extend(targets.filter(|&target| seen.insert(target)));
        }
        seen
    }

    /// Deletes all that is in the modules that nothing imports. Returns whether there were any.
    pub(super) fn drop_unimported(&mut self, batch: &mut Batch) -> bool {
        if !std::mem::take(&mut batch.changes_imports) {
            return false;
        }
        let reached = self.reached_from(ModuleId::MAIN);
        let dropped: Vec<_> =
            self.modules().map(|(id, _)| id).filter(|id| !reached.contains(id)).collect();
        for &id in &dropped {
            let module = self.module(id);
            let mut members: Vec<_> =
                module.names.values().chain(module.aliases.values()).copied().collect();
            members.sort_unstable();
            members.into_iter().for_each(|member| self.delete(member, batch));
            self.shelves.retain(|shelf| shelf.module != id);
            self.identity_to_change(id).is_loaded = false;
        }
        if dropped.is_empty() {
            return false;
        }
        batch.pending.retain(|entry| reached.contains(&entry.module));
        // A file that has moved to another folder can have its plain prefix back.
        let loaded = self.journal.identities.iter().filter(|(_, before)| !before.is_loaded);
        let loaded: Vec<_> = loaded.map(|&(id, _)| id).collect();
        loaded.into_iter().for_each(|id| self.choose_prefix(id));
        true
    }

    fn choose_prefix(&mut self, id: ModuleId) {
        let index = id.0 as usize;
        self.modules[index].identity.prefix.clear();
        let file = self.module(id).identity.file.and_then(|file| self.source(file));
        let path = &file.expect("an import has a file").path;
        self.modules[index].identity.prefix = self
            .unused_prefix(path, index, |it| it.identity.is_loaded.then_some(&it.identity.prefix));
    }

    /// A prefix for the module with that `index`, which is none of those that `taken` gives.
    fn unused_prefix(
        &self,
        path: &str,
        index: usize,
        taken: impl Fn(&super::Module) -> Option<&String>,
    ) -> String {
        let file = path.rsplit(['/', ':']).next().unwrap_or(path);
        let stem = file.strip_suffix(".flan").unwrap_or(file);
        let plain = format!("{stem}/");
        let is_taken = self.modules.iter().any(|module| taken(module) == Some(&plain));
        if is_taken { format!("{stem}~{index}/") } else { plain }
    }
}

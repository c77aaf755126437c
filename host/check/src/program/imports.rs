//! Loads imported files, each once, and refuses cycles.

use flan_syntax::{Bump, Diagnostic, Form, Source};
use rustc_hash::FxHashSet;

use super::declare::Pending;
use super::{Batch, DefKind, Definition, ModuleId, Program};

/// Finds imported files. It is the front end's only way to the outside.
pub trait Importer {
    /// Finds `path`, as it is written in `from`. The error is a sentence for the user.
    fn find(&self, from: &Source, path: &str) -> Result<Import, String>;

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

    fn read(&self, _: &Import) -> Result<Vec<u8>, String> {
        unreachable!("nothing is found")
    }
}

/// How deeply imports may nest.
const MAX_IMPORT_DEPTH: usize = 2000;

impl Program {
    pub(super) fn import_from(
        &mut self,
        entry: &Pending,
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) -> Result<Definition, Box<Diagnostic>> {
        let form = entry.origin.read(arena)?;
        let Some([_, alias, Form { kind: flan_syntax::Kind::Str(path), span }]) = form.list()
        else {
            let hint = r#"write (import geo "geometry.flan")"#;
            return Err(entry.error(form.span, "`import` takes a name and a path", hint));
        };
        let name = entry.plain_name(alias)?;
        let hint = "a path is relative to the importing file, and \"std:NAME\" is a shipped module";
        let unreadable = |why: String| entry.error(*span, why, hint);
        let path = String::from_utf8_lossy(path);
        let import = importer.find(&entry.origin.source, &path).map_err(unreadable)?;
        let known = self.modules().find(|&(_, key)| key == import.key).map(|(id, _)| id);
        let target = match known {
            Some(target) => target,
            None if batch.importing.len() > MAX_IMPORT_DEPTH => {
                return Err(unreadable(format!("imports nest more than {MAX_IMPORT_DEPTH} deep")));
            }
            None => {
                let bytes = importer.read(&import).map_err(unreadable)?;
                let target = self.add_module(self.unused_prefix(&import.path), import.key);
                let file = self.add_file(import.path, target);
                let file =
                    file.ok_or_else(|| unreadable("the program has too many files".into()))?;
                batch.importing.push(target);
                self.enter_file(file, bytes, batch, importer);
                batch.importing.pop();
                target
            }
        };
        if known.is_some_and(|known| self.leads_back(known, entry.module, batch)) {
            let message = format!("importing {path:?} makes a cycle: it imports this file");
            let hint = "move what both files need into a third file";
            return Err(entry.error(*span, message, hint));
        }
        let id = self.number(entry.module, name, true);
        let mut import =
            Definition::new(id, entry.module, name, DefKind::Import(target), entry.origin.clone());
        import.position = entry.position(alias.span);
        Ok(import)
    }

    /// Whether `imported`, which was loaded before, itself imports `importing`.
    fn leads_back(&self, imported: ModuleId, importing: ModuleId, batch: &Batch) -> bool {
        if batch.importing.contains(&imported) {
            return true;
        }
        // A module that this batch is loading for the first time is reached only from that stack.
        let is_new = batch.importing.len() > 1;
        let (mut seen, mut waiting) = (FxHashSet::default(), vec![imported]);
        while let Some(module) = waiting.pop().filter(|_| !is_new) {
            if module == importing {
                return true;
            }
            let aliases = self.module(module).aliases.keys();
            let targets = aliases.filter_map(|&alias| self.imported(module, alias));
            waiting.extend(targets.filter(|&target| seen.insert(target)));
        }
        false
    }

    fn unused_prefix(&self, path: &str) -> String {
        let file = path.rsplit(['/', ':']).next().unwrap_or(path);
        let stem = file.strip_suffix(".flan").unwrap_or(file);
        let is_taken = |prefix: &str| {
            self.modules.iter().any(|module| module.prefix == prefix && !module.key.is_empty())
        };
        let plain = format!("{stem}/");
        if is_taken(&plain) { format!("{stem}~{}/", self.modules.len()) } else { plain }
    }
}

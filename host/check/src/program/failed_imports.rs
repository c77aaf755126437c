//! The imports that have failed since the last commit.
//!
//! A name that one of them might have brought in is not reported as unknown. Its user takes on the
//! import's error instead, and since repeats are dropped, that is shown once.

use flan_syntax::{Bump, Diagnostic, Name, Spelling};

use super::declare::Pending;
use super::opening::Opening;
use super::{ModuleId, Program, Side};
use crate::Errors;

pub(super) struct FailedImport {
    module: ModuleId,
    alias: Name,
    opening: Opening,
    error: Errors,
}

impl Program {
    /// Reads what it can of the form, which may be malformed.
    pub(super) fn note_failed_import(&mut self, entry: &Pending, error: Diagnostic, arena: &Bump) {
        let form = entry.origin.read(arena).ok().and_then(|form| form.list());
        let Some([_, alias, rest @ ..]) = form else { return };
        let Some(alias) = alias.symbol() else { return };
        let options = rest.get(1..).unwrap_or_default().chunks(2);
        let options = options.filter(|option| Opening::has_option(&option[0]));
        let opening = Opening::read(entry, &Vec::from_iter(options.flatten().copied()));
        self.journal.failed_imports.push(FailedImport {
            module: entry.module,
            alias,
            opening: opening.unwrap_or_default(),
            error: [error].into(),
        });
    }

    /// The error of the import that would have given `module` the name `alias`.
    #[cold]
    pub(crate) fn failed_alias(&self, module: ModuleId, alias: Name) -> Option<&Errors> {
        let mut failed = self.journal.failed_imports.iter();
        failed.find(|it| (it.module, it.alias) == (module, alias)).map(|it| &it.error)
    }

    /// The error of an import whose `:refer` or `:export` might have given `module` the unknown `name`.
    #[cold]
    pub(crate) fn failed_opening(&self, module: ModuleId, name: Name) -> Option<&Errors> {
        let (module, name, side) = match name.spelling() {
            Spelling::Qualified { module: alias, name } => {
                (self.imported(module, alias)?, name, Side::Outside)
            }
            _ => (module, name, Side::Inside),
        };
        let mut failed = self.journal.failed_imports.iter().filter(|it| it.module == module);
        failed
            .find(|it| it.opening.lists(name, side) || it.opening.takes_all(side))
            .map(|it| &it.error)
    }
}

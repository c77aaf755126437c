//! What saved files add to a change, and what the user is told of them.

use std::path::{Path, PathBuf};

use flan_check::{DefId, DefKind};
use flan_lower::Lowering;
use flan_syntax::{Diagnostic, FileId, Position, Report};
use rustc_hash::FxHashSet;

use super::Live;
use super::transaction::Transaction;
use crate::Timings;
use crate::batch::main_of;
use crate::revisions::{Revision, Shifted};

/// The names of the definitions that a save concerns.
#[derive(Default)]
pub struct Saved {
    pub defined: Vec<String>,
    pub deleted: Vec<String>,
    /// They stay as they were last sent, since their forms in the file have not changed.
    pub overridden: Vec<String>,
}

impl Live {
    /// Declares what differs in the files at `paths`.
    pub(super) fn declare_saved(
        &mut self,
        paths: &[PathBuf],
    ) -> Result<(Transaction, Saved), Report> {
        let keys: FxHashSet<_> = paths.iter().map(|path| self.files.identity(path)).collect();
        let is_saved = |&(file, path): &(FileId, &str)| {
            paths.contains(&self.files.absolute(path.as_ref()))
                || self.program.key_of(file).is_some_and(|key| keys.contains(Path::new(key)))
        };
        let changed: Vec<_> =
            self.saved.files().into_iter().filter(is_saved).map(|(file, _)| file).collect();
        let main_file =
            main_of(&self.program).map(|main| self.program.definition(main).start().file());
        let mut timings = Timings::default();
        let revision =
            timings.time("read", || self.saved.stage(&mut self.program, &self.files, &changed));
        let Revision { mut batch, shifted, overridden, emptied } =
            revision.map_err(|error| self.program.report(vec![*error]))?;

        let lost_main =
            main_file.filter(|_| main_of(&self.program).is_none()).map(|file| (file, "`main`"));
        let lost = lost_main.or(emptied.first().map(|&file| (file, "all of its definitions")));
        if let Some((file, what)) = lost.filter(|_| batch.errors.is_empty()) {
            let message = format!("this file has lost {what}, so it looks half written");
            let hint =
                "nothing was changed; the next save is compared with the last one that was applied";
            batch.errors.push(Diagnostic::new(Position::new(file, 1, 1), message).with_hint(hint));
        }
        batch.forms.retain(|form| !form.definitions.is_empty());
        let defined = batch.forms.iter().flat_map(|form| &form.definitions);
        let saved = Saved {
            defined: self.names(defined),
            deleted: self.deleted_names(),
            overridden: self.names(&overridden),
        };

        let mut transaction = Transaction::new(batch, timings);
        for Shifted { id, to, was_sent } in shifted {
            let definition = self.program.definition(id);
            transaction.anchors.push((id, to));
            // Code that holds whole positions is rebuilt for them, and so is a debugger's line table.
            let holds_lines =
                was_sent || self.compiler.options.debug || !Lowering::follows_its_file(definition);
            if definition.kind == DefKind::Function
                && holds_lines
                && definition.start() == to
                && transaction.batch.outdated.insert(id)
            {
                transaction.moved.insert(id);
            }
        }
        Ok((transaction, saved))
    }

    fn names<'i>(&self, ids: impl IntoIterator<Item = &'i DefId>) -> Vec<String> {
        ids.into_iter().filter_map(|&id| Some(self.program.get(id)?.name.to_string())).collect()
    }

    fn deleted_names(&self) -> Vec<String> {
        let replaced =
            self.program.replaced().into_iter().filter(|&(id, _)| self.program.get(id).is_none());
        let mut deleted: Vec<_> = replaced.filter_map(|(_, before)| before).collect();
        deleted.retain(|before| before.kind != DefKind::Expression);
        deleted.sort_unstable_by_key(|before| (before.start(), before.id));
        deleted.into_iter().map(|before| before.name.to_string()).collect()
    }
}

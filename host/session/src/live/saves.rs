//! What saved files add to a change, and what the user is told of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flan_check::{DefId, DefKind, Definition};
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
    /// What has been renamed or moved, and whether its value goes along, as sentences.
    pub moves: Vec<String>,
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
                || self.files.headers.depends_on(path, paths)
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

        if self.files.searches() && batch.errors.is_empty() {
            let overtaken = self.program.overtaken_imports(&self.files);
            batch.append(self.program.import_again(&overtaken, &self.files), &self.program);
        }
        let (again, embedding) =
            self.program.embed_again(&self.files.embedded_among(&keys), &self.files);
        batch.append(again, &self.program);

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
        let embedding = embedding.iter().filter(|id| !batch.sent.contains(id));
        let (variables, rebuilt): (Vec<_>, Vec<_>) =
            embedding.partition(|id| self.installed.variables.contains_key(id));
        let mut moves = self.moves();
        let variables = variables.into_iter().filter_map(|&id| self.program.get(id));
        moves.extend(variables.map(|kept| self.kept_value_note(kept)));
        let saved = Saved {
            defined: self.names(defined.chain(rebuilt)),
            deleted: self.deleted_names(),
            moves,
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
        // Several files may import under one alias.
        let mut aliases = FxHashSet::default();
        let found = ids.into_iter().filter_map(|&id| self.program.get(id));
        let found =
            found.filter(|it| !matches!(it.kind, DefKind::Import(_)) || aliases.insert(it.name));
        found.map(|it| it.name.to_string()).collect()
    }

    fn moves(&self) -> Vec<String> {
        let (mut lines, mut moved) = (Vec::new(), BTreeMap::<_, Vec<&Definition>>::new());
        for (id, before) in self.program.replaced() {
            let Some(before) = before else { continue };
            let is_variable = before.kind == DefKind::Variable;
            match self.program.get(id) {
                Some(now) if now.name != before.name => {
                    let value = if is_variable { ", which keeps its value" } else { "" };
                    lines.push(format!("renamed {} to {}{value}", before.name, now.name));
                }
                Some(now) if now.module != before.module => {
                    let is_left = self.program.is_in_use(before.start().file());
                    let files = (&before.source().path, &now.source().path, is_left);
                    moved.entry(files).or_default().push(now);
                }
                None if is_variable => lines.extend(self.namesake_of(before).map(|other| {
                    let [gone, other] = [before, other].map(|it| self.program.qualified_name(it));
                    format!("the value of {gone} is gone, and {other} has its own: to move one, save both files together")
                })),
                _ => {}
            }
        }
        for ((from, to, is_left), mut all) in moved {
            all.sort_unstable_by_key(|it| it.start());
            let names = Vec::from_iter(all.iter().map(|it| it.name.text())).join(", ");
            let has_values = all.iter().any(|it| it.kind == DefKind::Variable);
            let values = if has_values { "; globals keep their values" } else { "" };
            lines.push(match is_left {
                true => format!("moved {names} to {to}{values}"),
                false => format!("{from} is now {to}{values}"),
            });
        }
        lines.sort_unstable();
        lines
    }

    /// A variable that another file already had, with the text of one that is deleted from its own.
    fn namesake_of(&self, gone: &Definition) -> Option<&Definition> {
        let program = &self.program;
        let mut others = program.modules().filter_map(|(id, _)| program.lookup(id, gone.name));
        others.find(|it| it.text() == gone.text() && self.installed.variables.contains_key(&it.id))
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

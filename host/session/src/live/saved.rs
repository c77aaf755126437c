//! Turns saved files into the definitions that changed since the last save that was applied.

use std::path::PathBuf;
use std::sync::Arc;

use flan_check::{DefId, DefKind, Program};
use flan_syntax::{Diagnostic, Extent, FileId, Report, Source, outline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::transaction::Transaction;
use super::{Change, Live, Sent};
use crate::Timings;
use crate::batch::main_of;
use crate::files::{is_on_disk, refuse_expressions};

/// A file's text, and the definitions that each of its forms made.
struct Saved {
    source: Arc<Source>,
    definitions: Vec<(Extent, DefId)>,
}

#[derive(Default)]
pub(super) struct SavedFiles {
    applied: FxHashMap<FileId, Saved>,
    staged: Vec<Saved>,
    /// How many of the program's files have been considered.
    seen: usize,
}

impl SavedFiles {
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.applied.values().map(|saved| saved.source.path.as_str())
    }

    pub fn file_at(&self, path: &str) -> Option<FileId> {
        self.applied.iter().find(|(_, saved)| saved.source.path == path).map(|(&file, _)| file)
    }

    /// Also takes on the files that the change has read for the first time.
    pub fn commit(&mut self, program: &Program) {
        self.applied.extend(self.staged.drain(..).map(|saved| (saved.source.start.file(), saved)));
        let mut new = FxHashMap::default();
        for (source, _) in program.sources().skip(self.seen) {
            self.seen += 1;
            if is_on_disk(&source.path) && program.was_read(source.start.file()) {
                new.insert(
                    source.start.file(),
                    Saved { source: source.clone(), definitions: Vec::new() },
                );
            }
        }
        if !new.is_empty() {
            for definition in program.definitions() {
                if let Some(saved) = new.get_mut(&definition.start().file()) {
                    saved.definitions.push((definition.extent(), definition.id));
                }
            }
            self.applied.extend(new);
        }
    }

    pub fn roll_back(&mut self) {
        self.staged.clear();
    }
}

/// How a file differs from its last applied save.
struct Difference {
    now: Saved,
    changed: Vec<Extent>,
    /// The definitions of the forms that are no longer there as they were.
    gone: Vec<DefId>,
}

fn difference(before: &Saved, source: Arc<Source>, errors: &mut Vec<Diagnostic>) -> Difference {
    let mut by_text = FxHashMap::<&str, Vec<DefId>>::default();
    for &(extent, id) in &before.definitions {
        by_text.entry(&before.source.text[extent.range()]).or_default().push(id);
    }
    let (mut definitions, mut changed) = (Vec::new(), Vec::new());
    for extent in outline(&source, errors) {
        match by_text.remove(&source.text[extent.range()]) {
            Some(ids) => definitions.extend(ids.into_iter().map(|id| (extent, id))),
            None => changed.push(extent),
        }
    }
    let mut gone: Vec<_> = by_text.into_values().flatten().collect();
    gone.sort_unstable();
    Difference { now: Saved { source, definitions }, changed, gone }
}

impl Live {
    pub(super) fn stage_saved(
        &mut self,
        paths: &[PathBuf],
        mut timings: Timings,
    ) -> Result<Change, Report> {
        let start = std::time::Instant::now();
        let (mut differences, mut errors) = (Vec::new(), Vec::new());
        let mut files: Vec<_> = self.saved.applied.iter().collect();
        files.sort_unstable_by_key(|&(&file, _)| file);
        for (&file, before) in files {
            let path = self.files.absolute(before.source.path.as_ref());
            if paths.contains(&path) {
                let bytes = self.files.read(before.source.path.as_ref()).map_err(Report::plain)?;
                let source = self
                    .program
                    .set_text(file, bytes)
                    .map_err(|error| self.program.report(vec![*error]))?;
                differences.push(difference(before, source, &mut errors));
            }
        }

        let had_main = main_of(&self.program);
        let mut moved = self.relocate(&differences);
        let texts: Vec<_> = differences
            .iter()
            .map(|found| (found.now.source.clone(), found.changed.clone()))
            .collect();
        let gone = differences.iter().flat_map(|found| &found.gone).copied();
        let gone: Vec<_> = gone.filter(|&id| self.program.get(id).is_some()).collect();
        let mut batch = self.program.declare(&texts, &gone, &self.files);
        batch.errors.extend(errors);
        refuse_expressions(&self.program, &mut batch);

        let mut forms = batch.forms.iter();
        for Difference { mut now, changed, gone } in differences {
            let repeated = now.definitions.iter().filter(|(_, id)| batch.sent.contains(id));
            let repeated = repeated.filter_map(|&(extent, id)| {
                Some((extent, self.program.get(id).filter(|new| !new.is_generated())?))
            });
            batch.errors.extend(repeated.map(|(extent, new)| {
                Diagnostic::new(new.position, format!("`{}` is defined twice", new.name))
                    .with_note(extent.position, "it is also defined here")
                    .with_hint("rename or remove one of them")
            }));
            for (extent, form) in changed.into_iter().zip(forms.by_ref()) {
                now.definitions.extend(form.definitions.iter().map(|&id| (extent, id)));
            }
            let lost_main = had_main
                .is_some_and(|main| gone.contains(&main) && self.program.get(main).is_none());
            if batch.errors.is_empty()
                && (lost_main || (now.definitions.is_empty() && !gone.is_empty()))
            {
                let lost = if lost_main { "`main`" } else { "all of its definitions" };
                let error = Diagnostic::new(
                    now.source.start,
                    format!("this file has lost {lost}, so it looks half written"),
                );
                batch.errors.push(error.with_hint("nothing was changed; the next save is compared with the last one that was applied"));
            }
            self.saved.staged.push(now);
        }
        moved.retain(|id| self.program.get(*id).is_some() && batch.outdated.insert(*id));
        timings.add("read", start.elapsed());
        let mut change =
            self.transact(Transaction { moved, ..Transaction::new(batch, timings) })?;
        change.forms.retain(|form| !matches!(form, Sent::Definition(name) if name == "()"));
        Ok(change)
    }

    /// Gives unchanged definitions their new places. Returns the functions that have moved, whose
    /// code holds the old ones.
    fn relocate(&mut self, differences: &[Difference]) -> FxHashSet<DefId> {
        let (mut moved, mut relocated) = (FxHashSet::default(), Vec::new());
        for Saved { source, definitions } in differences.iter().map(|found| &found.now) {
            for &(extent, id) in definitions {
                // One that was since redefined from the editor stays as it is.
                let is_as_saved = |definition: &&flan_check::Definition| {
                    !definition.is_generated() && definition.text() == &source.text[extent.range()]
                };
                let Some(definition) = self.program.get(id).filter(is_as_saved) else { continue };
                if definition.kind == DefKind::Function && definition.start() != extent.position {
                    moved.insert(id);
                }
                relocated.push((id, source.clone(), extent));
            }
        }
        relocated
            .into_iter()
            .for_each(|(id, source, extent)| self.program.relocate(id, source, extent));
        moved
    }
}

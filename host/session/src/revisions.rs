//! Turns new texts of a program's files into the definitions that differ from the last ones.

use std::sync::Arc;

use flan_check::{Batch, DefId, DefKind, Definition, Program};
use flan_syntax::{Diagnostic, Extent, FileId, Position, Source, outline};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::files::{Files, is_on_disk, refuse_expressions};

/// A file's text, and the definitions that each of its forms made.
struct Text {
    source: Arc<Source>,
    definitions: Vec<(Extent, DefId)>,
}

/// The last text of each file that has been applied.
#[derive(Default)]
pub(crate) struct Revisions {
    applied: FxHashMap<FileId, Text>,
    staged: Vec<Text>,
    /// How many of the program's files have been considered.
    seen: usize,
}

pub(crate) struct Revision {
    pub batch: Batch,
    /// The functions whose text is the same, but is now elsewhere in its file.
    pub moved: FxHashSet<DefId>,
    /// The files that have lost all of their definitions.
    pub emptied: Vec<FileId>,
}

/// How a file differs from its last applied text.
struct Difference {
    now: Text,
    changed: Vec<Extent>,
    /// The definitions of the forms that are no longer there as they were.
    gone: Vec<DefId>,
}

impl Revisions {
    /// Each file, with the path that it is shown by, in order.
    pub fn files(&self) -> Vec<(FileId, &str)> {
        let mut files: Vec<_> =
            self.applied.iter().map(|(&file, text)| (file, text.source.path.as_str())).collect();
        files.sort_unstable();
        files
    }

    pub fn file_at(&self, path: &str) -> Option<FileId> {
        self.applied.iter().find(|(_, text)| text.source.path == path).map(|(&file, _)| file)
    }

    /// Reads `changed` files again, and declares what differs, as one change.
    pub fn stage(
        &mut self,
        program: &mut Program,
        files: &Files,
        changed: &[FileId],
    ) -> Result<Revision, Box<Diagnostic>> {
        let (mut differences, mut errors) = (Vec::new(), Vec::new());
        for &file in changed {
            let before = &self.applied[&file];
            let bytes = files
                .read(before.source.path.as_ref())
                .map_err(|why| Diagnostic::new(before.source.start, why))?;
            let source = program.set_text(file, bytes)?;
            differences.push(difference(program, before, source, &mut errors));
        }
        let mut moved = relocate(program, &differences);
        let texts: Vec<_> = differences
            .iter()
            .map(|found| (found.now.source.clone(), found.changed.clone()))
            .collect();
        let gone: Vec<_> = differences.iter().flat_map(|found| &found.gone).copied().collect();
        let mut batch = program.declare(&texts, &gone, files);
        batch.errors.extend(errors);
        refuse_expressions(program, &mut batch);

        let (mut forms, mut emptied) = (batch.forms.iter(), Vec::new());
        for Difference { mut now, changed, gone } in differences {
            let mut repeated = FxHashSet::default();
            for (extent, id) in now.definitions.iter_mut().filter(|(_, id)| batch.sent.contains(id))
            {
                let is_another_form =
                    |new: &&Definition| new.text() != &now.source.text[extent.range()];
                let Some(new) = program.get(*id).filter(is_another_form) else { continue };
                let error =
                    Diagnostic::new(new.position, format!("`{}` is defined twice", new.name));
                batch.errors.push(
                    error
                        .with_note(extent.position, "it is also defined here")
                        .with_hint("rename or remove one of them"),
                );
                // Neither form counts as applied, so both are declared again next time.
                extent.end = extent.start;
                repeated.insert(*id);
            }
            for (extent, form) in changed.into_iter().zip(forms.by_ref()) {
                now.definitions.extend(
                    form.definitions
                        .iter()
                        .filter(|id| !repeated.contains(id))
                        .map(|&id| (extent, id)),
                );
            }
            if now.definitions.is_empty() && !gone.is_empty() {
                emptied.push(now.source.start.file());
            }
            self.staged.push(now);
        }
        moved.retain(|id| program.get(*id).is_some() && !batch.outdated.contains(id));
        Ok(Revision { batch, moved, emptied })
    }

    /// Also takes on the files that the change has read for the first time.
    pub fn commit(&mut self, program: &Program) {
        self.applied.extend(self.staged.drain(..).map(|text| (text.source.start.file(), text)));
        let mut new = FxHashMap::default();
        for (source, _) in program.sources().skip(self.seen) {
            self.seen += 1;
            if is_on_disk(&source.path) && program.was_read(source.start.file()) {
                new.insert(
                    source.start.file(),
                    Text { source: source.clone(), definitions: Vec::new() },
                );
            }
        }
        if !new.is_empty() {
            for definition in program.definitions() {
                if let Some(text) = new.get_mut(&definition.start().file()) {
                    text.definitions.push((definition.extent(), definition.id));
                }
            }
            self.applied.extend(new);
        }
    }

    pub fn roll_back(&mut self) {
        self.staged.clear();
    }
}

fn difference(
    program: &Program,
    before: &Text,
    source: Arc<Source>,
    errors: &mut Vec<Diagnostic>,
) -> Difference {
    let mut by_text = FxHashMap::<&str, (Position, SmallVec<[DefId; 2]>)>::default();
    by_text.reserve(before.definitions.len());
    for &(extent, id) in &before.definitions {
        let (_, ids) = by_text
            .entry(&before.source.text[extent.range()])
            .or_insert((extent.position, SmallVec::new()));
        ids.extend(program.get(id).map(|_| id));
    }
    // A macro call may have generated other names since, because its macro changed.
    for generated in program
        .definitions()
        .filter(|found| found.is_generated() && found.start().file() == source.start.file())
    {
        if let Some((_, ids)) =
            by_text.get_mut(generated.text()).filter(|(_, ids)| !ids.contains(&generated.id))
        {
            ids.push(generated.id);
        }
    }

    let (mut definitions, mut changed, mut gone) = (Vec::new(), Vec::new(), Vec::new());
    for extent in outline(&source, errors) {
        let (position, ids) = by_text.remove(&source.text[extent.range()]).unwrap_or_default();
        // What was generated has no text to relocate, so a call that has moved is expanded again.
        if ids.is_empty()
            || (position != extent.position && program.definition(ids[0]).is_generated())
        {
            changed.push(extent);
            gone.extend(ids);
        } else {
            definitions.extend(ids.into_iter().map(|id| (extent, id)));
        }
    }
    gone.extend(by_text.into_values().flat_map(|(_, ids)| ids));
    gone.sort_unstable();
    Difference { now: Text { source, definitions }, changed, gone }
}

/// Gives unchanged definitions their new places, and returns the functions that have moved.
fn relocate(program: &mut Program, differences: &[Difference]) -> FxHashSet<DefId> {
    let mut moved = FxHashSet::default();
    for Text { source, definitions } in differences.iter().map(|found| &found.now) {
        for &(extent, id) in definitions {
            // One that was since redefined from the editor stays as it is.
            let is_as_saved = |found: &&Definition| {
                !found.is_generated() && found.text() == &source.text[extent.range()]
            };
            let Some(definition) = program.get(id).filter(is_as_saved) else { continue };
            if definition.kind == DefKind::Function && definition.start() != extent.position {
                moved.insert(id);
            }
            program.relocate(id, source.clone(), extent);
        }
    }
    moved
}

//! Turns new texts of a program's files into the definitions that differ from the last ones.

use std::sync::Arc;

use flan_check::{Batch, DefId, DefKind, Definition, FROM_HEADER, Program, defined_twice};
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
}

#[derive(Default)]
pub(crate) struct Revision {
    pub batch: Batch,
    pub shifted: Vec<Shifted>,
    /// The definitions whose forms are as they were, but for which other code has been sent since.
    pub overridden: Vec<DefId>,
    /// The files whose definitions are all gone, and not to another file.
    pub emptied: Vec<FileId>,
}

/// A definition whose form is the same, but is now elsewhere in its file.
pub(crate) struct Shifted {
    pub id: DefId,
    pub to: Position,
    /// Its code was last built from what a client sent, and not from the file.
    pub was_sent: bool,
}

/// The forms of a file's last applied text, by their own text, each with its place and its definitions.
/// Forms with the same text are listed from the last to the first, so that `pop` takes them in order.
type Forms<'t> = FxHashMap<&'t str, SmallVec<[(Position, SmallVec<[DefId; 2]>); 1]>>;

/// How a file differs from its last applied text.
struct FileDifference {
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
        let (mut revision, mut differences) = (Revision::default(), Vec::new());
        let was_generated: FxHashSet<_> = program.generated().map(|found| found.id).collect();
        let (mut errors, mut unreadable) = (Vec::new(), Vec::new());
        // The imports whose paths now lead to another file, as when a link has been repointed.
        let mut astray = Vec::new();
        for (&file, forms) in changed.iter().zip(self.forms_of(changed, program)) {
            let saved = &self.applied[&file].source;
            let Source { path, start, .. } = &**saved;
            let key = |program: &Program| program.key_of(file).expect("it has a module").to_owned();
            let (was_at, leads_to) = (key(program), files.key(path.as_ref()).ok());
            if let Some(other) = leads_to.as_ref().filter(|&other| *other != was_at) {
                astray.extend(program.follow_path(file, other, files));
            }
            // Other imports may still lead to it when the path that it was first found by does not.
            let key = key(program);
            let way =
                if leads_to.as_ref() == Some(&key) || !is_on_disk(&key) { path } else { &key };
            let read =
                files.read(way.as_ref()).map_err(|why| Box::new(Diagnostic::new(*start, why)));
            match read.and_then(|bytes| program.set_text(file, bytes)) {
                Ok(source) => {
                    let is_elsewhere = key != was_at;
                    let extents = outline(&source, &mut errors);
                    differences.push(revision.compare(
                        program,
                        forms,
                        [saved, &source],
                        extents,
                        is_elsewhere,
                    ));
                }
                Err(error) => unreadable.push(error),
            }
        }
        let texts =
            differences.iter().map(|found| (found.now.source.clone(), found.changed.clone()));
        let gone: Vec<_> = differences.iter().flat_map(|found| &found.gone).copied().collect();
        let mut batch = program.declare(&texts.collect::<Vec<_>>(), &gone, files);
        astray.retain(|id| !batch.sent.contains(id));
        batch.append(program.import_again(&astray, files), program);

        // What is wrong with a file matters only if something still imports it.
        let matters = |error: &Diagnostic| program.is_in_use(error.position.file());
        if let Some(error) = unreadable.into_iter().find(|error| matters(error)) {
            return Err(error);
        }
        batch.errors.extend(errors.into_iter().filter(matters));
        for form in &mut batch.forms {
            form.expressions.retain(|expression| program.is_in_use(expression.start().file()));
        }
        refuse_expressions(program, &mut batch);

        let mut forms = batch.forms.iter();
        for FileDifference { mut now, changed, gone } in differences {
            let file = now.source.start.file();
            // A new form repeats the name of an unchanged one. The program would have noticed, unless
            // a client has since replaced the unchanged one's definition.
            for &(extent, id) in now.definitions.iter().filter(|(_, id)| batch.sent.contains(id)) {
                if let Some(new) = program
                    .get(id)
                    .filter(|new| !new.is_generated() && !was_generated.contains(&id))
                {
                    batch.errors.push(defined_twice(new, extent.position));
                }
            }
            for (extent, form) in changed.into_iter().zip(forms.by_ref()) {
                now.definitions.extend(form.definitions.iter().map(|&id| (extent, id)));
            }
            if program.is_in_use(file) {
                let is_lost = !gone.is_empty() && gone.iter().all(|&id| program.get(id).is_none());
                revision.emptied.extend((now.definitions.is_empty() && is_lost).then_some(file));
                self.staged.push(now);
            }
        }
        revision.shifted.retain(|shifted| {
            program.get(shifted.id).is_some() && !batch.sent.contains(&shifted.id)
        });
        revision.overridden.retain(|&id| program.get(id).is_some());
        Ok(Revision { batch, ..revision })
    }

    /// What each form of these files stands for now. A macro call may have come to generate other
    /// names since it was saved, because its macro has changed.
    fn forms_of(&self, files: &[FileId], program: &Program) -> Vec<Forms<'_>> {
        let mut generated = FxHashMap::<_, Vec<_>>::default();
        for found in program.generated() {
            generated.entry(found.module).or_default().push(found);
        }
        let forms_of = |file: &FileId| {
            let Text { source, definitions } = &self.applied[file];
            let is_of = |found: &Definition, extent: Extent| {
                Arc::ptr_eq(found.source(), source) && found.extent().start == extent.start
            };
            // A definition that another form in a file has since taken over is no longer this one's.
            let mut made = definitions.clone();
            made.retain(|&(extent, id)| {
                program
                    .get(id)
                    .is_some_and(|found| is_of(found, extent) || !program.is_from_file(found))
            });
            let module = program.module_of(*file).expect("the file has been added");
            // A call that was sent in place of a form stands for it, with all that it has generated.
            let call_of = |found: &Definition| (Arc::as_ptr(found.source()), found.extent().start);
            let current = made.iter().map(|&(extent, id)| (program.definition(id), extent));
            let calls: FxHashMap<_, _> = current
                .filter(|(found, _)| found.is_generated())
                .map(|(found, extent)| (call_of(found), extent))
                .collect();
            // What is generated by a call that matches no form by its place is matched by its text.
            let mut sent_again = Vec::new();
            for &found in generated.get(&module).into_iter().flatten() {
                let own = is_of(found, found.extent()).then(|| found.extent());
                match own.or_else(|| calls.get(&call_of(found)).copied()) {
                    Some(extent) => made.push((extent, found.id)),
                    None => sent_again.push(found),
                }
            }
            made.sort_unstable_by_key(|&(extent, id)| (std::cmp::Reverse(extent.start), id));
            made.dedup_by_key(|&mut (_, id)| id);

            let mut forms = Forms::with_capacity_and_hasher(made.len(), Default::default());
            for form in made.chunk_by(|a, b| a.0.start == b.0.start) {
                let (extent, ids) = (form[0].0, form.iter().map(|&(_, id)| id).collect());
                forms.entry(&source.text[extent.range()]).or_default().push((extent.position, ids));
            }
            for found in sent_again {
                let form = forms.get_mut(found.text()).and_then(|alike| alike.last_mut());
                if let Some((_, ids)) = form.filter(|(_, ids)| !ids.contains(&found.id)) {
                    ids.push(found.id);
                }
            }
            forms
        };
        files.iter().map(forms_of).collect()
    }

    /// Also takes on the files that the change has imported, and lets go of those that it dropped.
    pub fn commit(&mut self, program: &Program) {
        self.applied.extend(self.staged.drain(..).map(|text| (text.source.start.file(), text)));
        program.files_dropped().for_each(|file| drop(self.applied.remove(&file)));
        let mut new = FxHashMap::default();
        for file in program.files_read().filter(|file| !self.applied.contains_key(file)) {
            let source = program.source(file).expect("it has been read").clone();
            if is_on_disk(&source.path) || source.path.starts_with(FROM_HEADER) {
                new.insert(file, Text { source, definitions: Vec::new() });
            }
        }
        if !new.is_empty() {
            for definition in program.definitions().filter(|found| program.is_from_file(found)) {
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

impl Revision {
    /// Matches the forms at `extents` with a file's earlier ones, and gives those that are unchanged
    /// their new places. If the file `is_elsewhere`, its imports may lead to other files.
    fn compare(
        &mut self,
        program: &mut Program,
        mut before: Forms<'_>,
        [saved, source]: [&Arc<Source>; 2],
        extents: Vec<Extent>,
        is_elsewhere: bool,
    ) -> FileDifference {
        let (mut definitions, mut changed, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for extent in extents {
            let text = &source.text[extent.range()];
            let (position, ids) = before.get_mut(text).and_then(SmallVec::pop).unwrap_or_default();
            let is_import = |&id: &DefId| matches!(program.definition(id).kind, DefKind::Import(_));
            if ids.is_empty() || is_elsewhere && ids.iter().any(is_import) {
                changed.push(extent);
                gone.extend(ids);
                continue;
            }
            for id in ids {
                definitions.push((extent, id));
                let current = program.definition(id);
                let (is_as_saved, was_sent) =
                    (current.text() == text, !Arc::ptr_eq(current.source(), saved));
                let has_moved = position != extent.position;
                if !is_as_saved {
                    self.overridden.push(id);
                } else if has_moved || !was_sent {
                    program.relocate(id, source.clone(), extent);
                }
                self.shifted.extend(has_moved.then_some(Shifted {
                    id,
                    to: extent.position,
                    was_sent,
                }));
            }
        }
        gone.extend(before.into_values().flatten().flat_map(|(_, ids)| ids));
        gone.sort_unstable();
        FileDifference { now: Text { source: source.clone(), definitions }, changed, gone }
    }
}

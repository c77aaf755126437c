//! Recognises a definition that one change has deleted in one place and made in another, or under
//! another name.
//!
//! It takes over the old one's number. Everything that a running program knows it by, such as the key
//! of a variable's storage or the fingerprint of a type, follows from that number, and so stays.

use std::cmp::Reverse;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::renames::find_renames;
use super::{Batch, DefId, DefKind, Definition, Import, Importer, Key, ModuleId, Program};

impl Program {
    /// Returns whether any definition had moved.
    pub(super) fn adopt_moves(&mut self, batch: &mut Batch, importer: &dyn Importer) -> bool {
        let mut deleted = std::mem::take(&mut batch.deleted);
        deleted.retain(|&id| self.get(id).is_none());
        if deleted.is_empty() {
            return false;
        }
        let moves = self.find_moves(&deleted, batch, importer);
        for &(old, key, new) in &moves {
            self.renumber(new, old, key, batch);
        }
        let numbers: FxHashMap<_, _> = moves.iter().map(|&(old, _, new)| (new, old)).collect();
        for id in batch.forms.iter_mut().flat_map(|form| &mut form.definitions) {
            *id = *numbers.get(id).unwrap_or(id);
        }
        !moves.is_empty()
    }

    /// The number and name of each old definition, with the number of the new one that it became.
    fn find_moves(
        &self,
        deleted: &[DefId],
        batch: &Batch,
        importer: &dyn Importer,
    ) -> Vec<(DefId, Key, DefId)> {
        let replaced = self.replaced();
        let can_move =
            |found: &&Definition| !matches!(found.kind, DefKind::Import(_) | DefKind::Expression);
        let olds: Vec<_> = deleted.iter().filter_map(|id| replaced[id]).filter(can_move).collect();
        let news = batch.sent.iter().filter(|id| replaced[id].is_none());
        let news: Vec<_> = news.map(|&id| self.definition(id)).filter(can_move).collect();

        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        news.iter().for_each(|&new| by_name.entry(new.name).or_default().push(new));
        let mut left_on_disk = FxHashMap::default();
        let mut pairs = Vec::new();
        for &old in &olds {
            for &new in by_name.get(&old.name).into_iter().flatten() {
                let on_disk = left_on_disk
                    .entry(old.module)
                    .or_insert_with(|| self.text_of_dropped(old.module, importer));
                // An import that is aimed at another file moves nothing, unless that is a copy.
                let is_replaced = on_disk.as_ref().is_some_and(|text| {
                    self.is_newly_loaded(new.module)
                        && *text != new.source().text
                        && text.contains(old.text())
                });
                if (old.kind == new.kind || old.kind.is_type() && new.kind.is_type())
                    && !is_replaced
                {
                    pairs.push((old, new));
                }
            }
        }
        // Several files may be renamed at once, and have names in common.
        let mut aliases = FxHashMap::<_, FxHashSet<_>>::default();
        for import in replaced.iter().flat_map(|(&id, &old)| [old, self.get(id)]).flatten() {
            if let DefKind::Import(target) = import.kind {
                aliases.entry(target).or_default().insert(import.name);
            }
        }
        pairs.sort_by_cached_key(|&(old, new)| {
            let [old_aliases, new_aliases] = [old, new].map(|it| aliases.get(&it.module));
            let [old_file, new_file] =
                [old, new].map(|it| Path::new(&it.source().path).file_name());
            let likeness = [
                old_aliases.zip(new_aliases).is_some_and(|(old, new)| !old.is_disjoint(new)),
                old_file == new_file,
                old.text() == new.text(),
            ];
            (Reverse(likeness), old.id, new.id)
        });

        let mut paired = FxHashSet::default();
        pairs.retain(|(old, new)| {
            let is_free = !paired.contains(&old.id) && !paired.contains(&new.id);
            paired.extend([old.id, new.id].into_iter().filter(|_| is_free));
            is_free
        });
        let unpaired = [olds, news]
            .map(|all| all.into_iter().filter(|found| !paired.contains(&found.id)).collect());
        let sent = batch.sent.iter().filter_map(|&id| Some((replaced[&id]?, self.definition(id))));
        let renames = find_renames(unpaired, sent.chain(pairs.iter().copied()));
        pairs.extend(renames);
        pairs.into_iter().map(|(old, new)| (old.id, old.key(), new.id)).collect()
    }

    /// What the file of a module that is no longer imported holds now, if it is still there.
    fn text_of_dropped(&self, module: ModuleId, importer: &dyn Importer) -> Option<String> {
        let key =
            Some(&self.module(module).identity).filter(|identity| !identity.is_loaded)?.key.clone();
        String::from_utf8(importer.read(&Import { path: key.clone(), key }).ok()?).ok()
    }

    /// Gives the definition `new` the number `old`, whose name was `old_key`. The two names swap
    /// numbers, so that no two ever share a link name.
    fn renumber(&mut self, new: DefId, old: DefId, old_key: Key, batch: &mut Batch) {
        let (new_key, generators) = (self.definition(new).key(), self.needs_of(new));
        self.first_keys.entry(old).or_insert(old_key);
        self.first_keys.entry(new).or_insert(new_key);
        let link_name = self.link_parts(old, old_key).concat();
        let definition = self.definition(new).renumbered(old, link_name);
        self.delete(new, batch);
        self.swap_numbers(old_key, new_key);
        self.journal.swaps.push((old_key, new_key));
        let generators = generators.into_iter();
        self.define(
            definition,
            generators.filter(|&((_, how), _)| how == super::Dependency::Generator),
            batch,
        );
    }

    pub(super) fn swap_numbers(&mut self, first: Key, second: Key) {
        let [first_id, second_id] =
            [first, second].map(|(module, name)| self.module(module).names[&name]);
        for ((module, name), id) in [(first, second_id), (second, first_id)] {
            self.modules[module.0 as usize].names.insert(name, id);
        }
    }
}

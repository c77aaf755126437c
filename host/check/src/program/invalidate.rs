//! Follows the changes in a batch through to all that they outdate.
//!
//! Macros run in the middle of a batch, and what they generate changes it further. So a definition
//! may be worked out and then outdated again. Each lookup and each change has its generation, and a
//! change outdates only the lookups that came before it, which is also why this ends.

use flan_syntax::Name;

use super::{Batch, DefId, DefKind, Definition, Dependency, Key, ModuleId, Program};
use crate::Declaration;

/// A name that has a new meaning, or has lost its old one.
#[derive(Clone, Copy)]
pub(super) struct Change {
    id: DefId,
    key: Key,
    kind: DefKind,
    generation: u64,
    /// The definition itself is the same, but its body must be checked again.
    is_of_body: bool,
}

/// What code depends on if a macro has asked where a form of it is.
pub(crate) fn positions_key() -> Key {
    (ModuleId::MAIN, Name::new("the positions of forms"))
}

impl Program {
    /// Outdates what has moved within its file since a macro asked where it was.
    pub(super) fn outdate_displaced(&mut self, batch: &mut Batch) {
        for how in [Dependency::Generator, Dependency::Declaration, Dependency::Interface] {
            for id in self.displaced(positions_key(), how) {
                self.outdate_for(how, id, batch);
            }
        }
    }

    /// The dependants that start elsewhere than they did at the last commit.
    fn displaced(&self, key: Key, how: Dependency) -> Vec<DefId> {
        let replaced = self.journal.definitions.iter().filter_map(|(_, old)| old.as_deref());
        let moved =
            replaced.filter(|old| self.get(old.id).is_some_and(|it| it.start() != old.start()));
        let moved = rustc_hash::FxHashSet::from_iter(moved.map(|old| old.id));
        let mut dependants =
            if moved.is_empty() { Vec::new() } else { self.dependants(key, how, u64::MAX) };
        dependants.retain(|id| moved.contains(id));
        dependants
    }

    /// Notes that `id` has just been given its definition, or is about to lose it.
    pub(super) fn note_change(&mut self, id: DefId, is_of_body: bool, batch: &mut Batch) {
        self.generation += 1;
        let (definition, generation) = (self.definition(id), self.generation);
        let (key, kind) = (definition.key(), definition.kind);
        batch.unpropagated.push(Change { id, key, kind, generation, is_of_body });
        batch.changes_imports |= matches!(kind, DefKind::Import(_));
    }

    pub(super) fn invalidate(&mut self, batch: &mut Batch) {
        while !batch.unpropagated.is_empty() {
            // Declarations go first: a signature is compared only once its types are current.
            while let Some(change) = batch.unpropagated.pop() {
                self.propagate(change, batch);
            }
            // A macro call may yet define a deleted name again, just as it was.
            let is_defined = |change: &mut Change| self.get(change.id).is_some();
            let defined = batch.unverified.extract_if(.., is_defined).collect();
            self.verify(defined, batch);
        }
    }

    /// Outdates the users of the names that have stayed deleted. Returns whether there were any.
    pub(super) fn verify_deleted(&mut self, batch: &mut Batch) -> bool {
        self.verify(std::mem::take(&mut batch.unverified), batch);
        !batch.unpropagated.is_empty()
    }

    fn propagate(&mut self, change: Change, batch: &mut Batch) {
        let Change { key, kind, generation, .. } = change;
        for id in self.dependants(key, Dependency::Code, generation) {
            self.refresh(id, batch);
        }
        if matches!(kind, DefKind::Function | DefKind::Constant) && self.feeds_constant(key) {
            self.refresh_computed_constants(change, batch);
        }
        if change.is_of_body {
            return;
        }
        self.renew_what_is_made_from(change, batch);
        if kind == DefKind::Macro || kind.is_type() {
            self.outdate_users(change, batch);
        } else {
            batch.unverified.push(change);
        }
    }

    fn renew_what_is_made_from(
        &mut self,
        Change { key, generation, .. }: Change,
        batch: &mut Batch,
    ) {
        for id in self.dependants(key, Dependency::Declaration, generation) {
            self.refresh(id, batch);
        }
        for id in self.dependants(key, Dependency::Value, generation) {
            self.outdate(id, batch);
        }
        for id in self.dependants(key, Dependency::Generator, generation) {
            self.retract(id, batch);
        }
    }

    /// Outdates the users of each name that no longer fits them.
    fn verify(&mut self, mut changes: Vec<Change>, batch: &mut Batch) {
        if changes.is_empty() {
            return;
        }
        let replaced = self.replaced();
        changes.retain(|&Change { id, .. }| !self.keeps_interface(replaced[&id], self.get(id)));
        let mut questions = Vec::new();
        for &change in &changes {
            let old = replaced[&change.id].and_then(|it| Some((it, it.checked_declaration()?)));
            let method = self.get(change.id).filter(|found| found.role.family().is_some());
            let new = method.and_then(|it| Some((it, self.declaration(it).ok()?)));
            for (method, declaration) in old.into_iter().chain(new) {
                let keys = self.questions_for(method, declaration).into_iter();
                questions.extend(keys.map(|key| Change { key, ..change }));
            }
        }
        for &question in &questions {
            self.renew_what_is_made_from(question, batch);
        }
        for change in changes.into_iter().chain(questions) {
            self.outdate_users(change, batch);
        }
    }

    fn outdate_users(&mut self, Change { key, generation, .. }: Change, batch: &mut Batch) {
        for id in self.dependants(key, Dependency::Interface, generation) {
            self.outdate(id, batch);
        }
    }

    /// Outdates all that has looked up a name which means something else now, though no definition of
    /// it has changed.
    pub(super) fn outdate_lookups(&mut self, key: Key, batch: &mut Batch) {
        for how in [Dependency::Generator, Dependency::Declaration, Dependency::Interface] {
            for id in self.dependants(key, how, u64::MAX) {
                self.outdate_for(how, id, batch);
            }
        }
    }

    fn outdate_for(&mut self, how: Dependency, id: DefId, batch: &mut Batch) {
        match how {
            Dependency::Generator => self.retract(id, batch),
            Dependency::Declaration | Dependency::Code | Dependency::Result => {
                self.refresh(id, batch)
            }
            Dependency::Interface | Dependency::Value => self.outdate(id, batch),
        }
    }

    /// Forgets all that was worked out from a definition.
    fn refresh(&mut self, id: DefId, batch: &mut Batch) {
        self.forget(id, |how| how != Dependency::Generator);
        self.replace(id, Some(self.definition(id).refreshed()));
        batch.outdated.insert(id);
        self.note_change(id, false, batch);
    }

    /// Marks a body for checking again.
    fn outdate(&mut self, id: DefId, batch: &mut Batch) {
        // What the body of a macro or a constant gives is compiled into its users.
        if matches!(self.definition(id).kind, DefKind::Macro | DefKind::Constant) {
            return self.refresh(id, batch);
        }
        self.forget(id, Dependency::is_of_body);
        self.outdate_transcripts(id);
        batch.outdated.insert(id);
        self.note_change(id, true, batch);
    }

    /// Refreshes the constants whose initialisers can reach a function or constant that has changed.
    fn refresh_computed_constants(&mut self, change: Change, batch: &mut Batch) {
        let mut waiting = vec![change.key];
        while let Some(key) = waiting.pop() {
            for id in self.dependants(key, Dependency::Result, change.generation) {
                self.refresh(id, batch);
            }
            let users = self.dependants(key, Dependency::Interface, u64::MAX);
            let users = users.into_iter().map(|id| self.definition(id));
            let feeding = users.filter(|user| user.leads_on() && self.feeds_constant(user.key()));
            waiting
                .extend(feeding.filter(|user| batch.searched.insert(user.id)).map(Definition::key));
        }
    }

    /// Whether code that was checked against `old` is right for `new` as it is.
    fn keeps_interface(&self, old: Option<&Definition>, new: Option<&Definition>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return false };
        if (old.kind, old.private, old.per_thread, old.key())
            != (new.kind, new.private, new.per_thread, new.key())
            || !old.role.is_like(new.role)
        {
            return false;
        }
        if let DefKind::Import(_) | DefKind::Expression = new.kind {
            return old.opening == new.opening;
        }
        match (old.checked_declaration(), self.declaration(new)) {
            (Some(Declaration::Function(old)), Ok(Declaration::Function(new))) => old.fits(new),
            (
                Some(Declaration::Alias { parameters: old_parameters, ty: old }),
                Ok(Declaration::Alias { parameters, ty }),
            ) => (old_parameters, old) == (parameters, ty),
            (Some(Declaration::Global(was)), Ok(Declaration::Global(ty))) => {
                // Another integer may not fit the types that its users give it.
                was == ty
                    && old.is_literal() == new.is_literal()
                    && (!new.is_literal() || ty.is_float())
            }
            (Some(Declaration::Extern(old_name, old)), Ok(Declaration::Extern(name, new))) => {
                old_name == name && old.fits(new)
            }
            (Some(Declaration::CGlobal(old_name, old)), Ok(Declaration::CGlobal(name, new))) => {
                (old_name, old) == (name, new)
            }
            _ => false,
        }
    }
}

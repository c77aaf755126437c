//! Works out whether a change alters any layout, and which assumptions of older code that breaks.
//!
//! Running frames carry their own assumptions. Only code that they or a stored Fn could still call,
//! and that the change does not replace, is judged here.

use flan_check::{DefId, DefKind, Definition, Type, TypeKind};
use flan_lower::Lowering;
use flan_runtime::agent::Stale;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Live;
use super::installed::{DeletedType, Role, Update};

pub(super) struct Reshaped {
    /// The variables whose layout changes, each with its new type.
    pub moved: FxHashMap<DefId, Type>,
    pub stale: Stale,
    pub retypes_locals: bool,
}

impl Live {
    /// What the staged change does to layouts, if anything.
    pub(super) fn reshaped(
        &self,
        lowering: &Lowering<'_>,
        update: &mut Update,
    ) -> Option<Reshaped> {
        let (program, installed) = (&self.program, &self.installed);
        let differ = |old, new| self.fingerprints.of(old) != self.fingerprints.of(new);
        let (mut types, mut moved, mut broken) =
            (FxHashSet::default(), FxHashMap::default(), Vec::new());
        for (id, before) in program.replaced() {
            let now = program.get(id);
            let deleted = || installed.deleted_types.get(&id).map(|deleted| deleted.ty);
            match (
                before.and_then(Definition::declared_type),
                now.and_then(Definition::declared_type),
            ) {
                (Some(ty), None) => {
                    update.deleted_types.push((id, Some(DeletedType { ty, was_converted: false })))
                }
                (old, Some(new)) => {
                    if old.or_else(deleted).is_some_and(|old| differ(old, new)) {
                        types.insert(id);
                        broken.extend(assumption_of(new));
                    }
                    update.deleted_types.extend(deleted().map(|_| (id, None)));
                }
                (None, None) => {}
            }
            let Some(now) = now else { continue };
            if let Some(old) = installed.variables.get(&id)
                && differ(old.ty, lowering.global_type(id))
            {
                moved.insert(id, lowering.global_type(id));
                broken.push(Lowering::key_assumption(&old.key));
            }
            if installed.folded.contains(&id) && self.has_another_value(before, now) {
                broken.push(lowering.value_assumption(id));
            }
        }
        let revision = update.call_graph.as_ref();
        let retypes_locals =
            revision.is_some_and(|it| installed.call_graph.has_locals_retyped_by(it));
        if broken.is_empty() && !retypes_locals {
            return None;
        }

        let converted = reached(moved.keys().map(|id| installed.variables[id].ty));
        for (id, deleted) in &mut update.deleted_types {
            deleted.iter_mut().for_each(|deleted| deleted.was_converted = converted.contains(id));
        }
        let newly_deleted = update.deleted_types.iter().filter_map(|(_, deleted)| deleted.as_ref());
        let earlier = installed
            .deleted_types
            .iter()
            .filter(|(id, _)| program.get(**id).is_none_or(|now| !now.kind.is_type()));
        for deleted in newly_deleted.chain(earlier.map(|(_, deleted)| deleted)) {
            if deleted.was_converted || !reached([deleted.ty]).is_disjoint(&types) {
                broken.extend(assumption_of(deleted.ty));
            }
        }
        // A deleted variable is not migrated, so what it points to may move from under it.
        let deleted =
            installed.deleted_variables.iter().chain(installed.leaving.iter().map(|(_, it)| it));
        broken.extend(
            deleted.filter(|it| holds_address(it.ty)).map(|it| Lowering::key_assumption(&it.key)),
        );
        Some(Reshaped { moved, stale: self.stale(broken, update), retypes_locals })
    }

    fn has_another_value(&self, before: Option<&Definition>, now: &Definition) -> bool {
        let value = (now.kind == DefKind::Constant).then(|| now.checked_value()).flatten();
        let [old, new] = [before.and_then(Definition::checked_value), value];
        old.is_some() && old.map(|it| &it.bytes) != new.map(|it| &it.bytes)
    }

    /// Adds to what is `broken` each cell that keeps a body with a broken assumption.
    fn stale(&self, mut broken: Vec<u64>, update: &mut Update) -> Stale {
        let installed = &self.installed;
        let published: FxHashSet<_> = update.keys.iter().map(|(_, key, _)| key).collect();
        let owners =
            installed.superseded.iter().chain(&update.touched).chain(installed.instances.keys());
        let owners: FxHashSet<_> = owners.collect();
        let mut left = FxHashMap::<u64, Vec<_>>::default();
        for &owner in owners {
            for (key, code) in installed.keys.get(&owner).into_iter().flatten() {
                for &assumption in code.assumptions.iter().filter(|_| !published.contains(key)) {
                    left.entry(assumption).or_default().push((owner, key, code));
                }
            }
        }
        let (mut stale, mut cells) = (Stale::default(), FxHashMap::default());
        let mut called_by_entries = Vec::new();
        while let Some(assumption) = broken.pop() {
            stale.assumptions.push(assumption);
            for (owner, key, code) in left.remove(&assumption).unwrap_or_default() {
                if code.role == Role::Cell {
                    broken.push(Lowering::key_assumption(key));
                    cells.insert(Lowering::key_assumption(key), (owner, key, code));
                } else {
                    stale.entries.push(key.clone());
                    called_by_entries.extend(&code.assumptions);
                }
            }
        }
        // C may hold a Fn where no migration sees it.
        while let Some(assumption) = called_by_entries.pop() {
            let cell = cells.remove(assumption);
            called_by_entries.extend(cell.into_iter().flat_map(|(.., code)| &code.assumptions));
        }
        update.spent_cells = cells.into_values().map(|(id, key, _)| (id, key.clone())).collect();
        stale.spent_cells = update.spent_cells.iter().map(|(_, key)| key.clone()).collect();
        stale.assumptions.sort_unstable();
        stale.assumptions.dedup();
        stale.entries.sort_unstable();
        stale.entries.dedup();
        stale
    }
}

fn assumption_of(ty: Type) -> Option<u64> {
    if let TypeKind::Nominal(nominal, _) = ty.kind() {
        Some(Lowering::layout_assumption(nominal))
    } else {
        None
    }
}

/// The definitions of the types that `roots` are written with, hold or point to.
pub(super) fn reached(roots: impl IntoIterator<Item = Type>) -> FxHashSet<DefId> {
    let (mut waiting, mut seen) = (Vec::from_iter(roots), FxHashSet::default());
    let mut found = FxHashSet::default();
    while let Some(ty) = waiting.pop() {
        if let TypeKind::Nominal(nominal, _) = ty.kind() {
            found.insert(nominal.definition);
        }
        waiting
            .extend(ty.kind().parts().chain(ty.member_types()).filter(|&part| seen.insert(part)));
    }
    found
}

fn holds_address(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Array(_, element) => holds_address(element),
        TypeKind::Nominal(..) => ty.member_types().any(holds_address),
        kind => kind == TypeKind::String || kind.parts().next().is_some(),
    }
}

/// Whether a value of this type can lead to memory that the program may change.
pub(super) fn holds_pointer(ty: Type) -> bool {
    !matches!(ty.kind(), TypeKind::String | TypeKind::Fn(..)) && holds_address(ty)
}

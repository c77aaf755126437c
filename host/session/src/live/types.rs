//! What the running program has been told of types, and what a change makes of each.

use flan_check::{Type, TypeKind};
use flan_lower::{Lowering, type_table};
use flan_runtime::storage::{TypeId, TypeTable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Live;
use super::installed::Update;

#[derive(Default)]
pub(super) struct KnownTypes {
    /// The types that values may have. Each has been described.
    described: FxHashMap<TypeId, Type>,
    /// By name, since they outlast layouts: see [`flan_runtime::migrate::Request`].
    pub cast_targets: FxHashSet<String>,
    pub shown_to_c: FxHashSet<String>,
    /// Those of them that have changed: see [`flan_lower::LiveTarget`].
    pub forwarded: FxHashSet<String>,
}

/// What a staged change adds to [`KnownTypes`].
#[derive(Default)]
pub(super) struct TypeUpdate {
    /// The types that it names by id.
    pub named: Vec<Type>,
    described: Vec<(TypeId, Type)>,
    /// The types that no value will have any more.
    superseded: Vec<TypeId>,
    cast_targets: FxHashSet<Type>,
    passed_to_c: FxHashSet<Type>,
}

impl TypeUpdate {
    pub fn note(&mut self, lowering: &Lowering<'_>) {
        let mentions = &lowering.mentions;
        self.named.extend(mentions.named.iter().map(|(_, &ty)| ty));
        self.cast_targets.extend(mentions.cast_to.iter().map(|(_, &ty)| ty));
        self.passed_to_c.extend(mentions.passed_to_c.iter().map(|(_, &ty)| ty));
    }
}

impl KnownTypes {
    /// None if no value can have that layout any more.
    pub fn get(&self, id: TypeId) -> Option<Type> {
        self.described.get(&id).copied()
    }

    pub fn apply(&mut self, update: TypeUpdate) {
        update.superseded.iter().for_each(|id| _ = self.described.remove(id));
        self.described.extend(update.described);
        self.cast_targets.extend(update.cast_targets.iter().map(Type::to_string));
        self.shown_to_c.extend(shown_through(update.passed_to_c));
    }
}

/// The names of the types whose addresses C can read in values of the types that it is `passed`, or
/// in those that the Fns among them take and give. An address that is itself an argument is noted
/// when it is passed, and one that C passes to a Fn of the program's was given to it before.
fn shown_through(passed: FxHashSet<Type>) -> FxHashSet<String> {
    let target = |ty: Type| match ty.kind() {
        TypeKind::Ptr(target) | TypeKind::Slice(target) => Some(target),
        _ => None,
    };
    let behind = |ty: Type| target(ty).unwrap_or(ty);
    let mut waiting = Vec::new();
    for ty in passed {
        match ty.kind() {
            TypeKind::Fn(parameters, result) => {
                waiting.extend(parameters.iter().copied().map(behind).chain([result]));
            }
            _ => waiting.push(behind(ty)),
        }
    }
    let (mut seen, mut shown) = (FxHashSet::default(), FxHashSet::default());
    while let Some(ty) = waiting.pop() {
        if seen.insert(ty) {
            shown.extend(target(ty).map(|target| target.to_string()));
            match ty.kind() {
                // A Fn in memory may be C's own, so C may see its arguments themselves.
                TypeKind::Fn(parameters, result) => {
                    waiting.extend(parameters.iter().chain([&result]))
                }
                TypeKind::Nominal(..) => waiting.extend(ty.member_types()),
                kind => waiting.extend(kind.parts()),
            }
        }
    }
    shown
}

impl Live {
    /// What a type has become, unless it is gone or cannot be laid out.
    pub(super) fn current_layout(&self, ty: Type) -> Option<Type> {
        self.program.current_type(ty).filter(|&now| self.program.lay_out(now))
    }

    /// Notes the types that the staged change alters, and whose addresses C may have in its memory. The
    /// code of this very change must forward those. That is harmless if it is rolled back.
    pub(super) fn note_forwarded_types(&mut self) {
        let KnownTypes { described, shown_to_c, .. } = &self.installed.types;
        let is_type = |id| self.program.get(id).is_some_and(|now| now.kind.is_type());
        if shown_to_c.is_empty() || !self.program.replaced().into_keys().any(is_type) {
            return;
        }
        let mut forwarded = Vec::new();
        for (&old, &ty) in described.iter().filter(|(_, ty)| shown_to_c.contains(&ty.to_string())) {
            let now = self.current_layout(ty);
            let changed = now.filter(|&now| self.fingerprints.id(now) != old);
            forwarded.extend(changed.map(|now| now.to_string()));
        }
        self.installed.types.forwarded.extend(forwarded);
    }

    /// Each known type that the staged change alters, with what it becomes unless it is gone.
    pub(super) fn changed_types(&self, update: &mut TypeUpdate) -> Vec<(TypeId, Option<TypeId>)> {
        let mut changes = Vec::new();
        for (&old, &ty) in &self.installed.types.described {
            let now = self.current_layout(ty);
            let new = now.map(|now| self.fingerprints.id(now));
            if new != Some(old) {
                changes.push((old, new));
                update.named.extend(now);
                update.superseded.extend(new.and(Some(old)));
            }
        }
        changes.sort_unstable();
        changes
    }

    /// Describes what the program does not know yet of the types that a change names.
    pub(super) fn describe_types(&self, update: &mut Update) -> TypeTable {
        let variables = update.variables.iter().chain(&update.constants).map(|(_, it)| it.ty);
        let named = update.types.named.iter().copied().chain(variables);
        let is_known = |id| self.installed.types.described.contains_key(&id);
        let (table, described) = type_table(named, &self.fingerprints, &is_known);
        update.types.described = described;
        table
    }
}

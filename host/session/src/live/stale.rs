//! Works out whether a change alters any layout, and which code is then for the old one.

use flan_check::{DefId, DefKind, Definition, Type, TypeKind};
use flan_lower::Lowering;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Live;
use super::installed::{KeyUse, Update};

pub(super) struct Reshaped {
    /// The variables whose layout changes, each with its new type.
    pub moved: FxHashMap<DefId, Type>,
    /// The keys of the code that can reach an old layout.
    pub stale: Vec<String>,
}

impl Live {
    /// What the staged change does to layouts, if anything.
    pub(super) fn reshaped(
        &self,
        lowering: &Lowering<'_>,
        update: &mut Update,
    ) -> Option<Reshaped> {
        let (program, differ) =
            (&self.program, |old, new| self.fingerprints.of(old) != self.fingerprints.of(new));
        let (mut types, mut affected) = (FxHashSet::default(), Vec::new());
        let mut moved = FxHashMap::default();
        for (id, before) in program.replaced() {
            let old_type = before.and_then(Definition::declared_type);
            let Some(now) = program.get(id) else {
                update.deleted_types.extend(old_type.map(|ty| (id, ty)));
                continue;
            };
            let old_type = old_type.or_else(|| self.installed.deleted_types.get(&id).copied());
            match (now.kind, old_type, now.declared_type()) {
                (_, Some(old), Some(new)) if differ(old, new) => {
                    types.insert(id);
                    affected.extend(program.users_of(now));
                }
                (DefKind::Variable, ..) => {
                    let Some(old) = self.installed.variables.get(&id) else { continue };
                    if differ(old.ty, lowering.global_type(id)) {
                        moved.insert(id, lowering.global_type(id));
                        affected.extend(program.users_of(now));
                    }
                }
                (DefKind::Constant, ..)
                    if before.is_some_and(|before| self.has_another_value(before, now)) =>
                {
                    affected.extend(
                        program
                            .value_users_of(now)
                            .filter(|&id| program.definition(id).kind == DefKind::Function),
                    );
                }
                _ => {}
            }
        }
        if types.is_empty() && moved.is_empty() && affected.is_empty() {
            return None;
        }
        Some(Reshaped { moved, stale: self.stale_keys(&types, affected, update) })
    }

    fn has_another_value(&self, before: &Definition, now: &Definition) -> bool {
        // Only a value that was asked for can be in a type.
        before.checked_value().is_some_and(
            |old| !matches!(self.program.value(now), Ok(Some(new)) if new.bytes == old.bytes),
        )
    }

    /// The keys of all code, in any version, that can reach an old layout.
    fn stale_keys(
        &self,
        types: &FxHashSet<DefId>,
        mut waiting: Vec<DefId>,
        update: &Update,
    ) -> Vec<String> {
        let (program, keys) = (&self.program, &self.installed.keys);
        let mut current = FxHashMap::<DefId, FxHashSet<&str>>::default();
        for (id, key, _) in &update.keys {
            current.entry(*id).or_default().insert(key);
        }
        let mut stale = FxHashSet::default();
        while let Some(id) = waiting.pop() {
            // A caller that is still running may go through a cell that is not republished.
            let is_left_behind = |(key, usage): (&String, &KeyUse)| {
                matches!(usage, KeyUse::Named(_))
                    && !current.get(&id).is_some_and(|current| current.contains(key.as_str()))
            };
            if stale.insert(id) && keys.get(&id).is_some_and(|keys| keys.iter().any(is_left_behind))
            {
                waiting.extend(program.users_of(program.definition(id)));
            }
        }

        // Nothing is recorded of what an expression or a deleted function used.
        let is_unknown = |id: DefId| id == DefId::EXPRESSION || program.get(id).is_none();
        let mut listed = vec![Lowering::EXPRESSION_KEY.to_owned()];
        for (&id, keys) in keys {
            let is_stale = is_unknown(id) || stale.contains(&id);
            let is_for_old_types = |usage: &KeyUse| match usage {
                KeyUse::Named(of) => of.iter().any(|&ty| mentions(ty, types)),
                KeyUse::Anonymous => false,
            };
            let has_old_instance = keys.values().any(is_for_old_types);
            for (key, usage) in keys {
                match usage {
                    KeyUse::Anonymous if is_stale || has_old_instance => listed.push(key.clone()),
                    KeyUse::Named(_) if is_stale || is_for_old_types(usage) => {
                        listed.extend([key.clone(), Lowering::entry_key(key)])
                    }
                    _ => {}
                }
            }
        }
        listed.sort_unstable();
        listed
    }
}

fn mentions(ty: Type, changed: &FxHashSet<DefId>) -> bool {
    matches!(ty.kind(), TypeKind::Nominal(nominal, _) if changed.contains(&nominal.definition))
        || ty.kind().parts().any(|part| mentions(part, changed))
}

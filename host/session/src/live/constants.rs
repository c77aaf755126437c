//! Constants in a layout change. Pointers into them follow, and one that leads to the program's state is
//! migrated rather than computed again.

use flan_check::{Batch, Declaration, DefId, DefKind, Type};
use flan_lower::Lowering;
use flan_runtime::agent::{ConstantLayout, GlobalLayout};
use rustc_hash::FxHashSet;

use super::Live;
use super::installed::{Global, Update};
use super::stale::{holds_pointer, reached};
use crate::front::Item;

impl Live {
    /// Notes the storage of a constant, unless no layout change could concern it.
    pub(super) fn note_constant(&self, lowering: &Lowering<'_>, id: DefId, update: &mut Update) {
        let ty = lowering.global_type(id);
        if holds_pointer(ty) || !reached([ty]).is_empty() {
            let name = self.program.qualified_name(self.program.definition(id));
            update.constants.push((id, Global { key: lowering.global_key(id), name, ty }));
        }
    }

    /// The type that a constant has now, if that is just what its old one has become.
    fn succeeding_type(&self, id: DefId, old: &Global) -> Option<Type> {
        let now = self.program.get(id).filter(|now| now.kind == DefKind::Constant)?;
        let Ok(&Declaration::Global(ty)) = self.program.declaration(now) else { return None };
        (self.program.current_type(old.ty) == Some(ty)).then_some(ty)
    }

    /// The computed constants among `items` that lead to memory, and that only layouts have outdated.
    pub(super) fn constants_to_keep(&self, items: &[Item], batch: &Batch) -> FxHashSet<DefId> {
        let is_reshaped = |id: &DefId| {
            self.installed.constants.get(id).is_some_and(|old| {
                let differs = |new| self.fingerprints.of(new) != self.fingerprints.of(old.ty);
                holds_pointer(old.ty) && self.succeeding_type(*id, old).is_some_and(differs)
            }) && !self.installed.uninitialised.contains(id)
        };
        let computed = items.iter().filter(|item| item.is_computed && item.errors.is_empty());
        let mut kept =
            FxHashSet::from_iter(computed.map(|item| item.instance.definition).filter(is_reshaped));
        let (mut edited, mut seen) =
            (Vec::from_iter(batch.sent.iter().copied()), FxHashSet::default());
        while let Some(id) = edited.pop().filter(|_| !kept.is_empty()) {
            let Some(found) = self.program.get(id).filter(|_| seen.insert(id)) else { continue };
            if !found.kind.names_type() && found.kind != DefKind::Variable {
                kept.remove(&id);
                edited.extend(self.program.users_of(found));
            }
        }
        kept
    }

    pub(super) fn constant_layouts(
        &self,
        lowering: &Lowering<'_>,
        update: &mut Update,
    ) -> Vec<ConstantLayout> {
        let replaced = FxHashSet::from_iter(update.constants.iter().map(|&(id, _)| id));
        let mut constants = Vec::from_iter(&self.installed.constants);
        constants.sort_unstable_by_key(|&(&id, _)| id);
        let layout = |(&id, old): (&DefId, &Global)| {
            let [was, now] =
                [old.ty, self.succeeding_type(id, old)?].map(|ty| self.fingerprints.id(ty));
            let is_replaced = replaced.contains(&id);
            if was != now && !is_replaced {
                self.note_constant(lowering, id, update);
            }
            let (key, name, new) = (old.key.clone(), old.name.clone(), (was != now).then_some(now));
            let global = GlobalLayout { key, name, old: was, new };
            Some(ConstantLayout { global, new_key: lowering.global_key(id), is_replaced })
        };
        constants.into_iter().filter_map(layout).collect()
    }
}

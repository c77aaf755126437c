//! Works out what a change does to layouts, for the agent to migrate or refuse.

use flan_check::{Declaration, DefId};
use flan_lower::Lowering;
use flan_runtime::agent::{GlobalLayout, Migration, RegistryKey};
use flan_syntax::Diagnostic;

use super::Live;
use super::installed::{Global, Update};
use super::stale::Reshaped;

impl Live {
    /// A global whose type changes may leave the program's module, so the code of this very
    /// change must find it through the registry. That is right even if the change is rolled back.
    pub(super) fn evict_moving_variables(&mut self) {
        let Some(resident) = &mut self.installed.resident else { return };
        for id in self.program.replaced().into_keys() {
            let old = self.installed.variables.get(&id).or(self.installed.constants.get(&id));
            if let (Some(old), Some(now)) = (old, self.program.get(id))
                && let Ok(Declaration::Global(ty)) = self.program.declaration(now)
                && old.ty != *ty
            {
                resident.remove(&old.key);
            }
        }
    }

    /// The migration that the staged change calls for, if any.
    pub(super) fn migration(
        &self,
        lowering: &Lowering<'_>,
        update: &mut Update,
    ) -> Result<Option<Migration>, Vec<Diagnostic>> {
        let Some(Reshaped { moved, stale, retypes_locals }) = self.reshaped(lowering, update)
        else {
            return Ok(None);
        };

        let mut variables: Vec<_> = self.installed.variables.iter().collect();
        variables.sort_unstable_by_key(|&(&id, _)| id);
        let layout = |(id, Global { key, name, ty }): (&DefId, &Global)| {
            let (old, new) =
                (self.fingerprints.id(*ty), moved.get(id).map(|&ty| self.fingerprints.id(ty)));
            GlobalLayout { key: key.clone(), name: name.clone(), old, new }
        };
        let globals = variables.into_iter().map(layout).collect();
        for (id, ty) in moved {
            let Global { key, name, .. } = &self.installed.variables[&id];
            update.variables.push((id, Global { key: key.clone(), name: name.clone(), ty }));
        }
        let constants = self.constant_layouts(lowering, update);
        let (known, types) = (&self.installed.types, self.changed_types(&mut update.types));
        let defaults = self.defaults(lowering, update)?;
        let heirs = self.heirs(&stale, update);
        let described = |key: &RegistryKey| (key.clone(), self.describe_stale_fn(key, update));
        let stale_fns = stale.entries.iter().map(described).collect();
        Ok(Some(Migration {
            globals,
            constants,
            types,
            defaults,
            cast_targets: known.cast_targets.iter().cloned().collect(),
            shown_to_c: known.shown_to_c.iter().cloned().collect(),
            stale,
            stale_fns,
            heirs,
            retypes_locals,
            has_initialisers: !update.initialised.is_empty(),
        }))
    }
}

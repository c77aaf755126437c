//! Fn values. Each is a lasting entry that jumps through a cell, whose key follows from how the
//! function's type is written. So a stored one outlasts edits and layouts, if its cell is kept fresh.

use flan_check::tree::Instance;
use flan_check::{DefId, DefKind, Definition, ModuleId, Type};
use flan_lower::{Key, Lowering};
use flan_runtime::agent::RegistryKey;
use flan_syntax::Position;

use super::Live;
use super::anonymous::{Revised, Traits};
use super::installed::{Code, Role, Update};
use super::stored::{FnSource, StoredFn};

impl Live {
    /// Gives each Fn of a module its key, and notes what the module publishes for it. `expressions` are
    /// those of its thunks.
    pub(super) fn note_entries(
        &self,
        lowering: &Lowering<'_>,
        expressions: &[&Definition],
        update: &mut Update,
    ) {
        let anonymous = lowering.anonymous_functions();
        for family in anonymous.chunk_by(|a, b| a.outermost == b.outermost) {
            let instance = family[0].instance();
            let owner = instance.map_or(DefId::EXPRESSION, |instance| instance.definition);
            let (numbers, heirs) = match instance.map(|instance| lowering.instance_name(instance)) {
                Some(name) => {
                    let (positions, signatures) =
                        family.iter().map(|it| (it.position, it.signature)).unzip();
                    let has_callback = family.iter().any(|it| it.ty.is_callback());
                    let what = if has_callback { "`fn` or `callback`" } else { "`fn`" };
                    let revised =
                        self.number_family(owner, what, name, positions, signatures, update);
                    (revised.numbers, revised.heirs)
                }
                // Only the very same expression makes the same functions again.
                None => ((0..family.len()).collect(), Vec::new()),
            };
            let written_in = match lowering.symbols.get(family[0].outermost).key {
                Key::Thunk(index) => expressions[index as usize],
                _ => self.program.definition(owner),
            };
            let keeper = self.keeper(owner);
            for (old, new) in heirs {
                let [old, new] = [old, new].map(|it| lowering.anonymous_key(&family[0], it as u32));
                if let Some(stored) = self.installed.stored_fns.get(&old) {
                    update.stored_fns.insert(old, StoredFn { heir: Some(new), ..stored.clone() });
                }
            }
            for (function, number) in family.iter().zip(numbers) {
                let key = lowering.number_anonymous(function, number as u32);
                // The agent itself judges each stored callback, by the code that it has.
                if function.ty.is_callback() {
                    let code = Code { role: Role::Callback, assumptions: Box::default() };
                    update.keys.push((keeper, key, code));
                    continue;
                }
                let assumptions = lowering.assumptions(function.outermost).into();
                let mut remnant = written_in.remnant(Some(function.position));
                remnant.ty = Some(function.ty);
                let source = FnSource::Text(remnant);
                let stored = StoredFn { keeper, ty: function.ty, source, heir: None };
                update.note_fn(key, Code { role: Role::Anonymous, assumptions }, stored);
            }
        }
        for (_, symbol) in lowering.symbols.iter() {
            if let Key::Entry(target, _) = symbol.key
                && let Key::Body(instance) = lowering.symbols.get(target).key
            {
                self.note_named_entry(lowering, instance, update);
            }
        }
    }

    /// The generics that have made Fn values for a type that the staged change replaces. Nothing
    /// may mention those instances any more, and they must be rebuilt all the same.
    pub(super) fn generics_behind_entries(&self) -> Vec<DefId> {
        let (program, installed) = (&self.program, &self.installed);
        let is_type = |before: &Definition| before.kind.is_type();
        if !program.replaced().into_values().flatten().any(is_type) {
            return Vec::new();
        }
        let has_entry =
            |id: &DefId| installed.keys[id].values().any(|code| code.role != Role::Cell);
        let is_replaced = |&ty: &Type| program.current_type(ty).is_some_and(|now| now != ty);
        let generics = installed.instances.iter().filter(|(id, instances)| {
            program.get(**id).is_some_and(|found| found.kind == DefKind::Function)
                && has_entry(id)
                && instances.iter().any(|arguments| arguments.iter().any(is_replaced))
        });
        generics.map(|(&id, _)| id).collect()
    }

    /// Those of `functions` whose Fn values would go on calling a cell for another layout.
    pub(super) fn entries_to_renew(
        &self,
        lowering: &Lowering<'_>,
        functions: &[Instance],
        update: &mut Update,
    ) -> Vec<Instance> {
        let mut renewed = Vec::new();
        for &instance in functions {
            let Some(keys) = self.installed.keys.get(&instance.definition) else { continue };
            if keys.values().any(|code| matches!(code.role, Role::Entry | Role::Redirected)) {
                let key = lowering.fn_key(instance);
                let Some(old) = keys.get(&key) else { continue };
                // The function may be back, after it was deleted or had another signature.
                if matches!(self.installed.stored_fns[&key].source, FnSource::Text(_))
                    || *old.assumptions != *lowering.interface_assumptions(instance)
                {
                    self.note_named_entry(lowering, instance, update);
                    renewed.push(instance);
                }
            }
        }
        renewed
    }

    /// Notes that the module publishes a function's Fn value, and returns its key.
    pub(super) fn note_named_entry(
        &self,
        lowering: &Lowering<'_>,
        instance: Instance,
        update: &mut Update,
    ) -> RegistryKey {
        let (id, key) = (instance.definition, lowering.fn_key(instance));
        let source = match instance.arguments {
            [] => FnSource::Function(id),
            _ => FnSource::Instance(self.program.definition(id).name),
        };
        let ty = lowering.function_type(instance);
        let code = Code {
            role: Role::Entry,
            assumptions: lowering.interface_assumptions(instance).into(),
        };
        update.note_fn(
            key.clone(),
            code,
            StoredFn { keeper: self.keeper(id), ty, source, heir: None },
        );
        key
    }

    /// The prelude's functions are never rebuilt, so their entries are kept with the expressions'.
    fn keeper(&self, id: DefId) -> DefId {
        let is_own =
            id != DefId::EXPRESSION && self.program.definition(id).module != ModuleId::PRELUDE;
        if is_own { id } else { DefId::EXPRESSION }
    }

    fn number_family(
        &self,
        owner: DefId,
        what: &str,
        name: String,
        positions: Vec<Position>,
        signatures: Vec<u64>,
        update: &mut Update,
    ) -> Revised {
        let definition = self.program.definition(owner);
        let traits = signatures.into_iter().zip(definition.likenesses(&positions));
        let traits = traits.map(|(signature, likeness)| Traits { signature, likeness });
        let mut family = self.installed.families.get(&name).cloned().unwrap_or_default();
        let revised = family.revise(&traits.collect::<Vec<_>>());
        if revised.is_in_doubt {
            update.notes.push(format!(
                "a {what} in `{}` is taken for a new one, so stored copies of the one that has gone \
                 keep its code",
                definition.name
            ));
        }
        update.families.push((name, family));
        revised
    }
}

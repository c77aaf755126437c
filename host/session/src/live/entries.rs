//! Fn values. Each is a lasting entry that jumps through a cell, whose key follows from how the
//! function's type is written. So a stored one outlasts edits and layouts, if its cell is kept fresh.

use flan_check::tree::Instance;
use flan_check::{DefId, ModuleId};
use flan_lower::{Key, Lowering};
use flan_runtime::abi::hash_step;
use flan_syntax::Position;

use super::Live;
use super::anonymous::Traits;
use super::installed::{Code, Role, Update};

impl Live {
    /// Gives each Fn of a module its key, and notes what the module publishes for it.
    pub(super) fn note_entries(&self, lowering: &Lowering<'_>, serial: u64, update: &mut Update) {
        let anonymous = lowering.anonymous_functions();
        for family in anonymous.chunk_by(|a, b| a.outermost == b.outermost) {
            let owner = lowering.owner(family[0].outermost).unwrap_or(DefId::EXPRESSION);
            let numbers = match owner {
                // Each evaluation makes functions of its own.
                DefId::EXPRESSION => {
                    (0..family.len() as u64).map(|it| hash_step(serial, it << 32)).collect()
                }
                _ => {
                    let name = lowering.name(family[0].outermost).expect("a function has a name");
                    let (positions, signatures) =
                        family.iter().map(|it| (it.position, it.signature)).unzip();
                    self.number_family(owner, name, positions, signatures, update)
                }
            };
            for (function, number) in family.iter().zip(numbers) {
                let key = lowering.number_anonymous(function, number);
                let assumptions = lowering.assumptions(function.outermost).into();
                update.keys.push((
                    self.keeper(owner),
                    key,
                    Code { role: Role::Anonymous, assumptions },
                ));
            }
        }
        for (_, symbol) in lowering.symbols.iter() {
            if let Key::Entry(target, _) = symbol.key
                && let Key::Body(instance) = lowering.symbols.get(target).key
            {
                update.keys.push(self.named_entry(lowering, instance));
            }
        }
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
            if keys.values().any(|code| code.role == Role::Entry) {
                let (id, key, new) = self.named_entry(lowering, instance);
                if keys.get(&key).is_some_and(|old| old.assumptions != new.assumptions) {
                    update.keys.push((id, key, new));
                    renewed.push(instance);
                }
            }
        }
        renewed
    }

    pub(super) fn named_entry(
        &self,
        lowering: &Lowering<'_>,
        instance: Instance,
    ) -> (DefId, String, Code) {
        let assumptions = lowering.interface_assumptions(instance).into();
        let code = Code { role: Role::Entry, assumptions };
        (self.keeper(instance.definition), lowering.fn_key(instance), code)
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
        name: String,
        positions: Vec<Position>,
        signatures: Vec<u64>,
        update: &mut Update,
    ) -> Vec<u64> {
        let definition = self.program.definition(owner);
        let traits = signatures.into_iter().zip(definition.likenesses(&positions));
        let traits = traits.map(|(signature, likeness)| Traits { signature, likeness });
        let mut family = self.installed.families.get(&name).cloned().unwrap_or_default();
        let (numbers, is_in_doubt) = family.revise(&traits.collect::<Vec<_>>());
        let numbers = numbers.iter().map(|&number| number as u64).collect();
        if is_in_doubt {
            update.notes.push(format!(
                "a `fn` in `{}` is taken for a new one, so stored copies of the one that has gone \
                 keep its code",
                definition.name
            ));
        }
        update.families.push((name, family));
        numbers
    }
}

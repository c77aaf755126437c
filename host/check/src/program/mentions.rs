//! What the check of a body leaves behind in a live program.

use rustc_hash::FxHashSet;

use super::{DefId, DefKind, Definition, Dependency, Key, Mode, ModuleId, Program};
use crate::Constant;
use crate::tree::Instance;

/// Those of the user's definitions that a body of a live program was compiled against.
#[derive(Default)]
pub struct Mentions {
    /// Functions, globals, types and C symbols, with repeats.
    pub interfaces: Vec<Instance>,
    /// The constants whose values are part of its code.
    pub values: Vec<DefId>,
}

impl Program {
    /// `constant` is what a global's initialiser gives, if it checked.
    pub(crate) fn record_body(
        &self,
        definition: &Definition,
        lookups: FxHashSet<(Key, Dependency)>,
        uses: impl Iterator<Item = Instance>,
        constant: Option<&Option<Constant>>,
    ) -> Mentions {
        let mut mentions = Mentions::default();
        if self.mode != Mode::Live {
            return mentions;
        }
        let is_own = |used: &Instance| self.definition(used.definition).module != ModuleId::PRELUDE;
        mentions.interfaces.extend(uses.filter(is_own));
        for &((module, name), how) in &lookups {
            match self.lookup(module, name) {
                Some(found) if how == Dependency::Value => mentions.values.push(found.id),
                Some(found) if found.kind.is_type() || found.kind == DefKind::Extern => {
                    mentions.interfaces.push(found.id.into());
                }
                _ => {}
            }
        }
        if let Some(value) = constant.filter(|_| definition.kind == DefKind::Constant) {
            // Were it worked out later, that could be from a change that is then taken back.
            definition.value.made().set(value.clone());
            if value.is_none() {
                self.record(
                    definition.id,
                    lookups.iter().map(|&(key, _)| (key, Dependency::Result)),
                );
            }
        }
        self.record(definition.id, lookups);
        mentions
    }
}

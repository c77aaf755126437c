//! The defaults that a migration may need, in a form that the agent can write without running code.

use flan_check::{Referent, TypeKind};
use flan_lower::Lowering;
use flan_runtime::agent::{DefaultValue, Lasting};
use flan_runtime::migrate::FieldDefault;
use flan_syntax::Diagnostic;
use rustc_hash::FxHashSet;

use super::Live;
use super::installed::Update;

impl Live {
    /// Those of the types that the change names, holds or leads to. The Fns among them are added to
    /// the module.
    pub(super) fn defaults(
        &self,
        lowering: &Lowering<'_>,
        update: &mut Update,
    ) -> Result<Vec<DefaultValue>, Vec<Diagnostic>> {
        let variables = update.variables.iter().map(|(_, variable)| variable.ty);
        let mut roots = Vec::from_iter(variables.chain(update.types.named.iter().copied()));
        let (mut seen, mut defaults) = (FxHashSet::default(), Vec::new());
        while let Some(ty) = roots.pop() {
            match ty.kind() {
                _ if !seen.insert(ty) => continue,
                TypeKind::Array(_, inner) | TypeKind::Slice(inner) | TypeKind::Ptr(inner) => {
                    roots.push(inner)
                }
                _ => roots.extend(ty.member_types()),
            }
            for default in self.program.field_defaults(ty)? {
                let addresses = default.value.addresses.iter().map(|(offset, referent)| {
                    let lasting = match referent {
                        Referent::Text(text) => Lasting::Bytes([text, &b"\0"[..]].concat()),
                        Referent::Function(instance) => {
                            lowering.provide_entry(*instance);
                            Lasting::Entry(self.note_named_entry(lowering, *instance, update))
                        }
                        Referent::CFunction(_) | Referent::Global(_) => {
                            unreachable!("the checker refuses them")
                        }
                    };
                    (*offset as usize, lasting)
                });
                let (owner, addresses) = (self.fingerprints.id(ty), addresses.collect());
                let (variant, field, bytes) = (default.variant, default.field, default.value.bytes);
                defaults.push(DefaultValue {
                    value: FieldDefault { owner, variant, field, bytes },
                    addresses,
                });
            }
        }
        Ok(defaults)
    }
}

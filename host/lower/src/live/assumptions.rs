//! What a piece of live code takes for granted, as hashes that are the same in every process.
//!
//! Each frame's descriptor lists its own, and a layout change lists those that it breaks. So a frame
//! is judged by the version that it runs, and the compiler need not remember old bodies.

use flan_check::tree::Instance;
use flan_check::{Declaration, DefId, DefKind, Mentions, Nominal, Type, TypeKind};
use flan_plugin_api::ir::SymbolId;
use flan_runtime::abi::{hash_step, type_id};
use flan_runtime::agent::RegistryKey;

use crate::{Key, Lowering};

fn add_layouts(ty: Type, into: &mut Vec<u64>) {
    if let TypeKind::Nominal(nominal @ Nominal { known: None, .. }, _) = ty.kind() {
        into.push(Lowering::layout_assumption(nominal));
    }
    ty.kind().parts().for_each(|part| add_layouts(part, into));
}

impl Lowering<'_> {
    /// That a type has the layout that it had when the code was compiled.
    pub fn layout_assumption(nominal: &Nominal) -> u64 {
        type_id(&nominal.qualified)
    }

    /// That the cell or variable with this key is fit to use.
    pub fn key_assumption(key: &RegistryKey) -> u64 {
        key.stable_hash()
    }

    /// That a constant has the value that it had when the code was compiled.
    pub fn value_assumption(&self, constant: DefId) -> u64 {
        hash_step(type_id(&self.instance_name(constant.into())), 1)
    }

    /// What any code that mentions `instance` assumes.
    pub fn interface_assumptions(&self, instance: Instance) -> Vec<u64> {
        let mut all = self.layouts_of(instance);
        let definition = self.program.definition(instance.definition);
        let has_type =
            definition.checked_declaration().and_then(Declaration::global_type).is_some();
        match definition.kind {
            DefKind::Function => all.push(Self::key_assumption(&self.cell_key(instance))),
            DefKind::Variable => all.push(Self::key_assumption(&self.global_key(definition.id))),
            // It is never broken, but tells which threads may be reading a constant that changes.
            DefKind::Constant if has_type => {
                all.push(Self::key_assumption(&self.global_key(definition.id)))
            }
            _ => {}
        }
        all
    }

    /// A change to a type changes all that reach it, so the types that are written are enough.
    fn layouts_of(&self, instance: Instance) -> Vec<u64> {
        let definition = self.program.definition(instance.definition);
        let ty = definition.declared_type().or_else(|| match definition.checked_declaration()? {
            Declaration::Function(signature) | Declaration::Extern(_, signature) => {
                Some(signature.function_type(instance.arguments))
            }
            &Declaration::Global(ty) | &Declaration::CGlobal(_, ty) => Some(ty),
            Declaration::Alias { .. }
            | Declaration::Struct { .. }
            | Declaration::Enum { .. }
            | Declaration::Missing(_) => None,
        });
        let mut all = Vec::new();
        ty.iter().chain(instance.arguments).for_each(|&ty| add_layouts(ty, &mut all));
        all
    }

    /// Gives a body, a global or a thunk its assumptions.
    pub(crate) fn note_assumptions(&self, code: Key, mentions: &Mentions) {
        let instance = match code {
            Key::Body(instance) => Some(instance),
            Key::Global(id) => Some(id.into()),
            _ => None,
        };
        let is_prelude = instance.is_some_and(|instance| self.in_prelude(instance.definition));
        if is_prelude || !self.is_live() {
            return;
        }
        // A global's own value is computed again, so it is no code that could be running.
        if !matches!(code, Key::Global(_)) {
            mentions.values.iter().for_each(|&constant| _ = self.symbols.folded.push(constant));
        }
        let all = self.assumptions_of(instance, mentions);
        self.symbols.get(self.symbols.intern(code).0).assumptions.get_or_init(|| all.into());
    }

    /// The sorted assumptions of the code of `own`, or of an expression if that is absent.
    pub(super) fn assumptions_of(&self, own: Option<Instance>, mentions: &Mentions) -> Vec<u64> {
        let mut all = own.map_or(Vec::new(), |own| self.layouts_of(own));
        for &used in &mentions.interfaces {
            if used.arguments.is_empty() {
                let remembered = &self.program.definition(used.definition).assumptions;
                all.extend(remembered.get_or_init(|| self.interface_assumptions(used).into()));
            } else {
                all.extend(self.interface_assumptions(used));
            }
        }
        all.extend(mentions.values.iter().map(|&constant| self.value_assumption(constant)));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// What the code of a body, an initialiser or an expression assumes, with all that it holds.
    pub fn assumptions(&self, code: SymbolId) -> &[u64] {
        let holder = match self.symbols.get(code).key {
            Key::Initialiser(id) => self.symbols.intern(Key::Global(id)).0,
            _ => code,
        };
        self.symbols.get(holder).assumptions.get().map_or(&[], |all| all)
    }

    /// The constants whose values are part of some function here.
    pub fn folded_constants(&self) -> impl Iterator<Item = DefId> {
        self.symbols.folded.iter().map(|(_, &id)| id)
    }
}

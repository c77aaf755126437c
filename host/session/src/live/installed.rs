//! What the running program has, as far as the compiler has been told.

use flan_check::tree::Instance;
use flan_check::{DefId, Type, TypeList};
use rustc_hash::{FxHashMap, FxHashSet};

use super::types::{KnownTypes, TypeUpdate};

#[derive(Default)]
pub(super) struct Installed {
    /// The keys of the cells and globals that the program itself defines. Absent until it is built.
    pub resident: Option<FxHashSet<String>>,
    /// The instances of each of the user's generics that have cells.
    pub instances: FxHashMap<DefId, FxHashSet<TypeList>>,
    /// Every variable that has storage, deleted ones too: defining one again finds its value.
    pub variables: FxHashMap<DefId, Variable>,
    /// The globals that the program's own initialisers set, in order.
    pub start: Vec<DefId>,
    /// Those of them that are still zero, because the start was cut short.
    pub uninitialised: FxHashSet<DefId>,
    initialised_later: FxHashSet<DefId>,
    /// The prelude's constants that have storage.
    pub prelude_constants: FxHashSet<DefId>,
    /// Every key that a definition's code or storage has had.
    pub keys: FxHashMap<DefId, FxHashMap<String, KeyUse>>,
    /// The last version of each type that has been deleted. Running code may still use it.
    pub deleted_types: FxHashMap<DefId, Type>,
    pub types: KnownTypes,
    /// How many of the program's files the runtime has been told of.
    pub known_files: usize,
}

pub(super) struct Variable {
    pub key: String,
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Copy)]
pub(super) enum KeyUse {
    /// A function's cell, with its type arguments, or a constant.
    Named(TypeList),
    /// The Fn entry of a `fn`.
    Anonymous,
}

/// What a staged change adds.
#[derive(Default)]
pub(super) struct Update {
    pub is_program: bool,
    /// The globals that its initialisers set, in order.
    pub initialised: Vec<DefId>,
    /// Generics whose earlier instances are all replaced by `instances`.
    pub rebuilt_generics: Vec<DefId>,
    pub instances: Vec<Instance>,
    pub variables: Vec<(DefId, Variable)>,
    pub prelude_constants: Vec<DefId>,
    pub keys: Vec<(DefId, String, KeyUse)>,
    pub deleted_types: Vec<(DefId, Type)>,
    pub types: TypeUpdate,
    pub known_files: usize,
}

impl Installed {
    pub fn apply(&mut self, update: Update) {
        if update.is_program {
            self.start = update.initialised;
        } else if !self.uninitialised.is_empty() {
            self.initialised_later.extend(update.initialised);
            self.uninitialised.retain(|id| !self.initialised_later.contains(id));
        }
        let resident = self.resident.get_or_insert_default();
        for (id, variable) in update.variables {
            // Any later mention of a variable comes from moving it.
            if update.is_program {
                resident.insert(variable.key.clone());
            } else {
                resident.remove(&variable.key);
            }
            self.variables.insert(id, variable);
        }
        for (id, key, usage) in update.keys {
            if update.is_program {
                resident.insert(key.clone());
            }
            self.keys.entry(id).or_default().insert(key, usage);
        }
        for id in update.rebuilt_generics {
            self.instances.remove(&id);
        }
        for Instance { definition, arguments } in update.instances {
            self.instances.entry(definition).or_default().insert(arguments);
        }
        self.prelude_constants.extend(update.prelude_constants);
        self.deleted_types.extend(update.deleted_types);
        self.types.apply(update.types);
        self.known_files = update.known_files;
    }

    pub fn start_stopped(&mut self, finished: Option<usize>) {
        let unfinished = self.start.iter().skip(finished.unwrap_or(usize::MAX));
        self.uninitialised =
            unfinished.filter(|id| !self.initialised_later.contains(id)).copied().collect();
    }

    pub fn has_instance(&self, instance: Instance) -> bool {
        self.instances.get(&instance.definition).is_some_and(|all| all.contains(instance.arguments))
    }
}

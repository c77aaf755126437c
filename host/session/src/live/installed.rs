//! What the running program has, as far as the compiler has been told.

use flan_check::tree::Instance;
use flan_check::{DefId, DefKind, Program, Type, TypeList};
use flan_runtime::agent::RegistryKey;
use rustc_hash::{FxHashMap, FxHashSet};

use super::waiting::CallGraph;

use super::anonymous::Family;
use super::guarded::{Guarded, GuardedUpdate};
use super::stored::StoredFn;
use super::types::{KnownTypes, TypeUpdate};

#[derive(Default)]
pub(super) struct Installed {
    /// The keys of the cells and globals that the program itself defines. Absent until it is built.
    pub resident: Option<FxHashSet<RegistryKey>>,
    /// The instances of each of the user's generics that have cells.
    pub instances: FxHashMap<DefId, FxHashSet<TypeList>>,
    pub variables: FxHashMap<DefId, Global>,
    /// The constants that a layout change could concern.
    pub constants: FxHashMap<DefId, Global>,
    /// The variables that the staged change deletes. They come back if it fails.
    pub leaving: Vec<(DefId, Global)>,
    /// Those that earlier changes deleted. Running code may still use their storage.
    pub deleted_variables: Vec<Global>,
    /// The globals that the program's own initialisers set, in order.
    pub start: Vec<DefId>,
    /// Those of them that are still zero, because the start was cut short.
    pub uninitialised: FxHashSet<DefId>,
    initialised_later: FxHashSet<DefId>,
    /// The prelude's constants that have storage.
    pub prelude_constants: FxHashSet<DefId>,
    /// Every cell, Fn entry and constant that a definition has had, by key, but for emptied cells.
    pub keys: FxHashMap<DefId, FxHashMap<RegistryKey, Code>>,
    /// Every Fn value that has been made, by key.
    pub stored_fns: FxHashMap<RegistryKey, StoredFn>,
    /// The definitions that have keys which their last build did not publish.
    pub superseded: FxHashSet<DefId>,
    /// The functions and globals that each function mentions.
    pub uses: FxHashMap<Instance, Vec<Instance>>,
    /// The constants whose values have been compiled into some function.
    pub folded: FxHashSet<DefId>,
    /// The anonymous functions of each body, by the name of its symbol.
    pub families: FxHashMap<String, Family>,
    /// The last version of each type that has been deleted. Running code may still use it.
    pub deleted_types: FxHashMap<DefId, DeletedType>,
    pub types: KnownTypes,
    pub call_graph: CallGraph,
    pub guarded: Guarded,
    /// How many of the program's files the runtime has been told of.
    pub known_files: usize,
}

/// The storage of a variable or a constant.
pub(super) struct Global {
    pub key: RegistryKey,
    pub name: String,
    pub ty: Type,
}

pub(super) struct DeletedType {
    pub ty: Type,
    /// Its values went over to another type, so code for it fits none of them any more.
    pub was_converted: bool,
}

/// What a key leads to now.
pub(super) struct Code {
    pub role: Role,
    pub assumptions: Box<[u64]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A function's cell, or a constant.
    Cell,
    /// The Fn value of a named function.
    Entry,
    /// That of a `fn`.
    Anonymous,
    /// A `callback`. It has no cell.
    Callback,
    /// That of a function that has gone. It calls another, and no rebuild of its keeper renews it.
    Redirected,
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
    pub variables: Vec<(DefId, Global)>,
    pub constants: Vec<(DefId, Global)>,
    pub prelude_constants: Vec<DefId>,
    pub keys: Vec<(DefId, RegistryKey, Code)>,
    /// The cells that are emptied if it moves values.
    pub spent_cells: Vec<(DefId, RegistryKey)>,
    pub stored_fns: FxHashMap<RegistryKey, StoredFn>,
    /// Why the Fn with each of these keys cannot be rebuilt.
    pub unrevived: FxHashMap<RegistryKey, String>,
    /// The functions that it defines only so that stored Fns have code for the new layouts.
    pub temporary: Vec<DefId>,
    /// The definitions that it rebuilds or deletes.
    pub touched: Vec<DefId>,
    pub uses: Vec<(Instance, Vec<Instance>)>,
    pub folded: Vec<DefId>,
    pub families: Vec<(String, Family)>,
    /// `None` is for one that is defined again.
    pub deleted_types: Vec<(DefId, Option<DeletedType>)>,
    /// What the user should know, as sentences.
    pub notes: Vec<String>,
    pub types: TypeUpdate,
    pub call_graph: Option<CallGraph>,
    pub guarded: GuardedUpdate,
    pub known_files: usize,
}

impl Update {
    pub fn note_fn(&mut self, key: RegistryKey, code: Code, stored: StoredFn) {
        // Whether a change to them moves any byte decides whether old code may still be given them.
        self.types.named.extend(stored.ty.kind().parts());
        self.keys.push((stored.keeper, key.clone(), code));
        self.stored_fns.insert(key, stored);
    }
}

impl Installed {
    pub fn apply(&mut self, update: Update) {
        if update.is_program {
            self.start = update.initialised;
        } else if !self.uninitialised.is_empty() {
            self.initialised_later.extend(update.initialised);
            self.uninitialised.retain(|id| !self.initialised_later.contains(id));
        }
        update.call_graph.into_iter().for_each(|revision| self.call_graph.apply(revision));
        self.guarded.apply(update.guarded);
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
        for (_, variable) in self.leaving.drain(..) {
            resident.remove(&variable.key);
            self.deleted_variables.push(variable);
        }
        update.touched.iter().for_each(|id| _ = self.constants.remove(id));
        self.constants.extend(update.constants);
        self.superseded.insert(DefId::EXPRESSION);
        let own = update.keys.iter().filter(|(.., code)| code.role != Role::Redirected);
        let published: FxHashSet<_> =
            own.map(|(_, key, _)| key).filter(|_| !update.is_program).collect();
        for id in update.touched {
            match self
                .keys
                .get(&id)
                .is_some_and(|keys| keys.keys().any(|key| !published.contains(key)))
            {
                true => self.superseded.insert(id),
                false => self.superseded.remove(&id),
            };
        }
        self.superseded.extend(update.temporary);
        self.stored_fns.extend(update.stored_fns);
        for (id, key, code) in update.keys {
            if update.is_program && code.role == Role::Cell {
                resident.insert(key.clone());
            }
            self.keys.entry(id).or_default().insert(key, code);
        }
        self.uses.extend(update.uses);
        self.folded.extend(update.folded);
        self.families.extend(update.families);
        for id in update.rebuilt_generics {
            self.instances.remove(&id);
        }
        for Instance { definition, arguments } in update.instances {
            self.instances.entry(definition).or_default().insert(arguments);
        }
        self.prelude_constants.extend(update.prelude_constants);
        for (id, deleted) in update.deleted_types {
            match deleted {
                Some(deleted) => self.deleted_types.insert(id, deleted),
                None => self.deleted_types.remove(&id),
            };
        }
        self.types.apply(update.types);
        self.known_files = update.known_files;
    }

    /// Sets aside the variables that a staged change deletes, so that it does not migrate them.
    pub fn stage_deletions(&mut self, program: &Program) {
        for id in program.replaced().into_keys() {
            if program.get(id).is_none_or(|now| now.kind != DefKind::Variable) {
                self.leaving.extend(self.variables.remove_entry(&id));
            }
        }
    }

    /// Gives the variables that a change has moved or renamed their new names.
    pub fn rename_variables(&mut self, program: &Program) {
        for (id, before) in program.replaced() {
            if let (Some(variable), Some(now)) = (self.variables.get_mut(&id), program.get(id))
                && before
                    .is_some_and(|before| (before.module, before.name) != (now.module, now.name))
            {
                variable.name = program.qualified_name(now);
            }
        }
    }

    pub fn roll_back(&mut self) {
        self.variables.extend(self.leaving.drain(..));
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

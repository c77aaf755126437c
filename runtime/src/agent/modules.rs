//! The loaded modules, and when each can go.
//!
//! Nothing may point into an unloaded module. One that exports [`TRANSIENT_SYMBOL`] claims that
//! only cells and running frames can. It is *retired* when no cell does, and unloaded once no word
//! of any thread's stacks does either, C's fibers included. Every other module stays.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flan_linker::{Library, Placed, Scope};
use parking_lot::RwLock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code_names;
use super::guards;
use super::resumable;
use super::stack::Stacks;
use super::threads;
use crate::guard;
use crate::native::tracking;

/// Every module's installer, a C function of nothing.
pub const INSTALLER_SYMBOL: &str = "flan_reload_install";
/// The C function that runs one of a module's expressions, given its index.
pub const EXPRESSIONS_SYMBOL: &str = "flan_reload_call";
/// A module that has it can be unloaded.
pub const TRANSIENT_SYMBOL: &str = "flan_reload_transient";

/// Linux allows a process 65,530 mappings by default. A [`Placed`] module takes two, and one that
/// the dynamic linker opens takes up to four.
const MAX_MODULES: usize = 25_000;
const MAX_OPENED_FOR_DEBUGGER: usize = 5_000;
/// How many more may be waiting for a thread to leave them.
const MAX_RETIRED: usize = 200;
/// With this many waiting, it is worth asking the threads that only compute.
const BACKLOG: usize = 32;

/// A module's first address.
pub type ModuleId = usize;

/// The entries of a table that a module exports: a word with their count, then a word for each.
///
/// # Safety
/// Such a table is at `address`, and its module stays loaded while the result is used.
pub unsafe fn table<'m, T>(address: usize) -> &'m [T] {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    let count = address as *const usize;
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts(count.add(1).cast(), *count) }
}

pub struct Modules {
    /// How many are given to the dynamic linker before the rest are placed. The program always is.
    max_opened: usize,
    loaded: BTreeMap<ModuleId, Module>,
    /// By a cell's address, the module that it points into.
    cells: FxHashMap<usize, ModuleId>,
    retired: BTreeSet<ModuleId>,
}

struct Module {
    code: Code,
    addresses: Range<usize>,
    /// The cells that point into it, and one for the task that loaded it until that ends.
    holders: usize,
    /// Whether any cell ever did. If not, its code ran only as part of that task.
    was_published: bool,
}

impl Drop for Module {
    fn drop(&mut self) {
        guards::forget(self.addresses.clone());
    }
}

enum Code {
    Opened(Library),
    Placed(Placed),
}

// SAFETY: loaded code belongs to the process, and nothing here is changed through a shared reference.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

impl Code {
    fn symbol(&self, name: &str) -> Option<usize> {
        match self {
            Self::Opened(library) => Some(library.symbol(name)?.as_ptr() as usize),
            Self::Placed(placed) => placed.symbol(name),
        }
    }
}

impl Modules {
    pub fn new(debug: bool) -> Self {
        tracking::start(tracking::Mode::Noting);
        let max_opened = if debug { MAX_OPENED_FOR_DEBUGGER } else { 1 };
        Self {
            max_opened,
            loaded: BTreeMap::new(),
            cells: FxHashMap::default(),
            retired: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.loaded.is_empty()
    }

    /// The caller holds the module until it calls [`Self::release`].
    pub fn load(&mut self, image: &[u8]) -> Result<ModuleId, String> {
        let placed = (self.loaded.len() >= self.max_opened).then(|| Placed::load(image)).flatten();
        let (addresses, code) = match placed {
            Some(placed) => (placed.address_range(), Code::Placed(placed)),
            None => {
                // The first is the program, which the others bind to.
                let scope = if self.is_empty() { Scope::Global } else { Scope::Local };
                let library = Library::load(image, scope).map_err(|error| error.to_string())?;
                if code_names::is_wanted() {
                    library.make_code_anonymous(image);
                } else {
                    library.name_functions_if_under_perf(image);
                }
                (library.address_range(), Code::Opened(library))
            }
        };
        let (id, stays) = (addresses.start, code.symbol(TRANSIENT_SYMBOL).is_none());
        resumable::loaded(addresses.clone(), |name| code.symbol(name));
        code_names::loaded(addresses.clone(), image);
        let holders = 1 + usize::from(stays);
        self.loaded.insert(id, Module { code, addresses, holders, was_published: false });
        Ok(id)
    }

    pub fn symbol(&self, id: ModuleId, name: &str) -> Option<usize> {
        self.loaded[&id].code.symbol(name)
    }

    /// Lets later changes set a module's guards.
    pub fn adopt_guards(&self, id: ModuleId) {
        if let Some(table) = self.symbol(id, guards::TABLE) {
            // SAFETY: they are forgotten when the module is dropped.
            unsafe { guards::adopt(table) };
        }
    }

    pub fn containing(&self, address: usize) -> Option<ModuleId> {
        let (&id, module) = self.loaded.range(..=address).next_back()?;
        module.addresses.contains(&address).then_some(id)
    }

    /// Refuses to let these cells take these values if that would keep too many modules loaded.
    /// A change that frees as many modules as it holds is always allowed.
    pub fn check_limit(&self, writes: &[(usize, usize)]) -> Result<(), String> {
        if self.loaded.len() <= MAX_MODULES {
            return Ok(());
        }
        let held = FxHashSet::from_iter(writes.iter().filter_map(|&(_, to)| self.containing(to)));
        let mut losses = FxHashMap::<ModuleId, usize>::default();
        for &id in writes.iter().filter_map(|(cell, _)| self.cells.get(cell)) {
            *losses.entry(id).or_default() += 1;
        }
        let freed = losses.iter().filter(|&(id, &lost)| self.loaded[id].holders == lost).count();
        if held.len() <= freed && self.retired.len() < MAX_RETIRED || held.is_empty() {
            return Ok(());
        }
        Err(format!(
            "the program is at its limit of {MAX_MODULES} loaded changes; \
             definitions that are sent again in one request count as one"
        ))
    }

    /// Notes that `cell` now holds `value`.
    pub fn published(&mut self, cell: usize, value: usize) {
        let old = match self.containing(value) {
            Some(id) => {
                let module = self.loaded.get_mut(&id).expect("it was just found");
                (module.holders, module.was_published) = (module.holders + 1, true);
                self.retired.remove(&id);
                self.cells.insert(cell, id)
            }
            None => self.cells.remove(&cell),
        };
        old.into_iter().for_each(|id| self.release(id));
    }

    /// Notes that a failed installer may have started threads in the module.
    pub fn exposed(&mut self, id: ModuleId) {
        if let Some(module) = self.loaded.get_mut(&id) {
            module.was_published = true;
            guards::outdate_module(module.addresses.clone());
        }
    }

    /// Keeps a module loaded until [`Self::release`].
    pub fn hold(&mut self, id: ModuleId) {
        self.loaded.get_mut(&id).expect("it is loaded").holders += 1;
    }

    pub fn release(&mut self, id: ModuleId) {
        let module = self.loaded.get_mut(&id).expect("a held module is loaded");
        module.holders -= 1;
        if module.holders == 0 {
            self.retired.insert(id);
        }
    }

    /// Unloads the retired modules that nothing can be running. `stacks` are this thread's.
    pub fn collect(modules: &RwLock<Self>, stacks: &Stacks) {
        // A census that is under way is about the modules of an earlier call, so a second one follows it.
        let rounds = 1 + usize::from(threads::is_counting());
        for _ in 0..rounds {
            let (mut unused, published) = modules.read().retired_ranges();
            let is_behind = rounds > 1 && published.len() >= BACKLOG;
            let mut clear = threads::unmentioned(published, is_behind);
            // Return addresses, closures, pending defers and restarts are all words on a stack.
            stacks.retain_unmentioned(&mut clear);
            if !clear.is_empty() {
                // SAFETY: they can be read, and stay as they are while this thread is here.
                unsafe { Stacks::over(guard::waiting_frames()) }.retain_unmentioned(&mut clear);
            }
            unused.append(&mut clear);
            if !unused.is_empty() {
                modules.write().unload(unused);
            }
            if threads::is_counting() {
                break;
            }
        }
    }

    /// The addresses of the retired modules that were never published, and of the others. Both are sorted.
    fn retired_ranges(&self) -> (Vec<Range<usize>>, Vec<Range<usize>>) {
        let ranges = self.retired.iter().map(|id| self.loaded[id].addresses.clone());
        ranges.partition(|range| !self.loaded[&range.start].was_published)
    }

    /// Those that coroutines or callbacks are in stay retired.
    fn unload(&mut self, mut unused: Vec<Range<usize>>) {
        unused.retain(|module| self.retired.contains(&module.start));
        resumable::release_unused(&mut unused);
        for module in unused {
            self.retired.remove(&module.start);
            self.loaded.remove(&module.start);
        }
    }
}

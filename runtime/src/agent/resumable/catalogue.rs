//! The routines and the leads of the loaded modules, and the latest routines of each definition.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use rustc_hash::FxHashMap;

use super::LATE_PLANS;
use crate::abi::resumable::{HeapFrame, Lead, LeadKind, Leads, Passed, Routine};
use crate::agent::frame_abi::decode;
use crate::agent::modules::{self, ModuleId};
use crate::agent::registry::registry;
use crate::agent::resumable_abi::{Description, LEADS, Part, ROUTINES};
use crate::agent::staging::Fork;
use crate::native::resumable::{self, frames};

/// Counts the modules that have been loaded, so a higher one is newer code.
pub type Age = u64;

/// A [`Routine`], decoded.
pub struct Version {
    pub routine: &'static Routine,
    pub description: Description,
    pub age: Age,
    /// What to call each word's local in an obstacle.
    names: OnceLock<Vec<String>>,
}

/// The routines that one definition had when it was last built.
#[derive(Clone)]
pub struct Family {
    pub age: Age,
    pub versions: Arc<[Arc<Version>]>,
}

struct Module {
    addresses: Range<usize>,
    versions: Vec<Arc<Version>>,
    leads: &'static [Lead],
}

/// What some code is.
#[derive(Clone, Copy)]
enum Known {
    Lead(Lead),
    /// What a cell holds while a change is being installed.
    Fork(Fork),
    CannotYield,
}

#[derive(Default)]
pub struct Catalogue {
    /// Only those that have routines or leads.
    modules: BTreeMap<ModuleId, Module>,
    /// By the address of the routine.
    versions: FxHashMap<usize, Arc<Version>>,
    /// By [`Description::owner`].
    latest: FxHashMap<String, Family>,
    /// What has been found for the code that coroutines have called.
    known_leads: FxHashMap<usize, Known>,
    age: Age,
}

static CATALOGUE: LazyLock<RwLock<Catalogue>> = LazyLock::new(RwLock::default);

pub fn catalogue() -> RwLockReadGuard<'static, Catalogue> {
    CATALOGUE.read()
}

pub fn catalogue_mut() -> RwLockWriteGuard<'static, Catalogue> {
    CATALOGUE.write()
}

impl Version {
    fn has_frames(&self) -> bool {
        self.routine.frames.load(Acquire) > 0
    }

    pub fn name_of_word(&self, index: usize) -> &str {
        let Description { name, part, words, .. } = &self.description;
        let named = |local: &str| match (part, local) {
            (Part::Arguments, _) => format!("{local} of a coroutine that has not started"),
            (Part::Captures(_), "") => format!("a value in a callback made in `{name}`"),
            (Part::Captures(_), _) => format!("`{local}` in a callback made in `{name}`"),
            (_, "") => format!("a temporary of a suspended `{name}`"),
            _ => format!("`{local}` in a suspended `{name}`"),
        };
        &self.names.get_or_init(|| words.iter().map(|it| named(&it.kept.name)).collect())[index]
    }
}

/// Notes a module that has been loaded at these addresses, and whose symbols `symbol` finds.
pub fn loaded(addresses: Range<usize>, symbol: impl Fn(&str) -> Option<usize>) {
    let (routines, leads) = (symbol(ROUTINES), symbol(LEADS));
    let mut catalogue = catalogue_mut();
    catalogue.age += 1;
    if routines.is_none() && leads.is_none() {
        return;
    }
    resumable::install(&super::WATCHER);
    // SAFETY: the compiler wrote the tables, and they are forgotten before the module is unloaded.
    let (versions, leads) = unsafe {
        let routines = routines.map_or(&[][..], |it| modules::table::<&'static Routine>(it));
        let versions = routines.iter().map(|&routine| {
            let description = decode(routine.description).expect("this compiler wrote the module");
            Arc::new(Version { routine, description, age: catalogue.age, names: OnceLock::new() })
        });
        (Vec::from_iter(versions), leads.map_or(&[][..], |it| Leads::all(it as *const Leads)))
    };
    let by_address =
        versions.iter().map(|it| (std::ptr::from_ref(it.routine) as usize, it.clone()));
    catalogue.versions.extend(by_address);
    catalogue.known_leads.clear();
    catalogue.modules.insert(addresses.start, Module { addresses, versions, leads });
}

/// Takes out of `modules` those that heap frames need. The others must then be unloaded.
pub fn release_unused(modules: &mut Vec<Range<usize>>) {
    if modules.is_empty() {
        return;
    }
    let mut catalogue = catalogue_mut();
    catalogue.known_leads.clear();
    modules.retain(|addresses| {
        let Some(module) = catalogue.modules.get(&addresses.start) else { return true };
        if module.versions.iter().any(|version| version.has_frames()) {
            return false;
        }
        for version in catalogue.modules.remove(&addresses.start).expect("it is there").versions {
            catalogue.versions.remove(&(std::ptr::from_ref(version.routine) as usize));
            let owner = &version.description.owner;
            if catalogue.latest.get(owner).is_some_and(|family| family.age == version.age) {
                catalogue.latest.remove(owner);
            }
            *LATE_PLANS.lock() = Default::default();
        }
        true
    });
}

/// Calls `make` with the resumable form of the code at an address, if it has one. Until that returns, its
/// module stays loaded.
///
/// # Safety
/// As for [`frames::follow`].
pub unsafe fn with_resumable<T>(
    code: usize,
    passed: &mut Passed,
    make: impl FnOnce(&'static Routine) -> T,
) -> Option<T> {
    let environment = passed.environment;
    let through = |code, target| Lead { code, target, kind: LeadKind::Cell };
    loop {
        let (catalogue, mut unknown) = (catalogue(), None);
        let lead_of = |code| {
            let known = catalogue.known_leads.get(&code);
            unknown = known.is_none().then_some(code);
            match *known? {
                Known::Lead(lead) => Some(lead),
                Known::Fork(fork) => Some(through(code, fork.word_for_this_thread())),
                Known::CannotYield => None,
            }
        };
        // SAFETY: as the caller promises.
        let routine = unsafe { frames::follow(code, passed, lead_of) };
        let Some(code) = unknown else { return routine.map(make) };
        drop(catalogue);
        let lasting = {
            let registry = registry();
            let entry = registry.cell_of_entry(code).map(|cell| Known::Lead(through(code, cell)));
            entry.or_else(|| registry.fork_at(code).map(Known::Fork))
        };
        let mut catalogue = catalogue_mut();
        let lead = lasting.or_else(|| catalogue.lead_in_module(code).map(Known::Lead));
        catalogue.known_leads.insert(code, lead.unwrap_or(Known::CannotYield));
        passed.environment = environment;
    }
}

/// What a change makes the latest routines of the definitions that it builds.
pub struct Incoming(Option<FxHashMap<String, Family>>);

impl Incoming {
    pub const NONE: Self = Self(None);

    /// Those of the `replaced` definitions that are not in the module have no routines any more.
    pub fn new(module: Option<ModuleId>, replaced: &[&str]) -> Self {
        let catalogue = catalogue();
        let (age, mut by_owner) = (catalogue.age, FxHashMap::<_, Vec<_>>::default());
        for &owner in replaced.iter().filter(|&&owner| catalogue.latest.contains_key(owner)) {
            by_owner.insert(owner, Vec::new());
        }
        let module = module.and_then(|id| catalogue.modules.get(&id));
        for version in module.iter().flat_map(|module| &module.versions) {
            by_owner.entry(&version.description.owner).or_default().push(version.clone());
        }
        let families = by_owner.into_iter().map(|(owner, versions)| {
            let age = versions.first().map_or(age, |version| version.age);
            (owner.to_owned(), Family { age, versions: versions.into() })
        });
        Self(Some(FxHashMap::from_iter(families)).filter(|all| !all.is_empty()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn family(&self, owner: &str) -> Option<&Family> {
        self.0.as_ref()?.get(owner)
    }

    /// Whether the change itself has brought this version.
    pub fn has(&self, version: &Version) -> bool {
        self.family(&version.description.owner).is_some_and(|family| family.age == version.age)
    }
}

/// The program as it is once a change is made.
pub struct Future<'a> {
    catalogue: &'a Catalogue,
    incoming: &'a Incoming,
}

impl Future<'_> {
    pub fn latest(&self, owner: &str) -> Option<&Family> {
        self.incoming.family(owner).or_else(|| self.catalogue.latest.get(owner))
    }

    /// # Safety
    /// It is a live program's frame.
    pub unsafe fn version_of(&self, frame: *const HeapFrame) -> &Arc<Version> {
        // SAFETY: as the caller promises.
        &self.catalogue.versions[&(std::ptr::from_ref(unsafe { (*frame).routine }) as usize)]
    }
}

impl Catalogue {
    pub fn future<'a>(&'a self, incoming: &'a Incoming) -> Future<'a> {
        Future { catalogue: self, incoming }
    }

    pub fn has_frames(&self) -> bool {
        self.versions.values().any(|version| version.has_frames())
    }

    /// Says whether an earlier version of one of those definitions may have frames.
    pub fn adopt(&mut self, incoming: &Incoming) -> bool {
        let families = incoming.0.iter().flatten();
        self.latest.extend(families.map(|(owner, family)| (owner.clone(), family.clone())));
        let is_replaced = |version: &Version| {
            let family = incoming.family(&version.description.owner);
            family.is_some_and(|family| family.age > version.age)
        };
        self.versions.values().any(|version| version.has_frames() && is_replaced(version))
    }

    fn lead_in_module(&self, code: usize) -> Option<Lead> {
        let (_, module) = self.modules.range(..=code).next_back()?;
        let leads = if module.addresses.contains(&code) { module.leads } else { &[] };
        leads.iter().find(|lead| lead.code == code).copied()
    }
}

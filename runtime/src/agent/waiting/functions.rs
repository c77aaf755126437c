//! The latest version of each function that can wait.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::matching;
use crate::agent::frame_abi::{FrameDescriptor, Local, decode};
use crate::agent::modules::{self, ModuleId, Modules};
use crate::agent::waiting_abi::{Kept, VERSIONS, Version, Waiting, WaitingPlace};
use crate::storage::TypeId;

/// A [`Version`], decoded.
pub struct Function {
    pub version: &'static Version,
    pub frame: FrameDescriptor,
    pub waiting: Waiting,
}

impl Function {
    /// # Safety
    /// The version's module is loaded, and stays so for as long as `version` is used.
    pub unsafe fn of(version: &'static Version) -> Self {
        // SAFETY: the compiler encoded these.
        let (frame, waiting) = unsafe { (decode(version.frame), decode(version.waiting)) };
        let (frame, waiting) = frame.zip(waiting).expect("this compiler wrote the module");
        Self { version, frame, waiting }
    }

    pub fn place(&self, number: u32) -> &WaitingPlace {
        &self.waiting.places[number as usize - 1]
    }

    /// Which of its definition's `latest` functions this one has become.
    pub fn successor<'l>(&self, latest: &'l [Arc<Self>]) -> Option<&'l Arc<Self>> {
        let (old, new) = (&self.waiting.siblings, &latest.first()?.waiting.siblings);
        let number = match self.waiting.number as usize {
            0 => 0,
            number => matching::place(old, new, number - 1, |_| false)? + 1,
        };
        latest.iter().find(|function| function.waiting.number as usize == number)
    }

    /// The locals that are carried over at a place, outermost first. None if no path leads there.
    pub fn kept_at(&self, place: u32) -> Option<Vec<(&Local, &Kept)>> {
        let point = self.frame.points.iter().find(|point| point.place == Some(place))?;
        let locals = self.frame.in_scope(point).into_iter();
        Some(locals.filter_map(|it| Some((it, self.waiting.kept.get(&it.number)?))).collect())
    }
}

/// By [`Waiting::owner`], a definition's module and its functions.
#[derive(Default)]
pub struct Functions(FxHashMap<String, (ModuleId, Vec<Arc<Function>>)>);

impl Functions {
    /// Those of a module that has just been loaded.
    pub fn in_module(modules: &Modules, module: ModuleId) -> Self {
        let mut functions = Self::default();
        let Some(table) = modules.symbol(module, VERSIONS) else { return functions };
        // SAFETY: the table is a count and that many addresses. Whoever keeps one of the functions
        // holds the module.
        unsafe {
            for &version in modules::table(table) {
                let function = Function::of(version);
                let owner = functions.0.entry(function.waiting.owner.clone());
                owner.or_insert((module, Vec::new())).1.push(Arc::new(function));
            }
        }
        functions
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A definition's own function if that can wait, and its `fn`s that can.
    pub fn of(&self, owner: &str) -> Option<&[Arc<Function>]> {
        Some(&self.0.get(owner)?.1)
    }

    /// By definition, the name and the type of each local of its functions that has a name.
    pub fn named_locals(&self) -> FxHashMap<String, Vec<(String, TypeId)>> {
        let of = |functions: &[Arc<Function>]| {
            let all = functions.iter().flat_map(|function| &function.frame.locals);
            all.filter(|it| !it.name.is_empty()).map(|it| (it.name.clone(), it.ty)).collect()
        };
        self.0.iter().map(|(owner, (_, functions))| (owner.clone(), of(functions))).collect()
    }

    /// Takes in a change that has installed `new`, and has given the `replaced` definitions new code.
    pub fn update<'a>(
        &mut self,
        new: Self,
        replaced: impl Iterator<Item = &'a str>,
        modules: &mut Modules,
    ) {
        let mut released = Vec::from_iter(replaced.filter_map(|owner| self.0.remove(owner)));
        for (owner, functions) in new.0 {
            modules.hold(functions.0);
            released.extend(self.0.insert(owner, functions));
        }
        released.into_iter().for_each(|(module, _)| modules.release(module));
    }
}

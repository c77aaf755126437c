//! Decides which of the waiting frames are entered again, where, and with which of their locals.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::activation::Activation;
use super::entering::Entry;
use super::functions::Function;
use super::matching;
use crate::agent::stack::RunningFrame;
use crate::agent::waiting_abi::{Destination, Kept, Role};
use crate::migrate;

/// The version that a function has once the change is made, by its owner and its number.
pub type Latest<'a> = &'a dyn Fn(&str, u32) -> Option<Rc<Function>>;

/// A frame that is at one of its places.
pub struct WaitingFrame {
    pub running: RunningFrame,
    pub activation: &'static Activation,
    pub function: Rc<Function>,
    pub place: u32,
}

impl WaitingFrame {
    /// Those of `frames`, innermost first, that lead to the boundary through places alone. They come
    /// outermost first.
    ///
    /// # Safety
    /// The frames are of this thread, and wait for as long as the result is used.
    pub unsafe fn chain(frames: impl Iterator<Item = RunningFrame>) -> Vec<Self> {
        let (mut chain, mut decoded) = (Vec::<Self>::new(), FxHashMap::default());
        for running in frames {
            let place = running.point.and_then(|point| point.place);
            // SAFETY: as the caller promises.
            let Some((place, activation)) = place.zip(unsafe { Activation::of(&running) }) else {
                break;
            };
            let version = activation.version.get();
            // SAFETY: a running frame keeps its module loaded.
            let decode = || Rc::new(unsafe { Function::of(version) });
            let function = decoded.entry(version.code).or_insert_with(decode).clone();
            let leads_on = match (destination(&function, place), chain.last()) {
                (Destination::Boundary | Destination::NextFrame, callee) => callee.is_none(),
                (Destination::Function { .. } | Destination::Value, callee) => callee.is_some(),
            };
            if !leads_on {
                break;
            }
            chain.push(Self { running, activation, function, place });
        }
        chain.reverse();
        chain
    }

    pub fn name(&self) -> &str {
        &self.function.frame.name
    }

    pub fn is_version(&self, function: &Function) -> bool {
        std::ptr::eq(self.function.version, function.version)
    }

    fn own_successor(&self, latest: Latest<'_>) -> Option<Rc<Function>> {
        latest(&self.function.waiting.owner, self.function.waiting.number)
    }

    fn place_in(&self, new: &Rc<Function>) -> Option<u32> {
        if self.is_version(new) {
            return Some(self.place);
        }
        let (old_places, new_places) = (&self.function.waiting.places, &new.waiting.places);
        let place = matching::place(old_places, new_places, self.place as usize - 1)? as u32 + 1;
        (new.kept_at(place).is_some() && !self.activation.has_failed(new, place)).then_some(place)
    }
}

fn destination(function: &Function, place: u32) -> &Destination {
    &function.waiting.places[place as usize - 1].destination
}

/// The longest run of `chain`'s inner frames that can go on in their latest versions: the version
/// and the place of each, outermost first.
pub fn route(chain: &[WaitingFrame], latest: Latest<'_>) -> Vec<(Rc<Function>, u32)> {
    let mut route = Vec::<(Rc<Function>, u32)>::new();
    for frame in chain {
        let successor = match route.last().map(|(caller, place)| destination(caller, *place)) {
            Some(Destination::Function { identity, .. }) => latest(identity, 0),
            Some(_) => frame.own_successor(latest),
            // The outermost is called by its old shell, with the old arguments.
            None => frame.own_successor(latest).filter(|new| {
                new.waiting.signature.is_some()
                    && new.waiting.signature == frame.function.waiting.signature
            }),
        };
        match successor.and_then(|new| Some((frame.place_in(&new)?, new))) {
            Some((place, new)) => route.push((new, place)),
            None => route.clear(),
        }
    }
    route
}

/// What becomes of a frame's locals, for the user.
#[derive(Default)]
pub struct Outcome {
    pub dropped: Vec<String>,
    /// Those whose initialisers have been edited, and do not run.
    pub edited: Vec<String>,
}

/// Gathers the frame's values for `place` in `function`. A value may not yet have its new type.
pub fn entry(frame: &WaitingFrame, function: Rc<Function>, place: u32) -> (Entry, Outcome) {
    let old = frame.function.kept_at(frame.place).expect("the frame is there");
    let new = function.kept_at(place).expect("the route leads there");
    let [old_kept, new_kept] = [&old, &new].map(|all| Vec::from_iter(all.iter().map(|it| it.1)));
    let sources = matching::locals(&old_kept, &new_kept);
    let is_named = |kept: &Kept| kept.role != Role::Hidden;

    let (mut carried, mut outcome) = (FxHashMap::default(), Outcome::default());
    let mut storage = frame.activation.storage.borrow().without_locals();
    for (index, &(local, kept)) in old.iter().enumerate() {
        // SAFETY: the frame is waiting, and the local is in scope.
        let address = unsafe { local.address_in(frame.running.record) };
        let Some(heir) = sources.iter().position(|&source| source == Some(index)) else {
            storage.inherited.extend(frame.activation.lasting(local.number, address));
            outcome.dropped.extend(is_named(kept).then(|| kept.name.clone()));
            continue;
        };
        let (new_local, new_kept) = new[heir];
        // SAFETY: as above.
        let block =
            unsafe { frame.activation.block_of(local.number, address, migrate::current(local.ty)) };
        carried.insert(new_local.number, block);
        let both_are_set = kept.origin != 0 && new_kept.origin != 0;
        if is_named(kept) && both_are_set && kept.origin != new_kept.origin {
            outcome.edited.push(kept.name.clone());
        }
    }
    (Entry { function: function.clone(), place, carried, storage }, outcome)
}

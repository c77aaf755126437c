//! Decides which of the waiting frames are entered again, where, and with which of their locals.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::activation::Activation;
use super::block::Block;
use super::entering::FrameEntry;
use super::functions::Function;
use super::matching;
use crate::agent::stack::RunningFrame;
use crate::agent::waiting_abi::{Destination, Kept, LocalRole, WaitingPlace};
use crate::migrate;
use crate::storage::Type;

/// A place in some version of a function.
pub type Spot = (Arc<Function>, u32);

/// Calls that are nested deeper than this do not stand in for a frame boundary.
const MAX_HELPER_DEPTH: usize = 8;

/// The program as it is once the change is made.
pub struct Future<'a> {
    /// The functions of the definition with this name.
    pub latest: &'a dyn Fn(&str) -> &'a [Arc<Function>],
    /// What trials have found not to work.
    pub failures: &'a [DeadEnd],
}

/// A frame, by the address of its record, and a spot that it has not been able to get to.
pub type DeadEnd = (usize, Spot);

/// A frame that is at one of its places.
pub struct WaitingFrame {
    pub running: RunningFrame,
    pub activation: &'static Activation,
    pub function: Arc<Function>,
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
            let decode = || Arc::new(unsafe { Function::of(version) });
            let function = decoded.entry(version.code).or_insert_with(decode).clone();
            let leads_on = match (&function.place(place).destination, chain.last()) {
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
}

impl Future<'_> {
    /// Where the longest run of `chain`'s inner frames that can go on does so. Gives the index of the
    /// first of them, how many go on in their own functions, and the spots from there to the boundary.
    ///
    /// The frames inside the innermost loop only lead to the boundary, so other functions may stand in
    /// for them: the boundary may have been moved into a helper, or out of one.
    pub fn route(&self, chain: &[WaitingFrame]) -> (usize, usize, Vec<Spot>) {
        let is_in_loop = |frame: &WaitingFrame| frame.function.place(frame.place).is_in_loop;
        let ends_at_boundary =
            chain.last().is_some_and(|it| *it.destination() == Destination::Boundary);
        let last_loop = chain.iter().rposition(is_in_loop).filter(|_| ends_at_boundary);
        let mut route = Vec::<Spot>::new();
        for (index, frame) in chain.iter().enumerate() {
            let ends_frame = last_loop.is_some_and(|last| index >= last);
            let spot = self
                .successor(frame, route.last())
                .and_then(|new| self.spot(frame, new, ends_frame));
            let Some((new, place)) = spot else {
                route.clear();
                continue;
            };
            let destination = new.place(place).destination.clone();
            route.push((new, place));
            if !matching::is_same_call(&destination, frame.destination()) {
                let paired = route.len();
                route.extend(self.way_to_boundary(&destination, 0).expect("it stands in for one"));
                return (index + 1 - paired, paired, route);
            }
        }
        (chain.len() - route.len(), route.len(), route)
    }

    fn function(&self, identity: &str) -> Option<Arc<Function>> {
        (self.latest)(identity).iter().find(|function| function.waiting.number == 0).cloned()
    }

    fn successor(&self, frame: &WaitingFrame, caller: Option<&Spot>) -> Option<Arc<Function>> {
        let old = &frame.function;
        let own = || old.successor((self.latest)(&old.waiting.owner)).cloned();
        match caller.map(|(caller, place)| &caller.place(*place).destination) {
            Some(Destination::Function { identity, .. }) => self.function(identity),
            Some(_) => own(),
            // The outermost is called by its old shell, with the old arguments.
            None => own().filter(|new| {
                new.waiting.signature.is_some() && new.waiting.signature == old.waiting.signature
            }),
        }
    }

    fn spot(&self, frame: &WaitingFrame, new: Arc<Function>, ends_frame: bool) -> Option<Spot> {
        let place = if frame.is_version(&new) {
            frame.place
        } else {
            let stands_in = |to: &Destination| ends_frame && self.way_to_boundary(to, 0).is_some();
            let (old, index) = (&frame.function.waiting.places, frame.place as usize - 1);
            matching::place(old, &new.waiting.places, index, stands_in)? as u32 + 1
        };
        let has_failed = self.failures.iter().any(|(record, (function, at))| {
            *record == frame.running.record && Arc::ptr_eq(function, &new) && *at == place
        });
        (new.kept_at(place).is_some() && !has_failed).then_some((new, place))
    }

    /// The spots that lead from a call to one boundary, if it has no loop or choice on the way.
    fn way_to_boundary(&self, call: &Destination, depth: usize) -> Option<Vec<Spot>> {
        let function = match call {
            Destination::Boundary => return Some(Vec::new()),
            Destination::Function { identity, .. } if depth < MAX_HELPER_DEPTH => {
                self.function(identity)?
            }
            _ => return None,
        };
        let [only] = &function.waiting.places[..] else { return None };
        function.kept_at(1).filter(|_| !only.is_in_loop)?;
        let mut way = self.way_to_boundary(&only.destination, depth + 1)?;
        way.insert(0, (function, 1));
        Some(way)
    }
}

/// What becomes of a frame's locals, for the user.
#[derive(Default)]
pub struct LocalsReport {
    pub initialised: Vec<String>,
    /// Each as `old to new`.
    pub renamed: Vec<String>,
    pub dropped: Vec<String>,
    /// Those whose initialisers have been edited, and do not run.
    pub edited: Vec<String>,
}

impl LocalsReport {
    /// As in `: initialised a, b; dropped c`. Empty if every local is as it was.
    pub fn summary(&self) -> String {
        let Self { initialised, renamed, dropped, .. } = self;
        let lists = [("initialised", initialised), ("renamed", renamed), ("dropped", dropped)];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let done =
            Vec::from_iter(lists.map(|(verb, names)| format!("{verb} {}", names.join(", "))));
        if done.is_empty() { String::new() } else { format!(": {}", done.join("; ")) }
    }
}

impl WaitingFrame {
    fn destination(&self) -> &Destination {
        &self.function.place(self.place).destination
    }

    /// The blocks of its locals that the program may point to, by the locals' indices in scope.
    pub fn pointed_to(&self) -> impl Iterator<Item = (usize, Rc<Block>)> {
        let locals = self.function.kept_at(self.place).into_iter().flatten().enumerate();
        locals.filter(|(_, (_, kept))| kept.is_pointed_to).filter_map(|(index, (local, _))| {
            // SAFETY: the frame is waiting, and the local is in scope.
            let address = unsafe { local.address_in(self.running.record) };
            Some((index, self.activation.lasting(local.number, address)?))
        })
    }

    /// Gathers its values for a spot. A value may not yet have its new type. `calls` are its caller's,
    /// before and after the change.
    pub fn entry(
        &self,
        (function, place): Spot,
        calls: Option<[&WaitingPlace; 2]>,
    ) -> (FrameEntry, LocalsReport) {
        let old = self.function.kept_at(self.place).expect("the frame is there");
        let new = function.kept_at(place).expect("the route leads there");
        let types = [&old, &new].map(|all| Vec::from_iter(all.iter().map(|it| Type::of(it.0.ty))));
        let [old_typed, new_typed] = [(&old, &types[0]), (&new, &types[1])].map(|(all, types)| {
            Vec::from_iter(all.iter().zip(types).map(|(it, ty)| (it.1, &*ty.name)))
        });
        let mut sources = matching::locals(&old_typed, &new_typed);
        if calls.is_none() {
            // No caller passes the outermost's arguments again, and the old ones may have moved.
            for (index, (_, kept)) in new.iter().enumerate() {
                let is_parameter = matches!(kept.role, LocalRole::Parameter(_));
                let same = old.iter().position(|(_, it)| is_parameter && it.role == kept.role);
                sources[index] = sources[index].or(same.filter(|_| !sources.contains(&same)));
            }
        }
        let heir =
            |index| sources.iter().position(|&source| source == Some(index)).map(|at| new[at]);
        let origin = |kept: &Kept, side: usize| match kept.role {
            LocalRole::Parameter(index) => calls?[side].arguments.get(index as usize).copied(),
            _ => kept.origin,
        };

        let (mut carried, mut report) = (FxHashMap::default(), LocalsReport::default());
        for (index, &(local, kept)) in old.iter().enumerate() {
            let is_named = kept.role != LocalRole::Hidden;
            let Some((new_local, new_kept)) = heir(index) else {
                report.dropped.extend(is_named.then(|| kept.name.clone()));
                continue;
            };
            // SAFETY: the frame is waiting, and the local is in scope.
            let block = unsafe {
                let address = local.address_in(self.running.record);
                self.activation.block_of(local.number, address, migrate::current(local.ty))
            };
            carried.insert(new_local.number, block);
            if is_named && kept.name != new_kept.name {
                report.renamed.push(format!("{} to {}", kept.name, new_kept.name));
            }
            if is_named && origin(kept, 0).zip(origin(new_kept, 1)).is_some_and(|(a, b)| a != b) {
                report.edited.push(kept.name.clone());
            }
        }
        let mut storage = self.activation.with_storage(|storage| storage.without_locals());
        let is_left_behind = |index| heir(index).is_none_or(|(_, kept)| !kept.is_pointed_to);
        storage
            .inherited
            .extend(self.pointed_to().filter(|it| is_left_behind(it.0)).map(|it| it.1));
        (FrameEntry { function: function.clone(), place, carried, storage }, report)
    }
}

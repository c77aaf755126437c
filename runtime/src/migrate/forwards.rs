//! Old addresses that come back from C. Storage whose address was given away is never used again,
//! so an address in it can always be told from a new one.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::Request;
use super::link::{Link, Links};
use super::survey::{Source, Survey};
use crate::native::address::Address;
use crate::native::machine;
use crate::native::memory::Allocator;
use crate::native::sys::PAGE;
use crate::storage::{self, Found, Owner, Type, TypeId, given};

/// A block that has moved.
#[derive(Clone)]
struct Forward {
    memory: Range<usize>,
    /// Where it is now, and the change of its elements' type in each migration since.
    to: usize,
    history: Arc<[Arc<Link>]>,
    /// The heap, or the arena whose reset ends the old storage.
    allocator: Allocator,
}

pub struct Forwards {
    /// In the order of their addresses.
    all: Vec<Forward>,
    /// Where they lead, in order, each with the oldest address that leads there.
    targets: Vec<(usize, usize)>,
}

static FORWARDS: RwLock<Forwards> = RwLock::new(Forwards { all: Vec::new(), targets: Vec::new() });
const PAGE_CLASSES: usize = 1 << 16;
/// By a page's number modulo the length, whether some such page has old storage. Every call through a
/// Fn asks, so most addresses must be passed without a search.
static HAS_ANY: [AtomicBool; PAGE_CLASSES] = [const { AtomicBool::new(false) }; PAGE_CLASSES];

fn has_any(page: usize) -> &'static AtomicBool {
    &HAS_ANY[page % PAGE_CLASSES]
}

/// Whether C may still come to a block, by its address or by an older one.
pub fn is_reached_by_c(request: &Request<'_>, block: Range<usize>, ty: Type) -> bool {
    FORWARDS.read().oldest_address(block.start).is_some() || request.may_be_held(block, ty)
}

impl Forwards {
    /// What there will be after a migration, and the old storage that it must keep.
    pub fn after(
        request: &Request<'_>,
        survey: &Survey,
        links: &mut Links<'_>,
    ) -> (Self, Vec<Range<usize>>) {
        let mut histories = FxHashMap::default();
        // An earlier forward follows its block once more, unless that has ended.
        let mut followed = |forward: &Forward| {
            let ty = forward.history.last().expect("it has moved").types.new;
            let (link, to) = match survey.successor(forward.to) {
                Some((tract, to)) => {
                    (tract.link.clone(), to.filter(|_| tract.link.types.old == ty)?)
                }
                None if matches!(storage::find(forward.to), Found::Nothing) => return None,
                None => (Some(links.of_type(ty)).filter(|link| link.keeps_bytes)?, forward.to),
            };
            let history = match link.types.new == ty {
                true => forward.history.clone(),
                false => Arc::clone(
                    histories.entry((forward.history.as_ptr(), link.types)).or_insert_with(|| {
                        forward.history.iter().cloned().chain([link.clone()]).collect()
                    }),
                ),
            };
            Some(Forward { to, history, ..forward.clone() })
        };
        let earlier = FORWARDS.read();
        let lasting = earlier.all.iter().filter(|forward| !forward.allocator.is_stale());
        let mut all = Vec::from_iter(lasting.filter_map(&mut followed));
        let mut kept = Vec::new();

        for tract in survey.tracts.iter().filter(|tract| tract.moves() && tract.end > tract.start) {
            let ty = tract.link.types.old;
            let is_global = tract.root.is_some_and(|it| request.roots[it].is_lasting());
            let is_held = |memory| match tract.source {
                Source::Typed(_) => request.may_be_held(memory, ty),
                Source::Outside => is_global,
                Source::Untyped { .. } => false,
            };
            if is_held(tract.start..tract.end) {
                let history = Arc::<[_]>::from([tract.link.clone()]);
                let allocator =
                    if let Owner::Arena(arena) = tract.owner() { arena } else { Allocator::HEAP };
                for (from, to) in
                    survey.blocks(tract).filter(|&(from, _)| is_held(from..from + tract.stride))
                {
                    kept.push(from..from + tract.stride);
                    all.push(Forward {
                        memory: from..from + tract.stride,
                        to,
                        history: history.clone(),
                        allocator,
                    });
                }
            }
        }
        all.sort_by_key(|forward| forward.memory.start);
        all.dedup_by_key(|forward| forward.memory.start);
        let mut by_target = Vec::from_iter(&all);
        by_target.sort_unstable_by_key(|forward| (forward.to, Reverse(forward.history.len())));
        by_target.dedup_by_key(|forward| forward.to);
        let targets = by_target.iter().map(|forward| (forward.to, forward.memory.start)).collect();
        (Self { all, targets }, kept)
    }

    fn oldest_address(&self, block: usize) -> Option<usize> {
        let index = self.targets.binary_search_by_key(&block, |&(target, _)| target).ok()?;
        Some(self.targets[index].1)
    }

    /// Exchanges it with the one in force. Doing it again undoes it.
    pub fn swap(&mut self) {
        let mut current = FORWARDS.write();
        std::mem::swap(self, &mut current);
        for (forwards, is_in_force) in [(&*self, false), (&*current, true)] {
            for Forward { memory, .. } in &forwards.all {
                let pages = (memory.start / PAGE..memory.end.div_ceil(PAGE)).take(PAGE_CLASSES);
                pages.for_each(|page| has_any(page).store(is_in_force, Relaxed));
            }
        }
    }

    /// The new address of an old one, as a pointer to `wanted`.
    fn find(&self, address: usize, wanted: TypeId) -> Option<usize> {
        let forward =
            self.all[..self.all.partition_point(|it| it.memory.start <= address)].last()?;
        (forward.memory.contains(&address) && !forward.allocator.is_stale()).then_some(())?;
        let (old, new) = (forward.history.first()?.types.old, forward.history.last()?.types.new);
        let index = (address - forward.memory.start).checked_div(old.size()).unwrap_or(0);
        let offset = address - forward.memory.start - index * old.size();
        let start = forward.to + index * new.size();
        // It is a whole element, or else the end of the block.
        if (offset == 0 && new.id() == wanted) || (index + 1) * old.size() > forward.memory.len() {
            return Some(start);
        }
        // Several values may start there, such as a struct and its first field. Each is listed, outermost
        // first, with its old type, and its new address and type unless it is gone.
        let (mut route, mut values) = (Vec::new(), Vec::new());
        for depth in 0.. {
            // SAFETY: it is an element of old storage, which is never freed while it has a forward.
            let element = unsafe { Address::new(address - offset) };
            let mut met = 0..;
            let found = old.locate(element, offset, &mut route, |_| met.next() == Some(depth));
            let mut carried = forward.history.iter().map(|link| link.carry(&mut route));
            let carried = carried.try_fold(None, |_, it| it.map(Some)).flatten();
            if found.is_accepted || values.is_empty() {
                values.push((
                    found.ty,
                    carried.map(|(at, link)| (start + at + found.offset, link.types.new)),
                ));
            }
            if !found.is_accepted {
                break;
            }
        }
        if let Some((new, _)) =
            values.iter().filter_map(|it| it.1).find(|(_, ty)| ty.id() == wanted)
        {
            return Some(new);
        }
        let given = values.iter().find(|(ty, _)| !given::is_too_large(address, ty.size()));
        let (new, ty) = given.or(values.last())?.1?;
        if wanted == TypeId::NONE {
            // As for a stored `(Ptr ())`, a doubt is left for the cast to settle.
            let innermost = values.last()?.1.map(|(address, _)| address);
            (innermost == Some(new) || !given::is_ambiguous(address)).then_some(())?;
            given::pass_on(address, new, ty.size());
        }
        Some(new)
    }
}

/// An address that has come from C, or has been cast from one with no type, as a pointer to
/// `wanted`.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_receive(address: usize, wanted: TypeId) -> usize {
    #[inline(never)]
    fn look_up(address: usize, wanted: TypeId) -> usize {
        machine::probe_stack();
        FORWARDS.read().find(address, wanted).unwrap_or(address)
    }
    if has_any(address / PAGE).load(Relaxed) { look_up(address, wanted) } else { address }
}

/// The opposite, for the start of a block: the address that it had when C could first see it.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_first_address(address: usize, ty: TypeId) -> usize {
    machine::probe_stack();
    let forwards = FORWARDS.read();
    let leads_back = |&old: &usize| forwards.find(old, ty) == Some(address);
    forwards.oldest_address(address).filter(leads_back).unwrap_or(address)
}

/// As [`flan_dev_receive`], for an address that C may have written at `place`, which may be nil.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_receive_at(place: *mut usize, wanted: TypeId) {
    if place.is_null() {
        return;
    }
    // SAFETY: the program has let C write a pointer there.
    unsafe {
        let old = place.read_unaligned();
        let new = flan_dev_receive(old, wanted);
        if new != old {
            place.write_unaligned(new);
        }
    }
}

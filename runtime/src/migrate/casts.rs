//! The addresses that have been cast to or from a type. Nothing else tells of a value in C's storage
//! that only a `(Ptr ())` leads to, or of one in a pool of bytes.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dangling;
use super::link::Links;
use super::number::Numeric;
use super::obstacle::{Hindrance, Issue};
use super::succession::{self, Succession};
use super::survey::Survey;
use super::types::Pair;
use crate::abi::hash_step;
use crate::native::address::Address;
use crate::native::machine;
use crate::storage::pages::{self, Span};
use crate::storage::{self, Found, Type, TypeId, given};

/// In typed storage, one address is kept for each so many bytes, since any address in a pool names it.
const TYPED_GRAIN: usize = 256;
/// Past so many addresses the grain is coarser everywhere, which bounds the memory that they take.
const CROWD: usize = 1 << 18;
const CROWDED_GRAIN: usize = 64 << 10;
const RECENT_BITS: u32 = 14;

/// By the start of a grain and a type, an address there.
static CASTS: LazyLock<Mutex<FxHashMap<(usize, TypeId), usize>>> = LazyLock::new(Mutex::default);
static IS_CROWDED: AtomicBool = AtomicBool::new(false);
/// Hashes of keys of [`CASTS`], so that a cast which is repeated takes no lock.
static RECENT: [AtomicU64; 1 << RECENT_BITS] = [const { AtomicU64::new(0) }; 1 << RECENT_BITS];

#[unsafe(no_mangle)]
extern "C" fn flan_dev_note_cast(address: usize, ty: TypeId) {
    #[inline(never)]
    fn note(key: (usize, TypeId), address: usize) {
        machine::probe_stack();
        let mut casts = CASTS.lock();
        casts.insert(key, address);
        IS_CROWDED.store(casts.len() > CROWD, Relaxed);
    }
    let grain = match pages::unit(address).map(pages::Unit::span) {
        // The survey finds such a value by its span.
        Some(Some(Span::Slots(slots))) if slots.kind.type_id() == ty => return,
        _ if IS_CROWDED.load(Relaxed) => CROWDED_GRAIN,
        Some(_) => TYPED_GRAIN,
        None => 1,
    };
    let start = address & !(grain - 1);
    let hash = hash_step(ty.0, start as u64);
    let recent = &RECENT[(hash >> (u64::BITS - RECENT_BITS)) as usize];
    if recent.load(Relaxed) != hash {
        note((start, ty), address);
        recent.store(hash, Relaxed);
    }
}

/// Drops the casts to types that no value has any more.
pub fn forget(types: impl Iterator<Item = Type>) {
    let (types, mut casts) = (FxHashSet::from_iter(types), CASTS.lock());
    if !casts.is_empty() {
        casts.retain(|&(_, ty), _| !types.contains(&succession::current(ty)));
        IS_CROWDED.store(casts.len() > CROWD, Relaxed);
        RECENT.iter().for_each(|hash| hash.store(0, Relaxed));
    }
}

pub struct Cast {
    pub address: usize,
    pub types: Pair,
}

/// In the order of their addresses.
pub fn all(succession: &Succession) -> Vec<Cast> {
    let cast = |(&(_, ty), &address): (&(usize, TypeId), &usize)| Cast {
        address,
        types: succession.pair(succession::current(ty)),
    };
    let mut all = Vec::from_iter(CASTS.lock().iter().map(cast));
    all.sort_unstable_by_key(|cast| (cast.address, cast.types.old.id()));
    all
}

/// Those of `all` that are of this address in C's storage.
pub fn at(all: &[Cast], address: usize) -> impl Iterator<Item = &Cast> {
    let rest = all[all.partition_point(|cast| cast.address < address)..].iter();
    rest.take_while(move |cast| cast.address == address && pages::offset(address).is_none())
}

/// The values whose bytes should move, but that cannot be moved.
#[derive(Default)]
pub struct Stranded {
    /// One for each pool that is not all zeros.
    pub pools: Vec<Issue>,
    /// The types of those in C's storage, which may well have been freed.
    pub foreign: FxHashSet<Type>,
}

pub fn stranded(casts: &[Cast], survey: &Survey, links: &mut Links<'_>) -> Stranded {
    let (mut stranded, mut seen) = (Stranded::default(), FxHashSet::default());
    for &Cast { address, types } in casts {
        if links.of(types).keeps_bytes {
            continue;
        }
        let (start, ty, count) = match (storage::find(address), survey.tract_at(address)) {
            (Found::Block(block), _) => (block.start, block.kind.ty(), block.count),
            (Found::Nothing, _) => continue,
            (Found::Elsewhere, Some(index)) => {
                (survey.tracts[index].start, survey.tracts[index].link.types.old, 1)
            }
            (Found::Elsewhere, None) => {
                let is_new = !stranded.foreign.contains(&types.new);
                if is_new && dangling::may_hold_values(address, types.old.size()) {
                    stranded.foreign.insert(types.new);
                }
                continue;
            }
        };
        let memory = start..start + count * ty.size();
        if !memory.contains(&address) {
            continue;
        }
        let offset = (address - start) % ty.size();
        // SAFETY: they are a live block or a root, and one of its elements.
        let (whole, element) = unsafe { (Address::new(start), Address::new(address - offset)) };
        let found = ty.locate(element, offset, &mut Vec::new(), |ty| ty == types.old);
        let is_pool = Numeric::of(found.ty).is_some() && (found.is_element || found.ty == ty);
        // An arena's reset clears the marks, so without one the cast was of an earlier block.
        if is_pool
            && seen.insert(start)
            && (pages::offset(start).is_none() || given::any_in(memory.clone()))
            && whole.bytes(memory.len()).iter().any(|&byte| byte != 0)
        {
            let (address, hindrance) =
                (element.at(offset - found.offset), Hindrance::Pool(types.old));
            let types = links.succession.pair(found.ty);
            stranded.pools.push(Issue { address, bits: None, types, hindrance });
        }
    }
    stranded
}

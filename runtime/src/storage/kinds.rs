//! A kind is the blocks of one type. When a type changes and no byte moves, its kind stays, with
//! every block where it is, and stands for the new type.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::bins::Bins;
use super::{Type, TypeId, allocation, arenas, pages, shelves};
use crate::abi::Element;
use crate::native::{machine, tracking};

/// Each thread has a sparse table with an entry for each.
pub(super) const MAX_KINDS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(Element);

struct KindState {
    kind: Kind,
    /// The bits of its [`TypeId`], which a relabelling changes.
    ty: AtomicU64,
    bins: Mutex<Bins>,
}

/// A kind's number is one more than its index here.
static STATES: boxcar::Vec<KindState> = boxcar::Vec::new();
static BY_TYPE: LazyLock<Mutex<FxHashMap<TypeId, Kind>>> = LazyLock::new(Mutex::default);

impl Kind {
    /// The kind that new blocks of a type get.
    pub fn of(ty: Type) -> Self {
        Self::named(ty.id(), ty.size())
    }

    fn named(ty: TypeId, size: usize) -> Self {
        pages::reserve();
        allocation::serve_the_core();
        *BY_TYPE.lock().entry(ty).or_insert_with(|| {
            let number = STATES.count() + 1;
            assert!(number < MAX_KINDS, "the program has had too many types");
            let kind = Self(Element::typed(size as u32, number as u32));
            STATES.push(KindState { kind, ty: ty.0.into(), bins: Mutex::default() });
            kind
        })
    }

    /// Every kind, even one that code has yet to allocate.
    pub fn all() -> impl Iterator<Item = Self> {
        STATES.iter().map(|(_, state)| state.kind)
    }

    /// The kinds that may have blocks.
    pub fn in_use() -> Vec<Self> {
        let in_arenas = arenas::kinds_in_use();
        let used = STATES
            .iter()
            .map(|(_, state)| state)
            .filter(|state| state.bins.lock().has_spans() || in_arenas.contains(&state.kind));
        used.map(|state| state.kind).collect()
    }

    /// The kind in the word that compiled code passes.
    #[inline(always)]
    pub(crate) fn in_element(element: Element) -> Self {
        Self(element)
    }

    pub fn element(self) -> Element {
        self.0
    }

    #[inline(always)]
    pub(super) fn number(self) -> usize {
        self.0.kind() as usize
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.0.size()
    }

    pub fn ty(self) -> Type {
        Type::of(self.type_id())
    }

    #[inline]
    pub fn type_id(self) -> TypeId {
        TypeId(self.state().ty.load(Relaxed))
    }

    fn state(self) -> &'static KindState {
        &STATES[self.number() - 1]
    }

    pub(super) fn lock_bins(self) -> MutexGuard<'static, Bins> {
        machine::probe_stack();
        self.state().bins.lock()
    }

    /// Makes its blocks values of another type of the same size.
    pub(crate) fn relabel(self, ty: Type) {
        let mut by_type = BY_TYPE.lock();
        let old = TypeId(self.state().ty.swap(ty.id().0, Relaxed));
        if by_type.get(&old) == Some(&self) {
            by_type.remove(&old);
        }
        by_type.entry(ty.id()).or_insert(self);
    }

    /// Ends every block of these kinds. The memory in `kept`, which is sorted, keeps its contents.
    ///
    /// # Safety
    /// No thread is allocating or freeing them, and nothing uses the blocks again.
    pub unsafe fn retire(kinds: &[Self], kept: &[Range<usize>]) {
        kept.iter().cloned().for_each(tracking::forget_live);
        for &kind in kinds {
            // SAFETY: as the caller promises.
            unsafe {
                shelves::forget(kind);
                kind.lock_bins().retire(kept);
            }
        }
        arenas::retire(kinds, kept);
    }
}

/// What an installer puts in the slot through which its module allocates a type.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_element(ty: TypeId, size: usize) -> Element {
    Kind::named(ty, size).element()
}

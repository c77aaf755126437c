//! Stack space for large values on their way somewhere: arguments, results and operands.
//!
//! Such a value is dead once its call or its statement ends, so the next one takes the same slot.
//! Without this, a frame would grow with the number of calls in its function.

use flan_plugin_api::ir::{Function, Slot, SlotId};

use crate::emit::{Address, Lowerer};

/// A value of up to this many bytes has a slot of its own, which the optimiser can then split into
/// registers whatever becomes of the others.
const MAX_UNSHARED: u32 = 128;

#[derive(Clone, Copy)]
struct Shared {
    slot: SlotId,
    /// That of the largest value that has been there.
    size: u32,
    align: u32,
}

/// The shared slots of one function.
#[derive(Default)]
pub(crate) struct Temporaries {
    /// In the order that they were taken.
    busy: Vec<Shared>,
    free: Vec<Shared>,
    /// A value made now may be pointed to for as long as the function runs.
    must_last: bool,
}

impl Temporaries {
    pub fn set_sizes(self, function: &mut Function) {
        for Shared { slot, size, align } in self.busy.into_iter().chain(self.free) {
            function.slots[slot.index()] = Slot { size, align };
        }
    }
}

impl Lowerer<'_, '_> {
    /// Stack memory that lasts until the innermost [`Self::releasing`] ends.
    pub fn shared_stack(&mut self, size: u32, align: u32) -> Address {
        let Temporaries { busy, free, must_last } = &mut self.current.temporaries;
        if size <= MAX_UNSHARED || *must_last {
            return self.stack(size, align);
        }
        // The smallest that fits, or else the one that must grow least.
        let fit = |index: &usize| (free[*index].size < size, free[*index].size.abs_diff(size));
        let shared = match (0..free.len()).min_by_key(fit).map(|index| free.swap_remove(index)) {
            Some(shared) => {
                Shared { size: size.max(shared.size), align: align.max(shared.align), ..shared }
            }
            None => {
                Shared { slot: self.current.ssa.builder.slot(size, 8), size, align: align.max(8) }
            }
        };
        busy.push(shared);
        self.slot_address(shared.slot).into()
    }

    /// Runs `lower`, whose result must not be in memory that it took, then frees what it took.
    #[inline]
    pub fn releasing<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let temporaries = &mut self.current.temporaries;
        let (outer, must_last) =
            (temporaries.busy.len(), std::mem::take(&mut temporaries.must_last));
        let result = lower(self);
        let temporaries = &mut self.current.temporaries;
        temporaries.must_last = must_last;
        if temporaries.busy.len() > outer {
            temporaries.free.extend(temporaries.busy.drain(outer..));
        }
        result
    }

    /// Runs `lower`, which makes a value that the program is about to point to.
    pub fn lasting<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.current.temporaries.must_last, true);
        let result = lower(self);
        self.current.temporaries.must_last = outer;
        result
    }
}

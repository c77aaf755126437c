//! Whether a reference leads to what it says, or is dangling.

use super::link::Referent;
use crate::abi::Shape;
use crate::native::address::Address;
use crate::native::vec::RawVec;
use crate::native::{sys, thread};
use crate::storage::{Block, Owner};

/// Whether a live block has the referent of a reference at `address`.
pub fn holds(block: &Block, address: usize, referent: Referent) -> bool {
    let (ty, offset) = (block.kind.ty(), address - block.start);
    if offset >= (block.count * ty.size()).max(1) {
        return false;
    }
    let offset = offset.checked_rem(ty.size()).unwrap_or(0);
    // SAFETY: it is an element of a live block.
    let start = unsafe { Address::new(address - offset) };
    let found = ty.locate(start, offset, &mut Vec::new(), |ty| referent.accepts(ty, address));
    found.is_accepted || matches!(found.ty.shape(), Shape::Union { .. })
}

/// Whether a live block is a Vec's or a Map's. If not, the header is a copy of one that has since
/// grown or been freed, or its arena has been reset.
pub fn is_storage_of(block: &Block, header: RawVec) -> bool {
    (block.start, block.count, block.grows) == (header.items as usize, header.capacity, true)
        && match block.owner {
            Owner::Program => header.allocator.is_heap(),
            Owner::Borrower => !header.allocator.is_heap(),
            Owner::Arena(arena) => arena == header.allocator,
        }
}

/// Whether there could be values at an address that is not typed storage. Those on this thread's
/// stack are the locals of running frames, which are roots, or else are gone.
pub fn may_hold_values(address: usize, size: usize) -> bool {
    let Some(last) = address.checked_add(size.saturating_sub(1)) else { return false };
    !thread::own_stack().contains(&address)
        && (address / sys::PAGE..=last / sys::PAGE).all(|page| sys::is_readable(page * sys::PAGE))
}

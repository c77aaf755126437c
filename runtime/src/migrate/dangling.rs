//! Whether a reference leads to what it says, or is dangling.

use std::cell::LazyCell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::address::Address;
use super::link::Target;
use crate::abi::Shape;
use crate::native::sys;
use crate::native::vec::RawVec;
use crate::storage::{Block, Owner};

/// Whether a live block has the target of a reference at `address`.
pub fn holds(block: &Block, address: usize, target: Target) -> bool {
    let (ty, offset) = (block.kind.ty(), address - block.start);
    if offset >= (block.count * ty.size()).max(1) {
        return false;
    }
    let offset = offset.checked_rem(ty.size()).unwrap_or(0);
    // SAFETY: it is an element of a live block.
    let start = unsafe { Address::new(address - offset) };
    let found = ty.locate(start, offset, &mut Vec::new(), |ty| target.accepts(ty, address));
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
    thread_local!(static STACK: LazyCell<Range<usize>> = LazyCell::new(stack));
    let Some(last) = address.checked_add(size.saturating_sub(1)) else { return false };
    !STACK.with(|stack| stack.contains(&address))
        && (address / sys::PAGE..=last / sys::PAGE).all(|page| sys::is_readable(page * sys::PAGE))
}

fn stack() -> Range<usize> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read only once they are filled.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    start as usize..start as usize + size
}

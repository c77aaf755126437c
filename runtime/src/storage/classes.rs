//! The sizes that slots come in, and the header of a block that is not a single value.
//!
//! A single value fills its slot, and any other block follows a [`Header`]. The header also keeps
//! the end of one block from being the start of the next.

use super::Kind;
use crate::native::memory::padding;

/// Every stride is a multiple of this.
pub const GRAIN: usize = 16;
/// A larger block has a span to itself.
pub const LARGEST_SLOTTED: usize = 32 << 10;

/// What the slots of a span are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class(pub usize);

impl Class {
    pub const SINGLE: Self = Self(0);
    /// A single value that `free` leaves alone.
    pub const LENT: Self = Self(1);
    const FIRST_HEADED: usize = 2;
    /// Headed classes take so many equal steps to each doubling of their size, and no step is less than a
    /// grain. In grains they hold 1, 2, ... 8, 10, 12, 14, 16, 20, and so on.
    const STEPS: usize = 4;
    pub const COUNT: usize = Self::headed(LARGEST_SLOTTED).0 + 1;
    pub const LARGE: Self = Self(Self::COUNT);

    /// The least class with room for `size` bytes after a header.
    #[inline]
    pub const fn headed(size: usize) -> Self {
        let last_grain = size.saturating_sub(1) / GRAIN;
        // A step is `1 << doublings` grains here.
        let doublings = ((last_grain | Self::STEPS).ilog2() - Self::STEPS.ilog2()) as usize;
        Self(Self::FIRST_HEADED + Self::STEPS * doublings + (last_grain >> doublings))
    }

    #[inline(always)]
    pub fn header_size(self) -> usize {
        if self.0 < Self::FIRST_HEADED { 0 } else { size_of::<Header>() }
    }

    pub fn stride(self, kind: Kind) -> usize {
        let Some(step) = self.0.checked_sub(Self::FIRST_HEADED) else {
            return kind.size().max(1).next_multiple_of(GRAIN);
        };
        let doublings = (step / Self::STEPS).saturating_sub(1);
        let grains = (step - Self::STEPS * doublings + 1) << doublings;
        let stride = size_of::<Header>() + grains * GRAIN;
        stride + padding(stride, kind.size())
    }

    /// What a span skips before its first slot, so that the block after a header is aligned.
    pub fn lead(self, kind: Kind) -> usize {
        padding(self.header_size(), kind.size())
    }
}

/// It lies where a free slot has its link and its mark.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    /// The count of elements, and the two flags.
    pub count_and_flags: usize,
    /// For a Map's entries, its table.
    pub table: usize,
}

impl Header {
    /// It is a Vec's, so only some of it is in use.
    pub const GROWS: usize = 1 << 63;
    /// `free` leaves it alone.
    pub const LENT: usize = 1 << 62;

    pub fn count(self) -> usize {
        self.count_and_flags & (Self::LENT - 1)
    }

    pub fn has(self, flag: usize) -> bool {
        self.count_and_flags & flag != 0
    }
}

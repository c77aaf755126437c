//! Telling whether an offset is the start of a block with one multiplication, and no division.
//!
//! For words of `n` bits, let `m` be `2^n / stride`, rounded up. The low word of `offset * m` is then
//! less than `m` just when the stride divides the offset, and the high word is the quotient. Both are
//! exact while `stride * (offset + stride)` is at most `2^n`. A stride is at least 2.

/// One that is zero divides no offset.
#[derive(Clone, Copy)]
pub struct Reciprocal32(pub u32);

impl Reciprocal32 {
    pub const fn of(stride: usize) -> Self {
        Self(u32::MAX / stride as u32 + 1)
    }

    /// Whether one is exact for this stride, at every offset up to `len`.
    pub const fn is_exact(stride: usize, len: usize) -> bool {
        stride.saturating_mul(len + stride) <= 1 << u32::BITS
    }

    #[inline(always)]
    pub fn divides(self, offset: u32) -> bool {
        offset.wrapping_mul(self.0) < self.0
    }
}

#[derive(Clone, Copy)]
pub struct Reciprocal64(u64);

impl Reciprocal64 {
    pub fn of(stride: usize) -> Self {
        Self(u64::MAX / stride as u64 + 1)
    }

    #[inline(always)]
    pub fn divides(self, offset: usize) -> bool {
        (offset as u64).wrapping_mul(self.0) < self.0
    }

    #[inline(always)]
    pub fn quotient(self, offset: usize) -> usize {
        ((offset as u128 * u128::from(self.0)) >> u64::BITS) as usize
    }
}

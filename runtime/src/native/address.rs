//! Reading and writing values whose types are known only from descriptors.

use super::memory::borrow;
use super::vec::copy_bytes;

/// The address of a value. Making one is the unsafe step: its holder promises to follow the value's
/// type, in what it reads and writes and in the addresses that it derives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Address(usize);

impl Address {
    /// # Safety
    /// It is used only as the type of the value that is there allows, and only while that lasts.
    #[inline]
    pub unsafe fn new(address: usize) -> Self {
        Self(address)
    }

    pub fn get(self) -> usize {
        self.0
    }

    pub fn pointer<T>(self) -> *mut T {
        self.0 as *mut T
    }

    #[inline]
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    #[inline]
    pub fn read<T: Copy>(self) -> T {
        // SAFETY: the holder has promised `new` that the type has a `T` here.
        unsafe { self.pointer::<T>().read_unaligned() }
    }

    #[inline]
    pub fn write<T: Copy>(self, value: T) {
        // SAFETY: as in `read`.
        unsafe { self.pointer::<T>().write_unaligned(value) }
    }

    /// The length of the string, slice, Vec or Map here. It is the second word of each.
    #[inline]
    pub fn view_len(self) -> usize {
        const _: () = assert!(core::mem::offset_of!(super::vec::RawVec, len) == size_of::<usize>());
        self.at(size_of::<usize>()).read()
    }

    /// An integer of `size` bytes, sign-extended.
    #[inline]
    pub fn signed(self, size: usize) -> i64 {
        let unused = 64 - 8 * size;
        (self.unsigned(size) << unused) as i64 >> unused
    }

    /// An integer of `size` bytes, zero-extended.
    #[inline]
    pub fn unsigned(self, size: usize) -> u64 {
        match size {
            1 => self.read::<u8>().into(),
            2 => self.read::<u16>().into(),
            4 => self.read::<u32>().into(),
            _ => self.read(),
        }
    }

    /// Writes the low `size` bytes of an integer.
    #[inline]
    pub fn write_unsigned(self, bits: u64, size: usize) {
        match size {
            1 => self.write(bits as u8),
            2 => self.write(bits as u16),
            4 => self.write(bits as u32),
            _ => self.write(bits),
        }
    }

    #[inline]
    pub fn copy_to(self, to: Self, len: usize) {
        // SAFETY: the holder has promised `new` that both values have these bytes. They may overlap.
        unsafe { copy_bytes(self.pointer(), to.pointer(), len) }
    }

    pub fn write_bytes(self, bytes: &[u8]) {
        // SAFETY: as in `copy_to`.
        unsafe { copy_bytes(bytes.as_ptr(), self.pointer(), bytes.len()) }
    }

    pub fn bytes<'a>(self, len: usize) -> &'a [u8] {
        // SAFETY: the holder has promised `new` that the value has these bytes, and outlasts their use.
        unsafe { borrow(self.pointer(), len) }
    }
}

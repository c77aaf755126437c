//! Raw memory, for the rest of the module.

use crate::native::memory::borrow;
use crate::native::vec::copy_bytes;

/// The address of a value. Its holder knows the type, and derives others only as that says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Address(usize);

impl Address {
    /// # Safety
    /// It is used only as the type of the value that is there allows, and only while that lasts.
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
        // SAFETY: as `new` was promised.
        unsafe { self.pointer::<T>().read_unaligned() }
    }

    #[inline]
    pub fn write<T: Copy>(self, value: T) {
        // SAFETY: as `new` was promised.
        unsafe { self.pointer::<T>().write_unaligned(value) }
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
        // SAFETY: as `new` was promised.
        unsafe { copy_bytes(self.pointer(), to.pointer(), len) }
    }

    pub fn write_bytes(self, bytes: &[u8]) {
        // SAFETY: as `new` was promised.
        unsafe { copy_bytes(bytes.as_ptr(), self.pointer(), bytes.len()) }
    }

    pub fn bytes<'a>(self, len: usize) -> &'a [u8] {
        // SAFETY: as `new` was promised.
        unsafe { borrow(self.pointer(), len) }
    }
}

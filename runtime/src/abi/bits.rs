//! Where a bit-field lies. The compiler, the printer and the migrator all go by this.

/// The bits of a field, counted from the lowest of the byte at the field's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitRange {
    /// Below 8.
    pub start: u8,
    /// From 1 to 64.
    pub width: u8,
}

impl BitRange {
    /// How many bytes it touches: up to 9.
    pub fn bytes(self) -> usize {
        usize::from(self.start + self.width).div_ceil(8)
    }

    fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.start
    }

    fn word(self, bytes: &[u8]) -> u128 {
        bytes[..self.bytes()].iter().rfold(0, |word, &byte| word << 8 | u128::from(byte))
    }

    /// The number in the field, given the bytes from its offset on.
    pub fn read(self, bytes: &[u8], is_signed: bool) -> i128 {
        let (value, unused) = ((self.word(bytes) & self.mask()) >> self.start, 128 - self.width);
        if is_signed { (value << unused) as i128 >> unused } else { value as i128 }
    }

    /// Stores the low bits of a number, and leaves the bits around the field alone.
    pub fn write(self, bytes: &mut [u8], value: i128) {
        let word = self.word(bytes) & !self.mask() | (value as u128) << self.start & self.mask();
        bytes[..self.bytes()].copy_from_slice(&word.to_le_bytes()[..self.bytes()]);
    }
}

//! A format placeholder's options, packed into one word.

/// Where a padded value sits in its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Align {
    /// `<`
    Left,
    /// `^`
    Center,
    /// `>`
    Right,
}

/// The letter that ends a placeholder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Style {
    /// None.
    #[default]
    Display,
    /// `?`, which quotes a string.
    Debug,
    /// `x`
    LowerHex,
    /// `X`
    UpperHex,
    /// `b`
    Binary,
    /// `o`
    Octal,
    /// `e`
    LowerExp,
    /// `E`
    UpperExp,
}

/// A placeholder's options, with Rust's meanings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// What pads the field.
    pub fill: char,
    /// By default numbers go right, and all else left.
    pub align: Option<Align>,
    /// `+`: show the sign of a positive number.
    pub plus: bool,
    /// `#`: show the radix.
    pub alternate: bool,
    /// `0`: pad a number with zeros after its sign.
    pub zero: bool,
    /// The least number of characters.
    pub width: u16,
    /// The digits after the point, or the most characters of a string.
    pub precision: Option<u16>,
    /// The notation.
    pub style: Style,
}

impl Default for Spec {
    #[inline]
    fn default() -> Self {
        Self::unpack(0)
    }
}

impl Spec {
    /// The word that the `flan_write_*` functions take. The default packs to 0.
    pub fn pack(self) -> u64 {
        u64::from(self.width)
            | u64::from(self.precision.unwrap_or(0)) << 16
            | u64::from(self.precision.is_some()) << 32
            | u64::from(self.plus) << 33
            | u64::from(self.alternate) << 34
            | u64::from(self.zero) << 35
            | self.align.map_or(0, |align| align as u64 + 1) << 36
            | (self.style as u64) << 38
            | (self.fill as u64 ^ ' ' as u64) << 41
    }

    /// The inverse of [`Spec::pack`].
    #[inline]
    pub fn unpack(word: u64) -> Self {
        use Style::{Binary, Debug, Display, LowerExp, LowerHex, Octal, UpperExp, UpperHex};
        let aligns = [None, Some(Align::Left), Some(Align::Center), Some(Align::Right)];
        let styles = [Display, Debug, LowerHex, UpperHex, Binary, Octal, LowerExp, UpperExp];
        let bit = |index: u32| word >> index & 1 != 0;
        Self {
            width: word as u16,
            precision: bit(32).then_some((word >> 16) as u16),
            plus: bit(33),
            alternate: bit(34),
            zero: bit(35),
            align: aligns[(word >> 36 & 3) as usize],
            style: styles[(word >> 38 & 7) as usize],
            fill: char::from_u32((word >> 41) as u32 ^ ' ' as u32).unwrap_or(' '),
        }
    }
}

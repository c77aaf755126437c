//! The fewest decimal digits that read back as a given float, for the sizes that are written with no
//! exponent. It gives what Rust's own method does, several times as fast.
//!
//! Every number within half a step of the float reads back as it. Scale that interval by a power of
//! ten until it is between 1 and 10 wide. It then holds at least one integer, and at most one
//! multiple of ten: that multiple is the answer if it is there, and otherwise the nearest integer.
//! For these sizes 128 bits make all of it exact. The idea is that of Giulietti's Schubfach.

/// The magnitude `digits / 10^places`.
pub struct Decimal {
    pub digits: u64,
    pub places: usize,
}

pub const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// The biased exponent at which the last bit of an `f64` is worth 1.
pub const UNIT_EXPONENT: u32 = f64::MAX_EXP as u32 - 1 + FRACTION_BITS;

/// More would overflow a product with a 55-bit number.
const MOST_PLACES: usize = 21;

static POWERS_OF_TEN: [u128; MOST_PLACES + 1] = {
    let mut powers = [1; MOST_PLACES + 1];
    let mut index = 1;
    while index <= MOST_PLACES {
        powers[index] = 10 * powers[index - 1];
        index += 1;
    }
    powers
};

/// `magnitude` is exactly a float with `precision` bits. The result has at least one place.
#[inline]
pub fn shortest(magnitude: f64, precision: u32) -> Option<Decimal> {
    if magnitude == 0.0 {
        return Some(Decimal { digits: 0, places: 1 });
    }
    // From 2^(precision - 1) on, the step is 1 or more. Rust changes to an exponent below 1e-4, as
    // each type rounds that, so this stays clear of it.
    if !(2e-4..(1u64 << (precision - 1)) as f64).contains(&magnitude) {
        return None;
    }
    let (bits, unused) = (magnitude.to_bits(), f64::MANTISSA_DIGITS - precision);
    let fraction = bits & ((1 << FRACTION_BITS) - 1);
    // The magnitude is `mantissa / 2^shift`.
    let mantissa = (fraction | 1 << FRACTION_BITS) >> unused;
    let shift = UNIT_EXPONENT - unused - (bits >> FRACTION_BITS) as u32;

    // In quarters of a step. Below a power of two the steps are half as long.
    let (below, above) = (if fraction == 0 { 1 } else { 2 }, 2);
    // 1233 / 4096 is just under log10(2), so this is right or one too few.
    let mut places = (shift as usize * 1233).div_ceil(4096);
    let one = 4u128 << shift;
    places += usize::from(POWERS_OF_TEN[places] * (below + above) < one);
    let scale = POWERS_OF_TEN[places];
    let exact = u128::from(4 * mantissa) * scale;
    // The ends have more places than these, so it does not matter whether they count.
    let [low, high] = [exact - below * scale, exact + above * scale];
    let [low, nearest, high] = [low, exact + one / 2, high].map(|it| (it >> (shift + 2)) as u64);

    let mut digits = high / 10 * 10;
    if digits <= low {
        return Some(Decimal { digits: nearest.max(low + 1), places });
    }
    for (zeros, power) in [(8, 100_000_000), (8, 100_000_000), (4, 10_000), (2, 100), (1, 10)] {
        if places > zeros && digits.is_multiple_of(power) {
            (digits, places) = (digits / power, places - zeros);
        }
    }
    Some(Decimal { digits, places })
}

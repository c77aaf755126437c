//! Division by a constant as a multiplication, after Granlund and Montgomery, "Division by invariant
//! integers using multiplication".

/// The least `shift` from `least` on, and with it `ceil(2^shift / divisor)`, such that
/// `n * multiplier >> shift` is `n / divisor` for every `n` up to `2^bits`. The divisor is not a
/// power of two; the multiplier has at most `bits + 1` bits.
pub fn reciprocal(divisor: u64, bits: u32, least: u32) -> (u128, u32) {
    let divisor = u128::from(divisor);
    let mut shift = least.max(bits);
    loop {
        // The divisor does not divide 2^shift, so taking 1 off that changes no quotient.
        let power_less_one = u128::MAX >> (128 - shift);
        let excess = divisor - 1 - power_less_one % divisor;
        if excess < 1 << (shift - bits) {
            return (power_less_one / divisor + 1, shift);
        }
        shift += 1;
    }
}

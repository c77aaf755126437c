//! The values at which code generators go wrong.

use crate::conformance::interpret::float_bits;
use crate::ir::Type;

/// Distinct values of a type, the most telling first.
pub(super) fn edges(ty: Type) -> Vec<u64> {
    let mut values = Vec::new();
    for bits in if ty.is_float() { floats(ty) } else { integers(ty) } {
        if !values.contains(&ty.truncate(bits)) {
            values.push(ty.truncate(bits));
        }
    }
    values
}

/// Besides the limits: those of short immediates, of shift counts, and awkward divisors.
fn integers(ty: Type) -> Vec<u64> {
    let (width, least) = (i64::from(ty.bits()), ty.sign_extend(1 << (ty.bits() - 1)));
    let values = [
        0,
        1,
        -1,
        least,
        !least,
        127,
        128,
        -128,
        0x7FFF_FFFF,
        0x8000_0000,
        -0x8000_0001,
        2,
        3,
        7,
        10,
        -2,
        -7,
        least + 1,
        width - 1,
        width,
        width + 1,
        255,
        0xFFFF_FFFF,
        1 << 32,
        0x5A3C_96E1_C3A5_7B19,
    ];
    values.map(|value| value as u64).into()
}

fn floats(ty: Type) -> Vec<u64> {
    let (largest, least_normal) = match ty {
        Type::F32 => (f32::MAX.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::MAX, f64::MIN_POSITIVE),
    };
    let infinity = f64::INFINITY;
    let values = [
        0.0,
        -0.0,
        1.0,
        f64::NAN,
        infinity,
        -infinity,
        -1.0,
        0.1,
        2.0,
        -0.5,
        3.0,
        -2.5,
        largest,
        -largest,
        least_normal,
    ];
    let negative_nan_with_payload = float_bits(ty, -f64::NAN) | 5;
    values
        .map(|value| float_bits(ty, value))
        .into_iter()
        .chain([1, negative_nan_with_payload])
        .collect()
}

/// The edges, and also the values where a conversion rounds or saturates.
pub(super) fn conversion_edges(ty: Type) -> Vec<u64> {
    let mut values = edges(ty);
    if ty.is_float() {
        for power in [7, 8, 15, 16, 23, 31, 32, 52, 63, 64] {
            let limit = 2f64.powi(power);
            for near in [limit, -limit, limit - 0.5, -limit - 1.0] {
                let bits = float_bits(ty, near);
                values.extend([bits - 1, bits, bits + 1]);
            }
        }
    } else {
        // Just past a tie, which rounding twice, or halving without care, takes the wrong way.
        let ties =
            [1 << 24 | 1, 1 << 53 | 1, 1 << 60 | 1 << 36, 1 << 63 | 1 << 39, 1 << 63 | 1 << 10];
        values
            .extend(ties.into_iter().flat_map(|tie: u64| [tie, tie + 1]).map(|it| ty.truncate(it)));
    }
    values
}

//! `sort`, for every type that `<` orders. Rust's sorts make it as fast on every backend.

use core::slice;

use super::memory::Slice;

/// # Safety
/// They are a slice of this type. The prelude never sorts an empty one, which may be nil.
unsafe fn items<'a, T>(start: *mut u8, len: usize) -> &'a mut [T] {
    // SAFETY: as the caller promises.
    unsafe { slice::from_raw_parts_mut(start.cast(), len) }
}

/// Equal integers cannot be told apart, so the faster, unstable sort is stable too.
fn sort_integers<T: Ord + Copy>(items: &mut [T], signed: bool, is_negative: fn(&T) -> bool) {
    // Negative numbers would come last. Putting them first and sorting the halves apart needs one
    // sort a width, not two.
    let mut negatives = 0;
    if signed {
        for index in 0..items.len() {
            if is_negative(&items[index]) {
                items.swap(negatives, index);
                negatives += 1;
            }
        }
    }
    let (below_zero, rest) = items.split_at_mut(negatives);
    below_zero.sort_unstable();
    rest.sort_unstable();
}

/// Sorts integers of `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_sort_integers(start: *mut u8, len: usize, size: usize, signed: bool) {
    // SAFETY: the prelude gives a slice whose elements have this size, and any bits are a number.
    unsafe {
        match size {
            1 => sort_integers::<u8>(items(start, len), signed, |&item| (item as i8) < 0),
            2 => sort_integers::<u16>(items(start, len), signed, |&item| (item as i16) < 0),
            4 => sort_integers::<u32>(items(start, len), signed, |&item| (item as i32) < 0),
            _ => sort_integers::<u64>(items(start, len), signed, |&item| (item as i64) < 0),
        }
    }
}

/// Floats that `<` does not tell apart are the two zeros, and NaNs, which go last. Both kinds are
/// set aside in their order, and the rest sort as integers.
macro_rules! sort_floats {
    ($items:expr, $float:ty, $bits:ty) => {{
        let items: &mut [$bits] = $items;
        let (mut zeros, mut nans) = (alloc::vec::Vec::new(), alloc::vec::Vec::new());
        let mut len = 0;
        for index in 0..items.len() {
            match <$float>::from_bits(items[index]) {
                0.0 => zeros.push(items[index]),
                value if value.is_nan() => nans.push(items[index]),
                _ => {
                    items[len] = items[index];
                    len += 1;
                }
            }
        }
        // Flipping a negative number's bits, and a positive one's sign, orders them as unsigned.
        const SIGN: $bits = 1 << (<$bits>::BITS - 1);
        let (numbers, _) = items.split_at_mut(len);
        numbers.iter_mut().for_each(|it| *it = if *it & SIGN != 0 { !*it } else { *it | SIGN });
        numbers.sort_unstable();
        let negatives = numbers.partition_point(|&it| it < SIGN);
        numbers.iter_mut().for_each(|it| *it = if *it & SIGN != 0 { *it ^ SIGN } else { !*it });
        items.copy_within(negatives..len, negatives + zeros.len());
        items[negatives..][..zeros.len()].copy_from_slice(&zeros);
        items[len + zeros.len()..].copy_from_slice(&nans);
    }};
}

/// Sorts floats of `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_sort_floats(start: *mut u8, len: usize, size: usize) {
    // SAFETY: the prelude gives a slice whose elements have this size, and any bits are a number.
    unsafe {
        match size {
            4 => sort_floats!(items(start, len), f32, u32),
            _ => sort_floats!(items(start, len), f64, u64),
        }
    }
}

/// Sorts strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_sort_strings(start: *mut u8, len: usize) {
    // SAFETY: they are strings.
    unsafe { items::<Slice<u8>>(start, len) }.sort_by(|left, right| (**left).cmp(right));
}

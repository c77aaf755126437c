//! Placeholders: numbers in each notation, and padding, all as Rust's `format!` has them.

use core::fmt::{self, Debug, LowerExp, UpperExp, Write};

use super::memory::borrow;
use super::output::Sink;
use super::print;
use super::shortest::{Decimal, FRACTION_BITS, UNIT_EXPONENT, shortest};
use super::text::{Text, starts_character};
use crate::abi::{Align, Spec, Style, TypeView};

/// The two digits of each number below 100.
static PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut value = 0;
    while value < 100 {
        pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
        value += 1;
    }
    pairs
};

/// The digits of a number, written from the end.
struct Digits {
    bytes: [u8; Self::ROOM],
    start: usize,
}

impl Digits {
    /// For 64 binary digits, with a sign and a radix.
    const ROOM: usize = 72;

    #[inline(always)]
    fn new() -> Self {
        Self { bytes: [0; Self::ROOM], start: Self::ROOM }
    }

    #[inline(always)]
    fn prepend<const N: usize>(&mut self, bytes: [u8; N]) {
        self.start -= N;
        self.bytes[self.start..][..N].copy_from_slice(&bytes);
    }

    #[inline(always)]
    fn decimal(&mut self, mut value: u64) {
        while value >= 100 {
            self.prepend(PAIRS[(value % 100) as usize]);
            value /= 100;
        }
        self.prepend(PAIRS[value as usize]);
        self.start += usize::from(value < 10);
    }

    #[inline(always)]
    fn binary(&mut self, mut value: u64, bits: u32, digits: &[u8; 16]) {
        loop {
            self.prepend([digits[(value & ((1 << bits) - 1)) as usize & 15]]);
            value >>= bits;
            if value == 0 {
                break;
            }
        }
    }

    /// Writes an integer in any style but an exponent's, and gives the length of its sign and
    /// radix.
    #[inline(always)]
    fn integer(&mut self, negative: bool, magnitude: u64, spec: Spec) -> usize {
        const LOWER: &[u8; 16] = b"0123456789abcdef";
        let radix = match spec.style {
            Style::LowerHex => Some((b"0x", 4, LOWER)),
            Style::UpperHex => Some((b"0x", 4, b"0123456789ABCDEF")),
            Style::Binary => Some((b"0b", 1, LOWER)),
            Style::Octal => Some((b"0o", 3, LOWER)),
            _ => None,
        };
        match radix {
            Some((_, bits, alphabet)) => self.binary(magnitude, bits, alphabet),
            None => self.decimal(magnitude),
        }
        let first_digit = self.start;
        if let Some((prefix, ..)) = radix.filter(|_| spec.alternate) {
            self.prepend(*prefix);
        }
        if negative || spec.plus {
            self.prepend(if negative { *b"-" } else { *b"+" });
        }
        first_digit - self.start
    }

    #[inline(always)]
    fn fixed_point(&mut self, negative: bool, Decimal { mut digits, places }: Decimal) -> &[u8] {
        for _ in 0..places / 2 {
            self.prepend(PAIRS[(digits % 100) as usize]);
            digits /= 100;
        }
        if places % 2 == 1 {
            self.prepend([b'0' + (digits % 10) as u8]);
            digits /= 10;
        }
        if places > 0 {
            self.prepend(*b".");
        }
        self.decimal(digits);
        if negative {
            self.prepend(*b"-");
        }
        self.as_bytes()
    }

    #[inline(always)]
    fn as_bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

fn has_exponent(spec: Spec) -> bool {
    matches!(spec.style, Style::LowerExp | Style::UpperExp)
}

/// Writes an integer, unpadded, and gives the length of its sign and radix.
pub fn integer(
    text: &mut Text,
    negative: bool,
    magnitude: u64,
    spec: Spec,
) -> Result<usize, fmt::Error> {
    let mut digits = Digits::new();
    let prefix = digits.integer(negative, magnitude, spec);
    if has_exponent(spec) {
        text.write(&digits.as_bytes()[..prefix])?;
        notation(text, magnitude, spec)?;
    } else {
        text.write(digits.as_bytes())?;
    }
    Ok(prefix)
}

/// Writes a float, unpadded, and gives the length of its sign.
pub fn float<T>(text: &mut Text, value: T, spec: Spec) -> Result<usize, fmt::Error>
where
    T: Copy + Into<f64> + Debug + LowerExp + UpperExp,
{
    let wide: f64 = value.into();
    let (negative, is_number) = (wide.is_sign_negative(), !wide.is_nan());
    if spec.plus && is_number && !negative {
        text.write(b"+")?;
    }
    let decimal = match spec.precision {
        _ if has_exponent(spec) => None,
        Some(places) => {
            scale(wide.abs(), places).map(|digits| Decimal { digits, places: places.into() })
        }
        None => shortest(wide.abs(), precision_of::<T>()),
    };
    match decimal {
        Some(decimal) => text.write(Digits::new().fixed_point(negative, decimal))?,
        None => notation(text, value, spec)?,
    }
    Ok(usize::from(is_number && (negative || spec.plus)))
}

fn precision_of<T>() -> u32 {
    if size_of::<T>() == size_of::<f32>() { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS }
}

/// `magnitude` times ten to the `places`, rounded to even, if 128 bits are enough to be exact. They
/// nearly always are, and this is several times as fast as the general method.
fn scale(magnitude: f64, places: u16) -> Option<u64> {
    let bits = magnitude.to_bits();
    // The magnitude is `mantissa / 2^shift`.
    let shift @ 1..128 = UNIT_EXPONENT as i32 - (bits >> FRACTION_BITS) as i32 else { return None };
    let mantissa = bits & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
    let product = u128::from(mantissa) * u128::from(10u64.checked_pow(places.into())?);
    let (whole, rest, half) = (product >> shift, product & ((1 << shift) - 1), 1 << (shift - 1));
    u64::try_from(whole + u128::from(rest > half || (rest == half && whole & 1 == 1))).ok()
}

fn notation(text: &mut Text, value: impl Debug + LowerExp + UpperExp, spec: Spec) -> fmt::Result {
    // Rust counts the digit before the point too, in 16 bits.
    const MOST_DIGITS: usize = u16::MAX as usize - 1;
    match (spec.style, spec.precision.map(usize::from)) {
        (Style::LowerExp, None) => write!(text, "{value:e}"),
        (Style::UpperExp, None) => write!(text, "{value:E}"),
        (Style::LowerExp, Some(digits)) => write!(text, "{value:.*e}", digits.min(MOST_DIGITS)),
        (Style::UpperExp, Some(digits)) => write!(text, "{value:.*E}", digits.min(MOST_DIGITS)),
        (_, None) => write!(text, "{value:?}"),
        (_, Some(digits)) => write!(text, "{value:.digits$?}"),
    }
}

#[inline]
fn repeat(sink: Sink, fill: char, count: usize) {
    const AT_ONCE: usize = 32;
    match (count, u8::try_from(fill)) {
        (0, _) => {}
        (..=AT_ONCE, Ok(ascii @ ..0x80)) => sink.write(&[ascii; AT_ONCE][..count]),
        _ => (0..count).for_each(|_| sink.write(fill.encode_utf8(&mut [0; 4]).as_bytes())),
    }
}

/// Writes `body` in its field. For a number, `prefix` is the length of what comes before any zeros.
#[inline(always)]
fn pad(sink: Sink, body: &[u8], spec: Spec, prefix: Option<usize>) {
    let width = usize::from(spec.width);
    let missing = match prefix {
        Some(_) => width.saturating_sub(body.len()),
        None => width - body.iter().filter(|byte| starts_character(byte)).take(width).count(),
    };
    if missing == 0 {
        return sink.write(body);
    }
    if let Some(prefix) = prefix.filter(|_| spec.zero) {
        sink.write(&body[..prefix]);
        repeat(sink, '0', missing);
        return sink.write(&body[prefix..]);
    }
    let before = match spec.align.unwrap_or(prefix.map_or(Align::Left, |_| Align::Right)) {
        Align::Left => 0,
        Align::Center => missing / 2,
        Align::Right => missing,
    };
    repeat(sink, spec.fill, before);
    sink.write(body);
    repeat(sink, spec.fill, missing - before);
}

/// Renders a value, then pads it. `render` gives a number's prefix, as `pad` takes it.
#[inline]
fn write_field(
    sink: Sink,
    spec: u64,
    render: impl FnOnce(&mut Text, Spec) -> Result<Option<usize>, fmt::Error>,
) {
    let spec = Spec::unpack(spec);
    let mut text = Text::unlimited();
    let Ok(prefix) = render(&mut text, spec) else {
        let bytes = text.len() as i64;
        drop(text);
        super::conditions::out_of_memory(crate::abi::Site(0), bytes)
    };
    pad(sink, &text, spec, prefix);
}

#[inline(always)]
fn write_integer(sink: Sink, negative: bool, magnitude: u64, spec: u64) {
    #[inline(never)]
    fn with_options(sink: Sink, negative: bool, magnitude: u64, packed: u64) {
        let spec = Spec::unpack(packed);
        if has_exponent(spec) {
            return write_field(sink, packed, |text, _| {
                integer(text, negative, magnitude, spec).map(Some)
            });
        }
        let mut digits = Digits::new();
        let prefix = digits.integer(negative, magnitude, spec);
        pad(sink, digits.as_bytes(), spec, Some(prefix));
    }
    if spec != 0 {
        return with_options(sink, negative, magnitude, spec);
    }
    let mut digits = Digits::new();
    digits.integer(negative, magnitude, Spec::default());
    sink.write(digits.as_bytes());
}

#[inline(always)]
fn write_float<T>(sink: Sink, value: T, spec: u64)
where
    T: Copy + Into<f64> + Debug + LowerExp + UpperExp,
{
    let wide: f64 = value.into();
    match (spec == 0).then(|| shortest(wide.abs(), precision_of::<T>())).flatten() {
        Some(decimal) => sink.write(Digits::new().fixed_point(wide.is_sign_negative(), decimal)),
        None => write_field(sink, spec, |text, spec| float(text, value, spec).map(Some)),
    }
}

entry! {
    /// Writes a signed integer.
    unsafe fn flan_write_int(sink: Sink, value: i64, spec: u64) {
        write_integer(sink, value < 0, value.unsigned_abs(), spec);
    }
}

entry! {
    /// Writes an unsigned integer.
    unsafe fn flan_write_uint(sink: Sink, value: u64, spec: u64) {
        write_integer(sink, false, value, spec);
    }
}

entry! {
    /// Writes an `f64`.
    unsafe fn flan_write_f64(sink: Sink, value: f64, spec: u64) {
        write_float(sink, value, spec);
    }
}

entry! {
    /// Writes an `f32`.
    unsafe fn flan_write_f32(sink: Sink, value: f32, spec: u64) {
        write_float(sink, value, spec);
    }
}

#[inline(never)]
fn write_string_with_options(sink: Sink, string: &[u8], packed: u64) {
    let spec = Spec::unpack(packed);
    if spec.style == Style::Debug {
        return write_field(sink, packed, |text, _| {
            print::string_literal(text, string).map(|()| None)
        });
    }
    let mut starts = (0..string.len()).filter(|&index| starts_character(&string[index]));
    let end = spec.precision.and_then(|characters| starts.nth(characters.into()));
    let shown = &string[..end.unwrap_or(string.len())];
    if sink.holds(shown) {
        write_field(sink, packed, |text, _| text.write(shown).map(|()| None));
    } else {
        pad(sink, shown, spec, None);
    }
}

entry! {
    /// Writes a string.
    unsafe fn flan_write_string(sink: Sink, bytes: *const u8, len: usize, spec: u64) {
        // SAFETY: it is a string.
        let string = unsafe { borrow(bytes, len) };
        match spec {
            0 => sink.write(string),
            _ => write_string_with_options(sink, string, spec),
        }
    }
}

entry! {
    /// Writes a value of any type. The width is the whole's; the other options reach its numbers.
    unsafe fn flan_write_value(sink: Sink, value: *const u8, descriptor: *const u8, spec: u64) {
        // SAFETY: the descriptor is the value's.
        write_field(sink, spec, |text, spec| unsafe {
            print::value(text, value, TypeView::from_raw(descriptor), spec).map(|()| None)
        });
    }
}

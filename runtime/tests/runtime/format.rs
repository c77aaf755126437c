//! Placeholders are specified as Rust's, so Rust is the oracle.

use flan_runtime::abi::{Align, Spec, Style};

use crate::compiled::*;

fn written(write: impl FnOnce(&mut VecHeader)) -> String {
    let mut sink = VecHeader { items: 1, ..VecHeader::default() };
    write(&mut sink);
    // SAFETY: the runtime wrote that many bytes there.
    let bytes = unsafe { std::slice::from_raw_parts(sink.items as *const u8, sink.len) };
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Checks each placeholder, given as Rust writes it and as the options that differ from the
/// default.
macro_rules! check {
    ($write:expr, $value:expr, $($text:literal { $($option:ident: $setting:expr),* })*) => {$({
        let spec = Spec { $($option: $setting,)* ..Spec::default() }.pack();
        let actual = written(|sink| $write(sink, $value, spec));
        assert_eq!(actual, format!($text, $value), $text, $value);
    })*};
}

#[test]
fn integers() {
    let mut random = fastrand::Rng::with_seed(1);
    let edges = [0, 9, 10, 99, 100, -1, i64::MIN, i64::MAX];
    for value in edges.into_iter().chain((0..500).map(|_| random.i64(..) >> random.u32(..64))) {
        check!(flan_write_int, value,
            "{}" {}
            "{:8}" { width: 8 }
            "{:+}" { plus: true }
            "{:040}" { zero: true, width: 40 }
            "{:<08}" { zero: true, width: 8, align: Some(Align::Left) }
            "{:é^9}" { fill: 'é', width: 9, align: Some(Align::Center) }
            "{:12.2e}" { width: 12, precision: Some(2), style: Style::LowerExp }
        );
        check!(flan_write_uint, value as u64,
            "{}" {}
            "{:08x}" { zero: true, width: 8, style: Style::LowerHex }
            "{:#012X}" { zero: true, alternate: true, width: 12, style: Style::UpperHex }
            "{:+#b}" { plus: true, alternate: true, style: Style::Binary }
            "{:#8o}" { alternate: true, width: 8, style: Style::Octal }
        );
    }
}

#[test]
fn floats() {
    let mut random = fastrand::Rng::with_seed(2);
    let edges = [0.0, -0.0, 0.5, 2.5, 1e15, 1e16, 1e-5, f64::MAX, f64::INFINITY, -f64::NAN];
    let others = (0..3000).map(|index| match index % 3 {
        0 => f64::from_bits(random.u64(..)),
        1 => (random.f64() - 0.5) * 10f64.powi(random.i32(-12..20)),
        _ => f64::from(random.i32(-4000..4000)) / f64::from(1 << random.u32(..12)),
    });
    for value in edges.into_iter().chain(others) {
        check!(flan_write_f64, value,
            "{:?}" {}
            "{:.0}" { precision: Some(0) }
            "{:.2}" { precision: Some(2) }
            "{:.9}" { precision: Some(9) }
            "{:.19}" { precision: Some(19) }
            "{:.400}" { precision: Some(400) }
            "{:+012.3}" { plus: true, zero: true, width: 12, precision: Some(3) }
            "{:<12?}" { width: 12, align: Some(Align::Left) }
            "{:E}" { style: Style::UpperExp }
        );
        check!(flan_write_f32, value as f32, "{:?}" {} "{:9.3}" { width: 9, precision: Some(3) });
    }
}

#[test]
fn strings() {
    fn write(sink: &mut VecHeader, text: &str, spec: u64) {
        // SAFETY: it is a string.
        unsafe { flan_write_string(sink, text.as_ptr(), text.len(), spec) }
    }
    for value in ["", "ab", "größe", "a \"b\"\n\t\\\0\u{1b}", &"long ".repeat(100)] {
        check!(write, value,
            "{}" {}
            "{:7}" { width: 7 }
            "{:07}" { width: 7, zero: true }
            "{:*>7.3}" { fill: '*', align: Some(Align::Right), width: 7, precision: Some(3) }
            "{:?}" { style: Style::Debug }
        );
    }
}

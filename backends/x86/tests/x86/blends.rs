//! A select of floats by a float comparison becomes a mask, a minimum or a maximum, by its arms.

use std::fmt::Write;

use flan_plugin_api::conformance::Suite;

type Comparison = fn(&f64, &f64) -> bool;

const CONDITIONS: [(&str, Comparison); 6] = [
    ("eq", f64::eq),
    ("ne", f64::ne),
    ("lt", f64::lt),
    ("le", f64::le),
    ("gt", f64::gt),
    ("ge", f64::ge),
];
const VALUES: [f64; 5] = [-1.5, -0.0, 0.0, 2.0, f64::NAN];

#[test]
fn float_selects_keep_nans_and_signed_zeros() {
    let mut text = String::new();
    for ty in ["f32", "f64"] {
        let arms =
            ["%a".into(), "%b".into(), "%c".into(), format!("{ty} 0.0"), format!("{ty} -0.0")];
        for (condition, holds) in CONDITIONS {
            for (first, second) in (0..25).map(|pair| (pair / 5, pair % 5)) {
                let name = format!("{ty}_{condition}_{first}_{second}");
                let _ = writeln!(
                    text,
                    "function c @{name}(%a: {ty}, %b: {ty}, %c: {ty}) -> {ty} {{
                        %test = compare {condition} %a, %b
                        %chosen: {ty} = select %test, {}, {}  return %chosen }}",
                    arms[first], arms[second]
                );
                for (a, b) in VALUES.into_iter().flat_map(|a| VALUES.map(|b| (a, b))) {
                    let chosen = [a, b, 7.0, 0.0, -0.0][if holds(&a, &b) { first } else { second }];
                    let _ = writeln!(text, "; run: @{name}({a:?}, {b:?}, 7.0) == {chosen:?}");
                }
            }
        }
    }
    crate::assert_passes(Suite::empty().with_case("blends", &text));
}

//! Where two values of one type first differ, for those that are too large to be shown whole.

use super::summary::{Value, read};
use crate::abi::ShapeView;

const PART_BYTES: usize = 200;
/// How much of a string is shown on each side of the difference.
const CONTEXT_BYTES: usize = 30;
/// Values that contain themselves end here.
const MAX_DEPTH: usize = 64;

pub struct Difference {
    /// As in `.cells[3].hp`.
    pub path: String,
    pub sides: [String; 2],
}

pub fn first_difference(values: [Value<'_>; 2]) -> Option<Difference> {
    search(values, 0)
}

fn search(values @ [left, right]: [Value<'_>; 2], depth: usize) -> Option<Difference> {
    let shown = |path: &str, sides: [String; 2]| {
        (sides[0] != sides[1]).then(|| Difference { path: path.into(), sides })
    };
    let inside = |step: &dyn Fn() -> String, parts| {
        let found = search(parts, depth + 1)?;
        Some(Difference { path: step() + &found.path, ..found })
    };
    if matches!(left.ty.shape(), ShapeView::String) {
        return in_strings(values);
    }
    if let (Some(a), Some(b), ..MAX_DEPTH) = (left.elements(), right.elements(), depth) {
        let differs = |index| inside(&|| format!("[{index}]"), [a.at(index), b.at(index)]);
        return (0..a.count.min(b.count))
            .find_map(differs)
            .or_else(|| shown("", [a, b].map(|it| format!("{} elements", it.count))));
    }
    let [a, b] = values.map(|it| it.variant().map(|variant| variant.tag()));
    match left.fields().filter(|_| a == b && depth < MAX_DEPTH) {
        Some(mut fields) => fields.find_map(|field| {
            let step = || format!(".{}", field.name());
            match field.bits() {
                Some(_) => shown(&step(), values.map(|it| it.field_within(field, PART_BYTES))),
                None => inside(&step, values.map(|it| it.field(field))),
            }
        }),
        None => shown("", values.map(|it| it.within(PART_BYTES))),
    }
}

fn in_strings(values: [Value<'_>; 2]) -> Option<Difference> {
    let [a, b] = values.map(|it| read::<[usize; 2]>(it.address));
    let strings = [a?, b?];
    let byte = |[start, len]: [usize; 2], index: usize| {
        (index < len).then(|| read::<u8>(start.wrapping_add(index))).flatten()
    };
    let longest = strings[0][1].max(strings[1][1]);
    let index = (0..longest).find(|&index| byte(strings[0], index) != byte(strings[1], index))?;
    let from = index.saturating_sub(CONTEXT_BYTES);
    let sides = strings.map(|[start, len]| {
        let part = [start.wrapping_add(from), len.min(index + CONTEXT_BYTES) - from];
        Value { address: &raw const part as usize, ..values[0] }.within(2 * PART_BYTES)
    });
    Some(Difference { path: format!("[{index}]"), sides })
}

//! Switches of each shape that a backend may treat differently.

use super::edges::edges;
use super::{Case, INTEGERS, Writer, case, constant, emit};
use crate::ir::Type;

pub(super) fn add_cases(cases: &mut Vec<Case>) {
    cases.extend(INTEGERS.map(|ty| case(format!("switch/{ty}"), move |out| switches(out, ty))));
}

fn switches(out: &mut Writer, ty: Type) {
    let sign = 1u64 << (ty.bits() - 1);
    let shapes: [(&str, Vec<u64>); 8] = [
        ("empty", vec![]),
        ("single", vec![5]),
        ("dense", (0..12).collect()),
        ("holes", (20..60).filter(|case| case % 7 != 3).collect()),
        ("around_zero", (-6..6).map(|case: i64| case as u64).collect()),
        ("around_sign", (sign - 6..sign + 6).collect()),
        ("sparse", edges(ty)),
        ("clusters", (0..300).map(|n| n / 20 * 0x1_0001_0119 + n % 20).collect()),
    ];
    for (name, cases) in shapes {
        let mut cases: Vec<u64> = cases.into_iter().map(|case| ty.truncate(case)).collect();
        cases.sort_unstable();
        cases.dedup();
        // Some cases share a target, and one shares the default's.
        let targets = cases.len().min(29);
        emit!(out, "function c @{name}(%x: {ty}) -> {ty} {{ switch %x, target{targets}");
        for (index, case) in cases.iter().enumerate() {
            emit!(out, ", {case} -> target{}", index % (targets + 1));
        }
        for target in 0..=targets {
            let addend = constant(ty, target as u64 * 3 + 1);
            emit!(out, "target{target}: %r{target} = add %x, {addend}  return %r{target}");
        }
        emit!(out, "}}");
        // With only the low half right, a value is out of range however it is truncated.
        let steps = [0, 1, u64::MAX, 1 << (ty.bits() / 2)];
        let near = cases.iter().flat_map(|case| steps.map(|step| case.wrapping_add(step)));
        near.chain(edges(ty)).for_each(|value| out.call(name, &[ty.truncate(value)]));
    }
}

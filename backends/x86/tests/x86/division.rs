//! Division by a constant against the processor's own division, where reciprocals go wrong first.

use std::fmt::Write;

use fastrand::Rng;
use flan_plugin_api::conformance::Suite;
use flan_plugin_api::ir::Type;

/// A function that counts disagreements over `count` dividends from `first`, `step` apart.
fn checker(name: &str, ty: Type, divisor: i64) -> String {
    let mut text = format!(
        "function c @{name}(%divisor: {ty}, %first: {ty}, %step: {ty}, %count: i64) -> i64 {{
            jump top(%first, %count, i64 0)
         top(%n: {ty}, %left: i64, %wrong0: i64):\n"
    );
    for (index, opcode) in ["sdiv", "udiv", "srem", "urem"].into_iter().enumerate() {
        let next = index + 1;
        let _ = writeln!(
            text,
            "%fast{index} = {opcode} %n, {ty} {divisor}  %slow{index} = {opcode} %n, %divisor
             %differs{index} = compare ne %fast{index}, %slow{index}
             %one{index}: i64 = zext %differs{index}  %wrong{next} = add %wrong{index}, %one{index}"
        );
    }
    text + "%next = add %n, %step  %fewer = sub %left, i64 1  %more = compare ne %fewer, i64 0
            branch %more, top(%next, %fewer, %wrong4), done  done: return %wrong4 }\n"
}

#[test]
fn constant_divisors_agree_with_the_processor() {
    let mut random = Rng::with_seed(1);
    let mut suite = Suite::empty();
    for ty in [Type::I8, Type::I16, Type::I32, Type::I64] {
        let near_powers =
            (1..ty.bits()).flat_map(|power| [-1, 0, 1].map(|it| (1i64 << power).wrapping_add(it)));
        let mut divisors: Vec<i64> = (1..=128).chain(near_powers).collect();
        divisors.extend((0..100).map(|_| (random.i64(..) >> random.u32(..60)) | 1));
        let signed = |value: i64| ty.sign_extend(value as u64);
        let mut text = String::new();
        let both_signs = divisors.iter().flat_map(|&it| [it, it.wrapping_neg()]).map(signed);
        for (index, divisor) in both_signs.enumerate() {
            text += &checker(&format!("f{index}"), ty, divisor);
            // Errors grow with the dividend, and show first beside a multiple of the divisor.
            let (magnitude, all) = (divisor.unsigned_abs(), ty.truncate(u64::MAX));
            let last_multiple = |limit: u64, of: u64| (limit - limit % of) as i64;
            let greatest = last_multiple(all / 2, magnitude);
            let unsigned = last_multiple(all, ty.truncate(divisor as u64));
            let centres = [0, (all / 2) as i64, greatest, -greatest, unsigned];
            let runs = centres.map(|centre| (signed(centre.wrapping_sub(128)), 1));
            for (first, step) in runs.into_iter().chain([(0, signed(random.i64(..)))]) {
                let _ = writeln!(text, "; run: @f{index}({divisor}, {first}, {step}, 256) == 0");
            }
        }
        suite = suite.with_case(&format!("division/{ty}"), &text);
    }
    crate::assert_passes(suite);
}

//! A loop's guard counts its turns right, and sees what wraps, near the ends of every integer type.

use fastrand::Rng;
use flan_plugin_api::conformance::interpret::address_of;
use flan_plugin_api::ir::{self, Type};

use crate::program::{Settings, optimize_as};
use crate::vectorized::compare;

const LENGTH: i64 = 100;
const RUNS: usize = 24;

/// A loop that stores something made of its counter. If it misses its limit, a check ends it.
fn counting(ty: Type, condition: &str, step: i64, stored: &str) -> String {
    format!(
        "import function @fail data @memory size {} align 8 writable
        function @count(%items: ptr, %start: {ty}, %limit: {ty}) -> {ty}, i64 {{
            jump top(%start, i64 0)
        top(%i: {ty}, %index: i64):
            %outside = compare uge %index, i64 {LENGTH}
            fail_if %outside, @fail(%index, ptr 0)
            {stored}
            %at = element %items, %index, 4
            store [%at], %stored
            %next = add %i, {ty} {step}
            %after = add %index, i64 1
            %more = compare {condition} %next, %limit
            branch %more, top(%next, %after), done
        done:
            return %i, %after
        }}",
        4 * LENGTH
    )
}

#[test]
fn counters_near_the_ends_of_their_types() {
    let mut random = Rng::with_seed(0);
    let bodies = [
        (Type::I8, "%stored: i32 = sext %i"),
        (Type::I16, "%stored: i32 = zext %i"),
        (Type::I32, "%wide: i64 = sext %i %stored: f32 = sint_to_float %wide"),
        (Type::I32, "%wide: i64 = zext %i %high = ushr %wide, i64 8 %stored: i32 = trunc %high"),
        (Type::I64, "%stored: f32 = sint_to_float %i"),
        (Type::I64, "%stored: f32 = uint_to_float %i"),
    ];
    let upwards = ["lt", "le", "ult", "ule", "ne"].map(|it| [(it, 1), (it, 3)]);
    let downwards = ["gt", "ge", "ugt", "uge", "ne"].map(|it| [(it, -1), (it, -3)]);
    for (ty, stored) in bodies {
        let mut vectorized = false;
        for (condition, step) in [upwards, downwards].concat().concat() {
            let mut module = ir::parse(&counting(ty, condition, step, stored)).unwrap();
            let mut optimized = optimize_as(&module, Settings::default());
            let items = address_of(module.data[0].symbol);
            for _ in 0..RUNS {
                // The limit is at or beside a point where some type wraps.
                let end = random.choice([0, 1 << (ty.bits() - 1), 1 << 31, -1 << 31]).unwrap();
                let limit = random.i64(-3..4).wrapping_add(end);
                let start = limit.wrapping_sub(random.i64(-2..LENGTH * step.abs()) * step.signum());
                let arguments = [items, ty.truncate(start as u64), ty.truncate(limit as u64)];
                vectorized |= compare([&mut module, &mut optimized], &[], &arguments, 0);
            }
        }
        assert!(vectorized, "`{stored}` never ran in vectors");
    }
}

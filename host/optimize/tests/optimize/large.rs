//! Shapes on which a quadratic or recursive pass would not finish.

use std::fmt::Write;

use flan_plugin_api::ir;

use crate::outcome;
use crate::program::optimize;

/// `template` once for each number below `count`, with `#` as the number and `^` as the next.
fn repeat(count: usize, template: &str) -> String {
    let instance =
        |n: usize| template.replace('#', &n.to_string()).replace('^', &(n + 1).to_string());
    (0..count).map(instance).collect()
}

/// Checks that the first function gives the same results after optimisation.
fn check(text: &str) {
    let module = ir::parse(text).unwrap();
    assert_eq!(ir::verify(&module), Ok(()));
    let optimized = optimize(&module);
    for argument in [0, 7, 4321] {
        let run = |module: &ir::Module| outcome::run(module, &module.functions[0], &[argument]);
        assert_eq!(run(&optimized), run(&module));
    }
}

#[test]
fn one_long_block() {
    let step = "%a# = mul %x0, i64 # %b#: i64 = load [@g] store [@g], %a# %x^ = xor %x#, %b#\n";
    let steps = repeat(50_000, step);
    check(&format!(
        "data @g size 8 align 8 writable function @f(%x0: i64) -> i64 {{ {steps} return %x50000 }}"
    ));
}

#[test]
fn a_long_chain_of_tests_with_one_exit() {
    let tests =
        repeat(20_000, "t#: %c# = compare eq %x, i64 # branch %c#, a#, t^ a#: jump done(i64 ^)\n");
    check(&format!(
        "function @f(%x: i64) -> i64 {{ jump t0 {tests} t20000: jump done(%x) done(%r: i64): return %r }}"
    ));
}

#[test]
fn a_wide_switch() {
    let (cases, arms) = (repeat(20_000, ", # -> a#"), repeat(20_000, "a#: jump done(i64 ^)\n"));
    check(&format!(
        "function @f(%x: i64) -> i64 {{ switch %x, a0 {cases} {arms} done(%r: i64): return %r }}"
    ));
}

#[test]
fn many_slots_across_many_joins() {
    let slots = repeat(10_000, "slot $s# size 8 align 8\n");
    let stores = repeat(
        10_000,
        "store [$s#], %x %c# = compare lt %x, i64 # branch %c#, a#, b# a#: store [$s#], i64 # jump b# b#:\n",
    );
    let loads = repeat(10_000, "%v#: i64 = load [$s#] %t^ = add %t#, %v#\n");
    check(&format!(
        "function @f(%x: i64) -> i64 {{ {slots} %t0 = neg %x {stores} {loads} return %t10000 }}"
    ));
}

#[test]
fn deeply_nested_loops() {
    let mut text = String::from("data @g size 8 align 8 writable function @f(%x: i64) {\n");
    text += "%n = and %x, i64 1\n";
    text += &repeat(
        5000,
        "jump h#(i64 0) h#(%i#: i64): %c# = compare lt %i#, %n branch %c#, b#, e# b#:\n",
    );
    text += "store [@g], %x\n";
    for n in (0..5000).rev() {
        writeln!(text, "%j{n} = add %i{n}, i64 1 jump h{n}(%j{n}) e{n}:").unwrap();
    }
    check(&(text + "return }"));
}

#[test]
fn a_deep_chain_of_calls() {
    let callers =
        repeat(20_000, "function @f#(%x: i64) -> i64 { %r: i64 = call @f^(%x) return %r }\n");
    let module = ir::parse(&(callers + "function @f20000(%x: i64) -> i64 { return %x }")).unwrap();
    let optimized = optimize(&module);
    assert!(!optimized.functions[19_995].to_string().contains("call"));
}

#[test]
fn inlining_that_would_double_at_every_level() {
    let level = "function @std/f#(%x: i64) -> i64 { %a: i64 = call @std/f^(%x) %b: i64 = call @std/f^(%a) return %b }\n";
    let last = "function @std/f60(%x: i64) -> i64 { %r = mul %x, %x return %r }";
    let optimized = optimize(&ir::parse(&(repeat(60, level) + last)).unwrap());
    assert!(optimized.functions.iter().all(|function| function.insts.len() < 1000));
}

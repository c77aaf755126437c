//! Functions far beyond the usual size: past the live sets' bits, short jumps and small frames.

use flan_backend_x86::X86;
use flan_plugin_api::conformance::Suite;
use flan_plugin_api::{Backend, Options, ir};

fn joined(count: i64, separator: &str, item: impl Fn(i64) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// Each turn of a loop passes every parameter on to its neighbour: one cycle of moves in memory.
fn rotation(count: i64, turns: i64) -> String {
    let firsts = joined(count, ", ", |index| format!("i64 {index}"));
    let parameters = joined(count, ", ", |index| format!("%v{index}: i64"));
    let rotated = joined(count, ", ", |index| format!("%v{}", (index + 1) % count));
    let sum = joined(count, "\n", |index| {
        format!(
            "%m{index} = mul %v{index}, i64 {index}  %s{} = add %s{index}, %m{index}",
            index + 1
        )
    });
    let expected: i64 = (0..count).map(|index| (index + turns) % count * index).sum();
    format!(
        "function c @f(%turns: i64) -> i64 {{ jump top(%turns, {firsts})
         top(%left: i64, {parameters}):
            %fewer = sub %left, i64 1  %more = compare ge %fewer, i64 0
            branch %more, top(%fewer, {rotated}), done
         done: %s0: i64 = constant 0 {sum} return %s{count} }}
         ; run: @f({turns}) == {expected}"
    )
}

/// Each value is made before a loop of its own, and all of them are live to the end.
fn many_loops(count: i64) -> String {
    let loops = joined(count, "\n", |index| {
        format!(
            "%v{index} = add %x, i64 {index}  jump top{index}(i64 0)
             top{index}(%i{index}: i64): %j{index} = add %i{index}, i64 1
             %c{index} = compare lt %j{index}, %v{index}
             branch %c{index}, top{index}(%j{index}), next{index}  next{index}:"
        )
    });
    let sum = joined(count, "\n", |index| format!("%s{} = add %s{index}, %j{index}", index + 1));
    let expected: i64 = (0..count).map(|index| index + 1).sum();
    format!(
        "function c @f(%x: i64) -> i64 {{ {loops} %s0: i64 = constant 0 {sum} return %s{count} }}
         ; run: @f(1) == {expected}"
    )
}

/// Dense runs of cases, far apart, whose arms all meet again.
fn wide_switch(count: i64) -> String {
    let case = |index: i64| index + index / 100 * 100_000;
    let cases = joined(count, ", ", |index| format!("{} -> arm{index}", case(index)));
    let arms = joined(count, "\n", |index| {
        format!("arm{index}: %r{index} = sub %x, i64 {index}  jump join(%r{index})")
    });
    let runs = joined(count, "\n", |index| {
        format!("; run: @f({}) == {}", case(index), case(index) - index)
    });
    format!(
        "function c @f(%x: i64) -> i64 {{ switch %x, other, {cases}
         {arms} other: jump join(i64 -1)  join(%r: i64): return %r }}
         ; run: @f(100) == -1\n{runs}"
    )
}

#[test]
fn huge_functions_work() {
    let suite = Suite::empty()
        .with_case("rotation", &rotation(10_000, 7))
        .with_case("many loops", &many_loops(10_000))
        .with_case("wide switch", &wide_switch(5_000));
    crate::assert_passes(suite);
}

#[test]
fn a_frame_too_large_to_address_is_refused() {
    let slots = joined(3, " ", |index| format!("slot $s{index} size 1000000000 align 8"));
    let text = format!("function @f() {{ {slots} store [$s2 + 0], i8 1 return }}");
    let module = ir::parse(&text).expect("it parses");
    let error = crate::alone(|| X86.compile(&module, &Options::default())).expect_err("too large");
    assert_eq!(error.symbol, Some(module.functions[0].symbol));
    assert!(error.message.contains("needs 3000000000 bytes of stack"), "{error}");
}

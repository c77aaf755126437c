//! An interpreter's loop, whose header is copied to the end of each case.

use flan_plugin_api::Cpu;
use flan_plugin_api::conformance::Suite;

const MACHINE: &str = r#"
    ; run: @execute(0, 6) == 8
    ; run: @execute(5, 6) == 48
    ; run: @execute(0, 3) fails 3
    import function @flan.test.fail
    local data @program size 6 align 1 bytes "\x00\x01\x02\x01\x03\x09"
    function c @execute(%start: i64, %length: i64) -> i64 {
        jump next(i64 0, %start)
    next(%counter: i64, %value: i64):
        %outside = compare uge %counter, %length
        fail_if %outside, @flan.test.fail(%counter)
        %at = element @program, %counter, 1
        %code: i8 = load [%at]
        %after = add %counter, i64 1
        switch %code, halt, 0 -> increment, 1 -> double, 2 -> double_again, 3 -> nothing
    increment:
        %more = add %value, i64 1  jump next(%after, %more)
    double:
        %twice = shl %value, i64 1  jump next(%after, %twice)
    double_again:
        %sum = add %value, %value  jump next(%after, %sum)
    nothing:
        jump next(%after, %value)
    halt:
        return %value
    }"#;

#[test]
fn each_case_dispatches_by_itself() {
    crate::assert_passes(Suite::empty().with_case("machine", MACHINE));
    let listing = crate::listings::listing(MACHINE, Cpu::V2);
    let is_indirect =
        |it: &&String| it.split_whitespace().collect::<Vec<_>>().concat().starts_with("jmpr");
    assert!(listing.iter().filter(is_indirect).count() >= 4, "{}", listing.join("\n"));
}

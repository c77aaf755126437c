//! What the optimiser is allowed to do, and what it must leave alone.

use flan_plugin_api::{Options, Output};

use crate::compile;

fn optimised(text: &str) -> String {
    let options = Options { optimize: true, output: Output::BACKEND_IR, ..Options::default() };
    String::from_utf8(compile(text, options).unwrap()).unwrap()
}

#[test]
fn a_checked_loop_loses_its_check_and_its_helper_and_is_vectorised() {
    let text = optimised(
        "import function @out_of_bounds
        local function @item(%items: ptr, %length: i64, %index: i64) -> i32 {
            %outside = compare uge %index, %length
            fail_if %outside, @out_of_bounds(%index)
            %address = element %items, %index, 4
            %item: i32 = load [%address + 0]
            return %item
        }
        function c @sum(%items: ptr, %length: i64) -> i32 {
            jump top(i64 0, i32 0)
        top(%index: i64, %total: i32):
            %more = compare lt %index, %length
            branch %more, body, done
        body:
            %item: i32 = call @item(%items, %length, %index)
            %next = add %index, i64 1
            %sum = add %total, %item
            jump top(%next, %sum)
        done:
            return %total
        }",
    );
    assert!(text.contains("load <4 x i32>"), "{text}");
    assert!(!text.contains("@item") && !text.contains("call void @out_of_bounds"), "{text}");
}

#[test]
fn what_must_fault_is_not_optimised_away() {
    let text = optimised(
        r#"local data @literal size 1 align 1 bytes "a"
        function c @write_to_literal() { store [@literal + 0], i8 1  return }
        local data @text size 1 align 1 bytes "b"
        local function @write(%to: ptr) { store [%to + 0], i8 2  return }
        function c @write_through_pointer() { call @write(@text)  return }
        function c @read_nil() -> i16 { %value: i16 = load [ptr 0 + 0]  return %value }
        hidden function @run_away(%n: i64) -> i64 {
            %deeper: i64 = call @run_away(%n)
            %sum = add %deeper, i64 1
            return %sum
        }"#,
    );
    for kept in ["store volatile i8 1", "store i8 2", "load i16, ptr null", "call i64 @run_away"] {
        assert!(text.contains(kept), "no `{kept}` in {text}");
    }
}

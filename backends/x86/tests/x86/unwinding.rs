//! glibc's `backtrace` reads `.eh_frame` and nothing else, so it stops at a frame that is not
//! described, and goes astray at one that is described wrongly.

use flan_plugin_api::conformance::Suite;

const CASE: &str = "
import function @backtrace
import function @flan.test.fail
local data @depth size 4 align 4 writable
local data @outer size 4 align 4 writable

local function c @measure() {
    slot $addresses size 1024 align 8
    %depth: i32 = call c @backtrace($addresses, i32 128)
    store [@depth + 0], %depth
    return
}

; Its frame is probed and saves registers, and it has returned once before the call that counts.
local function @descend(%left: i64) -> i64 {
    slot $large size 10000 align 8
    store [$large + 0], %left
    %negative = compare lt %left, i64 0
    branch %negative, early, on
early:
    return %left
on:
    %last = compare eq %left, i64 0
    call_if %last, @measure()
    jump top(i64 0, i64 0)
top(%turn: i64, %sum: i64):
    %fewer = sub %left, i64 1
    %below: i64 = call @descend(%fewer)
    %total = add %sum, %below
    %next = add %turn, i64 1
    %more = compare lt %next, i64 2
    branch %more, top(%next, %total), done
done:
    return %total
}

function c @frames(%extra: i64) -> i32 {
    call c @measure()
    %outer: i32 = load [@depth + 0]
    %ignored: i64 = call @descend(%extra)
    %inner: i32 = load [@depth + 0]
    %frames = sub %inner, %outer
    return %frames
}
; run: @frames(0) == 1
; run: @frames(5) == 6

; Its base case returns before the frame is made.
local function @count_down(%left: i64) -> i64 {
    %negative = compare lt %left, i64 0
    branch %negative, done(i64 0), on
on:
    %last = compare eq %left, i64 0
    call_if %last, @measure()
    %fewer = sub %left, i64 1
    %below: i64 = call @count_down(%fewer)
    %sum = add %below, %left
    jump done(%sum)
done(%result: i64):
    return %result
}

function c @late_frames(%extra: i64) -> i32, i64 {
    call c @measure()
    %outer: i32 = load [@depth + 0]
    %sum: i64 = call @count_down(%extra)
    %inner: i32 = load [@depth + 0]
    %frames = sub %inner, %outer
    return %frames, %sum
}
; run: @late_frames(4) == 5, 10

local function c @report() {
    call c @measure()
    %outer: i32 = load [@outer + 0]
    %inner: i32 = load [@depth + 0]
    %frames = sub %inner, %outer
    %wide: i64 = zext %frames
    call c @flan.test.fail(%wide)
    unreachable
}

; It has no frame until it fails.
local function @leaf(%fails: i8) {
    fail_if %fails, @report()
    return
}

function c @failure(%fails: i8) {
    call c @measure()
    %outer: i32 = load [@depth + 0]
    store [@outer + 0], %outer
    call @leaf(%fails)
    return
}
; run: @failure(1) fails 2
";

#[test]
fn an_unwinder_finds_every_frame() {
    crate::assert_passes(Suite::empty().with_case("unwinding", CASE));
}

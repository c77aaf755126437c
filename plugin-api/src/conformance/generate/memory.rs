//! Loads, stores, copies and addresses, at every width and alignment. Each function works on a
//! patterned buffer and returns a hash of all of it, so that a byte too many shows.

use super::edges::edges;
use super::{Case, TYPES, Writer, case, constant, emit};
use crate::ir::Type;

const SIZES: [u32; 30] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65, 100, 127, 128,
    129, 256, 257, 1000, 4099,
];

const BUFFER_FUNCTIONS: &str = "
local function noinline @fill(%buffer: ptr, %size: i64) {
    jump next(i64 0)
next(%index: i64):
    %at = element %buffer, %index, 1
    %square = mul %index, %index
    %pattern = urem %square, i64 251
    %byte: i8 = trunc %pattern
    %nonzero = add %byte, i8 1
    store [%at], %nonzero
    %after = add %index, i64 1
    %more = compare lt %after, %size
    branch %more, next(%after), done
done:
    return
}
local function noinline @hash(%buffer: ptr, %size: i64) -> i64 {
    jump next(i64 0, i64 0)
next(%index: i64, %hash: i64):
    %at = element %buffer, %index, 1
    %byte: i8 = load [%at]
    %wide: i64 = zext %byte
    %scaled = mul %hash, i64 1000003
    %mixed = add %scaled, %wide
    %after = add %index, i64 1
    %more = compare lt %after, %size
    branch %more, next(%after, %mixed), done
done:
    return %mixed
}";

pub(super) fn add_cases(cases: &mut Vec<Case>) {
    for ty in TYPES {
        cases.push(case(format!("load-store/{ty}"), move |out| load_and_store(out, ty)));
    }
    cases.push(case("copy".into(), |out| blocks(out, "copy %at, %source")));
    cases.push(case("copy/same".into(), |out| blocks(out, "copy %at, %at")));
    cases.push(case("zero".into(), |out| blocks(out, "zero %at")));
    cases.push(case("element".into(), element));
}

/// Writes a function in which `body` has a `$buffer`, and defines `%result`.
fn on_buffer(out: &mut Writer, parameters: &str, result: Type, size: u32, body: String) -> String {
    let name = out.fresh("memory");
    emit!(
        out,
        "function c @{name}({parameters}) -> {result}, i64 {{
            slot $buffer size {size} align 16
            call @fill($buffer, i64 {size})
            {body}
            %hash: i64 = call @hash($buffer, i64 {size})
            return %result, %hash
        }}"
    );
    name
}

fn load_and_store(out: &mut Writer, ty: Type) {
    out.exact_nans = true;
    out.line(BUFFER_FUNCTIONS.into());
    let (values, parameters) = (edges(ty), format!("%index: i64, %value: {ty}"));
    for (scale, offset) in [(1, "+ 0"), (2, "+ 127"), (4, "+ 128"), (8, "- 128"), (12, "- 129")] {
        let body = format!(
            "%at = element $buffer, %index, {scale}
            %result: {ty} = load [%at {offset}]
            store [%at {offset}], %value"
        );
        let name = on_buffer(out, &parameters, ty, 400, body);
        values.iter().zip(16..).for_each(|(&bits, index)| out.call(&name, &[index, bits]));
    }
    for (&bits, volatile) in values.iter().zip(["", "volatile"].iter().cycle()) {
        let fixed = constant(ty, bits);
        let body = format!(
            "store {volatile} [$buffer + 8], {fixed}  %result: {ty} = load {volatile} [$buffer + 8]"
        );
        let name = on_buffer(out, "", ty, 24, body);
        out.call(&name, &[]);
    }
}

fn blocks(out: &mut Writer, instruction: &str) {
    out.line(BUFFER_FUNCTIONS.into());
    for size in SIZES {
        // The parameter is live across the instruction, which may be a call.
        let body = format!(
            "%at = element $buffer, %index, 1
            %source = element %at, i64 {}, 1
            {instruction}, {size}
            %result = add %index, i64 1",
            size + 3
        );
        let name = on_buffer(out, "%index: i64", Type::I64, 2 * size + 48, body);
        [0, 1, 16].into_iter().for_each(|index| out.call(&name, &[index]));
    }
}

fn element(out: &mut Writer) {
    let indices = edges(Type::I64);
    let scales = [0, 1, 2, 3, 4, 5, 8, 9, 12, 16, 24, 40, 1000, 1 << 30, i32::MAX];
    for (scale, &fixed) in scales.into_iter().zip(indices.iter().skip(1)) {
        let name = format!("scale{scale}");
        emit!(out, "function c @{name}(%base: ptr, %index: i64) -> ptr, ptr {{");
        emit!(out, "%r = element %base, %index, {scale}");
        emit!(out, "%s = element %r, {}, {scale}  return %r, %s }}", constant(Type::I64, fixed));
        indices.iter().for_each(|&index| out.call(&name, &[0x7000_1234_5678, index]));
    }
}

//! The C convention in both directions, over random signatures. The other party is never the
//! backend itself: the machine makes the calls in, and the spy takes the calls out.

use fastrand::Rng;

use super::{Case, TYPES, Writer, case, commas, constant, emit, pick};
use crate::conformance::interpret::float_bits;
use crate::conformance::support::{SPIED_FLOATS, SPIED_RAX, SPIED_STACK, SPY_FLOATS, SPY_INTEGERS};
use crate::ir::{Literal, Type};
use crate::sysv::Registers;

const SIGNATURES: usize = 48;

pub(super) fn add_cases(cases: &mut Vec<Case>) {
    let mut add = |name: &str, write: fn(&mut Writer, &mut Rng, usize)| {
        cases.push(case(name.into(), move |out| {
            emit!(out, "import function @flan.test.spy  import function @flan.test.spied");
            let mut random = Rng::with_seed(1);
            (0..SIGNATURES).for_each(|index| write(out, &mut random, index));
        }));
    };
    add("c/parameters", parameters);
    add("c/arguments", arguments);
    cases.push(case("c/results".into(), results));
}

#[derive(Clone, Copy)]
enum Passed {
    Scalar(Type),
    ByValue { words: usize },
}

fn signature(random: &mut Rng, index: usize, types: &[Type]) -> Vec<Passed> {
    let passed = |_| match random.u8(..10) {
        0 => Passed::ByValue { words: pick(random, &[1, 2, 3, 5, 40]) },
        1..=3 => Passed::Scalar(pick(random, &[Type::F32, Type::F64])),
        _ => Passed::Scalar(pick(random, types)),
    };
    (0..index / 2).map(passed).collect()
}

fn any_value(random: &mut Rng, ty: Type) -> u64 {
    if ty.is_float() { float_bits(ty, random.f64() * 100.0) } else { ty.truncate(random.u64(..)) }
}

/// A function that hashes its parameters, every other one after a call that takes their registers.
fn parameters(out: &mut Writer, random: &mut Rng, index: usize) {
    let signature = signature(random, index, &TYPES);
    let declared = signature.iter().enumerate().map(|(n, passed)| match passed {
        Passed::Scalar(ty) => format!("%p{n}: {ty}"),
        Passed::ByValue { words } => format!("%p{n}: ptr by_value {}", words * 8),
    });
    emit!(out, "function c @takes{index}({}) -> i64 {{", commas(declared));
    if index % 2 == 1 {
        emit!(out, "call c @flan.test.spy()");
    }
    let mut hash = "i64 0".to_owned();
    let mut arguments = Vec::new();
    for (n, &passed) in signature.iter().enumerate() {
        match passed {
            Passed::Scalar(ty) => {
                hash = out.hash(&hash, ty, &format!("%p{n}"));
                arguments.push(any_value(random, ty));
            }
            Passed::ByValue { words } => {
                for offset in [0, words * 8 - 8] {
                    let word = out.value(Type::I64, format!("load [%p{n} + {offset}]"));
                    hash = out.hash(&hash, Type::I64, &word);
                }
                arguments.push(random.u64(..));
            }
        }
    }
    emit!(out, "return {hash} }}");
    out.call(&format!("takes{index}"), &arguments);
}

/// A function that calls the spy, and returns the word of its notes that it is asked for.
fn arguments(out: &mut Writer, random: &mut Rng, index: usize) {
    let signature = signature(random, index, &[Type::I32, Type::I64, Type::PTR]);
    let mut body = String::new();
    let mut operands = Vec::new();
    // For each word that the spy must see: its place in the notes, its type, its bits.
    let mut seen = Vec::new();
    let (mut registers, mut stack) = (Registers::default(), SPIED_STACK);
    for (n, &passed) in signature.iter().enumerate() {
        let mut store = |offset: usize, ty, bits| {
            body += &format!("store volatile [$s{n} + {offset}], {}\n", constant(ty, bits));
        };
        match passed {
            Passed::Scalar(ty) => {
                let bits = any_value(random, ty);
                if random.bool() {
                    operands.push(constant(ty, bits));
                } else {
                    store(0, ty, bits);
                    body += &format!("%a{n}: {ty} = load volatile [$s{n}]\n");
                    operands.push(format!("%a{n}"));
                }
                // Each count includes this argument, and so is one more than its index.
                let place = match (registers.take(&[ty]), ty.is_float()) {
                    (true, true) => SPIED_FLOATS + registers.floats(),
                    (true, false) => registers.integers(),
                    (false, _) => {
                        stack += 1;
                        stack
                    }
                };
                seen.push((place - 1, ty, bits));
            }
            Passed::ByValue { words } => {
                for word in (0..words).filter(|&word| word < 3 || word == words - 1) {
                    let bits = random.u64(..);
                    store(word * 8, Type::I64, bits);
                    seen.push((stack + word, Type::I64, bits));
                }
                stack += words;
                body += &format!("%a{n} = by_value $s{n}, {}\n", words * 8);
                operands.push(format!("%a{n}"));
            }
        }
    }
    let variadic = index.is_multiple_of(3);
    emit!(out, "function c @passes{index}(%word: i64, %mask: ptr) -> ptr, i8 {{");
    for (n, passed) in signature.iter().enumerate() {
        let size = if let Passed::ByValue { words } = passed { words * 8 } else { 8 };
        emit!(out, "slot $s{n} size {size} align 8");
    }
    let call = if index % 4 == 1 { "call_indirect" } else { "call" };
    // For a variadic callee, `al` may be anything from the number of float registers to 8.
    let (flag, least, spread) = match registers.floats() {
        floats if variadic => ("variadic", floats, 8 - floats),
        _ => ("", 0, 255),
    };
    emit!(
        out,
        "{body}{call} c {flag} @flan.test.spy({})
        %notes: ptr = call c @flan.test.spied()
        %at = element %notes, %word, 8
        %seen: i64 = load [%at]
        %wanted: i64 = bitcast %mask
        %masked = and %seen, %wanted
        %result: ptr = bitcast %masked
        %al: i8 = load [%notes + {}]
        %excess = sub %al, i8 {least}
        %al_is_right = compare ule %excess, i8 {spread}
        return %result, %al_is_right }}",
        commas(operands),
        SPIED_RAX * 8
    );
    emit!(out, "; run: @passes{index}(0, 0) == 0, 1");
    for (place, ty, bits) in seen {
        emit!(out, "; run: @passes{index}({place}, {:#x}) == {bits:#x}, 1", ty.truncate(u64::MAX));
    }
}

/// Takes each pair of types from the spy, and returns them the other way round.
fn results(out: &mut Writer) {
    emit!(out, "import function @flan.test.spy");
    let result = |ty: Type, register: usize| {
        let words = if ty.is_float() { SPY_FLOATS } else { SPY_INTEGERS };
        Literal { ty, bits: ty.truncate(words[register]) }
    };
    for first in TYPES {
        for second in TYPES {
            let name = format!("{first}_and_{second}");
            emit!(out, "function c @{name}() -> {second}, {first} {{");
            emit!(out, "%a: {first}, %b: {second} = call c @flan.test.spy()  return %b, %a }}");
            let register = usize::from(first.is_float() == second.is_float());
            emit!(out, "; run: @{name}() == {}, {}", result(second, register), result(first, 0));
        }
    }
}

//! Arithmetic, as the manual defines it. Integers are computed exactly, then wrapped.

use super::tree::{Type, Value};

/// The least and greatest value of an integer type.
pub fn range(of: &Type) -> (i128, i128) {
    match *of {
        Type::Integer { bits, signed: true } => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        Type::Integer { bits, signed: false } => (0, (1 << bits) - 1),
        _ => unreachable!("{of:?} is no integer type"),
    }
}

pub fn wrap(value: i128, of: &Type) -> i128 {
    let (least, greatest) = range(of);
    value.wrapping_sub(least).rem_euclid(greatest - least + 1) + least
}

macro_rules! float_operator {
    ($operator:expr, $a:expr, $b:expr) => {
        match ($operator, $a, $b) {
            ("-", a, None) => -a,
            ("abs", a, None) => a.abs(),
            ("sqrt", a, None) => a.sqrt(),
            ("floor", a, None) => a.floor(),
            ("ceil", a, None) => a.ceil(),
            ("round", a, None) => a.round(),
            ("min", a, Some(b)) => {
                if b < a {
                    b
                } else {
                    a
                }
            }
            ("max", a, Some(b)) => {
                if b > a {
                    b
                } else {
                    a
                }
            }
            ("+", a, Some(b)) => a + b,
            ("-", a, Some(b)) => a - b,
            ("*", a, Some(b)) => a * b,
            ("/", a, Some(b)) => a / b,
            ("%", a, Some(b)) => a % b,
            (operator, ..) => unreachable!("floats have no {operator}"),
        }
    };
}

/// The result, of type `of`; nothing for a division by zero.
pub fn apply(operator: &str, operands: &[Value], of: &Type) -> Option<Value> {
    Some(match (operator, operands) {
        ("=", [a, b]) => Value::Bool(a == b),
        ("!=", [a, b]) => Value::Bool(a != b),
        ("<" | "<=" | ">" | ">=", [a, b]) => Value::Bool(compare(operator, a, b)),
        ("not", [Value::Bool(a)]) => Value::Bool(!a),
        (_, [Value::Integer(a)]) => Value::Integer(wrap(unary(operator, *a), of)),
        (_, [Value::Integer(a), Value::Integer(b)]) => {
            Value::Integer(wrap(binary(operator, *a, *b, of)?, of))
        }
        (_, [Value::F32(a)]) => Value::F32(float_operator!(operator, *a, None::<f32>)),
        (_, [Value::F64(a)]) => Value::F64(float_operator!(operator, *a, None::<f64>)),
        (_, [Value::F32(a), Value::F32(b)]) => Value::F32(float_operator!(operator, *a, Some(*b))),
        (_, [Value::F64(a), Value::F64(b)]) => Value::F64(float_operator!(operator, *a, Some(*b))),
        _ => unreachable!("{operator} does not take {operands:?}"),
    })
}

fn compare(operator: &str, a: &Value, b: &Value) -> bool {
    let order = match (a, b) {
        (Value::Integer(a), Value::Integer(b)) => a.partial_cmp(b),
        (Value::F32(a), Value::F32(b)) => a.partial_cmp(b),
        (Value::F64(a), Value::F64(b)) => a.partial_cmp(b),
        _ => unreachable!("{a:?} and {b:?} have no order"),
    };
    order.is_some_and(|order| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    })
}

fn unary(operator: &str, a: i128) -> i128 {
    match operator {
        "-" => -a,
        "bit-not" => !a,
        "abs" => a.abs(),
        _ => unreachable!("integers have no {operator}"),
    }
}

fn binary(operator: &str, a: i128, b: i128, of: &Type) -> Option<i128> {
    let Type::Integer { bits, .. } = *of else { unreachable!("{operator} gives an integer") };
    Some(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "bit-and" => a & b,
        "bit-or" => a | b,
        "bit-xor" => a ^ b,
        "<<" => a << b.rem_euclid(bits.into()),
        ">>" => a >> b.rem_euclid(bits.into()),
        "min" => a.min(b),
        "max" => a.max(b),
        _ => unreachable!("integers have no {operator}"),
    })
}

/// Rust's `as` rounds once, saturates, and takes NaN to 0, as Flan's conversions do.
pub fn cast(value: &Value, to: &Type) -> Value {
    match (value, to) {
        (Value::Bool(a), _) => cast(&Value::Integer((*a).into()), to),
        (Value::F32(a), _) => cast(&Value::F64((*a).into()), to),
        (Value::Integer(a), Type::F32) => Value::F32(*a as f32),
        (Value::Integer(a), Type::F64) => Value::F64(*a as f64),
        (Value::Integer(a), _) => Value::Integer(wrap(*a, to)),
        (Value::F64(a), Type::F32) => Value::F32(*a as f32),
        (Value::F64(a), Type::F64) => Value::F64(*a),
        (Value::F64(a), _) => {
            let (least, greatest) = range(to);
            Value::Integer((*a as i128).clamp(least, greatest))
        }
        _ => unreachable!("{value:?} is no number"),
    }
}

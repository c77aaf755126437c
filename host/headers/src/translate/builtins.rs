//! Translates calls of the C compiler's `__builtin_` functions.

use super::expressions::literal;
use super::{Code, Translator};
use crate::Why;
use crate::clang::{Cursor, Number};
use crate::module::private_extern;
use crate::types::Type;

/// Those that stand for the C library's function of the same name, with or without an `f` after it.
const LIBRARY: &[&str] = &[
    "abort", "abs", "acos", "asin", "atan", "atan2", "ceil", "copysign", "cos", "exp", "fabs",
    "floor", "fmax", "fmin", "fmod", "labs", "llabs", "log", "memchr", "memcmp", "memcpy",
    "memmove", "memset", "pow", "round", "sin", "sqrt", "strchr", "strcmp", "strcpy", "strlen",
    "strncmp", "tan", "trunc",
];

impl<'u> Translator<'_, 'u> {
    /// `name` is without the prefix.
    pub(super) fn builtin(
        &mut self,
        name: &str,
        arguments: &[Cursor<'u>],
        result: &Type,
    ) -> Result<Code, Why> {
        match name {
            "constant_p" => return Ok(literal(Number::Integer(0), Type::I32)),
            "inf" | "inff" | "huge_val" | "huge_valf" => {
                return Ok(literal(Number::Float(f64::INFINITY), result.clone()));
            }
            "nan" | "nanf" => return Ok(literal(Number::Float(f64::NAN), result.clone())),
            _ => {}
        }
        let values = arguments.iter().map(|&argument| self.value(argument));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let x = self.fresh("x");
        let bits = match values.first() {
            Some(Code { ty: Type::Integer { bits, .. }, .. }) => *bits,
            _ => 0,
        };
        // Each is an expression in `x`, the first argument, and has the type of that or of a count.
        let formula = match (name.trim_end_matches('l'), &values[..]) {
            ("expect" | "assume_aligned", [value, ..]) => return Ok(value.clone()),
            ("unreachable" | "trap", []) => return self.library("abort", &[], result),
            ("popcount", [_]) => format!("(popcount {x})"),
            ("ctz", [_]) => format!("(popcount (bit-and (bit-not {x}) (- {x} 1)))"),
            // Every bit below the highest is set, and the zeros that remain are counted.
            ("clz", [_]) => {
                let smear = (0..bits.ilog2())
                    .map(|step| format!("(set {x} (bit-or {x} (>> {x} {})))", 1 << step));
                format!("(do {} (popcount (bit-not {x})))", smear.collect::<Vec<_>>().join(" "))
            }
            ("bswap16" | "bswap32" | "bswap64", [_]) => {
                let byte =
                    |low: u64| format!(" (<< (bit-and (>> {x} {low}) 255) {})", bits - 8 - low);
                format!("(bit-or{})", (0..bits).step_by(8).map(byte).collect::<String>())
            }
            ("isnan", [_]) => format!("(!= {x} {x})"),
            ("isfinite", [_]) => format!("(= (- {x} {x}) 0)"),
            _ if LIBRARY.contains(&name) || LIBRARY.contains(&name.trim_end_matches('f')) => {
                return self.library(name, &values, result);
            }
            _ => return Err(format!("its definition uses `__builtin_{name}`")),
        };
        Ok(Code {
            text: format!("({result} (let [{x} {}] {formula}))", values[0]),
            ty: result.clone(),
        })
    }

    fn library(&mut self, symbol: &str, values: &[Code], result: &Type) -> Result<Code, Why> {
        let (name, parameters) =
            (format!("builtin-{symbol}"), values.iter().map(|value| value.ty.clone()));
        self.helpers
            .push((name.clone(), private_extern(symbol, &parameters.collect::<Vec<_>>(), result)));
        let arguments: String = values.iter().map(|value| format!(" {value}")).collect();
        Ok(Code { text: format!("({name}{arguments})"), ty: result.clone() })
    }
}

//! The IR's arithmetic, on the bits of constants. A result may have extra high bits.
//!
//! What would trap is left for run time. So is a NaN, whose sign and payload are the machine's,
//! and so is any opcode that is not listed here.

use flan_plugin_api::ir::{Condition, Opcode, Relation, Type};

use crate::shape::is_division;

pub(super) fn binary(opcode: Opcode, ty: Type, left: u64, right: u64) -> Option<u64> {
    if ty.is_float() {
        // A double has more than twice a single's digits, so rounding twice changes nothing.
        let (left, right) = (float(ty, left), float(ty, right));
        let result = match opcode {
            Opcode::FADD => left + right,
            Opcode::FSUB => left - right,
            Opcode::FMUL => left * right,
            Opcode::FDIV => left / right,
            _ => return None,
        };
        return float_bits(ty, result);
    }
    let (signed_left, signed_right) = (ty.sign_extend(left), ty.sign_extend(right));
    let count = right as u32 % ty.bits();
    Some(match opcode {
        Opcode::ADD => left.wrapping_add(right),
        Opcode::SUB => left.wrapping_sub(right),
        Opcode::MUL => left.wrapping_mul(right),
        Opcode::AND => left & right,
        Opcode::OR => left | right,
        Opcode::XOR => left ^ right,
        Opcode::SHL => left << count,
        Opcode::USHR => left >> count,
        Opcode::SSHR => (signed_left >> count) as u64,
        Opcode::ROTL => left << count | left >> ((ty.bits() - count) % ty.bits()),
        _ if is_division(opcode) && right == 0 => return None,
        Opcode::SDIV => signed_left.wrapping_div(signed_right) as u64,
        Opcode::SREM => signed_left.wrapping_rem(signed_right) as u64,
        Opcode::UDIV => left / right,
        Opcode::UREM => left % right,
        _ => return None,
    })
}

pub(super) fn unary(opcode: Opcode, from: Type, to: Type, bits: u64) -> Option<u64> {
    let sign = 1 << (from.bits() - 1);
    let unsigned_max = to.truncate(u64::MAX);
    let signed_max = (unsigned_max >> 1) as i64;
    Some(match opcode {
        Opcode::NEG => bits.wrapping_neg(),
        Opcode::NOT => !bits,
        Opcode::POPCOUNT => bits.count_ones().into(),
        Opcode::FNEG => bits ^ sign,
        Opcode::FABS => bits & !sign,
        Opcode::SQRT => float_bits(to, float(from, bits).sqrt())?,
        Opcode::FLOOR => float_bits(to, float(from, bits).floor())?,
        Opcode::CEIL => float_bits(to, float(from, bits).ceil())?,
        Opcode::FLOAT_RESIZE => float_bits(to, float(from, bits))?,
        Opcode::SEXT => from.sign_extend(bits) as u64,
        Opcode::SINT_TO_FLOAT => integer_to_float(to, from.sign_extend(bits).into()),
        Opcode::UINT_TO_FLOAT => integer_to_float(to, bits.into()),
        Opcode::FLOAT_TO_SINT => (float(from, bits) as i64).clamp(!signed_max, signed_max) as u64,
        Opcode::FLOAT_TO_UINT => (float(from, bits) as u64).min(unsigned_max),
        Opcode::ZEXT | Opcode::TRUNC | Opcode::BITCAST => bits,
        _ => return None,
    })
}

pub(crate) fn compare(condition: Condition, ty: Type, left: u64, right: u64) -> bool {
    use Relation::*;
    let order = match condition.relation() {
        _ if ty.is_float() => float(ty, left).partial_cmp(&float(ty, right)),
        Lt | Le | Gt | Ge => Some(ty.sign_extend(left).cmp(&ty.sign_extend(right))),
        Eq | Ne | Ult | Ule | Ugt | Uge => Some(left.cmp(&right)),
    };
    order.map_or(condition == Condition::NE, |order| match condition.relation() {
        Eq => order.is_eq(),
        Ne => order.is_ne(),
        Lt | Ult => order.is_lt(),
        Le | Ule => order.is_le(),
        Gt | Ugt => order.is_gt(),
        Ge | Uge => order.is_ge(),
    })
}

/// The reciprocal of a float, if multiplying by it is exactly the same as dividing.
pub(super) fn exact_reciprocal(ty: Type, bits: u64) -> Option<u64> {
    let number = float(ty, bits);
    let fraction = number.to_bits() & ((1 << (f64::MANTISSA_DIGITS - 1)) - 1);
    let is_power_of_two = fraction == 0;
    // Within this range the reciprocal is a normal number even as an `f32`.
    (is_power_of_two && (1e-30..1e30).contains(&number.abs()))
        .then(|| float_bits(ty, 1.0 / number))?
}

pub(super) fn float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn float_bits(ty: Type, number: f64) -> Option<u64> {
    let bits = if ty == Type::F32 { (number as f32).to_bits().into() } else { number.to_bits() };
    (!number.is_nan()).then_some(bits)
}

fn integer_to_float(ty: Type, number: i128) -> u64 {
    if ty == Type::F32 { (number as f32).to_bits().into() } else { (number as f64).to_bits() }
}

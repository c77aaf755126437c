//! Vector instructions. A vector value is an index into the machine's list of all vectors so far.

use flan_plugin_api::ir::{Condition, Function, Op, Opcode, Type, Value};

use super::{Machine, binary, compare, unary};

impl Machine<'_> {
    /// Runs an instruction if it makes or reads a vector, and does not merely pass one on.
    pub(super) fn run_on_vectors(
        &mut self,
        function: &Function,
        value: Value,
        get: impl Fn(Value) -> u64,
    ) -> Option<u64> {
        let (op, ty) = (function.op(value), function.ty(value));
        let mut has_vectors = ty.is_vector();
        op.for_each_operand(|operand| has_vectors |= function.ty(operand).is_vector());
        if !has_vectors {
            return None;
        }
        let (lane, count) = (ty.lane(), ty.lanes() as usize);
        let lanes = |value| self.vectors[get(value) as usize].clone();
        let pairs = |left, right| lanes(left).into_iter().zip(lanes(right));
        let result: Vec<u64> = match op {
            Op::Constant(bits) => vec![bits; count],
            Op::Vector(scalars) => scalars.iter().map(|&scalar| get(scalar)).collect(),
            Op::Unary(Opcode::SPLAT, scalar) => vec![get(scalar); count],
            Op::Unary(Opcode::BITCAST, from) => {
                from_bytes(ty, &to_bytes(function.ty(from), &lanes(from)))
            }
            Op::Unary(Opcode::SIGN_BITS, from) => {
                let signs = lanes(from).into_iter().map(|it| function.ty(from).sign_extend(it) < 0);
                return Some(signs.rev().fold(0, |bits, sign| bits << 1 | u64::from(sign)));
            }
            Op::Unary(Opcode::ABS, from) => {
                lanes(from).into_iter().map(|it| ty.sign_extend(it).unsigned_abs()).collect()
            }
            Op::Unary(opcode, from) => {
                let converted = lanes(from)
                    .into_iter()
                    .map(|it| unary(opcode, function.ty(from).lane(), lane, it));
                converted.chain(std::iter::repeat(0)).take(count).collect()
            }
            Op::Binary(opcode, left, right) => {
                pairs(left, right).map(|(left, right)| combine(opcode, lane, left, right)).collect()
            }
            Op::Compare(condition, left, right) => {
                let holds = |(a, b)| compare(condition, function.ty(left).lane(), a, b);
                pairs(left, right).map(|pair| u64::from(holds(pair)).wrapping_neg()).collect()
            }
            Op::Select { condition, if_true, if_false } if function.ty(condition).is_vector() => {
                let choose = |(mask, (if_true, if_false))| match ty.sign_extend(mask) {
                    -1 => if_true,
                    0 => if_false,
                    _ => panic!("{mask:#x} is not a mask"),
                };
                lanes(condition).into_iter().zip(pairs(if_true, if_false)).map(choose).collect()
            }
            Op::Extract { vector, lane } => return Some(lanes(vector)[lane as usize]),
            Op::Insert { vector, lane, value } => {
                let mut result = lanes(vector);
                result[lane as usize] = get(value);
                result
            }
            Op::Shuffle { left, right, pattern } => {
                let both = [lanes(left), lanes(right)].concat();
                pattern.iter().map(|&index| both[usize::from(index)]).collect()
            }
            Op::Reduce(opcode, vector) => {
                return lanes(vector)
                    .into_iter()
                    .reduce(|all, next| combine(opcode, ty, all, next));
            }
            Op::Load { address, offset, .. } => {
                from_bytes(ty, self.bytes(get(address), offset, ty.bytes()))
            }
            Op::Store { address, offset, value, .. } => {
                let bytes = to_bytes(function.ty(value), &lanes(value));
                self.store(get(address), offset, &bytes);
                return Some(0);
            }
            _ => return None,
        };
        self.vectors.push(result.into_iter().map(|bits| ty.truncate(bits)).collect());
        Some(self.vectors.len() as u64 - 1)
    }
}

fn combine(opcode: Opcode, ty: Type, left: u64, right: u64) -> u64 {
    let left_wins = match opcode {
        Opcode::SMIN | Opcode::FMIN => Condition::LT,
        Opcode::SMAX | Opcode::FMAX => Condition::GT,
        Opcode::UMIN => Condition::ULT,
        Opcode::UMAX => Condition::UGT,
        _ => return binary(opcode, ty, left, right),
    };
    if compare(left_wins, ty, left, right) { left } else { right }
}

fn to_bytes(ty: Type, lanes: &[u64]) -> Vec<u8> {
    let size = ty.lane().bytes() as usize;
    lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(size)).collect()
}

fn from_bytes(ty: Type, bytes: &[u8]) -> Vec<u64> {
    let lanes = bytes.chunks(ty.lane().bytes() as usize);
    lanes.map(|lane| lane.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))).collect()
}

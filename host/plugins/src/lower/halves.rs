//! Pure instructions on vectors of 32 bytes, as instructions on their halves.

use flan_plugin_api::ir::{Builder, Op, Opcode, Parts, Pattern, Rewriter, Type, Value, lanes};

use super::split::shape;

const HALF_BYTES: u32 = 16;

/// The parts of an instruction's value, from those of its operands.
pub(super) fn compute(rewriter: &mut Rewriter<'_>, old: Value) -> Parts {
    let (op, (ty, count)) =
        (rewriter.function.op(old), shape(rewriter.function.ty(old), HALF_BYTES));
    (0..count).map(|half| part(rewriter, op, ty, half)).collect()
}

/// The part of type `ty` with the number `half`.
fn part(rewriter: &mut Rewriter<'_>, op: Op<'_>, ty: Type, half: u32) -> Value {
    let parts = |old| Parts::from(rewriter.parts(old));
    let own = |old| rewriter.parts(old)[half as usize];
    let lanes_in_half = |old| shape(rewriter.function.ty(old), HALF_BYTES).0.lanes();
    let first_lane = half * ty.lanes();
    let scalars;
    let new = match op {
        Op::Binary(opcode, left, right) => Op::Binary(opcode, own(left), own(right)),
        Op::Compare(condition, left, right) => Op::Compare(condition, own(left), own(right)),
        Op::Unary(Opcode::SPLAT, scalar) => Op::Unary(Opcode::SPLAT, rewriter.value(scalar)),
        Op::Unary(Opcode::BITCAST, vector) => Op::Unary(Opcode::BITCAST, own(vector)),
        Op::Unary(Opcode::SIGN_BITS, vector) => {
            let (halves, shift) = (parts(vector), lanes_in_half(vector));
            let [low, high] =
                [0, 1].map(|n| rewriter.push(ty, Op::Unary(Opcode::SIGN_BITS, halves[n])));
            let shift = rewriter.builder.constant(ty, shift.into());
            Op::Binary(Opcode::OR, low, rewriter.push(ty, Op::Binary(Opcode::SHL, high, shift)))
        }
        Op::Unary(opcode, vector) => {
            let halves = parts(vector);
            return convert(&mut rewriter.builder, opcode, &halves, ty, first_lane);
        }
        Op::Vector(all) => {
            scalars = rewriter.all_parts(&all[first_lane as usize..][..ty.lanes() as usize]);
            Op::Vector(&scalars)
        }
        Op::Extract { vector, lane } => {
            let count = lanes_in_half(vector);
            Op::Extract { vector: parts(vector)[(lane / count) as usize], lane: lane % count }
        }
        Op::Insert { vector, lane, .. } if lane / ty.lanes() != half => return own(vector),
        Op::Insert { vector, lane, value } => Op::Insert {
            vector: own(vector),
            lane: lane - first_lane,
            value: rewriter.value(value),
        },
        Op::Shuffle { left, right, pattern } => {
            let sources = rewriter.all_parts(&[left, right]);
            let wanted = &pattern[first_lane as usize..][..ty.lanes() as usize];
            let lane_of = |&index: &u8| {
                let index = u32::from(index);
                (sources[(index / ty.lanes()) as usize], index % ty.lanes())
            };
            return gather(&mut rewriter.builder, ty, wanted.iter().map(lane_of).collect());
        }
        Op::Reduce(opcode, vector) => {
            let halves = parts(vector);
            return reduce(&mut rewriter.builder, opcode, halves[0], halves[1]);
        }
        _ => unreachable!("{op:?} is not a pure instruction on vectors"),
    };
    rewriter.push(ty, new)
}

/// A `to` that holds the operand's lanes from `first_lane` on, converted.
fn convert(
    builder: &mut Builder,
    opcode: Opcode,
    halves: &[Value],
    to: Type,
    first_lane: u32,
) -> Value {
    let from = builder.ty(halves[0]);
    let (index, skipped) = ((first_lane / from.lanes()) as usize, first_lane % from.lanes());
    let Some(&(mut operand)) = halves.get(index) else { return builder.constant(to, 0) };
    if skipped != 0 {
        let rotated = (0..from.lanes()).map(|lane| (operand, (lane + skipped) % from.lanes()));
        operand = gather(builder, from, rotated.collect());
    }
    let low = builder.push(to, Op::Unary(opcode, operand));
    let Some(&next) = halves.get(index + 1).filter(|_| to.lanes() > from.lanes()) else {
        return low;
    };
    // Each half fills only the start of its result, and leaves zeros after that.
    let high = builder.push(to, Op::Unary(opcode, next));
    let lane_of = |lane| match lane / from.lanes() {
        1 => (high, lane - from.lanes()),
        _ => (low, lane),
    };
    gather(builder, to, (0..to.lanes()).map(lane_of).collect())
}

/// A vector of these lanes of vectors of its own type.
fn gather(builder: &mut Builder, ty: Type, mut lanes: Vec<(Value, u32)>) -> Value {
    loop {
        // Each turn merges the first two sources into one, whose lanes are then in their places.
        let left = lanes[0].0;
        if (0..).zip(&lanes).all(|(place, &wanted)| wanted == (left, place)) {
            return left;
        }
        let right = lanes.iter().map(|&(source, _)| source).find(|&it| it != left).unwrap_or(left);
        let index = |(place, &(source, lane)): (u32, &(Value, u32))| match source {
            _ if source == left => lane,
            _ if source == right => ty.lanes() + lane,
            _ => place,
        };
        let pattern = Pattern::new((0..).zip(&lanes).map(index));
        let merged = builder.push(ty, Op::Shuffle { left, right, pattern });
        for (place, wanted) in (0..).zip(&mut lanes).filter(|(_, it)| [left, right].contains(&it.0))
        {
            *wanted = (merged, place);
        }
    }
}

fn reduce(builder: &mut Builder, opcode: Opcode, low: Value, high: Value) -> Value {
    let ty = builder.ty(low);
    // Only floats notice the order.
    if !ty.lane().is_float() {
        let both = builder.push(ty, Op::Binary(opcode, low, high));
        return builder.push(ty.lane(), Op::Reduce(opcode, both));
    }
    let first = builder.push(ty.lane(), Op::Reduce(opcode, low));
    (0..ty.lanes()).fold(first, |so_far, lane| {
        let next = builder.push(ty.lane(), Op::Extract { vector: high, lane });
        lanes::binary(builder, opcode, so_far, next)
    })
}

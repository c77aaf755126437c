//! A scalar copy of a loop, without the checks that the guard proves or the loads that it makes.
//!
//! Each stream's address is kept ready, so the arithmetic on indices mostly goes with the checks.
//! A product of the counter and an invariant becomes a sum that each turn adds to.

use flan_plugin_api::ir::{Op, Opcode, Type, Value};

use super::counted::{Counted, Evolution, Step};
use super::end_turn;
use super::guard::Guard;
use super::streams::{Hazards, Location};
use crate::cost::cost;
use crate::splice::Exit;
use crate::write::Write;

/// A copy must save at least one part in this many of a turn.
const LEAST_SHARE: u32 = 10;
/// A guard's cost: for counting the turns, and for each check, hazard or stream.
const COUNTING_COST: u32 = 6;
const TEST_COST: u32 = 4;

pub(super) struct Unchecked {
    hazards: Hazards,
    /// The affine values that are carried from turn to turn, and not computed again.
    stepped: Vec<Value>,
    /// With fewer, the guard would cost more than it saves.
    least_turns: u32,
}

impl Unchecked {
    pub fn plan(counted: &Counted<'_>) -> Option<Self> {
        let function = counted.function;
        let cost = |value: Value| cost(function, function.ty(value), function.op(value));
        let invariants =
            counted.values().filter(|&value| counted.evolution(value) == Evolution::Invariant);
        let checks = counted.proven.iter().map(|check| cost(check.instruction) + cost(check.fails));
        let products = counted.values().filter(|&value| is_product(counted, value));
        let stepped = stepped(counted);
        let saving: u32 = invariants.chain(products).map(cost).chain(checks).sum();
        let saving = saving.saturating_sub(stepped.len() as u32);
        if saving * LEAST_SHARE < counted.values().map(cost).sum() {
            return None;
        }
        let hazards = Hazards::of_invariant_loads(counted)?;
        let tests = (counted.proven.len() + hazards.0.len() + counted.streams.all.len()) as u32;
        let least_turns = (COUNTING_COST + tests * TEST_COST).div_ceil(saving);
        let is_long_enough = counted.likely_turns().is_none_or(|turns| turns > least_turns.into());
        is_long_enough.then_some(Self { hazards, stepped, least_turns })
    }

    /// Writes the guard and the copy. Returns the edge out, which passes the results.
    pub fn write(&self, guard: &mut Guard<'_, '_>, results: &[Value]) -> Exit {
        let (counted, function) = (guard.counted, guard.counted.function);
        guard.test(self.least_turns, &self.hazards);
        guard.compute_all();

        // A stream is indexed by the loop's own counter where an address can do that. Any other
        // has a pointer that moves.
        let counter = counted.carried().map(|(parameter, _)| parameter).find(|&parameter| {
            function.ty(parameter) == Type::I64
                && counted.evolution(parameter) == Evolution::Affine(Step::Constant(1))
        });
        let mut initial: Vec<_> =
            counted.carried().map(|(parameter, _)| guard.first(parameter)).collect();
        initial.extend(self.stepped.iter().map(|&value| guard.first(value)));
        let mut steps: Vec<_> = self.stepped.iter().map(|&value| guard.step(value)).collect();
        let carried = counted.carried().count();
        let cursors = counted.streams.all.iter().map(|stream| {
            let first = guard.first(stream.origin);
            match (stream.stride, counter) {
                (Some(0), _) => Cursor::Fixed(first),
                (Some(scale @ (1 | 2 | 4 | 8)), Some(counter)) => {
                    let start = guard.first(counter);
                    let back = guard.builder().push(Type::I64, Op::Unary(Opcode::NEG, start));
                    let scale = scale as u32;
                    Cursor::Indexed { base: guard.element(first, back, scale), counter, scale }
                }
                _ => {
                    initial.push(first);
                    steps.push(guard.step(stream.origin));
                    Cursor::Moving(initial.len() - 1)
                }
            }
        });
        let cursors: Vec<_> = cursors.collect();

        let (header, parameters) = guard.start_loop(false, &initial);
        counted
            .values()
            .zip(&parameters[..carried])
            .for_each(|(old, &new)| guard.splicer.define(old, new));
        self.stepped
            .iter()
            .zip(&parameters[carried..])
            .for_each(|(&old, &new)| guard.splicer.define(old, new));
        for block in counted.blocks() {
            if block != counted.header {
                guard.splicer.start_block(block);
            }
            for value in guard.splicer.work(block) {
                if !self.stepped.contains(&value) {
                    copy(guard, value, &cursors, &parameters);
                }
            }
            if block != counted.latch {
                guard.splicer.copy_terminator(block);
            }
        }
        let moved = parameters[carried..].iter().zip(steps).map(|(&at, step)| guard.plus(at, step));
        let moved: Vec<_> = moved.collect();
        end_turn(guard.splicer, counted, header, &moved, results)
    }
}

/// Whether an integer is computed in each turn, and moves by a step that is not a constant.
fn is_product(counted: &Counted<'_>, value: Value) -> bool {
    counted.evolution(value) == Evolution::Affine(Step::Unknown)
        && matches!(counted.function.op(value), Op::Binary(..))
        && !counted.carried().any(|(_, next)| next == value)
}

/// The products that the loop's own work uses. The rest lead only to addresses and proven checks.
fn stepped(counted: &Counted<'_>) -> Vec<Value> {
    let mut stepped = Vec::new();
    for user in counted.values().filter(|&user| counted.evolution(user) == Evolution::Varying) {
        if !counted.proven.iter().any(|check| check.instruction == user || check.fails == user) {
            counted.function.op(user).for_each_operand(|value| {
                if is_product(counted, value) && !stepped.contains(&value) {
                    stepped.push(value);
                }
            });
        }
    }
    stepped
}

/// How a stream's origin is found in each turn.
#[derive(Clone, Copy)]
enum Cursor {
    Fixed(Value),
    Indexed {
        base: Value,
        counter: Value,
        scale: u32,
    },
    /// It is the parameter at this position.
    Moving(usize),
}

fn copy(guard: &mut Guard<'_, '_>, value: Value, cursors: &[Cursor], parameters: &[Value]) {
    let (counted, function) = (guard.counted, guard.counted.function);
    let op = function.op(value);
    if counted.evolution(value) == Evolution::Invariant {
        let first = guard.first(value);
        return guard.splicer.define(value, first);
    }
    if counted.proven.iter().any(|check| check.instruction == value) {
        return;
    }
    let location = matches!(op, Op::Load { .. } | Op::Store { .. })
        .then(|| counted.streams.locations[counted.access_index(value)]);
    let Some(Location { stream, offset }) = location.flatten() else {
        return guard.splicer.copy(value);
    };
    let address = match cursors[stream.index()] {
        Cursor::Fixed(address) => address,
        Cursor::Indexed { base, counter, scale } => {
            guard.element(base, guard.splicer.get(counter), scale)
        }
        Cursor::Moving(position) => parameters[position],
    };
    if let Op::Store { value: stored, .. } = op {
        guard.store(address, offset as i32, guard.splicer.get(stored));
    } else {
        let loaded = guard.load(function.ty(value), address, offset as i32);
        guard.splicer.define(value, loaded);
    }
    guard.builder().set_region(function.region(value));
}

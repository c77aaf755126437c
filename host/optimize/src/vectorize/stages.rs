//! Writes the vector loops between the guard and the old loop.
//!
//! Each loop counts turns from 0, and finds its addresses from that count. It takes the turns that
//! are done and each reduction's scalar total from the one before, and hands them on to the next.

use flan_plugin_api::ir::{Condition, Op, Opcode, Type, Value, lanes};

use super::graph::{LaneId, LaneKind, Load};
use super::reduction::identity;
use super::widen::{Inputs, splat};
use super::{Stage, Vectorized};
use crate::loops::counted::Evolution;
use crate::loops::guard::Guard;
use crate::splice::Exit;
use crate::write::{LEAST_VECTOR_BYTES, Write};

/// An address can scale its index by up to 8.
const LARGEST_SCALE_BITS: u32 = 3;

impl Vectorized {
    /// Writes the guard and the vector loops. Returns the edge that is taken if they have run every
    /// turn, which passes the results.
    pub fn write(&self, guard: &mut Guard<'_, '_>, results: &[Value]) -> Option<Exit> {
        let (counted, reductions) = (guard.counted, &self.turn.reductions);
        let total_at =
            |result: Value| reductions.iter().position(|reduction| reduction.next == result);
        let is_known = |&result: &Value| {
            counted.evolution(result) != Evolution::Varying || total_at(result).is_some()
        };
        let leaves_a_turn = self.turn.reads_ahead || !results.iter().all(is_known);

        let fewest =
            self.stages.iter().map(|stage| stage.turns()).min().expect("there is a main loop");
        guard.test(fewest + u32::from(leaves_a_turn), &self.hazards);
        self.turn
            .assumptions
            .iter()
            .for_each(|&(value, bounds)| guard.require_within(value, bounds));
        guard.compute_all();
        let last_turn = guard.last_turn();
        let available = guard.binary_with(Opcode::ADD, last_turn, (!leaves_a_turn).into());
        let mut progress = Progress {
            done: guard.number(Type::I64, 0),
            totals: reductions.iter().map(|reduction| guard.first(reduction.parameter)).collect(),
        };
        let staging = self.needs_staging().then(|| {
            let slot = guard.builder().slot(self.vector_bytes, LEAST_VECTOR_BYTES);
            guard.builder().push(Type::PTR, Op::SlotAddress(slot))
        });
        for (index, &stage) in self.stages.iter().enumerate() {
            let is_one_round = index == 0
                && counted.likely_turns().is_some_and(|turns| turns < (2 * stage.turns()).into());
            progress = self.write_stage(guard, stage, progress, available, staging, is_one_round);
        }

        let Progress { done, totals } = progress;
        let mut exit = None;
        if !leaves_a_turn {
            let is_done = guard.compare(Condition::EQ, done, available);
            let [finished, unfinished] = guard.branch(is_done);
            guard.follow(finished);
            let result = |&result: &Value| {
                total_at(result).map_or_else(|| guard.at_turn(result, last_turn), |at| totals[at])
            };
            let arguments = results.iter().map(result).collect();
            exit = Some(Exit { edge: guard.jump(), arguments });
            guard.follow(unfinished);
        }
        let arguments = counted.carried().map(|(parameter, _)| {
            let total = reductions.iter().position(|reduction| reduction.parameter == parameter);
            total.map_or_else(|| guard.at_turn(parameter, done), |at| totals[at])
        });
        let arguments = arguments.collect();
        let edge = guard.jump();
        guard.resume(edge, arguments);
        exit
    }

    fn needs_staging(&self) -> bool {
        let is_masked = |id: LaneId| {
            matches!(self.turn.graph[id].kind, LaneKind::Load(Load { mask: Some(_), .. }))
        };
        self.needed().any(is_masked) || self.turn.stores.iter().any(|store| store.mask.is_some())
    }

    /// Writes a loop that runs as many whole rounds as the `available` turns allow, or just one.
    fn write_stage(
        &self,
        guard: &mut Guard<'_, '_>,
        stage: Stage,
        before: Progress,
        available: Value,
        staging: Option<Value>,
        is_one_round: bool,
    ) -> Progress {
        let (counted, reductions, turns) =
            (guard.counted, &self.turn.reductions, i64::from(stage.turns()));
        // Each earlier stage ran a multiple of this one's turns.
        let end = guard.binary_with(Opcode::AND, available, -turns);
        let has_round = guard.compare(Condition::LT, before.done, end);
        let [enter, skip] = guard.branch(has_round);
        guard.follow(enter);

        let mut initial = vec![before.done];
        for (reduction, &total) in reductions.iter().zip(&before.totals) {
            let ty = self.total_type(reduction, stage.together);
            let neutral = guard.builder().constant(ty, identity(reduction.opcode, ty));
            initial.push(if reduction.is_ordered() { total } else { neutral });
        }
        let mut inputs = Inputs { staging, ..Inputs::default() };
        for id in self.needed() {
            match self.turn.graph[id].kind {
                LaneKind::Uniform(value) => _ = inputs.scalars.insert(id, guard.first(value)),
                LaneKind::Ramp(value) => {
                    inputs.scalars.insert(id, guard.step(value));
                    let ty = self.vector(self.plans[id.index()].lane, stage.together);
                    initial.push(first_lanes(guard, value, before.done, ty));
                }
                LaneKind::Constant(_)
                | LaneKind::Carried(_)
                | LaneKind::Load(_)
                | LaneKind::Binary(..)
                | LaneKind::Unary(..)
                | LaneKind::Resize { .. }
                | LaneKind::Convert(..)
                | LaneKind::Compare(..)
                | LaneKind::Select { .. } => {}
            }
        }
        let (header, parameters) = guard.start_loop(false, &initial);
        let (done, (totals, ramps)) = (parameters[0], parameters[1..].split_at(reductions.len()));
        inputs.ramps.extend(self.ramps().map(|(id, _)| id).zip(ramps.iter().copied()));
        for stream in &counted.streams.all {
            // The largest scale that an address can apply, so that like streams share the product.
            let stride = stream.stride.expect("a vectorised stream has a stride");
            let scale = 1 << stride.trailing_zeros().min(LARGEST_SCALE_BITS);
            let (first, index) =
                (guard.first(stream.origin), guard.binary_with(Opcode::MUL, done, stride / scale));
            inputs.streams.push((guard.element(first, index, scale as u32), stride));
        }
        let (mut next, _) = self.write_round(guard.builder(), inputs, stage, totals);
        next.insert(0, guard.binary_with(Opcode::ADD, done, turns));
        if !is_one_round {
            let goes_on = guard.compare(Condition::LT, next[0], end);
            let [again, out] = guard.branch(goes_on);
            guard.builder().connect(again, header, &next);
            guard.follow(out);
        }

        let mut after = vec![if is_one_round { next[0] } else { end }];
        for ((reduction, &total), &carried) in reductions.iter().zip(&before.totals).zip(&next[1..])
        {
            after.push(if reduction.is_ordered() {
                carried
            } else {
                let ty = guard.type_of(total);
                let reduced = guard.builder().push(ty, Op::Reduce(reduction.opcode, carried));
                lanes::binary(guard.builder(), reduction.opcode, total, reduced)
            });
        }
        let (ran, skipped) = (guard.jump(), [&[before.done], &before.totals[..]].concat());
        let mut merged = guard.meet(false, &[(ran, &after), (skip, &skipped)]);
        Progress { done: merged.remove(0), totals: merged }
    }
}

/// How many turns have run, and each reduction's total after them.
struct Progress {
    done: Value,
    totals: Vec<Value>,
}

/// A vector of an affine value in the turns from `turn` on.
fn first_lanes(guard: &mut Guard<'_, '_>, value: Value, turn: Value, ty: Type) -> Value {
    let step = guard.counted.evolution(value).constant_step();
    let offsets =
        (0..ty.lanes()).map(|lane| guard.number(ty.lane(), i64::from(lane) * step.unwrap_or(1)));
    let offsets: Vec<_> = offsets.collect();
    let mut offsets = guard.builder().push(ty, Op::Vector(&offsets));
    if step.is_none() {
        let step = guard.step(value);
        let steps = splat(guard.builder(), ty, step);
        offsets = guard.binary(Opcode::MUL, offsets, steps);
    }
    let first = guard.at_turn(value, turn);
    let firsts = splat(guard.builder(), ty, first);
    guard.binary(Opcode::ADD, firsts, offsets)
}

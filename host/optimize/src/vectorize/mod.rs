//! The loop vectoriser: runs several turns of a [counted loop](crate::loops) at once.
//!
//! [`flatten`] makes one turn a [`graph`] without branches, [`memory`] places its accesses,
//! [`reduction`] finds its totals, and [`widths`] chooses its lanes. [`widen`] then writes it,
//! first on trial to learn its cost, and [`stages`] puts loops around it: a main one, and for what
//! that leaves, a narrower one. The scalar loop runs any turns after those.
//!
//! Every lane gets exactly the scalar result. Floats are never reordered or fused. The loop has no
//! check left in it, so it cannot stop half way, and only other threads could tell the order of its
//! accesses, which without an atomic they may not ask.

mod flatten;
mod graph;
mod memory;
mod reduction;
mod stages;
mod transfer;
mod widen;
mod widths;

use flan_plugin_api::ir::{Builder, Op, Opcode, Type, Value};

use self::flatten::Turn;
use self::graph::{LaneId, LaneKind};
use self::reduction::Reduction;
use self::widen::{Inputs, Span, Widener};
use self::widths::LanePlan;
use crate::cost::cost;
use crate::index::Id;
use crate::loops::counted::{Counted, Evolution};
use crate::loops::streams::Hazards;
use crate::write::{LEAST_VECTOR_BYTES, Write};

/// Vectors must take at most this many hundredths of the scalar cost, as both are estimates.
const WORTHWHILE_PERCENT: u32 = 75;
/// Counting and branching, in each round of either loop.
const LOOP_COST: u32 = 2;
/// The main loop repeats its body until it costs about this much, so that `LOOP_COST` hardly
/// counts.
const ROUND_COST: u32 = 24;
const MAX_REPEATS: u32 = 4;
/// A body that costs more is written for fewer turns, to keep the code small.
const LARGEST_COST: u32 = 400;
/// What a turn costs at least if it waits for a float addition, which takes three cycles.
const ADDITION_LATENCY: u32 = 12;
/// A main loop whose round has this many turns or more is followed by a narrower one.
const LEAST_WITH_TAIL: u32 = 16;
/// The main loop's round has this many times the turns of the narrower one's.
const TAIL_RATIO: u32 = 4;

/// One vector loop.
#[derive(Clone, Copy)]
struct Stage {
    /// How many turns run at once, and how many times a round does that.
    together: u32,
    repeats: u32,
}

impl Stage {
    fn turns(self) -> u32 {
        self.together * self.repeats
    }
}

pub(crate) struct Vectorized {
    turn: Turn,
    plans: Vec<LanePlan>,
    vector_bytes: u32,
    stages: Vec<Stage>,
    hazards: Hazards,
}

impl Vectorized {
    pub fn plan(counted: &Counted<'_>, vector_bytes: u32) -> Option<Self> {
        if counted.has_other_checks {
            return None;
        }
        let turn = Turn::of(counted)?;
        let plans = widths::plan(&turn);
        let mut plan =
            Self { turn, plans, vector_bytes, stages: Vec::new(), hazards: Hazards::default() };
        let stored = plan.turn.stores.iter().map(|store| plan.turn.graph[store.values[0]].ty);
        let computed = plan
            .needed()
            .filter(|&id| !plan.turn.graph[id].is_uniform())
            .map(|id| plan.plans[id.index()].lane);
        let narrowest = stored.chain(computed).map(Type::bytes).min()?;
        // The fewest turns to run at once: two, or enough that no total's vector has a spare lane.
        let totals =
            plan.turn.reductions.iter().map(|it| LEAST_VECTOR_BYTES / plan.lane_of(it).bytes());
        let fewest = totals.max().unwrap_or(2);
        let available =
            counted.likely_turns().map(|turns| turns.saturating_sub(plan.turn.reads_ahead.into()));
        let is_available =
            |turns: u32| available.is_none_or(|available| u64::from(turns) <= available);

        let scalar = scalar_cost(counted);
        let pays = |plan: &Self, together: u32| {
            let cost = plan.trial_cost(counted, together);
            ((cost + LOOP_COST) * 100 <= scalar * together * WORTHWHILE_PERCENT).then_some(cost)
        };
        let mut choices =
            std::iter::successors(Some(vector_bytes / narrowest), |turns| Some(turns / 2))
                .take_while(|&turns| turns >= fewest)
                .filter(|&turns| is_available(turns))
                .filter_map(|turns| {
                    Some((turns, memory::hazards(counted, &plan.turn.times, turns)?))
                });
        let (together, hazards, cost) = loop {
            let (together, hazards) = choices.next()?;
            let cost = pays(&plan, together)?;
            if cost <= LARGEST_COST {
                break (together, hazards, cost);
            }
        };
        drop(choices);

        let mut main = Stage { together, repeats: 1 };
        while main.repeats < MAX_REPEATS
            && cost * main.repeats * 2 <= ROUND_COST
            && is_available(main.turns() * 2)
        {
            main.repeats *= 2;
        }
        let tail =
            Stage { together: (main.turns() / TAIL_RATIO).min(together).max(fewest), repeats: 1 };
        let has_tail = main.turns() >= LEAST_WITH_TAIL
            && tail.turns() < main.turns()
            && available.is_none_or(|turns| turns % u64::from(main.turns()) >= tail.turns().into())
            && (tail.together == together || pays(&plan, tail.together).is_some());
        plan.stages = [main].into_iter().chain(has_tail.then_some(tail)).collect();
        plan.hazards = hazards;
        Some(plan)
    }

    /// Whether the vector loops run all of this many turns.
    pub fn leaves_none_of(&self, turns: u64) -> bool {
        self.stages.iter().any(|stage| turns.is_multiple_of(stage.turns().into()))
    }

    fn needed(&self) -> impl Iterator<Item = LaneId> {
        LaneId(0).until(LaneId::after(&self.plans)).filter(|id| self.plans[id.index()].demand > 0)
    }

    /// The lanes in which a reduction takes its contributions.
    fn lane_of(&self, reduction: &Reduction) -> Type {
        let id = reduction.contribution;
        if reduction.opcode == Opcode::ADD {
            self.plans[id.index()].lane
        } else {
            self.turn.graph[id].ty
        }
    }

    /// The vector with as many of a stage's turns as fit.
    fn vector(&self, lane: Type, together: u32) -> Type {
        Span { first: 0, count: together.min(self.vector_bytes / lane.bytes()) }.vector(lane)
    }

    /// What a reduction carries from round to round: a vector of totals, or the one ordered total.
    fn total_type(&self, reduction: &Reduction, together: u32) -> Type {
        let ty = self.turn.graph[reduction.contribution].ty;
        let bytes = self.vector(self.lane_of(reduction), together).bytes();
        Type::vector(ty, bytes).filter(|_| !reduction.is_ordered()).unwrap_or(ty)
    }

    fn ramps(&self) -> impl Iterator<Item = (LaneId, Value)> {
        self.needed().filter_map(|id| {
            let LaneKind::Ramp(value) = self.turn.graph[id].kind else { return None };
            Some((id, value))
        })
    }

    /// The cost of running this many turns at once, found by writing the code.
    fn trial_cost(&self, counted: &Counted<'_>, together: u32) -> u32 {
        let mut builder = Builder::default();
        builder.start_block(false);
        let address = builder.parameter(Type::PTR);
        let streams =
            counted.streams.all.iter().map(|stream| (address, stream.stride.unwrap_or(0)));
        let mut inputs =
            Inputs { streams: streams.collect(), staging: Some(address), ..Inputs::default() };
        for id in self.needed() {
            let (node, lane) = (self.turn.graph[id], self.plans[id.index()].lane);
            if let LaneKind::Uniform(_) | LaneKind::Ramp(_) = node.kind {
                inputs.scalars.insert(id, builder.parameter(node.ty));
                inputs.ramps.insert(id, builder.parameter(self.vector(lane, together)));
            }
        }
        let totals =
            self.turn.reductions.iter().map(|it| builder.parameter(self.total_type(it, together)));
        let totals: Vec<_> = totals.collect();
        let (_, cost) =
            self.write_round(&mut builder, inputs, Stage { together, repeats: 1 }, &totals);
        let waits = self.turn.reductions.iter().any(Reduction::is_ordered);
        cost.max(u32::from(waits) * together * ADDITION_LATENCY)
    }

    /// Writes the body of a stage. Returns its next totals followed by its next ramps, and its
    /// cost.
    fn write_round(
        &self,
        builder: &mut Builder,
        inputs: Inputs,
        stage: Stage,
        totals: &[Value],
    ) -> (Vec<Value>, u32) {
        let mut widener = Widener::new(
            builder,
            &self.turn,
            &self.plans,
            inputs,
            self.vector_bytes,
            stage.together,
        );
        let mut contributions = vec![Vec::new(); totals.len()];
        for turns in (Span { first: 0, count: stage.turns() }).parts(stage.together) {
            widener.write_stores(turns);
            for (reduction, parts) in self.turn.reductions.iter().zip(&mut contributions) {
                let lane = self.lane_of(reduction);
                let spans = turns.parts(widener.capacity(lane));
                parts.extend(spans.map(|span| widener.lanes(reduction.contribution, lane, span)));
            }
        }
        let mut next = Vec::new();
        for ((reduction, parts), &total) in
            self.turn.reductions.iter().zip(contributions).zip(totals)
        {
            let (opcode, ty) = (reduction.opcode, widener.type_of(parts[0]));
            next.push(if reduction.is_ordered() {
                let lanes = parts.into_iter().flat_map(|vector| {
                    (0..ty.lanes()).map(move |lane| Op::Extract { vector, lane })
                });
                lanes.fold(total, |total, extract| {
                    let scalar = widener.write(ty.lane(), extract);
                    widener.binary(opcode, total, scalar)
                })
            } else {
                let all = match opcode == Opcode::ADD {
                    true => widener.add_up(reduction.contribution, parts),
                    false => widener.combine(opcode, parts),
                };
                widener.binary(opcode, total, all)
            });
        }
        next.extend(self.ramps().map(|(id, _)| widener.advance_ramp(id, stage.turns())));
        (next, widener.cost)
    }
}

/// What a turn would cost without its checks. A block that may be skipped counts half.
fn scalar_cost(counted: &Counted<'_>) -> u32 {
    let function = counted.function;
    let varies = |value| counted.evolution(value) == Evolution::Varying;
    let is_work = |&value: &Value| {
        if let Op::Compare(_, left, right) = function.op(value) {
            return varies(left) || varies(right);
        }
        let is_check = matches!(function.op(value), Op::FailIf { .. });
        !is_check && varies(value) && value.plus(1) != counted.end
    };
    let doubled = counted.blocks().map(|block| {
        let work = function.blocks[block.index()].body().filter(is_work);
        let cost: u32 =
            work.map(|value| cost(function, function.ty(value), function.op(value))).sum();
        if counted.always_reaches(|other| other == block) { 2 * cost } else { cost }
    });
    doubled.sum::<u32>() / 2 + LOOP_COST
}

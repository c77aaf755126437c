//! Cuts a long loop whose turns are smooth into strips, each a smooth loop of its own.
//!
//! ```text
//! (dotimes [i n] body)      (while true
//!                             (let [stop (min n (+ i 4096))]
//!                               (while (< i stop) body (+= i 1)))  ; guarded, if it needs that
//!                             (when (>= i n) (break))
//!                             (poll))
//! ```
//!
//! So the inner loop has no poll, and is what a plain build gives the optimiser. A loop that is
//! soon done never polls at all: whatever repeats it does.

use flan_check::tree::Loop;
use flan_plugin_api::ir::{self, Condition, Opcode, Value};
use flan_syntax::Position;

use super::pace::{MAX_STEPS, Pace};
use super::smooth::Style;
use crate::emit::Lowerer;
use crate::loops::{Count, Counter, StartTurn};
use crate::ssa::{Diverged, Flow, Label};

/// A turn counts as at least this many steps. Short strips cost little, and a narrow counter can reach
/// the end of one.
const LEAST_STEPS: u32 = 16;

impl<'a> Lowerer<'_, 'a> {
    /// The pace of a loop's turn, if the loop is to be cut into strips.
    pub fn pace_of_strips(&mut self, repeated: &Loop<'a>) -> Option<Pace> {
        (self.current.style == Style::Searching).then(|| self.pacer().of_turn(repeated))?
    }

    pub fn strips(
        &mut self,
        repeated: &Loop<'a>,
        (counters, count): (&[Counter], Count),
        turn: Pace,
        position: Position,
        start_turn: &impl StartTurn<Self>,
    ) -> Flow<()> {
        // The prelude never polls, so only a guard would come between its strips.
        if self.in_prelude() && !turn.needs_guard {
            let end = self.label();
            self.guarded(turn, |lowerer| {
                lowerer.repeat(repeated, counters, end, |it| start_turn(it, end, None))
            });
            return self.reach(end);
        }
        // A power of two, so that vectors fill a strip exactly.
        let length = 1 << (MAX_STEPS / turn.steps.max(LEAST_STEPS)).ilog2();
        let header = self.start_loop(repeated, counters);
        let (end, again) = (self.label(), self.label());
        self.guarded(turn, |lowerer| {
            if lowerer.current.style == Style::AsWritten {
                if lowerer.turn(repeated, end, |it| start_turn(it, end, None)).is_ok() {
                    lowerer.step(counters);
                    lowerer.jump(again);
                }
                return Diverged;
            }
            lowerer.strip(repeated, (counters, count), length, [end, again], start_turn)
        });
        // Most loops have only one strip, and a backend should spend no register on the next.
        let was_cold = std::mem::replace(&mut self.current.ssa.is_cold, true);
        if self.reach(again).is_ok() {
            self.poll(position, repeated.assigned);
            self.current.ssa.repeat(&header);
        }
        self.current.ssa.is_cold = was_cold;
        self.reach(end)
    }

    /// Jumps to `end` if the loop is done within `most` turns, and otherwise to `unfinished`.
    fn repeat_at_most(
        &mut self,
        repeated: &Loop<'a>,
        counters: &[Counter],
        most: u64,
        [end, unfinished]: [Label; 2],
        start_turn: &impl StartTurn<Self>,
    ) -> Diverged {
        let (turns, most) = (self.counter(), self.word(most));
        self.repeat(repeated, &[counters, &[turns]].concat(), end, |lowerer| {
            let done = lowerer.current.ssa.get(turns.variable);
            let has_room = lowerer.compare(Condition::LT, done, most);
            lowerer.unless_jump(has_room, unfinished)?;
            start_turn(lowerer, end, None)
        })
    }

    /// Runs up to `length` turns. Jumps to `end` if those were the last, or else to `again`.
    fn strip(
        &mut self,
        repeated: &Loop<'a>,
        (counters, count): (&[Counter], Count),
        length: u64,
        [end, again]: [Label; 2],
        start_turn: &impl StartTurn<Self>,
    ) -> Diverged {
        let (below, first, limit) = match count {
            Count::UpTo { below, first, limit } => (below, first, Some(limit)),
            Count::Elements => (Condition::LT, self.word(0u64), None),
            Count::Unknown => {
                return self.repeat_at_most(repeated, counters, length, [end, again], start_turn);
            }
        };
        let (counter, stopped) = (counters[0].variable, self.label());
        let start = self.at_least(self.current.ssa.get(counter), first, below);
        self.current.ssa.set(counter, start);
        let mut stop = self.end_of_strip(start, first, length, below);
        if let Some(limit) = limit {
            stop = self.lesser(stop, limit, below);
        }
        self.repeat(repeated, counters, end, |it| start_turn(it, stopped, Some(stop)));
        if self.reach(stopped).is_ok() {
            let reached = self.current.ssa.get(counter);
            match limit {
                Some(limit) => {
                    let has_more = self.compare(below, reached, limit);
                    self.current.ssa.branch(has_more, again, end)
                }
                None => {
                    let ran_out = self.compare(below, reached, stop);
                    self.current.ssa.branch(ran_out, end, again)
                }
            };
        }
        Diverged
    }

    /// `counter`, which is at least `first`, written so that the optimiser sees that too.
    fn at_least(&mut self, counter: Value, first: Value, below: Condition) -> Value {
        let ty = self.ty(counter);
        match (below, self.known(first)) {
            (Condition::ULT, _) => counter,
            (_, Some(0)) => self.binary_with(Opcode::AND, counter, largest(ty, below)),
            _ => {
                let is_below = self.compare(below, counter, first);
                self.select(is_below, first, counter)
            }
        }
    }

    /// `start + length`, or the largest number of its type if that is less.
    fn end_of_strip(&mut self, start: Value, first: Value, length: u64, below: Condition) -> Value {
        let ty = self.ty(start);
        let length = length.min(largest(ty, below));
        // No program lives to count from there to the end of 64 bits.
        let is_far_from_end = ty == ir::Type::I64
            && self.known(first).is_some_and(|bits| u32::try_from(bits).is_ok());
        let start = match is_far_from_end {
            true => start,
            false => {
                let last_start = self.constant(ty, largest(ty, below) - length);
                self.lesser(start, last_start, below)
            }
        };
        self.binary_with(Opcode::ADD, start, length)
    }
}

/// The largest integer of a type, in the order that `below` compares by.
fn largest(ty: ir::Type, below: Condition) -> u64 {
    ty.truncate(u64::MAX) >> u32::from(below == Condition::LT)
}

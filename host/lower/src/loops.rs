//! Loops. Each is a header that tests, a body, and a latch that steps and jumps back.

use flan_check::tree::{LocalId, Loop, LoopKind, Node};
use flan_check::{Field, Type};
use flan_plugin_api::ir::{self, Condition, Opcode, Value};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::control::OpenLoop;
use crate::emit::Lowerer;
use crate::places::{Path, Place};
use crate::ssa::{Flow, Label};

/// A variable of the loop's own, with what each turn adds to it.
type Counter = (u32, Value);

impl<'a> Lowerer<'_, 'a> {
    pub fn loop_node(&mut self, repeated: &Loop<'a>, position: Position) -> Flow<()> {
        match repeated.kind {
            LoopKind::While(test) => self.turns(
                repeated,
                &[],
                position,
                |_| {},
                |lowerer, end| {
                    let body = lowerer.label();
                    lowerer.branch(test, body, end);
                    lowerer.reach(body)
                },
            ),
            LoopKind::Range { variable, from, to, step } => {
                self.range(repeated, variable, [from, to], step, position)
            }
            LoopKind::Each { sequence, index, bindings } => {
                self.each(repeated, sequence, index, bindings, position)
            }
        }
    }

    /// `start_turn` jumps to the label that it is given, or else binds the loop's variables.
    /// `end_turn` runs before the counters are stepped.
    fn turns(
        &mut self,
        repeated: &Loop<'a>,
        counters: &[Counter],
        position: Position,
        end_turn: impl FnOnce(&mut Self),
        start_turn: impl FnOnce(&mut Self, Label) -> Flow<()>,
    ) -> Flow<()> {
        let mut variables: SmallVec<_> = counters.iter().map(|&(variable, _)| variable).collect();
        for &local in repeated.assigned {
            if let Some(first) = self.variables_of(local) {
                let scalars =
                    self.scratch.scalars(self.locals[local.index()].ty).expect("it is variables");
                variables.extend(first..first + scalars.len() as u32);
            }
        }
        let header = self.current.ssa.start_loop(variables);
        let (end, next) = (self.label(), self.label());
        self.current.loops.push(OpenLoop {
            id: repeated.id,
            next,
            end,
            cleanups: self.current.cleanups.len(),
        });
        let turn = self.scope(|lowerer| {
            start_turn(lowerer, end)?;
            if repeated.takes_changes && lowerer.is_live() {
                lowerer.restartable_turn(repeated.body, position)
            } else {
                lowerer.discard(repeated.body)
            }
        });
        if turn.is_ok() {
            self.jump(next);
        }
        self.current.loops.pop();
        if self.reach(next).is_ok() {
            self.note_position(position);
            self.poll(position);
            end_turn(self);
            self.step(counters);
            self.current.ssa.repeat(&header);
        }
        self.reach(end)
    }

    fn step(&mut self, counters: &[Counter]) {
        for &(variable, step) in counters {
            let stepped = self.binary(Opcode::ADD, self.current.ssa.get(variable), step);
            self.current.ssa.set(variable, stepped);
        }
    }

    /// Counts from zero, by one.
    fn counter(&mut self) -> Counter {
        let zero = self.word(0u64);
        (self.current.ssa.declare(&[zero]), self.word(1u64))
    }

    /// Runs `turn`, which assigns `variables`, with each index below `count`.
    pub fn count_to(
        &mut self,
        count: Value,
        variables: &[u32],
        turn: impl FnOnce(&mut Self, Value) -> Flow<()>,
    ) -> Flow<()> {
        let counter = self.counter();
        let header =
            self.current.ssa.start_loop(variables.iter().copied().chain([counter.0]).collect());
        let (end, index) = (self.label(), self.current.ssa.get(counter.0));
        let goes_on = self.compare(Condition::LT, index, count);
        if self.unless_jump(goes_on, end).and_then(|()| turn(self, index)).is_ok() {
            self.step(&[counter]);
            self.current.ssa.repeat(&header);
        }
        self.reach(end)
    }

    fn range(
        &mut self,
        repeated: &Loop<'a>,
        variable: LocalId,
        [from, to]: [Node<'a>; 2],
        step: Option<Node<'a>>,
        position: Position,
    ) -> Flow<()> {
        let (ty, first, end) = (from.ty, self.scalar(from)?, self.scalar(to)?);
        let stride = match step {
            Some(step) => self.scalar(step)?,
            None => self.word(1u64),
        };
        let step_type = step.map_or(Type::I64, |step| step.ty);
        let known_step = self
            .known(stride)
            .map(|bits| step_type.integer().expect("it is an integer").value(bits));
        let less = if ty.is_signed() { Condition::LT } else { Condition::ULT };
        let value = (
            self.current.ssa.declare(&[first]),
            self.resize(stride, self.ty(first), step_type.is_signed()),
        );
        // A step of one cannot pass the end. Any other could wrap around it, so its turns are
        // counted.
        let (counters, relation, limit) = match known_step {
            Some(1) => (SmallVec::<[_; 2]>::from_slice(&[value]), less, end),
            Some(-1) => (SmallVec::from_slice(&[value]), less.swapped(), end),
            _ => {
                let turns = self.turn_count([first, end], ty, stride, step_type, position);
                (SmallVec::from_slice(&[self.counter(), value]), Condition::ULT, turns)
            }
        };
        self.turns(
            repeated,
            &counters,
            position,
            |_| {},
            |lowerer, end| {
                let goes_on =
                    lowerer.compare(relation, lowerer.current.ssa.get(counters[0].0), limit);
                lowerer.unless_jump(goes_on, end)?;
                lowerer.bind(variable, lowerer.current.ssa.get(value.0).into());
                Ok(())
            },
        )
    }

    fn turn_count(
        &mut self,
        bounds: [Value; 2],
        ty: Type,
        step: Value,
        step_type: Type,
        position: Position,
    ) -> Value {
        let [mut low, mut high] =
            bounds.map(|bound| self.resize(bound, ir::Type::I64, ty.is_signed()));
        let mut stride = self.resize(step, ir::Type::I64, step_type.is_signed());
        self.check_divisor(step, position);
        if step_type.is_signed() {
            let descends = self.compare_with(Condition::LT, stride, 0);
            (low, high) = (self.select(descends, high, low), self.select(descends, low, high));
            stride = self.magnitude(stride);
        }
        let distance = self.binary(Opcode::SUB, high, low);
        let last = self.binary_with(Opcode::SUB, distance, 1);
        let later_turns = self.binary(Opcode::UDIV, last, stride);
        let turns = self.binary_with(Opcode::ADD, later_turns, 1);
        let has_turns =
            self.compare(if ty.is_signed() { Condition::LT } else { Condition::ULT }, low, high);
        let none = self.word(0u64);
        self.select(has_turns, turns, none)
    }

    fn each(
        &mut self,
        repeated: &Loop<'a>,
        sequence: Node<'a>,
        index_local: Option<LocalId>,
        bindings: &[(LocalId, Option<&Field>)],
        position: Position,
    ) -> Flow<()> {
        let (path, counter) = (self.sequence_path(sequence)?, self.counter());
        let end_turn = |lowerer: &mut Self| {
            if let [(key, Some(_)), _] = bindings {
                lowerer.revisit_if_replaced(&path, sequence.ty, counter.0, *key);
            }
        };
        self.turns(repeated, &[counter], position, end_turn, |lowerer, end| {
            let (place, index) = (lowerer.follow(&path), lowerer.current.ssa.get(counter.0));
            let len = lowerer.len(&place, sequence.ty);
            let goes_on = lowerer.compare(Condition::LT, index, len);
            lowerer.unless_jump(goes_on, end)?;
            lowerer.mark(position);
            let elements = lowerer.elements(&place, sequence.ty, position);
            let element = lowerer.element_at(elements, index, sequence.ty);
            if let Some(local) = index_local {
                lowerer.bind(local, index.into());
            }
            for &(local, field) in bindings {
                let part = Place::Memory(element.plus(field.map_or(0, |field| field.offset)));
                let value = lowerer.read(&part, lowerer.locals[local.index()].ty);
                lowerer.bind(local, value);
            }
            Ok(())
        })
    }

    /// Removing a key moves a Map's last entry into its place, which must then be visited again.
    fn revisit_if_replaced(&mut self, entries: &Path, ty: Type, counter: u32, key: LocalId) {
        let (place, index) = (self.follow(entries), self.current.ssa.get(counter));
        let (len, done) = (self.len(&place, ty), self.label());
        let remains = self.compare(Condition::LT, index, len);
        if self.unless_jump(remains, done).is_ok() {
            let (key_type, elements) =
                (self.locals[key.index()].ty, self.elements(&place, ty, Position::NONE));
            let places =
                [self.local_place(key), Place::Memory(self.element_at(elements, index, ty))];
            let [before, now] = places.map(|place| self.read(&place, key_type));
            // A string that has not been replaced is the same view, so its bytes need no comparing.
            let is_same = match (before.scalars(), now.scalars()) {
                (&[before, len_before], &[now, len_now]) if key_type == Type::STRING => {
                    let same = [
                        self.compare(Condition::EQ, before, now),
                        self.compare(Condition::EQ, len_before, len_now),
                    ];
                    self.binary(Opcode::AND, same[0], same[1])
                }
                _ => self.equal(&before, &now, key_type),
            };
            let earlier = self.binary_with(Opcode::SUB, index, 1);
            let last_visited = self.select(is_same, index, earlier);
            self.current.ssa.set(counter, last_visited);
            self.jump(done);
        }
        self.reach(done).ok();
    }
}

//! Loops. Each is a header that tests, a body, and a latch that steps and jumps back.

use flan_check::Type;
use flan_check::tree::{LocalId, Loop, LoopKind, Node};
use flan_plugin_api::ir::{self, Condition, Opcode, Value};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::control::OpenLoop;
use crate::emit::{Address, Lowerer};
use crate::live::Style;
use crate::places::{MapFields, Place};
use crate::ssa::{Diverged, Flow, Header, Label};

/// An SSA variable of the loop's own, with what each turn adds to it.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub variable: u32,
    step: Value,
}

/// How a loop's first counter says when it is done.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    /// It rises by one from `first`, for as long as it is `below` the limit.
    UpTo {
        below: Condition,
        first: Value,
        limit: Value,
    },
    /// It rises by one from zero, up to the length that a sequence has at each turn.
    Elements,
    Unknown,
}

/// Jumps to the label if the loop is done, or if its first counter has reached the value that may be
/// given. Otherwise it binds the loop's variables.
pub(crate) trait StartTurn<L>: Fn(&mut L, Label, Option<Value>) -> Flow<()> {}

impl<L, F: Fn(&mut L, Label, Option<Value>) -> Flow<()>> StartTurn<L> for F {}

impl<'a> Lowerer<'_, 'a> {
    pub fn loop_node(&mut self, repeated: &Loop<'a>, position: Position) -> Flow<()> {
        match repeated.kind {
            LoopKind::While(test) => self.turns(
                repeated,
                (&[], Count::Unknown),
                position,
                |lowerer: &mut Self, end, _| {
                    let body = lowerer.label();
                    lowerer.branch(test, body, end);
                    lowerer.reach(body)
                },
            ),
            LoopKind::Range { variable, from, to, step } => {
                self.range(repeated, variable, [from, to], step, position)
            }
            LoopKind::Each { sequence, index, element, by_address } => {
                self.each(repeated, sequence, index, (element, by_address), position)
            }
            LoopKind::Entries { map, bindings, by_address, cursor } => {
                self.entries(repeated, map, bindings, by_address, cursor, position)
            }
        }
    }

    fn turns(
        &mut self,
        repeated: &Loop<'a>,
        (counters, count): (&[Counter], Count),
        position: Position,
        start_turn: impl StartTurn<Self>,
    ) -> Flow<()> {
        let is_brief = matches!(self.current.style, Style::Smooth { .. });
        self.current.ssa.facts.guard_holds &= is_brief;
        let turn = self.pace_of_strips(repeated);
        let makes_calls = !is_brief && turn.is_none();
        self.recorded_loop(repeated, position, makes_calls, |lowerer| {
            if let Some(turn) = turn {
                return lowerer.strips(repeated, (counters, count), turn, position, &start_turn);
            }
            let header = lowerer.start_loop(repeated, counters);
            let end = lowerer.label();
            if lowerer.turn(repeated, end, |lowerer| start_turn(lowerer, end, None)).is_ok() {
                lowerer.note_position(position);
                if !is_brief {
                    lowerer.poll(position, repeated.assigned);
                }
                lowerer.step(counters);
                lowerer.current.ssa.repeat(&header);
            }
            lowerer.reach(end)
        })
    }

    /// Emits a loop that never polls. Only `start_turn` and a `break`, which jumps to `end`, leave it.
    pub fn repeat(
        &mut self,
        repeated: &Loop<'a>,
        counters: &[Counter],
        end: Label,
        start_turn: impl FnOnce(&mut Self) -> Flow<()>,
    ) -> Diverged {
        let header = self.start_loop(repeated, counters);
        if self.turn(repeated, end, start_turn).is_ok() {
            self.step(counters);
            self.current.ssa.repeat(&header);
        }
        Diverged
    }

    pub fn start_loop(&mut self, repeated: &Loop<'a>, counters: &[Counter]) -> Header {
        let mut variables: SmallVec<_> = counters.iter().map(|counter| counter.variable).collect();
        for &local in repeated.assigned {
            if let Some(first) = self.variables_of(local) {
                let scalars =
                    self.scratch.scalars(self.locals[local.index()].ty).expect("it is variables");
                variables.extend(first..first + scalars.len() as u32);
            }
        }
        self.note_assignments(repeated);
        self.current.ssa.start_loop(variables)
    }

    /// Emits one turn, up to where the counters step. A `break` jumps to `end`.
    pub fn turn(
        &mut self,
        repeated: &Loop<'a>,
        end: Label,
        start_turn: impl FnOnce(&mut Self) -> Flow<()>,
    ) -> Flow<()> {
        let next = self.label();
        self.current.loops.push(OpenLoop {
            id: repeated.id,
            next,
            end,
            cleanups: self.current.cleanups.len(),
        });
        let turn = self.scope(|lowerer| {
            start_turn(lowerer)?;
            lowerer.discard(repeated.body)
        });
        if turn.is_ok() {
            self.jump(next);
        }
        self.current.loops.pop();
        self.reach(next)
    }

    pub fn step(&mut self, counters: &[Counter]) {
        for &Counter { variable, step } in counters {
            let value = self.current.ssa.get(variable);
            let stepped = self.binary(Opcode::ADD, value, step);
            self.current.ssa.set(variable, stepped);
        }
    }

    /// Counts from zero, by one.
    pub fn counter(&mut self) -> Counter {
        let zero = self.word(0u64);
        Counter { variable: self.current.ssa.declare(&[zero]), step: self.word(1u64) }
    }

    /// Runs `turn`, which assigns `variables`, with each index below `count`.
    pub fn count_to(
        &mut self,
        count: Value,
        variables: &[u32],
        turn: impl FnOnce(&mut Self, Value) -> Flow<()>,
    ) -> Flow<()> {
        let counter = self.counter();
        let header = self
            .current
            .ssa
            .start_loop(variables.iter().copied().chain([counter.variable]).collect());
        let (end, index) = (self.label(), self.current.ssa.get(counter.variable));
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
        let width = self.ty(first);
        let value = Counter {
            variable: self.current.ssa.declare(&[first]),
            step: self.resize(stride, width, step_type.is_signed()),
        };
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
        let count = match known_step {
            Some(-1) => Count::Unknown,
            _ => Count::UpTo {
                below: relation,
                first: self.current.ssa.get(counters[0].variable),
                limit,
            },
        };
        self.turns(
            repeated,
            (&counters, count),
            position,
            |lowerer: &mut Self, end, stop: Option<Value>| {
                let limit = stop.unwrap_or(limit);
                let reached = lowerer.current.ssa.get(counters[0].variable);
                let goes_on = lowerer.compare(relation, reached, limit);
                lowerer.unless_jump(goes_on, end)?;
                lowerer.bind(variable, lowerer.current.ssa.get(value.variable).into());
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
        (element_local, by_address): (LocalId, bool),
        position: Position,
    ) -> Flow<()> {
        let (path, counter) = (self.sequence_path(sequence)?, self.counter());
        let outer = self.shown_locals();
        self.hold_start(sequence, &path, [repeated.body]);
        let flow = self.turns(
            repeated,
            (&[counter], Count::Elements),
            position,
            |lowerer: &mut Self, end, stop| {
                let (place, index) =
                    (lowerer.follow(&path), lowerer.current.ssa.get(counter.variable));
                let element =
                    lowerer.element_or_jump(&place, sequence.ty, (index, stop), end, position)?;
                if let Some(local) = index_local {
                    lowerer.bind(local, index.into());
                }
                lowerer.bind_element(element_local, element, by_address);
                Ok(())
            },
        );
        self.hide_locals(outer);
        flow
    }

    fn entries(
        &mut self,
        repeated: &Loop<'a>,
        map: Node<'a>,
        [key, value]: [LocalId; 2],
        by_address: bool,
        cursor: Option<LocalId>,
        position: Position,
    ) -> Flow<()> {
        let MapFields { entries, identity } = MapFields::of(map.ty);
        let path = self.path(map)?;
        let counter = cursor.is_none().then(|| self.counter());
        self.with_path_waiting((map, &path), [repeated.body], |lowerer| {
            lowerer.turns(
                repeated,
                (counter.as_slice(), Count::Unknown),
                position,
                |lowerer: &mut Self, end, _| {
                    let place = lowerer.follow(&path);
                    let index = match (cursor, counter) {
                        (Some(cursor), _) => {
                            let identity =
                                lowerer.read_scalar(&place, identity.offset, ir::Type::I64);
                            lowerer.advance_cursor(cursor, identity)
                        }
                        (None, counter) => {
                            lowerer.current.ssa.get(counter.expect("it has no cursor").variable)
                        }
                    };
                    let entry = lowerer.element_or_jump(
                        &place,
                        entries.ty,
                        (index, None),
                        end,
                        position,
                    )?;
                    let fields = entries.ty.element().expect("entries are a Vec").fields();
                    lowerer.bind_element(key, entry.plus(fields[0].offset), false);
                    lowerer.bind_element(value, entry.plus(fields[1].offset), by_address);
                    Ok(())
                },
            )
        })
    }

    /// Steps a `MapCursor` in the Map of this identity, and gives the index that it was at.
    fn advance_cursor(&mut self, cursor: LocalId, identity: Value) -> Value {
        let fields = self.locals[cursor.index()].ty.pointee().map(Type::fields);
        let Some([next, map]) = fields else { unreachable!("it points to a MapCursor") };
        let place = self.local_place(cursor);
        let cursor = Address::from(self.read_scalar(&place, 0, ir::Type::PTR));
        let index = self.load(ir::Type::I64, cursor.plus(next.offset));
        let following = self.binary_with(Opcode::ADD, index, 1);
        self.store(cursor.plus(next.offset), following);
        self.store(cursor.plus(map.offset), identity);
        index
    }

    /// The address of a sequence's element. Jumps to `end` if there is none at that index, or if
    /// the index has reached `stop`.
    fn element_or_jump(
        &mut self,
        sequence: &Place,
        ty: Type,
        (index, stop): (Value, Option<Value>),
        end: Label,
        position: Position,
    ) -> Flow<Address> {
        let len = self.len(sequence, ty);
        let limit = stop.map_or(len, |stop| self.lesser(stop, len, Condition::LT));
        let goes_on = self.compare(Condition::LT, index, limit);
        self.unless_jump(goes_on, end)?;
        self.mark_access(position);
        let elements = self.elements(sequence, ty, position);
        self.check_elements(elements, ty, position);
        Ok(self.element_at(elements, index, ty))
    }

    fn bind_element(&mut self, local: LocalId, element: Address, by_address: bool) {
        if by_address {
            let address = self.pointer(element).into();
            self.bind(local, address);
        } else {
            self.bind_copy(local, &Place::Memory(element));
        }
    }
}

//! Edges that wait for their block, and what happens when it is reached.
//!
//! A block is made only when it must be. One that a single jump reaches continues the block that
//! jumped; one that only jumps on is skipped; one that branches on a constant argument is copied
//! for each constant, which threads the jumps; and a value that is the same on every edge needs no
//! parameter.
//!
//! Whatever is copied twice has its values made variables first (see [`frame`](super::frame)). A
//! header is never threaded or skipped, so a loop keeps its one entry.

use flan_plugin_api::ir::{BlockId, EdgeId, Op, Opcode, Value};
use smallvec::SmallVec;

use super::frame::{Frame, Stretch};
use super::{Reached, Sweep};
use crate::Pass;
use crate::draft::{NodeId, evaluate};
use crate::index::{Id, Link, id};
use crate::shape::Shape;

/// The most instructions that are copied to thread a jump, and the most copies.
const THREADED_LENGTH: usize = 8;
const THREADED_COPIES: usize = 5;
/// The most edges that skip a block together. Without a limit, nested joins would be quadratic.
const MAX_PASSED_ON: usize = 8;
/// Those instructions with their literals, of which each has about one.
const THREADED_WITH_LITERALS: usize = 2 * THREADED_LENGTH;
/// A wider switch is not threaded: a copy that its argument does not decide has all its edges.
const THREADED_CASES: u32 = 16;

id! {
    /// An entry of [`Buffers::arrivals`](super::Buffers).
    ArrivalId
}

/// The arrivals that wait for one place, newest first.
pub(super) type ArrivalList = Link<ArrivalId>;

/// The variables as an edge has them: a run of [`Buffers::snapshots`](super::Buffers).
#[derive(Clone, Copy)]
pub(super) struct Snapshot {
    start: u32,
    end: u32,
}

/// An edge of the draft that is not yet connected, and what it carries.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub edge: EdgeId,
    /// Where its arguments start in [`Buffers::arguments`](super::Buffers).
    arguments: u32,
    snapshot: Snapshot,
    /// The next older arrival at the same block.
    next: ArrivalList,
}

pub(super) type Arrivals = SmallVec<[Arrival; 4]>;

impl Sweep<'_> {
    /// Records the variables defined before `before` and used from `position` on.
    #[inline]
    pub(super) fn snapshot(
        &mut self,
        frame: &Frame<'_>,
        before: Value,
        position: Value,
    ) -> Snapshot {
        let start = self.buffers.snapshots.len() as u32;
        for &variable in &frame.tables.variables {
            if variable < before && frame.tables.outline.is_used_from(variable, position) {
                self.buffers.snapshots.push((variable, frame.node(variable)));
            }
        }
        Snapshot { start, end: self.buffers.snapshots.len() as u32 }
    }

    /// Puts an arrival before `next` in a list, and returns the longer list.
    fn add_arrival(
        &mut self,
        frame: &Frame<'_>,
        edge: EdgeId,
        values: &[Value],
        snapshot: Snapshot,
        next: ArrivalList,
    ) -> ArrivalList {
        let arguments = self.buffers.arguments.len() as u32;
        self.buffers.arguments.extend(frame.nodes(values));
        let id = ArrivalId::after(&self.buffers.arrivals);
        self.buffers.arrivals.push(Arrival { edge, arguments, snapshot, next });
        Link::to(id)
    }

    /// Makes `edge` wait for the target of `source_edge`.
    pub(super) fn depart(
        &mut self,
        frame: &mut Frame<'_>,
        from: Stretch,
        source_edge: EdgeId,
        edge: EdgeId,
    ) {
        let target = frame.source.target(source_edge);
        let start = Value(frame.block(target).start);
        // Inside a loop the variables from before it do not change, so a back edge carries only
        // those that the loop's exits will want.
        let last = (target <= from.block).then(|| frame.tables.outline.loop_end(target)).flatten();
        let wanted_from = last.map_or(start, |last| frame.end_of(last));
        let snapshot = self.snapshot(frame, start, wanted_from);
        let (arguments, next) =
            (frame.source.arguments(source_edge), frame.tables.waiting[target.index()]);
        frame.tables.waiting[target.index()] =
            self.add_arrival(frame, edge, arguments, snapshot, next);
    }

    /// Makes `edge` wait for wherever a stretch jumps or, in an inlined call, returns.
    pub(super) fn pass_on(&mut self, frame: &mut Frame<'_>, stretch: Stretch, edge: EdgeId) {
        match (frame.op(stretch.terminator), &frame.call) {
            (Op::Return(results), Some(call)) => {
                let returns = self.add_arrival(frame, edge, results, call.snapshot, call.returns);
                frame.call.iter_mut().for_each(|call| call.returns = returns);
            }
            (Op::Jump(source_edge), _) => self.depart(frame, stretch, source_edge, edge),
            (op, _) => unreachable!("{op:?} has no single way on"),
        }
    }

    #[inline]
    fn listed(&self, list: ArrivalList) -> impl Iterator<Item = Arrival> {
        let arrivals = &self.buffers.arrivals;
        list.chain(|id| arrivals[id.index()].next).map(|id| arrivals[id.index()])
    }

    pub(super) fn collect(&self, list: ArrivalList) -> Arrivals {
        self.listed(list).collect()
    }

    /// The newest of a list that is not empty.
    #[inline]
    pub(super) fn newest(&mut self, list: ArrivalList) -> &mut Arrival {
        &mut self.buffers.arrivals[list.get().expect("something has arrived").index()]
    }

    pub(super) fn argument(&self, arrival: Arrival, position: u32) -> NodeId {
        self.buffers.arguments[(arrival.arguments + position) as usize]
    }

    /// Whether the newest of a list of arrivals carries just what the one before does, which leaves
    /// `from`.
    pub(super) fn repeats_arrival_from(
        &self,
        from: BlockId,
        list: ArrivalList,
        parameters: u32,
    ) -> bool {
        let mut arrivals = self.listed(list);
        let (Some(newest), Some(older)) = (arrivals.next(), arrivals.next()) else { return false };
        self.draft[older.edge].from == from
            && self.variables(newest) == self.variables(older)
            && (0..parameters)
                .all(|position| self.argument(newest, position) == self.argument(older, position))
    }

    /// Drops the newest of at least two arrivals. The list keeps its first link.
    pub(super) fn drop_newest_arrival(&mut self, list: ArrivalList) {
        let rest = self.newest(list).next;
        *self.newest(list) = *self.newest(rest);
    }

    /// Deals with the edges that wait for a stretch. Returns whether it is still to be read, in
    /// which case its parameters are defined and its block is current.
    pub(super) fn arrive(
        &mut self,
        frame: &mut Frame<'_>,
        waiting: ArrivalList,
        stretch: Stretch,
    ) -> bool {
        let newest = *self.newest(waiting);
        let mut several;
        let arrivals = if newest.next.is_none() {
            std::slice::from_ref(&newest)
        } else {
            several = self.collect(waiting);
            if self.may(Pass::Thread) {
                self.divert_failures(frame, &mut several, stretch);
            }
            &several
        };
        if frame.can_repeat(stretch) {
            if is_passage(frame, stretch) {
                if arrivals.len() <= MAX_PASSED_ON && self.diamond(arrivals).is_none() {
                    arrivals.iter().rev().for_each(|&arrival| self.skip(frame, arrival, stretch));
                    return false;
                }
            } else if arrivals.len() > 1
                && self.may(Pass::Thread)
                && self.thread(frame, arrivals, stretch)
            {
                return false;
            }
        }
        self.join(frame, arrivals, stretch);
        true
    }

    fn skip(&mut self, frame: &mut Frame<'_>, arrival: Arrival, stretch: Stretch) {
        self.restore(frame, arrival, stretch);
        self.copy(frame, stretch.body..stretch.terminator);
        frame.add_variables(stretch.start..stretch.terminator, stretch.terminator.plus(1));
        self.pass_on(frame, stretch, arrival.edge);
    }

    /// If a stretch starts by checking a parameter, as `unwrap` does, gives each arrival that is
    /// sure to fail its own copy of the check.
    fn divert_failures(
        &mut self,
        frame: &mut Frame<'_>,
        arrivals: &mut Arrivals,
        stretch: Stretch,
    ) -> Option<()> {
        let mut start = stretch.work().take(THREADED_WITH_LITERALS);
        let check =
            start.find(|&value| !frame.shape(value).has(Shape::LITERAL.with(Shape::PURE)))?;
        let Op::FailIf { condition: test, .. } = frame.op(check) else { return None };
        let Op::Compare(condition, parameter, constant) = frame.op(test) else { return None };
        let position = stretch.position_of(parameter)?;
        let (ty, bits) = (frame.ty(parameter), frame.constant(constant)? as u64);
        while arrivals.len() > 1 && arrivals.len() <= MAX_PASSED_ON {
            let failing = arrivals.iter().position(|&arrival| {
                let argument = self.draft.bits(self.argument(arrival, position));
                argument
                    .is_some_and(|left| evaluate::compare(condition, ty, left, ty.truncate(bits)))
            })?;
            self.join(frame, &[arrivals.remove(failing)], Stretch { cold: true, ..stretch });
            self.copy(frame, stretch.body..check.plus(1));
            self.draft.end_unreachable();
        }
        Some(())
    }

    /// Copies a stretch once for each constant that decides its branch, and once for other values.
    #[inline(never)]
    fn thread(&mut self, frame: &mut Frame<'_>, arrivals: &[Arrival], stretch: Stretch) -> bool {
        let Some(position) = deciding_parameter(frame, stretch) else { return false };
        // The newest edge comes first, so that its copy can continue the current block.
        let mut groups = SmallVec::<[(Option<u64>, Arrivals); 2]>::new();
        for &arrival in arrivals {
            let bits = self.draft.bits(self.argument(arrival, position));
            match groups.iter().position(|group| group.0 == bits) {
                Some(index) => groups[index].1.push(arrival),
                None if groups.len() == THREADED_COPIES => return false,
                None => groups.push((bits, smallvec::smallvec![arrival])),
            }
        }
        if groups.len() == 1 {
            return false;
        }
        for (_, group) in &groups {
            self.join(frame, group, stretch);
            if let Reached::Terminator = self.copy(frame, stretch.body..stretch.terminator) {
                frame.add_variables(stretch.start..stretch.terminator, stretch.terminator.plus(1));
                self.terminate(frame, stretch);
            }
        }
        true
    }

    /// Asks for another sweep if inlining has only now brought a test next to the join whose
    /// constants decide it.
    pub(super) fn notice_missed_thread(&mut self, test: NodeId) {
        if !self.has_inlined {
            return;
        }
        let draft = &*self.draft;
        let value = match draft[test].as_comparison() {
            Some((_, left, right)) if draft.bits(right).is_some() => left,
            _ => test,
        };
        let (block, Some(position)) = (draft[value].block, draft[value].as_parameter()) else {
            return;
        };
        // The block's other parameters lie between, so this allows more than would be copied.
        let is_near = draft.nodes.len() - value.index() <= THREADED_WITH_LITERALS + THREADED_LENGTH;
        self.wants_another |= block == draft.current()
            && draft.loop_of(block).header != block
            && is_near
            && draft
                .incoming(block)
                .any(|edge| draft.bits(draft.argument(edge, position)).is_some());
    }

    /// Defines the parameters and variables as one arrival has them.
    #[inline]
    fn restore(&self, frame: &mut Frame<'_>, arrival: Arrival, stretch: Stretch) {
        frame.tables.variables.clear();
        for &(variable, node) in self.variables(arrival) {
            frame.tables.variables.push(variable);
            frame.define(variable, node);
        }
        let arguments = &self.buffers.arguments[arrival.arguments as usize..];
        stretch.parameters().zip(arguments).for_each(|(value, &node)| frame.define(value, node));
    }

    fn variables(
        &self,
        Arrival { snapshot: Snapshot { start, end }, .. }: Arrival,
    ) -> &[(Value, NodeId)] {
        &self.buffers.snapshots[start as usize..end as usize]
    }

    /// Brings arrivals together in the current block, and defines the parameters and variables.
    #[inline]
    pub(super) fn join(&mut self, frame: &mut Frame<'_>, arrivals: &[Arrival], stretch: Stretch) {
        self.restore(frame, arrivals[0], stretch);
        match arrivals {
            [only] => self.draft.follow(only.edge, self.in_loop, stretch.cold),
            _ => self.merge(frame, arrivals, stretch),
        }
    }

    #[inline(never)]
    fn merge(&mut self, frame: &mut Frame<'_>, arrivals: &[Arrival], stretch: Stretch) {
        self.find_differences(frame, arrivals, stretch);
        if self.diamond(arrivals).is_some_and(|head| self.convert(frame, arrivals, head)) {
            return;
        }
        let edges = self.avoid_switch_edges(arrivals, stretch.cold);
        let live_edges = edges.iter().flatten().copied();
        let block = self.draft.start_block(live_edges, self.in_loop, stretch.cold);
        for (row, edge) in edges.iter().enumerate() {
            if let &Some(edge) = edge {
                let columns = self.buffers.columns.chunks_exact(arrivals.len());
                self.draft.connect(edge, block, columns.map(|column| column[row]));
            }
        }
        for &value in &self.buffers.column_values {
            frame.define(value, self.draft.add_parameter(block, frame.ty(value)));
        }
    }

    /// Fills the columns with the parameters and variables that are not the same for all arrivals.
    fn find_differences(&mut self, frame: &mut Frame<'_>, arrivals: &[Arrival], stretch: Stretch) {
        let mut columns = std::mem::take(&mut self.buffers.columns);
        let mut values = std::mem::take(&mut self.buffers.column_values);
        columns.clear();
        values.clear();
        // Returns whether every arrival has the value. If one has not, nothing from here uses it.
        let mut add_column = |value: Value, nodes: &mut dyn Iterator<Item = NodeId>| {
            let start = columns.len();
            columns.extend(nodes);
            let column = &columns[start..];
            let is_whole = column.len() == arrivals.len();
            if is_whole && column.iter().any(|&node| node != column[0]) {
                values.push(value);
            } else {
                columns.truncate(start);
            }
            is_whole
        };
        for value in stretch.parameters().filter(|&value| frame.tables.outline.is_used(value)) {
            let position = value.0 - stretch.start.0;
            add_column(
                value,
                &mut arrivals.iter().map(|&arrival| self.argument(arrival, position)),
            );
        }
        frame.tables.variables.retain(|&variable| {
            let mut nodes = arrivals.iter().map_while(|&arrival| {
                let variables = self.variables(arrival);
                let found = variables.binary_search_by_key(&variable, |entry| entry.0);
                Some(variables[found.ok()?].1)
            });
            add_column(variable, &mut nodes)
        });
        (self.buffers.columns, self.buffers.column_values) = (columns, values);
    }

    /// The edge to connect for each arrival. A switch's edge cannot carry arguments, so it gets a
    /// block of its own, which `emit` drops again if the target ends up without parameters.
    fn avoid_switch_edges(
        &mut self,
        arrivals: &[Arrival],
        cold: bool,
    ) -> SmallVec<[Option<EdgeId>; 4]> {
        let mut edges = SmallVec::new();
        for (row, arrival) in arrivals.iter().enumerate() {
            let from = self.draft[arrival.edge].from;
            let mut columns = self.buffers.columns.chunks_exact(arrivals.len());
            edges.push(if self.draft.leaves_by(arrival.edge) != Opcode::SWITCH {
                Some(arrival.edge)
            } else if row > 0
                && self.draft[arrivals[row - 1].edge].from == from
                && columns.all(|column| column[row] == column[row - 1])
            {
                self.draft.connect(arrival.edge, self.draft.current(), []);
                None
            } else {
                let block = self.draft.start_block([arrival.edge].into_iter(), self.in_loop, cold);
                self.draft.connect(arrival.edge, block, []);
                Some(self.draft.end_with_jump())
            });
        }
        edges
    }
}

/// Whether a stretch does nothing but hand values on to another.
#[inline]
fn is_passage(frame: &Frame<'_>, stretch: Stretch) -> bool {
    let goes_on = match frame.op(stretch.terminator) {
        Op::Return(_) => frame.call.is_some(),
        op => matches!(op, Op::Jump(_)),
    };
    goes_on
        && stretch.work().len() <= THREADED_WITH_LITERALS
        && stretch.work().all(|value| frame.shape(value).has(Shape::LITERAL))
}

/// The position of the parameter that alone decides where a short stretch without calls goes.
fn deciding_parameter(frame: &Frame<'_>, stretch: Stretch) -> Option<u32> {
    let mut value = match frame.op(stretch.terminator) {
        Op::Branch { condition, .. } => condition,
        Op::Switch { value, cases, .. } if cases <= THREADED_CASES => value,
        _ => return None,
    };
    while value >= stretch.body {
        value = match frame.op(value) {
            Op::Compare(_, left, right) | Op::Binary(Opcode::XOR, left, right)
                if frame.constant(right).is_some() =>
            {
                left
            }
            Op::Unary(_, operand) => operand,
            _ => return None,
        };
    }
    let shapes = stretch.work().map(|value| frame.shape(value));
    let mut work = shapes.filter(|shape| !shape.has(Shape::LITERAL)).enumerate();
    stretch
        .position_of(value)
        .filter(|_| work.all(|(count, shape)| count < THREADED_LENGTH && !shape.has(Shape::CALLS)))
}

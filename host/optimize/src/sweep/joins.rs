//! Edges that wait for their block, and what happens when it is reached.
//!
//! A block is made only when it must be. One that a single jump reaches continues the block that
//! jumped; one that only jumps on is skipped; one that branches on a constant argument is copied
//! for each constant, which threads the jumps; and a value that is the same on every edge needs no
//! parameter.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Opcode, Value};
use smallvec::SmallVec;

use super::frame::{Frame, Stretch};
use super::{Stop, Sweep};
use crate::draft::{Node, evaluate};
use crate::shape::Shape;

/// The most instructions that are copied to thread a jump, and the most copies.
const THREADED_LENGTH: usize = 8;
const THREADED_COPIES: usize = 5;
/// The most edges that skip a block together. Without a limit, nested joins would be quadratic.
const MAX_PASSED_ON: usize = 8;

/// An edge of the draft that is not yet connected, and what it carries.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    pub edge: EdgeId,
    /// Where its arguments start in [`Scratch::arguments`](super::Scratch).
    arguments: u32,
    /// Where its variables start and end in [`Scratch::snapshots`](super::Scratch).
    snapshot: (u32, u32),
    /// The next older arrival at the same block.
    next: u32,
}

pub(super) type Arrivals = SmallVec<[Arrival; 4]>;

impl Sweep<'_> {
    /// Records the variables defined before `before` and used from `position` on.
    #[inline]
    pub(super) fn snapshot(&mut self, frame: &Frame<'_>, before: u32, position: u32) -> (u32, u32) {
        let start = self.scratch.snapshots.len() as u32;
        for &variable in &frame.tables.variables {
            if variable < before && frame.tables.outline.is_used_from(variable, position) {
                self.scratch.snapshots.push((variable, frame.node(variable)));
            }
        }
        (start, self.scratch.snapshots.len() as u32)
    }

    /// Puts an arrival before `next` in a list, and returns the longer list.
    fn add_arrival(
        &mut self,
        frame: &Frame<'_>,
        edge: EdgeId,
        values: &[Value],
        snapshot: (u32, u32),
        next: u32,
    ) -> u32 {
        let arguments = self.scratch.arguments.len() as u32;
        for value in values {
            self.scratch.arguments.push(frame.node(value.0));
        }
        self.scratch.arrivals.push(Arrival { edge, arguments, snapshot, next });
        self.scratch.arrivals.len() as u32 - 1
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
        let start = frame.block(target).start;
        // Inside a loop the variables from before it do not change, so a back edge carries only
        // those that the loop's exits will want.
        let last = (target <= from.block).then(|| frame.tables.outline.loop_end(target)).flatten();
        let wanted_from = last.map_or(start, |last| frame.block(last).end);
        let snapshot = self.snapshot(frame, start, wanted_from);
        let (arguments, next) =
            (frame.source.arguments(source_edge), frame.tables.waiting[target.index()]);
        frame.tables.waiting[target.index()] =
            self.add_arrival(frame, edge, arguments, snapshot, next);
    }

    /// Makes `edge` wait for wherever a stretch jumps or, in an inlined call, returns.
    pub(super) fn pass_on(&mut self, frame: &mut Frame<'_>, stretch: Stretch, edge: EdgeId) {
        let inst = frame.inst(stretch.terminator);
        match frame.call.take_if(|_| inst.opcode == Opcode::RETURN) {
            Some(mut call) => {
                call.returns =
                    self.add_arrival(frame, edge, frame.list(inst), call.snapshot, call.returns);
                frame.call = Some(call);
            }
            None => self.depart(frame, stretch, EdgeId(inst.b), edge),
        }
    }

    /// A list of arrivals, newest first.
    pub(super) fn collect(&self, mut waiting: u32) -> Arrivals {
        let mut arrivals = Arrivals::new();
        while waiting != 0 {
            let arrival = self.scratch.arrivals[waiting as usize];
            arrivals.push(arrival);
            waiting = arrival.next;
        }
        arrivals
    }

    pub(super) fn argument(&self, arrival: Arrival, position: u32) -> Value {
        self.scratch.arguments[(arrival.arguments + position) as usize]
    }

    /// Whether the newest of a list of arrivals carries just what the one before does, which leaves
    /// `from`.
    pub(super) fn repeats_arrival_from(&self, from: BlockId, list: u32, parameters: u32) -> bool {
        let newest = self.scratch.arrivals[list as usize];
        let older = self.scratch.arrivals[newest.next as usize];
        newest.next != 0
            && self.draft[older.edge].from == from
            && self.variables(newest) == self.variables(older)
            && (0..parameters)
                .all(|position| self.argument(newest, position) == self.argument(older, position))
    }

    pub(super) fn drop_newest_arrival(&mut self, list: u32) {
        let arrivals = &mut self.scratch.arrivals;
        arrivals[list as usize] = arrivals[arrivals[list as usize].next as usize];
    }

    /// Deals with the edges that wait for a stretch. Returns whether it is still to be read, in
    /// which case its parameters are defined and its block is current.
    pub(super) fn arrive(&mut self, frame: &mut Frame<'_>, waiting: u32, stretch: Stretch) -> bool {
        let newest = self.scratch.arrivals[waiting as usize];
        let mut several;
        let arrivals = if newest.next == 0 {
            std::slice::from_ref(&newest)
        } else {
            several = self.collect(waiting);
            self.divert_failures(frame, &mut several, stretch);
            &several
        };
        if frame.can_repeat(stretch) {
            if is_passage(frame, stretch) {
                if arrivals.len() <= MAX_PASSED_ON && self.diamond(arrivals).is_none() {
                    arrivals.iter().rev().for_each(|&arrival| self.skip(frame, arrival, stretch));
                    return false;
                }
            } else if arrivals.len() > 1 && self.thread(frame, arrivals, stretch) {
                return false;
            }
        }
        self.join(frame, arrivals, stretch);
        true
    }

    fn skip(&mut self, frame: &mut Frame<'_>, arrival: Arrival, stretch: Stretch) {
        self.restore(frame, arrival, stretch);
        self.copy(frame, stretch.body..stretch.terminator);
        frame.add_variables(stretch.start..stretch.terminator, stretch.terminator + 1);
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
        let mut start = (stretch.body..stretch.terminator).take(2 * THREADED_LENGTH);
        let check = start.find(|&index| {
            !Shape::of(frame.inst(index).opcode).has(Shape::FLOATS.with(Shape::PURE))
        })?;
        let list =
            (frame.inst(check).opcode == Opcode::FAIL_IF).then(|| frame.list(frame.inst(check)))?;
        let test = Some(frame.inst(list[0].0)).filter(|test| test.opcode == Opcode::COMPARE)?;
        let position = stretch.parameters().contains(&test.a).then(|| test.a - stretch.start)?;
        let (ty, bits) = (frame.inst(test.a).ty, frame.constant(test.b)? as u64);
        while arrivals.len() > 1 && arrivals.len() <= MAX_PASSED_ON {
            let failing = arrivals.iter().position(|&arrival| {
                let argument = self.draft.bits(self.argument(arrival, position));
                argument.is_some_and(|left| {
                    evaluate::compare(Condition(test.mode), ty, left, ty.truncate(bits))
                })
            })?;
            self.join(frame, &[arrivals.remove(failing)], Stretch { cold: true, ..stretch });
            self.copy(frame, stretch.body..check + 1);
            self.draft.end_with(Node::unreachable());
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
            if let Stop::Terminator = self.copy(frame, stretch.body..stretch.terminator) {
                frame.add_variables(stretch.start..stretch.terminator, stretch.terminator + 1);
                self.terminate(frame, stretch);
            }
        }
        true
    }

    /// Asks for another sweep if inlining has only now brought a test next to the join whose
    /// constants decide it.
    pub(super) fn notice_missed_thread(&mut self, test: Value) {
        let draft = &*self.draft;
        let by_constant =
            draft[test].opcode == Opcode::COMPARE && draft.bits(draft[test].b).is_some();
        let value = if by_constant { draft[test].a } else { test };
        let node = &draft[value];
        self.wants_another |= self.has_inlined
            && (node.opcode, node.block) == (Opcode::PARAMETER, draft.current())
            && draft.loop_of(node.block).header != node.block
            && draft.nodes.len() - value.index() <= 3 * THREADED_LENGTH
            && draft
                .incoming(node.block)
                .any(|edge| draft.bits(draft.argument(edge, node.c)).is_some());
    }

    /// Defines the parameters and variables as one arrival has them.
    #[inline]
    fn restore(&self, frame: &mut Frame<'_>, arrival: Arrival, stretch: Stretch) {
        frame.tables.variables.clear();
        for &(variable, node) in self.variables(arrival) {
            frame.tables.variables.push(variable);
            frame.define(variable, node);
        }
        let arguments = &self.scratch.arguments[arrival.arguments as usize..];
        stretch.parameters().zip(arguments).for_each(|(value, &node)| frame.define(value, node));
    }

    fn variables(&self, Arrival { snapshot: (start, end), .. }: Arrival) -> &[(u32, Value)] {
        &self.scratch.snapshots[start as usize..end as usize]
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
                let columns = self.scratch.columns.chunks_exact(arrivals.len());
                self.draft.connect(edge, block, columns.map(|column| column[row]));
            }
        }
        for &value in &self.scratch.column_values {
            frame.define(value, self.draft.add_parameter(block, frame.inst(value).ty));
        }
    }

    /// Fills the columns with the parameters and variables that are not the same for all arrivals.
    fn find_differences(&mut self, frame: &mut Frame<'_>, arrivals: &[Arrival], stretch: Stretch) {
        let mut columns = std::mem::take(&mut self.scratch.columns);
        let mut values = std::mem::take(&mut self.scratch.column_values);
        columns.clear();
        values.clear();
        // Returns whether every arrival has the value. If one has not, nothing from here uses it.
        let mut add_column = |value: u32, nodes: &mut dyn Iterator<Item = Value>| {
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
            let position = value - stretch.start;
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
        (self.scratch.columns, self.scratch.column_values) = (columns, values);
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
            let mut columns = self.scratch.columns.chunks_exact(arrivals.len());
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
    let goes_on = match frame.inst(stretch.terminator).opcode {
        Opcode::RETURN => frame.call.is_some(),
        opcode => opcode == Opcode::JUMP,
    };
    goes_on
        && stretch.terminator - stretch.body <= 2 * THREADED_LENGTH as u32
        && (stretch.body..stretch.terminator)
            .all(|index| Shape::of(frame.inst(index).opcode).has(Shape::FLOATS))
}

/// The position of the parameter that alone decides where a short stretch without calls goes.
fn deciding_parameter(frame: &Frame<'_>, stretch: Stretch) -> Option<u32> {
    let terminator = frame.inst(stretch.terminator);
    if !matches!(terminator.opcode, Opcode::BRANCH | Opcode::SWITCH) || terminator.c > 16 {
        return None;
    }
    let mut value = terminator.a;
    while value >= stretch.body {
        let inst = frame.inst(value);
        let with_constant = matches!(inst.opcode, Opcode::COMPARE | Opcode::XOR)
            && frame.inst(inst.b).opcode == Opcode::CONSTANT;
        if !with_constant && !inst.opcode.is_unary() {
            return None;
        }
        value = inst.a;
    }
    let shapes =
        (stretch.body..stretch.terminator).map(|index| Shape::of(frame.inst(index).opcode));
    let mut work = shapes.filter(|shape| !shape.has(Shape::FLOATS)).enumerate();
    value
        .checked_sub(stretch.start)
        .filter(|_| work.all(|(count, shape)| count < THREADED_LENGTH && !shape.has(Shape::CALLS)))
}

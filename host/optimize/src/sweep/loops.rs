//! Loop headers and back edges.
//!
//! A loop with a few known turns is *unrolled*: its blocks are read again for each turn. A loop
//! whose header only tests is *rotated*: the header is read before the loop as a guard, at its
//! bottom as the real test, and at its top, where the test is assumed and so leaves only facts and
//! the values that the body wants. Any other loop keeps its shape.
//!
//! A loop of the draft is entered by one jump, from the block just before its header, and ends with
//! a block of its own, never with one of an inner loop. A parameter that no turn changes is not
//! carried. On entry the log of writes gets one entry for all that the loop will write, so that no
//! load in it is replaced by an access from before it that a later turn would have overwritten.

use flan_plugin_api::ir::{BlockId, EdgeId, Op, Opcode, Value};
use smallvec::SmallVec;

use super::frame::{Frame, Stretch};
use super::induction::{ParameterStep, step};
use super::joins::{Arrival, ArrivalList};
use super::{Reached, Sweep};
use crate::Pass;
use crate::draft::{LoopId, NodeId};
use crate::index::Id;
use crate::shape::Shape;

/// The most instructions, besides constants, in a header that is read three times.
const ROTATED_LENGTH: usize = 8;
/// The same for one that has a check, which rotation may take out of the loop.
const ROTATED_LENGTH_WITH_CHECK: usize = 24;
const UNROLLED_TURNS: u32 = 8;
/// The same for a loop that leaves memory alone, as one over bits does. It could not use vectors.
const UNROLLED_TURNS_OF_ARITHMETIC: u32 = 32;
/// The most instructions in all the turns of an unrolled loop.
const UNROLLED_LENGTH: u32 = 320;

/// A loop of the source that the sweep is inside.
pub(super) struct OpenLoop {
    header: Stretch,
    last: BlockId,
    form: LoopForm,
    /// The parameters that change from turn to turn, and so are parameters in the draft too.
    carried: SmallVec<[Value; 8]>,
}

#[derive(Clone, Copy)]
enum LoopForm {
    Plain,
    Rotated(Test),
    Unrolled { outer_end: Option<Value> },
}

/// A branch that decides whether a loop goes on.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub condition: Value,
    /// The truth of the condition that stays in the loop.
    pub stays_if: bool,
    stay: EdgeId,
    exit: EdgeId,
}

impl Test {
    /// The test that ends `block`, in the loop from `header` to `last`.
    pub fn of(frame: &Frame<'_>, block: BlockId, header: BlockId, last: BlockId) -> Option<Self> {
        let Op::Branch { condition, if_true, if_false } = frame.op(frame.block(block).terminator())
        else {
            return None;
        };
        let stays = |edge| (header..=last).contains(&frame.source.target(edge));
        let stays_if = stays(if_true);
        let (stay, exit) = if stays_if { (if_true, if_false) } else { (if_false, if_true) };
        (stays_if != stays(if_false)).then_some(Self { condition, stays_if, stay, exit })
    }
}

impl Sweep<'_> {
    pub(super) fn open_loop(
        &mut self,
        frame: &mut Frame<'_>,
        waiting: ArrivalList,
        header: Stretch,
        last: BlockId,
    ) {
        self.join(frame, &self.collect(waiting), header);
        let end = frame.end_of(last);
        let bottom_test = Test::of(frame, last, header.block, last);
        let top_test = Test::of(frame, header.block, header.block, last)
            .filter(|_| bottom_test.is_none() && frame.can_repeat(header));
        let mut open = OpenLoop { header, last, form: LoopForm::Plain, carried: SmallVec::new() };

        if top_test.is_some_and(|test| self.should_unroll(frame, &open, test)) {
            open.form = LoopForm::Unrolled { outer_end: frame.unrolled_end };
            frame.unrolled_end = Some(end);
            frame.tables.loops.push(open);
            return self.read(frame, header);
        }
        let steps: SmallVec<[(Value, ParameterStep); 8]> = header
            .parameters()
            .filter(|&value| frame.tables.outline.is_used(value))
            .map(|value| (value, step(frame, header, value)))
            .filter(|(_, step)| !matches!(step, ParameterStep::None))
            .collect();
        open.carried.extend(steps.iter().map(|&(value, _)| value));
        let initial: SmallVec<[NodeId; 8]> =
            open.carried.iter().map(|&value| frame.node(value)).collect();

        let top_test = top_test.filter(|_| self.may(Pass::Rotate) && only_tests(frame, header));
        if let Some(test) = top_test {
            let Some(stay) = self.run_test(frame, &open, test) else { return };
            self.draft.follow(stay, self.in_loop, header.cold);
            open.form = LoopForm::Rotated(test);
        }
        let invariant = bottom_test.and_then(|test| self.invariant_test(frame, header, last, test));

        let entry = self.draft.open_loop(frame.tables.outline.writes(header.block, last));
        let block = self.draft.current();
        self.in_loop = self.draft[block].in_loop;
        self.draft.connect(entry, block, initial.iter().copied());
        for &value in &open.carried {
            frame.define(value, self.draft.add_parameter(block, frame.ty(value)));
        }
        frame.tables.loops.push(open);

        if let Some(test) = top_test {
            self.assume_test(frame, header, test);
            frame.add_variables(header.start..header.terminator, end);
        } else if let Some((condition, counter, bound)) = invariant {
            self.draft.assume_relation(condition, frame.node(counter), bound);
        }
        for (&(value, step), &first) in steps.iter().zip(&initial) {
            self.assume_monotonic(frame.node(value), step, first);
        }
        match top_test {
            Some(test) => {
                let edge = self.draft.end_with_jump();
                self.depart(frame, header, test.stay, edge);
            }
            None => self.read(frame, header),
        }
    }

    /// Decides for one more turn. The answer stays the same as the turns left get fewer.
    fn should_unroll(&mut self, frame: &Frame<'_>, open: &OpenLoop, test: Test) -> bool {
        let length = frame.block(open.last).end - open.header.start.0;
        let is_arithmetic = || {
            let mut values = open.header.start.until(frame.end_of(open.last));
            values.all(|value| {
                !frame.shape(value).has(Shape::WRITES)
                    && !matches!(frame.op(value), Op::Load { .. })
            })
        };
        // Calls cost more than the loop around them, and may grow when inlined.
        let is_worth = self.may(Pass::Unroll)
            && !open.header.cold
            && (self.in_loop != LoopId::WHOLE
                || !frame.tables.outline.has_calls(open.header.block, open.last))
            && self.turns(frame, open.header, test).is_some_and(|turns| {
                turns.max(1).saturating_mul(length) <= UNROLLED_LENGTH
                    && (turns <= UNROLLED_TURNS
                        || turns <= UNROLLED_TURNS_OF_ARITHMETIC && is_arithmetic())
            });
        is_worth && self.grow_by(length as usize)
    }

    /// Reads a rotated loop's header and sends its exit on. Returns the edge that stays.
    fn run_test(&mut self, frame: &mut Frame<'_>, open: &OpenLoop, test: Test) -> Option<EdgeId> {
        let header = open.header;
        if let Reached::Failure = self.copy(frame, header.body..header.terminator) {
            return None;
        }
        frame.add_variables(header.start..header.terminator, frame.end_of(open.last));
        let condition = frame.node(test.condition);
        let rest = self.split_test(frame, header, condition, [test.exit; 2], &[!test.stays_if])?;
        let [if_true, if_false] = self.branch(rest);
        let (stay, exit) = if test.stays_if { (if_true, if_false) } else { (if_false, if_true) };
        if let Some(exit) = exit {
            self.depart(frame, header, test.exit, exit);
        }
        stay
    }

    /// Reads a header at the top of its rotated loop, where it has just passed its checks.
    fn assume_test(&mut self, frame: &mut Frame<'_>, header: Stretch, test: Test) {
        for value in header.work() {
            if let Op::FailIf { condition, .. } = frame.op(value) {
                self.draft.assume(frame.node(condition), false);
            } else {
                self.copy(frame, value..value.plus(1));
            }
        }
        self.draft.assume(frame.node(test.condition), test.stays_if);
    }

    /// Closes the loops that end with `block`, and returns the block to read next.
    #[inline]
    pub(super) fn close_loops(&mut self, frame: &mut Frame<'_>, block: BlockId) -> BlockId {
        while let Some(open) = frame.tables.loops.pop_if(|open| open.last == block) {
            let waiting = &mut frame.tables.waiting[open.header.block.index()];
            match open.form {
                LoopForm::Unrolled { outer_end } => {
                    frame.unrolled_end = outer_end;
                    if !waiting.is_none() {
                        return open.header.block;
                    }
                }
                LoopForm::Plain | LoopForm::Rotated(_) => {
                    let arrivals = self.collect(std::mem::take(waiting));
                    self.connect_back_edges(frame, &open, &arrivals);
                    self.notice_idle_parameters();
                    self.in_loop = self.draft.close_loop(self.in_loop);
                }
            }
        }
        BlockId(block.0 + 1)
    }

    fn connect_back_edges(&mut self, frame: &mut Frame<'_>, open: &OpenLoop, arrivals: &[Arrival]) {
        let target = self.draft[self.in_loop].header;
        // An edge from an inner loop would make this one end inside it.
        let is_direct = |arrival: &Arrival| {
            self.draft[self.draft[arrival.edge].from].in_loop == self.in_loop
                && self.draft.leaves_by(arrival.edge) != Opcode::SWITCH
        };
        let is_plain = matches!(open.form, LoopForm::Plain);
        if arrivals.is_empty()
            || is_plain && arrivals.iter().all(is_direct) && self.diamond(arrivals).is_none()
        {
            for &arrival in arrivals {
                let positions = open.carried.iter().map(|value| value.0 - open.header.start.0);
                let next: SmallVec<[NodeId; 8]> =
                    positions.map(|position| self.argument(arrival, position)).collect();
                self.draft.connect(arrival.edge, target, next);
            }
            return;
        }
        // The join redefines the parameters, which the blocks after the loop may still use.
        let parameters = open.header.start.index()..open.header.body.index();
        let at_top = SmallVec::<[NodeId; 16]>::from_slice(&frame.tables.nodes[parameters.clone()]);
        self.join(frame, arrivals, open.header);
        let edge = match open.form {
            LoopForm::Rotated(test) => self.run_test(frame, open, test),
            LoopForm::Plain | LoopForm::Unrolled { .. } => Some(self.draft.end_with_jump()),
        };
        if let Some(edge) = edge {
            self.draft.connect(edge, target, open.carried.iter().map(|&value| frame.node(value)));
        }
        frame.tables.nodes[parameters].copy_from_slice(&at_top);
    }

    /// Asks for another sweep if folding has left a parameter of the loop unchanging.
    fn notice_idle_parameters(&mut self) {
        let draft = &*self.draft;
        let header = draft[self.in_loop].header;
        let back_edges = draft.incoming(header).filter(|&edge| draft[edge].from >= header);
        self.wants_another |= (0..draft[header].parameter_count).any(|position| {
            let parameter = draft[header].first_node.plus(position);
            back_edges.clone().all(|edge| draft.argument(edge, position) == parameter)
        });
    }
}

/// Whether a header is short, and does nothing that would show if it ran twice.
fn only_tests(frame: &Frame<'_>, header: Stretch) -> bool {
    let mut work = header.work().filter(|&value| !frame.shape(value).has(Shape::LITERAL));
    let has_check = header.work().any(|value| matches!(frame.op(value), Op::FailIf { .. }));
    let most = if has_check { ROTATED_LENGTH_WITH_CHECK } else { ROTATED_LENGTH };
    work.by_ref().take(most).all(|value| match frame.op(value) {
        Op::Load { volatile, .. } => !volatile,
        Op::FailIf { .. } => true,
        _ => frame.shape(value).has(Shape::PURE),
    }) && work.next().is_none()
}

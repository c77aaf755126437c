//! Copies a function into a draft, in one pass in layout order, simplifying all the way.
//!
//! Each instruction goes through the draft's simplifying constructors. A branch whose outcome is
//! known follows one edge, and a block that no edge arrives at is never read. [`joins`] decides
//! what to do where edges meet, [`loops`] handles headers and back edges, and [`inline`] reads a
//! callee in place of its call.
//!
//! A `Value` here is always an instruction of the function that is read, and a `NodeId` is always
//! a node of the draft. A [`Frame`] maps the one to the other. These hold between any two steps:
//!
//! - Every edge of the draft is connected, or waits as an [`Arrival`] for a later block of the
//!   source or for the header of an open loop.
//! - The frame maps each value that dominates the place being read to its node on this path.
//! - The draft's blocks are made in an order that the verifier accepts, so none ever moves.
//!
//! The transformations share the sweep because each would otherwise cost a copy of the function.
//! Each has one place where it asks [`Sweep::may`], and with none allowed the sweep only folds.

mod diamond;
mod fields;
mod frame;
mod induction;
mod inline;
mod intervals;
mod joins;
mod loops;
mod outline;

use std::ops::Range;

use flan_plugin_api::ir::{
    BlockId, Call, Callee, Condition, EdgeId, Function, Op, Opcode, SymbolId, Type, Value,
};

use self::frame::{Frame, Stretch, Tables};
use self::inline::Inlined;
use self::joins::Arrival;
use crate::callees::Inlinable;
use crate::draft::{Draft, ENTRY, Listed, LoopId, Node, NodeId, Place, View};
use crate::index::Id;
use crate::slots::Layout;
use crate::{Context, Pass, Passes};

/// What the sweep keeps from one function to the next, for its capacity.
#[derive(Default)]
pub(crate) struct Buffers {
    #[expect(clippy::vec_box, reason = "each moves into a frame and back")]
    tables: Vec<Box<Tables>>,
    arrivals: Vec<Arrival>,
    arguments: Vec<NodeId>,
    snapshots: Vec<(Value, NodeId)>,
    /// At a join, the values that differ: a column for each, with a row for each arrival.
    columns: Vec<NodeId>,
    column_values: Vec<Value>,
}

/// What the sweeps of one function share.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub context: &'a dyn Context,
    pub passes: Passes,
    /// How many more instructions inlining and unrolling may add.
    pub growth: usize,
    /// What to inline where the function calls itself.
    pub base_case: Option<&'a Inlinable>,
}

struct Sweep<'a> {
    draft: &'a mut Draft,
    buffers: &'a mut Buffers,
    job: Job<'a>,
    /// For each slot of the function, if any has one.
    layouts: &'a [Option<Layout>],
    /// The draft's innermost open loop.
    in_loop: LoopId,
    has_inlined: bool,
    wants_another: bool,
}

/// Why [`Sweep::copy`] stopped.
enum Reached {
    Terminator,
    /// A check always fails, and the block was ended there.
    Failure,
    /// This call is left to the caller, which may inline it.
    Call(Value),
}

/// Rebuilds `function` in `draft`. Returns whether a second sweep would find more to do.
pub(crate) fn sweep(
    function: &Function,
    job: &mut Job<'_>,
    layouts: &[Option<Layout>],
    draft: &mut Draft,
    buffers: &mut Buffers,
) -> bool {
    draft.reset(function.blocks[0].cold, job.passes);
    buffers.arrivals.clear();
    buffers.arguments.clear();
    buffers.snapshots.clear();
    let mut sweep = Sweep {
        draft,
        buffers,
        job: *job,
        layouts,
        in_loop: LoopId::WHOLE,
        has_inlined: false,
        wants_another: false,
    };
    let mut frame = sweep.new_frame(function);
    for value in function.parameters() {
        let Op::Parameter { by_value } = function.op(value) else { unreachable!("it is one") };
        frame
            .define(value, sweep.draft.add_parameter_by_value(ENTRY, function.ty(value), by_value));
    }
    sweep.read_blocks(&mut frame);
    sweep.buffers.tables.push(frame.tables);
    job.growth = sweep.job.growth;
    sweep.wants_another
}

impl Sweep<'_> {
    #[inline(always)]
    fn may(&self, pass: Pass) -> bool {
        self.job.passes.has(pass)
    }

    fn new_frame<'f>(&mut self, source: &'f Function) -> Frame<'f> {
        let first_slot = self.draft.next_node();
        source.slots.iter().for_each(|&slot| self.draft.add_slot(slot));
        Frame::new(source, self.buffers.tables.pop().unwrap_or_default(), first_slot)
    }

    /// Reads a whole function, starting in the current block.
    fn read_blocks(&mut self, frame: &mut Frame<'_>) {
        self.read(frame, frame.stretch(ENTRY));
        let mut block = BlockId(1);
        while block.index() < frame.source.blocks.len() {
            let waiting = std::mem::take(&mut frame.tables.waiting[block.index()]);
            if !waiting.is_none() {
                let stretch = frame.stretch(block);
                if let Some(last) = frame.tables.outline.loop_end(block) {
                    self.open_loop(frame, waiting, stretch, last);
                } else if self.arrive(frame, waiting, stretch) {
                    self.read(frame, stretch);
                }
            }
            block = self.close_loops(frame, block);
        }
    }

    /// Reads a stretch whose parameters are defined, into the current block.
    fn read(&mut self, frame: &mut Frame<'_>, mut stretch: Stretch) {
        let mut next = stretch.body;
        loop {
            match self.copy(frame, next..stretch.terminator) {
                Reached::Failure => return,
                Reached::Terminator => {
                    self.keep_for_unrolling(frame, stretch.start..stretch.terminator);
                    return self.terminate(frame, stretch);
                }
                Reached::Call(at) => {
                    let Op::Call(call) = frame.op(at) else { unreachable!("it is one") };
                    let after = at.plus(1);
                    let Some(callee) = self.inlinable(frame, at, call, stretch.cold) else {
                        self.copy_call(frame, call);
                        next = after;
                        continue;
                    };
                    self.keep_for_unrolling(frame, stretch.start..at);
                    next = after.plus(callee.body.results.len() as u32);
                    let inlined = self.inline(frame, at, call.arguments, callee, stretch.cold);
                    if let Inlined::Returns(returns) = inlined {
                        stretch = Stretch { start: after, body: next, ..stretch };
                        if returns.is_none() || !self.arrive(frame, returns, stretch) {
                            return;
                        }
                    }
                }
            }
        }
    }

    #[inline]
    fn keep_for_unrolling(&self, frame: &mut Frame<'_>, values: Range<Value>) {
        if let Some(end) = frame.unrolled_end {
            frame.add_variables(values, end);
        }
    }

    /// Copies ordinary instructions, up to the first call.
    fn copy(&mut self, frame: &mut Frame<'_>, values: Range<Value>) -> Reached {
        let source = frame.source;
        for value in values.start.until(values.end) {
            if !self.layouts.is_empty() && self.copy_by_fields(frame, value).is_some() {
                continue;
            }
            let (draft, ty) = (&mut *self.draft, source.ty(value));
            let node = match source.op(value) {
                Op::Constant(bits) => draft.exact_constant(ty, bits),
                Op::Binary(opcode, left, right) => {
                    draft.inlined_binary(opcode, ty, frame.node(left), frame.node(right))
                }
                Op::Unary(opcode, operand) => draft.unary(opcode, ty, frame.node(operand)),
                Op::SymbolAddress(symbol) => draft.symbol_address(symbol, self.job.context),
                Op::SlotAddress(slot) => frame.first_slot.plus(slot.0),
                Op::Compare(condition, left, right) => {
                    draft.compare(condition, frame.node(left), frame.node(right))
                }
                Op::Select { condition, if_true, if_false } => {
                    draft.select(frame.node(condition), frame.node(if_true), frame.node(if_false))
                }
                Op::Element { base, index, scale } => {
                    draft.element(frame.node(base), frame.node(index), scale)
                }
                Op::Load { address, offset, volatile } => {
                    let place = draft.locate(frame.node(address), offset, ty.bytes());
                    draft.load(ty, Place { region: source.region(value), ..place }, volatile)
                }
                Op::Store { address, offset, value: stored, volatile } => {
                    let stored = frame.node(stored);
                    let place = draft.locate(frame.node(address), offset, draft[stored].ty.bytes());
                    draft.store(Place { region: source.region(value), ..place }, stored, volatile);
                    continue;
                }
                Op::Copy { to, from, size } => {
                    draft.copy(frame.node(to), frame.node(from), size);
                    continue;
                }
                Op::Zero { to, size } => {
                    draft.zero(frame.node(to), size);
                    continue;
                }
                Op::Atomic { operation, address, operands } => {
                    let list = [frame.node(address)].into_iter().chain(frame.nodes(operands));
                    let node = draft.listed(ty, Listed::Atomic(operation), list);
                    draft.call(node)
                }
                Op::Call(_) => return Reached::Call(value),
                Op::Result(position) => draft.push(Node::new(ty, View::Result(position))),
                Op::ByValue { address, size } => {
                    let (address, align) = (frame.node(address), source.by_value_alignment(value));
                    draft.push(Node::new(ty, View::ByValue { address, size, align }))
                }
                Op::Vector(lanes) => draft.vector(ty, &frame.nodes(lanes).collect::<Vec<_>>()),
                Op::Extract { vector, lane } => draft.extract(frame.node(vector), lane),
                Op::Insert { vector, lane, value } => {
                    draft.insert(frame.node(vector), lane, frame.node(value))
                }
                Op::Shuffle { left, right, pattern } => {
                    draft.shuffle(ty, frame.node(left), frame.node(right), pattern)
                }
                Op::Reduce(opcode, vector) => draft.reduce(opcode, frame.node(vector)),
                Op::CallIf { condition, callee, arguments } => {
                    let test = frame.node(condition);
                    if draft.truth(test) != Some(false) {
                        let list = [test].into_iter().chain(frame.nodes(arguments));
                        let node = draft.listed(Type::VOID, Listed::CallIf(callee), list);
                        draft.call(node);
                    }
                    continue;
                }
                Op::FailIf { condition, callee, arguments } => {
                    if self.copy_check(frame, frame.node(condition), callee, arguments) {
                        continue;
                    }
                    return Reached::Failure;
                }
                Op::Parameter { .. }
                | Op::Jump(_)
                | Op::Branch { .. }
                | Op::Switch { .. }
                | Op::Return(_)
                | Op::Unreachable => unreachable!("it is not in the middle of a block"),
            };
            frame.define(value, node);
        }
        Reached::Terminator
    }

    fn copy_call(&mut self, frame: &Frame<'_>, call: Call<'_>) {
        let Call { callee, convention, variadic, arguments } = call;
        let kind = match (self.callee_symbol(frame, callee), callee) {
            (Some(callee), _) | (None, Callee::Symbol(callee)) => {
                Listed::Call { callee, convention, variadic }
            }
            (None, Callee::Address(address)) => {
                Listed::CallIndirect { callee: frame.node(address), convention, variadic }
            }
        };
        let node = self.draft.listed(Type::VOID, kind, frame.nodes(arguments));
        self.draft.call(node);
    }

    /// Copies a `fail_if`. Returns whether the block goes on.
    fn copy_check(
        &mut self,
        frame: &mut Frame<'_>,
        test: NodeId,
        callee: SymbolId,
        arguments: &[Value],
    ) -> bool {
        let truth = self.draft.truth(test);
        if truth == Some(false) {
            return true;
        }
        let list = [test].into_iter().chain(frame.nodes(arguments));
        let node = self.draft.listed(Type::VOID, Listed::FailIf(callee), list);
        self.notice_missed_thread(test);
        self.name_inlined_frames(frame, &node);
        self.draft.call(node);
        if truth.is_some() {
            self.draft.end_unreachable();
            return false;
        }
        self.draft.assume(test, false);
        true
    }

    /// Copies the terminator of a stretch.
    fn terminate(&mut self, frame: &mut Frame<'_>, stretch: Stretch) {
        match frame.op(stretch.terminator) {
            Op::Return(results) if frame.call.is_none() => {
                let node = self.draft.listed(Type::VOID, Listed::Return, frame.nodes(results));
                self.draft.end_with(node);
            }
            Op::Return(_) | Op::Jump(_) => {
                let edge = self.draft.end_with_jump();
                self.pass_on(frame, stretch, edge);
            }
            Op::Branch { condition, if_true, if_false } => {
                self.branch_to(frame, stretch, frame.node(condition), [if_true, if_false]);
            }
            Op::Switch { value, default, cases } => {
                self.switch(frame, stretch, frame.node(value), default, cases);
            }
            Op::Unreachable => self.draft.end_unreachable(),
            op => unreachable!("{op:?} is not a terminator"),
        }
    }

    /// Ends the current block. Returns the edges for true and for false, if they can be taken.
    fn branch(&mut self, test: NodeId) -> [Option<EdgeId>; 2] {
        let (test, negated) = self.draft.strip_not(test);
        let [if_true, if_false] = match self.draft.truth(test) {
            Some(true) => [Some(self.draft.end_with_jump()), None],
            Some(false) => [None, Some(self.draft.end_with_jump())],
            None => {
                self.notice_missed_thread(test);
                let first = self.draft.end_with_edges(|if_true| View::Branch { test, if_true });
                [Some(first), Some(first.plus(1))]
            }
        };
        if negated { [if_false, if_true] } else { [if_true, if_false] }
    }

    /// Branches on the first sides of an `and` or an `or` of comparisons, each of which a machine
    /// can do in one step. Only the outcomes in `may_leave` are sent on to their targets, which are
    /// those for true and for false. Returns the test that is left, unless nothing gets that far.
    fn split_test(
        &mut self,
        frame: &mut Frame<'_>,
        from: Stretch,
        test: NodeId,
        targets: [EdgeId; 2],
        may_leave: &[bool],
    ) -> Option<NodeId> {
        let sides = |opcode| self.draft[test].as_binary(opcode);
        let (outcome, (first, second)) = match (sides(Opcode::OR), sides(Opcode::AND)) {
            (Some(sides), _) => (true, sides),
            (_, Some(sides)) => (false, sides),
            _ => return Some(test),
        };
        if !self.may(Pass::Split) || !may_leave.contains(&outcome) || !self.draft.is_logic(test) {
            return Some(test);
        }
        let first = self.split_test(frame, from, first, targets, &[outcome])?;
        let [if_true, if_false] = self.branch(first);
        let (leaves, stays) = if outcome { (if_true, if_false) } else { (if_false, if_true) };
        if let Some(edge) = leaves {
            self.depart(frame, from, targets[usize::from(!outcome)], edge);
        }
        self.draft.follow(stays?, self.in_loop, from.cold);
        self.split_test(frame, from, second, targets, may_leave)
    }

    fn branch_to(
        &mut self,
        frame: &mut Frame<'_>,
        from: Stretch,
        test: NodeId,
        targets: [EdgeId; 2],
    ) {
        let rest = self.split_test(frame, from, test, targets, &[false, true]);
        let Some(test) = rest else { return };
        let edges = self.branch(test);
        for (edge, source_edge) in edges.into_iter().zip(targets) {
            if let Some(edge) = edge {
                self.depart(frame, from, source_edge, edge);
            }
        }
        if let [Some(_), Some(_)] = edges
            && self.may(Pass::Intervals)
        {
            self.merge_bounds(frame, targets);
        }
    }

    fn switch(
        &mut self,
        frame: &mut Frame<'_>,
        stretch: Stretch,
        value: NodeId,
        default: EdgeId,
        count: u32,
    ) {
        let first_case = default.plus(1);
        let cases = &frame.source.edges.as_slice()[first_case.index()..][..count as usize];
        let edge_for = |bits: u64| {
            let found = cases.binary_search_by_key(&bits, |edge| edge.case);
            found.map_or(default, |position| first_case.plus(position as u32))
        };
        if let Some(bits) = self.draft.known_bits(value) {
            let edge = self.draft.end_with_jump();
            return self.depart(frame, stretch, edge_for(bits), edge);
        }
        if let Some((test, if_true, if_false)) = self.draft.choice_of_constants(value) {
            return self.branch_to(frame, stretch, test, [edge_for(if_true), edge_for(if_false)]);
        }
        if let [only] = cases {
            let constant = self.draft.constant(self.draft[value].ty, only.case);
            let test = self.draft.compare(Condition::EQ, value, constant);
            return self.branch_to(frame, stretch, test, [first_case, default]);
        }
        self.notice_missed_thread(value);
        let first =
            self.draft.end_with_edges(|default| View::Switch { value, default, cases: count });
        for position in 0..=count {
            let (source_edge, edge) = (default.plus(position), first.plus(position));
            self.draft[edge].case = frame.source.edges[source_edge.index()].case;
            self.depart(frame, stretch, source_edge, edge);
        }
    }
}

//! Copies a function into a draft, in one pass in layout order, simplifying all the way.
//!
//! Each instruction goes through the draft's simplifying constructors. A branch whose outcome is
//! known follows one edge, and a block that no edge arrives at is never read. [`joins`] decides
//! what to do where edges meet, [`loops`] handles headers and back edges, and [`inline`] reads a
//! callee in place of its call.

mod diamond;
mod fields;
mod frame;
mod induction;
mod inline;
mod intervals;
mod joins;
mod loops;
mod outline;

use flan_plugin_api::ir::{
    BlockId, Condition, EdgeId, Function, Inst, Opcode, Region, SymbolId, Type, Value,
};

use self::frame::{Frame, Stretch, Tables};
use self::joins::Arrival;
use crate::Context;
use crate::callees::Inlinable;
use crate::draft::{Draft, NO_VALUE, Node, Place};
use crate::slots::Layout;

/// What the sweep keeps from one function to the next, for its capacity.
#[derive(Default)]
pub(crate) struct Scratch {
    #[expect(clippy::vec_box, reason = "each moves into a frame and back")]
    tables: Vec<Box<Tables>>,
    /// Entry 0 ends every list.
    arrivals: Vec<Arrival>,
    arguments: Vec<Value>,
    snapshots: Vec<(u32, Value)>,
    /// At a join, the values that differ: a column for each, with a row for each arrival.
    columns: Vec<Value>,
    column_values: Vec<u32>,
}

/// What the sweeps of one function share.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub context: &'a dyn Context,
    /// How many more instructions inlining and unrolling may add.
    pub growth: usize,
    /// What to inline where the function calls itself.
    pub base_case: Option<&'a Inlinable>,
}

struct Sweep<'a> {
    draft: &'a mut Draft,
    scratch: &'a mut Scratch,
    job: Job<'a>,
    /// For each slot of the function, if any has one.
    layouts: &'a [Option<Layout>],
    /// The draft's innermost open loop.
    in_loop: u32,
    has_inlined: bool,
    wants_another: bool,
}

/// Why [`Sweep::copy`] stopped.
enum Stop {
    Terminator,
    /// A check always fails, and the block was ended there.
    Failure,
    /// The call at this index is left to the caller, which may inline it.
    Call(u32),
}

/// Rebuilds `function` in `draft`. Returns whether a second sweep would find more to do.
pub(crate) fn sweep(
    function: &Function,
    job: &mut Job<'_>,
    layouts: &[Option<Layout>],
    draft: &mut Draft,
    scratch: &mut Scratch,
) -> bool {
    draft.reset(function.blocks[0].cold);
    scratch.arrivals.clear();
    scratch.arrivals.push(Arrival::default());
    scratch.arguments.clear();
    scratch.snapshots.clear();
    let mut sweep = Sweep {
        draft,
        scratch,
        job: *job,
        layouts,
        in_loop: 0,
        has_inlined: false,
        wants_another: false,
    };
    let mut frame = sweep.new_frame(function);
    for Value(index) in function.parameters() {
        let Inst { ty, a: by_value, .. } = frame.inst(index);
        let parameter = sweep.draft.add_parameter(BlockId(0), ty);
        sweep.draft[parameter].a = Value(by_value);
        frame.define(index, parameter);
    }
    sweep.read_blocks(&mut frame);
    sweep.scratch.tables.push(frame.tables);
    job.growth = sweep.job.growth;
    sweep.wants_another
}

impl Sweep<'_> {
    fn new_frame<'f>(&mut self, source: &'f Function) -> Frame<'f> {
        let first_slot = self.draft.next_value();
        source.slots.iter().for_each(|&slot| self.draft.add_slot(slot));
        Frame::new(source, self.scratch.tables.pop().unwrap_or_default(), first_slot)
    }

    /// Reads a whole function, starting in the current block.
    fn read_blocks(&mut self, frame: &mut Frame<'_>) {
        self.read(frame, frame.stretch(BlockId(0)));
        let mut block = BlockId(1);
        while block.index() < frame.source.blocks.len() {
            let waiting = std::mem::take(&mut frame.tables.waiting[block.index()]);
            if waiting != 0 {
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
                Stop::Failure => return,
                Stop::Terminator => {
                    self.keep_for_unrolling(frame, stretch.start..stretch.terminator);
                    return self.terminate(frame, stretch);
                }
                Stop::Call(call) => match self.inlinable(frame, call, stretch.cold) {
                    None => {
                        self.copy_call(frame, frame.inst(call));
                        next = call + 1;
                    }
                    Some(callee) => {
                        self.keep_for_unrolling(frame, stretch.start..call);
                        next = call + 1 + callee.body.results.len() as u32;
                        let Some(returns) = self.inline(frame, call, callee, stretch.cold) else {
                            continue;
                        };
                        stretch = Stretch { start: call + 1, body: next, ..stretch };
                        if returns == 0 || !self.arrive(frame, returns, stretch) {
                            return;
                        }
                    }
                },
            }
        }
    }

    #[inline]
    fn keep_for_unrolling(&self, frame: &mut Frame<'_>, values: std::ops::Range<u32>) {
        if frame.unrolled_end != u32::MAX {
            frame.add_variables(values, frame.unrolled_end);
        }
    }

    /// Copies ordinary instructions, up to the first call.
    fn copy(&mut self, frame: &mut Frame<'_>, range: std::ops::Range<u32>) -> Stop {
        let insts = &frame.source.insts.as_slice()[range.start as usize..range.end as usize];
        for (index, &inst) in range.zip(insts) {
            let Inst { opcode, ty, mode, flag, a, b, c } = inst;
            if !self.layouts.is_empty()
                && matches!(opcode, Opcode::LOAD | Opcode::STORE | Opcode::COPY)
                && self.copy_by_fields(frame, index, inst).is_some()
            {
                continue;
            }
            let draft = &mut *self.draft;
            let node = match opcode {
                Opcode::CONSTANT => draft.exact_constant(ty, u64::from(b) | u64::from(c) << 32),
                _ if opcode.is_binary() => {
                    draft.inlined_binary(opcode, ty, frame.node(a), frame.node(b))
                }
                Opcode::SYMBOL_ADDRESS => draft.symbol_address(SymbolId(a), self.job.context),
                Opcode::SLOT_ADDRESS => Value(frame.first_slot.0 + a),
                Opcode::COMPARE => draft.compare(Condition(mode), frame.node(a), frame.node(b)),
                Opcode::SELECT => draft.select(frame.node(a), frame.node(b), frame.node(c)),
                Opcode::ELEMENT => draft.element(frame.node(a), frame.node(b), c),
                Opcode::LOAD => {
                    let place = draft.locate(frame.node(a), c, ty.bytes());
                    draft.load(ty, Place { region: Region(mode), ..place }, flag != 0)
                }
                Opcode::STORE => {
                    let place = draft.locate(frame.node(a), c, draft[frame.node(b)].ty.bytes());
                    draft.store(Place { region: Region(mode), ..place }, frame.node(b), flag != 0);
                    continue;
                }
                Opcode::COPY | Opcode::ZERO => {
                    let from = if opcode == Opcode::COPY { frame.node(b) } else { NO_VALUE };
                    draft.fill(opcode, frame.node(a), from, c);
                    continue;
                }
                Opcode::ATOMIC => {
                    let mut node = self.with_list(frame, inst);
                    node.ty = ty;
                    self.draft.call(node)
                }
                Opcode::CALL | Opcode::CALL_INDIRECT => return Stop::Call(index),
                Opcode::RESULT => draft.push(Node::new(opcode, ty, Value(a), NO_VALUE, 0)),
                Opcode::BY_VALUE => draft.push(Node::new(opcode, ty, frame.node(a), NO_VALUE, c)),
                Opcode::FAIL_IF | Opcode::CALL_IF => {
                    if self.copy_check(frame, inst) {
                        continue;
                    }
                    return Stop::Failure;
                }
                _ => draft.unary(opcode, ty, frame.node(a)),
            };
            frame.define(index, node);
        }
        Stop::Terminator
    }

    /// The node for an instruction with a list. Field `a` is copied as it is.
    fn with_list(&mut self, frame: &Frame<'_>, inst: Inst) -> Node {
        let Inst { opcode, mode, flag, a, c, .. } = inst;
        let start = Value(self.draft.operands.len() as u32);
        self.draft.operands.extend(frame.list(inst).iter().map(|value| frame.node(value.0)));
        let mut node = Node::new(opcode, Type::VOID, Value(a), start, c);
        (node.mode, node.flag) = (mode, flag);
        node
    }

    fn copy_call(&mut self, frame: &Frame<'_>, inst: Inst) {
        let mut node = self.with_list(frame, inst);
        (node.opcode, node.a) = match self.callee_symbol(frame, inst) {
            Some(symbol) => (Opcode::CALL, Value(symbol.0)),
            None => (Opcode::CALL_INDIRECT, frame.node(inst.a)),
        };
        self.draft.call(node);
    }

    /// Copies a `fail_if` or a `call_if`. Returns whether the block goes on.
    fn copy_check(&mut self, frame: &mut Frame<'_>, inst: Inst) -> bool {
        let test = frame.node(frame.list(inst)[0].0);
        let truth = self.draft.truth(test);
        if truth == Some(false) {
            return true;
        }
        let node = self.with_list(frame, inst);
        if inst.opcode == Opcode::CALL_IF {
            self.draft.call(node);
            return true;
        }
        self.notice_missed_thread(test);
        self.name_inlined_frames(frame, &node);
        self.draft.call(node);
        if truth.is_some() {
            self.draft.end_with(Node::unreachable());
            return false;
        }
        self.draft.assume(test, false);
        true
    }

    /// Copies the terminator of a stretch.
    fn terminate(&mut self, frame: &mut Frame<'_>, stretch: Stretch) {
        let inst = frame.inst(stretch.terminator);
        match inst.opcode {
            Opcode::RETURN if frame.call.is_none() => {
                let node = self.with_list(frame, inst);
                self.draft.end_with(node);
            }
            Opcode::RETURN | Opcode::JUMP => {
                let edge = self.draft.end_with_jump();
                self.pass_on(frame, stretch, edge);
            }
            Opcode::BRANCH => {
                let targets = [EdgeId(inst.b), EdgeId(inst.b + 1)];
                self.branch_to(frame, stretch, frame.node(inst.a), targets);
            }
            Opcode::SWITCH => self.switch(frame, stretch, inst),
            _ => self.draft.end_with(Node::unreachable()),
        }
    }

    /// Ends the current block. Returns the edges for true and for false, if they can be taken.
    fn branch(&mut self, test: Value) -> [Option<EdgeId>; 2] {
        let (test, negated) = self.draft.strip_not(test);
        let [if_true, if_false] = match self.draft.truth(test) {
            Some(true) => [Some(self.draft.end_with_jump()), None],
            Some(false) => [None, Some(self.draft.end_with_jump())],
            None => {
                self.notice_missed_thread(test);
                let first = self.draft.end_with_edges(Opcode::BRANCH, test, 0);
                [Some(first), Some(EdgeId(first.0 + 1))]
            }
        };
        if negated { [if_false, if_true] } else { [if_true, if_false] }
    }

    fn branch_to(
        &mut self,
        frame: &mut Frame<'_>,
        from: Stretch,
        test: Value,
        targets: [EdgeId; 2],
    ) {
        let edges = self.branch(test);
        for (edge, source_edge) in edges.into_iter().zip(targets) {
            if let Some(edge) = edge {
                self.depart(frame, from, source_edge, edge);
            }
        }
        if let [Some(_), Some(_)] = edges {
            self.merge_bounds(frame, targets);
        }
    }

    fn switch(&mut self, frame: &mut Frame<'_>, stretch: Stretch, inst: Inst) {
        let (value, default) = (frame.node(inst.a), inst.b);
        let cases = &frame.source.edges.as_slice()[default as usize + 1..][..inst.c as usize];
        let edge_for = |bits: u64| {
            let found = cases.binary_search_by_key(&bits, |edge| edge.case);
            EdgeId(found.map_or(default, |position| default + 1 + position as u32))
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
            return self.branch_to(frame, stretch, test, [EdgeId(default + 1), EdgeId(default)]);
        }
        self.notice_missed_thread(value);
        let first = self.draft.end_with_edges(Opcode::SWITCH, value, inst.c);
        for position in 0..=inst.c {
            let (source_edge, edge) = (EdgeId(default + position), EdgeId(first.0 + position));
            self.draft[edge].case = frame.source.edges[source_edge.index()].case;
            self.depart(frame, stretch, source_edge, edge);
        }
    }
}

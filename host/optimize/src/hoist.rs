//! Moves what a loop does not change to its preheader.
//!
//! Each hoisted value holds a register for the whole loop, or else is reloaded from the stack. So
//! cheap work moves only while the loop has registers to spare, and a node on a side path only if
//! the loop is small. What can trap moves only from the top of the loop, where it was sure to run.

use flan_plugin_api::ir::{Opcode, Type};

use crate::draft::{Draft, ENTRY, Loop, LoopId, Node, NodeId};
use crate::index::{Id, Link};
use crate::live::Need;
use crate::shape::{Shape, is_division};

/// How many loops a node may leave.
const MAX_LEVELS: usize = 4;
/// In a loop of at most this many nodes, side paths are taken to run often.
const SMALL_LOOP: usize = 120;
/// How many integers, and how many floats or vectors, a loop may carry or have hoisted before cheap
/// ones stay.
const REGISTERS: [u32; 2] = [10, 12];

/// A check's operands are its condition and its callee's arguments. In a live program the values of
/// locals may follow, which it only *shows*: they are copied to the frame's record if it fails.
const FIRST_SHOWN: usize = 1 + flan_plugin_api::sysv::INTEGER_REGISTERS;

/// Where the values that a node only shows are among the draft's operands.
fn shown_operands(node: &Node) -> std::ops::Range<usize> {
    match node.opcode {
        Opcode::FAIL_IF => node.list().start + FIRST_SHOWN..node.list().end,
        _ => 0..0,
    }
}

/// What a value is in a loop's first turn, which is when a check that can leave the loop would
/// fail.
fn on_first_turn(draft: &Draft, value: NodeId, repeated: &Loop) -> NodeId {
    let position = draft[value].as_parameter().filter(|_| draft[value].block == repeated.header);
    let mut entries = draft.incoming(repeated.header);
    let entry = position.and_then(|_| entries.find(|&edge| draft[edge].from < repeated.header));
    entry.zip(position).map_or(value, |(edge, position)| draft.argument(edge, position))
}

#[derive(Default)]
pub(crate) struct Hoister {
    loops: Vec<LoopState>,
    /// For each node, the loop that counts it among its hoisted values.
    held_by: Vec<Link<LoopId>>,
    /// For each constant, the newest copy that was pinned to a preheader.
    pinned: Vec<Link<NodeId>>,
}

#[derive(Clone, Copy, Default)]
struct LoopState {
    /// Integers and floats that are live all through the loop, as far as this pass knows.
    held: [u32; 2],
    /// Something with an effect has stayed in the loop, before the node at hand.
    has_effect: bool,
}

impl Hoister {
    pub fn run(&mut self, draft: &mut Draft, needs: &mut Vec<Need>) {
        self.loops.clear();
        self.loops.resize(draft.loops.len(), LoopState::default());
        self.held_by.clear();
        self.held_by.resize(draft.nodes.len(), Link::NONE);
        self.pinned.clear();
        self.pinned.resize(draft.nodes.len(), Link::NONE);
        for id in LoopId::WHOLE.plus(1).until(LoopId::after(&draft.loops)) {
            if draft[id].parent == LoopId::WHOLE {
                for value in draft[id].nodes.start.until(draft[id].nodes.end) {
                    if needs[value.index()] != Need::Dead && !draft[value].is_literal() {
                        self.place(draft, value, needs[value.index()]);
                        self.pin_constants(draft, value);
                    }
                }
            }
        }
        needs.resize(draft.nodes.len(), Need::Live);
    }

    /// Moves a node out of as many loops as it may leave, and gains by leaving.
    fn place(&mut self, draft: &mut Draft, value: NodeId, need: Need) {
        let node = draft[value];
        let (id, class) = (draft[node.block].in_loop, register_class(node.ty));
        if node.opcode == Opcode::PARAMETER {
            self.loops[id.index()].held[class] +=
                u32::from(node.block == draft.loop_of(node.block).header);
            return;
        }
        let (mut block, shown) = (node.block, shown_operands(&node));
        for _ in 0..MAX_LEVELS {
            let (id, repeated) = (draft[block].in_loop, draft.loop_of(block));
            let (mut newest, mut position) = (ENTRY, 0);
            draft.for_each_operand(&node, |operand| {
                let is_shown = position >= FIRST_SHOWN && !shown.is_empty();
                let operand =
                    if is_shown { on_first_turn(draft, operand, repeated) } else { operand };
                (newest, position) = (draft[operand].block.max(newest), position + 1);
            });
            let moved = draft[value];
            if id == LoopId::WHOLE
                || newest >= repeated.header
                || !self.may_leave(draft, &moved, id, repeated)
            {
                break;
            }
            if need == Need::Live && node.ty != Type::VOID && !self.take_register(draft, value, id)
            {
                break;
            }
            block = repeated.preheader();
            for index in shown.clone() {
                let repeated = draft.loop_of(draft[value].block);
                draft.operands[index] = on_first_turn(draft, draft.operands[index], repeated);
            }
            draft[value].block = block;
        }
        if node.shape().has(Shape::EFFECT) || node.is_volatile() {
            self.loops[draft[block].in_loop.index()].has_effect = true;
        }
    }

    fn may_leave(&self, draft: &Draft, node: &Node, id: LoopId, repeated: &Loop) -> bool {
        let block = &draft[node.block];
        let is_first = node.block == repeated.header && !self.loops[id.index()].has_effect;
        let length = repeated.nodes.end.index() - repeated.nodes.start.index();
        let is_frequent = !block.cold && (block.every_turn || length <= SMALL_LOOP);
        match node.opcode {
            Opcode::FAIL_IF => is_first,
            Opcode::LOAD => {
                let place = draft.place(node);
                !node.is_volatile()
                    && (is_first || is_frequent && draft.is_always_readable(place))
                    && draft.is_unchanged_in(repeated, place)
            }
            _ => {
                node.shape().has(Shape::PURE)
                    && (is_first || is_frequent && draft.is_harmless(node))
            }
        }
    }

    /// Whether hoisting a value out of a loop is worth a register, which is then taken.
    fn take_register(&mut self, draft: &Draft, value: NodeId, id: LoopId) -> bool {
        let node = &draft[value];
        let (held, class) = (&mut self.loops[id.index()].held, register_class(node.ty));
        // A value computed from a hoisted one most often takes its place.
        let mut replaces = false;
        draft.for_each_operand(node, |operand| {
            let is_hoisted =
                !draft[operand].is_literal() && self.held_by[operand.index()] == Link::to(id);
            if is_hoisted {
                self.held_by[operand.index()] = Link::NONE;
                held[register_class(draft[operand].ty)] -= 1;
                replaces = true;
            }
        });
        let has_room = held[class] < REGISTERS[class] && !draft[id].has_calls;
        let is_worth = replaces || has_room || is_slower_than_a_load(node);
        if is_worth {
            held[class] += 1;
            self.held_by[value.index()] = Link::to(id);
        }
        is_worth
    }

    /// Gives an innermost loop its own copy of each constant that no instruction can hold.
    fn pin_constants(&mut self, draft: &mut Draft, value: NodeId) {
        let node = draft[value];
        let (id, repeated) = (draft[node.block].in_loop, draft.loop_of(node.block));
        let is_arithmetic =
            node.opcode.is_binary() && !is_division(node.opcode) || node.opcode == Opcode::COMPARE;
        // A constant count or divisor must stay where the backend sees it with its instruction.
        let is_count =
            matches!(node.opcode, Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL);
        if id == LoopId::WHOLE
            || is_count
            || !is_arithmetic
            || repeated.has_calls
            || repeated.has_loops
            || draft[node.block].cold
        {
            return;
        }
        let (Some(right), preheader) = (node.right_operand(), repeated.preheader()) else { return };
        let (constant, Some(number)) = (draft[right], draft.signed(right)) else { return };
        if !constant.ty.is_float() && !constant.ty.is_vector() && i32::try_from(number).is_ok() {
            return;
        }
        let pinned = &mut self.pinned[right.index()];
        let copy = match pinned.get().filter(|&copy| draft[copy].block == preheader) {
            Some(copy) => copy,
            None => {
                let class = register_class(constant.ty);
                let held = &mut self.loops[id.index()].held[class];
                if *held >= REGISTERS[class] {
                    return;
                }
                *held += 1;
                draft.push_to(preheader, constant.pinned())
            }
        };
        *pinned = Link::to(copy);
        draft[value].set_right_operand(copy);
    }
}

/// The index into [`REGISTERS`].
fn register_class(ty: Type) -> usize {
    (ty.is_float() || ty.is_vector()).into()
}

/// Such a node gains even if its value is spilled.
fn is_slower_than_a_load(node: &Node) -> bool {
    match node.opcode {
        Opcode::LOAD => false,
        Opcode::MUL | Opcode::SELECT | Opcode::FLOAT_TO_SINT | Opcode::FLOAT_TO_UINT => true,
        // An address with one of these scales is part of the access that uses it.
        _ if let Some((_, _, scale)) = node.as_element() => !matches!(scale, 1 | 2 | 4 | 8),
        opcode => is_division(opcode) || node.ty.is_float() || node.ty.is_vector(),
    }
}

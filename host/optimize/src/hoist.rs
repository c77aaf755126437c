//! Moves what a loop does not change to its preheader.
//!
//! Each hoisted value holds a register for the whole loop, or else is reloaded from the stack. So
//! cheap work moves only while the loop has registers to spare, and a node on a side path only if
//! the loop is small. What can trap moves only from the top of the loop, where it was sure to run.

use flan_plugin_api::ir::{Opcode, Type, Value};

use crate::draft::{Draft, Loop, Node, is_division};
use crate::live::Need;
use crate::shape::Shape;

/// How many loops a node may leave.
const MAX_LEVELS: usize = 4;
/// In a loop of at most this many nodes, side paths are taken to run often.
const SMALL_LOOP: usize = 120;
/// How many integers, and how many floats, a loop may carry or have hoisted before cheap ones stay.
const REGISTERS: [u32; 2] = [10, 12];

#[derive(Default)]
pub(crate) struct Hoister {
    loops: Vec<State>,
    /// For each node: the loop that counts it among its hoisted values or, for a constant, the
    /// newest copy that was pinned to a preheader. 0 is none.
    marks: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// Integers and floats that are live all through the loop, as far as this pass knows.
    held: [u32; 2],
    /// Something with an effect has stayed in the loop, before the node at hand.
    has_effect: bool,
}

impl Hoister {
    pub fn run(&mut self, draft: &mut Draft, needs: &mut Vec<Need>) {
        self.loops.clear();
        self.loops.resize(draft.loops.len(), State::default());
        self.marks.clear();
        self.marks.resize(draft.nodes.len(), 0);
        for id in 1..draft.loops.len() {
            if draft.loops[id].parent == 0 {
                for value in draft.loops[id].nodes.clone().map(Value) {
                    if needs[value.index()] != Need::Dead
                        && !draft[value].shape().has(Shape::FLOATS)
                    {
                        self.place(draft, value, needs[value.index()]);
                        self.pin_constants(draft, value);
                    }
                }
            }
        }
        needs.resize(draft.nodes.len(), Need::Live);
    }

    fn place(&mut self, draft: &mut Draft, value: Value, need: Need) {
        let node = draft[value];
        let (id, class) = (draft[node.block].in_loop, usize::from(node.ty.is_float()));
        if node.opcode == Opcode::PARAMETER {
            self.loops[id as usize].held[class] +=
                u32::from(node.block == draft.loop_of(node.block).header);
            return;
        }
        let mut newest = Default::default();
        draft.for_each_operand(&node, |operand| newest = draft[operand].block.max(newest));
        let mut block = node.block;
        for _ in 0..MAX_LEVELS {
            let (id, repeated) = (draft[block].in_loop, draft.loop_of(block));
            let moved = Node::clone(&draft[value]);
            if id == 0 || newest >= repeated.header || !self.may_leave(draft, &moved, id, repeated)
            {
                break;
            }
            if need == Need::Live && node.ty != Type::VOID && !self.take_register(draft, value, id)
            {
                break;
            }
            block = repeated.preheader();
            draft[value].block = block;
        }
        if node.shape().has(Shape::EFFECT) || node.opcode == Opcode::LOAD && node.is_volatile() {
            self.loops[draft[block].in_loop as usize].has_effect = true;
        }
    }

    fn may_leave(&self, draft: &Draft, node: &Node, id: u32, repeated: &Loop) -> bool {
        let block = &draft[node.block];
        let is_first = node.block == repeated.header && !self.loops[id as usize].has_effect;
        let is_frequent = !block.cold && (block.every_turn || repeated.nodes.len() <= SMALL_LOOP);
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
    fn take_register(&mut self, draft: &Draft, value: Value, id: u32) -> bool {
        let node = &draft[value];
        let (held, class) = (&mut self.loops[id as usize].held, usize::from(node.ty.is_float()));
        // A value computed from a hoisted one most often takes its place.
        let mut replaces = false;
        draft.for_each_operand(node, |operand| {
            let is_hoisted =
                !draft[operand].shape().has(Shape::FLOATS) && self.marks[operand.index()] == id;
            if is_hoisted {
                self.marks[operand.index()] = 0;
                held[usize::from(draft[operand].ty.is_float())] -= 1;
                replaces = true;
            }
        });
        let has_room = held[class] < REGISTERS[class] && !draft.loops[id as usize].has_calls;
        let is_worth = replaces || has_room || is_slower_than_a_load(node);
        if is_worth {
            held[class] += 1;
            self.marks[value.index()] = id;
        }
        is_worth
    }

    /// Gives an innermost loop its own copy of each constant that no instruction can hold.
    fn pin_constants(&mut self, draft: &mut Draft, value: Value) {
        let node = draft[value];
        let (id, repeated) = (draft[node.block].in_loop, draft.loop_of(node.block));
        let is_arithmetic =
            node.opcode.is_binary() && !is_division(node.opcode) || node.opcode == Opcode::COMPARE;
        if id == 0
            || !is_arithmetic
            || repeated.has_calls
            || repeated.has_loops
            || draft[node.block].cold
        {
            return;
        }
        let (constant, preheader) = (draft[node.b], repeated.preheader());
        let Some(number) = draft.signed(node.b) else { return };
        if !constant.ty.is_float() && i32::try_from(number).is_ok() {
            return;
        }
        let (copy, class) = (&mut self.marks[node.b.index()], usize::from(constant.ty.is_float()));
        if *copy == 0 || draft[Value(*copy)].block != preheader {
            let held = &mut self.loops[id as usize].held[class];
            if *held >= REGISTERS[class] {
                return;
            }
            *held += 1;
            *copy = draft.push_to(preheader, constant).0;
            draft[Value(*copy)].mode = PINNED;
        }
        draft[value].b = Value(*copy);
    }
}

/// The `mode` of a constant that is emitted in its block, like any other node.
pub(crate) const PINNED: u8 = 1;

/// Such a node gains even if its value is spilled.
fn is_slower_than_a_load(node: &Node) -> bool {
    match node.opcode {
        Opcode::LOAD => false,
        Opcode::MUL | Opcode::SELECT | Opcode::FLOAT_TO_SINT | Opcode::FLOAT_TO_UINT => true,
        Opcode::ELEMENT => !matches!(node.c, 1 | 2 | 4 | 8),
        opcode => is_division(opcode) || node.ty.is_float(),
    }
}

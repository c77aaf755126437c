//! One instruction of a draft.
//!
//! A node is packed as an `ir::Inst` is, so that it can be copied, compared and emitted without
//! being decoded. Only this file knows the packing. The passes make a node from a [`View`] or with
//! a constructor, and read it as one. Both are inlined, so a view costs no more than the fields.

use std::ops::Range;

use flan_plugin_api::ir::{
    Atomic, BlockId, Condition, Convention, EdgeId, Inst, Opcode, Region, Slot, SlotId, SymbolId,
    Type,
};

use super::facts::FactId;
use crate::Extent;
use crate::index::{Id, Link, id};
use crate::shape::{ALIAS, NOTHING, Shape};

/// The least alignment of a `by_value`, which an instruction leaves unsaid.
const WORD_ALIGNMENT: u32 = 8;

id! {
    /// A node of the draft, and the value that it defines.
    NodeId
}

id! {
    /// The pattern of a shuffle.
    PatternId
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    pub opcode: Opcode,
    pub ty: Type,
    mode: u8,
    flag: u8,
    first: u32,
    second: u32,
    third: u32,
    pub block: BlockId,
    /// The newest node that is filed under this one, as its operand.
    pub(super) user: Link<NodeId>,
    /// The next older node that is filed under the same operand.
    pub(super) sibling: Link<NodeId>,
    /// The newest fact about it.
    pub(super) fact: Link<FactId>,
}

/// What a node is. The cases mean what those of `ir::Op` do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum View {
    Parameter {
        position: u32,
        by_value: u32,
    },
    Constant(u64),
    /// The extent of a function, or of unknown data, is empty and writable.
    SymbolAddress(SymbolId, Extent),
    SlotAddress(Slot),
    Binary(Opcode, NodeId, NodeId),
    Unary(Opcode, NodeId),
    Compare(Condition, NodeId, NodeId),
    Select {
        test: NodeId,
        if_true: NodeId,
        if_false: NodeId,
    },
    Element {
        base: NodeId,
        index: NodeId,
        scale: u32,
    },
    Load(MemoryOperand),
    Store(MemoryOperand, NodeId),
    Copy {
        to: NodeId,
        from: NodeId,
        size: u32,
    },
    Zero {
        to: NodeId,
        size: u32,
    },
    Result(u32),
    ByValue {
        address: NodeId,
        size: u32,
        align: u32,
    },
    Extract {
        vector: NodeId,
        lane: u32,
    },
    Insert {
        vector: NodeId,
        lane: u32,
        value: NodeId,
    },
    Shuffle {
        left: NodeId,
        right: NodeId,
        pattern: PatternId,
    },
    Reduce(Opcode, NodeId),
    /// Another name for a node: what is left of a load from a promoted slot.
    Alias(NodeId),
    /// It was removed.
    Nothing,
    Jump(EdgeId),
    /// The edge for false follows the edge for true.
    Branch {
        test: NodeId,
        if_true: EdgeId,
    },
    Switch {
        value: NodeId,
        default: EdgeId,
        cases: u32,
    },
    Unreachable,
    /// Its operands are at [`Node::list`].
    Listed(Listed),
}

/// Where a load or a store goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryOperand {
    pub address: NodeId,
    pub offset: i32,
    pub region: Region,
    pub volatile: bool,
}

/// The nodes that have a list of operands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Listed {
    Call {
        callee: SymbolId,
        convention: Convention,
        variadic: bool,
    },
    CallIndirect {
        callee: NodeId,
        convention: Convention,
        variadic: bool,
    },
    /// The list starts with the condition.
    FailIf(SymbolId),
    CallIf(SymbolId),
    /// The list starts with the address.
    Atomic(Atomic),
    Vector,
    Return,
}

impl Node {
    /// Packs a view. One that is [`View::Listed`] is completed by [`Self::with_list`].
    #[inline(always)]
    pub fn new(ty: Type, view: View) -> Self {
        let plain = |opcode, first, second, third| Self {
            opcode,
            ty,
            first,
            second,
            third,
            ..Self::default()
        };
        let access = |opcode, access: MemoryOperand, stored| Self {
            mode: access.region.0,
            flag: access.volatile.into(),
            ..plain(opcode, access.address.0, stored, access.offset as u32)
        };
        let call = |opcode, callee, convention: Convention, variadic: bool| Self {
            mode: convention.0,
            flag: variadic.into(),
            ..plain(opcode, callee, 0, 0)
        };
        match view {
            View::Parameter { position, by_value } => {
                plain(Opcode::PARAMETER, by_value, 0, position)
            }
            View::Constant(bits) => plain(Opcode::CONSTANT, 0, bits as u32, (bits >> 32) as u32),
            View::SymbolAddress(symbol, Extent { size, writable }) => {
                Self { flag: writable.into(), ..plain(Opcode::SYMBOL_ADDRESS, symbol.0, 0, size) }
            }
            View::SlotAddress(Slot { size, align }) => plain(Opcode::SLOT_ADDRESS, 0, align, size),
            View::Binary(opcode, left, right) => plain(opcode, left.0, right.0, 0),
            View::Unary(opcode, operand) => plain(opcode, operand.0, 0, 0),
            View::Compare(condition, left, right) => {
                Self { mode: condition.0, ..plain(Opcode::COMPARE, left.0, right.0, 0) }
            }
            View::Select { test, if_true, if_false } => {
                plain(Opcode::SELECT, test.0, if_true.0, if_false.0)
            }
            View::Element { base, index, scale } => plain(Opcode::ELEMENT, base.0, index.0, scale),
            View::Load(from) => access(Opcode::LOAD, from, 0),
            View::Store(to, value) => access(Opcode::STORE, to, value.0),
            View::Copy { to, from, size } => plain(Opcode::COPY, to.0, from.0, size),
            View::Zero { to, size } => plain(Opcode::ZERO, to.0, 0, size),
            View::Result(position) => plain(Opcode::RESULT, position, 0, 0),
            View::ByValue { address, size, align } => Self {
                mode: if align > WORD_ALIGNMENT { align as u8 } else { 0 },
                ..plain(Opcode::BY_VALUE, address.0, 0, size)
            },
            View::Extract { vector, lane } => plain(Opcode::EXTRACT, vector.0, 0, lane),
            View::Insert { vector, lane, value } => plain(Opcode::INSERT, vector.0, value.0, lane),
            View::Shuffle { left, right, pattern } => {
                plain(Opcode::SHUFFLE, left.0, right.0, pattern.0)
            }
            View::Reduce(opcode, vector) => {
                Self { mode: opcode.0, ..plain(Opcode::REDUCE, vector.0, 0, 0) }
            }
            View::Listed(Listed::Vector) => plain(Opcode::VECTOR, 0, 0, 0),
            View::Alias(original) => plain(ALIAS, original.0, 0, 0),
            View::Nothing => plain(NOTHING, 0, 0, 0),
            View::Jump(edge) => plain(Opcode::JUMP, 0, edge.0, 0),
            View::Branch { test, if_true } => plain(Opcode::BRANCH, test.0, if_true.0, 0),
            View::Switch { value, default, cases } => {
                plain(Opcode::SWITCH, value.0, default.0, cases)
            }
            View::Unreachable => plain(Opcode::UNREACHABLE, 0, 0, 0),
            View::Listed(Listed::Call { callee, convention, variadic }) => {
                call(Opcode::CALL, callee.0, convention, variadic)
            }
            View::Listed(Listed::CallIndirect { callee, convention, variadic }) => {
                call(Opcode::CALL_INDIRECT, callee.0, convention, variadic)
            }
            View::Listed(Listed::FailIf(callee)) => plain(Opcode::FAIL_IF, callee.0, 0, 0),
            View::Listed(Listed::CallIf(callee)) => plain(Opcode::CALL_IF, callee.0, 0, 0),
            View::Listed(Listed::Atomic(operation)) => {
                Self { mode: operation.0, flag: true.into(), ..plain(Opcode::ATOMIC, 0, 0, 0) }
            }
            View::Listed(Listed::Return) => plain(Opcode::RETURN, 0, 0, 0),
        }
    }

    /// A node that defines no value.
    #[inline(always)]
    pub fn effect(view: View) -> Self {
        Self::new(Type::VOID, view)
    }

    #[inline(always)]
    pub fn view(&self) -> View {
        let Self { opcode, mode, flag, first, second, third, .. } = *self;
        let (left, right) = (NodeId(first), NodeId(second));
        let (convention, variadic) = (Convention(mode), flag != 0);
        match opcode {
            Opcode::PARAMETER => View::Parameter { position: third, by_value: first },
            Opcode::CONSTANT => View::Constant(self.constant_bits()),
            Opcode::SYMBOL_ADDRESS => {
                View::SymbolAddress(SymbolId(first), Extent { size: third, writable: flag != 0 })
            }
            Opcode::SLOT_ADDRESS => View::SlotAddress(Slot { size: third, align: second }),
            Opcode::COMPARE => View::Compare(Condition(mode), left, right),
            Opcode::SELECT => View::Select { test: left, if_true: right, if_false: NodeId(third) },
            Opcode::ELEMENT => View::Element { base: left, index: right, scale: third },
            Opcode::LOAD => View::Load(self.access()),
            Opcode::STORE => View::Store(self.access(), right),
            Opcode::COPY => View::Copy { to: left, from: right, size: third },
            Opcode::ZERO => View::Zero { to: left, size: third },
            Opcode::RESULT => View::Result(first),
            Opcode::BY_VALUE => {
                View::ByValue { address: left, size: third, align: WORD_ALIGNMENT.max(mode.into()) }
            }
            Opcode::EXTRACT => View::Extract { vector: left, lane: third },
            Opcode::INSERT => View::Insert { vector: left, lane: third, value: right },
            Opcode::SHUFFLE => View::Shuffle { left, right, pattern: PatternId(third) },
            Opcode::REDUCE => View::Reduce(Opcode(mode), left),
            Opcode::VECTOR => View::Listed(Listed::Vector),
            ALIAS => View::Alias(left),
            NOTHING => View::Nothing,
            Opcode::JUMP => View::Jump(EdgeId(second)),
            Opcode::BRANCH => View::Branch { test: left, if_true: EdgeId(second) },
            Opcode::SWITCH => View::Switch { value: left, default: EdgeId(second), cases: third },
            Opcode::UNREACHABLE => View::Unreachable,
            Opcode::CALL => {
                View::Listed(Listed::Call { callee: SymbolId(first), convention, variadic })
            }
            Opcode::CALL_INDIRECT => {
                View::Listed(Listed::CallIndirect { callee: left, convention, variadic })
            }
            Opcode::FAIL_IF => View::Listed(Listed::FailIf(SymbolId(first))),
            Opcode::CALL_IF => View::Listed(Listed::CallIf(SymbolId(first))),
            Opcode::ATOMIC => View::Listed(Listed::Atomic(Atomic(mode))),
            Opcode::RETURN => View::Listed(Listed::Return),
            _ if opcode.is_binary() => View::Binary(opcode, left, right),
            _ if opcode.is_unary() => View::Unary(opcode, left),
            _ => unreachable!("a node is made from a view"),
        }
    }

    // The views of one case each. They test the opcode once, where `view` may use a jump table.

    #[inline(always)]
    pub fn as_constant(&self) -> Option<u64> {
        (self.opcode == Opcode::CONSTANT).then(|| self.constant_bits())
    }

    /// Its operands, if it applies the binary `opcode`.
    #[inline(always)]
    pub fn as_binary(&self, opcode: Opcode) -> Option<(NodeId, NodeId)> {
        (self.opcode == opcode).then_some((NodeId(self.first), NodeId(self.second)))
    }

    #[inline(always)]
    pub fn as_comparison(&self) -> Option<(Condition, NodeId, NodeId)> {
        let (left, right) = self.as_binary(Opcode::COMPARE)?;
        Some((Condition(self.mode), left, right))
    }

    /// Its base, index and scale.
    #[inline(always)]
    pub fn as_element(&self) -> Option<(NodeId, NodeId, u32)> {
        let (base, index) = self.as_binary(Opcode::ELEMENT)?;
        Some((base, index, self.third))
    }

    #[inline(always)]
    pub fn as_load(&self) -> Option<MemoryOperand> {
        (self.opcode == Opcode::LOAD).then(|| self.access())
    }

    #[inline(always)]
    pub fn as_store(&self) -> Option<(MemoryOperand, NodeId)> {
        (self.opcode == Opcode::STORE).then(|| (self.access(), NodeId(self.second)))
    }

    /// Its position among its block's parameters.
    #[inline(always)]
    pub fn as_parameter(&self) -> Option<u32> {
        (self.opcode == Opcode::PARAMETER).then_some(self.third)
    }

    /// Its test, and its edge for true.
    #[inline(always)]
    pub fn as_branch(&self) -> Option<(NodeId, EdgeId)> {
        (self.opcode == Opcode::BRANCH).then_some((NodeId(self.first), EdgeId(self.second)))
    }

    #[inline(always)]
    fn constant_bits(&self) -> u64 {
        u64::from(self.second) | u64::from(self.third) << 32
    }

    #[inline(always)]
    fn access(&self) -> MemoryOperand {
        MemoryOperand {
            address: NodeId(self.first),
            offset: self.third as i32,
            region: Region(self.mode),
            volatile: self.flag != 0,
        }
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape::of(self.opcode)
    }

    /// Whether it is a constant or a fixed address.
    #[inline(always)]
    pub fn is_literal(&self) -> bool {
        self.shape().has(Shape::LITERAL)
    }

    /// Whether it is a comparison of scalars, which a machine can leave in its flags.
    #[inline(always)]
    pub fn sets_flags(&self) -> bool {
        (self.opcode, self.ty) == (Opcode::COMPARE, Type::I8)
    }

    /// Whether it is a volatile load or store.
    #[inline(always)]
    pub fn is_volatile(&self) -> bool {
        matches!(self.opcode, Opcode::LOAD | Opcode::STORE) && self.flag != 0
    }

    /// A copy of a constant that is emitted in its own block, like any other node.
    pub fn pinned(self) -> Self {
        Self { flag: true.into(), ..self }
    }

    /// Whether it belongs to no block, and is emitted just before its first use in each.
    #[inline(always)]
    pub fn is_emitted_on_demand(&self) -> bool {
        let is_pinned = self.opcode == Opcode::CONSTANT && self.flag != 0;
        self.is_literal() && !is_pinned || self.opcode == ALIAS
    }

    /// Gives a [`View::Listed`] node its part of [`Draft::operands`](super::Draft::operands).
    #[inline(always)]
    pub fn with_list(self, list: Range<usize>) -> Self {
        Self { second: list.start as u32, third: list.len() as u32, ..self }
    }

    #[inline(always)]
    pub fn list(&self) -> Range<usize> {
        debug_assert!(self.shape().has(Shape::LIST));
        self.second as usize..(self.second + self.third) as usize
    }

    /// The edges of a terminator.
    #[inline]
    pub fn edges(&self) -> impl ExactSizeIterator<Item = EdgeId> + use<> {
        let count = match self.opcode {
            Opcode::JUMP => 1,
            Opcode::BRANCH => 2,
            Opcode::SWITCH => 1 + self.third,
            Opcode::RETURN | Opcode::UNREACHABLE => 0,
            opcode => unreachable!("the edges of `{opcode}` are not known"),
        };
        (self.second..self.second + count).map(EdgeId)
    }

    /// The second operand of arithmetic or of a comparison.
    #[inline(always)]
    pub fn right_operand(&self) -> Option<NodeId> {
        self.shape().has(Shape::SECOND).then_some(NodeId(self.second))
    }

    pub fn set_right_operand(&mut self, operand: NodeId) {
        debug_assert!(self.shape().has(Shape::SECOND));
        self.second = operand.0;
    }

    /// The first two operands of a node that has some, and no list. A lone one is given twice.
    #[inline(always)]
    pub fn leading_operands(&self) -> [NodeId; 2] {
        [NodeId(self.first), self.right_operand().unwrap_or(NodeId(self.first))]
    }

    /// Visits each node that it reads. The arguments of edges are not included.
    #[inline(always)]
    pub fn for_each_operand(&self, pool: &[NodeId], mut visit: impl FnMut(NodeId)) {
        let shape = self.shape();
        if shape.has(Shape::FIRST) {
            visit(NodeId(self.first));
        }
        if shape.has(Shape::SECOND) {
            visit(NodeId(self.second));
        }
        if shape.has(Shape::THIRD) {
            visit(NodeId(self.third));
        }
        if shape.has(Shape::LIST) {
            pool[self.list()].iter().copied().for_each(visit);
        }
    }

    /// Whether two pure nodes compute the same, with their operands either way if `commutes`.
    #[inline(always)]
    pub(super) fn computes_the_same(&self, other: &Self, commutes: bool) -> bool {
        let operation = |node: &Self| (node.opcode, node.ty, node.mode, node.third);
        let operands = (self.first, self.second);
        operation(self) == operation(other)
            && (operands == (other.first, other.second)
                || commutes && operands == (other.second, other.first))
    }

    /// The instruction for it, with what `renumbering` makes of the indices in it.
    #[inline(always)]
    pub fn to_inst(self, renumbering: &mut impl Renumbering) -> Inst {
        let Self { opcode, ty, mode, flag, first, second, third, .. } = self;
        let mut inst = Inst { opcode, ty, mode, flag, a: first, b: second, c: third };
        let shape = self.shape();
        if shape.has(Shape::SECOND) {
            inst.b = renumbering.operand(NodeId(second));
        }
        if shape.has(Shape::THIRD.with(Shape::LIST).with(Shape::TESTS)) {
            self.renumber_rarer_operands(&mut inst, renumbering);
        } else if shape.has(Shape::FIRST) {
            inst.a = renumbering.operand(NodeId(first));
            if opcode == Opcode::SHUFFLE {
                inst.c = renumbering.pattern(PatternId(third));
            }
        } else if opcode == Opcode::PARAMETER {
            inst.c = 0;
        } else if opcode == Opcode::CONSTANT {
            inst.flag = 0;
        }
        inst
    }

    /// A condition comes last, so that its comparison stands just before the instruction.
    fn renumber_rarer_operands(&self, inst: &mut Inst, renumbering: &mut impl Renumbering) {
        let (shape, tests) = (self.shape(), self.shape().has(Shape::TESTS));
        if shape.has(Shape::THIRD) {
            inst.c = renumbering.operand(NodeId(self.third));
        }
        if shape.has(Shape::LIST) {
            inst.b = renumbering.list(self.list(), tests);
        }
        if shape.has(Shape::FIRST) {
            let first = NodeId(self.first);
            inst.a = if tests { renumbering.condition(first) } else { renumbering.operand(first) };
        }
    }

    /// The instruction for a literal. `slot` numbers it if it is the address of one.
    #[inline]
    pub fn literal_inst(&self, slot: impl FnOnce() -> SlotId) -> Inst {
        let inst = Inst { opcode: self.opcode, ty: self.ty, ..Inst::default() };
        match self.opcode {
            Opcode::CONSTANT => Inst { b: self.second, c: self.third, ..inst },
            Opcode::SYMBOL_ADDRESS => Inst { a: self.first, ..inst },
            Opcode::SLOT_ADDRESS => Inst { a: slot().number(), ..inst },
            opcode => unreachable!("{opcode} is no literal"),
        }
    }

    /// The same terminator, with its edges starting at `first`.
    pub fn with_edges_from(self, first: EdgeId) -> Self {
        if self.edges().len() == 0 { self } else { Self { second: first.0, ..self } }
    }
}

/// Gives the numbers that operands have in the function that is being emitted.
pub(crate) trait Renumbering {
    fn operand(&mut self, node: NodeId) -> u32;
    fn condition(&mut self, node: NodeId) -> u32;
    /// Copies a list, and says where it now starts.
    fn list(&mut self, list: Range<usize>, starts_with_condition: bool) -> u32;
    /// Copies a pattern, and says where it now starts.
    fn pattern(&mut self, pattern: PatternId) -> u32;
}

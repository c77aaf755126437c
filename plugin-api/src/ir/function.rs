//! Functions, and their blocks, edges and stack slots.

use abi_stable::StableAbi;
use abi_stable::std_types::RVec;

use super::types::codes;
use super::{BlockId, EdgeId, Inst, Opcode, Region, SymbolId, Type, Value};

codes! {
    /// How a function is called.
    Convention {
        /// The backend's own choice, the same in all that it compiles, since private calls cross
        /// modules and go through pointers. It keeps at least what C keeps.
        PRIVATE = 0 "private",
        /// The target's [`CConvention`](crate::CConvention). A narrow parameter's upper bits are unknown.
        C = 1 "c",
        /// As `c`, where the first argument is the address for the result, and has a register of its
        /// own. Only AAPCS64 has it, with `x8`. Since API 1.5.
        C_INDIRECT = 2 "c_indirect",
    }
}

impl Convention {
    /// Whether it is one that C has.
    #[inline]
    pub const fn is_c(self) -> bool {
        matches!(self, Self::C | Self::C_INDIRECT)
    }
}

codes! {
    /// Whether calls to a function may be replaced by its body.
    Inlining {
        /// As the optimiser sees fit.
        AUTO = 0 "auto",
        /// Never.
        NEVER = 1 "never",
    }
}

/// A run of instructions that is entered only at its start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Block {
    /// The index of its first instruction.
    pub start: u32,
    /// The index after its terminator.
    pub end: u32,
    /// How many of its first instructions are parameters.
    pub parameter_count: u32,
    /// It rarely runs: keep it, and its spills, out of the way.
    pub cold: bool,
}

impl Block {
    /// Its parameters.
    #[inline]
    pub fn parameters(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (self.start..self.start + self.parameter_count).map(Value)
    }

    /// Its instructions after the parameters, the terminator included.
    #[inline]
    pub fn body(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (self.start + self.parameter_count..self.end).map(Value)
    }

    /// Its last instruction.
    #[inline]
    pub fn terminator(&self) -> Value {
        Value(self.end - 1)
    }
}

/// A way from a terminator to a block, with an argument for each of the block's parameters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Edge {
    /// Where it leads.
    pub target: BlockId,
    /// Where its arguments start in [`Function::operands`].
    pub arguments: u32,
    /// In a switch, the zero-extended value that selects it.
    pub case: u64,
}

/// Stack memory that lasts as long as the call. Its first contents are unknown.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Slot {
    /// The size in bytes.
    pub size: u32,
    /// The alignment: a power of two, at most 16, or 32 for a backend with
    /// [`Capabilities::WIDE_ALIGNMENT`](crate::Capabilities::WIDE_ALIGNMENT).
    pub align: u32,
}

/// The definition of a function symbol.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Function {
    /// The symbol that it defines.
    pub symbol: SymbolId,
    /// How it is called.
    pub convention: Convention,
    /// Whether it may be inlined.
    pub inlining: Inlining,
    /// The types of its results.
    pub results: RVec<Type>,
    /// Every instruction, block after block.
    pub insts: RVec<Inst>,
    /// The blocks, in the order of their instructions.
    pub blocks: RVec<Block>,
    /// The edges of every terminator.
    pub edges: RVec<Edge>,
    /// The pool of lists of values, and of shuffles' patterns.
    pub operands: RVec<Value>,
    /// The stack slots.
    pub slots: RVec<Slot>,
}

impl Function {
    /// The type of a value.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.insts.as_slice()[value.index()].ty
    }

    /// The region of a load or store.
    #[inline]
    pub fn region(&self, access: Value) -> Region {
        Region(self.insts.as_slice()[access.index()].mode)
    }

    /// How the copy that an [`Op::ByValue`](super::Op::ByValue) makes is aligned: to 8, 16 or 32.
    /// Its offset among the stack arguments is a multiple of that, so only 32 asks anything of a
    /// backend. One without [`Capabilities::WIDE_ALIGNMENT`](crate::Capabilities::WIDE_ALIGNMENT)
    /// is never given it.
    #[inline]
    pub fn by_value_alignment(&self, by_value: Value) -> u32 {
        self.insts.as_slice()[by_value.index()].mode.max(8).into()
    }

    /// The size of the largest vector that it computes with, or 0.
    #[inline]
    pub fn widest_vector(&self) -> u32 {
        let insts = self.insts.as_slice().iter().map(|inst| inst.ty);
        // Larger vectors have larger codes, and all have larger ones than scalars.
        let widest = insts.chain(self.results.iter().copied()).map(|ty| ty.0).max();
        widest.map(Type).filter(|ty| ty.is_vector()).map_or(0, Type::bytes)
    }

    /// The function's parameters.
    pub fn parameters(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        self.blocks[0].parameters()
    }

    /// The block that an edge leads to.
    #[inline]
    pub fn target(&self, edge: EdgeId) -> BlockId {
        self.edges.as_slice()[edge.index()].target
    }

    /// The values that an edge gives to its target's parameters.
    #[inline]
    pub fn arguments(&self, edge: EdgeId) -> &[Value] {
        let edge = &self.edges.as_slice()[edge.index()];
        let count = self.blocks.as_slice()[edge.target.index()].parameter_count as usize;
        &self.operands.as_slice()[edge.arguments as usize..][..count]
    }

    /// The results of a call.
    #[inline]
    pub fn results_of(
        &self,
        call: Value,
    ) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        let after = &self.insts.as_slice()[call.index() + 1..];
        let count = after.iter().take_while(|inst| inst.opcode == Opcode::RESULT).count();
        (call.0 + 1..call.0 + 1 + count as u32).map(Value)
    }

    /// Replaces every symbol, the function's own included.
    pub fn map_symbols(&mut self, mut map: impl FnMut(SymbolId) -> SymbolId) {
        self.symbol = map(self.symbol);
        for inst in &mut self.insts {
            if let Some(symbol) = inst.symbol() {
                inst.a = map(symbol).0;
            }
        }
    }
}

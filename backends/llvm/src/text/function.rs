//! Writes a function: its header, blocks, memory accesses and control flow.
//!
//! The shapes are those that LLVM's quick instruction selector takes without falling back: a
//! comparison feeds its branch directly, and constants and addresses are written in place.

use flan_plugin_api::ir::{
    Atomic, Block, BlockId, EdgeId, Function, Inlining, Op, Opcode, Region, Type, Value,
};

use super::calls::convention;
use super::debug::Subprogram;
use super::spelling::{Operand, Typed, result_type, truth_name, type_name};
use super::uses::{self, Arrival, Label, Use};
use super::{FIRST_IS_RARE, IN_CONTENT, IN_HEADER, ModuleWriter, SECOND_IS_RARE};

/// Several of LLVM's passes are quadratic, and take minutes on a function much larger than this
/// many instructions. Such a function keeps only what the host's optimiser did for it.
const MAX_OPTIMISED_SIZE: usize = 30_000;

pub const MEMCPY: &str = "memcpy.p0.p0.i64";

pub struct FunctionWriter<'w, 'a> {
    pub(super) module: &'w mut ModuleWriter<'a>,
    pub(super) function: &'w Function,
    pub(super) uses: Vec<Use>,
    /// The blocks of rare calls, which go after all the others.
    pub(super) rare_blocks: String,
    pub(super) subprogram: Option<Subprogram<'a>>,
}

impl<'w, 'a> FunctionWriter<'w, 'a> {
    pub(super) fn new(
        module: &'w mut ModuleWriter<'a>,
        index: usize,
        function: &'w Function,
    ) -> Self {
        let uses = uses::analyse(function, &module.is_constant);
        for (inst, used) in function.insts.iter().zip(&uses) {
            if let Some(symbol) = inst.symbol().filter(|_| used.as_pointer) {
                module.escapes[symbol.index()] = true;
            }
        }
        let subprogram = module.metadata.as_mut().and_then(|metadata| metadata.subprogram(index));
        Self { module, function, uses, rare_blocks: String::new(), subprogram }
    }

    pub(super) fn write(mut self) {
        self.header();
        let arrivals = uses::arrivals(self.function);
        let mut arrivals = arrivals.chunk_by(|first, second| first.target == second.target);
        for (index, block) in self.function.blocks.iter().enumerate() {
            put!(self.module.out, "{}:\n", Label::Block(BlockId(index as u32)));
            if index == 0 {
                self.slots();
                self.declare_variables();
            } else if block.parameter_count != 0 {
                self.phis(block, arrivals.next().expect("every block is reachable"));
            }
            match self.subprogram {
                Some(_) => block.body().for_each(|value| self.described_instruction(value)),
                None => block.body().for_each(|value| self.instruction(value)),
            }
        }
        put!(self.module.out, "{}}}\n", self.rare_blocks);
    }

    fn header(&mut self) {
        let function = self.function;
        let (visibility, name) =
            (self.module.visibility(function.symbol), self.module.global(function.symbol));
        let (convention, results) =
            (convention(&function.results, self.module.platform), result_type(&function.results));
        let parameters = self.parameters();
        put!(self.module.out, "define {visibility}{convention}{results} {name}({parameters}) #0");
        if self.module.optimize && function.insts.len() > MAX_OPTIMISED_SIZE {
            self.module.out.push_str(" noinline optnone");
        } else if function.inlining == Inlining::NEVER {
            self.module.out.push_str(" noinline");
        }
        // Deep recursion must overflow the stack here as on every backend, not become a loop.
        if self.module.optimize {
            self.module.out.push_str(" \"disable-tail-calls\"=\"true\"");
        }
        if let Some(subprogram) = &self.subprogram {
            put!(self.module.out, " !dbg {}", subprogram.node());
        }
        self.module.out.push_str(" {\n");
    }

    fn slots(&mut self) {
        for (index, slot) in self.function.slots.iter().enumerate() {
            put!(
                self.module.out,
                "  %slot{index} = alloca [{} x i8], align {}\n",
                slot.size,
                slot.align
            );
        }
        self.aligned_sources();
    }

    fn phis(&mut self, block: &Block, arrivals: &[Arrival]) {
        for (position, parameter) in block.parameters().enumerate() {
            put!(
                self.module.out,
                "  %v{} = phi {}",
                parameter.0,
                type_name(self.function.ty(parameter))
            );
            for (index, Arrival { edge, from, .. }) in arrivals.iter().enumerate() {
                let argument = self.operand(self.function.arguments(*edge)[position]);
                put!(
                    self.module.out,
                    "{} [{argument}, %{from}]",
                    if index == 0 { "" } else { "," }
                );
            }
            self.module.out.push('\n');
        }
    }

    pub(super) fn operand(&self, value: Value) -> Operand<'a> {
        match self.function.op(value) {
            Op::Constant(bits) => Operand::Constant(self.function.ty(value), bits),
            Op::SymbolAddress(symbol) => Operand::Global(self.module.global(symbol)),
            Op::SlotAddress(slot) => Operand::Slot(slot),
            _ => Operand::Value(value),
        }
    }

    pub(super) fn typed(&self, value: Value) -> Typed<'a> {
        Typed(self.function.ty(value), self.operand(value))
    }

    /// The `i1`s of a truth value or mask that the instruction `user` tests.
    pub(super) fn condition(&mut self, condition: Value, user: Value) -> Operand<'a> {
        if self.function.insts[condition.index()].opcode == Opcode::COMPARE {
            return Operand::Step('c', condition);
        }
        let (truth, condition) = (Operand::Step('c', user), self.typed(condition));
        // The processor chooses lanes by their top bits.
        let test = if condition.0.is_vector() { "slt" } else { "ne" };
        put!(
            self.module.out,
            "  {truth} = icmp {test} {condition}, {}\n",
            Operand::Constant(condition.0, 0)
        );
        truth
    }

    pub(super) fn instruction(&mut self, value: Value) {
        let ty = self.function.ty(value);
        let result = Operand::Value(value);
        match self.function.op(value) {
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Result(_) => {}
            Op::ByValue { address, size } => self.align_source(value, address, size),
            Op::Binary(opcode, left, right) => self.binary(value, opcode, left, right),
            Op::Unary(opcode, operand) => self.unary(value, opcode, operand),
            Op::Compare(condition, left, right) => self.compare(value, condition, left, right),
            Op::Select { condition, if_true, if_false } => {
                let truth = truth_name(self.function.ty(condition));
                let condition = self.condition(condition, value);
                let (if_true, if_false) = (self.typed(if_true), self.typed(if_false));
                put!(
                    self.module.out,
                    "  {result} = select {truth} {condition}, {if_true}, {if_false}\n"
                );
            }
            Op::Element { base, index, scale } => {
                let bounds = if self.uses[value.index()].as_pointer { "" } else { "inbounds " };
                let (base, index) = (self.typed(base), self.typed(index));
                put!(
                    self.module.out,
                    "  {result} = getelementptr {bounds}[{scale} x i8], {base}, {index}\n"
                );
            }
            Op::Load { address, offset, volatile } => {
                let region = self.region(value);
                let (manner, align) = access(ty, volatile);
                let (ty, address) = (type_name(ty), self.address(value, address, offset));
                put!(
                    self.module.out,
                    "  {result} = load {manner}{ty}, ptr {address}, align {align}{region}\n"
                );
            }
            Op::Store { address, offset, value: stored, volatile } => {
                let region = self.region(value);
                let (manner, align) = access(self.function.ty(stored), volatile);
                let manner = if self.must_fault(address) { "volatile " } else { manner };
                let (stored, address) = (self.typed(stored), self.address(value, address, offset));
                put!(
                    self.module.out,
                    "  store {manner}{stored}, ptr {address}, align {align}{region}\n"
                );
            }
            Op::Copy { to, from, size } => self.write_bytes(
                MEMCPY,
                self.must_fault(to),
                self.typed(to),
                self.typed(from),
                size,
            ),
            Op::Zero { to, size } => self.write_bytes(
                "memset.p0.i64",
                self.must_fault(to),
                self.typed(to),
                Typed::constant(Type::I8, 0),
                size,
            ),
            Op::Atomic { operation, address, operands } => {
                self.atomic(value, operation, address, operands)
            }
            Op::Vector(scalars) => self.vector(value, scalars),
            Op::Extract { vector, lane } => self.extract(value, vector, lane),
            Op::Insert { vector, lane, value: scalar } => self.insert(value, vector, lane, scalar),
            Op::Shuffle { left, right, pattern } => self.shuffle(value, left, right, pattern),
            Op::Reduce(opcode, vector) => self.reduce(value, opcode, vector),
            Op::Call(call) => self.call(value, call),
            Op::FailIf { condition, callee, arguments } => {
                self.rare_call(value, condition, callee, arguments, false)
            }
            Op::CallIf { condition, callee, arguments } => {
                self.rare_call(value, condition, callee, arguments, true)
            }
            Op::Jump(edge) => self.jump(edge),
            Op::Branch { condition, if_true, if_false } => {
                self.branch(value, condition, if_true, if_false)
            }
            Op::Switch { value, default, cases } => self.switch(value, default, cases),
            Op::Return(results) => self.return_results(value, results),
            Op::Unreachable => self.module.out.push_str("  unreachable\n"),
        }
    }

    fn atomic(&mut self, value: Value, operation: Atomic, address: Value, operands: &[Value]) {
        let ty = self.function.ty(*operands.first().unwrap_or(&value));
        let (result, address, align) = (Operand::Value(value), self.typed(address), ty.bytes());
        let operands: Vec<_> = operands.iter().map(|&operand| self.typed(operand)).collect();
        let (name, order) = (type_name(ty), format!("seq_cst, align {align}"));
        let text = match (operation, &operands[..]) {
            (Atomic::LOAD, []) => format!("{result} = load atomic {name}, {address} {order}"),
            (Atomic::STORE, [new]) => format!("store atomic {new}, {address} {order}"),
            (Atomic::ADD, [amount]) => {
                format!("{result} = atomicrmw add {address}, {amount} {order}")
            }
            (Atomic::SWAP, [new]) => format!("{result} = atomicrmw xchg {address}, {new} {order}"),
            (Atomic::COMPARE_SWAP, [expected, new]) => {
                let pair = Operand::Step('a', value);
                format!(
                    "{pair} = cmpxchg {address}, {expected}, {new} seq_cst {order}\n  \
                     {result} = extractvalue {{{name}, i1}} {pair}, 0"
                )
            }
            _ => unreachable!("`atomic {operation}` has no instruction"),
        };
        self.module.out.extend(["  ", &text, "\n"]);
    }

    fn address(&mut self, access: Value, base: Value, offset: i32) -> Operand<'a> {
        let base = self.operand(base);
        if offset == 0 {
            return base;
        }
        let address = Operand::Step('a', access);
        put!(
            self.module.out,
            "  {address} = getelementptr inbounds i8, ptr {base}, i64 {offset}\n"
        );
        address
    }

    fn region(&self, access: Value) -> &'static str {
        match self.function.region(access) {
            Region::HEADER => IN_HEADER,
            Region::CONTENT => IN_CONTENT,
            _ => "",
        }
    }

    /// LLVM would quietly drop a write to a constant, unless it is volatile.
    fn must_fault(&self, address: Value) -> bool {
        self.uses[address.index()].is_read_only
    }

    pub(super) fn write_bytes(
        &mut self,
        intrinsic: &str,
        volatile: bool,
        to: Typed<'a>,
        source: Typed<'a>,
        size: u32,
    ) {
        put!(
            self.module.out,
            "  call void @llvm.{intrinsic}({to}, {source}, i64 {size}, i1 {volatile})\n"
        );
        let source = type_name(source.0);
        self.module
            .intrinsics
            .insert(format!("declare void @llvm.{intrinsic}(ptr, {source}, i64, i1)\n"));
    }

    fn label(&self, edge: EdgeId) -> Label {
        Label::Block(self.function.target(edge))
    }

    fn jump(&mut self, edge: EdgeId) {
        let target = self.label(edge);
        put!(self.module.out, "  br label %{target}\n");
    }

    fn branch(&mut self, value: Value, condition: Value, if_true: EdgeId, if_false: EdgeId) {
        let condition = self.condition(condition, value);
        let detour = uses::detour(self.function, self.function.op(value));
        let (first, second) =
            (self.label(if_true), detour.map_or(self.label(if_false), Label::Detour));
        let weights = match [if_true, if_false]
            .map(|edge| self.function.blocks[self.function.target(edge).index()].cold)
        {
            [true, false] => FIRST_IS_RARE,
            [false, true] => SECOND_IS_RARE,
            _ => "",
        };
        put!(self.module.out, "  br i1 {condition}, label %{first}, label %{second}{weights}\n");
        if let Some(edge) = detour {
            put!(self.module.out, "{second}:\n");
            self.jump(edge);
        }
    }

    fn switch(&mut self, value: Value, default: EdgeId, cases: u32) {
        let (value, otherwise) = (self.typed(value), self.label(default));
        put!(self.module.out, "  switch {value}, label %{otherwise} [\n");
        for edge in (1..=cases).map(|position| EdgeId(default.0 + position)) {
            let case =
                Typed(value.0, Operand::Constant(value.0, self.function.edges[edge.index()].case));
            let target = self.label(edge);
            put!(self.module.out, "    {case}, label %{target}\n");
        }
        self.module.out.push_str("  ]\n");
    }
}

/// An access's keyword and alignment.
fn access(ty: Type, volatile: bool) -> (&'static str, u32) {
    if volatile { ("volatile ", ty.bytes()) } else { ("", 1) }
}

//! Puts a check's copies of locals on the path where it fails.
//!
//! Until the optimiser is done, such a check is one `fail_if` with extra arguments, so that it is
//! removed, moved and proved as in any other build, and its copies go with it:
//!
//! ```text
//! fail_if %outside, @flan_bounds_error(six arguments, @plan, %frame, %i, %total)
//! ```
//!
//! The plan is a symbol whose key says how many of the six are real, which point to show, and where each value
//! goes in the frame. What is left of these checks then becomes a branch to a cold block.

use flan_plugin_api::ir::{
    self, BlockId, Builder, Call, Callee, Convention, Function, Op, Opcode, Value,
};
use flan_plugin_api::sysv::INTEGER_REGISTERS;
use smallvec::SmallVec;

use super::RECORD_POINT;
use crate::emit::Lowerer;
use crate::{Key, Lowering};

/// What a check does before it calls its function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailingPath {
    argument_count: usize,
    point: u32,
    /// Where each copy goes in the frame.
    offsets: SmallVec<[u32; 4]>,
}

impl Lowerer<'_, '_> {
    /// The arguments of a check that, if it fails, first stores `copies` and `point` in the frame.
    pub(super) fn with_failing_path(
        &mut self,
        arguments: &[Value],
        point: u32,
        copies: &[(u32, Value)],
    ) -> SmallVec<[Value; 24]> {
        let offsets = copies.iter().map(|&(offset, _)| offset).collect();
        let plan = FailingPath { argument_count: arguments.len(), point, offsets };
        let plan = self.symbol(Key::FailingPath(plan.into()));
        let mut all = SmallVec::from_slice(arguments);
        all.resize(INTEGER_REGISTERS, arguments[0]);
        all.extend([self.symbol_address(plan), self.frame().base]);
        all.extend(copies.iter().map(|&(_, value)| value));
        all
    }
}

fn has_failing_path(function: &Function, value: Value) -> bool {
    function.insts[value.index()].opcode == Opcode::FAIL_IF
        && matches!(function.op(value), Op::FailIf { arguments, .. } if arguments.len() > INTEGER_REGISTERS)
}

impl Lowering<'_> {
    /// Writes out each failing path in a function, as a backend must have it.
    pub fn write_failing_paths(&self, function: &mut Function) {
        if (0..function.insts.len() as u32).any(|index| has_failing_path(function, Value(index))) {
            *function = self.expanded(function);
        }
    }

    fn expanded(&self, function: &Function) -> Function {
        let mut builder = Builder::default();
        let edges = Vec::from_iter(function.edges.iter().map(|edge| builder.case_edge(edge.case)));
        for slot in &function.slots {
            builder.slot(slot.size, slot.align);
        }
        // What each value and block has become.
        let (mut values, mut blocks) = (Vec::<Value>::new(), Vec::<BlockId>::new());
        let mut list = Vec::new();
        for block in &function.blocks {
            blocks.push(builder.start_block(block.cold));
            for old in (block.start..block.end).map(Value) {
                values.push(builder.next_value());
                match function.op(old).map_operands(&mut list, |value| values[value.index()]) {
                    Op::SymbolAddress(symbol) if self.plan(symbol).is_some() => {}
                    Op::FailIf { condition, callee, arguments }
                        if has_failing_path(function, old) =>
                    {
                        let (if_true, if_false) = (builder.edge(), builder.edge());
                        builder.effect(Op::Branch { condition, if_true, if_false });
                        let failing = builder.start_block(true);
                        builder.connect(if_true, failing, &[]);
                        write_failure(&mut builder, callee, arguments, self.plan_of(function, old));
                        let next = builder.start_block(block.cold);
                        builder.connect(if_false, next, &[]);
                    }
                    op => {
                        builder.push(function.ty(old), op);
                        if let Op::Load { .. } | Op::Store { .. } = op {
                            builder.set_region(function.region(old));
                        } else if let Op::ByValue { .. } = op {
                            builder.set_by_value_alignment(function.by_value_alignment(old));
                        }
                    }
                }
            }
        }
        for edge in edges {
            list.clear();
            list.extend(function.arguments(edge).iter().map(|old| values[old.index()]));
            builder.connect(edge, blocks[function.target(edge).index()], &list);
        }
        let expanded = builder.finish(function.symbol, function.convention, &function.results);
        Function { inlining: function.inlining, ..expanded }
    }

    fn plan(&self, symbol: ir::SymbolId) -> Option<&FailingPath> {
        if let Key::FailingPath(plan) = &self.symbols.get(symbol).key { Some(plan) } else { None }
    }

    fn plan_of(&self, function: &Function, check: Value) -> &FailingPath {
        if let Op::FailIf { arguments, .. } = function.op(check)
            && let Op::SymbolAddress(symbol) = function.op(arguments[INTEGER_REGISTERS])
            && let Some(plan) = self.plan(symbol)
        {
            return plan;
        }
        unreachable!("the optimiser never makes a parameter of a symbol's address")
    }
}

fn write_failure(
    builder: &mut Builder,
    callee: ir::SymbolId,
    arguments: &[Value],
    plan: &FailingPath,
) {
    let [_, frame, ref copies @ ..] = arguments[INTEGER_REGISTERS..] else {
        unreachable!("the plan and the frame come first")
    };
    let point = (&RECORD_POINT, &builder.constant(ir::Type::I32, plan.point.into()));
    for (&offset, &value) in plan.offsets.iter().zip(copies).chain([point]) {
        builder.effect(Op::Store { address: frame, offset: offset as i32, value, volatile: false });
    }
    builder.effect(Op::Call(Call {
        callee: Callee::Symbol(callee),
        convention: Convention::C,
        variadic: false,
        arguments: &arguments[..plan.argument_count],
    }));
    builder.effect(Op::Unreachable);
}

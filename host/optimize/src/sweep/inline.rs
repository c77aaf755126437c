//! Decides which calls to inline, and reads a callee in place of its call.

use flan_plugin_api::ir::{BlockId, Inst, Opcode, SymbolId, Type, Value};
use smallvec::SmallVec;

use super::frame::{Frame, InlinedCall};
use super::{Stop, Sweep};
use crate::callees::Inlinable;
use crate::draft::Node;
use crate::leaf::closure_size;

/// A callee is already optimised, so it nests only where its site knows more than it did.
const MAX_DEPTH: u32 = 3;
/// The largest callee that is inlined in a cold block, outside loops, in a loop, and deeper.
const COLD_SIZE: u32 = 4;
const SIZES: [u32; 3] = [40, 160, crate::callees::LARGEST];

impl<'a> Sweep<'a> {
    /// The function that a call is known to call.
    pub(super) fn callee_symbol(&self, frame: &Frame<'_>, call: Inst) -> Option<SymbolId> {
        match call.opcode {
            Opcode::CALL => Some(SymbolId(call.a)),
            // A cast can make any address a function.
            _ => self
                .draft
                .symbol(frame.node(call.a))
                .filter(|&symbol| self.job.context.callee(symbol).is_some()),
        }
    }

    /// Takes from the allowance for growth, if enough is left.
    pub(super) fn grow_by(&mut self, size: usize) -> bool {
        self.job.growth.checked_sub(size).inspect(|&rest| self.job.growth = rest).is_some()
    }

    /// The callee, if the call at `index` is to be inlined.
    pub(super) fn inlinable(
        &mut self,
        frame: &Frame<'_>,
        index: u32,
        cold: bool,
    ) -> Option<&'a Inlinable> {
        let call = frame.inst(index);
        let symbol = self.callee_symbol(frame, call)?;
        let callee = match &frame.call {
            None if symbol == frame.source.symbol => self.job.base_case?,
            _ => self.job.context.callee(symbol)?.memo.inlinable()?,
        };
        if frame.call.as_ref().is_some_and(|outer| outer.must_inline) {
            return has_signature(frame, index, callee).then_some(callee);
        }
        let loop_depth = self.draft.loops[self.in_loop as usize].depth as usize;
        let largest = if cold { COLD_SIZE } else { SIZES[loop_depth.min(SIZES.len() - 1)] };
        // The call and its arguments go away.
        let growth = self.size_here(frame, call, callee)?.saturating_sub(call.c + 1);
        let is_wanted = growth <= largest
            && frame.call.as_ref().is_none_or(|outer| outer.depth < MAX_DEPTH)
            && has_signature(frame, index, callee);
        (is_wanted && self.grow_by(growth as usize)).then_some(callee)
    }

    /// The size of a callee with all that must be inlined with it, if that can be done at this
    /// call.
    fn size_here(&self, frame: &Frame<'_>, call: Inst, callee: &Inlinable) -> Option<u32> {
        let Some(leaf) = callee.leaf.as_ref().filter(|_| !callee.library) else {
            return Some(callee.size);
        };
        let closures = leaf.called_parameters.iter().map(|&position| {
            let argument = frame.node(frame.list(call).get(position as usize)?.0);
            closure_size(self.draft.symbol(argument)?, self.job.context)
        });
        Some(callee.size + leaf.callees_size + closures.sum::<Option<u32>>()?)
    }

    /// Reads `callee` in place of the call at `index`. Returns the list of its returns, or
    /// `None` if it was straight code, in which case the call's results are defined already.
    pub(super) fn inline(
        &mut self,
        frame: &mut Frame<'_>,
        index: u32,
        callee: &Inlinable,
        cold: bool,
    ) -> Option<u32> {
        self.has_inlined = true;
        let outer = frame.call.as_ref();
        let mut names = outer.map_or_else(SmallVec::new, |outer| outer.names.clone());
        if !callee.library {
            names.push(callee.body.symbol);
        }
        let must_inline = outer.is_some_and(|outer| outer.must_inline)
            || !callee.library && callee.leaf.is_some();
        let depth = outer.map_or(1, |outer| outer.depth + 1);
        let snapshot = self.snapshot(frame, index, index);

        let mut inner = self.new_frame(&callee.body);

        inner.call = Some(InlinedCall {
            cold,
            must_inline,
            depth,
            names,
            last_frames: Default::default(),
            snapshot,
            returns: 0,
        });
        for (Value(parameter), argument) in
            callee.body.parameters().zip(frame.list(frame.inst(index)))
        {
            let (ty, node) = (inner.inst(parameter).ty, frame.node(argument.0));
            let is_widened = self.draft[node].ty != ty;
            inner.define(
                parameter,
                if is_widened { self.draft.unary(Opcode::TRUNC, ty, node) } else { node },
            );
        }
        let entry = inner.stretch(BlockId(0));
        let returns = if !callee.is_straight {
            self.read_blocks(&mut inner);
            inner.call.map(|call| call.returns)
        } else if let Stop::Terminator = self.copy(&mut inner, entry.body..entry.terminator) {
            for (result, value) in (index + 1..).zip(inner.list(inner.inst(entry.terminator))) {
                frame.define(result, inner.node(value.0));
            }
            None
        } else {
            Some(0)
        };
        self.scratch.tables.push(inner.tables);
        returns
    }

    /// Adds the inlined functions to the frames that a `fail_if` reports, its second argument.
    pub(super) fn name_inlined_frames(&mut self, frame: &mut Frame<'_>, check: &Node) {
        let Some(call) = frame.call.as_mut().filter(|_| check.c > 2) else { return };
        let position = check.list().start + 2;
        let (old, context) = (self.draft.operands[position], self.job.context);
        if call.last_frames.0 != old {
            let new = call.names.iter().rfold(old, |inner, &name| {
                let frames = context.inlined_frames(self.draft.symbol(inner), name);
                self.draft.symbol_address(frames, context)
            });
            call.last_frames = (old, new);
        }
        self.draft.operands[position] = call.last_frames.1;
    }
}

/// Whether a call passes and expects what `callee` takes and gives, as a call through a cast
/// pointer may not. A C call widens its narrow arguments.
fn has_signature(frame: &Frame<'_>, index: u32, callee: &Inlinable) -> bool {
    let (call, body) = (frame.inst(index), &callee.body);
    let fits = |(parameter, &argument): (Value, &Value)| {
        let (taken, given) = (body.ty(parameter), frame.source.ty(argument));
        frame.inst(argument.0).opcode != Opcode::BY_VALUE
            && (taken == given || matches!((taken, given), (Type::I8 | Type::I16, Type::I32)))
    };
    let results = frame.source.results_of(Value(index)).map(|result| frame.source.ty(result));
    call.mode == body.convention.0
        && call.c as usize == body.parameters().len()
        && body.parameters().zip(frame.list(call)).all(fits)
        && results.eq(body.results.iter().copied())
}

//! Decides which calls to inline, and reads a callee in place of its call.

use flan_plugin_api::ir::{Call, Callee, Op, Opcode, SymbolId, Type, Value};
use smallvec::SmallVec;

use super::frame::{Frame, InlinedCall};
use super::joins::ArrivalList;
use super::{Reached, Sweep};
use crate::Pass;
use crate::callees::Inlinable;
use crate::draft::{ENTRY, Node};
use crate::index::Id;
use crate::leaf::closure_size;

/// In a `fail_if`'s list, the names of inlined frames come after the condition and the position.
const FRAMES_OPERAND: usize = 2;
/// A callee is already optimised, so it nests only where its site knows more than it did.
const MAX_DEPTH: u32 = 3;
/// The largest callee that is inlined in a cold block.
const COLD_SIZE: u32 = 4;
/// The same outside loops, in one loop, and in several.
const SIZES: [u32; 3] = [40, 160, crate::callees::LARGEST];
/// A callee with a loop may be this much larger for each constant that it is given, since that
/// often becomes a step or a number of turns.
const CONSTANT_BONUS: u32 = 24;

/// What is left to do after a callee was read.
pub(super) enum Inlined {
    /// It was straight code, and the call's results are defined.
    InPlace,
    /// Its returns, of which there may be none, wait for what follows the call.
    Returns(ArrivalList),
}

impl<'a> Sweep<'a> {
    /// The function that a call is known to call.
    pub(super) fn callee_symbol(&self, frame: &Frame<'_>, callee: Callee) -> Option<SymbolId> {
        match callee {
            Callee::Symbol(symbol) => Some(symbol),
            // A cast can make any address a function.
            Callee::Address(address) => self
                .draft
                .symbol(frame.node(address))
                .filter(|&symbol| self.job.context.callee(symbol).is_some()),
        }
    }

    /// Takes from the allowance for growth, if enough is left.
    pub(super) fn grow_by(&mut self, size: usize) -> bool {
        self.job.growth.checked_sub(size).inspect(|&rest| self.job.growth = rest).is_some()
    }

    /// The callee, if the call at `at` is to be inlined.
    pub(super) fn inlinable(
        &mut self,
        frame: &Frame<'_>,
        at: Value,
        call: Call<'_>,
        cold: bool,
    ) -> Option<&'a Inlinable> {
        let symbol = self.callee_symbol(frame, call.callee).filter(|_| self.may(Pass::Inline))?;
        let callee = match &frame.call {
            None if symbol == frame.source.symbol => self.job.base_case?,
            _ => self.job.context.callee(symbol)?.inlinable()?,
        };
        if frame.call.as_ref().is_some_and(|outer| outer.must_inline) {
            return has_signature(frame, at, call, callee).then_some(callee);
        }
        let loop_depth = self.draft[self.in_loop].depth as usize;
        let largest = if cold { COLD_SIZE } else { SIZES[loop_depth.min(SIZES.len() - 1)] };
        // The call and its arguments go away.
        let saved = call.arguments.len() as u32 + 1;
        let growth = self.size_here(frame, call.arguments, callee)?.saturating_sub(saved);
        let constants = frame.nodes(call.arguments).filter(|&node| self.draft.bits(node).is_some());
        let bonus =
            if callee.has_loops && !cold { CONSTANT_BONUS * constants.count() as u32 } else { 0 };
        let is_wanted = growth <= largest + bonus
            && frame.call.as_ref().is_none_or(|outer| outer.depth < MAX_DEPTH)
            && has_signature(frame, at, call, callee);
        (is_wanted && self.grow_by(growth as usize)).then_some(callee)
    }

    /// The size of a callee with all that must be inlined with it, if that can be done at this
    /// call.
    fn size_here(&self, frame: &Frame<'_>, arguments: &[Value], callee: &Inlinable) -> Option<u32> {
        let Some(leaf) = callee.leaf.as_ref().filter(|_| !callee.library) else {
            return Some(callee.size);
        };
        let closures = leaf.called_parameters.iter().map(|&position| {
            let argument = frame.node(*arguments.get(position as usize)?);
            closure_size(self.draft.symbol(argument)?, self.job.context)
        });
        Some(callee.size + leaf.callees_size + closures.sum::<Option<u32>>()?)
    }

    /// Reads `callee` in place of the call at `at`.
    pub(super) fn inline(
        &mut self,
        frame: &mut Frame<'_>,
        at: Value,
        arguments: &[Value],
        callee: &Inlinable,
        cold: bool,
    ) -> Inlined {
        self.has_inlined = true;
        let outer = frame.call.as_ref();
        let mut names = outer.map_or_else(SmallVec::new, |outer| outer.names.clone());
        if !callee.library {
            names.push(callee.body.symbol);
        }
        let must_inline = outer.is_some_and(|outer| outer.must_inline)
            || !callee.library && callee.leaf.is_some();
        let depth = outer.map_or(1, |outer| outer.depth + 1);
        let snapshot = self.snapshot(frame, at, at);

        let mut inner = self.new_frame(&callee.body);
        inner.call = Some(InlinedCall {
            cold,
            must_inline,
            depth,
            names,
            last_frames: None,
            snapshot,
            returns: ArrivalList::NONE,
        });
        for (parameter, &argument) in callee.body.parameters().zip(arguments) {
            let (ty, node) = (inner.ty(parameter), frame.node(argument));
            let is_widened = self.draft[node].ty != ty;
            inner.define(
                parameter,
                if is_widened { self.draft.unary(Opcode::TRUNC, ty, node) } else { node },
            );
        }
        let entry = inner.stretch(ENTRY);
        let inlined = if !callee.is_straight {
            self.read_blocks(&mut inner);
            Inlined::Returns(inner.call.map_or(ArrivalList::NONE, |call| call.returns))
        } else if let Reached::Terminator = self.copy(&mut inner, entry.body..entry.terminator)
            && let Op::Return(results) = inner.op(entry.terminator)
        {
            for (position, node) in (1..).zip(inner.nodes(results)) {
                frame.define(at.plus(position), node);
            }
            Inlined::InPlace
        } else {
            Inlined::Returns(ArrivalList::NONE)
        };
        self.buffers.tables.push(inner.tables);
        inlined
    }

    /// Adds the inlined functions to the frames that a `fail_if` reports.
    pub(super) fn name_inlined_frames(&mut self, frame: &mut Frame<'_>, check: &Node) {
        let (Some(call), Some(position)) = (&mut frame.call, check.list().nth(FRAMES_OPERAND))
        else {
            return;
        };
        let (old, context) = (self.draft.operands[position], self.job.context);
        let new = match call.last_frames {
            Some((without, with)) if without == old => with,
            _ => call.names.iter().rfold(old, |inner, &name| {
                let frames = context.inlined_frames(self.draft.symbol(inner), name);
                self.draft.symbol_address(frames, context)
            }),
        };
        call.last_frames = Some((old, new));
        self.draft.operands[position] = new;
    }
}

/// Whether a call passes and expects what `callee` takes and gives, as a call through a cast
/// pointer may not. A C call widens its narrow arguments.
fn has_signature(frame: &Frame<'_>, at: Value, call: Call<'_>, callee: &Inlinable) -> bool {
    let body = &callee.body;
    let fits = |(parameter, &argument): (Value, &Value)| {
        let (taken, given) = (body.ty(parameter), frame.source.ty(argument));
        !matches!(frame.op(argument), Op::ByValue { .. })
            && (taken == given || matches!((taken, given), (Type::I8 | Type::I16, Type::I32)))
    };
    let results = frame.source.results_of(at).map(|result| frame.source.ty(result));
    call.convention == body.convention
        && call.arguments.len() == body.parameters().len()
        && body.parameters().zip(call.arguments).all(fits)
        && results.eq(body.results.iter().copied())
}

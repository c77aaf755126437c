//! Optimises small functions before their callers, and says which may be inlined.
//!
//! What a [`Memo`] holds depends only on its function and on those that it reaches, never on where
//! the search started. So threads may race to fill one, and the output is the same.

use std::sync::OnceLock;

use flan_plugin_api::ir::{Function, Inlining, Op, Opcode, SymbolId};
use rustc_hash::FxHashSet;

use crate::leaf::Leaf;
use crate::shape::Shape;
use crate::survey::{MentionKind, Survey};
use crate::{Callee, Context};

/// The largest function that is ever inlined, in instructions besides constants and parameters.
pub(crate) const LARGEST: u32 = 300;
/// A function with more instructions than this, as lowered, is not expected to shrink enough.
const LARGEST_LOWERED: usize = 800;
/// Inlined slots last for the whole of the caller, which may be deep in a recursion.
const MAX_SLOT_BYTES: u64 = 256;
/// The longest chain of inlined calls. Each check carries the names of the whole chain.
const MAX_HEIGHT: u32 = 12;

/// What the optimiser has worked out about one callee, shared between threads.
#[derive(Debug, Default)]
pub struct Memo {
    survey: OnceLock<Survey>,
    verdict: OnceLock<Verdict>,
}

#[derive(Debug)]
enum Verdict {
    Inlinable(Box<Inlinable>),
    /// It was optimised before it turned out not to be inlinable.
    Optimized(Box<Function>),
    Refused,
    /// It reaches a cycle of small functions, where what is inlined would depend on the order.
    Recursive,
}

#[derive(Debug, Default)]
pub(crate) struct Inlinable {
    pub body: Function,
    pub library: bool,
    pub size: u32,
    pub height: u32,
    /// It is one block, without calls, that returns.
    pub is_straight: bool,
    pub has_loops: bool,
    /// Only library code and base cases are inlined without one.
    pub leaf: Option<Leaf>,
}

impl<'a> Callee<'a> {
    pub(crate) fn survey(&self) -> &'a Survey {
        self.memo.survey.get_or_init(|| Survey::of(self.function))
    }
}

impl Memo {
    /// As the default, but reads `function` now, which is cheapest just after it was written.
    pub fn new(function: &Function) -> Self {
        Self { survey: Survey::of(function).into(), verdict: OnceLock::new() }
    }

    pub(crate) fn inlinable(&self) -> Option<&Inlinable> {
        match self.verdict.get()? {
            Verdict::Inlinable(inlinable) => Some(inlinable),
            _ => None,
        }
    }

    /// The optimised body, if the memo is what keeps that.
    pub fn optimized(&self) -> Option<&Function> {
        match self.verdict.get()? {
            Verdict::Inlinable(inlinable) => Some(&inlinable.body),
            Verdict::Optimized(body) => Some(body),
            Verdict::Refused | Verdict::Recursive => None,
        }
    }
}

/// A function whose callees are being settled.
struct Visit<'a> {
    callee: Callee<'a>,
    next_mention: usize,
    height: u32,
}

/// What a visit came to.
enum Progress<'a> {
    Needs(Callee<'a>),
    Ready,
    Settled(Verdict),
}

/// Fills the memo of `root`, and first those that it needs. Chains of calls can be as long as the
/// program, so the search keeps its own stack.
pub(crate) fn settle(
    root: Callee<'_>,
    context: &dyn Context,
    optimize: &mut dyn FnMut(Callee<'_>) -> Function,
) {
    if root.memo.verdict.get().is_some() {
        return;
    }
    let mut visit = Visit { callee: root, next_mention: 0, height: 1 };
    let (mut callers, mut open) = (Vec::new(), FxHashSet::default());
    loop {
        let symbol = visit.callee.function.symbol;
        let verdict = match visit.advance(context, &open) {
            Progress::Needs(callee) => {
                open.insert(symbol);
                callers.push(std::mem::replace(
                    &mut visit,
                    Visit { callee, next_mention: 0, height: 1 },
                ));
                continue;
            }
            Progress::Ready => visit.judge(optimize(visit.callee), context),
            Progress::Settled(verdict) => verdict,
        };
        visit.callee.memo.verdict.get_or_init(|| verdict);
        open.remove(&symbol);
        let Some(caller) = callers.pop() else { return };
        visit = caller;
    }
}

impl<'a> Visit<'a> {
    fn advance(&mut self, context: &'a dyn Context, open: &FxHashSet<SymbolId>) -> Progress<'a> {
        let Callee { function, library, .. } = self.callee;
        if function.inlining != Inlining::AUTO || function.insts.len() > LARGEST_LOWERED {
            return Progress::Settled(Verdict::Refused);
        }
        for (index, mention) in
            self.callee.survey().mentions.iter().enumerate().skip(self.next_mention)
        {
            let mut stays_a_call = mention.kind == MentionKind::PrivateCall;
            if let Some(callee) = context.callee(mention.symbol) {
                match callee.memo.verdict.get() {
                    None if !open.contains(&callee.function.symbol) => {
                        self.next_mention = index;
                        return Progress::Needs(callee);
                    }
                    None | Some(Verdict::Recursive) => {
                        return Progress::Settled(Verdict::Recursive);
                    }
                    Some(Verdict::Inlinable(inlinable)) => {
                        self.height = self.height.max(inlinable.height + 1);
                        stays_a_call = false;
                    }
                    Some(_) => {}
                }
            }
            if stays_a_call && !library {
                return Progress::Settled(Verdict::Refused);
            }
        }
        Progress::Ready
    }

    fn judge(&self, body: Function, context: &dyn Context) -> Verdict {
        let Self { callee: Callee { library, .. }, height, .. } = *self;
        let shapes = body.insts.iter().map(|inst| Shape::of(inst.opcode));
        let (count, all) = shapes.fold((0, Shape::NONE), |(count, all), shape| {
            (count + u32::from(!shape.has(Shape::LITERAL)), all.with(shape))
        });
        let size = count - body.blocks.iter().map(|block| block.parameter_count).sum::<u32>();
        let leaf =
            if all.has(Shape::CALLS) { Leaf::of(&body, context) } else { Some(Leaf::default()) };
        let leaf = leaf.filter(|leaf| size + leaf.callees_size <= LARGEST);
        let slot_bytes: u64 = body.slots.iter().map(|slot| u64::from(slot.size)).sum();
        let is_inlinable = size <= LARGEST
            && height <= MAX_HEIGHT
            && slot_bytes <= MAX_SLOT_BYTES
            && body
                .parameters()
                .all(|parameter| body.op(parameter) == Op::Parameter { by_value: 0 })
            && (library || leaf.is_some());
        if !is_inlinable {
            return Verdict::Optimized(body.into());
        }
        let is_straight = body.blocks.len() == 1
            && !all.has(Shape::CALLS)
            && body.insts.last().is_some_and(|inst| inst.opcode == Opcode::RETURN);
        let has_loops = body.blocks.iter().enumerate().any(|(index, block)| {
            body.op(block.terminator()).edges().any(|edge| body.target(edge).index() <= index)
        });
        Verdict::Inlinable(
            Inlinable { body, library, size, height, is_straight, has_loops, leaf }.into(),
        )
    }
}

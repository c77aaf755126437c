//! Optimises small functions before their callers, and says which may be inlined.
//!
//! A [`Verdict`] depends only on its function and on those that it reaches, never on where the search
//! started. So threads may race to give one, and the output is the same.

use flan_plugin_api::ir::{Function, Inlining, Op, Opcode, SymbolId};
use rustc_hash::FxHashSet;

use crate::leaf::Leaf;
use crate::mentions::MentionKind;
use crate::shape::Shape;
use crate::{Body, Context};

/// The largest function that is ever inlined, in instructions besides constants and parameters.
pub(crate) const LARGEST: u32 = 300;
/// A function with more instructions than this, as lowered, is not expected to shrink enough.
const LARGEST_LOWERED: u32 = 800;
/// Inlined slots last for the whole of the caller, which may be deep in a recursion.
const MAX_SLOT_BYTES: u64 = 256;
/// The longest chain of inlined calls. Each check carries the names of the whole chain.
const MAX_HEIGHT: u32 = 12;

/// What becomes of the calls of a function.
#[derive(Debug)]
pub(crate) enum Verdict {
    Inlinable(Box<Inlinable>),
    Called,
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

/// A function whose callees are being settled.
struct Visit<'a> {
    body: &'a Body,
    next_mention: usize,
    height: u32,
}

/// What a visit came to.
enum Finding<'a> {
    Needs(&'a Body),
    Ready,
    Settled(Verdict),
}

/// Gives `root` its verdict, and first those that it needs. Chains of calls can be as long as the
/// program, so the search keeps its own stack.
pub(crate) fn settle(
    root: &Body,
    context: &dyn Context,
    optimize: &mut dyn FnMut(&Body) -> Function,
) {
    if root.verdict.get().is_some() {
        return;
    }
    let mut visit = Visit::of(root);
    let (mut callers, mut open) = (Vec::new(), FxHashSet::default());
    loop {
        let symbol = visit.body.lowered.symbol;
        let verdict = match visit.advance(context, &open) {
            Finding::Needs(callee) => {
                open.insert(symbol);
                callers.push(std::mem::replace(&mut visit, Visit::of(callee)));
                continue;
            }
            Finding::Ready => visit.judge(optimize(visit.body), context),
            Finding::Settled(verdict) => verdict,
        };
        visit.body.verdict.get_or_init(|| verdict);
        open.remove(&symbol);
        let Some(caller) = callers.pop() else { return };
        visit = caller;
    }
}

impl<'a> Visit<'a> {
    fn of(body: &'a Body) -> Self {
        Self { body, next_mention: 0, height: 1 }
    }

    fn advance(&mut self, context: &'a dyn Context, open: &FxHashSet<SymbolId>) -> Finding<'a> {
        let body = self.body;
        if body.inlining != Inlining::AUTO || body.lowered.inst_count > LARGEST_LOWERED {
            return Finding::Settled(Verdict::Called);
        }
        for (index, mention) in body.mentions.iter().enumerate().skip(self.next_mention) {
            let mut stays_a_call = mention.kind == MentionKind::PrivateCall;
            if let Some(callee) = context.callee(mention.symbol) {
                match callee.verdict.get() {
                    None if !open.contains(&callee.lowered.symbol) => {
                        self.next_mention = index;
                        return Finding::Needs(callee);
                    }
                    None | Some(Verdict::Recursive) => {
                        return Finding::Settled(Verdict::Recursive);
                    }
                    Some(Verdict::Inlinable(inlinable)) => {
                        self.height = self.height.max(inlinable.height + 1);
                        stays_a_call = false;
                    }
                    Some(Verdict::Called) => {}
                }
            }
            if stays_a_call && !body.is_library {
                return Finding::Settled(Verdict::Called);
            }
        }
        Finding::Ready
    }

    fn judge(&self, body: Function, context: &dyn Context) -> Verdict {
        let (library, height) = (self.body.is_library, self.height);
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
            self.body.keep(&body);
            return Verdict::Called;
        }
        self.body.note_inlinable(&body);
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

//! The machine-independent passes, which every function goes through before any backend sees it.
//!
//! They run in every build, so they are few and linear. Start at [`Optimizer::round`]: the sweep
//! copies a function into a draft, inlining and simplifying as it goes; slots are promoted; dead
//! code is found; invariants leave loops; and the draft is emitted as a function again. One round
//! is the rule. Another follows only when a pass has seen that it would gain.
//!
//! What makes code larger waits for [`Optimizer::finish`], so that it is neither inlined nor spent
//! on functions that are never emitted: like fields are packed into vectors, and loops get
//! versions with vectors, or without checks.
//!
//! The result means exactly the same as the input: floats are never reordered, imports are never
//! folded, checks fail in the same order, and a backtrace names the same functions.

#![forbid(unsafe_code)]

mod address;
mod base_case;
mod body;
mod callees;
mod cost;
mod draft;
mod emit;
mod hoist;
mod index;
mod leaf;
mod live;
mod loops;
mod mentions;
mod pack;
mod packed;
mod passes;
mod shape;
mod slots;
mod splice;
mod sweep;
mod vectorize;
mod write;

use flan_plugin_api::ir::{Builder, Function, SymbolId, verify_function};

pub use crate::body::Body;
pub use crate::passes::{Pass, Passes};

/// Each round after the first frees one more level of slots that hold slots' addresses.
const MAX_ROUNDS: usize = 6;
/// Inlining and unrolling may add this many instructions to any function, and as many again as it
/// had.
const BASE_GROWTH: usize = 3000;

/// What the optimiser may know of the rest of the program.
pub trait Context: Sync {
    /// The function that `symbol` names. `None` for data, imports and what must not be inlined.
    fn callee(&self, symbol: SymbolId) -> Option<&Body>;

    /// Read-only data that names the frames `inner`, if there are any yet, then `function`.
    fn inlined_frames(&self, inner: Option<SymbolId>, function: SymbolId) -> SymbolId;

    /// The memory that `symbol` names, if it is data of a known size.
    fn extent(&self, symbol: SymbolId) -> Option<Extent>;
}

/// The memory of a data symbol.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The size in bytes.
    pub size: u32,
    /// Otherwise it never changes.
    pub writable: bool,
}

/// Scratch space. Keep one for each thread.
#[derive(Default)]
pub struct Optimizer {
    passes: Passes,
    draft: draft::Draft,
    sweep: sweep::Buffers,
    slots: slots::Slots,
    liveness: live::Liveness,
    hoister: hoist::Hoister,
    emitter: emit::Emitter,
    builder: Builder,
}

impl Optimizer {
    /// One that runs only these passes. A [`Body`] must not be shared between different sets.
    pub fn new(passes: Passes) -> Self {
        Self { passes, ..Self::default() }
    }

    /// Gives a body its optimised function, unless it was given that for a caller's sake.
    pub fn run(&mut self, body: &Body, context: &dyn Context) {
        let mut optimize = |body: &Body| self.optimize(body, context);
        callees::settle(body, context, &mut optimize);
        if !body.is_optimized() {
            for callee in body.mentioned().filter_map(|symbol| context.callee(symbol)) {
                callees::settle(callee, context, &mut optimize);
            }
            body.keep(&optimize(body));
        }
    }

    /// The last passes, for what [`Self::run`] made, once it is known to be needed. The
    /// backend's vectors have `vector_bytes`, which is 0, 16 or 32. The result names no new symbol,
    /// and is `None` if nothing would gain.
    pub fn finish(
        &mut self,
        function: &Function,
        context: &dyn Context,
        vector_bytes: u32,
    ) -> Option<Function> {
        let carries = self.passes.has(Pass::Carry);
        let carried = carries.then(|| loops::carry(function, context, &mut self.builder));
        let carried = carried.flatten().map(|carried| self.tidy(&carried, context));
        let function = carried.as_ref().unwrap_or(function);
        let packs = vector_bytes > 0 && self.passes.has(Pass::Pack);
        let packed = packs.then(|| pack::pack(function, context, vector_bytes, &mut self.builder));
        let packed = packed.flatten().map(|packed| self.tidy(&packed, context));
        let function = packed.as_ref().unwrap_or(function);
        let versioned =
            loops::add_versions(function, context, self.passes, vector_bytes, &mut self.builder);
        versioned.map(|versioned| self.tidy(&versioned, context)).or(packed).or(carried)
    }

    /// The last passes write their code plainly. One more round folds it, prunes it and hoists it.
    fn tidy(&mut self, function: &Function, context: &dyn Context) -> Function {
        debug_assert_eq!(verify_function(function), Ok(()), "{function}");
        let passes = self.passes.among(Passes::NONE.with(Pass::Forward).with(Pass::Hoist));
        let mut job = sweep::Job { context, passes, growth: 0, base_case: None };
        self.round(function, &mut job, true).0
    }

    /// Optimises a function whose callees are settled.
    fn optimize(&mut self, body: &Body, context: &dyn Context) -> Function {
        let function = &body.lowered();
        let base_case = base_case::base_case(body, function);
        let growth = BASE_GROWTH + function.insts.len();
        let mut job =
            sweep::Job { context, passes: self.passes, growth, base_case: base_case.as_ref() };
        let (mut result, mut wants_another) = self.round(function, &mut job, false);
        job.base_case = None;
        for round in 2..=MAX_ROUNDS {
            if wants_another {
                (result, wants_another) = self.round(&result, &mut job, round == MAX_ROUNDS);
            }
        }
        result
    }

    /// Returns the new function, and whether another round would gain.
    fn round(
        &mut self,
        function: &Function,
        job: &mut sweep::Job<'_>,
        is_last: bool,
    ) -> (Function, bool) {
        let draft = &mut self.draft;
        let layouts = self.slots.take_layouts(&self.emitter.slots);
        let mut wants_another = sweep::sweep(function, job, &layouts, draft, &mut self.sweep);
        wants_another &= !is_last;
        if draft.has_slots && !is_last && job.passes.has(Pass::Promote) {
            wants_another |= self.slots.run(draft);
        }
        self.liveness.compute(draft);
        if draft.loops.len() > 1 && !wants_another && job.passes.has(Pass::Hoist) {
            self.hoister.run(draft, &mut self.liveness.needs);
        }
        let result = self.emitter.run(draft, &self.liveness.needs, function);
        debug_assert_eq!(verify_function(&result), Ok(()), "from:\n{function}\nto:\n{result}");
        (result, wants_another)
    }
}

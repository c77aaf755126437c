//! One function on its way through the optimiser.

use std::borrow::Cow;
use std::sync::OnceLock;

use flan_plugin_api::ir::{Function, Inlining, Region, SymbolId, Value};

use crate::callees::{Inlinable, Verdict};
use crate::mentions::Mention;
use crate::packed::Packed;

/// A function as it was lowered, and what the optimiser has made of it. Threads share it.
#[derive(Debug)]
pub struct Body {
    pub(crate) lowered: Packed,
    pub(crate) mentions: Box<[Mention]>,
    pub(crate) inlining: Inlining,
    /// Library code has no frame in backtraces.
    pub(crate) is_library: bool,
    pub(crate) verdict: OnceLock<Verdict>,
    outcome: OnceLock<Outcome>,
}

#[derive(Debug)]
struct Outcome {
    /// Absent if the verdict has it, to be inlined.
    code: Option<Packed>,
    named: Box<[SymbolId]>,
    size: u32,
}

impl Body {
    pub fn new(lowered: &Function, is_library: bool) -> Self {
        Self {
            lowered: Packed::of(lowered),
            mentions: Mention::all_in(lowered),
            inlining: lowered.inlining,
            is_library,
            verdict: OnceLock::new(),
            outcome: OnceLock::new(),
        }
    }

    pub fn is_library(&self) -> bool {
        self.is_library
    }

    /// The function as it was lowered.
    pub fn lowered(&self) -> Function {
        self.lowered.unpack()
    }

    /// Puts a load or store of the lowered function in a region.
    pub fn set_region(&mut self, access: Value, region: Region) {
        self.lowered.set_region(access, region);
    }

    /// The symbols that the lowered function calls or takes the address of. Optimising it reads the
    /// bodies of no other functions than these, and those that they still name once optimised.
    pub fn mentioned(&self) -> impl DoubleEndedIterator<Item = SymbolId> {
        self.mentions.iter().map(|mention| mention.symbol)
    }

    /// Lets the lowered function stand as the optimised one.
    pub fn leave_unoptimized(&self) {
        self.keep(&self.lowered());
    }

    /// This and the next two panic unless [`Optimizer::run`](crate::Optimizer::run) has had the body.
    pub fn optimized(&self) -> Cow<'_, Function> {
        match (&self.outcome().code, self.inlinable()) {
            (Some(code), _) => Cow::Owned(code.unpack()),
            (None, Some(inlinable)) => Cow::Borrowed(&inlinable.body),
            (None, None) => unreachable!("one of them has it"),
        }
    }

    /// The instructions of the optimised function.
    pub fn size(&self) -> usize {
        self.outcome().size as usize
    }

    /// The symbols that the optimised function names.
    pub fn named(&self) -> &[SymbolId] {
        &self.outcome().named
    }

    fn outcome(&self) -> &Outcome {
        self.outcome.get().expect("it has been optimised")
    }

    pub(crate) fn is_optimized(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub(crate) fn inlinable(&self) -> Option<&Inlinable> {
        match self.verdict.get()? {
            Verdict::Inlinable(inlinable) => Some(inlinable),
            Verdict::Called | Verdict::Recursive => None,
        }
    }

    /// Keeps the optimised function, if it is not to be inlined.
    pub(crate) fn keep(&self, optimized: &Function) {
        self.outcome.get_or_init(|| Outcome::of(optimized, Some(Packed::of(optimized))));
    }

    /// Notes the outcome for an optimised function that its verdict is about to keep.
    pub(crate) fn note_inlinable(&self, optimized: &Function) {
        self.outcome.get_or_init(|| Outcome::of(optimized, None));
    }
}

impl Outcome {
    fn of(function: &Function, code: Option<Packed>) -> Self {
        let named = function.insts.iter().filter_map(|inst| inst.symbol()).collect();
        Self { code, named, size: function.insts.len() as u32 }
    }
}

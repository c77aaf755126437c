//! Lowers typed trees to IR. All of the language ends here: layout, `match`, closures, `defer`,
//! conditions, checks, cells and the installer. A backend sees none of it.
//!
//! A [`Lowering`] collects what will be linked into one image. Each body is lowered by itself, on
//! any thread, by [`Lowering::lower`]; start there, and go on to `expr`. `ssa` builds the IR, and `runtime`
//! declares all that the code can call in the runtime.

#![forbid(unsafe_code)]

mod anchors;
mod arithmetic;
mod bit_fields;
mod c_abi;
mod calls;
mod conditions;
mod content;
mod control;
mod debug;
mod describe;
mod edge;
mod emit;
mod exports;
mod expr;
mod fingerprints;
mod frames;
mod globals;
mod inlining;
mod installer;
mod live;
mod loops;
mod matching;
mod memory_checks;
mod nested;
mod numbering;
mod operands;
mod places;
mod records;
mod regions;
mod resumable;
mod runtime;
mod scalars;
mod simd;
mod specialise;
mod ssa;
mod startup;
mod stops;
mod storage;
mod symbols;
mod tables;
mod temporaries;
mod waiting;
mod wrappers;
mod write;

use std::sync::{Arc, OnceLock};

use flan_check::tree::{Body, Instance};
use flan_check::{DefId, DefKind, Definition, Program};
use flan_plugin_api::CConvention;
use flan_plugin_api::ir::SymbolId;
use flan_syntax::{Bump, Diagnostic};
use rustc_hash::FxHashMap;

pub use debug::Notes;
pub use describe::type_table;
pub use emit::Scratch;
pub use fingerprints::Fingerprints;
pub use installer::Installation;
pub use live::{Deferred, Effort, Inlinees, LiveTarget, Premise};
pub use regions::{Holder, Puns};
pub use runtime::{IMPORTS, Import, ImportKind};
pub use storage::Mentions;
pub use symbols::{Content, Key, Symbol, Symbols};
pub use waiting::{Calls, Waiters};

use emit::Lowerer;

/// What the lowered code will be part of.
#[derive(Clone, Copy)]
pub enum Target<'l> {
    Program,
    MacroModule,
    Live(LiveTarget<'l>),
}

pub struct Lowering<'l> {
    pub program: &'l Program,
    pub target: Target<'l>,
    pub symbols: Symbols,
    pub mentions: Mentions,
    pub c_convention: CConvention,
    regions: regions::Regions,
    anchors: anchors::Anchors,
    bounds_checks: bool,
    checks_memory: bool,
    debug: bool,
    is_library: bool,
    effort: Effort,
    waiters: Arc<Waiters>,
    running_calls: Option<&'l FxHashMap<DefId, Calls>>,
    /// Whether the user's code has a `defextern` or a `defexport`.
    declares_c: OnceLock<bool>,
}

impl<'l> Lowering<'l> {
    pub fn new(program: &'l Program, target: Target<'l>, bounds_checks: bool) -> Self {
        let is_whole = match target {
            Target::Program => true,
            Target::MacroModule => false,
            Target::Live(live) => live.is_program(),
        };
        Self {
            program,
            target,
            symbols: Symbols::for_definitions(if is_whole { program.id_count() } else { 0 }),
            mentions: Mentions::default(),
            c_convention: CConvention::SYSTEM_V,
            regions: regions::Regions::default(),
            anchors: anchors::Anchors::default(),
            bounds_checks,
            checks_memory: false,
            debug: false,
            is_library: false,
            effort: Effort::Full,
            waiters: Arc::default(),
            running_calls: None,
            declares_c: OnceLock::new(),
        }
    }

    /// With `checks_memory`, each use of memory first asks whether that is dead.
    pub fn checking_memory(self, checks_memory: bool) -> Self {
        Self { checks_memory, ..self }
    }

    /// Calls C as another target does.
    pub fn with_c_convention(self, c_convention: CConvention) -> Self {
        Self { c_convention, ..self }
    }

    /// With `debug`, the user's functions are lowered so that [`Self::describe`] can describe them.
    pub fn for_debugger(self, debug: bool) -> Self {
        if debug {
            Self::first_directory();
        }
        Self { debug, ..self }
    }

    /// Defines the symbols of a function, macro or global, and those of the helpers that it needs.
    /// In a live program, also gives what it calls.
    pub fn lower(
        &self,
        instance: Instance,
        body: &Body<'_>,
        inlinees: &Inlinees<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<Calls>, Box<Diagnostic>> {
        let (definition, arena) = (self.program.definition(instance.definition), Bump::new());
        if let Effort::CallsOnly = self.effort {
            return Ok(self.calls_of(definition, body));
        }
        let is_global = definition.kind.is_global();
        let code = if is_global { Key::Global(definition.id) } else { Key::Body(instance) };
        self.note_assumptions(code, &body.mentions);
        let mut calls = self.calls_of(definition, body);
        let rewritten =
            calls.as_mut().and_then(|calls| self.rewritten(definition.id, body, calls, &arena));
        let mut lowerer = Lowerer::new(self, scratch, Some(definition), &body.locals)
            .with_rewritten(rewritten.as_ref())
            .with_root(body);
        lowerer.inlinees = Some(inlinees);
        if definition.export.is_some() {
            lowerer.note_export(instance);
        }
        match definition.kind {
            DefKind::Variable | DefKind::Constant => lowerer.global(definition, body),
            _ => lowerer.body(instance, body.code),
        }
        lowerer.finish()?;
        // A whole program learns which functions can yield only once all have been lowered.
        let can_yield = match &calls {
            Some(calls) => calls.can_yield(&self.waiters),
            None => self.passes_on_yields(instance, &self.waiters),
        };
        if can_yield {
            self.lower_resumable(instance, body, &self.waiters, calls.as_mut(), scratch)?;
        }
        Ok(calls)
    }

    /// Defines the function that evaluates the `index`th expression of a request.
    pub fn lower_expression(
        &self,
        index: u32,
        expression: &Definition,
        body: &Body<'_>,
        inlinees: &Inlinees<'_>,
        scratch: &mut Scratch,
    ) -> Result<(), Box<Diagnostic>> {
        let (calls, arena) = (self.calls_of(expression, body), Bump::new());
        let rewritten =
            calls.and_then(|mut calls| self.rewritten(expression.id, body, &mut calls, &arena));
        self.note_assumptions(Key::Thunk(index), &body.mentions);
        let mut lowerer = Lowerer::new(self, scratch, Some(expression), &body.locals)
            .with_rewritten(rewritten.as_ref())
            .with_root(body);
        lowerer.inlinees = Some(inlinees);
        lowerer.thunk(index, lowerer.with_restartable_turns(body.code));
        lowerer.finish()?;
        self.lower_resumable_expression(index, expression, body, scratch)
    }

    /// Writes code that belongs to no definition, once all that do have been lowered.
    fn more_glue<T>(&self, write: impl FnOnce(&mut Lowerer<'_, '_>) -> T) -> T {
        let mut scratch = Scratch::default();
        let mut lowerer = Lowerer::new(self, &mut scratch, None, &[]);
        let roots = write(&mut lowerer);
        lowerer.define_derived();
        roots
    }

    /// Writes the last of an image's glue, and then defines what depends on all of its code.
    fn glue(&self, write: impl FnOnce(&mut Lowerer<'_, '_>) -> Vec<SymbolId>) -> Vec<SymbolId> {
        let roots = self.more_glue(write);
        self.define_specialisations();
        self.define_program_leads();
        roots
    }
}

//! The state of lowering one definition.
//!
//! A [`Lowerer`] dereferences to the builder of the function that it is writing, so plain instructions
//! such as `self.load(…)` are those of `ssa`. Its own methods are the ones that know Flan.

use std::ops::{Deref, DerefMut};

use flan_check::tree::{Instance, Local};
use flan_check::{Definition, ModuleId, Type};
use flan_plugin_api::ir::{
    self, Call, Callee, Convention, Inlining, Op, SymbolId, SymbolKind, Value,
};
use flan_syntax::{Diagnostic, Name, Position};
use rustc_hash::FxHashMap;

use crate::control::{Cleanup, Escapes, OpenLoop};
use crate::frames::{Frame, FrameBase, Home};
use crate::live::{self, Findings, InlinedCall, Inlinees, Premise, Style};
use crate::operands::Watched;
use crate::records::{Birthplace, LastPoint, OuterLoop};
use crate::resumable::{HeapEntry, Resumables};
use crate::runtime::ImportedSymbols;
use crate::scalars::Scalars;
pub(crate) use crate::ssa::Address;
use crate::ssa::{Facts, SsaBuilder, Values};
use crate::stops::Stops;
use crate::temporaries::Temporaries;
use crate::waiting::Rewritten;
use crate::{Content, Key, Lowering, Notes};

/// The most stack that one function may use, in bytes.
pub(crate) const MAX_FRAME: u32 = 1 << 30;

/// What one thread reuses from body to body, within one [`Lowering`].
#[derive(Default)]
pub struct Scratch {
    pub(crate) flattened: FxHashMap<Type, Option<Scalars>>,
    pub(crate) descriptors: FxHashMap<Type, Vec<u8>>,
    pub(crate) type_ids: FxHashMap<Type, flan_runtime::storage::TypeId>,
    symbols: FxHashMap<Key, SymbolId>,
    pub(crate) imported: ImportedSymbols,
    spare: Vec<SsaBuilder<PathFacts>>,
    pub(crate) called_by_inlinees: Vec<Instance>,
}

impl Scratch {
    /// The functions that must be built besides those that the bodies mention, since this was last asked.
    pub fn more_uses(&mut self) -> impl Iterator<Item = (Instance, Position)> {
        self.called_by_inlinees.drain(..).map(|callee| (callee, Position::NONE))
    }
}

/// A value of any type. Which of the two it is follows from the type alone.
#[derive(Clone)]
pub(crate) enum Operand {
    Scalars(Values),
    Memory(Address),
}

impl Operand {
    pub fn unit() -> Self {
        Self::Scalars(Values::new())
    }

    pub fn pair(first: Value, second: Value) -> Self {
        Self::Scalars(Values::from_slice(&[first, second]))
    }

    /// The two words of a string, a slice or a Closure.
    pub fn as_pair(&self) -> [Value; 2] {
        self.scalars().try_into().expect("it has two scalars")
    }

    #[inline]
    pub fn scalars(&self) -> &[Value] {
        if let Self::Scalars(values) = self { values } else { &[] }
    }
}

impl From<Value> for Operand {
    #[inline]
    fn from(value: Value) -> Self {
        Self::Scalars(Values::from_buf_and_len([value; 4], 1))
    }
}

/// What a live build knows of all the ways to the point that is being written.
#[derive(Clone, Copy, Default)]
pub(crate) struct PathFacts {
    /// A bit for each local whose copy in the frame record may be out of date.
    pub unsaved: u64,
    /// Whether each has found the definition's guard clear, and has since met nothing through which it
    /// could learn of a change: no call, no poll and no loop that is rough.
    pub guard_holds: bool,
}

impl Facts for PathFacts {
    const UNREACHED: Self = Self { unsaved: 0, guard_holds: true };

    fn join(self, other: Self) -> Self {
        Self {
            unsaved: self.unsaved | other.unsaved,
            guard_holds: self.guard_holds && other.guard_holds,
        }
    }
}

/// The IR function that is being written.
#[derive(Default)]
pub(crate) struct Current {
    pub ssa: SsaBuilder<PathFacts>,
    pub symbol: SymbolId,
    pub inlining: Inlining,
    pub stops: Stops,
    pub frame_base: FrameBase,
    /// Where in another function this one is written, if it is.
    pub birthplace: Birthplace,
    /// Where a result that lives in memory goes.
    pub result_address: Option<Address>,
    /// In a function that can wait, the runtime's record of this call.
    pub activation: Option<Value>,
    pub heap_entry: HeapEntry,
    /// In the prelude, the position of the user's call.
    pub site: Option<Value>,
    pub cleanups: Vec<Cleanup>,
    pub temporaries: Temporaries,
    pub conversions: Vec<Watched>,
    pub loops: Vec<OpenLoop>,
    /// Of the arm whose pattern is being tested, since a pattern has none.
    pub arm_position: Position,
    /// In a body that was cut out of its function, the ways that it leaves.
    pub escapes: Option<Escapes>,
    pub last_point: Option<LastPoint>,
    /// Absent outside loops, and in a function that has no record.
    pub outer_loop: Option<OuterLoop>,
    pub style: Style,
    /// The calls that are being inlined, outermost first.
    pub inlined: Vec<InlinedCall>,
    pub notes: Option<Box<Notes>>,
}

pub(crate) struct Lowerer<'l, 'a> {
    pub lowering: &'l Lowering<'l>,
    pub scratch: &'l mut Scratch,
    pub definition: Option<&'a Definition>,
    pub locals: &'a [Local],
    pub rewritten: Option<&'a Rewritten<'a>>,
    pub resumables: Resumables<'a>,
    pub homes: Vec<Home>,
    pub current: Current,
    /// The frame of each enclosing function or `fn`, outermost first.
    pub frames: Vec<Frame>,
    /// The definition's first function, and how many have been cut out of it.
    pub outermost: SymbolId,
    pub nested_count: u32,
    /// Helpers that this lowerer was the first to name, and so must define.
    pub derived: Vec<SymbolId>,
    pub inlinees: Option<&'a Inlinees<'a>>,
    pub inlining: live::InliningState<'a>,
    pub findings: Findings,
    /// The definition's guard, once some code has asked it, and what that code counts on.
    pub guard: Option<SymbolId>,
    pub premises: Vec<Premise>,
    frame_too_large: bool,
}

impl Deref for Lowerer<'_, '_> {
    type Target = SsaBuilder<PathFacts>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.current.ssa
    }
}

impl DerefMut for Lowerer<'_, '_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.current.ssa
    }
}

impl<'l, 'a> Lowerer<'l, 'a> {
    pub fn new(
        lowering: &'l Lowering<'l>,
        scratch: &'l mut Scratch,
        definition: Option<&'a Definition>,
        locals: &'a [Local],
    ) -> Self {
        Self {
            lowering,
            scratch,
            definition,
            locals,
            rewritten: None,
            resumables: Resumables::default(),
            homes: vec![Home::default(); locals.len()],
            current: Current::default(),
            frames: Vec::new(),
            outermost: SymbolId::default(),
            nested_count: 0,
            derived: Vec::new(),
            inlinees: None,
            inlining: live::InliningState::default(),
            findings: Findings::default(),
            guard: None,
            premises: Vec::new(),
            frame_too_large: false,
        }
    }

    pub fn finish(mut self) -> Result<(), Box<Diagnostic>> {
        let definition = self.definition;
        self.finish_guard();
        self.define_derived();
        let Some(definition) = definition.filter(|_| self.frame_too_large) else {
            return Ok(());
        };
        let message = format!("`{}` needs more than {MAX_FRAME} bytes of stack", definition.name);
        let error = Diagnostic::new(definition.position, message)
            .with_hint("keep large values in a global, or use `alloc`");
        Err(Box::new(Diagnostic { source: Some(definition.source().clone()), ..error }))
    }

    pub fn in_prelude(&self) -> bool {
        self.definition.is_some_and(|definition| definition.module == ModuleId::PRELUDE)
    }

    pub fn in_std_thread(&self) -> bool {
        self.definition.is_some_and(|definition| definition.source().path == "std:thread")
    }

    /// Defines the function `symbol`. `write` emits its parameters and code, and gives its results'
    /// types. The function that was being written goes on afterwards.
    pub fn function(
        &mut self,
        symbol: SymbolId,
        convention: Convention,
        write: impl FnOnce(&mut Self) -> Vec<ir::Type>,
    ) {
        let mut ssa = self.scratch.spare.pop().unwrap_or_default();
        ssa.start_block(false);
        let own = Current { ssa, symbol, birthplace: self.birthplace(), ..Current::default() };
        let outer = std::mem::replace(&mut self.current, own);
        let outer_frames = self.frames.len();
        let results = write(self);
        let Current { mut ssa, frame_base, inlining, notes, temporaries, .. } =
            std::mem::replace(&mut self.current, outer);
        let mut function =
            ir::Function { inlining, ..ssa.builder.finish(symbol, convention, &results) };
        if let Some(frame) = self.frames.split_off(outer_frames).pop() {
            self.finish_frame(frame, frame_base, &mut function);
        }
        temporaries.set_sizes(&mut function);
        self.frame_too_large |=
            function.slots.iter().map(|slot| u64::from(slot.size)).sum::<u64>() > MAX_FRAME.into();
        let is_library = self.definition.is_none() || self.in_prelude();
        let body = flan_optimize::Body::new(&function, is_library);
        self.lowering.symbols.define(symbol, Content::Function { body, notes });
        ssa.reset();
        self.scratch.spare.push(ssa);
    }

    #[inline]
    pub fn symbol(&mut self, key: Key) -> SymbolId {
        if self.lowering.symbols.is_direct(&key) {
            return self.lowering.symbols.intern(key).0;
        }
        if let Some(&known) = self.scratch.symbols.get(&key) {
            return known;
        }
        let (symbol, is_new) = self.lowering.symbols.intern(key.clone());
        if is_new
            && matches!(
                key,
                Key::Entry(..)
                    | Key::Closure(..)
                    | Key::FnClosure(_)
                    | Key::Starter(_)
                    | Key::Equal(_)
                    | Key::Hash(_)
                    | Key::Slot(_)
            )
        {
            self.derived.push(symbol);
        }
        self.scratch.symbols.insert(key, symbol);
        symbol
    }

    /// A function that the image defines under a name that is fixed from outside.
    pub fn entry_point(&mut self, name: &str) -> SymbolId {
        self.symbol(Key::External(Name::new(name), SymbolKind::FUNCTION))
    }

    /// Read-only bytes that last only as long as this module.
    pub fn bytes(&mut self, bytes: &[u8]) -> Value {
        let symbol = self.lowering.symbols.bytes(bytes);
        self.symbol_address(symbol)
    }

    pub fn call(&mut self, callee: Callee, convention: Convention, arguments: &[Value]) {
        self.current.ssa.facts.guard_holds = false;
        self.effect(Op::Call(Call { callee, convention, variadic: false, arguments }));
    }

    /// The position that the runtime reports for something at `position`.
    pub fn site(&mut self, position: Position) -> Value {
        match self.current.site {
            Some(site) => site,
            None => {
                let site = if self.in_prelude() { 0 } else { self.lasting_site(position) };
                self.word(site)
            }
        }
    }
}

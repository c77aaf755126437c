//! How code in a live program reaches what outlives its module.
//!
//! The program itself defines its cells and globals. A later module imports those, and reaches
//! every other cell and global, and all Fn entries and literals, through a slot that its installer
//! fills from the runtime's registry. So nothing lasting ever points into such a module.
//!
//! `smooth` says how its hot code is nevertheless that of a plain build.

mod assumptions;
mod effort;
mod guards;
mod inline;
mod inlinees;
mod movable;
mod pace;
mod smooth;
mod strips;

use flan_check::tree::{self, Instance};
use flan_check::{DefId, DefKind, Definition, Role, Type};
use flan_plugin_api::ir::{self, Convention, Data, Op, Relocation, SymbolId, Value};
use flan_runtime::abi::{hash_step, type_id};
use flan_runtime::agent::frame_abi::{FrameDescriptor, Version, anchored_site};
use flan_runtime::agent::{KeyKind, RegistryKey};
use flan_syntax::Position;
use rustc_hash::{FxHashMap, FxHashSet};

pub use effort::{Deferred, Effort};
pub use guards::Premise;
pub(crate) use inline::{InlinedCall, InliningState, Outcome};
pub use inlinees::Inlinees;
pub(crate) use pace::Findings;
pub(crate) use smooth::Style;

use crate::emit::Lowerer;
use crate::stops::Stops;
use crate::{Content, Fingerprints, Key, Lowering, Target, runtime};

#[derive(Clone, Copy)]
pub struct LiveTarget<'l> {
    /// The keys of the cells and globals that the program defines. Absent when it is the program
    /// that is being built.
    pub resident: Option<&'l FxHashSet<RegistryKey>>,
    pub fingerprints: &'l Fingerprints,
    /// The names of the types whose old addresses C may write in memory that the program reads.
    pub forwarded: &'l FxHashSet<String>,
    /// Whether its code may hold other functions' bodies and constants' values, under guards.
    pub may_assume: bool,
    /// The functions that are built again only because their guards are set.
    pub refreshed: &'l FxHashSet<DefId>,
}

/// A `fn` that is used as a Fn value, or a `callback`.
#[derive(Clone, Copy)]
pub struct AnonymousFn {
    /// The body, initialiser or thunk that it is written in.
    pub outermost: SymbolId,
    owner: Owner,
    pub position: Position,
    /// A hash of its type as that is written, whatever the layouts are.
    pub signature: u64,
    pub ty: Type,
    code: SymbolId,
    /// How many came before it in the order of lowering.
    index: usize,
}

/// What a `fn` gets its identity from.
#[derive(Clone, Copy)]
enum Owner {
    /// A function, or a global's initialiser wherever that is run.
    Definition(Instance),
    /// Any other expression, by a hash of its module and text.
    Expression(u64),
}

fn signature_hash(ty: Type) -> u64 {
    type_id(&format!("{ty:#}"))
}

impl AnonymousFn {
    /// The function or global that it is written in.
    pub fn instance(&self) -> Option<Instance> {
        if let Owner::Definition(instance) = self.owner { Some(instance) } else { None }
    }
}

impl LiveTarget<'_> {
    pub(crate) fn is_program(self) -> bool {
        self.resident.is_none()
    }
}

impl Lowering<'_> {
    /// What backtraces and debuggers call an expression.
    pub const EXPRESSION_KEY: &'static str = "expression";

    /// Whether every position in a definition fits a site that is counted from its start. If not, its
    /// code must be rebuilt when it moves within its file.
    pub fn follows_its_file(definition: &Definition) -> bool {
        let (text, anchor) = (definition.text(), definition.id.index());
        let fits = |lines, widest| anchored_site(anchor, lines as u32, widest as u32).is_some();
        // Most are too short to have too many lines or columns, and a save asks this of them all.
        fits(text.len(), text.len())
            || fits(text.lines().count(), text.lines().map(str::len).max().unwrap_or(0))
    }

    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.target, Target::Live(_))
    }

    /// Whether this is a live program's first module, and not a change to one.
    pub(crate) fn is_live_program(&self) -> bool {
        matches!(self.target, Target::Live(live) if live.is_program())
    }

    pub(crate) fn live(&self) -> LiveTarget<'_> {
        if let Target::Live(live) = self.target {
            live
        } else {
            unreachable!("only a live program has keys")
        }
    }

    fn key_of(&self, owner: Instance, kind: KeyKind) -> RegistryKey {
        RegistryKey { owner: self.instance_name(owner), kind }
    }

    pub fn cell_key(&self, instance: Instance) -> RegistryKey {
        let types = instance.arguments.iter().copied().chain([self.function_type(instance)]);
        self.key_of(instance, KeyKind::Cell { fingerprint: self.live().fingerprints.of_all(types) })
    }

    pub fn global_key(&self, id: DefId) -> RegistryKey {
        let kind = match self.program.definition(id).kind {
            DefKind::Variable => KeyKind::Variable { deletions: self.program.deletions(id) },
            _ => {
                KeyKind::Constant { fingerprint: self.live().fingerprints.of(self.global_type(id)) }
            }
        };
        self.key_of(id.into(), kind)
    }

    /// What a backtrace calls a body, an initialiser or an expression.
    fn shown_owner(&self, code: SymbolId) -> String {
        match self.symbols.get(code).key {
            Key::Body(instance) => self.shown_name(instance),
            Key::Initialiser(id) => self.shown_name(id.into()),
            _ => Self::EXPRESSION_KEY.into(),
        }
    }

    fn version_of(&self, code: SymbolId) -> Version {
        let key = match self.symbols.get(code).key {
            Key::Body(instance) => self.cell_key(instance),
            Key::Initialiser(id) => self.global_key(id),
            _ => RegistryKey::unowned(KeyKind::Expression),
        };
        Version { key, assumptions: self.assumptions(code).to_vec() }
    }

    /// The key of a function's Fn entry.
    pub fn fn_key(&self, instance: Instance) -> RegistryKey {
        let signature = signature_hash(self.function_type(instance));
        self.key_of(instance, KeyKind::Entry { signature })
    }

    /// The `fn`s that need keys. Those of one body are together, in the order in which they are
    /// lowered.
    pub fn anonymous_functions(&self) -> Vec<AnonymousFn> {
        let all = self.symbols.anonymous.iter();
        let mut all: Vec<_> =
            all.map(|(index, &function)| AnonymousFn { index, ..function }).collect();
        all.sort_by_cached_key(|function| (self.name(function.outermost), function.index));
        all
    }

    /// Tells a `fn` from the others of its owner by `number`, and returns the key of its entry.
    pub fn number_anonymous(&self, function: &AnonymousFn, number: u32) -> RegistryKey {
        let key = self.anonymous_key(function, number);
        self.anonymous_keys().insert(function.code, key.to_string());
        key
    }

    /// The key of the `fn` with that `number`, among those of the owner of `function`.
    pub fn anonymous_key(&self, function: &AnonymousFn, number: u32) -> RegistryKey {
        match function.owner {
            Owner::Definition(instance) => self.key_of(instance, KeyKind::Anonymous { number }),
            Owner::Expression(text) => {
                let hash = hash_step(text, function.signature);
                RegistryKey::unowned(KeyKind::Evaluated { hash, number })
            }
        }
    }

    /// The text of the key that [`Self::number_anonymous`] has given it.
    pub(crate) fn key_of_anonymous(&self, code: SymbolId) -> String {
        self.anonymous_keys().get(&code).expect("each `fn` is numbered").clone()
    }

    fn anonymous_keys(&self) -> std::sync::MutexGuard<'_, FxHashMap<SymbolId, String>> {
        self.symbols.anonymous_keys.lock().expect("inserting does not panic")
    }

    /// The text by which an installer asks the registry for a symbol.
    pub(crate) fn key_text(&self, symbol: SymbolId) -> Option<String> {
        match self.symbols.get(symbol).key {
            Key::Cell(instance) => Some(self.cell_key(instance).to_string()),
            Key::Global(id) => Some(self.global_key(id).to_string()),
            Key::Element(_) => self.name(symbol),
            Key::Entry(target, _) => Some(match self.symbols.get(target).key {
                Key::Body(instance) => self.fn_key(instance).to_string(),
                _ => self.key_of_anonymous(target),
            }),
            _ => None,
        }
    }

    fn needs_slot(&self, symbol: SymbolId) -> bool {
        let Target::Live(LiveTarget { resident, .. }) = self.target else { return false };
        match (&self.symbols.get(symbol).key, resident) {
            (Key::Entry(..), _) | (Key::Bytes(_) | Key::Element(_), Some(_)) => true,
            (&Key::Cell(instance), Some(resident)) => !resident.contains(&self.cell_key(instance)),
            (&Key::Global(id), Some(resident)) => !resident.contains(&self.global_key(id)),
            _ => false,
        }
    }
}

impl<'a> Lowerer<'_, 'a> {
    #[inline]
    pub fn is_live(&self) -> bool {
        self.lowering.is_live()
    }

    /// The slot through which this module reaches `symbol`, if it needs one.
    pub fn slot_for(&mut self, symbol: SymbolId) -> Option<SymbolId> {
        self.lowering.needs_slot(symbol).then(|| self.symbol(Key::Slot(symbol)))
    }

    /// An address for `symbol` that stays valid after this module is gone.
    pub fn lasting_address(&mut self, symbol: SymbolId) -> Value {
        let Some(slot) = self.slot_for(symbol) else { return self.symbol_address(symbol) };
        let slot = self.symbol_address(slot);
        self.load(ir::Type::PTR, slot.into())
    }

    pub fn lasting_bytes(&mut self, bytes: &[u8]) -> Value {
        self.lasting_address(self.lowering.symbols.bytes(bytes))
    }

    pub fn cell_address(&mut self, instance: Instance) -> Value {
        let cell = self.symbol(Key::Cell(instance));
        self.lasting_address(cell)
    }

    /// The address of the body that a function has now.
    pub fn current_body(&mut self, instance: Instance) -> Value {
        let cell = self.cell_address(instance);
        self.load_volatile(ir::Type::PTR, cell)
    }

    /// In a live program's first module, a cell starts out holding its body.
    pub fn define_cell(&mut self, instance: Instance, body: SymbolId) {
        if self.lowering.is_live_program() {
            let symbol = self.symbol(Key::Cell(instance));
            let (bytes, relocations) =
                (vec![0; 8].into(), vec![Relocation { offset: 0, symbol: body, addend: 0 }].into());
            self.lowering.symbols.define(
                symbol,
                Content::Data(Data {
                    symbol,
                    size: 8,
                    align: 8,
                    writable: true,
                    bytes,
                    relocations,
                }),
            );
        }
    }

    /// Notes the `fn` or the `callback` at `node`, whose code is `code`, so that it is given a key.
    pub fn note_anonymous(&mut self, code: SymbolId, node: tree::Node<'a>) {
        if self.is_live() {
            let (outermost, position, signature) =
                (self.outermost, node.position, signature_hash(node.ty));
            self.lowering.symbols.anonymous.push(AnonymousFn {
                outermost,
                owner: self.owner_of_functions(),
                position,
                signature,
                ty: node.ty,
                code,
                index: 0,
            });
        }
    }

    fn owner_of_functions(&self) -> Owner {
        let (program, definition) =
            (self.lowering.program, self.definition.expect("a `fn` is in one"));
        match self.lowering.symbols.get(self.outermost).key {
            Key::Body(instance) => Owner::Definition(instance),
            Key::Thunk(index) => match program.reinitialised_by(definition) {
                Some(variable) => Owner::Definition(variable.id.into()),
                None => {
                    let module = program.qualified_name(definition);
                    Owner::Expression(type_id(&format!("{module} {index} {}", definition.text())))
                }
            },
            _ => Owner::Definition(definition.id.into()),
        }
    }

    /// A position as the code holds it. In a live program or a release it is counted from the start of
    /// its definition, so that the code stays right when lines are added above.
    pub fn lasting_site(&self, position: Position) -> u64 {
        let anchored = |definition: &Definition| {
            let (anchor, start) = (self.lowering.anchor(definition.id)?, definition.start());
            let lines = position.line().checked_sub(start.line())?;
            let column =
                position.column().checked_sub(if lines == 0 { start.column() } else { 0 })?;
            let is_within =
                position.file() == start.file() && self.lowering.program.is_from_file(definition);
            anchored_site(anchor, lines, column).filter(|_| is_within)
        };
        self.definition.and_then(anchored).map_or(position.0, |site| site.0)
    }

    /// What the current function's frame record starts out as, if it has one.
    pub fn frame_identity(&self) -> Option<FrameDescriptor> {
        if !self.is_live() || self.in_prelude() || self.current.stops == Stops::Never {
            return None;
        }
        let (lowering, own) = (self.lowering, self.outermost);
        let (name, Version { key, assumptions }) = match self.inlined_owner() {
            Some((instance, version)) => (lowering.shown_name(instance), version),
            None if let Some(test) = self.definition.filter(|it| it.role == Role::Test) => {
                (test.written_name().into(), lowering.version_of(own))
            }
            None => (lowering.shown_owner(own), lowering.version_of(own)),
        };
        let label = self.current.heap_entry.label.or((!self.frames.is_empty()).then_some("fn"));
        let name = label.map_or_else(|| name.clone(), |label| format!("{label} in {name}"));
        Some(FrameDescriptor { name, key, assumptions, ..FrameDescriptor::default() })
    }

    pub fn thunk(&mut self, index: u32, code: tree::Function<'a>) {
        let symbol = self.symbol(Key::Thunk(index));
        self.outermost = symbol;
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            lowerer.start_frame(Type::UNIT, None, code.body.position);
            if let Ok(value) = lowerer.borrowed(code.body) {
                let arguments =
                    [lowerer.spill(&value, code.result), lowerer.descriptor(code.result)];
                lowerer.call_runtime(runtime::flan_dev_result, arguments);
                lowerer.leave_frame();
                lowerer.effect(Op::Return(&[]));
            }
            Vec::new()
        });
    }
}

//! Everything that one image names, and what has been lowered for each name.
//!
//! Threads number symbols as they meet them, so a [`SymbolId`] must never decide an order or reach
//! the output. Names and reachability do.

use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, OnceLock};

use flan_check::tree::Instance;
use flan_check::{DefId, ModuleId, Type};
use flan_optimize::Body;
use flan_plugin_api::ir::{Data, SymbolId, SymbolKind};
use flan_syntax::Name;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::edge::Crossings;
use crate::live::{AnonymousFn, Premise};
use crate::resumable::Routines;
use crate::{Lowering, Notes};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// A function's code, in the private convention.
    Body(Instance),
    /// A copy of a prelude function's body for one closure's code.
    Specialised {
        body: SymbolId,
        code: SymbolId,
    },
    Global(DefId),
    Initialiser(DefId),
    /// The code of a request's expression.
    Thunk(u32),
    /// Code that is cut out of another function: a `fn`, a handler, a `defer` and the like.
    Nested(SymbolId, u32),
    /// A part of a function that can wait, whose shell is that symbol.
    Waiting(SymbolId, WaitingPart),
    /// The resumable form of a body, a `fn` or a callback that can yield.
    Resumable(SymbolId),
    /// The code of a coroutine that has not started, and that will call a function of this type.
    Starter(Type),
    /// What the runtime knows of code that has heap frames.
    Routine(SymbolId),
    /// A whole program's table of the function values that can yield.
    Leads,
    /// Where the definitions of a `--release` build start.
    Anchors,
    /// The descriptor of a function's frame record.
    Frame(SymbolId),
    /// The guard of a live program's body, initialiser or thunk, and of all that is cut out of it.
    Guard(SymbolId),
    /// What a check carries until its failing path is written out. It never reaches a backend.
    FailingPath(Arc<crate::records::FailingPath>),
    /// A C function that calls a body or a `fn` of the given type: what a Fn value points to.
    Entry(SymbolId, Type),
    /// A closure's code that calls a body of the given type.
    Closure(Instance, Type),
    /// A closure's code that calls the Fn or the Callback in its environment.
    FnClosure(Type),
    Equal(Type),
    Hash(Type),
    Bytes(Arc<[u8]>),
    /// The names of inlined frames, for a backtrace: those in other such data, then a function's.
    Inlined(Option<SymbolId>, SymbolId),
    /// The word through which a live program calls a function.
    Cell(Instance),
    /// What a live program allocates a type by. It has only a slot.
    Element(Type),
    /// The word in which the installer leaves the lasting address of another symbol.
    Slot(SymbolId),
    /// A name that is fixed from outside: C's, the runtime's, or an entry point's.
    External(Name, SymbolKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WaitingPart {
    Body,
    /// The C function through which the runtime calls the body.
    Caller,
    Version,
}

pub enum Content {
    Function {
        body: Body,
        /// For a debugger. Such a function is neither optimised nor inlined.
        notes: Option<Box<Notes>>,
    },
    Data(Data),
}

pub struct Symbol {
    pub key: Key,
    /// Absent for an import.
    pub content: OnceLock<Content>,
    /// It has no content any more, but is no import.
    pub is_discarded: bool,
    /// What a live program's body, global or thunk takes for granted.
    pub(crate) assumptions: OnceLock<Box<[u64]>>,
}

const SHARDS: usize = 16;

#[derive(Default)]
pub struct Symbols {
    all: boxcar::Vec<Symbol>,
    /// For a whole program, the symbol of each global, and of each function that is not generic, at
    /// its [`Key::own_index`]. These are most of its symbols, and here they need no hash or lock.
    own: Box<[OnceLock<SymbolId>]>,
    /// All the others.
    by_key: [Mutex<FxHashMap<Key, SymbolId>>; SHARDS],
    /// The constants whose values are part of a live program's functions.
    pub(crate) folded: boxcar::Vec<DefId>,
    /// Its `fn`s that are Fn values, and the key of each one's entry once it has been chosen.
    pub(crate) anonymous: boxcar::Vec<AnonymousFn>,
    pub(crate) anonymous_keys: Mutex<FxHashMap<SymbolId, String>>,
    /// Its guards, each with what it stands for.
    pub(crate) guards: boxcar::Vec<(SymbolId, Box<[Premise]>)>,
    /// Where a whole program's Fns may meet C.
    pub(crate) crossings: Crossings,
    pub(crate) routines: Routines,
}

impl Symbols {
    /// For an image that holds most of a program, whose definitions have numbers below `count`.
    pub(crate) fn for_definitions(count: usize) -> Self {
        Self { own: (0..2 * count).map(|_| OnceLock::new()).collect(), ..Self::default() }
    }

    #[inline]
    fn own(&self, key: &Key) -> Option<&OnceLock<SymbolId>> {
        self.own.get(key.own_index()?)
    }

    /// Whether interning this key is as fast as any cache of symbols.
    #[inline]
    pub(crate) fn is_direct(&self, key: &Key) -> bool {
        self.own(key).is_some()
    }

    fn shard(&self, key: &Key) -> std::sync::MutexGuard<'_, FxHashMap<Key, SymbolId>> {
        let index = (FxBuildHasher.hash_one(key) >> 32) as usize % SHARDS;
        self.by_key[index].lock().expect("interning does not panic")
    }

    /// The symbol for `key`, and whether this call made it.
    pub(crate) fn intern(&self, key: Key) -> (SymbolId, bool) {
        let mut is_new = false;
        let mut add = |key: &Key| {
            is_new = true;
            let symbol = Symbol {
                key: key.clone(),
                content: OnceLock::new(),
                is_discarded: false,
                assumptions: OnceLock::new(),
            };
            SymbolId(self.all.push(symbol) as u32)
        };
        let id = match self.own(&key) {
            Some(own) => *own.get_or_init(|| add(&key)),
            None => *self.shard(&key).entry(key).or_insert_with_key(add),
        };
        (id, is_new)
    }

    pub fn find(&self, key: &Key) -> Option<SymbolId> {
        match self.own(key) {
            Some(own) => own.get().copied(),
            None => self.shard(key).get(key).copied(),
        }
    }

    #[inline]
    pub fn get(&self, id: SymbolId) -> &Symbol {
        &self.all[id.index()]
    }

    /// The body of a function of this image.
    #[inline]
    pub fn body(&self, id: SymbolId) -> Option<&Body> {
        match self.get(id).content.get()? {
            Content::Function { body, .. } => Some(body),
            Content::Data(_) => None,
        }
    }

    pub(crate) fn body_mut(&mut self, id: SymbolId) -> Option<&mut Body> {
        match self.all.get_mut(id.index())?.content.get_mut()? {
            Content::Function { body, .. } => Some(body),
            Content::Data(_) => None,
        }
    }

    /// The data that this image defines under a symbol.
    pub fn data(&self, id: SymbolId) -> Option<&Data> {
        match self.get(id).content.get()? {
            Content::Data(data) => Some(data),
            Content::Function { .. } => None,
        }
    }

    /// Takes out a function that nothing will name.
    pub fn discard(&mut self, id: SymbolId) -> Option<Content> {
        let symbol = self.all.get_mut(id.index())?;
        symbol.is_discarded = true;
        symbol.content.take()
    }

    /// Lets a symbol be defined again.
    pub(crate) fn undefine(&mut self, id: SymbolId) {
        self.all.get_mut(id.index()).expect("it was interned").content.take();
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    pub fn iter(&self) -> impl Iterator<Item = (SymbolId, &Symbol)> {
        self.all.iter().map(|(index, symbol)| (SymbolId(index as u32), symbol))
    }

    pub(crate) fn define(&self, id: SymbolId, content: Content) {
        let is_first = self.get(id).content.set(content).is_ok();
        assert!(is_first, "{:?} is defined twice", self.get(id).key);
    }

    /// Read-only data that holds `bytes`.
    pub fn bytes(&self, bytes: &[u8]) -> SymbolId {
        self.constant(Key::Bytes(bytes.into()), || bytes.to_vec())
    }

    pub(crate) fn constant(&self, key: Key, bytes: impl FnOnce() -> Vec<u8>) -> SymbolId {
        let (symbol, _) = self.intern(key);
        // Another thread may be about to read it, so whoever comes first defines it.
        self.get(symbol).content.get_or_init(|| Content::Data(read_only(symbol, bytes())));
        symbol
    }
}

pub(crate) fn read_only(symbol: SymbolId, bytes: Vec<u8>) -> Data {
    Data { symbol, size: bytes.len() as u32, align: 8, bytes: bytes.into(), ..Data::default() }
}

impl Key {
    /// Each definition has two places in [`Symbols::own`].
    #[inline]
    fn own_index(&self) -> Option<usize> {
        match *self {
            Self::Body(Instance { definition, arguments: [] }) => Some(2 * definition.index()),
            Self::Global(id) => Some(2 * id.index() + 1),
            _ => None,
        }
    }

    pub fn kind(&self) -> SymbolKind {
        match self {
            Self::External(_, kind) => *kind,
            Self::Global(_)
            | Self::Frame(_)
            | Self::Guard(_)
            | Self::FailingPath(_)
            | Self::Routine(_)
            | Self::Leads
            | Self::Anchors
            | Self::Waiting(_, WaitingPart::Version)
            | Self::Bytes(_)
            | Self::Inlined(..)
            | Self::Cell(_)
            | Self::Element(_)
            | Self::Slot(_) => SymbolKind::DATA,
            _ => SymbolKind::FUNCTION,
        }
    }
}

impl Lowering<'_> {
    /// An instance's name in symbols and keys.
    pub fn instance_name(&self, instance: Instance) -> String {
        self.prefixed_name("", instance)
    }

    /// Its name in a live program's backtraces, which follows it to another file.
    pub fn shown_name(&self, instance: Instance) -> String {
        let name = self.program.qualified_name(self.program.definition(instance.definition));
        Self::with_arguments(name, instance)
    }

    fn prefixed_name(&self, prefix: &str, instance: Instance) -> String {
        let mut name = String::with_capacity(48) + prefix;
        name.extend(self.program.link_name(self.program.definition(instance.definition)));
        Self::with_arguments(name, instance)
    }

    fn with_arguments(mut name: String, instance: Instance) -> String {
        for (index, argument) in instance.arguments.iter().enumerate() {
            write!(name, "{}{argument:#}", if index == 0 { '<' } else { ' ' })
                .expect("a String has room");
        }
        name + if instance.arguments.is_empty() { "" } else { ">" }
    }

    /// A symbol's ELF name. Bytes, and slots for them, are named by the module that holds them.
    pub fn name(&self, symbol: SymbolId) -> Option<String> {
        let part = |owner: SymbolId, part: &str| Some(format!("{}#{part}", self.name(owner)?));
        let flan = |prefix: &str, instance: Instance| Some(self.prefixed_name(prefix, instance));
        match self.symbols.get(symbol).key {
            Key::Body(instance) => flan("flan.", instance),
            Key::Specialised { body, code } => part(body, &format!("(for {})", self.name(code)?)),
            Key::Global(id) => flan("flan.", id.into()),
            Key::Initialiser(id) => Some(flan("flan.", id.into())? + "#(initialiser)"),
            Key::Thunk(index) => Some(format!("flan.expression#({index})")),
            Key::Nested(owner, index) => part(owner, &format!("({index})")),
            Key::Waiting(shell, WaitingPart::Body) => part(shell, "(body)"),
            Key::Waiting(shell, WaitingPart::Caller) => part(shell, "(caller)"),
            Key::Waiting(shell, WaitingPart::Version) => part(shell, "(version)"),
            Key::Frame(owner) => part(owner, "(frame)"),
            Key::Guard(owner) => part(owner, "(guard)"),
            Key::Resumable(code) => part(code, "(resumable)"),
            Key::Starter(ty) => Some(format!("flan.std/coroutine#({ty:#})")),
            Key::Routine(code) => part(code, "(routine)"),
            Key::Leads => Some("flan.std/coroutine#(leads)".into()),
            Key::Anchors => Some("flan.std/sites#(anchors)".into()),
            Key::Entry(target, _) => part(target, "(entry)"),
            Key::Closure(instance, _) => Some(flan("flan.", instance)? + "#(closure)"),
            Key::FnClosure(ty) => Some(format!("flan.std/closure#({ty:#})")),
            Key::Equal(ty) => Some(format!("flan.std/=#({ty:#})")),
            Key::Hash(ty) => Some(format!("flan.std/hash#({ty:#})")),
            Key::Element(ty) => Some(format!("flan.std/element#({ty:#})")),
            Key::Bytes(_) | Key::Inlined(..) | Key::FailingPath(_) => None,
            Key::Cell(instance) => flan("flan.cell.", instance),
            Key::Slot(of) => match self.symbols.get(of).key {
                Key::Cell(instance) => flan("flan.cellp.", instance),
                Key::Global(id) => flan("flan.gp.", id.into()),
                _ => part(of, "(slot)"),
            },
            Key::External(name, _) => Some(name.text().into()),
        }
    }

    /// The definition that a symbol is, or is a part of.
    pub fn owner(&self, symbol: SymbolId) -> Option<DefId> {
        match self.symbols.get(symbol).key {
            Key::Body(instance) | Key::Cell(instance) => Some(instance.definition),
            Key::Global(id) | Key::Initialiser(id) => Some(id),
            Key::Thunk(_) => Some(DefId::EXPRESSION),
            Key::Nested(owner, _)
            | Key::Frame(owner)
            | Key::Guard(owner)
            | Key::Resumable(owner)
            | Key::Waiting(owner, _) => self.owner(owner),
            _ => None,
        }
    }

    pub(crate) fn in_prelude(&self, id: DefId) -> bool {
        self.program.definition(id).module == ModuleId::PRELUDE
    }
}

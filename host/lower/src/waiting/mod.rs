//! Functions whose frames can wait at `(frame-boundary)`, and there take a new version.
//!
//! `calls` finds them, and `rewrite` lets each be entered at any call that can wait, a *place*. Here
//! the result is lowered, behind the shell that [`waiting_abi`] describes. Such a function's locals
//! are all in its frame record, where the agent finds them, and those that the program can point
//! to are off the stack, so that they stay where they are when the frame is replaced.

mod calls;
mod loops;
mod nodes;
mod operands;
mod rewrite;
mod walk;
mod yielding;

use std::sync::Arc;

use flan_check::tree::{self, Expr, Local, LocalId, Node, Reentry};
use flan_check::{DefId, Definition, Known, ModuleId, Type, TypeKind};
use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, Value};
use flan_runtime::agent::frame_abi::encode;
use flan_runtime::agent::waiting_abi::{self, Kept, VIEW, Waiting, WaitingPlace};
use flan_syntax::Bump;
use rustc_hash::FxHashMap;

use calls::KeptLocal;
pub(crate) use calls::Yielders;
pub use calls::{Calls, Waiters};
use walk::hash_of;
pub(crate) use walk::{Wording, stem};
use yielding::Contents;

use crate::emit::{Address, Lowerer, Operand};
use crate::ssa::Flow;
use crate::symbols::WaitingPart;
use crate::{Key, Lowering, runtime};

/// A larger local is kept off the stack, so that a trial entry on top of the old frames has room.
const MAX_COPIED_BYTES: u32 = 256;

/// A body in which some function can wait.
pub(crate) struct Rewritten<'a> {
    /// By the original function's body.
    functions: FxHashMap<*const Expr<'a>, Enterable<'a>>,
    /// See [`Waiting::siblings`].
    pub siblings: Vec<WaitingPlace>,
    pub locals: Vec<Local>,
    kept: FxHashMap<LocalId, Kept>,
}

pub(crate) struct Enterable<'a> {
    pub code: tree::Function<'a>,
    /// See [`Waiting::number`].
    pub number: u32,
    pub places: Vec<WaitingPlace>,
    /// Empty unless it can yield.
    pub contents: Contents,
}

impl<'a> Rewritten<'a> {
    pub fn enterable(&self, code: tree::Function<'a>) -> Option<&Enterable<'a>> {
        self.functions.get(&std::ptr::from_ref(code.body))
    }
}

/// What a frame has if it can be entered again.
pub(crate) struct WaitingFrame {
    /// Where it holds the address of the runtime's record of this call.
    pub activation: u32,
    /// The place whose call is being lowered.
    pub place: Option<u32>,
    /// How many Arrays of each wording have been viewed.
    views: FxHashMap<u64, u32>,
}

impl WaitingFrame {
    pub fn new(activation: u32) -> Self {
        Self { activation, place: None, views: FxHashMap::default() }
    }
}

/// What a value takes in a shell's table.
fn room_for(ty: &ir::Type) -> u32 {
    ty.bytes().max(8)
}

/// Where each value goes in such a table.
fn entries(table: Address, types: Vec<ir::Type>) -> impl Iterator<Item = Address> {
    types
        .into_iter()
        .scan(table, |next, ty| Some(std::mem::replace(next, next.plus(room_for(&ty)))))
}

fn holds_collection(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Array(_, element) => holds_collection(element),
        TypeKind::Nominal(..) => {
            matches!(ty.known(), Some(Known::Vec | Known::Map | Known::Arena))
                || ty.member_types().any(holds_collection)
        }
        _ => false,
    }
}

impl<'l> Lowering<'l> {
    /// Gives it the calls of the definitions that are running.
    pub fn after_calls(self, running: &'l FxHashMap<DefId, Calls>) -> Self {
        Self { running_calls: Some(running), ..self }
    }

    /// Says which functions can wait, besides `(frame-boundary)` itself.
    pub fn with_waiters(self, waiters: Arc<Waiters>) -> Self {
        Self { waiters, ..self }
    }

    pub(crate) fn calls_of(&self, definition: &Definition, body: &tree::Body<'_>) -> Option<Calls> {
        (self.is_live() && definition.module != ModuleId::PRELUDE)
            .then(|| Calls::of(definition.id, body, self))
    }

    pub(crate) fn rewritten<'a>(
        &self,
        definition: DefId,
        body: &tree::Body<'a>,
        calls: &mut Calls,
        arena: &'a Bump,
    ) -> Option<Rewritten<'a>> {
        let mut rewritten =
            calls.wait(&self.waiters).then(|| rewrite::rewrite(self, body, None, arena))?;
        let running = self.running_calls.and_then(|all| all.get(&definition));
        let mut named = Vec::new();
        for (id, kept) in &mut rewritten.kept {
            let (local, name) = (&mut rewritten.locals[id.index()], hash_of(&kept.name));
            // The pointers that a running frame has made outlast the code that made them.
            local.address_taken |=
                local.name.is_some() && running.is_some_and(|it| it.points_to(name));
            kept.is_pointed_to = local.address_taken;
            named.extend(self.named_local(kept, local.ty));
            // A trial must not grow a copy of a Vec, and so free what the old frame still has.
            local.address_taken |= local.writable && holds_collection(local.ty);
        }
        calls.note_kept(named.into_iter());
        Some(rewritten)
    }

    /// The trees of a body's resumable forms. Its own is among them only if it is that of a `function`.
    pub(crate) fn rewritten_to_yield<'a>(
        &self,
        function: Option<DefId>,
        body: &tree::Body<'a>,
        yielders: Yielders<'_>,
        calls: Option<&mut Calls>,
        arena: &'a Bump,
    ) -> Rewritten<'a> {
        let mut rewritten = rewrite::rewrite(self, body, Some((yielders, function)), arena);
        let mut named = Vec::new();
        for (id, (kept, _)) in rewritten.functions.values().flat_map(|it| &it.contents.kept) {
            let local = &mut rewritten.locals[id.index()];
            // A local whose address is taken lives in memory, which here means in the heap frame.
            local.address_taken = true;
            if calls.is_some() {
                named.extend(self.named_local(kept, local.ty));
            }
        }
        calls.into_iter().for_each(|calls| calls.note_kept(named.drain(..)));
        rewritten
    }

    /// What the call graph notes of a kept local, if it has a name to be found by in another version.
    fn named_local(&self, kept: &Kept, ty: Type) -> Option<KeptLocal> {
        (!kept.name.is_empty()).then(|| KeptLocal {
            name: hash_of(&kept.name),
            ty: self.live().fingerprints.of(ty),
            is_number: ty.is_number(),
            is_pointed_to: kept.is_pointed_to,
        })
    }

    /// Defines the module's table of versions, if it has any.
    pub(crate) fn versions(&self) -> Option<SymbolId> {
        let defined = self.symbols.iter().filter(|(_, symbol)| {
            matches!(symbol.key, Key::Waiting(_, WaitingPart::Version))
                && symbol.content.get().is_some()
        });
        self.define_table(waiting_abi::VERSIONS, &self.by_name(defined.map(|(id, _)| id)))
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn with_rewritten(mut self, rewritten: Option<&'a Rewritten<'a>>) -> Self {
        if let Some(Rewritten { locals, .. }) = rewritten {
            self.homes.resize(locals.len(), Default::default());
            (self.locals, self.rewritten) = (locals, rewritten);
        }
        self
    }

    fn enterable(&self, code: tree::Function<'a>) -> Option<&'a Enterable<'a>> {
        self.rewritten?.enterable(code)
    }

    /// For code that is never entered again, but whose loops still offer `next-frame`.
    pub fn with_restartable_turns(&self, code: tree::Function<'a>) -> tree::Function<'a> {
        self.enterable(code).map_or(code, |enterable| enterable.code)
    }

    /// Defines `symbol` as a private function for `code`. `write` emits it, from its parameters on.
    pub fn private_function(
        &mut self,
        symbol: SymbolId,
        code: tree::Function<'a>,
        is_closure: bool,
        write: impl FnOnce(&mut Self, tree::Function<'a>),
    ) {
        let enterable = self.enterable(code);
        let own =
            enterable.map_or(symbol, |_| self.symbol(Key::Waiting(symbol, WaitingPart::Body)));
        self.function(own, Convention::PRIVATE, |lowerer| {
            lowerer.current.activation = enterable.map(|_| lowerer.parameter(ir::Type::PTR));
            write(lowerer, enterable.map_or(code, |enterable| enterable.code));
            lowerer.private_results(code.result)
        });
        if let Some(enterable) = enterable {
            let version = self.version(symbol, own, enterable, is_closure);
            self.shell(symbol, own, version);
        }
    }

    /// The IR types of a waiting body's parameters, but for its activation, and of its results.
    fn passed_types(&self, body: SymbolId) -> [Vec<ir::Type>; 2] {
        let function = self.lowering.symbols.body(body).expect("it has been lowered").lowered();
        let parameters = function.parameters().skip(1).map(|value| function.ty(value));
        [parameters.collect(), function.results.to_vec()]
    }

    /// The arguments go in a table, and the results come back after them.
    fn shell(&mut self, symbol: SymbolId, body: SymbolId, version: SymbolId) {
        let [parameters, results] = self.passed_types(body);
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            let arguments = Vec::from_iter(parameters.iter().map(|&ty| lowerer.parameter(ty)));
            let table = lowerer.stack(parameters.iter().chain(&results).map(room_for).sum(), 8);
            let mut words = entries(table, parameters.iter().chain(&results).copied().collect());
            arguments
                .into_iter()
                .for_each(|it| lowerer.store(words.next().expect("it has one"), it));
            let version = lowerer.symbol_address(version);
            lowerer.call_runtime(runtime::flan_dev_wait_in, [version, table.base]);
            let values = results.iter().zip(words).map(|(&ty, word)| lowerer.load(ty, word));
            let values = Vec::from_iter(values);
            lowerer.effect(Op::Return(&values));
            results
        });
    }

    fn version(
        &mut self,
        shell: SymbolId,
        body: SymbolId,
        enterable: &Enterable<'a>,
        is_closure: bool,
    ) -> SymbolId {
        let [parameters, results] = self.passed_types(body);
        let caller = self.symbol(Key::Waiting(shell, WaitingPart::Caller));
        self.function(caller, Convention::C, |lowerer| {
            let activation = lowerer.parameter(ir::Type::PTR);
            let table = Address::from(lowerer.load(ir::Type::PTR, activation.into()));
            let mut words = entries(table, parameters.iter().chain(&results).copied().collect());
            let mut arguments = vec![activation];
            let passed = parameters.iter().zip(&mut words);
            arguments.extend(passed.map(|(&ty, word)| lowerer.load(ty, word)));
            lowerer.call(Callee::Symbol(body), Convention::PRIVATE, &arguments);
            let values = results.iter().zip(0..).map(|(&ty, n)| lowerer.push(ty, Op::Result(n)));
            let values = Vec::from_iter(values);
            words.zip(values).for_each(|(word, value)| lowerer.store(word, value));
            lowerer.effect(Op::Return(&[]));
            Vec::new()
        });

        let (lowering, code) = (self.lowering, enterable.code);
        let fingerprint = |ty| lowering.live().fingerprints.of(ty);
        // A pointer is passed alike whatever it points to, and is migrated with the frame's locals.
        let passed =
            |ty: Type| ty.pointee().map_or(fingerprint(ty), |_| hash_of(format!("{ty:#}")));
        let types = code.parameters.iter().map(|id| passed(self.locals[id.index()].ty));
        let types = types.chain([fingerprint(code.result)]);
        let kept = self.rewritten.iter().flat_map(|rewritten| &rewritten.kept);
        let instance = match lowering.symbols.get(self.outermost).key {
            Key::Body(instance) => instance,
            _ => self.definition.expect("the code is a definition's").id.into(),
        };
        let waiting = Waiting {
            owner: match instance.definition {
                DefId::EXPRESSION => String::new(),
                _ => lowering.instance_name(instance),
            },
            is_library: self.definition.is_some_and(|it| {
                lowering
                    .program
                    .source(it.position.file())
                    .is_some_and(|it| it.path.starts_with("std:"))
            }),
            number: enterable.number,
            is_refreshed: lowering.live().refreshed.contains(&instance.definition),
            siblings: self.rewritten.iter().flat_map(|it| it.siblings.clone()).collect(),
            signature: (!is_closure).then(|| hash_of(Vec::from_iter(types))),
            places: enterable.places.clone(),
            kept: kept.map(|(id, kept)| (id.0, kept.clone())).collect(),
        };
        let (version, frame) =
            (self.symbol(Key::Waiting(shell, WaitingPart::Version)), self.symbol(Key::Frame(body)));
        let waiting = lowering.symbols.bytes(&encode(&waiting));
        lowering.define_addresses(version, &[], &[caller, frame, waiting]);
        version
    }

    fn activation(&mut self) -> Option<Value> {
        let offset = self.frames.last()?.waiting.as_ref()?.activation;
        let frame = self.frame();
        Some(self.load(ir::Type::PTR, frame.plus(offset)))
    }

    /// Whether a local may be carried over to another version of the current function.
    pub fn is_kept(&self, id: LocalId) -> bool {
        self.rewritten.is_some_and(|rewritten| rewritten.kept.contains_key(&id))
            && self.frames.last().is_some_and(|frame| frame.waiting.is_some())
    }

    /// Memory off the stack for a local, if it needs that.
    pub fn lasting_home(&mut self, id: LocalId) -> Option<Value> {
        if self.is_resumable() {
            return self.heap_home(id);
        }
        let Local { ty, address_taken, .. } = self.locals[id.index()];
        let needs_it = self.is_kept(id) && (address_taken || ty.size() > MAX_COPIED_BYTES);
        needs_it.then(|| self.lasting_storage(id.0.into(), ty))
    }

    /// Memory off the stack for an aggregate that is no place, if its address could outlast the frame.
    pub fn lasting_view(&mut self, array: Node<'a>) -> Option<Address> {
        self.current.inlined.is_empty().then_some(())?;
        if !array.ty.is_aggregate() || array.root().is_place() {
            return None;
        }
        if self.is_resumable() {
            return self.heap_temporary(array);
        }
        self.frames.last()?.waiting.as_ref()?;
        let wording = Wording { program: self.lowering.program, locals: self.locals }.of(array);
        let count = self.innermost_frame().waiting.as_mut()?.views.entry(wording).or_default();
        *count += 1;
        let key = hash_of((wording, *count)) | VIEW;
        Some(self.lasting_storage(key, array.ty).into())
    }

    fn lasting_storage(&mut self, key: u64, ty: Type) -> Value {
        let (activation, ty) = (self.activation().expect("the frame can wait"), self.type_id(ty));
        let arguments = [activation, self.word(key), self.word(ty.0)];
        self.call_runtime(runtime::flan_dev_local, arguments)
    }

    pub fn reentry(
        &mut self,
        step: Reentry<'a>,
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        match step {
            Reentry::Place(number, call) => self.at_place(number, call, destination),
            Reentry::Target => Ok(self.ask_activation(ty, |lowerer, activation| {
                lowerer.call_runtime(runtime::flan_dev_target, [activation])
            })),
            Reentry::Carried(id) => {
                let local = self.word(id.0);
                Ok(self.ask_activation(ty, |lowerer, activation| {
                    lowerer.call_runtime(runtime::flan_dev_carried, [activation, local])
                }))
            }
            Reentry::IsNewParameter(index) => {
                let index = self.word(index);
                Ok(self.ask_activation(ty, |lowerer, activation| {
                    lowerer.call_runtime(runtime::flan_dev_is_new_parameter, [activation, index])
                }))
            }
            Reentry::Arrive => {
                // A trial's new locals are read from its frame there.
                self.save_locals();
                let frame = self.frame().base;
                Ok(self.ask_activation(ty, |lowerer, activation| {
                    lowerer.call_runtime(runtime::flan_dev_arrive, [activation, frame])
                }))
            }
            Reentry::Lost => {
                self.call_runtime(runtime::flan_dev_lost, []);
                Err(self.unreachable())
            }
        }
    }

    /// What `ask` learns of the current activation. Code that has none is never entered again, and gets zero.
    fn ask_activation(&mut self, ty: Type, ask: impl FnOnce(&mut Self, Value) -> Value) -> Operand {
        match self.activation() {
            Some(activation) => ask(self, activation).into(),
            None => self.zero(ty, None),
        }
    }

    /// The frame record names the place for as long as its call lasts, and no longer.
    fn at_place(
        &mut self,
        number: u32,
        call: Node<'a>,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let show = |lowerer: &mut Self, place| {
            lowerer.current.last_point = None;
            lowerer.innermost_frame().waiting.iter_mut().for_each(|frame| frame.place = place);
        };
        show(self, Some(number));
        let result = self.value_for(call, call.ty, destination);
        show(self, None);
        result
    }
}

//! Callbacks and coroutines, whose frames are on the heap. [`flan_runtime::abi::resumable`] has the
//! layouts.
//!
//! Every function is lowered as usual, and there `(yield)` is an error. One that can reach a `(yield)`
//! is lowered once more, to its *resumable form*, from the tree that `waiting` rewrites so that it can be
//! entered at each of its places. Only coroutines call that form, so other code pays nothing.
//!
//! | file | lowers |
//! |---|---|
//! | here | a definition's resumable forms |
//! | `homes` | the locals in a heap frame |
//! | `steps` | suspending, and calls that can yield |
//! | `handles` | making and calling Callbacks, and making Coroutines |
//! | `routines` | what the runtime is told of all that |

mod handles;
mod homes;
mod routines;
mod steps;

use flan_check::tree::{self, Body, Expr, ExprKind, Instance, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefId, DefKind, Definition};
use flan_plugin_api::ir::{self, Convention, SymbolId, Value};
use flan_runtime::abi::resumable::{PASSED_ENVIRONMENT, PASSED_RESULT, PASSED_SITE};
use flan_runtime::agent::resumable_abi::Part;
use flan_syntax::{Bump, Diagnostic, Position};
use rustc_hash::FxHashMap;

use self::homes::ResumableFrame;
pub(crate) use self::routines::Routines;
use crate::emit::{Address, Lowerer};
use crate::waiting::{Rewritten, Yielders};
use crate::{Calls, Key, Lowering, Scratch, Waiters, runtime};

/// What lowering one definition keeps for the sake of its callbacks and resumable forms.
#[derive(Default)]
pub(crate) struct Resumables<'a> {
    /// The definition's whole body.
    root: Option<Node<'a>>,
    /// The number of each `fn` and `callback` in it, by the node of its body. Made when first needed.
    numbers: FxHashMap<*const Expr<'a>, u32>,
    /// Present while the resumable forms are lowered.
    rewritten: Option<&'a Rewritten<'a>>,
    /// Those forms that are being lowered, outermost first.
    frames: Vec<ResumableFrame<'a>>,
}

/// What the code that is being written has been called with, if it has to do with a heap frame.
#[derive(Default)]
pub(crate) struct HeapEntry {
    /// In a resumable form, the address of its `Passed`.
    pub passed: Option<Value>,
    /// In a callback, its frame and the offset there of each copy.
    captures: Option<(Value, Vec<u32>)>,
    /// What a backtrace calls it, before the name of its definition.
    pub label: Option<&'static str>,
}

impl HeapEntry {
    /// Whether the code takes just the parameters that it is written with.
    pub fn is_plain(&self) -> bool {
        self.passed.is_none() && self.captures.is_none()
    }
}

/// The code of a `fn` or a `callback`.
pub(crate) fn code_of<'a>(node: Node<'a>) -> Option<tree::Function<'a>> {
    match node.kind {
        ExprKind::Lambda(function) => Some(*function),
        ExprKind::Callback(callback) => Some(callback.code),
        _ => None,
    }
}

/// Every `fn` and `callback` in a tree, in the order of the text.
pub(crate) fn inner_functions<'a>(root: Node<'a>) -> Vec<Node<'a>> {
    fn gather<'a>(node: Node<'a>, found: &mut Vec<Node<'a>>) {
        found.extend(code_of(node).map(|_| node));
        for_each_child(node, |child| gather(child, found));
        for_each_detached(node, |body| gather(body, found));
    }
    let mut found = Vec::new();
    gather(root, &mut found);
    found
}

/// Whether a tree makes a Callback or a Coroutine.
fn has_handles(node: Node<'_>) -> bool {
    let mut found = matches!(node.kind, ExprKind::Callback(_) | ExprKind::Coroutine(..));
    for_each_child(node, |child| found = found || has_handles(child));
    for_each_detached(node, |body| found = found || has_handles(body));
    found
}

impl Lowering<'_> {
    /// The definitions of a whole program that have been found to have a `(yield)`.
    pub fn yielders(&self) -> impl Iterator<Item = DefId> {
        self.symbols.routines.yielders.iter().map(|(_, &id)| id)
    }

    /// Those that call a function value, or have the prelude call one.
    pub fn value_callers(&self) -> impl Iterator<Item = DefId> {
        self.symbols.routines.value_callers.iter().map(|(_, &id)| id)
    }

    /// Whether a prelude function is given closures that can yield.
    pub fn passes_on_yields(&self, instance: Instance, waiters: &Waiters) -> bool {
        let is_function = || self.program.definition(instance.definition).kind == DefKind::Function;
        let parameters = || self.function_type(instance).kind().parts();
        waiters.any_value_yields()
            && is_function()
            && self.in_prelude(instance.definition)
            && self.repeated_closure(instance).is_some()
            && parameters().any(|ty| ty.is_closure() && waiters.yields_through(ty))
    }

    /// Defines the resumable forms of a function or a global that has been lowered, and those of its `fn`s
    /// and callbacks. A live program's `calls` learn which locals they keep.
    pub fn lower_resumable(
        &self,
        instance: Instance,
        body: &Body<'_>,
        waiters: &Waiters,
        calls: Option<&mut Calls>,
        scratch: &mut Scratch,
    ) -> Result<(), Box<Diagnostic>> {
        let definition = self.program.definition(instance.definition);
        let key = match definition.kind.is_global() {
            true => Key::Initialiser(definition.id),
            false => Key::Body(instance),
        };
        self.resumable_forms(definition, key, body, Yielders::Among(waiters), calls, scratch)
    }

    /// Likewise for the `fn`s and callbacks of the `index`th expression of a request.
    pub(crate) fn lower_resumable_expression(
        &self,
        index: u32,
        expression: &Definition,
        body: &Body<'_>,
        scratch: &mut Scratch,
    ) -> Result<(), Box<Diagnostic>> {
        let inner = inner_functions(body.code.body);
        let may_be_resumed = self.waiters.any_yields() || has_handles(body.code.body);
        if !may_be_resumed || inner.iter().all(|node| node.ty.is_closure()) {
            return Ok(());
        }
        self.resumable_forms(expression, Key::Thunk(index), body, Yielders::All, None, scratch)
    }

    fn resumable_forms(
        &self,
        definition: &Definition,
        outermost: Key,
        body: &Body<'_>,
        yielders: Yielders<'_>,
        calls: Option<&mut Calls>,
        scratch: &mut Scratch,
    ) -> Result<(), Box<Diagnostic>> {
        let (arena, is_function) = (Bump::new(), definition.kind == DefKind::Function);
        let own = is_function.then_some(definition.id);
        let rewritten = self.rewritten_to_yield(own, body, yielders, calls, &arena);
        let mut lowerer =
            Lowerer::new(self, scratch, Some(definition), &rewritten.locals).with_root(body);
        lowerer.resumables.rewritten = Some(&rewritten);
        let outermost = lowerer.symbol(outermost);
        lowerer.outermost = outermost;
        if is_function {
            lowerer.resumable_form(outermost, body.code, Part::Function, None, definition.position);
        }
        for node in inner_functions(body.code.body).into_iter().filter(|it| !it.ty.is_closure()) {
            let code = code_of(node).expect("it is a function");
            if let Some(symbol) = lowerer.lowered_code(code) {
                let part = Part::Stored(String::new());
                lowerer.resumable_form(symbol, code, part, Some(node), node.position);
            }
        }
        lowerer.finish()
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn with_root(mut self, body: &Body<'a>) -> Self {
        self.resumables.root = Some(body.code.body);
        self
    }

    pub fn lowers_resumable_forms(&self) -> bool {
        self.resumables.rewritten.is_some()
    }

    /// The symbol that cut-out code is numbered under.
    pub fn nesting_symbol(&mut self) -> SymbolId {
        match self.resumables.rewritten {
            Some(_) => self.symbol(Key::Resumable(self.outermost)),
            None => self.outermost,
        }
    }

    /// What tells a `fn` or a `callback` from all others, however often its definition is checked.
    fn identity(&mut self, code: tree::Function<'a>) -> Option<(SymbolId, u32)> {
        let Resumables { root, numbers, .. } = &mut self.resumables;
        if numbers.is_empty() {
            let bodies = inner_functions((*root)?).into_iter().filter_map(code_of);
            numbers.extend(bodies.map(|code| std::ptr::from_ref(code.body)).zip(0..));
        }
        Some((self.outermost, *numbers.get(&std::ptr::from_ref(code.body))?))
    }

    fn lowered_code(&mut self, code: tree::Function<'a>) -> Option<SymbolId> {
        let identity = self.identity(code)?;
        self.lowering.symbols.routines.stored_code().get(&identity).copied()
    }

    /// The code of a `fn` or a `callback` whose value may be stored. It is the same wherever the value is
    /// made, so `define` is called only the first time.
    pub fn stored_code(
        &mut self,
        code: tree::Function<'a>,
        define: impl FnOnce(&mut Self) -> SymbolId,
    ) -> SymbolId {
        self.lowered_code(code).unwrap_or_else(|| {
            let (symbol, identity) = (define(self), self.identity(code));
            self.lowering.symbols.routines.stored_code().extend(identity.map(|it| (it, symbol)));
            symbol
        })
    }

    /// Gives a closure that a resumable form makes a resumable form of its own, if it can yield.
    pub fn resumable_closure(&mut self, symbol: SymbolId, node: Node<'a>) {
        let (Some(rewritten), Some(code)) = (self.resumables.rewritten, code_of(node)) else {
            return;
        };
        if let Some(enterable) = rewritten.enterable(code).filter(|_| self.is_resumable()) {
            let (index, siblings) = (enterable.number as usize - 1, rewritten.siblings.clone());
            self.resumable_form(
                symbol,
                code,
                Part::Closure { index, siblings },
                Some(node),
                node.position,
            );
        }
    }

    /// Defines the resumable form of `code`, if it can yield. Its usual form is `symbol`, and unless it is
    /// the definition's own it is written at `node`.
    fn resumable_form(
        &mut self,
        symbol: SymbolId,
        code: tree::Function<'a>,
        part: Part,
        node: Option<Node<'a>>,
        position: Position,
    ) {
        let rewritten = self.resumables.rewritten.expect("the body has been rewritten");
        let Some(enterable) = rewritten.enterable(code) else { return };
        let form = self.symbol(Key::Resumable(symbol));
        let frame = self.lay_out_frame(enterable, code);
        self.resumables.frames.push(frame);
        self.function(form, Convention::C, |lowerer| {
            let passed = Address::from(lowerer.parameter(ir::Type::PTR));
            lowerer.current.heap_entry.passed = Some(passed.base);
            let mut environment = || lowerer.load(ir::Type::PTR, passed.plus(PASSED_ENVIRONMENT));
            let environment = node.map(|_| environment());
            match (node.map(|node| node.kind), environment) {
                (Some(ExprKind::Callback(callback)), Some(frame)) => {
                    lowerer.enter_callback(callback, frame);
                }
                (Some(_), _) => lowerer.current.heap_entry.label = Some("fn"),
                (None, _) => {}
            }
            if lowerer.in_prelude() {
                lowerer.current.site = Some(lowerer.load(ir::Type::I64, passed.plus(PASSED_SITE)));
            }
            if code.result.size() > 0 {
                let given = lowerer.load(ir::Type::PTR, passed.plus(PASSED_RESULT));
                let is_unwanted = lowerer.compare_with(ir::Condition::EQ, given, 0);
                let spare = lowerer.temporary(code.result).base;
                lowerer.current.result_address =
                    Some(lowerer.select(is_unwanted, spare, given).into());
            }
            let outer = environment.filter(|_| matches!(part, Part::Closure { .. }));
            let code = tree::Function { parameters: &[], ..enterable.code };
            lowerer.run(code, Default::default(), outer, position);
            Vec::new()
        });
        let frame = self.resumables.frames.pop().expect("it was pushed");
        self.define_resumable_routine(symbol, form, frame, part);
    }

    /// Notes, for a whole program, that the current definition has a `(yield)`.
    pub fn stray_yield(&mut self, position: Position) {
        if let Some(definition) = self.definition.filter(|_| !self.is_live()) {
            self.lowering.symbols.routines.yielders.push(definition.id);
        }
        let always = self.constant(ir::Type::I8, 1);
        self.fail_if(always, runtime::flan_stray_yield, position, []);
    }

    /// Notes, for a whole program, that the current definition calls code that it does not name.
    pub fn note_value_call(&mut self) {
        if let Some(definition) = self.definition
            && !self.is_live()
            && !self.in_prelude()
        {
            self.lowering.symbols.routines.value_callers.push(definition.id);
        }
    }
}

//! From lowered functions to objects: optimises them, drops what nothing reaches, cuts the rest
//! into modules, and hands each to the backend.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::LazyLock;

use flan_lower::{Content, Key, Lowering, Target};
use flan_optimize::{Optimizer, Passes};
use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::{Function, MarkerUse, Module, Symbol, SymbolId, Visibility};
use flan_plugin_api::{CompileError, Options, Output};
use flan_syntax::{Diagnostic, Position};
use rustc_hash::FxHashMap;

use crate::{Compiler, Timings, workers};

/// How many functions a thread optimises at a time.
const OPTIMIZED_TOGETHER: usize = 256;
/// A module ends after this many instructions. It does not depend on the number of threads, so
/// neither does the output.
const MODULE_INSTRUCTIONS: usize = 30_000;
const UNREACHED: u32 = u32::MAX;

/// A module, and which of the lowering's symbols each of its own is.
pub(crate) struct Part {
    pub module: Module,
    /// In a `--debug` build, if any of it has a source.
    pub debug: Option<Info>,
    origins: Vec<SymbolId>,
}

/// What is reachable, and which module will hold it.
pub(crate) struct Plan<'l> {
    lowering: &'l Lowering<'l>,
    members: Vec<Members<'l>>,
    /// The module that defines each symbol.
    homes: Vec<u32>,
    /// Whether another module uses it.
    shared: Vec<bool>,
    /// How many symbols were reached before it, which names the ones that have no name.
    ordinals: Vec<u32>,
    /// The size of the backend's vectors, or 0.
    vector_bytes: u32,
}

#[derive(Default)]
struct Members<'l> {
    functions: Vec<Cow<'l, Function>>,
    data: Vec<SymbolId>,
    instructions: usize,
}

/// The passes that `FLAN_PASSES` names, or else all of them.
static PASSES: LazyLock<Result<Passes, String>> =
    LazyLock::new(|| std::env::var("FLAN_PASSES").map_or(Ok(Passes::ALL), |list| list.parse()));

thread_local! {
    static OPTIMIZER: RefCell<Optimizer> = Optimizer::new(PASSES.clone().unwrap_or_default()).into();
}

/// A function after optimising, with the symbols that it still names.
type Optimized<'l> = (Cow<'l, Function>, Vec<SymbolId>);

fn optimized<'l>(lowering: &'l Lowering<'l>) -> impl Iterator<Item = Optimized<'l>> {
    let functions =
        lowering.symbols.iter().filter_map(|(_, symbol)| match symbol.content.get()? {
            Content::Function { function, .. } => Some(function),
            Content::Data(_) => None,
        });
    let functions: Vec<_> = functions.collect();
    let pieces = workers::map(functions.chunks(OPTIMIZED_TOGETHER).collect(), |functions| {
        let optimize = |&function: &&'l Function| {
            let function = match lowering.notes(function.symbol) {
                Some(_) => Cow::Borrowed(function),
                None => OPTIMIZER.with_borrow_mut(|optimizer| optimizer.run(function, lowering)),
            };
            let named = function.insts.iter().filter_map(|inst| inst.symbol()).collect();
            (function, named)
        };
        functions.iter().map(optimize).collect::<Vec<_>>()
    });
    pieces.into_iter().flatten()
}

impl<'l> Plan<'l> {
    /// With `whole`, everything goes into one module.
    pub fn new(lowering: &'l Lowering<'l>, roots: &[SymbolId], whole: bool) -> Self {
        let all = optimized(lowering);
        let count = lowering.symbols.count();
        let mut functions: Vec<_> = (0..count).map(|_| None).collect();
        for (function, named) in all {
            let index = function.symbol.index();
            functions[index] = Some((function, named));
        }
        let mut plan = Self {
            lowering,
            members: vec![Members::default()],
            homes: vec![UNREACHED; count],
            shared: vec![false; count],
            ordinals: vec![0; count],
            vector_bytes: 0,
        };
        let mut reached = 0..;
        let kept = lowering.kept_globals();
        let mut waiting: Vec<_> =
            roots.iter().chain(&kept).rev().map(|&root| (root, None)).collect();
        while let Some((symbol, user)) = waiting.pop() {
            if plan.homes[symbol.index()] == UNREACHED {
                if !whole
                    && plan
                        .members
                        .last()
                        .is_some_and(|last| last.instructions > MODULE_INSTRUCTIONS)
                {
                    plan.members.push(Members::default());
                }
                let home = plan.members.len() - 1;
                plan.homes[symbol.index()] = home as u32;
                plan.ordinals[symbol.index()] = reached.next().expect("it is endless");
                let named =
                    plan.members[home].take(lowering, symbol, functions[symbol.index()].take());
                waiting.extend(named.into_iter().rev().map(|named| (named, Some(home as u32))));
            }
            plan.shared[symbol.index()] |=
                user.is_some_and(|user| user != plan.homes[symbol.index()]);
        }
        plan
    }

    /// Builds each module and applies `finish` to it, in parallel.
    pub fn modules<R: Send>(mut self, finish: impl Fn(Part) -> R + Sync + Send) -> Vec<R> {
        let members: Vec<_> = std::mem::take(&mut self.members).into_iter().enumerate().collect();
        workers::map(members, |(index, members)| finish(self.part(index, members)))
    }

    fn part(&self, index: usize, Members { functions, data, .. }: Members<'_>) -> Part {
        let (mut origins, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut number = |symbol| {
            *numbers.entry(symbol).or_insert_with(|| {
                origins.push(symbol);
                SymbolId(origins.len() as u32 - 1)
            })
        };
        // Copying here, a module at a time, uses the same memory over and over.
        let mut functions: Vec<_> = functions.into_iter().map(|it| self.finish(it)).collect();
        if let Target::Live(_) = self.lowering.target {
            functions.iter_mut().for_each(|function| self.lowering.write_failing_paths(function));
        }
        functions.iter_mut().for_each(|function| function.map_symbols(&mut number));
        let data = data.iter().map(|&symbol| {
            let Some(Content::Data(data)) = self.lowering.symbols.get(symbol).content.get() else {
                unreachable!()
            };
            let mut data = data.clone();
            data.symbol = number(symbol);
            data.relocations
                .iter_mut()
                .for_each(|relocation| relocation.symbol = number(relocation.symbol));
            data
        });
        let data = data.collect();
        let marker = match self.lowering.target {
            _ if index > 0 => MarkerUse::NONE,
            Target::Live(live) if live.resident.is_some() => MarkerUse::REQUIRE,
            _ => MarkerUse::DEFINE,
        };
        let symbols = origins.iter().map(|&symbol| self.declaration(symbol)).collect();
        let module = Module { marker, symbols, data, functions: functions.into() };
        if cfg!(debug_assertions)
            && let Err(error) = flan_plugin_api::ir::verify(&module)
        {
            panic!("{error}\n{module}");
        }
        Part { debug: self.lowering.describe(&module, &origins), module, origins }
    }

    /// Runs the passes that are worth their time only on a function that is emitted.
    fn finish(&self, function: Cow<'_, Function>) -> Function {
        let finished = self.lowering.notes(function.symbol).is_none().then(|| {
            OPTIMIZER.with_borrow_mut(|it| it.finish(&function, self.lowering, self.vector_bytes))
        });
        finished.flatten().unwrap_or_else(|| function.into_owned())
    }

    fn declaration(&self, id: SymbolId) -> Symbol {
        let symbol = self.lowering.symbols.get(id);
        let visibility = match (&symbol.key, self.lowering.target) {
            _ if symbol.content.get().is_none() => Visibility::DEFAULT,
            (Key::External(..), _) => Visibility::DEFAULT,
            (Key::Body(_) | Key::Global(_) | Key::Cell(_), Target::Live(live))
                if live.resident.is_none() =>
            {
                Visibility::PROTECTED
            }
            // A macro's copies must never bind to those of a live program in the same process.
            (Key::Body(_) | Key::Global(_), Target::MacroModule) => Visibility::HIDDEN,
            _ if self.shared[id.index()] => Visibility::HIDDEN,
            _ => Visibility::LOCAL,
        };
        let name = self
            .lowering
            .name(id)
            .unwrap_or_else(|| format!("flan.data.{}", self.ordinals[id.index()]));
        Symbol { name: name.into(), kind: symbol.key.kind(), visibility }
    }
}

impl<'l> Members<'l> {
    /// Adds a symbol's definition, if it has one, and returns the symbols that it names.
    fn take(
        &mut self,
        lowering: &Lowering<'_>,
        symbol: SymbolId,
        function: Option<Optimized<'l>>,
    ) -> Vec<SymbolId> {
        if let Some((function, named)) = function {
            self.instructions += function.insts.len();
            self.functions.push(function);
            return named;
        }
        let Some(Content::Data(data)) = lowering.symbols.get(symbol).content.get() else {
            return Vec::new();
        };
        self.data.push(symbol);
        data.relocations.iter().map(|relocation| relocation.symbol).collect()
    }
}

impl Part {
    /// A backend's refusal, at the definition that it is about.
    pub fn refusal(
        &self,
        lowering: &Lowering<'_>,
        error: CompileError,
        otherwise: Position,
    ) -> Diagnostic {
        let owner =
            error.symbol.and_then(|symbol| lowering.owner(*self.origins.get(symbol.index())?));
        let definition = owner
            .filter(|&id| id != flan_check::DefId::EXPRESSION)
            .map(|id| lowering.program.definition(id));
        let error =
            Diagnostic::new(definition.map_or(otherwise, |found| found.start()), error.message);
        Diagnostic { source: definition.map(|found| found.source().clone()), ..error }
    }
}

impl Compiler {
    /// Lets a plan use the backend's vectors. A refusal is put at `place`.
    pub(crate) fn fit<'l>(
        &self,
        plan: Plan<'l>,
        place: Position,
    ) -> Result<Plan<'l>, Vec<Diagnostic>> {
        PASSES
            .as_ref()
            .map_err(|error| vec![Diagnostic::new(place, format!("FLAN_PASSES: {error}"))])?;
        Ok(Plan { vector_bytes: self.backend.vector_bytes(self.options.cpu), ..plan })
    }

    /// Compiles each module of a plan. A refusal that names no definition is put at `place`.
    pub(crate) fn compile(
        &self,
        plan: Plan<'_>,
        output: Output,
        place: Position,
        timings: &mut Timings,
    ) -> Result<Vec<Vec<u8>>, Vec<Diagnostic>> {
        let plan = self.fit(plan, place)?;
        let (lowering, options) = (
            plan.lowering,
            Options {
                optimize: self.options.optimize,
                output,
                cpu: self.options.cpu,
                ..Options::default()
            },
        );
        let compile = |part: Part| {
            self.backend
                .compile_with(&part.module, part.debug.as_ref(), &options)
                .map_err(|error| vec![part.refusal(lowering, error, place)])
        };
        timings.time("codegen", || plan.modules(compile)).into_iter().collect()
    }
}

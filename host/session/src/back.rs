//! From lowered functions to objects: optimises them, drops what nothing reaches, cuts the rest
//! into modules, and hands each to the backend.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use flan_lower::{Content, Key, Lowering, Target};
use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::{Data, MarkerUse, Module, Symbol, SymbolId, Visibility};
use flan_plugin_api::{CompileError, Output};
use flan_syntax::{Diagnostic, Position};
use rustc_hash::FxHashMap;

use crate::cut::Cut;
use crate::objects::Objects;
use crate::optimize::{PASSES, finished, optimize};
use crate::{Compiler, Progress, Timings, workers};

const UNREACHED: u32 = u32::MAX;
/// LLVM takes about as long over this much data as over an instruction.
const BYTES_AN_INSTRUCTION: usize = 256;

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
    cut: Cut,
    /// Depth first from the roots, each with its size.
    reached: Vec<SymbolId>,
    sizes: Vec<usize>,
    /// The stretch of those that each module defines.
    modules: Vec<Range<usize>>,
    /// Each symbol's place among them, which names the ones that have no name.
    ordinals: Vec<u32>,
    /// Whether another module uses it.
    shared: Vec<bool>,
    /// The size of the backend's vectors, or 0.
    vector_bytes: u32,
}

impl<'l> Plan<'l> {
    pub fn new(
        lowering: &'l mut Lowering<'_>,
        roots: &[SymbolId],
        cut: Cut,
        progress: &Progress,
    ) -> Self {
        let roots = [roots, &lowering.kept_globals()].concat();
        optimize(lowering, &roots, progress);
        let count = lowering.symbols.count();
        let mut plan = Self {
            lowering,
            cut,
            reached: Vec::new(),
            sizes: Vec::new(),
            modules: Vec::new(),
            ordinals: vec![UNREACHED; count],
            shared: vec![false; count],
            vector_bytes: 0,
        };
        plan.reach(roots);
        plan.sizes = plan.reached.iter().map(|&symbol| plan.size(symbol)).collect();
        plan.modules = cut.modules(&plan.sizes, |at| plan.hash(plan.reached[at]));
        plan.set_anchors_apart();
        plan.find_shared();
        plan
    }

    fn data(&self, symbol: SymbolId) -> Option<&'l Data> {
        self.lowering.symbols.data(symbol)
    }

    fn named_by(&self, symbol: SymbolId) -> impl DoubleEndedIterator<Item = SymbolId> + use<'l> {
        let in_code = self.lowering.symbols.body(symbol).map_or(&[][..], |body| body.named());
        let relocations = self.data(symbol).into_iter().flat_map(|data| &data.relocations);
        in_code.iter().copied().chain(relocations.map(|relocation| relocation.symbol))
    }

    fn reach(&mut self, roots: Vec<SymbolId>) {
        let mut waiting = Vec::from_iter(roots.into_iter().rev());
        while let Some(symbol) = waiting.pop() {
            if self.ordinals[symbol.index()] == UNREACHED {
                self.ordinals[symbol.index()] = self.reached.len() as u32;
                self.reached.push(symbol);
                waiting.extend(self.named_by(symbol).rev());
            }
        }
    }

    /// In instructions.
    fn size(&self, symbol: SymbolId) -> usize {
        let entry = self.lowering.symbols.get(symbol);
        match entry.content.get() {
            Some(Content::Function { body, .. }) => body.size(),
            Some(Content::Data(data)) if self.cut == Cut::Stable && entry.key != Key::Anchors => {
                data.bytes.len() / BYTES_AN_INSTRUCTION
            }
            Some(Content::Data(_)) | None => 0,
        }
    }

    /// Of a symbol's name, or else of its bytes. Neither depends on the rest of the program.
    fn hash(&self, symbol: SymbolId) -> u64 {
        let name = self.lowering.name(symbol).ok_or_else(|| self.data(symbol).map(|it| &it.bytes));
        BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
    }

    /// Nearly every edit changes the table of anchors, so it gets a module to itself.
    fn set_anchors_apart(&mut self) {
        let Some(table) = self.lowering.symbols.find(&Key::Anchors) else { return };
        let at = self.ordinals[table.index()] as usize;
        self.reached[at..].rotate_left(1);
        self.sizes[at..].rotate_left(1);
        let ends = self.modules.iter_mut().flat_map(|module| [&mut module.start, &mut module.end]);
        ends.filter(|end| **end > at).for_each(|end| *end -= 1);
        self.modules.push(self.reached.len() - 1..self.reached.len());
        for (symbol, ordinal) in self.reached.iter().zip(0..) {
            self.ordinals[symbol.index()] = ordinal;
        }
    }

    fn find_shared(&mut self) {
        for module in &self.modules {
            for &user in &self.reached[module.clone()] {
                for used in self.named_by(user).map(SymbolId::index) {
                    self.shared[used] |= !module.contains(&(self.ordinals[used] as usize));
                }
            }
        }
    }

    /// Builds each module and applies `finish` to it, in parallel.
    pub fn modules<R: Send>(
        self,
        progress: &Progress,
        finish: impl Fn(Part) -> R + Sync + Send,
    ) -> Vec<R> {
        progress.begin("generating code", self.sizes.iter().sum());
        workers::map(self.modules.clone(), |module| {
            let result = finish(self.part(module.clone()));
            progress.advance(self.sizes[module].iter().sum());
            result
        })
    }

    fn part(&self, module: Range<usize>) -> Part {
        let (members, is_first) = (&self.reached[module.clone()], module.start == 0);
        let (mut origins, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut number = |symbol| {
            *numbers.entry(symbol).or_insert_with(|| {
                origins.push(symbol);
                SymbolId(origins.len() as u32 - 1)
            })
        };
        // Unpacking here, a module at a time, uses the same memory over and over.
        let functions =
            members.iter().filter_map(|&it| finished(self.lowering, it, self.vector_bytes));
        let mut functions = Vec::from_iter(functions);
        if let Target::Live(_) = self.lowering.target {
            functions.iter_mut().for_each(|function| self.lowering.write_failing_paths(function));
        }
        functions.iter_mut().for_each(|function| function.map_symbols(&mut number));
        let data = members.iter().filter_map(|&symbol| self.data(symbol)).map(|data| {
            let mut data = Data { symbol: number(data.symbol), ..data.clone() };
            data.relocations
                .iter_mut()
                .for_each(|relocation| relocation.symbol = number(relocation.symbol));
            data
        });
        let data = data.collect();
        let marker = match self.lowering.target {
            _ if !is_first => MarkerUse::NONE,
            Target::Live(live) if live.resident.is_some() => MarkerUse::REQUIRE,
            _ => MarkerUse::DEFINE,
        };
        let symbols =
            origins.iter().enumerate().map(|(at, &id)| self.declaration(id, at)).collect();
        let module = Module { marker, symbols, data, functions: functions.into() };
        if cfg!(debug_assertions)
            && let Err(error) = flan_plugin_api::ir::verify_for(&module, self.lowering.c_convention)
        {
            panic!("{error}\n{module}");
        }
        Part { debug: self.lowering.describe(&module, &origins), module, origins }
    }

    /// How a module declares a symbol, which has that `number` there.
    fn declaration(&self, id: SymbolId, number: usize) -> Symbol {
        let symbol = self.lowering.symbols.get(id);
        assert!(!symbol.is_discarded, "{:?} is still needed", symbol.key);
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
        let name = self.lowering.name(id).unwrap_or_else(|| match self.cut {
            Cut::Stable if self.shared[id.index()] => {
                let bytes = self.data(id).map(|data| &data.bytes);
                let content = (std::mem::discriminant(&symbol.key), bytes);
                format!("flan.data.{}", flan_macro_loader::Key::of(&content))
            }
            Cut::Stable => format!("flan.data.{number}"),
            Cut::Whole | Cut::BySize => format!("flan.data.{}", self.ordinals[id.index()]),
        });
        Symbol { name: name.into(), kind: symbol.key.kind(), visibility }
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
        let (lowering, options) = (plan.lowering, self.backend_options(output));
        let cache = (plan.cut == Cut::Stable).then(|| Objects::of(&self.backend)).flatten();
        let object_of = |part: Part| {
            let compile = || self.backend.compile_with(&part.module, part.debug.as_ref(), &options);
            let object = match &cache {
                Some(cache) => cache.get_or_compile(&part, &options, compile),
                None => compile(),
            };
            object.map_err(|error| vec![part.refusal(lowering, error, place)])
        };
        let progress = timings.progress.clone();
        let objects = timings.time("codegen", || plan.modules(&progress, object_of));
        progress.begin("linking", 0);
        objects.into_iter().collect()
    }
}

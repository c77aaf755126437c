//! Takes one case from text to verdict: compile, inspect, link, load, call.

use std::thread;

use flan_linker::{Libraries, Library, Scope, link_shared};

use super::case::{self, Case, Expected, Run, Unit};
use super::machine::{Machine, Outcome};
use super::{Failure, inspect, unwinding};
use crate::ir::{Function, Literal, MarkerUse, Module, Type};
use crate::panic::catch;
use crate::{Backend, CompileError, Options};

pub(super) type Verdict<T = ()> = Result<T, Box<Failure>>;

pub(super) struct Executor<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) machine: Machine,
}

impl Executor<'_> {
    /// Gives the number of calls that were checked.
    pub(super) fn execute(&mut self, case: &Case, options: Options) -> Verdict<usize> {
        let text = (case.text)();
        let libraries = case::parse(&text)?;
        let mut loaded = Vec::new();
        let mut checks = 0;
        for units in &libraries {
            let built = self.build(units, options, case.compile_twice);
            let (library, image) = built.map_err(|failure| {
                if failure.ir.is_empty() { failure.showing(&units[0].module) } else { failure }
            })?;
            self.machine.restart_clock();
            for Unit { module, runs, .. } in units {
                for run in runs {
                    let function = &module.functions[run.function];
                    self.call(&library, module, function, run)
                        .map_err(|failure| failure.showing(with_callees(module, function)))?;
                }
                checks += runs.len();
            }
            let unwound = std::mem::take(&mut self.machine.return_addresses);
            if !unwound.is_empty() {
                unwinding::check(&library, &image, &unwound)?;
            }
            loaded.push(library);
        }
        Ok(checks)
    }

    /// Gives the library with its image.
    fn build(
        &self,
        units: &[Unit<'_>],
        options: Options,
        twice: bool,
    ) -> Verdict<(Library, Vec<u8>)> {
        let description = self.backend.describe();
        let mut objects = Vec::new();
        for Unit { module, imports, .. } in units {
            let object = compile(self.backend, module, options)?;
            inspect::check_object(&object, module, imports, &description)
                .and_then(|()| inspect::check_code(&object, options.cpu))
                .map_err(|failure| failure.showing(module))?;
            if twice {
                check_repeatable(self.backend, module, options, &object)?;
            }
            objects.push(object);
        }
        let objects: Vec<&[u8]> = objects.iter().map(Vec::as_slice).collect();
        let image = link_shared(&objects, &Libraries::default())
            .map_err(|error| Failure::new("linking", "a shared object", error))?;
        let usage = units.iter().map(|unit| unit.module.marker).find(|&it| it != MarkerUse::NONE);
        inspect::check_marker(&image, usage.unwrap_or(MarkerUse::NONE), &description)?;
        let library = Library::load(&image, Scope::Global)
            .map_err(|error| Failure::new("loading", "a library that loads", error))?;
        Ok((library, image))
    }

    fn call(
        &mut self,
        library: &Library,
        module: &Module,
        function: &Function,
        run: &Run<'_>,
    ) -> Verdict {
        let address = library.symbol(&module.symbol(function.symbol).name);
        let address = address.ok_or_else(|| Failure::new(run.call, "an export", "none"))?;
        let outcome = self.machine.call(address, &run.arguments, &function.results);
        let as_expected = match (&run.expected, &outcome) {
            (Expected::Results(expected), Outcome::Returned(actual)) => {
                case::results_match(expected, actual)
            }
            (Expected::Fails(expected), Outcome::Failed(actual)) => actual.starts_with(expected),
            (Expected::Faults, Outcome::Faulted { .. }) => true,
            (Expected::Overflows, Outcome::Overflowed) => true,
            _ => false,
        };
        if as_expected {
            return Ok(());
        }
        let show = |values: &[Literal]| {
            values.iter().map(Literal::to_string).collect::<Vec<_>>().join(", ")
        };
        let actual = match outcome {
            Outcome::Returned(results) if results.is_empty() => "it returned".into(),
            Outcome::Returned(results) => show(&results),
            Outcome::Failed(arguments) => {
                format!("fails {}", show(&arguments.map(|bits| Literal { ty: Type::I64, bits })))
            }
            Outcome::Faulted { address } => format!("a fault at address {address:#x}"),
            Outcome::Overflowed => "a stack overflow".into(),
            Outcome::Broke(rule) => rule,
        };
        let expected = if run.expected_text.is_empty() { "it returns" } else { run.expected_text };
        Err(Failure::new(run.call, expected, actual))
    }
}

pub(super) fn compile(
    backend: &dyn Backend,
    module: &Module,
    options: Options,
) -> Verdict<Vec<u8>> {
    let compiled = catch(|| backend.compile(module, &options))
        .unwrap_or_else(|panic| Err(CompileError::new(panic.to_string())));
    compiled.map_err(|error| {
        let failure = Failure::new("compiling", "an object", &error);
        match module.functions.iter().find(|function| Some(function.symbol) == error.symbol) {
            Some(function) => failure.showing(module.display_function(function)),
            None => failure.showing(module),
        }
    })
}

/// Compiles on two threads at once, as the host may.
fn check_repeatable(
    backend: &dyn Backend,
    module: &Module,
    options: Options,
    first: &[u8],
) -> Verdict {
    let again = thread::scope(|scope| {
        let other = scope.spawn(|| compile(backend, module, options));
        [compile(backend, module, options), other.join().expect("`compile` catches panics")]
    });
    for object in again {
        if object? != first {
            return Err(Failure::new("compiling again", "the same bytes", "others").showing(module));
        }
    }
    Ok(())
}

/// The text of a function, and of those that it reaches.
fn with_callees(module: &Module, function: &Function) -> String {
    let mut shown = vec![function];
    let mut text = String::new();
    for next in 0.. {
        let Some(&function) = shown.get(next) else { break };
        text += &module.display_function(function).to_string();
        for symbol in function.insts.iter().filter_map(|inst| inst.symbol()) {
            if shown.iter().all(|function| function.symbol != symbol) {
                shown.extend(module.functions.iter().find(|callee| callee.symbol == symbol));
            }
        }
    }
    text
}

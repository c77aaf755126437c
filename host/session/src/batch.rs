//! Whole programs, compiled once.

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use flan_check::{Batch, DefId, DefKind, Definition, Mode, ModuleId, Program};
use flan_linker::Libraries;
use flan_lower::{Lowering, Target};
use flan_plugin_api::{Capabilities, Cpu, Output};
use flan_syntax::{Diagnostic, Name, Position, Report};

use crate::back::Plan;
use crate::cut::Cut;
use crate::exports::{Library, check_symbols};
use crate::files::Files;
use crate::front::{Front, Item, Route};
use crate::libraries::{LibraryCache, check_externs, link_error, link_shared};
use crate::{Compiler, Timings, assembly, macros};

/// What to make of a program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Artifact<'p> {
    /// A shared object that exports C's `main`, to load into this process.
    Image,
    /// It is written to the path, and the product's bytes are empty.
    Executable(&'p Path),
    /// It is written likewise, with its header.
    Library(Library<'p>),
    Object,
    Ir,
    /// The IR of each macro's module.
    MacroIr,
    Assembly,
    BackendIr,
}

pub struct Product {
    pub bytes: Vec<u8>,
    /// The files that it was made from.
    pub sources: Vec<PathBuf>,
    /// Whether it declares anything of C's, and so could start a thread.
    pub uses_c: bool,
}

type Failed<T> = Result<T, Vec<Diagnostic>>;

/// All that a build needs of the [`Batch`] that declared its program.
struct Declared {
    definitions: Vec<DefId>,
    errors: Vec<Diagnostic>,
}

/// The process ends soon after a batch, so its tables are not worth freeing.
fn read(
    compiler: &Compiler,
    path: &Path,
    timings: &mut Timings,
) -> Result<(ManuallyDrop<Program>, Declared, Files), Report> {
    timings.time("read", || {
        let files = Files::new(compiler, Some(path));
        let mut program = files.empty_program(compiler, Mode::Batch);
        let Batch { outdated, errors, .. } = files.declare_main(&mut program)?;
        let declared = Declared { definitions: Vec::from_iter(outdated), errors };
        Ok((ManuallyDrop::new(program), declared, files))
    })
}

/// Whether a definition has code that can run although nothing mentions it.
fn is_entry(definition: &Definition) -> bool {
    definition.is_main() || definition.export.is_some() || definition.kind.is_global()
}

/// Checks every definition of the user's, lowers those that can run, and returns the order of the globals.
/// With no `lowering`, it also finds the `warnings`.
fn check(
    program: &Program,
    declared: Declared,
    lowering: Option<&Lowering<'_>>,
    warnings: &mut Vec<Diagnostic>,
    timings: &mut Timings,
) -> Failed<Vec<DefId>> {
    let own = declared.definitions.iter().map(|&id| program.definition(id));
    let own = own.filter(|definition| match lowering {
        Some(_) => !program.is_on_demand(definition),
        None => program.is_always_checked(definition),
    });
    let (front, unreached_errors) = match lowering {
        Some(lowering) => {
            let (entries, others) = own.partition(|definition| is_entry(definition));
            Front::run_from_entries(program, lowering, entries, others, timings)
        }
        None => {
            let roots = own.map(|definition| Item::reviewed(definition.id)).collect();
            let route = |instance| Route::in_batch(program, instance);
            let front = Front::run(program, None, roots, route, timings);
            warnings.extend(front.warnings().into_iter().map(|(_, warning)| warning));
            (front, Vec::new())
        }
    };
    let (order, mut errors) = (front.initialisation_order(), declared.errors);
    errors.extend(front.errors().into_iter().chain(unreached_errors));
    errors.extend(check_symbols(program));
    match order {
        Ok(order) if errors.is_empty() => {
            if let Some(lowering) = lowering {
                timings.time("lower", || front.lower_resumable_forms(lowering))?;
            }
            Ok(order)
        }
        order => Err(errors.into_iter().chain(order.err().into_iter().flatten()).collect()),
    }
}

pub(crate) fn main_of(program: &Program) -> Option<DefId> {
    program
        .lookup(ModuleId::MAIN, Name::new("main"))
        .filter(|main| main.is_main())
        .map(|main| main.id)
}

impl Compiler {
    /// A program's errors and warnings.
    pub fn check(&self, path: &Path, timings: &mut Timings) -> Result<Report, Report> {
        let (program, declared, _) = read(self, path, timings)?;
        let mut found = Vec::new();
        let checked = check(&program, declared, None, &mut found, timings).and_then(|_| {
            timings.time("link", || if self.is_cross() { Ok(()) } else { check_externs(&program) })
        });
        // Beside an error, a definition may seem unused because its use is misspelt.
        let unused = || program.unused_definitions(program.definitions_at_hand());
        found.extend(checked.err().unwrap_or_else(|| timings.time("check", unused)));
        Ok(program.report(found))
    }

    /// The file's text after macro expansion.
    pub fn expand(&self, path: &Path, timings: &mut Timings) -> Result<String, Report> {
        let (program, declared, _) = read(self, path, timings)?;
        let mut errors = declared.errors;
        let own = || program.definitions().filter(|definition| definition.module == ModuleId::MAIN);
        let expansions = own().filter_map(|definition| {
            let text = program.expansion(definition).map_err(|found| errors.extend(found)).ok()?;
            Some((definition.start(), text))
        });
        let links = program
            .libraries()
            .iter()
            .filter(|(_, at)| program.module_of(at.file()) == Some(ModuleId::MAIN));
        let mut forms: Vec<_> = timings.time("expand", || expansions.collect());
        forms.extend(links.map(|(name, position)| (*position, format!("(link {name:?})"))));
        forms.sort_by_key(|&(position, _)| position);
        let text = forms.into_iter().map(|(_, text)| text + "\n").collect::<Vec<_>>().join("\n");
        if errors.is_empty() { Ok(text) } else { Err(program.report(errors)) }
    }

    /// Whether it can build an [`Artifact::BackendIr`].
    pub fn has_backend_ir(&self) -> bool {
        self.backend.capabilities().contains(Capabilities::BACKEND_IR)
    }

    pub fn build(
        &self,
        path: &Path,
        artifact: Artifact<'_>,
        timings: &mut Timings,
    ) -> Result<Product, Report> {
        if artifact == Artifact::BackendIr {
            self.backend.require(Capabilities::BACKEND_IR).map_err(Report::plain)?;
        }
        self.check_artifact(artifact)?;
        let (program, declared, files) = read(self, path, timings)?;
        let bytes = self
            .pipeline(&program, declared, &files, artifact, timings)
            .map_err(|errors| program.report(errors))?;
        let sources = files.inputs(&program);
        let uses_c = program.crosses_to_c() || !program.libraries().is_empty();
        Ok(Product { bytes, sources, uses_c })
    }

    fn pipeline(
        &self,
        program: &Program,
        declared: Declared,
        files: &Files,
        artifact: Artifact<'_>,
        timings: &mut Timings,
    ) -> Failed<Vec<u8>> {
        let is_linked =
            matches!(artifact, Artifact::Image | Artifact::Executable(_) | Artifact::Library(_));
        let cut = match (is_linked, self.options.optimize) {
            (false, _) => Cut::Whole,
            (true, false) => Cut::BySize,
            (true, true) => Cut::Stable,
        };
        // What shows a program's code shows a library's, if there is no `main`.
        let is_library = match artifact {
            Artifact::Library(_) => true,
            Artifact::Image | Artifact::Executable(_) => false,
            _ => main_of(program).is_none() && !program.exports().is_empty(),
        };
        let mut lowering = ManuallyDrop::new(
            Lowering::new(program, Target::Program, self.options.bounds_checks)
                .with_c_convention(self.target().convention())
                .checking_memory(self.options.check_memory)
                .for_debugger(self.options.debug)
                .for_library(is_library)
                .anchored(cut == Cut::Stable && !self.options.debug),
        );
        let globals = check(program, declared, Some(&lowering), &mut Vec::new(), timings)?;
        // Only now is it known what the program embeds.
        if let Artifact::Executable(output) = artifact {
            Product::refusal(&files.inputs(program), output)
                .map_or(Ok(()), |why| Err(vec![Diagnostic::new(Position::NONE, why)]))?;
        }
        if let Artifact::Library(library) = artifact {
            library.check(program, files)?;
        }
        if artifact == Artifact::MacroIr {
            return macro_ir(program);
        }
        lowering.mark_content_stores();
        lowering.remove_needless_guards();
        // An image runs in this process, whose processor is known to be good enough.
        let required_cpu = if artifact == Artifact::Image { Cpu::V2 } else { self.options.cpu };
        let roots = if is_library {
            lowering.library_entries(&globals, required_cpu)
        } else {
            let main = main_of(program).ok_or_else(|| no_main(program))?;
            [lowering.program_exports(), lowering.program_entry(main, &globals, required_cpu)]
                .concat()
        };

        let progress = timings.progress.clone();
        let plan = timings.time("optimize", || Plan::new(&mut lowering, &roots, cut, &progress));
        if artifact == Artifact::Ir {
            let plan = self.fit(plan, Position::NONE)?;
            return Ok(plan
                .modules(&progress, |part| part.module.to_string())
                .remove(0)
                .into_bytes());
        }

        let output =
            if artifact == Artifact::BackendIr { Output::BACKEND_IR } else { Output::OBJECT };
        let mut objects = self.compile(plan, output, Position::NONE, timings)?;
        let mut libraries = LibraryCache::default();
        match artifact {
            Artifact::Image => {
                timings.time("link", || link_shared(program, &objects, libraries.of(program)?))
            }
            Artifact::Executable(path) if self.links_elsewhere() => {
                timings.time("link", || self.link_elsewhere(program, &objects, path))
            }
            Artifact::Executable(path) => timings
                .time("link", || link_executable(program, &objects, libraries.of(program)?, path)),
            Artifact::Library(library) => timings.time("link", || {
                library.write(program, files, &objects, libraries.of(program)?).map(|()| Vec::new())
            }),
            Artifact::Assembly => {
                assembly::listing(&objects[0]).map(String::into_bytes).map_err(|error| {
                    vec![Diagnostic::new(
                        Position::NONE,
                        format!("the backend's object cannot be read: {error}"),
                    )]
                })
            }
            Artifact::Object | Artifact::BackendIr => Ok(objects.remove(0)),
            Artifact::Ir | Artifact::MacroIr => unreachable!("it needs no backend"),
        }
    }
}

impl Product {
    /// Refuses an output path that is one of the sources.
    pub fn protect(sources: &[PathBuf], output: &Path) -> Result<(), Report> {
        Self::refusal(sources, output).map_or(Ok(()), |why| Err(Report::plain(why)))
    }

    pub(crate) fn refusal(sources: &[PathBuf], output: &Path) -> Option<String> {
        let target = output.canonicalize().ok()?;
        let source = sources.iter().find(|it| it.canonicalize().is_ok_and(|it| it == target))?;
        Some(format!(
            "the output would overwrite the source file {}; name another with -o",
            source.display()
        ))
    }
}

fn link_executable(
    program: &Program,
    objects: &[Vec<u8>],
    libraries: &Libraries,
    path: &Path,
) -> Failed<Vec<u8>> {
    let objects: Vec<_> = objects.iter().map(Vec::as_slice).chain([flan_runtime::OBJECT]).collect();
    flan_linker::link_executable(&objects, libraries, path)
        .map_err(|error| vec![link_error(program, &error)])?;
    Ok(Vec::new())
}

fn macro_ir(program: &Program) -> Failed<Vec<u8>> {
    let macros = program.definitions().filter(|definition| definition.kind == DefKind::Macro);
    let texts = macros.map(|definition| {
        macros::with_module(program, definition, false, |_, part, _| {
            Ok(format!("; macro {}\n{}", definition.name, part.module))
        })
    });
    Ok(texts.collect::<Failed<Vec<_>>>()?.join("\n").into_bytes())
}

fn no_main(program: &Program) -> Vec<Diagnostic> {
    let start = program.files().next().map_or(Position::NONE, |file| Position::new(file, 1, 1));
    let hint = match program.exports()[..] {
        [] => "add (defn main [] () ...)",
        _ => {
            "make a library of its exports with `flan build --emit=shared`, or add (defn main [] () ...)"
        }
    };
    vec![Diagnostic::new(start, "this program has no `main` function").with_hint(hint)]
}

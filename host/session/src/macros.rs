//! Builds a macro and all that it calls into a module, by the same steps as a program.

use std::sync::{Arc, LazyLock, Mutex};

use flan_check::{
    Answerer, DefId, Definition, Macro, MacroCall, MacroCompiler, MacroFailure, Program,
};
use flan_lower::{Lowering, Target};
use flan_macro_loader::{Call, LoadError, MacroLoader, MacroModule, cache_directory};
use flan_syntax::{Bump, Diagnostic, Form};

use crate::back::{Part, Plan};
use crate::cross::Destination;
use crate::cut::Cut;
use crate::front::{Front, Route};
use crate::libraries::{LibraryCache, link_error};
use crate::{Compiler, Progress, Timings};

type Deferred<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// A program with no macros pays for neither of these.
pub(crate) struct Macros {
    loader: Deferred<MacroLoader>,
    libraries: LazyLock<Mutex<LibraryCache>>,
    debug: bool,
}

struct Loaded {
    module: MacroModule,
    reaches: Vec<DefId>,
}

impl Macros {
    pub fn new(compiler: Compiler) -> Self {
        let debug = compiler.options.debug;
        let loader = LazyLock::new(Box::new(move || {
            let Destination { settings, macro_backend, .. } = compiler.destination;
            match macro_backend {
                Some(backend) => MacroLoader::new(backend, cache_directory()),
                None => {
                    MacroLoader::new(compiler.backend, cache_directory()).with_settings(settings)
                }
            }
        }) as Box<_>);
        Self { loader, libraries: LazyLock::default(), debug }
    }
}

/// Lowers a macro's module, and gives it to `finish` with the definitions that it holds.
pub(crate) fn with_module<T>(
    program: &Program,
    definition: &Definition,
    debug: bool,
    finish: impl FnOnce(&Lowering<'_>, Part, Vec<DefId>) -> Result<T, Vec<Diagnostic>>,
) -> Result<T, Vec<Diagnostic>> {
    let mut lowering = Lowering::new(program, Target::MacroModule, true).for_debugger(debug);
    let front = Front::run(
        program,
        Some(&lowering),
        vec![definition.id.into()],
        |_| Route::Build,
        &mut Timings::default(),
    );
    front.succeeded()?;
    front.lower_resumable_forms(&lowering)?;
    let roots = lowering.macro_entry(definition.id, &front.initialisation_order()?);
    let unseen = Progress::default();
    let plan = Plan::new(&mut lowering, &roots, Cut::Whole, &unseen);
    let part = plan.modules(&unseen, |part| part).remove(0);
    finish(&lowering, part, front.items.iter().map(|item| item.instance.definition).collect())
}

impl MacroCompiler for Macros {
    fn compile(
        &self,
        program: &Program,
        definition: &Definition,
    ) -> Result<Arc<dyn Macro>, Vec<Diagnostic>> {
        with_module(program, definition, self.debug, |lowering, part, reaches| {
            let libraries =
                self.libraries.lock().expect("finding libraries does not panic").available(program);
            match self.loader.load_with(&part.module, part.debug.as_ref(), &libraries) {
                Ok(module) => Ok(Arc::new(Loaded { module, reaches }) as _),
                Err(LoadError::Compile(error)) => {
                    Err(vec![part.refusal(lowering, error, definition.position)])
                }
                Err(LoadError::Link(error)) => Err(vec![link_error(program, &error)]),
                Err(error) => Err(vec![Diagnostic::new(definition.position, error.to_string())]),
            }
        })
    }
}

impl Macro for Loaded {
    fn expand<'a>(
        &self,
        MacroCall { arguments, span, expansion, gensym_seed }: MacroCall<'_>,
        arena: &'a Bump,
        answer: Answerer<'_, 'a>,
    ) -> Result<Form<'a>, MacroFailure> {
        let call = Call { arguments, span, expansion, gensym_seed };
        let result = self.module.call(call, arena, answer);
        result.map_err(|failure| MacroFailure {
            message: failure.message,
            span: failure.span,
            site: failure.site,
        })
    }

    fn reaches(&self) -> &[DefId] {
        &self.reaches
    }
}

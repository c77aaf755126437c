//! From a macro module's IR to its loaded code, by way of the cache.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use flan_linker::{Libraries, Library, LinkError, Scope, link_shared};
use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::Module;
use flan_plugin_api::{Capabilities, CompileError, Options, Settings};
use flan_plugins::{MarkerError, Plugin, PluginError};

use crate::cache::{CACHE_LIMIT, Cache};
use crate::confinement::{self, FORBIDDEN, noting_refusal};
use crate::key::{Key, compiler_build};
use crate::watchdog::lock;
use crate::{MacroModule, TIME_LIMIT, isolation};

/// Why a macro module could not be had, as a sentence for the user.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Marker(#[from] MarkerError),
    #[error("the macro's module is malformed: {0}")]
    Malformed(#[from] object::Error),
    #[error("the macro's module exports `{symbol}`, which a running program could replace")]
    Exports { symbol: String },
    #[error("the macro's module imports `{symbol}`, which only a running program has")]
    Imports { symbol: String },
    #[error("the macro's module does not define `{}`", flan_runtime::abi::MACRO_ENTRY)]
    NoEntry,
    #[error(transparent)]
    Load(#[from] flan_linker::LoadError),
    #[error("the language server runs no macros here, since it cannot confine them: {0}")]
    Unconfined(&'static str),
    #[error("as it was loaded, a library that this macro links {FORBIDDEN}")]
    LibraryRefused,
}

/// Makes macro modules with one backend. Any number of threads may use it at once.
pub struct MacroLoader {
    plugin: Plugin,
    settings: Settings,
    /// What the backend loads, such as a version of LLVM, which decides its code too.
    uses: OnceLock<Option<String>>,
    /// With the build of the compiler, without which an entry could not be trusted.
    cache: Option<(Cache, [i64; 4])>,
    time_limit: Duration,
}

impl MacroLoader {
    /// `cache_directory` is usually [`cache_directory()`](crate::cache_directory). It is made when
    /// first needed, and need not be writable.
    pub fn new(plugin: Plugin, cache_directory: Option<PathBuf>) -> Self {
        let cache = cache_directory.and_then(|directory| {
            Some((Cache::new(directory, plugin.name(), CACHE_LIMIT), compiler_build().ok()?))
        });
        Self {
            plugin,
            settings: Settings::default(),
            uses: OnceLock::new(),
            cache,
            time_limit: TIME_LIMIT,
        }
    }

    /// Gives the backend its options.
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Gives each call this long, rather than [`TIME_LIMIT`].
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Loads a verified module that defines its marker. Only its libraries' constructors run.
    pub fn load(&self, module: &Module, libraries: &Libraries) -> Result<MacroModule, LoadError> {
        self.load_with(module, None, libraries)
    }

    /// As [`Self::load`], with DWARF if the module has a description.
    pub fn load_with(
        &self,
        module: &Module,
        debug: Option<&Info>,
        libraries: &Libraries,
    ) -> Result<MacroModule, LoadError> {
        if let Some(why) = confinement::failure() {
            return Err(LoadError::Unconfined(why));
        }
        self.plugin.require(Capabilities::LIVE)?;
        // A macro runs for microseconds: optimising it would never pay.
        let options = Options { settings: self.settings, ..Options::default() };
        let entry = self.cache.as_ref().map(|(cache, compiler)| {
            let uses = self.uses.get_or_init(|| self.plugin.prepare().ok().flatten());
            let backend = (self.plugin.build_id(), uses);
            (cache, Key::of(&(module, debug, options, libraries, backend, compiler)))
        });
        // An entry that no longer loads, say after a change of C library, is a miss like any other.
        if let Some(image) = entry.as_ref().and_then(|(cache, key)| cache.get(key))
            && let known @ (Ok(_) | Err(LoadError::LibraryRefused)) = self.open(&image, libraries)
        {
            return known;
        }
        let image = link_shared(&[&self.plugin.compile_with(module, debug, &options)?], libraries)?;
        let loaded = self.open(&image, libraries)?;
        if let Some((cache, key)) = entry {
            _ = cache.put(&key, &image);
        }
        Ok(loaded)
    }

    fn open(&self, image: &[u8], libraries: &Libraries) -> Result<MacroModule, LoadError> {
        self.plugin.check_marker(image)?;
        isolation::check(image, self.plugin.name())?;
        // Local, so that its marker satisfies no redefinition module.
        let (library, was_refused) = noting_refusal(|| Library::load(image, Scope::Local));
        let library = library?;
        // A library stays loaded and its constructors run once, so the refusal must be remembered.
        static REFUSED: Mutex<Vec<Key>> = Mutex::new(Vec::new());
        lock(&REFUSED).extend(was_refused.then(|| Key::of(libraries)));
        if lock(&REFUSED).iter().any(|refused| *refused == Key::of(libraries)) {
            return Err(LoadError::LibraryRefused);
        }
        MacroModule::new(library, self.time_limit)
    }
}

//! A loaded backend. What it returns is checked before the rest of the host sees it.

use std::error::Error;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flan_plugin_api::conformance::{Report, Runner, Suite};
use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::{MarkerUse, Module};
use flan_plugin_api::marker::MarkerError;
use flan_plugin_api::table::{BuiltIn, Connection, LibHeader};
use flan_plugin_api::{
    Backend, Capabilities, CompileError, Cpu, Description, Link, Options, Output, Setting,
    Settings, Target,
};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::lower::stranded_c_vector;
use crate::{PluginError, Reason, library, lower};

/// A backend that has passed the handshake. It stays loaded, and is cheap to clone.
#[derive(Clone)]
pub struct Plugin(Arc<Loaded>);

struct Loaded {
    connection: Connection,
    description: Description,
    targets: Vec<Target>,
    path: Option<PathBuf>,
    build_id: Vec<u8>,
}

impl Plugin {
    /// Loads the backend with this name, or the plugin at this path.
    pub fn find(name_or_path: &str) -> Result<Self, PluginError> {
        crate::find(name_or_path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Reason> {
        // Given a bare file name, `dlopen` would search the library path.
        let path = std::path::absolute(path)?;
        let (header, metadata) = library::open(&path)?;
        Self::connect(header, Some(path), &metadata)
    }

    pub(crate) fn built_in(backend: &BuiltIn) -> Result<Self, Reason> {
        Self::connect(backend.0, None, &Path::new("/proc/self/exe").metadata()?)
    }

    fn connect(
        header: &'static LibHeader,
        path: Option<PathBuf>,
        file: &Metadata,
    ) -> Result<Self, Reason> {
        let connection = Connection::open(header)?;
        let (description, targets) = (connection.describe(), connection.targets());
        // The change time moves with every write, and unlike the others it cannot be set back.
        let identity = [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
        let mut build_id = identity.map(u64::to_le_bytes).concat();
        build_id.extend(description.name.bytes());
        Ok(Self(Arc::new(Loaded { connection, description, targets, path, build_id })))
    }

    /// The name that selects it.
    pub fn name(&self) -> &'static str {
        self.0.description.name
    }

    /// Its own account of itself.
    pub fn description(&self) -> &Description {
        &self.0.description
    }

    /// The version of the plugin API that it was built against.
    pub fn api_version(&self) -> String {
        self.0.connection.api_version().to_string()
    }

    /// The shared object, or `None` for a backend that is built into this executable.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// What it can do beyond writing a plain object.
    pub fn capabilities(&self) -> Capabilities {
        self.0.description.capabilities
    }

    /// The size of the largest vector that it compiles as one: 0, 16 or 32. It takes any other too.
    pub fn vector_bytes(&self, cpu: Cpu) -> u32 {
        self.capabilities().vector_bytes(cpu)
    }

    /// Refuses unless it has all of `needed`.
    pub fn require(&self, needed: Capabilities) -> Result<(), PluginError> {
        match Capabilities(needed.0 & !self.capabilities().0) {
            Capabilities::NONE => Ok(()),
            missing => Err(PluginError::MissingCapability {
                name: self.name(),
                missing: missing.names().collect(),
            }),
        }
    }

    /// What it compiles for.
    pub fn targets(&self) -> &[Target] {
        &self.0.targets
    }

    /// Its target of this name.
    pub fn target(&self, name: &str) -> Result<Target, PluginError> {
        let found = self.targets().iter().find(|target| target.name() == name);
        found.copied().ok_or_else(|| PluginError::MissingTarget {
            name: self.name(),
            target: name.into(),
            known: self.targets().iter().map(|target| target.name()).collect(),
        })
    }

    /// Says what the backend itself lacks on this machine for one of its targets.
    pub fn check_target(&self, target: Target) -> Result<(), CompileError> {
        self.0.connection.check_target(target)
    }

    /// The options that it takes.
    pub fn settings(&self) -> Vec<Setting> {
        self.0.connection.settings()
    }

    /// Refuses an option that it does not take.
    pub fn check_settings(&self, given: Settings) -> Result<(), PluginError> {
        let known: Vec<_> = self.settings().into_iter().map(Setting::key).collect();
        match given.iter().find(|(key, _)| !known.contains(key)) {
            Some((key, _)) => Err(PluginError::UnknownSetting { name: self.name(), key, known }),
            None => Ok(()),
        }
    }

    /// Has it make an executable. The error names the backend.
    pub fn link(&self, link: &Link<'_>) -> Result<Vec<u8>, CompileError> {
        let failed = |error| {
            CompileError::new(format!("the {} backend could not link: {error}", self.name()))
        };
        self.0.connection.link(link).map_err(failed)
    }

    /// Bytes for a cache key, which change whenever the plugin's binary does.
    pub fn build_id(&self) -> &[u8] {
        &self.0.build_id
    }

    /// Loads what the backend would load on first use, and names it.
    pub fn prepare(&self) -> Result<Option<String>, CompileError> {
        self.0.connection.prepare()
    }

    /// Compiles a verified module. The error names the backend.
    pub fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        self.compile_with(module, None, options)
    }

    /// As [`Self::compile`], with DWARF if the module has a description.
    pub fn compile_with(
        &self,
        module: &Module,
        debug: Option<&Info>,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        let (name, connection) = (self.name(), &self.0.connection);
        let require = |needed| self.require(needed).map_err(|it| CompileError::new(it.to_string()));
        if options.output == Output::BACKEND_IR {
            require(Capabilities::BACKEND_IR)?;
        }
        if let Some(symbol) = stranded_c_vector(module, self.capabilities(), options) {
            let target = options.target;
            let message = format!(
                "the {name} backend has no vectors, so on {target} it cannot pass one to C or take one from it"
            );
            return Err(CompileError::new(message).at(symbol));
        }
        let lowered = lower(module, debug, self.capabilities(), options);
        let symbols = module.symbols.len();
        let (module, debug) =
            lowered.as_ref().map_or((module, debug), |it| (&it.module, it.debug.as_ref()));
        let compiled = match debug {
            Some(info) => {
                require(Capabilities::DEBUG)?;
                connection.compile_debug(module, info, options)
            }
            None => connection.compile(module, options),
        };
        let bytes = compiled.map_err(|error| CompileError {
            message: format!("the {name} backend failed: {error}"),
            symbol: error.symbol.filter(|symbol| symbol.index() < symbols),
        })?;
        if options.output == Output::OBJECT {
            self.check_object(&bytes, module.marker, options.target).map_err(|error| {
                CompileError::new(format!("the {name} backend wrote a malformed object: {error}"))
            })?;
        }
        Ok(bytes)
    }

    /// Checks an object's outline and marker. The linker checks each symbol and relocation.
    fn check_object(
        &self,
        object: &[u8],
        marker: MarkerUse,
        target: Target,
    ) -> Result<(), Box<dyn Error>> {
        /// A COFF object starts with its machine.
        const COFF_X86_64: [u8; 2] = 0x8664_u16.to_le_bytes();
        let (machine, name) = if target == Target::HOST {
            (elf::EM_X86_64, "x86-64")
        } else if target == Target::AARCH64_LINUX {
            (elf::EM_AARCH64, "AArch64")
        } else if target == Target::X86_64_WINDOWS && !object.starts_with(&COFF_X86_64) {
            return Err("it is not an x86-64 COFF object".into());
        } else {
            return Ok(());
        };
        let header = FileHeader64::<LE>::parse(object)?;
        if header.e_type(LE) != elf::ET_REL || header.e_machine(LE) != machine {
            return Err(format!("it is not an {name} relocatable object").into());
        }
        let sections = header.sections(header.endian()?, object)?;
        sections.iter().try_for_each(|section| section.data(LE, object).map(drop))?;
        sections.symbols(LE, object, elf::SHT_SYMTAB)?;
        if marker != MarkerUse::NONE {
            self.check_marker(object)?;
        }
        Ok(())
    }

    /// Checks that this backend, and no other, built a relocatable or shared object.
    pub fn check_marker(&self, elf: &[u8]) -> Result<(), MarkerError> {
        self.0.connection.check_marker(elf)
    }

    /// Runs a suite for another target.
    pub fn check_for(&self, suite: &Suite, target: Target, runner: Runner<'_>) -> Report {
        suite.run_for(&self.0.connection, target, runner)
    }

    /// Runs a suite. It forks, so no other thread should be using this plugin.
    pub fn check(&self, suite: &Suite) -> Report {
        suite.run(&self.0.connection)
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin").field("name", &self.name()).field("path", &self.path()).finish()
    }
}

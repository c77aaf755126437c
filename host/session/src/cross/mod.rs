//! Executables that Flan's own linker does not make: those for another target, which its C compiler
//! links, and those of a backend that links for itself.

mod runtime;
mod toolchain;

use std::path::{Path, PathBuf};

use flan_check::Program;
use flan_linker::LinkError;
use flan_plugin_api::{Capabilities, Link, Output, Settings, Target};
use flan_plugins::Plugin;
use flan_syntax::{Diagnostic, Position, Report};

pub(crate) use self::toolchain::Toolchain;
use self::toolchain::Unlinked;
use crate::libraries::{link_error, located};
use crate::{Artifact, Compiler};

/// What a compiler compiles for, and how.
#[derive(Clone, Default)]
pub(crate) struct Destination {
    pub target: Target,
    pub settings: Settings,
    /// The backend for macros, which run here, if the program does not.
    pub macro_backend: Option<Plugin>,
}

impl Compiler {
    /// Gives the backend its options.
    pub fn with_settings(mut self, settings: Settings) -> Result<Self, Report> {
        self.backend.check_settings(settings).map_err(Report::plain)?;
        self.destination.settings = settings;
        Ok(self)
    }

    /// Compiles for the backend's target of this name.
    pub fn with_target(mut self, name: &str) -> Result<Self, Report> {
        self.destination.target = self.backend.target(name).map_err(Report::plain)?;
        if self.is_cross() {
            self.destination.macro_backend =
                Some(flan_plugins::find("x86").map_err(Report::plain)?);
        }
        Ok(self)
    }

    pub fn target(&self) -> Target {
        self.destination.target
    }

    pub(crate) fn is_cross(&self) -> bool {
        self.target() != Target::HOST
    }

    pub(crate) fn backend_options(&self, output: Output) -> flan_plugin_api::Options {
        let Destination { target, settings, .. } = self.destination;
        let crate::Options { optimize, cpu, .. } = self.options;
        flan_plugin_api::Options { optimize, output, cpu, target, settings }
    }

    /// Refuses what can be made only for this machine.
    pub(crate) fn check_artifact(&self, artifact: Artifact<'_>) -> Result<(), Report> {
        let target = self.target();
        match artifact {
            _ if !self.is_cross() => Ok(()),
            Artifact::Executable(_)
            | Artifact::Object
            | Artifact::Ir
            | Artifact::MacroIr
            | Artifact::BackendIr => Ok(()),
            Artifact::Assembly => Err(Report::plain(format!(
                "Flan cannot disassemble code for {target}: use --emit=obj, and that target's objdump"
            ))),
            Artifact::Image | Artifact::Library(_) => {
                Err(Report::plain(format!("only an executable can be linked for {target}")))
            }
        }
    }

    pub(crate) fn links_elsewhere(&self) -> bool {
        self.is_cross() || self.backend.capabilities().contains(Capabilities::LINK)
    }

    pub(crate) fn link_elsewhere(
        &self,
        program: &Program,
        objects: &[Vec<u8>],
        path: &Path,
    ) -> Result<Vec<u8>, Vec<Diagnostic>> {
        let plain = |message: String| vec![Diagnostic::new(Position::NONE, message)];
        let runtime = match Toolchain::of(self.target()) {
            Some(toolchain) => Some(runtime::object(toolchain).map_err(plain)?),
            None => (!self.is_cross()).then(|| flan_runtime::OBJECT.to_vec()),
        };
        let wanted = program.libraries();
        let libraries: Vec<_> =
            wanted.iter().map(|(name, at)| located(program, name, *at)).collect();
        let link = Link {
            options: self.backend_options(Output::OBJECT),
            debug: self.options.debug,
            objects: objects.iter().map(Vec::as_slice).collect(),
            runtime: runtime.as_deref(),
            libraries: libraries.iter().map(String::as_str).collect(),
        };
        let executable = link_with(&self.backend, &link).map_err(|failure| match failure {
            Unlinked::Undefined(symbols) => symbols
                .into_iter()
                .map(|symbol| link_error(program, &LinkError::Undefined { symbol }))
                .collect(),
            Unlinked::NoLibrary(index) => {
                let (name, position) = &wanted[index];
                let message = format!("cannot find the library `{name}` for {}", self.target());
                let hint = "it must be built for that target, and be in LIBRARY_PATH or among the \
                                cross compiler's libraries";
                vec![Diagnostic::new(*position, message).with_hint(hint)]
            }
            Unlinked::Other(message) => plain(message),
        })?;
        flan_linker::write_output(path, &executable, 0o777).map_err(|it| plain(it.to_string()))?;
        Ok(Vec::new())
    }
}

fn no_linker(target: Target) -> String {
    format!("Flan cannot link for {target}, and nor does its backend: use --emit=obj")
}

/// Links objects that need only the target's C library, and gives the executable.
pub fn link_plain(
    backend: &Plugin,
    target: Target,
    objects: &[Vec<u8>],
) -> Result<Vec<u8>, String> {
    let link = Link {
        options: flan_plugin_api::Options { target, ..Default::default() },
        objects: objects.iter().map(Vec::as_slice).collect(),
        ..Link::default()
    };
    link_with(backend, &link).map_err(|failure| match failure {
        Unlinked::Undefined(symbols) => format!("nothing defines {symbols:?}"),
        Unlinked::NoLibrary(_) => unreachable!("it names no library"),
        Unlinked::Other(message) => message,
    })
}

fn link_with(backend: &Plugin, link: &Link<'_>) -> Result<Vec<u8>, Unlinked> {
    match Toolchain::of(link.options.target) {
        _ if backend.capabilities().contains(Capabilities::LINK) => {
            backend.link(link).map_err(|error| Unlinked::Other(error.message))
        }
        Some(toolchain) => toolchain.link(link),
        None => Err(Unlinked::Other(no_linker(link.options.target))),
    }
}

/// Whatever keeps `backend` from making an executable for one of its targets, each with its remedy.
pub fn missing_for(backend: &Plugin, target: Target) -> Vec<String> {
    let (toolchain, links) =
        (Toolchain::of(target), backend.capabilities().contains(Capabilities::LINK));
    let linker = match toolchain {
        _ if links || target == Target::HOST => None,
        Some(toolchain) => toolchain.check().err(),
        None => Some(no_linker(target)),
    };
    let own = backend.check_target(target).err().map(|error| error.message);
    let runtime = toolchain.and_then(|toolchain| runtime::check(toolchain).err());
    [own, linker, runtime].into_iter().flatten().collect()
}

/// Writes each other target's runtime into a folder, under the name that an installed `flan` looks
/// for. Gives the files.
pub fn write_runtimes(folder: &Path) -> Result<Vec<PathBuf>, Report> {
    let write = |toolchain: &Toolchain| {
        let object = runtime::object(toolchain).map_err(Report::plain)?;
        let path = folder.join(runtime::file_name(toolchain));
        flan_linker::write_output(&path, &object, 0o666).map_err(Report::plain)?;
        Ok(path)
    };
    Toolchain::ALL.iter().map(write).collect()
}

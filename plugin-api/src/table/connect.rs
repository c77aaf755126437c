//! The host's side of the table: the handshake, and safe calls.

#![allow(unsafe_code)]

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::{AbiInstabilityErrors, check_layout_compatibility};
use abi_stable::prefix_type::WithMetadata;
use abi_stable::std_types::{RSlice, RStr, RString};
use abi_stable::type_layout::TLFieldOrFunction;
use semver::Version;

use super::{
    API_VERSION, LibHeader, LinkRequest, LinkRequestRef, Refusal, Request, RequestRef, TableRef,
};
use crate::debug::Info;
use crate::ir::Module;
use crate::marker::{self, MarkerError};
use crate::{Backend, CompileError, Description, Link, Options, Setting, Target};

/// Why a plugin cannot be used. Each reads as a clause about the plugin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    /// It was built against another major version of the API, which is given.
    #[error(
        "it was built against version {0} of the plugin API, and this flan has version \
         {API_VERSION}; the major versions must agree"
    )]
    Version(String),
    /// Its types differ from the host's, though the versions agree.
    #[error("the layout of its table is not that of plugin API {API_VERSION}: {0}")]
    Layout(String),
    /// It failed to describe itself.
    #[error("it failed to start: {0}")]
    Start(String),
    /// Its description breaks a rule.
    #[error("its description is invalid: {0}")]
    Description(String),
}

/// A plugin that has passed the handshake.
#[derive(Clone)]
pub struct Connection {
    table: TableRef,
    api_version: Version,
    description: Description,
    targets: Vec<Target>,
    settings: Vec<Setting>,
}

impl Connection {
    /// Checks a plugin's API version, then its layout, and only then calls it.
    pub fn open(header: &'static LibHeader) -> Result<Self, HandshakeError> {
        let ours = Version::parse(API_VERSION).expect("cargo checks the crate's version");
        let written = header.version_strings().version.as_str();
        let api_version = Version::parse(written)
            .ok()
            .filter(|theirs| theirs.major == ours.major)
            .ok_or_else(|| HandshakeError::Version(written.into()))?;

        let theirs = header.layout().ok_or(HandshakeError::Layout("it records none".into()))?;
        // abi_stable lets only the second layout have more fields, so the older one goes first.
        let checked = if api_version.minor < ours.minor {
            check_layout_compatibility(theirs, TableRef::LAYOUT)
        } else {
            check_layout_compatibility(TableRef::LAYOUT, theirs)
        };
        checked.map_err(|errors| HandshakeError::Layout(difference(&errors)))?;

        // SAFETY: the layout was checked just above.
        let table: TableRef = unsafe { header.unchecked_layout() }
            .map_err(|error| HandshakeError::Start(error.to_string()))?;
        let identity = table.describe()()
            .into_result()
            .map_err(|error| HandshakeError::Start(error.into()))?;
        let description = Description {
            name: identity.name.as_str(),
            version: identity.version.as_str(),
            convention_version: identity.convention_version,
            capabilities: identity.capabilities,
        };
        description.validate().map_err(HandshakeError::Description)?;
        let failed = |refusal: Refusal| HandshakeError::Start(refusal.message.into());
        let mut targets = match table.targets() {
            Some(targets) => targets().into_result().map_err(failed)?.into_vec(),
            None => vec![Target::HOST],
        };
        targets.iter().try_for_each(|it| it.validate()).map_err(HandshakeError::Description)?;
        // A newer plugin may have a target whose C this host cannot call.
        targets.retain(|target| target.convention().name().is_some());
        let settings = match table.settings() {
            Some(settings) => settings().into_result().map_err(failed)?.into_vec(),
            None => Vec::new(),
        };
        Ok(Self { table, api_version, description, targets, settings })
    }

    /// The version of the API that the plugin was built against.
    pub fn api_version(&self) -> &Version {
        &self.api_version
    }

    /// Asks the plugin whether it built this relocatable or shared object.
    pub fn check_marker(&self, file: &[u8]) -> Result<(), MarkerError> {
        self.table.check_marker()(file.into()).map_err(RString::into).map_err(MarkerError).into()
    }

    fn request(
        &self,
        module: &Module,
        debug: Option<&Info>,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        let Options { optimize, output, cpu, target, settings } = *options;
        // An older plugin would not read the target, and would compile for the host.
        if !self.targets.contains(&target) {
            return Err(CompileError::new(format!("it has no target {target}")));
        }
        let request =
            WithMetadata::new(Request { module, optimize, output, debug, cpu, target, settings });
        // SAFETY: `request` outlives the call, and the plugin's side keeps no pointer to it.
        let request = RequestRef(unsafe { request.as_prefix() });
        Ok(self.table.compile()(request).into_result()?.into())
    }
}

impl Backend for Connection {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        self.request(module, None, options)
    }

    fn compile_debug(
        &self,
        module: &Module,
        info: &Info,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        self.request(module, Some(info), options)
    }

    fn prepare(&self) -> Result<Option<String>, CompileError> {
        let Some(prepare) = self.table.prepare() else { return Ok(None) };
        Ok(prepare().into_result()?.map(String::from).into())
    }

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn check_target(&self, target: Target) -> Result<(), CompileError> {
        match self.table.check_target() {
            Some(check) => Ok(check(target).into_result()?),
            None => self.prepare().map(drop),
        }
    }

    fn settings(&self) -> Vec<Setting> {
        self.settings.clone()
    }

    fn link(&self, link: &Link<'_>) -> Result<Vec<u8>, CompileError> {
        let Some(run) = self.table.link() else { return Err(CompileError::new("it cannot link")) };
        let Options { optimize, cpu, target, settings, output: _ } = link.options;
        let objects: Vec<RSlice<'_, u8>> = link.objects.iter().map(|&it| it.into()).collect();
        let libraries: Vec<RStr<'_>> = link.libraries.iter().map(|&it| it.into()).collect();
        let request = WithMetadata::new(LinkRequest {
            optimize,
            cpu,
            target,
            settings,
            debug: link.debug,
            objects: objects.as_slice().into(),
            runtime: link.runtime.map(RSlice::from).into(),
            libraries: libraries.as_slice().into(),
        });
        // SAFETY: `request` outlives the call, and the plugin's side keeps no pointer to it.
        let request = LinkRequestRef(unsafe { request.as_prefix() });
        Ok(run(request).into_result()?.into())
    }
}

impl From<Refusal> for CompileError {
    fn from(refusal: Refusal) -> Self {
        Self { message: refusal.message.into(), symbol: refusal.symbol.into() }
    }
}

impl Description {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if !marker::is_backend_name(self.name) {
            return Err(format!("{:?} is not a name of letters, digits, `-` and `_`", self.name));
        }
        match Version::parse(self.version) {
            Ok(_) => Ok(()),
            Err(error) => Err(format!("{:?} is not a semantic version: {error}", self.version)),
        }
    }
}

/// Names the innermost field where two layouts differ. abi_stable's own report runs to pages.
fn difference(errors: &AbiInstabilityErrors) -> String {
    let steps = errors.errors.iter().map(|error| &error.stack_trace).max_by_key(|it| it.len());
    let field = steps.into_iter().flatten().rev().find_map(|step| match step.expected {
        TLFieldOrFunction::Field(field) => Some(field.name()),
        TLFieldOrFunction::Function(_) => None,
    });
    field.map_or("it is a table of another kind".into(), |name| format!("they differ at `{name}`"))
}

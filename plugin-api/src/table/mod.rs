//! The binary boundary between the host and a plugin. Backend authors need none of it:
//! [`export_backend!`](crate::export_backend) fills in the table, and the host reads it through
//! [`Connection`].
//!
//! A host and a plugin work together if their API versions have the same major number. A minor
//! version may append fields to [`Table`] and to the requests, and add members to sets of codes; it
//! changes nothing else here or in the IR's layout. A new option, or a side table such as debug
//! information, is a new field of the request, which an older plugin never reads.

#![allow(unsafe_code)]

mod connect;
mod export;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{ROption, RResult, RSlice, RStr, RString, RVec};
use abi_stable::{StableAbi, declare_root_module_statics};

pub use abi_stable::library::{AbiHeaderRef, LibHeader};
pub use connect::{Connection, HandshakeError};
pub use export::{BuiltIn, Exported, header};

use crate::debug::Info;
use crate::ir::{Module, SymbolId};
use crate::{Capabilities, Cpu, Output, Setting, Settings, Target};

/// The version of this API.
pub const API_VERSION: &str = env!("CARGO_PKG_VERSION");

/// A plugin exports one [`LibHeader`], under this prefix and the name of its crate. The names
/// differ so that several plugins can also be linked into one executable.
pub const HEADER_PREFIX: &str = "flan_plugin_";

/// What a plugin can be asked.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = TableRef)), missing_field(option))]
pub struct Table {
    /// Calls [`Backend::describe`](crate::Backend::describe).
    pub describe: extern "C" fn() -> RResult<Identity, RString>,
    /// Calls [`Backend::compile`](crate::Backend::compile).
    pub compile: extern "C" fn(RequestRef<'_>) -> RResult<RVec<u8>, Refusal>,
    /// Calls [`marker::check`](crate::marker::check).
    #[sabi(last_prefix_field)]
    pub check_marker: extern "C" fn(RSlice<'_, u8>) -> RResult<(), RString>,
    /// Calls [`Backend::prepare`](crate::Backend::prepare). Since 1.1.
    pub prepare: extern "C" fn() -> RResult<ROption<RString>, Refusal>,
    /// Calls [`Backend::targets`](crate::Backend::targets). Since 1.5.
    pub targets: extern "C" fn() -> RResult<RVec<Target>, Refusal>,
    /// Calls [`Backend::check_target`](crate::Backend::check_target). Since 1.5.
    pub check_target: extern "C" fn(Target) -> RResult<(), Refusal>,
    /// Calls [`Backend::settings`](crate::Backend::settings). Since 1.5.
    pub settings: extern "C" fn() -> RResult<RVec<Setting>, Refusal>,
    /// Calls [`Backend::link`](crate::Backend::link). Since 1.5.
    pub link: extern "C" fn(LinkRequestRef<'_>) -> RResult<RVec<u8>, Refusal>,
}

impl RootModule for TableRef {
    declare_root_module_statics! {TableRef}
    const BASE_NAME: &'static str = "flan_backend";
    const NAME: &'static str = "Flan backend";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new(API_VERSION);
}

/// One module to compile, and how.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RequestRef)), missing_field(option))]
pub struct Request<'a> {
    /// The host's own module, not a copy.
    pub module: &'a Module,
    /// See [`Options::optimize`](crate::Options::optimize).
    pub optimize: bool,
    /// See [`Options::output`](crate::Options::output).
    #[sabi(last_prefix_field)]
    pub output: Output,
    /// If present, the call is to [`Backend::compile_debug`](crate::Backend::compile_debug).
    /// Since 1.2.
    pub debug: Option<&'a Info>,
    /// See [`Options::cpu`](crate::Options::cpu). Since 1.4.
    pub cpu: Cpu,
    /// See [`Options::target`](crate::Options::target). Since 1.5.
    pub target: Target,
    /// See [`Options::settings`](crate::Options::settings). Since 1.5.
    pub settings: Settings,
}

/// A [`Link`](crate::Link), as it crosses the boundary.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = LinkRequestRef)), missing_field(option))]
#[allow(missing_docs, reason = "the fields are those of Link and its Options")]
pub struct LinkRequest<'a> {
    pub optimize: bool,
    pub cpu: Cpu,
    pub target: Target,
    pub settings: Settings,
    pub debug: bool,
    pub objects: RSlice<'a, RSlice<'a, u8>>,
    pub runtime: ROption<RSlice<'a, u8>>,
    #[sabi(last_prefix_field)]
    pub libraries: RSlice<'a, RStr<'a>>,
}

/// A [`Description`](crate::Description), as it crosses the boundary.
#[repr(C)]
#[derive(StableAbi)]
#[allow(missing_docs, reason = "the fields are those of Description")]
pub struct Identity {
    pub name: RStr<'static>,
    pub version: RStr<'static>,
    pub convention_version: u32,
    pub capabilities: Capabilities,
}

/// A [`CompileError`](crate::CompileError), as it crosses the boundary.
#[repr(C)]
#[derive(StableAbi)]
#[allow(missing_docs, reason = "the fields are those of CompileError")]
pub struct Refusal {
    pub message: RString,
    pub symbol: ROption<SymbolId>,
}

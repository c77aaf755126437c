//! The plugin's side of the table.

#![allow(unsafe_code)]

use abi_stable::library::{CheckTypeLayout, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::{ROk, ROption, RResult, RSlice, RString, RVec};

use super::{Identity, LibHeader, LinkRequestRef, Refusal, RequestRef, Table, TableRef};
use crate::ir::Module;
use crate::panic::catch;
use crate::{Backend, CompileError, Description, Link, Options, Output, Setting, Target, marker};

/// Makes a crate into a plugin. The argument is an expression whose type implements [`Backend`];
/// it is evaluated once, on first use.
///
/// Built as a `cdylib`, the crate can be loaded by `flan`. Linked into an executable, it is
/// registered as a built-in backend. A panic in the backend becomes an error either way.
#[macro_export]
macro_rules! export_backend {
    ($backend:expr $(,)?) => {
        const _: () = {
            struct FlanPlugin;

            impl $crate::table::Exported for FlanPlugin {
                fn backend() -> &'static dyn $crate::Backend {
                    static INSTANCE: ::std::sync::OnceLock<Box<dyn $crate::Backend>> =
                        ::std::sync::OnceLock::new();
                    &**INSTANCE.get_or_init(|| Box::new($backend))
                }
            }

            #[unsafe(export_name = concat!("flan_plugin_", env!("CARGO_CRATE_NAME")))]
            static HEADER: $crate::table::LibHeader = $crate::table::header::<FlanPlugin>();

            $crate::inventory::submit!($crate::table::BuiltIn(&HEADER));
        };
    };
}

/// A type that stands for one backend, so that the table's functions need no state.
pub trait Exported {
    /// The backend.
    fn backend() -> &'static dyn Backend;
}

/// The header of a backend that is linked into this executable.
pub struct BuiltIn(pub &'static LibHeader);

inventory::collect!(BuiltIn);

/// The header that a plugin exports.
pub const fn header<E: Exported>() -> LibHeader {
    // SAFETY: `table` returns a `TableRef`, the type whose layout the header records.
    unsafe { LibHeader::from_constructor::<TableRef>(table::<E>, CheckTypeLayout::Yes) }
}

extern "C" fn table<E: Exported>() -> RootModuleResult {
    let table = Table {
        describe: describe::<E>,
        compile: compile::<E>,
        check_marker: check_marker::<E>,
        prepare: prepare::<E>,
        targets: targets::<E>,
        check_target: check_target::<E>,
        settings: settings::<E>,
        link: link::<E>,
    };
    // SAFETY: the host casts it back only after it has checked the layout in the header.
    ROk(unsafe { table.leak_into_prefix().to_prefix_ref().cast() })
}

extern "C" fn describe<E: Exported>() -> RResult<Identity, RString> {
    let identity = catch(|| {
        let Description { name, version, convention_version, capabilities } =
            E::backend().describe();
        Identity { name: name.into(), version: version.into(), convention_version, capabilities }
    });
    identity.map_err(|panic| panic.to_string().into()).into()
}

extern "C" fn compile<E: Exported>(request: RequestRef<'_>) -> RResult<RVec<u8>, Refusal> {
    let options = Options {
        optimize: request.optimize(),
        output: request.output(),
        cpu: request.cpu().unwrap_or_default(),
        target: request.target().unwrap_or_default(),
        settings: request.settings().unwrap_or_default(),
    };
    answer(|| {
        check_codes(request.module())?;
        // A host from before 1.5 cannot know that the backend lacks its target.
        if request.target().is_none() && !E::backend().targets().contains(&Target::HOST) {
            return Err(CompileError::new(format!("it has no target {}", Target::HOST)));
        }
        let compiled = match request.debug().flatten() {
            Some(info) => E::backend().compile_debug(request.module(), info, &options),
            None => E::backend().compile(request.module(), &options),
        };
        compiled.map(RVec::from)
    })
}

extern "C" fn prepare<E: Exported>() -> RResult<ROption<RString>, Refusal> {
    answer(|| Ok(E::backend().prepare()?.map(RString::from).into()))
}

extern "C" fn targets<E: Exported>() -> RResult<RVec<Target>, Refusal> {
    answer(|| Ok(E::backend().targets().into()))
}

extern "C" fn check_target<E: Exported>(target: Target) -> RResult<(), Refusal> {
    answer(|| E::backend().check_target(target))
}

extern "C" fn settings<E: Exported>() -> RResult<RVec<Setting>, Refusal> {
    answer(|| Ok(E::backend().settings().into()))
}

extern "C" fn link<E: Exported>(request: LinkRequestRef<'_>) -> RResult<RVec<u8>, Refusal> {
    let link = Link {
        options: Options {
            optimize: request.optimize(),
            output: Output::OBJECT,
            cpu: request.cpu(),
            target: request.target(),
            settings: request.settings(),
        },
        debug: request.debug(),
        objects: request.objects().as_slice().iter().map(RSlice::as_slice).collect(),
        runtime: request.runtime().into_option().map(|object| object.as_slice()),
        libraries: request.libraries().as_slice().iter().map(|name| name.as_str()).collect(),
    };
    answer(|| E::backend().link(&link).map(RVec::from))
}

fn answer<T>(work: impl FnOnce() -> Result<T, CompileError>) -> RResult<T, Refusal> {
    catch(work)
        .unwrap_or_else(|panic| Err(CompileError::new(panic.to_string())))
        .map_err(|error| Refusal { message: error.message.into(), symbol: error.symbol.into() })
        .into()
}

/// Refuses what a newer host may send and this plugin's version of the API cannot decode.
fn check_codes(module: &Module) -> Result<(), CompileError> {
    for function in &module.functions {
        for inst in &function.insts {
            let unknown = match (inst.opcode.name(), inst.ty.name()) {
                (None, _) => format!("opcode {}", inst.opcode.0),
                (_, None) => format!("type {}", inst.ty.0),
                _ => continue,
            };
            let message = format!(
                "unknown {unknown}: the plugin was built against version {} of the plugin API",
                super::API_VERSION
            );
            return Err(CompileError::new(message).at(function.symbol));
        }
    }
    Ok(())
}

extern "C" fn check_marker<E: Exported>(file: RSlice<'_, u8>) -> RResult<(), RString> {
    match catch(|| marker::check(&file, &E::backend().describe())) {
        Ok(checked) => checked.map_err(|error| error.0.into()).into(),
        Err(panic) => Err(panic.to_string().into()).into(),
    }
}

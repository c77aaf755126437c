//! Flan's LLVM backend.
//!
//! `text` writes a module as LLVM's textual IR, and `driver` hands that to libLLVM, which is opened
//! on first use: nothing of LLVM is needed to build this crate. Start at [`Llvm::compile`].

#![deny(unsafe_code)]

mod driver;
mod target;
mod text;

use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::Module;
use flan_plugin_api::{
    Backend, Capabilities, CompileError, Description, Options, Output, Setting, Target, marker,
};

use target::Platform;

/// The option that chooses among LLVM's levels of optimisation.
const LEVEL: &str = "level";

/// The backend.
pub struct Llvm;

flan_plugin_api::export_backend!(Llvm);

impl Backend for Llvm {
    fn describe(&self) -> Description {
        Description {
            name: "llvm",
            version: env!("CARGO_PKG_VERSION"),
            convention_version: 1,
            capabilities: Capabilities::LIVE
                .with(Capabilities::OPTIMIZE)
                .with(Capabilities::BACKEND_IR)
                .with(Capabilities::DEBUG)
                .with(Capabilities::ATOMICS)
                .with(Capabilities::VECTORS)
                .with(Capabilities::WIDE_VECTORS)
                .with(Capabilities::WIDE_ALIGNMENT),
        }
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        self.translate(module, None, options)
    }

    fn compile_debug(
        &self,
        module: &Module,
        info: &Info,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        self.translate(module, Some(info), options)
    }

    fn prepare(&self) -> Result<Option<String>, CompileError> {
        driver::version().map(Some).map_err(CompileError::new)
    }

    fn targets(&self) -> Vec<Target> {
        Platform::ALL.map(Platform::target).into()
    }

    fn check_target(&self, target: Target) -> Result<(), CompileError> {
        Platform::of(target).and_then(driver::check).map_err(CompileError::new)
    }

    fn settings(&self) -> Vec<Setting> {
        vec![Setting::new(
            LEVEL,
            "LLVM's level of optimisation under --release: 1, 2 (the default) or 3",
        )]
    }
}

impl Llvm {
    fn translate(
        &self,
        module: &Module,
        info: Option<&Info>,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        if !matches!(options.output, Output::OBJECT | Output::BACKEND_IR) {
            return Err(CompileError::new("the llvm backend cannot produce this kind of output"));
        }
        let stamped = marker::stamp(module, &self.describe());
        let platform = Platform::of(options.target).map_err(CompileError::new)?;
        let pipeline = match options.settings.get(LEVEL) {
            Some("1") => c"default<O1>",
            Some("2") | None => c"default<O2>",
            Some("3") => c"default<O3>",
            Some(other) => {
                return Err(CompileError::new(format!("-B {LEVEL} is 1, 2 or 3, not {other:?}")));
            }
        };
        let text = text::write(&stamped, &module.functions, info, options, platform);
        let pipeline = options.optimize.then_some(pipeline);
        driver::compile(text, driver::Recipe { platform, pipeline, output: options.output })
            .map_err(CompileError::new)
    }
}

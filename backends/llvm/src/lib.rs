//! Flan's LLVM backend.
//!
//! `text` writes a module as LLVM's textual IR, and `driver` hands that to libLLVM, which is opened
//! on first use: nothing of LLVM is needed to build this crate. Start at [`Llvm::compile`].

#![deny(unsafe_code)]

mod driver;
mod text;

use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::Module;
use flan_plugin_api::{Backend, Capabilities, CompileError, Description, Options, Output, marker};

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
        let text = text::write(&stamped, &module.functions, info, options);
        driver::compile(text, *options).map_err(CompileError::new)
    }
}

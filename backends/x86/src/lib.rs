//! Flan's default backend: IR in, an x86-64 ELF object out, in a few linear passes.
//!
//! Start with `Compiler::compile` in `module.rs`, which runs them in order:
//!
//! 1. `vectors` rewrites any vector arithmetic as single machine instructions.
//! 2. `flow` finds the loops and guesses each block's frequency.
//! 3. `select` sweeps backward. It folds instructions into machine-like nodes, and records where
//!    each value is needed in `liveness`.
//! 4. `generator` sweeps forward. For each node, `allocate` picks registers and `emit` encodes it,
//!    into a fragment of code for each block and edge.
//! 5. `layout` orders the fragments, adds the `frame` and the jumps, and has `unwind` describe it.
//!
//! The code goes into the object that `linkage` holds, with its constants and relocations.

#![forbid(unsafe_code)]

mod allocate;
mod assembler;
mod debug;
mod emit;
mod encoding;
mod flow;
mod frame;
mod generator;
mod layout;
mod linkage;
mod liveness;
mod module;
mod reciprocal;
mod registers;
mod select;
mod sse;
mod unwind;
mod vectors;
mod view;

use std::sync::Mutex;

use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::Module;
use flan_plugin_api::{Backend, Capabilities, CompileError, Description, Options, marker};

use crate::module::Compiler;

/// The backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct X86;

flan_plugin_api::export_backend!(X86);

/// Compilers between jobs, with their tables' capacity. One that fails is not put back.
static IDLE: Mutex<Vec<Compiler>> = Mutex::new(Vec::new());

impl Backend for X86 {
    fn describe(&self) -> Description {
        Description {
            name: "x86",
            version: env!("CARGO_PKG_VERSION"),
            convention_version: registers::CONVENTION_VERSION,
            capabilities: Capabilities::LIVE
                .with(Capabilities::DEBUG)
                .with(Capabilities::ATOMICS)
                .with(Capabilities::VECTORS)
                .with(Capabilities::WIDE_VECTORS),
        }
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        self.object(module, None, options)
    }

    fn compile_debug(
        &self,
        module: &Module,
        info: &Info,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        self.object(module, Some(info), options)
    }
}

impl X86 {
    fn object(
        self,
        module: &Module,
        info: Option<&Info>,
        options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        let idle = || IDLE.lock().expect("nothing panics under this lock");
        let mut compiler = idle().pop().unwrap_or_default();
        let object = compiler.compile(
            &module.functions,
            &marker::stamp(module, &self.describe()),
            info,
            options.cpu,
        )?;
        idle().push(compiler);
        Ok(object)
    }
}

//! A Cranelift backend for Flan, written as a third party would write one: it knows nothing of
//! Flan but `flan-plugin-api`. `docs/writing-a-backend.md` walks through it.
//!
//! Start with [`Cranelift::compile`]. `translate` turns each function into Cranelift's IR, with
//! help from `arithmetic`, `calls` and `vectors`; `object_file` gathers the code and data, and `unwind` the
//! tables that debuggers walk the stack with.

#![forbid(unsafe_code)]

mod aarch64;
mod arithmetic;
mod calls;
mod object_file;
mod translate;
mod unwind;
mod vectors;

use std::error::Error;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use flan_plugin_api::elf::Machine;
use flan_plugin_api::ir::{Module, lanes};
use flan_plugin_api::{
    Backend, Capabilities, CompileError, Cpu, Description, Options, Output, Target, marker,
};

use object_file::ObjectFile;

flan_plugin_api::export_backend!(Cranelift);

/// The backend. It keeps no state, so any number of threads can use it.
pub struct Cranelift;

impl Backend for Cranelift {
    fn describe(&self) -> Description {
        Description {
            name: "cranelift",
            version: env!("CARGO_PKG_VERSION"),
            // Cranelift's `tail` convention may change with its version: raise this with it.
            convention_version: 1,
            capabilities: Capabilities::LIVE
                .with(Capabilities::OPTIMIZE)
                .with(Capabilities::BACKEND_IR)
                .with(Capabilities::ATOMICS)
                .with(Capabilities::VECTORS),
        }
    }

    fn targets(&self) -> Vec<Target> {
        vec![Target::HOST, Target::AARCH64_LINUX]
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        let isa = target(options).map_err(refusal)?;
        let machine = if options.target == Target::AARCH64_LINUX {
            aarch64::MACHINE
        } else {
            Machine::default()
        };
        let mut object = ObjectFile::new(marker::stamp(module, &self.describe()), &*isa, machine);
        let mut listing = String::new();
        let (mut context, mut scratch) = (Context::new(), FunctionBuilderContext::new());
        for function in &module.functions {
            let expanded = lanes::expand(function, |value| vectors::is_missing(function, value));
            let function = expanded.as_ref().map_or(function, |expanded| &expanded.function);
            context.clear();
            let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
            translate::translate(
                function,
                builder,
                isa.frontend_config(),
                options.target.convention(),
            );
            if options.output == Output::BACKEND_IR {
                let name = &module.symbol(function.symbol).name;
                listing += &format!("; {}\n{}\n", name.escape_debug(), context.func);
                continue;
            }
            let compiled = context.compile(&*isa, &mut ControlPlane::default());
            compiled.map_err(|error| refusal(error.inner).at(function.symbol))?;
            object
                .add_function(function.symbol, &context)
                .map_err(|error| refusal(error).at(function.symbol))?;
        }
        match options.output {
            Output::BACKEND_IR => Ok(listing.into()),
            _ => object.finish().map_err(refusal),
        }
    }
}

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

fn refusal(error: impl ToString) -> CompileError {
    CompileError::new(error.to_string())
}

/// The settings that meet the IR's demands on a backend.
fn target(options: &Options) -> Fallible<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", if options.optimize { "speed" } else { "none" })?;
    flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" })?;
    flags.enable("is_pic")?;
    flags.enable("preserve_frame_pointers")?;
    flags.enable("enable_probestack")?;
    flags.set("probestack_strategy", "inline")?;
    // Results that do not fit in registers go through a hidden pointer.
    flags.enable("enable_multi_ret_implicit_sret")?;
    // Flan's jump tables guard no sandbox.
    flags.set("enable_table_access_spectre_mitigation", "false")?;
    let target = if options.target == Target::AARCH64_LINUX {
        isa::lookup_by_name("aarch64-unknown-linux-gnu")?
    } else {
        let mut target = isa::lookup_by_name("x86_64-unknown-linux-gnu")?;
        target.enable(if options.cpu.includes(Cpu::V3) { "x86-64-v3" } else { "x86-64-v2" })?;
        target
    };
    Ok(target.finish(settings::Flags::new(flags))?)
}

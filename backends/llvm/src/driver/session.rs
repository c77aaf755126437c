//! One thread's use of LLVM: text in, and an object or optimised text out.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::slice;

use flan_plugin_api::Output;

use super::Recipe;
use super::api::{Api, Handle, Message};
use crate::target::Platform;

// Members of LLVM's enumerations.
const CODE_LEVEL_NONE: c_int = 0;
const CODE_LEVEL_DEFAULT: c_int = 2;
const RELOCATION_PIC: c_int = 2;
const CODE_MODEL_SMALL: c_int = 3;
const OBJECT_FILE: c_int = 1;
const RETURN_STATUS: c_int = 2;
const SEVERITY_ERROR: c_int = 0;

/// A target machine and its data layout. Both last as long as the process.
#[derive(Clone, Copy)]
struct Machine {
    handle: Handle,
    layout: Handle,
    triple: &'static CStr,
}

pub struct Session {
    api: &'static Api,
    /// For each platform's quick and optimised code. Making one costs more than compiling a small module.
    machines: [[Option<Machine>; 2]; Platform::ALL.len()],
}

/// The errors that LLVM reports while it goes on. With no handler it would exit.
struct Diagnostics {
    api: &'static Api,
    errors: RefCell<Vec<String>>,
}

/// Owns a module and all else that one compilation makes. A context never frees its constants,
/// so each serves once.
struct Context {
    handle: Handle,
    diagnostics: Box<Diagnostics>,
}

struct Module<'c> {
    handle: Handle,
    context: &'c Context,
    machine: Machine,
}

impl Session {
    pub fn new(api: &'static Api) -> Self {
        Self { api, machines: Default::default() }
    }

    pub fn compile(&mut self, text: String, recipe: Recipe) -> Result<Vec<u8>, String> {
        let machine = self.machine(recipe.platform, recipe.pipeline.is_some())?;
        let context = Context::new(self.api);
        let module = context.parse(text, machine)?;
        if recipe.pipeline.is_some() || cfg!(debug_assertions) {
            module.verify()?;
        }
        if let Some(pipeline) = recipe.pipeline {
            module.optimize(pipeline)?;
        }
        let output =
            if recipe.output == Output::BACKEND_IR { module.print() } else { module.emit()? };
        let errors = context.diagnostics.errors.take();
        if errors.is_empty() { Ok(output) } else { Err(errors.join("; ")) }
    }

    fn machine(&mut self, platform: Platform, optimize: bool) -> Result<Machine, String> {
        let (api, known) = (self.api, &mut self.machines[platform as usize][usize::from(optimize)]);
        if let Some(machine) = *known {
            return Ok(machine);
        }
        let level = if optimize { CODE_LEVEL_DEFAULT } else { CODE_LEVEL_NONE };
        let mut target = null_mut();
        // SAFETY: the strings are C strings, and the target is used only if it was found.
        let machine = unsafe {
            checked(api, |message| {
                (api.LLVMGetTargetFromTriple)(platform.triple().as_ptr(), &mut target, message)
            })?;
            let [triple, processor, features] =
                [platform.triple(), platform.processor(), c""].map(CStr::as_ptr);
            let handle = (api.LLVMCreateTargetMachine)(
                target,
                triple,
                processor,
                features,
                level,
                RELOCATION_PIC,
                CODE_MODEL_SMALL,
            );
            Machine {
                handle,
                layout: (api.LLVMCreateTargetDataLayout)(handle),
                triple: platform.triple(),
            }
        };
        Ok(*known.insert(machine))
    }
}

impl Context {
    fn new(api: &'static Api) -> Self {
        unsafe extern "C" fn report(diagnostic: Handle, diagnostics: *mut c_void) {
            // SAFETY: this is the pointer given below, which outlives its context.
            unsafe {
                let Diagnostics { api, errors } = &*diagnostics.cast::<Diagnostics>();
                if (api.LLVMGetDiagInfoSeverity)(diagnostic) == SEVERITY_ERROR {
                    errors
                        .borrow_mut()
                        .push(take_message(api, (api.LLVMGetDiagInfoDescription)(diagnostic)));
                }
            }
        }
        let diagnostics = Box::new(Diagnostics { api, errors: RefCell::default() });
        // SAFETY: `diagnostics` is dropped after the context is disposed of.
        unsafe {
            let context = Self { handle: (api.LLVMContextCreate)(), diagnostics };
            let diagnostics = (&raw const *context.diagnostics).cast_mut().cast();
            (api.LLVMContextSetDiagnosticHandler)(context.handle, report, diagnostics);
            context
        }
    }

    fn parse(&self, mut text: String, machine: Machine) -> Result<Module<'_>, String> {
        let api = self.diagnostics.api;
        let length = text.len();
        text.push('\0');
        const ENDS_IN_NUL: c_int = 1;
        let mut handle = null_mut();
        // SAFETY: the text ends in NUL and outlives the buffer, which the parser takes and frees.
        unsafe {
            let buffer = (api.LLVMCreateMemoryBufferWithMemoryRange)(
                text.as_ptr().cast(),
                length,
                c"flan".as_ptr(),
                ENDS_IN_NUL,
            );
            checked(api, |message| {
                (api.LLVMParseIRInContext)(self.handle, buffer, &mut handle, message)
            })?;
            (api.LLVMSetTarget)(handle, machine.triple.as_ptr());
            (api.LLVMSetModuleDataLayout)(handle, machine.layout);
        }
        Ok(Module { handle, context: self, machine })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its module, which goes with it, borrows it and so is no longer used.
        unsafe { (self.diagnostics.api.LLVMContextDispose)(self.handle) }
    }
}

impl Module<'_> {
    fn api(&self) -> &'static Api {
        self.context.diagnostics.api
    }

    fn verify(&self) -> Result<(), String> {
        let api = self.api();
        // SAFETY: the module is alive.
        unsafe {
            checked(api, |message| (api.LLVMVerifyModule)(self.handle, RETURN_STATUS, message))
        }
    }

    fn optimize(&self, pipeline: &CStr) -> Result<(), String> {
        let api = self.api();
        // SAFETY: the module and machine are alive, and an error's message is freed once.
        unsafe {
            let options = (api.LLVMCreatePassBuilderOptions)();
            (api.LLVMPassBuilderOptionsSetSLPVectorization)(options, 1);
            let error =
                (api.LLVMRunPasses)(self.handle, pipeline.as_ptr(), self.machine.handle, options);
            (api.LLVMDisposePassBuilderOptions)(options);
            if error.is_null() {
                return Ok(());
            }
            let message = (api.LLVMGetErrorMessage)(error);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            (api.LLVMDisposeErrorMessage)(message);
            Err(text)
        }
    }

    fn print(&self) -> Vec<u8> {
        let api = self.api();
        // SAFETY: the module is alive, and the message is new.
        unsafe { take_message(api, (api.LLVMPrintModuleToString)(self.handle)) }.into()
    }

    fn emit(&self) -> Result<Vec<u8>, String> {
        let (api, mut buffer) = (self.api(), null_mut());
        // SAFETY: the module and machine are alive, and the buffer is copied before it is freed.
        unsafe {
            checked(api, |message| {
                (api.LLVMTargetMachineEmitToMemoryBuffer)(
                    self.machine.handle,
                    self.handle,
                    OBJECT_FILE,
                    message,
                    &mut buffer,
                )
            })?;
            let object = slice::from_raw_parts(
                (api.LLVMGetBufferStart)(buffer),
                (api.LLVMGetBufferSize)(buffer),
            )
            .to_vec();
            (api.LLVMDisposeMemoryBuffer)(buffer);
            Ok(object)
        }
    }
}

/// Makes a call that returns nonzero when it fails.
///
/// # Safety
/// `call` must leave its argument alone or store a new message in it.
unsafe fn checked(api: &Api, call: impl FnOnce(*mut Message) -> c_int) -> Result<(), String> {
    let mut message = null_mut();
    let failed = call(&mut message) != 0;
    // SAFETY: the caller's promise.
    let text = (!message.is_null()).then(|| unsafe { take_message(api, message) });
    if failed { Err(text.unwrap_or_default()) } else { Ok(()) }
}

/// # Safety
/// `message` must be a string that LLVM has made for its caller to free.
unsafe fn take_message(api: &Api, message: Message) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        (api.LLVMDisposeMessage)(message);
        text
    }
}

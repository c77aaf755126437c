//! The part of LLVM's C API that this backend calls.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;

/// Any of LLVM's opaque objects.
pub type Handle = *mut c_void;
pub type Message = *mut c_char;

macro_rules! functions {
    ($(fn $name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            pub version: String,
            pub has_aarch64: bool,
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            fn bind(library: &Library, version: String) -> Result<Self, libloading::Error> {
                // SAFETY: these are the types in LLVM's headers, from version 15 on.
                unsafe { Ok(Self { version, has_aarch64: false, $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    fn LLVMInitializeX86TargetInfo();
    fn LLVMInitializeX86Target();
    fn LLVMInitializeX86TargetMC();
    fn LLVMInitializeX86AsmPrinter();
    fn LLVMInstallFatalErrorHandler(extern "C" fn(*const c_char));
    fn LLVMParseCommandLineOptions(c_int, *const *const c_char, *const c_char);
    fn LLVMDisposeMessage(Message);

    fn LLVMGetTargetFromTriple(*const c_char, *mut Handle, *mut Message) -> c_int;
    fn LLVMCreateTargetMachine(Handle, *const c_char, *const c_char, *const c_char, c_int, c_int, c_int) -> Handle;
    fn LLVMCreateTargetDataLayout(Handle) -> Handle;
    fn LLVMTargetMachineEmitToMemoryBuffer(Handle, Handle, c_int, *mut Message, *mut Handle) -> c_int;

    fn LLVMContextCreate() -> Handle;
    fn LLVMContextDispose(Handle);
    fn LLVMContextSetDiagnosticHandler(Handle, unsafe extern "C" fn(Handle, *mut c_void), *mut c_void);
    fn LLVMGetDiagInfoSeverity(Handle) -> c_int;
    fn LLVMGetDiagInfoDescription(Handle) -> Message;

    fn LLVMCreateMemoryBufferWithMemoryRange(*const c_char, usize, *const c_char, c_int) -> Handle;
    fn LLVMGetBufferStart(Handle) -> *const u8;
    fn LLVMGetBufferSize(Handle) -> usize;
    fn LLVMDisposeMemoryBuffer(Handle);

    fn LLVMParseIRInContext(Handle, Handle, *mut Handle, *mut Message) -> c_int;
    fn LLVMSetTarget(Handle, *const c_char);
    fn LLVMSetModuleDataLayout(Handle, Handle);
    fn LLVMVerifyModule(Handle, c_int, *mut Message) -> c_int;
    fn LLVMPrintModuleToString(Handle) -> Message;

    fn LLVMCreatePassBuilderOptions() -> Handle;
    fn LLVMPassBuilderOptionsSetSLPVectorization(Handle, c_int);
    fn LLVMDisposePassBuilderOptions(Handle);
    fn LLVMRunPasses(Handle, *const c_char, Handle, Handle) -> Handle;
    fn LLVMGetErrorMessage(Handle) -> Message;
    fn LLVMDisposeErrorMessage(Message);
}

impl Api {
    /// Opens a libLLVM, for good, and readies its targets.
    pub fn open(name: &OsStr) -> Result<Self, String> {
        let describe = |error: libloading::Error| {
            std::error::Error::source(&error).unwrap_or(&error).to_string()
        };
        // SAFETY: libLLVM's constructors only register its options.
        let library = unsafe { Library::new(name) }.map_err(describe)?;
        // Even one that is refused stays: its destructors are not written for unloading.
        let library = Box::leak(Box::new(library));
        let version = version(library).ok_or("it is not libLLVM 15 or later")?;
        let mut api = Self::bind(library, version).map_err(describe)?;
        // SAFETY: this happens once, before any other use of the library.
        unsafe {
            (api.LLVMInitializeX86TargetInfo)();
            (api.LLVMInitializeX86Target)();
            (api.LLVMInitializeX86TargetMC)();
            (api.LLVMInitializeX86AsmPrinter)();
            api.has_aarch64 =
                ["TargetInfo", "Target", "TargetMC", "AsmPrinter"].iter().all(|part| {
                    let name = format!("LLVMInitializeAArch64{part}");
                    library
                        .get::<unsafe extern "C" fn()>(name.as_str())
                        .map(|start| start())
                        .is_ok()
                });
            (api.LLVMInstallFatalErrorHandler)(fatal_error);
            if api.version == "15" {
                // It may move a probing prologue between a comparison and its branch, where the
                // prologue destroys the flags.
                let options = [c"flan", c"-enable-shrink-wrap=false"].map(CStr::as_ptr);
                (api.LLVMParseCommandLineOptions)(
                    options.len() as c_int,
                    options.as_ptr(),
                    ptr::null(),
                );
            }
        }
        Ok(api)
    }
}

/// `LLVMGetVersion` came in version 16, and the switch for opaque pointers in 15.
fn version(library: &Library) -> Option<String> {
    type GetVersion = unsafe extern "C" fn(&mut c_uint, &mut c_uint, &mut c_uint);
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: the first has this type in LLVM's headers, and the second is not called.
    unsafe {
        let Ok(get_version) = library.get::<GetVersion>("LLVMGetVersion") else {
            return library.get::<Handle>("LLVMContextSetOpaquePointers").ok().map(|_| "15".into());
        };
        get_version(&mut major, &mut minor, &mut patch);
    }
    Some(format!("{major}.{minor}.{patch}"))
}

extern "C" fn fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    super::abandon_worker(unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned());
}

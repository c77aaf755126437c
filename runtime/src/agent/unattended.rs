//! Running a dev build as a plain build runs: to its end, with nobody to change it or to stop it.

use std::ffi::{CString, OsString};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::RegistryKey;
use super::modules::{INSTALLER_SYMBOL, Modules};
use super::registry::registry;
use crate::native::process::flan_run_main;
use crate::native::threading::presence;

static INSTALLER: OnceLock<extern "C" fn()> = OnceLock::new();

/// Gives the program's exit status, unless it ends the process itself. `arguments` begins with the
/// program's name.
pub fn run_unattended(image: &[u8], arguments: &[OsString]) -> Result<i32, String> {
    // C may call into it until the process ends.
    let modules: &mut Modules = Box::leak(Box::new(Modules::new(false)));
    let program = modules.load(image)?;
    let installer = modules.symbol(program, INSTALLER_SYMBOL).ok_or("it is not a dev build")?;
    // SAFETY: an installer takes and gives nothing.
    INSTALLER.get_or_init(|| unsafe { mem::transmute::<usize, extern "C" fn()>(installer) });

    let arguments = arguments.iter().map(|argument| CString::new(argument.as_bytes()));
    let arguments: Vec<_> =
        arguments.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    let pointers = Vec::from_iter(arguments.iter().map(|argument| argument.as_ptr()));
    // SAFETY: those are that many C strings.
    Ok(unsafe { flan_run_main(pointers.len() as i32, pointers.as_ptr(), start) })
}

extern "C" fn start() -> i32 {
    // Nobody will ever ask this thread anything, so it need not check in after each call of C.
    presence::own().is_calm.store(1, Relaxed);
    INSTALLER.wait()();
    let main = registry().body(&RegistryKey::MAIN);
    // SAFETY: that cell holds a function that gives the status.
    main.map_or(0, |main| unsafe { mem::transmute::<usize, extern "C" fn() -> i32>(main) }())
}

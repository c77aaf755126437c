//! `flan run`: loads the program into this process, and gives it the main thread.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use flan_linker::{Library, Scope};
use flan_session::{Artifact, Timings};
use flan_syntax::Report;

use crate::arguments::{Options, Run};
use crate::compile::timed_then;

type Main = unsafe extern "C" fn(c_int, *const *const c_char) -> c_int;

pub fn run(options: &Options, Run { file, arguments, .. }: Run) -> Result<ExitCode, Report> {
    let build = |timings: &mut Timings| {
        let compiler = timings.time("backend", || options.compiler())?;
        compiler.build(&file, Artifact::Image, timings)
    };
    // C's constructors may set up the thread that they run on, so it is the program's.
    let (library, uses_c) = timed_then(options, build, |product, timings| {
        let library = timings.time("load", || {
            flan_linker::restart_if_short_of_thread_room(&product.bytes);
            let library = Library::load(&product.bytes, Scope::Local);
            library.inspect(|it| it.name_functions_if_under_perf(&product.bytes))
        });
        Ok((library.map_err(Report::plain)?, product.uses_c))
    })?;
    let main = library
        .symbol("main")
        .ok_or_else(|| Report::plain("the backend's object does not define `main`"))?;

    let words = [file.into_os_string()].into_iter().chain(arguments);
    let words: Vec<_> =
        words.map(|word| CString::new(word.into_vec()).expect("it came from C")).collect();
    let pointers: Vec<_> =
        words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    if !uses_c {
        // SAFETY: the program cannot start a thread, and the compiler's have no more work.
        unsafe { flan_runtime::guard::assume_one_writer() };
    }
    // SAFETY: the compiler gives `main` C's type. What the program then does is up to the user.
    let status = unsafe {
        std::mem::transmute::<*mut c_void, Main>(main.as_ptr())(
            words.len() as c_int,
            pointers.as_ptr(),
        )
    };
    // C's exit handlers and other threads may still use the program and its arguments.
    std::process::exit(status)
}

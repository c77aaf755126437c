//! Runs libLLVM, on threads of its own.
//!
//! LLVM ends the process after a fatal error unless its handler never returns, and nothing may
//! unwind through it. So each compilation goes to a worker, which reports such an error and then
//! sleeps for good. Workers also give LLVM a deep stack, and keep their target machines.

mod api;
mod locate;
mod session;

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{process, thread};

use flan_plugin_api::Output;

use crate::target::Platform;
use api::Api;
use session::Session;

/// Only the pages that are used take memory.
const STACK_SIZE: usize = 256 << 20;

static API: LazyLock<Result<Api, String>> = LazyLock::new(locate::open);
/// Each with the process that it is in, since a forked child has none of its parent's threads.
static IDLE_WORKERS: Mutex<Vec<(u32, Sender<Job>)>> = Mutex::new(Vec::new());

thread_local! {
    /// Who waits for this worker.
    static CLIENT: RefCell<Option<SyncSender<Outcome>>> = const { RefCell::new(None) };
}

/// What to do with a module's text.
#[derive(Clone, Copy)]
pub struct Recipe {
    pub platform: Platform,
    /// The optimiser's passes, if it is to run.
    pub pipeline: Option<&'static CStr>,
    pub output: Output,
}

struct Job {
    text: String,
    recipe: Recipe,
    client: SyncSender<Outcome>,
}

enum Outcome {
    Finished(Result<Vec<u8>, String>),
    Fatal(String),
}

fn api() -> Result<&'static Api, String> {
    API.as_ref().map_err(Clone::clone)
}

pub fn version() -> Result<String, String> {
    Ok(format!("LLVM {}", api()?.version))
}

/// Says what to install, unless the libLLVM in use can compile for `platform`.
pub fn check(platform: Platform) -> Result<(), String> {
    /// Before this one, LLVM lets a large frame jump the stack's guard on AArch64.
    const FIRST_FOR_AARCH64: u32 = 18;
    let api = api()?;
    let major = api.version.split('.').next().and_then(|major| major.parse().ok());
    if platform == Platform::Aarch64Linux && !(api.has_aarch64 && major >= Some(FIRST_FOR_AARCH64))
    {
        return Err(format!(
            "{} needs libLLVM {FIRST_FOR_AARCH64} or later with its AArch64 target, and the one in use is \
             {}: install a package such as libllvm19, or set FLAN_LIBLLVM",
            platform.target(),
            api.version
        ));
    }
    Ok(())
}

pub fn compile(text: String, recipe: Recipe) -> Result<Vec<u8>, String> {
    check(recipe.platform)?;
    let api = api()?;
    let idle_workers = || IDLE_WORKERS.lock().unwrap_or_else(PoisonError::into_inner);
    let process = process::id();
    let idle = idle_workers().pop_if(|(owner, _)| *owner == process);
    let worker = idle.map_or_else(|| start_worker(api), |(_, worker)| Ok(worker))?;
    let (client, outcome) = mpsc::sync_channel(1);
    worker.send(Job { text, recipe, client }).expect("an idle worker waits for jobs");
    let result = match outcome.recv().expect("a worker answers") {
        Outcome::Finished(result) => {
            idle_workers().push((process, worker));
            result
        }
        Outcome::Fatal(message) => Err(message),
    };
    result.map_err(|message| format!("LLVM {} failed: {}", api.version, message.trim_end()))
}

fn start_worker(api: &'static Api) -> Result<Sender<Job>, String> {
    let (jobs, inbox) = mpsc::channel();
    let builder = thread::Builder::new().name("llvm".into()).stack_size(STACK_SIZE);
    builder
        .spawn(move || work(api, &inbox))
        .map_err(|error| format!("cannot start a thread for LLVM: {error}"))?;
    Ok(jobs)
}

fn work(api: &'static Api, inbox: &Receiver<Job>) {
    let mut session = Session::new(api);
    for Job { text, recipe, client } in inbox {
        CLIENT.set(Some(client));
        answer(Outcome::Finished(session.compile(text, recipe)));
    }
}

/// Whether there was a client to answer.
fn answer(outcome: Outcome) -> bool {
    CLIENT.take().is_some_and(|client| client.send(outcome).is_ok())
}

/// Returns only if the error is not a worker's, but that of a program that uses LLVM itself.
fn abandon_worker(message: String) {
    if answer(Outcome::Fatal(message)) {
        loop {
            thread::park();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_process_survives_every_kind_of_error() {
        let recipe =
            Recipe { platform: Platform::X86Linux, pipeline: None, output: Output::OBJECT };
        let compile = |text: &str| compile(text.into(), recipe);
        let foreign = "declare void @llvm.aarch64.hint(i32)
            define void @f() { call void @llvm.aarch64.hint(i32 0)  ret void }";
        let warned = "declare void @g() \"dontcall-error\"=\"not this one\"
            define void @f() { call void @g()  ret void }";
        for (text, expected) in [
            ("nonsense", "expected top-level entity"),
            (foreign, "Cannot select"),
            (warned, "not this one"),
        ] {
            let message = compile(text).unwrap_err();
            assert!(message.contains(expected), "{message}");
            assert!(compile("define void @f() { ret void }").unwrap().starts_with(b"\x7fELF"));
        }
    }
}

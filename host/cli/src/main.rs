//! The `flan` command. `arguments` says what it takes, and [`execute`] hands each command to the
//! crate that does the work.

#![deny(unsafe_code)]

mod arguments;
mod backends;
mod compile;
mod doc;
mod format;
mod run;
mod targets;
mod terminal;
mod tools;

use std::process::ExitCode;

use flan_backend_llvm as _;
use flan_backend_x86 as _;
use flan_syntax::Report;

use arguments::{Arguments, Command};

/// The compiler makes many small allocations on several threads, and glibc's allocator spends a
/// quarter of a large build on them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The runtime and the agent, for `flan dev --host` to put in another program's process.
static AGENT: &[u8] = flan_embed::shared_library!(flan_agent);

fn main() -> ExitCode {
    terminal::explain_panics();
    execute(Arguments::from_command_line()).unwrap_or_else(|report| terminal::fail(&report))
}

fn execute(Arguments { options, command }: Arguments) -> Result<ExitCode, Report> {
    match command {
        Command::Run(run) if run.dev_build => {
            Ok(flan_daemon::run_to_completion(options.compiler()?, &run.file, run.arguments))
        }
        Command::Run(run) => run::run(&options, run),
        Command::Build(build) => compile::build(&options, &build),
        Command::Check(check) => compile::check(&options, &check),
        Command::Doc(doc) => doc::doc(&options, &doc),
        Command::Expand { file } => compile::expand(&options, &file),
        Command::Dev(dev) => Ok(flan_daemon::dev(dev, options.compiler()?, AGENT)),
        Command::DevChild(child) => Ok(flan_daemon::dev_child(child)),
        Command::Eval(eval) => Ok(flan_daemon::eval(eval)),
        Command::Repl(repl) => Ok(flan_daemon::repl(repl, options.as_typed())),
        Command::Test(test) => Ok(flan_daemon::test(test, || options.compiler())),
        Command::Inspect(inspect) => Ok(flan_daemon::inspect(inspect)),
        Command::Trace(trace) => Ok(flan_daemon::trace("trace", trace)),
        Command::Untrace(trace) => Ok(flan_daemon::trace("untrace", trace)),
        Command::Watch(watch) => Ok(flan_daemon::watch(watch)),
        Command::Heap(heap) => Ok(flan_daemon::heap(heap)),
        Command::Profile(profile) => Ok(flan_daemon::profile(profile)),
        Command::Reload(reload) => Ok(flan_daemon::reload(reload, || options.compiler())),
        Command::Fmt(fmt) => Ok(format::format(&fmt)),
        Command::Bindgen(bindgen) => tools::bindgen(&options, bindgen),
        Command::Backends(backends) => backends::backends(&options, backends),
        Command::Targets(targets) => targets::targets(&targets),
        Command::Lsp { confined } => tools::language_server(&options, confined),
        Command::Manual => tools::manual(),
        Command::Cache(cache) => tools::cache(cache),
        Command::Completions { shell } => tools::completions(shell),
    }
}

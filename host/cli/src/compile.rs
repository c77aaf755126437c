//! `flan build`, `flan check` and `flan expand`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use flan_session::{Artifact, Library, Linkage, Product, STACK_SIZE, Timings};
use flan_syntax::Report;

use crate::arguments::{Build, Check, Emit, MessageFormat, Options};
use crate::terminal;

/// Runs the compiler on a stack that is large enough, and prints its timings if they are wanted.
pub fn timed<T: Send>(
    options: &Options,
    work: impl FnOnce(&mut Timings) -> Result<T, Report> + Send,
) -> Result<T, Report> {
    timed_then(options, work, |result, _| Ok(result))
}

/// As [`timed`], with a last step that runs on this thread.
pub fn timed_then<T: Send, U>(
    options: &Options,
    work: impl FnOnce(&mut Timings) -> Result<T, Report> + Send,
    then: impl FnOnce(T, &mut Timings) -> Result<U, Report>,
) -> Result<U, Report> {
    let mut timings = Timings::default();
    let result = flan_daemon::with_progress(|progress| {
        timings.progress = progress;
        on_large_stack(|| work(&mut timings))
    });
    let result = result.and_then(|done| then(done, &mut timings));
    if options.timings {
        write!(std::io::stderr(), "{timings}").ok();
    }
    result
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, Report> + Send) -> Result<T, Report> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_SIZE);
        // The threads that it starts inherit this, and some last into `flan run`'s program.
        let thread =
            flan_runtime::guard::BlockedSignals::during(|| builder.spawn_scoped(scope, work));
        let thread = thread.map_err(|error| {
            Report::plain(format!("cannot start the compiler's thread: {error}"))
        })?;
        thread.join().unwrap_or_else(|_| {
            Err(Report::plain("the compiler failed on this program, which is a bug in Flan"))
        })
    })
}

pub fn build(options: &Options, Build { file, output, emit }: &Build) -> Result<ExitCode, Report> {
    let stem = Path::new(file.file_stem().unwrap_or_default());
    let output = output.clone().or_else(|| match emit {
        Emit::Exe if options.other_target().is_some_and(|name| name.ends_with("-windows")) => {
            Some(stem.with_added_extension("exe"))
        }
        Emit::Exe => Some(stem.into()),
        Emit::Shared => Some(format!("lib{}.so", stem.display()).into()),
        Emit::Static => Some(format!("lib{}.a", stem.display()).into()),
        Emit::Obj => Some(stem.with_added_extension("o")),
        Emit::Ir | Emit::MacroIr | Emit::Asm | Emit::BackendIr | Emit::LlvmIr => None,
    });
    let artifact = match (emit, &output) {
        (Emit::Exe, Some(path)) => Artifact::Executable(path),
        (Emit::Shared, Some(path)) => Artifact::Library(Library { path, linkage: Linkage::Shared }),
        (Emit::Static, Some(path)) => Artifact::Library(Library { path, linkage: Linkage::Static }),
        (Emit::Exe | Emit::Shared | Emit::Static | Emit::Obj, _) => Artifact::Object,
        (Emit::Ir, _) => Artifact::Ir,
        (Emit::MacroIr, _) => Artifact::MacroIr,
        (Emit::Asm, _) => Artifact::Assembly,
        (Emit::BackendIr | Emit::LlvmIr, _) => Artifact::BackendIr,
    };
    let product = timed(options, |timings| {
        let compiler =
            timings.time("backend", || options.portable_compiler(*emit == Emit::LlvmIr))?;
        // The machine code is the only form of its own that some backends have.
        let shows_code = *emit == Emit::BackendIr && !compiler.has_backend_ir();
        compiler.build(file, if shows_code { Artifact::Assembly } else { artifact }, timings)
    })?;
    let is_written = matches!(emit, Emit::Exe | Emit::Shared | Emit::Static);
    match output.filter(|path| path != Path::new("-")) {
        _ if is_written => Ok(ExitCode::SUCCESS),
        Some(path) => write_whole(&product, path),
        None => terminal::print(product.bytes),
    }
}

/// Replaces a file at once, so that a failure leaves the old one whole.
fn write_whole(product: &Product, path: PathBuf) -> Result<ExitCode, Report> {
    Product::protect(&product.sources, &path)?;
    flan_linker::write_output(&path, &product.bytes, 0o666).map_err(Report::plain)?;
    Ok(ExitCode::SUCCESS)
}

pub fn check(
    options: &Options,
    Check { file, message_format }: &Check,
) -> Result<ExitCode, Report> {
    let (Ok(report) | Err(report)) =
        timed(options, |timings| options.checker()?.check(file, timings));
    match message_format {
        MessageFormat::Human if report.messages.is_empty() => {}
        MessageFormat::Human => terminal::show(&report),
        MessageFormat::Json => {
            let line = |message| serde_json::to_string(message).expect("it is plain data") + "\n";
            terminal::print(report.messages.iter().map(line).collect::<String>())?;
        }
    }
    Ok(if report.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn expand(options: &Options, file: &Path) -> Result<ExitCode, Report> {
    terminal::print(timed(options, |timings| options.checker()?.expand(file, timings))?)
}

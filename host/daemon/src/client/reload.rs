//! `flan reload`: building a redefinition module without a daemon, and handing one to a daemon.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use flan_session::Compiler;
use flan_syntax::Report;

use super::connection::Connection;
use crate::bencode::Message;
use crate::server::with_compiler_stack;
use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct ReloadArgs {
    /// The program, as it is running
    #[arg(required_unless_present = "module", requires_all = ["changes", "output"])]
    file: Option<PathBuf>,
    /// A file of new definitions for it
    changes: Option<PathBuf>,
    /// Where to write the module
    #[arg(short, long, value_name = "MODULE.so")]
    output: Option<PathBuf>,
    /// Hand this module to a running program instead
    #[arg(long, value_name = "MODULE.so", conflicts_with_all = ["file", "output"])]
    module: Option<PathBuf>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH", conflicts_with = "file")]
    socket: Option<PathBuf>,
}

/// `compiler` is called only if there is something to build.
pub fn reload(args: ReloadArgs, compiler: impl FnOnce() -> Result<Compiler, Report>) -> ExitCode {
    terminal::conclude(match args {
        ReloadArgs { module: Some(module), socket, .. } => hand_over(&module, socket.as_deref()),
        ReloadArgs { file: Some(file), changes: Some(changes), output: Some(output), .. } => {
            compiler().and_then(|compiler| build(compiler, &file, &changes, &output))
        }
        _ => unreachable!("clap requires one or the other"),
    })
}

fn hand_over(module: &Path, socket: Option<&Path>) -> Result<ExitCode, Report> {
    let bytes = fs::read(module)
        .map_err(|error| Report::plain(format!("cannot read {}: {error}", module.display())))?;
    Connection::find(socket)?.perform(Message::of("op", "load-module").with("module", bytes))
}

fn build(
    compiler: Compiler,
    file: &Path,
    changes: &Path,
    output: &Path,
) -> Result<ExitCode, Report> {
    let is_output = |source: &Path| {
        fs::canonicalize(output).is_ok_and(|output| fs::canonicalize(source).ok() == Some(output))
    };
    if is_output(file) || is_output(changes) || output.extension() == Some("flan".as_ref()) {
        return Err(Report::plain(format!(
            "cannot write {}: it is a source file",
            output.display()
        )));
    }
    let (image, mut timings) =
        with_compiler_stack(|| flan_session::build_reload(compiler, file, changes))?;
    let start = Instant::now();
    flan_linker::write_output(output, &image, 0o777).map_err(Report::plain)?;
    timings.push(("write", start.elapsed()));

    let total = timings.iter().map(|&(_, time)| time).sum::<Duration>();
    for (phase, time) in timings.into_iter().chain([("total", total)]) {
        terminal::write_output(&format!("{phase:<10}{:>9.3} ms\n", time.as_secs_f64() * 1e3));
    }
    Ok(ExitCode::SUCCESS)
}

//! The `flan dev` command: from its options to a running daemon, and how that ends.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use flan_linker::restart_if_short_of_thread_room;
use flan_runtime::agent;
use flan_runtime::guard::BlockedSignals;
use flan_session::{Change, Compiler, Live};
use flan_syntax::Report;
use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::server::{self, Daemon, Endpoints, Host, Settings, Watcher, with_compiler_stack};
use crate::{process, terminal, with_progress};

#[derive(Debug, clap::Args)]
pub struct DevArgs {
    /// The program. Without one, the daemon starts empty
    file: Option<PathBuf>,
    /// Run the program in a child process, which the daemon outlives
    #[arg(long)]
    two_process: bool,
    /// Make the file a live library, and run this program, which links or opens that
    #[arg(long, value_name = "PROGRAM", requires_all = ["file", "output"])]
    host: Option<OsString>,
    /// Where to write the live library, with its C header beside it
    #[arg(short, long, value_name = "LIBRARY", requires = "host")]
    output: Option<PathBuf>,
    /// Where to listen [default: in a new private directory]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Also listen on this loopback TCP port, for this user alone; 0 picks a free one
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Do not apply source files when they are saved
    #[arg(long)]
    no_watch: bool,
    /// Started by `flan repl`: end when it does, and leave it to describe the break loop
    #[arg(long, hide = true)]
    for_repl: bool,
    /// The program's arguments, or the host's
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// Runs the daemon, and returns only if it cannot start. Call it on the main thread, which a
/// merged program is given. `agent` is the shared library that goes into a host.
pub fn dev(args: DevArgs, compiler: Compiler, agent: &'static [u8]) -> ExitCode {
    terminal::conclude(serve(args, compiler, agent))
}

fn serve(args: DevArgs, compiler: Compiler, agent: &'static [u8]) -> Result<ExitCode, Report> {
    terminal::keep();
    end_cleanly(args.for_repl, args.host.is_some()).map_err(Report::plain)?;
    let here = std::env::current_dir()
        .map_err(|error| Report::plain(format!("cannot find the working directory: {error}")))?;
    let file = here.join(args.file.as_deref().unwrap_or("nameless".as_ref()));
    let library = args.output.map(|output| here.join(output));
    let mut settings = Settings {
        directory: here,
        backend: compiler.backend_name().to_owned(),
        two_process: args.two_process || args.host.is_some(),
        host: None,
        describe_stops: !args.for_repl,
        agent: agent::Settings {
            arguments: command_line(args.file.as_deref(), args.arguments.clone()),
            debug: compiler.debug(),
        },
    };
    let watcher = (!args.no_watch)
        .then(|| BlockedSignals::during(Watcher::new))
        .transpose()
        .map_err(|error| {
            Report::plain(format!("cannot watch files: {error}; `--no-watch` runs without"))
        })?;
    let (mut live, program) = compile(compiler, args.file.as_deref(), library.is_some())?;
    if library.is_none() {
        restart_if_short_of_thread_room(program.definitions.as_deref().unwrap_or_default());
    }

    let directory = file.parent().unwrap_or(&file);
    let endpoints =
        Endpoints::open(directory, args.socket.as_deref(), args.port).map_err(Report::plain)?;
    // Only now is it known that no other daemon has the library.
    if let Some((program, library)) = args.host.zip(library) {
        let (variable, arguments) = (Host::new_variable(), args.arguments);
        let exports = with_compiler_stack(|| live.write_library(&library, &variable))?;
        settings.host = Some(Host { program, arguments, library, variable, exports, agent });
    }
    Daemon::new(settings, live).serve(endpoints, program, watcher)
}

fn compile(
    compiler: Compiler,
    file: Option<&Path>,
    has_host: bool,
) -> Result<(Live, Change), Report> {
    with_progress(|progress| {
        with_compiler_stack(|| Live::start(compiler, file, has_host, progress))
    })
}

/// Arranges that no file or child is left behind, however the process is asked to end.
fn end_cleanly(with_parent: bool, has_host: bool) -> std::io::Result<()> {
    extern "C" fn clean_up() {
        if !agent::is_forked_child() {
            server::remove_files();
            server::child::kill();
        }
    }
    process::at_exit(clean_up);
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let builder = std::thread::Builder::new().name("flan-signals".into());
    BlockedSignals::during(|| {
        builder.spawn(move || {
            for signal in &mut signals {
                if has_host {
                    server::child::end_by(signal);
                }
                clean_up();
                signal_hook::low_level::emulate_default_handler(signal).ok();
            }
        })
    })?;
    if with_parent {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    Ok(())
}

/// Runs a dev build of `file` as `flan run` would run a plain one, with no daemon.
pub fn run_to_completion(compiler: Compiler, file: &Path, arguments: Vec<OsString>) -> ExitCode {
    let started = compile(compiler, Some(file), false);
    terminal::conclude(started.and_then(|(_live, program)| {
        let image = program.definitions.unwrap_or_default();
        restart_if_short_of_thread_room(&image);
        program.types.register();
        let status = agent::run_unattended(&image, &command_line(Some(file), arguments));
        Ok(ExitCode::from(status.map_err(Report::plain)? as u8))
    }))
}

fn command_line(file: Option<&Path>, arguments: Vec<OsString>) -> Vec<OsString> {
    let name = file.map_or("flan".into(), |file| file.as_os_str().to_owned());
    [name].into_iter().chain(arguments).collect()
}

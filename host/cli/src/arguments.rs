//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use flan_daemon::{
    ChildArgs, DevArgs, EvalArgs, HeapArgs, InspectArgs, ProfileArgs, ReloadArgs, ReplArgs,
    TestArgs, TraceArgs, WatchArgs,
};
use flan_plugin_api::{Capabilities, Cpu, Settings, Target};
use flan_session::Compiler;
use flan_syntax::Report;

use crate::backends::Backends;

#[derive(Parser)]
#[command(name = "flan", version, about, after_help = "`flan FILE` is short for `flan run FILE`.")]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

/// Of these, the last one given counts.
const BACKEND_OPTIONS: [&str; 3] = ["backend", "x86", "llvm"];

#[derive(Args)]
#[command(next_help_heading = "Compiler options")]
pub struct Options {
    /// The backend, by name or by the path of its plugin [default: x86, or llvm with --release]
    #[arg(long, global = true, value_name = "NAME|PATH", overrides_with_all = BACKEND_OPTIONS)]
    backend: Option<String>,
    /// Short for --backend=x86
    #[arg(long, global = true, overrides_with_all = BACKEND_OPTIONS)]
    x86: bool,
    /// Short for --backend=llvm
    #[arg(long, global = true, overrides_with_all = BACKEND_OPTIONS)]
    llvm: bool,
    /// An option for the backend; `flan backends` lists them
    #[arg(short = 'B', long = "backend-option", global = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
    /// The system to build for; `flan targets` lists them. The backend is then llvm, unless one is named
    #[arg(long, global = true)]
    target: Option<String>,
    /// Spend time on faster code
    #[arg(long, global = true)]
    release: bool,
    /// The oldest processor to run on [default: x86-64-v2 for build, otherwise native]
    #[arg(long, global = true, value_enum)]
    cpu: Option<Processor>,
    /// Add DWARF debug information
    #[arg(long, global = true)]
    debug: bool,
    /// Leave out the checks of indices
    #[arg(long, global = true)]
    no_bounds_checks: bool,
    /// Make any use of freed, moved or reset memory an error, at that use
    #[arg(long, global = true)]
    check_memory: bool,
    /// Look in DIR for an import that is not beside its importer, before the folders in FLAN_PATH
    #[arg(short = 'I', long, global = true, value_name = "DIR")]
    import_path: Vec<PathBuf>,
    /// Print how long each phase took
    #[arg(long, global = true)]
    pub timings: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it needs the form key=value")?;
    Ok((key.into(), value.into()))
}

#[derive(Clone, Copy, ValueEnum)]
enum Processor {
    /// Any with SSE4.2
    #[value(name = "x86-64-v2")]
    V2,
    /// Any with AVX2
    #[value(name = "x86-64-v3")]
    V3,
    /// The later of those two that this machine can run
    Native,
}

impl From<Processor> for Cpu {
    fn from(processor: Processor) -> Self {
        match processor {
            Processor::V2 => Self::V2,
            Processor::V3 => Self::V3,
            Processor::Native => Self::native(),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile a program and run it
    Run(Run),
    /// Compile a program to a stand-alone executable
    Build(Build),
    /// Report every error and warning in a program
    Check(Check),
    /// Print a module's manual, or the entry of a name, as Markdown
    Doc(Doc),
    /// Run the tests that `deftest` defines
    Test(TestArgs),
    /// Print a file after macro expansion
    Expand {
        /// The file to expand
        file: PathBuf,
    },
    /// Run a program live, and take changes from editors and saved files
    Dev(DevArgs),
    #[command(hide = true)]
    DevChild(ChildArgs),
    /// Send code to a live program
    Eval(EvalArgs),
    /// Talk to a live program, starting one if there is none
    Repl(ReplArgs),
    /// List the parts of a value of a live program
    Inspect(InspectArgs),
    /// Show the calls and results of a live program's functions
    Trace(TraceArgs),
    /// Stop tracing those functions, or all
    Untrace(TraceArgs),
    /// Show the values of expressions at each frame of a live program where they change
    Watch(WatchArgs),
    /// Count a live program's blocks by type and by place, and their growth since the last time
    Heap(HeapArgs),
    /// Sample a live program, and show its time by function
    Profile(ProfileArgs),
    /// Build a redefinition module, or hand one to a live program
    Reload(ReloadArgs),
    /// Fix the indentation and spacing of source files
    Fmt(Fmt),
    /// Print what a C header declares, as a Flan module
    Bindgen(Bindgen),
    /// List the backends, check one, or start a new one
    Backends(Backends),
    /// List the systems that can be built for, and what is missing for each
    Targets(Targets),
    /// Serve the Language Server Protocol on the standard streams
    Lsp {
        /// Be the process that `flan lsp` starts to check files
        #[arg(long, hide = true)]
        confined: bool,
    },
    /// Manage the cache of compiled macros and imported headers
    #[command(subcommand)]
    Cache(Cache),
    /// Print the manual page, as roff
    #[command(hide = true)]
    Manual,
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Run {
    /// The file that defines `main`
    pub file: PathBuf,
    /// Compile as `flan dev` does, and run to the end with no daemon
    #[arg(long, hide = true)]
    pub dev_build: bool,
    /// The program's arguments; put `--` first if one starts with a dash
    #[arg(value_name = "ARGS")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct Build {
    /// The file that defines `main`, or a library's exports
    pub file: PathBuf,
    /// Where to write it [default: named after FILE for exe, shared, static and obj; otherwise standard output]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// What to make
    #[arg(long, value_enum, default_value_t = Emit::Exe)]
    pub emit: Emit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// An executable
    Exe,
    /// A shared library of the exports, with its C header beside it
    Shared,
    /// A static library of the exports, with its C header beside it
    Static,
    /// A relocatable object, without the runtime
    Obj,
    /// The IR that the backend is given
    Ir,
    /// The IR of each macro's module
    MacroIr,
    /// The backend's machine code, disassembled
    Asm,
    /// The backend's own intermediate form, or its assembly if it has none
    BackendIr,
    /// LLVM's IR
    LlvmIr,
}

#[derive(Args)]
pub struct Bindgen {
    /// A path, or a name that is in the system's or the given folders
    pub header: String,
    /// A folder in which to look for headers
    #[arg(long, value_name = "DIR")]
    pub include: Vec<String>,
    /// A macro to define first
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    pub define: Vec<String>,
    /// A pkg-config package, whose flags and libraries are used
    #[arg(long, value_name = "NAME")]
    pub package: Vec<String>,
}

#[derive(Args)]
pub struct Check {
    /// The file to check, with all that it imports. It needs no `main`
    pub file: PathBuf,
    /// With json, each error or warning is one line on standard output
    #[arg(long, value_enum, default_value_t = MessageFormat::Human)]
    pub message_format: MessageFormat,
}

#[derive(Args)]
pub struct Doc {
    /// A file, a module such as std:math, or one of Flan's names [default: list those names]
    #[arg(value_name = "FILE|NAME", allow_hyphen_values = true)]
    pub subject: Option<String>,
    /// A name, as code in that file would write it
    #[arg(allow_hyphen_values = true)]
    pub name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum MessageFormat {
    Human,
    Json,
}

#[derive(Args)]
pub struct Fmt {
    /// Change nothing: list the files that would change, and exit 1 if there are any
    #[arg(long)]
    pub check: bool,
    /// Each is rewritten in place; `-` formats standard input to standard output
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Targets {
    /// Print the list as JSON
    #[arg(long)]
    pub json: bool,
    /// Write each other target's runtime into DIR, as the release archive has them in lib/flan
    #[arg(long, value_name = "DIR", conflicts_with = "json")]
    pub write_runtimes: Option<PathBuf>,
}

#[derive(Clone, Copy, Subcommand)]
pub enum Cache {
    /// Delete every cached module
    Clean,
}

impl Arguments {
    /// Exits with status 2 on a usage error.
    pub fn from_command_line() -> Self {
        let words: Vec<_> = std::env::args_os().collect();
        let error = match Self::try_parse_from(&words) {
            Ok(arguments) => return arguments,
            Err(error) => error,
        };
        // A word that is no command is a program to run, unless it looks like a misspelt command.
        let word = error
            .get(clap::error::ContextKind::InvalidSubcommand)
            .map(|word| PathBuf::from(word.to_string()));
        let is_program = word.is_some_and(|word| {
            word.is_file() || word.extension().is_some() || word.components().count() > 1
        });
        if error.kind() != ErrorKind::InvalidSubcommand || !is_program {
            error.exit();
        }
        Self::parse_from([&words[..1], &["run".into()], &words[1..]].concat())
    }
}

impl Options {
    fn named_backend(&self) -> Option<&str> {
        self.backend.as_deref().or(self.x86.then_some("x86")).or(self.llvm.then_some("llvm"))
    }

    /// The target, unless it is this machine's.
    pub fn other_target(&self) -> Option<&str> {
        self.target.as_deref().filter(|&name| name != Target::HOST.name())
    }

    /// A compiler for code that runs on this machine.
    pub fn compiler(&self) -> Result<Compiler, Report> {
        if let Some(target) = self.other_target() {
            return Err(Report::plain(format!(
                "--target={target} cannot be used: this command runs the program here. `flan build` \
                 makes an executable for it"
            )));
        }
        let cpu = self.cpu.unwrap_or(Processor::Native).into();
        if !Cpu::native().includes(cpu) {
            return Err(Report::plain(format!(
                "--cpu={cpu} cannot be used: this processor lacks AVX2 or another of its features"
            )));
        }
        self.compiler_for(cpu, false)
    }

    /// A compiler for code that may run on another machine.
    pub fn portable_compiler(&self, prefers_llvm: bool) -> Result<Compiler, Report> {
        self.compiler_for(self.cpu.unwrap_or(Processor::V2).into(), prefers_llvm)
    }

    /// A compiler for a command that makes no code.
    pub fn checker(&self) -> Result<Compiler, Report> {
        if self.other_target().is_some() { self.portable_compiler(false) } else { self.compiler() }
    }

    fn compiler_for(&self, cpu: Cpu, prefers_llvm: bool) -> Result<Compiler, Report> {
        let default = if prefers_llvm || self.release || self.other_target().is_some() {
            "llvm"
        } else {
            "x86"
        };
        let backend =
            flan_plugins::find(self.named_backend().unwrap_or(default)).map_err(Report::plain)?;
        if self.debug {
            let refusal = |error| Report::plain(format!("--debug cannot be used: {error}"));
            backend.require(Capabilities::DEBUG).map_err(refusal)?;
        }
        let options = flan_session::Options {
            optimize: self.release,
            bounds_checks: !self.no_bounds_checks,
            check_memory: self.check_memory,
            debug: self.debug,
            cpu,
        };
        let listed = std::env::var_os("FLAN_PATH").unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|it| !it.as_os_str().is_empty());
        let folders = self.import_path.iter().cloned().chain(listed);
        let settings = Settings::leak(self.settings.iter().map(|(key, value)| (&**key, &**value)));
        let compiler = Compiler::new(backend, options)
            .with_import_path(folders)
            .with_settings(settings)?
            .with_target(self.other_target().unwrap_or(Target::HOST.name()))?;
        if self.cpu.is_some() && !compiler.target().is_x86_64() {
            let target = compiler.target();
            return Err(Report::plain(format!(
                "--cpu cannot be used for {target}: it names an x86-64 processor"
            )));
        }
        Ok(compiler)
    }

    /// The same options, for another `flan`.
    pub fn as_typed(&self) -> Vec<OsString> {
        let flags = [
            ("--release", self.release),
            ("--debug", self.debug),
            ("--no-bounds-checks", self.no_bounds_checks),
            ("--check-memory", self.check_memory),
        ];
        let flags =
            flags.into_iter().filter(|&(_, is_set)| is_set).map(|(flag, _)| flag.to_owned());
        flags
            .chain(self.named_backend().map(|name| format!("--backend={name}")))
            .chain(self.cpu.map(|processor| format!("--cpu={}", Cpu::from(processor))))
            .chain(self.target.iter().map(|name| format!("--target={name}")))
            .chain(
                self.settings.iter().map(|(key, value)| format!("--backend-option={key}={value}")),
            )
            .map(OsString::from)
            .chain(self.import_path.iter().flat_map(|it| ["--import-path".into(), it.into()]))
            .collect()
    }
}

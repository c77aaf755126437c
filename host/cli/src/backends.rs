//! `flan backends`: listing them, checking one, and starting a new one.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use flan_daemon::StatusLine;
use flan_plugin_api::conformance::{Progress, Suite};
use flan_syntax::Report;

use crate::arguments::Options;
use crate::targets;
use crate::terminal::print;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Backends {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Run the conformance suite on a backend
    Check(Check),
    /// Write a crate for a new backend, which builds with no checkout of Flan
    New {
        /// A folder that is new or empty
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The backend's name [default: the folder's]
        #[arg(long)]
        name: Option<String>,
    },
}

#[derive(Args)]
struct Check {
    /// The backend, by name or by the path of its plugin
    #[arg(value_name = "NAME|PATH")]
    plugin: String,
    /// Run only the cases whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// With --target, the command that runs an executable of that system, such as qemu-aarch64
    #[arg(long, value_name = "COMMAND")]
    runner: Option<String>,
}

pub fn backends(
    options: &Options,
    Backends { json, action }: Backends,
) -> Result<ExitCode, Report> {
    match action {
        Some(Action::Check(arguments)) => check(options, &arguments),
        Some(Action::New { folder, name }) => {
            let name =
                flan_plugins::new_backend(&folder, name.as_deref()).map_err(Report::plain)?;
            let folder = folder.display();
            print(format!(
                "{folder} has a crate for the backend `{name}`; its README.md says how to go on\n"
            ))
        }
        None if json => print(
            serde_json::to_string_pretty(&flan_plugins::list()).expect("it is plain data") + "\n",
        ),
        None => print(flan_plugins::render(&flan_plugins::list())),
    }
}

fn check(options: &Options, Check { plugin, filter, runner }: &Check) -> Result<ExitCode, Report> {
    let backend = flan_plugins::find(plugin).map_err(Report::plain)?;
    let mut suite = Suite::standard().only(filter);
    if let Some(line) = StatusLine::on_terminal() {
        suite = suite.with_progress(move |Progress { case, done, failed, total }| {
            line.show(format_args!("{done} of {total} cases, {failed} failed: {case}"));
        });
    }
    let report = match (options.other_target(), runner) {
        (Some(target), runner) => {
            targets::check_backend(&backend, &suite, target, runner.as_deref().unwrap_or_default())?
        }
        (None, None) => backend.check(&suite),
        (None, Some(_)) => {
            return Err(Report::plain(
                "--runner is for another system's code: name that with --target",
            ));
        }
    };
    // This erases the status line.
    drop(suite);
    print(report.to_string())
        .map(|success| if report.passed() { success } else { ExitCode::FAILURE })
}

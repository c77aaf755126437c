//! The commands that compile no program.

use std::process::ExitCode;

use clap::CommandFactory;
use flan_syntax::Report;

use crate::arguments::{Arguments, Backends, BackendsAction, Cache};
use crate::terminal::print;

pub fn backends(Backends { json, action }: &Backends) -> Result<ExitCode, Report> {
    match action {
        Some(BackendsAction::Check { plugin }) => {
            let report = flan_plugins::find(plugin).map_err(Report::plain)?.check();
            print(report.to_string())
                .map(|success| if report.passed() { success } else { ExitCode::FAILURE })
        }
        None if *json => print(
            serde_json::to_string_pretty(&flan_plugins::list()).expect("it is plain data") + "\n",
        ),
        None => print(flan_plugins::render(&flan_plugins::list())),
    }
}

pub fn cache(Cache::Clean: Cache) -> Result<ExitCode, Report> {
    let Some(directory) = flan_macro_loader::cache_directory() else {
        return print("there is no cache: neither XDG_CACHE_HOME nor HOME is set\n");
    };
    let cleaned = flan_macro_loader::clean_cache(&directory);
    let cleaned = cleaned
        .map_err(|error| Report::plain(format!("cannot clean {}: {error}", directory.display())))?;
    print(format!(
        "removed {} modules, {} bytes, from {}\n",
        cleaned.modules,
        cleaned.bytes,
        directory.display()
    ))
}

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "flan", &mut script);
    print(script)
}

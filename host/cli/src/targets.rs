//! `flan targets`, and checking a backend for another target.

use std::ffi::OsStr;
use std::process::{Command, ExitCode, Stdio};

use flan_plugin_api::Target;
use flan_plugin_api::conformance::{self, Suite};
use flan_plugins::Plugin;
use flan_syntax::Report;
use serde_json::json;

use crate::arguments::Targets;
use crate::terminal::print;

struct Row {
    target: Target,
    backends: Vec<&'static str>,
    /// What to install, each said once.
    missing: Vec<String>,
    /// Whether some backend lacks nothing.
    is_ready: bool,
}

fn rows() -> Vec<Row> {
    let row = |target| Row { target, backends: Vec::new(), missing: Vec::new(), is_ready: false };
    let mut rows: Vec<_> = Target::KNOWN.iter().copied().map(row).collect();
    for backend in flan_plugins::Search::from_environment().usable() {
        for &target in backend.targets() {
            let index = rows.iter().position(|row| row.target == target);
            let index = index.unwrap_or_else(|| {
                rows.push(row(target));
                rows.len() - 1
            });
            let (row, missing) = (&mut rows[index], flan_session::missing_for(&backend, target));
            row.backends.push(backend.name());
            row.is_ready |= missing.is_empty();
            let new: Vec<_> = missing.into_iter().filter(|it| !row.missing.contains(it)).collect();
            row.missing.extend(new);
        }
    }
    rows
}

pub fn targets(Targets { json, write_runtimes }: &Targets) -> Result<ExitCode, Report> {
    if let Some(folder) = write_runtimes {
        let files = flan_session::write_runtimes(folder)?;
        return print(files.iter().map(|file| format!("{}\n", file.display())).collect::<String>());
    }
    let rows = rows();
    if *json {
        let object = |Row { target, backends, missing, is_ready }: &Row| {
            let (name, convention) = (target.name(), target.convention().to_string());
            json!({ "name": name, "convention": convention, "backends": backends, "ready": is_ready, "missing": missing })
        };
        return print(format!("{:#}\n", rows.iter().map(object).collect::<serde_json::Value>()));
    }
    let width = rows.iter().map(|row| row.target.name().len()).max().unwrap_or(0);
    let mut text = format!("{:width$}  READY  BACKENDS\n", "TARGET");
    for Row { target, backends, missing, is_ready } in &rows {
        let ready = if *is_ready { "yes" } else { "no" };
        text += &format!("{target:width$}  {ready:5}  {}\n", backends.join(", "));
        text.extend(missing.iter().map(|line| format!("  missing: {line}\n")));
    }
    print(text)
}

/// `flan backends check` for another target. `runner` is the command that runs an executable.
pub fn check_backend(
    backend: &Plugin,
    suite: &Suite,
    target: &str,
    runner: &str,
) -> Result<conformance::Report, Report> {
    let target = backend.target(target).map_err(Report::plain)?;
    let folder = tempfile::TempDir::with_prefix("flan-check-").map_err(Report::plain)?;
    let executable = folder.path().join("case.exe");
    let run = |objects: &[Vec<u8>]| {
        let bytes = flan_session::link_plain(backend, target, objects)?;
        flan_linker::write_output(&executable, &bytes, 0o777).map_err(|error| error.to_string())?;
        let mut words = runner.split_whitespace().map(OsStr::new).chain([executable.as_os_str()]);
        let mut command = Command::new(words.next().expect("the executable is among them"));
        let output = command.args(words).stdin(Stdio::null()).output();
        let output = output.map_err(|error| match runner {
            "" => format!("cannot run code for {target}: name an emulator with --runner ({error})"),
            _ => format!("cannot run {:?}: {error}", command.get_program()),
        })?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(format!(
                "{}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim_end()
            )),
        }
    };
    Ok(backend.check_for(suite, target, &run))
}

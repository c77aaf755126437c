//! `flan doc`: a module's manual, or the entries of a name.

use std::path::Path;
use std::process::ExitCode;

use flan_check::{ModuleId, Program, closest, habit_advice};
use flan_manual::shipped::PRELUDE;
use flan_manual::{builtin, builtins, entries_named, module_manual};
use flan_runtime::library;
use flan_session::{Analysis, Compiler, Unsaved};
use flan_syntax::{Name, Report};

use crate::arguments::{Doc, Options};
use crate::compile::timed;
use crate::terminal;

pub fn doc(options: &Options, Doc { subject, name }: &Doc) -> Result<ExitCode, Report> {
    terminal::print(timed(options, |_| {
        let compiler = options.checker()?;
        let is_module = |word: &str| word.starts_with("std:") || word.ends_with(".flan");
        match (subject.as_deref(), name.as_deref()) {
            (None, _) => index(&compiler),
            (Some(file), Some(name)) => in_module(&compiler, file, name),
            (Some(file), None) if is_module(file) => manual(&compiler, file),
            // Flan's names come before files, since an executable that was built here may be called `map`.
            (Some(word), None) => match shipped_entries(&compiler, word)? {
                Some(entries) => Ok(entries),
                None if Path::new(word).is_file() => manual(&compiler, word),
                None => Err(unknown(word, &shipped_names(&compiler)?)),
            },
        }
    })?)
}

fn analysed(compiler: &Compiler, file: &str) -> Result<Analysis, Report> {
    let analysis = Analysis::new(compiler, file.as_ref(), Unsaved::default())?;
    let errors = analysis.errors();
    if errors.has_errors() { Err(errors) } else { Ok(analysis) }
}

/// The module that is asked for as `file`.
fn module_of(file: &str) -> ModuleId {
    if file == PRELUDE { ModuleId::PRELUDE } else { ModuleId::MAIN }
}

fn manual(compiler: &Compiler, file: &str) -> Result<String, Report> {
    Ok(module_manual(analysed(compiler, file)?.program(), module_of(file), file))
}

fn names(program: &Program, module: ModuleId) -> Vec<&'static str> {
    let offered = program.public_definitions(module).into_iter().map(flan_manual::heading);
    let mut names = Vec::from_iter(offered);
    names.sort_unstable();
    names.dedup();
    names
}

/// The entry of what code in `file` means by `name`.
fn in_module(compiler: &Compiler, file: &str, name: &str) -> Result<String, Report> {
    let (analysis, module) = (analysed(compiler, file)?, module_of(file));
    let program = analysis.program();
    let defined = program.resolve(module, Name::new(name));
    let entries = defined.map(|found| {
        let with_methods = entries_named(program, found.module, found.name.text());
        with_methods.unwrap_or_else(|| flan_manual::entry(program, found))
    });
    let entries = entries.or_else(|| Some(builtin(name)?.markdown()));
    entries
        .map(|text| text + "\n")
        .ok_or_else(|| unknown(name, &[(file.into(), names(program, module))]))
}

/// What the language, the prelude and the `std:` modules each have by a name. `math/dot` is only that module's.
fn shipped_entries(compiler: &Compiler, word: &str) -> Result<Option<String>, Report> {
    let qualified = word.split_once('/').filter(|(module, _)| library::module(module).is_some());
    let name = qualified.map_or(word, |(_, name)| name);
    let mut parts = Vec::new();
    if qualified.is_none() {
        parts.extend(builtin(name).map(|found| found.markdown()));
        let prelude = analysed(compiler, PRELUDE)?;
        let found = prelude.program().resolve(ModuleId::MAIN, Name::new(name));
        let entries = found.and_then(|found| {
            entries_named(prelude.program(), ModuleId::PRELUDE, found.name.text())
        });
        parts.extend(entries.map(|text| format!("{text}\n\nIn the prelude.")));
    }
    for (module, text) in library::modules() {
        if text.contains(name) && qualified.is_none_or(|(wanted, _)| wanted == module) {
            let analysis = analysed(compiler, &format!("std:{module}"))?;
            let import = format!("In a module: `(import {module} \"std:{module}\")`.");
            let entries = entries_named(analysis.program(), ModuleId::MAIN, name);
            parts.extend(entries.map(|text| format!("{text}\n\n{import}")));
        }
    }
    Ok((!parts.is_empty()).then(|| parts.join("\n\n") + "\n"))
}

/// Names, under the title of what has them.
type Listing = (String, Vec<&'static str>);

fn shipped_names(compiler: &Compiler) -> Result<Vec<Listing>, Report> {
    let mut listings = vec![("Built in".into(), builtins().map(|found| found.name).collect())];
    let modules = library::modules().map(|(module, _)| format!("std:{module}"));
    for file in [PRELUDE.into()].into_iter().chain(modules) {
        let names = names(analysed(compiler, &file)?.program(), module_of(&file));
        listings.push((file, names));
    }
    Ok(listings)
}

fn index(compiler: &Compiler) -> Result<String, Report> {
    let section = |(title, names): Listing| format!("## {title}\n\n`{}`\n", names.join("` `"));
    Ok(Vec::from_iter(shipped_names(compiler)?.into_iter().map(section)).join("\n"))
}

fn unknown(name: &str, listings: &[Listing]) -> Report {
    let known = listings.iter().flat_map(|(_, names)| names).copied();
    let hint = habit_advice(name)
        .map(str::to_owned)
        .or_else(|| Some(format!("did you mean `{}`?", closest(name, known)?)))
        .unwrap_or_else(|| {
            "`flan doc` lists Flan's names; for your own, write `flan doc FILE NAME`".into()
        });
    let mut report = Report::plain(format!("nothing is named `{name}`"));
    report.messages[0].hint = Some(hint);
    report
}

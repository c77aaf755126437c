//! The commands that do not compile one program.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use flan_syntax::Report;

use crate::arguments::{Arguments, Bindgen, Cache, Options};
use crate::compile::timed;
use crate::terminal::print;

pub fn bindgen(
    options: &Options,
    Bindgen { header, include, define, package }: Bindgen,
) -> Result<ExitCode, Report> {
    let target = options.checker()?.target();
    let options = flan_session::HeaderOptions { include, define, packages: package };
    let text = flan_session::bindgen(&header, options, target)?;
    print(flan_format::format(&text).unwrap_or(text))
}

pub fn language_server(options: &Options, confined: bool) -> Result<ExitCode, Report> {
    let failed = |error| Report::plain(format!("the language server stopped: {error}"));
    if confined {
        let compiler = options.checker()?;
        return timed(options, |_| flan_lsp::serve_confined(compiler).map_err(failed));
    }
    let mut checker = std::process::Command::new(std::env::current_exe().map_err(failed)?);
    flan_lsp::serve(checker.args(["lsp", "--confined"]).args(options.as_typed())).map_err(failed)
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

/// One page: the overview, then each command's own usage and options.
pub fn manual() -> Result<ExitCode, Report> {
    let (command, mut page) = (Arguments::command().disable_help_subcommand(true), Vec::new());
    let mut write = || {
        let overview = Man::new(command.clone());
        overview.render_title(&mut page)?;
        overview.render_name_section(&mut page)?;
        overview.render_synopsis_section(&mut page)?;
        overview.render_options_section(&mut page)?;
        for one in command.get_subcommands().filter(|one| !one.is_hide_set()) {
            let usage = one
                .clone()
                .bin_name(format!("flan {}", one.get_name()))
                .disable_help_flag(true)
                .render_help()
                .to_string();
            let mut section = Roff::new();
            section.control("SH", [format!("FLAN {}", one.get_name().to_uppercase()).as_str()]);
            section.control("nf", []).text([roman(usage)]).control("fi", []);
            page.extend(section.to_roff().bytes());
        }
        overview.render_extra_section(&mut page)
    };
    write().expect("a Vec has room");
    print(page)
}

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "flan", &mut script);
    print(script)
}

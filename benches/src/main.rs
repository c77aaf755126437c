//! Measures Flan beside its peers, in one run, and prints each ratio against its target.
//!
//! Start at [`sections::ALL`]: a section is one file with one `run` function. `programs/` holds the
//! small programs and their C twins, and [`generate`] writes the large ones.

#![forbid(unsafe_code)]

mod daemon;
mod data_twin;
mod generate;
mod measure;
mod peers;
mod programs;
mod report;
mod sections;
mod threads_twin;

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

#[derive(Parser)]
#[command(about = "Measures Flan beside its peers")]
struct Arguments {
    /// The sections to run; all of them by default
    #[arg(value_parser = PossibleValuesParser::new(sections::ALL.iter().map(|section| section.name)))]
    sections: Vec<String>,

    /// Write the generated programs to DIRECTORY, and measure nothing
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "sections")]
    write: Option<PathBuf>,

    /// Run one workload of the `threads` section in Rust
    #[arg(long, hide = true, num_args = 2)]
    threads_twin: Vec<String>,

    /// Run one workload of the `generic` section on serde_json
    #[arg(long, hide = true, num_args = 2)]
    data_twin: Vec<String>,
}

fn main() -> std::io::Result<()> {
    let arguments = Arguments::parse();
    if let Some(directory) = arguments.write {
        return generate::write_all(&directory);
    }
    if let [workload, size] = &arguments.threads_twin[..] {
        threads_twin::run(workload, size);
        return Ok(());
    }
    if let [workload, turns] = &arguments.data_twin[..] {
        data_twin::run(workload, turns);
        return Ok(());
    }
    if cfg!(debug_assertions) {
        eprintln!("warning: without --release, this measures a debug build of Flan");
    }
    for section in sections::ALL {
        if arguments.sections.is_empty()
            || arguments.sections.iter().any(|name| name == section.name)
        {
            println!("\n## {}: {}\n", section.name, section.about);
            (section.run)();
        }
    }
    report::summarise();
    Ok(())
}

//! Finds the programs: the files under [`DIRECTORIES`], and the `clojure` blocks of the manual.
//!
//! A directory named `modules` holds files to import, not programs. In the manual, a block that
//! opens with `; NAME.flan` is also a file that the later blocks of its page may import.

use std::fs;
use std::path::{Path, PathBuf};

use flan_tests::Sandbox;
use flan_tests::binaries::repository;

const DIRECTORIES: [&str; 3] = ["tests/programs", "benches/programs", "examples"];

pub struct Program {
    pub name: String,
    pub text: String,
    origin: Origin,
}

enum Origin {
    File(PathBuf),
    /// With the name and text of each file that its page has shown so far.
    Block(Vec<(String, String)>),
}

impl Program {
    /// The path to give `flan`.
    pub fn place_in(&self, sandbox: &Sandbox) -> PathBuf {
        match &self.origin {
            Origin::File(path) => path.clone(),
            Origin::Block(files) => {
                for (name, text) in files {
                    sandbox.write(name, text);
                }
                sandbox.write("block.flan", &self.text)
            }
        }
    }

    /// Whether it is a block of definitions with nothing to run.
    pub fn is_fragment(&self) -> bool {
        matches!(self.origin, Origin::Block(_)) && !self.text.contains("(defn main ")
    }
}

pub fn programs() -> Vec<Program> {
    let mut programs = Vec::new();
    for path in DIRECTORIES.into_iter().flat_map(|directory| files(directory, "flan")) {
        programs.push(Program { name: name(&path), text: read(&path), origin: Origin::File(path) });
    }
    for page in files("docs", "md").into_iter().chain([repository().join("README.md")]) {
        programs.extend(blocks(&page));
    }
    programs
}

/// Every file with this extension under a directory of the checkout, in order.
pub fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    walkdir::WalkDir::new(repository().join(directory))
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != "modules")
        .map(|entry| entry.expect("the checkout can be read").into_path())
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect()
}

pub fn name(path: &Path) -> String {
    path.strip_prefix(repository()).expect("it is in the checkout").display().to_string()
}

pub fn read(path: &Path) -> String {
    fs::read_to_string(path)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

fn blocks(page: &Path) -> Vec<Program> {
    let markdown = read(page);
    let mut lines = markdown.lines().zip(1..);
    let (mut programs, mut files) = (Vec::new(), Vec::new());
    while let Some((_, number)) = lines.find(|(line, _)| line.trim() == "```clojure") {
        let body = lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```");
        let text: String = body.flat_map(|line| [line, "\n"]).collect();
        let heading = text.lines().next().and_then(|line| line.strip_prefix("; "));
        if let Some(file) = heading.filter(|file| file.ends_with(".flan") && !file.contains(' ')) {
            files.push((file.to_owned(), text.clone()));
        }
        programs.push(Program {
            name: format!("{}:{number}", name(page)),
            text,
            origin: Origin::Block(files.clone()),
        });
    }
    programs
}

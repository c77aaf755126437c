//! Finds the files that a library's name stands for.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;

use object::{archive, elf};

use super::Libraries;
use super::archive::Archive;
use super::exports::SharedLibrary;
use crate::error::LinkError;

const LOCAL_DIRECTORIES: [&str; 3] =
    ["/usr/local/lib/x86_64-linux-gnu", "/usr/local/lib64", "/usr/local/lib"];
const STANDARD_DIRECTORIES: [&str; 4] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib"];
/// How deeply linker scripts may name one another, and how much of one is read.
const MAX_SCRIPT_DEPTH: u32 = 4;
const MAX_SCRIPT_SIZE: u64 = 4096;

pub fn c_library_directory() -> &'static Path {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut path = crate::load::c_library_path();
        path.pop();
        path
    });
    &DIRECTORY
}

/// Whether the dynamic linker looks there by itself.
pub fn is_standard(directory: &Path) -> bool {
    directory == c_library_directory() || STANDARD_DIRECTORIES.map(Path::new).contains(&directory)
}

pub struct Search {
    directories: Vec<PathBuf>,
}

impl Search {
    pub fn from_environment() -> Self {
        let mut directories = Vec::new();
        for variable in ["LD_LIBRARY_PATH", "LIBRARY_PATH"] {
            let list = env::var_os(variable).unwrap_or_default();
            directories
                .extend(env::split_paths(&list).filter_map(|path| path::absolute(path).ok()));
        }
        directories.extend(LOCAL_DIRECTORIES.map(PathBuf::from));
        directories.push(c_library_directory().into());
        directories.extend(STANDARD_DIRECTORIES.map(PathBuf::from));
        Self { directories }
    }

    pub fn add(&self, name: &str, found: &mut Libraries) -> Result<(), LinkError> {
        self.collect(name, MAX_SCRIPT_DEPTH, found)
    }

    fn collect(&self, name: &str, depth: u32, found: &mut Libraries) -> Result<(), LinkError> {
        for path in self.candidates(name) {
            let mut start = Vec::new();
            if File::open(&path)
                .and_then(|file| file.take(MAX_SCRIPT_SIZE).read_to_end(&mut start))
                .is_err()
            {
                continue;
            }
            match start.strip_prefix(&elf::ELFMAG) {
                // A search path may serve 32-bit programs too.
                Some([class, ..]) if *class == elf::ELFCLASS32.0 => continue,
                Some(_) => found.named.push(SharedLibrary::open(&path)?.into()),
                None if start.starts_with(&archive::MAGIC) => {
                    found.archives.push(Archive::open(&path)?.into())
                }
                None => {
                    let script = String::from_utf8_lossy(&start);
                    let members = script_members(&script);
                    if members.is_empty() || depth == 0 {
                        let reason = "it is not a library or a linker script that names one";
                        return Err(LinkError::BadLibrary { path, reason: reason.into() });
                    }
                    for member in members {
                        self.collect(member, depth - 1, found)?;
                    }
                }
            }
            return Ok(());
        }
        Err(LinkError::LibraryNotFound { name: name.into() })
    }

    fn candidates<'s>(&'s self, name: &'s str) -> Box<dyn Iterator<Item = PathBuf> + 's> {
        if name.contains('/') {
            Box::new(path::absolute(name).into_iter())
        } else if is_file_name(name) {
            Box::new(self.in_each_directory(name.into()))
        } else {
            let archives = self.in_each_directory(format!("lib{name}.a"));
            // `libNAME.so` comes with a development package, which a user may well not have.
            let versioned = self
                .directories
                .iter()
                .filter_map(move |directory| newest_version(directory, name));
            Box::new(
                self.in_each_directory(format!("lib{name}.so")).chain(versioned).chain(archives),
            )
        }
    }

    fn in_each_directory(&self, file_name: String) -> impl Iterator<Item = PathBuf> {
        self.directories.iter().map(move |directory| directory.join(&file_name))
    }
}

fn is_file_name(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.") || name.ends_with(".a")
}

/// The newest file named like `libNAME.so.1` or `libNAME-2.0.so.0`.
fn newest_version(directory: &Path, name: &str) -> Option<PathBuf> {
    let version = |file_name: &str| {
        let (release, version) =
            file_name.strip_prefix("lib")?.strip_prefix(name)?.split_once(".so.")?;
        let release = if release.is_empty() { "0" } else { release.strip_prefix('-')? };
        let numbers = |text: &str| {
            text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()
        };
        Some((numbers(release)?, numbers(version)?))
    };
    let entries = fs::read_dir(directory).ok()?.flatten();
    let versions =
        entries.filter_map(|entry| Some((version(entry.file_name().to_str()?)?, entry.path())));
    versions.max().map(|(_, path)| path)
}

/// The libraries that a script such as `INPUT(libncurses.so.6 -ltinfo)` names.
fn script_members(script: &str) -> Vec<&str> {
    let mut parts = script.split("/*");
    let before_comments = parts.next();
    let after_comments = parts.filter_map(|part| Some(part.split_once("*/")?.1));
    before_comments
        .into_iter()
        .chain(after_comments)
        .flat_map(|code| code.split(|c: char| c.is_whitespace() || "(),\"".contains(c)))
        .skip_while(|word| !matches!(*word, "INPUT" | "GROUP"))
        .filter_map(|word| word.strip_prefix("-l").or(is_file_name(word).then_some(word)))
        .collect()
}

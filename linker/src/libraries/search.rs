//! Finds the files that a library's name stands for.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use object::{archive, elf};

use super::{Archive, LibraryFile, SharedLibrary};
use crate::error::LinkError;

const LOCAL_DIRECTORIES: [&str; 3] =
    ["/usr/local/lib/x86_64-linux-gnu", "/usr/local/lib64", "/usr/local/lib"];
const STANDARD_DIRECTORIES: [&str; 4] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib"];
/// Where gcc keeps its own libraries, in a directory for each version.
const GCC_DIRECTORIES: &str = "/usr/lib/gcc/x86_64-*linux*/*";
/// How deeply linker scripts or configuration files may name one another.
const MAX_DEPTH: u32 = 4;
/// How much of a file is read to tell what it is.
const MAX_SCRIPT_SIZE: u64 = 16 << 10;

pub fn c_library_directory() -> &'static Path {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut path = crate::load::c_library_path();
        path.pop();
        path
    });
    &DIRECTORY
}

/// Where the dynamic linker looks by itself.
pub fn standard_directories<'a>() -> impl Iterator<Item = &'a Path> {
    [c_library_directory()].into_iter().chain(STANDARD_DIRECTORIES.map(Path::new))
}

fn matching(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(pattern).into_iter().flatten().flatten()
}

/// The directories that a file like `/etc/ld.so.conf` lists, itself or through `include`.
fn add_configured(file: &Path, depth: u32, directories: &mut Vec<PathBuf>) {
    for line in fs::read_to_string(file).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if let Some(patterns) = line.strip_prefix("include").filter(|_| depth > 0) {
            for pattern in patterns.split_whitespace() {
                matching(&file.with_file_name(pattern).to_string_lossy())
                    .for_each(|file| add_configured(&file, depth - 1, directories));
            }
        } else if line.starts_with('/') {
            directories.push(line.into());
        }
    }
}

static SYSTEM_DIRECTORIES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut directories = LOCAL_DIRECTORIES.map(PathBuf::from).to_vec();
    directories.extend(standard_directories().map(PathBuf::from));
    // These come later, since some may be for 32-bit programs.
    add_configured("/etc/ld.so.conf".as_ref(), MAX_DEPTH, &mut directories);
    let version =
        |path: &PathBuf| path.file_name()?.to_str()?.split('.').next()?.parse::<u32>().ok();
    let compilers = matching(GCC_DIRECTORIES).filter(|path| path.join("libgcc.a").exists());
    directories.extend(compilers.max_by_key(version));
    directories
});

pub struct SearchPath {
    directories: Vec<PathBuf>,
}

impl SearchPath {
    pub fn new() -> Self {
        let mut directories = Vec::new();
        for variable in ["LD_LIBRARY_PATH", "LIBRARY_PATH"] {
            let list = env::var_os(variable).unwrap_or_default();
            directories
                .extend(env::split_paths(&list).filter_map(|path| path::absolute(path).ok()));
        }
        directories.extend_from_slice(&SYSTEM_DIRECTORIES);
        Self { directories }
    }

    /// The file for a name, or the files that a linker script of that name lists.
    pub(super) fn find(&self, name: &OsStr) -> Result<Vec<LibraryFile>, LinkError> {
        let mut found = Vec::new();
        self.collect(name, None, MAX_DEPTH, &mut found)?;
        Ok(found)
    }

    /// The file that `library` means by `name`: the one beside it, if there is one.
    pub fn needed_by(&self, library: &SharedLibrary, name: &OsStr) -> Option<SharedLibrary> {
        let beside = library.path().parent().into_iter();
        let directories = beside.chain(self.directories.iter().map(PathBuf::as_path));
        directories
            .filter(|_| !name.as_bytes().contains(&b'/'))
            .find_map(|directory| SharedLibrary::open(&directory.join(name)).ok())
    }

    /// A file that `script` names is first sought beside that.
    fn collect(
        &self,
        name: &OsStr,
        script: Option<&Path>,
        depth: u32,
        found: &mut Vec<LibraryFile>,
    ) -> Result<(), LinkError> {
        let text = name.to_string_lossy();
        let beside = script.filter(|_| is_file_name(&text)).and_then(Path::parent);
        let as_path = text.contains('/').then(|| path::absolute(name).ok()).flatten();
        let searched = as_path.is_none().then(|| self.candidates(&text)).into_iter().flatten();
        for path in beside.map(|it| it.join(name)).into_iter().chain(as_path).chain(searched) {
            let mut start = Vec::new();
            if fs::File::open(&path)
                .and_then(|file| file.take(MAX_SCRIPT_SIZE).read_to_end(&mut start))
                .is_err()
            {
                continue;
            }
            match start.strip_prefix(&elf::ELFMAG) {
                // A search path may serve 32-bit programs too.
                Some([class, ..]) if *class == elf::ELFCLASS32.0 => continue,
                Some(_) => found.push(LibraryFile::Shared(SharedLibrary::open(&path)?.into())),
                None if [archive::MAGIC, archive::THIN_MAGIC]
                    .iter()
                    .any(|it| start.starts_with(it)) =>
                {
                    found.push(LibraryFile::Static(Archive::open(&path)?.into()))
                }
                None => {
                    let script = String::from_utf8_lossy(&start);
                    let members = script_members(&script);
                    if members.is_empty() || depth == 0 {
                        let reason = "it is not a library or a linker script that names one";
                        return Err(LinkError::BadLibrary { path, reason: reason.into() });
                    }
                    for member in members.into_iter().filter(|name| !matches!(*name, "c" | "m")) {
                        self.collect(member.as_ref(), Some(&path), depth - 1, found)?;
                    }
                }
            }
            return Ok(());
        }
        Err(LinkError::LibraryNotFound { name: text.into() })
    }

    fn candidates<'s>(&'s self, name: &'s str) -> Box<dyn Iterator<Item = PathBuf> + 's> {
        if is_file_name(name) {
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
        .filter_map(|word| {
            let option = word.strip_prefix("-l:").or(word.strip_prefix("-l"));
            option.or(is_file_name(word).then_some(word))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn configured_directories_come_in_order_through_includes() {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("main", "/first # remark\ninclude *.conf\n# /not\n  /last"),
            ("b.conf", "/third"),
            ("a.conf", "/second\ninclude absent"),
        ] {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let mut found = Vec::new();
        add_configured(&directory.path().join("main"), MAX_DEPTH, &mut found);
        assert_eq!(found, ["/first", "/second", "/third", "/last"].map(PathBuf::from));
    }
}

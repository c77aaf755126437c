//! Finds how to compile and link with a package, from the `.pc` files that pkg-config reads.
//!
//! They are read here because the language server may start no program, and because a cached header
//! must go stale when any of them changes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use rustc_hash::FxHashMap;

use crate::Cross;

/// The environment variables that change what a header's name or a package leads to.
pub const PACKAGE_VARIABLES: [&str; 4] =
    ["PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR", "CPATH", "C_INCLUDE_PATH"];

const SYSTEM_FOLDERS: [&str; 8] = [
    "/usr/local/lib/x86_64-linux-gnu/pkgconfig",
    "/usr/local/lib64/pkgconfig",
    "/usr/local/lib/pkgconfig",
    "/usr/local/share/pkgconfig",
    "/usr/lib/x86_64-linux-gnu/pkgconfig",
    "/usr/lib64/pkgconfig",
    "/usr/lib/pkgconfig",
    "/usr/share/pkgconfig",
];

/// Each line of a file can double a variable's length.
const LONGEST_VALUE: usize = 64 << 10;

#[derive(Default)]
pub struct Packages {
    /// For the C compiler.
    pub flags: Vec<String>,
    /// For `link`.
    pub libraries: Vec<String>,
    /// The `.pc` files, and the paths at which they were looked for first.
    pub files: Vec<PathBuf>,
    /// Each package that has been added, and whether its libraries were.
    added: Vec<(String, bool)>,
    system_folders: Vec<PathBuf>,
}

impl Packages {
    pub fn find(names: &[String], cross: Option<&Cross>) -> Result<Self, String> {
        let own = || SYSTEM_FOLDERS.map(PathBuf::from).into();
        let system_folders = cross.map_or_else(own, |cross| cross.package_folders.clone());
        let mut found = Self { system_folders, ..Self::default() };
        names.iter().try_for_each(|name| found.add(name, true))?;
        Ok(found)
    }

    fn add(&mut self, name: &str, links: bool) -> Result<(), String> {
        if self.added.iter().any(|(known, linked)| known == name && *linked >= links) {
            return Ok(());
        }
        self.added.push((name.into(), links));
        let fields = self.read(name)?;
        let field = |key| fields.get(key).map_or("", String::as_str);
        let words = |key| {
            shlex::split(field(key))
                .ok_or_else(|| format!("{name}.pc has an unclosed quotation in `{key}`"))
        };
        // A system folder that is named again would come before the compiler's own headers.
        self.flags.extend(words("cflags")?.into_iter().filter(|flag| flag != "-I/usr/include"));
        let linking = if links { words("libs")? } else { Vec::new() };
        let directories: Vec<_> =
            linking.iter().filter_map(|flag| flag.strip_prefix("-L")).collect();
        self.libraries.extend(linking.iter().filter_map(|flag| match flag.strip_prefix("-l") {
            Some(library) => Some(locate(library, &directories)),
            None => Path::new(flag).is_absolute().then(|| flag.clone()),
        }));
        required(field("requires")).try_for_each(|other| self.add(other, links))?;
        required(field("requires.private")).try_for_each(|other| self.add(other, false))
    }

    /// The fields of a package's file, by their names in lower case, with variables filled in.
    fn read(&mut self, name: &str) -> Result<FxHashMap<String, String>, String> {
        let listed = |variable| {
            env::var_os(variable).map(|list| env::split_paths(&list).collect::<Vec<_>>())
        };
        let system = listed("PKG_CONFIG_LIBDIR").unwrap_or_else(|| self.system_folders.clone());
        let mut folders = listed("PKG_CONFIG_PATH").into_iter().flatten().chain(system);
        let found = folders.find_map(|folder| {
            let folder = std::path::absolute(folder).ok()?;
            self.files.push(folder.join(format!("{name}.pc")));
            Some((fs::read(self.files.last()?).ok()?, folder))
        });
        let (bytes, folder) = found.ok_or_else(|| {
            format!("there is no package {name:?}: install its development files, or add the folder of {name}.pc to PKG_CONFIG_PATH")
        })?;
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace("\\\n", " ");
        let mut variables =
            vec![("${pcfiledir}".to_owned(), folder.to_string_lossy().into_owned())];
        let mut fields = FxHashMap::default();
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            let Some(end) = line.find([':', '=']) else { continue };
            let fill =
                |value: String, (variable, with): &(String, String)| value.replace(variable, with);
            let (key, value) =
                (line[..end].trim(), variables.iter().rfold(line[end + 1..].trim().into(), fill));
            if value.len() > LONGEST_VALUE {
                return Err(format!("{name}.pc has too long a value for `{key}`"));
            }
            if line[end..].starts_with('=') {
                variables.push((format!("${{{key}}}"), value));
            } else {
                fields.insert(key.to_lowercase(), value);
            }
        }
        Ok(fields)
    }
}

/// The names in a list such as `sdl2 >= 2.0.9, zlib >1`.
fn required(list: &str) -> impl Iterator<Item = &str> {
    const OPERATOR: [char; 4] = ['=', '!', '<', '>'];
    let mut words = list.split([',', ' ', '\t']).filter(|word| !word.is_empty());
    std::iter::from_fn(move || {
        loop {
            match words.next()? {
                operator if operator.trim_start_matches(OPERATOR).is_empty() => _ = words.next(),
                bound if bound.starts_with(OPERATOR) => {}
                name => return Some(name),
            }
        }
    })
}

/// The library's path if it is in one of the package's own directories, and else its name.
fn locate(library: &str, directories: &[&str]) -> String {
    let own =
        directories.iter().filter(|directory| !directory.starts_with("/usr/lib/x86_64-linux-gnu"));
    let mut paths = own.flat_map(|directory| {
        ["so", "dll.a", "a"].map(|kind| format!("{directory}/lib{library}.{kind}"))
    });
    paths.find(|path| Path::new(path).exists()).unwrap_or_else(|| library.into())
}

//! Where plugins live, and which one a name selects.
//!
//! A file called `libflan_backend_NAME.so` says what it holds, so it is opened only when NAME is
//! wanted. Any other shared object in a plugin directory has to be opened to be asked.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use flan_plugin_api::inventory;
use flan_plugin_api::marker::is_backend_name;
use flan_plugin_api::table::BuiltIn;

use crate::{Listing, Plugin, PluginError, Reason};

const FILE_PREFIX: &str = "libflan_backend_";

/// The directories to look in, in order. Built-in backends come after them all.
#[derive(Clone, Debug)]
pub struct Search {
    directories: Vec<Directory>,
}

#[derive(Clone, Debug)]
struct Directory {
    path: PathBuf,
    /// It holds other things too, maybe thousands: only conventional file names count.
    shared: bool,
}

impl Search {
    /// `FLAN_BACKEND_PATH`, then `$XDG_DATA_HOME/flan/backends`, then with the executable.
    pub fn from_environment() -> Self {
        let listed = env::var_os("FLAN_BACKEND_PATH").unwrap_or_default();
        // In PATH an empty entry means the working directory, which is never searched.
        let listed = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let data =
            absolute("XDG_DATA_HOME").or_else(|| Some(absolute("HOME")?.join(".local/share")));
        let search = Self::new(listed.chain(data.map(|data| data.join("flan/backends"))));
        match env::current_exe() {
            Ok(executable) => search.with_executable(&executable),
            Err(_) => search,
        }
    }

    /// Looks in these directories alone.
    pub fn new(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        let directories = directories.into_iter().map(|path| Directory { path, shared: false });
        Self { directories: directories.collect() }
    }

    /// Then looks among the plugins that came with an executable.
    pub fn with_executable(mut self, executable: &Path) -> Self {
        let Some(beside) = executable.parent() else { return self };
        // Cargo keeps `deps/` fresh, but not always the copy that it puts beside the executable.
        let built = beside.join("deps");
        if built.is_dir() {
            self.directories.push(Directory { path: built, shared: true });
        } else {
            let installed = beside.parent().map(|prefix| prefix.join("lib/flan"));
            self.directories.extend(installed.map(|path| Directory { path, shared: false }));
            self.directories.push(Directory { path: beside.into(), shared: true });
        }
        self
    }

    /// Loads the first backend with this name. What cannot be a name, since it has a `/` or a `.`,
    /// is a path. A plugin that is found but refused is an error, not a reason to try the next.
    pub fn find(&self, name_or_path: &str) -> Result<Plugin, PluginError> {
        let name = name_or_path;
        if name.contains(['/', '.']) {
            return Plugin::open(name.as_ref()).map_err(|reason| refused(name.as_ref(), reason));
        }
        if is_backend_name(name) {
            for directory in &self.directories {
                if let Some(plugin) = directory.find(name)? {
                    return Ok(plugin);
                }
            }
            for backend in inventory::iter::<BuiltIn> {
                let plugin = Plugin::built_in(backend)
                    .map_err(|reason| PluginError::Refused { path: None, reason })?;
                if plugin.name() == name {
                    return Ok(plugin);
                }
            }
        }
        let known = self.usable().into_iter().map(|plugin| plugin.name().into()).collect();
        Err(PluginError::NotFound { name: name.into(), known })
    }

    /// Loads every plugin, in the order of the search, and reports on each.
    pub fn list(&self) -> Vec<Listing> {
        self.open_all().into_iter().map(|(path, plugin)| Listing::new(path, plugin)).collect()
    }

    /// Every plugin that is not refused, in the order of the search.
    pub fn usable(&self) -> Vec<Plugin> {
        self.open_all().into_iter().filter_map(|(_, plugin)| plugin.ok()).collect()
    }

    fn open_all(&self) -> Vec<(Option<PathBuf>, Result<Plugin, Reason>)> {
        let mut all = Vec::new();
        // Each name that is taken, with the file that took it.
        let mut taken: Vec<(&str, PathBuf)> = Vec::new();
        for directory in &self.directories {
            for path in directory.files() {
                if taken.iter().any(|(_, earlier)| is_same_file(earlier, &path)) {
                    continue;
                }
                let plugin = Plugin::open(&path).and_then(|plugin| {
                    let name = plugin.name();
                    match taken.iter().find(|(earlier, _)| *earlier == name) {
                        Some((_, other)) => Err(duplicate(name, other)),
                        None => check_file_name(&path, plugin),
                    }
                });
                if let Ok(plugin) = &plugin {
                    taken.push((plugin.name(), path.clone()));
                }
                all.push((Some(path), plugin));
            }
        }
        let mut built_in: Vec<_> = inventory::iter::<BuiltIn>().map(Plugin::built_in).collect();
        built_in.sort_by_key(|plugin| plugin.as_ref().map(Plugin::name).ok());
        let has_file = |name: &str| {
            taken.iter().any(|(taken, _)| *taken == name)
                || all.iter().any(|(path, _)| path.as_deref().is_some_and(|it| is_named(it, name)))
        };
        built_in.retain(|plugin| !plugin.as_ref().is_ok_and(|plugin| has_file(plugin.name())));
        all.extend(built_in.into_iter().map(|plugin| (None, plugin)));
        all
    }
}

impl Directory {
    /// The files that may be plugins, sorted. A directory that cannot be read has none.
    fn files(&self) -> Vec<PathBuf> {
        let entries = self.path.read_dir().into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "so"))
            .filter(|path| !self.shared || conventional_name(path).is_some())
            .collect();
        files.sort();
        files
    }

    fn find(&self, name: &str) -> Result<Option<Plugin>, PluginError> {
        let files = if self.shared {
            let path = self.path.join(format!("{FILE_PREFIX}{}.so", as_crate_name(name)));
            Vec::from_iter(path.symlink_metadata().is_ok().then_some(path))
        } else {
            self.files()
        };
        let mut found: Option<(PathBuf, Plugin)> = None;
        for path in files {
            let plugin = if is_named(&path, name) {
                let plugin = Plugin::open(&path).and_then(|plugin| check_file_name(&path, plugin));
                Some(plugin.map_err(|reason| refused(&path, reason))?)
            } else if conventional_name(&path).is_none() {
                Plugin::open(&path).ok()
            } else {
                None
            };
            let Some(plugin) = plugin.filter(|plugin| plugin.name() == name) else { continue };
            match &found {
                Some((other, _)) if is_same_file(other, &path) => {}
                Some((other, _)) => return Err(refused(&path, duplicate(plugin.name(), other))),
                None => found = Some((path, plugin)),
            }
        }
        Ok(found.map(|(_, plugin)| plugin))
    }
}

fn refused(path: &Path, reason: Reason) -> PluginError {
    PluginError::Refused { path: Some(path.into()), reason }
}

fn duplicate(name: &'static str, other: &Path) -> Reason {
    Reason::DuplicateName { name, other: other.into() }
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    matches!((left.canonicalize(), right.canonicalize()), (Ok(left), Ok(right)) if left == right)
}

/// Cargo writes `_` for `-` in the name of a library.
pub(crate) fn as_crate_name(name: &str) -> String {
    name.replace('-', "_")
}

/// The NAME of `libflan_backend_NAME.so`.
fn conventional_name(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()?.strip_prefix(FILE_PREFIX)
}

/// The backend that a file's name suggests: also NAME of `libNAME.so` or `NAME.so`.
pub(crate) fn suggested_name(path: &Path) -> Option<&str> {
    let stem = path.file_stem().and_then(OsStr::to_str)?;
    conventional_name(path).or(stem.strip_prefix("lib")).or(Some(stem))
}

fn is_named(path: &Path, name: &str) -> bool {
    suggested_name(path).is_some_and(|file| as_crate_name(file) == as_crate_name(name))
}

fn check_file_name(path: &Path, plugin: Plugin) -> Result<Plugin, Reason> {
    match conventional_name(path) {
        Some(file) if !is_named(path, plugin.name()) => {
            Err(Reason::Misnamed { file: file.into(), declared: plugin.name() })
        }
        _ => Ok(plugin),
    }
}

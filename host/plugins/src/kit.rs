//! `flan backends new`: a crate for a new backend. It has its own copy of the plugin API, from the
//! source that this executable carries, so it builds wherever and however Flan was installed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use include_dir::Dir;

use crate::search::as_crate_name;

/// The files in `kit/` are a working crate for a backend of this name.
const NAME: &str = "starter";
const TYPE: &str = "Starter";
const LIBRARY: &str = "flan_backend_starter";

const TEMPLATES: [(&str, &str); 5] = [
    ("Cargo.toml", include_str!("../kit/manifest.toml")),
    ("README.md", include_str!("../kit/README.md")),
    (".gitignore", "/target\n"),
    ("src/lib.rs", include_str!("../kit/lib.rs")),
    ("tests/conformance.rs", include_str!("../kit/conformance.rs")),
];

#[derive(Debug, thiserror::Error)]
pub enum KitError {
    #[error(
        "`{0}` cannot name a backend: a name starts with a letter, and has only a-z, 0-9, `-` and \
         `_`; choose one with --name"
    )]
    BadName(String),
    #[error("{} is not empty, so nothing was written there", .0.display())]
    Occupied(PathBuf),
    #[error("cannot write a crate in {}: {cause}", folder.display())]
    Write { folder: PathBuf, cause: io::Error },
}

/// Writes the crate in a folder that is new or empty, and gives its backend's name. Unless that is
/// chosen it is the folder's, less any `flan-backend-`.
pub fn new_backend(folder: &Path, name: Option<&str>) -> Result<String, KitError> {
    let failed = |cause| KitError::Write { folder: folder.to_owned(), cause };
    let absolute = std::path::absolute(folder).map_err(failed)?;
    let own = absolute.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.unwrap_or(own.strip_prefix("flan-backend-").unwrap_or(&own));
    let is_allowed = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '-' | '_');
    if !name.starts_with(|it: char| it.is_ascii_lowercase()) || !name.chars().all(is_allowed) {
        return Err(KitError::BadName(name.into()));
    }
    let is_visible = |entry: fs::DirEntry| entry.file_name() != ".git";
    if fs::read_dir(folder).is_ok_and(|entries| entries.flatten().any(is_visible)) {
        return Err(KitError::Occupied(folder.to_owned()));
    }
    write_crate(folder, name).map_err(failed)?;
    Ok(name.into())
}

fn write_crate(folder: &Path, name: &str) -> io::Result<()> {
    // The suffix keeps a name such as `module` or `self` from meeting one of Rust's or the API's.
    let ty = format!("{}Backend", heck::AsUpperCamelCase(name));
    let library = LIBRARY.replace(NAME, &as_crate_name(name));
    for (path, text) in TEMPLATES {
        let pieces = text.split(LIBRARY).map(|it| it.replace(NAME, name).replace(TYPE, &ty));
        write(&folder.join(path), Vec::from_iter(pieces).join(&library))?;
    }
    let (api, linker) = (folder.join("flan/plugin-api"), folder.join("flan/linker"));
    write(&api.join("Cargo.toml"), flan_plugin_api::source::MANIFEST)?;
    extract(&flan_plugin_api::source::CODE, &api.join("src"))?;
    extract(&flan_plugin_api::source::CASES, &api.join("conformance"))?;
    write(&linker.join("Cargo.toml"), flan_linker::source::MANIFEST)?;
    extract(&flan_linker::source::CODE, &linker.join("src"))
}

fn write(path: &Path, text: impl AsRef<[u8]>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

fn extract(files: &Dir<'_>, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    files.extract(folder)
}

//! The runtime's core for another target. The release archive has it ready. Any other `flan` has
//! `rustc` compile it on first use, so that building Flan needs no other target's libraries.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use flan_macro_loader::{CACHE_LIMIT, Cache, Key, cache_directory};
use flan_runtime::core_source::{FILES, OPTIONS, ROOT};

use super::Toolchain;

fn key(toolchain: &Toolchain) -> Key {
    Key::of(&(toolchain.rust_target, FILES, OPTIONS))
}

/// The name has the start of a hash of the source, so that another version's object is never used.
pub(super) fn file_name(toolchain: &Toolchain) -> String {
    format!("runtime-{}-{}.o", toolchain.target, &key(toolchain).to_string()[..16])
}

fn cache() -> Option<Cache> {
    cache_directory().map(|directory| Cache::new(directory, "other targets", CACHE_LIMIT))
}

fn ready(toolchain: &Toolchain) -> Option<Vec<u8>> {
    let installed = || {
        let prefix = PathBuf::from(env::current_exe().ok()?.parent()?.parent()?);
        fs::read(prefix.join("lib/flan").join(file_name(toolchain))).ok()
    };
    installed().or_else(|| cache()?.get(&key(toolchain)))
}

pub(super) fn object(toolchain: &Toolchain) -> Result<Vec<u8>, String> {
    if let Some(object) = ready(toolchain) {
        return Ok(object);
    }
    check_rust(toolchain)?;
    let object = compile(toolchain)
        .map_err(|error| format!("cannot compile the runtime for {}: {error}", toolchain.target))?;
    cache().inspect(|cache| _ = cache.put(&key(toolchain), &object));
    Ok(object)
}

/// Says what to install, unless [`object`] has all that it needs.
pub(super) fn check(toolchain: &Toolchain) -> Result<(), String> {
    ready(toolchain).map_or_else(|| check_rust(toolchain), |_| Ok(()))
}

fn rustc(toolchain: &Toolchain) -> Command {
    let mut rustc = Command::new("rustc");
    rustc.args(["--target", toolchain.rust_target]);
    if let Some(sysroot) = env::var_os("FLAN_RUST_SYSROOT").filter(|it| !it.is_empty()) {
        rustc.arg("--sysroot").arg(sysroot);
    }
    rustc
}

fn check_rust(toolchain: &Toolchain) -> Result<(), String> {
    let Toolchain { target, rust_target, .. } = toolchain;
    let need =
        format!("the runtime for {target} is compiled on first use, with Rust's library for it");
    let remedy = format!("run `rustup target add {rust_target}`");
    let Ok(answer) = rustc(toolchain).arg("--print=target-libdir").output() else {
        let version = env!("CARGO_PKG_RUST_VERSION");
        return Err(format!("{need}: install Rust {version} or later, and {remedy}"));
    };
    let folder = String::from_utf8_lossy(&answer.stdout);
    let has_library =
        Path::new(folder.trim_end()).read_dir().is_ok_and(|mut it| it.next().is_some());
    if has_library { Ok(()) } else { Err(format!("{need}: {remedy}")) }
}

fn compile(toolchain: &Toolchain) -> io::Result<Vec<u8>> {
    let folder = tempfile::TempDir::with_prefix("flan-runtime-")?;
    for (name, text) in FILES {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().expect("it is inside the folder"))?;
        fs::write(path, text)?;
    }
    let mut remap = OsString::from("--remap-path-prefix=");
    remap.extend([folder.path().as_os_str(), "=".as_ref()]);
    let mut rustc = rustc(toolchain);
    rustc
        .args(OPTIONS)
        .arg(remap)
        .arg(folder.path().join(ROOT))
        .arg("--out-dir")
        .arg(folder.path());
    let output = rustc.output()?;
    if !output.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim_end().to_owned(),
        ));
    }
    fs::read(folder.path().join("flan_runtime.o"))
}

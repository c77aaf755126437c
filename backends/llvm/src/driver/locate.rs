//! Chooses a libLLVM: the one in `FLAN_LIBLLVM`, else the system's newest, else Rust's own.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::{env, fs, iter};

use super::api::Api;

const VARIABLE: &str = "FLAN_LIBLLVM";
/// The versions that are sought by number. A later one is found as `libLLVM.so`.
const VERSIONS: RangeInclusive<u32> = 15..=30;
const ADVICE: &str = "install libLLVM 15 or later (on Debian, a package such as libllvm15), \
                      or use the x86 backend, which needs nothing";

pub fn open() -> Result<Api, String> {
    if let Some(chosen) = env::var_os(VARIABLE).filter(|chosen| !chosen.is_empty()) {
        return Api::open(&chosen).map_err(|reason| {
            format!("cannot use {}, which {VARIABLE} names ({reason}): {ADVICE}", chosen.display())
        });
    }
    let numbered = VERSIONS.rev().flat_map(|major| {
        [
            format!("libLLVM.so.{major}.1"),
            format!("libLLVM-{major}.so.1"),
            format!("libLLVM-{major}.so"),
        ]
    });
    numbered
        .chain(["libLLVM.so".into()])
        .map(OsString::from)
        .chain(iter::once_with(in_rust_toolchain).flatten())
        .find_map(|name| Api::open(&name).ok())
        .ok_or_else(|| format!("cannot find libLLVM: set {VARIABLE} to its path, or {ADVICE}"))
}

fn in_rust_toolchain() -> Option<OsString> {
    // From the root, so that no project's toolchain file has rustup fetch another.
    let output =
        Command::new("rustc").args(["--print", "sysroot"]).current_dir("/").output().ok()?;
    let sysroot = Path::new(str::from_utf8(&output.stdout).ok()?.trim_end());
    let directory = sysroot.is_absolute().then(|| sysroot.join("lib"))?;
    let mut entries = fs::read_dir(directory).ok()?.flatten();
    let library =
        entries.find(|entry| entry.file_name().to_string_lossy().starts_with("libLLVM.so."))?;
    Some(library.path().into())
}

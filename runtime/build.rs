//! Compiles the `no_std` core by itself, to the objects that executables and libraries are linked with.
//! It also lists the core's source, from which `flan` has it compiled for other targets.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use object::build::elf::{Builder, SectionData};
use object::elf::SHT_STRTAB;

const ROOT: &str = "src/standalone.rs";
const SOURCES: [&str; 3] = [ROOT, "src/abi", "src/native"];

const OPTIONS: &[&str] = &[
    "--crate-name=flan_runtime",
    "--edition=2024",
    "--crate-type=staticlib",
    "--cap-lints=allow",
    "-Copt-level=3",
    "-Clto=fat",
    "-Ccodegen-units=1",
    "-Cpanic=abort",
    "-Cforce-frame-pointers=yes",
    "-Crelocation-model=pic",
    // Only linking runs LTO, which is what brings `core` into the object.
    "--emit=obj,link",
];

fn main() {
    describe_source();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    // They choose how a thread's state is found.
    println!("cargo::rustc-check-cfg=cfg(flan_library, flan_loadable)");
    println!("cargo::rustc-cfg=flan_loadable");
    thread::scope(|scope| {
        scope.spawn(|| compile("runtime", &[]));
        compile("library", &["--cfg=flan_library"]);
    });
}

fn variable(name: &str) -> OsString {
    env::var_os(name).expect("cargo sets it for build scripts")
}

/// Writes the module `core_source`.
fn describe_source() {
    fn add_files(path: &Path, files: &mut Vec<PathBuf>) {
        match path.read_dir() {
            Ok(entries) => entries.flatten().for_each(|entry| add_files(&entry.path(), files)),
            Err(_) => files.extend(path.extension().filter(|&it| it == "rs").map(|_| path.into())),
        }
    }
    let mut files = Vec::new();
    SOURCES.iter().for_each(|source| add_files(source.as_ref(), &mut files));
    files.sort();
    let entry = |path: &PathBuf| {
        format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),")
    };
    let files: String = files.iter().map(entry).collect();
    let text = format!(
        "pub const ROOT: &str = {ROOT:?};
         pub const OPTIONS: &[&str] = &{OPTIONS:?};
         pub static FILES: &[(&str, &str)] = &[{files}];"
    );
    let directory = PathBuf::from(variable("OUT_DIR"));
    fs::write(directory.join("core_source.rs"), text).expect("the build directory is writable");
}

/// Writes the object `name`.o.
fn compile(name: &str, options: &[&str]) {
    let directory = PathBuf::from(variable("OUT_DIR")).join(name);
    let status = Command::new(variable("RUSTC"))
        .arg(ROOT)
        .args(OPTIONS)
        .args(options)
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("--out-dir")
        .arg(&directory)
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the runtime's core does not compile on its own");

    let compiled = fs::read(directory.join("flan_runtime.o")).expect("rustc wrote the object");
    fs::write(directory.with_extension("o"), without_debug_sections(&compiled))
        .expect("the build directory is writable");
}

/// Rust's precompiled `core` brings DWARF that is larger than all the code, and no flag drops it.
fn without_debug_sections(object: &[u8]) -> Vec<u8> {
    let mut builder = Builder::read(object).expect("rustc writes ELF");
    for section in &mut builder.sections {
        let name = section.name.strip_prefix(b".rela").unwrap_or(&section.name);
        section.delete = name.starts_with(b".debug_");
    }
    // LLVM names sections in the symbols' string table, but the writer wants one of their own.
    let names = builder.sections.add();
    (names.name, names.sh_type) = (b".shstrtab"[..].into(), SHT_STRTAB);
    names.data = SectionData::SectionString;
    let mut stripped = Vec::new();
    builder.write(&mut stripped).expect("nothing refers to a debug section");
    stripped
}

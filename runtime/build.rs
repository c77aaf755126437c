//! Compiles the `no_std` core a second time, to the one object that executables are linked with.

use std::env;
use std::process::Command;

fn main() {
    for source in ["src/standalone.rs", "src/abi", "src/native"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var_os(name).expect("cargo sets it for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["src/standalone.rs", "--crate-name=flan_runtime", "--edition=2024"])
        .args(["--crate-type=staticlib", "--cap-lints=allow"])
        .args(["-Copt-level=3", "-Clto=fat", "-Ccodegen-units=1", "-Cpanic=abort"])
        .args(["-Cforce-frame-pointers=yes", "-Crelocation-model=pic"])
        .arg("--target")
        .arg(variable("TARGET"))
        // Only linking runs LTO, which is what brings `core` into the object.
        .arg("--emit=obj,link")
        .arg("--out-dir")
        .arg(variable("OUT_DIR"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the runtime's core does not compile on its own");
}

//! The peers that must match Flan's own set-up for a comparison to be fair.

use std::process::Command;
use std::sync::LazyLock;

use flan_tests::binaries::tool;
use flan_tests::{Run, Sandbox};

/// The clang of the LLVM that the `llvm` backend uses, for the processors that Flan compiles for.
pub fn clang() -> Command {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let backends = Sandbox::new().flan().arg("backends").run().success();
        let (_, version) = backends.split_once("uses: LLVM ").expect("libLLVM is installed");
        format!("clang-{}", version.split('.').next().unwrap_or(version))
    });
    let mut clang = tool(&NAME, &NAME);
    clang.arg("-march=x86-64-v2");
    clang
}

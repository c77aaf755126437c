//! Which libLLVM is used, and that each one conforms.

use std::path::PathBuf;
use std::process::Command;

use flan_backend_llvm::Llvm;
use flan_plugin_api::conformance::Suite;
use flan_plugin_api::{Backend, Options};

use crate::{compile, is_child};

/// LLVM 15 would put the prologue, whose probe changes the flags, before the second branch.
const FLAGS_ACROSS_A_PROLOGUE: &str = "
    ; run: @order(1, 2) == 1
    ; run: @order(2, 1) == 0
    ; run: @order(2, 2) == 9
    import function @memset
    import function @bzero
    function c @order(%a: i64, %b: i64) -> i64 {
        slot $bytes size 64 align 8
        %same = compare eq %a, %b
        branch %same, equal, unequal
    equal:
        return i64 9
    unequal:
        %less = compare lt %a, %b
        branch %less, below, above
    below:
        call c @memset($bytes, i32 1, i64 64)
        jump done
    above:
        call c @bzero($bytes, i64 64)
        jump done
    done:
        %byte: i8 = load [$bytes + 0]
        %wide: i64 = zext %byte
        return %wide
    }";

/// A parameter that came by value is an ordinary pointer when it is passed on.
const BY_VALUE_PASSED_ON: &str = "
    ; run: @outer(7) == 7
    local function noinline @read(%from: ptr) -> i64 {
        %last: i64 = load [%from + 16]
        return %last
    }
    function c @pass_on(%whole: ptr by_value 24) -> i64 {
        %last: i64 = call @read(%whole)
        return %last
    }
    function c @outer(%n: i64) -> i64 {
        slot $whole size 24 align 8
        store [$whole + 16], %n
        %copy = by_value $whole, 24
        %last: i64 = call c @pass_on(%copy)
        return %last
    }";

/// Only the oldest version, whose dialect the backend writes, is given every case for vectors.
fn conforms_with(library: impl FnOnce() -> PathBuf, version: &str) {
    if is_child(|child| _ = child.env("FLAN_LIBLLVM", library())) {
        let found = Llvm.prepare().unwrap().unwrap();
        assert!(found.starts_with(version), "{found}");
        let suite = match version {
            "LLVM 15" => Suite::standard(),
            _ => Suite::basic().with_random_vector_programs(0..10),
        };
        let report = suite
            .with_case("flags", FLAGS_ACROSS_A_PROLOGUE)
            .with_case("by value", BY_VALUE_PASSED_ON)
            .run(&Llvm);
        assert!(report.passed(), "{report}");
    }
}

#[test]
fn the_oldest_supported_version_conforms() {
    conforms_with(|| "libLLVM-15.so.1".into(), "LLVM 15");
}

#[test]
fn the_newest_installed_version_conforms() {
    conforms_with(PathBuf::new, "LLVM ");
}

#[test]
fn the_rust_toolchains_own_conforms() {
    let library = || {
        let output = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap();
        let sysroot = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim());
        let mut paths = sysroot.join("lib").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths
            .find(|path| path.to_string_lossy().contains("libLLVM.so."))
            .expect("install Rust with rustup")
    };
    conforms_with(library, "LLVM ");
}

fn is_refused(library: &str, reason: &str) {
    if is_child(|child| _ = child.env("FLAN_LIBLLVM", library)) {
        let message = compile("", Options::default()).unwrap_err().message;
        for part in [library, "FLAN_LIBLLVM", reason, "install libLLVM 15 or later"] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn a_chosen_library_that_is_missing_is_not_replaced_by_another() {
    is_refused("/nowhere/libLLVM.so", "No such file");
}

#[test]
fn a_chosen_library_must_be_llvm() {
    is_refused("libm.so.6", "it is not libLLVM 15 or later");
}

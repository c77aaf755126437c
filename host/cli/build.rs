//! Exports the runtime from `flan`, so that programs and macro modules that are loaded into it bind
//! to that one copy.

fn main() {
    println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=flan_*");
    println!("cargo::rerun-if-changed=build.rs");
}

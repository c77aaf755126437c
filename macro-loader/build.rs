//! The tests load macro modules, which import the runtime from the executable that loads them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-tests=-Wl,--export-dynamic-symbol=flan_*");
}
